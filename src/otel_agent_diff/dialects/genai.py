"""Read the OpenTelemetry GenAI semantic conventions. Other dialects build on these readers."""

__lazy_modules__ = ["otel_agent_diff.dialects"]

from collections.abc import Mapping
from typing import Any

from otel_agent_diff.dialects import genai_legacy
from otel_agent_diff.dialects.attributes import coerce_float, coerce_int, get_span_error
from otel_agent_diff.messages import history
from otel_agent_diff.messages.fields import coerce_string, get_first_attribute
from otel_agent_diff.observations import (
    AgentInvocation,
    ErrorInfo,
    LoggedTurn,
    ModelTurn,
    Observation,
    ToolExecution,
    Usage,
)
from otel_agent_diff.telemetry import LogRecord, Span, SpanMetadata
from otel_agent_diff.values.parsing import parse_value

# Google ADK adds a tool span with one of these names to each batch of parallel calls.
SYNTHETIC_TOOL_NAMES = frozenset({"(merged tools)", "(merged)"})

_MODEL_OPERATIONS = frozenset({"chat", "generate_content", "text_completion", "realtime_inference", "call_llm"})
_MEMORY_OPERATIONS = frozenset(
    {f"{verb}_memory" for verb in ("create", "update", "upsert", "search", "delete")}
    | {"create_memory_store", "delete_memory_store"}
)
_DETAILS_EVENT = "gen_ai.client.inference.operation.details"
_CONTENT_EVENTS = (_DETAILS_EVENT, "gen_ai.content.prompt", "gen_ai.content.completion")
_READ_ONLY_HINT_KEYS = ("mcp.tool.annotations.readOnlyHint", "mcp.tool.annotations", "gen_ai.tool.annotations")
_RESPONSE_KEYS = ("gen_ai.output.messages", "gen_ai.response.finish_reasons", "gen_ai.response.id")
_LEGACY_RESPONSE_KEYS = ("gen_ai.usage.completion_tokens", "gen_ai.completion.0.role", "gen_ai.completion.0.content")
_GUARDRAIL_NAME_KEYS = ("gen_ai.guardrail.name", "gen_ai.guardian.name", "guardrail.name", "traceloop.entity.name")
_TOOL_KEYS = ("gen_ai.tool.name", "gen_ai.tool.call.arguments")

MARKER_ATTRIBUTES = ("gen_ai.operation.name", *_TOOL_KEYS, *_RESPONSE_KEYS, *_LEGACY_RESPONSE_KEYS)


def read_span(span: Span) -> list[Observation] | None:
    """Read `span` according to its operation name. Return None if it has none and none can be inferred."""
    operation = coerce_string(span.attributes.get("gen_ai.operation.name")) or _infer_operation(span)
    if operation is None:
        return None
    if operation in _MODEL_OPERATIONS:
        return [read_turn(span)]
    if operation == "execute_tool":
        execution = read_tool_execution(span)
        return [] if execution.name in SYNTHETIC_TOOL_NAMES else [execution]
    if operation in ("invoke_agent", "invoke_workflow"):
        name = coerce_string(span.attributes.get("gen_ai.agent.name")) or span.name.partition("invoke_agent ")[2]
        return [read_agent_invocation(span, name or None, is_workflow=operation == "invoke_workflow")]
    if operation == "fetch_response":
        return _read_fetched_response(span)
    if "guardrail" in operation:
        return [read_guardrail(span, span.attributes.get("gen_ai.security.decision.type"))]
    if operation == "retrieval":
        return [_read_retrieval(span)]
    if operation in _MEMORY_OPERATIONS:
        return [_read_memory_operation(span, operation)]
    return []


def read_log(record: LogRecord) -> list[Observation] | None:
    """Read a GenAI event. Return None if `record` belongs in the `logs` channel instead."""
    event_name = record.event_name or coerce_string(record.attributes.get("event.name")) or ""
    if event_name == _DETAILS_EVENT:
        return [LoggedTurn(build_turn(record.metadata, record.attributes, error_info=None))]
    if event_name in genai_legacy.EVENT_ROLES:
        return [genai_legacy.read_message_log(record, event_name)]
    return [] if event_name.startswith("gen_ai.") and not event_name.endswith(".exception") else None


def read_turn(span: Span) -> ModelTurn:
    """Read a model call, whose messages may be in the attributes or the events of `span`."""
    attributes = span.attributes
    for event in span.events:
        if event.name in _CONTENT_EVENTS:
            attributes = {**event.attributes, **attributes}
    turn = build_turn(span.metadata, attributes, get_span_error(span))
    if turn.input is None and turn.output is None:
        genai_legacy.add_messages(turn, span, attributes)
    return turn


def read_agent_invocation(span: Span, name: str | None, is_workflow: bool = False) -> AgentInvocation:
    """Read `span` as the agent or workflow `name`. Its output messages cover the whole invocation."""
    summary = build_turn(span.metadata, span.attributes, get_span_error(span), is_transcript=True)
    return AgentInvocation(span.metadata, name, summary, is_workflow=is_workflow)


def build_turn(
    metadata: SpanMetadata, attributes: Mapping[str, Any], error_info: ErrorInfo | None, is_transcript: bool = False
) -> ModelTurn:
    """Build a `ModelTurn` from `attributes`. Set `is_transcript` if the output messages cover a whole agent run."""
    output = history.read_output(attributes.get("gen_ai.output.messages"), is_transcript)
    finish_reason = (output and output.finish_reason) or _read_first_finish_reason(attributes)
    return ModelTurn(
        metadata,
        model=coerce_string(attributes.get("gen_ai.response.model") or attributes.get("gen_ai.request.model")),
        response_id=coerce_string(attributes.get("gen_ai.response.id")),
        system_prompt=history.read_instructions(attributes.get("gen_ai.system_instructions")),
        toolset=history.read_toolset(attributes.get("gen_ai.tool.definitions")),
        input=history.read_input(attributes.get("gen_ai.input.messages")),
        output=output,
        finish_reason=history.normalize_finish_reason(finish_reason),
        usage=_read_usage(attributes),
        error_info=error_info,
        conversation_id=coerce_string(attributes.get("gen_ai.conversation.id")),
        has_content_reference=(
            ("gen_ai.output.messages_ref" in attributes and output is None)
            or ("gen_ai.input.messages_ref" in attributes and "gen_ai.input.messages" not in attributes)
            or None
        ),
    )


def build_usage(
    *, input_tokens: int | None, output_tokens: int | None, cached_tokens: int | None, cost: float | None = None
) -> Usage | None:
    """Build a `Usage`, or return None if `input_tokens`, `output_tokens` and `cost` are all None."""
    if input_tokens is None and output_tokens is None and cost is None:
        return None
    if cached_tokens and input_tokens is not None and cached_tokens > input_tokens:
        input_tokens += cached_tokens  # This instrumentation excludes cached tokens from input_tokens.
    return Usage(input_tokens=input_tokens, output_tokens=output_tokens, cost=cost, cached_tokens=cached_tokens or None)


def read_tool_execution(span: Span) -> ToolExecution:
    """Read a tool call or a handoff from the `gen_ai.*` attributes of `span`."""
    attributes = span.attributes
    target_agent = attributes.get("gen_ai.transfer.target.name")
    arguments = attributes.get("gen_ai.tool.call.arguments")
    error_info = get_span_error(span)
    if attributes.get("process.exit.code") not in (None, 0, "0"):
        error_info = (
            ErrorInfo("exited", error_info.error_type, message=error_info.message)
            if error_info
            else ErrorInfo("exited")
        )
    return ToolExecution(
        span.metadata,
        kind="handoff" if target_agent else "tool",
        name=coerce_string(attributes.get("gen_ai.tool.name")) or span.name.removeprefix("execute_tool ") or "tool",
        call_id=coerce_string(attributes.get("gen_ai.tool.call.id")),
        arguments=None if arguments == "" else arguments,
        result=attributes.get("gen_ai.tool.call.result"),
        error_info=error_info,
        read_only=_find_read_only_hint(attributes),
        target_agent=coerce_string(target_agent) if target_agent else None,
        conversation_id=coerce_string(value) if (value := attributes.get("gen_ai.conversation.id")) else None,
    )


def read_guardrail(span: Span, result: Any) -> ToolExecution:
    """Read a guardrail that returned `result`. Its input is omitted: it is a message, whose wording may vary."""
    name = coerce_string(get_first_attribute(span.attributes, *_GUARDRAIL_NAME_KEYS))
    operation = coerce_string(span.attributes.get("gen_ai.operation.name")) or ""
    return ToolExecution(
        span.metadata,
        kind="guardrail",
        name=name or span.name.removeprefix(f"{operation} ") or "guardrail",
        arguments="{}",
        result=result,
        error_info=get_span_error(span),
        read_only=True,
    )


def _read_fetched_response(span: Span) -> list[Observation]:
    """Read the fetch of a stored response, which may be the only record of a background generation."""
    turn = read_turn(span)
    if not turn.output or not (turn.output.text or turn.output.tool_requests):
        return []
    turn.is_fetched, turn.usage = True, None
    for request in turn.output.tool_requests:
        request.is_inferred = True
    return [turn]


def _infer_operation(span: Span) -> str | None:
    """Infer a missing operation name: early conventions had none, and an SDK's attribute limit may drop it."""
    attributes = span.attributes
    if any(key in attributes for key in _TOOL_KEYS):
        return "execute_tool"
    if span.dropped_attributes and any(key in attributes for key in _RESPONSE_KEYS):
        return "invoke_agent" if span.name.startswith("invoke_agent") else "chat"
    is_model_request = "gen_ai.request.model" in attributes and "gen_ai.agent.name" not in attributes
    has_response = any(key in attributes for key in (*_LEGACY_RESPONSE_KEYS, *_RESPONSE_KEYS))
    return "chat" if has_response and (is_model_request or span.dropped_attributes) else None


def _read_first_finish_reason(attributes: Mapping[str, Any]) -> str | None:
    if (raw := attributes.get("gen_ai.response.finish_reasons")) is None:
        return None
    reasons, _ = parse_value(raw)
    return coerce_string(reasons[0] if type(reasons) is list and reasons else reasons)


def _read_usage(attributes: Mapping[str, Any]) -> Usage | None:
    get = attributes.get
    input_tokens, output_tokens = get("gen_ai.usage.input_tokens"), get("gen_ai.usage.output_tokens")
    cached_tokens = get("gen_ai.usage.cache_read.input_tokens") or get("gen_ai.usage.cache_read_input_tokens")
    cost = get("operation.cost", get("gen_ai.usage.cost"))
    return build_usage(
        input_tokens=coerce_int(get("gen_ai.usage.prompt_tokens") if input_tokens is None else input_tokens),
        output_tokens=coerce_int(get("gen_ai.usage.completion_tokens") if output_tokens is None else output_tokens),
        cached_tokens=coerce_int(cached_tokens) if cached_tokens else None,
        cost=None if cost is None else coerce_float(cost),
    )


def _find_read_only_hint(attributes: Mapping[str, Any]) -> bool | None:
    for key in _READ_ONLY_HINT_KEYS:
        if key in attributes:
            return history.get_read_only_hint(parse_value(attributes[key])[0])
    return None


def _read_retrieval(span: Span) -> ToolExecution:
    attributes = span.attributes
    query = attributes.get("gen_ai.retrieval.query.text")
    top_k = attributes.get("gen_ai.retrieval.top_k", attributes.get("gen_ai.request.top_k"))
    return ToolExecution(
        span.metadata,
        kind="retrieval",
        name=coerce_string(attributes.get("gen_ai.data_source.id")) or "retrieval",
        arguments=None if query is None else _omit_none(query=query, top_k=top_k),
        result=attributes.get("gen_ai.retrieval.documents"),
        error_info=get_span_error(span),
        read_only=True,
    )


def _read_memory_operation(span: Span, operation: str) -> ToolExecution:
    attributes = span.attributes
    store_id, record_id = attributes.get("gen_ai.memory.store.id"), attributes.get("gen_ai.memory.record.id")
    query, records = attributes.get("gen_ai.memory.query.text"), attributes.get("gen_ai.memory.records")
    result = None
    if operation == "search_memory":
        arguments, result = query and _omit_none(store_id=store_id, query=query), records
    elif operation == "create_memory_store":
        arguments, result = {}, _omit_none(store_id=store_id)
    elif operation.startswith("delete"):
        arguments = _omit_none(store_id=store_id, record_id=record_id, query=query)
    elif operation == "create_memory":
        # The store generates the ids of new records, so they belong to the result and not to the arguments.
        contents, generated_ids = _split_record_ids(records)
        arguments = contents and _omit_none(store_id=store_id, records=contents)
        result = _omit_none(record_id=record_id, ids=generated_ids)
    else:
        arguments = records and _omit_none(store_id=store_id, record_id=record_id, records=records)
    return ToolExecution(
        span.metadata,
        kind="memory",
        name=operation,
        arguments=arguments,
        result=result,
        error_info=get_span_error(span),
    )


def _split_record_ids(raw_records: Any) -> tuple[Any, list[Any] | None]:
    """Return the memory records in `raw_records` without their ids, and the ids."""
    records, is_truncated = parse_value(raw_records)
    if is_truncated or type(records) is not list:
        return (None if is_truncated else records), None
    return records, [record.pop("id") for record in records if type(record) is dict and "id" in record] or None


def _omit_none(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}
