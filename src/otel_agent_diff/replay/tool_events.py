"""Read and build the requests and results of function calls and MCP tool calls."""

from typing import Any

from otel_agent_diff.protocols.documents import format_value, get_string
from otel_agent_diff.protocols.model import Request
from otel_agent_diff.recordings.model import RecordedRequest

CLASS_NAMES_KEY = "$types"  # The member of a function's request that has the classes of its arguments.


def is_mcp_tool_call(request: Request | RecordedRequest) -> bool:
    return request.channel == "mcp" and request.endpoint.endswith(" tools/call")


def build_mcp_result(value: Any) -> dict[str, Any]:
    """Return the MCP result of a tool that returns `value`, or `value` itself if it already is one."""
    blocks = value.get("content") if type(value) is dict else None
    if type(blocks) is list and all(get_string(block, "type") for block in blocks):
        return dict(value)
    structured_content = value if type(value) is dict else {"result": value}
    return {"content": [{"type": "text", "text": format_value(value)}], "structuredContent": structured_content}
