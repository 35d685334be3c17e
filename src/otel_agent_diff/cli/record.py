"""`otel-agent-diff record --out DIR [--recording FILE] [--repeat N] -- COMMAND...`"""

import gc

import click

from otel_agent_diff.card.model import ContentLevel
from otel_agent_diff.cli import EXIT_ERROR
from otel_agent_diff.cli.options import content_option, keep_attribute_option, out_option
from otel_agent_diff.errors import InputError


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("program", nargs=-1, required=True, metavar="-- COMMAND...")
@out_option
@click.option(
    "--recording",
    type=click.Path(dir_okay=False),
    metavar="FILE",
    help="Also record its model requests and responses, for `replay`. The command then needs no instrumentation.",
)
@click.option(
    "--worktree", type=click.Path(exists=True, file_okay=False), metavar="DIR", help="Also record its changed files."
)
@click.option(
    "--repeat",
    "repeat_count",
    type=click.IntRange(min=1),
    metavar="N",
    help="Run the command N times, to collect runs for `learn`. Runs that failed are saved in DIR/.failed.",
)
@click.option(
    "--reset",
    "reset_command",
    metavar="COMMAND",
    help="A shell command that restores the agent's files or database before each repeat.",
)
@click.option(
    "--probe",
    "probes",
    multiple=True,
    metavar="NAME=COMMAND",
    help="Also record the output of this shell command, which runs after it, as state. Repeatable.",
)
@click.option(
    "--capture-content",
    is_flag=True,
    help="Enable the frameworks' recording of arguments and messages. The command's other exporters get them too.",
)
@content_option
@keep_attribute_option
@click.option(
    "--protocol",
    type=click.Choice(["http/protobuf", "grpc"]),
    default="http/protobuf",
    help="For a command that can only export over gRPC.",
)
def command(
    program: tuple[str, ...],
    out: str,
    recording: str | None,
    worktree: str | None,
    repeat_count: int | None,
    reset_command: str | None,
    probes: tuple[str, ...],
    capture_content: bool,
    content: ContentLevel,
    keep_attributes: tuple[str, ...],
    protocol: str,
) -> int:
    """Run a command and save a card for each of its agent runs.

    The command may be in any language: its OTLP exporters are directed here. Exits with the command's status.
    """
    # Imported here because `--help` imports every command, and gRPC and Uvicorn are slow to import.
    from otel_agent_diff.cli.card_collector import CardCollector, CardOptions
    from otel_agent_diff.cli.repeat_runner import RepeatRunner
    from otel_agent_diff.replay.command import Command

    _check_repeat_options(repeat_count, reset_command, worktree)
    gc.enable()
    collector = CardCollector(CardOptions(out, content, capture_content, worktree, protocol, probes, keep_attributes))
    if recording is not None:
        from otel_agent_diff.cli.request_recorder import RequestRecorder

        recorder = RequestRecorder(collector, recording, out)
        if not repeat_count:
            return recorder.record_once(program)
        runner = RepeatRunner(collector, out, lambda: recorder.record_repeat(program))
        return runner.run_repeats(repeat_count, reset_command) or (0 if recorder.has_saved_recording else EXIT_ERROR)
    if repeat_count:
        runner = RepeatRunner(collector, out, lambda: collector.run_command(Command(program)))
        return runner.run_repeats(repeat_count, reset_command)
    exit_status = collector.run_command(Command(program)).status
    collector.save_cards()
    return exit_status


def _check_repeat_options(repeat_count: int | None, reset_command: str | None, worktree: str | None) -> None:
    if repeat_count is None:
        if reset_command is not None:
            raise InputError("--reset runs before each repeat, but --repeat is not set.", "add --repeat N")
    elif worktree and repeat_count > 1 and not reset_command:
        raise InputError(
            f"--repeat {repeat_count} would start each repeat from the files that the last one left in {worktree}.",
            "add --reset with a shell command that restores --worktree",
        )
