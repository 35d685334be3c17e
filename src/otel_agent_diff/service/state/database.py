"""Open the state's SQLite database, and detect that it is damaged, removed or replaced.

Table and column names belong to state format 1 and must not change.
"""

import sqlite3
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

from otel_agent_diff.environment import KEY_VARIABLE
from otel_agent_diff.errors import InputError
from otel_agent_diff.service.state.rows import decode_row
from otel_agent_diff.service.state.wal import get_wal_path, read_frames

STATE_FORMAT_VERSION = 2

_SCHEMA = f"""
BEGIN;
CREATE TABLE settings (key_id TEXT);
CREATE TABLE traces (
    id TEXT PRIMARY KEY,
    seen_at REAL NOT NULL,
    due_at REAL,  -- When the finalizer next examines the trace. NULL if its card is up to date.
    records INTEGER NOT NULL,
    has_root INTEGER NOT NULL,
    has_steps INTEGER NOT NULL,
    is_tied INTEGER NOT NULL,  -- Whether its rows in `ties` are up to date.
    worktrees TEXT NOT NULL,
    run_id TEXT,  -- The run whose card last included this trace.
    seal TEXT,
    written_at REAL
) WITHOUT ROWID;
CREATE INDEX traces_by_due ON traces (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX traces_by_age ON traces (seen_at);
CREATE INDEX continuations ON traces (run_id) WHERE run_id != id;
CREATE TABLE entries (trace_id TEXT NOT NULL, lines BLOB NOT NULL);
CREATE INDEX entries_by_trace ON entries (trace_id);
-- Correlation keys (call ids and conversations) that a trace opens or continues.
CREATE TABLE ties (
    key TEXT, is_open INTEGER, started REAL, trace_id TEXT, PRIMARY KEY (key, is_open, started, trace_id)
) WITHOUT ROWID;
CREATE INDEX ties_by_trace ON ties (trace_id);
CREATE TABLE expired (id TEXT PRIMARY KEY, at REAL NOT NULL) WITHOUT ROWID;
CREATE INDEX expired_by_age ON expired (at);
CREATE TABLE outbox (run_id TEXT PRIMARY KEY, seal TEXT NOT NULL, card BLOB NOT NULL, tries INTEGER NOT NULL);
CREATE INDEX outbox_by_tries ON outbox (tries);
PRAGMA user_version = {STATE_FORMAT_VERSION};
COMMIT;
"""
# The times at which records of unknown traces were lost. The first release did not create this table.
_CREATE_LOSSES = "CREATE TABLE IF NOT EXISTS losses (at REAL NOT NULL)"
# SQLite cannot detect a zeroed page at the end of a long value. A card is JSON, which has no NUL byte.
_SELECT_ZEROED_CARD = "SELECT 1 FROM outbox WHERE instr(card, x'00') LIMIT 1"
MAX_WAL_BYTES = 32 * 2**20
_PAGE_CACHE_KIB = 16 * 2**10  # Keys are random, so each insertion reads another page of an index.


class StateDamagedError(sqlite3.DatabaseError):
    """The database is corrupt, or its files were removed or changed by another process."""


class WalDamagedError(StateDamagedError):
    """The write-ahead log has commits that SQLite cannot read."""


class FileSignature(NamedTuple):
    """What changes when a file is written or replaced. All zero for a missing file."""

    file_id: tuple[int, int] = (0, 0)
    size: int = 0
    modified_ns: int = 0


def get_file_signature(path: Path) -> FileSignature:
    try:
        status = path.stat()
    except OSError:
        return FileSignature()
    return FileSignature((status.st_dev, status.st_ino), status.st_size, status.st_mtime_ns)


def is_damage_error(error: Exception) -> bool:
    return isinstance(error, StateDamagedError) or _get_primary_code(error) in (
        sqlite3.SQLITE_CORRUPT,
        sqlite3.SQLITE_NOTADB,
    )


def is_busy_error(error: Exception) -> bool:
    return _get_primary_code(error) == sqlite3.SQLITE_BUSY


def _get_primary_code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def connect_exclusively(path: Path | None) -> sqlite3.Connection:
    """Connect to `path`, or to memory if it is None. Closing the connection leaves the files as they are."""
    connection = sqlite3.connect(path or ":memory:", timeout=1, isolation_level=None, check_same_thread=False)
    connection.setconfig(sqlite3.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, True)
    connection.execute("PRAGMA locking_mode = EXCLUSIVE")
    return connection


def is_locked(path: Path) -> bool:
    """Return whether another service has the database at `path` open. This process must not have it open."""
    try:
        if get_file_signature(path).size:
            with closing(connect_exclusively(path)) as connection:
                connection.execute("BEGIN IMMEDIATE")
    except sqlite3.Error as error:
        return is_busy_error(error)
    return False


def open_database(path: Path | None, key_id: str | None, must_exist: bool = False) -> sqlite3.Connection:
    """Open and verify the database at `path`, which is created unless it `must_exist`.

    Raises:
        InputError: The database has a newer format, or a key other than `key_id`.
        sqlite3.Error: It cannot be opened. `is_damage_error` tells whether it needs recovery.
    """
    # SQLite would delete the write-ahead log, and start with an empty database.
    if path and not get_file_signature(path).size and get_file_signature(get_wal_path(path)).size:
        raise StateDamagedError("the file is empty or missing, but has a write-ahead log")
    with ExitStack() as cleanup:
        connection = cleanup.enter_context(closing(connect_exclusively(path)))
        if path:
            _check_wal(connection, path)
        if must_exist and not connection.execute("PRAGMA user_version").fetchone()[0]:
            raise StateDamagedError("the file has no tables")
        connection.executescript(
            "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
            f" PRAGMA cache_size = -{_PAGE_CACHE_KIB};"
            f" PRAGMA wal_autocheckpoint = 0; PRAGMA journal_size_limit = {MAX_WAL_BYTES}; BEGIN IMMEDIATE; COMMIT;"
        )
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if version > STATE_FORMAT_VERSION:
            raise InputError(
                f"{path} has state format {version}, from a newer release; this one supports {STATE_FORMAT_VERSION}.",
                "upgrade otel-agent-diff",
            )
        if version:
            _check_integrity(connection)
        else:
            connection.executescript(_SCHEMA)
        connection.execute(_CREATE_LOSSES)
        connection.execute("INSERT INTO settings SELECT ? WHERE NOT EXISTS (SELECT 1 FROM settings)", [key_id])
        if connection.execute("SELECT key_id FROM settings").fetchone() != (key_id,):
            raise build_key_mismatch_error(path)
        if 0 < version < STATE_FORMAT_VERSION:  # An earlier release would take the new rows for damage.
            connection.execute(f"PRAGMA user_version = {STATE_FORMAT_VERSION}")
        cleanup.pop_all()
    return connection


def build_key_mismatch_error(path: Path | None) -> InputError:
    return InputError(
        f"{path} has digests that were made with another key.",
        f"set {KEY_VARIABLE} to that key (`none` if there was none), or use a new --state",
    )


def _check_wal(connection: sqlite3.Connection, path: Path) -> None:
    _, valid_frame_count, _ = connection.execute("PRAGMA wal_checkpoint").fetchone()
    discarded_count = sum(frame.is_commit for frame in read_frames(path) if frame.frame_index >= valid_frame_count)
    if discarded_count > 1:  # A crash may interrupt one commit, which was then not acknowledged.
        raise WalDamagedError(f"its write-ahead log is damaged before the last {discarded_count} commits")


def _check_integrity(connection: sqlite3.Connection) -> None:
    (result,) = connection.execute("PRAGMA integrity_check(1)").fetchone()
    if result != "ok":
        raise StateDamagedError(f"the integrity check failed: {result.splitlines()[-1]}")
    if connection.execute(_SELECT_ZEROED_CARD).fetchone():
        raise StateDamagedError("a queued card contains NUL bytes")
    if not all(type(row) is bytes and decode_row(row)[1] for (row,) in connection.execute("SELECT lines FROM entries")):
        raise StateDamagedError("a row of entries is corrupt")
