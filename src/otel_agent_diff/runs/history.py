"""Determine the tool requests of each turn from its output and from the next turn's history.

An instrumentation may drop or merge the calls in a reply, whereas the history holds what the application acted on.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from otel_agent_diff.observations import ToolRequest
from otel_agent_diff.runs.model import AgentNode, TurnNode
from otel_agent_diff.runs.recovery import fill_missing_fields
from otel_agent_diff.values.model import ValueDigest

type _Request = ToolRequest[ValueDigest]

_MIN_UNIQUE_ID_LENGTH = 16  # A shorter id may come from a counter that restarts in every turn.


class RequestResolver:
    """Resolve the requests of the turns of `agents`. Pass the turns of each agent in order of time."""

    def __init__(self, agents: list[AgentNode]) -> None:
        self._agents = agents
        self._known_keys: set[object] | None = None  # Built on demand, because most histories add nothing.

    def resolve_requests(self, turn: TurnNode, next_turn: TurnNode | None) -> Sequence[_Request]:
        """Return the requests of `turn`, completed from the history of `next_turn`."""
        output = turn.observation.output
        requests = output.tool_requests if output else ()
        history = _get_history(next_turn) if next_turn else ()
        if not history or (output and output.is_structured):  # The history holds structured output as a call.
            return requests
        if turn.is_output_unknown or (output and output.is_truncated):
            self._add_known_requests(history)
            return history
        copies = _match_requests(requests, history)
        missing_indexes = [
            index for index, request in enumerate(history) if index not in copies and not self._is_known(request)
        ]
        resolved = list(requests)
        for history_index, index in copies.items():
            resolved[index] = _add_history_arguments(requests[index], history[history_index], bool(missing_indexes))
        if not missing_indexes:
            return resolved
        self._add_known_requests(history)
        by_history_index = {history_index: resolved[index] for history_index, index in copies.items()}
        by_history_index |= {index: replace(history[index], is_inferred=True) for index in missing_indexes}
        copied_indexes = set(copies.values())
        unmatched = [request for index, request in enumerate(resolved) if index not in copied_indexes]
        return unmatched + [by_history_index[index] for index in sorted(by_history_index)]

    def _is_known(self, request: _Request) -> bool:
        """Return whether `request` belongs to another turn, as after a sub-agent's turns or a retry."""
        known_keys = self._get_known_keys()
        content_key = _build_content_key(request)
        if _has_unique_id(request):  # The framework may have assigned the id after the reply was recorded.
            return request.call_id in known_keys or (content_key, False) in known_keys
        return not known_keys.isdisjoint({(content_key, False), (content_key, True)})

    def _get_known_keys(self) -> set[object]:
        if self._known_keys is None:
            self._known_keys = set()
            for agent in self._agents:
                if agent.turns:  # These calls precede the agent's first turn.
                    self._add_known_requests(_get_history(agent.turns[0]))
                for turn in agent.turns:
                    self._add_known_requests(turn.observation.output.tool_requests if turn.observation.output else ())
        return self._known_keys

    def _add_known_requests(self, requests: Sequence[_Request]) -> None:
        known_keys = self._get_known_keys()
        for request in requests:
            known_keys.update((request.call_id, (_build_content_key(request), _has_unique_id(request))))


def build_arguments_key(arguments: ValueDigest | None) -> object:
    """Return a hashable value that is equal for equal `arguments`."""
    return arguments and tuple(arguments.fields.items())


def _get_history(turn: TurnNode) -> Sequence[_Request]:
    return turn.observation.input.previous_requests if turn.observation.input else ()


def _has_unique_id(request: _Request) -> bool:
    return len(request.call_id or "") >= _MIN_UNIQUE_ID_LENGTH


def _build_content_key(request: _Request) -> object:
    return request.name, build_arguments_key(request.arguments)


def _match_requests(requests: Sequence[_Request], history: Sequence[_Request]) -> dict[int, int]:
    """Map indexes in `history` to those of the same calls in `requests`: by id, else by content, else by name."""
    copies: dict[int, int] = {}
    build_keys: list[Callable[[_Request], object]] = [
        lambda request: request.call_id and (request.call_id, request.name),
        lambda request: _has_unique_id(request) and request.call_id,
        _build_content_key,
    ]
    if not all(request.call_id for request in (*requests, *history)):
        build_keys.append(lambda request: request.name)
    for build_key in build_keys:
        matched_indexes = set(copies.values())
        indexes_by_key: dict[object, deque[int]] = defaultdict(deque)
        for index, request in enumerate(requests):
            if index not in matched_indexes and (key := build_key(request)):
                indexes_by_key[key].append(index)
        for history_index, request in enumerate(history):
            if history_index not in copies and (indexes := indexes_by_key.get(build_key(request))):
                copies[history_index] = indexes.popleft()
    return copies


def _add_history_arguments(request: _Request, copy: _Request, has_lost_calls: bool) -> _Request:
    """Return `request` with the arguments of its `copy` in the history, if its own are deficient."""
    arguments, copied = request.arguments, copy.arguments
    if copied is None or arguments is None:
        return replace(request, arguments=arguments or copied)
    if has_lost_calls and "" in arguments.fields and "" not in copied.fields:  # Those of several calls, concatenated.
        return replace(request, arguments=replace(copied, format_1_fields=arguments.fields))
    return replace(request, arguments=fill_missing_fields(arguments, copied))
