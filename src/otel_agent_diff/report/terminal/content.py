"""Write word diffs, in the notation of `git diff --word-diff`, and error messages."""

__lazy_modules__ = ["otel_agent_diff.report.text_edits"]

import re
from collections.abc import Iterator, Sequence
from itertools import islice

from otel_agent_diff.compare.model import ConfigurationChange, Difference, TextEdit
from otel_agent_diff.report import labels
from otel_agent_diff.report.terminal.buffer import TextBuffer
from otel_agent_diff.report.terminal.sections import FULL_DETAIL, DetailLevel, write_messages, write_omitted_count
from otel_agent_diff.report.text import escape_control_characters, get_display_width, truncate_text
from otel_agent_diff.report.text_edits import describe_edit

type _StyledText = tuple[str, str]

_INDENT = "    "
_BLOCK_DETAIL = DetailLevel(diff_lines=12, messages=3)
_NOTATIONS = {
    "same": ("{}", ""),
    "removed": ("[-{}-]", "red"),
    "added": ("{{+{}+}}", "green"),
    "truncated": (" … (the rest was not compared)", "dim"),
}
_ELLIPSIS = "…", "dim"


def render_configuration_changes(changes: Sequence[ConfigurationChange], show_all: bool) -> TextBuffer:
    """Render `changes` for a report that is not limited to one screen."""
    buffer = TextBuffer()
    write_configuration_changes(buffer, changes, FULL_DETAIL if show_all else _BLOCK_DETAIL)
    return buffer


def write_configuration_changes(
    buffer: TextBuffer, changes: Sequence[ConfigurationChange], detail: DetailLevel
) -> None:
    """Write `changes` with their word diffs. A user's message is often reworded throughout, so it needs full detail."""
    for change in changes[: detail.messages]:
        label = "Input" if change.what == "input" else "Configuration"
        write_messages(buffer, label, [labels.describe_configuration_change(change)], detail.messages)
        if change.what != "input" or detail.is_full:
            write_text_edits(buffer, change.edits, detail)
    write_omitted_count(buffer, len(changes) - detail.messages if detail.messages else 0)


def write_text_edits(buffer: TextBuffer, edits: Sequence[TextEdit], detail: DetailLevel) -> None:
    width = buffer.width - len(_INDENT)
    max_run_width = None if detail.is_full else width * max(detail.diff_lines, 1) // 3
    hunks = [hunk for edit in edits for hunk in _split_hunks(edit, max_run_width)]
    line_budget, written_count = max(detail.diff_lines, 1), 0
    for hunk in hunks:
        lines = list(islice(_wrap_segments(hunk, width), None if detail.is_full else line_budget + 1))
        if written_count and len(lines) > line_budget:
            break
        if len(lines) > line_budget:
            lines[-2:] = [lines[-2] + lines[-1]]  # The buffer truncates this line.
        for line in lines:
            buffer.add_line(_INDENT, *line)
        line_budget, written_count = line_budget - len(lines), written_count + 1
    write_omitted_count(buffer, len(hunks) - written_count, "more edit")


def write_error_messages(buffer: TextBuffer, difference: Difference, detail: DetailLevel) -> None:
    """Write the error message of the candidate, and that of the baseline if it is another."""
    if not (errors := difference.errors):
        return
    for label, message in (("old error", errors.a if errors.a != errors.b else None), ("error", errors.b)):
        if message and detail.is_full:
            buffer.add_paragraph(_INDENT + label, message, "")
        elif message:
            buffer.add_line(f"{_INDENT}{label:<12}  ", (message, "red"))


def _split_hunks(edit: TextEdit, max_run_width: int | None) -> Iterator[list[_StyledText]]:
    """Yield each group of nearby changes with its context. Only the first has the title of `edit`."""
    title = describe_edit(edit)
    hunk: list[_StyledText] = [(f"{title}: ", "bold")] if title else []
    has_change = False
    for run in edit.words:
        if run.kind == "skipped":
            if has_change:
                yield [*hunk, _ELLIPSIS]
                hunk, has_change = [], False
            hunk.append(_ELLIPSIS)
            continue
        template, style = _NOTATIONS[run.kind]
        is_limited = max_run_width is not None and run.kind != "same"
        hunk.append((template.format(truncate_text(run.text, max_run_width or 0) if is_limited else run.text), style))
        has_change = has_change or run.kind != "same"
    if has_change:
        yield hunk


def _wrap_segments(segments: Sequence[_StyledText], width: int) -> Iterator[list[_StyledText]]:
    line: list[_StyledText] = []
    column = 0
    for text, style in segments:
        # A character takes at most two columns, so each piece of a long word fits on a line.
        for word in re.findall(rf"[^ ]{{1,{max(width // 2 - 1, 1)}}} ?| ", escape_control_characters(text)):
            word_width = get_display_width(word)
            if line and column + word_width > width:
                yield line
                line, column = [], 0
            if line and line[-1][1] == style:
                line[-1] = line[-1][0] + word, style
            else:
                line.append((word, style))
            column += word_width
    if line:
        yield line
