"""Read `gen_ai.evaluation.result` events, from log records and span events. The explanation is never read."""

from collections.abc import Mapping
from typing import Any

from otel_agent_diff.dialects.kept_attributes import sanitize_text
from otel_agent_diff.messages.fields import coerce_string
from otel_agent_diff.observations import Evaluation, Observation
from otel_agent_diff.telemetry import LogRecord, Span, SpanMetadata

EVALUATION_EVENT = "gen_ai.evaluation.result"

# A longer label is an explanation, which is content.
_MAX_LABEL_LENGTH = 40
_MAX_LABEL_WORDS = 4
_MAX_MAGNITUDE = 1e30


def is_evaluation_event(event_name: str | None, attributes: Mapping[str, Any] | None) -> bool:
    return (event_name or (attributes or {}).get("event.name")) == EVALUATION_EVENT


def is_evaluation_log(record: LogRecord) -> bool:
    return is_evaluation_event(record.event_name, record.attributes)


def read_log(record: LogRecord) -> list[Observation]:
    """Read the evaluation in `record`. The deprecated events API writes its fields to the body."""
    fields = {**record.body, **record.attributes} if isinstance(record.body, Mapping) else record.attributes
    return _read_fields(record.metadata, fields)


def read_span_events(span: Span) -> list[Observation]:
    events = (event for event in span.events if event.name == EVALUATION_EVENT)
    return [evaluation for event in events for evaluation in _read_fields(span.metadata, event.attributes)]


def _read_fields(metadata: SpanMetadata, fields: Mapping[str, Any]) -> list[Observation]:
    """Return the evaluation in `fields`, or nothing if it has no name, or no result because the evaluator failed."""
    name, raw_value = coerce_string(fields.get("gen_ai.evaluation.name")), fields.get("gen_ai.evaluation.score.value")
    value, label = _parse_value(raw_value), _parse_label(fields.get("gen_ai.evaluation.score.label"))
    if label is None and type(raw_value) is bool:
        label = _parse_label(raw_value)
    if not name or fields.get("error.type") or (value is None and label is None):
        return []
    response_id = coerce_string(fields.get("gen_ai.response.id"))
    return [Evaluation(metadata.trace_id, metadata.span_id, sanitize_text(name), value, label, response_id)]


def _parse_value(raw_value: Any) -> float | None:
    try:
        value = float(raw_value)
    except (TypeError, ValueError, OverflowError):
        return None
    return value if abs(value) <= _MAX_MAGNITUDE else None  # Also excludes NaN.


def _parse_label(raw_label: Any) -> str | None:
    label = str(raw_label).lower() if type(raw_label) is bool else coerce_string(raw_label) or ""
    label = label.partition(": ")[0].strip()  # As in "fail: the amount is wrong".
    is_label = 0 < len(label) <= _MAX_LABEL_LENGTH and len(label.split()) <= _MAX_LABEL_WORDS
    return sanitize_text(label) if is_label else None
