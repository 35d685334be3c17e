"""Decode Zipkin JSON, version 2."""

from collections.abc import Iterator

import msgspec

from otel_agent_diff.formats.jaeger import build_tagged_span
from otel_agent_diff.formats.rows import Row, coerce_object
from otel_agent_diff.telemetry import (
    NonEmptyId,
    Record,
    SpanEvent,
    SpanMetadata,
    Truncation,
    normalize_span_id,
    normalize_trace_id,
)

_DEFAULT_MAX_TAG_LENGTH = 128  # The default `max_tag_value_length` of the Python exporter.


class _Annotation(msgspec.Struct):
    value: str = ""


class _SpanRow(msgspec.Struct, rename="camel"):
    trace_id: NonEmptyId
    id: NonEmptyId
    parent_id: str | None = None
    name: str | None = None
    timestamp: int | None = None  # Microseconds, like `duration`.
    duration: int | None = None
    shared: bool | None = None  # True for a server span that reuses the id of its client span.
    tags: Row | None = None
    annotations: list[_Annotation] | None = None


def decode_rows(rows: list[Row]) -> Iterator[Record]:
    """Yield a span for each Zipkin span in `rows`, then a `Truncation` if the exporter truncated their tags."""
    max_tag_length = 0
    for row in rows:
        span = msgspec.convert(row, _SpanRow, strict=False)
        tags, start_time = span.tags or {}, (span.timestamp or 0) * 1000
        span_id, parent_id = (f"{span.id} server", span.id) if span.shared else (span.id, span.parent_id)
        if (error := tags.pop("error", "false")) not in ("false", "true", True):
            tags.setdefault("otel.status_description", error)
        metadata = SpanMetadata(
            trace_id=normalize_trace_id(span.trace_id),
            span_id=normalize_span_id(span_id),
            parent_id=normalize_span_id(parent_id),
            start_time=start_time,
            end_time=0 if span.duration is None or not start_time else start_time + span.duration * 1000,
            failed=error != "false" or tags.get("otel.status_code") == "ERROR",
        )
        events = [_parse_annotation(annotation.value) for annotation in span.annotations or ()]
        if max_tag_length <= _DEFAULT_MAX_TAG_LENGTH:
            mappings = (tags, *(event.attributes for event in events))
            lengths = (len(value) for mapping in mappings for value in mapping.values() if type(value) is str)
            max_tag_length = max([max_tag_length, *lengths])
        yield build_tagged_span(metadata, span.name or "", tags, events)
    if max_tag_length == _DEFAULT_MAX_TAG_LENGTH:  # The exporter leaves no other evidence of truncation.
        yield Truncation(
            f"has its tags cut to {max_tag_length} characters (raise the Zipkin exporter's max_tag_value_length)"
        )


def _parse_annotation(text: str) -> SpanEvent:
    """Parse `{name: attributes}` (Python), `name|attributes|dropped` (the Collector) or `"name":attributes`."""
    for name, attributes in coerce_object(f"{{{text}}}" if text.startswith('"') else text).items():
        return SpanEvent(name, coerce_object(attributes))
    name, _, remainder = text.partition("|")
    return SpanEvent(name, coerce_object(remainder.rpartition("|")[0]))
