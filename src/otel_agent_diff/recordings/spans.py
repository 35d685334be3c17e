"""Convert a recording to spans of the GenAI conventions, from which its card is built like that of any trace.

The spans are what an instrumented agent would emit: one for the run, one for each model call with its retries, and
one for each function or MCP call. Other tool calls, and sub-agents, are recovered from the messages by `runs`.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from itertools import islice
from typing import Any

from otel_agent_diff.dialects.observe import CASE_NAME_ATTRIBUTE
from otel_agent_diff.messages.providers import Message, MessagePart
from otel_agent_diff.protocols.documents import ensure_object
from otel_agent_diff.protocols.registry import get_model_name, is_provider_endpoint
from otel_agent_diff.recordings.expansion import ExpansionCounter
from otel_agent_diff.recordings.json_values import decode_json, hash_json
from otel_agent_diff.recordings.model import Event, Recording
from otel_agent_diff.recordings.turns import Turn, TurnReader, encode_attribute
from otel_agent_diff.telemetry import Span, SpanMetadata

_ROOT_SPAN_ID = "f" * 16
_MAX_CANDIDATE_CALLS = 256
_READ_METHODS = ("GET", "HEAD", "OPTIONS")

type _Attributes = dict[str, Any]


def convert_to_spans(recording: Recording) -> list[Span]:
    """Return the spans of `recording`. Their ids depend only on the run, so a copy or a calibration keeps them."""
    events = recording.events
    trace_id = hash_json([recording.start_time, recording.case, recording.exit_status, *map(_hash_event, events)])[:32]
    root_attributes = {
        "gen_ai.operation.name": "invoke_agent",
        CASE_NAME_ATTRIBUTE: recording.case,
        "error.type": f"exit_status_{recording.exit_status}" if recording.exit_status else None,
    }
    start_time = min([recording.start_time, *(event.start_time for event in events)])
    end_time = max([start_time, *(event.end_time for event in events)])
    spans = [_build_span(trace_id, _ROOT_SPAN_ID, start_time, end_time, root_attributes)]
    for number, attributes in _StepBuilder(recording).build_steps():
        event = events[number - 1]
        spans.append(_build_span(trace_id, f"{number:016x}", event.start_time, event.end_time, attributes))
    return spans


class _StepBuilder:
    def __init__(self, recording: Recording) -> None:
        self._events = _remove_retried_events(recording.events)
        expansion = ExpansionCounter(recording.source)
        for event in self._events.values():
            expansion.add_values(ensure_object(event.request.parameters).values())
        reader = TurnReader(expansion)
        self._turns = {
            number: reader.read_turn(number, event, event.request.protocol)
            for number, event in self._events.items()
            if event.request.protocol
        }
        self._first_turns = [turn.event for turn in self._turns.values() if turn.is_first_turn]
        self._pending_calls: dict[object, tuple[MessagePart, Event]] = {}  # Requested, and neither run nor answered.
        self._read_only_hints: dict[object, Any] = {}

    def build_steps(self) -> Iterator[tuple[int, _Attributes]]:
        """Yield the number and the span attributes of each event that is a step."""
        http_numbers: list[int] = []
        for number, event in self._events.items():
            if turn := self._turns.get(number):
                yield number, _build_turn_attributes(turn)
                for result in turn.tool_results:
                    if pending := self._pending_calls.pop(result.id, None):
                        # The HTTP requests of a tool belong to its call, which is already a step.
                        while http_numbers and self._events[http_numbers[-1]].start_time >= pending[1].end_time:
                            http_numbers.pop()
                self._pending_calls |= {call.id: (call, event) for call in turn.tool_calls}
            elif event.request.channel == "http":
                if not is_provider_endpoint(event.request.endpoint):
                    http_numbers.append(number)
            elif attributes := self._build_execution_attributes(event):
                yield number, attributes
        for number in http_numbers:
            yield number, _build_http_attributes(self._events[number])

    def _build_execution_attributes(self, event: Event) -> _Attributes | None:
        endpoint, parameters = event.request.endpoint, ensure_object(event.request.parameters)
        body = ensure_object(_decode_body(event.response.body))
        result, error = body.get("result"), ensure_object(body.get("error"))
        if event.request.channel == "function":
            name = endpoint.rpartition(".")[2]
            arguments = {key: value for key, value in parameters.items() if key != "$types"}
        elif endpoint.endswith(" tools/call"):
            name, arguments = str(parameters.get("name")), parameters.get("arguments") or {}
        else:
            if endpoint.endswith(" tools/list") and type(tools := ensure_object(result).get("tools")) is list:
                self._read_only_hints |= {
                    str(tool.get("name")): tool.get("annotations") for tool in map(ensure_object, tools)
                }
            return None
        error_type = None if "result" in body else str(error.get("type", error.get("code", "CancelledError")))
        call = self._find_call(name, arguments, event)
        if call and not error_type and self._has_nested_conversation(event):
            return None  # `runs.conversations` finds a sub-agent only under a call that has no span.
        if call:
            del self._pending_calls[call.id]
        return {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": call.name if call else name,
            "gen_ai.tool.call.id": call and call.id,
            "gen_ai.tool.call.arguments": encode_attribute(arguments),
            "gen_ai.tool.call.result": None if error_type else _encode_result(result),
            "mcp.tool.annotations": self._read_only_hints.get(name) if event.request.channel == "mcp" else None,
            "error.type": error_type,
            "error.message": error.get("message"),
        }

    def _find_call(self, name: str, arguments: Any, event: Event) -> MessagePart | None:
        """Return the pending call that `event` executes: the one with the most equal arguments, and then the first."""
        calls_by_score = defaultdict(list)
        for call, _ in islice(reversed(self._pending_calls.values()), _MAX_CANDIDATE_CALLS):
            # Frameworks prefix the name of an MCP tool with the server's name.
            is_prefixed = event.request.channel == "mcp" and str(call.name).endswith(f"_{name}")
            if call.name == name or is_prefixed:
                requested = ensure_object(call.arguments)
                score = sum(
                    key in requested and requested[key] == value for key, value in ensure_object(arguments).items()
                )
                calls_by_score[score].append(call)
        return calls_by_score[max(calls_by_score)][-1] if calls_by_score else None

    def _has_nested_conversation(self, event: Event) -> bool:
        index = bisect_left(self._first_turns, event.start_time, key=lambda turn_event: turn_event.start_time)
        return index < len(self._first_turns) and self._first_turns[index].end_time < event.end_time


def _hash_event(event: Event) -> str:
    node = event.request.last_message
    return hash_json([event.start_time, node and node.digest, sha256(event.response.body).hexdigest()])


def _remove_retried_events(events: list[Event]) -> dict[int, Event]:
    """Return `events` by number, without the failed model requests that the client sent again."""
    kept_events: dict[int, Event] = {}
    failed_numbers: dict[object, list[int]] = defaultdict(list)
    for number, event in enumerate(events, 1):
        request, response = event.request, event.response
        kept_events[number] = event
        if request.protocol:
            failures = failed_numbers[request.endpoint, request.last_message, id(request.parameters)]
            if failures and kept_events[failures[0]].end_time <= event.start_time:
                del kept_events[failures.pop(0)]
            if response.status >= 400 or response.is_aborted:
                failures.append(number)
    return kept_events


def _build_turn_attributes(turn: Turn) -> _Attributes:
    request, reply = turn.event.request, turn.reply
    parameters = ensure_object(request.parameters)
    attributes: _Attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": get_model_name(request.endpoint, parameters),
        "gen_ai.tool.definitions": encode_attribute(parameters.get("tools") or []),
        # A body that could not be parsed must count as unknown content, rather than as an empty conversation.
        "gen_ai.input.messages": encode_attribute(turn.input_messages) if turn.input_messages else None,
        "error.type": turn.error_type,
    }
    if reply:
        output = Message("assistant", turn.output_parts or [MessagePart("text", "")], reply.finish_reason)
        attributes |= {
            "gen_ai.response.model": reply.model,
            "gen_ai.output.messages": encode_attribute([output]),
            "gen_ai.usage.input_tokens": reply.input_tokens,
            "gen_ai.usage.output_tokens": reply.output_tokens,
        }
    return attributes


def _build_http_attributes(event: Event) -> _Attributes:
    """Describe a request that no tool call accounts for. The URL is an argument, because a card shows names in full."""
    method, _, url = event.request.endpoint.partition(" ")
    response = event.response
    return {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": f"http_{method.lower()}",
        "gen_ai.tool.call.arguments": encode_attribute({"url": url, "body": event.request.parameters}),
        "gen_ai.tool.call.result": response.body.decode(errors="backslashreplace") or "null",
        "mcp.tool.annotations.readOnlyHint": method in _READ_METHODS,
        "error.type": str(response.status) if response.status >= 400 or response.is_aborted else None,
    }


def _build_span(trace_id: str, span_id: str, start_time: float, end_time: float, attributes: _Attributes) -> Span:
    attributes = {key: value for key, value in attributes.items() if value is not None}
    metadata = SpanMetadata(
        trace_id,
        span_id,
        parent_id="" if span_id == _ROOT_SPAN_ID else _ROOT_SPAN_ID,
        start_time=round(start_time * 1e6) * 1000,
        end_time=round(max(start_time, end_time) * 1e6) * 1000,
        failed="error.type" in attributes,
    )
    status_message = str(attributes.pop("error.message", ""))
    return Span(metadata, attributes["gen_ai.operation.name"], attributes, status_message=status_message)


def _encode_result(result: Any) -> str:
    return result if type(result) is str else encode_attribute(result)


def _decode_body(body: bytes) -> Any:
    with suppress(ValueError, RecursionError):
        return decode_json(body)
    return None
