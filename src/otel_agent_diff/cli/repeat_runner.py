"""Run a command several times for `record --repeat`, and keep the runs that failed apart from the others."""

import shlex
import subprocess
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from otel_agent_diff.card.model import RunCard
from otel_agent_diff.cli import EXIT_ERROR, EXIT_INTERRUPTED
from otel_agent_diff.cli.card_collector import CardCollector
from otel_agent_diff.cli.output import print_notes, print_warning
from otel_agent_diff.errors import InputError
from otel_agent_diff.replay.command import CommandExit
from otel_agent_diff.report.text import pluralize
from otel_agent_diff.suite.cases import get_case_id

_FAILED_DIRECTORY_NAME = ".failed"  # Hidden, so that `learn`, `accept` and a diff of its parent do not read it.


class RepeatRunner:
    """Saves the cards of each repeat as soon as it ends, and counts them for the summary."""

    def __init__(self, collector: CardCollector, output_directory: str, run_command: Callable[[], CommandExit]) -> None:
        """`run_command` runs the command once, with `collector`."""
        self._collector, self._output_directory, self._run_command = collector, output_directory, run_command
        self._failed_directory = str(Path(output_directory, _FAILED_DIRECTORY_NAME))
        self._earlier_count = len(list(Path(output_directory).glob("*.json")))
        self._run_counts: Counter[str | None] = Counter()  # The saved runs, by case id.
        self._completed_count = 0
        self._failed_numbers: list[int] = []
        self._failed_run_count = 0

    def run_repeats(self, repeat_count: int, reset_command: str | None) -> int:
        """Run the command up to `repeat_count` times, each after `reset_command`, and return the exit status."""
        exit_status = 0
        try:
            for number in range(1, repeat_count + 1):
                print_notes([f"repeat {number} of {repeat_count}"])
                if reset_command:
                    _run_reset_command(reset_command)
                command_exit = self._run_command()
                cards = self._collector.get_cards()
                self._save_repeat(number, cards, is_successful=not (command_exit.status or command_exit.is_canceled))
                if command_exit.is_canceled:
                    return command_exit.status or EXIT_INTERRUPTED
                self._completed_count += 1
                exit_status = exit_status or command_exit.status
                if not (cards or self._run_counts or self._failed_run_count or command_exit.status):
                    break  # The command is not instrumented, so further repeats would only cost model calls.
        finally:
            self._print_summary(repeat_count)
        return exit_status or (0 if self._run_counts else EXIT_ERROR)

    def _save_repeat(self, number: int, cards: list[RunCard], *, is_successful: bool) -> None:
        def is_usable(card: RunCard) -> bool:
            return is_successful and card.outcome != "failed" and not card.unfinished and not card.dropped

        self._collector.save_cards(
            select_directory=lambda card: self._output_directory if is_usable(card) else self._failed_directory
        )
        usable_cards = list(filter(is_usable, cards))
        self._run_counts.update(map(get_case_id, usable_cards))
        self._failed_run_count += len(cards) - len(usable_cards)
        if not is_successful or len(usable_cards) < len(cards):
            self._failed_numbers.append(number)

    def _print_summary(self, repeat_count: int) -> None:
        directory, run_counts = self._output_directory, self._run_counts
        notes = [
            f"{self._completed_count} of {pluralize(repeat_count, 'repeat')} completed; saved "
            f"{pluralize(run_counts.total(), 'run')} of {pluralize(len(run_counts), 'case')} in {directory}"
        ]
        if self._failed_numbers:
            note = f"repeats that failed or did not finish: {', '.join(map(str, self._failed_numbers))}"
            if self._failed_run_count:
                note += f"; {pluralize(self._failed_run_count, 'run')} left out, in {self._failed_directory}"
            notes.append(note)
        if self._earlier_count:
            notes.append(
                f"{directory} also holds {pluralize(self._earlier_count, 'earlier card')}, which learn reads too"
            )
        print_notes(notes)
        if not run_counts:
            return
        unpaired_count = sum(count for case_id, count in run_counts.items() if case_id is None or count == 1)
        if unpaired_count and self._completed_count - len(self._failed_numbers) > 1:
            print_warning(
                f"learn cannot use {pluralize(unpaired_count, 'run')}, because no other run has the same case.",
                "set the span attribute test.case.name, or send the same first user message in every repeat",
            )
        quoted_directory = shlex.quote(directory)
        print_notes(
            [
                f"next, learn a policy to save as otel-agent-diff.toml: otel-agent-diff learn {quoted_directory}",
                f"then make these runs the baselines: otel-agent-diff accept baselines {quoted_directory}",
            ]
        )


def _run_reset_command(reset_command: str) -> None:
    if status := subprocess.run(reset_command, shell=True, check=False).returncode:
        raise InputError(
            f"--reset {reset_command!r} exited with status {status}, so no further repeat was run.",
            "the reset command must exit with status 0, also before the first repeat",
        )
