"""Convert between a model's response in any protocol and a `Reply`."""

import hashlib
import re

import msgspec

from otel_agent_diff.protocols.bodies import split_body
from otel_agent_diff.protocols.documents import JsonObject, decode_json, encode_json, get_string, list_objects
from otel_agent_diff.protocols.model import ProtocolName, Reply, Request, Response
from otel_agent_diff.protocols.requests import get_model_name, split_request
from otel_agent_diff.protocols.responses import FINAL_EVENT_TYPES
from otel_agent_diff.protocols.sse import EVENT_STREAM_TYPE, ServerSentEvent, encode_events
from otel_agent_diff.protocols.wire_formats import WIRE_FORMATS


def parse_reply(protocol: ProtocolName | None, response: Response) -> Reply | None:
    """Return what `response` says, or None if it is an error or holds no reply.

    The text is that of the first choice. The tool calls are those of all choices, because a client may run any of
    them. A truncated stream gives what it has delivered, with the finish reason `error`.
    """
    return WIRE_FORMATS[protocol].parse_document(read_document(protocol, response)) if protocol else None


def parse_response_output(response: Response) -> tuple[str, list[JsonObject]] | None:
    """Return the id and the output items of `response`, which is in the Responses protocol."""
    document = read_document("responses", response)
    response_id = get_string(document, "id")
    return (response_id, list_objects(document, "output")) if response_id else None


def is_final_event(data: str) -> bool:
    """Return whether the WebSocket message `data` ends a response in the Responses protocol."""
    return get_string(decode_json(data), "type") in FINAL_EVENT_TYPES


def render_reply(request: Request, reply: Reply) -> Response:
    """Render `reply` in the protocol of `request`, as a stream if it asks for one. Ids depend only on the arguments."""
    if request.protocol is None:
        raise ValueError(f"request.protocol must name a model protocol, but is None for {request.endpoint}")
    wire_format, parameters = WIRE_FORMATS[request.protocol], split_request(request)[0]
    reply = msgspec.structs.replace(reply, model=reply.model or get_model_name(request.endpoint, parameters) or "")
    response_id = hashlib.sha256(request.body + repr(reply).encode()).hexdigest()[:24]
    document = wire_format.render_document(reply, response_id)
    if not _is_stream_request(request, parameters):
        return Response(body=encode_json(document).encode())
    events = wire_format.render_events(document)
    if request.protocol == "gemini" and not re.search(r"[?&](?:%24)?alt=sse\b", request.endpoint):
        return Response(body=encode_json(events).encode())
    frames = [ServerSentEvent(encode_json(event), event.get("type")) for event in events]
    if request.protocol == "chat":
        frames.append(ServerSentEvent("[DONE]"))
    return Response(content_type=EVENT_STREAM_TYPE, body=encode_events(frames))


def build_error_response(message: str, status: int = 400) -> Response:
    """Build an error from which the clients of all protocols, also over a WebSocket, extract `message`."""
    error_type, status_name = (
        ("invalid_request_error", "INVALID_ARGUMENT") if status < 500 else ("api_error", "UNKNOWN")
    )
    error = {"message": message, "type": error_type, "code": status, "status": status_name}
    return Response(status=status, body=encode_json({"type": "error", "status": status, "error": error}).encode())


def read_document(protocol: ProtocolName, response: Response) -> JsonObject:
    """Return the JSON object in `response`, or the one that its events stream. An error status gives an empty one."""
    if not 200 <= response.status < 300:
        return {}
    segments, is_stream = split_body(response, may_be_array_stream=protocol == "gemini")
    documents = [document for segment in segments if type(document := segment.decode_data()) is dict]
    if is_stream:
        return WIRE_FORMATS[protocol].merge_events(documents)
    return documents[0] if documents else {}


def _is_stream_request(request: Request, parameters: object) -> bool:
    if request.protocol == "gemini":
        return ":streamGenerateContent" in request.endpoint
    return type(parameters) is dict and (bool(parameters.get("stream")) or parameters.get("type") == "response.create")
