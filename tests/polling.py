"""Wait for another thread or process."""

import time

TIMEOUT_SECONDS = 30


def wait_until(condition, *, description, timeout_seconds=TIMEOUT_SECONDS):
    """Poll `condition` and return its first true result. Fail with `description` after `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out after {timeout_seconds} s waiting until {description}"
        time.sleep(0.02)
    return result
