"""Attach the error messages that the cards hold to differences. They explain a difference, and are not compared."""

from collections.abc import Iterable
from typing import get_args

from otel_agent_diff.card.model import RunCard
from otel_agent_diff.compare.model import Difference, ErrorMessages
from otel_agent_diff.observations import StepKind

_STEP_KINDS = frozenset(get_args(StepKind))


def record_error_messages(differences: Iterable[Difference], baseline: RunCard, candidate: RunCard) -> None:
    """Set `errors` on each differing step that failed, and on the outcome of a run whose last model call failed."""
    for difference in differences:
        if difference.kind in _STEP_KINDS:
            messages = _get_step_message(baseline, difference.a), _get_step_message(candidate, difference.b)
        elif difference.kind == "run":
            messages = _get_run_message(baseline), _get_run_message(candidate)
        else:
            continue
        if any(messages):
            difference.errors = ErrorMessages(*messages)


def _get_step_message(card: RunCard, index: int | None) -> str | None:
    return content.error if index is not None and (content := card.tools[index].content) else None


def _get_run_message(card: RunCard) -> str | None:
    last_turn = next((turn for turn in reversed(card.turns) if turn.parent is None), None)
    return last_turn.error_message if last_turn and card.outcome == "failed" else None
