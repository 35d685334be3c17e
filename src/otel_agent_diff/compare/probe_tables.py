"""Unpack the tables of a probe, and apply its policy rules to their rows."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from typing import Any

from msgspec import UNSET

from otel_agent_diff.card.model import Probe
from otel_agent_diff.policy.model import ProbeRules
from otel_agent_diff.policy.patterns import matches_field
from otel_agent_diff.values.data_keys import hash_data_keys
from otel_agent_diff.values.digests import Digester
from otel_agent_diff.values.probe_digests import ROOT_TABLE, Row, unpack_content, unpack_tables
from otel_agent_diff.values.tokens import CURRENT_TIME_CLASSES, RANDOM_CLASS, get_token_class, split_tokens

_NOISE_CLASSES = CURRENT_TIME_CLASSES | {RANDOM_CLASS}


class ProbeTable:
    """The rows of one table of a probe, without the fields that `rules` ignore."""

    def __init__(self, probe_name: str, path: str, rows: list[Row], rules: ProbeRules, digester: Digester) -> None:
        self.probe_name, self.path, self.rules = probe_name, path, rules
        self.values: list[Any] | None = None  # The content of each row, if the card has it.
        self._digester = digester
        self._recorded_columns: dict[tuple[int, str], str] = {}  # By row index and column, for sorted lists.
        self.matches_column = cache(self._matches_column)
        self.recorded_rows = rows
        self.is_ignored = self.matches_column("", rules.ignore_fields)
        if rules.ignore_fields:
            rows = [] if self.is_ignored else [self._remove_ignored_fields(row) for row in rows]
        if rules.unordered_fields:
            rows = [self._sort_lists(row, index) for index, row in enumerate(rows)]
        self.rows = rows

    @cached_property
    def columns(self) -> set[str]:
        return set().union(*self.rows)

    @property
    def is_ordered(self) -> bool:
        """Return whether the order of the rows is compared. A query without `order by` has no defined order."""
        has_scalars = "" in self.columns
        return (self.rules.ordered or has_scalars) and not self.matches_column("", self.rules.unordered_fields)

    def get_path(self, index: int | str, column: str = "") -> str:
        """Return the path in the probe's value of `column` in the row at `index`."""
        row_path = "" if self.path == ROOT_TABLE else f"{self.path}[{index}]"
        return f"{row_path}.{column}" if row_path and column[:1] not in ("", "[") else row_path + column

    def get_row_value(self, index: int) -> Any:
        return UNSET if self.values is None else self.values[index]

    def get_fields(self, index: int) -> dict[str, tuple[str, Any]]:
        """Return the display name and the value of each field of the row at `index`, by column."""
        row_path = self.get_path(index)
        leaves = () if self.values is None else self._digester.iter_leaves(self.values[index], row_path)
        fields = {path.removeprefix(row_path).removeprefix("."): (name, value) for path, name, value in leaves}
        return {
            column: field
            for column in self.rows[index]
            if (field := fields.get(self._recorded_columns.get((index, column), column)))
        }

    def _matches_column(self, column: str, patterns: tuple[str, ...]) -> bool:
        hasher = self._digester.hasher
        if column and matches_field(column, patterns, hasher):
            return True
        # A pattern such as `[2]` is a column of a tuple, so the row's index must match only `[*]`.
        return matches_field(self.get_path("*", column), patterns, hasher)

    def _remove_ignored_fields(self, row: Row) -> Row:
        return {
            column: cell for column, cell in row.items() if not self.matches_column(column, self.rules.ignore_fields)
        }

    def _sort_lists(self, row: Row, row_index: int) -> Row:
        sorted_row = {}
        for column, recorded_column in self._sort_items({column: column for column in row}, row, ""):
            sorted_row[column] = row[recorded_column]
            if column != recorded_column:
                self._recorded_columns[row_index, column] = recorded_column
        return sorted_row

    def _sort_items(self, columns: dict[str, str], row: Row, prefix: str) -> Iterator[tuple[str, str]]:
        """Yield the new path below `prefix` and the recorded path of each of `columns`, which maps the same two."""
        items_by_list: dict[str, dict[str, dict[str, str]]] = defaultdict(lambda: defaultdict(dict))
        for column, recorded_column in columns.items():
            if match := re.fullmatch(r"([^\[]*)\[(\d+)\](.*)", column):
                items_by_list[match[1]][match[2]][match[3]] = recorded_column
            else:
                yield column, recorded_column
        for path, items in items_by_list.items():
            fields = {
                index: list(self._sort_items(item, row, f"{prefix}{path}[{index}]")) for index, item in items.items()
            }
            order = list(fields)
            if self._is_unordered_list(prefix + path):
                order.sort(key=lambda index: [(name, _mask_noise(row[column])) for name, column in fields[index]])
            for new_index, index in zip(fields, order, strict=True):
                yield from ((f"{path}[{new_index}]{name}", column) for name, column in fields[index])

    def _is_unordered_list(self, column: str) -> bool:
        """Return whether a pattern names the list `column` itself. Lists inside it keep their order."""
        parent = re.sub(r"(?:\.?[^.\[]+|\[\d+\])$", "", column)
        return bool(column) and any(
            self.matches_column(f"{column}[*]", (pattern,)) and not self.matches_column(parent, (pattern,))
            for pattern in self.rules.unordered_fields
        )


def load_tables(probe: Probe, rules: ProbeRules, digester: Digester) -> dict[str, ProbeTable]:
    """Return the tables of `probe` by path. Raise `ValueError` if it is damaged."""
    tables = {
        path: ProbeTable(probe.name, path, rows, rules, digester)
        for path, rows in unpack_tables(probe.cells or "").items()
    }
    if probe.content is not None:
        content = unpack_content(probe.content)
        for path, values in (*_find_lists(content, "", digester), (ROOT_TABLE, [_remove_lists(content)])):
            if (table := tables.get(path)) and len(values) == len(table.recorded_rows):
                table.values = values
    return tables


def _find_lists(content: Any, path: str, digester: Digester) -> Iterable[tuple[str, list[Any]]]:
    if type(content) is list:
        yield hash_data_keys(path, digester.hasher), content
    elif type(content) is dict:
        for key, child in content.items():
            yield from _find_lists(child, f"{path}.{key}" if path else key, digester)


def _remove_lists(content: Any) -> Any:
    if type(content) is not dict:
        return content
    return {key: _remove_lists(child) for key, child in content.items() if type(child) is not list}


def _mask_noise(cell: str) -> list[str]:
    return [token for token in split_tokens(cell) if get_token_class(token) not in _NOISE_CLASSES]
