"""List the programs that are known to be read-only, and the options with which they are not."""

import re
from collections.abc import Callable, Sequence

from otel_agent_diff.values.classification import build_word_set

type _Arguments = Sequence[str]

_ALWAYS_READ_ONLY = build_word_set(
    "ls cat head tail wc grep egrep fgrep pwd echo stat du df which whereis type whoami id groups uname uptime ps pgrep"
    " free nproc printenv basename dirname realpath readlink cut tr nl tac rev paste join comm column fold seq cmp diff"
    " jq od hexdump strings md5sum sha1sum sha256sum sha512sum shasum cksum zcat test [ true false sleep expr lsof"
    " lsblk lscpu dig nslookup"
)
# By program, the pattern of an argument that makes it write a file or run another program.
_UNSAFE_ARGUMENT_PATTERNS = {
    "find": r"-(?:delete|exec|ok|fprint|fls)",
    "rg": r"--(?:pre|hostname-bin)(?:=|$)",
    "fd": r"--exec|-[a-zA-Z]*[xX]",
    "sort": r"--(?:o|co)|-[a-zA-Z]*o",
    "tree": r"-[a-zA-Z]*[oR]",
    "file": r"--co|-[a-zA-Z]*C",
    "printf": r"-v",
    "base64": r"--o|-[a-zA-Z]*o",
    "date": r"--s|-[uR]*s|\d{8}",
    "hostname": r"(?!-[fsiId]$)",
    "env": r"",
    "awk": r"(?s)-(?![Fv])|.*(?:system|getline|@|(?<!\|)\|(?!\|))|(?>.*?print).*>",
}
_READ_SUBCOMMANDS = {
    "docker": build_word_set("ps images logs inspect version info"),
    "kubectl": build_word_set("get describe logs top explain version"),
    "helm": build_word_set("list status history get"),
    "systemctl": build_word_set("status is-active is-enabled list-units"),
    "pip": build_word_set("list show freeze"),
    "npm": build_word_set("ls list view outdated"),
}
_VERSIONED_PROGRAMS = build_word_set("python python3 node npm pip git java ruby cargo rustc gcc make docker uv")
_GIT_READ_SUBCOMMANDS = build_word_set(
    "status log diff show blame grep shortlog describe ls-files ls-tree ls-remote rev-parse rev-list cat-file"
    " merge-base show-ref for-each-ref check-ignore"
)
# By subcommand, the pattern of all its arguments when it only lists.
_GIT_LISTING_PATTERNS = {
    "branch": r"(?:(?:-[arv]+|--(?:all|remotes|verbose|show-current|list|merged|no-merged))(?: |$))*"
    r"|--(?:list|contains) [^-\s]\S*",
    "tag": r"|(?:-l|--list)(?: [^-\s]\S*)?",
    "remote": r"|-v|(?:show|get-url) \S+",
    "stash": r"list|show(?: -p)?",
    "worktree": r"list",
    "reflog": r"|show",
    "config": r"(?:--(?:global|local) )?(?:-l|--list|--get(?:-all)? \S+|\w+\.[\w.]+)",
}
_SED_ADDRESS_PATTERN = r"(?:\d+|\$|/[^/\\\[]*/)"
_SED_COMMAND_PATTERN = (
    rf"(?:{_SED_ADDRESS_PATTERN}(?:,\+?{_SED_ADDRESS_PATTERN})?)?"
    r"(?:[pdq=]|s/(?:[^/\\\n]|\\.)*+/(?:[^/\\\n]|\\.)*+/[gipI\d]*)"
)
_CURL_FLAG_PATTERN = r"-[sSLfiIvk]+|--(?:silent|show-error|location|fail|include|head|verbose|compressed|insecure)"
_CURL_VALUE_OPTIONS = build_word_set("-H --header -A --user-agent -m --max-time --connect-timeout -u --user")


def is_read_only_program(program: str, arguments: _Arguments, has_expansion: bool) -> bool:
    """Return whether `program` only reads with `arguments`. With `has_expansion`, their values are not known."""
    if program in _ALWAYS_READ_ONLY:
        return True
    if has_expansion:
        return False
    if program in _VERSIONED_PROGRAMS and list(arguments) == ["--version"]:
        return True
    if (pattern := _UNSAFE_ARGUMENT_PATTERNS.get(program)) is not None:
        return not any(re.match(pattern, argument) for argument in arguments)
    if subcommands := _READ_SUBCOMMANDS.get(program):
        return next(iter(_skip_options(arguments, ("-n", "--namespace", "--context"))), "") in subcommands
    return program in _CHECKS and _CHECKS[program](arguments)


def _skip_options(arguments: _Arguments, value_options: Sequence[str], flags: Sequence[str] = ()) -> _Arguments:
    """Return `arguments` without the leading `flags`, and the leading `value_options` with their values."""
    index = 0
    while index < len(arguments) and (arguments[index] in value_options or arguments[index] in flags):
        index += 1 if arguments[index] in flags else 2
    return arguments[index:]


def _is_read_only_git(arguments: _Arguments) -> bool:
    subcommand, *rest = _skip_options(arguments, ("-C",), ("--no-pager", "-P")) or [""]
    if subcommand in _GIT_READ_SUBCOMMANDS:
        return not any(re.match(r"--(?:ou|op|ext|exec|upl)|-[a-zA-Z]*O", argument) for argument in rest)
    pattern = _GIT_LISTING_PATTERNS.get(subcommand)
    return pattern is not None and bool(re.fullmatch(pattern, " ".join(rest)))


def _is_read_only_sed(arguments: _Arguments) -> bool:
    script, *paths = _skip_options(arguments, (), ("-n", "-E", "-r", "-e", "-ne", "-nE")) or [""]
    is_printing = re.fullmatch(rf"(?:{_SED_COMMAND_PATTERN}(?:; ?|$))++", script)
    return bool(is_printing) and not any(path.startswith("-") for path in paths)


def _is_read_only_uniq(arguments: _Arguments) -> bool:
    return sum(argument == "-" or not argument.startswith("-") for argument in arguments) < 2  # The second is output.


def _is_read_only_xargs(arguments: _Arguments) -> bool:
    program = next(iter(_skip_options(arguments, ("-n", "-I", "-P"), ("-0", "-r", "-I{}", "-n1"))), "")
    return program in _ALWAYS_READ_ONLY


def _is_read_only_curl(arguments: _Arguments) -> bool:
    remaining = iter(arguments)
    for argument in remaining:
        if argument in ("-X", "--request"):
            if next(remaining, "") not in ("GET", "HEAD"):
                return False
        elif argument in _CURL_VALUE_OPTIONS:
            next(remaining, "")
        elif argument.startswith("-") and not re.fullmatch(_CURL_FLAG_PATTERN, argument):
            return False
    return True


_CHECKS: dict[str, Callable[[_Arguments], bool]] = {
    "git": _is_read_only_git,
    "sed": _is_read_only_sed,
    "uniq": _is_read_only_uniq,
    "xargs": _is_read_only_xargs,
    "curl": _is_read_only_curl,
}
