"""Decide whether and when to retry a request."""

import time
from collections.abc import Mapping
from datetime import UTC
from email.utils import parsedate_to_datetime
from random import SystemRandom

RETRYABLE_STATUSES = (429, 502, 503, 504)

_INITIAL_BACKOFF_SECONDS = 0.5
_MAX_BACKOFF_SECONDS = 30
_MAX_BACKOFF_EXPONENT = 16
_random = SystemRandom()  # Unaffected by fork, and leaves the application's seeded generator unchanged.


def compute_retry_delay(failure_count: int, retry_after_seconds: float) -> float:
    """Return the seconds to wait after `failure_count` consecutive failures: at least `retry_after_seconds`."""
    exponent = min(failure_count - 1, _MAX_BACKOFF_EXPONENT)
    backoff_seconds: float = min(_INITIAL_BACKOFF_SECONDS * 2**exponent, _MAX_BACKOFF_SECONDS)
    jitter_seconds = _random.uniform(0, backoff_seconds / 2)
    return max(retry_after_seconds, backoff_seconds / 2) + jitter_seconds


def read_retry_delay(headers: Mapping[str, str]) -> float:
    """Return the seconds that `Retry-After` requests, or 0 if it is absent or invalid."""
    text = headers.get("retry-after", "").strip()
    if text.isascii() and text.replace(".", "", 1).isdecimal():
        return float(text)
    # A date refers to the server's clock, which may differ from the local one.
    return (_parse_date(text) or 0) - (_parse_date(headers.get("date", "")) or time.time())


def _parse_date(text: str) -> float | None:
    try:
        date = parsedate_to_datetime(text)
        return date.replace(tzinfo=date.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        return None
