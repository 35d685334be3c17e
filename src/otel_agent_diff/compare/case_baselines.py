"""Hold the baselines of one case, with what comparisons derive from them."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import compress
from typing import Any, Self, cast

from otel_agent_diff.card.model import RunCard

type Mask = int  # A set of baselines. Bit i is set if it has the one at index i.

MAX_UNINDEXED_BASELINES = 8  # An index of so few costs more than it saves.


class CaseBaselines(tuple[RunCard, ...]):
    """The baselines of one case. Pass the same instance to every comparison, so that they share its cache.

    They are the subset `mask` of `superset`. What is cached on that serves all of its subsets.
    """

    def __init__(self, cards: Iterable[RunCard] = ()) -> None:
        self._cache: dict[Hashable, tuple[object, Any]] = {}
        self._superset: Self | None = None
        self.mask: Mask = (1 << len(self)) - 1

    @classmethod
    def from_cards(cls, cards: Iterable[RunCard]) -> Self:
        """Return `cards` if it is already an instance, and otherwise wrap it."""
        return cards if isinstance(cards, cls) else cls(cards)

    @property
    def superset(self) -> Self:
        return self._superset or self

    def select_subset(self, mask: Mask) -> Self:
        """Return those of the baselines that are in `mask`."""
        if (mask := mask & self.mask) == self.mask:
            return self
        subset = type(self)(select_items(self.superset, mask))
        subset._superset, subset.mask = self.superset, mask
        return subset

    def get_masks[Key: Hashable](self, get_key: Callable[[RunCard], Key]) -> dict[Key, Mask]:
        """Return the baselines of `superset`, grouped by `get_key`."""
        cards = self.superset
        return cards.get_cached(get_key, lambda: build_masks(enumerate([get_key(card)] for card in cards)))

    def get_cached[Value](self, key: Hashable, compute: Callable[[], Value], context: object = None) -> Value:
        """Return the result of `compute`, which is called again for `key` only if `context` has changed."""
        entry = self._cache.get(key)
        if entry is None or (entry[0] is not context and entry[0] != context):
            entry = self._cache[key] = context, compute()
        return cast("Value", entry[1])


def build_masks[Key: Hashable](keys_by_index: Iterable[tuple[int, Iterable[Key]]]) -> dict[Key, Mask]:
    """Map each key to the baselines that have it."""
    masks: dict[Key, Mask] = {}
    for index, keys in keys_by_index:
        bit = 1 << index
        for key in keys:
            masks[key] = masks.get(key, 0) | bit
    return masks


def get_first_index(mask: Mask) -> int:
    return (mask & -mask).bit_length() - 1


def select_items[Item](items: Iterable[Item], mask: Mask) -> Iterator[Item]:
    """Return the `items` at the indexes in `mask`."""
    return compress(items, map("1".__eq__, reversed(f"{mask:b}")))
