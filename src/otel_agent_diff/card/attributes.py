"""Select one value for each attribute that the spans of a run kept."""

from collections.abc import Iterable
from operator import attrgetter

from otel_agent_diff.dialects.kept_attributes import PROMPT_NAME_ATTRIBUTE, PROMPT_VERSION_ATTRIBUTE
from otel_agent_diff.observations import KeptAttributes


def merge_attributes(observations: Iterable[KeptAttributes]) -> dict[str, str]:
    """Return the value of each attribute on the earliest step that has it, or else on the earliest other span."""
    rank_by_items: dict[tuple[tuple[str, str], ...], tuple[bool, int, int]] = {}
    for kept in sorted(observations, key=attrgetter("rank")):
        rank_by_items.setdefault(tuple(kept.values.items()), kept.rank)
    merged: dict[str, str] = {}
    for _, items in sorted((rank, sorted(items)) for items, rank in rank_by_items.items()):
        values = dict(items)
        if (name := values.get(PROMPT_NAME_ATTRIBUTE)) and merged.get(PROMPT_NAME_ATTRIBUTE, name) != name:
            values.pop(PROMPT_VERSION_ATTRIBUTE, None)  # It is the version of another prompt.
        merged = values | merged
    return dict(sorted(merged.items()))
