"""Read Laminar's tool spans, and its model spans that do not follow the GenAI conventions."""

from otel_agent_diff.dialects import genai
from otel_agent_diff.dialects.json_attributes import parse_object
from otel_agent_diff.dialects.tool_calls import unwrap_tool_result
from otel_agent_diff.messages.history import normalize_finish_reason
from otel_agent_diff.messages.payloads import read_request, read_response
from otel_agent_diff.observations import ErrorInfo, ModelTurn, Observation, ToolExecution
from otel_agent_diff.telemetry import Span

_INPUT = "lmnr.span.input"
_OUTPUT = "lmnr.span.output"


def read_span(span: Span) -> list[Observation] | None:
    """Read `span` according to its Laminar span type."""
    span_type = span.attributes.get("lmnr.span.type")
    if span_type == "TOOL":
        return [_read_tool_execution(span)]
    if span_type == "LLM" and "gen_ai.operation.name" not in span.attributes:
        return [_read_turn(span)]
    return None


def _read_turn(span: Span) -> ModelTurn:
    turn = genai.read_turn(span)
    turn.input = turn.input or read_request(span.attributes.get(_INPUT))
    turn.output = turn.output or read_response(span.attributes.get(_OUTPUT))
    turn.finish_reason = turn.finish_reason or normalize_finish_reason(turn.output and turn.output.finish_reason)
    return turn


def _read_tool_execution(span: Span) -> ToolExecution:
    execution = genai.read_tool_execution(span)
    execution.is_inferred = not any(key in span.attributes for key in ("gen_ai.operation.name", "gen_ai.tool.name"))
    if execution.arguments is None:
        execution.arguments = span.attributes.get(_INPUT)
    if execution.result is None:
        execution.result = span.attributes.get(_OUTPUT)
    envelope, is_truncated = parse_object(execution.arguments)
    if envelope.keys() == {"action", "params"} and envelope["action"] == execution.name:  # Browser Use.
        execution.arguments = None if is_truncated else envelope["params"]
        if parse_object(execution.result)[0].get("error"):
            execution.error_info = execution.error_info or ErrorInfo("raised")
    unwrap_tool_result(execution)
    return execution
