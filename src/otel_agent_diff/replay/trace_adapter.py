"""Define the form in which a request is compared with a trace, and reduce a client's request to it.

A trace holds the system prompt and the messages after the last assistant message. Both sides become a Chat Completions
request with only those, so the engine matches, renames and calibrates them as it does any other request.
"""

from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any

from otel_agent_diff.protocols.documents import encode_json, format_value
from otel_agent_diff.protocols.model import Message, ProtocolName, Request, ToolCall
from otel_agent_diff.protocols.registry import parse_conversation, split_request
from otel_agent_diff.recordings import json_values
from otel_agent_diff.recordings.model import Event, Recording
from otel_agent_diff.values.parsing import parse_embedded, parse_value
from otel_agent_diff.values.results import unwrap_result

TRACE_ENDPOINT = "POST /trace"
# The name of the tool call that delivers a structured output. A trace lacks the real name, so the client supplies it.
OUTPUT_TOOL_NAME = "final_result"
# The only parameter of an event whose content the trace lacks. Its value says what is missing.
MISSING_CONTENT_KEY = "$missing"

# Gemini accepts only an object as a result, so its clients wrap any other value. The last is the GenAI conventions'.
_WRAPPER_KEYS = ({"return_value"}, {"output"}, {"value"})
_BLOCK_KEYS = ("content", "parts", "system", "systemInstruction", "system_instruction")


def is_trace_recording(recording: Recording) -> bool:
    """Return whether `recording` was built from a trace. It may have been saved since."""
    return any(event.request.endpoint == TRACE_ENDPOINT for event in recording.events)


def get_missing_content(event: Event) -> str | None:
    """Return what the trace lacks of `event`, if anything."""
    parameters = event.request.parameters
    return parameters.get(MISSING_CONTENT_KEY) if isinstance(parameters, dict) else None


def build_trace_request(
    prompt: str, user_text: str, results: Sequence[Message], calls: Sequence[ToolCall], task_path: str = ""
) -> Request:
    """Build the compared form of a model request. `results` answer `calls`, and are sorted into their order."""
    indexes = {call.call_id: index for index, call in enumerate(calls) if call.call_id}
    messages = [{"role": "system", "content": _normalize_text(prompt)}] if prompt else []
    indexed_results = [(indexes.get(result.call_id or "", index), result) for index, result in enumerate(results)]
    for index, result in sorted(indexed_results, key=lambda item: item[0]):
        name = result.tool_name or (calls[index].name if index < len(calls) else "")
        messages.append({"role": "tool", "name": name, "content": _format_data(parse_result(result.result))})
    if user_text:
        messages.append({"role": "user", "content": _normalize_text(user_text)})
    body = encode_json({"messages": messages}).encode()
    return Request(endpoint=TRACE_ENDPOINT, protocol="chat", body=body, task_path=task_path)


def split_conversation(
    protocol: ProtocolName, request: Request, calls_by_id: Mapping[str, list[ToolCall]]
) -> tuple[str, str, list[Message], list[ToolCall]]:
    """Return the first four arguments of `build_trace_request` for a client's `request`.

    `calls_by_id` has the calls of each reply, for a request that omits them, as with `previous_response_id`.
    """
    parameters, raw_messages = split_request(request)
    messages = [_separate_blocks(json_values.decode_json(message)) for message in raw_messages]
    conversation = parse_conversation(protocol, _separate_blocks(parameters), messages)
    prompts = [message.text for message in takewhile(lambda message: message.role == "system", conversation)]
    new_messages = list(takewhile(lambda message: message.role != "assistant", reversed(conversation)))[::-1]
    history = conversation[: len(conversation) - len(new_messages)]
    reply = list(takewhile(lambda message: message.role == "assistant", reversed(history)))[::-1]
    results = [message for message in new_messages if message.role == "tool"]
    calls = [call for message in reply for call in message.tool_calls]
    if results and not calls:
        calls = calls_by_id.get(results[0].call_id or "", [])
    user_texts = [message.text for message in new_messages if message.role == "user"]
    return "\n".join(filter(None, prompts)), "\n".join(filter(None, user_texts)), results, calls


def parse_result(raw: Any) -> Any:
    """Return the data in a tool's result, which may be JSON or a Python repr, inside a framework's envelopes."""
    data, is_truncated = parse_value(raw)
    if is_truncated:  # The parser completes truncated JSON, which must not equal the complete value.
        return raw
    data = unwrap_result(data)[0]
    while type(data) is dict and data.keys() in _WRAPPER_KEYS:
        (data,) = data.values()
    return parse_embedded(data) if type(data) is str else data


def _normalize_text(text: str) -> str:
    return _format_data(parse_embedded(text))


def _format_data(data: Any) -> str:
    return format_value(_normalize_data(data))


def _normalize_data(data: Any) -> Any:
    """Sort the keys in `data`, and write 49.0 as 49, as JavaScript does."""
    if type(data) is dict:
        return {key: _normalize_data(data[key]) for key in sorted(data, key=str)}
    if type(data) is list:
        return list(map(_normalize_data, data))
    return int(data) if type(data) is float and data.is_integer() else data


def _separate_blocks(value: Any) -> Any:
    """Put a newline between the text blocks of a message, as the reader of traces does."""
    if type(value) is dict:
        return value | {key: _separate_blocks(value[key]) for key in _BLOCK_KEYS if key in value}
    if type(value) is not list:
        return value
    indexes = [index for index, block in enumerate(value) if type(block) is dict and type(block.get("text")) is str]
    blocks = list(value)
    for index in indexes[1:]:
        blocks[index] = blocks[index] | {"text": "\n" + blocks[index]["text"]}
    return blocks
