"""Detect the dynamic values in text: ids, timestamps, temporary paths and durations.

A dynamic value may differ between equivalent runs. Detection alone ignores nothing: `compare` decides whether
there is evidence that a difference is noise.
"""

import re
from datetime import UTC, datetime
from functools import cache, partial
from itertools import pairwise

from otel_agent_diff.values.placeholders import contains_placeholder
from otel_agent_diff.values.schema_words import SCHEMA_WORDS
from otel_agent_diff.values.tokens import RANDOM_CLASS, TEMP_CLASS, TEMP_LIKE_CLASS, TIME_CLASS, UNKNOWN_CLASS
from otel_agent_diff.values.yielding import replace_in_lines

CURRENT_TIME_TOLERANCE_SECONDS = 60
MASK = "\0"
MIN_EPOCH = 1e9

# Seconds since the epoch, the duration in seconds (nonzero for a date), and the token class if it is the current time.
TimestampValue = tuple[float, int, str]
# The token class, the matched text, and its value if it is a timestamp.
DynamicMatch = tuple[str, str, TimestampValue | None]

# By digit count: units per second, and the token class for the current time in that unit.
_EPOCH_UNITS = {10: (1, "now-s"), 13: (10**3, "now-ms"), 16: (10**6, "now-us"), 19: (10**9, "now-ns")}
_SECONDS_PER_DAY = 86_400

# A match includes the separator before the value, because the regex engine can skip ahead to one.
_ID_OR_TIMESTAMP = re.compile(
    r"[\W_](?=[\w-]{8})(?:"
    r"(?P<uuid>[\da-f]{8}-[\da-f]{4}-[\da-f]{4}-[\da-f]{4}-[\da-f]{12})"
    r"|(?P<compact_timestamp>20\d\d(?:[01]\d[0-3]\d(?:[T_-]?\d{6}(?:[._]?\d{3}){0,2}|[T_-]\d{4})?"
    r"|-\d\d-\d\d[T_-]\d\d-?\d\d-?\d\d(?:-\d{3})?)Z?)"
    r"|(?P<iso_timestamp>\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?(?:Z|[+-]\d\d:?\d\d)?)?)"
    r"|(?P<epoch>(?<!\.)[12]\d{9}(?:\d{3}){0,3}(?:\.\d+)?)"
    r"|(?P<long_id>[^\W_]{16,128}+)"
    r"|(?:[a-z]{1,12}+-|(?:[a-z]{1,12}+_){1,2})(?![\da-f]{16}|[\dA-Z]{26}\b|[\da-f]{8}-[\da-f]{4}-|20\d{6}T\d{4})"
    r"(?=[a-z]*+\d)(?=\d*+[a-z])(?P<id_after_prefix>[^\W_]{8,128}+)"
    r")(?![^\W_])",
    re.ASCII | re.IGNORECASE,
)
_has_digit = re.compile(r"[0-9]").search
_may_contain_duration = re.compile(r"\d ?(?:[mnuµ]|milli)?s").search

# The remaining patterns are rarely needed, so they are compiled on first use.
_compile_pattern = cache(re.compile)
_CHARACTER_RUN_PATTERN = r"\d+|[A-Z]+[a-z]*|[a-z]+"
# The lookbehind follows the first digit, so that the regex engine can skip ahead to digits.
_DURATION_PATTERN = (
    r"\d(?<![\w.]\d)\d*+(?:m ?\d++)?(?:\.\d+)? ?(?:[mnuµ]?s|secs?|(?:milli)?seconds?)\b(?: \(\d+:\d\d:\d\d\))?"
)
# The directories that `tempfile`, `mktemp` and pytest create.
_TEMPORARY_PATH_PATTERN = (
    r"(?:(?:/private)?(?:/var)?/tmp|/_temp|(?:/private)?/var/folders/[^/\s]+/[^/\s]+/T|[A-Z]:\\[^:\n]{0,80}?\\Temp)[/\\]"
    r"(?:(?P<parents>(?:[A-Za-z]{1,40}[/\\]){0,2}?)"
    r"(?:pytest-of-[^/\\\s]+[/\\]pytest-\d+(?:[/\\]popen-gw\d+)?(?![\w-])"
    r"|tmp(?P<name>[a-z\d_]{8}|\.[A-Za-z\d]{6,10})(?![A-Za-z\d]))"
    r"|(?P<prefix>[A-Za-z_.-]{0,40}?[_.-])(?P<suffix>[a-z\d_]{8}|[A-Za-z\d]{6,10})(?![\w-]))"
)
_OBJECT_ADDRESS_PATTERN = r" object at 0x[0-9a-fA-F]+>"  # From Python's default repr.

# For each letter, the letters that follow it in at least 1 of 5,000 bigrams in English words and CPython's source.
_COMMON_BIGRAMS = {
    entry[0]: entry[2:]
    for entry in (  # noqa: SIM905
        "a:bcdefgiklmnprstuvwxyz b:abcdeijlorstuy c:acdehiklorstuy d:abcdefgilnorstuy e:abcdefghiklmnopqrstuvwxy "
        "f:aefilorstuy g:aeghilmnorsuy h:aeilmorstuy i:abcdefgklmnoprstvxz j:aeou k:aeilnsw l:acdefiklmnopstuvy "
        "m:abeilmopstu n:abcdefghiklmnoprstuvy o:abcdefgiklmnoprstuvwxy p:adehiloprstuy q:u r:abcdefgiklmnoprstuvwy "
        "s:acdefhiklmnopqstuwy t:abcdefhilmnoprstuwy u:abcdefgilmnoprst v:aeio w:adehilnors x:aceipt y:aceilmnopst "
        "z:aeiz"
    ).split()
}
# Parts of deliberate names that look random: fiscal periods, versions, platforms and file formats.
_ABBREVIATION_PATTERN = (
    r"(?:19|20)\d\d|[fc]y\d\d(?:\d\d)?|q[1-4]|h[12]|(?<![a-z])(?:v|wk?|rc)\d+|py[23]\d*|x86|x64|k8s|ec2|e2e|i18n|utf8"
    r"|(?<![a-z\d])s3|sql|xml|html|json|csv|pdf|jpg|png|xlsx?|txt|http|tmp|cfg|pkg|aws|gcp|gpt\d|rds|gcs|grpc|ipv[46]"
)
# Sequences that are rare in deliberate names. Each match adds 1 to the randomness score.
_RANDOMNESS_PATTERNS = (
    r"\d(?=[a-z])",
    r"[a-z]\d+(?=[a-z])",  # Digits between letters count twice.
    r"[b-df-hj-np-tv-xz]{5}|^[^aeiouy.]*$",
    r"^_|_$|__|_[a-z](?![a-z])|^[a-z](?![a-z])",
)
_IRREGULAR_CAPITAL_PATTERN = r"(?:^|\d)[a-z](?=[A-Z])|[a-z](?=[A-Z](?![a-z]{2}))|[A-Z]{2}(?=[a-z])"
_CAMEL_CASE_BOUNDARY_PATTERN = r"(?<=[a-z]{2})(?=[A-Z][a-z]{2})"
_LEADING_OR_TRAILING_WORD_PATTERN = r"(?=(^[a-z]{4,5}|[a-z]{4,5}$))"
_MAX_ACCIDENTAL_WORD_LENGTH = 3  # Random letters often form a word of this length.
_MIN_RANDOMNESS_SCORE = 3
_DIRECTORY_WORDS = frozenset(
    {"backup", "dump", "cache", "build", "logs", "prod", "stage", "test", "conf", "sync", "work"}
)


def mask_dynamic_values(text: str) -> tuple[str, list[DynamicMatch]]:
    """Return `text` with its ids, timestamps and temporary paths masked, and a match for each of them."""
    matches: list[DynamicMatch] = []
    if contains_placeholder(text):
        matches.append((UNKNOWN_CLASS, "", None))
    if "/tmp/" in text or "/_temp/" in text or "/var/folders/" in text or "\\Temp\\" in text:
        text = replace_in_lines(
            partial(_compile_pattern(_TEMPORARY_PATH_PATTERN).sub, partial(_mask_temporary_path, matches)), text
        )
    if len(text) >= 8 and _has_digit(text):
        if " object at 0x" in text:
            text = _compile_pattern(_OBJECT_ADDRESS_PATTERN).sub(" object>", text)
        text = replace_in_lines(partial(_ID_OR_TIMESTAMP.sub, partial(_mask_id_or_timestamp, matches)), " " + text)[1:]
    return text, matches


def mask_durations(text: str) -> str:
    return replace_in_lines(_mask_durations_at_once, text)


def _mask_durations_at_once(text: str) -> str:
    return _compile_pattern(_DURATION_PATTERN).sub(MASK + "d", text) if _may_contain_duration(text) else text


def replace_directory(text: str, directory: str, replacement: str) -> str:
    """Replace `directory` in `text`, except where it is part of another path (`/app` in `/apple` or `/srv/app`)."""
    if directory not in text:
        return text
    return re.sub(rf"(?<![\w.-]){re.escape(directory)}(?![\w-]|\.\w)", replacement, text)


def parse_epoch(number: float) -> TimestampValue | None:
    """Interpret `number` as Unix time in s, ms, µs or ns. Return None unless it falls between 2001 and 2065."""
    if not MIN_EPOCH <= number < 3e18:
        return None
    units_per_second, token_class = _EPOCH_UNITS.get(len(str(int(number))), (0, ""))
    return (number / units_per_second, 0, token_class) if number < 3e9 * units_per_second else None


def get_current_time_class(timestamp: TimestampValue, start_ns: int, end_ns: int) -> str:
    """Return the token class of `timestamp` if it is close to the interval from `start_ns` to `end_ns`, else ""."""
    seconds, duration, token_class = timestamp
    tolerance = 0 if duration else CURRENT_TIME_TOLERANCE_SECONDS
    is_current = seconds <= end_ns / 1e9 + tolerance and start_ns / 1e9 - tolerance <= seconds + duration
    return token_class if is_current else ""


def _mask_id_or_timestamp(matches: list[DynamicMatch], match: re.Match[str]) -> str:
    if (dynamic_match := _classify_match(match)) is None:
        return match[0]
    matches.append(dynamic_match)
    return match[0][0] + MASK


def _classify_match(match: re.Match[str]) -> DynamicMatch | None:
    text = match[0][1:]
    match match.lastgroup:
        case "uuid":
            return RANDOM_CLASS, text, None
        case "iso_timestamp":
            return TIME_CLASS, text, _parse_iso_timestamp(text)
        case "compact_timestamp":
            return (TIME_CLASS, text, timestamp) if (timestamp := _parse_compact_timestamp(text)) else None
        case "epoch":
            return TIME_CLASS, text, parse_epoch(float(text))
        case group:
            body = match[group or 0]
            has_letters_and_digits = not body.isdigit() and not body.isalpha()
            is_ulid = len(body) == 26 and body.isupper() and body[0] == "0"
            is_hex = not body.strip("0123456789abcdefABCDEF")
            is_random = has_letters_and_digits and (is_hex or is_ulid or _has_short_character_runs(body))
            return (RANDOM_CLASS, text, None) if is_random else None


def _has_short_character_runs(text: str) -> bool:
    """Return whether `text` alternates between digits and letter cases more often than `getUserById2` does."""
    run_count = len(_compile_pattern(_CHARACTER_RUN_PATTERN).findall(text))
    return run_count >= 4 and len(text) / run_count <= 3.5


def _parse_compact_timestamp(text: str) -> TimestampValue | None:
    """Parse a timestamp in a form that file names use, such as `20270106_064756`."""
    digits = "".join(filter(str.isdigit, text))
    date = f"{digits[:4]}-{digits[4:6]}-{digits[6:8]}"
    return _parse_iso_timestamp(f"{date}T{digits[8:14]}" if digits[8:] else date)


def _parse_iso_timestamp(text: str) -> TimestampValue | None:
    try:
        parsed = datetime.fromisoformat(text)
    except ValueError:
        return None
    seconds = (parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)).timestamp()
    return (seconds, _SECONDS_PER_DAY, "today") if len(text) == len("2000-01-01") else (seconds, 0, "now")


def _mask_temporary_path(matches: list[DynamicMatch], match: re.Match[str]) -> str:
    token_class = _classify_temporary_suffix(match["suffix"]) if match["suffix"] else TEMP_CLASS
    if token_class is None or (match["name"] and _is_deliberate_name(match["name"].removeprefix("."))):
        return match[0]
    if token_class == TEMP_CLASS and _may_be_deliberate_name(
        match["suffix"] or match["name"] or "", bool(match["suffix"])
    ):
        token_class = TEMP_LIKE_CLASS
    matches.append((token_class, match[0], None))
    return f"{MASK}t{match['parents'] or match['prefix'] or ''}"


def _classify_temporary_suffix(suffix: str) -> str | None:
    """Return the token class of a path that ends in a custom prefix and `suffix`, or None if `suffix` is deliberate.

    `tempfile` generates eight lowercase characters; `mktemp` generates letters of both cases.
    """
    is_hash = not suffix.strip("0123456789abcdef")  # A hash identifies something, such as a commit.
    if suffix.isupper() or is_hash or (suffix.islower() and len(suffix) != 8):
        return None
    score = _score_randomness(suffix)
    return TEMP_CLASS if score >= _MIN_RANDOMNESS_SCORE else TEMP_LIKE_CLASS if score > 0 else None


def _may_be_deliberate_name(name: str, has_custom_prefix: bool) -> bool:
    """Return whether `name` may be abbreviated words, as `pgbackup` is, although its letter pairs are rare."""
    if has_custom_prefix and name.isalpha() and name.islower():
        return True
    text = name.lower()
    substrings = (text[start:end] for start in range(len(text)) for end in range(start + 4, len(text) + 1))
    return any(word in SCHEMA_WORDS or word in _DIRECTORY_WORDS for word in substrings)


def _is_deliberate_name(name: str) -> bool:
    """Return whether `name`, which follows the default prefix `tmp`, is a word or a number, as in `tmpdatabase`."""
    if re.fullmatch(r"_[a-z]{7}|_[a-z]{4,6}_?\d+", name):
        return _score_randomness(name[1:]) < _MIN_RANDOMNESS_SCORE - 1
    return bool(re.fullmatch(r"[a-z]+|[\d_]+", name)) and not count_rare_bigrams(name)


def _score_randomness(name: str) -> int:
    normalized_name = re.sub(_ABBREVIATION_PATTERN, ".", re.sub(_CAMEL_CASE_BOUNDARY_PATTERN, ".", name).lower())
    score = sum(len(re.findall(pattern, normalized_name)) for pattern in _RANDOMNESS_PATTERNS)
    score += count_rare_bigrams(normalized_name) + len(re.findall(_IRREGULAR_CAPITAL_PATTERN, name))
    # A pronounceable word lowers the score: `t3xlarge`, `euw1prod`.
    words = filter(is_pronounceable, re.findall(_LEADING_OR_TRAILING_WORD_PATTERN, name))
    return score - (max(map(len, words), default=_MAX_ACCIDENTAL_WORD_LENGTH) - _MAX_ACCIDENTAL_WORD_LENGTH)


def is_pronounceable(word: str) -> bool:
    return not count_rare_bigrams(word) and not set(word).isdisjoint("aeiou")


def count_rare_bigrams(name: str) -> int:
    return sum(
        first in _COMMON_BIGRAMS and second in _COMMON_BIGRAMS and second not in _COMMON_BIGRAMS[first]
        for first, second in pairwise(name)
    )
