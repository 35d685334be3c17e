"""Decode Jaeger's native JSON, as returned by its query API or downloaded from its UI."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from otel_agent_diff.formats.rows import Row
from otel_agent_diff.telemetry import (
    JAEGER_WARNINGS_ATTRIBUTE,
    NonEmptyId,
    Record,
    Span,
    SpanEvent,
    SpanMetadata,
    normalize_span_id,
    normalize_trace_id,
)


class _Tag(msgspec.Struct, gc=False):
    key: str
    type: str = ""
    value: Any = None


class _SpanLog(msgspec.Struct):
    fields: list[_Tag] | None = None


class _Reference(msgspec.Struct, rename={"kind": "refType", "trace_id": "traceID", "span_id": "spanID"}):
    kind: str
    trace_id: str
    span_id: str


class _Process(msgspec.Struct):
    tags: list[_Tag] | None = None


class _SpanRow(msgspec.Struct, rename="camel"):
    trace_id: NonEmptyId = msgspec.field(name="traceID")
    span_id: NonEmptyId = msgspec.field(name="spanID")
    operation_name: str
    start_time: int  # Microseconds, like `duration`.
    duration: int
    parent_span_id: str | None = msgspec.field(default=None, name="parentSpanID")
    references: list[_Reference] | None = None
    tags: list[_Tag] | None = None
    logs: list[_SpanLog] | None = None
    warnings: list[str] | None = None
    process: _Process | None = None


def attach_processes(trace: Row) -> None:
    """Give each span of `trace` the `process` that its `processID` refers to, if `trace` has a table of them."""
    if type(processes := trace.get("processes")) is dict and type(spans := trace.get("spans")) is list:
        for span in spans:
            if type(span) is dict and type(process_id := span.get("processID")) is str and not span.get("process"):
                span["process"] = processes.get(process_id)


def decode_rows(rows: list[Row]) -> Iterator[Record]:
    """Yield a span for each Jaeger span in `rows`."""
    for row in rows:
        span = msgspec.convert(row, _SpanRow, strict=False)
        trace_id, tags = normalize_trace_id(span.trace_id), _convert_tags(span.tags)
        if span.warnings:
            tags[JAEGER_WARNINGS_ATTRIBUTE] = span.warnings
        parent_ids = (
            reference.span_id
            for reference in span.references or ()
            if reference.kind == "CHILD_OF" and normalize_trace_id(reference.trace_id) == trace_id
        )
        metadata = SpanMetadata(
            trace_id=trace_id,
            span_id=normalize_span_id(span.span_id),
            parent_id=normalize_span_id(next(parent_ids, span.parent_span_id)),
            start_time=span.start_time * 1000,
            end_time=(span.start_time + span.duration) * 1000,
            failed=tags.pop("error", None) in (True, "true") or tags.get("otel.status_code") == "ERROR",
        )
        log_fields = (_convert_tags(log.fields) for log in span.logs or ())
        events = [SpanEvent(str(fields.pop("event", "")), fields) for fields in log_fields]
        converted_span = build_tagged_span(metadata, span.operation_name, tags, events)
        converted_span.resource = _convert_tags(span.process.tags) if span.process else None
        yield converted_span


def build_tagged_span(metadata: SpanMetadata, name: str, tags: Row, events: Sequence[SpanEvent]) -> Span:
    """Build a span whose scope, status message and dropped attribute count are in `tags`, as outside OTLP."""
    return Span(
        metadata,
        name,
        tags,
        events=events,
        scope=str(tags.get("otel.scope.name") or tags.get("otel.library.name") or ""),
        dropped_attributes=msgspec.convert(tags.get("otel.dropped_attributes_count", 0), int, strict=False),
        status_message=str(tags.get("otel.status_description") or ""),
    )


def _convert_tags(tags: list[_Tag] | None) -> Row:
    return {
        tag.key: int(tag.value) if tag.type == "int64" and type(tag.value) is str else tag.value for tag in tags or ()
    }
