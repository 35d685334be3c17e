"""Hold the fields of a result's long lists by column, and unpack those that a card needs.

A result may have a million fields, of which its card keeps a digest and the few that a later call used. A packed field
takes the space of its tokens, without a path or an object of its own. Packing never changes a card.
"""

from collections.abc import Iterator, Set
from itertools import islice
from operator import itemgetter

from msgspec.structs import replace

from otel_agent_diff.values.model import Column, RowBlock, ValueDigest
from otel_agent_diff.values.tokens import (
    ID_CLASS,
    SERIAL_CLASS,
    TIME_CLASS,
    get_token_class,
    get_token_digest,
    split_tokens,
)
from otel_agent_diff.values.yielding import release_gil_if_due

# The only classes of dynamic value that are packed. Only the rest of the run can make one run-specific.
PACKED_DYNAMIC_CLASSES = frozenset({ID_CLASS, SERIAL_CLASS, TIME_CLASS})
CELL_SEPARATOR = "\n"


def iter_field_groups(fields: dict[str, str], blocks: list[RowBlock]) -> Iterator[dict[str, str]]:
    """Yield `fields` and the nonvolatile fields of `blocks` in the order of their paths, a few at a time."""
    items, offset = iter(fields.items()), 0
    for block in blocks:
        yield dict(islice(items, block.offsets[0] - offset))
        yield _unpack_columns(block, [column for column in block.columns if not column.is_volatile])
        offset = block.offsets[0]
    yield dict(items)


def unpack_rows(value: ValueDigest, digests: Set[str] | None = None) -> ValueDigest:
    """Return `value` with its packed fields among its other fields.

    If `digests` is given, a column without any of them is omitted, except the first one of each volatile field.
    """
    if value.packed_rows is None:
        return value
    sources = iter(value.fields.items()), iter(value.volatile_fields.items()), iter(value.dynamic_values)
    fields_digest = value.fields_digest if digests is None else value.packed_rows.fields_digest
    unpacked = replace(
        value, fields={}, volatile_fields={}, dynamic_values=[], packed_rows=None, fields_digest=fields_digest
    )
    offsets = 0, 0, 0
    volatile_paths: set[tuple[str, str]] = set()
    for block in value.packed_rows.blocks:
        unpacked.fields.update(islice(sources[0], block.offsets[0] - offsets[0]))
        unpacked.volatile_fields.update(islice(sources[1], block.offsets[1] - offsets[1]))
        unpacked.dynamic_values += islice(sources[2], block.offsets[2] - offsets[2])
        offsets = block.offsets
        columns = [
            column
            for column in block.columns
            if digests is None
            or (column.is_volatile and (block.list_path, column.path) not in volatile_paths)
            or not digests.isdisjoint(map(get_token_digest, split_tokens(column.cells)))
        ]
        volatile_paths.update((block.list_path, column.path) for column in columns)
        _add_columns(unpacked, block, columns)
        release_gil_if_due()
    unpacked.fields.update(sources[0])
    unpacked.volatile_fields.update(sources[1])
    unpacked.dynamic_values += sources[2]
    return unpacked


def _add_columns(value: ValueDigest, block: RowBlock, columns: list[Column]) -> None:
    fields = _unpack_columns(block, columns)
    value.dynamic_values += [
        (path, token, "")
        for path, field in fields.items()
        for token in split_tokens(field)
        if get_token_class(token) in PACKED_DYNAMIC_CLASSES
    ]
    volatile_fields = _unpack_columns(block, [column for column in columns if column.is_volatile])
    for path in volatile_fields:
        del fields[path]
    value.fields.update(fields)
    value.volatile_fields.update(volatile_fields)


def _unpack_columns(block: RowBlock, columns: list[Column]) -> dict[str, str]:
    """Return the fields of `columns` by path, row by row."""
    if not columns:
        return {}
    row_count = columns[0].cells.count(CELL_SEPARATOR) + 1
    row_paths = [f"{block.list_path}[{index}]" for index in range(block.first_index, block.first_index + row_count)]
    column_paths = [column.path for column in columns]
    paths = [row_path + column_path for row_path in row_paths for column_path in column_paths]
    cells = [""] * len(paths)
    for index, column in enumerate(columns):
        cells[index :: len(columns)] = column.cells.split(CELL_SEPARATOR)
    return dict(filter(itemgetter(1), zip(paths, cells, strict=True)))
