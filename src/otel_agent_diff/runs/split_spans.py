"""Merge the two consecutive spans in which an instrumentation records the start and the end of one step."""

from collections import defaultdict, deque
from operator import attrgetter

from msgspec.structs import replace

from otel_agent_diff.ingest.trace import merge_missing_fields
from otel_agent_diff.observations import DigestedTurn
from otel_agent_diff.runs.model import AgentNode, CallNode


def merge_split_spans(agent: AgentNode) -> None:
    """Merge each stream end and each result of `agent` into the span that started it, if there is one."""
    if any(turn.observation.is_stream_end for turn in agent.turns):
        _merge_stream_ends(agent)
    if any(call.execution and call.execution.is_result_only for call in agent.calls):
        _merge_results(agent)


def _merge_stream_ends(agent: AgentNode) -> None:
    pending_turns: dict[object, deque[DigestedTurn]] = defaultdict(deque)
    turns, agent.turns = agent.turns, []
    for turn in sorted(turns, key=attrgetter("observation.metadata.start_time", "observation.is_stream_end")):
        observation = turn.observation
        user_message = observation.input and observation.input.user_message
        # The message tells concurrent streams apart.
        candidates = pending_turns[observation.metadata.parent_id, user_message and user_message.sha256]
        if observation.is_stream_end and (request := _pop_request(candidates, observation, agent)):
            merge_missing_fields(request, observation)
            request.model = observation.model or request.model
            request.metadata = replace(request.metadata, end_time=observation.metadata.end_time)
            continue
        agent.turns.append(turn)
        if not (observation.is_stream_end or observation.output or observation.usage or observation.error_info):
            candidates.append(observation)


def _pop_request(candidates: deque[DigestedTurn], stream_end: DigestedTurn, agent: AgentNode) -> DigestedTurn | None:
    """Return the oldest of `candidates`. If `stream_end` has no input to match, the last turn may be its request."""
    if candidates:
        return candidates.popleft()
    last_turn = agent.turns[-1].observation if agent.turns and not stream_end.input else None
    return last_turn if last_turn and not (last_turn.output or last_turn.is_stream_end) else None


def _merge_results(agent: AgentNode) -> None:
    pending_calls: dict[str, deque[CallNode]] = defaultdict(deque)
    calls, agent.calls = agent.calls, []
    for call in sorted(calls, key=lambda call: (call.start_time, _is_result_only(call))):
        candidates = pending_calls[call.name]
        if _is_result_only(call) and candidates:
            first = candidates.popleft()
            if first.execution and call.execution:
                merge_missing_fields(first.execution, call.execution)
            first.error_info, first.end_time = first.error_info or call.error_info, max(first.end_time, call.end_time)
            continue
        agent.calls.append(call)
        if call.execution and call.execution.result is None and not (_is_result_only(call) or call.error_info):
            candidates.append(call)


def _is_result_only(call: CallNode) -> bool:
    return call.execution is not None and call.execution.is_result_only
