"""Decode MLflow's traces: `Trace.to_json()`, the output of `mlflow traces`, and the responses of its REST API."""

from collections.abc import Iterator
from typing import Any

import msgspec

from otel_agent_diff.formats.flat_spans import decode_span_row
from otel_agent_diff.formats.rows import Row, coerce_object
from otel_agent_diff.telemetry import Span

# These stay encoded, so that a string stays distinct from the value that it encodes.
_CONTENT_ATTRIBUTES = ("mlflow.spanInputs", "mlflow.spanOutputs")


def is_trace(row: Row) -> bool:
    """Return whether `row` is a trace, or the trace info that a search returns without the spans."""
    info = row.get("info") or row.get("trace_info")
    if type(info) is dict:
        return "trace_id" in info or "request_id" in info
    return "trace_location" in row and "spans" not in row


def decode_rows(rows: list[Row]) -> Iterator[Span]:
    """Yield the spans of each trace in `rows`."""
    for row in rows:
        info = coerce_object(row.get("info") or row.get("trace_info") or row)
        span_rows = msgspec.convert(coerce_object(row.get("data", row)).get("spans") or [], list[Row])
        if not span_rows:
            trace_id = info.get("trace_id") or info.get("request_id")
            raise ValueError(f"trace {trace_id} has no spans (`mlflow traces get` and `traces/batchGet` return them)")
        spans = [_decode_span(span_row) for span_row in span_rows]
        spans[0].metadata.removed_span_count = _count_missing_spans(info, len(spans))
        yield from spans


def _count_missing_spans(info: Row, span_count: int) -> int:
    """Return a lower bound on the spans of the trace that had not been stored when it was read."""
    statistics = coerce_object(coerce_object(info.get("trace_metadata")).get("mlflow.trace.sizeStats"))
    expected_count = statistics.get("num_spans")
    is_in_progress = "IN_PROGRESS" in (info.get("state"), info.get("status"))
    return max(expected_count - span_count if type(expected_count) is int else 0, int(is_in_progress))


def _decode_span(row: Row) -> Span:
    if type(trace_id := row.get("trace_id")) is str:
        row["trace_id"] = trace_id.removeprefix("tr-")
    if type(attributes := row.get("attributes")) is dict:
        # The server also stores the spans of other instrumentations, whose dialects expect the original values.
        row["attributes"] = {
            key: value if key in _CONTENT_ATTRIBUTES else _decode_scalar(value) for key, value in attributes.items()
        }
    elif type(attributes) is list:
        try:
            row["attributes"] = _convert_key_values(attributes)
        except (AttributeError, KeyError, TypeError):
            raise ValueError(f"the attributes of span {row.get('span_id')} are not OTLP key-value pairs") from None
    return decode_span_row(row)


def _convert_key_values(pairs: list[Row]) -> Row:
    """Convert parsed OTLP attributes directly: `decode_attributes` is slow for the API's deeply nested values."""
    return {pair["key"]: _convert_value(pair.get("value") or {}) for pair in pairs}


def _convert_value(value: Row) -> Any:
    for kind in value:
        if kind in ("kvlist_value", "kvlistValue"):
            return _convert_key_values(value[kind].get("values", ()))
        if kind in ("array_value", "arrayValue"):
            return list(map(_convert_value, value[kind].get("values", ())))
        return int(value[kind]) if kind in ("int_value", "intValue") else value[kind]
    return None


def _decode_scalar(value: Any) -> Any:
    if type(value) is not str or value.startswith(("{", "[")):
        return value
    try:
        return msgspec.json.decode(value)
    except msgspec.DecodeError:
        return value
