"""Remove what an instrumentation adds to the arguments of a call, whichever dialect recorded them."""

from typing import Any

from otel_agent_diff.messages.providers import APPROVAL_REQUEST
from otel_agent_diff.values.parsing import parse_value, serialize_value

_PARAMETER_PREFIX = "code.function.parameters."
_APPROVAL_ID_KEYS = ("approval_id", "approvalId")


def remove_argument_metadata(raw: Any, tool_name: str) -> str | None:
    """Return the arguments `raw` of `tool_name` without metadata, as JSON. Return None if they have none."""
    if type(raw) is str:
        has_parameter_keys = raw.startswith(_PARAMETER_PREFIX, 2)
    else:
        has_parameter_keys = type(raw) is dict and str(next(iter(raw), "")).startswith(_PARAMETER_PREFIX)
    if not has_parameter_keys and tool_name != APPROVAL_REQUEST:
        return None
    fields, is_truncated = parse_value(raw)
    if type(fields) is not dict:
        return None
    if has_parameter_keys:  # google-genai writes `<name>.type` and `<name>.value` for each parameter.
        fields = {
            key.removeprefix(_PARAMETER_PREFIX).removesuffix(".value"): value
            for key, value in fields.items()
            if not (key.endswith(".type") and key.removesuffix("type") + "value" in fields)
        }
    else:  # The Vercel AI SDK generates an id for each approval.
        fields = {key: value for key, value in fields.items() if key not in _APPROVAL_ID_KEYS}
    # The last value of a truncated text is a prefix, so such a text keeps its keys and stays truncated.
    return None if is_truncated else serialize_value(fields)
