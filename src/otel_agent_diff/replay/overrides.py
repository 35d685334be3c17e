"""Parse `--override N=JSON`, and build the response that replaces the result of an event."""

from collections.abc import Sequence
from typing import Any

import msgspec

from otel_agent_diff.errors import InputError
from otel_agent_diff.protocols.documents import encode_json, get_string
from otel_agent_diff.protocols.model import Reply, Request, Response, ToolCall
from otel_agent_diff.protocols.registry import join_request, parse_reply, render_reply
from otel_agent_diff.recordings.model import Event, Recording
from otel_agent_diff.replay.tool_events import build_mcp_result, is_mcp_tool_call

_MAX_LISTED_EVENTS = 40
_MAX_QUOTED_LENGTH = 60


class _CallOverride(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    arguments: dict[str, Any] = {}


class _ReplyOverride(msgspec.Struct, forbid_unknown_fields=True):
    text: str | None = None
    tool_calls: list[_CallOverride] = []


def parse_overrides(texts: Sequence[str], recording: Recording) -> dict[int, Any]:
    """Return the decoded JSON of each of `texts`, which have the form N=JSON, by event number."""
    overrides: dict[int, Any] = {}
    for text in texts:
        option = f"--override {text[:_MAX_QUOTED_LENGTH]}{'…' if len(text) > _MAX_QUOTED_LENGTH else ''}"
        number_text, separator, json_text = text.partition("=")
        try:
            number = int(number_text if separator else "")
        except ValueError:
            raise build_event_error(f"{option} must have the form N=JSON, with an event number.", recording) from None
        if number in overrides:
            raise build_event_error(f"--override is given twice for event {number}.", recording, number)
        try:
            overrides[number] = msgspec.json.decode(json_text)
        except (ValueError, RecursionError) as error:
            problem = f"""{option} has invalid JSON ({error}). Quote it for the shell, as in '{number}="text"'."""
            raise build_event_error(problem, recording, number) from None
    return overrides


def build_event_error(problem: str, recording: Recording, number: int = 1) -> InputError:
    """Build an error whose hint lists the events of `recording`, or of a long one those around event `number`."""
    events = recording.events
    start = max(0, min(number - _MAX_LISTED_EVENTS // 2, len(events) - _MAX_LISTED_EVENTS))
    indexes = range(start, min(start + _MAX_LISTED_EVENTS, len(events)))
    listing = "; ".join(f"{index + 1} {_describe_event(events[index])}" for index in indexes)
    subject = "the events" if len(indexes) == len(events) else f"of {len(events):,} events, the nearest"
    return InputError(problem, f"{subject} are: {listing}" if events else "the recording has no events")


def build_override_response(recording: Recording, number: int, value: Any) -> Response:
    """Build the response with the result `value` for the event `number`."""
    recorded = recording.events[number - 1].request
    if recorded.channel != "http":
        result = build_mcp_result(value) if is_mcp_tool_call(recorded) else value
        return Response(body=encode_json({"result": result}).encode())
    if recorded.protocol is None:
        return Response(body=encode_json(value).encode())
    try:
        override = msgspec.convert({"text": value} if type(value) is str else value, _ReplyOverride)
    except msgspec.ValidationError as error:
        problem = (
            f"--override {number} replaces a model's reply, so it must be a string or "
            f'{{"text": TEXT, "tool_calls": [{{"name": NAME, "arguments": OBJECT}}]}} ({error}).'
        )
        raise build_event_error(problem, recording, number) from None
    calls = [ToolCall(None, call.name, call.arguments) for call in override.tool_calls]
    body = join_request(recorded.protocol, recorded.parameters, [node.message for node in recorded.list_messages()])
    request = Request(endpoint=recorded.endpoint, protocol=recorded.protocol, body=body)
    reply = Reply(text=override.text, tool_calls=calls, finish_reason="tool_call" if calls else "stop")
    return render_reply(request, reply)


def _describe_event(event: Event) -> str:
    request = event.request
    if request.protocol:
        reply = parse_reply(request.protocol, event.response)
        return f"model (calls {', '.join(c.name for c in reply.tool_calls)})" if reply and reply.tool_calls else "model"
    return (is_mcp_tool_call(request) and get_string(request.parameters, "name")) or request.endpoint
