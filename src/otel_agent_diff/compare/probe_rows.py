"""Align the rows of one table in two runs, and find those that differ. Time is linear in the number of cells."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache, partial
from itertools import pairwise
from typing import Any

from msgspec import UNSET

from otel_agent_diff.compare.model import FieldChange, IgnoreReason
from otel_agent_diff.compare.probe_noise import StateNoise
from otel_agent_diff.compare.probe_tables import ProbeTable
from otel_agent_diff.compare.tolerance import is_within_tolerance
from otel_agent_diff.values.tokens import CURRENT_TIME_CLASSES, NUMBER_CLASS, get_token_class, split_tokens

type _RowKey = frozenset[tuple[str, str]]

_MAX_ROWS_PER_CELL = 16  # A value that more rows share does not identify one of them.
_NAME_COLUMNS = ("id", "key", "name", "[0]")


class TableComparison:
    """Compares two tables. Call `rename_ids` for every table of the runs before `compare_rows` for any."""

    def __init__(self, baseline: ProbeTable, candidate: ProbeTable, noise: StateNoise) -> None:
        self._tables = baseline, candidate
        self._noise = noise
        self._tolerance_patterns = tuple(baseline.rules.tolerance)
        self.changes: list[FieldChange] = []
        self.ignored: dict[str, IgnoreReason] = {}  # By path, with `*` for the row.
        self.needs_content = False

    def rename_ids(self) -> None:
        """Pair the generated ids of the rows that their other fields identify."""
        baseline, candidate = self._tables
        baseline_groups, candidate_groups = (_group_indexes(keys) for keys in self._compute_keys())
        for key, indexes in baseline_groups.items():
            if len(indexes) == len(candidate_indexes := candidate_groups.get(key, [])) == 1:
                for column, cell in baseline.rows[indexes[0]].items():
                    self._noise.compare_cells(baseline, column, cell, candidate.rows[candidate_indexes[0]][column])

    def compare_rows(self) -> None:
        """Fill `changes`, `ignored` and `needs_content`."""
        baseline, candidate = self._tables
        keys = self._compute_keys()
        pairs = self._pair_equal_rows(*keys)
        pairs |= _pair_similar_rows(*keys, pairs)
        for baseline_index, row in enumerate(baseline.rows):
            if (index := pairs.get(baseline_index)) is None:
                value = baseline.get_row_value(baseline_index)
                self.changes.append(FieldChange("row", baseline.get_path(baseline_index), "removed", a=value))
            elif columns := list(self._find_changed_columns(baseline_index, index, [*(row | candidate.rows[index])])):
                self.changes.append(self._build_change(baseline_index, index, columns))
        self.changes += [
            FieldChange("row", candidate.get_path(index), "added", b=candidate.get_row_value(index))
            for index in sorted(set(range(len(candidate.rows))).difference(pairs.values()))
        ]
        if not self.changes:
            self._compare_order(pairs)
        if baseline.rules.ignore_fields:
            self._record_ignored_fields(pairs)

    def _compare_order(self, pairs: dict[int, int]) -> None:
        baseline, candidate = self._tables
        if all(first < second for first, second in pairwise(pairs[index] for index in sorted(pairs))):
            return
        if not baseline.is_ordered:
            self.ignored[baseline.get_path("*")] = IgnoreReason.ROW_ORDER
            return
        index = min(index for index in pairs if pairs[index] != index)
        values = baseline.get_row_value(index), candidate.get_row_value(index)
        self.changes.append(FieldChange("order", baseline.get_path(index), "changed", *values))

    def _record_ignored_fields(self, pairs: dict[int, int]) -> None:
        baseline, candidate = self._tables
        columns = {
            column
            for baseline_index, index in pairs.items()
            for column, _ in baseline.recorded_rows[baseline_index].items() ^ candidate.recorded_rows[index].items()
        }
        for column in sorted(columns):
            if baseline.matches_column(column, baseline.rules.ignore_fields):
                self.ignored[baseline.get_path("*", column)] = IgnoreReason.POLICY

    def _compute_keys(self) -> tuple[list[_RowKey], list[_RowKey]]:
        return self._compute_table_keys(self._tables[0]), self._compute_table_keys(self._tables[1])

    def _compute_table_keys(self, table: ProbeTable) -> list[_RowKey]:
        normalize_field = cache(partial(self._normalize_field, table))
        return [frozenset(map(normalize_field, row.items())) for row in table.rows]

    def _normalize_field(self, table: ProbeTable, field: tuple[str, str]) -> tuple[str, str]:
        column, cell = field
        if self._tolerance_patterns and table.matches_column(column, self._tolerance_patterns):
            return column, NUMBER_CLASS
        return column, self._noise.normalize_cell(table, column, cell, is_candidate=table is self._tables[1])

    def _pair_equal_rows(self, baseline_keys: list[_RowKey], candidate_keys: list[_RowKey]) -> dict[int, int]:
        candidate_groups = _group_indexes(candidate_keys)
        pairs: dict[int, int] = {}
        for key, indexes in _group_indexes(baseline_keys).items():
            groups = [indexes, candidate_groups.get(key, [])]
            if self._tolerance_patterns and len(indexes) > 1 and not self._tables[0].is_ordered:
                for table, group in zip(self._tables, groups, strict=True):
                    group.sort(key=partial(self._list_numbers, table))
            pairs.update(zip(*groups, strict=False))
        return pairs

    def _list_numbers(self, table: ProbeTable, index: int) -> list[tuple[float, str]]:
        """Return a sort key that orders rows which differ only in fields with a tolerance alike in both runs."""
        has_values = all(other.values is not None for other in self._tables)
        fields = table.get_fields(index) if has_values else {}
        return [
            (value if type(value := fields.get(column, ("", 0))[1]) in (int, float) else 0, cell)
            for column, cell in table.rows[index].items()
            if table.matches_column(column, self._tolerance_patterns)
        ]

    def _find_changed_columns(self, baseline_index: int, candidate_index: int, columns: list[str]) -> Iterator[str]:
        baseline, candidate = self._tables
        baseline_row, candidate_row = baseline.rows[baseline_index], candidate.rows[candidate_index]
        for column in columns:
            baseline_cell, candidate_cell = baseline_row.get(column), candidate_row.get(column)
            if baseline_cell is None or candidate_cell is None:
                yield column
            elif self._noise.compare_cells(baseline, column, baseline_cell, candidate_cell):
                if baseline_cell != candidate_cell:
                    is_time = not CURRENT_TIME_CLASSES.isdisjoint(map(get_token_class, split_tokens(baseline_cell)))
                    reason = IgnoreReason.CURRENT_TIME if is_time else IgnoreReason.GENERATED_ID
                    self.ignored[baseline.get_path("*", column)] = reason
            elif not self._apply_tolerance(baseline_index, candidate_index, column):
                yield column

    def _apply_tolerance(self, baseline_index: int, candidate_index: int, column: str) -> bool:
        """Return whether a tolerance accepts the change in `column`, or may do so and needs content."""
        baseline, candidate = self._tables
        for pattern, tolerance in baseline.rules.tolerance.items():
            if baseline.matches_column(column, (pattern,)):
                fields = baseline.get_fields(baseline_index), candidate.get_fields(candidate_index)
                if column not in fields[0] or column not in fields[1]:
                    self.needs_content = True
                    return True
                if is_within_tolerance(fields[0][column][1], fields[1][column][1], tolerance):
                    self.ignored[baseline.get_path("*", column)] = IgnoreReason.POLICY
                    return True
        return False

    def _build_change(self, baseline_index: int, candidate_index: int, columns: list[str]) -> FieldChange:
        baseline, candidate = self._tables
        path = candidate.get_path(candidate_index, columns[0]) + "".join(f", {column}" for column in columns[1:])
        values = _select_fields(baseline, baseline_index, columns), _select_fields(candidate, candidate_index, columns)
        return FieldChange("row", path, "changed", *values)


def _select_fields(table: ProbeTable, index: int, columns: list[str]) -> Any:
    """Return the `columns` of a record with the field that names it, or else the whole row."""
    value, fields = table.get_row_value(index), table.get_fields(index)
    if value is UNSET or type(value) is not dict or fields.keys() != table.rows[index].keys():
        return value
    name_column = next((column for column in (*_NAME_COLUMNS, *fields) if column in fields), "")
    return dict(fields[column] for column in (name_column, *columns) if column in fields)


def _group_indexes(keys: list[_RowKey]) -> dict[_RowKey, list[int]]:
    groups = defaultdict(list)
    for index, key in enumerate(keys):
        groups[key].append(index)
    return groups


def _pair_similar_rows(
    baseline_keys: list[_RowKey], candidate_keys: list[_RowKey], equal_pairs: dict[int, int]
) -> dict[int, int]:
    """Pair the rows outside `equal_pairs` that have at least half of their fields in common, or are the only row."""
    if not equal_pairs and len(baseline_keys) == len(candidate_keys) == 1:
        return {0: 0}
    unpaired = set(range(len(candidate_keys))).difference(equal_pairs.values())
    indexes_by_field: dict[tuple[str, str], list[int]] = defaultdict(list)
    for index in sorted(unpaired):
        for field in candidate_keys[index]:
            indexes_by_field[field].append(index)
    pairs = {}
    for baseline_index, key in enumerate(baseline_keys):
        if baseline_index in equal_pairs:
            continue
        groups = (indexes for field in key if len(indexes := indexes_by_field.get(field, ())) <= _MAX_ROWS_PER_CELL)
        counts = Counter(index for indexes in groups for index in indexes if index in unpaired)
        best_index = max(sorted(counts), key=counts.__getitem__, default=None)
        if best_index is not None and 2 * len(key & candidate_keys[best_index]) >= len(key):
            pairs[baseline_index] = best_index
            unpaired.remove(best_index)
    return pairs
