"""Build a request, and split its body into parameters and messages."""

import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

import msgspec

from otel_agent_diff.protocols.documents import decode_json, encode_json, get_string
from otel_agent_diff.protocols.endpoints import AMBIGUOUS_PATHS, format_endpoint, match_model_path
from otel_agent_diff.protocols.model import ProtocolName, Request
from otel_agent_diff.protocols.wire_formats import WIRE_FORMATS
from otel_agent_diff.values.parsing import escape_json_surrogates

_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_items = msgspec.json.Decoder(list[msgspec.Raw]).decode
_RESPONSES_INPUT_KEYS = ("input", "instructions", "prompt", "previous_response_id", "conversation")
_MULTIPART_PATTERN = rb"(?i)--([ -~]{1,70})\r\ncontent-(?:disposition|type):"


def build_request(method: str, url: str, body: bytes, task_path: str = "") -> Request:
    """Build the request for an HTTP request, or for a `response.create` message with the method POST."""
    parts = urlsplit(url)
    protocol, model_path = match_model_path(parts.path)
    if protocol and not (method.upper() == "POST" and _is_model_request(protocol, model_path, body)):
        protocol = None
        if model_path in AMBIGUOUS_PATHS:
            model_path = ""
    return Request(
        endpoint=format_endpoint(method, parts, model_path), protocol=protocol, body=body, task_path=task_path
    )


def split_request(request: Request) -> tuple[Any, list[msgspec.Raw]]:
    """Return the parameters of `request`, and its messages, which are not decoded.

    Messages that are not a non-empty array stay in the parameters. A body that is not JSON is returned as a string.
    """
    if request.protocol and (fields := _split_fields(request.body)):
        key = get_messages_key(request.protocol)
        try:
            messages = _decode_items(fields[key]) if _is_array(fields.get(key)) else []
            if messages:
                del fields[key]
            return {name: msgspec.json.decode(value) for name, value in fields.items()}, messages
        except (ValueError, RecursionError):
            pass
    try:
        document = msgspec.json.decode(request.body)
    except (ValueError, RecursionError):
        return _decode_text(request.body), []
    # A JSON string keeps its quotes, so that it differs from the same text without them.
    return _decode_text(request.body) if type(document) is str else document, []


def join_request(protocol: ProtocolName | None, parameters: Any, messages: Sequence[Any]) -> bytes:
    """Return the body that `split_request` splits into `parameters` and `messages`, which may be decoded."""
    if type(parameters) is str:
        return parameters.encode()
    return encode_json({**parameters, get_messages_key(protocol): messages} if messages else parameters).encode()


def get_messages_key(protocol: ProtocolName | None) -> str:
    return WIRE_FORMATS[protocol or "chat"].MESSAGES_KEY


def get_model_name(endpoint: str, parameters: Any) -> str | None:
    """Return the model that a request names in its body or, as on Gemini, Vertex AI and Azure, in its path."""
    match = re.match(r"\w+ /(?:models|tunedModels|endpoints|deployments)/([^:?]+?)(?::|/chat/|/responses)", endpoint)
    return get_string(parameters, "model") or (match[1] if match else None)


def _is_model_request(protocol: ProtocolName, model_path: str, body: bytes) -> bool:
    fields = _split_fields(body)
    if fields is None:
        return False
    if model_path == "/messages":
        return "model" in fields and _is_array(fields.get("messages"))
    if protocol == "responses":
        if "type" in fields and decode_json(bytes(fields["type"])) == "response.create":
            return True
        return ("model" in fields or "prompt" in fields) and not fields.keys().isdisjoint(_RESPONSES_INPUT_KEYS)
    return True


def _split_fields(body: bytes) -> dict[str, msgspec.Raw] | None:
    """Return the members of the JSON object `body`, or None if it is not one."""
    try:
        return _decode_fields(body)
    except (ValueError, RecursionError):
        pass
    try:
        # JavaScript sends a lone surrogate if it truncates a string inside an emoji.
        return _decode_fields(escape_json_surrogates(body.decode()))
    except (ValueError, RecursionError):
        return None


def _is_array(value: msgspec.Raw | None) -> bool:
    return value is not None and memoryview(value)[0] == ord("[")


def _decode_text(body: bytes) -> str:
    if match := re.match(_MULTIPART_PATTERN, body):
        body = body.replace(b"--" + match[1], b"--boundary")  # Clients generate a random boundary for each request.
    return body.decode(errors="backslashreplace")
