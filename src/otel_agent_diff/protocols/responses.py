"""Parse and render OpenAI Responses. Each WebSocket message of a response is one of its stream events."""

from collections import defaultdict
from collections.abc import Iterator

from otel_agent_diff.messages.history import normalize_finish_reason
from otel_agent_diff.protocols.documents import (
    Fragment,
    JsonObject,
    build_result_message,
    contains_media,
    format_value,
    get_integer,
    get_object,
    get_role,
    get_string,
    join_fragments,
    join_text,
    list_objects,
    parse_arguments,
)
from otel_agent_diff.protocols.model import Message, Reply, ToolCall

MESSAGES_KEY = "input"
PROMPT_KEYS: tuple[str, ...] = ("instructions", "prompt")
TOOL_KEYS: tuple[str, ...] = ("tools",)
FINAL_EVENT_TYPES = ("response.completed", "response.incomplete", "response.failed", "error")

# The built-in tools that the client executes. The provider executes the others, such as `web_search_call`.
_CLIENT_CALL_TYPES = ("computer_call", "local_shell_call", "shell_call", "apply_patch_call")
_DELTA_KEYS = {
    "response.output_text.delta": "content",
    "response.refusal.delta": "content",
    "response.function_call_arguments.delta": "arguments",
    "response.custom_tool_call_input.delta": "input",
}
_INCOMPLETE_REASONS = {"length": "max_output_tokens", "content_filter": "content_filter"}


def parse_message(message: JsonObject) -> list[Message]:
    item_type = get_string(message, "type") or "message"
    if item_type.endswith("_call_output"):
        return [build_result_message(message.get("output"), get_string(message, "call_id"))]
    if item_type == "mcp_approval_response":
        return [build_result_message(message.get("approve"), get_string(message, "approval_request_id"))]
    if "role" not in message:
        call = _parse_call(message, item_type)
        return [Message(role="assistant", tool_calls=[call] if call else [])]
    content = message.get("content")
    return [Message(role=get_role(message), text=join_text(content), has_media=contains_media(content))]


def iter_fragments(events: list[JsonObject]) -> Iterator[Fragment]:
    for event in events:
        indexes = tuple(get_integer(event, key) for key in ("content_index", "summary_index", "command_index"))
        yield Fragment((get_string(event, "type"), _get_item_key(event), indexes), event, "delta")


def parse_document(document: JsonObject) -> Reply | None:
    if type(document.get("output")) is not list or document.get("status") == "queued":
        return None
    messages = [message for item in list_objects(document, "output") for message in parse_message(item)]
    calls = [call for message in messages for call in message.tool_calls]
    status = get_string(get_object(document, "incomplete_details"), "reason") or document.get("status")
    if status in ("completed", None):
        status = "tool_call" if calls else "stop"
    usage = get_object(document, "usage")
    return Reply(
        text="".join(message.text for message in messages if message.role != "tool") or None,
        tool_calls=calls,
        finish_reason=normalize_finish_reason(status),
        model=get_string(document, "model"),
        input_tokens=get_integer(usage, "input_tokens"),
        output_tokens=get_integer(usage, "output_tokens"),
    )


def merge_events(events: list[JsonObject]) -> JsonObject:
    document: JsonObject = {}
    items: dict[int | str | None, JsonObject] = {}
    fragments: defaultdict[tuple[int | str | None, str], list[str]] = defaultdict(list)
    is_finished = False
    for event in events:
        event_type, item_key = get_string(event, "type") or "", _get_item_key(event)
        if response := get_object(event, "response"):
            document, is_finished = response, event_type in FINAL_EVENT_TYPES
        elif event_type in ("response.output_item.added", "response.output_item.done"):
            items[item_key] = get_object(event, "item")
            if event_type.endswith(".done"):
                for key in _DELTA_KEYS.values():
                    fragments.pop((item_key, key), None)
        elif event_type in _DELTA_KEYS:
            fragments[item_key, _DELTA_KEYS[event_type]].append(get_string(event, "delta") or "")
    if not document and not items:
        return {}
    for (item_key, key), strings in fragments.items():
        items[item_key] = items.get(item_key, {"role": "assistant"}) | {key: join_fragments(strings)}
    # Some servers leave `output` empty in the final event.
    output = (is_finished and list_objects(document, "output")) or list(items.values())
    return document | {"output": output} | ({} if is_finished else {"status": "failed"})


def render_document(reply: Reply, response_id: str) -> JsonObject:
    output: list[JsonObject] = []
    if reply.text or not reply.tool_calls:
        content = [{"type": "output_text", "text": reply.text or "", "annotations": []}]
        output.append({"type": "message", "id": f"msg_{response_id}", "role": "assistant", "content": content})
    output += [
        {
            "type": "function_call",
            "id": f"fc_{response_id}_{index}",
            "call_id": call.call_id or f"call_{response_id}_{index}",
            "name": call.name,
            "arguments": format_value(call.arguments),
        }
        for index, call in enumerate(reply.tool_calls)
    ]
    incomplete_reason = _INCOMPLETE_REASONS.get(reply.finish_reason or "")
    input_tokens, output_tokens = reply.input_tokens or 0, reply.output_tokens or 0
    return {
        "id": f"resp_{response_id}",
        "object": "response",
        "created_at": 1,
        "model": reply.model,
        "status": "incomplete" if incomplete_reason else "completed",
        "incomplete_details": {"reason": incomplete_reason} if incomplete_reason else None,
        "output": [item | {"status": "completed"} for item in output],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": input_tokens,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": output_tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": input_tokens + output_tokens,
        },
    }


def render_events(document: JsonObject) -> list[JsonObject]:
    initial_response: JsonObject = document | {
        "status": "in_progress",
        "incomplete_details": None,
        "output": [],
        "usage": None,
    }
    events: list[JsonObject] = [
        {"type": f"response.{name}", "response": initial_response} for name in ("created", "in_progress")
    ]
    for index, item in enumerate(document["output"]):
        events += [event | {"output_index": index} for event in _render_item_events(item)]
    events.append({"type": f"response.{document['status']}", "response": document})
    return [event | {"sequence_number": index} for index, event in enumerate(events)]


def _render_item_events(item: JsonObject) -> list[JsonObject]:
    item_fields: JsonObject = {"item_id": item["id"]}
    empty_fields: JsonObject
    if item["type"] == "message":
        (part,) = item["content"]
        empty_fields, item_fields["content_index"] = {"content": []}, 0
        events = [
            {"type": "response.content_part.added", "part": part | {"text": ""}},
            {"type": "response.output_text.delta", "delta": part["text"], "logprobs": []},
            {"type": "response.output_text.done", "text": part["text"], "logprobs": []},
            {"type": "response.content_part.done", "part": part},
        ]
    else:
        empty_fields = {"arguments": ""}
        events = [
            {"type": "response.function_call_arguments.delta", "delta": item["arguments"]},
            {"type": "response.function_call_arguments.done", "name": item["name"], "arguments": item["arguments"]},
        ]
    return [
        {"type": "response.output_item.added", "item": item | empty_fields | {"status": "in_progress"}},
        *(event | item_fields for event in events),
        {"type": "response.output_item.done", "item": item},
    ]


def _get_item_key(event: JsonObject) -> int | str | None:
    """Return what identifies the output item of `event`. Some gateways change `item_id` in every event."""
    output_index = get_integer(event, "output_index")
    if output_index is not None:
        return output_index
    return get_string(event, "item_id") or get_string(get_object(event, "item"), "id")


def _parse_call(item: JsonObject, item_type: str) -> ToolCall | None:
    call_id, name = get_string(item, "call_id"), get_string(item, "name") or ""
    if item_type == "function_call":
        return ToolCall(call_id, name, parse_arguments(item.get("arguments")))
    if item_type == "custom_tool_call":
        return ToolCall(call_id, name, item.get("input", ""))
    if item_type in _CLIENT_CALL_TYPES:
        arguments = item.get("action") or item.get("actions") or item.get("operation") or {}
        return ToolCall(call_id, item_type.removesuffix("_call"), arguments)
    return None
