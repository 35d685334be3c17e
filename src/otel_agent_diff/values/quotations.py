"""Find the words of a text that may be ids although they do not look random: serial numbers and short hashes.

A span is digested before the rest of its run is known. So each such word gets a digest here, and `card.quoted_ids`
later keeps only those that the run generated.
"""

import re
from itertools import islice

import msgspec

from otel_agent_diff.values import dynamic
from otel_agent_diff.values.hashing import Hasher

MAX_TEXT_LENGTH = 20_000
MAX_WORD_COUNT = 100

_MIN_DISTINCTIVE_DIGITS = 3
_ID_LABELS = frozenset({"id", "number", "no", "nr", "ref", "reference"})
_MAX_LABEL_LENGTH = 40
# A whole word that has a digit, or may be a short hash or a booking code without one. `1.5` and `10:30` are one word.
_find_possible_ids = re.compile(
    r"(?<![\w-])(?=[A-Za-z_-]*+\d|[a-f]{7}\b|[A-Z]{6}\b)[A-Za-z\d]++(?:[_-][A-Za-z\d]++|(?<=\d)[.,:]\d++)*+"
).finditer
_find_letters = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+").findall
_has_digit_or_code = re.compile(r"\d|[a-f]{7}|[A-Z]{6}").search
_is_single_word = re.compile(r"[\w-]*+").fullmatch
# The summary line of `git commit`, `git cherry-pick` and `git revert`.
_COMMIT_SUMMARY_PATTERN = r"(?m)^(\[(?:detached HEAD|[^\s\]]{1,200}+)(?: \([^)\n]{1,40}+\))? )([\da-f]{7,40})(?=\] )"


class QuotedWord(msgspec.Struct, gc=False):
    digest: str
    is_marked_as_id: bool  # It has a letter, or follows `#`, `/` or a word such as "id".
    is_distinctive: bool  # It is too long to equal an id by chance.
    label_digest: str  # The digest of the preceding word, if that is needed to tell an id from a quantity.


class Quotation(msgspec.Struct, gc=False):
    """A text as the digest of its template, and the words that the template omits."""

    template_digest: str
    words: list[QuotedWord]


def may_quote_id(text: str) -> bool:
    """Return False if `text` has no possible id, is too long, or is one word, which is compared as it is."""
    return len(text) <= MAX_TEXT_LENGTH and bool(_has_digit_or_code(text)) and not _is_single_word(text)


def split_quotation(text: str, hasher: Hasher) -> Quotation | None:
    """Split the first `MAX_WORD_COUNT` possible ids from `text`. Return None if it has none."""
    masked_text = dynamic.mask_dynamic_values(text)[0]
    segments, words, offset = [], [], 0
    for match in islice(_find_possible_ids(masked_text), MAX_WORD_COUNT):
        word, (start, end) = match[0], match.span()
        previous_character = masked_text[start - 1 : start]
        if previous_character in ("$", "€", "£") or masked_text.startswith("%", end):
            continue
        is_marked, label_digest = not word.isdigit() or previous_character in ("#", "/"), ""
        if not is_marked:
            label = _get_last_word(masked_text[max(0, start - _MAX_LABEL_LENGTH) : start])
            is_marked, label_digest = label in _ID_LABELS, hasher.hash_short(label.removesuffix("s"))
        words.append(QuotedWord(hasher.hash_short(word), is_marked, len(word) >= _MIN_DISTINCTIVE_DIGITS, label_digest))
        segments.append(masked_text[offset:start])
        offset = end
    template = (dynamic.MASK + "q").join([*segments, masked_text[offset:]])
    return Quotation(hasher.hash_short(template), words) if words else None


def split_commit_hashes(text: str) -> tuple[str, list[str]]:
    """Return `text` without the hashes of the commits that it reports as created, and those hashes."""
    hashes = [match[2] for match in re.finditer(_COMMIT_SUMMARY_PATTERN, text)]
    return (re.sub(_COMMIT_SUMMARY_PATTERN, r"\1", text) if hashes else text), hashes


def _get_last_word(text: str) -> str:
    words = _find_letters(text)
    return words[-1].lower() if words else ""
