"""Build the spans or log records that carry a card: one summary, and further chunks if the card is large.

They are built without a provider, so no sampler, attribute limit or processor applies to them.
"""

import re
from collections.abc import Mapping
from datetime import datetime
from hashlib import sha256
from importlib import import_module
from typing import Any

import msgspec
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import NonRecordingSpan, SpanContext, TraceFlags, set_span_in_context

from otel_agent_diff.card.model import RunCard
from otel_agent_diff.card.otlp_encoding import encode_card_attributes
from otel_agent_diff.otel_compat import LOGS_MODULE_PREFIX, logs_api, logs_sdk

SUMMARY_RECORD_NAME = "otel_agent_diff.card"
PART_RECORD_NAME = "otel_agent_diff.card.part"

_SCOPE = InstrumentationScope(SUMMARY_RECORD_NAME)
_TRACE_ID_DIGITS, _SPAN_ID_DIGITS = 32, 16
_encode_logs = import_module(f"opentelemetry.exporter.otlp.proto.common.{LOGS_MODULE_PREFIX}log_encoder").encode_logs


class CardRecord(msgspec.Struct):
    """The content of one span or log record that carries a chunk of a card."""

    name: str
    context: SpanContext
    parent_context: SpanContext | None
    start_ns: int
    end_ns: int
    attributes: Mapping[str, Any]


def build_card_records(card: RunCard, extra_attributes: Mapping[str, Any]) -> list[CardRecord]:
    """Return the records for `card`. The summary is last, so that its arrival implies that all chunks were sent."""
    trace_id = _parse_id(card.run_id, _TRACE_ID_DIGITS) or _derive_id(_TRACE_ID_DIGITS, card.run_id)
    parent_id = _parse_id(card.span_id or "", _SPAN_ID_DIGITS)
    start_ns = round(datetime.fromisoformat(card.started).timestamp() * 1000) * 10**6
    first_chunk, *other_chunks = encode_card_attributes(card)
    summary = CardRecord(
        name=SUMMARY_RECORD_NAME,
        context=_build_span_context(trace_id, _derive_id(_SPAN_ID_DIGITS, card.run_id, card.span_id)),
        parent_context=_build_span_context(trace_id, parent_id) if parent_id else None,
        start_ns=start_ns,
        end_ns=start_ns + card.totals.duration_us * 1000,
        attributes={**_build_summary_attributes(card), **extra_attributes, **first_chunk},
    )
    chunk_records = [
        CardRecord(
            name=PART_RECORD_NAME,
            context=_build_span_context(trace_id, _derive_id(_SPAN_ID_DIGITS, card.seal, index)),
            parent_context=summary.context,
            start_ns=summary.end_ns,
            end_ns=summary.end_ns,
            attributes=chunk,
        )
        for index, chunk in enumerate(other_chunks)
    ]
    return [*chunk_records, summary]


def encode_span_request(record: CardRecord, resource: Resource) -> bytes:
    """Serialize an export request that holds `record` as a span."""
    span = ReadableSpan(
        name=record.name,
        context=record.context,
        parent=record.parent_context,
        resource=resource,
        attributes=record.attributes,
        start_time=record.start_ns,
        end_time=record.end_ns,
        instrumentation_scope=_SCOPE,
    )
    return encode_spans([span]).SerializeToString()


def encode_log_request(record: CardRecord, resource: Resource) -> bytes:
    """Serialize an export request that holds `record` as a log record."""
    run_context = record.parent_context if record.name == SUMMARY_RECORD_NAME else None
    log_record = logs_api.LogRecord(
        timestamp=record.end_ns,
        context=set_span_in_context(NonRecordingSpan(run_context or record.context), Context()),
        severity_text="INFO",
        severity_number=logs_api.SeverityNumber.INFO,
        body=record.name,
        attributes=record.attributes,
        event_name=record.name,
    )
    return bytes(_encode_logs([logs_sdk.ReadableLogRecord(log_record, resource, _SCOPE)]).SerializeToString())


def _build_summary_attributes(card: RunCard) -> dict[str, Any]:
    fingerprints = msgspec.structs.asdict(card.channels) if card.channels else {}
    attributes = {
        "run.case": card.case,
        "run.outcome": card.outcome,
        "run.error": card.error,
        "run.complete": not (card.unfinished or card.dropped),
        "fingerprint.route": card.route,
        **{f"fingerprint.{channel}": fingerprint for channel, fingerprint in fingerprints.items()},
        "totals.steps": len(card.tools),
        "totals.failed_steps": sum(step.ok is False for step in card.tools),
        "totals.turns": len(card.turns),
        "totals.files": len(card.files) if card.files_recorded else None,
        **{f"totals.{name}": total for name, total in msgspec.structs.asdict(card.totals).items()},
    }
    # With `gen_ai.*` or `test.*` names, a backend would count these values twice.
    return {f"otel_agent_diff.{name}": value for name, value in attributes.items() if value is not None}


def _build_span_context(trace_id: int, span_id: int) -> SpanContext:
    return SpanContext(trace_id, span_id, is_remote=False, trace_flags=TraceFlags(TraceFlags.SAMPLED))


def _parse_id(text: str, digit_count: int) -> int:
    """Parse a hexadecimal id, or return 0 if `text` is not one. A card built from a file may hold any id."""
    return int(text, 16) if len(text) <= digit_count and re.fullmatch("[0-9a-f]+", text) else 0


def _derive_id(digit_count: int, *identity: object) -> int:
    """Hash `identity` into an id, so that a repeated export has the same ids."""
    return int(sha256(repr(identity).encode()).hexdigest()[:digit_count], 16)
