"""Select among the cards of one run: the revisions exported as it progressed, and the card built from its spans."""

from collections import Counter
from collections.abc import Sequence
from operator import gt

from msgspec.structs import replace

from otel_agent_diff.card.model import RunCard
from otel_agent_diff.card.scores import get_score_result


def select_latest_revisions(cards: Sequence[RunCard]) -> list[RunCard]:
    """Return those of `cards` that no other supersedes. They have one run id, and are in order of arrival.

    Processes that share a trace each keep their own card.
    """
    latest_cards: list[RunCard] = []
    for card in sorted(cards, key=_measure_progress)[::-1]:
        if not any(_is_superseded_by(card, later_card) for later_card in latest_cards):
            latest_cards.append(card)
    return latest_cards


def select_most_complete_card(trace_card: RunCard, stored_cards: Sequence[RunCard]) -> RunCard:
    """Return `trace_card`, which has content, unless a single one of `stored_cards` is more complete.

    If neither holds all records of the other, the result counts the missing ones as dropped, so it cannot pass.
    """
    if not stored_cards:
        return trace_card
    trace_counts = _count_records(trace_card)
    stored_counts = [sum(counts) for counts in zip(*map(_count_records, stored_cards), strict=True)]
    missing_count = sum(max(0, stored - traced) for stored, traced in zip(stored_counts, trace_counts, strict=True))
    is_superset = len(stored_cards) == 1 and not any(map(gt, trace_counts, stored_counts))
    if is_superset and (missing_count or _has_more_detail(stored_cards[0], trace_card)):
        return _merge_annotations(stored_cards[0], [trace_card])
    card = replace(trace_card, dropped=trace_card.dropped + missing_count) if missing_count else trace_card
    return _merge_annotations(card, stored_cards)


def _merge_annotations(card: RunCard, other_cards: Sequence[RunCard]) -> RunCard:
    """Return `card` with the attributes, scores and failures of scores that only `other_cards` have."""
    attributes, score_by_name = card.attributes, {score.name: score for score in card.scores}
    for other_card in other_cards:
        attributes = other_card.attributes | attributes
        for score in other_card.scores:
            if get_score_result(score_by_name.setdefault(score.name, score)) and get_score_result(score) is False:
                score_by_name[score.name] = score
    scores = [score_by_name[name] for name in sorted(score_by_name)]
    if (attributes, scores) == (card.attributes, card.scores):
        return card
    return replace(card, attributes=dict(sorted(attributes.items())), scores=scores, seal=None)


def _count_records(card: RunCard) -> tuple[int, ...]:
    state_count = card.files_recorded + len(card.files) + len(card.probes)
    return len(card.tools), len(card.turns), sum(log.count for log in card.logs), state_count


def _measure_detail(card: RunCard) -> tuple[int, ...]:
    """Measure what a trace loses when a pipeline strips its content, or drops a span that is not a step."""
    return (
        sum(step.arguments is not None and step.arguments_cut_at is None for step in card.tools),
        sum(step.result is not None for step in card.tools),
        sum(turn.sha256 is not None for turn in card.turns),
        card.case is not None,
        card.outcome != "unknown",
        card.outcome == "failed",
        not card.unfinished,
        -card.orphans,
    )


def _measure_progress(card: RunCard) -> tuple[int, ...]:
    # A later evaluation can add a score or make one fail, but never the reverse.
    score_progress = len(card.scores) + sum(score.passed is False for score in card.scores)
    return sum(_count_records(card)), card.dropped, card.totals.duration_us, sum(_measure_detail(card)), score_progress


def _has_more_detail(stored_card: RunCard, trace_card: RunCard) -> bool:
    # A span that never ends is never exported, so only the stored card records it.
    never_ended = bool(stored_card.unfinished) and trace_card.totals.duration_us <= stored_card.totals.duration_us
    return (
        never_ended
        or stored_card.dropped > trace_card.dropped
        or any(map(gt, _measure_detail(stored_card), _measure_detail(trace_card)))
    )


def _is_superseded_by(card: RunCard, later_card: RunCard) -> bool:
    if card.span_id == later_card.span_id:
        return True
    # A card that was built before its root span arrived has another span_id.
    is_partial = bool(card.unfinished or card.orphans or not card.span_id)
    return is_partial and _count_step_signatures(card) <= _count_step_signatures(later_card)


def _count_step_signatures(card: RunCard) -> Counter[object]:
    """Identify steps and turns by name and duration in microseconds, since a card does not hold their span ids."""
    signatures: Counter[object] = Counter(step.name for step in card.tools)
    signatures.update((step.name, step.duration_us) for step in card.tools if step.duration_us and step.ok is not None)
    signatures.update(turn.duration_us for turn in card.turns if turn.duration_us)
    return signatures
