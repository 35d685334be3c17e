"""Assemble the steps of coding agents from their `SessionEvent`s, whose content may be raw or digested.

An event completes the step of a span if there is one, and becomes a step otherwise. Such steps are the children of an
agent span that is added for their session.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import Any

from otel_agent_diff.ingest.trace import Trace, merge_missing_fields
from otel_agent_diff.observations import AgentInvocation, ModelTurn, SessionEvent, ToolExecution
from otel_agent_diff.telemetry import CLOCK_TOLERANCE_NS, SpanMetadata

type _Trace = Trace[Any, Any]
type _Event = SessionEvent[Any, Any]
type _Turn = ModelTurn[Any, Any]

_CALL_ROLES = ("phase", "result", "decision", "summary")  # The earlier role has the more complete arguments.
_SUB_AGENT_TOOLS = frozenset({"Agent", "Task"})
_PROCESS_CLOCK_TOLERANCE_NS = 50_000_000
_SPAN_ID_DIGITS = 16
_get_start_time = attrgetter("metadata.start_time")
_get_end_time = attrgetter("metadata.end_time")


def merge_session_events(trace: _Trace, load_events: Callable[[str], Iterable[_Event]]) -> None:
    """Convert the events of `trace` to steps. Only usage events remain, because they may belong to another trace.

    `load_events` returns the events that have no trace context, given the id of their session.
    """
    events_by_session: dict[str, list[_Event]] = defaultdict(list)
    for event in sorted(trace.session_events, key=_get_end_time):
        events_by_session[event.session_id].append(event)
    trace.session_events = [event for event in trace.session_events if event.role == "usage"]
    for session_id, events in events_by_session.items():
        if session_id and all(event.role in ("request", "usage") for event in events):
            continue  # A request without a prompt only warms up the connection.
        if session_id and session_id != trace.trace_id:
            events += [event for event in load_events(session_id) if event.role == "usage"]
        _SessionAssembler(trace, session_id, events).add_steps()


def nest_spawned_sessions(traces: Sequence[_Trace]) -> None:
    """Make each session of `traces`, which are in order of start time, a sub-agent of the call that spawned it."""
    spawns = {session: (trace, span_id) for trace in traces for session, span_id in trace.spawn_span_ids.items()}
    for trace in reversed(traces):
        for session_id in trace.session_span_ids.keys() & spawns.keys():
            parent_trace, call_span_id = spawns[session_id]
            if (span := trace.spans.get(trace.session_span_ids[session_id])) and call_span_id in parent_trace.spans:
                span.parent_id = call_span_id
                if parent_trace is not trace:
                    parent_trace.spans |= trace.spans
                    parent_trace.steps |= trace.steps
                    trace.spans, trace.steps = {}, {}


class _SessionAssembler:
    """Adds the `events` of one session, which are in order of end time, to `trace`."""

    def __init__(self, trace: _Trace, session_id: str, events: list[_Event]) -> None:
        self._trace = trace
        self._session_id = session_id
        self._events = events
        self._span_id = (session_id or trace.trace_id)[:_SPAN_ID_DIGITS]
        self._added_spans: list[SpanMetadata] = []

    def add_steps(self) -> None:
        emitting_span_id = self._events[0].metadata.span_id
        self._add_calls()
        self._add_turn_details(self._add_turns())
        if not self._added_spans:
            return
        span = SpanMetadata(
            self._trace.trace_id,
            self._span_id,
            emitting_span_id if emitting_span_id in self._trace.spans else "",
            min(span.start_time for span in self._added_spans),
            max(span.end_time for span in self._added_spans),
        )
        self._trace.add_span(span, [AgentInvocation(span, None, ModelTurn(span))])
        if self._session_id:
            self._trace.session_span_ids[self._session_id] = self._span_id

    def _list_turns(self, role: str) -> list[_Turn]:
        return [event.turn for event in self._events if event.role == role and event.turn]

    def _add_step(self, step: _Turn | ToolExecution, identity: object) -> None:
        """Add `step`, unless a duplicate of its event, which has the same `identity`, was added."""
        trace, metadata = self._trace, step.metadata
        span_id = f"{self._span_id}@{identity}"
        step.metadata = SpanMetadata(trace.trace_id, span_id, self._span_id, metadata.start_time, metadata.end_time)
        if span_id not in trace.spans:
            trace.add_span(step.metadata, [step])
            self._added_spans.append(step.metadata)

    def _add_turns(self) -> list[_Turn]:
        """Return the turns of the session. A logged request only adds its cost if the turns have spans."""
        requests = self._list_turns("request")
        steps = () if self._session_id else self._trace.steps.values()
        if not (turns := [step for step in steps if type(step) is ModelTurn and step.omits_requests]):
            for request in requests:
                self._add_step(request, (request.metadata.start_time, request.metadata.end_time, _get_tokens(request)))
            return [request for request in requests if self._trace.steps[request.metadata.span_id] is request]
        usages = {_get_tokens(request): request.usage for request in requests}
        for turn in turns:
            turn.usage = usages.get(_get_tokens(turn), turn.usage)
        return turns

    def _add_turn_details(self, turns: list[_Turn]) -> None:
        """Add each prompt to the turn after it, and each reply and token count to the turn before it."""
        turns.sort(key=_get_start_time)
        for prompt in self._list_turns("prompt"):
            index = bisect_left(turns, prompt.metadata.start_time - CLOCK_TOLERANCE_NS, key=_get_start_time)
            if index < len(turns):
                turns[index].input = turns[index].input or prompt.input
        turns = sorted((turn for turn in turns if not turn.error_info), key=_get_end_time)
        for detail in sorted(self._list_turns("usage") + self._list_turns("reply"), key=_get_end_time):
            if index := bisect_right(turns, detail.metadata.end_time + 2 * CLOCK_TOLERANCE_NS, key=_get_end_time):
                turn = turns[index - 1]
                turn.usage, turn.output = turn.usage or detail.usage, turn.output or detail.output

    def _add_calls(self) -> None:
        steps = self._trace.steps
        span_calls = [
            step
            for event in self._events
            if event.role == "summary" and type(step := steps.get(event.metadata.span_id)) is ToolExecution
        ]
        calls_by_id = {call.call_id: call for call in span_calls if call.call_id}
        calls_without_id: dict[str, deque[ToolExecution]] = defaultdict(deque)
        for span_call in span_calls:
            if not span_call.call_id:
                calls_without_id[span_call.name].append(span_call)
        parent_ids = {step.metadata.parent_id for step in steps.values()} if span_calls else set()
        events = (event for role in _CALL_ROLES for event in self._events if event.role == role)
        for event in events:
            if (record := event.execution) is None:
                continue
            span = record.metadata
            if event.role in ("phase", "summary"):
                call = steps.get(span.parent_id if event.role == "phase" else span.span_id)
            elif (call := calls_by_id.get(record.call_id or "")) is None:
                if candidates := calls_without_id[record.name]:
                    call = candidates.popleft()
                else:
                    self._add_step(call := record, record.call_id or (record.name, span.start_time, span.end_time))
                if record.call_id:
                    calls_by_id[record.call_id] = call
            if type(call) is not ToolExecution:
                continue
            has_exited = call.error_info and call.error_info.ending == "exited"
            merge_missing_fields(call, record)
            # A command that exited did run, even if permission to repeat it outside the sandbox was denied.
            if record.error_info and record.error_info.is_rejection and not has_exited:
                call.error_info = record.error_info
            if event.spawned_session_id:
                self._trace.spawn_span_ids[event.spawned_session_id] = call.metadata.span_id
            if event.role == "phase" and call.name in _SUB_AGENT_TOOLS and span.span_id in parent_ids:
                # An agent span keeps the steps of a background sub-agent below a call that has already ended.
                steps[span.span_id] = AgentInvocation(span, None, ModelTurn(span))
        _remove_server_steps(self._trace, span_calls)


def _get_tokens(turn: _Turn) -> tuple[int | None, int | None] | None:
    return (turn.usage.input_tokens, turn.usage.output_tokens) if turn.usage else None


def _remove_server_steps(trace: _Trace, calls: list[ToolExecution]) -> None:
    """Remove the step `TOOL` with which an in-process server repeats each of the `calls` named `mcp__SERVER__TOOL`."""
    mcp_calls = [call for call in calls if call.name.startswith("mcp__")]
    server_calls: dict[str, deque[ToolExecution]] = defaultdict(deque)
    for step in sorted(trace.steps.values(), key=_get_start_time) if mcp_calls else ():
        if type(step) is ToolExecution and step.instrumentation != mcp_calls[0].instrumentation:
            server_calls[step.name].append(step)
    for call in sorted(mcp_calls, key=_get_start_time):
        candidates = server_calls[call.name.split("__", 2)[-1]]
        while candidates and candidates[0].metadata.start_time < call.metadata.start_time - _PROCESS_CLOCK_TOLERANCE_NS:
            candidates.popleft()
        if candidates and candidates[0].metadata.start_time <= call.metadata.end_time + _PROCESS_CLOCK_TOLERANCE_NS:
            server_span = candidates.popleft().metadata
            del trace.steps[server_span.span_id]
            server_span.parent_id = call.metadata.span_id
