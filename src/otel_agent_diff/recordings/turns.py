"""Read the model calls of a recording as turns in the format of the GenAI conventions.

A turn holds only the system prompt and the messages from the model's last reply onward, which is all that a card
uses, so the total size is linear in the length of the run.
"""

from typing import Any

import msgspec

from otel_agent_diff.messages.providers import Message, MessagePart, parse_message
from otel_agent_diff.protocols.documents import ensure_object, list_objects
from otel_agent_diff.protocols.model import ProtocolName, Reply, Request
from otel_agent_diff.protocols.registry import parse_conversation, parse_reply, read_document
from otel_agent_diff.recordings.expansion import MIN_MESSAGE_BYTES, ExpansionCounter
from otel_agent_diff.recordings.json_values import encode_json
from otel_agent_diff.recordings.model import Event, MessageNode
from otel_agent_diff.recordings.redaction import restore_credentials

_SYSTEM_ROLES = ("system", "developer")


class Turn(msgspec.Struct, eq=False):
    event: Event
    reply: Reply | None
    input_messages: list[Message]
    output_parts: list[MessagePart]
    is_first_turn: bool  # The request holds no reply of the model, and refers to none.

    @property
    def tool_calls(self) -> list[MessagePart]:
        return [part for part in self.output_parts if part.type == "tool_call"]

    @property
    def tool_results(self) -> list[MessagePart]:
        """The results that the request passes to the model."""
        return [part for message in self.input_messages for part in message.parts if part.type == "tool_call_response"]

    @property
    def error_type(self) -> str | None:
        response = self.event.response
        if response.status >= 400:
            return str(response.status)
        # A client may close a stream as soon as it has read the complete reply.
        is_complete = self.reply is not None and self.reply.finish_reason not in (None, "error")
        return "ConnectionError" if response.is_aborted and not is_complete else None


class TurnReader:
    """Reads the model calls of one recording, in order of start time."""

    def __init__(self, expansion: ExpansionCounter) -> None:
        self._expansion = expansion
        self._messages: dict[MessageNode, Message] = {}
        self._last_system_nodes: dict[MessageNode | None, MessageNode | None] = {None: None}
        self._turns_by_last_message: dict[MessageNode | None, Turn] = {}

    def read_turn(self, number: int, event: Event, protocol: ProtocolName) -> Turn:
        request = event.request
        parameters = ensure_object(request.parameters)
        new_messages, earlier_node = self._split_new_messages(request.last_message)
        has_reply = bool(new_messages) and new_messages[0].role == "assistant"
        parameter_messages = [
            Message(message.role, [MessagePart("text", message.text)])
            for message in parse_conversation(protocol, parameters, [])
        ]
        system_messages = self._list_system_messages(request.last_message)
        self._expansion.add_values(system_messages + new_messages, MIN_MESSAGE_BYTES)
        system_messages[:0] = [message for message in parameter_messages if message.role == "system"]
        new_messages += [message for message in parameter_messages if message.role != "system"]
        if parameters.get("previous_response_id") and not has_reply:  # The provider holds the history.
            new_messages.insert(0, Message("assistant", [MessagePart("text", "")]))
        # A reference's number is incidental. Without a request body, it resolves to the plain placeholder.
        empty_request = Request(endpoint=request.endpoint, protocol=protocol, body=b"")
        reply = parse_reply(protocol, restore_credentials(empty_request, event.response))
        turn = Turn(
            event,
            reply,
            input_messages=system_messages + new_messages,
            output_parts=_build_output_parts(number, event, protocol, reply) if reply else [],
            is_first_turn=not any(message.role == "assistant" for message in new_messages),
        )
        if has_reply and (previous_turn := self._turns_by_last_message.get(earlier_node)):
            _assign_call_ids(turn.tool_results, previous_turn.tool_calls)
        self._turns_by_last_message[request.last_message] = turn
        return turn

    def _parse_node(self, node: MessageNode) -> Message:
        if node not in self._messages:
            self._messages[node] = parse_message(node.message, default_role="user")
        return self._messages[node]

    def _split_new_messages(self, node: MessageNode | None) -> tuple[list[Message], MessageNode | None]:
        """Return the messages from the model's last reply to `node`, and the node before them."""
        messages: list[Message] = []
        last_system_node = self._find_last_system_node(node)
        while node and node is not last_system_node:
            message = self._parse_node(node)
            if message.role != "assistant" and messages and messages[-1].role == "assistant":
                break
            messages.append(message)
            node = node.parent
        return messages[::-1], node

    def _list_system_messages(self, last_node: MessageNode | None) -> list[Message]:
        messages, node = [], self._find_last_system_node(last_node)
        while node:
            messages.append(self._parse_node(node))
            node = node.parent
        return messages[::-1]

    def _find_last_system_node(self, node: MessageNode | None) -> MessageNode | None:
        """Return the last of the system messages with which the conversation of `node` starts."""
        unvisited_nodes = []
        while node and node not in self._last_system_nodes:
            unvisited_nodes.append(node)
            node = node.parent
        system_node = self._last_system_nodes[node]
        for node in reversed(unvisited_nodes):
            if node.parent is system_node and self._parse_node(node).role in _SYSTEM_ROLES:
                system_node = node
            self._last_system_nodes[node] = system_node
        return system_node


def encode_attribute(value: Any) -> str:
    return encode_json(msgspec.to_builtins(value)).decode()


def _build_output_parts(number: int, event: Event, protocol: ProtocolName, reply: Reply) -> list[MessagePart]:
    parts = [MessagePart("text", reply.text)] if reply.text else []
    parts += [
        MessagePart("tool_call", id=call.call_id or f"{number}.{index}", name=call.name, arguments=call.arguments)
        for index, call in enumerate(reply.tool_calls)
    ]
    call_ids = {part.id for part in parts if part.id}
    return parts + [part for part in _list_provider_tool_parts(event, protocol) if part.id not in call_ids]


def _list_provider_tool_parts(event: Event, protocol: ProtocolName) -> list[MessagePart]:
    """Return the calls and results of tools that the provider ran, such as a web search, which a `Reply` omits."""
    document = read_document(protocol, event.response)
    messages = [document, *list_objects(document, "output"), *list_objects(document, "candidates")]
    parts = (part for message in messages for part in parse_message(message).parts)
    return [part for part in parts if part.type in ("server_tool_call", "tool_call_response")]


def _assign_call_ids(results: list[MessagePart], calls: list[MessagePart]) -> None:
    """Give each of `results` the id of its call. Gemini sends no ids, so a client omits them or generates its own."""
    call_ids, result_ids = {call.id for call in calls}, {result.id for result in results}
    unanswered_ids: dict[str | None, list[str | int | None]] = {}
    for call in reversed(calls):
        if call.id not in result_ids:
            unanswered_ids.setdefault(call.name, []).append(call.id)
    for result in results:
        if result.id not in call_ids and unanswered_ids.get(result.name):
            result.id = unanswered_ids[result.name].pop()
