"""Read what the log events of coding agents have in common: their session, time and duration."""

from datetime import datetime
from typing import Any

from otel_agent_diff.dialects.attributes import coerce_float
from otel_agent_diff.messages.fields import coerce_string
from otel_agent_diff.observations import ErrorInfo, ModelInput, ModelOutput, ModelTurn, Observation, SessionEvent
from otel_agent_diff.telemetry import LogRecord, SpanMetadata, normalize_trace_id
from otel_agent_diff.values.placeholders import is_placeholder

TRUNCATION_MARKER = "[truncated]"  # `values.placeholders` recognizes it at the end of a text.


def derive_session_id(raw_id: Any) -> str:
    """Return a digest of the conversation id `raw_id` that is valid as a trace id, or "" if there is none."""
    text = coerce_string(raw_id)
    return normalize_trace_id(f"session {text}") if text else ""


def read_interval(record: LogRecord) -> SpanMetadata:
    """Return the metadata of the operation that ended at `record` and took its `duration_ms`."""
    metadata = record.metadata
    try:
        # The record may have only the time at which a collector observed it.
        end_time = round(datetime.fromisoformat(record.attributes["event.timestamp"]).timestamp() * 1e6) * 1000
    except (KeyError, TypeError, ValueError, OverflowError):
        end_time = metadata.end_time
    duration_ns = int((coerce_float(record.attributes.get("duration_ms")) or 0) * 1e6)
    return SpanMetadata(metadata.trace_id, metadata.span_id, "", max(end_time - duration_ns, 0), end_time)


def is_false(value: Any) -> bool:
    """Return whether `value` is False, which log events record as a string."""
    return value is False or value in ("false", "False")


def build_denial_error() -> ErrorInfo:
    """Build the error of a call that did not run because permission was denied."""
    return ErrorInfo("refused", "PermissionDenied", is_rejection=True)


def read_text(value: Any) -> str | None:
    """Return the message text `value`, or None if it is missing or redacted."""
    text = coerce_string(value)
    return text if text and not is_placeholder(text) else None


def build_prompt_event(metadata: SpanMetadata, session_id: str, value: Any) -> list[Observation]:
    text = read_text(value)
    turn = ModelTurn(metadata, input=ModelInput(user_message=text) if text else None)
    return [SessionEvent("prompt", session_id, turn=turn)]


def build_reply_event(metadata: SpanMetadata, session_id: str, value: Any, is_truncated: bool) -> list[Observation]:
    text = read_text(value)
    turn = ModelTurn(metadata, output=ModelOutput(text=text, is_truncated=is_truncated))
    return [SessionEvent("reply", session_id, turn=turn)] if text else []
