"""Read the spans of Model Context Protocol clients and servers."""

from otel_agent_diff.dialects import genai
from otel_agent_diff.messages.fields import coerce_string, get_first_attribute
from otel_agent_diff.observations import ErrorInfo, Observation
from otel_agent_diff.telemetry import Span
from otel_agent_diff.values.error_messages import is_validation_error

_CALL_METHOD = "tools/call"


def read_span(span: Span) -> list[Observation] | None:
    """Read a `tools/call` span as a tool execution. Other MCP methods are not steps."""
    attributes = span.attributes
    if attributes["mcp.method.name"] != _CALL_METHOD:
        return None if "gen_ai.operation.name" in attributes else []
    execution = genai.read_tool_execution(span)
    declared_name = coerce_string(get_first_attribute(attributes, "gen_ai.tool.name", "mcp.tool.name"))
    # The span is named `tools/call <tool>`, which the Python SDK's client prefixes with `MCP send`.
    execution.name = declared_name or span.name.partition(f"{_CALL_METHOD} ")[2] or execution.name
    execution.error_info = _refine_error(execution.error_info, span)
    return [execution]


def _refine_error(error_info: ErrorInfo | None, span: Span) -> ErrorInfo | None:
    """Distinguish a JSON-RPC error from an `isError` result, if `error_info` does not."""
    attributes = span.attributes
    is_unclassified = error_info is not None and not error_info.error_type and attributes.get("error.type") == "_OTHER"
    status_code = coerce_string(get_first_attribute(attributes, "rpc.response.status_code", "rpc.status_code")) or ""
    if status_code.startswith("-") and (is_unclassified or not error_info):  # JSON-RPC error codes are negative.
        is_rejection = is_validation_error(status_code, span.status_message)
        return ErrorInfo("raised", status_code, is_rejection=is_rejection, message=span.status_message or None)
    if is_unclassified and not span.status_message and not any(event.name == "exception" for event in span.events):
        return ErrorInfo("refused")
    return error_info
