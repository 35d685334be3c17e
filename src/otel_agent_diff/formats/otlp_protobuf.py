"""Decode one OTLP protobuf export request. Invalid data raises ValueError before any record is yielded."""

__lazy_modules__ = ["opentelemetry.proto.metrics.v1.metrics_pb2"]

from base64 import b64encode
from collections.abc import Iterator, Sequence
from typing import Any

from google.protobuf.message import DecodeError, Message
from google.protobuf.unknown_fields import UnknownFieldSet
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.logs.v1 import logs_pb2
from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData
from opentelemetry.proto.trace.v1 import trace_pb2

from otel_agent_diff.telemetry import REMOTE_PARENT_FLAG, LazyList, LogRecord, Record, Span, SpanEvent, SpanMetadata

_STATUS_CODE_ERROR = 2
_TRACE_ID_BYTES = 16
_SPAN_ID_BYTES = 8


def decode_trace_request(data: bytes) -> Iterator[Span]:
    """Validate `data` as a trace export request, and return an iterator over its spans."""
    request = _parse_message(trace_pb2.TracesData, data)  # TracesData has the wire format of an export request.
    groups = [group for resource in request.resource_spans for group in resource.scope_spans]
    for group in groups:
        for span in group.spans:
            if len(span.trace_id) != _TRACE_ID_BYTES or len(span.span_id) != _SPAN_ID_BYTES:
                raise _build_id_length_error("span", span)
    return _iter_spans(request)


def decode_logs_request(data: bytes) -> Iterator[LogRecord]:
    """Validate `data` as a logs export request, and return an iterator over its log records."""
    request = _parse_message(logs_pb2.LogsData, data)
    groups = [group for resource in request.resource_logs for group in resource.scope_logs]
    for group in groups:
        for record in group.log_records:
            if len(record.trace_id) not in (0, _TRACE_ID_BYTES) or len(record.span_id) not in (0, _SPAN_ID_BYTES):
                raise _build_id_length_error("log record", record)
        # Field 1 of a span or a metric has a different wire type, so it is parsed as an unknown field.
        if group.log_records and any(field.field_number == 1 for field in iter(UnknownFieldSet(group.log_records[0]))):
            raise ValueError("the request contains spans or metrics, expected log records")
    return (_convert_log_record(record, group.scope.name) for group in groups for record in group.log_records)


def decode_any_request(data: bytes) -> Iterator[Record]:
    """Decode `data` as traces, logs or metrics, because a file does not declare its signal. Metrics are ignored."""
    try:
        return decode_trace_request(data)
    except ValueError as trace_error:
        try:
            return decode_logs_request(data)
        except ValueError:
            if _is_metrics_request(data):
                return iter(())
            raise trace_error from None


def _parse_message[MessageType: Message](message_type: type[MessageType], data: bytes) -> MessageType:
    try:
        return message_type.FromString(data)
    except DecodeError:
        raise ValueError("the protobuf message is corrupt, truncated or nested too deeply") from None


def _build_id_length_error(record_type: str, record: trace_pb2.Span | logs_pb2.LogRecord) -> ValueError:
    return ValueError(
        f"a {record_type} has a trace_id of {len(record.trace_id)} bytes and a span_id of {len(record.span_id)}, "
        f"expected {_TRACE_ID_BYTES} and {_SPAN_ID_BYTES}"
    )


def _is_metrics_request(data: bytes) -> bool:
    try:
        request = _parse_message(MetricsData, data)
    except ValueError:
        return False
    groups = (group for resource in request.resource_metrics for group in resource.scope_metrics)
    return all(metric.name and metric.WhichOneof("data") for group in groups for metric in group.metrics)


def _iter_spans(request: trace_pb2.TracesData) -> Iterator[Span]:
    for resource_spans in request.resource_spans:
        resource = _convert_attributes(resource_spans.resource.attributes)
        for group in resource_spans.scope_spans:
            scope_name = group.scope.name
            for span in group.spans:
                yield _convert_span(span, scope_name, resource)


def _convert_span(span: trace_pb2.Span, scope_name: str, resource: dict[str, Any]) -> Span:
    metadata = SpanMetadata(
        trace_id=span.trace_id.hex(),
        span_id=span.span_id.hex(),
        parent_id=_format_optional_id(span.parent_span_id),
        start_time=span.start_time_unix_nano,
        end_time=span.end_time_unix_nano,
        failed=span.status.code == _STATUS_CODE_ERROR,
        has_remote_parent=span.flags & REMOTE_PARENT_FLAG != 0,
    )
    events = span.events
    return Span(
        metadata,
        span.name,
        _convert_attributes(span.attributes),
        events=[SpanEvent(event.name, _convert_attributes(event.attributes)) for event in events] if events else (),
        scope=scope_name,
        dropped_attributes=span.dropped_attributes_count,
        status_message=span.status.message if metadata.failed else "",
        resource=resource,
    )


def _convert_log_record(record: logs_pb2.LogRecord, scope_name: str) -> LogRecord:
    timestamp = record.time_unix_nano or record.observed_time_unix_nano
    return LogRecord(
        SpanMetadata.from_log(_format_optional_id(record.trace_id), _format_optional_id(record.span_id), timestamp),
        event_name=record.event_name,
        severity=record.severity_number,
        severity_text=record.severity_text,
        body=_convert_value(record.body),
        attributes=_convert_attributes(record.attributes),
        scope=scope_name,
    )


def _format_optional_id(id_bytes: bytes) -> str:
    return id_bytes.hex() if any(id_bytes) else ""


def _convert_attributes(key_values: Sequence[KeyValue]) -> dict[str, Any]:
    # Most values are non-empty strings or non-zero integers, which are read without a function call.
    # A slice is a list, which is faster to iterate than protobuf's container.
    return {
        pair.key: (value := pair.value).string_value or value.int_value or _convert_value(value)
        for pair in key_values[:]
    }


def _convert_value(value: AnyValue) -> Any:
    field_name = value.WhichOneof("value")
    if field_name == "kvlist_value":
        return _convert_attributes(value.kvlist_value.values)
    if field_name == "array_value":
        return LazyList(value.array_value.values, _convert_value)
    if field_name == "bytes_value":
        return b64encode(value.bytes_value).decode()  # Matches the OTLP/JSON encoding.
    return field_name and getattr(value, field_name)
