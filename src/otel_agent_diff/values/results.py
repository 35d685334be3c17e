"""Extract a tool result from its envelopes, and combine the failures that they state."""

__lazy_modules__ = ["otel_agent_diff.values.error_messages"]

from typing import Any

from otel_agent_diff.values.error_messages import indicates_possible_effect, is_validation_error
from otel_agent_diff.values.failures import FailureKind, detect_failure, has_other_data
from otel_agent_diff.values.parsing import parse_value
from otel_agent_diff.values.redaction import redact_quoted_fields

_NO_ENVELOPE = object()
_MAX_VALUE_ENVELOPE_DEPTH = 4
_MCP_RESULT_KEYS = frozenset(
    {"content", "structuredContent", "structured_content", "isError", "is_error", "_meta", "meta"}
)
_TEXT_BLOCK_KEYS = frozenset({"type", "text", "annotations", "_meta", "meta"})
_PAYLOAD_KEYS = ("data", "response", "body", "result", "output", "payload", "status", "ResponseMetadata")
_VALUE_ENVELOPE_KEYS = frozenset({"value", "parts"})


def unwrap_result(data: Any, depth: int = 0) -> tuple[Any, FailureKind | None]:
    """Return the tool result inside the envelopes of `data`, and the failure that the envelopes or the result state.

    The `{value, parts}` envelope of the GenAI conventions is searched for a failure but kept, as in card format 1.
    `depth` counts the enclosing envelopes of that kind.
    """
    outermost, has_error_flag = data, False
    while (payload := _get_envelope_payload(data)) is not _NO_ENVELOPE:
        has_error_flag = has_error_flag or (type(data) is dict and True in (data.get("isError"), data.get("is_error")))
        data = _parse_payload(payload)
    if type(data) is dict and "value" in data and data.keys() <= _VALUE_ENVELOPE_KEYS:
        is_too_deep = depth >= _MAX_VALUE_ENVELOPE_DEPTH
        failure = None if is_too_deep else unwrap_result(_parse_payload(data["value"]), depth + 1)[1]
    else:
        failure = detect_failure(data) or _detect_nested_failure(data, depth)
    if not has_error_flag or failure in ("exited", "failed"):
        return data, failure
    return data, "refused" if _is_plain_error(data, str(outermost)) else "failed"


def strip_value_envelope(fields: dict[str, str]) -> dict[str, str] | None:
    """Return the digested `fields` of a result as they would be without `{value, parts}`, or None if it has none."""
    if not next(reversed(fields), "").startswith("value"):  # The paths are sorted.
        return None
    stripped_fields = {}
    for path, field in fields.items():
        if path == "value" or path.startswith(("value.", "value[")):
            stripped_fields[path.removeprefix("value").removeprefix(".")] = field
        elif path.startswith("parts["):
            stripped_fields[f"${path}"] = field
        elif path != "parts":
            return None
    return stripped_fields


def _detect_nested_failure(data: Any, depth: int) -> FailureKind | None:
    """Return "ambiguous" if a payload in `data` states a failure. The result of a read may hold one as data."""
    payloads = []
    if type(data) is list and len(data) == 1:
        payloads = data
    elif type(data) is dict:
        payloads = [data[key] for key in _PAYLOAD_KEYS if key in data]
        if data.keys() <= {"data", "extensions"} and type(data.get("data")) is dict and len(data["data"]) == 1:
            payloads += data["data"].values()  # GraphQL nests the payload under the name of the mutation.
    for payload in payloads if depth < _MAX_VALUE_ENVELOPE_DEPTH else ():
        if type(payload) is str and payload.startswith("{"):
            payload = _parse_payload(payload)
        if type(payload) in (dict, list):
            failure = detect_failure(payload) or _detect_nested_failure(payload, depth + 1)
            if failure:
                return "declined" if failure == "declined" else "ambiguous"
    return None


def _parse_payload(payload: Any) -> Any:
    if type(payload) is not str:
        return payload
    parsed, is_truncated = parse_value(payload)
    return redact_quoted_fields(payload) if is_truncated else parsed


def _is_plain_error(data: Any, message: str) -> bool:
    """Return whether `data`, which its envelope flags as an error, shows no sign that the call took effect."""
    if type(data) is str and is_validation_error("", data):
        return True
    has_data = has_other_data(data) if type(data) is dict else type(data) is list and not all(map(_is_text_block, data))
    return not has_data and not indicates_possible_effect(message)


def _get_envelope_payload(data: Any) -> Any:
    """Return the value that the envelope `data` wraps, or `_NO_ENVELOPE`."""
    if type(data) is list:
        if len(data) == 1 and _is_text_block(data[0]):
            return data[0]["text"]
    elif type(data) is dict:
        if len(data) == 1 and "result" in data:
            return data["result"]
        if "content" in data:
            return _get_content_payload(data)
        if len(data) == 2 and "value" in data and data.get("type") in ("json", "text"):
            return data["value"]
    return _NO_ENVELOPE


def _get_content_payload(data: dict[str, Any]) -> Any:
    if data.get("type") == "value" and data.keys() <= {"type", "content", "is_error"}:
        return data["content"]
    if type(data["content"]) is list and data.keys() <= _MCP_RESULT_KEYS:
        return data.get("structuredContent") or data.get("structured_content") or data["content"]
    return _NO_ENVELOPE


def _is_text_block(block: Any) -> bool:
    return type(block) is dict and block.get("type") == "text" and "text" in block and block.keys() <= _TEXT_BLOCK_KEYS
