"""Split long work into short parts, between which a background thread can release the GIL.

One C call, such as a regex search or a JSON decode, holds the GIL until it returns.
"""

from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from itertools import pairwise

SLICE_LENGTH = 16_384  # One C call on this many characters takes well under a millisecond.

# The span processor sets this for its worker thread.
gil_release_hook: ContextVar[Callable[[], None] | None] = ContextVar("gil_release_hook", default=None)


def release_gil_if_due() -> None:
    if hook := gil_release_hook.get():
        hook()


def iter_releasing_gil[Item](items: Iterable[Item]) -> Iterable[Item]:
    return _iter_with_hook(items, hook) if (hook := gil_release_hook.get()) else items


def slice_lines(text: str) -> Iterable[str]:
    """Return consecutive parts of `text`. Each but the first starts with a newline, so no line is split."""
    if len(text) <= SLICE_LENGTH:
        return (text,)
    offsets = [0]
    while (offset := text.find("\n", offsets[-1] + SLICE_LENGTH)) != -1:
        offsets.append(offset)
    return iter_releasing_gil(text[start:end] for start, end in pairwise([*offsets, len(text)]))


def replace_in_lines(replace: Callable[[str], str], text: str) -> str:
    """Return `replace(text)`, for a function that treats each line independently."""
    return replace(text) if len(text) <= SLICE_LENGTH else "".join(map(replace, slice_lines(text)))


def _iter_with_hook[Item](items: Iterable[Item], hook: Callable[[], None]) -> Iterator[Item]:
    for item in items:
        yield item
        hook()
