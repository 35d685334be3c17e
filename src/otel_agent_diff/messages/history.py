"""Read a model's input, output, instructions and tool definitions from the GenAI conventions' attributes.

Each attribute may be JSON text, possibly truncated, or a structured value.
"""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import msgspec

from otel_agent_diff.messages.fields import is_sequence
from otel_agent_diff.messages.providers import Message, MessagePart, parse_content_block, parse_message
from otel_agent_diff.observations import ModelInput, ModelOutput, ToolRequest, ToolResult, Toolset
from otel_agent_diff.values.parsing import parse_value, serialize_value
from otel_agent_diff.values.placeholders import is_placeholder

FAILURE_FINISH_REASONS = ("length", "content_filter", "error")

_MODEL_ROLES = ("assistant", "model", "ai")
_SYSTEM_ROLES = ("system", "developer")
_INPUT_ROLES = ("user", "tool")
_STANDARD_PART_TYPES = frozenset({"text", "reasoning", "tool_call", "tool_call_response"})

# The providers' names for each normalized finish reason, in lower case and with underscores.
_FINISH_REASON_ALIASES = {
    "tool_call": "tool_calls tool_use function_call",
    "length": "max_tokens max_output_tokens model_length model_context_window_exceeded error_limit incomplete",
    "content_filter": "content_filtered guardrail_intervened refusal error_toxic safety recitation language blocklist"
    " prohibited_content spii model_armor image_safety image_prohibited_content image_recitation",
    "error": "failed cancelled canceled aborted timeout malformed_function_call malformed_tool_use"
    " malformed_model_output unexpected_tool_call too_many_tool_calls no_image image_other"
    " insufficient_system_resource",
}
_FINISH_REASONS = {alias: reason for reason, aliases in _FINISH_REASON_ALIASES.items() for alias in aliases.split()}

_match_leading_role = re.compile(rb'\{"role": ?"(\w{1,20})"').match
_decode_raw_items = msgspec.json.Decoder(list[msgspec.Raw]).decode
_decode_message = msgspec.json.Decoder(Message).decode
_decode_messages = msgspec.json.Decoder(list[Message]).decode


def read_input(raw: Any, is_provider_format: bool = False) -> ModelInput | None:
    """Read the list of input messages `raw`. If `is_provider_format` is set, do not try the conventions' format."""
    items, is_truncated = _split_items(raw)
    parse_item = _parse_provider_item if is_provider_format else _parse_item
    return None if items is None else build_input(items, parse_item, is_truncated)


def _peek_role(item: Any) -> object:
    """Return the role that the JSON object `item` declares, if that is known without parsing its content."""
    if type(item) is msgspec.Raw:
        return (match := _match_leading_role(item)) and match[1].decode()
    return item.get("role") if type(item) is dict else None


def build_input[Item](
    items: Sequence[Item],
    parse_item: Callable[[Item], Message],
    is_truncated: bool = False,
    peek_role: Callable[[Item], object] = _peek_role,
) -> ModelInput:
    """Build a `ModelInput` from the system messages in `items` and those from the model's last message onward.

    `parse_item` is called only on those, so the cost of a turn barely depends on the length of its history.
    An adjacent item is parsed too, unless `peek_role` shows that it is from a user or a tool.
    If `is_truncated` is set, the end of the history is missing and only the system prompt is read.
    """
    system_texts = []
    start_index, end_index = 0, len(items) - is_truncated
    while start_index < end_index and peek_role(item := items[start_index]) not in _INPUT_ROLES:
        if (message := parse_item(item)).role not in _SYSTEM_ROLES:
            break
        system_texts.append(_join_text(message.parts))
        start_index += 1
    system_prompt = (_intern_text("\n".join(filter(None, system_texts))) or None) if system_texts else None
    if is_truncated:
        return ModelInput(system_prompt)
    new_parts: list[MessagePart] = []
    previous_requests: Sequence[ToolRequest] = ()
    is_first_turn = True
    for index in range(end_index - 1, start_index - 1, -1):
        message = parse_item(items[index])
        role = message.role or _infer_role(message)
        if role in _MODEL_ROLES:
            previous_requests, is_first_turn = _extract_tool_requests(message.parts), False
            new_parts += reversed([part for part in message.parts if part.type == "tool_call_response"])
            if previous_requests and index and peek_role(items[index - 1]) not in _INPUT_ROLES:
                previous_requests = [*_read_parallel_requests(items, index, parse_item), *previous_requests]
            break
        new_parts += reversed([part for part in message.parts if role == "user" or part.type != "text"])
    new_parts.reverse()
    return ModelInput(
        system_prompt=system_prompt,
        user_message=_join_text(new_parts) or None,
        tool_results=_extract_tool_results(new_parts),
        previous_requests=previous_requests,
        is_first_turn=is_first_turn,
    )


def read_output(raw: Any, is_transcript: bool = False) -> ModelOutput | None:
    """Read the list of output messages `raw`. See `build_output` for `is_transcript`."""
    if raw is None:
        return None
    try:
        messages = _decode_messages(raw)
        if messages and all(map(_has_standard_parts, messages)):
            return build_output(messages, is_transcript=is_transcript)
    except (ValueError, TypeError, RecursionError):
        pass
    items, is_truncated = _split_items(raw)
    return build_output([_parse_item(item) for item in items or ()], is_truncated, is_transcript)


def build_output(
    messages: Sequence[Message], is_truncated: bool = False, is_transcript: bool = False
) -> ModelOutput | None:
    """Build a `ModelOutput`, or return None if `messages` records nothing.

    If `is_truncated` is set, the text and the arguments of a final call are treated as not recorded.
    If `is_transcript` is set, `messages` covers a whole agent run, and only the last message's text is the output.
    """
    if not messages:
        return None
    parts = messages[0].parts if len(messages) == 1 else [part for message in messages for part in message.parts]
    if not parts and not is_truncated and not messages[-1].finish_reason:
        return None
    requests = _extract_tool_requests(parts)
    has_results = len(requests) < len(parts)
    if len(messages) > 1 and not is_transcript:
        requests = _merge_request_chunks(requests)
    if is_truncated and requests and parts[-1].type != "text":
        requests[-1].arguments = None
    return ModelOutput(
        text=None if is_truncated or not parts else _join_text(messages[-1].parts if is_transcript else parts),
        tool_requests=requests,
        tool_results=_extract_tool_results(parts) if has_results else (),
        finish_reason=messages[-1].finish_reason,
        is_truncated=is_truncated,
    )


def read_instructions(raw: Any) -> str | None:
    """Read system instructions, given as plain text or as a list of parts."""
    return None if raw is None else _parse_instructions(serialize_value(raw))


def read_toolset(raw: Any) -> Toolset | None:
    """Read a list of tool definitions."""
    return None if raw is None else _parse_toolset(serialize_value(raw))


def build_toolset(definitions: Sequence[Any]) -> Toolset | None:
    """Build a `Toolset` from `definitions`, which holds one JSON document per tool."""
    return _parse_toolset(f"[{','.join(map(serialize_value, definitions))}]")


def normalize_finish_reason(reason: Any) -> str | None:
    """Map a provider's `reason` to `tool_call` or one of `FAILURE_FINISH_REASONS`. Lower-case any other."""
    if type(reason) is not str:
        return None
    alias = reason.rpartition(".")[2].lower().replace("-", "_")  # It may be an enum member: `FinishReason.SAFETY`.
    return _FINISH_REASONS.get(alias, alias) or None


def get_read_only_hint(annotations: Any) -> bool | None:
    """Return MCP's `readOnlyHint`. `annotations` is a tool's annotations object, or the hint itself."""
    hint = annotations.get("readOnlyHint") if type(annotations) is dict else annotations
    return hint if type(hint) is bool else None


@lru_cache(maxsize=64)
def _parse_toolset(text: str) -> Toolset | None:
    tools, _ = parse_value(text)
    if type(tools) is not list:
        return None if is_placeholder(text) or not tools else Toolset(text, {})
    read_only_hints = {
        str(tool.get("name")): hint
        for tool in tools
        if type(tool) is dict and (hint := get_read_only_hint(tool.get("annotations", tool))) is not None
    }
    return Toolset("\n".join(sorted(map(serialize_value, tools))), read_only_hints) if tools else None


@lru_cache(maxsize=64)
def _intern_text(text: str) -> str:
    """Return a shared copy of `text`, because every turn repeats the system prompt."""
    return text


@lru_cache(maxsize=64)
def _parse_instructions(text: str) -> str | None:
    data, _ = parse_value(text)
    if type(data) is not list:
        return None if is_placeholder(text) else serialize_value(data) or None
    return _join_text(_parse_item({"parts": data}).parts) or None


def _split_items(raw: Any) -> tuple[Sequence[Any] | None, bool]:
    """Return the items of the list `raw`, undecoded if possible, and whether `raw` is truncated."""
    if type(raw) is not str:
        return (raw if is_sequence(raw) else None), False
    try:
        return _decode_raw_items(raw), False
    except (ValueError, RecursionError):
        data, is_truncated = parse_value(raw)
        return (data if type(data) is list else None), is_truncated


def _parse_item(item: Any) -> Message:
    """Parse `item` in the conventions' format, falling back to provider formats for the message or for single parts."""
    try:
        message = _decode_message(item if type(item) is msgspec.Raw else serialize_value(item))
        if _has_standard_parts(message):
            return message
        if any(part.type for part in message.parts):
            message.parts = [
                parsed_part
                for part, block in zip(message.parts, _decode_item(item)["parts"], strict=True)
                for parsed_part in ([part] if part.type in _STANDARD_PART_TYPES else parse_content_block(block))
            ]
            return message
    except (ValueError, TypeError, RecursionError):
        pass
    return _parse_provider_item(item)


def _infer_role(message: Message) -> str:
    """Infer the role of an input `message` that has none. Only a model reasons or requests calls."""
    is_from_model = any(part.type in ("tool_call", "reasoning") for part in message.parts)
    return "assistant" if is_from_model else "user"


def _has_standard_parts(message: Message) -> bool:
    for part in message.parts:
        if part.type not in _STANDARD_PART_TYPES:
            return False
    return bool(message.parts)


def _parse_provider_item(item: Any) -> Message:
    return parse_message(_decode_item(item))


def _decode_item(item: Any) -> Any:
    return parse_value(str(item, "utf-8"))[0] if type(item) is msgspec.Raw else item


def _join_text(parts: Sequence[MessagePart]) -> str | None:
    """Join the text in `parts`. Return None if it was redacted, or if any of it was not recorded."""
    texts = [part.content for part in parts if part.type == "text"]
    if not texts:
        return ""
    if None in texts:
        return None
    text = serialize_value(texts[0]) if len(texts) == 1 else "\n".join(map(serialize_value, texts))
    return None if is_placeholder(text) else text


def _extract_tool_requests(parts: Sequence[MessagePart]) -> list[ToolRequest]:
    return [
        ToolRequest(_get_call_id(part), part.name, "{}" if part.arguments == "" else part.arguments, part.is_inferred)
        for part in parts
        if part.name and part.type in ("tool_call", "server_tool_call")
    ]


def _read_parallel_requests[Item](
    items: Sequence[Item], end_index: int, parse_item: Callable[[Item], Message]
) -> list[ToolRequest]:
    """Return the calls directly before `end_index`: some formats give each call of a reply a message of its own."""
    requests: list[ToolRequest] = []
    for index in range(end_index - 1, -1, -1):
        message = parse_item(items[index])
        role = message.role or _infer_role(message)
        if role not in _MODEL_ROLES or any(part.type != "tool_call" for part in message.parts):
            break
        requests += reversed(_extract_tool_requests(message.parts))
    for request in requests:
        request.is_inferred = True
    return requests[::-1]


def _merge_request_chunks(requests: list[ToolRequest]) -> list[ToolRequest]:
    """Merge the `requests` that repeat a call id because each chunk of a stream was recorded as a message."""
    chunk_groups: list[list[ToolRequest]] = []
    groups_by_key: dict[object, list[ToolRequest]] = {}
    for request in requests:
        group = groups_by_key.setdefault((request.call_id, request.name), []) if request.call_id else []
        if not group:
            chunk_groups.append(group)
        group.append(request)
    return [request for group in chunk_groups for request in (group if len(group) == 1 else _join_chunks(group))]


def _join_chunks(chunks: list[ToolRequest]) -> list[ToolRequest]:
    """Return one request with the arguments of `chunks`, or `chunks` if they are separate calls that share an id."""
    recorded = [serialize_value(chunk.arguments) for chunk in chunks if chunk.arguments is not None]
    texts = [text for text in recorded if text != "{}"] or recorded
    if all(texts[-1].startswith(text) for text in texts):  # Each chunk repeats the arguments so far.
        arguments = texts[-1] if texts else None
    elif type(parse_value(arguments := "".join(texts))[0]) is not dict:
        return chunks
    return [msgspec.structs.replace(chunks[0], arguments=arguments)]


def _extract_tool_results(parts: Sequence[MessagePart]) -> list[ToolResult]:
    return [
        ToolResult(_get_call_id(part), part.name, _get_result(part))
        for part in parts
        if part.type == "tool_call_response"
    ]


def _get_result(part: MessagePart) -> Any:
    """Return the result in `part`. A recorded null becomes JSON text, because None means "not recorded"."""
    result = part.result if part.response is msgspec.UNSET else part.response
    if result is msgspec.UNSET:
        return None
    return "null" if result is None else result


def _get_call_id(part: MessagePart) -> str | None:
    return str(part.id) if part.id else None
