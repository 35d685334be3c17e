"""Select the settings with the fewest false alarms, and of equals the strictest, then estimate their alarm rate.

Selection starts from every proposed relaxation, and removes each that no left-out run needs, apart from prose.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from random import Random
from typing import get_args

from otel_agent_diff.compare.answer_facts import is_facts_rule_applicable
from otel_agent_diff.compare.model import Diff
from otel_agent_diff.progress import ProgressTracker
from otel_agent_diff.suite.learning.evidence import Evidence, Fact, collect_evidence
from otel_agent_diff.suite.learning.proposals import add_write_order, propose_relaxations
from otel_agent_diff.suite.learning.settings import (
    ANSWER_FACTS,
    EFFECTS_GATE,
    STATE_GATE,
    RelaxationKey,
    Setting,
    Settings,
    build_policy_from_settings,
)
from otel_agent_diff.suite.learning.validation import Fold, RunGroup, Validator
from otel_agent_diff.values.hashing import Hasher

MIN_RUNS_FOR_ESTIMATE = 10

_MAX_FOLDS = 300  # A larger set is sampled. That estimates a rate of 5% to within 3 points.
_MAX_ANSWER_COST = 0.05  # The false alarm rate that `answer = "facts"` may add.


class PolicySelector:
    """Selects `settings` for `groups` on construction."""

    def __init__(self, groups: Sequence[RunGroup], hasher: Hasher, track_progress: ProgressTracker) -> None:
        self._hasher = hasher
        self._validator, self._track_progress = Validator(hasher), track_progress
        self.evidence: Evidence = Counter()
        groups_by_fact: dict[Fact, list[RunGroup]] = defaultdict(list)
        for group in groups:
            self.evidence.update(group.evidence)
            for fact in group.evidence:
                groups_by_fact[fact].append(group)
        # By relaxation, the groups whose runs show the variation that it accepts.
        self.supporting_groups = {
            setting: list(dict.fromkeys(group for fact in facts for group in groups_by_fact[fact]))
            for setting, facts in propose_relaxations(self.evidence).items()
        }
        self.folds = _sample_folds(groups)
        self._dependent_folds: dict[Setting, list[Fold]] = {}  # By relaxation, up to two folds that fail without it.
        self._settings = frozenset({EFFECTS_GATE, *self.supporting_groups})
        self._remove_unneeded_relaxations()
        if self.has_enough_runs:
            self._select_gate()
        self.answer_groups = [group for group in groups if self._has_answer_facts(group)]
        self.answer_cost = self._select_answer_rule()

    @property
    def settings(self) -> Settings:
        return add_write_order(self._settings, self.evidence)

    @property
    def has_enough_runs(self) -> bool:
        return len(self.folds) >= MIN_RUNS_FOR_ESTIMATE

    def find_false_alarms(self) -> Iterator[tuple[Fold, Diff]]:
        """Yield each fold that does not pass under the settings that would have been selected without its run."""
        for fold in self._track_progress(self.folds, "Estimating"):
            evidence = self.evidence - fold.group.evidence + collect_evidence(fold.baselines)
            proposals = propose_relaxations(evidence)
            unsupported = {
                setting
                for setting, dependent_folds in self._dependent_folds.items()
                if setting not in proposals or dependent_folds == [fold]
            }
            settings = add_write_order(self._settings - unsupported, evidence)
            if not self._validator.is_passing(fold, settings):
                yield fold, self._validator.get_nearest_diff(fold, settings)

    def count_state_alarms(self) -> int | None:
        """Count the false alarms of the `state` gate, or return None unless every run has probes."""
        has_probes = self.folds and all(fold.left_out.card.probes for fold in self.folds)
        return self._count_alarms(frozenset({STATE_GATE})) if has_probes else None

    def _remove_unneeded_relaxations(self) -> None:
        keys = get_args(RelaxationKey)
        relaxations = sorted(self.supporting_groups, key=lambda setting: (keys.index(setting.key), setting))
        for setting in self._track_progress(relaxations, "Learning"):
            if setting.key == "prose_fields" and Setting("access", setting.tool) not in self._settings:
                # Free text that happens to recur among the baselines is no evidence that the next run repeats it.
                self._dependent_folds[setting] = []
                continue
            folds = _sample_folds(self.supporting_groups[setting])
            if dependent_folds := list(islice(self._find_new_alarms(folds, self._settings - {setting}), 2)):
                self._dependent_folds[setting] = dependent_folds
            else:
                self._settings -= {setting}

    def _find_new_alarms(self, folds: Sequence[Fold], stricter: Settings) -> Iterator[Fold]:
        """Yield those of `folds` that pass under the current settings and not under `stricter`."""
        current, stricter = self.settings, add_write_order(stricter, self.evidence)
        is_passing = self._validator.is_passing
        return (fold for fold in folds if not is_passing(fold, stricter) and is_passing(fold, current))

    def _count_alarms(self, settings: Settings, limit: int | None = None) -> int:
        """Count the folds that do not pass under `settings`, and stop at `limit`."""
        settings = add_write_order(settings, self.evidence)
        return len(list(islice((fold for fold in self.folds if not self._validator.is_passing(fold, settings)), limit)))

    def _select_gate(self) -> None:
        """Select `steps` if it has no more false alarms than `effects`."""
        effects_count, stricter = self._count_alarms(self._settings), self._settings - {EFFECTS_GATE}
        if self._count_alarms(stricter, effects_count + 1) <= effects_count:
            self._settings = stricter

    def _has_answer_facts(self, group: RunGroup) -> bool:
        """Return whether the runs of `group` write nothing, and their answers share a fact."""
        if any(Setting("access", tool) not in self._settings for run in group.runs for tool in run.write_counts):
            return False  # This is much cheaper than the full check.
        policy = build_policy_from_settings(self._settings)
        return is_facts_rule_applicable([run.card for run in group.runs], policy, self._hasher)

    def _select_answer_rule(self) -> int:
        """Add `ANSWER_FACTS` if a case writes nothing and it is cheap. Return the number of false alarms it adds."""
        if not self.answer_groups:
            return 0
        cost = self._count_alarms(self._settings | {ANSWER_FACTS}) - self._count_alarms(self._settings)
        if cost <= _MAX_ANSWER_COST * len(self.folds):
            self._settings |= {ANSWER_FACTS}
        return cost


def _sample_folds(groups: Sequence[RunGroup]) -> list[Fold]:
    folds = [fold for group in groups for fold in group.folds]
    return folds if len(folds) <= _MAX_FOLDS else Random(0).sample(folds, _MAX_FOLDS)
