"""Find the recorded event whose request equals a replayed request, up to a permitted renaming.

Messages that matched once are not compared again, so the cost of a request does not grow with its history.
"""

import time
from collections import defaultdict
from collections.abc import Hashable, Iterator
from itertools import islice
from typing import Any

import msgspec

from otel_agent_diff.protocols.registry import list_call_ids, parse_reply
from otel_agent_diff.recordings.json_values import hash_json
from otel_agent_diff.recordings.model import Event, MessageNode, RecordedRequest, Recording
from otel_agent_diff.replay.matching.renaming import Renaming, Unifier
from otel_agent_diff.replay.matching.volatile_values import RunClock

# After a match that needs a new renaming, this many concurrent events are tried for one that needs fewer.
_MAX_ALTERNATIVES = 64
_CONCURRENCY_WINDOW_SECONDS = 1.0


class Match(msgspec.Struct, frozen=True):
    index: int
    unifier: Unifier
    compared_pairs: list[Hashable]


class RequestMatcher:
    """The events that no request has matched yet. The caller holds a lock."""

    def __init__(self, recording: Recording, renaming: Renaming) -> None:
        self._recording = recording
        self._renaming = renaming
        self._start_time = time.time()
        self._matched_pairs: set[Hashable] = set()
        self._message_counts: dict[str, int] = {}
        # By `id` of the parameters. The value holds them, so that the `id` is not reused.
        self._parameter_digests: dict[int, tuple[str, Any]] = {}
        self._provider_call_ids: set[str | None] | None = None
        # Dictionaries serve as ordered sets of event indexes.
        self.unmatched_indexes = dict.fromkeys(range(len(recording.events)))
        self._indexes_by_key: defaultdict[Hashable, dict[int, None]] = defaultdict(dict)
        for index, event in enumerate(recording.events):
            for key in self._build_keys(event.request):
                self._indexes_by_key[key][index] = None

    def find_match(self, request: RecordedRequest) -> Match | None:
        """Return the best match of `request`: an identical request before a renamed one, of its own task first."""
        task_key, content_key, shape_key = self._build_keys(request)
        for key in (task_key, content_key):
            for index in islice(self._indexes_by_key.get(key, ()), 1):
                if match := self._match_event(index, request):
                    return match
        events = self._recording.events
        candidates = iter(self._indexes_by_key.get(shape_key, ()))
        first_match = next(filter(None, (self._match_event(index, request) for index in candidates)), None)
        if first_match is None:
            return None
        is_unambiguous = self._renaming.calibration is not None or not first_match.unifier.bindings
        if is_unambiguous and events[first_match.index].request.task_path == request.task_path:
            return first_match
        window_end = events[first_match.index].end_time + _CONCURRENCY_WINDOW_SECONDS
        indexes = [index for index in islice(candidates, _MAX_ALTERNATIVES) if events[index].start_time <= window_end]
        matches = [first_match, *filter(None, (self._match_event(index, request) for index in indexes))]
        return min(
            matches,
            key=lambda match: (
                sum(binding.kind == "serial" for binding in match.unifier.bindings),
                events[match.index].request.task_path != request.task_path,
                len(match.unifier.bindings),
            ),
        )

    def commit_match(self, match: Match) -> None:
        self._renaming.commit(match.unifier)
        self._matched_pairs.update(match.compared_pairs)
        del self.unmatched_indexes[match.index]
        for key in self._build_keys(self._recording.events[match.index].request):
            del self._indexes_by_key[key][match.index]

    def is_repeated(self, request: RecordedRequest) -> bool:
        """Return whether `request` matches an event that another request has already matched."""
        shape_key = self._build_keys(request)[-1]
        return any(
            index not in self.unmatched_indexes
            and self._build_keys(event.request)[-1] == shape_key
            and self._match_event(index, request)
            for index, event in enumerate(self._recording.events)
        )

    def create_unifier(self, event: Event, renaming: Renaming) -> Unifier:
        clocks = RunClock(self._recording.start_time, event.start_time), RunClock(self._start_time, time.time())
        return Unifier(renaming, clocks)

    def list_generated_call_ids(self, request: RecordedRequest, message: Any) -> list[str]:
        """Return the call ids in the recorded `message` that the client generated, because no response holds them."""
        if request.protocol is None or not (call_ids := list_call_ids(request.protocol, message)):
            return []
        if self._provider_call_ids is None:
            events = self._recording.events
            replies = (parse_reply(e.request.protocol, e.response) for e in events if e.request.protocol)
            self._provider_call_ids = {call.call_id for reply in replies if reply for call in reply.tool_calls}
        return [call_id for call_id in call_ids if call_id not in self._provider_call_ids]

    def _match_event(self, index: int, request: RecordedRequest) -> Match | None:
        event = self._recording.events[index]
        recorded, unifier = event.request, self.create_unifier(event, self._renaming)
        if request.protocol is None and not unifier.unify_texts(recorded.endpoint, request.endpoint):
            return None
        node_pairs = list(self._iterate_new_pairs(recorded, request))
        compared_pairs: list[Hashable] = [(old.digest, new.digest) for old, new in node_pairs]
        values: list[tuple[str | None, Any, Any]] = [
            (None, old.message, new.message) for old, new in reversed(node_pairs)
        ]
        for key, old, new in values + _pair_parameters(recorded, request):
            # Both sides are interned and kept, so `id` identifies a message or a list of tool definitions.
            if (pair := (key, id(old), id(new))) in self._matched_pairs:
                continue
            compared_pairs.append(pair)
            try:
                is_changed_message = key is None and old != new
                unifier.generated_call_ids = self.list_generated_call_ids(recorded, old) if is_changed_message else []
                is_equal = unifier.unify_values(old, new, key or "")
            except RecursionError:
                is_equal = hash_json(old) == hash_json(new)
            if not is_equal:
                return None
        return Match(index, unifier, compared_pairs) if unifier.is_one_to_one() else None

    def _iterate_new_pairs(
        self, recorded: RecordedRequest, replayed: RecordedRequest
    ) -> Iterator[tuple[MessageNode, MessageNode]]:
        """Yield the pairs of messages that have not matched before, from the last one."""
        recorded_node, replayed_node = recorded.last_message, replayed.last_message
        while recorded_node and replayed_node:
            if (recorded_node.digest, replayed_node.digest) in self._matched_pairs:
                return
            yield recorded_node, replayed_node
            recorded_node, replayed_node = recorded_node.parent, replayed_node.parent

    def _build_keys(self, request: RecordedRequest) -> tuple[Hashable, Hashable, Hashable]:
        """Return the keys that identical requests of one task, identical requests, and renamed requests share."""
        # The URL of other HTTP requests may contain a renamed value.
        endpoint = "" if request.channel == "http" and request.protocol is None else request.endpoint
        shape_key = request.channel, request.protocol, endpoint, self._count_messages(request.last_message)
        digest = request.last_message.digest if request.last_message else ""
        content_key = shape_key, request.endpoint, self._hash_parameters(request), digest
        return (content_key, request.task_path), content_key, shape_key

    def _count_messages(self, node: MessageNode | None) -> int:
        new_digests = []
        while node and node.digest not in self._message_counts:
            new_digests.append(node.digest)
            node = node.parent
        count = self._message_counts[node.digest] if node else 0
        self._message_counts.update((digest, count + offset) for offset, digest in enumerate(new_digests[::-1], 1))
        return count + len(new_digests)

    def _hash_parameters(self, request: RecordedRequest) -> str:
        parameters = request.parameters
        if id(parameters) not in self._parameter_digests:
            self._parameter_digests[id(parameters)] = hash_json(parameters), parameters
        return self._parameter_digests[id(parameters)][0]


def _pair_parameters(recorded: RecordedRequest, replayed: RecordedRequest) -> list[tuple[str | None, Any, Any]]:
    """Return the name and both values of each parameter, or all parameters as one value if their names differ."""
    old, new = recorded.parameters, replayed.parameters
    if recorded.protocol and type(old) is type(new) is dict and old.keys() == new.keys():
        return [(name, value, new[name]) for name, value in old.items()]
    return [("", old, new)]
