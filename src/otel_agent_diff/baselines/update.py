"""Decide which runs become baselines of a case, and which of its stored baselines are removed.

Planning changes no file; `store.save_baselines` applies a plan.
"""

from collections.abc import Iterator, Mapping, Sequence
from enum import Enum, auto
from functools import partial
from pathlib import Path

import msgspec
from msgspec.structs import replace

from otel_agent_diff.baselines.store import (
    build_file_stem,
    generate_available_paths,
    is_path_available,
    sort_baseline_paths,
)
from otel_agent_diff.card.model import RunCard
from otel_agent_diff.card.scores import get_score_result
from otel_agent_diff.card.serialization import seal_card
from otel_agent_diff.compare.case_baselines import CaseBaselines, Mask, select_items
from otel_agent_diff.compare.comparator import find_baseline_gaps
from otel_agent_diff.compare.reconciliation import reconcile_cards
from otel_agent_diff.dialects.kept_attributes import DEFAULT_ATTRIBUTES
from otel_agent_diff.errors import InputError
from otel_agent_diff.policy.model import Policy
from otel_agent_diff.suite.cases import FILE_KEY_PREFIX, get_case_id, select_baselines
from otel_agent_diff.suite.search.baseline_search import BaselineSearch
from otel_agent_diff.values.hashing import Hasher


class UpdateMode(Enum):
    """Which of a case's stored baselines an update removes."""

    ADD = auto()  # None of them.
    REPLACE_UNMATCHED = auto()  # Those that no run passes. For runs that cover every step sequence of the case.
    REPLACE_ON_MISMATCH = auto()  # All of them, unless the run passes one. For a single run of the case.


class BaselineUpdate(msgspec.Struct):
    """The planned changes to the baselines of one case."""

    new_cards: list[RunCard] = []
    stale_paths: list[Path] = []
    retained_count: int = 0


def validate_baseline(run_name: str, card: RunCard, policy: Policy, hasher: Hasher) -> None:
    """Raise `InputError` if `card` cannot pass against itself under `policy`, or lacks spans under any policy."""
    for gap in find_baseline_gaps(card, replace(policy, allow_missing=policy.allow_missing - {"spans"}), hasher):
        if not gap.allowed:
            alternative = "" if gap.missing == "spans" else f'; or put allow_missing = ["{gap.missing}"] in the policy'
            raise InputError(f"{run_name} cannot be a baseline: {gap.message}.", gap.remedy + alternative)


def reject_failed_run(run_name: str, card: RunCard, override: str) -> None:
    """Raise `InputError` if the run of `card` failed. `override` says how to declare that the failure is expected."""
    if card.outcome == "failed":
        cause = f" with {card.error}" if card.error else ""
        raise InputError(
            f"{run_name} cannot be a baseline: it failed{cause}.",
            f"fix the agent and run it again; or {override} if the run is meant to fail",
        )


def plan_baseline_update(
    runs: Sequence[RunCard], stored: Mapping[Path, RunCard | None], mode: UpdateMode, policy: Policy, hasher: Hasher
) -> BaselineUpdate:
    """Plan the changes after which each of `runs` passes a baseline of its case.

    `runs` share one case and one digest key. `stored` has the case's baselines by path, with None for an unreadable
    file. A run becomes a baseline only if it passes neither a stored baseline nor an earlier new one, unless
    `policy` uses all baselines of a case together.
    """
    # Replacing is also how a baseline is repaired, or changes its content level or digest key.
    content_levels = {run.content for run in runs}
    reusable = {
        path: card
        for path, card in stored.items()
        if card and card.key_id == runs[0].key_id and (mode is UpdateMode.ADD or card.content in content_levels)
    }
    if mode is UpdateMode.REPLACE_ON_MISMATCH and len(reusable) < len(stored):
        reusable = {}
    if policy.depends_on_case_baselines and get_case_id(runs[0]):
        return _plan_repeats_update(runs, stored, reusable, mode, policy, hasher)
    cards, reusable_mask = CaseBaselines([*reusable.values(), *runs]), (1 << len(reusable)) - 1
    baselines = cards.select_subset(reusable_mask)
    search = _PassSearch(policy, hasher, are_repeats=False, skips_outdated=mode is not UpdateMode.ADD)
    new_cards: list[RunCard] = []
    passed_masks: dict[int, Mask] = {}  # By index of a run in `cards`: a baseline that it passes, or else itself.
    indexed_runs = list(enumerate(runs, len(reusable)))
    # A new baseline with the user messages of an earlier run displaces the baseline that it passed, so check twice.
    for index, run in [*indexed_runs, *indexed_runs[:-1]]:
        if not passed_masks.get(index, 0) & select_baselines(baselines, run).mask:
            passed_masks[index] = search.find_passed(baselines, run) or 1 << index
            if not passed_masks[index] & baselines.mask:
                new_cards.append(run)
                baselines = cards.select_subset(baselines.mask | 1 << index)
    stale_paths = []
    if mode is UpdateMode.REPLACE_UNMATCHED or (mode is UpdateMode.REPLACE_ON_MISMATCH and new_cards):
        matched_mask = reusable_mask & ~search.find_unmatched(baselines, runs, reusable_mask)
        stale_paths = sort_baseline_paths(stored.keys() - select_items(reusable, matched_mask))
    return BaselineUpdate(new_cards, stale_paths, retained_count=len(stored) - len(stale_paths))


def _plan_repeats_update(
    runs: Sequence[RunCard],
    stored: Mapping[Path, RunCard | None],
    reusable: Mapping[Path, RunCard],
    mode: UpdateMode,
    policy: Policy,
    hasher: Hasher,
) -> BaselineUpdate:
    """Plan an update under a `policy` for which every run is evidence of what varies and what does not.

    The baselines stay as they are, or else all of `runs` are stored: removing one of them may narrow a range.
    """
    baselines = CaseBaselines(reusable.values())
    search = _PassSearch(policy, hasher, are_repeats=True, skips_outdated=True)
    if (
        mode is not UpdateMode.ADD
        and len(stored) == len(reusable) >= len(runs)
        and all(search.find_passed(baselines, run) for run in runs)
        and (mode is UpdateMode.REPLACE_ON_MISMATCH or not search.find_unmatched(baselines, runs, baselines.mask))
    ):
        return BaselineUpdate(retained_count=len(stored))
    # A run that is stored twice would agree with itself.
    runs_by_seal = {seal_card(run).seal: run for run in runs}
    paths_by_seal = {card.seal: path for path, card in reusable.items()}
    new_cards = [run for seal, run in runs_by_seal.items() if seal not in paths_by_seal]
    retained_paths = {path for seal, path in paths_by_seal.items() if seal in runs_by_seal}
    stale_paths = [] if mode is UpdateMode.ADD else sort_baseline_paths(stored.keys() - retained_paths)
    return BaselineUpdate(new_cards, stale_paths, retained_count=len(stored) - len(stale_paths))


class _PassSearch(msgspec.Struct):
    """Finds the baselines that runs pass. With `skips_outdated`, not those that leave part of a run uncompared."""

    policy: Policy
    hasher: Hasher
    are_repeats: bool
    skips_outdated: bool

    def find_passed(self, baselines: CaseBaselines, run: RunCard) -> Mask:
        """Return one of `baselines` that `run` passes, if there is one."""
        return self._create_search(baselines, run).find_first_passed(is_eligible=partial(self._is_eligible, run))

    def find_unmatched(self, baselines: CaseBaselines, runs: Sequence[RunCard], mask: Mask) -> Mask:
        """Return those of `baselines` in `mask` that none of `runs` passes."""
        for run in runs:
            mask &= ~self._create_search(baselines, run).find_all_passed(mask, partial(self._is_eligible, run))
        return mask

    def _create_search(self, baselines: CaseBaselines, run: RunCard) -> BaselineSearch:
        selected = select_baselines(baselines, run)
        return BaselineSearch(selected, run, self.policy, self.hasher, are_repeats=self.are_repeats)

    def _is_eligible(self, run: RunCard, baseline: RunCard) -> bool:
        return not self.skips_outdated or not (
            _lacks_annotations(baseline, run) or reconcile_cards(baseline, run, self.hasher).notes
        )


def _lacks_annotations(baseline: RunCard, run: RunCard) -> bool:
    """Return whether only `run` has a passing score, whose failure `baseline` would accept, or a named attribute."""
    passed_names = {score.name for score in baseline.scores if get_score_result(score)}
    return any(get_score_result(score) and score.name not in passed_names for score in run.scores) or bool(
        run.attributes.keys() - DEFAULT_ATTRIBUTES - baseline.attributes.keys()
    )


def select_output_paths(directory: Path, case_key: str, case_name: str, update: BaselineUpdate) -> Iterator[Path]:
    """Return the paths in `directory` at which `update` may create baselines of the case `case_key`.

    A case that is keyed by its file name has only one such path. Raises `InputError` if that is not enough.
    """
    if not case_key.startswith(FILE_KEY_PREFIX):
        return generate_available_paths(directory, build_file_stem(case_name))
    path = directory / f"{case_name}.json"
    is_usable = (is_path_available(path) or path in update.stale_paths) and not path.name.startswith(".")
    if update.new_cards and (len(update.new_cards) + update.retained_count > 1 or not is_usable):
        raise InputError(
            f"a run in {case_name} names no case and has no user message, so its baseline must be {path}, "
            "which is in use or hidden.",
            "name the case with test.case.name or --case-attribute, or save each run in a separate file",
        )
    return iter([path])
