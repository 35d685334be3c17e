"""Decode OTLP/JSON: one export request of traces or logs, or an array of requests, as `jq --slurp` produces.

The variants that generic protobuf encoders and Tempo write are accepted: base64 ids, snake_case keys and legacy names.
"""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any

import msgspec
from msgspec import UNSET, UnsetType

from otel_agent_diff.telemetry import (
    REMOTE_PARENT_FLAG,
    LazyList,
    LogRecord,
    NonEmptyId,
    Record,
    Span,
    SpanEvent,
    SpanMetadata,
    normalize_parent_id,
    normalize_span_id,
    normalize_trace_id,
)

OTLP_JSON_FORMAT_NAME = "OTLP JSON"

_SNAKE_CASE_KEY_SUFFIX = rb'_[a-z_]++"\s*+:'  # Cannot match inside a string, where the quote would be escaped.
_TIMESTAMP_BITS = 64
_ERROR_STATUS_CODES = (2, "2", "STATUS_CODE_ERROR", "ERROR")
_SEVERITY_NUMBERS = {"TRACE": 1, "DEBUG": 5, "INFO": 9, "WARN": 13, "ERROR": 17, "FATAL": 21}


class _Message(msgspec.Struct, rename="camel", gc=False):
    """The base of the OTLP messages.

    Every optional field accepts null, which means the field's default in protobuf's JSON mapping.

    Fields named `snake_*` accept only null. A snake_case document therefore fails validation and is decoded again with
    converted keys, instead of losing its data as unknown fields.
    """


class _AnyValue(_Message, gc=False):
    string_value: str | None = None
    int_value: int | None = None
    double_value: float | None = None
    bool_value: bool | None = None
    array_value: "_ArrayValue | None" = None
    kvlist_value: "_KeyValueList | None" = None
    bytes_value: str | None = None
    snake_string: None = msgspec.field(default=None, name="string_value")


class _KeyValue(_Message, gc=False):
    key: str | None = None
    value: _AnyValue | None = None


class _ArrayValue(_Message, gc=False):
    values: Sequence[_AnyValue] | None = None


class _KeyValueList(_Message, gc=False):
    values: Sequence[_KeyValue] | None = None


class _Status(_Message, gc=False):
    code: int | str | None = None
    message: str | None = None


class _Event(_Message, gc=False):
    name: str | None = None
    attributes: Sequence[_KeyValue] | None = None


class _Span(_Message, gc=False):
    trace_id: NonEmptyId
    span_id: NonEmptyId
    parent_span_id: str | None = None
    name: str | None = None
    start_time_unix_nano: int | None = None
    end_time_unix_nano: int | None = None
    attributes: Sequence[_KeyValue] | None = None
    events: Sequence[_Event] | None = None
    status: _Status | None = None
    flags: int | None = None
    dropped_attributes_count: int | None = None
    snake_start: None = msgspec.field(default=None, name="start_time_unix_nano")


class _LogRecord(_Message, gc=False):
    trace_id: str | None = None
    span_id: str | None = None
    time_unix_nano: int | None = None
    observed_time_unix_nano: int | None = None
    event_name: str | None = None
    severity_number: int | str | None = None
    severity_text: str | None = None
    body: _AnyValue | None = None
    attributes: Sequence[_KeyValue] | None = None


class _InstrumentationScope(_Message):
    name: str | None = None


class _ScopeRecords(_Message):
    """ScopeSpans or ScopeLogs."""

    scope: _InstrumentationScope | None = None
    instrumentation_library: _InstrumentationScope | None = None
    spans: Sequence[_Span] | None = None
    log_records: Sequence[_LogRecord] | None = None


class _Resource(_Message):
    attributes: Sequence[_KeyValue] | None = None


class _ResourceRecords(_Message):
    """ResourceSpans or ResourceLogs."""

    resource: _Resource | None = None
    scope_spans: Sequence[_ScopeRecords] | None = None
    scope_logs: Sequence[_ScopeRecords] | None = None
    instrumentation_library_spans: Sequence[_ScopeRecords] | None = None
    snake_spans: None = msgspec.field(default=None, name="scope_spans")
    snake_logs: None = msgspec.field(default=None, name="scope_logs")


class _ExportRequest(_Message):
    """An export request. A field that is null, unlike one that is absent, identifies the document as OTLP."""

    resource_spans: Sequence[_ResourceRecords] | UnsetType | None = UNSET
    resource_logs: Sequence[_ResourceRecords] | UnsetType | None = UNSET
    resource_metrics: msgspec.Raw = msgspec.Raw()
    batches: Sequence[_ResourceRecords] | None = None
    snake_spans: UnsetType | None = msgspec.field(default=UNSET, name="resource_spans")
    snake_logs: UnsetType | None = msgspec.field(default=UNSET, name="resource_logs")
    snake_metrics: UnsetType | None = msgspec.field(default=UNSET, name="resource_metrics")


# Not strict, because OTLP/JSON encodes 64-bit integers as strings.
_decode_requests = msgspec.json.Decoder(_ExportRequest | list[_ExportRequest], strict=False).decode


def decode_json_request(document: bytes | memoryview) -> Iterator[Record] | None:
    """Parse `document` eagerly and return an iterator over its records, or None if it is not OTLP."""
    try:
        decoded = _decode_requests(document)
    except msgspec.ValidationError:
        decoded = _decode_requests(_convert_keys_to_camel_case(document))
    requests = decoded if isinstance(decoded, list) else [decoded]
    return chain.from_iterable(map(_iter_records, requests)) if requests and all(map(_has_signal, requests)) else None


def decode_attributes(key_values: list[Any]) -> dict[str, Any]:
    """Convert `key_values`, a parsed OTLP attribute list embedded in another format, to a dict."""
    document = _convert_keys_to_camel_case(msgspec.json.encode(key_values))
    return _convert_attributes(msgspec.json.decode(document, type=list[_KeyValue], strict=False))


def _convert_keys_to_camel_case(document: bytes | memoryview) -> bytes:
    return re.sub(_SNAKE_CASE_KEY_SUFFIX, lambda match: _to_camel_case(match[0]), document)


@lru_cache(maxsize=256)
def _to_camel_case(key_suffix: bytes) -> bytes:
    return key_suffix.title().replace(b"_", b"")


def _has_signal(request: _ExportRequest) -> bool:
    signals = (
        request.resource_spans,
        request.resource_logs,
        request.snake_spans,
        request.snake_logs,
        request.snake_metrics,
    )
    return (
        any(signal is not UNSET for signal in signals) or request.batches is not None or bool(request.resource_metrics)
    )


def _iter_records(request: _ExportRequest) -> Iterator[Record]:
    for resource in (*(request.resource_spans or request.batches or ()), *(request.resource_logs or ())):
        scope_spans = resource.scope_spans or resource.instrumentation_library_spans or ()
        resource_attributes = _convert_attributes(resource.resource.attributes) if resource.resource else None
        for scope_records in (*scope_spans, *(resource.scope_logs or ())):
            scope = scope_records.scope or scope_records.instrumentation_library
            scope_name = (scope and scope.name) or ""
            for span in scope_records.spans or ():
                yield _convert_span(span, scope_name, resource_attributes)
            for record in scope_records.log_records or ():
                yield _convert_log_record(record, scope_name)


def _convert_span(span: _Span, scope_name: str, resource: dict[str, Any] | None) -> Span:
    # This runs for every span, and positional arguments are faster.
    start_time, end_time, status = span.start_time_unix_nano or 0, span.end_time_unix_nano or 0, span.status
    metadata = SpanMetadata(
        normalize_trace_id(span.trace_id),
        normalize_span_id(span.span_id),
        normalize_parent_id(span.parent_span_id),
        start_time,
        end_time,
        status is not None and status.code in _ERROR_STATUS_CODES,
        (span.flags or 0) & REMOTE_PARENT_FLAG != 0,
    )
    if (abs(start_time) | abs(end_time)) >> _TIMESTAMP_BITS:
        raise ValueError(f"a timestamp of span {metadata.span_id} does not fit in {_TIMESTAMP_BITS} bits")
    return Span(
        metadata,
        span.name or "",
        _convert_attributes(span.attributes),
        list(map(_convert_event, span.events)) if span.events else (),
        scope_name,
        span.dropped_attributes_count or 0,
        (status and status.message) or "",
        resource=resource,
    )


def _convert_event(event: _Event) -> SpanEvent:
    return SpanEvent(event.name or "", _convert_attributes(event.attributes))


def _convert_log_record(record: _LogRecord, scope_name: str) -> LogRecord:
    timestamp = record.time_unix_nano or record.observed_time_unix_nano or 0
    if abs(timestamp) >> _TIMESTAMP_BITS:
        raise ValueError(f"the timestamp of a log record does not fit in {_TIMESTAMP_BITS} bits")
    severity = record.severity_number or 0
    if isinstance(severity, str):
        severity = _SEVERITY_NUMBERS.get(severity.removeprefix("SEVERITY_NUMBER_").rstrip("234"), 0)
    return LogRecord(
        SpanMetadata.from_log(normalize_trace_id(record.trace_id), normalize_span_id(record.span_id), timestamp),
        event_name=record.event_name or "",
        severity=severity,
        severity_text=record.severity_text or "",
        body=record.body and _convert_value(record.body),
        attributes=_convert_attributes(record.attributes),
        scope=scope_name,
    )


def _convert_attributes(key_values: Sequence[_KeyValue] | None) -> dict[str, Any]:
    # Most values are non-empty strings, which are read without a function call.
    return {
        pair.key or "": (value := pair.value) and (value.string_value or _convert_value(value))
        for pair in key_values or ()
    }


def _convert_value(value: _AnyValue) -> Any:
    if value.int_value is not None:
        return value.int_value
    if value.array_value is not None:
        return LazyList(value.array_value.values or (), _convert_value)
    if value.kvlist_value is not None:
        return _convert_attributes(value.kvlist_value.values)
    if value.string_value is not None:
        return value.string_value
    if value.double_value is not None:
        return value.double_value
    return value.bytes_value if value.bool_value is None else value.bool_value
