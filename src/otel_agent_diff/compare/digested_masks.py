"""Compare with a card that holds the digest of a mask, because the release that wrote it took the mask for content."""

from msgspec.structs import replace

from otel_agent_diff.card.model import RunCard, Step


def restore_digested_masks(card: RunCard, other_card: RunCard) -> RunCard:
    """Return `card` with the digests of its masks in each step where `other_card` has all of them as values."""
    values = {(step.name, *item) for step in other_card.tools for item in (step.arguments or {}).items()}
    return replace(card, tools=[_restore_step(step, values) for step in card.tools])


def _restore_step(step: Step, values: set[tuple[str, str, str]]) -> Step:
    fields = step.arguments or {}
    masks = {path: field for path, field in (step.format_1_arguments or {}).items() if fields.get(path) != field}
    # A truncated text keeps its token before the unknown one, and is not a mask.
    if masks and all(
        (step.name, path, field) in values and not fields.get(path, "").startswith(field)
        for path, field in masks.items()
    ):
        return replace(step, arguments=step.format_1_arguments, arguments_cut_at=step.arguments_cut_at or None)
    return step
