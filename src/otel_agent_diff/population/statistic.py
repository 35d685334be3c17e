"""Compute the test statistic of each column under every assignment, and adjust the p-values by max-T.

A statistic is about standard normal in magnitude when the sides do not differ, so that features can share a maximum.
"""

from collections.abc import Iterable, Iterator
from itertools import batched
from math import sqrt

import msgspec
import numpy as np

from otel_agent_diff.population.features import Column
from otel_agent_diff.population.model import ALPHA
from otel_agent_diff.population.permutations import ASSIGNMENT_COUNT, Permutations
from otel_agent_diff.population.sample import Coverage, Floats, Indexes, Sample, divide_or_zero

_MIN_CRITICAL_VALUE = 2.576  # That of one normal statistic at `ALPHA`. Constant features would give 0.
_TIE_TOLERANCE = 1e-6
_MIN_RELATIVE_VARIANCE = 1e-13  # Anything smaller is rounding error in a constant feature.
_DENSE_FRACTION = 1 / 12  # From this density, one matrix product for many columns is faster than a sum for each.
_DENSE_BATCH_SIZE = 32


class CaseSums(msgspec.Struct):
    """The sums of a column by side and case, for the `cases` in which it is not always 0."""

    cases: Indexes
    indexes: Indexes  # For each row of the column, its index in `cases`.
    sums: Floats
    means: Floats


class MaxT:
    """The distribution of the largest statistic over all features."""

    def __init__(self) -> None:
        self._maxima = np.zeros(ASSIGNMENT_COUNT)

    def add_statistics(self, statistics: Floats) -> float:
        """Include the `statistics` of one feature, and return the observed one."""
        np.maximum(self._maxima, statistics, out=self._maxima)
        return float(statistics[0])

    def get_p_value(self, statistic: float) -> float:
        return int(np.count_nonzero(self._maxima >= statistic - _TIE_TOLERANCE)) / ASSIGNMENT_COUNT

    def get_critical_value(self) -> float:
        """Return the value that a statistic must exceed to be significant."""
        return max(float(np.sort(self._maxima)[-int(ALPHA * ASSIGNMENT_COUNT) - 1]), _MIN_CRITICAL_VALUE)


def sum_by_case(column: Column, sample: Sample) -> CaseSums:
    cases, indexes = np.unique(sample.cases[column.rows], return_inverse=True)
    cells = sample.is_candidate[column.rows] * len(cases) + indexes
    sums = np.bincount(cells, column.values, 2 * len(cases)).astype(np.float64).reshape(2, -1)
    return CaseSums(cases, indexes, sums, divide_or_zero(sums, column.coverage.counts[:, cases]))


def compute_paired_moments(column: Column, case_sums: CaseSums) -> tuple[float, float]:
    """Return the mean and variance of the candidate's sum of `column`, over all permutations within cases."""
    baseline_counts, candidate_counts = column.coverage.counts[:, case_sums.cases]
    totals, indexes = baseline_counts + candidate_counts, case_sums.indexes
    means = case_sums.sums.sum(axis=0) / totals
    squares = np.bincount(indexes, (column.values - means[indexes]) ** 2) + (totals - np.bincount(indexes)) * means**2
    squares *= squares > _MIN_RELATIVE_VARIANCE * totals * means**2
    variances = squares * baseline_counts * candidate_counts / (totals * (totals - 1))
    return float((means * candidate_counts).sum()), float(variances.sum())


def compute_root_g(candidate_sum: Floats, total: float | Floats, candidate_count: float, count: float) -> Floats:
    """Return the root of the G statistic of the 2×2 table in which `total` of `count` units have a feature."""
    baseline_sum, baseline_count = total - candidate_sum, count - candidate_count
    statistic = np.zeros(np.shape(candidate_sum))
    for side_sum, side_count in ((baseline_sum, baseline_count), (candidate_sum, candidate_count)):
        for observed, rate in ((side_sum, total / count), (side_count - side_sum, 1 - total / count)):
            ratio = observed / np.maximum(side_count * rate, _MIN_RELATIVE_VARIANCE)
            statistic += observed * np.log(np.where(ratio > 0, ratio, 1))
    return np.sqrt(np.maximum(2 * statistic, 0))


class ColumnTester:
    """Tests the columns of one `coverage`. Only its runs are permuted, so missing data cannot bias the test."""

    def __init__(self, sample: Sample, coverage: Coverage, seed: int) -> None:
        self._sample, self._coverage = sample, coverage
        units = coverage.units
        if sample.is_paired:
            self.permutations = Permutations(sample.cases[units], sample.is_candidate[units], seed)
        else:
            self.permutations = Permutations(np.zeros_like(units), coverage.counts[1, units] > 0, seed)
            self._inflation = _compute_variance_inflation(coverage)

    def iter_statistics(self, columns: Iterable[Column]) -> Iterator[tuple[Column, CaseSums, Floats]]:
        """Yield each of `columns` with its sums by case and its statistic by assignment, in any order."""
        unit_count, dense_columns = len(self._coverage.units), []
        for column in columns:
            if len(column.rows) >= unit_count * _DENSE_FRACTION:
                dense_columns.append(column)
            else:
                case_sums = sum_by_case(column, self._sample)
                sums = self.permutations.sum_candidates(*self._get_unit_values(column, case_sums))
                yield column, case_sums, self._standardize(column, case_sums, sums)
        for batch in batched(dense_columns, _DENSE_BATCH_SIZE, strict=False):
            entries = [(column, sum_by_case(column, self._sample)) for column in batch]
            matrix = np.zeros((len(batch), unit_count))
            for row, entry in zip(matrix, entries, strict=True):
                units, values = self._get_unit_values(*entry)
                row[units] = values
            all_sums = self.permutations.sum_candidates(np.arange(unit_count), matrix)
            for (column, case_sums), sums in zip(entries, all_sums, strict=True):
                yield column, case_sums, self._standardize(column, case_sums, sums)

    def _get_unit_values(self, column: Column, case_sums: CaseSums) -> tuple[Indexes, Floats]:
        if self._sample.is_paired:
            return np.searchsorted(self._coverage.units, column.rows), column.values
        return np.searchsorted(self._coverage.units, case_sums.cases), case_sums.means.sum(axis=0)

    def _standardize(self, column: Column, case_sums: CaseSums, sums: Floats) -> Floats:
        if self._sample.is_paired:
            expected, variance = compute_paired_moments(column, case_sums)
            return np.abs(sums - expected) / sqrt(variance) if variance else np.zeros_like(sums)
        baseline_count, candidate_count = self._coverage.case_counts
        count, values = baseline_count + candidate_count, case_sums.means.sum(axis=0)
        mean = float(values.sum()) / count
        variance = (float(((values - mean) ** 2).sum()) + (count - len(values)) * mean**2) / count
        if variance <= _MIN_RELATIVE_VARIANCE * mean**2:
            return np.zeros_like(sums)
        if column.unit == "rate":
            # The means of cases with repeats vary less than the 0s and 1s that the G statistic assumes.
            statistics = compute_root_g(sums, mean * count, candidate_count, count) * sqrt(mean * (1 - mean) / variance)
        else:
            deviation = sqrt(variance * baseline_count * candidate_count / (count - 1))
            statistics = np.abs(sums - mean * candidate_count) / deviation
        statistics[0] /= sqrt(self._inflation)
        return statistics


def _compute_variance_inflation(coverage: Coverage) -> float:
    """Bound the factor by which permuting cases understates the variance of the difference between the sides.

    It exceeds 1 if the side with fewer cases also has fewer repeats, which makes its case means vary more.
    """
    counts = np.array(coverage.case_counts)
    variance_sums = divide_or_zero(1, coverage.counts).sum(axis=1)
    return max(float((variance_sums / counts**2).sum() / (variance_sums.sum() / counts.prod())), 1)
