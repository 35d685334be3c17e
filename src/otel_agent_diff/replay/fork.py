"""Replay a recording up to an event, then perform requests for real, and record the whole run.

No request goes live until every event up to the fork point has been served, so drift before it reaches no provider.
"""

import threading
import time
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from otel_agent_diff.protocols.documents import decode_json, get_string
from otel_agent_diff.protocols.model import Request, Response, ToolCall
from otel_agent_diff.protocols.registry import build_error_response, parse_reply
from otel_agent_diff.recordings.model import Recording
from otel_agent_diff.replay.live_writes import is_write_call
from otel_agent_diff.replay.matching.ordering import ORDER_TIMEOUT_SECONDS
from otel_agent_diff.replay.overrides import build_event_error, build_override_response
from otel_agent_diff.replay.recorder import Recorder
from otel_agent_diff.replay.response_chains import ResponseChains
from otel_agent_diff.replay.result import ReplayResult
from otel_agent_diff.replay.session import LiveExchange
from otel_agent_diff.replay.tool_events import is_mcp_tool_call
from otel_agent_diff.replay.trace_engine import TraceEngine, create_engine


class _InlinedExchange(msgspec.Struct, frozen=True):
    """Sends `request`, and records the client's own request, which is the one that a replay of the fork receives."""

    request: Request
    recorded_exchange: LiveExchange

    def finish(self, response: Response) -> None:
        self.recorded_exchange.finish(response)


class ForkSession:
    """A `Session` that serves the events of `recording` up to `fork_at`, or up to the last of `overrides`.

    `overrides` has the results that replace those of events, by event number. Raises `InputError` if either is invalid.
    Unless `live_tools` is set, a write that a replayed response asks for does not run for real.
    """

    def __init__(
        self,
        recording: Recording,
        *,
        fork_at: int | None = None,
        overrides: Mapping[int, Any] | None = None,
        live_tools: bool = False,
    ) -> None:
        overrides = overrides or {}
        self._event_count = len(recording.events)
        self._fork_number = _find_fork_number(recording, fork_at, list(overrides))
        events = recording.events[: self._fork_number]
        for number, value in overrides.items():
            events[number - 1] = replace(events[number - 1], response=build_override_response(recording, number, value))
        self._engine = create_engine(replace(recording, events=events, exit_status=None), live_tools=live_tools)
        self._traced_override_numbers = set(overrides) if isinstance(self._engine, TraceEngine) else set()
        if isinstance(self._engine, TraceEngine):
            self._engine.required_indexes = {number - 1 for number in overrides}
        prefix_end_time = max((event.end_time for event in events), default=0.0)
        self._is_concurrent = any(event.start_time < prefix_end_time for event in recording.events[len(events) :])
        self._live_tools = live_tools
        self._recorder = Recorder(recording.case)
        self._chains = ResponseChains()
        self._condition = threading.Condition()
        self._replayed_calls: list[ToolCall] = []  # Requested by served responses, until a live response follows.
        self._blocked_tool: str | None = None

    @property
    def is_live(self) -> bool:
        """Whether the run has reached the fork point without drift."""
        return self._engine.is_complete() and not self._blocked_tool

    @property
    def bypassed_addresses(self) -> list[str]:
        return self._recorder.bypassed_addresses

    def handle_request(self, request: Request) -> Response | LiveExchange:
        if self._is_concurrent and not self._engine.find_event_number(request):
            with self._condition:  # A parallel branch may pass the fork point first.
                self._condition.wait_for(lambda: self.is_live or self._engine.drift, ORDER_TIMEOUT_SECONDS)
        if self._is_past_fork(request):
            return self._perform_request(request)
        start_time = time.time()
        return self._record_outcome(request, self._engine.handle_request(request), start_time)

    def try_handle_request(self, request: Request) -> Response | LiveExchange | None:
        if self._is_past_fork(request):
            return self._perform_request(request)
        if not self._engine.find_event_number(request):
            return None
        start_time = time.time()
        outcome = self._engine.try_handle_request(request)
        return None if outcome is None else self._record_outcome(request, outcome, start_time)

    def register_replayable_tools(self, names: Iterable[str]) -> None:
        self._engine.register_replayable_tools(names)

    def report_bypass(self, address: str) -> None:
        (self._recorder if self.is_live else self._engine).report_bypass(address)

    def finish(self, exit_status: int | None = None) -> ReplayResult:
        """Return the result of the replayed part. The exit status of a fork is not compared."""
        result = self._engine.finish()
        result.event_count = self._event_count
        if self._blocked_tool:
            result.verdict, result.blocked_tool = "incomplete", self._blocked_tool
        if result.drift and result.drift.event in self._traced_override_numbers:
            result.notes.append("--override replaces the result of a tool only if it is @replayable or an MCP tool")
        if not self.is_live:
            result.notes.append(f"the run stopped before it went live after event {self._fork_number}")
        return result

    def build_recording(self, exit_status: int | None = None) -> Recording:
        return self._recorder.build_recording(exit_status)

    def _is_past_fork(self, request: Request) -> bool:
        return self._engine.is_complete() and not self._engine.find_event_number(request)

    def _record_outcome(
        self, request: Request, outcome: Response | LiveExchange, start_time: float
    ) -> Response | LiveExchange:
        if not isinstance(outcome, Response):
            return self._recorder.handle_request(request)
        self._recorder.add_event(request, outcome, start_time, time.time())
        with self._condition:
            self._chains.add_exchange(request, outcome)
            if reply := parse_reply(request.protocol, outcome):
                self._replayed_calls += reply.tool_calls
            self._condition.notify_all()
        return outcome

    def _perform_request(self, request: Request) -> Response | LiveExchange:
        with self._condition:
            self._blocked_tool = self._blocked_tool or self._find_repeated_write(request)
            if self._blocked_tool:
                reason = f"{self._blocked_tool} would run for real; allow it with --live-tools"
                return build_error_response(f"otel-agent-diff: replay stopped, because {reason}")
            if request.protocol and not self._is_concurrent:
                self._replayed_calls.clear()
            inlined_request = self._chains.inline_responses(request)
        return _InlinedExchange(inlined_request, self._recorder.handle_request(request))

    def _find_repeated_write(self, request: Request) -> str | None:
        """Return the tool of `request` if it is a write that a replayed response, not a live one, asked for."""
        if self._live_tools or not (request.channel == "function" or is_mcp_tool_call(request)):
            return None
        is_function = request.channel == "function"
        name = request.endpoint.rpartition(".")[2] if is_function else get_string(decode_json(request.body), "name")
        calls = (call for call in self._replayed_calls if name and call.name.endswith(name))
        return next((call.name for call in calls if is_write_call(call)), None)


def _find_fork_number(recording: Recording, fork_at: int | None, override_numbers: list[int]) -> int:
    """Return the number of the last event that is served."""
    events = recording.events
    if fork_at is not None and not 0 <= fork_at <= len(events):
        raise build_event_error(f"--fork-at must be from 0 to {len(events)}, but is {fork_at}.", recording, fork_at)
    for number in override_numbers:
        if not 1 <= number <= len(events):
            problem = f"N in --override N=JSON must be from 1 to {len(events)}, but is {number}."
            raise build_event_error(problem, recording, number)
    if not override_numbers:
        return fork_at or 0
    first_number, last_number = min(override_numbers), max(override_numbers)
    if fork_at not in (None, last_number):
        problem = f"--override {last_number} goes live after that event, so --fork-at {fork_at} cannot apply."
        raise build_event_error(problem, recording, last_number)
    if first_number < last_number and any(event.request.protocol for event in events[first_number - 1 : last_number]):
        problem = (
            f"--override {first_number} goes live before event {last_number}. "
            "Several overrides must be tool results with no model call between them."
        )
        raise build_event_error(problem, recording, first_number)
    return last_number
