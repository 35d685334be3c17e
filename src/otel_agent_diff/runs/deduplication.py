"""Merge the spans that several instrumentations record for one model call or tool call."""

import re
from operator import attrgetter

from otel_agent_diff.ingest.trace import merge_missing_fields
from otel_agent_diff.observations import DigestedExecution, DigestedStep, DigestedTurn, ModelTurn, ToolExecution
from otel_agent_diff.runs.model import AgentNode, CallNode, TurnNode
from otel_agent_diff.telemetry import CLOCK_TOLERANCE_NS, SpanMetadata

_MIN_OVERLAP_RATIO = 0.8


def merge_nested_step(step: DigestedStep, outer: TurnNode | CallNode, outer_span: SpanMetadata) -> bool:
    """Merge `step` into `outer`, whose innermost span is `outer_span`, and return whether they record one call."""
    is_server_span = type(step) is ToolExecution and step.metadata.has_remote_parent  # It has another clock.
    if not (is_server_span or _is_within(step.metadata, outer_span)):
        return False
    if type(outer) is TurnNode and type(step) is ModelTurn:
        if len({outer.observation.response_id, step.response_id} - {None}) > 1:
            return False
        merge_missing_fields(step, outer.observation)  # The inner span is nearer to the provider, so it has priority.
        outer.observation = step
        return True
    if (
        type(outer) is CallNode
        and outer.execution
        and type(step) is ToolExecution
        and _is_same_tool_call(outer.execution, step)
    ):
        merge_missing_fields(outer.execution, step)
        outer.is_inferred = outer.is_inferred and step.is_inferred
        outer.error_info = outer.execution.error_info
        return True
    return False


def merge_duplicate_turns(agent: AgentNode) -> None:
    """Sort the turns of `agent` by time, and merge sibling spans of one model call."""
    agent.turns.sort(key=attrgetter("observation.metadata.start_time", "observation.metadata.end_time"))
    if any(turn.observation.is_fetched for turn in agent.turns):
        _merge_fetched_turns(agent)
    unique_turns = agent.turns[:1]
    for turn in agent.turns[1:]:
        earlier, later = unique_turns[-1].observation, turn.observation
        overlaps = later.metadata.start_time + CLOCK_TOLERANCE_NS < earlier.metadata.end_time
        if overlaps and _is_same_model_call(earlier, later):
            merge_missing_fields(earlier, later)
        else:
            unique_turns.append(turn)
    agent.turns = unique_turns


def _merge_fetched_turns(agent: AgentNode) -> None:
    """Merge each fetch of a stored response into the first turn that has its response id."""
    first_turns: dict[object, DigestedTurn] = {}
    turns, agent.turns = agent.turns, []
    for turn in turns:
        observation = turn.observation
        first = first_turns.setdefault(observation.response_id or turn, observation)
        if first is observation or not observation.is_fetched:
            agent.turns.append(turn)
        elif first.is_fetched or not (first.output and (first.output.text or first.output.tool_requests)):
            first.output, first.finish_reason = observation.output, observation.finish_reason


def _is_within(inner: SpanMetadata, outer: SpanMetadata) -> bool:
    last_start_time = outer.end_time - 1 if outer.end_time > outer.start_time else outer.end_time
    return not outer.end_time or (
        inner.start_time <= last_start_time and inner.end_time <= outer.end_time + CLOCK_TOLERANCE_NS
    )


def _is_same_tool_call(outer: DigestedExecution, inner: DigestedExecution) -> bool:
    if outer.call_id and inner.call_id:
        return outer.call_id == inner.call_id
    outer_name, inner_name = outer.name, inner.name
    if inner.arguments is None:  # Frameworks sanitize the name of an MCP tool, whose own spans have no arguments.
        outer_name, inner_name = _sanitize_name(outer_name), _sanitize_name(inner_name)
    # They also prefix it with the server's name.
    if outer.kind != inner.kind or not (outer_name == inner_name or outer_name.endswith("_" + inner_name)):
        return False
    return outer.arguments is None or inner.arguments is None or outer.arguments.fields == inner.arguments.fields


def _sanitize_name(tool_name: str) -> str:
    return re.sub(r"\W", "_", tool_name.lower())


def _is_same_model_call(earlier: DigestedTurn, later: DigestedTurn) -> bool:
    # A mock model gives every response the same id, so no value that both spans record may differ.
    value_pairs = zip(_get_identifying_values(earlier), _get_identifying_values(later), strict=True)
    if any(pair[0] != pair[1] for pair in value_pairs if None not in pair):
        return False
    if earlier.response_id and later.response_id:
        return earlier.response_id == later.response_id
    end_times = earlier.metadata.end_time, later.metadata.end_time
    overlap_ratio = (min(end_times) - later.metadata.start_time) / (max(end_times) - earlier.metadata.start_time)
    has_evidence = bool(earlier.output and later.output) or bool(earlier.usage and later.usage)
    return earlier.scope != later.scope and overlap_ratio >= _MIN_OVERLAP_RATIO and has_evidence


def _get_identifying_values(turn: DigestedTurn) -> tuple[object, ...]:
    output, user_message = turn.output, turn.input and turn.input.user_message
    return (
        user_message and user_message.sha256,
        output and output.text and output.text.sha256,
        output and [(request.call_id, request.name) for request in output.tool_requests],
        turn.usage and turn.usage.output_tokens,
    )
