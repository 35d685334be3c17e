"""Write the rows of a state probe that differ."""

from msgspec import UNSET

from otel_agent_diff.compare.model import FieldChange
from otel_agent_diff.report.labels import format_value
from otel_agent_diff.report.terminal.buffer import TextBuffer
from otel_agent_diff.report.terminal.sections import DetailLevel
from otel_agent_diff.report.terminal.values import write_field_changes
from otel_agent_diff.report.text import pluralize, truncate_text

_MAX_ROW_LINES = 3


def write_row_changes(buffer: TextBuffer, changes: list[FieldChange], detail: DetailLevel) -> None:
    """Write a changed row like a field, and a row that only one run has in full."""
    for change in changes[: detail.fields]:
        is_added = change.how == "added"
        value = change.b if is_added else change.a
        if change.how == "changed" or value is UNSET:
            write_field_changes(buffer, [change], detail)
            continue
        text = format_value(value)
        if not detail.is_full:
            text = truncate_text(text, min(max(detail.diff_lines, 1), _MAX_ROW_LINES) * buffer.width * 3 // 4)
        buffer.add_paragraph(
            "    + row" if is_added else "    - row", f"{change.path} {text}", "green" if is_added else "red"
        )
    if (omitted_count := len(changes) - detail.fields) > 0:
        buffer.add_line((f"    … {pluralize(omitted_count, 'more row')}", "dim"))
