"""Build and parse the `class:digest` notation of digested fields. No other module knows its syntax.

A field is one token, unless it is text that contains dynamic values (ids, timestamps, temporary paths). In that
case the first token digests the text with those values masked, and one token follows for each, separated by spaces.
A digest does not depend on the class, so a value can be traced from a result to an argument with another field name.
"""

from collections.abc import Callable, Iterable, Iterator
from operator import itemgetter
from typing import NewType, cast

Digest = NewType("Digest", str)
Token = NewType("Token", str)

DIGEST_LENGTH = 16
HASHED_NAME_PREFIX = "#"

TEXT_CLASS = "text"
PROSE_CLASS = "prose"
NUMBER_CLASS = "number"
EMPTY_CLASS = "empty"
NULL_CLASS = "null"
SECRET_CLASS = "secret"
UNKNOWN_CLASS = "unknown"  # The instrumentation redacted or truncated the value.
RANDOM_CLASS = "random"
ID_CLASS = "id"  # A string in a field named as an id.
SERIAL_CLASS = "serial"  # A number in a field named as an id.
TIME_CLASS = "time"
TEMP_CLASS = "temp"
# The path may have been named deliberately, so it is noise only where the other run has a TEMP_CLASS token.
TEMP_LIKE_CLASS = "temp-like"

ID_CLASSES = frozenset({RANDOM_CLASS, ID_CLASS, SERIAL_CLASS})
NUMERIC_CLASSES = frozenset({NUMBER_CLASS, SERIAL_CLASS})
TEMP_CLASSES = frozenset({TEMP_CLASS, TEMP_LIKE_CLASS})
CURRENT_TIME_CLASSES = frozenset({"now", "today", "now-s", "now-ms", "now-us", "now-ns"})
# These values are too common to show that one field was derived from another.
UNLINKABLE_CLASSES = frozenset({"boolean", NULL_CLASS, EMPTY_CLASS, SECRET_CLASS, UNKNOWN_CLASS})
_TEXT_PREFIXES = (f"{TEXT_CLASS}:", f"{PROSE_CLASS}:")

# These four run for every token, so they are C callables. They accept `str`, the type of a field on a card.
get_token_class = cast("Callable[[str], str]", itemgetter(slice(-DIGEST_LENGTH - 1)))
get_token_digest = cast("Callable[[str], Digest]", itemgetter(slice(-DIGEST_LENGTH, None)))
split_tokens = cast("Callable[[str], list[Token]]", str.split)
join_tokens: Callable[[Iterable[str]], str] = " ".join


def make_token(token_class: str, digest: str) -> Token:
    return f"{token_class}:{digest}"  # type: ignore[return-value]  # Calling `Token` would slow a hot path.


def collect_tokens(fields: Iterable[str]) -> list[Token]:
    """Return the tokens of all `fields`, in order."""
    return split_tokens(join_tokens(fields))


def get_first_token(field: str) -> Token:
    return Token(field.partition(" ")[0])


def is_text_field(field: str) -> bool:
    return field.startswith(_TEXT_PREFIXES)


def has_multiple_tokens(field: str) -> bool:
    return " " in field


def contains_token_class(field: str, token_class: str) -> bool:
    """Return whether any token of `field` has the class `token_class`."""
    return token_class + ":" in field


def make_hashed_name(digest: str) -> str:
    """Return the replacement for an object key or an error type that counts as content."""
    return HASHED_NAME_PREFIX + digest


def iter_ancestor_paths(path: str) -> Iterator[str]:
    """Yield the paths of the containers of `path`, without the root: `row` and `row.tags` for `row.tags[0]`."""
    return (path[:offset] for offset, character in enumerate(path) if character in ".[")


def get_last_key(path: str) -> str:
    """Return the last object key of `path`: `tags` for `row.tags[0]`."""
    return path.rpartition(".")[2].partition("[")[0]
