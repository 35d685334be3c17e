"""Judge a good run against the other good runs of its case. Any verdict but `pass` is a false alarm."""

from collections.abc import Sequence
from functools import cache, cached_property
from typing import NamedTuple

from msgspec import UNSET
from msgspec.structs import replace

from otel_agent_diff.card.model import Step
from otel_agent_diff.card.ordering import is_read_only_step
from otel_agent_diff.compare.case_baselines import CaseBaselines, Mask
from otel_agent_diff.compare.model import Diff
from otel_agent_diff.suite.cases import select_baselines
from otel_agent_diff.suite.learning.evidence import RunProfile, collect_evidence
from otel_agent_diff.suite.learning.settings import Settings, build_policy_from_settings
from otel_agent_diff.suite.search.baseline_search import BaselineSearch
from otel_agent_diff.values.hashing import Hasher


class RunGroup:
    """Good runs of one case that serve as baselines for each other."""

    def __init__(self, case_name: str, runs: Sequence[RunProfile]) -> None:
        self.case_name, self.runs = case_name, runs
        self.evidence = collect_evidence(runs)
        self.tools = {tool for run in runs for tool in run.tools}
        self.folds = [Fold(self, run) for run in runs]

    @cached_property
    def verdict_cards(self) -> CaseBaselines:
        """Return the cards without the content of their reads' results, which never gates and is slow to diff."""
        return CaseBaselines(
            replace(run.card, tools=list(map(_remove_read_result, run.card.tools))) for run in self.runs
        )


class Fold(NamedTuple):
    """One run of `group` that is left out of the baselines."""

    group: RunGroup
    left_out: RunProfile

    @property
    def baselines(self) -> list[RunProfile]:
        return [run for run in self.group.runs if run is not self.left_out]


class Validator:
    """Decides folds, and caches each verdict by the settings that can affect it."""

    def __init__(self, hasher: Hasher) -> None:
        self._hasher = hasher
        self._build_policy = cache(build_policy_from_settings)
        self._verdicts: dict[tuple[Fold, Settings], bool] = {}
        self._passed_masks: dict[Fold, Mask] = {}  # The baseline that a fold last passed, which is tried first.

    def is_passing(self, fold: Fold, settings: Settings) -> bool:
        """Return whether the left-out run of `fold` passes one of its baselines under `settings`."""
        settings = frozenset(setting for setting in settings if not setting.tool or setting.tool in fold.group.tools)
        if (fold, settings) not in self._verdicts:
            self._verdicts[fold, settings] = self._search_fold(fold, settings)
        return self._verdicts[fold, settings]

    def get_nearest_diff(self, fold: Fold, settings: Settings) -> Diff:
        cards = CaseBaselines(run.card for run in fold.group.runs)
        return self._create_search(fold, settings, cards).find_nearest(is_exhaustive=True)

    def _search_fold(self, fold: Fold, settings: Settings) -> bool:
        search = self._create_search(fold, settings, fold.group.verdict_cards)
        if passed := search.find_first_passed(self._passed_masks.get(fold, 0)) or search.find_first_passed():
            self._passed_masks[fold] = passed
        return bool(passed)

    def _create_search(self, fold: Fold, settings: Settings, cards: CaseBaselines) -> BaselineSearch:
        """Create the search for the left-out run of `fold`. `cards` has one card for each run of its group."""
        index = fold.group.runs.index(fold.left_out)
        baselines = select_baselines(cards.select_subset(~(1 << index)), cards[index])
        return BaselineSearch(baselines, cards[index], self._build_policy(settings), self._hasher)


def _remove_read_result(step: Step) -> Step:
    if step.content and is_read_only_step(step):
        return replace(step, content=replace(step.content, result=UNSET))
    return step
