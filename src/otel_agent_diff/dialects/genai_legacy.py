"""Read messages as the GenAI conventions recorded them before 1.37: span events, log events and prompt attributes."""

from collections.abc import Mapping
from typing import Any

from otel_agent_diff.messages.fields import coerce_string, get_first_attribute
from otel_agent_diff.messages.flattened import FlattenedFields, group_by_index, read_flattened_messages
from otel_agent_diff.messages.history import build_input, build_output, normalize_finish_reason
from otel_agent_diff.messages.payloads import read_request, read_response
from otel_agent_diff.messages.providers import Message, parse_message
from otel_agent_diff.observations import LoggedTurn, ModelTurn
from otel_agent_diff.telemetry import LogRecord, Span, SpanEvent
from otel_agent_diff.values.parsing import parse_embedded, parse_value

_CHOICE_EVENT = "gen_ai.choice"
_MESSAGE_KEYS = frozenset({"role", "content", "tool_calls"})

EVENT_ROLES = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")} | {
    _CHOICE_EVENT: "assistant"
}


def add_messages(turn: ModelTurn, span: Span, attributes: Mapping[str, Any]) -> None:
    """Set the input, output and finish reason of `turn` from the events of `span`, or else from `attributes`."""
    events = [event for event in span.events or _read_embedded_events(attributes) if event.name in EVENT_ROLES]
    if events:
        input_events = [event for event in events if event.name != _CHOICE_EVENT]
        turn.input = build_input(input_events, _parse_event, peek_role=_peek_event_role) if input_events else None
        turn.output = build_output([_parse_event(event) for event in events if event.name == _CHOICE_EVENT][:1])
    elif "gen_ai.prompt" in attributes or "gen_ai.completion" in attributes:
        turn.input = read_request(attributes.get("gen_ai.prompt"))
        turn.output = read_response(attributes.get("gen_ai.completion"))
    else:
        turn.input, turn.output = read_flattened_messages(
            span, "gen_ai.prompt.", "gen_ai.completion.", "role", _parse_fields
        )
    turn.finish_reason = turn.finish_reason or normalize_finish_reason(turn.output and turn.output.finish_reason)


def read_message_log(record: LogRecord, event_name: str) -> LoggedTurn:
    """Read the single message in `record`. `event_name` must be a key of `EVENT_ROLES`."""
    body = record.attributes if record.body is None else record.body
    message = parse_message(parse_value(body)[0] if type(body) is str else body, EVENT_ROLES[event_name])
    turn = ModelTurn(record.metadata)
    if event_name == _CHOICE_EVENT:
        turn.output, turn.finish_reason = build_output([message]), normalize_finish_reason(message.finish_reason)
    else:
        turn.input = build_input([message], lambda item: item)
    return LoggedTurn(turn, is_single_message=True)


def _read_embedded_events(attributes: Mapping[str, Any]) -> list[SpanEvent]:
    """Read the `events` attribute, in which Pydantic AI's format 1 stores all message events."""
    events, is_truncated = parse_value(attributes["events"]) if "events" in attributes else (None, False)
    if is_truncated or type(events) is not list:
        return []
    return [SpanEvent(coerce_string(event.get("event.name")) or "", event) for event in events if type(event) is dict]


def _peek_event_role(event: SpanEvent) -> object:
    has_body = "gen_ai.event.content" in event.attributes
    return None if has_body else event.attributes.get("role") or EVENT_ROLES[event.name]


def _parse_event(event: SpanEvent) -> Message:
    """Parse the message in `event`. Event attributes cannot be nested, so nested values are JSON text."""
    role = EVENT_ROLES[event.name]
    if (body := event.attributes.get("gen_ai.event.content")) is not None:
        return parse_message(parse_value(body)[0], role)
    fields = dict(event.attributes)
    for key in ("content", "message", "tool_calls"):
        if type(text := fields.get(key)) is str and text[:1] in ("[", "{"):
            data, is_truncated = parse_value(text)
            is_block_list = type(data) is list and all(type(block) is dict for block in data)
            is_message = key == "message" and type(data) is dict and not _MESSAGE_KEYS.isdisjoint(data)
            if is_truncated or is_block_list or is_message:
                fields[key] = None if is_truncated else data
    if not isinstance(fields.get("message"), Mapping):
        fields["content"] = get_first_attribute(fields, "content", "message")
    return parse_message(fields, role)


def _parse_fields(fields: FlattenedFields) -> Message:
    calls = group_by_index(fields, "tool_calls.") or group_by_index(fields, "message.tool_calls.")
    fields["tool_calls"] = [{key.removeprefix("function."): call[key] for key in call} for call in calls.values()]
    if "function_call.name" in fields:
        fields["function_call"] = {key: fields.get(f"function_call.{key}") for key in ("name", "arguments")}
    if type(content := fields.get("content")) is str and content.startswith(('[{"type"', '[{"text"')):
        fields["content"] = content if fields.get("role") == "tool" else parse_embedded(content)
    return parse_message(fields)
