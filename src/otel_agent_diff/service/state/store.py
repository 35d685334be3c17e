"""Persist the service's state in SQLite. A commit survives a power failure."""

import sqlite3
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from otel_agent_diff.card.model import RunCard
from otel_agent_diff.card.serialization import has_valid_seal
from otel_agent_diff.service.state.database import (
    MAX_WAL_BYTES,
    STATE_FORMAT_VERSION,
    FileSignature,
    StateDamagedError,
    get_file_signature,
    is_damage_error,
    open_database,
)
from otel_agent_diff.service.state.model import TraceLinks, TraceState
from otel_agent_diff.service.state.rows import decode_row, encode_row
from otel_agent_diff.service.state.wal import get_wal_path

MAX_RECORDS_PER_TRACE = 200_000

_PRUNE_BATCH_SIZE = 500
_JSON_ARRAY = "(SELECT value FROM json_each(?))"  # Its parameter comes from `_encode_array`.
# The latest trace that opened the key before this trace started.
_SELECT_PREDECESSOR = """
SELECT trace_id FROM ties WHERE key = :key AND is_open = 1 AND started <= :started AND trace_id != :trace_id
ORDER BY started DESC LIMIT 1
"""
# The traces that continue the key, until another trace opens it again.
_SELECT_SUCCESSORS = """
SELECT trace_id FROM ties WHERE key = :key AND is_open = 0 AND trace_id != :trace_id AND started BETWEEN :started AND
coalesce((SELECT min(started) FROM ties WHERE key = :key AND is_open = 1 AND started > :started), 1e999)
"""
# The value of `is_open` in the rows that map a response key to its trace. They join evaluations, not traces.
_RESPONSE_ROW = 2
_TRACE_COLUMNS = [field.encode_name for field in msgspec.structs.fields(TraceState)]
SELECT_TRACES = f"SELECT {', '.join(_TRACE_COLUMNS)} FROM traces"
_REPLACE_TRACE = f"REPLACE INTO traces ({', '.join(_TRACE_COLUMNS)}) VALUES ({', '.join('?' for _ in _TRACE_COLUMNS)})"


class StateStore:
    """The state database at `path`, or in memory if `path` is None. Use it from one thread at a time.

    The arguments and errors are those of `open_database`. Every write to a file must be inside `transaction`, because
    any other change to it is taken for damage.
    """

    def __init__(self, path: Path | None, key_id: str | None, must_exist: bool = False) -> None:
        self.path, self.key_id = path, key_id
        self._uncommitted_counts: dict[str, int | None] = {}
        self.open(must_exist)

    def open(self, must_exist: bool) -> None:
        """Connect to the database, which must not be open."""
        self.connection = open_database(self.path, self.key_id, must_exist)
        self.damage: str | None = None  # Why the database needs recovery.
        self.file_signatures = self._read_file_signatures()
        # The record count of each scheduled trace, which shows what is missing if the file is overwritten.
        self.scheduled_record_counts: dict[str, int] = dict(
            self.connection.execute("SELECT id, records FROM traces WHERE due_at IS NOT NULL")
        )

    def close(self) -> None:
        # Closing merges the write-ahead log and deletes it by name, which is safe only if the files are unchanged.
        with suppress(sqlite3.Error):
            self._check_files()
            self.connection.setconfig(sqlite3.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, False)
        self.connection.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Commit when the context exits, or roll back if it raises.

        Raise `sqlite3.Error`, and set `damage`, if the commit would not be found after a restart.
        """
        self._check_files()
        self._uncommitted_counts.clear()
        try:
            self.connection.execute("BEGIN")
            with self.connection:
                yield
        except sqlite3.Error as error:
            if is_damage_error(error):
                self.damage = str(error)
            raise
        finally:
            if self.path:  # The transaction wrote to the log, which must still be the same file.
                database, previous_wal = self.file_signatures
                if (wal := get_file_signature(get_wal_path(self.path))).file_id == previous_wal.file_id:
                    self.file_signatures = [database, wal]
        for trace_id, record_count in self._uncommitted_counts.items():
            if record_count is None:
                self.scheduled_record_counts.pop(trace_id, None)
            else:
                self.scheduled_record_counts[trace_id] = record_count
        self._check_files()
        if self.path and self.file_signatures[1].size > MAX_WAL_BYTES:
            self._checkpoint_wal()

    def _read_file_signatures(self) -> list[FileSignature]:
        return [get_file_signature(self.path), get_file_signature(get_wal_path(self.path))] if self.path else []

    def _check_files(self) -> None:
        if not self.damage and self._read_file_signatures() != self.file_signatures:
            self.damage = "it was removed, replaced or written by another process"
        if self.damage:
            raise StateDamagedError(self.damage)

    def _checkpoint_wal(self) -> None:
        """Merge the log into the database file. Nothing else writes that file, so any other change is detected."""
        with suppress(sqlite3.OperationalError):  # On a full disk, the commits remain in the log.
            self.connection.execute("PRAGMA wal_checkpoint")
        signatures = self._read_file_signatures()
        if all(new.file_id == old.file_id for new, old in zip(signatures, self.file_signatures, strict=True)):
            self.file_signatures = signatures

    def check_writable(self) -> None:
        """Raise `sqlite3.Error` if the database cannot be written."""
        with self.transaction():
            self.connection.execute(f"PRAGMA user_version = {STATE_FORMAT_VERSION}")

    def record_unattributed_loss(self, now: float) -> None:
        """Record that any trace that started before `now` may have lost records."""
        self.connection.execute("INSERT INTO losses VALUES (?)", [now])

    def get_unattributed_loss_time(self) -> float:
        """Return the latest time passed to `record_unattributed_loss`, or 0."""
        return float(self.connection.execute("SELECT coalesce(max(at), 0) FROM losses").fetchone()[0])

    def get_trace_state(self, trace_id: str) -> TraceState | None:
        row = self.connection.execute(SELECT_TRACES + " WHERE id = ?", [trace_id]).fetchone()
        return row and TraceState(*row)

    def list_trace_states(self, trace_ids: Collection[str]) -> list[TraceState]:
        """List the states of those `trace_ids` that are stored."""
        rows = self.connection.execute(f"{SELECT_TRACES} WHERE id IN {_JSON_ARRAY}", [_encode_array(trace_ids)])
        return [TraceState(*row) for row in rows]

    def read_worktree_roots(self, trace_ids: Collection[str]) -> dict[str, list[str]]:
        """Return the worktree roots of those `trace_ids` that are stored."""
        self._check_files()
        return {state.trace_id: state.list_worktree_roots() for state in self.list_trace_states(trace_ids)}

    def get_next_due_trace(self, deadline: float) -> TraceState | None:
        """Return the trace that is due first, if any is due by `deadline`."""
        query = SELECT_TRACES + " WHERE due_at <= ? ORDER BY due_at LIMIT 1"
        row = self.connection.execute(query, [deadline]).fetchone()
        return row and TraceState(*row)

    def get_last_receive_time(self) -> float | None:
        last_received_at: float | None = self.connection.execute("SELECT max(seen_at) FROM traces").fetchone()[0]
        return last_received_at

    def list_trace_ids_with_steps(self) -> list[str]:
        return [trace_id for (trace_id,) in self.connection.execute("SELECT id FROM traces WHERE has_steps")]

    def list_unindexed_traces(self) -> list[TraceState]:
        """List the scheduled traces whose stored correlation keys are out of date."""
        rows = self.connection.execute(SELECT_TRACES + " WHERE due_at IS NOT NULL AND NOT is_tied")
        return [TraceState(*row) for row in rows]

    def list_finalized_run_ids(self) -> list[str]:
        """List the runs whose cards are up to date."""
        rows = self.connection.execute("SELECT id FROM traces WHERE run_id = id AND due_at IS NULL")
        return [run_id for (run_id,) in rows]

    def schedule_traces(self, trace_ids: Iterable[str], due_at: float) -> None:
        self.connection.executemany("UPDATE traces SET due_at = ? WHERE id = ?", [(due_at, id_) for id_ in trace_ids])

    def find_expired_ids(self, trace_ids: Collection[str]) -> set[str]:
        """Return those `trace_ids` that belonged to a run that was pruned."""
        rows = self.connection.execute(f"SELECT id FROM expired WHERE id IN {_JSON_ARRAY}", [_encode_array(trace_ids)])
        return {trace_id for (trace_id,) in rows}

    def save_trace_states(self, states: list[TraceState]) -> None:
        for state in states:
            self._uncommitted_counts[state.trace_id] = None if state.due_at is None else state.record_count
        self.connection.executemany(_REPLACE_TRACE, map(msgspec.structs.astuple, states))

    def reschedule_after_restart(self, not_before: float, unsynced_seconds: float) -> None:
        """Postpone scheduled traces to `not_before`, so that clients can retry.

        Also schedule the cards written in the last `unsynced_seconds`, which a power failure may have lost.
        """
        with self.transaction():
            self.connection.execute(
                "UPDATE traces SET due_at = max(coalesce(due_at, 0), ?)"
                " WHERE due_at IS NOT NULL OR written_at > (SELECT max(written_at) FROM traces) - ?",
                [not_before, unsynced_seconds],
            )

    def append_entries(self, entries_by_trace: dict[str, list[bytes]]) -> None:
        """Store the encoded entries of one request, as one row per trace."""
        rows = [(trace_id, encode_row(entries)) for trace_id, entries in entries_by_trace.items() if entries]
        self.connection.executemany("INSERT INTO entries VALUES (?,?)", rows)

    def read_entries(self, trace_id: str) -> list[list[bytes]]:
        """Return the encoded entries of `trace_id`, grouped by request, in order of arrival."""
        rows = self.connection.execute("SELECT lines FROM entries WHERE trace_id = ? ORDER BY rowid", [trace_id])
        return [_decode_intact_row(row) for (row,) in rows]

    def save_trace_links(self, trace_id: str, links: TraceLinks) -> None:
        """Replace the stored correlation keys of `trace_id`."""
        self.connection.execute("DELETE FROM ties WHERE trace_id = ?", [trace_id])
        key_groups = (True, links.opened_keys), (False, links.continued_keys), (_RESPONSE_ROW, links.response_keys)
        rows = [(key, is_open, links.start_seconds, trace_id) for is_open, keys in key_groups for key in keys]
        self.connection.executemany("INSERT INTO ties VALUES (?,?,?,?)", rows)

    def find_linked_trace_ids(self, trace_id: str, links: TraceLinks) -> list[str]:
        """Find the other traces that share a key in `links`. A reused key refers to the latest trace that opened it."""
        return [
            linked_id
            for query, keys in ((_SELECT_SUCCESSORS, links.opened_keys), (_SELECT_PREDECESSOR, links.continued_keys))
            for key in keys
            for (linked_id,) in self.connection.execute(
                query, {"key": key, "started": links.start_seconds, "trace_id": trace_id}
            )
        ]

    def find_response_traces(self, response_key: str) -> list[TraceState]:
        """Find the indexed traces that have the response of `response_key`."""
        query = SELECT_TRACES + " WHERE id IN (SELECT trace_id FROM ties WHERE key = ? AND is_open = ?)"
        return [TraceState(*row) for row in self.connection.execute(query, [response_key, _RESPONSE_ROW])]

    def list_evaluated_responses(self, trace_id: str) -> list[str]:
        """List the response keys of the indexed trace `trace_id` under which evaluations are stored."""
        query = "SELECT key FROM ties JOIN traces ON traces.id = key WHERE trace_id = ? AND is_open = ?"
        return [key for (key,) in self.connection.execute(query, [trace_id, _RESPONSE_ROW])]

    def prune_traces(self, received_before: float, now: float, expired_id_ttl_seconds: float) -> bool:
        """Delete a batch of finalized traces with no record since `received_before`. Return whether more may remain.

        The traces of a run are deleted together, and their ids are kept for `expired_id_ttl_seconds`.
        """
        query = "SELECT id, run_id FROM traces WHERE seen_at < ? AND due_at IS NULL LIMIT ?"
        candidates = self.connection.execute(query, [received_before, _PRUNE_BATCH_SIZE]).fetchall()
        pruned_ids = [[trace_id] for trace_id, run_id in candidates if not run_id]
        for run_id in {run_id for _, run_id in candidates if run_id}:
            query = "SELECT id, seen_at, due_at FROM traces WHERE id = ? OR (run_id = ? AND run_id != id)"
            members = self.connection.execute(query, [run_id, run_id]).fetchall()
            if all(received_at < received_before and due_at is None for _, received_at, due_at in members):
                pruned_ids += [[trace_id] for trace_id, *_ in members]
                self.connection.executemany(
                    "REPLACE INTO expired VALUES (?,?)", [(trace_id, now) for trace_id, *_ in members]
                )
        for table, column in (("traces", "id"), ("entries", "trace_id"), ("ties", "trace_id")):
            self.connection.executemany(f"DELETE FROM {table} WHERE {column} = ?", pruned_ids)
        self.connection.execute("DELETE FROM expired WHERE at < ?", [now - expired_id_ttl_seconds])
        self.connection.execute("DELETE FROM losses WHERE at < ?", [now - expired_id_ttl_seconds])
        if pruned_ids:
            self.connection.execute("PRAGMA incremental_vacuum(2000)").fetchall()
        return bool(pruned_ids) and len(candidates) == _PRUNE_BATCH_SIZE

    def enqueue_card(self, run_id: str, seal: str, encoded_card: bytes) -> None:
        """Queue a card for forwarding, replacing any queued card of `run_id`."""
        self.connection.execute("REPLACE INTO outbox VALUES (?,?,?,0)", [run_id, seal, encoded_card])

    def remove_queued_card(self, run_id: str) -> None:
        self.connection.execute("DELETE FROM outbox WHERE run_id = ?", [run_id])

    def list_queued_cards(self, limit: int) -> list[bytes]:
        """List up to `limit` cards, fewest attempts first, so that one that always fails blocks no other."""
        with self.transaction():
            rows = self.connection.execute("SELECT card FROM outbox ORDER BY tries, rowid LIMIT ?", [limit])
            encoded_cards = [encoded_card for (encoded_card,) in rows]
            if not all(map(is_intact_card, encoded_cards)):
                raise StateDamagedError("a queued card is unreadable or does not match its seal")
        return encoded_cards

    def record_forward_results(self, sent_cards: list[tuple[str, str | None]], failed_run_ids: list[str]) -> None:
        """Dequeue each (run id, seal) in `sent_cards`, and count an attempt for each of `failed_run_ids`."""
        with self.transaction():
            self.connection.executemany("DELETE FROM outbox WHERE run_id = ? AND seal = ?", sent_cards)
            self.connection.executemany(
                "UPDATE outbox SET tries = tries + 1 WHERE run_id = ?", [[run_id] for run_id in failed_run_ids]
            )


def is_intact_card(encoded_card: bytes) -> bool:
    """Check only the seal. A card that failed a stricter check would fail it again after every recovery."""
    try:
        return has_valid_seal(msgspec.json.decode(encoded_card, type=RunCard))
    except (TypeError, ValueError):
        return False


def _encode_array(values: Iterable[str]) -> str:
    return msgspec.json.encode(list(values)).decode()


def _decode_intact_row(row: bytes) -> list[bytes]:
    entries, is_intact = decode_row(row)
    if not is_intact:
        raise StateDamagedError("a row of entries is corrupt")
    return entries
