"""Parse and apply git's ignore rules, as specified in gitignore(5)."""

import codecs
import os
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from otel_agent_diff.worktree.file_hashes import read_small_file

_match_until_trailing_spaces = re.compile(rb"(?:\\.|[^\\ ]| +(?=[^ ]))*").match
# In git, a pattern with an unclosed bracket matches nothing.
_is_well_formed = re.compile(rb"(?:\\.|\[.[^]]*\]|[^\\[])++").fullmatch


class IgnoreRule(NamedTuple):
    base_directory: bytes
    pattern: re.Pattern[bytes]
    is_anchored: bool  # The pattern applies to the path relative to `base_directory`, not to the last component.
    is_directory_only: bool
    is_negated: bool


# In order of precedence, highest first.
IgnoreRules = tuple[IgnoreRule, ...]


def parse_ignore_rules(lines: Sequence[bytes], base_directory: bytes = b"", ignore_case: bool = False) -> IgnoreRules:
    """Parse the `lines` of an ignore file into rules for the paths below `base_directory`."""
    rules = []
    for line in reversed(lines):
        trimmed = _match_until_trailing_spaces(line)
        if not trimmed or line.startswith(b"#") or line[trimmed.end() :].strip(b" "):
            continue
        glob_text = trimmed[0].removeprefix(b"!").removesuffix(b"/")
        if pattern := _compile_glob(glob_text.removeprefix(b"/"), ignore_case):
            rules.append(
                IgnoreRule(
                    base_directory=base_directory,
                    pattern=pattern,
                    is_anchored=b"/" in glob_text,
                    is_directory_only=trimmed[0].endswith(b"/"),
                    is_negated=line.startswith(b"!"),
                )
            )
    return tuple(rules)


def load_ignore_rules(path: bytes, base_directory: bytes, ignore_case: bool) -> IgnoreRules:
    """Load the ignore file at `path` as rules for the paths below `base_directory`. A missing file has no rules."""
    lines = read_small_file(path).removeprefix(codecs.BOM_UTF8).splitlines()
    return parse_ignore_rules(lines, base_directory, ignore_case)


def load_gitignore(directory: bytes, ignore_case: bool) -> IgnoreRules:
    """Load the `.gitignore` file of `directory`. Like git, skip one that is a symbolic link."""
    path = directory + b".gitignore"
    is_link = os.path.islink(path)  # noqa: PTH114 (pathlib rejects bytes)
    return () if is_link else load_ignore_rules(path, directory, ignore_case)


def is_ignored(rules: IgnoreRules, path: bytes, is_directory: bool) -> bool:
    """Return whether `rules` ignore `path` itself, regardless of its parent directories."""
    name = path.rpartition(b"/")[2]
    for base_directory, pattern, is_anchored, is_directory_only, is_negated in rules:
        if (is_directory or not is_directory_only) and pattern.match(
            path[len(base_directory) :] if is_anchored else name
        ):
            return not is_negated
    return False


def is_file_ignored(rules: IgnoreRules, path: bytes) -> bool:
    """Return whether `rules` ignore the file `path` or one of its parent directories."""
    parents = (path[: slash.start()] for slash in re.finditer(b"/", path))
    is_parent_ignored = any(is_ignored(rules, parent, is_directory=True) for parent in parents)
    return is_parent_ignored or is_ignored(rules, path, is_directory=False)


@lru_cache(maxsize=4096)
def _compile_glob(glob_text: bytes, ignore_case: bool) -> re.Pattern[bytes] | None:
    if not _is_well_formed(glob_text):
        return None
    from wcmatch import glob  # Slow to import, and Python 3.13 ignores `__lazy_modules__`.

    case_flag = glob.IGNORECASE if ignore_case else 0  # As in git, only ASCII is folded.
    flags = glob.GLOBSTAR | glob.DOTGLOB | glob.FORCEUNIX | case_flag
    patterns, _ = glob.translate(re.sub(rb"\*{3,}", b"**", glob_text), flags=flags)
    return re.compile(patterns[0])
