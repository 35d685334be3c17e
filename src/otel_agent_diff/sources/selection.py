"""Select one of several runs by a selector: a case name, a run id or a run id prefix."""

from collections.abc import Sequence

from otel_agent_diff.card.model import SHORT_ID_LENGTH, RunCard
from otel_agent_diff.errors import InputError

_MAX_LISTED_RUNS = 5


def select_run_pair(
    sides: Sequence[list[RunCard]], selectors: Sequence[str], source_names: Sequence[str]
) -> list[RunCard]:
    """Select one card from each of `sides`.

    `selectors` has one selector for each side, or a single one that applies to each side with several runs.
    """
    if len(selectors) > 2:
        raise InputError(f"--run was given {len(selectors)} times.", "give it once, or once for each side")
    is_shared = len(selectors) == 1
    selected_cards = [
        select_run(cards, None if is_shared and len(cards) == 1 else selector, source_name)
        for cards, selector, source_name in zip(sides, [*selectors, *selectors], source_names, strict=False)
    ]
    if is_shared and not _find_matches(selected_cards, selectors[0]):
        raise _build_no_match_error(" or ".join(source_names), selectors[0], selected_cards)
    return selected_cards


def select_run(cards: list[RunCard], selector: str | None, source_name: str) -> RunCard:
    """Return the one card that matches `selector`, or the only card if `selector` is None."""
    matches = cards if selector is None else _find_matches(cards, selector)
    if len(matches) == 1:
        return matches[0]
    if selector is not None and not matches:
        raise _build_no_match_error(source_name, selector, cards)
    if len({card.run_id for card in matches}) == 1:
        raise InputError(f"{source_name} holds {len(matches)} different cards of one run.", "pass one of the files")
    condition = "" if selector is None else f" that match {selector!r}"
    raise InputError(
        f"{source_name} holds {len(matches)} runs{condition}, but one is needed.",
        f"choose with --run: {_format_run_list(matches)}",
    )


def _find_matches(cards: list[RunCard], selector: str) -> list[RunCard]:
    exact_matches = [card for card in cards if selector in (card.case, card.run_id)]
    return exact_matches or [card for card in cards if card.run_id.startswith(selector.lower())]


def _build_no_match_error(source_name: str, selector: str, cards: list[RunCard]) -> InputError:
    return InputError(
        f"no run in {source_name} matches {selector!r}.",
        f"--run takes a run id prefix or a case name: {_format_run_list(cards)}",
    )


def _format_run_list(cards: list[RunCard]) -> str:
    has_unique_prefixes = len({card.run_id[:SHORT_ID_LENGTH] for card in cards}) == len(cards)
    run_list = ", ".join(
        f"{card.run_id[:SHORT_ID_LENGTH] if has_unique_prefixes else card.run_id} ({card.case or card.started})"
        for card in cards[:_MAX_LISTED_RUNS]
    )
    return f"{run_list} and {len(cards) - _MAX_LISTED_RUNS} more" if len(cards) > _MAX_LISTED_RUNS else run_list
