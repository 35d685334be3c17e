"""Refine the origin of each cause, to tell a user's message and a failed run from the other origins."""

from otel_agent_diff.card.model import RunCard, Step
from otel_agent_diff.compare.model import Cause, ConfigurationChange, Diff, Difference


def assign_attributions(diff: Diff, *, is_configuration_recorded: bool) -> None:
    """Set `attribution` on the source of each cause of `diff`, and on the steps that a failed run did not reach."""
    changed_turns = _find_changed_message_turns(diff.baseline, diff.candidate)
    for index, cause in enumerate(diff.causes):
        source = cause.source
        source.attribution = source.origin
        if source.origin != "configuration" or not _is_caused_by_input(cause, diff.configuration):
            continue
        card, step_index, turn_index = (
            (diff.baseline, source.a, changed_turns[0])
            if source.b is None
            else (diff.candidate, source.b, changed_turns[1])
        )
        if step_index is not None and _follows_turn(card.tools[step_index], card, turn_index):
            source.attribution = "user"
        else:
            source.attribution = "model" if is_configuration_recorded and not index else None
    if diff.main and diff.main.kind == "run":
        for difference in _list_unreached_steps(diff):
            difference.attribution = "failure"


def _is_caused_by_input(cause: Cause, changes: list[ConfigurationChange]) -> bool:
    return cause.source.kind != "guardrail" and all(change.what == "input" for change in changes)


def _find_changed_message_turns(baseline: RunCard, candidate: RunCard) -> tuple[int, int]:
    """Return the index of each run's first turn that answers another user message than the other run does."""
    first_turns: tuple[dict[str, int], dict[str, int]] = {}, {}
    for card, turn_by_message in zip((baseline, candidate), first_turns, strict=True):
        for index, turn in enumerate(card.turns):
            if turn.input and turn.parent is None:
                turn_by_message.setdefault(turn.input, index)
    message_pairs = zip(first_turns[0].items(), first_turns[1].items(), strict=False)
    return next(((old[1], new[1]) for old, new in message_pairs if old[0] != new[0]), (0, 0))


def _follows_turn(step: Step, card: RunCard, turn_index: int) -> bool:
    if step.turn is not None and step.parent is None:
        return step.turn >= turn_index
    return not turn_index or step.start_us >= card.turns[turn_index].start_us


def _list_unreached_steps(diff: Diff) -> list[Difference]:
    """Return the baseline's steps that follow the last step that both runs have."""
    last_index = max((row.a for row in diff.rows if row.a is not None and row.is_paired), default=-1)
    removed = (diff.differences[row.difference] for row in diff.rows if row.b is None and row.difference is not None)
    return [difference for difference in removed if difference.a is not None and difference.a > last_index]
