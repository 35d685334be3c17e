"""Read any-agent's spans, which use the GenAI conventions' prefix with their own content attributes."""

from typing import Any

from otel_agent_diff.dialects import genai
from otel_agent_diff.dialects.attributes import coerce_float
from otel_agent_diff.dialects.json_attributes import list_objects
from otel_agent_diff.messages.fields import coerce_string
from otel_agent_diff.messages.history import build_output
from otel_agent_diff.messages.providers import Message, MessagePart
from otel_agent_diff.observations import ModelOutput, ModelTurn, Observation
from otel_agent_diff.telemetry import Span
from otel_agent_diff.values.parsing import parse_value

_OUTPUT = "gen_ai.output"


def read_span(span: Span) -> list[Observation] | None:
    """Read a model call or a tool call. Other spans follow the conventions."""
    attributes = span.attributes
    operation = attributes.get("gen_ai.operation.name")
    if operation == "call_llm":
        return [_read_turn(span)]
    if operation != "execute_tool":
        return None
    execution = genai.read_tool_execution(span)
    if execution.arguments is None:
        execution.arguments = attributes.get("gen_ai.tool.args")
    if execution.result is None:
        execution.result = attributes.get(_OUTPUT)
    return [execution]


def _read_turn(span: Span) -> ModelTurn:
    turn = genai.read_turn(span)
    turn.output = turn.output or _read_output(span.attributes.get(_OUTPUT))
    input_cost = coerce_float(span.attributes.get("gen_ai.usage.input_cost"))
    output_cost = coerce_float(span.attributes.get("gen_ai.usage.output_cost"))
    if turn.usage and input_cost is not None and output_cost is not None:
        turn.usage.cost = input_cost + output_cost
    return turn


def _read_output(raw: Any) -> ModelOutput | None:
    if raw is None:
        return None
    data, is_truncated = parse_value(raw)
    calls = [
        # `{}` is also written when the arguments were not found, as with LlamaIndex. The tool's span has them.
        MessagePart("tool_call", name=name, arguments=None if call.get("tool.args") == "{}" else call.get("tool.args"))
        for call in list_objects(data)
        if (name := coerce_string(call.get("tool.name")))
    ]
    return build_output([Message("assistant", calls or [MessagePart("text", raw)])], is_truncated)
