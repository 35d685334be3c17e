"""`otel-agent-diff check INPUT...`"""

from typing import Any

import click

from otel_agent_diff.api import check
from otel_agent_diff.cli import EXIT_STATUS_BY_VERDICT, options
from otel_agent_diff.cli.output import Output
from otel_agent_diff.report.check import render_check_report, write_check_report
from otel_agent_diff.report.options import ReportOptions
from otel_agent_diff.sources.loader import get_source_name


@click.command(
    short_help="Check runs against the policy's rules, without a baseline.",
    epilog="Exit status: 0 if every rule holds, 1 if one is violated, 2 for invalid input, 3 if one is undecided.",
)
@options.inputs_argument
@options.add_output_options()
@click.option("--all", "show_all", is_flag=True, help="List every run that does not pass.")
@options.policy_option
@options.allow_missing_option
@options.report_content_option
@options.add_read_options
@options.brief_option
def command(
    inputs: tuple[str, ...],
    output: Output,
    show_all: bool,
    brief: bool,
    **check_options: Any,
) -> int:
    """Check every run against the [[rules]] of the policy. No baseline is needed.

    An INPUT is a trace file, a card, a directory of those, or - for stdin.
    """
    result = check(*inputs, **check_options)
    report_options = ReportOptions(("", ", ".join(map(get_source_name, inputs))), show_all=show_all, brief=brief)
    output.print_report(
        lambda buffer: write_check_report(buffer, result, report_options),
        lambda report_format: render_check_report(report_format, result, report_options),
    )
    return EXIT_STATUS_BY_VERDICT[result.verdict]
