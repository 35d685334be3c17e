"""Decode a recording, and refuse one that is not exactly as it was written, line endings and blank lines aside."""

import re
from collections.abc import Iterator
from hashlib import sha256
from typing import Annotated, Any

import msgspec

from otel_agent_diff.errors import InputError
from otel_agent_diff.formats.recording_header import FORMAT_KEY
from otel_agent_diff.formats.stream import ByteStream
from otel_agent_diff.protocols.model import Channel, ProtocolName, Response
from otel_agent_diff.recordings.encoding import CHECKSUM_SUFFIX_LENGTH, FORMAT_VERSION, build_checksum_suffix
from otel_agent_diff.recordings.interning import build_message_node
from otel_agent_diff.recordings.json_values import decode_json, hash_json
from otel_agent_diff.recordings.model import Event, MessageNode, RecordedRequest, Recording

RESTORE_HINT = "restore it from version control, or record it again"

_EDIT_HINT = f"{RESTORE_HINT}; to change a result, use `replay --override`"
_FORMATTER_HINT = f"{RESTORE_HINT}; exclude recordings from JSON formatters"
_HEADER_PATTERN = re.compile(rb'\{\s*"%s"\s*:\s*(\d{1,9})' % FORMAT_KEY.encode())
_KIND_PATTERN = re.compile(rb'\{"(\w+)"')
_CONFLICT_MARKERS = (b"<<<<<<<", b"|||||||", b"=======", b">>>>>>>")
_ABSENT = msgspec.Raw()

type _Timestamp = Annotated[float, msgspec.Meta(ge=0, le=2**33)]


class _HeaderLine(msgspec.Struct):
    start_time: _Timestamp
    case: str | None = None
    exit_status: int | None = None


class _ParameterLine(msgspec.Struct):
    parameter: str
    data: msgspec.Raw


class _MessageLine(msgspec.Struct):
    message: str
    parent: str | None = None
    data: msgspec.Raw = _ABSENT
    same_as: str | None = None


class _EventLine(msgspec.Struct, kw_only=True):
    channel: Channel
    endpoint: str
    protocol: ProtocolName | None = None
    task_path: str = ""
    start_time: _Timestamp
    end_time: _Timestamp
    parameters: msgspec.Raw
    references: tuple[str, ...] = ()
    last_message: str | None = None
    status: int
    content_type: str
    is_aborted: bool = False
    json: msgspec.Raw = _ABSENT
    text: str = ""
    base64: bytes = b""


class _CalibrationLine(msgspec.Struct):
    calibration: list[str]


def decode_recording(stream: ByteStream) -> Recording:
    """Decode `stream`. Raise `InputError` if it is not a complete and unedited recording of a known format."""
    builder, file_hash, has_ended = _RecordingBuilder(), sha256(), False
    line_number = None
    lines = _read_lines(stream)
    for index, (line_number, line) in enumerate(lines):
        location = f"{stream.source}, line {line_number},"
        if line.startswith(_CONFLICT_MARKERS):
            raise InputError(f"{location} contains a merge conflict.", "keep one version of the entire file")
        if index == 0:
            _check_header(line, stream.source)
        elif _HEADER_PATTERN.match(line) and not has_ended:
            raise InputError(f"{location} starts a second recording.", "keep one recording per file")
        if has_ended:
            raise InputError(f"{location} follows the end of the recording.", "keep one recording per file")
        if line[-CHECKSUM_SUFFIX_LENGTH:] != build_checksum_suffix(line[:-CHECKSUM_SUFFIX_LENGTH]):
            if not line.endswith(b'"}') and next(lines, None) is None:
                break
            raise InputError(f"{location} was edited or damaged: its checksum does not match.", _EDIT_HINT)
        if has_ended := line.startswith(b'{"end":'):
            if file_hash.hexdigest().encode() not in line:
                raise InputError(f"{stream.source} was edited: lines were added, removed or reordered.", _EDIT_HINT)
            continue
        file_hash.update(line + b"\n")
        try:
            builder.add_line(line)
        except KeyError as error:
            raise InputError(f"{location} refers to {error}, whose line was removed or moved.", _EDIT_HINT) from None
        except (ValueError, TypeError, RecursionError) as error:
            raise InputError(f"{location} is not valid in a recording: {error}.", RESTORE_HINT) from None
    if line_number is None and not stream.is_truncated:
        raise InputError(f"{stream.source} is empty.", RESTORE_HINT)
    if not has_ended or stream.is_truncated:
        raise InputError(f"{stream.source} is truncated at line {line_number or 1}.", RESTORE_HINT)
    builder.recording.source = stream.source
    return builder.recording


def _read_lines(stream: ByteStream) -> Iterator[tuple[int, bytes]]:
    """Yield each line that is not blank, stripped, with its number."""
    line_number = 0
    while lines := stream.read(stream.fill_record(_find_last_line_end)).splitlines():
        for line in lines:
            line_number += 1
            if stripped_line := line.strip():
                yield line_number, stripped_line


def _find_last_line_end(data: bytes | bytearray, offset: int) -> int:
    return data.rfind(b"\n", offset) + 1 or -1


def _check_header(line: bytes, source: str) -> None:
    if not (header := _HEADER_PATTERN.match(line)):
        if line.startswith(b"version https://git-lfs"):
            raise InputError(f"{source} is a Git LFS pointer.", "run `git lfs pull`")
        if line == b"{":
            raise InputError(f"{source} was reformatted, or is not a recording.", _FORMATTER_HINT)
        raise InputError(f"{source} does not start with the header line of a recording.", RESTORE_HINT)
    if (version := int(header[1])) > FORMAT_VERSION:
        raise InputError(
            f"{source} is a recording of format {version}, but this release reads formats up to {FORMAT_VERSION}.",
            "upgrade otel-agent-diff",
        )
    if b" " in header[0]:
        raise InputError(f"{source} was reformatted, which changes the bytes of its responses.", _FORMATTER_HINT)


class _RecordingBuilder:
    def __init__(self) -> None:
        self.recording = Recording(events=[], start_time=0)
        self._parameter_values: dict[str, Any] = {}
        self._parameters: dict[tuple[bytes, tuple[str, ...]], Any] = {}
        self._nodes: dict[str, MessageNode] = {}
        self._message_digests: dict[str, str] = {}

    def add_line(self, line: bytes) -> None:
        """Add `line`. Raise `KeyError` if it refers to an unknown id, and `ValueError` if it is invalid."""
        kind = match[1].decode() if (match := _KIND_PATTERN.match(line)) else ""
        if kind == "message":
            self._add_message(msgspec.json.decode(line, type=_MessageLine))
        elif kind == "event":
            self._add_event(msgspec.json.decode(line, type=_EventLine))
        elif kind == "parameter":
            fields = msgspec.json.decode(line, type=_ParameterLine)
            self._parameter_values[fields.parameter] = decode_json(fields.data)
        elif kind == "calibration":
            self.recording.calibration = msgspec.json.decode(line, type=_CalibrationLine).calibration
        elif kind == FORMAT_KEY:
            header = msgspec.json.decode(line, type=_HeaderLine)
            self.recording = Recording(events=[], **msgspec.structs.asdict(header))
        else:
            raise ValueError(f"its kind {kind[:40]!r} is unknown")

    def _add_message(self, line: _MessageLine) -> None:
        if line.same_as:
            message, digest = self._nodes[line.same_as].message, self._message_digests[line.same_as]
        else:
            message = decode_json(line.data)
            digest = self._message_digests[line.message] = hash_json(message)
        parent = self._nodes[line.parent] if line.parent else None
        self._nodes[line.message] = build_message_node(message, digest, parent)

    def _add_event(self, line: _EventLine) -> None:
        key = bytes(line.parameters), line.references
        if key not in self._parameters:
            parameters = self._parameters[key] = decode_json(line.parameters)
            for name in line.references:
                parameters[name] = self._parameter_values[parameters[name]]
        if line.last_message and type(self._parameters[key]) is not dict:
            raise ValueError("it has messages, so its parameters must be an object")
        request = RecordedRequest(
            channel=line.channel,
            endpoint=line.endpoint,
            protocol=line.protocol,
            parameters=self._parameters[key],
            last_message=self._nodes[line.last_message] if line.last_message else None,
            task_path=line.task_path,
        )
        body = bytes(line.json) or line.text.encode() or line.base64
        response = Response(status=line.status, content_type=line.content_type, body=body, is_aborted=line.is_aborted)
        self.recording.events.append(
            Event(request=request, response=response, start_time=line.start_time, end_time=line.end_time)
        )
