"""Read the rows that remain in a disposable copy of a damaged state database.

A table and its indexes are on different pages, so either one names the rows that the other has lost.
"""

import sqlite3
import struct
from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from contextlib import suppress
from pathlib import Path
from typing import Any

from otel_agent_diff.service.state.database import connect_exclusively
from otel_agent_diff.service.state.store import StateStore
from otel_agent_diff.service.state.wal import PAGE_SIZE, merge_frames

_PAGE_COUNT_RANGE = slice(28, 32)  # In the file header. If it is zero, SQLite uses the size of the file.
_TABLE_LEAF_PAGE_TYPE = 0x0D
_SELECT_ROOT_PAGE = "SELECT rootpage FROM sqlite_schema WHERE name = 'entries'"
# The sqlite3 module raises UnicodeDecodeError for damaged text in an error message.
_READ_ERRORS = (sqlite3.DatabaseError, UnicodeDecodeError)


class DamagedDatabase:
    """Reads the database at `path`, which it modifies. No query raises an error for damage.

    `has_damaged_wal` means that some pages may be out of date, which no query can detect.
    """

    def __init__(self, path: Path, has_damaged_wal: bool) -> None:
        self.has_damaged_wal = has_damaged_wal
        if has_damaged_wal:
            merge_frames(path)
        self._path = path
        self._connect()
        if not self.query_rows("SELECT 1 FROM sqlite_schema WHERE name = 'outbox_by_tries'"):
            self.close()
            _restore_first_page(path)
            self._connect()
        self.query_rows("PRAGMA wal_checkpoint")

    def _connect(self) -> None:
        self._connection = connect_exclusively(self._path)
        self.query_rows("PRAGMA writable_schema = ON")  # This also lets SQLite read a truncated file.

    def close(self) -> None:
        self._connection.close()

    def query_rows(self, query: str, parameters: Sequence[object] = ()) -> list[Any]:
        """Return the rows of `query`, or none if it reaches a damaged page."""
        with suppress(*_READ_ERRORS):
            return self._connection.execute(query, parameters).fetchall()
        return []

    def scan_rows(self, query: str) -> tuple[set[Any], bool]:
        """Return the rows of `query` before and after the damaged pages, and whether it reached none.

        `query` ends with an ORDER BY clause of one term.
        """
        rows: set[Any] = set()
        for direction in ("ASC", "DESC"):
            with suppress(*_READ_ERRORS):
                rows.update(self._connection.execute(f"{query} {direction}"))
                return rows, True
        return rows, False

    def list_entry_rows(self) -> tuple[dict[str, list[int]], bool]:
        """Return the row ids in `entries` by trace id, in order of arrival, and whether these are all of them."""
        indexed_rows, is_index_intact = self.scan_rows(
            "SELECT rowid, trace_id FROM entries INDEXED BY entries_by_trace ORDER BY trace_id"
        )
        table_rows, is_table_intact = self.scan_rows("SELECT rowid, trace_id FROM entries NOT INDEXED ORDER BY rowid")
        row_ids: dict[str, list[int]] = defaultdict(list)
        for row_id, trace_id in sorted(row for row in indexed_rows | table_rows if tuple(map(type, row)) == (int, str)):
            row_ids[trace_id].append(row_id)
        return row_ids, is_index_intact or is_table_intact

    def read_entry_row(self, row_id: int, trace_id: str) -> bytes | None:
        rows = self.query_rows("SELECT trace_id, lines FROM entries WHERE rowid = ?", [row_id])
        return next((lines for row_trace_id, lines in rows if row_trace_id == trace_id and type(lines) is bytes), None)

    def find_detached_entry_rows(self, trace_ids_by_row_id: dict[int, str]) -> dict[int, bytes]:
        """Return those of the given `entries` rows that are on intact leaf pages below a damaged interior page."""
        rows: dict[int, bytes] = {}
        if not trace_ids_by_row_id or not (roots := self.query_rows(_SELECT_ROOT_PAGE)):
            return rows
        for page_number, row_ids in list(self._find_leaf_pages(trace_ids_by_row_id.keys())):
            self._set_entries_root_page(page_number)  # SQLite then decodes the page and its overflow pages.
            for row_id in row_ids:
                if lines := self.read_entry_row(row_id, trace_ids_by_row_id[row_id]):
                    rows[row_id] = lines
        self._set_entries_root_page(roots[0][0])
        return rows

    def _set_entries_root_page(self, page_number: int) -> None:
        self.query_rows("PRAGMA synchronous = OFF")
        self.query_rows("UPDATE sqlite_schema SET rootpage = ? WHERE name = 'entries'", [page_number])
        self.query_rows("PRAGMA writable_schema = RESET")
        self.query_rows("PRAGMA writable_schema = ON")

    def _find_leaf_pages(self, row_ids: Set[int]) -> Iterator[tuple[int, Set[int]]]:
        """Yield the number of each table leaf page that has some of `row_ids`, and those ids."""
        with self._path.open("rb") as file:
            for page_number, page in enumerate(iter(lambda: file.read(PAGE_SIZE), b""), 1):
                if page[0] == _TABLE_LEAF_PAGE_TYPE:
                    with suppress(IndexError, struct.error):
                        if found_ids := {row_id for row_id in _iter_leaf_row_ids(page) if row_id in row_ids}:
                            yield page_number, found_ids


def _iter_leaf_row_ids(page: bytes) -> Iterator[int]:
    """Yield the row id of each cell, which follows its payload size. See https://sqlite.org/fileformat2.html."""
    (cell_count,) = struct.unpack_from(">H", page, 3)
    for cell_offset in struct.unpack_from(f">{cell_count}H", page, 8):
        _, row_id_offset = _read_varint(page, cell_offset)
        yield _read_varint(page, row_id_offset)[0]


def _read_varint(page: bytes, offset: int) -> tuple[int, int]:
    """Return the integer at `offset`, and the offset after it. No stored integer needs the ninth byte."""
    value = 0
    for index in range(offset, offset + 8):
        value = value << 7 | page[index] & 0x7F
        if not page[index] & 0x80:
            break
    return value, index + 1


def _restore_first_page(path: Path) -> None:
    """Write the header and schema of a new database to `path`. With auto-vacuum, all have the same root pages."""
    template_path = path.with_name("template.sqlite")
    StateStore(template_path, None).close()
    first_page = bytearray(template_path.read_bytes()[:PAGE_SIZE])
    first_page[_PAGE_COUNT_RANGE] = bytes(4)
    with path.open("r+b") as file:
        file.write(first_page)
