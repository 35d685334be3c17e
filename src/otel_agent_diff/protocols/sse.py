"""Parse and encode server-sent events."""

import re
from collections.abc import Iterable

import msgspec

EVENT_STREAM_TYPE = "text/event-stream"

_find_lines = re.compile(r"[^\r\n]*+(?:\r\n|\r|\n)|[^\r\n]++").findall
_find_frames = re.compile(r"(?:[^\r\n]++(?:\r\n|\r|\n)?+)*+(?:\r\n|\r|\n)?+").findall
_split_lines = re.compile(r"\r\n|\r|\n").split
_BYTE_ORDER_MARK = "\ufeff"


class ServerSentEvent(msgspec.Struct, frozen=True):
    data: str
    name: str | None = None


def parse_events(body: bytes) -> list[ServerSentEvent]:
    """Return the events of `body` that have data, including a last one that no blank line terminates."""
    return [event for frame in split_frames(body.decode(errors="replace")) if (event := parse_frame(frame))]


def encode_events(events: Iterable[ServerSentEvent]) -> bytes:
    frames = ((f"event: {event.name}\n" if event.name else "") + _format_data(event.data, "\n") for event in events)
    return "".join(frame + "\n\n" for frame in frames).encode()


def split_frames(stream: str) -> list[str]:
    """Split `stream` after each blank line. The frames concatenate to `stream`."""
    return [frame for frame in _find_frames(stream) if frame]


def parse_frame(frame: str) -> ServerSentEvent | None:
    """Return the event in `frame`, or None if it has no data, as a comment does."""
    name, data_lines = None, []
    for line in _find_lines(frame):
        field, value = _parse_line(line)
        if field == "data":
            data_lines.append(value)
        elif field == "event":
            name = value
    return ServerSentEvent("\n".join(data_lines), name) if data_lines else None


def replace_frame_data(frame: str, data: str) -> str:
    """Return `frame` with `data` as its data. Its other fields, comments and line terminators are kept."""
    lines = _find_lines(frame)
    *other_indexes, last_index = (index for index, line in enumerate(lines) if _parse_line(line)[0] == "data")
    terminator = lines[last_index][len(lines[last_index].rstrip("\r\n")) :]
    lines[last_index] = _format_data(data, terminator or "\n") + terminator
    for index in other_indexes:
        lines[index] = ""
    return "".join(lines)


def _parse_line(line: str) -> tuple[str, str]:
    field, _, value = line.rstrip("\r\n").partition(":")
    return field.removeprefix(_BYTE_ORDER_MARK), value.removeprefix(" ")


def _format_data(data: str, terminator: str) -> str:
    return terminator.join(f"data: {line}" for line in _split_lines(data))
