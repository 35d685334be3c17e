"""Read Mastra's spans, as its OpenTelemetry exporter writes them and as `formats.mastra` converts its own JSON.

A generation encloses all steps of a loop, and a step encloses an inference. Each is read as a turn: nested turns are
merged, which leaves one turn for each step, or one for the generation if its steps were not exported.
"""

import re
from typing import Any

from otel_agent_diff.dialects import genai
from otel_agent_diff.dialects.json_attributes import list_objects, parse_object
from otel_agent_diff.messages.history import build_output
from otel_agent_diff.messages.payloads import read_request
from otel_agent_diff.messages.providers import Message, MessagePart, parse_content_block
from otel_agent_diff.observations import ModelOutput, ModelTurn, Observation
from otel_agent_diff.telemetry import Span

# What Mastra's serializer writes instead of the end of a long array or object.
_OMISSION_PATTERN = r'"(?:\[…(\d+) more items\]|(\d+) more keys omitted)"'


def read_span(span: Span) -> list[Observation] | None:
    """Read a model span or a tool span. Other spans follow the GenAI conventions."""
    match span.attributes.get("mastra.span.type"):
        case "model_generation" | "model_step" | "model_inference" as span_type:
            return [_read_turn(span, str(span_type))]
        case "tool_call" | "mcp_tool_call" | "provider_tool_call":
            execution = genai.read_tool_execution(span)
            execution.arguments = _mark_omissions(execution.arguments)
            execution.result = _mark_omissions(execution.result)
            return [execution]
    return None


def _read_turn(span: Span, span_type: str) -> ModelTurn:
    turn = genai.read_turn(span)
    turn.input = turn.input or read_request(span.attributes.get(f"mastra.{span_type}.input"))
    turn.output = _read_output(span.attributes.get(f"mastra.{span_type}.output")) or turn.output
    if span_type == "model_generation":
        turn.response_id = None  # It is that of the last step, and would prevent the merge with the first.
    elif span_type == "model_step" and turn.input:
        turn.input.tool_results = ()  # The input is a preview, with labels instead of results.
    return turn


def _read_output(raw: Any) -> ModelOutput | None:
    output, is_truncated = parse_object(_mark_omissions(raw))
    text = output.get("text") or output.get("object", output.get("text"))
    parts = [] if text is None else [MessagePart("text", text)]
    for call in list_objects(output.get("toolCalls")):
        parts += parse_content_block(call | {"type": "tool_call"})
    return build_output([Message("assistant", parts)], is_truncated) if parts else None


def _mark_omissions(raw: Any) -> Any:
    """Replace Mastra's omission markers in `raw` with a placeholder that counts as missing content."""
    return re.sub(_OMISSION_PATTERN, r'"[truncated: \1\2]"', raw) if type(raw) is str and " more " in raw else raw
