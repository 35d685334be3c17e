"""Convert a message in a provider's or framework's format to the format of the GenAI semantic conventions.

The supported formats are OpenAI (Chat Completions and Responses), Anthropic, Bedrock, Gemini, the Vercel AI SDK and
LangChain. Their keys do not conflict, so one parser reads them all without detecting the format.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from otel_agent_diff.messages.fields import coerce_string, get_first_attribute, is_mapping, is_sequence
from otel_agent_diff.values.parsing import parse_value, serialize_value


class MessagePart(msgspec.Struct, gc=False):
    """One part of a message. The field names are the JSON keys of the semantic conventions."""

    type: str | None = None
    content: Any = None
    id: str | int | None = None
    name: str | None = None
    arguments: Any = None
    response: Any = msgspec.UNSET
    result: Any = msgspec.UNSET  # Pydantic AI's key for `response`.
    is_inferred: bool = False  # Not a key of the conventions. See `Step.inferred`.


class Message(msgspec.Struct, gc=False):
    """One chat message. The field names are the JSON keys of the semantic conventions."""

    role: str | None = None
    parts: Sequence[MessagePart] = ()
    finish_reason: str | None = None


APPROVAL_REQUEST = "tool_approval_request"

_ROLE_ALIASES = {
    "human": "user",
    "ai": "assistant",
    "AIMessageChunk": "assistant",
    "model": "assistant",
    "function": "tool",
    "reasoning": "assistant",
    "tool-call": "assistant",
    "tool-response": "tool",
}
_TEXT_TYPES = ("text", "input_text", "output_text", "transcription")
_FUNCTION_CALL_TYPES = ("tool_call", "tool-call", "tool_use", "function_call", "function")
# Providers keep adding built-in tools, so their calls and results are recognized by the suffix of the type.
_CALL_TYPE_SUFFIXES = ("_call", "-call", "tool_use", "_approval_request")
_RESULT_TYPE_SUFFIXES = (
    *("_call_output", "_call_response", "_call_result", "_approval_response"),
    *("tool_result", "tool-result", "tool-return", "tool_search_output"),
)
# Bedrock and Gemini blocks have no type field: their only key is the type.
_CALL_KEYS = ("toolUse", "function_call", "functionCall")
_RESULT_KEYS = ("toolResult", "function_response", "functionResponse")
_CODE_KEYS = ("executable_code", "executableCode")
_CODE_RESULT_KEYS = ("code_execution_result", "codeExecutionResult")
_CALL_ID_KEYS = ("call_id", "callId", "toolCallId", "toolUseId", "tool_use_id", "tool_call_id", "id")
_ARGUMENT_KEYS = ("arguments", "args", "input", "server_tool_call")
_OUTPUT_KEYS = ("response", "output", "outputs", "result", "results", "server_tool_call_response")
_ENVELOPE_KEYS = frozenset({"type", "status", "index", "signature", *_CALL_ID_KEYS})
# Every other field of a built-in tool's call is an argument.
_NON_ARGUMENT_KEYS = frozenset(
    {"type", "status", "error", "index", "container_id", "pending_safety_checks", *_CALL_ID_KEYS, *_OUTPUT_KEYS}
)
_SERVER_ARGUMENT = "$server"
# A part whose type has one of these words is something that the model said, saw or thought, rather than an action.
_PASSIVE_TYPE_PATTERN = (
    r"reason|think|thought|text|refusal|summary|compact|citation|annotation|source|image|audio|video|media|blob|binary"
    r"|transcript|signature|cache|usage|metadata|list_tools|guard|step.(?:start|finish)|(?:result|response|output)s?$"
    r"|^(?:(?:input|output)_)?(?:file|uri|url|document|data|json|message)(?:[_-](?:url|data|id))?$|delta|chunk"
)
_TYPE_NAME_PATTERN = r"[A-Za-z_][A-Za-z_.-]{0,60}\d{0,8}"


def parse_message(data: Any, default_role: str | None = None) -> Message:
    """Parse `data` as a message in any supported format. Use `default_role` if it has no role."""
    if not is_mapping(data):
        return Message(default_role, _parse_content(data))
    finish_reason = coerce_string(get_first_attribute(data, "finish_reason", "finishReason", "stop_reason"))
    for wrapper_key in ("message", "kwargs", "data", "content"):
        if wrapper_key in data and is_mapping(inner := data[wrapper_key]):
            is_wrapper = wrapper_key != "content" or ("parts" in inner and default_role != "tool")
            data = inner if is_wrapper else data
    item_type = coerce_string(data.get("type"))
    role = coerce_string(data.get("role")) or (None if item_type == "message" else item_type) or default_role or ""
    role = _ROLE_ALIASES.get(role, role)
    if item_type and _is_standalone_tool_item(item_type, data):
        return Message("tool" if _is_result_type(item_type) else "assistant", parse_content_block(data), finish_reason)
    content = get_first_attribute(data, "parts", "content")
    parts = [] if role == "tool" and "tool_call_id" in data else _parse_content(content)
    if role == "tool" and not any(part.type == "tool_call_response" for part in parts):
        return Message(role, [_parse_tool_result(data)])
    tool_calls = data.get("tool_calls")
    if tool_calls and is_sequence(tool_calls):  # LangChain lists a call here even if a content block also holds it.
        call_parts = [_parse_function_call(call) for call in tool_calls if is_mapping(call)]
        call_ids = {part.id for part in call_parts if part.id}
        parts = [part for part in parts if part.type != "tool_call" and part.id not in call_ids] + call_parts
    elif is_mapping(data.get("function_call")):
        parts.append(_parse_function_call(data["function_call"]))
    elif (extra_fields := data.get("additional_kwargs")) and not any(part.type == "tool_call" for part in parts):
        parts += _parse_additional_calls(extra_fields)
    return Message(role, parts, finish_reason)


def parse_content_block(block: Any) -> list[MessagePart]:
    """Parse one content block. A call that the provider executed may include its result, and then gives two parts."""
    if not is_mapping(block):
        return [MessagePart("text", block)]
    block_type = coerce_string(block.get("type")) or ""
    if block_type == "_OTHER" and (original_type := coerce_string(block.get("type_original"))):
        parts = parse_content_block(
            {key: block[key] for key in block if key != "type_original"} | {"type": original_type}
        )
        for part in parts:
            part.is_inferred = not _is_call_block(block_type, block)
        return parts
    if block_type in _TEXT_TYPES or (not block_type and block.get("text") is not None and not block.get("thought")):
        return [MessagePart("text", get_first_attribute(block, "text", "content"))]
    if block_type in _FUNCTION_CALL_TYPES:
        return [_parse_function_call(block)]
    if block_type == "tool_approval_response" and "approved" in block:  # The Vercel AI SDK's has no call id.
        return [MessagePart("tool_call_response", name=APPROVAL_REQUEST, response={"approved": block["approved"]})]
    if _is_result_type(block_type):
        return [_parse_tool_result(block)]
    if _is_call_block(block_type, block):
        return _parse_server_tool_call(block_type, block)
    if is_mapping(call := get_first_attribute(block, *_CALL_KEYS)):
        return [_parse_function_call(call)]
    if is_mapping(result := get_first_attribute(block, *_RESULT_KEYS)):
        return [_parse_tool_result(result)]
    if is_mapping(code := get_first_attribute(block, *_CODE_KEYS)):
        return _parse_server_tool_call("code_execution", code)
    if is_mapping(result := get_first_attribute(block, *_CODE_RESULT_KEYS)):
        is_error = result.get("outcome") not in (None, "OUTCOME_OK")
        return [
            _parse_tool_result({"name": "code_execution", "output": result.get("output", ""), "is_error": is_error})
        ]
    return [_parse_unknown_block(block_type, block)]


def unwrap_result_blocks(content: Any) -> Any:
    """Return the text or JSON of a Bedrock tool result that has one block. Return any other `content` unchanged."""
    if is_sequence(content) and len(content) == 1 and is_mapping(block := content[0]) and len(block) == 1:
        return block.get("text", block.get("json", content))
    return content


def _parse_content(content: Any) -> list[MessagePart]:
    if type(content) is str:
        return [MessagePart("text", content)]
    return [part for block in content for part in parse_content_block(block)] if is_sequence(content) else []


def _parse_additional_calls(extra_fields: Any) -> list[MessagePart]:
    """Parse the calls in LangChain's `additional_kwargs`, which keeps them in the provider's format."""
    if not is_mapping(extra_fields):
        return []
    calls = extra_fields.get("tool_calls") or [extra_fields.get("function_call")]
    parts = [_parse_function_call(call) for call in calls if is_mapping(call)] if is_sequence(calls) else []
    return [msgspec.structs.replace(part, is_inferred=True) for part in parts]


def _is_standalone_tool_item(item_type: str, item: Mapping[str, Any]) -> bool:
    """Return whether `item` is a tool call or result that OpenAI's Responses API lists among the messages.

    Structured output may also have a type such as `phone_call`, so a call id or a tool type is required.
    """
    is_tool_type = "tool" in item_type or item_type.startswith("function_call")
    return (
        (_is_result_type(item_type) or _is_call_block(item_type, item))
        and (is_tool_type or get_first_attribute(item, *_CALL_ID_KEYS) is not None)
        and get_first_attribute(item, "parts", "tool_calls") is None
    )


def _is_result_type(block_type: str) -> bool:
    return block_type.endswith(_RESULT_TYPE_SUFFIXES)


def _is_call_block(block_type: str, block: Mapping[str, Any]) -> bool:
    return block_type.endswith(_CALL_TYPE_SUFFIXES) or (
        "name" in block and get_first_attribute(block, *_ARGUMENT_KEYS) is not None
    )


def _parse_function_call(call: Mapping[str, Any]) -> MessagePart:
    function = inner if is_mapping(inner := get_first_attribute(call, "function", "custom")) else call
    arguments = get_first_attribute(function, *_ARGUMENT_KEYS)
    if type(arguments) is str and call.get("type") in ("custom", "custom_tool_call"):
        arguments = serialize_value([arguments])[1:-1]  # The input is free text: quote it, so that "42" stays a string.
    return MessagePart(
        "tool_call",
        id=coerce_string(get_first_attribute(call, *_CALL_ID_KEYS)),
        name=coerce_string(get_first_attribute(function, "name", "toolName")),
        arguments=arguments,
    )


def _parse_server_tool_call(block_type: str, block: Mapping[str, Any]) -> list[MessagePart]:
    """Parse a call of a built-in, custom or MCP tool, or of an unknown `block_type`, and its result if present."""
    call = _parse_function_call(block)
    call.type = "server_tool_call"
    if block_type.endswith("_approval_request"):  # The call itself is a later block, if it is approved.
        call.name, call.arguments = block_type, _extract_builtin_arguments(block)
    elif call.arguments is None and "tool" not in block_type and "mcp" not in block_type:  # The type names the tool.
        call.name, call.arguments = block_type.removesuffix("_call"), _extract_builtin_arguments(block)
    elif not call.name:
        call.name = block_type.removesuffix("_call")
    elif server := get_first_attribute(block, "server_label", "server_name"):
        arguments, is_truncated = parse_value(call.arguments)
        if type(arguments) is dict and not is_truncated:  # The same tool on another server is a different call.
            call.arguments = arguments | {_SERVER_ARGUMENT: server}
    # A call that the client must execute has a `call_id`. Its status only means that the model has generated it.
    is_client_call = get_first_attribute(block, "call_id", "callId") is not None
    is_finished = block.get("status") in ("completed", "failed") and not is_client_call
    if is_finished or block.get("error") or get_first_attribute(block, *_OUTPUT_KEYS) is not None:
        return [call, _parse_tool_result(block)]
    return [call]


def _parse_unknown_block(block_type: str, block: Mapping[str, Any]) -> MessagePart:
    """Parse a block of an unknown type as a call, because it may be an action and must then be compared."""
    if not block_type or re.search(_PASSIVE_TYPE_PATTERN, block_type.lower()):
        return MessagePart()
    payload = {key: value for key, value in block.items() if key not in _ENVELOPE_KEYS and value is not None}
    if not payload:
        return MessagePart()
    if not re.fullmatch(_TYPE_NAME_PATTERN, block_type):  # A name is stored in plain text.
        block_type, payload = "part", payload | {"type": block_type}
    return MessagePart("server_tool_call", name=block_type, arguments=payload, is_inferred=True)


def _extract_builtin_arguments(block: Mapping[str, Any]) -> dict[str, Any] | None:
    arguments = {key: value for key, value in block.items() if key not in _NON_ARGUMENT_KEYS and value is not None}
    if is_mapping(action := arguments.get("action")):  # `action.sources` holds a web search's results.
        arguments["action"] = {key: value for key, value in action.items() if key != "sources"}
    return arguments or None


def _parse_tool_result(block: Mapping[str, Any]) -> MessagePart:
    result = get_first_attribute(block, *_OUTPUT_KEYS, "content", "approve")
    if "toolUseId" in block:
        result = unwrap_result_blocks(result)
    error = block.get("error")
    if block.get("is_error") is True or block.get("status") in ("error", "failed") or error:
        result = {"type": "value", "content": error if result is None else result, "is_error": True}
    elif is_mapping(result) and result.get("type") in ("error-text", "error-json"):
        result = {"type": "value", "content": result.get("value"), "is_error": True}
    elif is_mapping(result) and str(result.get("type")).endswith("_tool_result_error"):
        result = {"type": "value", "content": result, "is_error": True}
    id_keys = ("approval_request_id",) if "approve" in block else _CALL_ID_KEYS
    return MessagePart(
        "tool_call_response",
        id=coerce_string(get_first_attribute(block, *id_keys)),
        name=coerce_string(get_first_attribute(block, "name", "toolName")),
        response=msgspec.UNSET if result is None else result,
    )
