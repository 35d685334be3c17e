"""Align two runs and compare their steps, choosing the renaming of ids that gives the fewest failures."""

from functools import cached_property

from otel_agent_diff.compare.alignment.aligner import align_by_index, align_steps
from otel_agent_diff.compare.alignment.signatures import NoiseMask, Signatures
from otel_agent_diff.compare.argument_forms import apply_quoted_ids, mark_format_1_passwords
from otel_agent_diff.compare.indexed_run import IndexedRun
from otel_agent_diff.compare.noise import NoiseMatcher, RunIds
from otel_agent_diff.compare.rules import PolicyRules
from otel_agent_diff.compare.steps import StepComparison
from otel_agent_diff.values.tokens import get_token_digest, split_tokens


class StepMatching:
    """An alignment of two runs and the comparison of its rows.

    Each depends on the other, because paired steps determine which ids were renamed. `renamed_ids` is the mapping
    from baseline to candidate id digests that the alignment assumes.
    """

    def __init__(
        self,
        baseline: IndexedRun,
        candidate: IndexedRun,
        ids: tuple[RunIds, RunIds],
        rules: PolicyRules,
        renamed_ids: dict[str, str],
    ) -> None:
        self.baseline, self.candidate = baseline, candidate
        self._ids, self._renamed_ids, self._rules = ids, renamed_ids, rules
        self.alignment = align_by_index(baseline, candidate) or align_steps(*self.signatures)
        self.comparison = StepComparison(baseline, candidate, self.alignment, NoiseMatcher(*ids), rules)
        self.candidate_steps = candidate.steps  # The comparison has permuted their unordered lists.

    @cached_property
    def signatures(self) -> tuple[Signatures, Signatures]:
        intern_table: dict[object, int] = {}
        return (
            Signatures(self.baseline, self._masks[0], intern_table, self._rules),
            Signatures(self.candidate, self._masks[1], intern_table, self._rules),
        )

    @cached_property
    def _masks(self) -> tuple[NoiseMask, NoiseMask]:
        return (
            NoiseMask(self._ids[0], {baseline_id: baseline_id for baseline_id in self._renamed_ids}),
            NoiseMask(self._ids[1], {renamed: baseline_id for baseline_id, renamed in self._renamed_ids.items()}),
        )

    def find_conflicting_ids(self) -> dict[str, str]:
        """Map baseline to candidate ids in the paired steps whose arguments are equal only when ids are masked."""
        conflicts: dict[str, str] = {}
        for delta in self.comparison.deltas:
            if not delta.argument_paths:
                continue
            baseline_fields = self.baseline.steps[delta.row.pair.baseline_index].arguments or {}
            candidate_fields = self.candidate.steps[delta.row.pair.candidate_index].arguments or {}
            if self._masks[0].mask_fields(baseline_fields) == self._masks[1].mask_fields(candidate_fields):
                for path in delta.argument_paths:
                    token_pairs = zip(
                        split_tokens(baseline_fields[path]), split_tokens(candidate_fields[path]), strict=False
                    )
                    conflicts.update(
                        (get_token_digest(baseline_token), get_token_digest(candidate_token))
                        for baseline_token, candidate_token in token_pairs
                        if baseline_token != candidate_token
                    )
        return conflicts

    def count_failures(self) -> int:
        return sum(delta.gates for delta in self.comparison.deltas)


def match_steps(baseline: IndexedRun, candidate: IndexedRun, rules: PolicyRules) -> StepMatching:
    """Align and compare the steps of two runs. If ids conflict, try other renamings and return the best matching."""
    mark_format_1_passwords(baseline, candidate)
    mark_format_1_passwords(candidate, baseline)
    apply_quoted_ids(baseline, candidate)
    ids = RunIds(baseline, candidate), RunIds(candidate, baseline)
    initial = StepMatching(baseline, candidate, ids, rules, renamed_ids={})
    renamed_ids = initial.comparison.noise.renamed_ids
    if not renamed_ids or not (conflicting_ids := initial.find_conflicting_ids()):
        return initial
    # Either the calls that use the ids or the calls that generated them were paired incorrectly.
    best = min(
        StepMatching(baseline, candidate, ids, rules, renamed_ids),
        initial,
        StepMatching(baseline, candidate, ids, rules, conflicting_ids),
        key=StepMatching.count_failures,
    )
    candidate.steps = best.candidate_steps
    return best
