"""Inline the stored responses that a request in the Responses protocol refers to.

A provider forgets its responses, and has never seen one that a replay has changed or rendered.
"""

from typing import Any

from msgspec.structs import replace

from otel_agent_diff.protocols.documents import JsonObject, decode_json, encode_json, get_string
from otel_agent_diff.protocols.model import Request, Response
from otel_agent_diff.protocols.registry import parse_response_output

_PREVIOUS_ID_KEY = "previous_response_id"


class ResponseChains:
    """The responses that a fork has served. It is not thread-safe."""

    def __init__(self) -> None:
        self._links: dict[str, tuple[str | None, list[Any]]] = {}  # By id: the previous id, and the new items.
        self._output_items: dict[str | None, JsonObject] = {}  # By id.

    def add_exchange(self, request: Request, response: Response) -> None:
        if request.protocol == "responses" and (parsed := parse_response_output(response)):
            response_id, output_items = parsed
            body = decode_json(request.body)
            self._links[response_id] = get_string(body, _PREVIOUS_ID_KEY), _list_input_items(body) + output_items
            self._output_items |= {item_id: item for item in output_items if (item_id := get_string(item, "id"))}

    def inline_responses(self, request: Request) -> Request:
        """Return `request` with the items of the served responses instead of references to them."""
        if request.protocol != "responses" or not self._links:
            return request
        body = decode_json(request.body)
        groups, previous_id = [_list_input_items(body)], get_string(body, _PREVIOUS_ID_KEY)
        visited_ids = set()  # A server may give every response the same id.
        while previous_id in self._links and previous_id not in visited_ids:
            visited_ids.add(previous_id)
            previous_id, items = self._links[previous_id]
            groups.append(items)
        if len(groups) == 1 and not any(map(self._is_served_reference, groups[0])):
            return request
        body["input"] = [inlined for items in reversed(groups) for item in items for inlined in self._inline_item(item)]
        body.pop(_PREVIOUS_ID_KEY, None)
        if previous_id and previous_id not in visited_ids:  # The chain began before the recording.
            body[_PREVIOUS_ID_KEY] = previous_id
        return replace(request, body=encode_json(body).encode())

    def _is_served_reference(self, item: Any) -> bool:
        return get_string(item, "type") == "item_reference" and get_string(item, "id") in self._output_items

    def _inline_item(self, item: Any) -> list[Any]:
        """Return `item` without its id, by which a provider would look it up, or nothing if it has no other content."""
        if get_string(item, "id") not in self._output_items:
            return [item]
        if self._is_served_reference(item):
            item = self._output_items[item["id"]]
        if item.get("type") == "reasoning":
            return [item] if item.get("encrypted_content") else []
        is_id_optional = item.get("type", "message") in ("message", "function_call", "custom_tool_call")
        return [{key: value for key, value in item.items() if key != "id"} if is_id_optional else item]


def _list_input_items(body: JsonObject) -> list[Any]:
    items = body.get("input") or []
    return items if type(items) is list else [{"role": "user", "content": items}]
