"""Read the decoded parameters and messages of a request in any protocol."""

from collections.abc import Sequence
from typing import Any

import msgspec

from otel_agent_diff.protocols.documents import ensure_object, get_object, get_string, join_text, list_objects
from otel_agent_diff.protocols.model import JsonPath, Message, ProtocolName, RequestPart, Role
from otel_agent_diff.protocols.wire_formats import WIRE_FORMATS

_ROLE_PARTS: dict[Role, RequestPart] = {
    "system": "prompt",
    "user": "user_message",
    "assistant": "history",
    "tool": "tool_result",
}
_NESTED_TOOL_KEYS = ("functionDeclarations", "function_declarations", "tools")  # The last is a Responses namespace.


def parse_message(protocol: ProtocolName | None, message: Any) -> list[Message]:
    """Return the tool results in `message`, and then its other content."""
    if protocol is None or type(message) is not dict:
        return [Message(role="user", text=join_text(message))]
    return WIRE_FORMATS[protocol].parse_message(message)


def parse_conversation(protocol: ProtocolName, parameters: Any, messages: Sequence[Any]) -> list[Message]:
    """Return the system prompt and all `messages`. A result has the `tool_name` of the earlier call with its id."""
    wire_format = WIRE_FORMATS[protocol]
    fields = ensure_object(parameters)
    conversation = []
    for key in wire_format.PROMPT_KEYS:
        if text := join_text(fields.get(key)) or parse_message(protocol, fields.get(key))[-1].text:
            conversation.append(Message(role="system", text=text))
    single_message = fields.get(wire_format.MESSAGES_KEY)
    tool_names: dict[str | None, str] = {}
    for raw_message in [single_message] if single_message else messages:
        for message in parse_message(protocol, raw_message):
            tool_names |= {call.call_id: call.name for call in message.tool_calls if call.call_id}
            tool_name = message.tool_name or tool_names.get(message.call_id)
            conversation.append(msgspec.structs.replace(message, tool_name=tool_name))
    return conversation


def list_call_ids(protocol: ProtocolName | None, message: Any) -> list[str]:
    """Return the ids of the tool results and the tool calls in `message`."""
    return [
        call_id
        for parsed in parse_message(protocol, message)
        for call_id in (parsed.call_id, *(call.call_id for call in parsed.tool_calls))
        if call_id
    ]


def list_tool_names(protocol: ProtocolName, parameters: Any) -> list[str]:
    """Return the names of the tools that `parameters` define."""
    tools = [tool for key in WIRE_FORMATS[protocol].TOOL_KEYS for tool in list_objects(parameters, key)]
    return [name for tool in tools for definition in _list_definitions(tool) if (name := _get_tool_name(definition))]


def classify_parameter(
    protocol: ProtocolName | None, parameters: Any, path: JsonPath
) -> tuple[RequestPart, str | None]:
    """Return the part of a request that `path` selects in `parameters`, and the tool that it belongs to."""
    if protocol is None:
        return "arguments", None
    wire_format, key = WIRE_FORMATS[protocol], path[0] if path else None
    if key in wire_format.TOOL_KEYS:
        tool = _get_value(parameters, path[:2])
        if len(path) > 2 and path[2] in _NESTED_TOOL_KEYS:
            tool = _get_value(parameters, path[:4])
        return "tool_definition", _get_tool_name(tool)
    if key in wire_format.PROMPT_KEYS:
        return "prompt", None
    return "user_message" if key == wire_format.MESSAGES_KEY else "parameters", None


def classify_message(
    protocol: ProtocolName | None, messages: Sequence[Any], path: JsonPath
) -> tuple[RequestPart, str | None]:
    """Return the part of a request that `path` selects in `messages`, and the tool that it belongs to."""
    index = path[0] if path else None
    if protocol is None or type(index) is not int or index >= len(messages):
        return "history", None
    message = messages[index]
    has_blocks = protocol in ("anthropic", "gemini")
    if len(path) > 2 and (path[1] == "tool_calls" or has_blocks) and type(path[2]) is int:
        block = _get_value(message, path[1:3])
        if block is not None:
            message = {"role": message.get("role"), path[1]: [block]}
    parsed = parse_message(protocol, message)[0]
    if parsed.role != "tool":
        is_call = len(parsed.tool_calls) == 1 and (has_blocks or path[1:2] != ("content",))
        return _ROLE_PARTS[parsed.role], parsed.tool_calls[0].name if is_call else None
    calls = (
        call
        for earlier_index in range(index - 1, -1, -1)
        for earlier in parse_message(protocol, messages[earlier_index])
        for call in earlier.tool_calls
    )
    return "tool_result", parsed.tool_name or next(
        (call.name for call in calls if call.call_id == parsed.call_id), None
    )


def _list_definitions(tool: Any) -> list[Any]:
    return [definition for key in _NESTED_TOOL_KEYS for definition in list_objects(tool, key)] or [tool]


def _get_tool_name(tool: Any) -> str | None:
    definition = get_object(tool, "function") or get_object(tool, "custom") or tool
    return get_string(definition, "name") or get_string(tool, "type")


def _get_value(value: Any, path: JsonPath) -> Any:
    try:
        for key in path:
            value = value[key]
    except (LookupError, TypeError):
        return None
    return value
