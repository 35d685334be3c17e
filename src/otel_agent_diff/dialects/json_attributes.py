"""Read the producers that record the whole input and the whole output of a step as one JSON value each."""

from collections.abc import Callable
from typing import Any

from otel_agent_diff.dialects.attributes import get_span_error
from otel_agent_diff.messages.history import build_input
from otel_agent_diff.messages.providers import Message
from otel_agent_diff.observations import AgentInvocation, ModelInput, ModelTurn, ToolExecution
from otel_agent_diff.telemetry import Span
from otel_agent_diff.values.parsing import parse_value


def parse_object(raw: Any) -> tuple[dict[str, Any], bool]:
    """Return the object that `raw` encodes, or else an empty dict, and whether `raw` is truncated."""
    if raw is None:
        return {}, False
    data, is_truncated = parse_value(raw)
    return coerce_dict(data), is_truncated


def coerce_dict(value: Any) -> dict[str, Any]:
    """Return `value` if it is a dict, and otherwise an empty dict."""
    return value if type(value) is dict else {}


def list_objects(value: Any) -> list[dict[str, Any]]:
    """Return the items of `value` that are dicts, or no items if it is not a list."""
    return [item for item in value if type(item) is dict] if type(value) is list else []


def is_field_truncated(data: dict[str, Any], key: str, is_truncated: bool) -> bool:
    """Return whether the truncation of `data` may affect `key`. A field is complete if another one follows it."""
    return is_truncated and (key not in data or next(reversed(data)) == key)


def read_messages(
    request: dict[str, Any], is_truncated: bool, parse_message: Callable[[dict[str, Any]], Message]
) -> ModelInput | None:
    """Read the `messages` of `request`, or return None if it has none."""
    messages = list_objects(request.get("messages"))
    is_truncated = is_field_truncated(request, "messages", is_truncated)
    return build_input(messages, parse_message, is_truncated) if messages else None


def build_invocation(span: Span, name: str | None = None, is_workflow: bool = False) -> AgentInvocation:
    """Build the invocation of an agent or workflow whose content is recorded by its child spans."""
    return AgentInvocation(span.metadata, name, ModelTurn(span.metadata, error_info=get_span_error(span)), is_workflow)


def build_retrieval(span: Span, query: Any, documents: Any) -> ToolExecution:
    """Build the retrieval that returned `documents` for `query`."""
    return ToolExecution(
        span.metadata,
        kind="retrieval",
        name="retrieval",
        arguments=query,
        result=documents,
        error_info=get_span_error(span),
        read_only=True,
        is_inferred=True,
    )
