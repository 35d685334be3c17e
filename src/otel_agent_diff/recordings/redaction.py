"""Replace the credentials in requests and responses.

In a request, every credential becomes the same placeholder, which reveals nothing and matches whichever key a replay
has. If a model repeats the credential number N of its request, the response holds the reference `<credential:N>`. A
replay resolves that from its own request, so a live tool receives a token that an earlier tool has just issued.
"""

import re
from collections.abc import Callable
from functools import cache, lru_cache, partial

from msgspec.structs import replace

from otel_agent_diff.protocols.bodies import join_segments, split_body
from otel_agent_diff.protocols.documents import encode_json, group_fragments, replace_fragment_text
from otel_agent_diff.protocols.model import ProtocolName, Request, Response
from otel_agent_diff.protocols.wire_formats import WIRE_FORMATS
from otel_agent_diff.recordings.credentials import fill_missing_keys, list_environment_secrets, replace_credentials
from otel_agent_diff.values.passwords import CREDENTIAL_PLACEHOLDER

_MAX_CACHED_BYTES = 2**26
_SPACING_SAMPLE_BYTES = 64
_REFERENCE_PATTERN = re.compile(r"<credential:(\d{1,9})>")
# Any other character would have to be escaped for the depth at which the reference is.
_is_restorable = re.compile(r"""[^"'\\\x00-\x1f]+""").fullmatch


class _SegmentCache(dict[bytes, bytes]):
    """Maps a part of a request body to its redacted form, because each request repeats the earlier messages."""

    def __init__(self, secrets: tuple[str, ...]) -> None:
        self._secrets = secrets
        self._byte_count = 0

    def __missing__(self, segment: bytes) -> bytes:
        text = _decode_body(segment)
        redacted_text = replace_credentials(self._secrets, _normalize_placeholders(text))
        if self._byte_count > _MAX_CACHED_BYTES:
            self.clear()
            self._byte_count = 0
        self._byte_count += len(segment)
        redacted = self[segment] = segment if redacted_text == text else _encode_body(redacted_text)
        return redacted


_get_segment_cache = lru_cache(maxsize=1)(_SegmentCache)


def redact_request(request: Request) -> Request:
    """Return `request` without credentials. Redacting the result again changes nothing."""
    secrets = list_environment_secrets()
    separator = b'}, {"' if b'": ' in request.body[:_SPACING_SAMPLE_BYTES] else b'},{"'
    body = separator.join(map(_get_segment_cache(secrets).__getitem__, request.body.split(separator)))
    return replace(request, endpoint=replace_credentials(secrets, request.endpoint), body=body)


def redact_response(request: Request, response: Response) -> Response:
    """Return `response` without credentials, also across the events of a stream. `request` is not redacted."""
    if not response.body:
        return response
    secrets = list_environment_secrets()

    @cache
    def get_references() -> dict[str, str]:
        credentials = _list_credentials(request) if request.protocol else []
        return {value: f"<credential:{index}>" for index, value in enumerate(credentials) if _is_restorable(value)}

    def redact_text(text: str) -> str:
        if (redacted_text := replace_credentials(secrets, text)) == text:
            return text
        first_piece, *pieces = redacted_text.split(CREDENTIAL_PLACEHOLDER)
        placeholders = (
            value if _is_placeholder(value) else get_references().get(value, CREDENTIAL_PLACEHOLDER)
            for value in _list_replaced_values(text, redacted_text)
        )
        return first_piece + "".join(
            placeholder + piece for placeholder, piece in zip(placeholders, pieces, strict=True)
        )

    return _replace_in_response(request.protocol, response, redact_text)


def restore_credentials(request: Request, response: Response) -> Response:
    """Resolve the references in the recorded `response` from the live `request`, or else to the placeholder."""
    if request.protocol is None or b"<" not in response.body:
        return response
    get_credentials = cache(partial(_list_credentials, request))

    def resolve_reference(reference: re.Match[str]) -> str:
        credentials, index = get_credentials(), int(reference[1])
        is_known = index < len(credentials) and _is_restorable(credentials[index])
        return credentials[index] if is_known else CREDENTIAL_PLACEHOLDER

    return _replace_in_response(request.protocol, response, partial(_REFERENCE_PATTERN.sub, resolve_reference))


def _is_placeholder(value: str) -> bool:
    return value == CREDENTIAL_PLACEHOLDER or bool(_REFERENCE_PATTERN.fullmatch(value))


def _normalize_placeholders(text: str) -> str:
    return _REFERENCE_PATTERN.sub(CREDENTIAL_PLACEHOLDER, fill_missing_keys(text))


def _list_credentials(request: Request) -> list[str]:
    text = _normalize_placeholders(_decode_body(request.body))
    return _list_replaced_values(text, _decode_body(redact_request(request).body))


def _list_replaced_values(text: str, redacted_text: str) -> list[str]:
    """Return what `text` has in place of each placeholder in `redacted_text`."""
    first_piece, *pieces = redacted_text.split(CREDENTIAL_PLACEHOLDER)
    values, offset = [], len(first_piece)
    for number, piece in enumerate(pieces, 1):
        end = len(text) - len(piece) if number == len(pieces) else text.find(piece, offset + 1)
        if end < 0:
            break
        values.append(text[offset:end])
        offset = end + len(piece)
    return values + [CREDENTIAL_PLACEHOLDER] * (len(pieces) - len(values))


def _replace_in_response(
    protocol: ProtocolName | None, response: Response, replace_text: Callable[[str], str]
) -> Response:
    body = _replace_in_fragments(protocol, response, replace_text) if protocol else response.body
    return replace(response, body=_encode_body(replace_text(_decode_body(body))))


def _replace_in_fragments(protocol: ProtocolName, response: Response, replace_text: Callable[[str], str]) -> bytes:
    """Apply `replace_text` to each text that a client concatenates from a stream.

    `rewrite_response` is unsuitable: it passes a value without its key, and skips reasoning, which may quote a key.
    """
    segments, is_stream = split_body(response, may_be_array_stream=protocol == "gemini")
    if not is_stream:
        return response.body
    events = [(segment, event) for segment in segments if type(event := segment.decode_data()) is dict]
    groups = group_fragments(WIRE_FORMATS[protocol].iter_fragments([event for _, event in events]))
    changed_count = sum(replace_fragment_text(group, replace_text) for group in groups)
    if not changed_count:
        return response.body
    for segment, event in events:
        if event != segment.decode_data():
            segment.replace_data(encode_json(event))
    return join_segments(segments)


def _decode_body(body: bytes) -> str:
    return body.decode(errors="surrogateescape")


def _encode_body(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
