"""Hash the nested object keys that may be data, such as the user name in `{"grades": {"john_smith": 1}}`.

The form of a key does not tell `john_smith` from `first_name`. So a nested key stays readable only if it consists of
words that are common in schemas, or ends in a word that names a kind of field. A top-level key is usually a parameter
name, so it is hashed only if it has several words and none of them is common in schemas.
"""

import re
from functools import lru_cache

from otel_agent_diff.values.hashing import Hasher
from otel_agent_diff.values.schema_words import FIELD_KIND_WORDS, SCHEMA_WORDS
from otel_agent_diff.values.tokens import HASHED_NAME_PREFIX, make_hashed_name

_MAX_KEY_LENGTH = 100
_find_words = re.compile(r"[A-Z]+s?(?![a-z])|[A-Z]?[a-z]+").findall


@lru_cache(maxsize=4096)
def may_be_data_key(key: str) -> bool:
    words = [word.lower() for word in _find_words(key[:_MAX_KEY_LENGTH])]
    if len(words) > 1 and words[-1].removesuffix("s") in FIELD_KIND_WORDS:
        return False
    return not all(len(word) == 1 or _is_schema_word(word) for word in words)


@lru_cache(maxsize=4096)
def is_data_key(key: str) -> bool:
    """Return whether `key` is taken for data even at the top level, as `Alice_Nguyen` is."""
    words = [word.lower() for word in _find_words(key[:_MAX_KEY_LENGTH]) if len(word) > 1]
    return len(words) > 1 and not any(map(_is_schema_word, words))


def hash_data_keys(path: str, hasher: Hasher) -> str:
    """Return the field `path` with each key that may be data replaced by its digest. This is idempotent."""
    first_segment, *segments = path.split(".")
    nested_segments = [_hash_segment(segment, hasher, True) for segment in segments]
    return ".".join([_hash_segment(first_segment, hasher, False), *nested_segments])


def hash_field_paths[Field](fields: dict[str, Field], hasher: Hasher) -> dict[str, Field]:
    return {hash_data_keys(path, hasher): field for path, field in fields.items()}


@lru_cache(maxsize=16_384)
def _hash_segment(segment: str, hasher: Hasher, is_nested: bool) -> str:
    """Hash the key of `segment`, which may be followed by list indexes, if it may be data."""
    key, bracket, indexes = segment.partition("[")
    is_kept = key.startswith(HASHED_NAME_PREFIX) or not (may_be_data_key if is_nested else is_data_key)(key)
    return segment if is_kept else make_hashed_name(hasher.hash_short(key)) + bracket + indexes


def _is_schema_word(word: str) -> bool:
    stems = word, word.removesuffix("s"), word.removesuffix("es"), word.removesuffix("d"), word.removesuffix("ed")
    return not SCHEMA_WORDS.isdisjoint((*stems, word.removesuffix("ing"), word.removesuffix("ies") + "y"))
