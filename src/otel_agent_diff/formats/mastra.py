"""Decode the spans that Mastra stores or exports as JSON into the attributes of its OpenTelemetry exporter."""

from collections.abc import Iterator
from typing import Any

import msgspec

from otel_agent_diff.formats.rows import RawTimestamp, Row, coerce_object, parse_timestamp
from otel_agent_diff.telemetry import NonEmptyId, Span, SpanMetadata, normalize_span_id, normalize_trace_id

_TOOL_TYPES = ("tool_call", "mcp_tool_call", "provider_tool_call")
_OPERATIONS = {"agent_run": "invoke_agent", "workflow_run": "invoke_workflow"}
# The keys of the spans that Mastra passes to an exporter, with those of its storage.
_STORAGE_KEYS = {
    "id": "spanId",
    "type": "spanType",
    "startTime": "startedAt",
    "endTime": "endedAt",
    "errorInfo": "error",
}


class _SpanRow(msgspec.Struct, rename="camel", gc=False):
    trace_id: NonEmptyId
    span_id: NonEmptyId
    span_type: str
    started_at: RawTimestamp
    ended_at: RawTimestamp = None
    parent_span_id: str | None = None
    name: str | None = None
    entity_id: str | None = None
    entity_name: str | None = None
    is_event: bool | None = None
    attributes: Row | None = None
    metadata: Row | None = None
    input: Any = None
    output: Any = None
    error: Any = None


def decode_rows(rows: list[Row]) -> Iterator[Span]:
    """Yield a span for each of `rows`."""
    for row in rows:
        fields = row if "spanType" in row else {_STORAGE_KEYS.get(key, key): value for key, value in row.items()}
        span = msgspec.convert(fields, _SpanRow, strict=False)
        metadata = SpanMetadata(
            trace_id=normalize_trace_id(span.trace_id),
            span_id=normalize_span_id(span.span_id),
            parent_id=normalize_span_id(span.parent_span_id),
            start_time=parse_timestamp(span.started_at),
            end_time=parse_timestamp(span.started_at if span.is_event else span.ended_at),
            failed=bool(span.error) or (span.attributes or {}).get("success") is False,
        )
        attributes = {key: value for key, value in _build_attributes(span).items() if value is not None}
        message = coerce_object(span.error).get("message") or span.error or ""
        yield Span(metadata, span.name or "", attributes, status_message=str(message))


def _build_attributes(span: _SpanRow) -> Row:
    fields, metadata, span_type = span.attributes or {}, span.metadata or {}, span.span_type
    attributes = {"mastra.span.type": span_type, "gen_ai.conversation.id": metadata.get("threadId")}
    if span.error:
        attributes["error.type"] = coerce_object(span.error).get("id")
    if span_type in _TOOL_TYPES:
        return attributes | {
            "gen_ai.tool.name": span.entity_name or span.entity_id or fields.get("toolId"),
            "gen_ai.tool.call.id": fields.get("toolCallId") or metadata.get("toolCallId"),
            "gen_ai.tool.call.arguments": _encode_content(span.input),
            "gen_ai.tool.call.result": _encode_content(span.output),
        }
    if span_type in _OPERATIONS:
        return attributes | {
            "gen_ai.operation.name": _OPERATIONS[span_type],
            "gen_ai.agent.name": span.entity_name or span.entity_id or fields.get("agentId"),
            "gen_ai.system_instructions": fields.get("instructions"),
            "gen_ai.tool.definitions": fields.get("availableTools"),
        }
    if span_type in ("model_generation", "model_step", "model_inference"):
        usage = coerce_object(fields.get("usage"))
        return attributes | {
            f"mastra.{span_type}.input": _encode_content(span.input),
            f"mastra.{span_type}.output": _encode_content(span.output),
            "gen_ai.request.model": fields.get("model") or coerce_object(metadata.get("modelMetadata")).get("modelId"),
            "gen_ai.response.finish_reasons": fields.get("finishReason"),
            "gen_ai.usage.input_tokens": usage.get("inputTokens", usage.get("promptTokens")),
            "gen_ai.usage.output_tokens": usage.get("outputTokens", usage.get("completionTokens")),
            "gen_ai.usage.cache_read.input_tokens": coerce_object(usage.get("inputDetails")).get("cacheRead"),
        }
    return attributes


def _encode_content(value: Any) -> str | None:
    return value if value is None or type(value) is str else msgspec.json.encode(value).decode()
