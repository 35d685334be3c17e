"""Collect the cards of a command's runs, for `record` and `replay --out`."""

__lazy_modules__ = [
    "otel_agent_diff.card.builder",
    "otel_agent_diff.cli.card",
    "otel_agent_diff.recordings.spans",
    "otel_agent_diff.service.probes",
]

import sys
from collections.abc import Callable
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from otel_agent_diff.card.builder import create_digester
from otel_agent_diff.card.model import ContentLevel, RunCard
from otel_agent_diff.cli.card import save_cards
from otel_agent_diff.cli.inputs import print_unmatched_attributes
from otel_agent_diff.cli.output import print_warning
from otel_agent_diff.compare.capture_hints import format_capture_hint
from otel_agent_diff.export.files import DEFAULT_DIRECTORY
from otel_agent_diff.policy.file import resolve_policy
from otel_agent_diff.recordings.model import Recording
from otel_agent_diff.recordings.spans import convert_to_spans
from otel_agent_diff.replay.command import Command, CommandExit
from otel_agent_diff.service.probes import parse_probe_commands
from otel_agent_diff.telemetry import Span
from otel_agent_diff.values.keys import get_configured_hasher, resolve_hasher

if TYPE_CHECKING:
    from otel_agent_diff.service.command_runner import CommandResult


class CardOptions(msgspec.Struct, frozen=True):
    output_directory: str
    content: ContentLevel
    capture_content: bool
    worktree: str | None = None
    protocol: str = "http/protobuf"
    probes: tuple[str, ...] = ()  # Each is NAME=COMMAND.
    keep_attributes: tuple[str, ...] = ()


class CardCollector:
    """Holds the cards of the last command that it ran."""

    def __init__(self, options: CardOptions) -> None:
        save_cards([], options.output_directory, sys.stderr)  # Fail before the agent runs if it is not writable.
        self._options = options
        self._probes = parse_probe_commands(options.probes)
        self._hasher = get_configured_hasher() or resolve_hasher(keyed=resolve_policy(None)[0].keyed)
        self._result: CommandResult | None = None

    def run_command(self, command: Command, build_recording: Callable[[int], Recording] | None = None) -> CommandExit:
        """Run `command`. If it exports no agent run, its cards come from `build_recording(exit_status)`."""
        # gRPC is slow to import, and a replay without --out does not need it.
        from otel_agent_diff.service.command_runner import record_command

        options = self._options
        excluded_directories = [Path(options.output_directory), Path(options.worktree or "", DEFAULT_DIRECTORY)]
        self._result = record_command(
            command,
            create_digester(options.content, self._hasher),
            protocol=options.protocol,
            capture_content=options.capture_content,
            worktree=Path(options.worktree) if options.worktree else None,
            excluded_directories=[directory.absolute() for directory in excluded_directories],
            probes=self._probes,
            keep_attributes=options.keep_attributes,
            build_fallback_spans=partial(_build_spans, build_recording) if build_recording else None,
        )
        return self._result.command_exit

    def get_cards(self) -> list[RunCard]:
        return self._result.cards if self._result else []

    def save_cards(
        self, *, has_other_warning: bool = False, select_directory: Callable[[RunCard], str] | None = None
    ) -> None:
        """Write the cards, and warn of what they lack, unless there are none and another warning says why.

        `select_directory` returns the directory for a card. The default is the output directory.
        """
        if self._result and (self._result.cards or not has_other_warning):
            for directory, cards in groupby(self._result.cards, select_directory or self._get_output_directory):
                save_cards(cards, directory, sys.stderr)
            _print_warnings(self._result, self._options.worktree, self._options.capture_content)
            print_unmatched_attributes(self._options.keep_attributes, self._result.cards)
            if self._probes and (card_count := len(self._result.cards)) > 1:
                print_warning(
                    f"each of the {card_count} cards has the state after the whole command.", "record one run at a time"
                )

    def _get_output_directory(self, _card: RunCard) -> str:
        return self._options.output_directory


def _build_spans(build_recording: Callable[[int], Recording], exit_status: int) -> list[Span]:
    recording = build_recording(exit_status)
    return convert_to_spans(recording) if recording.events else []  # The cards of two empty runs would match.


def _print_warnings(result: "CommandResult", worktree: str | None, capture_content: bool) -> None:
    cards = result.cards
    if result.worktree_error:
        print_warning(
            f"the changes in {worktree} are unknown: {result.worktree_error}.",
            "the command must leave its directories readable, and not remove git or the temporary directory",
        )
    if result.has_data_loss:
        print_warning("some of the command's telemetry could not be read.", "its cards are marked as incomplete")
    if not cards and result.has_records:
        print_warning(
            "spans arrived, but no agent invocation, model turn or tool call, so no card was written.",
            "enable the framework's instrumentation; docs/reference/dialects.md lists what is read",
        )
    elif not cards:
        print_warning(
            "no span arrived, so no card was written.",
            "the command must export OTLP as the OTEL_EXPORTER_OTLP_* variables specify, and flush before it exits. For"
            " Python, try `-- opentelemetry-instrument python app.py`; if it exports over gRPC, add --protocol grpc."
            " Without instrumentation, use `record --recording FILE`",
        )
    if any(step.arguments is None for card in cards for step in card.tools) or any(
        turn.calls_unseen for card in cards for turn in card.turns
    ):
        has_arguments = any(step.arguments for card in cards for step in card.tools if step.kind == "tool")
        hint = format_capture_hint(cards, "arguments") if capture_content or has_arguments else "add --capture-content"
        print_warning("tool calls were recorded without their arguments, so a diff will be incomplete.", hint)
    for name, error in {probe.name: probe.error for card in cards for probe in card.probes if probe.error}.items():
        print_warning(f"probe {name} has no value, so a diff will be incomplete: {error}.", "correct the probe")
    if worktree and len(cards) > 1:
        print_warning(
            f"each of the {len(cards)} cards has the file changes of the whole command.", "record one run at a time"
        )
