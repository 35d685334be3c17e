"""Read MLflow Tracing spans. Their attributes are JSON-encoded, except in the responses of MLflow's REST API."""

import re
from typing import Any

from otel_agent_diff.dialects import genai
from otel_agent_diff.dialects.attributes import coerce_float, coerce_int, get_span_error
from otel_agent_diff.dialects.json_attributes import (
    build_invocation,
    build_retrieval,
    coerce_dict,
    list_objects,
    parse_object,
)
from otel_agent_diff.dialects.tool_calls import unwrap_call_arguments, unwrap_tool_result
from otel_agent_diff.messages.fields import coerce_string, get_first_attribute
from otel_agent_diff.messages.history import normalize_finish_reason, read_instructions, read_toolset
from otel_agent_diff.messages.payloads import read_request, read_response
from otel_agent_diff.observations import ModelTurn, Observation, ToolExecution
from otel_agent_diff.telemetry import Span
from otel_agent_diff.values.parsing import parse_value

_INPUTS = "mlflow.spanInputs"
_OUTPUTS = "mlflow.spanOutputs"
# Autologging names many spans after the method that it wraps, as in `ToolManager.handle_call`.
_match_method_name = re.compile(r"[A-Z]\w*\.\w+").fullmatch
# Some releases number the spans of a trace that have the same name.
_NUMBER_SUFFIX_PATTERN = r"_\d+\Z"


def read_span(span: Span) -> list[Observation] | None:
    """Read `span` according to its MLflow span type."""
    attributes = span.attributes
    match _read_string(span, "mlflow.spanType"):
        case "CHAT_MODEL" | "LLM":
            return [_read_turn(span)]
        case "TOOL":
            return [] if _match_method_name(span.name) and ".list_tools" in span.name else [_read_tool_execution(span)]
        case "AGENT":
            return [build_invocation(span, None if _match_method_name(span.name) else _get_step_name(span))]
        case "WORKFLOW":
            return [build_invocation(span, is_workflow=True)]
        case "RETRIEVER":
            return [build_retrieval(span, attributes.get(_INPUTS), attributes.get(_OUTPUTS))]
        case "GUARDRAIL":
            return [genai.read_guardrail(span, attributes.get(_OUTPUTS))]
        case "CHAIN" if span.name.startswith("Handoff"):  # The OpenAI Agents SDK.
            if target := coerce_string(parse_object(attributes.get(_OUTPUTS))[0].get("to_agent")):
                return [ToolExecution(span.metadata, "handoff", target, arguments="{}", target_agent=target)]
    return None


def _read_string(span: Span, key: str) -> str | None:
    raw = span.attributes.get(key)
    return None if raw is None else coerce_string(parse_value(raw)[0])


def _get_step_name(span: Span) -> str:
    function_name = _read_string(span, "mlflow.spanFunctionName")
    return function_name if function_name and function_name == _remove_number(span.name) else span.name


def _remove_number(span_name: str) -> str:
    return re.sub(_NUMBER_SUFFIX_PATTERN, "", span_name)


def _read_turn(span: Span) -> ModelTurn:
    attributes = span.attributes
    request, _ = parse_object(attributes.get(_INPUTS))
    response, is_truncated = parse_object(attributes.get(_OUTPUTS))
    usage, _ = parse_object(attributes.get("mlflow.chat.tokenUsage"))
    is_pydantic_ai = response.get("kind") == "response" and not is_truncated
    output = read_response(_convert_pydantic_ai_response(response) if is_pydantic_ai else attributes.get(_OUTPUTS))
    return ModelTurn(
        span.metadata,
        model=_read_string(span, "mlflow.llm.model") or coerce_string(response.get("model") or request.get("model")),
        system_prompt=read_instructions(get_first_attribute(request, "system", "instructions")),
        toolset=read_toolset(attributes.get("mlflow.chat.tools")),
        input=read_request(attributes.get(_INPUTS)),
        output=output,
        finish_reason=normalize_finish_reason(output and output.finish_reason),
        usage=genai.build_usage(
            input_tokens=coerce_int(usage.get("input_tokens")),
            output_tokens=coerce_int(usage.get("output_tokens")),
            cached_tokens=coerce_int(usage.get("cache_read_input_tokens")),
            cost=coerce_float(parse_object(attributes.get("mlflow.llm.cost"))[0].get("total_cost")),
        ),
        error_info=get_span_error(span),
    )


def _convert_pydantic_ai_response(response: dict[str, Any]) -> dict[str, Any]:
    parts = [
        part | {"type": part.get("part_kind"), "name": part.get("tool_name")}
        for part in list_objects(response.get("parts"))
    ]
    return {"role": "assistant", "parts": parts, "finish_reason": response.get("finish_reason")}


def _read_tool_execution(span: Span) -> ToolExecution:
    attributes = span.attributes
    # The integrations for DSPy, LlamaIndex and smolagents name the span after a class, and describe the tool.
    declared_name = _read_string(span, "name") if "description" in attributes else None
    execution = ToolExecution(
        span.metadata,
        kind="tool",
        name=declared_name or _get_step_name(span) or "tool",
        call_id=_read_string(span, "tool_call_id"),
        arguments=unwrap_call_arguments(attributes.get(_INPUTS)),
        result=attributes.get(_OUTPUTS),
        error_info=get_span_error(span),
        may_lack_argument_name=True,
    )
    if not declared_name and "mlflow.spanFunctionName" not in attributes:
        _unwrap_framework_call(execution, span)
    unwrap_tool_result(execution)
    return execution


def _unwrap_framework_call(execution: ToolExecution, span: Span) -> None:
    """Replace the inputs of a framework's dispatcher in `execution` with the call that it dispatched."""
    inputs, is_truncated = parse_object(execution.arguments)
    outputs, is_result_truncated = parse_object(execution.result)
    if inputs.keys() == {"tool_name", "tool_args"}:  # CrewAI.
        execution.arguments = None if is_truncated else inputs["tool_args"]
        if outputs.keys() == {"result"}:
            execution.result = None if is_result_truncated else outputs["result"]
    elif _match_method_name(span.name):  # Pydantic AI and its MCP clients.
        call = coerce_dict(get_first_attribute(inputs, "call", "message")) or inputs
        name = coerce_string(get_first_attribute(call, "tool_name", "name"))
        arguments = get_first_attribute(call, "args", "arguments", "tool_args")
        if name and arguments is not None:
            execution.name, execution.arguments = name, None if is_truncated else arguments
            execution.call_id = coerce_string(call.get("tool_call_id"))
    elif outputs.get("type") == "tool" and outputs.get("name") == _remove_number(span.name):  # LangChain.
        execution.name = outputs["name"]
