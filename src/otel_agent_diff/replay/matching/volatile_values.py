"""Split text into tokens, and decide whether two different tokens can be the same volatile value in two runs.

The form of a pair only makes it eligible for renaming. `renaming` decides whether there is evidence that it varies.
"""

import re
import string
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal

import msgspec

from otel_agent_diff.values.classification import build_word_set, split_words
from otel_agent_diff.values.dynamic import parse_epoch
from otel_agent_diff.values.identifiers import IdForm, classify_id

# A "clock" value is near its own run's clock. A "time" is at the same distance from it in both runs, as an expiry is.
# A "serial" has a prefix, as in `ord-17`, and a "number" is a serial without one.
type ValueKind = Literal["id", "path", "serial", "number", "duration", "time", "clock"]

CLOCK_TOLERANCE_SECONDS = 300
LABEL_CONTEXT_LENGTH = 40
_MIN_RANDOM_ID_LENGTH = 6
_TEMPORARY_SUFFIX_LENGTH = 8  # As `tempfile` generates it.

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = "(?:" + "|".join(map(str.title, _MONTHS)) + r")[a-z]{0,6}"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_UUID = r"[\da-fA-F]{8}(?:-[\da-fA-F]{4}){3}-[\da-fA-F]{12}"
_ISO_TIME = (
    r"20\d\d-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:[.,]\d{1,9})?)?(?:Z|[+-]\d\d:?\d\d)?)?|20\d{6}[T_-]\d{6}Z?(?![^\W_])"
)
_WRITTEN_TIME = (
    rf"(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]{{0,6}},? )?(?:{_MONTH} {_DAY},?|{_DAY} {_MONTH},?) 20\d\d"
    r"(?:(?:,| at)? \d\d?:\d\d(?::\d\d)?(?: [AP]M)?)?"
)
_DURATION = r"(?:\d{1,3}m ?)?\d{1,5}(?:\.\d++)? ?(?:[mnuµ]?s|secs?|(?:milli)?seconds?)(?![\w-])"
# pytest also numbers the directory of a test below this, each time that the test runs in one session.
_PYTEST_ROOT = r"/pytest-of-[\w.-]++/pytest-\d++(?:/popen-gw\d++)?"
# With --basetemp, only the name of the test's directory identifies the path.
_PYTEST_DIRECTORY = r"/test_\w*\d(?![\w-]|\.\w)"
_TEMPORARY_PATH = (
    rf"(?<![\w./-])(?:/[\w.-]++)*{_PYTEST_ROOT}(?:/[\w-]*\d(?![\w-]))?"
    rf"|(?<![\w./:-])(?:/[\w.-]++)+?{_PYTEST_DIRECTORY}"
    r"|(?<![\w.])(?:(?:/private)?(?:/var)?/tmp|(?:/private)?/var/folders/[\w-]++/[\w-]++/T)/"
    r"(?:tmp\.)?[\w-]++"
)
_WORD = rf"(?:[^\W_]++|[-_](?!{_UUID}|{_ISO_TIME}))++"
# An escape sequence is a token, so that it is not part of the word that follows it in JSON text.
TOKEN_PATTERN = re.compile(
    r"(?=[\w\\/-])([a-z]++(?![\w-])|"  # Most tokens are plain words, which need no other alternative.
    rf"\\(?:u[\da-fA-F]{{4}}|[nrt])|{_UUID}|{_ISO_TIME}|{_WRITTEN_TIME}|{_TEMPORARY_PATH}|{_DURATION}"
    rf"|\d++\.\d++(?:e-\d++)?|{_WORD})"
)
_is_uuid = re.compile(_UUID).fullmatch
_is_iso_time = re.compile(_ISO_TIME).fullmatch
_is_written_time = re.compile(_WRITTEN_TIME).fullmatch
_is_duration = re.compile(_DURATION).fullmatch
_is_test_directory = re.compile(_PYTEST_DIRECTORY).fullmatch
_is_number = re.compile(r"\d+(?:\.\d+)?(?:e-\d+)?", re.ASCII).fullmatch
_is_object_address = re.compile(r"0x[\da-fA-F]{8,16}").fullmatch
# The suffix of `tempfile`; then hexadecimal digits, or a code such as a booking reference.
_GENERATED_SUFFIX_PATTERNS = (
    re.compile(r"(.{2,40})([a-z\d_]{8})"),
    re.compile(r"((?:[A-Za-z]++[-_])?)([\da-f]{6,}+|[\dA-Z]{6,}+)"),
)
_has_letter_and_digit = re.compile(r"(?=\D*+\d)[\d_]*+[A-Za-z]").match
_match_prefix = re.compile(r"(?!tmp)[a-z]{2,}[-_]").match
_find_label = re.compile(r"([A-Za-z][\w-]*+)[\\\"' :=#(\[]*+$").search
_is_serial_context = re.compile(r"(?:#|[a-z]{3}s/)$").search

_ID_WORDS = build_word_set("id ids pk pid rowid")
_DURATION_WORDS = build_word_set("duration elapsed latency took runtime ms millis milliseconds seconds secs time")
_AMOUNT_WORDS = build_word_set("amount total price cost balance fee quantity usd eur gbp jpy chf cny inr cad aud")


class RunClock(msgspec.Struct, frozen=True):
    """The interval from the start of a run to one of its requests, in seconds since the epoch."""

    start_time: float
    request_time: float


def get_label(preceding_text: str, key: str) -> str:
    """Return the word that names the value after `preceding_text`, which starts the value of the field `key`."""
    if not preceding_text:
        return key
    context = preceding_text[-LABEL_CONTEXT_LENGTH:]
    if _is_serial_context(context):
        return "id"
    match = _find_label(context)
    return match[1] if match else ""


def is_id_label(label: str) -> bool:
    return not _ID_WORDS.isdisjoint(split_words(label)[-1:])


def classify_pair(recorded: str, replayed: str, label: str, clocks: tuple[RunClock, RunClock]) -> ValueKind | None:
    """Return the kind of volatile value that both tokens have, or None if their difference is a change."""
    if label == "model":
        return None
    if _is_uuid(recorded) and _is_uuid(replayed):
        return "id"
    if time_kind := _classify_times(recorded, replayed, clocks):
        return time_kind
    if _is_duration(recorded) and _is_duration(replayed):
        return "duration"
    if recorded.startswith("/") and replayed.startswith("/"):
        return "path" if _is_same_temporary_name(recorded, replayed) else None
    if _is_object_address(recorded) and _is_object_address(replayed):
        return "id"
    label_words = set(split_words(label))
    if _is_number(recorded) and _is_number(replayed):
        if is_id_label(label):
            return "number" if recorded.isdigit() and replayed.isdigit() else None
        is_duration = label_words & _DURATION_WORDS and not (label_words - {"total"}) & _AMOUNT_WORDS
        return "duration" if is_duration else None
    if label_words & _AMOUNT_WORDS and not is_id_label(label):
        return None
    return _classify_words(recorded, replayed)


def _classify_words(recorded: str, replayed: str) -> ValueKind | None:
    if not all(token.isascii() and token.replace("-", "").replace("_", "").isalnum() for token in (recorded, replayed)):
        return None
    if _is_iso_time(recorded) or _is_iso_time(replayed):
        return None
    (recorded_form, recorded_prefix), (replayed_form, replayed_prefix) = classify_id(recorded), classify_id(replayed)
    if recorded_form is replayed_form is IdForm.SERIAL and recorded_prefix == replayed_prefix:
        return "serial" if recorded_prefix and _AMOUNT_WORDS.isdisjoint(split_words(recorded_prefix)) else None
    if _has_generated_suffix(recorded, replayed):
        return "id"
    prefixes = [match[0] for token in (recorded, replayed) if (match := _match_prefix(token))]
    if len(set(prefixes)) > 1 or min(len(recorded), len(replayed)) < _MIN_RANDOM_ID_LENGTH:
        return None
    if len(recorded) == len(replayed) and recorded.startswith("tmp") and replayed.startswith("tmp"):
        return "path"
    is_random = IdForm.RANDOM in (recorded_form, replayed_form) or recorded_form is replayed_form is IdForm.AMBIGUOUS
    return "id" if is_random and abs(len(recorded) - len(replayed)) <= 1 else None


def _has_generated_suffix(recorded: str, replayed: str) -> bool:
    """Return whether two words are equal up to a suffix of a generator's alphabet, which may resemble a word."""
    if len(recorded) != len(replayed) or not _AMOUNT_WORDS.isdisjoint(split_words(recorded)):
        return False
    for pattern in _GENERATED_SUFFIX_PATTERNS:
        old, new = pattern.fullmatch(recorded), pattern.fullmatch(replayed)
        if old and new and old[1] == new[1] and _has_letter_and_digit(old[2] + new[2]):
            return True
    return False


def _is_same_temporary_name(recorded: str, replayed: str) -> bool:
    """Return whether two temporary paths differ only in their root and their generated suffix."""
    recorded_name, replayed_name = recorded.rpartition("/")[2], replayed.rpartition("/")[2]
    if _is_test_directory(f"/{recorded_name}") and _is_test_directory(f"/{replayed_name}"):
        return recorded_name.rstrip(string.digits) == replayed_name.rstrip(string.digits)
    if "/pytest-of-" in recorded or "/pytest-of-" in replayed:
        old, new = (re.split(_PYTEST_ROOT, path)[-1].rstrip(string.digits) for path in (recorded, replayed))
        return old == new
    if recorded_name == replayed_name or (recorded_name.startswith("tmp.") and replayed_name.startswith("tmp.")):
        return True
    has_suffix = len(recorded_name) == len(replayed_name) >= _TEMPORARY_SUFFIX_LENGTH
    if has_suffix and recorded_name[:-_TEMPORARY_SUFFIX_LENGTH] == replayed_name[:-_TEMPORARY_SUFFIX_LENGTH]:
        return True
    if _is_uuid(recorded_name[-36:]) and _is_uuid(replayed_name[-36:]):
        return recorded_name[:-36] == replayed_name[:-36]
    return _classify_words(recorded_name, replayed_name) is not None


def _classify_times(recorded: str, replayed: str, clocks: tuple[RunClock, RunClock]) -> ValueKind | None:
    recorded_times, replayed_times = list(_parse_times(recorded)), list(_parse_times(replayed))
    if not recorded_times or not replayed_times or _get_time_format(recorded) != _get_time_format(replayed):
        return None
    if _is_current(recorded_times, clocks[0]) and _is_current(replayed_times, clocks[1]):
        return "clock"
    (recorded_start, length), (replayed_start, _) = recorded_times[0], replayed_times[0]
    shift = (replayed_start - clocks[1].request_time) - (recorded_start - clocks[0].request_time)
    run_length = max(clock.request_time - clock.start_time for clock in clocks)
    return "time" if not length and abs(shift) <= CLOCK_TOLERANCE_SECONDS + run_length else None


def _get_time_format(token: str) -> tuple[int, bool, bool]:
    """Return the properties of a timestamp that a rerun keeps: its unit if it is a number, its syntax and precision."""
    return len(token.partition(".")[0]) if _is_number(token) else 0, bool(_is_iso_time(token)), ":" in token


def _is_current(times: list[tuple[float, int]], clock: RunClock) -> bool:
    for start, length in times:
        tolerance = 0 if length else CLOCK_TOLERANCE_SECONDS
        if start <= clock.request_time + tolerance and clock.start_time - tolerance <= start + length:
            return True
    return False


def _parse_times(token: str) -> Iterator[tuple[float, int]]:
    """Yield the start and length in seconds of the time `token`: in UTC and in local time if it names no zone."""
    if _is_number(token):
        if epoch := parse_epoch(float(token)):
            yield epoch[0], 0
        return
    with suppress(ValueError):
        if _is_iso_time(token):
            is_date = len(token) == len("2000-01-01")
            parsed = datetime.fromisoformat(token)
        elif _is_written_time(token):
            is_date = ":" not in token
            parsed = _parse_written_time(token)
        else:
            return
        length = 86_400 if is_date else 0
        if not parsed.tzinfo:
            yield parsed.replace(tzinfo=UTC).timestamp(), length
        yield parsed.timestamp(), length


def _parse_written_time(token: str) -> datetime:
    """Parse a time such as `Friday, January 8, 2027 at 9:15 AM`."""
    month = next(index for index, name in enumerate(_MONTHS, 1) if name.title() in token)
    day, year, hour, minute, second = [*map(int, re.findall(r"\d+", token)), 0, 0, 0][:5]
    if token.endswith("M"):
        hour = hour % 12 + (12 if token.endswith("PM") else 0)
    return datetime(year, month, day, hour, minute, second)
