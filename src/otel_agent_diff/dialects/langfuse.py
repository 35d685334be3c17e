"""Read the spans that the Langfuse SDK writes, and the observations that a Langfuse server exports."""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import replace

from otel_agent_diff.dialects import genai, logfire
from otel_agent_diff.dialects.attributes import coerce_float, coerce_int, get_span_error
from otel_agent_diff.dialects.json_attributes import parse_object
from otel_agent_diff.dialects.tool_calls import unwrap_call_arguments, unwrap_tool_result
from otel_agent_diff.messages.fields import coerce_string, get_first_attribute
from otel_agent_diff.messages.history import build_input, build_output, normalize_finish_reason
from otel_agent_diff.messages.payloads import read_request, read_response
from otel_agent_diff.messages.providers import Message, parse_message
from otel_agent_diff.observations import (
    STEP_TYPES,
    AgentInvocation,
    ErrorInfo,
    ModelInput,
    ModelOutput,
    ModelTurn,
    Observation,
    ToolExecution,
    Usage,
)
from otel_agent_diff.telemetry import LANGFUSE_EXPORT_ATTRIBUTE, NativeFields, Span
from otel_agent_diff.values.parsing import parse_value

_PREFIX = "langfuse.observation."
_TYPE_ATTRIBUTE = _PREFIX + "type"
# The attributes with which other conventions declare the kind of a span.
_SPAN_KIND_ATTRIBUTES = frozenset({"gen_ai.operation.name", "openinference.span.kind", "ai.operationId"})
_STANDARD_ROLES = ("system", "developer", "user", "human", "assistant", "ai", "model", "tool", "function")
_TOOL_DEFINITION_KEYS = frozenset({"function", "input_schema", "parameters"})
_ATTRIBUTES_BY_EXPORT_FIELD = {
    "input": _PREFIX + "input",
    "output": _PREFIX + "output",
    "model": _PREFIX + "model.name",
    "usage": _PREFIX + "usage_details",
    "cost": _PREFIX + "cost_details",
}


def read_span(span: Span) -> list[Observation] | None:
    """Read a generation, agent, tool, retriever or guardrail span. Return None for any other type."""
    observation_type, raw_input, raw_output = (
        span.attributes.get(_PREFIX + key) for key in ("type", "input", "output")
    )
    has_error_level = span.attributes.get(_PREFIX + "level") == "ERROR"
    error_info = get_span_error(span) or (ErrorInfo("raised") if has_error_level else None)
    if observation_type == "generation":
        return [_read_turn(span, error_info)]
    if observation_type == "agent":
        return [AgentInvocation(span.metadata, span.name, summary=ModelTurn(span.metadata, error_info=error_info))]
    is_tool_message = observation_type == "span" and _is_own_tool_message(raw_output, span.name)
    if observation_type == "tool" or is_tool_message:  # The LangChain handler once gave tools no type.
        execution = genai.read_tool_execution(span)
        execution.error_info = execution.error_info or error_info
        execution.arguments = execution.arguments if raw_input is None else unwrap_call_arguments(raw_input)
        execution.may_lack_argument_name, execution.is_inferred = True, is_tool_message
        execution.result = execution.result if raw_output is None else raw_output
        unwrap_tool_result(execution)
        return [execution]
    if observation_type == "guardrail":
        return [replace(genai.read_guardrail(span, raw_output), error_info=error_info)]
    if observation_type == "retriever":
        return [
            ToolExecution(
                span.metadata,
                kind="retrieval",
                name=span.name,
                arguments=unwrap_call_arguments(raw_input),
                result=raw_output,
                error_info=error_info,
                read_only=True,
            )
        ]
    return None


def read_exported_span(
    span: Span, read_source_dialect: Callable[[Span], list[Observation]]
) -> list[Observation] | None:
    """Read a span exported from Langfuse, which moves content out of the attributes into its own fields.

    `read_source_dialect` reads the span in the convention it was sent in. Langfuse's fields supply missing values.
    """
    attributes = dict(span.attributes)
    fields = attributes.pop(LANGFUSE_EXPORT_ATTRIBUTE, None)
    if type(fields) is not NativeFields:
        return None
    original_span = replace(span, attributes=attributes)
    observations = [] if _TYPE_ATTRIBUTE in attributes else read_source_dialect(original_span)
    has_declared_kind = _TYPE_ATTRIBUTE not in attributes and not _SPAN_KIND_ATTRIBUTES.isdisjoint(attributes)
    has_step = any(isinstance(observation, STEP_TYPES) for observation in observations)
    if not has_declared_kind and not has_step:
        return _read_export_fields(original_span, fields, fields["type"])
    for observation in observations:
        if isinstance(observation, ModelTurn | ToolExecution):
            for exported in _read_export_fields(original_span, fields, _get_observation_type(observation)):
                for field_name in observation.__struct_fields__:
                    if getattr(observation, field_name) is None:
                        setattr(observation, field_name, getattr(exported, field_name))
    return observations


def _get_observation_type(step: ModelTurn | ToolExecution) -> str:
    if isinstance(step, ModelTurn):
        return "generation"
    return {"retrieval": "retriever", "guardrail": "guardrail"}.get(step.kind, "tool")


def _read_export_fields(span: Span, fields: NativeFields, observation_type: str) -> list[Observation]:
    """Read `fields` as the SDK attributes of a span of `observation_type`."""
    restored = {key: fields[field] for field, key in _ATTRIBUTES_BY_EXPORT_FIELD.items() if fields[field] is not None}
    return read_span(replace(span, attributes={**span.attributes, **restored, _TYPE_ATTRIBUTE: observation_type})) or []


def _read_turn(span: Span, error_info: ErrorInfo | None) -> ModelTurn:
    attributes = span.attributes
    turn = genai.build_turn(span.metadata, attributes, error_info)
    turn.model = coerce_string(attributes.get(_PREFIX + "model.name")) or turn.model
    turn.input = turn.input or _read_input(attributes.get(_PREFIX + "input"))
    turn.output = turn.output or _read_output(attributes.get(_PREFIX + "output"), attributes.get(_PREFIX + "input"))
    logfire.extract_structured_output(turn.output, attributes)
    turn.finish_reason = turn.finish_reason or normalize_finish_reason(turn.output and turn.output.finish_reason)
    turn.usage = _read_usage(attributes) or turn.usage
    return turn


def _is_own_tool_message(raw_output: Any, span_name: str) -> bool:
    """Return whether `raw_output` is the LangChain `ToolMessage` of the tool `span_name`, and not a graph node's."""
    if raw_output is None or (type(raw_output) is str and "tool_call_id" not in raw_output):
        return False
    envelope, _ = parse_object(raw_output)
    message = envelope["kwargs"] if type(envelope.get("kwargs")) is dict else envelope
    return "tool_call_id" in message and message.get("name") == span_name


def _read_input(raw: Any) -> ModelInput | None:
    """Read the input `raw`, in which the LangChain handler has its own forms of tool definitions and results."""
    if type(raw) is not list and not (type(raw) is str and raw.startswith("[{")):
        return read_request(raw)
    items, is_truncated = parse_value(raw)
    if type(items) is not list or not all(type(item) is dict for item in items):
        return read_request(raw)
    return build_input([item for item in items if not _is_tool_definition(item)], _parse_input_message, is_truncated)


def _is_tool_definition(item: dict[str, Any]) -> bool:
    is_object = item.get("role") == "tool" and type(item.get("content")) is dict and "tool_call_id" not in item
    return is_object and not _TOOL_DEFINITION_KEYS.isdisjoint(item["content"])


def _parse_input_message(item: dict[str, Any]) -> Message:
    role = item.get("role")
    if "additional_kwargs" in item and type(role) is str and role not in _STANDARD_ROLES:
        item = item | {"role": "tool", "name": role}  # The JavaScript handler writes the tool's name as the role.
    return parse_message(item, "user")


def _read_output(raw: Any, raw_input: Any) -> ModelOutput | None:
    if raw == "None" and type(raw_input) is str and not raw_input.startswith(("[", "{")):
        return None  # An instrumentation that records messages as plain text writes this for a reply with only calls.
    if type(raw) is list or (type(raw) is str and '"toolCallId"' in raw):
        calls, is_truncated = parse_value(raw)
        if type(calls) is list and calls and all(type(call) is dict and "toolName" in call for call in calls):
            message = parse_message({"tool_calls": calls}, "assistant")  # The Vercel AI SDK's `toolCalls`.
            for part in message.parts:
                part.is_inferred = True
            return build_output([message], is_truncated)
    return read_response(raw)


def _read_usage(attributes: Mapping[str, Any]) -> Usage | None:
    tokens, costs = (parse_object(attributes.get(_PREFIX + key))[0] for key in ("usage_details", "cost_details"))
    input_tokens = coerce_int(get_first_attribute(tokens, "input_tokens", "prompt_tokens"))
    output_tokens = coerce_int(get_first_attribute(tokens, "output_tokens", "completion_tokens"))
    return genai.build_usage(
        input_tokens=_sum_tokens(tokens, "input") if input_tokens is None else input_tokens,
        output_tokens=_sum_tokens(tokens, "output") if output_tokens is None else output_tokens,
        cached_tokens=coerce_int(tokens.get("cache_read_input_tokens")),
        cost=coerce_float(costs.get("total")),
    )


def _sum_tokens(tokens: dict[str, Any], prefix: str) -> int | None:
    """Sum the counts whose key starts with `prefix`. They are disjoint: `input` excludes `input_cache_read`."""
    return sum(coerce_int(tokens[key]) or 0 for key in tokens if key.startswith(prefix)) if prefix in tokens else None
