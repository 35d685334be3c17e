"""Define requests and responses as they cross the boundary of an agent, independently of the transport."""

from typing import Any, Literal

import msgspec

# "function" is a call of a `@replayable` function, and "mcp" a JSON-RPC request to an MCP server.
type Channel = Literal["http", "function", "mcp"]
type ProtocolName = Literal["chat", "responses", "anthropic", "gemini"]
type Role = Literal["system", "user", "assistant", "tool"]
type JsonPath = tuple[str | int, ...]
type RequestPart = Literal[
    "prompt", "user_message", "tool_definition", "tool_result", "history", "arguments", "parameters"
]


class Request(msgspec.Struct, frozen=True, kw_only=True):
    """One request of an agent. It holds no header, and `endpoint` holds no credential."""

    channel: Channel = "http"
    # For "http", the result of `format_endpoint`. Otherwise the function's name, or the MCP server's name and method.
    endpoint: str
    protocol: ProtocolName | None = None  # None for anything but a model request.
    body: bytes  # Without content encoding. For "function" and "mcp", the arguments as a JSON object.
    task_path: str = ""  # Identifies the calling task, to tell identical concurrent requests apart.


class Response(msgspec.Struct, frozen=True, kw_only=True):
    """One response. A stream, over HTTP or a WebSocket, is the bytes of its server-sent events."""

    status: int = 200
    content_type: str = "application/json"
    # Without content encoding. For "function" and "mcp", a JSON object with `result` or `error`.
    body: bytes = b""
    is_aborted: bool = False  # The connection failed after `body`, or before any response if `status` is 0.


class ToolCall(msgspec.Struct, frozen=True):
    call_id: str | None
    name: str
    arguments: Any


class Reply(msgspec.Struct, frozen=True, kw_only=True):
    """What a model response says, in any protocol."""

    text: str | None = None
    tool_calls: list[ToolCall] = []
    finish_reason: str | None = None  # As the GenAI conventions name it.
    model: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None


class Message(msgspec.Struct, frozen=True, kw_only=True):
    """What a message of a request says, in any protocol. Each tool result is a message of its own."""

    role: Role
    text: str = ""
    tool_calls: list[ToolCall] = []
    has_media: bool = False  # It also holds content that is not text, such as an image.
    call_id: str | None = None
    tool_name: str | None = None
    result: Any = None  # A tool's result: its text, or the JSON value if it is not only text.
