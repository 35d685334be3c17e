"""Convert the many spellings of a number, a date or a time of day to one normal form."""

import re
from functools import cache, partial

type _Spellings = list[tuple[str, str]]  # The normal form and the text of each value.

_compile_pattern = cache(re.compile)
_CURRENCY_CODES = "USD|EUR|GBP|JPY|CNY|INR|CAD|AUD|CHF"
_NUMBER_PATTERN = (
    rf"(?P<sign>[-\u2212])?(?P<currency>[$€£¥₹]|{_CURRENCY_CODES})?(?P<inner_sign>-)?(?:"
    r"(?P<integer>[1-9]\d{0,2}(?:(?:,\d{2,3})*,\d{3}|(?:'\d{3})+)|\d*+)(?:\.(?P<fraction>\d++))?"
    r"|(?P<european_integer>\d{1,3}(?:\.\d{3})+|\d++),(?P<european_fraction>\d\d?))"
    r"(?:(?P<scale>thousand|[mb]illion|k|(?(currency)(?:[KMBm]|bn)|bn))"
    rf"|{_CURRENCY_CODES}|(?i:[kmgt]i?b|[kmg]bps|usd|eur)|st|nd|rd|th|x|[kmc]?[gml]|lbs?|oz|ft|mi|m?s|secs?|mins?|h|hrs?|d)?"
)
_SCALE_EXPONENTS = {"t": 3, "k": 3, "m": 6, "b": 9}
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH_PATTERN = (
    r"Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?|Sep(?:t|tember)?|Oct(?:ober)?"
    r"|Nov(?:ember)?|Dec(?:ember)?"
)
_ORDINAL = r"(?:st|nd|rd|th)?\b(?![.,:]\d)"
_YEAR = r"(?:,? (?P<year>(?:19|20)\d\d)\b)?"
_DAY = r"(?P<day>3[01]|[0-2]?\d)"
# In these patterns a lookbehind follows the first digit, so that the regex engine can skip ahead to digits.
_DAY_FIRST_PATTERN = rf"(?P<day>\d(?<![\w.,:$#-]\d)\d?){_ORDINAL} (?:of )?(?P<month>{_MONTH_PATTERN})\b{_YEAR}"
_MONTH_FIRST_PATTERN = rf"(?P<month>{_MONTH_PATTERN})\.? {_DAY}{_ORDINAL}{_YEAR}"
_DAY_RANGE_PATTERN = rf"((?:{_MONTH_PATTERN})\.? )(\d\d?)(?:st|nd|rd|th)?[-\u2013](?={_DAY}{_ORDINAL})"
_ISO_DATE_PATTERN = r"(?P<year>\d{4})-(?P<month>\d\d)-(?P<day>\d\d)\b"
_CLOCK_PATTERN = (
    r"(?P<hour>\d(?<![\w.,:$#/]\d)\d?)(?=:\d\d| ?[AaPp]\.?[Mm]\b)(?::(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d))?)?"
    r"(?: ?(?P<period>[AaPp])\.?[Mm])?\b(?!:\d)"
)


def normalize_number(text: str) -> str | None:
    """Return the number `text` without currency, unit, grouping and trailing zeros, or None if it is not a number."""
    if text.isdigit():
        return text
    match = _compile_pattern(_NUMBER_PATTERN).fullmatch(text)
    if not match or not (match["integer"] or match["fraction"] or match["european_integer"]):
        return None
    integer = "".join(filter(str.isdigit, match["integer"] or match["european_integer"] or ""))
    fraction = match["fraction"] or match["european_fraction"] or ""
    if match["scale"]:
        exponent = _SCALE_EXPONENTS[match["scale"][0].lower()]
        integer, fraction = integer + fraction[:exponent].ljust(exponent, "0"), fraction[exponent:]
    sign = "-" if match["sign"] or match["inner_sign"] else ""
    return f"{sign}{integer.lstrip('0') or 0}.{fraction.rstrip('0')}".removesuffix(".")


def split_times(text: str) -> tuple[str, _Spellings, _Spellings]:
    """Return `text` without its dates and times of day, the times and days in it, and its dates that have a year."""
    times: _Spellings = []
    dates: _Spellings = []
    patterns = [_MONTH_FIRST_PATTERN, _DAY_FIRST_PATTERN] if _compile_pattern(_MONTH_PATTERN).search(text) else []
    if patterns:
        text = _compile_pattern(_DAY_RANGE_PATTERN).sub(r"\1\2 to \1", text)  # "May 16-17" states two days.
    for pattern in [*patterns, _ISO_DATE_PATTERN] if "-" in text else patterns:
        text = _compile_pattern(pattern).sub(partial(_remove_date, times, dates), text)
    return _compile_pattern(_CLOCK_PATTERN).sub(partial(_remove_clock_time, times), text), times, dates


def format_day(month: int, day: int) -> str:
    return f"{month:02}-{day:02}"


def format_date(year: int, month: int, day: int) -> str:
    return f"{year:04}-{format_day(month, day)}"


def format_clock_time(hour: int, minute: int, second: int = 0) -> str:
    return f"{hour}:{minute:02}:{second:02}"


def _remove_date(times: _Spellings, dates: _Spellings, match: re.Match[str]) -> str:
    month = int(match["month"]) if match["month"].isdigit() else _MONTHS.index(match["month"][:3].lower()) + 1
    times.append((format_day(month, int(match["day"])), match[0]))
    if match["year"]:
        dates.append((format_date(int(match["year"]), month, int(match["day"])), match[0]))
    return " "


def _remove_clock_time(times: _Spellings, match: re.Match[str]) -> str:
    hour = int(match["hour"])
    if match["period"]:
        hour = hour % 12 + (12 if match["period"] in "Pp" else 0)
    times.append((format_clock_time(hour, int(match["minute"] or 0), int(match["second"] or 0)), match[0]))
    return " "
