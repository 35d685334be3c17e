"""Define a recording in memory. Requests share their common messages, so its size is linear in the run's length."""

from __future__ import annotations

from typing import Any

import msgspec

from otel_agent_diff.protocols.model import Channel, ProtocolName, Response


class MessageNode(msgspec.Struct, frozen=True, eq=False):
    """One message of a conversation, linked to the messages before it."""

    message: Any
    parent: MessageNode | None
    digest: str  # The SHA-256 of the canonical JSON of `message`, chained to the digest of `parent`.


class RecordedRequest(msgspec.Struct, frozen=True, kw_only=True):
    """A `Request`, with its body split into `parameters` and messages."""

    channel: Channel = "http"
    endpoint: str
    protocol: ProtocolName | None = None
    # The JSON body without its messages, or a body that is not JSON as a string. Equal values share one object.
    parameters: Any
    last_message: MessageNode | None = None
    task_path: str = ""

    def list_messages(self) -> list[MessageNode]:
        nodes, node = [], self.last_message
        while node:
            nodes.append(node)
            node = node.parent
        return nodes[::-1]


class Event(msgspec.Struct, frozen=True, kw_only=True):
    request: RecordedRequest
    response: Response
    start_time: float  # Seconds since the epoch.
    end_time: float


class Recording(msgspec.Struct, kw_only=True):
    events: list[Event]  # In order of start time. Reports and options number them from 1.
    start_time: float
    case: str | None = None
    exit_status: int | None = None  # Set if a command was recorded.
    # Identifies the recorded values that differed between two replays, which a replay may therefore rename.
    # None if the recording is not calibrated. The strings belong to `replay.renaming`.
    calibration: list[str] | None = None
    source: str = "the recording"  # Names it in error messages, and is not stored.
