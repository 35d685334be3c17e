"""Read the log records into which AgentCore's OpenTelemetry distribution moves the messages of a Strands span."""

from itertools import takewhile
from typing import Any

from otel_agent_diff.dialects.json_attributes import coerce_dict, list_objects
from otel_agent_diff.messages.history import build_input, build_output, normalize_finish_reason
from otel_agent_diff.messages.providers import Message, parse_message
from otel_agent_diff.observations import LoggedTurn, ModelTurn, Observation
from otel_agent_diff.telemetry import LogRecord
from otel_agent_diff.values.parsing import parse_value


def read_log(record: LogRecord) -> list[Observation] | None:
    """Read the messages in `record`, or return None if it has none.

    The record does not show the kind of its span. As single messages, they are used only if it is a model span.
    """
    body = coerce_dict(record.body)
    inputs, outputs = (list_objects(coerce_dict(body.get(key)).get("messages")) for key in ("input", "output"))
    if not inputs and not outputs:
        return None
    # The model's earlier messages are listed among the outputs. Only its reply has a finish reason.
    replies = [content for message in outputs if "finish_reason" in (content := coerce_dict(message.get("content")))]
    if not replies:
        return []
    # Results that precede the last user message belong to earlier runs.
    results = list(takewhile(lambda message: message.get("role") == "tool", reversed(inputs)))[::-1]
    model_input = build_input(results or inputs[-1:], _parse_input_message)
    model_input.is_first_turn = not results and len(outputs) == 1
    blocks, is_truncated = parse_value(replies[-1].get("message", []))
    reply = ModelTurn(
        record.metadata,
        output=build_output([parse_message(blocks, "assistant")], is_truncated),
        finish_reason=normalize_finish_reason(replies[-1]["finish_reason"]),
    )
    return [LoggedTurn(turn, is_single_message=True) for turn in (ModelTurn(record.metadata, input=model_input), reply)]


def _parse_input_message(message: dict[str, Any]) -> Message:
    blocks, is_truncated = parse_value(coerce_dict(message.get("content")).get("content", []))
    return parse_message([] if is_truncated else blocks, "user")
