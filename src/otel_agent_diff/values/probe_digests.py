"""Digest the value of a state probe as tables of rows, and pack the digests so that a large table stays small.

Every list that is not inside another list is a table, and the fields outside lists are one more row. Each cell keeps
its own tokens, because the policy is applied only when two cards are compared.
"""

__lazy_modules__ = ["binascii", "zlib"]

import re
import zlib
from binascii import a2b_base64, b2a_base64
from collections import defaultdict
from typing import Any

import msgspec

from otel_agent_diff.values import redaction
from otel_agent_diff.values.digests import Digester
from otel_agent_diff.values.hashing import Hasher
from otel_agent_diff.values.model import ValueDigest
from otel_agent_diff.values.tokens import CURRENT_TIME_CLASSES, DIGEST_LENGTH, get_token_digest, make_token

type Row = dict[str, str]  # Tokens by path in the row.

ROOT_TABLE = "."  # Holds the fields that are in no list.

# A cell's digest only has to differ from those of the same cell in other runs, so 40 bits are enough.
_CELL_DIGEST_LENGTH = 10
_PADDING = "0" * (DIGEST_LENGTH - _CELL_DIGEST_LENGTH)
_MAX_UNPACKED_BYTES = 512 * 1024 * 1024
_MAX_PLAIN_CONTENT_BYTES = 16 * 1024
_DIGEST_TAIL_PATTERN = rb'(?<=:[0-9a-f]{%d})[0-9a-f]{%d}(?=[ "])' % (_CELL_DIGEST_LENGTH, len(_PADDING))
_DIGEST_PATTERN = rb"(?<=[:#])[0-9a-f]{%d}" % DIGEST_LENGTH


class ProbeDigest(msgspec.Struct, omit_defaults=True, gc=False):
    """The digested value of a probe. See `card.model.Probe` for its fields."""

    cells: str
    row_count: int
    key_id: str | None = None
    content: Any = None


class _PackedTable(msgspec.Struct, array_like=True):
    """A table by column, which compresses well. Each row has the columns of one of `shapes`."""

    shapes: list[tuple[str, ...]]
    row_shapes: list[int]
    columns: dict[str, list[str]]


def digest_probe_value(value_json: str, hasher: Hasher, start_ns: int, end_ns: int, keep_values: bool) -> ProbeDigest:
    """Digest the result of `encode_probe_value`. A time near `start_ns` to `end_ns` is classified as current."""
    digester = Digester(hasher, keep_values)
    data = _convert_maps_to_rows(msgspec.json.decode(value_json), digester)
    digest = digester.digest_arguments(data, start_ns, end_ns)
    if digest is None:
        raise ValueError("the value is a placeholder for missing content")
    tables = _split_tables(_classify_current_times(digest), digester.digest_scalar([], False)[0])
    encoded = msgspec.json.encode({path: _pack_table(rows) for path, rows in tables.items()})
    content = None if digest.content is msgspec.UNSET else digest.content
    if content and len(encoded_content := msgspec.json.encode(content)) > _MAX_PLAIN_CONTENT_BYTES:
        content = _compress(encoded_content)
    cells = _compress(re.sub(_DIGEST_TAIL_PATTERN, _PADDING.encode(), encoded))
    return ProbeDigest(cells, sum(map(len, tables.values())), hasher.key_id, content)


def apply_key(digest: ProbeDigest, hasher: Hasher) -> ProbeDigest:
    """Return the unkeyed `digest` with nothing guessable. It is comparable only with others that were converted."""
    encoded = re.sub(
        _DIGEST_PATTERN, lambda match: hasher.hash_short(match[0].decode()).encode(), _expand(digest.cells)
    )
    return ProbeDigest(_compress(encoded), digest.row_count, hasher.hash_short("\0converted"))


def shorten_digest(digest: str) -> str:
    """Return the form that a token's `digest` has in a cell."""
    return digest[:_CELL_DIGEST_LENGTH] + _PADDING


def unpack_tables(cells: str) -> dict[str, list[Row]]:
    """Return the rows in `ProbeDigest.cells` by the path of their table. Raise `ValueError` if they are damaged."""
    tables = {}
    for path, table in msgspec.json.decode(_expand(cells), type=dict[str, _PackedTable]).items():
        columns = {column: iter(column_cells) for column, column_cells in table.columns.items()}
        try:
            tables[path] = [{name: next(columns[name]) for name in table.shapes[shape]} for shape in table.row_shapes]
        except (LookupError, StopIteration):
            raise ValueError(f"the columns of table {path!r} do not fit its rows") from None
    return tables


def unpack_content(content: Any) -> Any:
    """Return the value in `ProbeDigest.content`. Raise `ValueError` if it is damaged."""
    return msgspec.json.decode(_expand(content)) if isinstance(content, str) else content


def _convert_maps_to_rows(data: Any, digester: Digester) -> Any:
    """Replace each object outside lists whose keys are data, such as ids, with rows of a key and a value."""
    if type(data) is not dict:
        return data
    if any(digester.encode_key(key)[0] != key for key in data):
        return [{"key": key, "value": redaction.redact_if_credential(key, data[key])} for key in sorted(data)]
    return {key: _convert_maps_to_rows(child, digester) for key, child in data.items()}


def _classify_current_times(digest: ValueDigest) -> dict[str, str]:
    fields = digest.fields
    for path, token, evidence in digest.dynamic_values:
        if evidence in CURRENT_TIME_CLASSES:
            fields[path] = fields[path].replace(token, make_token(evidence, get_token_digest(token)))
    return fields


def _split_tables(fields: dict[str, str], empty_list_cell: str) -> dict[str, list[Row]]:
    rows_by_table: dict[str, dict[str, Row]] = defaultdict(lambda: defaultdict(dict))
    for path, cell in fields.items():
        table, bracket, remainder = path.partition("[")
        if bracket:
            index, _, column = remainder.partition("]")
            rows_by_table[table][index][column.removeprefix(".")] = cell
        elif cell == empty_list_cell:
            rows_by_table[path] = {}
        else:
            rows_by_table[ROOT_TABLE][""][path] = cell
    return {table: list(rows.values()) for table, rows in rows_by_table.items()}


def _pack_table(rows: list[Row]) -> _PackedTable:
    shapes: dict[tuple[str, ...], int] = {}
    columns: dict[str, list[str]] = defaultdict(list)
    for row in rows:
        for column, cell in row.items():
            columns[column].append(cell)
    row_shapes = [shapes.setdefault(tuple(row), len(shapes)) for row in rows]
    return _PackedTable(list(shapes), row_shapes, dict(columns))


def _compress(data: bytes) -> str:
    return b2a_base64(zlib.compress(data), newline=False).decode()


def _expand(text: str) -> bytes:
    decompressor = zlib.decompressobj()
    try:
        data = decompressor.decompress(a2b_base64(text), _MAX_UNPACKED_BYTES)
    except zlib.error as error:
        raise ValueError(str(error)) from None
    if not decompressor.eof:
        raise ValueError(f"the data is truncated, or has more than {_MAX_UNPACKED_BYTES >> 20} MiB")
    return data
