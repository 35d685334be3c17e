"""Read the body of a model request or response that was recorded in the provider's own format."""

from collections.abc import Mapping
from typing import Any

from otel_agent_diff.messages.fields import coerce_string, get_first_attribute, is_sequence
from otel_agent_diff.messages.history import FAILURE_FINISH_REASONS, build_input, build_output, normalize_finish_reason
from otel_agent_diff.messages.providers import Message, MessagePart, parse_content_block, parse_message
from otel_agent_diff.observations import ModelInput, ModelOutput
from otel_agent_diff.values.parsing import parse_value
from otel_agent_diff.values.placeholders import is_placeholder


def read_request(raw: Any) -> ModelInput | None:
    """Read `raw`, which is a request body, a list of messages or a plain prompt."""
    if raw is None or (type(raw) is str and is_placeholder(raw)):
        return None
    data, is_truncated = parse_value(raw)
    if type(data) is dict:
        data = get_first_attribute(data, "messages", "contents", "input", "prompt")
    if type(data) is str:
        data = [data]
    if type(data) is not list:
        return None
    if len(data) == 1 and type(data[0]) is list:  # LangChain records a batch of one conversation.
        data = data[0]
    return build_input(data, lambda item: parse_message(item, "user"), is_truncated)


def read_response(raw: Any) -> ModelOutput | None:
    """Read `raw`, which is a response body, a list of messages or plain text."""
    if raw is None or (type(raw) is str and is_placeholder(raw)):
        return None
    data, is_truncated = parse_value(raw)
    messages = [parse_message(item, "assistant") for item in _get_response_items(data)]
    if type(data) is dict and data.get("object") == "response" and is_sequence(data.get("output")):
        for message, item in zip(messages, data["output"], strict=False):  # An item may be of an unknown type.
            message.parts = message.parts or [part for part in parse_content_block(item) if part.is_inferred]
    finish_reason = (_get_finish_reason(data) if type(data) is dict else None) or (
        messages[-1].finish_reason if messages else None
    )
    if not any(message.parts for message in messages):
        if normalize_finish_reason(finish_reason) in FAILURE_FINISH_REASONS:  # A blocked response has no content.
            messages = [Message("assistant")]
        else:
            messages = [Message("assistant", [MessagePart("text", raw)])] if type(data) is not dict else []
    if messages and finish_reason:
        messages[-1].finish_reason = finish_reason
    return build_output(messages, is_truncated)


def _get_finish_reason(response: dict[str, Any]) -> str | None:
    match response:
        case {"status": "incomplete", "incomplete_details": {"reason": "content_filter"}}:
            return "content_filter"
        case {"status": "incomplete" | "failed" as status, "output": list()}:
            return str(status)
        case {"promptFeedback": {"blockReason": str()}} | {"prompt_feedback": {"block_reason": str()}}:
            return "content_filter"
    return coerce_string(get_first_attribute(response, "finish_reason", "finishReason", "stop_reason", "stopReason"))


def _get_response_items(data: Any) -> list[Any]:
    """Return the messages in the response `data`. Of several choices, agents continue with the first."""
    if type(data) is dict:
        if is_sequence(choices := get_first_attribute(data, "choices", "candidates", "generations")) and choices:
            return choices[0][:1] if type(choices[0]) is list else [choices[0]]
        data = data.get("output") or data
    if type(data) is not list:
        return [data]
    is_message_list = all(isinstance(item, Mapping) and "text" not in item for item in data)
    return data if is_message_list else [data]
