"""Write the text report of `Stats`: the verdict, the changes, and then what explains and limits them."""

import sys
from typing import NamedTuple

from otel_agent_diff.population.model import RouteCount, Shift, Stats
from otel_agent_diff.report.labels import format_gap_option, mark_failing
from otel_agent_diff.report.options import ReportOptions
from otel_agent_diff.report.stats import labels
from otel_agent_diff.report.terminal.buffer import LABEL_WIDTH, TextBuffer
from otel_agent_diff.report.terminal.sections import SCREEN_HEIGHT, write_header, write_messages, write_omitted_count
from otel_agent_diff.report.text import get_display_width, pad_text, pluralize, truncate_text

_MIN_SUBJECT_WIDTH = 24
_MARK_WIDTH = len("fails  ")
_INDENT = " " * (_MARK_WIDTH + 2)


class _Limits(NamedTuple):
    """The maximum number of each item in the report."""

    shifts: int
    explained_shifts: int  # Those with a line that names their cases.
    messages: int  # Per kind: gaps, configuration changes and notes.
    routes: int  # Per kind: new and gone.


_NO_LIMITS = _Limits(*[sys.maxsize] * 4)
# From most to least detailed. The report uses the first that fits the screen.
_LIMITS = (
    _Limits(10, 3, 3, 2),
    _Limits(8, 2, 3, 1),
    _Limits(6, 1, 3, 1),
    _Limits(5, 1, 2, 0),
    _Limits(3, 1, 2, 0),
    _Limits(3, 0, 1, 0),
)


def write_stats_report(buffer: TextBuffer, stats: Stats, options: ReportOptions) -> None:
    """Write the report. Unless `options.show_all` is set, it has as much detail as fits one screen."""
    if options.brief:
        write_header(buffer, stats.verdict, labels.format_summary(stats), [])
        return
    for limits in [_NO_LIMITS] if options.show_all else _LIMITS:
        report = TextBuffer(buffer.width)
        write_header(report, stats.verdict, labels.format_summary(stats), [])
        report.add_line((" → ".join(labels.list_side_labels(stats, (report.width - 3) // 2)), "dim"))
        _write_shifts(report, stats, limits)
        _write_context(report, stats, limits)
        if report.height <= SCREEN_HEIGHT:
            break
    buffer.extend(report)


def write_stats_context(buffer: TextBuffer, stats: Stats, show_all: bool) -> None:
    """Write everything that follows the table of changes."""
    _write_context(buffer, stats, _NO_LIMITS if show_all else _LIMITS[0])


def _write_shifts(buffer: TextBuffer, stats: Stats, limits: _Limits) -> None:
    shifts = labels.select_shifts(stats, show_all=limits is _NO_LIMITS)
    if not (listed_shifts := shifts[: limits.shifts]):
        return
    rows = [list(labels.SHIFT_COLUMNS), *map(labels.list_shift_cells, listed_shifts)]
    subject_width, *widths = (max(map(get_display_width, column)) for column in zip(*rows, strict=True))
    available_width = buffer.width - _MARK_WIDTH - sum(widths) - 2 * len(widths)
    if available_width < min(subject_width, _MIN_SUBJECT_WIDTH):  # A narrow terminal loses the interval.
        available_width += widths.pop() + 2
    subject_width = min(subject_width, max(available_width, _MIN_SUBJECT_WIDTH // 2))

    def format_row(cells: list[str]) -> str:
        amounts = (cell.rjust(width) for cell, width in zip(cells[1:], widths, strict=False))
        return "  ".join([pad_text(cells[0], subject_width), *amounts])

    buffer.add_blank_line()
    buffer.add_line(" " * _MARK_WIDTH, (format_row(rows[0]), "dim"))
    for index, (shift, cells) in enumerate(zip(listed_shifts, rows[1:], strict=True)):
        style = "bold" if shift.gates else "" if shift.is_significant else "dim"
        mark = labels.get_shift_mark(shift).ljust(_MARK_WIDTH)
        buffer.add_line((mark, "bold red" if shift.gates else "dim"), (format_row(cells), style))
        if explanation := labels.explain_agreement(shift):
            buffer.add_line(_INDENT, (explanation, "dim"))
        if index < limits.explained_shifts:
            _write_shift_details(buffer, shift, show_all=limits is _NO_LIMITS)
    write_omitted_count(buffer, len(shifts) - len(listed_shifts), "more change")


def _write_shift_details(buffer: TextBuffer, shift: Shift, show_all: bool) -> None:
    if cases := labels.describe_shift_cases(shift):
        buffer.add_line(_INDENT, (cases, "dim"))
    if show_all and shift.example and shift.example.command:
        buffer.add_line(_INDENT, (shift.example.command, "cyan"), truncate=False)


def _write_context(buffer: TextBuffer, stats: Stats, limits: _Limits) -> None:
    buffer.add_blank_line()
    if shift := next((shift for shift in stats.shifts if shift.example), None):
        _write_example(buffer, shift)
    if missing_runs := labels.describe_missing_runs(stats):
        buffer.add_paragraph("Too few runs", missing_runs, "bold yellow")
    gaps = [
        f"{gap.message}; {gap.remedy}" + (f", or pass {option}" if (option := format_gap_option(gap)) else "")
        for gap in stats.gaps
        if not gap.allowed
    ]
    write_messages(buffer, "Not compared", gaps, limits.messages)
    settings = [
        mark_failing(labels.describe_configuration_shift(change), change.gates)
        for change in sorted(stats.configuration, key=lambda change: not change.gates)
    ]
    write_messages(buffer, "Configuration", settings, limits.messages)
    _write_routes(buffer, stats, limits.routes)
    buffer.add_paragraph("Tested", labels.describe_test(stats))
    buffer.add_paragraph("Sensitivity", labels.describe_sensitivity(stats))
    allowed_gaps = [f"allowed: {gap.message}" for gap in stats.gaps if gap.allowed]
    write_messages(buffer, "Note", stats.notes + allowed_gaps, limits.messages)


def _write_example(buffer: TextBuffer, shift: Shift) -> None:
    if (pair := shift.example) is None:
        return
    if pair.command:
        # Wrapping or truncating the command would break it.
        buffer.add_line(("Open an example".ljust(LABEL_WIDTH), "bold"), (pair.command, "cyan"), truncate=False)
    else:
        buffer.add_paragraph("Example", f"runs {pair.baseline.run_id} and {pair.candidate.run_id}")


def _write_routes(buffer: TextBuffer, stats: Stats, limit: int) -> None:
    routes = stats.routes
    if not routes.new_count and not routes.gone_count:
        return
    buffer.add_paragraph("Routes", f"{pluralize(routes.new_count, 'new call sequence')}, {routes.gone_count:,} gone")
    for route in routes.new[:limit]:
        _write_route(buffer, "new", route, route.candidate_runs)
    for route in routes.gone[:limit]:
        _write_route(buffer, "gone", route, route.baseline_runs)


def _write_route(buffer: TextBuffer, kind: str, route: RouteCount, run_count: int) -> None:
    prefix = f"{kind}, {pluralize(run_count, 'run')}: "
    text = truncate_text(labels.format_route(route), buffer.width - LABEL_WIDTH - len(prefix))
    buffer.add_line(" " * LABEL_WIDTH, (prefix, "dim"), text)
