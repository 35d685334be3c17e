"""Read Strands Agents spans, which follow the GenAI conventions and record tool content in span events."""

from typing import Any

from otel_agent_diff.dialects import genai, openinference
from otel_agent_diff.messages.history import build_input, build_output, read_output, read_toolset
from otel_agent_diff.messages.providers import Message, parse_message, unwrap_result_blocks
from otel_agent_diff.observations import AgentInvocation, ErrorInfo, ModelTurn, Observation, ToolExecution
from otel_agent_diff.telemetry import Span
from otel_agent_diff.values.parsing import parse_value

_INPUT_KEY, _OUTPUT_KEY = "gen_ai.input.messages", "gen_ai.output.messages"
_NESTED_BLOCKS_TEXT = '{"type": "text", "content": [{'


def read_span(span: Span) -> list[Observation] | None:
    """Read `span` by the GenAI conventions, and add a tool's content or an agent's tool definitions."""
    # OpenInference's processor replaces the events with its own attributes.
    is_converted = "input.value" in span.attributes and "openinference.span.kind" in span.attributes
    observations = (openinference.read_span(span) if is_converted else None) or genai.read_span(span)
    for observation in observations or ():
        if type(observation) is ToolExecution:
            _add_tool_content(observation, span)
        elif type(observation) is ModelTurn:
            _add_nested_messages(observation, span)
        elif type(observation) is AgentInvocation and not observation.summary.toolset:
            observation.summary.toolset = read_toolset(span.attributes.get("gen_ai.agent.tools"))
    return observations


def _add_tool_content(execution: ToolExecution, span: Span) -> None:
    for event in span.events:
        arguments = result = None
        if event.name == "gen_ai.tool.message":
            arguments = event.attributes.get("content")
        elif event.name == "gen_ai.choice":
            result = event.attributes.get("message")
        else:
            arguments, result = _read_tool_details(event.attributes.get(_INPUT_KEY), event.attributes.get(_OUTPUT_KEY))
        execution.arguments = arguments if execution.arguments is None else execution.arguments
        execution.result = result if execution.result is None else execution.result
    if execution.result is not None:
        blocks, is_truncated = parse_value(execution.result)
        execution.result = None if is_truncated else unwrap_result_blocks(blocks)
    if "error" in (span.attributes.get("gen_ai.tool.status"), span.attributes.get("tool.status")):
        execution.error_info = execution.error_info or ErrorInfo("raised")


def _read_tool_details(raw_input: Any, raw_output: Any) -> tuple[Any, Any]:
    """Return the arguments and the result in the messages of a tool span's details event."""
    call, response = read_output(raw_input), read_output(raw_output)
    arguments = call.tool_requests[0].arguments if call and call.tool_requests else None
    match arguments:
        case [{"content": content}]:  # Version 1.12 wraps them.
            arguments = content
    has_result = response and response.tool_results and not response.is_truncated
    return arguments, response.tool_results[0].result if response and has_result else None


def _add_nested_messages(turn: ModelTurn, span: Span) -> None:
    """Read the messages of version 1.12, in which one `text` part holds all of a message's Bedrock blocks."""
    for event in span.events:
        for key, raw in event.attributes.items():
            if key not in (_INPUT_KEY, _OUTPUT_KEY) or type(raw) is not str or _NESTED_BLOCKS_TEXT not in raw[:100]:
                continue
            messages, is_truncated = parse_value(raw)
            if type(messages) is not list:
                continue
            if key == _INPUT_KEY:
                turn.input = build_input(messages, _parse_nested_message, is_truncated)
            elif output := build_output(list(map(_parse_nested_message, messages)), is_truncated):
                turn.output = output
                for request in output.tool_requests:
                    request.is_inferred = True


def _parse_nested_message(message: Any) -> Message:
    match message:
        case {"parts": [{"type": "text", "content": list() as blocks}]}:
            return parse_message(message | {"parts": blocks})
    return parse_message(message)
