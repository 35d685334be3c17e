"""Read numbers and errors from span attributes, which an instrumentation may have written with any type."""

__lazy_modules__ = ["otel_agent_diff.values.error_messages"]

from typing import Any

from otel_agent_diff.messages.fields import coerce_string
from otel_agent_diff.observations import ErrorInfo
from otel_agent_diff.telemetry import Span
from otel_agent_diff.values.error_messages import indicates_possible_effect, is_validation_error

# Frameworks raise these exception types to pause a run or to transfer control.
_INTERRUPT_TYPES = frozenset({"GraphInterrupt", "NodeInterrupt", "ParentCommand", "ApprovalRequired", "CallDeferred"})
_MAX_EXACT_INTEGER = 2**53


def coerce_float(value: Any) -> float | None:
    """Return `value` as a float, or None unless it is a number in the range [0, 2**53)."""
    if value is None:
        return None
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if 0 <= number < _MAX_EXACT_INTEGER else None


def coerce_int(value: Any) -> int | None:
    """Return `value` as an integer, or None unless it is a number in the range [0, 2**53)."""
    if value is None or (type(value) is int and 0 <= value < _MAX_EXACT_INTEGER):
        return value
    number = coerce_float(value)
    return None if number is None else int(number)


def get_span_error(span: Span) -> ErrorInfo | None:
    """Return the error of `span` if it has an error status or an `error.type`.

    An exception event alone is not an error, because the exception may have been handled.
    """
    declared_type = span.attributes.get("error.type")
    if not declared_type and not span.metadata.failed:
        return None
    exceptions = [event.attributes for event in span.events if event.name == "exception"]
    exception_types = [exception.get("exception.type") for exception in exceptions]
    candidates = map(coerce_string, (declared_type, *reversed(exception_types)))
    error_types = [error_type for error_type in candidates if error_type and error_type != "_OTHER"]
    if any(error_type.rpartition(".")[2] in _INTERRUPT_TYPES for error_type in error_types):
        return ErrorInfo("interrupted")
    # Earlier exceptions may have been handled.
    status_message = coerce_string(span.status_message) or ""
    exception_message = (coerce_string(exceptions[-1].get("exception.message")) if exceptions else None) or ""
    message = "\n".join(filter(None, (status_message, exception_message)))
    may_have_run = indicates_possible_effect(message)
    return ErrorInfo(
        "refused" if declared_type == "tool_error" and not may_have_run else "raised",
        error_type=error_types[0] if error_types else None,
        is_status_only=not (declared_type or exception_types or may_have_run),
        is_rejection=is_validation_error(error_types[0] if error_types else "", message),
        # An SDK repeats the exception in the status, after its type.
        message=(exception_message if exception_message and exception_message in status_message else message) or None,
    )
