"""Read OpenInference spans, as Arize's instrumentations write them and as Phoenix exports them.

If a span also has attributes of the GenAI conventions, its messages, arguments and results are taken from those. If
its OpenInference attributes were only derived from those, as by Phoenix, it is left to the dialect that wrote it.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from otel_agent_diff.dialects import genai
from otel_agent_diff.dialects.attributes import coerce_float, coerce_int, get_span_error
from otel_agent_diff.dialects.tool_calls import unwrap_call_arguments, unwrap_tool_result
from otel_agent_diff.messages.fields import coerce_string, get_first_attribute
from otel_agent_diff.messages.flattened import FlattenedFields, group_by_index, read_flattened_messages
from otel_agent_diff.messages.history import build_input, build_output, build_toolset, normalize_finish_reason
from otel_agent_diff.messages.payloads import read_request, read_response
from otel_agent_diff.messages.providers import Message, parse_message
from otel_agent_diff.observations import (
    AgentInvocation,
    ErrorInfo,
    ModelOutput,
    ModelTurn,
    Observation,
    ToolExecution,
    Usage,
)
from otel_agent_diff.telemetry import PHOENIX_SPAN_KIND_ATTRIBUTE, Span
from otel_agent_diff.values.parsing import parse_value, serialize_value
from otel_agent_diff.values.placeholders import is_redaction_placeholder

_DERIVED_KINDS = ("LLM", "TOOL", "AGENT", "RETRIEVER")
_GENAI_KIND_KEYS = ("gen_ai.operation.name", "gen_ai.tool.name", "gen_ai.request.model")
# Each OpenInference attribute, with those from which Phoenix derives it.
_SOURCE_KEYS = {
    "input.value": ("gen_ai.retrieval.query.text",),
    "output.value": ("gen_ai.tool.call.result", "gen_ai.response.id", "gen_ai.response.model"),
    "llm.input_messages.0.message.role": ("gen_ai.input.messages", "gen_ai.system_instructions"),
    "llm.output_messages.0.message.role": ("gen_ai.output.messages",),
    "llm.token_count.prompt": ("gen_ai.usage.input_tokens",),
    "tool.name": ("gen_ai.tool.name",),
    "agent.name": (),
    "graph.node.id": (),
}
_MESSAGE_FIELDS = {f"message.{key}": key for key in ("role", "name", "tool_call_id")}
_BEEAI_EVENT_PATTERN = r"(agent|backend|tool)\.[\w.]+\.(\w+)-\d+"
_SCHEMA_KEYS = frozenset({"type", "properties", "description", "title", "anyOf", "$ref", "$schema"})
_TYPE_NAMES = (
    "string",
    "str",
    "integer",
    "int",
    "number",
    "float",
    "boolean",
    "bool",
    "array",
    "list",
    "object",
    "dict",
)


class _LangChainMetadata(msgspec.Struct):
    lc_agent_name: str | None = None
    lc_tool_call_id: str | None = None


_decode_langchain_metadata = msgspec.json.Decoder(_LangChainMetadata).decode


def read_span(span: Span) -> list[Observation] | None:
    """Read `span` according to its OpenInference span kind."""
    attributes = span.attributes
    # A span without a kind was selected by its output messages: the SDK's attribute limit dropped the kind.
    span_kind = str(attributes.get("openinference.span.kind", "LLM")).upper()
    if _is_derived_from_genai(span, span_kind):
        return None
    if span.name[-1:].isdigit() and (match := re.fullmatch(_BEEAI_EVENT_PATTERN, span.name)):
        return _read_beeai_event(span, category=match[1], event_name=match[2])
    if span_kind == "LLM":
        # LlamaIndex also traces the private methods that only prepare a request.
        return [] if "._prepare" in span.name else [_read_turn(span)]
    if span_kind == "TOOL":
        if "tool.name" not in attributes and span.name.startswith("handoff"):
            return []  # The target agent's own span represents the handoff.
        execution = _read_tool_execution(span)
        return [] if execution.name in genai.SYNTHETIC_TOOL_NAMES else [execution]
    if span_kind == "AGENT":
        agent_name = get_first_attribute(attributes, "agent.name", "gen_ai.agent.name", "graph.node.id")
        return [_read_agent_invocation(span, coerce_string(agent_name))]
    if span_kind == "GUARDRAIL":
        return [genai.read_guardrail(span, attributes.get("output.value"))]
    if span_kind == "RETRIEVER":
        return [_read_retrieval(span)]
    agent_name = _read_langchain_metadata(attributes).lc_agent_name if span_kind == "CHAIN" else None
    if agent_name and span.name in (agent_name, agent_name.lower()):  # Zipkin converts span names to lower case.
        return [_read_agent_invocation(span, agent_name)]
    if not span.metadata.parent_id and (error_info := get_span_error(span)) and error_info.ending == "interrupted":
        summary = ModelTurn(span.metadata, error_info=error_info)
        return [AgentInvocation(span.metadata, name=None, summary=summary, is_workflow=True)]
    return None if "gen_ai.operation.name" in attributes else []


def read_phoenix_span(span: Span, read_source_dialect: Callable[[Span], list[Observation]]) -> list[Observation]:
    """Restore the span kind, which Phoenix moves out of the attributes, and pass `span` to `read_source_dialect`."""
    attributes = dict(span.attributes)
    if (span_kind := attributes.pop(PHOENIX_SPAN_KIND_ATTRIBUTE)) not in (None, "UNKNOWN"):
        attributes.setdefault("openinference.span.kind", span_kind)
    return read_source_dialect(msgspec.structs.replace(span, attributes=attributes))


def _is_derived_from_genai(span: Span, span_kind: str) -> bool:
    attributes = span.attributes
    return (
        any(map(attributes.__contains__, _GENAI_KIND_KEYS))
        and span_kind in _DERIVED_KINDS
        and "openinference" not in span.scope
        and all(
            any(map(attributes.__contains__, source_keys))
            for key, source_keys in _SOURCE_KEYS.items()
            if key in attributes
        )
    )


def _read_beeai_event(span: Span, category: str, event_name: str) -> list[Observation]:
    """Read a span of BeeAI's early instrumentation, which writes one for each event and ends them all with the run."""
    if category == "agent" or event_name not in ("start", "success", "error"):
        return []
    metadata = msgspec.structs.replace(span.metadata, end_time=span.metadata.start_time)
    span, is_end = msgspec.structs.replace(span, metadata=metadata), event_name != "start"
    step: ModelTurn | ToolExecution
    if category == "tool":
        step = _read_tool_execution(span)
        step.is_result_only = is_end
        step.name = span.name.split(".")[-2] if step.name == span.name else step.name
        step.arguments = get_first_attribute(span.attributes, "tool.parameters", "input.value")
    elif ".chat." in span.name:
        step = _read_turn(span)
        step.is_stream_end = is_end
        step.input, step.output = (None, step.output) if is_end else (step.input, None)
    else:
        return []
    step.error_info = step.error_info or (ErrorInfo("raised") if event_name == "error" else None)
    return [step]


def _read_turn(span: Span) -> ModelTurn:
    attributes = span.attributes
    turn = genai.build_turn(span.metadata, attributes, get_span_error(span))
    model_input, output = read_flattened_messages(
        span, "llm.input_messages.", "llm.output_messages.", "message.role", _parse_fields
    )
    turn.input = turn.input or model_input or read_request(attributes.get("input.value"))
    # If output messages were dropped, a plain-text `output.value` is only a repr that omits the tool calls.
    is_value_complete = not span.dropped_attributes or attributes.get("output.mime_type") == "application/json"
    if (not output or output.is_truncated) and is_value_complete:
        output = read_response(attributes.get("output.value")) or output
    turn.output = turn.output or output or _read_completion(attributes.get("llm.choices.0.completion.text"))
    if turn.input is None and (prompt := attributes.get("llm.prompts.0.prompt.text")) is not None:
        turn.input = build_input([prompt], lambda text: parse_message(text, "user"))
    turn.model = coerce_string(attributes.get("llm.model_name")) or turn.model
    turn.finish_reason = turn.finish_reason or normalize_finish_reason(
        attributes.get("llm.finish_reason") or (output and output.finish_reason)
    )
    turn.usage = _read_usage(attributes) or turn.usage
    tools = group_by_index(attributes, "llm.tools.")
    if tools and not turn.toolset and not span.dropped_attributes:
        turn.toolset = build_toolset([tool.get("tool.json_schema") for tool in tools.values()])
    return turn


def _read_completion(text: Any) -> ModelOutput | None:
    return None if text is None else build_output([parse_message(text, "assistant")])


def _parse_fields(fields: FlattenedFields) -> Message:
    message = {key: fields[field] for field, key in _MESSAGE_FIELDS.items() if field in fields}
    blocks = group_by_index(fields, "message.contents.").values()
    texts = [block.get("message_content.text") for block in blocks if block.get("message_content.type") == "text"]
    message["content"] = fields.get("message.content", texts[0] if len(texts) == 1 else texts or None)
    message["tool_calls"] = [
        {key.rpartition(".")[2]: value for key, value in call.items()}
        for call in group_by_index(fields, "message.tool_calls.").values()
    ]
    if function_name := fields.get("message.function_call_name"):
        message["function_call"] = {
            "name": function_name,
            "arguments": fields.get("message.function_call_arguments_json"),
        }
    if "tool_call_id" in message:  # Anthropic sends tool results with the role `user`.
        message["role"] = "tool"
    return parse_message(message)


def _read_usage(attributes: Mapping[str, Any]) -> Usage | None:
    return genai.build_usage(
        input_tokens=coerce_int(attributes.get("llm.token_count.prompt")),
        output_tokens=coerce_int(attributes.get("llm.token_count.completion")),
        cached_tokens=coerce_int(attributes.get("llm.token_count.prompt_details.cache_read")),
        cost=coerce_float(attributes.get("llm.cost.total")),
    )


def _read_agent_invocation(span: Span, agent_name: str | None) -> AgentInvocation:
    summary = ModelTurn(span.metadata, usage=_read_usage(span.attributes), error_info=get_span_error(span))
    return AgentInvocation(span.metadata, agent_name, summary)


def _read_tool_execution(span: Span) -> ToolExecution:
    attributes = span.attributes
    execution = genai.read_tool_execution(span)
    execution.name = coerce_string(attributes.get("tool.name")) or execution.name
    execution.call_id = (
        execution.call_id
        or coerce_string(get_first_attribute(attributes, "tool.id", "tool_call.id", "tool.call_id"))
        or _read_langchain_metadata(attributes).lc_tool_call_id
    )
    if execution.arguments is None:
        execution.arguments, execution.may_lack_argument_name = _read_arguments(attributes), True
    if execution.result is None:
        execution.result = attributes.get("output.value")
    unwrap_tool_result(execution)
    return execution


def _read_arguments(attributes: Mapping[str, Any]) -> Any:
    raw = get_first_attribute(attributes, "input.value", "tool_call.function.arguments")
    if raw is None and (parameters := attributes.get("tool.parameters")) is not None:
        return parameters if _holds_values(parse_value(parameters)[0]) else None
    if isinstance(raw, Mapping):  # MLflow parses an attribute that holds JSON.
        raw = serialize_value(raw)
    if type(raw) is not str or is_redaction_placeholder(raw):
        return raw
    if raw.lstrip()[:1] in ("{", "["):
        return unwrap_call_arguments(raw, _read_parameter_names(attributes) if '"args"' in raw else ())
    # LangChain records a single string argument unquoted. Quote it, so that "42" stays a string.
    return raw if attributes.get("input.mime_type") == "application/json" else msgspec.json.encode(raw).decode()


def _holds_values(parameters: Any) -> bool:
    """Return whether `tool.parameters` holds a call's values. Most instrumentations put the tool's schema there."""
    if type(parameters) is list:  # A list of identifiers may be the parameter names.
        return not all(_is_schema(item) or (type(item) is str and item.isidentifier()) for item in parameters)
    if type(parameters) is not dict or type(parameters.get("properties")) is dict or parameters.get("type") == "object":
        return False
    return not all(map(_is_schema, parameters.values()))


def _is_schema(value: Any) -> bool:
    return not _SCHEMA_KEYS.isdisjoint(value) if type(value) is dict else value in _TYPE_NAMES


def _read_parameter_names(attributes: Mapping[str, Any]) -> list[str]:
    schema, _ = parse_value(attributes.get("tool.parameters"))
    properties = schema.get("properties", schema) if type(schema) is dict else None
    return list(properties) if type(properties) is dict else []


def _read_retrieval(span: Span) -> ToolExecution:
    query = span.attributes.get("input.value")
    documents = [
        {key.removeprefix("document."): value for key, value in document.items()}
        for document in group_by_index(span.attributes, "retrieval.documents.").values()
    ]
    return ToolExecution(
        span.metadata,
        kind="retrieval",
        name="retrieval",
        arguments=None if query is None or is_redaction_placeholder(str(query)) else {"query": query},
        result=documents if documents and not span.dropped_attributes else span.attributes.get("output.value"),
        error_info=get_span_error(span),
        read_only=True,
    )


def _read_langchain_metadata(attributes: Mapping[str, Any]) -> _LangChainMetadata:
    try:
        return _decode_langchain_metadata(serialize_value(attributes["metadata"]))
    except (KeyError, ValueError, TypeError, RecursionError):
        return _LangChainMetadata()
