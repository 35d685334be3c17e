"""Find the constants that a run passes in a `minted` field. None of them stands for a random id."""

import re
from collections.abc import Iterable, Set
from functools import lru_cache

from otel_agent_diff.card.model import Step
from otel_agent_diff.values.digests import Digester
from otel_agent_diff.values.hashing import Hasher
from otel_agent_diff.values.identifiers import IdForm, classify_id
from otel_agent_diff.values.tokens import get_token_digest

# Placeholders that a model or a stub passes instead of an id. On a card without content, their digests identify them.
_COMMON_WORDS = "none null nil undefined unknown n/a default new test todo tbd string id key uuid example placeholder"
_COMMON_IDS = (
    "0 1 -1 123 12345 123456 abc abc123 00000000-0000-0000-0000-000000000000 00000000-0000-0000-0000-000000000001"
    " 11111111-1111-1111-1111-111111111111 12345678-1234-1234-1234-123456789012 12345678-1234-5678-1234-567812345678"
    " 123e4567-e89b-12d3-a456-426614174000 550e8400-e29b-41d4-a716-446655440000 3fa85f64-5717-4562-b3fc-2c963f66afa6"
    " f47ac10b-58cc-4372-a567-0e02b2c3d479 ffffffff-ffff-ffff-ffff-ffffffffffff"
)
_MIN_RANDOM_ID_LENGTH = 8
_LONG_NUMBER_PATTERN = rf"\d{{{_MIN_RANDOM_ID_LENGTH}}}"  # A random id may happen to have only digits.


def find_constant_ids(steps: Iterable[Step], declared_ids: Set[str], digester: Digester) -> set[str]:
    """Return those of `declared_ids` that are common constants, or that the content of `steps` shows are not random."""
    constant_ids = set(declared_ids & _digest_common_constants(digester.hasher))
    for step in steps:
        for _, _, value in digester.iter_leaves(step.content.arguments) if step.content and step.new_ids else ():
            if type(value) is not str:
                continue
            digest = get_token_digest(digester.digest_scalar(value, False)[0])
            if digest in declared_ids and _is_nonrandom_id(value):
                constant_ids.add(digest)
    return constant_ids


def _is_nonrandom_id(text: str) -> bool:
    if len(text) < _MIN_RANDOM_ID_LENGTH:
        return True
    return classify_id(text)[0] in (IdForm.WORD, IdForm.SERIAL) and not re.search(_LONG_NUMBER_PATTERN, text)


@lru_cache(maxsize=8)
def _digest_common_constants(hasher: Hasher) -> frozenset[str]:
    words = (spelling for word in _COMMON_WORDS.split() for spelling in (word, word.upper(), word.title()))
    return frozenset(map(hasher.hash_short, (*words, *_COMMON_IDS.split())))
