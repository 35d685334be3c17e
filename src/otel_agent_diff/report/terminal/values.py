"""Write changed fields, side by side if the values are short and as a line diff otherwise."""

__lazy_modules__ = ["otel_agent_diff.compare.alignment.sequence"]

from itertools import pairwise, zip_longest

from msgspec import UNSET

from otel_agent_diff.compare.alignment.sequence import match_long_sequences
from otel_agent_diff.compare.model import FieldChange
from otel_agent_diff.report.labels import format_fact_changes, format_value
from otel_agent_diff.report.terminal.buffer import LABEL_WIDTH, TextBuffer
from otel_agent_diff.report.terminal.sections import DetailLevel
from otel_agent_diff.report.text import escape_control_characters, get_display_width, pad_text, pluralize, truncate_text

_INDENT = "    "
_MIN_FIELD_LABEL_WIDTH = LABEL_WIDTH - len(_INDENT) - 2  # Aligns the values with the paragraph above them.
_CONTEXT_LENGTH = 20  # Characters kept before the first difference in a truncated line.
_DESCRIBED_PARTS = ("outcome", "file", "format")  # These hold descriptions, not JSON.
_ABSENT = "(absent)"
_NOT_STORED = "(not kept)"


def write_field_changes(buffer: TextBuffer, changes: list[FieldChange], detail: DetailLevel) -> None:
    has_multiple_parts = len({change.part for change in changes}) > 1
    selected = changes[: detail.fields]
    labels = [
        f"{change.part} {change.path}" if has_multiple_parts and change.path else change.path or change.part
        for change in selected
    ]
    widths = [get_display_width(escape_control_characters(label)) for label in labels]
    label_width = min(max([_MIN_FIELD_LABEL_WIDTH, *widths]), buffer.width // 2)
    for change, label in zip(selected, labels, strict=True):
        _write_field_change(buffer, change, f"{_INDENT}{pad_text(label, label_width)}  ", detail)
        if facts := format_fact_changes(change):
            buffer.add_line(f"{_INDENT}  ", (facts, "yellow"), truncate=not detail.is_full)
    if omitted_count := len(changes) - len(selected):
        buffer.add_line((f"{_INDENT}… {pluralize(omitted_count, 'more field')}", "dim"))


def _write_field_change(buffer: TextBuffer, change: FieldChange, label: str, detail: DetailLevel) -> None:
    if change.a is UNSET and change.b is UNSET:
        buffer.add_line(label, change.how)
        return
    to_text = str if change.part in _DESCRIBED_PARTS else format_value
    baseline = to_text(change.a) if change.a is not UNSET else _ABSENT if change.how == "added" else _NOT_STORED
    candidate = to_text(change.b) if change.b is not UNSET else _ABSENT if change.how == "removed" else _NOT_STORED
    width = buffer.width - get_display_width(label) - len(" → ")
    is_text = isinstance(change.a, str) and isinstance(change.b, str)
    combined = baseline + candidate
    fits = len(combined) <= width and get_display_width(escape_control_characters(combined)) <= width
    if not fits or (is_text and "\n" in change.a and "\n" in change.b):
        if (change.a is UNSET or change.b is UNSET) and not detail.is_full:
            baseline = truncate_text(baseline, width - len(_NOT_STORED))
        elif not detail.diff_lines:
            baseline, candidate = (
                truncate_text(_trim_common_prefix(text, other, width // 2), width // 2)
                for text, other in ((baseline, candidate), (candidate, baseline))
            )
        else:
            buffer.add_line(label)
            _write_line_diff(buffer, change.a if is_text else baseline, change.b if is_text else candidate, detail)
            return
    buffer.add_line(label, (baseline, "red"), " → ", (candidate, "green"))


def _write_line_diff(buffer: TextBuffer, baseline: str, candidate: str, detail: DetailLevel) -> None:
    baseline_lines, candidate_lines = baseline.split("\n"), candidate.split("\n")
    line_counts = len(baseline_lines), len(candidate_lines)
    matches = match_long_sequences(baseline_lines, candidate_lines)
    omitted_count = sum(line_counts) - 2 * len(matches)
    line_budget = detail.diff_lines
    number_width = len(str(max(line_counts))) if sum(line_counts) > 2 else 0
    for previous_match, (baseline_end, candidate_end) in pairwise([(-1, -1), *matches, line_counts]):
        if not line_budget:
            break
        baseline_start, candidate_start = previous_match[0] + 1, previous_match[1] + 1
        removed, added = baseline_lines[baseline_start:baseline_end], candidate_lines[candidate_start:candidate_end]
        # Split the budget, so that a long removal does not hide its replacement.
        removed = removed[: line_budget - min(len(added), line_budget // 2)]
        added = added[: line_budget - len(removed)]
        line_budget -= len(removed) + len(added)
        omitted_count -= len(removed) + len(added)
        for sign, style, start, lines, opposite_lines in (
            ("-", "red", baseline_start, removed, added),
            ("+", "green", candidate_start, added, removed),
        ):
            for offset, text in enumerate(lines):
                margin = f"{_INDENT}  {start + offset + 1:>{number_width}} " if number_width else f"{_INDENT}  "
                if not detail.is_full and offset < len(opposite_lines):
                    text = _trim_common_prefix(text, opposite_lines[offset], buffer.width - len(margin) - 2)
                buffer.add_line((margin, "dim"), (f"{sign} {text}", style), truncate=not detail.is_full)
    if omitted_count:
        buffer.add_line((f"{_INDENT}  … {pluralize(omitted_count, 'more changed line')}", "dim"))


def _trim_common_prefix(text: str, other: str, width: int) -> str:
    """Drop the start of `text` if its first difference from `other` would lie beyond `width` columns."""
    prefix_length = next((index for index, pair in enumerate(zip_longest(text, other)) if pair[0] != pair[1]), 0)
    both_fit = all(truncate_text(line, width) == escape_control_characters(line) for line in (text, other))
    context_length = min(_CONTEXT_LENGTH, width // 3)
    prefix_width = get_display_width(truncate_text(text[:prefix_length], width))
    if both_fit or prefix_length <= context_length or prefix_width <= width - context_length:
        return text
    return "…" + text[prefix_length - context_length :]
