"""Write the text report of a `Suite`: the verdict first, one line per cause, and one screen for any number of cases."""

from itertools import groupby

from otel_agent_diff.report import suite_labels
from otel_agent_diff.report.options import ReportOptions
from otel_agent_diff.report.suite_labels import RunOptionFormatter, format_case_name
from otel_agent_diff.report.terminal.buffer import LABEL_WIDTH, TextBuffer, TextSegment
from otel_agent_diff.report.terminal.content import write_configuration_changes
from otel_agent_diff.report.terminal.diff import DiffWriter
from otel_agent_diff.report.terminal.sections import (
    DETAIL_LEVELS,
    FULL_DETAIL,
    SCREEN_HEIGHT,
    VERDICT_STYLES,
    DetailLevel,
    format_input_names,
    write_header,
    write_messages,
    write_omitted_count,
    write_suggestions,
)
from otel_agent_diff.report.text import (
    escape_control_characters,
    format_name_list,
    get_display_width,
    pad_text,
    pluralize,
)
from otel_agent_diff.report.violations import write_rule_check
from otel_agent_diff.suite.model import CaseGroup, CaseResult, Suite

_MIN_CAUSE_LINES = 5  # Reserved for the causes before the example gets more detail.
_MIN_CASE_NAMES_WIDTH = 15


def write_suite_report(buffer: TextBuffer, suite: Suite, options: ReportOptions) -> None:
    details = [format_input_names(*options.input_names, buffer.width), *suite_labels.list_suite_details(suite)]
    write_header(buffer, suite.verdict, suite_labels.format_suite_reasons(suite), [] if options.brief else details)
    if options.brief:
        return
    buffer.add_blank_line()
    run_options = RunOptionFormatter(suite)
    if options.show_all:
        _write_groups(buffer, suite.problems, max_lines=len(suite.problems), truncate=False)
        for case in [case for group in suite.problems for case in group.cases]:
            _write_case(buffer, case, run_options, FULL_DETAIL)
        buffer.add_blank_line()
        write_messages(buffer, "Passed", [format_case_name(case) for case in suite.cases if case.verdict == "pass"])
        _write_footer(buffer, suite, FULL_DETAIL)
        return
    for detail in DETAIL_LEVELS:
        draft = TextBuffer(buffer.width)
        if suite.problems:
            _write_case(draft, suite.problems[0].cases[0], run_options, detail)
        _write_footer(draft, suite, detail)
        remaining_lines = SCREEN_HEIGHT - buffer.height - draft.height - 1
        if remaining_lines >= min(len(suite.problems), _MIN_CAUSE_LINES):
            break
    _write_groups(buffer, suite.problems, max_lines=remaining_lines, truncate=True)
    buffer.add_blank_line()
    buffer.extend(draft)


def _merge_excess_groups(groups: list[CaseGroup], max_lines: int) -> list[CaseGroup]:
    """Merge the last groups of each verdict until `max_lines` remain.

    Every verdict keeps at least one group, so that many failures do not hide the missing and the new cases.
    """
    groups_by_verdict = [list(members) for _, members in groupby(groups, lambda group: group.verdict)]
    spare_lines = max(max_lines - len(groups_by_verdict), 0)
    merged: list[CaseGroup] = []
    for members in groups_by_verdict:
        line_count = min(len(members), 1 + spare_lines)
        spare_lines -= line_count - 1
        kept = members if line_count == len(members) else members[: line_count - 1]
        merged += kept
        if excess := members[len(kept) :]:
            cause = f"… {pluralize(len(excess), 'more cause' if kept else 'cause')} (--all lists them)"
            merged.append(CaseGroup(excess[0].verdict, cause, [case for group in excess for case in group.cases]))
    return merged


def _write_groups(buffer: TextBuffer, groups: list[CaseGroup], *, max_lines: int, truncate: bool) -> None:
    groups = _merge_excess_groups(groups, max_lines)
    count_width = max((len(f"{len(group.cases):,}") for group in groups), default=0)
    verdict_width = max((len(group.verdict) for group in groups), default=0)
    available_width = buffer.width - count_width - verdict_width - 6  # The padding between the columns.
    cause_widths = [get_display_width(escape_control_characters(group.cause)) for group in groups]
    column_width = max((width for width in cause_widths if width <= available_width - _MIN_CASE_NAMES_WIDTH), default=0)
    for group, cause_width in zip(groups, cause_widths, strict=True):
        names = format_name_list([case.name for case in group.cases], available_width - column_width)
        buffer.add_line(
            (f" {len(group.cases):>{count_width},} {group.verdict:{verdict_width}}  ", VERDICT_STYLES[group.verdict]),
            pad_text(group.cause, max(cause_width, column_width)),
            (f"  {names}" if cause_width <= column_width else "", "dim"),  # A long cause displaces the names.
            truncate=truncate,
        )


def _write_case(buffer: TextBuffer, case: CaseResult, run_options: RunOptionFormatter, detail: DetailLevel) -> None:
    checks = case.checks if detail.is_full else case.checks[:1]
    for check in checks:
        buffer.add_blank_line()
        buffer.add_paragraph("New case", case.name)
        write_rule_check(buffer, check, detail)
    write_omitted_count(buffer, len(case.checks) - len(checks), "more run")
    if not case.shown:
        if detail.is_full and not case.checks:
            buffer.add_blank_line()
            buffer.add_paragraph(case.verdict.capitalize(), case.name)
        return
    buffer.add_blank_line()
    label = case.verdict.capitalize() if detail.is_full else "For example"
    buffer.add_line((label.ljust(LABEL_WIDTH), "bold"), format_case_name(case), truncate=not detail.is_full)
    DiffWriter(buffer, case.shown, detail).write_excerpt()
    options = run_options.format_options(case, case.shown)
    if LABEL_WIDTH + get_display_width(options) > buffer.width:
        buffer.add_line(("To open it, add", "bold"))
        buffer.add_line("  ", (options, "cyan"), truncate=False)
    else:
        buffer.add_line(("To open it, add".ljust(LABEL_WIDTH), "bold"), (options, "cyan"))


def _write_footer(buffer: TextBuffer, suite: Suite, detail: DetailLevel) -> None:
    def write_names(label: str, names: list[str], prefix: str = "") -> None:
        if names:
            width = buffer.width - LABEL_WIDTH - len(prefix)
            buffer.add_paragraph(
                label, prefix + (", ".join(names) if detail.is_full else format_name_list(names, width))
            )

    if detail.steps:
        buffer.add_blank_line()
    suggestion_limit = len(suite.suggestions) if detail.messages > 1 else 1
    write_suggestions(buffer, suite, suggestion_limit, suite_labels.format_effects_pass_count(suite))
    buffer.add_blank_line()
    write_configuration_changes(buffer, suite_labels.list_suite_edited_settings(suite), detail)
    write_names("Treated as reads", suite_labels.list_read_only_tools(suite))
    for label, names in suite_labels.list_suite_tolerances(suite):
        write_names(label, names)
    write_names("Flaky", suite_labels.list_flaky_cases(suite))
    write_messages(buffer, "Note", suite.notes, max(detail.messages, 1))
    signals: list[TextSegment] = []
    for signal in suite.signals:
        if detail.is_full:
            write_names("Signal", signal.cases, prefix=f"{signal.name}: ")
        style = "red" if signal.gates else "yellow" if signal.cases else "dim"
        signals.append((f"{signal.name} {suite_labels.format_signal_count(signal)}", style))
    buffer.add_items(signals, label="Cases by signal")
    totals: list[TextSegment] = [
        f"{total.label} {total.baseline} → {total.candidate}" if total.is_known else (f"{total.label} unknown", "dim")
        for total in suite_labels.list_totals(suite)
    ]
    totals += [(phrase, "dim") for phrase in suite_labels.list_suite_ignored_counts(suite)]
    buffer.add_items(totals, label="Totals")
