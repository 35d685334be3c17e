"""Define what a protocol's module provides, and map each protocol to its module."""

from collections.abc import Iterator
from typing import Protocol

from otel_agent_diff.protocols import anthropic, chat, gemini, responses
from otel_agent_diff.protocols.documents import Fragment, JsonObject
from otel_agent_diff.protocols.model import Message, ProtocolName, Reply


class WireFormat(Protocol):
    """One protocol. No function raises on a document of an unexpected shape, or changes its arguments."""

    MESSAGES_KEY: str
    PROMPT_KEYS: tuple[str, ...]  # The parameters that hold the system prompt.
    TOOL_KEYS: tuple[str, ...]  # The parameters that hold tool definitions.

    def parse_message(self, message: JsonObject, /) -> list[Message]:
        """Return the tool results in `message`, and then its other content. The list is never empty."""

    def iter_fragments(self, events: list[JsonObject], /) -> Iterator[Fragment]:
        """Yield each field of `events` that is a fragment if it holds a string, in the order of concatenation."""

    def parse_document(self, document: JsonObject, /) -> Reply | None: ...

    def merge_events(self, events: list[JsonObject], /) -> JsonObject:
        """Return the document that `events` stream, with a failure as its finish reason if they are truncated."""

    def render_document(self, reply: Reply, response_id: str, /) -> JsonObject: ...

    def render_events(self, document: JsonObject, /) -> list[JsonObject]:
        """Return the events that stream `document`, which is a result of `render_document`."""


WIRE_FORMATS: dict[ProtocolName, WireFormat] = {
    "chat": chat,
    "responses": responses,
    "anthropic": anthropic,
    "gemini": gemini,
}
