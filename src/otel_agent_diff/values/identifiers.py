"""Decide from its form and its field whether an id can have been generated, rather than chosen or looked up."""

import re
from collections.abc import Iterable, Set
from enum import StrEnum, auto
from functools import lru_cache

from otel_agent_diff.values.classification import build_word_set, split_words
from otel_agent_diff.values.dynamic import count_rare_bigrams, is_pronounceable

_MAX_ID_LENGTH = 200
_MIN_RANDOM_PART_LENGTH = 5
_MIN_LONG_SERIAL_DIGITS = 4
_MIN_RARE_BIGRAMS = 3
_PART_PATTERN = r"[A-Za-z\d]+"
_LETTER_RUN_PATTERN = r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+"
_SERIAL_PATTERN = r"(\D*+)(\d[\d_./-]*+)"
_HEXADECIMAL_PATTERN = r"(?=\d*[a-f])(?:[\da-f]{6,}|(?=[a-f]*\d)[\da-f]{4,})"
_QUANTITY_PATTERN = r"(?i)\d+(?:[kmgt]i?b|[mc]?l|[km]?g|[mck]m|oz|lbs?|pk|pcs?|in|x\d+)"
# A version, an IPv4 address, a date or a numbered environment has the form of a serial number, but is chosen.
_NUMBERED_NAME_PATTERN = (
    r"(?i)[a-z]*+\d{1,3}(?:\.\d{1,3}){1,3}|\d{4}-\d\d-\d\d|(?:prod|production|staging|stage|dev|qa)[-_]?\d{1,2}"
)

_ID_WORDS = build_word_set("id uuid guid number num no nr ref key")
_ENVELOPE_WORDS = build_word_set("data result response body output value record object resource created new json")
# A call creates one of these, whatever its name.
_RECORD_WORDS = build_word_set(
    "booking reservation confirmation transaction receipt tracking reference message job task run request operation"
    " submission event entry row insert inserted upload execution"
)
_SYNONYMS = (
    build_word_set("ticket issue case incident bug"),
    build_word_set("pr pull merge mr"),
    build_word_set("email mail"),
    build_word_set("appointment meeting"),
    build_word_set("order purchase"),
    build_word_set("payment charge"),
    build_word_set("document doc file"),
)
# These usually exist before a call that returns their id, unless the call's name says that it creates them.
_EXISTING_ENTITIES = build_word_set(
    "product sku variant catalog flight hotel room seat restaurant venue store warehouse supplier carrier courier"
    " driver doctor contact channel group role plan template cluster server host database region environment"
    " workspace repo repository calendar card wallet beneficiary target destination source existing matched"
)
_SELECTING_VERBS = build_word_set("book reserve send start schedule")
_PREPOSITIONS = build_word_set("to into for from in on with by")
_BOOKING_VERBS = build_word_set("book reserve")
_TRANSACTION_WORDS = _RECORD_WORDS.union(*_SYNONYMS)
# A call may create one of these beside its own record, even if its name or an argument refers to it.
_BYPRODUCT_WORDS = _TRANSACTION_WORDS | build_word_set(
    "cart basket review approval queue thread conversation session attachment ride trip stay delivery shipment hold"
    " consultation call demo interview transfer pickup visit viewing inspection rental"
)
_ROLE_WORDS = build_word_set(
    "technician engineer mechanic approver reviewer manager supervisor operator representative specialist advisor"
    " lawyer nurse physician provider instructor teacher tutor seller buyer landlord inspector stylist"
)
_REFERENCE_WORDS = build_word_set("ref number num no nr")
_SELECTION_WORDS = build_word_set("assigned selected chosen matched matching existing nearest closest found resolved")
_LOOKUP_KEY_WORDS = build_word_set("name email username slug code query")
_CATALOG_WORDS = build_word_set("catalog catalogue inventory stock store shop")
# A serial number with one of these prefixes identifies what is ordered or booked, not the order or the booking.
CATALOG_PREFIXES = tuple(
    spelling + separator
    for word in ("sku", "upc", "ean", "gtin", "asin", "isbn", "room", "seat")
    for spelling in (word, word.upper(), word.title())
    for separator in ("", "-", "_", " ")
)


class IdForm(StrEnum):
    RANDOM = auto()
    AMBIGUOUS = auto()  # Random by chance or an odd name: generated only if its counterpart is `RANDOM`.
    SERIAL = auto()
    WORD = auto()


def classify_id(text: str) -> tuple[IdForm, str]:
    """Return the form of the id `text`, and the part of it that must be equal in a rerun unless that id is random."""
    if len(text) > _MAX_ID_LENGTH or re.fullmatch(_NUMBERED_NAME_PATTERN, text):
        return IdForm.WORD, text
    parts = re.findall(_PART_PATTERN, text)
    if serial := re.fullmatch(_SERIAL_PATTERN, text):
        prefix, number = serial.groups()
        if len(re.findall(_PART_PATTERN, prefix)) < 2 or len(number) >= _MIN_LONG_SERIAL_DIGITS:
            # `QXZ418` is a random code, whereas `QXZ-418` has a prefix.
            is_code = prefix[-1:].isalpha() and len(prefix) > 1 and _classify_part(parts[-1]) is IdForm.RANDOM
            return (IdForm.RANDOM, "") if is_code else (IdForm.SERIAL, prefix)
    forms = set(map(_classify_part, parts))
    return next((form for form in (IdForm.RANDOM, IdForm.AMBIGUOUS) if form in forms), IdForm.WORD), text


@lru_cache(maxsize=4096)
def list_nouns(name: str) -> tuple[str, ...]:
    """Return the words of the tool name or field path `name` in the singular, without list indexes."""
    return tuple(word.removesuffix("s") for word in split_words(name[-100:]) if not word.isdigit())


@lru_cache(maxsize=4096)
def names_created_entity(path: str, tool_name: str) -> bool:
    """Return whether the result field `path` names what `tool_name` creates, as `order.id` does for `place_order`."""
    nouns = _list_entity_words(path)
    if not nouns or nouns[-1] in _RECORD_WORDS:
        return True
    created_nouns = _list_created_nouns(tool_name)
    return nouns[-1] in created_nouns or any(
        nouns[-1] in group and not group.isdisjoint(created_nouns) for group in _SYNONYMS
    )


@lru_cache(maxsize=4096)
def names_existing_entity(path: str, tool_name: str) -> bool:
    """Return whether `tool_name` looked up the entity at `path`, as `add_to_cart` does for `product_id`."""
    nouns = [word for word in list_nouns(path) if word not in _ID_WORDS]
    if not nouns or nouns[-1] in _RECORD_WORDS or nouns[-1] in _list_created_nouns(tool_name):
        return False
    return nouns[-1] in _EXISTING_ENTITIES


def find_lookup_nouns(argument_paths: Iterable[str]) -> set[str]:
    """Return the entities that the arguments at `argument_paths` refer to by name: `depot` for `depot_name`."""
    return {words[-2] for words in map(list_nouns, argument_paths) if len(words) > 1 and words[-1] in _LOOKUP_KEY_WORDS}


def names_selected_entity(path: str, tool_name: str, lookup_nouns: Set[str]) -> bool:
    """Return whether a call shows that it selected the entity at `path`, whatever kind of entity that is.

    The evidence is the name of the tool (`add_to_playlist`, `reserve_locker`), the call's `lookup_nouns`, or the
    field itself (`assigned_to`, `nearest_depot_id`, `approver_id`).
    """
    *qualifiers, noun = _list_entity_words(path) or [""]
    if not noun or noun in _BYPRODUCT_WORDS:
        return False
    head, prepositional_phrase = _split_at_preposition(tool_name)
    if noun in head:
        return _is_booking(head)
    if noun in ("to", "by"):
        return bool(qualifiers) and qualifiers[-1].endswith("ed")
    # `seller_ref` is the seller's reference for the new record, and `upload(image_name)` names what it creates.
    is_role = noun in _ROLE_WORDS and _REFERENCE_WORDS.isdisjoint(list_nouns(path)[-1:])
    is_looked_up = noun in lookup_nouns and len(head) > 1 and not head[-1].endswith(noun)
    return (
        (noun in prepositional_phrase and prepositional_phrase[0] != "with")
        or is_role
        or not _SELECTION_WORDS.isdisjoint(qualifiers)
        or is_looked_up
    )


@lru_cache(maxsize=4096)
def may_name_catalog_entry(path: str, tool_name: str) -> bool:
    """Return whether `tool_name` orders or books something, and `path` does not say that it holds the order's id."""
    head, prepositional_phrase = _split_at_preposition(tool_name)
    if not head or _list_entity_words(path)[-1:] not in ([], ["item"]):
        return False
    if "add" in head and (prepositional_phrase or head[-1] == "item"):
        return _CATALOG_WORDS.isdisjoint((*head, *prepositional_phrase))
    return _is_booking(head) or head[-1] in _TRANSACTION_WORDS


def _is_booking(words: tuple[str, ...]) -> bool:
    """Return whether `words` book something, as `hotel_book_room` does. In `create_book_review`, `book` is a noun."""
    return not _BOOKING_VERBS.isdisjoint(words[:-1]) and {"create", "add"}.isdisjoint(words)


def _list_entity_words(path: str) -> list[str]:
    return [word for word in list_nouns(path) if word not in _ID_WORDS and word not in _ENVELOPE_WORDS]


def _split_at_preposition(tool_name: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the words of `tool_name` before its first preposition, and the remaining words."""
    words = list_nouns(tool_name)
    index = next((index for index, word in enumerate(words) if word in _PREPOSITIONS), len(words))
    return words[:index], words[index:]


def _list_created_nouns(tool_name: str) -> set[str]:
    """Return the words of `tool_name` that may name what it creates: not `room` in `book_room`."""
    head, prepositional_phrase = _split_at_preposition(tool_name)
    is_selecting = not _SELECTING_VERBS.isdisjoint(head) or ("add" in head and prepositional_phrase)
    return set(head) - _EXISTING_ENTITIES if is_selecting else set(head)


def _classify_part(part: str) -> IdForm:
    if part.isdigit() or re.fullmatch(_QUANTITY_PATTERN, part):
        return IdForm.WORD
    if re.fullmatch(_HEXADECIMAL_PATTERN, part.lower()):
        return IdForm.AMBIGUOUS if part.isalpha() else IdForm.RANDOM
    if len(part) < _MIN_RANDOM_PART_LENGTH:
        return IdForm.WORD if part.isalpha() or len(part) < _MIN_RANDOM_PART_LENGTH - 1 else IdForm.AMBIGUOUS
    runs = [run.lower() for run in re.findall(_LETTER_RUN_PATTERN, part)]
    rare_bigram_count = sum(map(count_rare_bigrams, runs))
    if part.isalpha():
        score = rare_bigram_count + sum(len(run) < 3 for run in runs)
        return IdForm.RANDOM if score >= _MIN_RARE_BIGRAMS else IdForm.AMBIGUOUS if score else IdForm.WORD
    has_word = any(len(run) >= 4 and is_pronounceable(run) for run in runs)
    is_numbered_name = re.fullmatch(_SERIAL_PATTERN, part) and not rare_bigram_count
    is_name = (has_word and rare_bigram_count < _MIN_RARE_BIGRAMS) or is_numbered_name
    return IdForm.AMBIGUOUS if is_name else IdForm.RANDOM
