"""Decode rows that each contain one span or log record, as the Python console exporters and span dumps write them."""

from collections.abc import Iterator
from typing import Any

import msgspec

from otel_agent_diff.formats.otlp_json import decode_attributes
from otel_agent_diff.formats.rows import RawTimestamp, Row, coerce_object, convert_row, parse_timestamp
from otel_agent_diff.telemetry import (
    REMOTE_PARENT_FLAG,
    LogRecord,
    NonEmptyId,
    Record,
    Span,
    SpanEvent,
    SpanMetadata,
    normalize_span_id,
    normalize_trace_id,
)

_RawAttributes = Row | list[Any] | None
_SPAN_ALIASES = {
    "parent_id": "parent_span_id",
    "start_time_unix_nano": "start_time",
    "end_time_unix_nano": "end_time",
    "span_events": "events",
    "instrumentation_scope": "scope",
    "status_code": "status",
    "dropped_attributes": "dropped_attributes_count",
    "resource_attributes": "resource",
}
_LOG_ALIASES = {"time_unix_nano": "timestamp", "observed_time_unix_nano": "observed_timestamp"}


class _EventRow(msgspec.Struct):
    name: str | None = None
    event_name: str | None = None
    attributes: _RawAttributes = None


class _SpanRow(msgspec.Struct):
    trace_id: NonEmptyId
    span_id: NonEmptyId
    start_time: RawTimestamp
    end_time: RawTimestamp = None
    parent_span_id: str = ""
    name: str = ""
    attributes: _RawAttributes = None
    events: list[_EventRow] = []
    status: Row | str | int = 0
    status_message: Any = None
    scope: Row | str = ""
    flags: int = 0
    dropped_attributes_count: int = 0
    resource: Any = None


class _LogRow(msgspec.Struct):
    trace_id: str = ""
    span_id: str = ""
    timestamp: RawTimestamp = None
    observed_timestamp: RawTimestamp = None
    event_name: str = ""
    severity_number: int | str = 0
    severity_text: str = ""
    body: Any = None
    attributes: _RawAttributes = None
    scope: Row | str = ""


def decode_rows(rows: list[Row]) -> Iterator[Record]:
    """Yield a log record for each of `rows` that has a `body`, and a span for each other row."""
    return (_decode_log_row(row) if "body" in row else decode_span_row(row) for row in rows)


def decode_span_row(row: Row) -> Span:
    """Decode `row`, whose ids are at the top level or in a `context` object."""
    context = row.get("context")
    if type(context) is dict:
        row = row | context
        if type(context.get("span_id")) is int or type(row.get("parent")) is dict:
            row |= _format_integer_ids(row)
    span = convert_row(row, _SpanRow, _SPAN_ALIASES)
    metadata = SpanMetadata(
        trace_id=normalize_trace_id(span.trace_id),
        span_id=normalize_span_id(span.span_id),
        parent_id=normalize_span_id(span.parent_span_id),
        start_time=parse_timestamp(span.start_time),
        end_time=parse_timestamp(span.end_time),
        failed=_is_error_status(span.status),
        has_remote_parent=span.flags & REMOTE_PARENT_FLAG != 0,
    )
    return Span(
        metadata,
        span.name,
        _convert_attributes(span.attributes),
        events=[
            SpanEvent(event.name or event.event_name or "", _convert_attributes(event.attributes))
            for event in span.events
        ],
        scope=_get_scope_name(span.scope),
        dropped_attributes=span.dropped_attributes_count,
        status_message=_get_status_message(span),
        resource=_convert_resource(span.resource),
    )


def _format_integer_ids(row: Row) -> Row:
    """Return the ids of `row` in hex. A dump of the Python SDK's span contexts, as any-agent writes, has integers."""
    ids = {
        "trace_id": row.get("trace_id"),
        "span_id": row.get("span_id"),
        "parent_span_id": coerce_object(row.get("parent")).get("span_id")
        or row.get("parent_span_id", row.get("parent_id")),
    }
    return {key: f"{value:x}" if type(value) is int else value for key, value in ids.items()}


def _decode_log_row(row: Row) -> LogRecord:
    record = convert_row(row, _LogRow, _LOG_ALIASES)
    timestamp = parse_timestamp(record.timestamp or record.observed_timestamp)
    return LogRecord(
        SpanMetadata.from_log(normalize_trace_id(record.trace_id), normalize_span_id(record.span_id), timestamp),
        event_name=record.event_name,
        severity=record.severity_number if isinstance(record.severity_number, int) else 0,
        severity_text=record.severity_text,
        body=record.body,
        attributes=_convert_attributes(record.attributes),
        scope=_get_scope_name(record.scope),
    )


def _is_error_status(status: Row | str | int) -> bool:
    if isinstance(status, dict):
        status = status.get("code") or status.get("status_code") or status.get("statusCode") or 0
    return status in (2, "2") or str(status).upper().endswith("ERROR")


def _get_status_message(span: _SpanRow) -> str:
    status = span.status if isinstance(span.status, dict) else {}
    return str(status.get("message") or status.get("description") or span.status_message or "")


def _get_scope_name(scope: Row | str) -> str:
    return scope if isinstance(scope, str) else str(scope.get("name") or "")


def _convert_resource(resource: Any) -> Row | None:
    """Convert `resource`, which is a set of attributes or an object that has them. Ignore any other value."""
    attributes = resource.get("attributes", resource) if isinstance(resource, dict) else resource
    try:
        return _convert_attributes(attributes) if isinstance(attributes, dict | list) else None
    except msgspec.ValidationError:
        return None


def _convert_attributes(attributes: _RawAttributes) -> Row:
    return decode_attributes(attributes) if isinstance(attributes, list) else attributes or {}
