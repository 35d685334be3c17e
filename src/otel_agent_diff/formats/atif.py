"""Decode trajectories in the Agent Trajectory Interchange Format (ATIF). Each row is one run.

A step has at most one timestamp, so a turn lasts from the previous step to its own, and its calls follow it in order.
"""

from collections import defaultdict, deque
from collections.abc import Iterator
from hashlib import blake2b
from typing import Any

import msgspec

from otel_agent_diff.formats.rows import RawTimestamp, Row, parse_timestamp
from otel_agent_diff.telemetry import ATIF_ATTRIBUTE, NativeFields, Record, Span, SpanMetadata

_MIN_DURATION_NS = 1000  # A card needs 1 microsecond to order two steps.
_ERROR_FLAGS = ("is_error", "tool_result_is_error")  # ATIF has no status, so producers put one in `extra`.


class _SubAgentReference(msgspec.Struct, gc=False):
    trajectory_id: str | None = None


class _Result(msgspec.Struct, gc=False):
    source_call_id: str | int | None = None
    content: Any = None
    subagent_trajectory_ref: list[_SubAgentReference] | None = None
    extra: Row | None = None


class _Observation(msgspec.Struct, gc=False):
    results: list[_Result] | None = None


class _Call(msgspec.Struct, gc=False, eq=False):
    function_name: str
    tool_call_id: str | int | None = None
    arguments: Any = None


class _Step(msgspec.Struct, gc=False):
    source: str
    timestamp: RawTimestamp = None
    model_name: str | None = None
    message: Any = None
    tool_calls: list[_Call] | None = None
    observation: _Observation | None = None
    metrics: Row | None = None
    llm_call_count: int | None = None
    is_copied_context: bool | None = None
    extra: Row | None = None


class _Agent(msgspec.Struct, gc=False):
    name: str | None = None
    model_name: str | None = None
    tool_definitions: Any = None


class _Trajectory(msgspec.Struct, gc=False):
    agent: _Agent
    steps: list[_Step]
    trajectory_id: str | None = None
    final_metrics: Row | None = None
    continued_trajectory_ref: str | None = None
    subagent_trajectories: list[Row] | None = None


def decode_rows(rows: list[Row]) -> Iterator[Record]:
    """Yield one trace for each trajectory in `rows`."""
    for row in rows:
        # `session_id` is optional and may be shared, so the trace id is a hash of the entire row.
        builder = _TraceBuilder(blake2b(msgspec.json.encode(row), digest_size=16).hexdigest())
        builder.add_trajectory(msgspec.convert(row, _Trajectory), parent_id="")
        yield from builder.spans


class _TraceBuilder:
    """Convert a trajectory and its embedded sub-agents to spans, on a clock that only advances."""

    def __init__(self, trace_id: str) -> None:
        self.spans: list[Span] = []
        self._trace_id = trace_id
        self._now = 1  # 0 means that a timestamp is missing.

    def add_trajectory(self, trajectory: _Trajectory, parent_id: str) -> None:
        agent = trajectory.agent
        if not parent_id:
            timestamps = (step.timestamp for step in trajectory.steps if not step.is_copied_context)
            self._now = parse_timestamp(next(filter(None, timestamps), None)) or self._now
        agent_fields = NativeFields(kind="agent", name=agent.name, metrics=trajectory.final_metrics)
        agent_span = self._start_span(parent_id, agent_fields)
        tool_definitions = msgspec.json.encode(agent.tool_definitions).decode() if agent.tool_definitions else None
        sub_agents = _SubAgents(trajectory)
        results_by_call, other_results = _assign_results(trajectory.steps)
        messages: list[tuple[str, Any]] = []
        is_first_turn = True
        for step, unattributed in zip(trajectory.steps, other_results, strict=True):
            if step.source != "agent":
                messages.append((step.source, step.message))
            if step.is_copied_context:  # It was executed in an earlier trajectory.
                is_first_turn = is_first_turn and step.source != "agent"
                continue
            has_turn = step.source == "agent" and step.llm_call_count != 0
            if has_turn:
                fields = NativeFields(
                    kind="turn",
                    model=step.model_name or agent.model_name,
                    tool_definitions=tool_definitions,
                    new_messages=messages,
                    is_first_turn=is_first_turn,
                    message=step.message,
                    calls=[(_get_call_id(call), call.function_name) for call in step.tool_calls or ()],
                    has_unlisted_action=any(not result.subagent_trajectory_ref for result in unattributed),
                    metrics=step.metrics,
                )
                self._end_span(self._start_span(agent_span.span_id, fields), parse_timestamp(step.timestamp))
                messages, is_first_turn = [], False
            else:
                self._now = max(self._now, parse_timestamp(step.timestamp))
            for call in step.tool_calls or ():
                results = results_by_call.get(call, [])
                call_span = self._start_call_span(agent_span.span_id, step, call, results, has_turn)
                for sub_agent in sub_agents.resolve_references(results):
                    self.add_trajectory(sub_agent, call_span.span_id)
                self._end_span(call_span)
            # A sub-agent that only summarizes the context is not part of what the run did.
            is_required = "context_management" not in (step.extra or ())
            for sub_agent in sub_agents.resolve_references(unattributed, is_required):
                self.add_trajectory(sub_agent, agent_span.span_id)
        for sub_agent in sub_agents.list_unreferenced():
            self.add_trajectory(sub_agent, agent_span.span_id)
        agent_fields["has_external_steps"] = sub_agents.has_external or bool(trajectory.continued_trajectory_ref)
        self._end_span(agent_span)

    def _start_call_span(
        self, parent_id: str, step: _Step, call: _Call, results: list[_Result], is_requested: bool
    ) -> SpanMetadata:
        extras = [result.extra for result in results] + ([step.extra] if step.tool_calls == [call] else [])
        fields = NativeFields(
            kind="call",
            name=call.function_name,
            call_id=_get_call_id(call) if is_requested else None,
            arguments=call.arguments,
            contents=[result.content for result in results if result.content is not None],
            is_error=any(extra.get(flag) is True for extra in extras if extra for flag in _ERROR_FLAGS),
        )
        return self._start_span(parent_id, fields)

    def _start_span(self, parent_id: str, fields: NativeFields) -> SpanMetadata:
        metadata = SpanMetadata(self._trace_id, f"{len(self.spans) + 1:016x}", parent_id, self._now, end_time=0)
        self.spans.append(Span(metadata, "", {ATIF_ATTRIBUTE: fields}))
        return metadata

    def _end_span(self, metadata: SpanMetadata, timestamp: int = 0) -> None:
        metadata.end_time = self._now = max(self._now + _MIN_DURATION_NS, timestamp)


class _SubAgents:
    """Hold the embedded sub-agents of one trajectory, and return each of them once."""

    def __init__(self, trajectory: _Trajectory) -> None:
        self.has_external = False  # A required reference names a trajectory that is not embedded.
        self._unreferenced: dict[str | None, list[_Trajectory]] = {}
        for sub_agent in msgspec.convert(trajectory.subagent_trajectories or [], list[_Trajectory]):
            self._unreferenced.setdefault(sub_agent.trajectory_id, []).append(sub_agent)

    def resolve_references(self, results: list[_Result], is_required: bool = True) -> Iterator[_Trajectory]:
        for result in results:
            for reference in result.subagent_trajectory_ref or ():
                if reference.trajectory_id and reference.trajectory_id in self._unreferenced:
                    yield from self._unreferenced[reference.trajectory_id]
                    self._unreferenced[reference.trajectory_id] = []
                elif is_required:
                    self.has_external = True

    def list_unreferenced(self) -> list[_Trajectory]:
        return [sub_agent for sub_agents in self._unreferenced.values() for sub_agent in sub_agents]


def _assign_results(steps: list[_Step]) -> tuple[dict[_Call, list[_Result]], list[list[_Result]]]:
    """Return the results of each call, and for each of `steps` the results that belong to no call."""
    results_by_call: dict[_Call, list[_Result]] = defaultdict(list)
    other_results = []
    calls_by_id: dict[str | None, deque[_Call]] = {}  # From the latest step that uses each id.
    for step in steps:
        calls = step.tool_calls or []
        step_calls: dict[str | None, deque[_Call]] = defaultdict(deque)
        for call in calls:
            step_calls[_get_call_id(call)].append(call)
        calls_by_id |= step_calls
        unattributed = []
        for result in (step.observation and step.observation.results) or ():
            if result.source_call_id and (candidates := calls_by_id.get(str(result.source_call_id))):
                results_by_call[candidates.popleft() if len(candidates) > 1 else candidates[0]].append(result)
            else:
                unattributed.append(result)
        if unattributed and calls:
            unanswered = [call for call in calls if call not in results_by_call]
            # Otherwise the results cover the whole step, as a terminal's screen does after several commands.
            targets = unanswered if len(unanswered) == len(unattributed) else calls[-1:] * len(unattributed)
            for call, result in zip(targets, unattributed, strict=True):
                results_by_call[call].append(result)
        other_results.append([] if calls else unattributed)
    return results_by_call, other_results


def _get_call_id(call: _Call) -> str | None:
    return str(call.tool_call_id) if call.tool_call_id else None
