"""Define format 1 of a recording, and encode a recording in it.

The file is JSON Lines. The first key of a line gives its kind, and a line refers only to lines before it:

    otel_agent_diff_recording   The format version, and the fields of the run.
    parameter                   A large request parameter, such as the tool definitions.
    message                     A message and the id of its parent. `same_as` replaces `data` that is already stored.
    event                       A request, which names its last message, and the response.
    calibration                 The values that a replay may rename.
    end                         The SHA-256 of the lines before it, each with one LF.

Each line ends with the CRC-32 of its preceding bytes, which locates an edit. An id is the start of a SHA-256, but a
reader treats it as opaque. Files of this format must open in every later release.
"""

import base64
import zlib
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from typing import Any

import msgspec

from otel_agent_diff.formats.recording_header import FORMAT_KEY
from otel_agent_diff.recordings.json_values import encode_json, hash_json
from otel_agent_diff.recordings.model import Event, MessageNode, Recording

FORMAT_VERSION = 1
CHECKSUM_SUFFIX_LENGTH = len(',"crc":"00000000"}')

_ID_LENGTH = 16
_MAX_INLINE_PARAMETER_BYTES = 128

type _Line = dict[str, Any]


def encode_recording(recording: Recording) -> Iterator[bytes]:
    """Yield the lines of `recording`, each with its line ending."""
    file_hash = sha256()
    for fields in _RecordingEncoder().build_lines(recording):
        line = _encode_line(fields)
        file_hash.update(line)
        yield line
    yield _encode_line({"end": file_hash.hexdigest()})


def build_checksum_suffix(line_prefix: bytes) -> bytes:
    return b',"crc":"%08x"}' % zlib.crc32(line_prefix)


def _encode_line(fields: _Line) -> bytes:
    members = {key: value for key, value in fields.items() if value is not None or key in ("data", "parameters")}
    prefix = b"{" + b",".join(b'"%s":%s' % (key.encode(), encode_json(value)) for key, value in members.items())
    return prefix + build_checksum_suffix(prefix) + b"\n"


def _encode_body(body: bytes) -> _Line:
    """Return the most readable field from which `body` can be restored exactly."""
    try:
        text = body.decode()
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(body).decode()}
    # Embedded JSON is restored from its bytes in the file, so its spacing and escapes are kept.
    if text.startswith(("{", "[")) and text.endswith(("}", "]")) and text.isprintable():
        with suppress(ValueError, RecursionError):
            msgspec.json.decode(body)
            return {"json": msgspec.Raw(body)}
    return {"text": text}


class _RecordingEncoder:
    def __init__(self) -> None:
        self._node_digests: set[str] = set()
        self._message_ids: dict[str, str] = {}  # By `hash_json` of the message.
        self._parameter_ids: set[str] = set()

    def build_lines(self, recording: Recording) -> Iterator[_Line]:
        yield {
            FORMAT_KEY: FORMAT_VERSION,
            "case": recording.case,
            "start_time": recording.start_time,
            "exit_status": recording.exit_status,
        }
        for number, event in enumerate(recording.events, 1):
            yield from self._build_event_lines(number, event)
        if recording.calibration is not None:
            yield {"calibration": recording.calibration}

    def _build_event_lines(self, number: int, event: Event) -> Iterator[_Line]:
        request, response = event.request, event.response
        parameters, parameter_ids = request.parameters, {}
        if type(parameters) is dict:
            for name, value in parameters.items():
                if len(encode_json(value)) > _MAX_INLINE_PARAMETER_BYTES:
                    parameter_id = parameter_ids[name] = hash_json(value)[:_ID_LENGTH]
                    if parameter_id not in self._parameter_ids:
                        self._parameter_ids.add(parameter_id)
                        yield {"parameter": parameter_id, "data": value}
            parameters = parameters | parameter_ids
        yield from self._build_message_lines(request.last_message)
        yield {
            "event": number,
            "channel": request.channel,
            "endpoint": request.endpoint,
            "protocol": request.protocol,
            "task_path": request.task_path or None,
            "start_time": event.start_time,
            "end_time": event.end_time,
            "parameters": parameters,
            "references": list(parameter_ids) or None,  # The parameters whose value is the id of a `parameter` line.
            "last_message": _get_node_id(request.last_message),
            "status": response.status,
            "content_type": response.content_type,
            "is_aborted": response.is_aborted or None,
            **_encode_body(response.body),
        }

    def _build_message_lines(self, node: MessageNode | None) -> Iterator[_Line]:
        new_nodes = []
        while node and node.digest not in self._node_digests:
            self._node_digests.add(node.digest)
            new_nodes.append(node)
            node = node.parent
        for node in reversed(new_nodes):
            node_id = node.digest[:_ID_LENGTH]
            first_id = self._message_ids.setdefault(hash_json(node.message), node_id)
            content = {"data": node.message} if first_id == node_id else {"same_as": first_id}
            yield {"message": node_id, "parent": _get_node_id(node.parent), **content}


def _get_node_id(node: MessageNode | None) -> str | None:
    return node.digest[:_ID_LENGTH] if node else None
