"""Parse and render Gemini's `generateContent`. A request may spell its keys in camel case or in snake case."""

from collections.abc import Iterator

from otel_agent_diff.messages.history import normalize_finish_reason
from otel_agent_diff.protocols.documents import (
    Fragment,
    JsonObject,
    convert_to_object,
    get_integer,
    get_object,
    get_role,
    get_string,
    join_fragments,
    list_objects,
    sum_token_counts,
)
from otel_agent_diff.protocols.model import Message, Reply, ToolCall

MESSAGES_KEY = "contents"
PROMPT_KEYS: tuple[str, ...] = ("systemInstruction", "system_instruction")
TOOL_KEYS: tuple[str, ...] = ("tools",)

_MEDIA_KEYS = frozenset({"inlineData", "inline_data", "fileData", "file_data"})
_FINISH_REASONS = {"length": "MAX_TOKENS", "content_filter": "SAFETY"}


def parse_message(message: JsonObject) -> list[Message]:
    parts = _list_parts(message)
    messages = [
        Message(
            role="tool",
            call_id=get_string(result, "id"),
            tool_name=get_string(result, "name"),
            result=result.get("response"),
            has_media=bool(result.get("parts")),
        )
        for part in parts
        if (result := get_object(part, _get_result_key(part)))
    ]
    if messages and len(messages) == len(parts):
        return messages
    calls = [
        ToolCall(get_string(call, "id"), name, call.get("args") or {})
        for part in parts
        if (name := get_string(call := get_object(part, "functionCall") or get_object(part, "function_call"), "name"))
    ]
    text = join_fragments([get_string(part, "text") or "" for part in parts if not part.get("thought")])
    has_media = any(not _MEDIA_KEYS.isdisjoint(part) for part in parts)
    return [*messages, Message(role=get_role(message), text=text, tool_calls=calls, has_media=has_media)]


def iter_fragments(events: list[JsonObject]) -> Iterator[Fragment]:
    call_count = 0
    for candidate_index, candidate in _iter_candidates(events):
        for part in _list_parts(get_object(candidate, "content")):
            yield Fragment((candidate_index, bool(part.get("thought"))), part, "text")
            call = get_object(part, "functionCall")
            call_count += "name" in call
            for argument in list_objects(call, "partialArgs"):  # Vertex AI can stream each argument.
                yield Fragment((candidate_index, call_count, get_string(argument, "jsonPath")), argument, "stringValue")


def parse_document(document: JsonObject) -> Reply | None:
    candidates = list_objects(document, "candidates")
    if not candidates and not get_object(document, "promptFeedback").get("blockReason"):
        return None
    messages = [parse_message(get_object(candidate, "content"))[-1] for candidate in candidates]
    finish_reason = normalize_finish_reason(candidates[0].get("finishReason")) if candidates else "content_filter"
    usage = get_object(document, "usageMetadata")
    return Reply(
        text=(messages[0].text or None) if messages else None,
        tool_calls=[call for message in messages for call in message.tool_calls],
        finish_reason="tool_call" if finish_reason == "stop" and messages[0].tool_calls else finish_reason,
        model=get_string(document, "modelVersion"),
        input_tokens=get_integer(usage, "promptTokenCount"),
        output_tokens=sum_token_counts(usage, "candidatesTokenCount", "thoughtsTokenCount"),
    )


def merge_events(events: list[JsonObject]) -> JsonObject:
    document: JsonObject = {}
    for event in events:
        document |= event
    candidates: dict[int, JsonObject] = {}
    for index, candidate in _iter_candidates(events):
        merged = candidates.setdefault(index, {"content": {"parts": []}, "finishReason": "error"})
        merged["content"]["parts"] += _list_parts(get_object(candidate, "content"))
        if candidate.get("finishReason") and "error" not in document:
            merged["finishReason"] = candidate["finishReason"]
    return document | {"candidates": [candidates[index] for index in sorted(candidates)]}


def render_document(reply: Reply, response_id: str) -> JsonObject:
    parts: list[JsonObject] = [{"text": reply.text or ""}] if reply.text or not reply.tool_calls else []
    for call in reply.tool_calls:
        identifier = {"id": call.call_id} if call.call_id else {}
        parts.append({"functionCall": {**identifier, "name": call.name, "args": convert_to_object(call.arguments)}})
    finish_reason = _FINISH_REASONS.get(reply.finish_reason or "", "STOP")
    input_tokens, output_tokens = reply.input_tokens or 0, reply.output_tokens or 0
    return {
        "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": finish_reason, "index": 0}],
        "usageMetadata": {
            "promptTokenCount": input_tokens,
            "candidatesTokenCount": output_tokens,
            "totalTokenCount": input_tokens + output_tokens,
        },
        "modelVersion": reply.model,
        "responseId": response_id,
    }


def render_events(document: JsonObject) -> list[JsonObject]:
    return [document]


def _list_parts(content: JsonObject) -> list[JsonObject]:
    single_part = get_object(content, "parts")  # The REST API accepts one object instead of an array.
    return [single_part] if single_part else list_objects(content, "parts")


def _get_result_key(part: JsonObject) -> str:
    return "function_response" if "function_response" in part else "functionResponse"


def _iter_candidates(events: list[JsonObject]) -> Iterator[tuple[int, JsonObject]]:
    for event in events:
        for list_index, candidate in enumerate(list_objects(event, "candidates")):
            index = get_integer(candidate, "index")
            yield list_index if index is None else index, candidate
