"""Decide whether a shell command only reads. Syntax beyond simple commands, pipes and lists does not."""

import re
from collections.abc import Sequence

from otel_agent_diff.values.classification import build_word_set
from otel_agent_diff.values.shell_programs import is_read_only_program

MAX_COMMAND_LENGTH = 20_000

_MAX_NESTING_DEPTH = 3
_SHELLS = build_word_set("sh bash zsh dash")
_GLOB_SENSITIVE_PROGRAMS = build_word_set("uniq")  # It overwrites the second file that a glob matches.
_SYSTEM_DIRECTORIES = ("", "/bin/", "/usr/bin/", "/usr/local/bin/")
_PLAIN_VARIABLE_PATTERN = r"\$(?:\w+|\{\w+\}|\?)"
# `shlex` is unsuitable: it drops the quotes that distinguish `>` from `'>'`, and does not unescape as a shell does.
_TOKEN_PATTERN = rf"""(?x)
    (?P<skipped> [ \t]+ | \\\n | \#[^\n]* | (?:[12&]?>>?[ ]?/dev/null | [12]?>&[12])(?![^\s;|&]) )
  | (?P<separator> && | \|\| | [;|\n] )
  | (?P<word> (?: [^\s'"\\;|&<>()`$] | \\[\s\S] | '[^']*' | {_PLAIN_VARIABLE_PATTERN}
      | "(?: [^"\\`$] | \\[\s\S] | {_PLAIN_VARIABLE_PATTERN} | \$(?=") )*+" )++ )
  | (?P<unsupported> [\s\S] )
"""
# Matches a quoted string, an escape or an unquoted part of a word.
_WORD_PART_PATTERN = r"""(?s)'[^']*'|"(?:[^"\\]|\\.)*+"|\\.|[^'"\\]+"""


def is_read_only_command(command: str, depth: int = 0) -> bool:
    """Return whether `command` runs only read-only programs and redirects to no file.

    A command longer than `MAX_COMMAND_LENGTH` is not parsed. `depth` counts the enclosing `sh -c` commands.
    """
    if len(command) > MAX_COMMAND_LENGTH or depth > _MAX_NESTING_DEPTH:
        return False
    simple_commands: list[list[str]] = [[]]
    for token in re.finditer(_TOKEN_PATTERN, command):
        if token.lastgroup == "unsupported":
            return False
        if token.lastgroup == "separator":
            simple_commands.append([])
        elif token.lastgroup == "word":
            simple_commands[-1].append(token[0])
    # By itself, `cd` is for a persistent shell, where it decides what later commands change.
    programs = [words for words in simple_commands if words and words[0] != "cd"]
    return bool(programs) and all(_is_read_only_simple_command(words, depth) for words in programs)


def _is_read_only_simple_command(quoted_words: Sequence[str], depth: int) -> bool:
    path, *arguments = (re.sub(_WORD_PART_PATTERN, _unquote_part, word) for word in quoted_words)
    program = path.rpartition("/")[2]
    if path.removesuffix(program) not in _SYSTEM_DIRECTORIES:
        return False
    has_expansion = any(
        _has_expansion(word, includes_globs=program in _GLOB_SENSITIVE_PROGRAMS) for word in quoted_words
    )
    if program in _SHELLS:
        is_inline = len(arguments) == 2 and arguments[0] in ("-c", "-lc") and not has_expansion
        return is_inline and is_read_only_command(arguments[1], depth + 1)
    return is_read_only_program(program, arguments, has_expansion)


def _unquote_part(match: re.Match[str]) -> str:
    part = match[0]
    if part[0] == '"':
        return re.sub(r'\\(?:\n|([$`"\\]))', r"\1", part[1:-1])
    if part[0] == "\\":
        return part[1].strip("\n")
    return part[1:-1] if part[0] == "'" else part


def _has_expansion(word: str, includes_globs: bool) -> bool:
    """Return whether the shell expands a variable or braces in `word`, which may then become any option."""
    has_brace_list = "," in word or bool(re.search(r"\{-?\w++\.\.", word))
    for part in re.findall(_WORD_PART_PATTERN, word):
        if part[0] not in "'\\" and re.search(_PLAIN_VARIABLE_PATTERN, part):
            return True
        if part[0] not in "'\"\\" and (
            ("{" in part and has_brace_list) or (includes_globs and re.search(r"[*?[]", part))
        ):
            return True
    return False
