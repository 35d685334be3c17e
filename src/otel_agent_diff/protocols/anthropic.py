"""Parse and render Anthropic Messages."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from otel_agent_diff.messages.history import normalize_finish_reason
from otel_agent_diff.protocols.documents import (
    Fragment,
    JsonObject,
    build_result_message,
    contains_media,
    convert_to_object,
    encode_json,
    get_integer,
    get_object,
    get_role,
    get_string,
    join_fragments,
    join_text,
    list_objects,
    parse_arguments,
    sum_token_counts,
)
from otel_agent_diff.protocols.model import Message, Reply, ToolCall

MESSAGES_KEY = "messages"
PROMPT_KEYS: tuple[str, ...] = ("system",)
TOOL_KEYS: tuple[str, ...] = ("tools",)

_STOP_REASONS = {"length": "max_tokens", "content_filter": "refusal"}


def parse_message(message: JsonObject) -> list[Message]:
    blocks = list_objects(message, "content")
    messages = [
        build_result_message(block.get("content"), get_string(block, "tool_use_id"))
        for block in blocks
        if block.get("type") == "tool_result"
    ]
    if messages and len(messages) == len(blocks):
        return messages
    calls = [
        ToolCall(get_string(block, "id"), get_string(block, "name") or "", block.get("input", {}))
        for block in blocks
        if block.get("type") == "tool_use"
    ]
    has_media = contains_media([block for block in blocks if block.get("type") not in ("tool_use", "tool_result")])
    text = join_text(message.get("content"))
    return [*messages, Message(role=get_role(message), text=text, tool_calls=calls, has_media=has_media)]


def iter_fragments(events: list[JsonObject]) -> Iterator[Fragment]:
    for event in events:
        block = get_object(event, "delta") or get_object(event, "content_block")
        for key in ("text", "partial_json", "thinking"):
            yield Fragment((get_integer(event, "index"), key), block, key)


def parse_document(document: JsonObject) -> Reply | None:
    if type(document.get("content")) is not list:
        return None
    message, usage = parse_message(document)[-1], get_object(document, "usage")
    stop_reason = document.get("stop_reason")
    return Reply(
        text=message.text or None,
        tool_calls=message.tool_calls,
        finish_reason="stop" if stop_reason in ("end_turn", "stop_sequence") else normalize_finish_reason(stop_reason),
        model=get_string(document, "model"),
        # The GenAI conventions count cached tokens as input.
        input_tokens=sum_token_counts(usage, "input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"),
        output_tokens=get_integer(usage, "output_tokens"),
    )


def merge_events(events: list[JsonObject]) -> JsonObject:
    document: JsonObject = {}
    usage: JsonObject = {}
    blocks: dict[int | None, JsonObject] = {}
    for event in events:
        document |= get_object(event, "message")
        event_usage = get_object(event, "usage") or get_object(get_object(event, "message"), "usage")
        usage |= {key: count for key, count in event_usage.items() if count is not None}
        if event.get("type") == "content_block_start":
            blocks[get_integer(event, "index")] = dict(get_object(event, "content_block"))
        elif event.get("type") == "message_delta":
            document |= get_object(event, "delta")
    if not document and not blocks:
        return {}
    fragments: defaultdict[Any, list[str]] = defaultdict(list)
    for group, container, key in iter_fragments(events):
        fragments[group].append(get_string(container, key) or "")
    for index, block in blocks.items():
        if block.get("type") == "text":
            block["text"] = join_fragments(fragments[index, "text"])
        elif arguments := join_fragments(fragments[index, "partial_json"]):
            block["input"] = parse_arguments(arguments)
    if not document.get("stop_reason") or any(event.get("type") == "error" for event in events):
        document["stop_reason"] = "error"
    return document | {"content": [*list_objects(document, "content"), *blocks.values()], "usage": usage}


def render_document(reply: Reply, response_id: str) -> JsonObject:
    blocks: list[JsonObject] = [{"type": "text", "text": reply.text}] if reply.text else []
    blocks += [
        {
            "type": "tool_use",
            "id": call.call_id or f"toolu_{response_id}_{index}",
            "name": call.name,
            "input": convert_to_object(call.arguments),
        }
        for index, call in enumerate(reply.tool_calls)
    ]
    return {
        "id": f"msg_{response_id}",
        "type": "message",
        "role": "assistant",
        "model": reply.model,
        "content": blocks,
        "stop_reason": _STOP_REASONS.get(reply.finish_reason or "", "tool_use" if reply.tool_calls else "end_turn"),
        "stop_sequence": None,
        "usage": {"input_tokens": reply.input_tokens or 0, "output_tokens": reply.output_tokens or 0},
    }


def render_events(document: JsonObject) -> list[JsonObject]:
    initial_fields = {"content": [], "stop_reason": None, "usage": document["usage"] | {"output_tokens": 0}}
    events: list[JsonObject] = [{"type": "message_start", "message": document | initial_fields}]
    for index, block in enumerate(document["content"]):
        if block["type"] == "text":
            empty_block, delta = block | {"text": ""}, {"type": "text_delta", "text": block["text"]}
        else:
            empty_block = block | {"input": {}}
            delta = {"type": "input_json_delta", "partial_json": encode_json(block["input"])}
        events += [
            {"type": "content_block_start", "index": index, "content_block": empty_block},
            {"type": "content_block_delta", "index": index, "delta": delta},
            {"type": "content_block_stop", "index": index},
        ]
    delta = {"stop_reason": document["stop_reason"], "stop_sequence": None}
    usage = {"output_tokens": document["usage"]["output_tokens"]}
    return [*events, {"type": "message_delta", "delta": delta, "usage": usage}, {"type": "message_stop"}]
