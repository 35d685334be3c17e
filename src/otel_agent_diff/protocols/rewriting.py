"""Substitute text in a response, even where a value spans several stream events or is escaped as JSON."""

import re
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from typing import Any

import msgspec

from otel_agent_diff.protocols.bodies import Segment, join_segments, split_body
from otel_agent_diff.protocols.documents import (
    INVALID_JSON,
    JsonObject,
    decode_json,
    encode_json,
    get_string,
    group_fragments,
    replace_fragment_text,
)
from otel_agent_diff.protocols.model import ProtocolName, Response
from otel_agent_diff.protocols.wire_formats import WIRE_FORMATS

type Substitution = Callable[[str, str], str]

_ENCODED_KEYS = frozenset(
    {"thoughtSignature", "thought_signature", "encrypted_content", "encrypted_index", "partial_image_b64"}
)
# The key of the encoded data in a block of each type.
_ENCODED_KEYS_BY_TYPE = {
    "base64": "data",
    "redacted_thinking": "data",
    "signature_delta": "signature",
    "image_generation_call": "result",
    "response.audio.delta": "delta",
}
_BINARY_SIBLING_KEYS = frozenset({"mimeType", "mime_type", "format", "transcript", "expires_at"})
# The fields of a protocol's envelope that hold no content. Inside a tool's arguments, these names are not special.
_ENVELOPE_KEYS = frozenset(
    {"type", "object", "role", "name", "model", "modelVersion", "system_fingerprint", "logprobs", "obfuscation"}
    | {"id", "call_id", "item_id", "tool_use_id", "responseId", "previous_response_id", "createTime"}
)
_ARGUMENT_KEYS = frozenset({"args", "input", "arguments", "numberValue"})
_MAX_ESCAPE_DEPTH = 8  # JSON inside a JSON string. Text that is nested more deeply is substituted as it is.

_is_reasoning_type = re.compile(r"thinking(?:_delta)?|reasoning(?:\..*)?|response\.reasoning.*").fullmatch
_may_be_json = re.compile(r'\s*+["\[{]').match
_starts_with_member = re.compile(r'\s*+(?:[\[{]\s*+)++"').match
_find_characters = re.compile(r"(?s)\\u[dD][89abAB]..\\u[dD][c-fC-F]..|\\u....|\\.|.").findall
_TOKEN_PATTERN = re.compile(r'(?s)(?P<literal>"(?:[^"\\]++|\\.)*+"?)(?P<colon>\s*+:)?|[][{}]|[^][{}"\s,][^][{}"]*+')
_NUMBER_PATTERN = re.compile(r"-?(?:0|[1-9]\d*+)(?:\.\d++)?(?:[eE][+-]?\d++)?")


def is_opaque_field(container: JsonObject, key: str) -> bool:
    """Return whether `container[key]` is signed reasoning or encoded media, which any substitution would corrupt."""
    block_type = get_string(container, "type") or ""
    if key in _ENCODED_KEYS or key == _ENCODED_KEYS_BY_TYPE.get(block_type) or _is_reasoning_type(block_type):
        return True
    if key == "data" and not _BINARY_SIBLING_KEYS.isdisjoint(container):
        return bool(re.fullmatch(r"[\w+/-]{64,}+=*+", get_string(container, key) or ""))
    return key == "text" and container.get("thought") is True


def rewrite_response(protocol: ProtocolName | None, response: Response, substitute: Substitution) -> Response:
    """Apply the pure function `substitute` to the content of `response`. An event that does not change keeps its bytes.

    It receives each string as a client sees it: concatenated, and unescaped if it is inside JSON text. It also
    receives the digits of each number in tool arguments, or anywhere in a response without a `protocol`. Its second
    argument is the nearest enclosing object key inside those, or "" for a key itself and for a model's text.
    """
    segments, is_stream = split_body(response, may_be_array_stream=protocol == "gemini")
    rewriter = _Rewriter(substitute)
    if protocol is not None:
        rewriter.rewrite_segments(protocol, segments, is_stream)
    elif is_stream or _is_text(response.body):
        for segment in segments:
            segment.replace_data(rewriter.rewrite_text(segment.data))
    body = join_segments(segments)
    return response if body == response.body else msgspec.structs.replace(response, body=body)


class _Rewriter:
    """Rewrites the decoded documents of one response in place."""

    def __init__(self, substitute: Substitution) -> None:
        self._substitute = cache(substitute)  # Events repeat keys and whole values.
        self._fragment_fields: set[tuple[int, str]] = set()

    def rewrite_segments(self, protocol: ProtocolName, segments: list[Segment], is_stream: bool) -> None:
        documents = [segment.decode_data() for segment in segments]
        if is_stream:
            self._rewrite_fragments(protocol, [document for document in documents if type(document) is dict])
        for segment, document in zip(segments, documents, strict=True):
            if type(document) is not dict:
                segment.replace_data(self.rewrite_text(segment.data))
                continue
            try:
                self._rewrite_envelope(document)
                if document != segment.decode_data():
                    segment.replace_data(encode_json(document))
            except RecursionError:
                segment.replace_data(self.rewrite_text(segment.data))

    def rewrite_text(self, text: str, key: str = "", depth: int = 0) -> str:
        """Rewrite `text`. If it is JSON, even truncated, rewrite each literal and keep the formatting."""
        if not text:
            return text
        if depth >= _MAX_ESCAPE_DEPTH or not _may_be_json(text):
            return self._substitute(text, key)
        is_valid = decode_json(text) is not INVALID_JSON
        if not is_valid and not _starts_with_member(text):
            return self._substitute(text, key)
        keys = [key]  # The current key of each open container.

        def rewrite_token(match: re.Match[str]) -> str:
            token = match[0]
            if literal := match["literal"]:
                if colon := match["colon"]:
                    keys[-1] = literal[1:-1]
                return self._rewrite_literal(literal, "" if colon else keys[-1], depth + 1) + (colon or "")
            if token in ("[", "{"):
                keys.append(keys[-1])
            elif token in ("]", "}") and len(keys) > 1:
                keys.pop()
            elif not is_valid:
                return self._substitute(token, keys[-1])
            else:
                return _NUMBER_PATTERN.sub(lambda number: self._rewrite_number(number[0], keys[-1]), token)
            return token

        return _TOKEN_PATTERN.sub(rewrite_token, text)

    def _rewrite_literal(self, literal: str, key: str, depth: int) -> str:
        for closing_quote in ("", '"'):
            if type(text := decode_json(literal + closing_quote)) is str:
                new_text = self.rewrite_text(text, key, depth)
                if new_text == text:
                    return literal
                return _encode_literal(new_text, literal + closing_quote).removesuffix(closing_quote)
        return self._substitute(literal, key)

    def _rewrite_number(self, digits: str, key: str) -> str:
        new_digits = self._substitute(digits, key)
        return new_digits if _NUMBER_PATTERN.fullmatch(new_digits) else digits

    def _rewrite_fragments(self, protocol: ProtocolName, events: list[JsonObject]) -> None:
        fragments = WIRE_FORMATS[protocol].iter_fragments(events)
        for group in group_fragments(item for item in fragments if not is_opaque_field(item.container, item.key)):
            self._fragment_fields.update((id(container), key) for _, container, key in group)
            replace_fragment_text(group, self.rewrite_text)

    def _rewrite_envelope(self, value: Any) -> Any:
        if type(value) is str:
            return self.rewrite_text(value)
        if type(value) is list:
            return [self._rewrite_envelope(item) for item in value]
        if type(value) is dict:
            for key, member in value.items():
                if key in _ENVELOPE_KEYS or (id(value), key) in self._fragment_fields or is_opaque_field(value, key):
                    continue
                if key in _ARGUMENT_KEYS and type(member) is not str:
                    value[key] = self._rewrite_arguments(member)
                else:
                    value[key] = self._rewrite_envelope(member)
        return value

    def _rewrite_arguments(self, arguments: Any) -> Any:
        # The brackets make a scalar JSON text too.
        return decode_json(self.rewrite_text(encode_json([arguments])))[0]


def _encode_literal(text: str, old_literal: str) -> str:
    """Encode `text` as a JSON string that escapes each occurrence of a character as `old_literal` does.

    A client sends a call's arguments back verbatim, so another spelling would change the next request.
    """
    if "\\u" not in old_literal and "\\/" not in old_literal:
        return encode_json(text)
    spellings: defaultdict[str, list[str]] = defaultdict(list)
    for spelling in reversed(_find_characters(old_literal[1:-1])):
        spellings[decode_json(f'"{spelling}"') if len(spelling) > 1 else spelling].append(spelling)
    pieces = []
    for character in text:
        stack = spellings.get(character) or [encode_json(character)[1:-1]]
        pieces.append(stack.pop() if len(stack) > 1 else stack[0])
    return f'"{"".join(pieces)}"'


def _is_text(body: bytes) -> bool:
    try:
        body.decode()
    except UnicodeDecodeError as error:
        return error.reason == "unexpected end of data"
    return True
