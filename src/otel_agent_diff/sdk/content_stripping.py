"""Wrap the application's other exporters, so that they do not receive the content that is captured for cards.

Spans and log records are shared between processors, so they are copied, never modified.
"""

import copy
import dataclasses
import re
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult
from opentelemetry.trace import Status

from otel_agent_diff.dialects.content import CONTENT_ATTRIBUTE_PATTERN, CONTENT_EVENT_PATTERN, ERROR_TEXT_ATTRIBUTES
from otel_agent_diff.otel_compat import logs_sdk

if TYPE_CHECKING:
    from opentelemetry.sdk.logs import ReadableLogRecord
    from opentelemetry.sdk.logs.export import LogRecordExporter, LogRecordExportResult
else:
    LogRecordExporter = import_module(f"{logs_sdk.__name__}.export").LogRecordExporter


class _ExporterWrapper:
    """Delegates `shutdown` and `force_flush`, whose parameters differ between SDK versions."""

    _exporter: Any

    def shutdown(self, *args: Any, **kwargs: Any) -> None:
        self._exporter.shutdown(*args, **kwargs)

    def force_flush(self, *args: Any, **kwargs: Any) -> bool:
        flush = getattr(self._exporter, "force_flush", None)
        return flush is None or flush(*args, **kwargs) is not False


class ContentStrippingSpanExporter(_ExporterWrapper, SpanExporter):
    """Passes spans to `exporter` without prompts, replies, tool definitions, arguments and results."""

    def __init__(self, exporter: SpanExporter) -> None:
        self._exporter: SpanExporter = exporter

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        return self._exporter.export([_strip_span(span) for span in spans])


class ContentStrippingLogExporter(_ExporterWrapper, LogRecordExporter):
    """Passes log records to `exporter`, except the GenAI events that carry messages, and without content attributes."""

    def __init__(self, exporter: LogRecordExporter) -> None:
        self._exporter: LogRecordExporter = exporter

    def export(self, batch: "Sequence[ReadableLogRecord]") -> "LogRecordExportResult":
        return self._exporter.export(
            [
                _strip_log_record(record)
                for record in batch
                if not _is_content_event(record.log_record.event_name, record.log_record.attributes)
            ]
        )


def _strip_span(span: ReadableSpan) -> ReadableSpan:
    events = [event for event in span.events if not _is_content_event(event.name, event.attributes)]
    has_content_attributes = _has_content(span.attributes) or any(_has_content(event.attributes) for event in events)
    if not has_content_attributes and len(events) == len(span.events):
        return span
    return _StrippedSpan(span, events)


class _StrippedSpan(ReadableSpan):
    """A copy of `span` with only `events`, without content attributes and error text, and with the same drop counts."""

    def __init__(self, span: ReadableSpan, events: list[Event]) -> None:
        super().__init__(
            name=span.name,
            context=span.context,
            parent=span.parent,
            resource=span.resource,
            attributes=_strip_attributes(span.attributes, ERROR_TEXT_ATTRIBUTES),
            events=[
                Event(event.name, _strip_attributes(event.attributes, ERROR_TEXT_ATTRIBUTES), event.timestamp)
                for event in events
            ],
            links=span.links,
            kind=span.kind,
            status=Status(span.status.status_code),
            start_time=span.start_time,
            end_time=span.end_time,
            instrumentation_scope=span.instrumentation_scope,
        )
        self._drop_counts = span.dropped_attributes, span.dropped_events, span.dropped_links

    @property
    def dropped_attributes(self) -> int:
        return self._drop_counts[0]

    @property
    def dropped_events(self) -> int:
        return self._drop_counts[1]

    @property
    def dropped_links(self) -> int:
        return self._drop_counts[2]


def _strip_log_record(record: "ReadableLogRecord") -> "ReadableLogRecord":
    if not _has_content(record.log_record.attributes):
        return record
    log_record = copy.copy(record.log_record)
    log_record.attributes = _strip_attributes(log_record.attributes)
    return dataclasses.replace(record, log_record=log_record)


def _strip_attributes(attributes: Mapping[str, Any] | None, other_keys: Collection[str] = ()) -> dict[str, Any]:
    return {key: value for key, value in (attributes or {}).items() if not (_is_content_key(key) or key in other_keys)}


def _has_content(attributes: Mapping[str, Any] | None) -> bool:
    return any(map(_is_content_key, attributes or ()))


@lru_cache(maxsize=4096)
def _is_content_key(key: str) -> bool:
    return bool(re.match(CONTENT_ATTRIBUTE_PATTERN, key))


def _is_content_event(name: str | None, attributes: Mapping[str, Any] | None) -> bool:
    names = name, (attributes or {}).get("event.name")
    return any(isinstance(name, str) and re.match(CONTENT_EVENT_PATTERN, name) for name in names)
