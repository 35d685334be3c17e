"""Read OpenLLMetry spans, which Traceloop's instrumentations write with or without the GenAI conventions."""

from typing import Any

from otel_agent_diff.dialects import genai
from otel_agent_diff.dialects.tool_calls import unwrap_call_arguments, unwrap_tool_result
from otel_agent_diff.messages.fields import coerce_string, get_first_attribute
from otel_agent_diff.messages.flattened import group_by_index
from otel_agent_diff.messages.history import build_toolset
from otel_agent_diff.observations import ModelTurn, Observation, ToolExecution
from otel_agent_diff.telemetry import Span
from otel_agent_diff.values.parsing import parse_value, serialize_value


def read_span(span: Span) -> list[Observation] | None:
    """Read `span` according to its Traceloop span kind or request type, or else by the GenAI conventions."""
    attributes = span.attributes
    span_kind = attributes.get("traceloop.span.kind")
    if span_kind == "tool":
        return [_read_tool_execution(span)]
    if span_kind == "guardrail":
        return [genai.read_guardrail(span, attributes.get("traceloop.entity.output"))]
    is_genai_agent = attributes.get("gen_ai.operation.name") in ("invoke_agent", "invoke_workflow")
    if span_kind in ("agent", "workflow") and not is_genai_agent:
        agent_name = coerce_string(get_first_attribute(attributes, "gen_ai.agent.name", "traceloop.entity.name"))
        return [genai.read_agent_invocation(span, agent_name, is_workflow=span_kind == "workflow")]
    if "llm.request.type" in attributes:
        return [_read_turn(span)] if attributes["llm.request.type"] in ("chat", "completion") else []
    return genai.read_span(span) if span_kind != "task" or "gen_ai.operation.name" in attributes else []


def _read_turn(span: Span) -> ModelTurn:
    turn = genai.read_turn(span)
    if not turn.toolset and not span.dropped_attributes:
        functions = group_by_index(span.attributes, "llm.request.functions.")
        turn.toolset = build_toolset([serialize_value(function) for function in functions.values()])
    return turn


def _read_tool_execution(span: Span) -> ToolExecution:
    attributes = span.attributes
    execution = genai.read_tool_execution(span)
    execution.name = (
        coerce_string(get_first_attribute(attributes, "gen_ai.tool.name", "traceloop.entity.name")) or execution.name
    )
    execution.call_id = execution.call_id or coerce_string(
        attributes.get("traceloop.association.properties.lc_tool_call_id")
    )
    execution.arguments = _unwrap_entity_input(attributes.get("traceloop.entity.input", execution.arguments))
    execution.may_lack_argument_name = True
    execution.result = _unwrap_entity_output(attributes.get("traceloop.entity.output", execution.result))
    unwrap_tool_result(execution)
    return execution


def _unwrap_entity_input(raw: Any) -> Any:
    envelope, is_truncated = parse_value(raw)
    if type(envelope) is dict and "input_str" in envelope:  # Written by the LangChain instrumentation.
        if is_truncated:  # `input_str` is the first key, so it is complete if another key follows.
            return envelope["input_str"] if len(envelope) > 1 else None
        return envelope["input_str"] if envelope.get("inputs") is None else envelope["inputs"]
    if type(envelope) is dict and envelope.keys() == {"tool_name", "arguments"}:  # Written by the MCP instrumentation.
        return None if is_truncated else envelope["arguments"]
    return unwrap_call_arguments(raw)


def _unwrap_entity_output(raw: Any) -> Any:
    envelope, is_truncated = parse_value(raw)
    if type(envelope) is dict and envelope.keys() == {"output", "kwargs"}:
        return "null" if envelope["output"] is None else envelope["output"]
    return None if is_truncated and type(envelope) is dict and "output" in envelope else raw
