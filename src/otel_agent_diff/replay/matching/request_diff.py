"""Explain a request that matched no event: find the event that was expected, and list the fields that differ."""

from collections.abc import Iterator
from itertools import islice, zip_longest
from typing import Any

from msgspec import UNSET

from otel_agent_diff.protocols.model import RequestPart
from otel_agent_diff.protocols.registry import classify_message, classify_parameter, get_messages_key
from otel_agent_diff.recordings.model import Event, RecordedRequest
from otel_agent_diff.replay.matching.matcher import RequestMatcher
from otel_agent_diff.replay.matching.renaming import Renaming, Unifier
from otel_agent_diff.replay.result import RequestChange
from otel_agent_diff.values.parsing import parse_embedded

type _Path = tuple[str | int, ...]
# The path in the request, the path in the document that a string there encodes, and both values.
type _Difference = tuple[_Path, _Path | None, Any, Any]

MAX_CHANGES = 100
_MAX_CANDIDATES = 64
_RESULT_KEYS = ("response", "args", "input")  # These hold a tool's data as an object, rather than as a string.


def find_expected_event(
    request: RecordedRequest, events: list[Event], matcher: RequestMatcher, renaming: Renaming
) -> tuple[int, list[RequestChange]] | None:
    """Return the index of the event that `request` was most likely meant to match, and how they differ."""
    indexes = [index for index in matcher.unmatched_indexes if events[index].request.channel == request.channel]
    same_endpoint = [index for index in indexes if events[index].request.endpoint == request.endpoint]
    if not same_endpoint:  # Only the next event can be the same request with another model or URL.
        next_indexes = [index for index in indexes[:1] if index == next(iter(matcher.unmatched_indexes))]
        indexes = [index for index in next_indexes if bool(events[index].request.protocol) == bool(request.protocol)]
    candidates = (same_endpoint or indexes)[:_MAX_CANDIDATES]
    if not candidates:
        return None
    # An event that started after the first candidate ended is no likelier, unless a parallel branch is ahead.
    first_event = events[candidates[0]]
    concurrent = [
        index
        for index in candidates
        if index == candidates[0]
        or events[index].start_time < first_event.end_time
        or events[index].request.task_path != first_event.request.task_path
        or _get_conversation_key(events[index].request) != _get_conversation_key(first_event.request)
    ]
    diffs = [(index, list_changes(events[index], request, matcher, renaming)) for index in concurrent]
    return min(diffs, key=lambda diff: (len(diff[1]), events[diff[0]].request.task_path != request.task_path))


def list_changes(
    event: Event, request: RecordedRequest, matcher: RequestMatcher, renaming: Renaming
) -> list[RequestChange]:
    """Return the values of `request` that differ from those of `event` and that may not be renamed."""
    changes = _iterate_changes(event, request, matcher, _FieldDiffer(matcher.create_unifier(event, renaming), renaming))
    # A value that is renamed in one field and unchanged in another differs only if no new renaming is permitted.
    strict_differ = _FieldDiffer(matcher.create_unifier(event, renaming), renaming, permits_new_renaming=False)
    return list(islice(changes, MAX_CHANGES)) or list(
        islice(_iterate_changes(event, request, matcher, strict_differ), MAX_CHANGES)
    )


def _get_conversation_key(request: RecordedRequest) -> list[str]:
    return [node.digest for node in request.list_messages()[:2]]


def _iterate_changes(
    event: Event, request: RecordedRequest, matcher: RequestMatcher, differ: "_FieldDiffer"
) -> Iterator[RequestChange]:
    recorded, protocol = event.request, request.protocol
    is_url = request.channel == "http" and protocol is None
    if recorded.endpoint != request.endpoint and not (is_url and differ.is_equal(recorded.endpoint, request.endpoint)):
        yield RequestChange("parameters", "endpoint", recorded=recorded.endpoint, replayed=request.endpoint)
        if recorded.protocol != protocol or request.channel == "function":
            return
    for difference in differ.iterate_differences(recorded.parameters, request.parameters, ()):
        parameters = recorded.parameters if difference[3] is UNSET else request.parameters
        part, tool = classify_parameter(protocol, parameters, difference[0])
        yield _build_change(part, request.endpoint if request.channel == "function" else tool, "", difference)
    if protocol is None:
        return
    recorded_messages = [node.message for node in recorded.list_messages()]
    replayed_messages = [node.message for node in request.list_messages()]
    differ.unifier.generated_call_ids = [
        call_id for message in recorded_messages for call_id in matcher.list_generated_call_ids(recorded, message)
    ]
    for difference in differ.iterate_differences(recorded_messages, replayed_messages, ()):
        messages = recorded_messages if difference[3] is UNSET else replayed_messages
        part, tool = classify_message(protocol, messages, difference[0])
        yield _build_change(part, tool, get_messages_key(protocol), difference)


def _build_change(part: RequestPart, tool: str | None, root: str, difference: _Difference) -> RequestChange:
    path, embedded_path, recorded, replayed = difference
    if part in ("tool_result", "arguments") and root:
        data_index = next((index for index, key in enumerate(path) if key in _RESULT_KEYS), len(path))
        if data_path := (*path[data_index + 1 :], *(embedded_path or ())):
            return RequestChange(part, _format_path("", data_path), tool, recorded, replayed)
    return RequestChange(part, _format_path(root, (*path, *(embedded_path or ()))) or "body", tool, recorded, replayed)


def _format_path(root: str, path: _Path) -> str:
    return (root + "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path)).removeprefix(".")


class _FieldDiffer:
    def __init__(self, unifier: Unifier, renaming: Renaming, *, permits_new_renaming: bool = True) -> None:
        self.unifier = unifier
        self._renaming = renaming
        self._permits_new_renaming = permits_new_renaming

    def is_equal(self, recorded: Any, replayed: Any, key: str = "") -> bool:
        binding_count = len(self.unifier.bindings)
        if not self.unifier.unify_values(recorded, replayed, key):
            return False
        return self._permits_new_renaming or all(b.kind == "clock" for b in self.unifier.bindings[binding_count:])

    def iterate_differences(self, recorded: Any, replayed: Any, path: _Path) -> Iterator[_Difference]:
        key = next((key for key in reversed(path) if isinstance(key, str)), "")
        if self.is_equal(recorded, replayed, key):
            return
        if type(recorded) is dict and type(replayed) is dict:
            for name in recorded | replayed:
                yield from self.iterate_differences(recorded.get(name, UNSET), replayed.get(name, UNSET), (*path, name))
        elif type(recorded) is list and type(replayed) is list:
            yield from self._iterate_list_differences(recorded, replayed, path)
        elif type(recorded) is str and type(replayed) is str:
            yield from self._list_text_differences(recorded, replayed, path, key)
        else:
            yield path, None, recorded, replayed

    def _iterate_list_differences(self, recorded: list[Any], replayed: list[Any], path: _Path) -> Iterator[_Difference]:
        """Skip the common suffix of lists of different lengths, so that an insertion is one difference."""
        recorded_end, replayed_end = len(recorded), len(replayed)
        while (
            recorded_end != replayed_end
            and min(recorded_end, replayed_end)
            and self.is_equal(recorded[recorded_end - 1], replayed[replayed_end - 1])
        ):
            recorded_end, replayed_end = recorded_end - 1, replayed_end - 1
        for index, items in enumerate(zip_longest(recorded[:recorded_end], replayed[:replayed_end], fillvalue=UNSET)):
            yield from self.iterate_differences(*items, (*path, index))

    def _list_text_differences(self, recorded: str, replayed: str, path: _Path, key: str) -> list[_Difference]:
        recorded_data, replayed_data = parse_embedded(recorded), parse_embedded(replayed)
        if type(recorded_data) is type(replayed_data) is not str:
            differences = islice(self.iterate_differences(recorded_data, replayed_data, ()), MAX_CHANGES)
            if embedded := [(path, (*outer, *(inner or ())), old, new) for outer, inner, old, new in differences]:
                return list(embedded)
        # Values that were renamed are not part of the change.
        expected = self._renaming.rewrite_text(recorded, key)
        return [(path, None, recorded if expected == replayed else expected, replayed)]
