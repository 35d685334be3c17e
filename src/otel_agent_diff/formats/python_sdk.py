"""Convert the spans and log records of the OpenTelemetry Python SDK, without modifying them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import SpanContext, StatusCode

from otel_agent_diff.telemetry import LogRecord, Span, SpanEvent, SpanMetadata

if TYPE_CHECKING:
    from opentelemetry.sdk.logs import ReadWriteLogRecord
    from opentelemetry.sdk.resources import Resource

# Spans share one resource, whose hash is too slow for `lru_cache`.
_last_resource: tuple[Resource | None, Mapping[str, Any]] = None, {}


def convert_sdk_span(span: ReadableSpan) -> Span:
    """Convert `span`, copying its attributes."""
    context: SpanContext = span.context
    parent, scope, status = span.parent, span.instrumentation_scope, span.status
    metadata = SpanMetadata(
        trace_id=f"{context.trace_id:032x}",
        span_id=f"{context.span_id:016x}",
        parent_id=f"{parent.span_id:016x}" if parent else "",
        start_time=span.start_time or 0,
        end_time=span.end_time or 0,
        failed=status.status_code is StatusCode.ERROR,
        has_remote_parent=bool(parent and parent.is_remote),
    )
    return Span(
        metadata,
        span.name,
        _copy_attributes(span.attributes),
        events=[SpanEvent(event.name, _copy_attributes(event.attributes)) for event in span.events],
        scope=scope.name if scope else "",
        dropped_attributes=span.dropped_attributes,
        status_message=status.description or "",
        # The SDK has no public accessor for the limit that it applied to a span.
        attribute_length_limit=getattr(getattr(span, "_attributes", None), "max_value_len", None),
        resource=_get_resource_attributes(span.resource),
    )


def _copy_attributes(attributes: Any) -> dict[str, Any]:
    """Copy the dict inside the SDK's `attributes`. `dict()`, like every access, makes a Python call for each key."""
    try:
        copy: dict[str, Any] = attributes.copy()
    except AttributeError:
        copy = dict(attributes or {})
    return copy


def _get_resource_attributes(resource: Resource) -> Mapping[str, Any]:
    """Return one copy of the attributes of the immutable `resource` for consecutive spans."""
    global _last_resource
    if (entry := _last_resource)[0] is not resource:
        entry = _last_resource = resource, _copy_attributes(resource.attributes)
    return entry[1]


def convert_sdk_log_record(sdk_record: ReadWriteLogRecord) -> LogRecord:
    """Convert `sdk_record`, copying its attributes."""
    record, scope = sdk_record.log_record, sdk_record.instrumentation_scope
    timestamp = record.timestamp or record.observed_timestamp or 0
    return LogRecord(
        build_log_metadata(record.trace_id or 0, record.span_id or 0, timestamp),
        event_name=record.event_name or "",
        severity=record.severity_number.value if record.severity_number else 0,
        severity_text=record.severity_text or "",
        body=record.body,
        attributes=_copy_attributes(record.attributes),
        scope=scope.name if scope else "",
    )


def build_log_metadata(trace_id: int, span_id: int, timestamp: int) -> SpanMetadata:
    """Build the metadata of a log record from the SDK's integer `trace_id` and `span_id`."""
    return SpanMetadata.from_log(
        f"{trace_id:032x}" if trace_id else "", f"{span_id:016x}" if span_id else "", timestamp
    )
