"""Read Logfire's pending spans, and the Pydantic AI attributes that supplement or predate the GenAI conventions."""

from collections.abc import Mapping
from typing import Any

import msgspec

from otel_agent_diff.dialects import genai
from otel_agent_diff.messages.fields import coerce_string
from otel_agent_diff.observations import ModelOutput, Observation
from otel_agent_diff.telemetry import Span
from otel_agent_diff.values.parsing import serialize_value

_PARAMETERS_ATTRIBUTE = "model_request_parameters"


class _OutputTool(msgspec.Struct):
    name: str


class _RequestParameters(msgspec.Struct):
    output_tools: list[_OutputTool] = []


_decode_parameters = msgspec.json.Decoder(_RequestParameters).decode


def read_span(span: Span) -> list[Observation] | None:
    """Read a span with Pydantic AI's own attributes. Return None if the GenAI conventions describe `span` fully."""
    attributes = span.attributes
    if attributes.get("logfire.span_type") == "pending_span":  # A copy that Logfire exports when a span starts.
        return []
    if "tool_arguments" in attributes:
        execution = genai.read_tool_execution(span)
        execution.arguments, execution.result = attributes["tool_arguments"] or None, attributes.get("tool_response")
        return [execution]
    if "agent_name" in attributes and "model_name" in attributes and "gen_ai.operation.name" not in attributes:
        return [genai.read_agent_invocation(span, coerce_string(attributes["agent_name"]))]
    if _PARAMETERS_ATTRIBUTE in attributes and attributes.get("gen_ai.operation.name") == "chat":
        turn = genai.read_turn(span)
        extract_structured_output(turn.output, attributes)
        return [turn]
    return None


def extract_structured_output(output: ModelOutput | None, attributes: Mapping[str, Any]) -> None:
    """Convert a request for one of the output tools that `attributes` declares to the text of `output`.

    Pydantic AI obtains structured output as a call of an output tool, which is never executed.
    """
    if not output or not output.tool_requests or _PARAMETERS_ATTRIBUTE not in attributes:
        return
    try:
        tool_names = {
            tool.name for tool in _decode_parameters(serialize_value(attributes[_PARAMETERS_ATTRIBUTE])).output_tools
        }
    except (ValueError, RecursionError):
        return
    if values := [request.arguments for request in output.tool_requests if request.name in tool_names]:
        output.tool_requests = [request for request in output.tool_requests if request.name not in tool_names]
        output.text = None if values[0] is None else serialize_value(values[0])
        output.is_structured = True
