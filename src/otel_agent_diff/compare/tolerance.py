"""Compare two numbers under a `tolerance` of the policy."""

from typing import Any


def is_within_tolerance(baseline: Any, candidate: Any, tolerance: float | str) -> bool:
    """Return whether both values are numbers that differ by at most `tolerance`: an amount, or a percentage."""
    if not all(type(value) in (int, float) and abs(value) < 1e300 for value in (baseline, candidate)):
        return False
    limit = abs(baseline) * float(tolerance[:-1]) / 100 if isinstance(tolerance, str) else tolerance
    # Allow for rounding error: 0.31 - 0.30 is slightly greater than 0.01.
    return bool(abs(baseline - candidate) <= limit * (1 + 1e-9))
