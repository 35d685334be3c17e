"""Select, order and label what the text and HTML reports show, so that the two formats agree."""

from __future__ import annotations

from collections import defaultdict, deque
from enum import StrEnum
from typing import Literal, get_args

from otel_agent_diff.card.model import CardTurn, RunCard, Step
from otel_agent_diff.compare.model import Cause, Diff, Difference, Risk
from otel_agent_diff.observations import StepKind

type ChangeType = Literal["same", "added", "removed", "changed"]

_STEP_KINDS = get_args(StepKind)
_SECONDARY_KINDS = ("run", "score", "answer", "log", "turn")


def is_step_difference(difference: Difference) -> bool:
    return difference.kind in _STEP_KINDS


def get_change_type(difference: Difference | None) -> ChangeType:
    if difference is None:
        return "same"
    return "added" if "added" in difference.classes else "removed" if "removed" in difference.classes else "changed"


def get_run_failure(diff: Diff) -> Difference | None:
    """Return the run's outcome if it got worse. It precedes everything else, including violated rules."""
    return diff.main if diff.main and diff.main.kind == "run" else None


def is_cause_of_main(diff: Diff, difference: Difference) -> bool:
    """Return whether a value that changed in the result of `difference` reached the arguments of `diff.main`."""
    cause = diff.find_cause(diff.main) if diff.main and diff.main is not difference else None
    return cause is not None and cause.source is difference


def list_leading_causes(diff: Diff) -> list[Cause]:
    """Return `diff.main`, and then its cause with the other consequences if it has one.

    If no step gates, return the earliest cause instead.
    """
    if not diff.main:
        return [diff.lead] if diff.lead else []
    cause = diff.find_cause(diff.main)
    if cause is None:
        return [Cause(diff.main)]
    if cause.source is diff.main:
        return [cause]
    others = [consequence for consequence in cause.consequences if consequence is not diff.main]
    return [Cause(diff.main), Cause(cause.source, others, max(others, key=lambda item: item.risk or 0, default=None))]


def rank_causes(diff: Diff) -> list[Cause]:
    """Order the causes for display: the leading ones, the first divergence, then the rest by gating and by risk.

    The steps that a failed run did not reach are left out, because its description counts them.
    """
    leading = list_leading_causes(diff)
    leading_sources = {cause.source for cause in leading}
    others = [
        cause
        for cause in diff.causes
        if cause.source not in leading_sources and (cause.source.attribution != "failure" or cause.source is diff.first)
    ]
    return leading + sorted(
        others, key=lambda cause: (cause.source is not diff.first, not cause.gates, -_compute_display_risk(cause))
    )


def _compute_display_risk(cause: Cause) -> int:
    # Most live runs reword some text, so that is shown last.
    risks = (item.risk for item in (cause.source, *cause.consequences) if item.risk is not Risk.REWORDED_WRITE)
    return max(filter(None, risks), default=0)


def get_cause_label(diff: Diff, cause: Cause) -> str:
    if cause.source is diff.first:
        return "First divergence"
    if cause.source is diff.main:
        return "Main problem"
    return "Caused by" if is_cause_of_main(diff, cause.source) else "Other difference"


def select_consequences(cause: Cause, limit: int) -> list[Difference]:
    """Return at most `limit` consequences of `cause` in run order, preferring the riskiest, then the earliest."""
    selected = set(sorted(cause.consequences, key=lambda consequence: consequence is not cause.riskiest)[:limit])
    return [consequence for consequence in cause.consequences if consequence in selected]


def select_probe_differences(diff: Diff) -> list[Difference]:
    """Return the probes that differ. They precede the causes, because they are the result of the run."""
    return [difference for difference in diff.differences if difference.kind == "probe"]


def select_secondary_differences(diff: Diff, *, show_all: bool = False) -> list[Difference]:
    """Return the outcome, score, answer, log and turn differences to show after the causes.

    Unless `show_all` is set, those that do not gate are returned only if `diff` has nothing else to show.
    """
    differences = [item for item in diff.differences if item.kind in _SECONDARY_KINDS and item is not diff.main]
    if show_all:
        return differences
    return [difference for difference in differences if difference.gates] or (
        [] if diff.causes or diff.main else differences
    )


class DifferenceStatus(StrEnum):
    """The effect of a difference on the verdict. The values are display labels."""

    FAILING = "fails"
    CAUSES_FAILURE = "leads to a failure"
    NOT_FAILING = "no effect on verdict"
    ACCEPTED = "accepted"


class StatusLabeler:
    """Labels the differences of one `Diff` with their effect on the verdict."""

    def __init__(self, diff: Diff) -> None:
        self.has_accepted_steps = any(map(_is_accepted_step, diff.differences))
        self._failure_sources = {cause.source for cause in diff.causes if cause.gates}
        # A step that could not be compared does not gate either, so "accepted" would overstate it.
        has_gaps = any(not gap.allowed for gap in diff.gaps)
        self._non_gating_status = DifferenceStatus.NOT_FAILING if has_gaps else DifferenceStatus.ACCEPTED

    def get_status(self, difference: Difference) -> DifferenceStatus:
        if difference.gates:
            return DifferenceStatus.FAILING
        return DifferenceStatus.CAUSES_FAILURE if difference in self._failure_sources else self._non_gating_status

    def contributes_to_failure(self, difference: Difference) -> bool:
        return difference.gates or difference in self._failure_sources

    def format_marker(self, difference: Difference) -> str:
        """Return a marker such as "[fails]" for text reports, which mark differences only if a step is accepted."""
        if difference.gates and self.has_accepted_steps:
            return f"[{DifferenceStatus.FAILING}]"
        return f"[{self._non_gating_status}]" if _is_accepted_step(difference) else ""


def _is_accepted_step(difference: Difference) -> bool:
    # A changed result is drift under every policy, and may be the cause of a failure.
    return is_step_difference(difference) and not difference.gates and not difference.is_result_only


def group_by_parent(card: RunCard) -> dict[int | None, list[tuple[int, Step | CardTurn]]]:
    """Map the index of each parent step, or None for the root, to its agent's interleaved steps and turns."""
    turns = _TurnQueue(card)
    children: dict[int | None, list[tuple[int, Step | CardTurn]]] = defaultdict(list)
    for step_index, step in enumerate(card.tools):
        children[step.parent] += [(index, card.turns[index]) for index in turns.pop_preceding(step_index)]
        children[step.parent].append((step_index, step))
    for index in turns.list_remaining():
        children[card.turns[index].parent].append((index, card.turns[index]))
    return children


class _TurnQueue:
    """The indexes of one run's turns that are not yet interleaved, by parent step."""

    def __init__(self, card: RunCard) -> None:
        self._card = card
        self._queues: dict[int | None, deque[int]] = defaultdict(deque)
        for index, turn in enumerate(card.turns):
            self._queues[turn.parent].append(index)

    def pop_preceding(self, step_index: int) -> list[int]:
        """Remove and return the turns that precede the step at `step_index` in the same agent."""
        step, preceding = self._card.tools[step_index], []
        queue = self._queues[step.parent]
        while queue and self._precedes(queue[0], step):
            preceding.append(queue.popleft())
        return preceding

    def list_remaining(self) -> list[int]:
        return sorted(index for queue in self._queues.values() for index in queue)

    def _precedes(self, turn_index: int, step: Step) -> bool:
        return self._card.turns[turn_index].start_us < step.start_us if step.turn is None else turn_index <= step.turn
