"""Buffer, decompress and transcode a file incrementally, so that memory holds one record rather than the file."""

__lazy_modules__ = ["otel_agent_diff.decompression"]

import codecs
import json
import os
import stat
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import IO, override

from otel_agent_diff.decompression import Codec, CorruptDataError, Decompressor, SizeLimitError, zstd
from otel_agent_diff.errors import InputError

CHUNK_BYTES = 2**18
MAX_RECORD_BYTES = 2**30
MAX_DECOMPRESSED_BYTES = 2**32
MAX_COMPRESSION_LAYERS = 4

REEXPORT_HINT = "wait until the exporter has finished writing, then export or copy the file again"

_GZIP_MAGIC = b"\x1f\x8b"
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_ZSTD_SKIPPABLE_MAGIC = b"\x2a\x4d\x18"  # At offset 1. pzstd output starts with a skippable frame.
_COMPRESSED_CHUNK_BYTES = 2**11  # Small, so that the compression ratio of a file's start is known precisely.
_COMPRESSION_RATIO_MARGIN = 4  # The rest of a file may compress better than its start.
_RATIO_SAMPLE_BYTES = 2**24
_READ_AHEAD_THRESHOLD_BYTES = 2**26  # A larger record is buffered only once its size is known to be within the limit.
_READ_AHEAD_ZSTD_LEVEL = -1

# Returns the offset at which a record ends, searching from a given offset, or -1. A delimiter has at most two bytes.
type EndFinder = Callable[[bytes | bytearray, int], int]


class ByteStream:
    """A buffered reader over `chunks`, which raises EOFError if its data is truncated.

    `buffer` contains the bytes that have been fetched but not consumed. `source` names the input in error messages.
    """

    def __init__(self, chunks: Iterator[bytes], source: str) -> None:
        self.source = source
        self.buffer = bytearray()
        self.is_truncated = False
        self.decompressed_bytes = 0
        self.fetched_bytes = 0
        self._chunks = chunks
        self._read_ahead_chunks: deque[bytearray] = deque()

    def fill(self, size: int) -> bool:
        """Buffer at least `size` bytes. Return False if the input ends first."""
        while len(self.buffer) < size:
            if len(self.buffer) > MAX_RECORD_BYTES:
                raise self.build_size_error()
            if (chunk := self.fetch_chunk()) is None:
                return False
            self.buffer += chunk
        return True

    def fill_record(self, find_end: EndFinder, offset: int = 0) -> int:
        """Buffer the record that starts the buffer, and return its size. The end of the input also ends it."""
        is_size_checked = False
        while (end_offset := find_end(self.buffer, offset)) < 0:
            buffered_bytes = len(self.buffer)
            if buffered_bytes > _READ_AHEAD_THRESHOLD_BYTES and not is_size_checked:
                self._check_record_size(find_end)
                is_size_checked = True
            if not self.fill(buffered_bytes + 1):
                return buffered_bytes
            offset = max(offset, buffered_bytes - 1)
        return end_offset

    def peek(self, size: int) -> bytes:
        """Return up to `size` bytes without consuming them."""
        self.fill(size)
        return bytes(memoryview(self.buffer)[:size])

    def read(self, size: int) -> bytes:
        """Consume and return up to `size` bytes."""
        data = self.peek(size)
        del self.buffer[:size]
        return data

    def read_remainder(self) -> bytes:
        """Consume and return the rest of the input, as one record."""
        return self.read(self.fill_record(lambda _data, _offset: -1))

    def fetch_chunk(self) -> bytes | None:
        """Return the chunk that follows the buffer, without buffering it, or None at the end of the input."""
        chunk = zstd.decompress(self._read_ahead_chunks.popleft()) if self._read_ahead_chunks else self._pull_chunk()
        self.fetched_bytes += len(chunk or b"")
        return chunk

    def detach_chunks(self) -> Iterator[bytes]:
        """Consume the stream without copying its chunks, then raise EOFError if it is truncated."""
        yield self.read(len(self.buffer))
        yield from iter(self.fetch_chunk, None)
        if self.is_truncated:
            raise EOFError

    def iter_chunks(self, size: int) -> Iterator[bytes]:
        """Consume the stream in chunks of `size` bytes, then raise EOFError if it is truncated."""
        yield from iter(partial(self.read, size), b"")
        if self.is_truncated:
            raise EOFError

    def build_size_error(self) -> InputError:
        """Build the error for a record larger than `MAX_RECORD_BYTES`."""
        return InputError(
            f"{self.source} contains a record of more than {MAX_RECORD_BYTES >> 20:,} MiB, which is the limit.",
            "export it in batches, as JSON lines or framed protobuf",
        )

    def _pull_chunk(self) -> bytes | None:
        try:
            return next(self._chunks, None)
        except EOFError:
            self.is_truncated = True
            return None

    def _check_record_size(self, find_end: EndFinder) -> None:
        record_bytes, last_byte = len(self.buffer), bytes(self.buffer[-1:])
        for chunk in filter(None, self._read_ahead()):
            if find_end(last_byte + chunk[:1], 0) >= 0 or find_end(chunk, 0) >= 0:
                return
            record_bytes, last_byte = record_bytes + len(chunk), chunk[-1:]
            if record_bytes > MAX_RECORD_BYTES:
                raise self.build_size_error()

    def _read_ahead(self) -> Iterator[bytes]:
        """Yield the chunks that follow the buffer. A pipe can be read only once, so they are retained, compressed."""
        for chunk in iter(self._pull_chunk, None):
            # The result is shrunk in place. Retaining it rather than a copy fragments the heap to many times its size.
            self._read_ahead_chunks.append(bytearray(zstd.compress(chunk, _READ_AHEAD_ZSTD_LEVEL)))
            yield chunk


class _RegularFileStream(ByteStream):
    """The content of a regular file, whose limits are checked by a second reader that retains nothing."""

    def __init__(self, file: IO[bytes], file_size: int, source: str) -> None:
        self._iter_raw_chunks = partial(_iter_file_chunks, file, file.tell())
        self._raw_size = file_size - file.tell()
        self._raw_stream = ByteStream(self._iter_raw_chunks(), source)
        self._may_need_dry_run = is_compressed(self._raw_stream.peek(4))
        self._second_reader: ByteStream | None = None
        super().__init__(_decode_content(self._raw_stream).detach_chunks(), source)

    @override
    def fetch_chunk(self) -> bytes | None:
        if self._may_need_dry_run and self._may_exceed_decompressed_limit():
            self._may_need_dry_run = False
            # Decompressing is much faster than decoding, so a dry run reaches the limit in seconds instead of minutes.
            deque(self._reread_chunks(), maxlen=0)
        return super().fetch_chunk()

    def _may_exceed_decompressed_limit(self) -> bool:
        if self.fetched_bytes - len(self.buffer) < _RATIO_SAMPLE_BYTES:
            return False
        compression_ratio = self.fetched_bytes / (self._raw_stream.fetched_bytes - len(self._raw_stream.buffer))
        return _COMPRESSION_RATIO_MARGIN * compression_ratio * self._raw_size > MAX_DECOMPRESSED_BYTES

    def _reread_chunks(self) -> Iterator[bytes]:
        with suppress(EOFError):  # The first reader reports a truncation when it gets there.
            yield from _decode_content(ByteStream(self._iter_raw_chunks(), self.source)).detach_chunks()

    @override
    def _read_ahead(self) -> Iterator[bytes]:
        if self._second_reader is None:
            self._second_reader = ByteStream(self._reread_chunks(), self.source)
        for chunk in iter(self._second_reader.fetch_chunk, None):
            if (bytes_ahead := self._second_reader.fetched_bytes - self.fetched_bytes) > 0:
                yield chunk[-bytes_ahead:]


def open_stream(file: IO[bytes], source: str) -> ByteStream:
    """Return the decompressed content of `file`, with text transcoded to UTF-8."""
    file_size = None
    with suppress(OSError):  # A file in memory has no descriptor.
        status = os.fstat(file.fileno())
        file_size = status.st_size if stat.S_ISREG(status.st_mode) else None
    if file_size:
        return _RegularFileStream(file, file_size, source)
    return _decode_content(ByteStream(iter(partial(file.read, CHUNK_BYTES), b""), source))


def is_binary(stream: ByteStream) -> bool:
    """Return whether `stream` contains framed records or unframed protobuf."""
    return is_framed(stream) or _is_unframed_protobuf(stream.peek(CHUNK_BYTES))


def is_framed(stream: ByteStream) -> bool:
    """Return whether `stream` has the Collector's framing: a 4-byte big-endian length before each record."""
    header = stream.peek(8)
    if header < b"\t":  # The first byte of a length below 144 MiB is lower than any character of text.
        return header.startswith((b"\n", b"{", ZSTD_MAGIC), 4)
    has_large_resource = header[:1] != b"\n" and header[4:5] == b"\n" and header[5:6] >= b"\x80"
    return header.startswith(ZSTD_MAGIC, 4) or (
        has_large_resource and _is_unframed_protobuf(stream.peek(CHUNK_BYTES)[4:])
    )


def is_compressed(header: bytes) -> bool:
    """Return whether `header` starts with a gzip or zstd magic number."""
    return header.startswith((_GZIP_MAGIC, ZSTD_MAGIC)) or header.startswith(_ZSTD_SKIPPABLE_MAGIC, 1)


def decompress_stream(compressed: ByteStream, parent: ByteStream) -> Iterator[bytes]:
    """Yield the decompressed content of `compressed`, then raise EOFError if it is truncated.

    The output is added to `parent.decompressed_bytes`, so the compressed records of one file share one size limit.
    """
    codec: Codec = "gzip" if compressed.peek(2) == _GZIP_MAGIC else "zstd"
    decompressor = Decompressor(codec, MAX_DECOMPRESSED_BYTES - parent.decompressed_bytes)
    try:
        for compressed_chunk in compressed.iter_chunks(_COMPRESSED_CHUNK_BYTES):
            for chunk in decompressor.decompress(compressed_chunk):
                parent.decompressed_bytes += len(chunk)
                yield chunk
    except CorruptDataError as error:
        raise InputError(f"{parent.source} contains corrupt {codec} data: {error}.", REEXPORT_HINT) from None
    except SizeLimitError:
        raise InputError(
            f"{parent.source} decompresses to more than {MAX_DECOMPRESSED_BYTES >> 20:,} MiB, which is the limit.",
            "decompress it first, or export fewer runs per file",
        ) from None
    if not decompressor.is_complete:
        raise EOFError


def _iter_file_chunks(file: IO[bytes], offset: int) -> Iterator[bytes]:
    """Yield the chunks of `file` from `offset`, even if another reader moves its position in between."""
    file.seek(offset)
    while chunk := file.read(CHUNK_BYTES):
        offset += len(chunk)
        yield chunk
        file.seek(offset)


def _decode_content(raw_stream: ByteStream) -> ByteStream:
    stream = _open_compression_layers(raw_stream)
    header = stream.peek(4)
    is_ascii = header.isascii() and 0 not in header  # This check saves most diffs the import of `json`.
    if is_ascii or is_binary(stream) or (encoding := json.detect_encoding(header)) == "utf-8":
        return stream
    return ByteStream(map(str.encode, codecs.iterdecode(stream.detach_chunks(), encoding)), stream.source)


def _open_compression_layers(stream: ByteStream) -> ByteStream:
    for _ in range(MAX_COMPRESSION_LAYERS + 1):
        if not is_compressed(stream.peek(4)):
            return stream
        stream = ByteStream(decompress_stream(stream, parent=stream), stream.source)
    raise InputError(
        f"{stream.source} is compressed more than {MAX_COMPRESSION_LAYERS} times, which is the limit.",
        "decompress it first",
    )


def _is_unframed_protobuf(header: bytes) -> bool:
    # The tag of field 1 is also a newline, but the tag of field 2 (0x12) does not occur in text.
    return header[:1] == b"\n" and header[1:2] != b"\0" and b"\x12" in header
