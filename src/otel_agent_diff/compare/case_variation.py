"""Accept the step differences that lie within the variation of a case's baselines.

This applies `varying_fields` and `varying_counts`. An accepted difference is still reported, but does not gate.
"""

__lazy_modules__ = ["otel_agent_diff.compare.equivalence.classes"]

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from otel_agent_diff.card.model import RunCard
from otel_agent_diff.compare.alternative_writes import describe_alternative_violation
from otel_agent_diff.compare.call_keys import CallKey
from otel_agent_diff.compare.case_baselines import MAX_UNINDEXED_BASELINES
from otel_agent_diff.compare.case_fields import CounterpartFields, VariationCheck, VaryingFieldChecker
from otel_agent_diff.compare.case_profile import Call, CaseProfile, RunProfile, find_case_profile
from otel_agent_diff.compare.equivalence.classes import get_baseline_classes
from otel_agent_diff.compare.matching import StepMatching, match_steps
from otel_agent_diff.compare.model import IgnoreReason, StepDelta, Variation
from otel_agent_diff.compare.reconciliation import reconcile_cards
from otel_agent_diff.compare.rules import PolicyRules
from otel_agent_diff.compare.values import StepValues
from otel_agent_diff.policy.patterns import matches_field

_NON_GATING_CLASSES = frozenset({"result", "order"})


def apply_case_variation(
    baseline: RunCard, candidate: RunCard, matching: StepMatching, rules: PolicyRules
) -> list[Variation]:
    """Clear `gates` on the deltas of `matching` that the policy accepts, and return the result of every check."""
    if not matching.count_failures() or not (profile := find_case_profile(baseline, rules)):
        return []
    return _CaseVariation(matching, candidate, profile, rules).apply_policy(profile.runs_by_card_id[id(baseline)])


class _Witness(NamedTuple):
    """The comparison of the candidate with one baseline, which shows the calls that they have in common."""

    matching: StepMatching
    baseline_indexes: set[int]  # The steps that the other run has too.
    candidate_indexes: set[int]
    is_reordered: bool


class _CaseVariation:
    """Checks the gating deltas of `matching`, whose candidate has the card `candidate`, against `profile`."""

    def __init__(self, matching: StepMatching, candidate: RunCard, profile: CaseProfile, rules: PolicyRules) -> None:
        self._matching, self._profile, self._rules = matching, profile, rules
        self._candidate_card = candidate
        self._candidate = RunProfile(matching.candidate, rules)
        self._witnesses: dict[RunProfile, _Witness] = rules.get_candidate_value(_Witness, candidate, dict)
        self._count_checks: dict[tuple[CallKey, bool], VariationCheck] = {}

    def apply_policy(self, baseline: RunProfile) -> list[Variation]:
        variations = self._apply_varying_fields(self._matching, baseline, self._candidate)
        for delta in self._matching.comparison.deltas if self._rules.policy.varying_counts else ():
            if delta.gates and not delta.violation and (check := self._check_counts(delta, baseline)):
                delta.gates = check.status == "rejected"
                row = delta.row
                if delta.gates and delta.argument_paths:
                    continue  # A count does not explain a changed argument.
                sides = (baseline, row.a), (self._candidate, row.b)
                name = next(side.run.steps[index].name for side, index in sides if index is not None)
                variations[delta] = [Variation(name, row.a, row.b, "varying_counts", "", *check)]
        return [variation for delta in self._matching.comparison.deltas for variation in variations.get(delta, ())]

    def _apply_varying_fields(
        self, matching: StepMatching, baseline: RunProfile, candidate: RunProfile
    ) -> dict[StepDelta, list[Variation]]:
        variations = {}
        for delta in matching.comparison.deltas:
            if delta.violation or not (delta.gates and delta.argument_paths):
                continue
            variations[delta] = checks = list(self._check_fields(delta, baseline, candidate))
            statuses = {variation.status for variation in checks}
            if len(checks) < len(delta.argument_paths) or "rejected" in statuses:
                continue
            if "unverified" in statuses:
                matching.comparison.missing_data["content"].append(checks[0].name)
            classes = [name for name in delta.classes if name not in {"arguments", *_NON_GATING_CLASSES}]
            delta.gates = bool(classes) and self._rules.is_gating(
                delta.row, classes, matching.baseline, matching.candidate
            )
        return variations

    def _check_fields(self, delta: StepDelta, baseline: RunProfile, candidate: RunProfile) -> Iterator[Variation]:
        pair = delta.row.pair
        step = candidate.run.steps[pair.candidate_index]
        patterns = self._rules.get_tool_rules(step).varying_fields
        if not (paths := [path for path in delta.argument_paths if matches_field(path, patterns, self._rules.hasher)]):
            return
        calls = Call(baseline, pair.baseline_index), Call(candidate, pair.candidate_index)
        checker = VaryingFieldChecker(*calls, self._profile.summarize_counterparts(calls[0], CounterpartFields), paths)
        leaves = StepValues(self._rules).get_argument_leaves(step)
        for path in paths:
            display_path = leaves[path].display_path if path in leaves else path
            yield Variation(step.name, *pair, "varying_fields", display_path, *checker.check_field(path))

    def _check_counts(self, delta: StepDelta, baseline: RunProfile) -> VariationCheck | None:
        """Check `delta` as the removal of the baseline's write and the addition of the candidate's.

        Return None if `varying_counts` does not apply to it.
        """
        if _NON_GATING_CLASSES.union(["moved"]).issuperset(delta.classes):
            return None
        writes = []
        for run, index in ((self._candidate, delta.row.b), (baseline, delta.row.a)):
            if index is None or index not in run.keys:
                continue
            key, rules = run.keys[index], self._rules.get_tool_rules(run.run.steps[index])
            is_missing = rules.required and key.name not in self._candidate.run.successful_tools
            if index not in run.write_indexes or is_missing or rules.last_call_succeeds:
                return None
            writes.append((key, run is self._candidate))
        for write in writes:
            if write not in self._count_checks:
                self._count_checks[write] = self._check_write(*write)
        checks = [self._count_checks[write] for write in writes]
        return min(checks, key=lambda check: (check.status != "rejected", check.status == "accepted"), default=None)

    def _check_write(self, key: CallKey, is_added: bool) -> VariationCheck:
        """Check the count of the write `key`, the count of its tool, and the total of writes."""
        counters: tuple[tuple[str, Callable[[RunProfile], int]], ...] = (
            ("this write's count", lambda run: run.write_counts[key]),
            ("the total of writes", lambda run: run.total_count),
            ("this tool's count", lambda run: run.tool_counts[key.name]),
        )
        ranges = []
        for subject, get_count in counters:
            count, (minimum, maximum) = (
                get_count(self._candidate),
                self._profile.get_count_range((subject, key), get_count),
            )
            if minimum == maximum != count:
                return VariationCheck("rejected", f"{subject} is {count:,}, but {minimum:,} in every baseline")
            span = f"the baselines' range, {minimum:,} to {maximum:,}"
            if not minimum <= count <= maximum:
                return VariationCheck("rejected", f"{subject}, {count:,}, is outside {span}")
            ranges.append(f"{subject}, {count:,}, is within {span}")
        if message := describe_alternative_violation(key, self._candidate, self._profile):
            return VariationCheck("rejected", message)
        return self._confirm_write(key, is_added, ranges[0])

    def _confirm_write(self, key: CallKey, is_added: bool, message: str) -> VariationCheck:
        """Compare the calls with `key` in full, because a key leaves out prose, generated ids and varying fields.

        An added write needs a baseline that has all of the candidate's calls with `key`. A removed one needs a
        baseline whose calls with `key` the candidate all has.
        """
        count, unverified_witness = self._candidate.write_counts[key], None
        for card in self._iter_distinct_baselines():
            run = self._profile.runs_by_card_id.get(id(card))
            if not run or (run.write_counts[key] < count if is_added else run.write_counts[key] > count):
                continue
            if not run.write_counts[key]:
                return VariationCheck("accepted", message)
            witness = self._get_witness(card, run)
            side, indexes = (
                (self._candidate, witness.candidate_indexes) if is_added else (run, witness.baseline_indexes)
            )
            if not witness.is_reordered and indexes.issuperset(side.indexes_by_key[key]):
                if not any(key.name in names for names in witness.matching.comparison.missing_data.values()):
                    self._copy_reworded_fields(witness, key)
                    return VariationCheck("accepted", message)
                unverified_witness = witness
        if not unverified_witness:
            return VariationCheck("rejected", "no baseline has these calls of the tool, with their values and order")
        for kind, names in unverified_witness.matching.comparison.missing_data.items():
            if key.name in names:
                self._matching.comparison.missing_data[kind].append(key.name)
        return VariationCheck("unverified", f"{message}, but its arguments could not be compared")

    def _copy_reworded_fields(self, witness: _Witness, key: CallKey) -> None:
        """Record the rewording that `witness` accepted in the candidate's calls with `key`."""
        ignored = self._matching.comparison.ignored
        recorded = {(item.b, item.path) for item in ignored if item.reason is IgnoreReason.WORDING}
        ignored += [
            replace(item, a=None)
            for item in witness.matching.comparison.ignored
            if item.reason is IgnoreReason.WORDING
            and item.b is not None
            and self._candidate.keys.get(item.b) == key
            and (item.b, item.path) not in recorded
        ]

    def _iter_distinct_baselines(self) -> Iterable[RunCard]:
        baselines = self._rules.case_baselines
        if len(baselines) <= MAX_UNINDEXED_BASELINES:
            return baselines
        return get_baseline_classes(baselines, self._candidate_card, self._rules).iter_representatives()

    def _get_witness(self, card: RunCard, run: RunProfile) -> _Witness:
        if run not in self._witnesses:
            cards = reconcile_cards(card, self._candidate_card, self._rules.hasher)
            runs = map(self._rules.index_run, (cards.baseline, cards.candidate), cards.excluded_indexes)
            matching = match_steps(next(runs), next(runs), self._rules)
            # Each matching permutes the candidate's unordered lists in its own way.
            self._apply_varying_fields(matching, run, RunProfile(matching.candidate, self._rules))
            failures = [delta for delta in matching.comparison.deltas if delta.gates]
            rows = [row for row in matching.alignment.rows if row.is_paired]
            failed_indexes = {delta.row.a for delta in failures}
            pairs = [row.pair for row in rows if row.a not in failed_indexes]
            self._witnesses[run] = _Witness(
                matching,
                baseline_indexes={pair.baseline_index for pair in pairs},
                candidate_indexes={pair.candidate_index for pair in pairs},
                is_reordered=any("moved" in delta.classes and not delta.argument_paths for delta in failures),
            )
        return self._witnesses[run]
