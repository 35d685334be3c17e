"""Copy the readable rows of a damaged database to a new one, with an entry for each record that is lost."""

from collections.abc import Mapping
from contextlib import suppress

import msgspec

from otel_agent_diff.ingest.trace import DigestedTrace
from otel_agent_diff.service.state import format_v1
from otel_agent_diff.service.state.damaged_database import DamagedDatabase
from otel_agent_diff.service.state.model import TraceLinks, TraceState
from otel_agent_diff.service.state.rows import decode_row
from otel_agent_diff.service.state.store import (
    MAX_RECORDS_PER_TRACE,
    SELECT_TRACES,
    StateStore,
    is_intact_card,
)


class SalvageResult(msgspec.Struct):
    trace_count: int = 0
    lost_record_count: int = 0
    lost_forward_count: int = 0
    has_unattributed_loss: bool = False  # Entire traces may be missing, and their ids are unknown.


class StateSalvager:
    """Copies `source` to the empty `target`.

    `scheduled_record_counts` is that of the store that had the database open, or None if none had.
    """

    def __init__(
        self, source: DamagedDatabase, target: StateStore, scheduled_record_counts: Mapping[str, int] | None, now: float
    ) -> None:
        self._source, self._target, self._now = source, target, now
        self._has_record_counts = scheduled_record_counts is not None
        self._scheduled_record_counts = scheduled_record_counts or {}
        self._result = SalvageResult()
        self._linkable_states: list[TraceState] = []  # Of intact traces whose run may have other traces.
        self._damaged_run_ids: set[str] = set()
        self._has_lost_links = False

    def copy_state(self) -> SalvageResult:
        with self._target.transaction():
            self._copy_traces()
            self._copy_outbox()
            for index in ("ORDER BY id", "INDEXED BY expired_by_age ORDER BY at"):
                rows, _ = self._source.scan_rows(f"SELECT id, at FROM expired {index}")
                self._target.connection.executemany("INSERT OR IGNORE INTO expired VALUES (?,?)", rows)
            for (loss_time,) in self._source.query_rows("SELECT at FROM losses WHERE typeof(at) = 'real'"):
                self._target.record_unattributed_loss(loss_time)
            if self._result.has_unattributed_loss:
                self._target.record_unattributed_loss(self._now)
        return self._result

    def _copy_traces(self) -> None:
        source = self._source
        row_ids, has_all_row_ids = source.list_entry_rows()
        table_rows, has_all_traces = source.scan_rows("SELECT id FROM traces ORDER BY id")
        indexed_rows, _ = source.scan_rows("SELECT id FROM traces INDEXED BY traces_by_age ORDER BY seen_at")
        trace_ids = {trace_id for (trace_id,) in table_rows | indexed_rows if type(trace_id) is str}
        has_all_trace_ids = (has_all_row_ids or has_all_traces) and not source.has_damaged_wal
        self._result.has_unattributed_loss = not (has_all_trace_ids or self._has_record_counts)
        detached_rows = source.find_detached_entry_rows(
            {
                row_id: trace_id
                for trace_id, trace_row_ids in row_ids.items()
                for row_id in trace_row_ids
                if source.read_entry_row(row_id, trace_id) is None
            }
        )
        for trace_id in sorted({*trace_ids, *row_ids, *self._scheduled_record_counts}):
            rows = [
                detached_rows.get(row_id) or source.read_entry_row(row_id, trace_id)
                for row_id in row_ids.get(trace_id, ())
            ]
            self._copy_trace(trace_id, rows)
        self._mark_linked_traces()

    def _mark_linked_traces(self) -> None:
        """Mark each intact trace whose run may include a damaged trace, which can no longer be linked to it."""
        for state in self._linkable_states:
            if state.run_id in self._damaged_run_ids or (self._has_lost_links and state.due_at is not None):
                state.written_at = None
                self._target.append_entries({state.trace_id: [format_v1.encode_lost_entry(None)]})
                self._target.save_trace_states([state])

    def _copy_trace(self, trace_id: str, rows: list[bytes | None]) -> None:
        """Copy one trace, whose `rows` of entries are None if they are unreadable."""
        decoded_rows = [decode_row(row) if row else ([], False) for row in rows]
        intact_rows = [format_v1.filter_intact_entries(lines) for lines, _ in decoded_rows]
        requests, record_count = [lines for lines, _ in intact_rows], sum(count for _, count in intact_rows)
        damaged_row_count = sum(not is_intact for _, is_intact in decoded_rows)
        state = self._read_trace_state(trace_id)
        expected_count = max(state.record_count if state else 0, self._scheduled_record_counts.get(trace_id, 0))
        lost_count = max(min(expected_count, MAX_RECORDS_PER_TRACE) - record_count, damaged_row_count)
        if lost_count:
            requests.append([format_v1.encode_lost_entry(None)] * lost_count)
        trace = format_v1.restore_trace(trace_id, requests)
        if not state or state.record_count < expected_count:
            state = self._rebuild_trace_state(trace, max(expected_count, record_count + lost_count))
        if lost_count:
            state.written_at = None  # A complete card is not replaced after a restart, only after another record.
            if state.run_id:
                self._damaged_run_ids.add(state.run_id)
            # Only an agent span or a case span shows that the trace is not the missing part of another run.
            self._has_lost_links |= state.due_at is not None and not trace.has_run_boundary
        if trace.has_agent_steps:
            self._target.save_trace_links(trace_id, links := TraceLinks.from_trace(trace))
            if (links.has_dependencies or links.opened_keys) and not lost_count:
                self._linkable_states.append(state)
        for lines in requests:
            self._target.append_entries({trace_id: lines})
        self._target.save_trace_states([state])
        self._result.trace_count += 1
        self._result.lost_record_count += lost_count

    def _read_trace_state(self, trace_id: str) -> TraceState | None:
        for row in self._source.query_rows(f"{SELECT_TRACES} WHERE id = ?", [trace_id]):
            with suppress(msgspec.ValidationError):
                return msgspec.convert(msgspec.to_builtins(TraceState(*row)), TraceState, strict=False)
        return None

    def _rebuild_trace_state(self, trace: DigestedTrace, record_count: int) -> TraceState:
        """Return a state that is due now. The finalizer then schedules the trace by what it contains."""
        has_steps = bool(trace.steps or trace.lost_count)
        return TraceState(
            trace.trace_id,
            last_received_at=self._now,
            due_at=self._now if has_steps else None,
            record_count=record_count,
            has_root=any(not span.parent_id or span.has_remote_parent for span in trace.spans.values()),
            has_steps=has_steps,
            worktree_roots="\0".join(changes.root for changes in trace.file_changes.values() if changes.root),
        )

    def _copy_outbox(self) -> None:
        """Copy the queued cards. Schedule the run of an unreadable one, so that its card is queued again."""
        table_rows, _ = self._source.scan_rows("SELECT rowid, run_id FROM outbox NOT INDEXED ORDER BY rowid")
        indexed_rows, _ = self._source.scan_rows("SELECT rowid, run_id FROM outbox ORDER BY run_id")
        for row_id, run_id in sorted(table_rows | indexed_rows, key=lambda row: row[0]):
            rows = self._source.query_rows("SELECT seal, card FROM outbox WHERE rowid = ?", [row_id])
            if rows and is_intact_card(rows[0][1]):
                self._target.enqueue_card(run_id, *rows[0])
            elif state := self._target.get_trace_state(run_id):
                state.seal, state.due_at = None, self._now
                self._target.save_trace_states([state])
            else:
                self._result.lost_forward_count += 1
