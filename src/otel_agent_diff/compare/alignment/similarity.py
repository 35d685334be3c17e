"""Pair the items of two collections whose order does not matter."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Set

from otel_agent_diff.compare.alignment.moves import IndexPair

_MAX_SCORED_PAIRS = 10_000


def pair_equal_items(baseline: Mapping[int, Hashable], candidate: Mapping[int, Hashable]) -> list[IndexPair]:
    """Pair the nth index of each value in `baseline` with the nth index of that value in `candidate`."""
    unpaired = defaultdict(list)
    for j, value in reversed(list(candidate.items())):
        unpaired[value].append(j)
    return [(i, indexes.pop()) for i, value in baseline.items() if (indexes := unpaired.get(value))]


def pair_similar_items(
    baseline: Mapping[int, frozenset[Hashable]], candidate: Mapping[int, frozenset[Hashable]]
) -> list[IndexPair]:
    """Pair the indexes with equal features, then those whose features are most similar, then the rest in order."""
    pairs = dict(pair_equal_items(baseline, candidate))
    paired_indexes = set(pairs.values())
    baseline_rest = [i for i in baseline if i not in pairs]
    candidate_rest = [j for j in candidate if j not in paired_indexes]
    if len(baseline_rest) * len(candidate_rest) > _MAX_SCORED_PAIRS:
        return sorted([*pairs.items(), *zip(baseline_rest, candidate_rest, strict=False)])
    for _, i, j in sorted(
        (-_compute_similarity(baseline[i], candidate[j]), i, j) for i in baseline_rest for j in candidate_rest
    ):
        if i not in pairs and j not in paired_indexes:
            pairs[i] = j
            paired_indexes.add(j)
    return sorted(pairs.items())


def _compute_similarity(baseline: Set[Hashable], candidate: Set[Hashable]) -> float:
    return len(baseline & candidate) / max(len(baseline | candidate), 1)
