"""Recognize the arguments that are numbers or times, for which a range is meaningful, and parse their values."""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime, time
from functools import lru_cache
from typing import Literal, NamedTuple

from otel_agent_diff.card.model import Step
from otel_agent_diff.compare.indexed_run import ID_SYNONYMS
from otel_agent_diff.values.classification import build_word_set, split_words
from otel_agent_diff.values.digests import Digester
from otel_agent_diff.values.tokens import (
    CURRENT_TIME_CLASSES,
    NUMBER_CLASS,
    TEXT_CLASS,
    TIME_CLASS,
    get_last_key,
    get_token_class,
    get_token_digest,
    has_multiple_tokens,
)

_QUANTITY_CLASSES = CURRENT_TIME_CLASSES | {NUMBER_CLASS, TIME_CLASS}
# A number in a field whose name ends in one of these identifies something, so a value between two others is unrelated.
_IDENTIFIER_WORDS = ID_SYNONYMS | build_word_set(
    "id uid gid pid code zip zipcode postcode pin port phone mobile tel fax account card iban sku isbn ssn version"
    " revision status state mode type role permission flag index row pr issue ticket order invoice booking reservation"
    " flight product item room seat channel user customer client member patient employee owner assignee recipient"
    " sender payee payer vendor merchant tenant team project parent to from target address"
)
_COUNTING_WORDS = build_word_set("of num max min total")  # `number_of_seats` and `max_items` are quantities.
# Text in a field whose name ends in one of these may be a quantity, such as "49.90" or "14:00".
_QUANTITY_WORDS = build_word_set("amount price total cost fee quantity count time date")
_DECIMAL_PATTERN = r"-?\d{1,30}(\.\d{1,30})?"
_CLOCK_TIME_PATTERN = r"\d\d:\d\d(:\d\d)?"


class Quantity(NamedTuple):
    """A number or a time. Only quantities with the same `scale` can be compared."""

    scale: Literal["number", "instant", "local time", "time of day"]
    magnitude: float
    text: str


def is_quantity(path: str, field: str) -> bool:
    """Return whether the argument at `path`, with the tokens `field`, may be a number or a time that is not an id."""
    return not has_multiple_tokens(field) and _is_quantity_class(get_last_key(path), get_token_class(field))


def parse_quantities(step: Step, digester: Digester) -> dict[str, Quantity | None]:
    """Map the digest of each scalar argument of `step` to its quantity, if it is one. Without content, return {}.

    The keys are not paths, because a policy may reorder the items of a list.
    """
    leaves = digester.iter_leaves(step.content.arguments) if step.content else ()
    return {
        get_token_digest(digester.digest_scalar(value, False)[0]): _parse_quantity(value)
        for _, _, value in leaves
        if type(value) in (int, float, str)
    }


@lru_cache(maxsize=4096)
def _is_quantity_class(key: str, token_class: str) -> bool:
    *qualifiers, noun = split_words(key) or [""]
    if token_class == TEXT_CLASS:
        return noun in _QUANTITY_WORDS
    is_identifier = not _IDENTIFIER_WORDS.isdisjoint((noun, noun.removesuffix("s")))
    return token_class in _QUANTITY_CLASSES and not (is_identifier and _COUNTING_WORDS.isdisjoint(qualifiers))


def _parse_quantity(value: float | str) -> Quantity | None:
    if not isinstance(value, str):
        return Quantity("number", value, str(value)) if isinstance(value, int) or math.isfinite(value) else None
    if re.fullmatch(_DECIMAL_PATTERN, value):
        return Quantity("number", float(value), value)
    with suppress(ValueError, OverflowError):
        if re.fullmatch(_CLOCK_TIME_PATTERN, value):
            clock = time.fromisoformat(value)
            return Quantity("time of day", clock.hour * 3600 + clock.minute * 60 + clock.second, value)
        moment = datetime.fromisoformat(value)
        seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        return Quantity("instant" if moment.tzinfo else "local time", seconds, value)
    return None
