"""Test whether the runs of a case agree more often within a side than across sides."""

from collections import Counter
from collections.abc import Sequence
from math import sqrt

import numpy as np
from numpy.typing import NDArray

from otel_agent_diff.population.estimates import Z_95, Estimate, build_run_pair, compute_wilson_interval, rank_cases
from otel_agent_diff.population.features import Column, FeatureTable
from otel_agent_diff.population.model import Feature, Shift
from otel_agent_diff.population.permutations import Permutations
from otel_agent_diff.population.sample import Floats, Indexes, Sample, divide_or_zero
from otel_agent_diff.population.signatures import DIGEST_SIZE, LEVEL_COUNT

# A case uses the finest level at which at least this fraction of the pairs that agree at the coarsest level still do.
# Two sides that are each unanimous, but disagree, keep at least 1/3.
_MIN_AGREEMENT_FRACTION = 0.25
_MIN_SKEWNESS = 0.01
_MAX_SKEWNESS = sqrt(8)  # That of chi-squared with one degree of freedom.


class Agreement:
    """The agreement of the `signatures` of the runs of a paired `sample`. A run whose signature is None is left out.

    Nothing that is decided here depends on the sides of the runs, so the permutation test stays exact.
    """

    def __init__(
        self, feature: Feature, signatures: Sequence[bytes | None], sample: Sample, table: FeatureTable
    ) -> None:
        self._sample = sample
        coverage = table.get_coverage(np.array([signature is not None for signature in signatures]))
        rows = self._rows = coverage.units
        self.column = Column(feature, None, "rate", coverage, rows, np.ones(len(rows)))
        digests = np.frombuffer(b"".join(signatures[row] or b"" for row in rows.tolist()), f"u{DIGEST_SIZE}")
        cases = sample.cases[rows]
        self._groups = _group_runs(cases, digests.reshape(-1, LEVEL_COUNT), sample.case_count)
        self._group_cases = np.zeros(self._groups.max(initial=-1) + 1, np.intp)
        self._group_cases[self._groups] = cases
        baseline_sizes, candidate_sizes = (
            np.bincount(self._groups, sample.is_candidate[rows] == side) for side in (False, True)
        )
        # By case: the numbers of pairs within a side and across sides, and the rates at which they agree.
        self._pair_counts = np.array([_count_pairs(coverage.counts).sum(axis=0), coverage.counts.prod(axis=0)])
        agreeing = (_count_pairs(baseline_sizes) + _count_pairs(candidate_sizes), baseline_sizes * candidate_sizes)
        agreeing_counts = np.array([np.bincount(self._group_cases, pairs, sample.case_count) for pairs in agreeing])
        self._rates = divide_or_zero(agreeing_counts, self._pair_counts)
        case_sizes = coverage.case_sizes * (self._pair_counts[0] > 0)
        self.size = float(case_sizes.sum())  # The sample size of the cases that have repeats.
        self._weights = case_sizes / (self.size or 1)
        self._deviation = 0.0

    def compute_statistics(self, permutations: Permutations) -> Floats:
        """Return, by assignment, how far the agreement within sides exceeds that across sides. It is one-sided."""
        # The number of agreeing pairs in a case is constant, so the difference is linear in those across sides.
        weights = self._weights * divide_or_zero(1, self._pair_counts).sum(axis=0)
        sums = permutations.sum_cross_pairs(np.arange(len(self._rows)), self._groups, weights[self._group_cases])
        differences = np.round(sums[1:].mean() - sums, 12)
        self._deviation = float(differences[1:].std())
        if self._deviation < 1e-10:
            return np.zeros_like(sums)
        return np.maximum(_remove_skew(differences / self._deviation), 0)

    def estimate_rates(self) -> Estimate:
        within, across = (round(rate, 12) for rate in (self._weights * self._rates).sum(axis=1).tolist())
        residuals = self._weights * (self._rates[0] - self._rates[1] - (within - across))
        margin = Z_95 * max(self._deviation, sqrt(float((residuals**2).sum())))
        margin = max(margin, compute_wilson_interval(0, self.size)[1])
        intervals = compute_wilson_interval(within, self.size), compute_wilson_interval(across, self.size)
        return Estimate((within, across), intervals, (margin, margin))

    def add_evidence(self, shift: Shift) -> None:
        """Set the cases that `shift` is concentrated in, and its example."""
        contributions = self._weights * (self._rates[0] - self._rates[1])
        top_cases = rank_cases(shift, self._sample, np.arange(self._sample.case_count), self._rates, contributions)
        if not len(top_cases):
            return
        side_rows = [self.column.coverage.get_rows(side, int(top_cases[0])) for side in (0, 1)]
        side_groups = [self._groups[np.searchsorted(self._rows, rows)].tolist() for rows in side_rows]
        counts = [Counter[int](groups) for groups in side_groups]
        rows = []
        for side in (0, 1):  # Take the run that is most typical of its own side, relative to the other.
            own, other = counts[side], counts[1 - side]
            own_total, other_total = own.total(), other.total()
            excesses = [own[group] / own_total - other[group] / other_total for group in side_groups[side]]
            rows.append(int(side_rows[side][np.argmax(excesses)]))
        shift.example = build_run_pair(self._sample, *rows)


def _remove_skew(statistics: Floats) -> Floats:
    """Make standardized `statistics` about normal, by the Wilson-Hilferty transformation, which keeps their order.

    With few cases, agreement is distributed as chi-squared, and its long tail would hide every other feature.
    """
    skewness = min(max(float((statistics[1:] ** 3).mean()), _MIN_SKEWNESS), _MAX_SKEWNESS)
    cube_roots: Floats = np.cbrt(1 + skewness * statistics / 2)
    return 6 / skewness * (cube_roots - 1) + skewness / 6


def _count_pairs(sizes: Floats) -> Floats:
    return sizes * (sizes - 1) / 2


def _group_runs(cases: Indexes, digests: NDArray[np.uint64], case_count: int) -> Indexes:
    """Return a group index for each run, which is equal for the runs of a case that agree at the case's level."""
    groups_by_level, pair_counts = [], []
    for level_digests in digests.T:
        keys = np.unique(level_digests, return_inverse=True)[1] * case_count + cases
        _, first_indexes, inverse = np.unique(keys, return_index=True, return_inverse=True)
        groups = first_indexes[inverse]  # Unlike the order of the digests, this does not depend on the key.
        groups_by_level.append(groups)
        pair_counts.append(np.bincount(cases, np.bincount(groups)[groups] - 1, case_count))
    levels = np.argmax(np.array(pair_counts) >= _MIN_AGREEMENT_FRACTION * pair_counts[-1], axis=0)
    groups = np.array(groups_by_level)[levels[cases], np.arange(len(cases))]
    group_indexes: Indexes = np.unique(groups, return_inverse=True)[1]
    return group_indexes
