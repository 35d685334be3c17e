"""Write the text report of a `Diff`: the verdict first, and on one screen however long the runs are."""

__lazy_modules__ = ["otel_agent_diff.report.terminal.probes"]

from msgspec import UNSET
from msgspec.structs import replace

from otel_agent_diff.compare.model import Cause, Diff, Difference, Signal
from otel_agent_diff.report import labels, summary, tolerated
from otel_agent_diff.report.options import ReportOptions
from otel_agent_diff.report.terminal.buffer import LABEL_WIDTH, TextBuffer, TextSegment
from otel_agent_diff.report.terminal.content import write_configuration_changes, write_error_messages
from otel_agent_diff.report.terminal.probes import write_row_changes
from otel_agent_diff.report.terminal.sections import (
    DETAIL_LEVELS,
    FULL_DETAIL,
    SCREEN_HEIGHT,
    DetailLevel,
    format_input_names,
    write_header,
    write_messages,
    write_omitted_count,
    write_suggestions,
)
from otel_agent_diff.report.terminal.step_list import StepListWriter
from otel_agent_diff.report.terminal.values import write_field_changes
from otel_agent_diff.report.text import format_name_list, pluralize, truncate_text
from otel_agent_diff.report.violations import write_violations

_CHANNEL_STYLES = {"moved": "red", "drifted": "yellow", "incomplete": "yellow", "not recorded": "dim"}
_SECONDARY_LABELS = {"run": "Outcome", "score": "Score", "answer": "Answer", "log": "Log", "turn": "Wording"}
_MIN_MAIN_FIELDS = 2


def write_diff_report(buffer: TextBuffer, diff: Diff, options: ReportOptions) -> None:
    """Write the report to the empty `buffer`."""
    details = [format_input_names(*options.input_names, buffer.width), *labels.list_diff_details(diff)]
    write_header(buffer, diff.verdict, labels.format_reasons(diff), [] if options.brief else details)
    if not options.brief:
        buffer.add_blank_line()
        write_diff_body(buffer, diff, options, SCREEN_HEIGHT - buffer.height)


def write_diff_body(buffer: TextBuffer, diff: Diff, options: ReportOptions, max_lines: int) -> None:
    """Write everything below the header. Context steps do not count toward `max_lines`."""
    detail = FULL_DETAIL if options.show_all else _select_detail_level(diff, buffer.width, max_lines)
    DiffWriter(buffer, diff, detail).write_body(options.context_steps)


def _select_detail_level(diff: Diff, width: int, max_lines: int) -> DetailLevel:
    for detail in DETAIL_LEVELS[:-1]:
        draft = TextBuffer(width)
        DiffWriter(draft, diff, detail).write_body(context_steps=0)
        if draft.height <= max_lines:
            return detail
    return DETAIL_LEVELS[-1]


class DiffWriter:
    """Writes one `Diff` to a buffer at one detail level."""

    def __init__(self, buffer: TextBuffer, diff: Diff, detail: DetailLevel) -> None:
        self._buffer = buffer
        self._diff = diff
        self._detail = detail
        self._labeler = summary.StatusLabeler(diff)
        self._text_width = buffer.width - LABEL_WIDTH
        self._featured: list[Difference] = []  # The differences written above the step list.

    def write_body(self, context_steps: int) -> None:
        buffer, diff, detail = self._buffer, self._diff, self._detail
        self._write_run_failure()
        write_violations(buffer, diff.violations, detail)
        buffer.add_blank_line()
        if diff.verdict == "incomplete":
            self._write_gaps(max(detail.messages, 1))
            buffer.add_blank_line()
        self._write_probes()
        self._write_causes()
        self._write_secondary_differences(show_all=detail.is_full)
        if (row := diff.reconverges) and detail.messages:
            name = labels.format_step_name(labels.get_display_step(diff, row))
            buffer.add_paragraph("Re-converges", f"from step {labels.get_display_number(row):,}, {name}, to the end")
        self._write_variations(tolerated.list_variations(diff))
        write_configuration_changes(buffer, diff.configuration, detail)
        write_messages(buffer, "Finding", [finding.message for finding in diff.findings], detail.messages)
        self._write_signals(diff.signals)
        buffer.add_blank_line()
        if detail.steps or context_steps:
            list_detail = detail if detail.steps else DETAIL_LEVELS[0]
            StepListWriter(buffer, diff, self._labeler, list_detail).write_list(self._featured, context_steps)
            buffer.add_blank_line()
        if diff.verdict != "incomplete":
            self._write_gaps(detail.messages)
        if diff.gate == "effects":
            self._write_read_only_tools()
        if fields := tolerated.list_reworded_fields(diff):
            names = ", ".join(fields) if detail.is_full else format_name_list(fields, self._text_width)
            buffer.add_paragraph(tolerated.REWORDED_LABEL, names)
        write_messages(buffer, "Note", diff.notes + self._list_content_notes(), detail.messages)
        if detail.is_full:
            for ignored in diff.excused:
                reason = labels.format_ignore_reason(ignored.reason)
                buffer.add_paragraph("Ignored", f"{labels.format_ignored_subject(ignored)}: {reason}", "dim")
        write_suggestions(buffer, diff, len(diff.suggestions) if detail.messages > 1 else 1, "this run")
        buffer.add_blank_line()
        self._write_footer()

    def write_excerpt(self) -> None:
        """Write only the reason why the diff does not pass."""
        self._write_run_failure()
        write_violations(self._buffer, self._diff.violations, self._detail)
        if self._diff.verdict == "incomplete":
            self._write_gaps(max(self._detail.messages, 1))
            return
        self._write_probes()
        for cause in summary.list_leading_causes(self._diff):
            if cause.source not in self._featured and (self._diff.main or self._diff.gate != "state"):
                self._write_cause(cause)
        self._write_secondary_differences(show_all=False)
        self._write_variations(tolerated.list_variations(self._diff, only_rejected=True))
        self._write_signals([signal for signal in self._diff.signals if signal.gates])

    def _write_run_failure(self) -> None:
        if failure := summary.get_run_failure(self._diff):
            self._write_cause(Cause(failure))

    def _write_probes(self) -> None:
        differences, limit = summary.select_probe_differences(self._diff), self._detail.later_causes + 1
        for difference in differences[:limit]:
            self._write_difference("State", difference, with_values=False)
            write_row_changes(self._buffer, difference.changes, self._detail)
        write_omitted_count(self._buffer, len(differences) - limit, "more probe")

    def _write_causes(self) -> None:
        diff, detail = self._diff, self._detail
        later_causes = []
        leading_count = len(summary.list_leading_causes(diff))
        for index, cause in enumerate(summary.rank_causes(diff)):
            if cause.source in self._featured:
                continue
            if index < leading_count:
                self._write_cause(cause)
            elif cause.source is not diff.first:
                later_causes.append(cause)
            else:
                self._write_difference(summary.get_cause_label(diff, cause), cause.source, with_values=detail.is_full)
        write_cause = self._write_cause if detail.is_full else self._write_abridged_cause
        for cause in later_causes[: detail.later_causes]:
            write_cause(cause)
        noun = "more difference" if detail.later_causes else "other difference"
        write_omitted_count(self._buffer, len(later_causes) - detail.later_causes, noun)

    def _write_cause(self, cause: Cause) -> None:
        self._write_difference(summary.get_cause_label(self._diff, cause), cause.source)
        consequences = cause.consequences if self._detail.is_full else summary.select_consequences(cause, limit=1)
        for consequence in consequences:
            self._write_difference("Consequence", consequence, "carries that value")
        write_omitted_count(self._buffer, len(cause.consequences) - len(consequences), "more consequence")

    def _write_abridged_cause(self, cause: Cause) -> None:
        """Write the source of `cause` with its first changed field, and only count its consequences."""
        suffix = f"; carried into {pluralize(len(cause.consequences), 'step')}" if cause.consequences else ""
        description = labels.describe_difference(cause.source) + suffix
        self._write_difference(summary.get_cause_label(self._diff, cause), cause.source, description, with_values=False)
        write_field_changes(self._buffer, labels.sort_changes(cause.source)[:1], self._detail)
        self._write_unpaired_call(cause.source)

    def _write_secondary_differences(self, *, show_all: bool) -> None:
        differences = summary.select_secondary_differences(self._diff, show_all=show_all)
        for index, difference in enumerate(differences):
            if show_all or not index or difference.kind in ("answer", "score"):
                self._write_difference(_SECONDARY_LABELS[difference.kind], difference)

    def _write_difference(
        self, label: str, difference: Difference, description: str = "", *, with_values: bool = True
    ) -> None:
        """Write `difference`. A `description` replaces both its default description and its origin."""
        subject = labels.format_subject(self._diff, difference)
        separator = " " if difference is summary.get_run_failure(self._diff) else ": "
        text = f"{subject}{separator}{description or labels.describe_in_context(self._diff, difference)}"
        if not self._detail.is_full:
            text = truncate_text(text, 2 * self._text_width)
        self._buffer.add_paragraph(label, f"{text} {self._labeler.format_marker(difference)}")
        if not description and (origin := labels.format_origin(difference)):
            self._buffer.add_line(" " * LABEL_WIDTH, (f"origin: {origin}", "dim"))
        if with_values:
            write_field_changes(self._buffer, labels.sort_changes(difference), self._select_field_detail(difference))
        if difference is self._diff.main:
            self._write_unpaired_call(difference)
        write_error_messages(self._buffer, difference, self._detail)
        self._featured.append(difference)

    def _select_field_detail(self, difference: Difference) -> DetailLevel:
        """Return the detail level for the fields of `difference`. Those of the main problem are dropped last."""
        detail = self._detail
        if difference is self._diff.main and detail.diff_lines and detail.fields < _MIN_MAIN_FIELDS:
            return replace(detail, fields=_MIN_MAIN_FIELDS)
        return detail

    def _write_unpaired_call(self, difference: Difference) -> None:
        if difference.is_paired or not summary.is_step_difference(difference):
            return
        sign, style = ("-", "red") if difference.b is None else ("+", "green")
        if call := labels.format_call(labels.get_display_step(self._diff, difference)):
            self._buffer.add_line((f"      {sign} {call}", style), truncate=not self._detail.is_full)

    def _write_variations(self, messages: list[str]) -> None:
        write_messages(self._buffer, "Variation", messages, max(self._detail.messages, 1))

    def _write_signals(self, signals: list[Signal]) -> None:
        signals = sorted(signals, key=lambda signal: not signal.gates)
        names = [labels.mark_failing(signal.name, signal.gates) for signal in signals]
        if len(signals) > self._detail.messages:
            self._buffer.add_paragraph("Signals", ", ".join(names))
            return
        for name, signal in zip(names, signals, strict=True):
            text = f"{name}: {signal.message}"
            self._buffer.add_paragraph(
                "Signal", text if self._detail.is_full else truncate_text(text, self._text_width)
            )

    def _write_read_only_tools(self) -> None:
        # They are named because a write that is misclassified as a read would pass unnoticed.
        prefix, tools = "only writes count; treated as reads: ", self._diff.reads
        width = self._text_width * (2 if self._detail.messages > 1 else 1) - len(prefix)
        names = ", ".join(tools) if self._detail.is_full else format_name_list(tools, max(width, 20))
        self._buffer.add_paragraph("Gate", prefix + (names or "none"))

    def _write_gaps(self, limit: int) -> None:
        buffer = self._buffer
        for gap in sorted(self._diff.gaps, key=lambda gap: gap.allowed)[:limit]:
            if gap.allowed:
                buffer.add_paragraph("Not compared", f"{gap.message} (allowed by --allow-missing {gap.missing})", "dim")
            else:
                buffer.add_paragraph("Not compared", gap.message, "bold yellow")
                buffer.add_paragraph("  to fix", gap.remedy, "dim")
                if option := labels.format_gap_option(gap):
                    buffer.add_paragraph("  to accept", option, "dim")
        write_omitted_count(buffer, len(self._diff.gaps) - limit if limit else 0)

    def _list_content_notes(self) -> list[str]:
        """Explain how to see the featured values if the cards' content level excludes them."""
        featured, levels = self._featured, (self._diff.baseline.content, self._diff.candidate.content)
        parts = {change.part for difference in featured if difference.kind != "file" for change in difference.changes}
        if "none" in levels and parts & {"arguments", "result"}:
            return ["to see the values, compare the traces, or cards made with --content tools"]
        if any(change.a is change.b is UNSET for item in featured if item.kind == "probe" for change in item.changes):
            return ["to see the rows, record both runs with --content tools"]
        if levels != ("all", "all") and any(difference.kind in ("turn", "answer") for difference in featured):
            return ["to see the text, compare the traces, or cards made with --content all"]
        return []

    def _write_footer(self) -> None:
        deltas = self._diff.deltas
        self._buffer.add_items(
            [
                (labels.describe_channel(self._diff, name), _CHANNEL_STYLES.get(state, ""))
                for name, state in self._diff.channels.items()
            ]
        )
        items: list[TextSegment] = []
        for metric, delta in (("tokens", deltas.tokens), ("cost", deltas.cost), ("time", deltas.time)):
            if delta.a is not None or delta.b is not None:
                text = f"{metric} {labels.format_delta(metric, delta)}"
                items.append((f"{text} (fails)", "red") if delta.gates else text)
        if ignored_counts := labels.list_ignored_counts(self._diff.excused):
            ignored_counts[-1] += "" if self._detail.is_full else " (--all lists them)"
            items += [(phrase, "dim") for phrase in ignored_counts]
        if not self._detail.steps:
            items.append(("--all shows the rest", "dim"))
        self._buffer.add_items(items)
