"""Read Logfire's instrumentations of OpenAI, Anthropic and OpenAI Agents, which name spans by a template."""

from typing import Any

from otel_agent_diff.dialects import genai
from otel_agent_diff.dialects.attributes import get_span_error
from otel_agent_diff.dialects.json_attributes import parse_object
from otel_agent_diff.messages import history
from otel_agent_diff.messages.fields import coerce_string, get_first_attribute
from otel_agent_diff.messages.payloads import read_request, read_response
from otel_agent_diff.messages.providers import Message, parse_message
from otel_agent_diff.observations import AgentInvocation, ModelInput, ModelOutput, ModelTurn, Observation, ToolExecution
from otel_agent_diff.telemetry import Span
from otel_agent_diff.values.parsing import parse_value, serialize_value

_STREAM_END_TEMPLATE = "streaming response from {"
_MODEL_TEMPLATES = (
    *("Responses API", "Chat Completion with {", "Chat completion with {", "Completion with {", "Message with {"),
    _STREAM_END_TEMPLATE,
)
_MODEL_KEYS = ("request_data", "gen_ai.system", "gen_ai.request.model")
_CHOICE_EVENT = '"gen_ai.choice"'


def read_span(span: Span) -> list[Observation] | None:
    """Read `span` according to its message template. Return None for the application's own spans."""
    attributes = span.attributes
    template = coerce_string(attributes.get("logfire.msg_template")) or span.name
    if template.startswith(_MODEL_TEMPLATES) and any(key in attributes for key in _MODEL_KEYS):
        return [_read_turn(span, template)]
    if "gen_ai.system" not in attributes or not (name := coerce_string(attributes.get("name"))):
        return None
    if template == "Function: {name}":
        return [_read_tool_execution(span, name)]
    if template.startswith("Guardrail {name"):
        guardrail = genai.read_guardrail(span, attributes.get("triggered"))
        guardrail.name = name
        return [guardrail]
    if template.startswith("Agent run: {name") and "gen_ai.operation.name" not in attributes:
        # A handoff is the model's `transfer_to_…` call, so the next agent's span must not add a step.
        summary = ModelTurn(span.metadata, error_info=get_span_error(span))
        return [AgentInvocation(span.metadata, name, summary, is_workflow=True)]
    return None


def _read_tool_execution(span: Span, name: str) -> ToolExecution:
    attributes = span.attributes
    execution = genai.read_tool_execution(span)
    execution.name, execution.is_inferred = name, "gen_ai.tool.name" not in attributes
    arguments, result = attributes.get("input"), attributes.get("output")
    if arguments not in (None, "null"):  # Both are null without `trace_include_sensitive_data`.
        execution.arguments = arguments or "{}"
        execution.result = execution.result if result is None else result
    return execution


def _read_turn(span: Span, template: str) -> ModelTurn:
    attributes = span.attributes
    turn = genai.read_turn(span)
    turn.is_stream_end = template.startswith(_STREAM_END_TEMPLATE)
    if turn.input and turn.output:
        return turn
    request, _ = parse_object(attributes.get("request_data"))
    turn.model = turn.model or coerce_string(request.get("model"))
    turn.toolset = turn.toolset or history.read_toolset(request.get("tools"))
    turn.system_prompt = turn.system_prompt or history.read_instructions(request.get("system"))
    output = _read_response(attributes.get("response_data")) or read_response(attributes.get("response"))
    if (events := attributes.get("events")) is not None and _CHOICE_EVENT not in serialize_value(events):
        # Only a span with a response has the reply at the end of its events.
        is_pending = turn.error_info is not None or (request.get("stream") is True and not turn.is_stream_end)
        turn.input, reply = _split_events(events, has_reply=not is_pending)
        output = output or reply
    elif template.startswith("Chat completion") and "input" in attributes:  # OpenAI Agents.
        turn.input = turn.input or read_request(attributes["input"])
        output = output or read_response(attributes.get("output"))
    elif "messages" in request or "prompt" in request:
        turn.input = turn.input or read_request(attributes["request_data"])
    if output and not turn.output:
        turn.output = output
        turn.finish_reason = turn.finish_reason or history.normalize_finish_reason(output.finish_reason)
        # Format 1 took a reply in `events` for history, so it has the last call of each turn but the first.
        is_last_call_known = events is not None and turn.input is not None and not turn.input.is_first_turn
        for tool_request in output.tool_requests[: -1 if is_last_call_known else None]:
            tool_request.is_inferred = True
    return turn


def _split_events(raw_events: Any, has_reply: bool) -> tuple[ModelInput | None, ModelOutput | None]:
    """Split `raw_events` into the input and the reply, which is the trailing run of the model's messages."""
    events, is_truncated = parse_value(raw_events)
    if type(events) is not list:
        return None, None
    replies: list[Message] = []
    while has_reply and not is_truncated and events and (message := _parse_event(events[-1])).role == "assistant":
        replies.append(message)
        events.pop()
    return history.build_input(events, _parse_event, is_truncated), history.build_output(replies[::-1])


def _parse_event(event: Any) -> Message:
    if type(event) is dict and event.get("event.name") == "gen_ai.unknown" and type(event.get("data")) is dict:
        # Logfire keeps the Responses API item that it cannot convert, such as a hosted tool's call.
        message = parse_message(event["data"], "assistant")
        return message if message.role in ("tool", "user") else Message("assistant", message.parts)
    return parse_message(event)


def _read_response(raw: Any) -> ModelOutput | None:
    """Read `response_data`, which holds a message, a completion, or the joined text of a stream."""
    response, _ = parse_object(raw)
    if "message" in response:
        return read_response(raw)
    text = get_first_attribute(response, "combined_chunk_content", "text")
    # The text of a stream omits its tool calls, so an empty one records nothing.
    return history.build_output([parse_message(text, "assistant")]) if text else None
