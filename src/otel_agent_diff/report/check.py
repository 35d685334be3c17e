"""Render a `CheckResult`, the result of checking runs against `[[rules]]` without a baseline, in every format."""

from otel_agent_diff.compare.invariants import rank_checks
from otel_agent_diff.compare.model import CheckResult, RuleCheck
from otel_agent_diff.report.options import ReportOptions
from otel_agent_diff.report.terminal.buffer import TextBuffer
from otel_agent_diff.report.terminal.sections import (
    DETAIL_LEVELS,
    FULL_DETAIL,
    write_header,
    write_messages,
    write_omitted_count,
)
from otel_agent_diff.report.text import pluralize
from otel_agent_diff.report.violations import write_rule_check

_MAX_LISTED_RUNS = 5
_MAX_HTML_RUNS = 100


def write_check_report(buffer: TextBuffer, result: CheckResult, options: ReportOptions) -> None:
    write_header(buffer, result.verdict, _format_summary(result), [] if options.brief else [options.input_names[1]])
    _write_body(buffer, result, options)


def render_check_report(report_format: str, result: CheckResult, options: ReportOptions) -> str:
    """Render `result` as json, markdown, junit or html. Only the selected renderer is imported."""
    match report_format:
        case "json":
            from otel_agent_diff.report.json import format_json

            return format_json(result)
        case "markdown":
            from otel_agent_diff.report.markdown import render_text_as_markdown

            _write_body(buffer := TextBuffer(), result, options)
            return render_text_as_markdown(result.verdict, _format_summary(result), buffer)
        case "junit":
            from otel_agent_diff.report.junit import render_checks_as_junit

            return render_checks_as_junit(result.runs)
        case _:
            from otel_agent_diff.report.html.document import render_document

            return render_document(
                "check.html",
                result=result,
                reasons=_format_summary(result),
                input_name=options.input_names[1],
                runs=_rank_runs(result),
                max_runs=_MAX_HTML_RUNS,
            )


def _format_summary(result: CheckResult) -> str:
    passed_count = sum(run.verdict == "pass" for run in result.runs)
    rate = f"{passed_count:,} of {pluralize(len(result.runs), 'run')} passed {pluralize(result.rules, 'rule')}"
    return "; ".join(filter(None, (", ".join(result.reasons), rate)))


def _rank_runs(result: CheckResult) -> list[RuleCheck]:
    """Return the runs that have a violation or a gap: first one for each distinct cause, the most severe first."""
    runs = rank_checks(run for run in result.runs if run.violations or run.gaps)
    first_by_cause = {tuple(run.reasons): run for run in reversed(runs)}
    return sorted(runs, key=lambda run: first_by_cause[tuple(run.reasons)] is not run)


def _write_body(buffer: TextBuffer, result: CheckResult, options: ReportOptions) -> None:
    if options.brief:
        return
    runs = _rank_runs(result)
    listed_runs = runs if options.show_all else runs[:_MAX_LISTED_RUNS]
    for run in listed_runs:
        buffer.add_blank_line()
        write_rule_check(buffer, run, FULL_DETAIL if options.show_all else DETAIL_LEVELS[0])
    buffer.add_blank_line()
    write_omitted_count(buffer, len(runs) - len(listed_runs), "more run")
    write_messages(buffer, "Note", result.notes)
