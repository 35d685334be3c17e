"""Decode tool-call-diff audit logs, in which each row is an event and each session is a run.

The duration of a session is the sum of its latencies, so its calls are given consecutive intervals in row order.
"""

from collections.abc import Iterator
from typing import Any

import msgspec

from otel_agent_diff.formats.rows import (
    NonNegativeNumber,
    RawTimestamp,
    Row,
    compute_step_duration,
    convert_row,
    parse_timestamp,
)
from otel_agent_diff.telemetry import (
    TOOL_CALL_DIFF_ATTRIBUTE,
    NativeFields,
    Record,
    Span,
    SpanMetadata,
    normalize_span_id,
    normalize_trace_id,
)

_CALL_KINDS = frozenset({"tool_ok", "tool_error", "tool_err", "tool_failed"})


class _AuditEvent(msgspec.Struct):
    session_id: str | int
    kind: str
    ts: RawTimestamp = None
    tool: str = ""
    args: Any = None
    usd: NonNegativeNumber | None = None
    latency_ms: NonNegativeNumber = 0


class _Session(msgspec.Struct):
    root: SpanMetadata
    call_count: int = 0
    cost_usd: float | None = None


class AuditLogDecoder:
    """Decode the rows of one audit log, whose sessions may be interleaved."""

    def __init__(self) -> None:
        self._sessions: dict[str, _Session] = {}

    def decode_rows(self, rows: list[Row]) -> Iterator[Record]:
        """Yield a span for each tool call in `rows`, and update the totals of its session."""
        for row in rows:
            event = convert_row(row, _AuditEvent, aliases={})
            session = self._get_or_create_session(event, row)
            if event.kind not in _CALL_KINDS:
                if event.tool and not event.kind.endswith("_denied"):
                    raise ValueError(f"a row names a tool but has the unknown `kind` {event.kind[:40]!r}")
                continue
            if not event.tool:
                raise ValueError(f"a row of kind {event.kind!r} has no `tool`")
            root, start_time = session.root, session.root.end_time
            root.end_time += compute_step_duration(event.latency_ms)
            session.call_count += 1
            if event.usd is not None:
                session.cost_usd = (session.cost_usd or 0) + event.usd
            metadata = SpanMetadata(
                trace_id=root.trace_id,
                span_id=normalize_span_id(f"{root.span_id} {session.call_count}"),
                parent_id=root.span_id,
                start_time=start_time,
                end_time=root.end_time,
                failed=event.kind != "tool_ok",
            )
            yield Span(metadata, event.tool, {TOOL_CALL_DIFF_ATTRIBUTE: NativeFields(kind="call", args=event.args)})

    def build_session_spans(self) -> Iterator[Record]:
        """Yield the root span of each session. Call this after the last row."""
        for session in self._sessions.values():
            fields = NativeFields(kind="session", usd=session.cost_usd)
            yield Span(session.root, "session", {TOOL_CALL_DIFF_ATTRIBUTE: fields})

    def _get_or_create_session(self, event: _AuditEvent, row: Row) -> _Session:
        session_id = str(event.session_id)
        if session_id not in self._sessions:
            start_time = parse_timestamp(event.ts) or 1
            # Hashing the first row gives a copy of this file the same span ids, and a continuation different ones.
            root_id = normalize_span_id(msgspec.json.encode(row, order="sorted").decode())
            self._sessions[session_id] = _Session(
                SpanMetadata(
                    normalize_trace_id(session_id), root_id, parent_id="", start_time=start_time, end_time=start_time
                )
            )
        return self._sessions[session_id]
