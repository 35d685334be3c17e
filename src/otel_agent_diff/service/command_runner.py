"""Run a command with its OTLP exporters directed to an in-memory service, and build the cards of its runs."""

import asyncio
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Final

import msgspec

from otel_agent_diff.card.model import RunCard
from otel_agent_diff.dialects.capture import get_content_capture_environment
from otel_agent_diff.environment import (
    KEY_VARIABLE,
    OTLP_EXPORTER_PREFIX,
    PROBE_DIRECTORY_VARIABLE,
    copy_environment,
    get_attribute_count_limit,
    get_no_proxy,
)
from otel_agent_diff.errors import InputError
from otel_agent_diff.listeners import ListenerConfig
from otel_agent_diff.observations import FileChanges
from otel_agent_diff.replay.command import Command, CommandExit, run_command
from otel_agent_diff.service.config import TimingConfig
from otel_agent_diff.service.probes import ProbeCommand, attach_probe_content, read_probes
from otel_agent_diff.service.server import Service, open_receivers
from otel_agent_diff.service.state.store import StateStore
from otel_agent_diff.telemetry import Span, SpanMetadata
from otel_agent_diff.values.digests import Digester
from otel_agent_diff.values.keys import UNKEYED_VALUE
from otel_agent_diff.worktree.snapshot import WorktreeSnapshot

_EPHEMERAL_ADDRESS = "127.0.0.1:0"
_DATA_LOSS_COUNTERS: Final = ("requests.refused", "requests.deferred", "cards.failed")


class CommandResult(msgspec.Struct, kw_only=True):
    """The outcome of `record_command`."""

    command_exit: CommandExit
    cards: list[RunCard]
    has_records: bool  # At least one span or log record was accepted.
    has_data_loss: bool
    worktree_error: Exception | None  # Why the changed files are unknown.


class InMemoryCardStore(dict[str, RunCard]):
    """A `CardStore` that maps run ids to cards."""

    def write_card(self, card: RunCard) -> None:
        self[card.run_id] = card

    def has_card(self, run_id: str) -> bool:
        return run_id in self

    def remove_card(self, run_id: str) -> None:
        self.pop(run_id, None)


def record_command(
    command: Command,
    digester: Digester,
    *,
    protocol: str,
    capture_content: bool,
    worktree: Path | None,
    excluded_directories: list[Path],
    probes: Sequence[ProbeCommand] = (),
    keep_attributes: tuple[str, ...] = (),
    build_fallback_spans: Callable[[int], Iterable[Span]] | None = None,
) -> CommandResult:
    """Run `command`, receive its telemetry over `protocol`, and return a card for each of its runs.

    Every card lists the files that changed in `worktree`, except those in `excluded_directories`, and the output
    of `probes`. If the command exports no agent run, the cards come from `build_fallback_spans(exit_status)`.
    """
    worktree_roots = [str(worktree.absolute()), str(worktree.resolve())] if worktree else []
    snapshot = _create_snapshot(worktree.absolute(), excluded_directories) if worktree else None
    inherited_environment = copy_environment(excluded_prefix=OTLP_EXPORTER_PREFIX)
    extra_environment = get_content_capture_environment(inherited_environment) if capture_content else {}
    # The command's `watch_files` may not find the policy. A key is never added, because the agent could print it.
    if not digester.hasher.key_id:
        extra_environment[KEY_VARIABLE] = UNKEYED_VALUE
    cards, worktree_error = InMemoryCardStore(), None
    start_ns = time.time_ns()
    with closing(StateStore(None, digester.hasher.key_id)) as store, TemporaryDirectory() as probe_directory:
        if digester.keep_values:
            extra_environment[PROBE_DIRECTORY_VARIABLE] = probe_directory
        service = Service(
            store, digester, TimingConfig(), cards, keep_attributes=keep_attributes, worktree_roots=worktree_roots
        )
        command_exit = asyncio.run(_run_command(service, command, protocol, extra_environment, capture_content))
        # The requests of an interrupted command would look like a complete run.
        if build_fallback_spans and not command_exit.is_interrupted and not store.list_trace_ids_with_steps():
            asyncio.run(service.accept_request(BytesIO(), lambda _: build_fallback_spans(command_exit.status), ""))
        if snapshot:
            try:
                changes = snapshot.find_changes()
            except Exception as error:  # The cards are written even if the command damaged the worktree.
                changes, worktree_error = None, error
            service.add_observation_to_all_runs(
                FileChanges(SpanMetadata("", "worktree", "", 0, 0), worktree_roots[0], changes)
            )
        for reading in () if command_exit.is_canceled else read_probes(probes, digester, start_ns):
            service.add_observation_to_all_runs(reading)
        service.finalize_all_runs()
        attach_probe_content(cards.values(), probe_directory)
    # All runs come from one command, so a loss that names no trace may belong to any of them.
    if has_data_loss := any(service.counters[name] for name in _DATA_LOSS_COUNTERS):
        for card in cards.values():
            card.dropped, card.seal = card.dropped + 1, None
    return CommandResult(
        command_exit=command_exit,
        cards=list(cards.values()),
        has_records=bool(service.counters["records.accepted"]),
        has_data_loss=has_data_loss,
        worktree_error=worktree_error,
    )


def _create_snapshot(worktree: Path, excluded_directories: list[Path]) -> WorktreeSnapshot:
    try:
        return WorktreeSnapshot(worktree, excluded_directories)
    except OSError as error:
        raise InputError(f"{worktree} cannot be watched: {error}.", "check its permissions") from None


async def _run_command(
    service: Service, command: Command, protocol: str, extra_environment: Mapping[str, str], capture_content: bool
) -> CommandExit:
    """Run `command` while `service` receives its telemetry."""
    config = ListenerConfig(grpc=_EPHEMERAL_ADDRESS) if protocol == "grpc" else ListenerConfig(http=_EPHEMERAL_ADDRESS)
    async with open_receivers(service, config) as urls:
        (url,) = urls.values()
        environment = {**_build_environment(url, protocol), **extra_environment}
        # Claude Code sends all its telemetry to this endpoint, over HTTP. Only then does it record whole arguments.
        environment.pop("BETA_TRACING_ENDPOINT", None)
        if capture_content and protocol != "grpc":
            environment |= {"ENABLE_BETA_TRACING_DETAILED": "1", "BETA_TRACING_ENDPOINT": url}
        return await run_command(command, environment)


def _build_environment(url: str, protocol: str) -> dict[str, str]:
    no_proxy = ",".join(filter(None, (get_no_proxy(), "127.0.0.1")))
    # Inherited exporter settings would send another endpoint's credentials to `url`, or the spans to that endpoint.
    return copy_environment(excluded_prefix=OTLP_EXPORTER_PREFIX) | {
        "OTEL_EXPORTER_OTLP_ENDPOINT": url,
        "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
        "OTEL_SDK_DISABLED": "false",
        "OTEL_TRACES_EXPORTER": "otlp",
        "OTEL_LOGS_EXPORTER": "otlp",
        "OTEL_TRACES_SAMPLER": "always_on",
        # An SDK drops spans silently when its queue is full.
        "OTEL_BSP_MAX_QUEUE_SIZE": "100000",
        "OTEL_BLRP_MAX_QUEUE_SIZE": "100000",
        "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "64",
        "OTEL_BSP_SCHEDULE_DELAY": "200",
        "OTEL_BLRP_SCHEDULE_DELAY": "200",
        # Conventions that flatten messages into attributes exceed the default limit of 128.
        "OTEL_ATTRIBUTE_COUNT_LIMIT": get_attribute_count_limit() or "100000",
        "CLAUDE_CODE_ENABLE_TELEMETRY": "1",
        "CLAUDE_CODE_ENHANCED_TELEMETRY_BETA": "1",  # Enables spans.
        "MLFLOW_ENABLE_OTLP_EXPORTER": "true",
        "MLFLOW_TRACE_ENABLE_OTLP_DUAL_EXPORT": "true",  # Otherwise the tracking server would get no traces.
        "no_proxy": no_proxy,
        "NO_PROXY": no_proxy,
    }
