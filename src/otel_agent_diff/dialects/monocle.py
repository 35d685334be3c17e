"""Read Monocle's spans, which describe their subject in numbered entities and record content in span events."""

from collections.abc import Mapping
from typing import Any

from otel_agent_diff.dialects import genai
from otel_agent_diff.dialects.attributes import coerce_int, get_span_error
from otel_agent_diff.dialects.json_attributes import build_invocation, build_retrieval, list_objects, parse_object
from otel_agent_diff.dialects.tool_calls import unwrap_tool_result
from otel_agent_diff.messages.fields import coerce_string, get_first_attribute
from otel_agent_diff.messages.history import build_input, build_output, normalize_finish_reason
from otel_agent_diff.messages.providers import Message, MessagePart, parse_message
from otel_agent_diff.observations import ModelInput, ModelOutput, ModelTurn, Observation, ToolExecution
from otel_agent_diff.telemetry import Span
from otel_agent_diff.values.parsing import parse_value

_REPLY_ROLES = frozenset({"assistant", "model", "ai", "tools"})


def read_span(span: Span) -> list[Observation] | None:
    """Read `span` according to its span type. A delegation is shown by the invocation that it encloses."""
    match span.attributes.get("span.type"):
        case "inference" | "inference.framework":
            return [_read_turn(span)]
        case "agentic.tool.invocation" | "agentic.mcp.invocation":
            return [_read_tool_execution(span)]
        case "agentic.invocation":
            return [build_invocation(span, coerce_string(span.attributes.get("entity.1.name")))]
        case "agentic.request" | "agentic.turn":
            return [build_invocation(span, is_workflow=True)]
        case "retrieval":
            query = _get_input(span)
            return [build_retrieval(span, None if query is None else {"query": query}, _get_output(span))]
    return None


def _get_event_attributes(span: Span, event_name: str) -> Mapping[str, Any]:
    return {key: value for event in span.events if event.name == event_name for key, value in event.attributes.items()}


def _get_input(span: Span) -> Any:
    return _get_event_attributes(span, "data.input").get("input")


def _get_output(span: Span) -> Any:
    return get_first_attribute(_get_event_attributes(span, "data.output"), "response", "output")


def _read_tool_execution(span: Span) -> ToolExecution:
    execution = ToolExecution(
        span.metadata,
        kind="tool",
        name=coerce_string(span.attributes.get("entity.1.name")) or "tool",
        arguments=_get_input(span),
        result=_get_output(span),
        error_info=get_span_error(span),
        may_lack_argument_name=True,
    )
    call, is_truncated = parse_object(execution.arguments)
    if call.get("name") == execution.name and "args" in call:  # LangChain's `ToolCall`.
        execution.call_id = None if is_truncated else coerce_string(call.get("id"))
        execution.arguments = None if is_truncated else call["args"]
    unwrap_tool_result(execution)
    return execution


def _read_turn(span: Span) -> ModelTurn:
    metadata, error_info = _get_event_attributes(span, "metadata"), get_span_error(span)
    return ModelTurn(
        span.metadata,
        model=coerce_string(span.attributes.get("entity.2.name")),
        input=_read_messages(_get_input(span)),
        output=None if error_info else _read_reply(_get_output(span)),  # After an error, it is the error's message.
        finish_reason=normalize_finish_reason(metadata.get("finish_reason")),
        usage=genai.build_usage(
            input_tokens=coerce_int(get_first_attribute(metadata, "prompt_tokens", "input_tokens")),
            output_tokens=coerce_int(get_first_attribute(metadata, "completion_tokens", "output_tokens")),
            cached_tokens=None,
        ),
        error_info=error_info,
    )


def _read_messages(raw: Any) -> ModelInput | None:
    items, is_truncated = parse_value(raw)
    return build_input(items, _parse_history_item, is_truncated) if type(items) is list and items else None


def _parse_history_item(item: Any) -> Message:
    """Parse `{role: content}`. Only text is read, because Monocle omits most calls and results from the history."""
    message, _ = parse_object(item)
    if len(message) != 1:
        return Message("user", [MessagePart("text", item)])
    ((role, content),) = message.items()
    return Message(parse_message({"role": role}).role, [MessagePart("text", content)] if type(content) is str else [])


def _read_reply(raw: Any) -> ModelOutput | None:
    if not raw:
        return None
    reply, is_truncated = parse_object(raw)
    content = next(iter(reply.values())) if len(reply) == 1 and reply.keys() <= _REPLY_ROLES else raw
    calls = [
        MessagePart(
            "tool_call",
            id=coerce_string(call.get("tool_id")),
            name=coerce_string(call["tool_name"]),
            arguments=call.get("tool_arguments"),
        )
        for call in list_objects(content)
        # A tool definition is written in the same form, without an id and arguments.
        if "tool_name" in call and (call.get("tool_id") or call.get("tool_arguments"))
    ]
    parts = calls or parse_message({"content": content}).parts
    return build_output([Message("assistant", parts)], is_truncated) if any(part.type for part in parts) else None
