"""Rank the differences of a comparison by risk, and select the one that reports lead with."""

__lazy_modules__ = ["otel_agent_diff.compare.suggestions"]

from collections.abc import Callable
from itertools import islice

from otel_agent_diff.card.ordering import is_read_only_step
from otel_agent_diff.compare.indexed_run import IndexedRun
from otel_agent_diff.compare.model import Cause, Difference, MatchedPair, Risk
from otel_agent_diff.compare.rules import is_effect
from otel_agent_diff.compare.suggestions import is_prose_argument
from otel_agent_diff.values.classification import split_words
from otel_agent_diff.values.tool_names import is_handover_tool

_MAX_REWORDING_CHECKS = 50  # Steps whose texts are checked for changed facts, which requires parsing them.
# Words in the name of a tool whose effect is hard to undo.
_IRREVERSIBLE_WORDS = frozenset(
    {"delete", "drop", "remove", "destroy", "purge", "terminate", "revoke", "cancel", "deploy"}
    | {"refund", "charge", "pay", "purchase", "withdraw", "book"}
)

RewordingCheck = Callable[[MatchedPair, str], bool | None]


def assign_risks(
    differences: list[Difference], baseline: IndexedRun, candidate: IndexedRun, check_rewording: RewordingCheck
) -> None:
    """Set `risk` and `reworded_paths` on `differences`, which are differing steps and files."""
    prose_paths: dict[Difference, list[str]] = {}
    for difference in differences:
        difference.risk = _classify_risk(difference, baseline, candidate)
        has_changed_arguments = difference.risk is Risk.WRITE and "arguments" in difference.classes
        if has_changed_arguments and (paths := _list_prose_paths(difference, baseline, candidate)):
            prose_paths[difference] = paths
    for difference, paths in islice(prose_paths.items(), _MAX_REWORDING_CHECKS):
        difference.reworded_paths = [path for path in paths if check_rewording(difference.pair, path)]
    for difference, paths in prose_paths.items():
        changed_count = sum(change.part == "arguments" for change in difference.changes)
        if "outcome" not in difference.classes and len(paths) == changed_count:
            is_reworded = len(difference.reworded_paths) == changed_count and "moved" not in difference.classes
            difference.risk = Risk.REWORDED_WRITE if is_reworded else Risk.WRITE_TEXT


def select_main_difference(differences: list[Difference], causes: list[Cause]) -> Difference | None:
    """Return the run's failure, or else the riskiest step or file that gates, or None if there is neither.

    Of equally risky differences, one that is hard to undo is preferred, and then the earliest.
    """
    if failure := next((item for item in differences if item.kind == "run" and item.gates), None):
        return failure
    sources = {cause.source for cause in causes}
    return max(
        (item for item in differences if item.gates and item.risk is not None),
        key=lambda item: (item.risk, _rank_tool(item), item.risk is Risk.WRITE or item in sources),
        default=None,
    )


def _rank_tool(difference: Difference) -> int:
    """Rank a write that is hard to undo above others, and one that hands the task over below them."""
    if difference.risk is not Risk.WRITE:
        return 0
    return (
        -1
        if is_handover_tool(difference.name)
        else int(not _IRREVERSIBLE_WORDS.isdisjoint(split_words(difference.name)))
    )


def _classify_risk(difference: Difference, baseline: IndexedRun, candidate: IndexedRun) -> Risk:
    if difference.kind == "file":
        return Risk.FILE
    steps = [
        run.steps[index] for index, run in ((difference.a, baseline), (difference.b, candidate)) if index is not None
    ]
    is_call_changed = not difference.is_paired or not {"arguments", "outcome"}.isdisjoint(difference.classes)
    if difference.is_result_only or all(map(is_read_only_step, steps)):
        if "outcome" in difference.classes:
            return Risk.READ_OUTCOME
        return Risk.READ if difference.is_paired else Risk.UNPAIRED_READ
    if not is_call_changed or not any(map(is_effect, steps)):
        return Risk.WRITE_ATTEMPT
    return Risk.WRITE


def _list_prose_paths(difference: Difference, baseline: IndexedRun, candidate: IndexedRun) -> list[str]:
    """Return the paths of the changed arguments that are natural-language text in both runs."""
    pair = difference.pair
    steps = baseline.steps[pair.baseline_index], candidate.steps[pair.candidate_index]
    return [
        change.path
        for change in difference.changes
        if change.part == "arguments"
        and all(
            (field := (step.arguments or {}).get(change.path)) and is_prose_argument(change.path, field)
            for step in steps
        )
    ]
