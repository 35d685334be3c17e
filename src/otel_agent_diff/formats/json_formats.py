"""Detect the format of a JSON document from the keys of its rows, after unwrapping any API envelopes."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import msgspec

from otel_agent_diff.formats import (
    agent_run_diff,
    atif,
    flat_spans,
    jaeger,
    langfuse,
    mastra,
    mlflow,
    phoenix,
    tool_call_diff,
    zipkin,
)
from otel_agent_diff.formats.framing import CONSOLE_FORMAT_NAME, MAX_JSON_DEPTH
from otel_agent_diff.formats.otlp_json import OTLP_JSON_FORMAT_NAME, decode_json_request
from otel_agent_diff.formats.rows import Row, to_snake_case
from otel_agent_diff.telemetry import PaginationMarker, Record

_FLAT_FORMAT_NAME = "flat span JSON"
_OTLP_KEYS = frozenset({"resource_spans", "resource_logs", "resource_metrics", "batches"})
_PHOENIX_KEYS = frozenset({"span_kind", "status_code"})


class _Format(NamedTuple):
    name: str
    decode_rows: Callable[[list[Row]], Iterator[Record]]


_MLFLOW_FORMAT = _Format("MLflow JSON", mlflow.decode_rows)


class JsonFormatDetector:
    """Detect and decode the JSON documents of one file."""

    def __init__(self) -> None:
        self._audit_log_decoder = tool_call_diff.AuditLogDecoder()
        self._formats_by_keys: dict[tuple[str, ...], _Format | None] = {}

    def decode_document(self, document: bytes) -> tuple[str, Iterator[Record] | None]:
        """Return the format name of `document` and its records, which are None if the format is unknown."""
        pages: list[PaginationMarker] = []
        rows_by_format: dict[_Format | None, list[Any]] = {}
        for row in self._unwrap_rows(msgspec.json.decode(document), pages, depth=0):
            rows_by_format.setdefault(self._detect_format(row), []).append(row)
        if first_format := next(filter(None, rows_by_format), None):
            return first_format.name, _decode_row_groups(rows_by_format, pages)
        return "export", (iter(pages) if pages and not rows_by_format else None)

    def flush_records(self) -> Iterator[Record]:
        """Yield the records that are complete only at the end of the file."""
        return self._audit_log_decoder.build_session_spans()

    def _unwrap_rows(self, value: Any, pages: list[PaginationMarker], depth: int) -> Iterator[Any]:
        """Yield the rows inside the arrays and envelopes of `value`, and append their pagination markers to `pages`."""
        if depth > MAX_JSON_DEPTH:
            raise RecursionError
        if type(value) is list:
            for item in value:
                if self._detect_format(item):
                    yield item
                else:
                    yield from self._unwrap_rows(item, pages, depth + 1)
        elif type(value) is not dict or self._detect_format(value) or (payload := _find_payload(value)) is None:
            yield value
        else:
            pages += _read_pagination(value)
            jaeger.attach_processes(value)
            yield from self._unwrap_rows(payload, pages, depth + 1)

    def _detect_format(self, row: Any) -> _Format | None:
        if type(row) is not dict:
            return None
        if mlflow.is_trace(row):  # Its keys, `info` and `data`, are too common to identify it.
            return _MLFLOW_FORMAT
        keys = tuple(row)
        if keys not in self._formats_by_keys:
            self._formats_by_keys[keys] = self._match_keys(set(map(to_snake_case, keys)))
        return self._formats_by_keys[keys]

    def _match_keys(self, keys: set[str]) -> _Format | None:
        """Return the format whose rows have the snake_case `keys`. The more specific formats are tested first."""
        has_start_time = "start_time" in keys or "start_time_unix_nano" in keys
        if keys & _OTLP_KEYS:
            return _Format(OTLP_JSON_FORMAT_NAME, _decode_otlp_rows)
        if {"trace_id", "span_type", "started_at"} <= keys or {"trace_id", "type", "is_root_span"} <= keys:
            return _Format("Mastra JSON", mastra.decode_rows)
        if "span_id" in keys and keys & {"operation_name", "references", "process_id"} and "attributes" not in keys:
            return _Format("Jaeger JSON", jaeger.decode_rows)
        if "context.trace_id" in keys or ("context" in keys and has_start_time and keys & _PHOENIX_KEYS):
            return _Format("Phoenix JSON", phoenix.decode_rows)
        if {"context", "start_time", "parent_id"} <= keys or {"body", "severity_number", "span_id"} <= keys:
            return _Format(CONSOLE_FORMAT_NAME if "resource" in keys else _FLAT_FORMAT_NAME, flat_spans.decode_rows)
        if has_start_time and ({"trace_id", "span_id"} <= keys or {"context", "attributes"} <= keys):
            return _Format(_FLAT_FORMAT_NAME, flat_spans.decode_rows)
        if {"id", "trace_id", "type", "start_time"} <= keys:
            return _Format("Langfuse JSON", langfuse.decode_rows)
        if {"id", "trace_id"} <= keys and keys & {"local_endpoint", "duration", "parent_id", "tags", "kind"}:
            return _Format("Zipkin JSON", zipkin.decode_rows)
        if {"schema_version", "agent", "steps"} <= keys:
            return _Format("ATIF", atif.decode_rows)
        if {"session_id", "kind"} <= keys:
            return _Format("tool-call-diff audit log", self._audit_log_decoder.decode_rows)
        if agent_run_diff.has_run_keys(keys):
            return _Format("agent-run-diff log", agent_run_diff.decode_rows)
        return None


def _find_payload(envelope: Row) -> Any:
    for key in ("observations", "spans", "data", "traces"):
        if type(envelope.get(key)) is list:
            return envelope[key]
    if type(row := envelope.get("raw_otel_json")) is dict:  # AgentCore wraps each entry of a log group.
        return row if row.keys() & {"traceId", "spanId"} else []  # The others are the program's own output.
    return next((envelope[key] for key in ("trace", "result", "spans") if type(envelope.get(key)) is dict), None)


def _read_pagination(envelope: Row) -> list[PaginationMarker]:
    """Return a marker if `envelope` is a paginated or partial API response."""
    description = "is one page of a listing, and not all the others were given"
    match envelope:
        case {"status": "PARTIAL"}:
            description = "holds a trace that Tempo marks as partial"
            return [PaginationMarker(description, is_last=False, page_count=float("inf"))]
        case {"pruneStatus": "PRUNED_ON_READ" | "PRUNED_ON_WRITE"}:
            description = "holds a trace that Tempo marks as pruned (request it with span_pruning=false)"
            return [PaginationMarker(description, is_last=False, page_count=float("inf"))]
        case {"meta": {"page": int(page_number), "totalPages": int(page_count)}}:
            return [PaginationMarker(description, is_last=page_number >= page_count, page_count=page_count)]
        case {"next_cursor": cursor} | {"meta": {"cursor": cursor}} | {"next_page_token": cursor}:
            return [PaginationMarker(description, is_last=not cursor)]
        case {"nextPageToken": cursor}:
            return [PaginationMarker(description, is_last=not cursor)]
        case {"pagination": {"hasMore": bool(has_more)}}:
            return [PaginationMarker(description, is_last=not has_more)]
        case {"meta": dict()} | {"spans": {"resourceSpans": _}}:  # A last page has no cursor.
            return [PaginationMarker(description, is_last=True)]
    return []


def _decode_row_groups(
    rows_by_format: dict[_Format | None, list[Any]], pages: list[PaginationMarker]
) -> Iterator[Record]:
    for row_format, rows in rows_by_format.items():
        if row_format is None:
            raise ValueError(f"{len(rows)} of its rows lack required fields")
        yield from row_format.decode_rows(rows)
    yield from pages


def _decode_otlp_rows(rows: list[Row]) -> Iterator[Record]:
    if (records := decode_json_request(msgspec.json.encode(rows))) is None:
        raise ValueError("a request has no `resourceSpans` or `resourceLogs` array")
    yield from records
