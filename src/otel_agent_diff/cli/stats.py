"""`otel-agent-diff stats A [B]`"""

from typing import Any

import click

from otel_agent_diff.cli import EXIT_STATUS_BY_VERDICT, options
from otel_agent_diff.cli.output import Output
from otel_agent_diff.environment import limit_blas_threads
from otel_agent_diff.report.options import ReportOptions
from otel_agent_diff.report.stats.formats import render_stats_report
from otel_agent_diff.report.stats.terminal import write_stats_report
from otel_agent_diff.stats_api import stats

_EPILOG = """\b
Exit status:
  0  pass        No change that fails is beyond noise.
  1  fail        The agent's behavior changed.
  2              Invalid usage or input.
  3  incomplete  There are too few runs, or data is missing.

\b
Examples:
  otel-agent-diff stats old-prompt/ new-prompt/
  otel-agent-diff stats cards/ --split-by service.version --open
  otel-agent-diff stats cards/ --split-by model --values gpt-4.1 gpt-5
  otel-agent-diff stats traces.jsonl --split-at 2026-03-01T09:00Z
"""


@click.command(short_help="Test whether two sets of runs differ by more than noise.", epilog=_EPILOG)
@click.argument("a", metavar="A")
@click.argument("b", metavar="[B]", required=False)
@click.option(
    "--split-by",
    metavar="ATTRIBUTE",
    help="Split A by this attribute, or by `model`. The value that appears first is the baseline.",
)
@click.option("--values", nargs=2, metavar="OLD NEW", help="The values of --split-by to compare, the baseline's first.")
@click.option("--split-at", metavar="TIME", help="Split A at this ISO 8601 time. Earlier runs are the baseline.")
@click.option("--baseline", metavar="DIR", help="Also compare the rate of runs that pass against these curated runs.")
@options.add_output_options()
@click.option("--all", "show_all", is_flag=True, help="List every change, route and note, and changes within noise.")
@options.policy_option
@click.option(
    "--fail-on",
    multiple=True,
    metavar="DRIFT",
    help="Also fail on: called, failures, logs, steps, tokens, cost, time, configuration.",
)
@options.allow_missing_option
@options.estimate_cost_option
@options.add_read_options
@options.brief_option
def command(
    output: Output,
    show_all: bool,
    brief: bool,
    **stats_options: Any,
) -> int:
    """Test whether the runs in B behave differently from those in A, or whether the difference is noise.

    Each input is a trace file, a card, a recording, a directory of those, or - for stdin. The sides need not share
    cases. To compare two parts of one input, omit B and pass --split-by or --split-at.
    """
    limit_blas_threads()
    result = stats(**stats_options)
    report_options = ReportOptions((result.baseline.label, result.candidate.label), show_all=show_all, brief=brief)
    output.print_report(
        lambda buffer: write_stats_report(buffer, result, report_options),
        lambda report_format: render_stats_report(report_format, result, report_options),
    )
    return EXIT_STATUS_BY_VERDICT[result.verdict]
