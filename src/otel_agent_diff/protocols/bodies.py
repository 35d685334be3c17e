"""Split the body of a response into the JSON documents that it streams, and write changed documents back."""

import json
import re
from typing import Any

import msgspec

from otel_agent_diff.protocols.documents import INVALID_JSON, decode_json
from otel_agent_diff.protocols.model import Response
from otel_agent_diff.protocols.sse import EVENT_STREAM_TYPE, parse_frame, replace_frame_data, split_frames

_starts_with_event = re.compile(rb"(?:\xef\xbb\xbf)?[\r\n]*+(?:data|event):").match
_match_array_separator = re.compile(r"\s*[\[,]\s*").match
_decode_prefix = json.JSONDecoder().raw_decode


class Segment(msgspec.Struct):
    """A part of a body. The texts of all segments concatenate to the body."""

    text: str
    data: str = ""  # The text without framing.
    is_frame: bool = False

    def decode_data(self) -> Any:
        return decode_json(self.data) if self.data else INVALID_JSON

    def replace_data(self, data: str) -> None:
        if data != self.data:
            self.text, self.data = replace_frame_data(self.text, data) if self.is_frame else data, data


def split_body(response: Response, may_be_array_stream: bool) -> tuple[list[Segment], bool]:
    """Return the segments of `response`, and whether it is a stream."""
    text = response.body.decode(errors="surrogateescape")  # A truncated stream may end inside a character.
    is_declared_stream = EVENT_STREAM_TYPE in response.content_type.lower() and not text.startswith(("{", "["))
    if is_declared_stream or _starts_with_event(response.body):
        frames = split_frames(text)
        return [Segment(frame, event.data if (event := parse_frame(frame)) else "", True) for frame in frames], True
    if may_be_array_stream and text.lstrip().startswith("["):
        return _split_array(text), True
    return [Segment(text, text)], False


def join_segments(segments: list[Segment]) -> bytes:
    return "".join(segment.text for segment in segments).encode(errors="surrogateescape")


def _split_array(text: str) -> list[Segment]:
    """Split the JSON array `text`, which may be truncated, into its elements and the text between them."""
    segments: list[Segment] = []
    offset = 0
    while separator := _match_array_separator(text, offset):
        try:
            end = _decode_prefix(text, separator.end())[1]
        except (ValueError, RecursionError):
            break
        element = text[separator.end() : end]
        segments += Segment(separator[0]), Segment(element, element)
        offset = end
    return [*segments, Segment(text[offset:], text[offset:])]
