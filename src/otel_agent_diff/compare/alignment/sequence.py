"""Pair the steps of two sequences that do not correspond one to one.

Exact matches in order are paired first, then exact matches out of order, then similar steps in the gaps between
matches. Only steps of the same tool are paired. `i` and `j` are baseline and candidate offsets in a list or table.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import pairwise

from otel_agent_diff.compare.alignment.moves import IndexPair, OrderConstraints, find_moved_pairs
from otel_agent_diff.compare.alignment.signatures import StepSequence

# For the longest common subsequence (LCS), each step is encoded as several signatures, the exact one last. Including
# the tool signature also keeps changed steps aligned. If calls repeat, no single encoding is always the best.
StepEncoding = Callable[[StepSequence], tuple[list[int], ...]]
STEP_ENCODINGS: tuple[StepEncoding, ...] = (
    lambda sequence: (sequence.tool, sequence.exact),
    lambda sequence: (sequence.exact,),
    lambda sequence: (sequence.tool, sequence.call, sequence.exact),
    lambda sequence: (sequence.tool, sequence.tool, sequence.call, sequence.exact),
)

MAX_LCS_CELLS = 2_000**2  # The LCS stores a few bits for each cell.
MAX_GAP_CELLS = 150**2
_CHUNK_SIZE = 12
_MAX_CONCURRENT_CANDIDATES = 8


class SequenceAligner:
    """Aligns two sequences under one `encoding`. `has_split_gap` is set if a gap exceeded `MAX_GAP_CELLS`."""

    def __init__(self, baseline: StepSequence, candidate: StepSequence, encoding: StepEncoding) -> None:
        self._baseline, self._candidate = baseline, candidate
        self._encoding = encoding
        self._candidate_by_baseline: dict[int, int] = {}
        self._paired_candidates: set[int] = set()
        self.has_split_gap = False

    def find_pairs(self) -> list[IndexPair]:
        baseline, candidate = self._baseline, self._candidate
        baseline_order, candidate_order = baseline.canonical_order, candidate.canonical_order
        matches = _find_exact_matches(baseline, candidate, self._encoding)
        self._add_pairs((baseline_order[i], candidate_order[j]) for i, j in matches)
        # If the runs have different numbers of an unpaired step, the gaps show better which of them moved.
        self._pair_equal_signatures(baseline.exact, candidate.exact, require_equal_counts=True)
        for (i, j), (next_i, next_j) in pairwise([(-1, -1), *matches, (len(baseline), len(candidate))]):
            if next_i - i > 1 and next_j - j > 1:
                self._align_gap(baseline_order[i + 1 : next_i], candidate_order[j + 1 : next_j])
        self._pair_equal_signatures(baseline.exact, candidate.exact)
        self._pair_equal_signatures(baseline.call, candidate.call)
        self._pair_concurrent_steps()
        return sorted(self._candidate_by_baseline.items())

    def _add_pairs(self, pairs: Iterable[IndexPair]) -> None:
        for baseline_index, candidate_index in pairs:
            self._candidate_by_baseline[baseline_index] = candidate_index
            self._paired_candidates.add(candidate_index)

    def _filter_unpaired(self, baseline: Iterable[int], candidate: Iterable[int]) -> tuple[list[int], list[int]]:
        return (
            [index for index in baseline if index not in self._candidate_by_baseline],
            [index for index in candidate if index not in self._paired_candidates],
        )

    def _pair_equal_signatures(
        self, baseline: list[int], candidate: list[int], require_equal_counts: bool = False
    ) -> None:
        """Pair the unpaired steps that have equal signatures in `baseline` and `candidate`, in any order."""
        baseline_indexes, candidate_indexes = self._filter_unpaired(range(len(baseline)), range(len(candidate)))
        candidate_groups = _group_by_signature(candidate_indexes, candidate)
        for signature, group in _group_by_signature(baseline_indexes, baseline).items():
            if not require_equal_counts or len(group) == len(candidate_groups[signature]):
                self._add_pairs(zip(group, candidate_groups[signature], strict=False))

    def _align_gap(self, baseline_gap: list[int], candidate_gap: list[int]) -> None:
        baseline, candidate = self._baseline, self._candidate
        baseline_gap, candidate_gap = self._filter_unpaired(baseline_gap, candidate_gap)
        tools = {baseline.tool[index] for index in baseline_gap} & {candidate.tool[index] for index in candidate_gap}
        baseline_gap = [index for index in baseline_gap if baseline.tool[index] in tools]
        candidate_gap = [index for index in candidate_gap if candidate.tool[index] in tools]
        if len(baseline_gap) * len(candidate_gap) <= MAX_GAP_CELLS:
            self._add_pairs(_align_by_similarity(baseline, baseline_gap, candidate, candidate_gap))
            return
        # If all results differ, equal calls have no exact match. Anchor on calls, else on tools, else split evenly.
        self.has_split_gap = True
        for baseline_signatures, candidate_signatures in (
            (baseline.call, candidate.call),
            (baseline.tool, candidate.tool),
        ):
            if anchors := match_long_sequences(
                [baseline_signatures[index] for index in baseline_gap],
                [candidate_signatures[index] for index in candidate_gap],
            ):
                self._add_pairs((baseline_gap[i], candidate_gap[j]) for i, j in anchors)
                for (i, j), (next_i, next_j) in pairwise([(-1, -1), *anchors, (len(baseline_gap), len(candidate_gap))]):
                    self._align_in_chunks(baseline_gap[i + 1 : next_i], candidate_gap[j + 1 : next_j])
                return
        self._align_in_chunks(baseline_gap, candidate_gap)

    def _align_in_chunks(self, baseline_gap: list[int], candidate_gap: list[int]) -> None:
        chunk_count = -(-min(len(baseline_gap), len(candidate_gap)) // _CHUNK_SIZE)
        for chunk_index in range(chunk_count):
            baseline_chunk, candidate_chunk = (
                gap[len(gap) * chunk_index // chunk_count : len(gap) * (chunk_index + 1) // chunk_count]
                for gap in (baseline_gap, candidate_gap)
            )
            self._add_pairs(_align_by_similarity(self._baseline, baseline_chunk, self._candidate, candidate_chunk))

    def _pair_concurrent_steps(self) -> None:
        """Pair the changed steps that are in different gaps only because they are concurrent with their neighbors."""
        baseline, candidate = self._baseline, self._candidate
        baseline_indexes, candidate_indexes = self._filter_unpaired(range(len(baseline)), range(len(candidate)))
        by_tool = _group_by_signature(
            sorted(candidate_indexes, key=lambda index: candidate.intervals[index][1]), candidate.tool
        )
        baseline_indexes = [index for index in baseline_indexes if baseline.tool[index] in by_tool]
        if not baseline_indexes:
            return
        pairs = list(self._candidate_by_baseline.items())
        fixed_pairs = set(pairs) - find_moved_pairs(pairs, baseline.intervals, candidate.intervals)
        constraints = OrderConstraints(list(fixed_pairs), baseline.intervals, candidate.intervals)
        for baseline_index in baseline_indexes:
            same_tool = by_tool[baseline.tool[baseline_index]]
            start = bisect_left(
                same_tool, constraints.get_window(baseline_index)[0], key=lambda index: candidate.intervals[index][1]
            )
            if eligible := [
                index
                for index in same_tool[start : start + _MAX_CONCURRENT_CANDIDATES]
                if not constraints.is_violated_by(baseline_index, index)
            ]:
                best_index = max(
                    eligible,
                    key=lambda index: len(baseline.get_features(baseline_index) & candidate.get_features(index)),
                )
                del same_tool[same_tool.index(best_index, start)]
                self._add_pairs([(baseline_index, best_index)])


def match_long_sequences(baseline: Sequence[Hashable], candidate: Sequence[Hashable]) -> list[IndexPair]:
    """Return the index pairs of a common subsequence of `baseline` and `candidate`.

    Memory use is linear. So is the running time, if the sequences are similar or have little in common.
    """
    common_items = set(baseline) & set(candidate)
    baseline_indexes, candidate_indexes = (
        [index for index, item in enumerate(items) if item in common_items] for items in (baseline, candidate)
    )
    baseline, candidate = (
        [baseline[index] for index in baseline_indexes],
        [candidate[index] for index in candidate_indexes],
    )
    from rapidfuzz.distance import Levenshtein  # Slow to import, and Python 3.13 ignores `__lazy_modules__`.

    min_distance = (Counter(baseline) - Counter(candidate)).total()
    blocks = Levenshtein.editops(baseline, candidate, score_hint=min_distance + 1).as_matching_blocks()
    return [
        (baseline_indexes[i + offset], candidate_indexes[j + offset]) for i, j, size in blocks for offset in range(size)
    ]


def _group_by_signature(indexes: list[int], signatures: list[int]) -> dict[int, list[int]]:
    groups = defaultdict(list)
    for index in indexes:
        groups[signatures[index]].append(index)
    return groups


def _find_exact_matches(baseline: StepSequence, candidate: StepSequence, encoding: StepEncoding) -> list[IndexPair]:
    """Return increasing pairs of offsets in the two canonical orders whose steps have equal exact signatures."""
    baseline_exact, candidate_exact = (
        [sequence.exact[index] for index in sequence.canonical_order] for sequence in (baseline, candidate)
    )
    limit = min(len(baseline), len(candidate))
    prefix_length = next((i for i in range(limit) if baseline_exact[i] != candidate_exact[i]), limit)
    limit -= prefix_length
    suffix_length = next((i for i in range(limit) if baseline_exact[-1 - i] != candidate_exact[-1 - i]), limit)
    baseline_end, candidate_end = len(baseline) - suffix_length, len(candidate) - suffix_length
    if (baseline_end - prefix_length) * (candidate_end - prefix_length) > MAX_LCS_CELLS:
        middle = match_long_sequences(
            baseline_exact[prefix_length:baseline_end], candidate_exact[prefix_length:candidate_end]
        )
    else:
        from rapidfuzz.distance import LCSseq

        baseline_columns, candidate_columns = encoding(baseline), encoding(candidate)
        width = len(baseline_columns)
        blocks = LCSseq.editops(
            [column[i] for i in baseline.canonical_order[prefix_length:baseline_end] for column in baseline_columns],
            [column[j] for j in candidate.canonical_order[prefix_length:candidate_end] for column in candidate_columns],
        ).as_matching_blocks()
        symbol_pairs = ((i + offset, j + offset) for i, j, size in blocks for offset in range(size))
        middle = [(i // width, j // width) for i, j in symbol_pairs if i % width == width - 1]
    return [
        *((offset, offset) for offset in range(prefix_length)),
        *((prefix_length + i, prefix_length + j) for i, j in middle),
        *((baseline_end + offset, candidate_end + offset) for offset in range(suffix_length)),
    ]


def _align_by_similarity(
    baseline: StepSequence, baseline_gap: list[int], candidate: StepSequence, candidate_gap: list[int]
) -> Iterator[IndexPair]:
    """Align the steps of two gaps with the Needleman-Wunsch algorithm.

    Every pair scores 2 plus its similarity, because it turns a removal and an addition into one difference.
    """
    candidates = [
        (candidate.tool[index], candidate.call[index], candidate.get_features(index)) for index in candidate_gap
    ]
    scores = [[0.0] * (len(candidate_gap) + 1)]
    for index in baseline_gap:
        tool, call, features = baseline.tool[index], baseline.call[index], baseline.get_features(index)
        previous_row, row = scores[-1], [0.0]
        for j, (candidate_tool, candidate_call, candidate_features) in enumerate(candidates):
            score = max(row[j], previous_row[j + 1])
            if tool == candidate_tool:
                similarity = (call == candidate_call) + len(features & candidate_features) / len(
                    features | candidate_features
                )
                score = max(score, previous_row[j] + 2 + similarity)
            row.append(score)
        scores.append(row)
    i, j = len(baseline_gap), len(candidate_gap)
    while i and j:
        if scores[i][j] == scores[i - 1][j]:
            i -= 1
        elif scores[i][j] == scores[i][j - 1]:
            j -= 1
        else:
            i, j = i - 1, j - 1
            yield baseline_gap[i], candidate_gap[j]
