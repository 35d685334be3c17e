"""Digest the items of a long list by column, which applies each rule of `ValueVisitor` once for many rows.

Only plain rows are digested here. If any row needs a rewrite or holds a run-specific value, `ValueVisitor` takes them.
"""

from __future__ import annotations

from itertools import repeat
from operator import add
from typing import TYPE_CHECKING, Any

import msgspec

from otel_agent_diff.values import dynamic, redaction
from otel_agent_diff.values.classification import FieldTraits
from otel_agent_diff.values.model import Column
from otel_agent_diff.values.packed_rows import CELL_SEPARATOR, PACKED_DYNAMIC_CLASSES
from otel_agent_diff.values.parsing import EMBEDDED_START_CHARACTERS, parse_embedded
from otel_agent_diff.values.quotations import split_commit_hashes
from otel_agent_diff.values.scalars import digest_plain_numbers, digest_plain_strings
from otel_agent_diff.values.tokens import get_token_class
from otel_agent_diff.values.yielding import release_gil_if_due

if TYPE_CHECKING:
    from otel_agent_diff.values.visitor import ValueVisitor

_MAX_COLUMN_COUNT = 128  # Bounds the cost of rows that share few keys.
_ABSENT = msgspec.UNSET
_NUMBER_TYPES = frozenset({int, float})
_PLAIN_TYPES = _NUMBER_TYPES | {str}


class NotPlainError(Exception):
    """The rows cannot be digested by column."""


class ColumnVisitor(msgspec.Struct):
    """Builds the columns of some items of the list at `list_path`, without modifying them."""

    parent: ValueVisitor
    list_path: str
    columns: list[Column] = []

    def visit_cells(self, cells: list[Any], path: str, traits: FieldTraits, max_depth: int) -> list[str]:
        """Add the columns of `cells`, which are the rows' values at `path`. Return the unordered form of each."""
        cell_types = set(map(type, cells))
        if dict not in cell_types and list not in cell_types:
            return self._visit_scalars(cells, cell_types, path, traits)
        if max_depth < 0:
            raise NotPlainError
        if cell_types == {dict} and all(cells):
            return self._visit_objects(cells, path, max_depth - 1)
        # Each cell has a form from one of the three visits, and an empty one from the others.
        scalars = [_ABSENT if cell and type(cell) in (dict, list) else cell for cell in cells]
        objects = [cell if type(cell) is dict else {} for cell in cells]
        lists = [cell if type(cell) is list else [] for cell in cells]
        forms = self._visit_scalars(scalars, set(map(type, scalars)), path, traits)
        if any(objects):
            forms = list(map(add, forms, self._visit_objects(objects, path, max_depth - 1)))
        if any(lists):
            forms = list(map(add, forms, self._visit_lists(lists, path, traits, max_depth - 1)))
        return forms

    def _visit_objects(self, objects: list[dict[str, Any]], path: str, max_depth: int) -> list[str]:
        keys = sorted(set().union(*objects))
        if len(keys) > _MAX_COLUMN_COUNT:
            raise NotPlainError
        members = {key: self.parent.digester.encode_key(key) for key in keys}
        has_equal_segments = len({segment for segment, _ in members.values()}) < len(keys)
        if has_equal_segments or any(traits.needs_rewrite for _, traits in members.values()):
            raise NotPlainError
        if redaction.has_value_key(members) and any(map(redaction.is_credential_pair, objects)):
            raise NotPlainError
        parts = []
        for key, (segment, traits) in members.items():
            self.parent.has_data_keys |= traits.may_be_data
            cells = list(map(dict.get, objects, repeat(key), repeat(_ABSENT)))
            prefix = f",{segment},"
            parts.append(
                [form and prefix + form for form in self.visit_cells(cells, f"{path}.{segment}", traits, max_depth)]
            )
        return [
            f"{{{form}}}" if row else ""
            for row, form in zip(objects, map("".join, zip(*parts, strict=True)), strict=True)
        ]

    def _visit_lists(self, lists: list[list[Any]], path: str, traits: FieldTraits, max_depth: int) -> list[str]:
        max_length = max(map(len, lists))
        if max_length > _MAX_COLUMN_COUNT or redaction.is_header_path(f"{self.list_path}[]{path}"):
            raise NotPlainError
        item_forms = [
            self.visit_cells(
                [row[index] if index < len(row) else _ABSENT for row in lists], f"{path}[{index}]", traits, max_depth
            )
            for index in range(max_length)
        ]
        return [
            f"[{','.join(sorted(forms[: len(row)]))}]" if row else ""
            for row, forms in zip(lists, zip(*item_forms, strict=True), strict=True)
        ]

    def _visit_scalars(self, cells: list[Any], cell_types: set[type], path: str, traits: FieldTraits) -> list[str]:
        is_sparse = type(_ABSENT) in cell_types
        values = [cell for cell in cells if cell is not _ABSENT] if is_sparse else cells
        if not values:
            return [""] * len(cells)
        texts = [value for value in values if type(value) is str] if str in cell_types else []
        if len(self.columns) >= _MAX_COLUMN_COUNT or _has_document_or_commit(texts):
            raise NotPlainError
        digester, is_identifier = self.parent.digester, traits.is_identifier
        numbers = [value for value in values if type(value) in _NUMBER_TYPES] if cell_types & _NUMBER_TYPES else []
        plain_fields = digest_plain_numbers(numbers, is_identifier, digester.hasher)
        plain_fields |= digest_plain_strings(texts, is_identifier, digester.hasher, digester.mask_text)
        fields = [
            (type(value) in _PLAIN_TYPES and plain_fields.get(value)) or self._digest_value(value, is_identifier)
            for value in values
        ]
        if texts and is_identifier:
            for value, field in zip(values, fields, strict=True):
                if type(value) is str:
                    self.parent.record_id_form(value, field)
        release_gil_if_due()
        remaining_fields = iter(fields)
        forms = ["" if cell is _ABSENT else next(remaining_fields) for cell in cells] if is_sparse else fields
        self.columns.append(Column(path, traits.is_volatile, CELL_SEPARATOR.join(forms)))
        return [""] * len(cells) if traits.is_volatile else forms

    def _digest_value(self, value: Any, is_identifier: bool) -> str:
        parent = self.parent
        field, normalized_field, dynamic_tokens = parent.digester.digest_scalar(value, is_identifier)
        if normalized_field:
            raise NotPlainError
        for token, timestamp in dynamic_tokens:
            is_current = timestamp and dynamic.get_current_time_class(timestamp, parent.start_ns, parent.end_ns)
            if is_current or get_token_class(token) not in PACKED_DYNAMIC_CLASSES:
                raise NotPlainError
        return field


def _has_document_or_commit(texts: list[str]) -> bool:
    candidates = (text for text in texts if text[:1] in EMBEDDED_START_CHARACTERS or "] " in text)
    return any(parse_embedded(text) != text or split_commit_hashes(text)[1] for text in candidates)
