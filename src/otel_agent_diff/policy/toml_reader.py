"""Read the TOML of a policy, and refuse what would make `tomllib` or a later stage slow or fail."""

import json
import re
from typing import Any

from otel_agent_diff.errors import InputError

MAX_POLICY_BYTES = 2**20
MAX_KEY_PARTS = 100
MAX_INTEGER_DIGITS = 1000
MAX_WILDCARDS = 1000

# `tomllib` takes quadratic time in the number of parts.
_LONG_KEY_PATTERN = rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{MAX_KEY_PARTS}}}"""


def read_toml_text(path: str) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_POLICY_BYTES + 1)
        if len(data) > MAX_POLICY_BYTES:
            raise InputError(
                f"{path} exceeds the limit of {MAX_POLICY_BYTES >> 20} MiB for a policy.",
                "check that it is the policy file",
            )
        return data.decode(json.detect_encoding(data))  # PowerShell's `>` writes UTF-16.
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.", "check the path") from None
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text.", "save it as UTF-8") from None


def parse_toml(text: str, path: str) -> dict[str, Any]:
    import tomllib  # Slow to import, and Python 3.13 ignores `__lazy_modules__`.

    if re.search(_LONG_KEY_PATTERN, text):
        raise InputError(f"{path} has a key of more than {MAX_KEY_PARTS} parts, which is the limit.", "shorten the key")
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise InputError(f"{path} is nested too deeply.", "nest arrays and tables at most 100 levels deep") from None
    except ValueError as error:
        raise InputError(f"{path} is not TOML: {error}.", "docs/reference/policies.md has examples") from None


def check_value_limits(table: Any, path: str) -> None:
    """Raise `InputError` if `table` has an integer that cannot be formatted, or a pattern that compiles slowly."""
    entries = [("", table)]
    for key, value in entries:
        if isinstance(value, dict):
            entries += [(name, item) for name, member in value.items() for item in (name, member)]
        elif isinstance(value, list):
            entries += [(key, item) for item in value]
        elif isinstance(value, int) and abs(value) >= 10**MAX_INTEGER_DIGITS:
            problem = (
                f"{path}: {key!r:.80} has an integer of more than {MAX_INTEGER_DIGITS:,} digits, which is the limit."
            )
            raise InputError(problem, "use a smaller number, or a string")
        elif isinstance(value, str) and sum(map(value.count, "*?[")) > MAX_WILDCARDS:
            problem = f"{path}: {key!r:.80} has more than {MAX_WILDCARDS:,} of the characters *?[, which is the limit."
            raise InputError(problem, "use a shorter pattern")
