"""Run a diff and print its report. The defaults are those of the command line, and need no import of Click."""

from typing import Any

from otel_agent_diff.api import diff
from otel_agent_diff.cli import EXIT_STATUS_BY_VERDICT
from otel_agent_diff.cli.output import Output
from otel_agent_diff.compare.model import Diff
from otel_agent_diff.report.options import ReportOptions
from otel_agent_diff.report.terminal.buffer import TextBuffer
from otel_agent_diff.report.terminal.diff import write_diff_report
from otel_agent_diff.sources.loader import get_source_name
from otel_agent_diff.suite.model import Suite


def run_diff(
    baseline: str,
    candidate: str,
    *,
    output: Output,
    show_all: bool = False,
    brief: bool = False,
    context_steps: int = 0,
    **diff_options: Any,
) -> int:
    """Compare `candidate` with `baseline`, print the report to `output`, and return the exit status."""
    result = diff(baseline, candidate, **diff_options)
    report_options = ReportOptions(
        input_names=(get_source_name(baseline), get_source_name(candidate)),
        show_all=show_all,
        context_steps=context_steps,
        brief=brief,
    )
    output.print_report(
        lambda buffer: _write_report(buffer, result, report_options),
        lambda report_format: _render_report(report_format, result, report_options),
    )
    return EXIT_STATUS_BY_VERDICT[result.verdict]


def _write_report(buffer: TextBuffer, result: Diff | Suite, report_options: ReportOptions) -> None:
    if isinstance(result, Diff):
        write_diff_report(buffer, result, report_options)
    else:
        from otel_agent_diff.report.terminal.suite import write_suite_report

        write_suite_report(buffer, result, report_options)


def _render_report(report_format: str, result: Diff | Suite, report_options: ReportOptions) -> str:
    # Local imports load only the selected renderer, also on Python 3.13, which ignores `__lazy_modules__`.
    match report_format:
        case "json":
            from otel_agent_diff.report.json import render_json

            return render_json(result)
        case "markdown":
            from otel_agent_diff.report.markdown import render_markdown

            return render_markdown(result, report_options)
        case "junit":
            from otel_agent_diff.report.junit import render_junit

            return render_junit(result, report_options)
        case _:
            from otel_agent_diff.report.html import render_html

            return render_html(result, report_options)
