"""`otel-agent-diff replay RECORDING_OR_TRACE -- COMMAND...`"""

import gc
from typing import TYPE_CHECKING, override

import click

from otel_agent_diff.card.model import ContentLevel
from otel_agent_diff.cli.options import content_option
from otel_agent_diff.errors import InputError

if TYPE_CHECKING:
    from otel_agent_diff.replay.report import ReplayReportFormat

_EPILOG = """\b
Exit status:
  0  pass        The command made the recorded requests, and exited as recorded.
  1  fail        The run drifted. For a fork: it differs from its source.
  2              Invalid usage or input, or a write that needs --live-tools.
  3  incomplete  Not everything could be compared.
"""


class _ReplayCommand(click.Command):
    @override
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Require `--`, because an option such as --live-tools could otherwise be meant for either program."""
        remaining_arguments = super().parse_args(ctx, list(args))
        if "--" not in args or len(args) - args.index("--") - 1 != len(ctx.params["program"]):
            raise click.UsageError("Expected one RECORDING_OR_TRACE, then -- and the command.")
        return remaining_arguments


@click.command(cls=_ReplayCommand, epilog=_EPILOG, short_help="Run a command against a recording, with no model.")
@click.argument("source", metavar="RECORDING_OR_TRACE")
@click.argument("program", nargs=-1, required=True, metavar="-- COMMAND...")
@click.option("--live-tools", is_flag=True, help="Let tools that write run for real, and let tools reach the network.")
@click.option("--calibrate", is_flag=True, help="Replay twice, and store which ids, paths and durations vary.")
@click.option("--fork-at", type=click.IntRange(0), metavar="N", help="Replay up to event N, then use the real model.")
@click.option(
    "--override",
    "overrides",
    multiple=True,
    metavar="N=JSON",
    help="Replace event N's result, then go live.",
)
@click.option("--run", metavar="ID", help="Select a run of a trace by run id prefix or case name.")
@click.option(
    "--format",
    "report_format",
    type=click.Choice(["text", "json", "markdown", "junit"]),
    default="text",
    help="Default: text. With any other, stdout holds only the report, and the command's stdout goes to stderr.",
)
@click.option("--out", metavar="DIR", help="Save the cards of the replayed run, to diff against the original.")
@click.option("--capture-content", is_flag=True, help="With --out, as for `record`.")
@content_option
def command(
    source: str,
    program: tuple[str, ...],
    live_tools: bool,
    calibrate: bool,
    fork_at: int | None,
    overrides: tuple[str, ...],
    run: str | None,
    report_format: "ReplayReportFormat",
    out: str | None,
    capture_content: bool,
    content: ContentLevel,
) -> int:
    """Run a command, serve its model requests from a recording or a trace, and report where it drifts.

    No model provider is reached and no API key is needed, except by --fork-at and --override.
    """
    # Imported here because `--help` imports every command, and the proxy is slow to import.
    from otel_agent_diff.cli.card_collector import CardOptions
    from otel_agent_diff.cli.replay_runner import ReplayRunner

    is_fork = fork_at is not None or bool(overrides)
    if calibrate and is_fork:
        raise InputError("--calibrate cannot be combined with --fork-at or --override.", "calibrate first, then fork")
    if not out and (capture_content or content != "none"):
        raise InputError("--capture-content and --content apply to cards, but --out is not set.", "add --out DIR")
    gc.enable()
    card_options = CardOptions(out, content, capture_content) if out else None
    runner = ReplayRunner(source, run, program, card_options, report_format, live_tools=live_tools)
    if is_fork:
        return runner.run_fork(fork_at, overrides)
    return runner.run_calibration() if calibrate else runner.run_replay()
