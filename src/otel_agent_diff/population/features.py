"""Arrange the records of a sample as sparse columns, one for each feature."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from operator import attrgetter

import msgspec
import numpy as np

from otel_agent_diff.card.scores import get_polarity
from otel_agent_diff.population.model import Feature, Unit
from otel_agent_diff.population.records import RunRecord
from otel_agent_diff.population.sample import Coverage, Floats, Indexes, Mask, Sample

MAX_SCORES = 50

_MAX_SCORE_MAGNITUDE = 1e100  # Its square must be finite.
_MAX_LABELS = 20  # A score with more distinct labels uses them as free text.
_TOOL_FEATURES: tuple[Feature, ...] = ("wrote", "called", "failed")
RUN_FEATURE_UNITS: dict[Feature, Unit] = {  # In the order of `_get_run_values`.
    "writes": "number",
    "outcome": "rate",
    "unfinished": "rate",
    "violation": "rate",
    "error_logs": "rate",
    "pass_rate": "rate",
    "steps": "number",
    "tokens": "number",
    "cost": "usd",
    "latency": "seconds",
}
_FAILURE_BY_VERDICT: dict[str | None, int] = {"fail": 1, "pass": 0}
_PASS_BY_VERDICT: dict[str | None, int] = {"pass": 1, "fail": 0}


class Column(msgspec.Struct, eq=False):
    """One feature. It has `values` at the tested `rows` of the sample, and is 0 in the other runs of `coverage`."""

    feature: Feature
    name: str | None
    unit: Unit
    coverage: Coverage
    rows: Indexes
    values: Floats
    is_lower_better: bool = False  # Of the value of a score.
    has_failed_writes: bool = False  # Of `failed`: some failure was of a write that was not rejected.


class FeatureTable:
    """The `columns` of `sample` that both sides recorded and that are not always 0, in a fixed order."""

    def __init__(self, sample: Sample) -> None:
        self._sample = sample
        self._coverages: dict[bytes, Coverage] = {}
        self.untested_scores: list[str] = []  # Those beyond `MAX_SCORES`.
        self.full_coverage = self.get_coverage(np.ones(len(sample.records), np.bool_))
        rows = np.fromiter(map(_get_run_values, sample.records), (np.float64, len(RUN_FEATURE_UNITS)))
        self.run_values: dict[Feature, Floats] = dict(zip(RUN_FEATURE_UNITS, rows.T, strict=True))  # NaN if missing.
        self.call_coverage = self.get_coverage(~np.isnan(self.run_values["steps"]))
        columns = [*self._build_tool_columns(), *self._build_score_columns()]
        columns += [
            self._build_dense_column(feature, None, unit, self.run_values[feature])
            for feature, unit in RUN_FEATURE_UNITS.items()
        ]
        self.columns = [column for column in columns if len(column.rows)]

    def get_coverage(self, is_known: Mask) -> Coverage:
        if (key := np.packbits(is_known).tobytes()) not in self._coverages:
            self._coverages[key] = Coverage(self._sample, is_known)
        return self._coverages[key]

    def _build_dense_column(self, feature: Feature, name: str | None, unit: Unit, values: Floats) -> Column:
        coverage = self.get_coverage(~np.isnan(values))
        rows = np.flatnonzero(coverage.is_tested & (values != 0) & (coverage.size > 0))
        return Column(feature, name, unit, coverage, rows, values[rows])

    def _build_tool_columns(self) -> Iterator[Column]:
        records, coverage = self._sample.records, self.call_coverage
        tested_rows = np.flatnonzero(coverage.is_tested).tolist() if coverage.size else []
        all_calls = [records[row].calls for row in tested_rows]
        failed_writes = {name for calls in all_calls if calls for name in calls.failed_writes}
        rows_by_feature: dict[Feature, dict[str, list[int]]] = {}
        for feature in _TOOL_FEATURES:
            rows_by_name = rows_by_feature[feature] = defaultdict(list)
            for row, names in zip(tested_rows, map(attrgetter(feature), all_calls), strict=True):
                for name in names:
                    rows_by_name[name].append(row)
            for name, rows in sorted(rows_by_name.items()):
                if feature != "called" or rows != rows_by_feature["wrote"].get(name):
                    column = Column(feature, name, "rate", coverage, np.array(rows, np.intp), np.ones(len(rows)))
                    column.has_failed_writes = feature == "failed" and name in failed_writes
                    yield column

    def _build_score_columns(self) -> Iterator[Column]:
        scores_by_name = defaultdict(list)
        for row, record in enumerate(self._sample.records):
            for score in record.scores:
                scores_by_name[score.name].append((row, score))
        names = sorted(scores_by_name, key=lambda name: (-len(scores_by_name[name]), name))
        self.untested_scores = names[MAX_SCORES:]
        for name in names[:MAX_SCORES]:
            scores = scores_by_name[name]
            passes = self._fill_rows((row, score.passed) for row, score in scores)
            values = self._fill_rows((row, score.value) for row, score in scores)
            yield self._build_dense_column("score", name, "rate", passes)
            if not np.array_equal(passes, values, equal_nan=True):
                is_binary = np.isnan(passes).all() and np.isin(values[~np.isnan(values)], (0, 1)).all()
                column = self._build_dense_column("score", name, "rate" if is_binary else "number", values)
                column.is_lower_better = _is_lower_better(name, values, passes)
                yield column
            labels = {score.label for _, score in scores if score.label and score.passed is None}
            for label in sorted(labels) if len(labels) <= _MAX_LABELS else ():
                rates = self._fill_rows((row, score.label == label) for row, score in scores if score.label)
                yield self._build_dense_column("label", f"{name}={label}", "rate", rates)

    def _fill_rows(self, entries: Iterable[tuple[int, float | None]]) -> Floats:
        """Return the value of each row in `entries`, or NaN for a row without a usable one."""
        values = np.full(len(self._sample.records), np.nan)
        for row, value in entries:
            if value is not None and abs(value) < _MAX_SCORE_MAGNITUDE:
                values[row] = value
        return values


def _is_lower_better(score_name: str, values: Floats, passes: Floats) -> bool:
    """Infer the direction of a score from the runs that passed and failed it, or else from its name."""
    passing, failing = (values[(passes == passed) & ~np.isnan(values)] for passed in (1, 0))
    if len(passing) and len(failing):
        return bool(passing.mean() < failing.mean())
    return get_polarity(score_name) is False


def _get_run_values(record: RunRecord) -> tuple[float | None, ...]:
    calls = record.calls
    return (
        calls.write_count if calls else None,
        record.has_failed,
        record.missing is not None,
        _FAILURE_BY_VERDICT.get(record.rules_verdict),
        record.has_error_log if calls else None,
        _PASS_BY_VERDICT.get(record.curated_verdict),
        len(calls.route) if calls else None,
        record.tokens,
        record.cost,
        record.latency,
    )
