"""`otel-agent-diff A B`"""

from typing import Any, get_args, override

import click

from otel_agent_diff import __version__
from otel_agent_diff.cli import COMMANDS, PROGRAM_NAME, options
from otel_agent_diff.cli.diff_runner import run_diff
from otel_agent_diff.cli.parsing import import_command
from otel_agent_diff.policy.model import Gate, SignalKind

_EPILOG = """Run `otel-agent-diff COMMAND --help` for the usage of a command.

\b
Exit status:
  0  pass        The agent behaved the same.
  1  fail        The agent behaved differently.
  2              Invalid usage or input.
  3  incomplete  Data that the verdict requires is missing.

\b
Examples:
  otel-agent-diff base.jsonl new.jsonl
  otel-agent-diff base.jsonl new.jsonl --open
  otel-agent-diff baseline/ new.jsonl --fail-on tokens,cost
  otel-agent-diff baselines/ runs/ --gate effects --format markdown
  otel-agent-diff runs.jsonl runs.jsonl --run 4bf92f35 --run 0af76519
  otel-agent-diff card base.jsonl --out baseline/
"""


class _DefaultCommand(click.Command):
    """A command whose help is the help of the whole program, and so lists the other commands."""

    @override
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        super().format_options(ctx, formatter)
        click.Group(commands={name: import_command(name) for name in COMMANDS}).format_commands(ctx, formatter)


@click.command(cls=_DefaultCommand, epilog=_EPILOG)
@click.argument("baseline", metavar="A")
@click.argument("candidate", metavar="B")
@options.add_output_options()
@click.option("--all", "show_all", is_flag=True, help="Collapse nothing, and list the differences ignored as noise.")
@options.policy_option
@click.option(
    "--gate",
    type=click.Choice(get_args(Gate)),
    help="steps (the default) gates on every step; effects on writes and files; state on files and probes.",
)
@click.option("--fail-on", multiple=True, metavar="DRIFT", help=f"Also fail on: {', '.join(get_args(SignalKind))}.")
@options.allow_missing_option
@click.option(
    "--run", multiple=True, metavar="ID", help="Select a run by run id prefix or case name. Twice: for A, then B."
)
@options.report_content_option
@click.option(
    "--min-pass-rate", type=float, metavar="RATE", help="The fraction of a case's runs that must pass. Default: 1."
)
@click.option("--step-ratio", type=float, metavar="X", help="Fail above X times the step count. Reported above 1.3.")
@click.option("--latency-ratio", type=float, metavar="X", help="Fail above X times the duration. Reported above 1.3.")
@click.option("--cost-ratio", type=float, metavar="X", help="Fail above X times the cost. Reported above 1.3.")
@click.option("--min-latency-ms", type=float, metavar="MS", help="Ignore a smaller duration increase. Default: 100.")
@click.option("--min-cost-usd", type=float, metavar="USD", help="Ignore a smaller cost increase. Default: 0.001.")
@click.option(
    "--output-drift-f1",
    type=float,
    metavar="F1",
    help="Fail if the word-overlap F1 of the answers is lower. Reported below 0.7.",
)
@options.estimate_cost_option
@options.add_read_options
@options.brief_option
@click.option(
    "-U",
    "--unified",
    "context_steps",
    type=click.IntRange(0),
    default=0,
    metavar="N",
    help="Show N unchanged steps around each difference. Default: 0.",
)
@click.version_option(__version__, prog_name=PROGRAM_NAME, message="%(prog)s %(version)s")
def command(**parameters: Any) -> int:
    """Compare the agent run B with the baseline A, and report the first divergence and its consequences.

    Each input is an OpenTelemetry trace file, a run card, a directory of those, a trace's URL in a backend, or - for
    stdin. Multiple runs are matched by case and evaluated as a suite.
    """
    return run_diff(**parameters)
