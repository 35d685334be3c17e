"""Convert requests to their recorded form, in which equal messages and parameters share one object."""

from hashlib import sha256
from typing import Any

from otel_agent_diff.protocols.model import Request
from otel_agent_diff.protocols.registry import split_request
from otel_agent_diff.recordings.json_values import decode_json, hash_json
from otel_agent_diff.recordings.model import MessageNode, RecordedRequest


def build_message_node(message: Any, message_digest: str, parent: MessageNode | None) -> MessageNode:
    """Link `message`, whose `hash_json` is `message_digest`, to the messages before it."""
    chained_digests = (parent.digest if parent else "") + message_digest
    return MessageNode(message, parent, sha256(chained_digests.encode()).hexdigest())


class RequestInterner:
    """Decodes and hashes each distinct message once. It is not thread-safe."""

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}  # Messages and parameters, by `hash_json`.
        self._message_digests: dict[bytes, str] = {}  # By the undecoded message.
        self._nodes: dict[tuple[MessageNode | None, str], MessageNode] = {}

    def intern_request(self, request: Request) -> RecordedRequest:
        parameters, raw_messages = split_request(request)
        node = None
        for raw_message in raw_messages:
            node = self._intern_message(bytes(raw_message), node)
        if type(parameters) is dict:
            # Tool definitions repeat even if another parameter, such as `previous_response_id`, does not.
            parameters = {name: self._intern_value(value) for name, value in parameters.items()}
        return RecordedRequest(
            channel=request.channel,
            endpoint=request.endpoint,
            protocol=request.protocol,
            parameters=self._intern_value(parameters),
            last_message=node,
            task_path=request.task_path,
        )

    def _intern_value(self, value: Any) -> Any:
        return self._values.setdefault(hash_json(value), value)

    def _intern_message(self, data: bytes, parent: MessageNode | None) -> MessageNode:
        if (digest := self._message_digests.get(data)) is None:
            try:
                message = decode_json(data)
            except (ValueError, RecursionError):  # Splitting a request does not validate its messages.
                message = data.decode(errors="backslashreplace")
            digest = self._message_digests[data] = hash_json(message)
            self._values.setdefault(digest, message)
        if (node := self._nodes.get((parent, digest))) is None:
            node = self._nodes[parent, digest] = build_message_node(self._values[digest], digest, parent)
        return node
