"""Choose the test, and arrange the runs for it in an order that depends on neither file order nor digest key."""

from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from itertools import count
from math import ceil
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from otel_agent_diff.population.model import MIN_SAMPLE_SIZE
from otel_agent_diff.population.records import RunRecord
from otel_agent_diff.population.signatures import StateKeys

type Floats = NDArray[np.float64]
type Indexes = NDArray[np.intp]
type Mask = NDArray[np.bool_]

_ROUNDING_TOLERANCE = 1e-9


def sort_records(records: Iterable[RunRecord]) -> list[RunRecord]:
    return sorted(records, key=lambda record: (record.started, record.run_id, record.span_id or "", record.source))


class Sample:
    """The tested runs of both sides, the baseline's first. `baseline` and `candidate` are sorted.

    - `cases`: the case index of each run. In an unpaired sample, each side has its own indexes.
    - `excluded`: the runs of each side that a paired test leaves out.
    """

    def __init__(self, baseline: list[RunRecord], candidate: list[RunRecord]) -> None:
        sides = baseline, candidate
        case_ids = [set(map(attrgetter("case_id"), side)) - {None} for side in sides]
        self.case_counts = [
            len(ids) + sum(record.case_id is None for record in side) for ids, side in zip(case_ids, sides, strict=True)
        ]
        shared_ids = case_ids[0] & case_ids[1]
        self.shared_case_count = len(shared_ids)
        self.is_paired = 2 * len(shared_ids) > min(self.case_counts)
        self.excluded = [
            [record for record in side if record.case_id not in shared_ids] if self.is_paired else [] for side in sides
        ]
        self.sides = [
            [record for record in side if record.case_id in shared_ids] if self.is_paired else side for side in sides
        ]
        self.records = self.sides[0] + self.sides[1]
        self.is_candidate = np.arange(len(self.records)) >= len(self.sides[0])
        index_by_case: dict[object, int] = {}
        offsets = (0, 0 if self.is_paired else 1)
        keys = (
            (record.case_id or row, offset)
            for offset, side in zip(offsets, self.sides, strict=True)
            for row, record in enumerate(side)
        )
        self.cases: Indexes = np.array([index_by_case.setdefault(key, len(index_by_case)) for key in keys], np.intp)
        self.case_count = len(index_by_case)
        self.first_rows: Indexes = np.unique(self.cases, return_index=True)[1]  # By case index.
        self.unrepeated_case_count = int(np.count_nonzero(np.bincount(self.cases) <= 2))
        self.has_repeats = self.is_paired and self.unrepeated_case_count < self.case_count

    @cached_property
    def mixed_case_ids(self) -> set[str | None]:
        """Return the cases whose runs have digests that cannot be compared with one another."""
        variants = set(map(attrgetter("case_id", "key_id", "schema_version"), self.records))
        return {case_id for case_id, count in Counter(variant[0] for variant in variants).items() if count > 1}

    @cached_property
    def state_keys(self) -> dict[str | None, StateKeys]:
        """Return, by case id, the most frequent `state_keys` among the runs that have any."""
        counts = Counter((record.case_id, record.state_keys) for record in self.records if record.state_keys)
        return {case_id: keys for (case_id, keys), _ in reversed(counts.most_common())}


class Coverage:
    """The runs of `sample` that recorded a feature. Features that the same runs recorded share one instance.

    - `counts`: those runs by side and case.
    - `case_weights`: by side and case, the case's weight in the side's mean. In a paired sample both sides weight
      a case equally, so that a different mix of cases is not a shift.
    - `size`: the sample size, which is the number of runs a side in a balanced paired sample.
    """

    def __init__(self, sample: Sample, is_known: Mask) -> None:
        self._sample, self.is_known = sample, is_known
        self.counts: Floats = np.array(
            [
                np.bincount(sample.cases[is_known & (sample.is_candidate == side)], minlength=sample.case_count)
                for side in (False, True)
            ],
            np.float64,
        )
        if sample.is_paired:
            self.case_sizes = _compute_group_size(*self.counts)
            self.counts *= self.case_sizes > 0
            self.size = float(self.case_sizes.sum())
            weights = np.array([self.case_sizes, self.case_sizes])
        else:
            weights = (self.counts > 0).astype(np.float64)
            self.size = float(_compute_group_size(*weights.sum(axis=1)))
        self.case_weights: Floats = divide_or_zero(weights, weights.sum(axis=1, keepdims=True))
        self.totals: Floats = self.counts.sum(axis=0)  # By case.
        self.is_tested: Mask = is_known & (self.totals[sample.cases] > 0)
        self.run_counts: list[int] = [int(total) for total in self.counts.sum(axis=1)]
        self.case_counts: list[int] = np.count_nonzero(self.counts, axis=1).tolist()
        # A unit is what is permuted: a run if the sample is paired, and otherwise a case.
        self.units: Indexes = np.flatnonzero(self.is_tested if sample.is_paired else self.totals)

    @cached_property
    def effective_counts(self) -> list[float]:
        """Return the number of independent observations that the mean of each side is worth."""
        if not self._sample.is_paired:
            return list(map(float, self.case_counts))
        return [1 / float(total) for total in divide_or_zero(self.case_weights**2, self.counts).sum(axis=1)]

    def get_rows(self, side: int, case: int | None) -> Indexes:
        """Return the tested rows of `side` in ascending order: those of `case`, or all if it is None."""
        rows, rows_by_case, case_ends = self._rows_by_side[side]
        return rows if case is None else rows_by_case[case_ends[case] - int(self.counts[side, case]) : case_ends[case]]

    @cached_property
    def _rows_by_side(self) -> list[tuple[Indexes, Indexes, Indexes]]:
        sides = (np.flatnonzero(self.is_tested & (self._sample.is_candidate == side)) for side in (False, True))
        return [
            (rows, rows[np.argsort(self._sample.cases[rows], kind="stable")], np.cumsum(counts).astype(np.intp))
            for rows, counts in zip(sides, self.counts, strict=True)
        ]

    def count_additional_runs(self) -> int:
        """Return the number of further runs on each side with which `size` reaches `MIN_SAMPLE_SIZE`."""
        required_size = MIN_SAMPLE_SIZE - _ROUNDING_TOLERANCE
        if self._sample.is_paired:
            return max(ceil(required_size - self.size), 0)  # One more run on each side of a case adds at least 1.
        counts = np.array(self.case_counts, np.float64)
        return next(added for added in count() if _compute_group_size(*(counts + added)) >= required_size)


def divide_or_zero(numerator: Floats | float, denominator: Floats) -> Floats:
    return np.where(denominator != 0, numerator / np.where(denominator != 0, denominator, 1), 0)


def _compute_group_size(baseline_count: Floats, candidate_count: Floats) -> Floats:
    return divide_or_zero(2 * baseline_count * candidate_count, baseline_count + candidate_count)
