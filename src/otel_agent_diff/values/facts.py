"""Extract the facts of a text: its numbers, ids, times, addresses, URLs and paths.

Each fact has one normal form, so `$49`, `49.00 USD` and `49` are one number. Credentials are removed first.
"""

__lazy_modules__ = ["otel_agent_diff.values.fact_forms"]

import re
from collections.abc import Callable, Iterator
from enum import StrEnum
from functools import cache
from typing import NamedTuple

from otel_agent_diff.values import dynamic
from otel_agent_diff.values.classification import build_word_set
from otel_agent_diff.values.fact_forms import normalize_number, split_times
from otel_agent_diff.values.fact_units import iter_units
from otel_agent_diff.values.hashing import Hasher
from otel_agent_diff.values.passwords import CREDENTIAL_PLACEHOLDER
from otel_agent_diff.values.redaction import redact_text
from otel_agent_diff.values.tokens import (
    DIGEST_LENGTH,
    RANDOM_CLASS,
    TIME_CLASS,
    UNKNOWN_CLASS,
    join_tokens,
    make_token,
)

MAX_TEXT_LENGTH = 20_000
MAX_FACT_COUNT = 100
# Stands for the facts of a text that exceeds a limit.
UNKNOWN_FACTS = make_token(UNKNOWN_CLASS, "0" * DIGEST_LENGTH)


class FactKind(StrEnum):
    """The kind of a fact. The value is its token class."""

    NUMBER = "number"
    UNIT = "unit"  # A currency or a percent sign. A text may omit it, but not replace it.
    ID = "id"
    TIME = "time"  # A day of a month, a time of day, or a timestamp.
    DATE = "date"  # A date with its year. Its month and day are also a `TIME`.
    ADDRESS = "address"
    ACCOUNT = "account"  # Marks the `ID` with the same digest as one that money can be sent to.
    URL = "url"
    PATH = "path"
    CODE = "code"  # The entire content of a file that is not a document. It has no wording to free.


class Fact(NamedTuple):
    kind: FactKind
    normal_form: str
    text: str  # As it was written.


_compile_pattern: Callable[[str], re.Pattern[str]] = cache(re.compile)
_PREFILTER_PATTERN = r"[\d@/\\]|\.[a-z]|[A-Z]{6}"
# Spaces, brackets, quotes, Markdown emphasis, typographic punctuation and scripts that do not separate words.
_SEPARATORS = r"""\s<>"`*|()\[\]{}\u2010-\u206f\u2e80-\U0010ffff"""
_PUNCTUATION = ".,;:!?'_"
_EMAIL_PATTERN = r"(?<![\w.+%'-])[\w.+%'-]++@[\w-]++(?:\.[\w-]++)*+"
_URL_PATTERN = (
    r"(?i)(?P<scheme>(?<![a-z])[a-z]{2,12}://)?(?<![\w.@/\\-](?<!//))"
    r"(?P<host>(?(scheme)[^/?#]*+|[a-z\d-]++(?:\.[a-z\d-]++)++(?::\d++)?))(?P<rest>[/?#].*)?$"
)
_PATH_PATTERN = r"(?:~|\.{1,2}|[A-Za-z]:)?[/\\]++[\w.\0-]"
# An IBAN, or its first group if it has spaces, or the address of an Ethereum or Bitcoin wallet. The
# pattern starts with a character set, so that the regex engine can skip ahead.
_ACCOUNT_PATTERN = (
    r"[A-Z0b](?<!\w.)(?:(?<=[A-Z])[A-Z]\d\d(?:(?=[A-Z]{0,4}\d{5})[A-Z\d]{11,30}|(?= [A-Z\d]{4} \d{4} [A-Z\d]{3}))"
    r"|(?<=0)x[\da-fA-F]{40}|(?<=b)c1[a-z\d]{25,87})\b"
)
_ATOM_PATTERN = (
    r"(?:(?<![\w%])[-\u2212])?(?:[$€£¥₹]-?)?[A-Za-z\d]++(?:(?:[_-]|(?<=\d)[.,'](?=\d))[A-Za-z\d]++)*+|(?<!\w)\.\d++"
)
# An ISO date or whole minute, which a sentence may also spell as "May 21 at 6 PM".
_CALENDAR_TIME_PATTERN = r"(\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d)?)(?::00)?(?:Z|\+00:?00)?"
_LIST_MARKER_PATTERN = r"(?m)^[ \t#*]{0,8}\d{1,2}[.)]\*{0,2} (?=\S)"
_DASH_SIGN_PATTERN = r"(?<![^\s(])(?<!\d )\u2013(?=[$€£¥₹]?\d)"  # An en dash that is a minus sign.
_SCALE_WORD_PATTERN = r"(?<=\d) (?=(?:thousand|[mb]illion)\b)"
# A credential in a sentence, such as "your PIN is 1234". `redact_text` finds only assignments and known formats.
_PROSE_CREDENTIAL_PATTERN = (
    r"(?i)\b(?:pass(?:word|code|phrase)|pin|otp|cv[cv]|secret|token|(?:api|access|secret|license) key"
    r"|(?:verification|security|recovery|access|login|one-time|2fa) code)\b"
    r"(?! (?:limit|count|usage|budget|price|cost|length|lifetime|expir))"
    r"(?:[^.!?\n]{0,60}?(?:\b(?:is|was|be|to|now)\b:?|[:=]))?\s{1,4}+(?![$€£¥₹]\d|https?://)(?=\S{0,128}[\d@/\\])"
    r"(?!\d{1,2}[\s.,])(?P<value>\d{3,4}(?: \d{3,4})+|\S+)"
)
_FULL_WIDTH_FORMS = {ord(character) + 0xFEE0: character for character in "0123456789.-"}
_CREDENTIAL_KEYWORDS = ("passw", "passc", "passp", "otp", "cvv", "cvc", "secret", "token", " key", " code")
_FILE_EXTENSIONS = build_word_set(
    "py js ts go rs rb sh md cs cc db gz kt tf txt csv tsv pdf doc docx xls xlsx ppt pptx json jsonl yaml yml toml ini "
    "cfg conf env log xml html css sql zip tar png jpg jpeg gif svg java cpp jsx tsx lock bak pem ipynb parquet"
)
_GENERIC_DOMAINS = build_word_set(
    "com org net edu gov mil int info biz app dev xyz top site online shop store tech cloud link club live page "
    "example test local internal"
)


def may_have_facts(text: str) -> bool:
    return bool(_compile_pattern(_PREFILTER_PATTERN).search(text))


def digest_facts(text: str, hasher: Hasher) -> str:
    """Return the sorted tokens of the facts of `text`, or `UNKNOWN_FACTS` if it exceeds a limit."""
    if len(text) > MAX_TEXT_LENGTH:
        return UNKNOWN_FACTS
    facts = {fact[:2] for fact in iter_facts(text)}
    if sum(kind is not FactKind.ACCOUNT for kind, _ in facts) > MAX_FACT_COUNT:
        return UNKNOWN_FACTS
    return join_tokens(sorted([make_token(kind, hasher.hash_short(normal_form)) for kind, normal_form in facts]))


def iter_facts(text: str) -> Iterator[Fact]:
    """Yield the facts of `text`. The normal form of an id or an integer is what a field that holds it digests."""
    if not text.isascii():
        text = text.translate(_FULL_WIDTH_FORMS)
    text = _remove_credentials(text)
    yield from (Fact(FactKind.ACCOUNT, value, value) for value in _compile_pattern(_ACCOUNT_PATTERN).findall(text))
    text, dynamic_values = dynamic.mask_dynamic_values(text)
    calendar_times = []
    for token_class, value, _ in dynamic_values:
        if token_class == RANDOM_CLASS:
            yield Fact(FactKind.ID, value, value)
        elif token_class == TIME_CLASS and (match := _compile_pattern(_CALENDAR_TIME_PATTERN).fullmatch(value)):
            calendar_times.append(match[1].replace("T", " "))
        elif token_class == TIME_CLASS:
            yield Fact(FactKind.NUMBER if value.isdigit() else FactKind.TIME, value, value)
    text, times, dates = split_times(", ".join([text, *calendar_times]))
    yield from (Fact(FactKind.TIME, *time) for time in times)
    yield from (Fact(FactKind.DATE, *date) for date in dates)
    if "\n" in text:
        text = _compile_pattern(_LIST_MARKER_PATTERN).sub("", text)
    if "illion" in text or "thousand" in text:
        text = _compile_pattern(_SCALE_WORD_PATTERN).sub("", text)
    if "\u2013" in text:
        text = _compile_pattern(_DASH_SIGN_PATTERN).sub("-", text)
    yield from (Fact(FactKind.UNIT, *unit) for unit in iter_units(text))
    # Most words are letters alone, so they are rejected without a pattern.
    for chunk in text.split():
        if not chunk.strip(".,:!?*-()").isalpha() or chunk.isupper():
            for word in _compile_pattern(f"[^{_SEPARATORS}]+").findall(chunk):
                if may_have_facts(word):
                    yield from _iter_word_facts(word.rstrip(_PUNCTUATION).lstrip("'_"))


def _remove_credentials(text: str) -> str:
    text = redact_text(text).replace(CREDENTIAL_PLACEHOLDER, dynamic.MASK)
    lowercase_text = text.lower()
    has_pin = "pin" in lowercase_text.replace("ping", "")  # "Shipping" is far more common.
    if has_pin or any(keyword in lowercase_text for keyword in _CREDENTIAL_KEYWORDS):
        return _compile_pattern(_PROSE_CREDENTIAL_PATTERN).sub(_remove_value, text)
    return text


def _remove_value(match: re.Match[str]) -> str:
    return match[0][: match.start("value") - match.start()]


def _iter_word_facts(word: str) -> Iterator[Fact]:
    if "@" in word and "://" not in word and (addresses := _compile_pattern(_EMAIL_PATTERN).findall(word)):
        yield from (Fact(FactKind.ADDRESS, address.lower(), address) for address in addresses)
    elif "." not in word and "/" not in word and "\\" not in word:
        yield from _iter_atom_facts(word)
    elif (url := _compile_pattern(_URL_PATTERN).search(word)) and (url["scheme"] or _is_domain(url["host"])):
        scheme = (url["scheme"] or "").lower().removeprefix("http://").removeprefix("https://")
        yield from _iter_location_facts(
            FactKind.URL, scheme + url["host"].lower().removeprefix("www."), url["rest"] or "", url[0]
        )
    elif _compile_pattern(_PATH_PATTERN).match(word) or ("." in word and _get_suffix(word) in _FILE_EXTENSIONS):
        yield from _iter_location_facts(FactKind.PATH, "", word.removeprefix("./"), word)
    else:
        yield from _iter_atom_facts(word)


def _is_domain(host: str) -> bool:
    suffix = _get_suffix(host.partition(":")[0])
    is_country = len(suffix) == 2 and suffix.isalpha() and host.islower() and suffix not in _FILE_EXTENSIONS
    return is_country or suffix in _GENERIC_DOMAINS or host.startswith("www.")


def _get_suffix(name: str) -> str:
    return name.rpartition(".")[2].lower()


def _iter_location_facts(kind: FactKind, host: str, path: str, text: str) -> Iterator[Fact]:
    """Yield a URL or a path, and apart from it each segment that may be an id, which the run may have generated."""
    segments = _compile_pattern(r"([/\\?=&#])").split(path.rstrip("/"))
    for index, segment in enumerate(segments):
        if _compile_pattern(r"(?a)[A-Za-z_-]*+\d[\w-]*+").fullmatch(segment):
            yield Fact(FactKind.NUMBER if segment.isdigit() else FactKind.ID, segment, segment)
            segments[index] = dynamic.MASK
    yield Fact(kind, host + "".join(segments), text.replace(dynamic.MASK, "…"))


def _iter_atom_facts(word: str) -> Iterator[Fact]:
    for atom in _compile_pattern(_ATOM_PATTERN).findall(word):
        if atom.isalpha():
            if len(atom) == 6 and atom.isupper() and not dynamic.is_pronounceable(atom.lower()):  # A booking code.
                yield Fact(FactKind.ID, atom, atom)
        elif (number := normalize_number(atom)) is not None:
            yield Fact(FactKind.NUMBER, number, atom)
        elif _compile_pattern(r"\d{1,3}(?:\.\d{1,3}){3}").fullmatch(atom):
            yield Fact(FactKind.ADDRESS, atom, atom)
        elif numbers := _split_numbers(atom):
            yield from numbers
        elif any(map(str.isdigit, atom)):
            yield Fact(FactKind.ID, atom.lstrip("-"), atom)


def _split_numbers(atom: str) -> list[Fact]:
    """Return the numbers of a range, a list or an adjective: `3-5`, `1,2,3`, `30-day`. Return [] for another atom."""
    parts = atom.lstrip("-").split("-" if "-" in atom else ",")
    while len(parts) > 1 and parts[-1].isalpha() and len(parts[-1]) > 2 and not parts[-1].isupper():
        parts.pop()
    facts = [Fact(FactKind.NUMBER, number, part) for part in parts if (number := normalize_number(part)) is not None]
    return facts if len(facts) == len(parts) else []
