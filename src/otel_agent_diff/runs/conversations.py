"""Find the sub-agents of a run that has only model spans.

A sub-agent's turns are interleaved with its parent's. A conversation is a turn with a new history, and the turns
that receive its tool results. It belongs to a call that was pending throughout, preferably one that passed its user
message or returned its final text.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable
from operator import attrgetter

from otel_agent_diff.runs.model import AgentNode, CallNode, TurnNode
from otel_agent_diff.values.model import ValueDigest
from otel_agent_diff.values.packed_rows import unpack_rows

type _Conversation = list[TurnNode]

_MAX_CANDIDATE_CALLS = 256
_get_start_time = attrgetter("start_time")


def split_conversations(agent: AgentNode) -> list[AgentNode]:
    """Move each nested conversation of `agent` under the call that started it, and return the new sub-agents."""
    calls = [call for call in agent.calls if call.execution is None and call.turn and call.sub_agent is None]
    conversations = _find_nested_conversations(agent.turns) if calls else []
    if not conversations:
        return []
    calls.sort(key=_get_start_time)
    call_by_first_turn = _match_by_content(conversations, calls)
    unmatched = [conversation for conversation in conversations if conversation[0] not in call_by_first_turn]
    call_by_first_turn |= _match_by_elimination(unmatched, calls)
    for conversation in conversations:
        if (parent_call := call_by_first_turn.get(conversation[0])) and parent_call.sub_agent:
            for turn in conversation:
                turn.agent = parent_call.sub_agent
    turns, agent.turns, calls, agent.calls = agent.turns, [], agent.calls, []
    for turn in turns:
        turn.agent.turns.append(turn)
    for call in calls:
        (call.turn.agent if call.turn else agent).calls.append(call)
    return [call.sub_agent for call in dict.fromkeys(call_by_first_turn.values()) if call.sub_agent]


def _find_nested_conversations(turns: list[TurnNode]) -> list[_Conversation]:
    conversations: list[_Conversation] = []
    conversation_by_turn: dict[TurnNode, _Conversation] = {}
    for turn in turns[1:]:
        if turn.previous_turn in conversation_by_turn:
            conversation_by_turn[turn] = conversation_by_turn[turn.previous_turn]
            conversation_by_turn[turn].append(turn)
        elif turn.previous_turn is None and turn.observation.input and turn.observation.input.is_first_turn:
            conversations.append(conversation_by_turn.setdefault(turn, [turn]))
    return conversations


def _match_by_content(conversations: list[_Conversation], calls: list[CallNode]) -> dict[TurnNode, CallNode]:
    """Match a conversation with a call whose argument is its user message, or whose result is its final text."""
    calls_by_argument: dict[str, list[CallNode]] = defaultdict(list)
    calls_by_result: dict[str, list[CallNode]] = defaultdict(list)
    for call in calls:
        for tokens in _get_field_values(call.requested_arguments):
            calls_by_argument[tokens].append(call)
        for tokens in _get_field_values(call.reported_result):
            calls_by_result[tokens].append(call)
    call_by_first_turn = {}
    for conversation in conversations:
        first_input, last_output = conversation[0].observation.input, conversation[-1].observation.output
        user_message, final_text = first_input and first_input.user_message, last_output and last_output.text
        match_counts: Counter[CallNode] = Counter()
        for text, calls_by_value in ((user_message, calls_by_argument), (final_text, calls_by_result)):
            if text:
                match_counts.update(_find_pending_calls(calls_by_value.get(text.tokens, []), conversation))
        if match_counts:
            best_call = max(
                match_counts, key=lambda call: (call.sub_agent is None, match_counts[call], call.start_time)
            )
            best_call.sub_agent = best_call.sub_agent or AgentNode()
            call_by_first_turn[conversation[0]] = best_call
    return call_by_first_turn


def _match_by_elimination(conversations: list[_Conversation], calls: list[CallNode]) -> dict[TurnNode, CallNode]:
    """Match conversations with their only candidate call, or in order with an equal number of candidates."""
    unmatched_calls = [call for call in calls if call.sub_agent is None and call.reported_at is not None]
    by_candidates: dict[tuple[CallNode, ...], list[_Conversation]] = defaultdict(list)
    for conversation in conversations:
        if pending_calls := _find_pending_calls(unmatched_calls, conversation):
            latest_turn = pending_calls[-1].turn
            by_candidates[tuple(call for call in pending_calls if call.turn is latest_turn)].append(conversation)
    call_by_first_turn = {}
    for candidates, group in by_candidates.items():
        if len(candidates) in (1, len(group)):
            for index, conversation in enumerate(group):
                call = call_by_first_turn[conversation[0]] = candidates[index % len(candidates)]
                call.sub_agent = call.sub_agent or AgentNode()
    return call_by_first_turn


def _find_pending_calls(calls: list[CallNode], conversation: _Conversation) -> list[CallNode]:
    """Return the `calls` that were requested before `conversation` and had no result until its last turn."""
    first_start_time = conversation[0].observation.metadata.start_time
    last_start_time = conversation[-1].observation.metadata.start_time
    end_index = bisect_right(calls, first_start_time, key=_get_start_time)
    return [
        call
        for call in calls[max(end_index - _MAX_CANDIDATE_CALLS, 0) : end_index]
        if call.turn
        and call.turn.observation.metadata.start_time < first_start_time
        and (call.reported_at is None or call.reported_at > last_start_time)
    ]


def _get_field_values(value: ValueDigest | None) -> Iterable[str]:
    value = value and unpack_rows(value)
    return {*value.fields.values(), *value.volatile_fields.values()} if value else ()
