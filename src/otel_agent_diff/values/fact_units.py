"""Extract the currencies and percent signs that accompany the numbers of a text."""

import re
from collections.abc import Iterator
from functools import cache

# By spelling, the normal forms. `$` does not say which dollar it is, so it agrees with both `USD` and `CAD`.
_UNITS = {
    **{code: ("$", code) for code in ("USD", "CAD", "AUD", "NZD", "SGD", "HKD", "MXN", "BRL")},
    **{code: ("¥", code) for code in ("JPY", "CNY")},
    **{code: (code,) for code in ("CHF", "SEK", "NOK", "DKK", "PLN", "CZK", "ZAR", "AED", "BTC")},
    **dict.fromkeys(("$", "dollar"), ("$",)),
    **dict.fromkeys(("€", "EUR", "euro"), ("€",)),
    **dict.fromkeys(("£", "GBP"), ("£",)),
    **dict.fromkeys(("¥", "yen", "yuan"), ("¥",)),
    **dict.fromkeys(("₹", "INR", "rupee"), ("₹",)),
    **dict.fromkeys(("₩", "KRW"), ("₩",)),
    **dict.fromkeys(("¢", "cent"), ("¢",)),
    **dict.fromkeys(("%", "percent"), ("%",)),
}


@cache
def _compile_unit_pattern() -> re.Pattern[str]:
    # Each alternative starts with a literal, so that the regex engine can skip ahead.
    return re.compile(rf"({'|'.join(map(re.escape, _UNITS))})s?(?![A-Za-z])")


def iter_units(text: str) -> Iterator[tuple[str, str]]:
    """Yield the normal form and the spelling of each unit in `text` that is next to a number."""
    for match in _compile_unit_pattern().finditer(text):
        before, after = text[max(match.start() - 2, 0) : match.start()], text[match.end() : match.end() + 2]
        follows_number = before.rstrip()[-1:].isdigit() and not after[:1].isdigit()  # `1%20` is URL encoding.
        precedes_number = after.lstrip(" -")[:1].isdigit() and not (match[1] == "%" or match[1].islower())
        if follows_number or precedes_number:
            yield from ((normal_form, match[0]) for normal_form in _UNITS[match[1]])
