"""Find the baselines that a candidate passes, or the nearest one, without comparing it with each of them.

The verdict is always that of an exhaustive search. It comes from a full comparison, and a baseline is skipped only if
it is known not to give a better one.
"""

__lazy_modules__ = [
    "otel_agent_diff.compare.equivalence.classes",
    "otel_agent_diff.suite.search.ranking",
    "otel_agent_diff.suite.search.required_calls",
]

from collections.abc import Callable, Iterator
from itertools import islice
from operator import attrgetter

from otel_agent_diff.card.model import RunCard
from otel_agent_diff.compare.case_baselines import (
    MAX_UNINDEXED_BASELINES,
    CaseBaselines,
    Mask,
    get_first_index,
)
from otel_agent_diff.compare.comparator import Comparison
from otel_agent_diff.compare.equivalence.classes import BaselineClasses, get_baseline_classes
from otel_agent_diff.compare.invariants import check_rules
from otel_agent_diff.compare.model import Diff, Verdict
from otel_agent_diff.compare.rules import PolicyRules
from otel_agent_diff.policy.model import Policy
from otel_agent_diff.suite.search.ranking import Ranking
from otel_agent_diff.suite.search.required_calls import RequiredCalls
from otel_agent_diff.values.hashing import Hasher

type _Predicate = Callable[[RunCard], bool]

_SHORTLIST_SIZE = 3
_VERDICTS_BEST_FIRST = ("pass", "incomplete", "fail")
_get_key_id = attrgetter("key_id")


class BaselineSearch:
    """One search of `baselines` for `candidate`. Searches share the indexes of the baselines' superset.

    `are_repeats` is whether the baselines are runs of one task, whose differences show how the agent may vary.
    """

    def __init__(
        self, baselines: CaseBaselines, candidate: RunCard, policy: Policy, hasher: Hasher, *, are_repeats: bool = True
    ) -> None:
        self._baselines, self._candidate, self._policy, self._hasher = baselines, candidate, policy, hasher
        self._case_baselines = baselines if are_repeats else CaseBaselines()
        self._uncompared = baselines.mask
        self._failing = self._not_passing = 0  # The baselines that are known to give such a verdict.
        self._classes: BaselineClasses | None = None
        self._verdicts: set[Verdict] = set()
        self._pending: list[tuple[int, Comparison]] = []  # Their classes are computed only if the search goes on.

    def find_nearest(self, *, is_exhaustive: bool = False) -> Diff:
        """Return a diff with the best verdict, and with the fewest differences among those that were computed.

        With `is_exhaustive`, no baseline has fewer differences.
        """
        comparisons = []
        is_exhaustive |= len(self._baselines) <= MAX_UNINDEXED_BASELINES
        for comparison in self._compare_all() if is_exhaustive else self._compare_nearest():
            comparisons.append(comparison)
            if comparison.verdict == "pass" and not comparison.differences:
                break
        return min(comparisons, key=_compute_distance).build_diff()

    def find_verdict(self) -> Verdict:
        """Return the verdict of `find_nearest`, with fewer comparisons."""
        if self.find_first_passed():
            return "pass"
        while "incomplete" not in self._verdicts and (remaining := self._find_remaining(-1, requires_pass=False)):
            self._compare_baseline(get_first_index(remaining))
        return "incomplete" if "incomplete" in self._verdicts else "fail"

    def find_first_passed(self, mask: Mask = -1, is_eligible: _Predicate = bool) -> Mask:
        """Return the first baseline in `mask` that `is_eligible` and that the candidate passes, if there is one."""
        while remaining := self._find_remaining(mask, requires_pass=True):
            index = get_first_index(remaining)
            if is_eligible(self._baselines.superset[index]) and self._compare_baseline(index).verdict == "pass":
                return 1 << index
            mask &= ~(1 << index)
        return 0

    def find_all_passed(self, mask: Mask, is_eligible: _Predicate = bool) -> Mask:
        """Return all baselines in `mask` that are eligible and that the candidate passes."""
        all_passed = 0
        while passed := self.find_first_passed(mask, is_eligible):
            all_passed |= passed
            mask &= -passed  # The search is in the order of the indexes, so continue from there.
        return all_passed

    def _compare_all(self) -> Iterator[Comparison]:
        while self._uncompared:
            yield self._compare_baseline(get_first_index(self._uncompared))

    def _compare_nearest(self) -> Iterator[Comparison]:
        """Compare a shortlist, and then the nearest other baselines that may give a better verdict."""
        cards = self._baselines.superset
        ranking = cards.get_cached(
            (Ranking, self._hasher.key_id),
            lambda: Ranking(cards, PolicyRules(self._policy, self._hasher)),
            self._policy,
        )
        groups = ranking.rank_groups(self._candidate)
        for group in list(islice(filter(self._uncompared.__and__, groups), _SHORTLIST_SIZE)):
            yield self._compare_baseline(get_first_index(group & self._uncompared))
        while "pass" not in self._verdicts and (
            remaining := self._find_remaining(-1, requires_pass="incomplete" in self._verdicts)
        ):
            yield self._compare_baseline(get_first_index(next(filter(None, map(remaining.__and__, groups)))))

    def _compare_baseline(self, index: int) -> Comparison:
        baseline = self._baselines.superset[index]
        comparison = Comparison(baseline, self._candidate, self._policy, self._hasher, self._case_baselines)
        self._uncompared &= ~(1 << index)
        self._verdicts.add(comparison.verdict)
        if comparison.verdict != "pass":
            self._pending.append((index, comparison))
        return comparison

    def _find_remaining(self, mask: Mask, *, requires_pass: bool) -> Mask:
        """Return the uncompared baselines in `mask` that may not fail, or with `requires_pass` those that may pass."""
        mask &= self._uncompared
        if mask.bit_count() < 2:  # One comparison costs less than the indexes.
            return mask
        classes = self._classes = self._classes or self._exclude_by_candidate()
        while True:
            mask &= ~self._failing & ~(self._not_passing if requires_pass else 0)
            if mask.bit_count() <= MAX_UNINDEXED_BASELINES or not self._pending:
                return mask
            index, comparison = self._pending.pop()
            if index not in classes.compatible.runs:
                continue
            if comparison.verdict == "fail":
                self._failing |= classes.find_failing(index, comparison.differences)
            else:
                self._not_passing |= classes.find_incomplete(index, comparison.gaps)

    def _exclude_by_candidate(self) -> "BaselineClasses":
        """Record the verdicts that are known without a comparison, and return the classes of the baselines."""
        candidate, policy, cards = self._candidate, self._policy, self._baselines.superset
        rules = PolicyRules(policy, self._hasher if candidate.key_id else Hasher(), self._case_baselines)
        classes = get_baseline_classes(self._baselines, candidate, rules)
        compatible = classes.compatible
        required_calls = cards.get_cached(compatible, lambda: RequiredCalls(compatible.runs, compatible.rules))
        rule_verdict = check_rules(candidate, policy, rules.hasher).verdict
        self._failing = compatible.mask if rule_verdict == "fail" else required_calls.find_failing(classes.candidate)
        has_lost_spans = (candidate.unfinished or candidate.dropped) and "spans" not in policy.allow_missing
        self._not_passing = compatible.mask if rule_verdict == "incomplete" or has_lost_spans else 0
        self._not_passing |= ~cards.get_masks(_get_key_id).get(candidate.key_id, 0) if candidate.run_id else 0
        return classes


def _compute_distance(comparison: Comparison) -> tuple[int, int, int]:
    """Return the rank of the verdict of `comparison`, then its number of gating differences, then of all."""
    gating_count = sum(difference.gates for difference in comparison.differences)
    return _VERDICTS_BEST_FIRST.index(comparison.verdict), gating_count, len(comparison.differences)
