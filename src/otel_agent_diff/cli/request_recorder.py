"""Record the model requests of a command, for `record --recording`."""

from collections.abc import Sequence
from pathlib import Path

from otel_agent_diff.cli.card_collector import CardCollector
from otel_agent_diff.cli.output import print_notes, print_warning
from otel_agent_diff.errors import InputError
from otel_agent_diff.replay.command import Command, CommandExit
from otel_agent_diff.replay.command_sessions import run_live, save_or_discard_recording
from otel_agent_diff.replay.recorder import Recorder
from otel_agent_diff.replay.recording_checks import check_recording_path
from otel_agent_diff.report.text import pluralize


class RequestRecorder:
    """Runs a command with `collector`, and saves the recording of each complete run to `path`."""

    def __init__(self, collector: CardCollector, path: str, output_directory: str) -> None:
        check_recording_path(path)
        if Path(path).resolve().is_relative_to(Path(output_directory).resolve()):
            print_warning(
                f"{path} is inside {output_directory}, so a diff of that directory may count the run twice.",
                "keep recordings outside the directory of cards",
            )
        self.has_saved_recording = False
        self._collector, self._path = collector, path

    def record_once(self, program: Sequence[str]) -> int:
        """Run `program`, save its cards and return its exit status. Raise `InputError` if only the recording failed."""
        command_exit, discard_reason = self._record_command(program)
        self._collector.save_cards(has_other_warning=bool(discard_reason))
        if discard_reason:
            if not command_exit.status:
                raise discard_reason
            print_warning(discard_reason.problem, discard_reason.hint)
        return command_exit.status

    def record_repeat(self, program: Sequence[str]) -> CommandExit:
        """Run `program` as one of several repeats, which continue if its recording is discarded."""
        command_exit, discard_reason = self._record_command(program)
        if discard_reason:
            print_warning(discard_reason.problem, discard_reason.hint)
        return command_exit

    def _record_command(self, program: Sequence[str]) -> tuple[CommandExit, InputError | None]:
        """Return how `program` ended, and the reason if its recording was not saved."""
        recorder = Recorder()
        run = run_live(
            recorder,
            lambda overrides: self._collector.run_command(Command(program, overrides), recorder.build_recording),
        )
        print_notes(run.problems)
        recording = recorder.build_recording(run.command_exit.status)
        if not (discard_reason := save_or_discard_recording(recording, run.command_exit, self._path)):
            self.has_saved_recording = True
            print_notes([f"recorded {pluralize(len(recording.events), 'event')} in {self._path}"])
        return run.command_exit, discard_reason
