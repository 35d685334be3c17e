"""Find the fewest moved steps that account for every two steps whose order is reversed between the runs."""

from bisect import bisect_left, bisect_right
from itertools import accumulate, pairwise

from otel_agent_diff.card.ordering import OrderBound, OrderInterval

# An index in the baseline's sequence and one in the candidate's. A plain tuple, because alignment creates many.
IndexPair = tuple[int, int]

_MAX_BOUND: OrderBound = (float("inf"), 0)
_MIN_BOUND: OrderBound = (float("-inf"), 0)
_MAX_ROUNDS = 8


class OrderConstraints:
    """Tests in logarithmic time whether a pair contradicts the order of any of `pairs`.

    `baseline` and `candidate` hold the order interval of each step.
    """

    def __init__(self, pairs: list[IndexPair], baseline: list[OrderInterval], candidate: list[OrderInterval]) -> None:
        self._baseline, self._candidate = baseline, candidate
        by_end = sorted((baseline[pair[0]][1], candidate[pair[1]][0]) for pair in pairs)
        by_start = sorted((baseline[pair[0]][0], candidate[pair[1]][1]) for pair in pairs)
        self._baseline_ends = [end for end, _ in by_end]
        self._baseline_starts = [start for start, _ in by_start]
        self._latest_starts = list(accumulate((start for _, start in by_end), max, initial=_MIN_BOUND))
        self._earliest_ends = list(accumulate((end for _, end in reversed(by_start)), min, initial=_MAX_BOUND))[::-1]

    def get_window(self, baseline_index: int) -> OrderInterval:
        """Return the interval of the candidate run that a match for the step at `baseline_index` must overlap."""
        start, end = self._baseline[baseline_index]
        return (
            self._latest_starts[bisect_left(self._baseline_ends, start)],
            self._earliest_ends[bisect_right(self._baseline_starts, end)],
        )

    def is_violated_by(self, baseline_index: int, candidate_index: int) -> bool:
        earliest, latest = self.get_window(baseline_index)
        return self._candidate[candidate_index][1] < earliest or self._candidate[candidate_index][0] > latest


def are_in_order(pairs: list[IndexPair]) -> bool:
    return all(previous[1] < current[1] for previous, current in pairwise(sorted(pairs)))


def find_moved_pairs(
    pairs: list[IndexPair], baseline: list[OrderInterval], candidate: list[OrderInterval]
) -> set[IndexPair]:
    """Return a small subset of `pairs` without which the order of the rest is consistent in both runs."""
    moved_pairs: set[IndexPair] = set()
    for _ in range(_MAX_ROUNDS):
        constraints = OrderConstraints(pairs, baseline, candidate)
        pairs = sorted(
            (pair for pair in pairs if constraints.is_violated_by(*pair)),
            key=lambda pair: (baseline[pair[0]][0], candidate[pair[1]][0]),
        )
        if not pairs:
            break
        fixed_pairs = _find_longest_increasing_subsequence(pairs, candidate)
        constraints = OrderConstraints(fixed_pairs, baseline, candidate)
        remaining_pairs = set(pairs).difference(fixed_pairs)
        moved_pairs.update(pair for pair in remaining_pairs if constraints.is_violated_by(*pair))
        # Pairs that only overlap the fixed pairs may still contradict each other.
        pairs = list(remaining_pairs - moved_pairs)
    return moved_pairs.union(pairs)


def _find_longest_increasing_subsequence(pairs: list[IndexPair], candidate: list[OrderInterval]) -> list[IndexPair]:
    tails: list[OrderBound] = []
    lengths = []
    for _, candidate_index in pairs:
        length = bisect_right(tails, candidate[candidate_index][0])
        tails[length : length + 1] = [candidate[candidate_index][0]]
        lengths.append(length)
    subsequence = []
    expected_length = len(tails) - 1
    for pair, length in zip(reversed(pairs), reversed(lengths), strict=True):
        if length == expected_length:
            subsequence.append(pair)
            expected_length -= 1
    return subsequence
