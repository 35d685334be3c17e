"""Export the functions that work on any protocol. `wire_formats` maps each protocol to its module."""

from otel_agent_diff.protocols.conversations import (
    classify_message,
    classify_parameter,
    list_call_ids,
    list_tool_names,
    parse_conversation,
    parse_message,
)
from otel_agent_diff.protocols.endpoints import detect_protocol, is_provider_endpoint
from otel_agent_diff.protocols.replies import (
    build_error_response,
    is_final_event,
    parse_reply,
    parse_response_output,
    read_document,
    render_reply,
)
from otel_agent_diff.protocols.requests import (
    build_request,
    get_messages_key,
    get_model_name,
    join_request,
    split_request,
)
from otel_agent_diff.protocols.rewriting import is_opaque_field, rewrite_response

__all__ = [
    "build_error_response",
    "build_request",
    "classify_message",
    "classify_parameter",
    "detect_protocol",
    "get_messages_key",
    "get_model_name",
    "is_final_event",
    "is_opaque_field",
    "is_provider_endpoint",
    "join_request",
    "list_call_ids",
    "list_tool_names",
    "parse_conversation",
    "parse_message",
    "parse_reply",
    "parse_response_output",
    "read_document",
    "render_reply",
    "rewrite_response",
    "split_request",
]
