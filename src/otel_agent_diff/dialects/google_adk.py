"""Read Google ADK's telemetry schema 1, whose attributes supplement or replace the GenAI conventions."""

from typing import Any

import msgspec

from otel_agent_diff.dialects import genai
from otel_agent_diff.messages.fields import coerce_string
from otel_agent_diff.messages.history import normalize_finish_reason, read_input, read_instructions, read_toolset
from otel_agent_diff.messages.payloads import read_response
from otel_agent_diff.observations import ModelOutput, ModelTurn, Observation, ToolExecution, ToolRequest
from otel_agent_diff.telemetry import Span
from otel_agent_diff.values.parsing import serialize_value

_PREFIX = "gcp.vertex.agent."
# ADK writes these instead of a value. With content capture disabled, every value is an empty object.
_PLACEHOLDERS = (
    "{}",
    "<not specified>",
    "<not serializable>",
    '{"result": "<not specified>"}',
    '{"result":"<not specified>"}',
)


class _RequestConfig(msgspec.Struct):
    system_instruction: Any = None
    tools: msgspec.Raw = msgspec.Raw()


class _LlmRequest(msgspec.Struct):
    config: _RequestConfig | None = None
    contents: msgspec.Raw = msgspec.Raw()


_decode_request = msgspec.json.Decoder(_LlmRequest).decode


def read_span(span: Span) -> list[Observation] | None:
    """Read `span` as a tool execution if it has tool attributes, and as a model turn otherwise."""
    attributes = span.attributes
    has_tool_attributes = _PREFIX + "tool_call_args" in attributes or "gen_ai.tool.name" in attributes
    if not has_tool_attributes and not span.name.startswith("tool_response"):
        return [_read_turn(span)]
    execution = _read_tool_execution(span)
    if span.name == "call_llm":  # ADK for Java 0.9 overwrites the model's span with the call that it requested.
        turn = _read_turn(span)
        turn.output = turn.output or ModelOutput(
            tool_requests=[ToolRequest(execution.call_id, execution.name, execution.arguments)]
        )
        return [turn]
    if span.name.startswith(("tool_call [", "tool_response")):  # Early versions give the result a span of its own.
        execution.name = span.name.partition("[")[2].removesuffix("]")
        execution.is_result_only = _PREFIX + "tool_call_args" not in attributes
        if not execution.name:  # The merged results of parallel calls.
            return []
    return [] if execution.name in genai.SYNTHETIC_TOOL_NAMES else [execution]


def _get_json_attribute(span: Span, key: str) -> str | None:
    """Return ADK's attribute `key` as JSON text, which a backend may have parsed."""
    value = span.attributes.get(_PREFIX + key)
    return None if value is None else serialize_value(value)


def _read_tool_execution(span: Span) -> ToolExecution:
    execution = genai.read_tool_execution(span)
    execution.call_id = execution.call_id or coerce_string(span.attributes.get("gen_ai.tool_call.id"))
    if execution.call_id in _PLACEHOLDERS:
        execution.call_id = None
    arguments, result = (_get_json_attribute(span, key) for key in ("tool_call_args", "tool_response"))
    # `{}` means "no arguments" only if the result shows that content capture is enabled.
    has_arguments = arguments not in _PLACEHOLDERS or (arguments == "{}" and result not in (None, "{}"))
    if execution.arguments is None and has_arguments:
        execution.arguments = arguments
    if execution.result is None and result not in _PLACEHOLDERS:
        execution.result = result
    return execution


def _read_turn(span: Span) -> ModelTurn:
    turn = genai.read_turn(span)
    turn.output = turn.output or read_response(span.attributes.get(_PREFIX + "llm_response"))
    turn.finish_reason = turn.finish_reason or normalize_finish_reason(turn.output and turn.output.finish_reason)
    try:
        request = _decode_request(_get_json_attribute(span, "llm_request") or "")
    except (ValueError, TypeError, RecursionError):
        return turn
    if request.contents:
        turn.input = turn.input or read_input(str(request.contents, "utf-8"), is_provider_format=True)
    if config := request.config:
        turn.system_prompt = turn.system_prompt or read_instructions(config.system_instruction)
        turn.toolset = turn.toolset or read_toolset(str(config.tools, "utf-8"))
    return turn
