"""Read fields that an instrumentation may have written under several keys, or with an unexpected type."""

from collections.abc import Mapping
from typing import Any, TypeGuard


def get_first_attribute(attributes: Mapping[str, Any], *keys: str) -> Any:
    """Return the value of the first of `keys` that is set in `attributes`, or None."""
    for key in keys:
        if (value := attributes.get(key)) is not None:
            return value
    return None


def coerce_string(value: Any) -> str | None:
    """Return `value` as a string if it is a non-empty string or an integer, and None otherwise."""
    if type(value) is str:
        return value or None
    return str(value) if type(value) is int else None


def is_sequence(value: Any) -> bool:
    """Return whether `value` is an array. Structured attributes use several sequence types."""
    match value:  # A pattern is several times faster than `isinstance` with an abstract class, and excludes strings.
        case [*_]:
            return True
    return False


def is_mapping(value: Any) -> TypeGuard[Mapping[str, Any]]:
    """Return whether `value` is an object. Structured attributes use several mapping types."""
    match value:
        case {}:
            return True
    return False
