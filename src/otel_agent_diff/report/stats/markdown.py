"""Render `Stats` as GitHub Flavored Markdown. Text from a trace appears only in code spans and code blocks."""

from otel_agent_diff.population.model import Shift, Stats
from otel_agent_diff.report.markdown import (
    MAX_REPORT_BYTES,
    escape_amount,
    render_code_block,
    render_code_span,
    render_heading,
    render_table,
    take_within_limit,
)
from otel_agent_diff.report.options import ReportOptions
from otel_agent_diff.report.stats import labels
from otel_agent_diff.report.stats.terminal import write_stats_context
from otel_agent_diff.report.terminal.buffer import TextBuffer
from otel_agent_diff.report.text import pluralize

_MAX_SHIFTS = 15
_MAX_TABLE_BYTES = MAX_REPORT_BYTES // 2
_MAX_CONTEXT_BYTES = MAX_REPORT_BYTES // 4


def render_stats_markdown(stats: Stats, options: ReportOptions) -> str:
    """Render `stats` in at most `MAX_REPORT_BYTES`."""
    blocks = [render_heading(stats.verdict, labels.format_summary(stats))]
    if not options.brief:
        blocks.append(" → ".join(map(render_code_span, labels.list_side_labels(stats, 120))))
        shifts = labels.select_shifts(stats, show_all=options.show_all)
        rows = list(map(_list_cells, shifts if options.show_all else shifts[:_MAX_SHIFTS]))
        if rows := rows[: len(take_within_limit([" | ".join(row) for row in rows], _MAX_TABLE_BYTES))]:
            blocks.append(render_table(["", *labels.SHIFT_COLUMNS, "Cases"], "<<>>><", rows))
        if omitted_count := len(shifts) - len(rows):
            blocks.append(f"… and {pluralize(omitted_count, 'more change')}; the JSON report lists them.")
        write_stats_context(buffer := TextBuffer(), stats, options.show_all)
        blocks.append(render_code_block(buffer, _MAX_CONTEXT_BYTES))
    return "\n\n".join(blocks) + "\n"


def _list_cells(shift: Shift) -> list[str]:
    subject, *amounts = labels.list_shift_cells(shift)
    cases = labels.describe_shift_cases(shift)
    if explanation := labels.explain_agreement(shift):
        subject += f": {explanation}"
    return [
        "**fails**" if shift.gates else labels.get_shift_mark(shift),
        subject if shift.name is None else render_code_span(subject),
        *map(escape_amount, amounts),
        cases and render_code_span(cases),
    ]
