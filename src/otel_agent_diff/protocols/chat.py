"""Parse and render OpenAI Chat Completions."""

from collections import defaultdict
from collections.abc import Hashable, Iterator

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

MESSAGES_KEY = "messages"
PROMPT_KEYS: tuple[str, ...] = ()
TOOL_KEYS: tuple[str, ...] = ("tools", "functions")

_TEXT_KEYS = ("content", "refusal", "reasoning", "reasoning_content")
_FINISH_REASONS = {"length": "length", "content_filter": "content_filter"}


def parse_message(message: JsonObject) -> list[Message]:
    content = message.get("content")
    if message.get("role") in ("tool", "function"):
        return [build_result_message(content, get_string(message, "tool_call_id"), get_string(message, "name"))]
    text = join_text(content) or get_string(message, "refusal") or ""
    calls = [_parse_call(call) for call in _list_calls(message)]
    return [Message(role=get_role(message), text=text, tool_calls=calls, has_media=contains_media(content))]


def iter_fragments(events: list[JsonObject]) -> Iterator[Fragment]:
    for choice_index, choice in _iter_choices(events):
        delta = get_object(choice, "delta")
        for key in _TEXT_KEYS:
            yield Fragment((choice_index, key), delta, key)
        for block in list_objects(delta, "content"):
            yield Fragment((choice_index, "content"), block, "text")
        for detail in list_objects(delta, "reasoning_details"):
            for key in ("text", "summary"):
                yield Fragment((choice_index, get_integer(detail, "index"), key), detail, key)
        yield Fragment((choice_index, "transcript"), get_object(delta, "audio"), "transcript")
    for group, call in _iter_call_deltas(events):
        yield Fragment(group, get_object(call, "function"), "arguments")
        yield Fragment(group, get_object(call, "custom"), "input")


def parse_document(document: JsonObject) -> Reply | None:
    choices = list_objects(document, "choices")
    if not choices:
        return None
    messages = [parse_message(get_object(choice, "message"))[0] for choice in choices]
    usage = get_object(document, "usage")
    return Reply(
        text=messages[0].text or None,
        tool_calls=[call for message in messages for call in message.tool_calls],
        finish_reason=normalize_finish_reason(choices[0].get("finish_reason")),
        model=get_string(document, "model"),
        input_tokens=get_integer(usage, "prompt_tokens"),
        output_tokens=get_integer(usage, "completion_tokens"),
    )


def merge_events(events: list[JsonObject]) -> JsonObject:
    document: JsonObject = {}
    for event in events:
        document |= {key: event[key] for key in ("model", "usage") if event.get(key)}
    choices = list(_iter_choices(events))
    if not choices:
        return document
    first_index = min(choice_index for choice_index, _ in choices)
    fragments, finish_reason = [], "error"
    for choice_index, choice in choices:
        if choice_index == first_index:
            delta = get_object(choice, "delta")
            fragments.append(join_text(delta.get("content")) or get_string(delta, "refusal") or "")
            finish_reason = choice.get("finish_reason") or finish_reason
    if any(event.get("error") for event in events):
        finish_reason = "error"
    call_deltas: defaultdict[Hashable, list[JsonObject]] = defaultdict(list)
    for group, call in _iter_call_deltas(events):
        call_deltas[group].append(call)
    message = {"content": join_fragments(fragments), "tool_calls": list(map(_merge_call, call_deltas.values()))}
    return document | {"choices": [{"message": message, "finish_reason": finish_reason}]}


def render_document(reply: Reply, response_id: str) -> JsonObject:
    message: JsonObject = {"role": "assistant", "content": reply.text if reply.tool_calls else reply.text or ""}
    if reply.tool_calls:
        message["tool_calls"] = [
            {
                "id": call.call_id or f"call_{response_id}_{index}",
                "type": "function",
                "function": {"name": call.name, "arguments": format_value(call.arguments)},
            }
            for index, call in enumerate(reply.tool_calls)
        ]
    finish_reason = _FINISH_REASONS.get(reply.finish_reason or "", "tool_calls" if reply.tool_calls else "stop")
    input_tokens, output_tokens = reply.input_tokens or 0, reply.output_tokens or 0
    return {
        "id": f"chatcmpl-{response_id}",
        "object": "chat.completion",
        "created": 1,  # Some clients treat 0 as a missing value.
        "model": reply.model,
        "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
        "usage": {
            "prompt_tokens": input_tokens,
            "completion_tokens": output_tokens,
            "total_tokens": input_tokens + output_tokens,
        },
    }


def render_events(document: JsonObject) -> list[JsonObject]:
    header = {key: document[key] for key in ("id", "created", "model")} | {"object": "chat.completion.chunk"}
    (choice,) = document["choices"]
    deltas = [{"role": "assistant", "content": choice["message"]["content"]}]
    deltas += [{"tool_calls": [call | {"index": index}]} for index, call in enumerate(_list_calls(choice["message"]))]
    events = [header | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    # The usage is in the last choice's chunk, because a client that did not ask for it may not expect empty choices.
    last_choice = {"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}
    return [*events, header | {"choices": [last_choice], "usage": document["usage"]}]


def _list_calls(message: JsonObject) -> list[JsonObject]:
    legacy_call = get_object(message, "function_call")
    return list_objects(message, "tool_calls") or ([{"function": legacy_call}] if legacy_call else [])


def _parse_call(call: JsonObject) -> ToolCall:
    function, custom = get_object(call, "function"), get_object(call, "custom")
    arguments = custom.get("input", "") if custom else parse_arguments(function.get("arguments"))
    return ToolCall(get_string(call, "id"), get_string(custom or function, "name") or "", arguments)


def _iter_choices(events: list[JsonObject]) -> Iterator[tuple[int, JsonObject]]:
    for event in events:
        for choice in list_objects(event, "choices"):
            yield get_integer(choice, "index") or 0, choice


def _iter_call_deltas(events: list[JsonObject]) -> Iterator[tuple[Hashable, JsonObject]]:
    """Yield each delta of a tool call with the key of its call."""
    call_ids: dict[tuple[int, int], str] = {}
    for choice_index, choice in _iter_choices(events):
        for list_index, call in enumerate(_list_calls(get_object(choice, "delta"))):
            call_index = get_integer(call, "index")
            indexes = choice_index, list_index if call_index is None else call_index
            # Some compatible servers give all parallel calls one index, and others give each delta a new id.
            if (call_id := get_string(call, "id")) and (indexes not in call_ids or _parse_call(call).name):
                call_ids[indexes] = call_id
            yield (indexes, call_ids.get(indexes)), call


def _merge_call(deltas: list[JsonObject]) -> JsonObject:
    kind, key = ("custom", "input") if get_object(deltas[0], "custom") else ("function", "arguments")
    functions = [get_object(delta, kind) for delta in deltas]
    names = [name for function in functions if (name := get_string(function, "name"))]
    name = names[0] if len(set(names)) == 1 else "".join(names)  # A server may repeat the name, or split it.
    arguments = join_fragments([format_value(function[key]) for function in functions if function.get(key)])
    return {"id": deltas[0].get("id"), kind: {"name": name, key: arguments}}
