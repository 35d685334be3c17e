"""The callback through which long operations report progress."""

from collections.abc import Iterable, Sequence
from typing import Protocol


class ProgressTracker(Protocol):
    """Iterates over `items` while displaying progress under `label`."""

    def __call__[Item](self, items: Sequence[Item], label: str, /) -> Iterable[Item]: ...


def skip_progress[Item](items: Sequence[Item], _label: str) -> Iterable[Item]:
    """Return `items` without displaying progress. This is the default `ProgressTracker`."""
    return items
