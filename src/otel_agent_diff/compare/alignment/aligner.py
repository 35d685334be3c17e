"""Align the steps of two runs, one agent at a time.

Each step is in exactly one row; an unmatched step is paired with None. `compare.steps` decides whether the steps of
a row differ. `i` and `j` are indexes in one agent's baseline and candidate sequences.
"""

__lazy_modules__ = [
    "otel_agent_diff.compare.alignment.moves",
    "otel_agent_diff.compare.alignment.sequence",
    "otel_agent_diff.compare.alignment.similarity",
]

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence

import msgspec

from otel_agent_diff.compare.alignment.moves import IndexPair, are_in_order, find_moved_pairs
from otel_agent_diff.compare.alignment.sequence import MAX_LCS_CELLS, STEP_ENCODINGS, SequenceAligner
from otel_agent_diff.compare.alignment.signatures import Signatures, StepSequence
from otel_agent_diff.compare.alignment.similarity import pair_equal_items, pair_similar_items
from otel_agent_diff.compare.indexed_run import IndexedRun
from otel_agent_diff.compare.model import AlignerName, AlignmentRow

_ALIGNERS_BY_PRECISION: tuple[AlignerName, ...] = ("key", "sequence", "anchored")


class Alignment(msgspec.Struct):
    """The rows of two runs. `aligner` is the least precise one that any agent needed."""

    rows: list[AlignmentRow] = []
    moved_indexes: set[int] = set()  # Step indexes in the baseline.
    aligner: AlignerName = "key"


class _Pairing(msgspec.Struct):
    """The paired steps of one agent."""

    pairs: list[IndexPair] = []
    moved_pairs: set[IndexPair] = set()
    aligner: AlignerName = "key"


def align_by_index(baseline: IndexedRun, candidate: IndexedRun) -> Alignment | None:
    """Pair the steps at equal indexes, or return None if `align_steps` might pair them otherwise.

    This fast path applies if the runs have the same calls in the same order and no tool differs more than once.
    """
    if (
        len(baseline.steps) != len(candidate.steps)
        or baseline.priority_indexes != candidate.priority_indexes
        or any(
            run.included_indexes is not None and len(run.included_indexes) < len(run.steps)
            for run in (baseline, candidate)
        )
    ):
        return None
    rows: list[AlignmentRow] = []
    changed_tools = set()
    for index, (step, other_step) in enumerate(zip(baseline.steps, candidate.steps, strict=True)):
        if step.name != other_step.name or step.kind != other_step.kind or step.parent != other_step.parent:
            return None
        if step.arguments != other_step.arguments or step.result != other_step.result or step.ok != other_step.ok:
            if step.name in changed_tools or (step.arguments or {}).keys() != (other_step.arguments or {}).keys():
                return None
            changed_tools.add(step.name)
        rows.append(AlignmentRow(index, index, 0 if step.parent is None else rows[step.parent].depth + 1))
    return Alignment(rows)


def align_steps(baseline: Signatures, candidate: Signatures) -> Alignment:
    """Align the top-level steps, then the children of each row, depth first."""
    alignment = Alignment()
    baseline_children, candidate_children = baseline.run.children, candidate.run.children

    def align_agent(baseline_indexes: list[int], candidate_indexes: list[int], depth: int) -> Iterator[AlignmentRow]:
        sequences = StepSequence(baseline_indexes, baseline), StepSequence(candidate_indexes, candidate)
        if sequences[0].exact == sequences[1].exact:
            return iter([AlignmentRow(*pair, depth) for pair in zip(baseline_indexes, candidate_indexes, strict=True)])
        pairing = (
            _pair_sequences(*sequences)
            if baseline.run.priority_indexes is None
            else _pair_by_priority(baseline_indexes, candidate_indexes, baseline, candidate)
        )
        alignment.aligner = max(alignment.aligner, pairing.aligner, key=_ALIGNERS_BY_PRECISION.index)
        alignment.moved_indexes.update(baseline_indexes[i] for i, _ in pairing.moved_pairs)
        return _build_rows(baseline_indexes, candidate_indexes, pairing, depth)

    stack = [align_agent(baseline_children.get(None, []), candidate_children.get(None, []), depth=0)]
    while stack:
        for row in stack[-1]:
            alignment.rows.append(row)
            baseline_indexes = None if row.a is None else baseline_children.get(row.a)
            candidate_indexes = None if row.b is None else candidate_children.get(row.b)
            if baseline_indexes or candidate_indexes:
                stack.append(align_agent(baseline_indexes or [], candidate_indexes or [], row.depth + 1))
                break
        else:
            stack.pop()
    return alignment


def _pair_by_priority(
    baseline_indexes: list[int], candidate_indexes: list[int], baseline: Signatures, candidate: Signatures
) -> _Pairing:
    """Pair the gating steps separately, so that the other steps can neither hide nor cause a difference in them."""
    merged = _Pairing()
    for has_priority in (True, False):
        baseline_subset, candidate_subset = (
            [offset for offset, index in enumerate(indexes) if (index in (run.priority_indexes or ())) == has_priority]
            for indexes, run in ((baseline_indexes, baseline.run), (candidate_indexes, candidate.run))
        )
        if baseline_subset or candidate_subset:
            pairing = _pair_sequences(
                StepSequence([baseline_indexes[i] for i in baseline_subset], baseline),
                StepSequence([candidate_indexes[j] for j in candidate_subset], candidate),
            )
            merged.pairs += [(baseline_subset[i], candidate_subset[j]) for i, j in pairing.pairs]
            merged.moved_pairs |= {(baseline_subset[i], candidate_subset[j]) for i, j in pairing.moved_pairs}
            merged.aligner = max(merged.aligner, pairing.aligner, key=_ALIGNERS_BY_PRECISION.index)
    merged.pairs += _pair_rejected_steps(merged.pairs, (baseline_indexes, baseline), (candidate_indexes, candidate))
    merged.pairs.sort()
    return merged


def _pair_rejected_steps(pairs: list[IndexPair], *agents: tuple[list[int], Signatures]) -> list[IndexPair]:
    """Pair each unpaired gating write with a rejected call of its tool in the other run, so that they are one step.

    `agents` holds the step indexes and the signatures of the baseline, then of the candidate.
    """
    new_pairs: list[IndexPair] = []
    for uses_arguments in (True, False):
        keys_by_run: list[dict[int, Hashable]] = []
        for side, (indexes, signatures) in enumerate(agents):
            paired, run = {pair[side] for pair in (*pairs, *new_pairs)}, signatures.run
            keys_by_run.append(
                {
                    # The last item is equal for a gating step on one side and a rejected step on the other.
                    offset: (
                        signatures.tool[index],
                        uses_arguments and signatures.arguments[index],
                        run.is_gating(index) == bool(side),
                    )
                    for offset, index in enumerate(indexes)
                    if offset not in paired and (run.is_gating(index) or run.steps[index].rejected)
                }
            )
        baseline_keys, candidate_keys = keys_by_run
        new_pairs += _pair_by_ordinal(baseline_keys, candidate_keys, list(baseline_keys), list(candidate_keys))
    return new_pairs


def _pair_sequences(baseline: StepSequence, candidate: StepSequence) -> _Pairing:
    """Pair by key if no step moved; otherwise return the pairing with the lowest cost."""
    if not baseline or not candidate:
        return _Pairing(aligner="sequence")
    key_pairing = _pair_by_key(baseline, candidate)
    if key_pairing and not key_pairing.moved_pairs:
        return key_pairing
    pairings = [key_pairing] if key_pairing else []
    is_ambiguous = (baseline.has_repeated_calls or candidate.has_repeated_calls) and len(baseline) * len(
        candidate
    ) <= MAX_LCS_CELLS
    min_cost = (max(abs(len(baseline) - len(candidate)), 1), 0)
    for encoding in STEP_ENCODINGS if is_ambiguous else STEP_ENCODINGS[:1]:
        aligner = SequenceAligner(baseline, candidate, encoding)
        pairing = _build_pairing(aligner.find_pairs(), baseline, candidate)
        pairing.aligner = "anchored" if aligner.has_split_gap else "sequence"
        pairings.append(pairing)
        if _compute_cost(pairing, baseline, candidate) <= min_cost:
            break
    return min(pairings, key=lambda pairing: _compute_cost(pairing, baseline, candidate))


def _pair_by_key(baseline: StepSequence, candidate: StepSequence) -> _Pairing | None:
    """Pair steps one to one by tool, argument paths and ordinal, or return None if that is not possible."""
    if len(baseline) != len(candidate):
        return None
    indexes = range(len(baseline))
    # Equal calls in a compatible order are never reported as moved, whatever their results are.
    if sorted(baseline.call) == sorted(candidate.call):
        orders = (
            (baseline.canonical_order, candidate.canonical_order) if baseline.has_repeated_calls else (indexes, indexes)
        )
        return _build_pairing(_pair_by_ordinal(baseline.call, candidate.call, *orders), baseline, candidate)
    baseline_keys, candidate_keys = (
        [(sequence.tool[index], *[path for path, _ in sequence.get_arguments(index)]) for index in indexes]
        for sequence in (baseline, candidate)
    )
    pairs = _pair_by_ordinal(baseline_keys, candidate_keys, indexes, indexes)
    if len(pairs) < len(baseline):
        return None
    # A loop over one tool can shift by one step without changing its keys.
    for baseline_signatures, candidate_signatures in (
        (baseline.exact, candidate.exact),
        (baseline.call, candidate.call),
    ):
        changed_pairs = [(i, j) for i, j in pairs if baseline_signatures[i] != candidate_signatures[j]]
        if not {baseline_signatures[i] for i, _ in changed_pairs}.isdisjoint(
            candidate_signatures[j] for _, j in changed_pairs
        ):
            return None
    return _build_pairing(pairs, baseline, candidate)


def _pair_by_ordinal(
    baseline_keys: Sequence[Hashable] | Mapping[int, Hashable],
    candidate_keys: Sequence[Hashable] | Mapping[int, Hashable],
    baseline_order: Sequence[int],
    candidate_order: Sequence[int],
) -> list[IndexPair]:
    """Pair the nth occurrence of each key in `baseline_order` with its nth occurrence in `candidate_order`."""
    return sorted(
        pair_equal_items({i: baseline_keys[i] for i in baseline_order}, {j: candidate_keys[j] for j in candidate_order})
    )


def _pair_unordered_writes(pairs: list[IndexPair], baseline: StepSequence, candidate: StepSequence) -> list[IndexPair]:
    """Exchange the partners of paired writes that differ only in variable fields, so that the most similar pair up."""
    groups = defaultdict(list)
    for i, j in pairs:
        if i in baseline.unordered_features and j in candidate.unordered_features:
            groups[baseline.call[i], candidate.call[j]].append((i, j))
    partners = dict(pairs)
    for group in groups.values():
        partners.update(
            pair_similar_items(
                {i: baseline.unordered_features[i] for i, _ in group},
                {j: candidate.unordered_features[j] for _, j in group},
            )
        )
    return list(partners.items())


def _build_pairing(pairs: list[IndexPair], baseline: StepSequence, candidate: StepSequence) -> _Pairing:
    if baseline.unordered_features:
        pairs = _pair_unordered_writes(pairs, baseline, candidate)
    return _Pairing(
        pairs, set() if are_in_order(pairs) else find_moved_pairs(pairs, baseline.intervals, candidate.intervals)
    )


def _compute_cost(pairing: _Pairing, baseline: StepSequence, candidate: StepSequence) -> tuple[int, int]:
    """Return the number of differences that gate, and the number that do not."""
    equal_calls = [
        (i, j) for i, j in pairing.pairs if (i, j) not in pairing.moved_pairs and baseline.call[i] == candidate.call[j]
    ]
    return (
        len(baseline) + len(candidate) - len(pairing.pairs) - len(equal_calls),
        sum(baseline.exact[i] != candidate.exact[j] for i, j in equal_calls),
    )


def _build_rows(
    baseline_indexes: list[int], candidate_indexes: list[int], pairing: _Pairing, depth: int
) -> Iterator[AlignmentRow]:
    """Return the rows in baseline order. A moved step is listed at the earlier of its two positions."""
    candidate_steps = {i: candidate_indexes[j] for i, j in pairing.pairs}
    baseline_by_candidate = {j: i for i, j in pairing.pairs}
    fixed_indexes = [*(i for i, j in pairing.pairs if (i, j) not in pairing.moved_pairs), len(baseline_indexes)]
    # Each entry is a sort key and a row. An inserted row sorts before the baseline row at the same index.
    entries = {
        i: ((i, 1), AlignmentRow(index, candidate_steps.get(i), depth)) for i, index in enumerate(baseline_indexes)
    }
    inserted_entries = []
    last_fixed_index = -1
    for j, index in enumerate(candidate_indexes):
        i = baseline_by_candidate.get(j)
        if i is not None and (i, j) not in pairing.moved_pairs:
            last_fixed_index = max(last_fixed_index, i)
            continue
        insert_index = fixed_indexes[bisect_right(fixed_indexes, last_fixed_index)]
        if i is None or insert_index <= i:
            inserted_entries.append(
                ((insert_index, 0), AlignmentRow(None, index, depth) if i is None else entries.pop(i)[1])
            )
    return (row for _, row in sorted([*entries.values(), *inserted_entries], key=lambda entry: entry[0]))
