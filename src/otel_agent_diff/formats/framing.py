"""Split a stream into documents: binary OTLP requests, or JSON documents and the lines of text between them."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress

import msgspec

from otel_agent_diff.errors import InputError
from otel_agent_diff.formats import stream as streams
from otel_agent_diff.formats.stream import ByteStream
from otel_agent_diff.values.parsing import escape_json_surrogates

CONSOLE_FORMAT_NAME = "console exporter output"
MAX_JSON_DEPTH = 200
MAX_WHITESPACE_BYTES = 2**24

_LENGTH_PREFIX_BYTES = 4
_MAX_FIELD_HEADER_BYTES = 6  # A protobuf tag and a varint length of up to 35 bits.
_RESOURCE_FIELD_TAG = 0x0A  # Field 1, length-delimited.

_LOOKAHEAD_BYTES = 4096
_match_whitespace = re.compile(rb"(?:\s++|\xef\xbb\xbf)*+").match  # Each of several concatenated files may have a BOM.
_match_json_start = re.compile(rb'(?:\[\s*+)*+(?:\{\s*+(?:["}]|\Z)|(?<=[\[\s])(?:\]|\Z))').match
# Few files need these patterns, so they are compiled on first use.
_UNINDENTED_CLOSING_BRACKET = rb"\n[}\]]"
_TEXT_BEFORE_BRACKET = rb'(?s)(?:[^"{}\[\]]++|"(?:[^"\\]++|\\.)*+")*+'
_EXPORTER_OUTPUT_START = rb'\{\s*\Z|\{\s*"resource_?[SsLl]'


def read_framed_request(stream: ByteStream) -> bytes:
    """Read and decompress one length-prefixed record. Raise EOFError if `stream` ends within it."""
    length = int.from_bytes(_read_exactly(stream, _LENGTH_PREFIX_BYTES))
    if not length:  # A crash can leave zeros in place of records.
        raise ValueError("its length prefix is 0")
    record = _read_exactly(stream, length)
    if not streams.is_compressed(record):
        return record
    compressed = ByteStream(iter([record]), stream.source)
    decompressed = ByteStream(streams.decompress_stream(compressed, parent=stream), stream.source)
    record = decompressed.read_remainder()
    if decompressed.is_truncated:
        raise ValueError("its compressed data is truncated")
    return record


def read_unframed_request(stream: ByteStream) -> bytes:
    """Read one resource of a protobuf request, which is itself a valid request. Raise EOFError if it is truncated."""
    tag, *length_bytes = stream.peek(_MAX_FIELD_HEADER_BYTES)
    if tag != _RESOURCE_FIELD_TAG:
        raise ValueError(f"its protobuf tag is {tag:#04x}, expected {_RESOURCE_FIELD_TAG:#04x}")
    length = 0
    for index, byte in enumerate(length_bytes):
        length |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return _read_exactly(stream, index + 2 + length)
    raise EOFError


def _read_exactly(stream: ByteStream, size: int) -> bytes:
    if size > streams.MAX_RECORD_BYTES:
        raise stream.build_size_error()
    if not stream.fill(size):
        raise EOFError
    return stream.read(size)


class JsonDocumentSplitter:
    """Iterate over the JSON documents in `stream` and the lines of other text between them.

    To avoid scanning each document twice, its end is inferred from the layout: it is one line if that line ends with a
    closing bracket, and otherwise extends to the next unindented closing bracket. Once `rescan_document` finds that
    inference wrong, the rest of the stream is split by matching brackets.

    `line_number` and `is_json` describe the current document.
    """

    def __init__(self, stream: ByteStream) -> None:
        self.line_number = 1
        self.is_json = False
        self._stream = stream
        self._end_offset = 0
        self._is_layout_reliable = True
        self._is_single_line = False

    def __iter__(self) -> Iterator[bytes]:
        """Yield each document. It stays in the stream's buffer until the next is requested."""
        stream = self._stream
        while self._skip_whitespace():
            self.is_json = _match_json_start(stream.buffer, 0, _LOOKAHEAD_BYTES) is not None
            self._is_single_line = False
            if not self.is_json:
                self._end_offset = self._find_text_end()
            elif self._is_layout_reliable:
                self._end_offset = self._find_end_by_layout()
            else:
                self._end_offset = self._find_end_by_brackets()
            yield stream.peek(self._end_offset)
            if not self._is_single_line:
                self.line_number += stream.buffer.count(b"\n", 0, self._end_offset)
            del stream.buffer[: self._end_offset]

    def rescan_document(self) -> bytes:
        """Return the current document again, delimited by matching brackets."""
        end_offset = self._find_end_by_brackets()
        if end_offset != self._end_offset:
            self._end_offset = end_offset
            self._is_layout_reliable = self._is_single_line = False
        return self._stream.peek(end_offset)

    def _skip_whitespace(self) -> bool:
        """Consume leading whitespace, and return whether any data follows it."""
        stream, buffer = self._stream, self._stream.buffer
        skipped_bytes = 0
        while skipped_bytes <= MAX_WHITESPACE_BYTES:
            stream.fill(_LOOKAHEAD_BYTES)
            whitespace = _match_whitespace(buffer)
            if not whitespace or not whitespace.end():
                return bool(buffer)
            self.line_number += buffer.count(b"\n", 0, whitespace.end())
            skipped_bytes += whitespace.end()
            del buffer[: whitespace.end()]
        raise InputError(
            f"{stream.source} exceeds the limit of {MAX_WHITESPACE_BYTES >> 20} MiB of whitespace in a row.",
            "check the program that wrote it",
        )

    def _find_line_end(self) -> int:
        if self._stream.buffer.startswith(b"\0"):  # It is not text, so it need not be read to its end.
            return len(self._stream.buffer.partition(b"\n")[0])
        return self._stream.fill_record(_find_newline)

    def _find_text_end(self) -> int:
        # An exporter that shares stdout with the program may start writing in the middle of a line.
        line_end = self._find_line_end()
        exporter_output = re.compile(_EXPORTER_OUTPUT_START).search(self._stream.buffer, 1, line_end)
        return exporter_output.start() if exporter_output else line_end

    def _find_end_by_layout(self) -> int:
        buffer, offset = self._stream.buffer, self._find_line_end()
        if buffer[max(0, offset - 200) : offset].rstrip().endswith((b"}", b"]")):
            self._is_single_line = True
            return offset
        return self._stream.fill_record(_find_unindented_bracket, offset)

    def _find_end_by_brackets(self) -> int:
        buffer, skip_to_bracket = self._stream.buffer, re.compile(_TEXT_BEFORE_BRACKET).match
        depth = offset = 0
        while skipped_text := skip_to_bracket(buffer, offset):
            offset, buffered_bytes = skipped_text.end(), len(buffer)
            if offset == buffered_bytes or buffer[offset] == ord('"'):
                # Doubling the unscanned part keeps the scan of a long string linear.
                self._stream.fill(2 * buffered_bytes - offset + 1)
                if len(buffer) == buffered_bytes:
                    break
                continue
            depth += 1 if buffer[offset] in b"{[" else -1
            offset += 1
            if depth > MAX_JSON_DEPTH:
                raise RecursionError
            if not depth:
                return offset
        return len(buffer)


def _find_newline(data: bytes | bytearray, offset: int) -> int:
    return data.find(b"\n", offset)


def _find_unindented_bracket(data: bytes | bytearray, offset: int) -> int:
    match = re.compile(_UNINDENTED_CLOSING_BRACKET).search(data, offset)
    return match.end() if match else -1


def repair_json(document: bytes) -> bytes:
    """Convert NaN, Infinity and lone surrogates in `document` to strict JSON. Python and JavaScript emit them."""
    with suppress(json.JSONDecodeError):
        return msgspec.json.encode(json.loads(escape_json_surrogates(document.decode()), parse_constant=str))
    return document


def find_syntax_error(document: bytes) -> str | None:
    """Return the parser's error message for `document`, or None if it is valid JSON."""
    try:
        msgspec.json.decode(document, type=msgspec.Raw)
    except msgspec.DecodeError as error:
        return str(error).removeprefix("JSON is malformed: ")
    return None


def is_truncated_json(document: bytes) -> bool:
    """Return whether `document` is an incomplete prefix of JSON that is valid or that `repair_json` can fix."""
    text = escape_json_surrogates(document.rstrip().decode(errors="ignore"))
    text = re.sub(r"NaN|Infinity", "0", text)
    # msgspec identifies truncation only by its message, and reports a partial number as a syntax error.
    return find_syntax_error(re.sub(r"(?<=\d)[.eE+-]{1,2}\Z|-\Z", "", text).encode()) == "Input data was truncated"
