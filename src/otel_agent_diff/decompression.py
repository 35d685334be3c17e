"""Decompress gzip and zstd incrementally, with a limit on the output size.

The standard library's file readers are unsuitable: on truncated input they either discard the data that precedes the
truncation or do not report it.
"""

__lazy_modules__ = ["backports", "compression", "zlib"]

import sys
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Literal

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

type Codec = Literal["gzip", "zstd"]

GZIP_WBITS = 31  # Selects the gzip header and the largest window in zlib.

_MAX_CHUNK_BYTES = 2**18


class CorruptDataError(ValueError):
    """The input is not valid for its codec."""


class SizeLimitError(Exception):
    """The decompressed data is larger than `max_bytes`."""


class Decompressor:
    """Decompress consecutive gzip members or zstd frames, up to `max_bytes` of output in total."""

    def __init__(self, codec: Codec, max_bytes: int) -> None:
        self._create_frame_decoder: Callable[[], Any] = (
            partial(zlib.decompressobj, GZIP_WBITS) if codec == "gzip" else zstd.ZstdDecompressor
        )
        self._codec_error: type[Exception] = zlib.error if codec == "gzip" else zstd.ZstdError
        self._frame_decoder = self._create_frame_decoder()
        self._max_bytes = max_bytes
        self._output_bytes = 0

    @property
    def is_complete(self) -> bool:
        """Whether the input so far ends at the end of a member or frame."""
        return bool(self._frame_decoder.eof)

    def decompress(self, data: bytes) -> Iterator[bytes]:
        """Yield the output for `data`, the next part of the input, in chunks of bounded size.

        Raises:
            CorruptDataError: `data` is invalid.
            SizeLimitError: The output exceeds `max_bytes`. The first `max_bytes + 1` bytes are yielded before this.
        """
        has_pending_output = False
        while (data or has_pending_output) and self._output_bytes <= self._max_bytes:
            if self.is_complete:
                self._frame_decoder = self._create_frame_decoder()
            decoder, max_length = self._frame_decoder, min(self._max_bytes + 1 - self._output_bytes, _MAX_CHUNK_BYTES)
            try:
                chunk = decoder.decompress(data, max_length)
            except self._codec_error as error:
                raise CorruptDataError(str(error)) from None
            self._output_bytes += len(chunk)
            yield chunk
            has_pending_output = len(chunk) == max_length and not decoder.eof
            # zlib returns the input that it has not processed, and zstd retains it.
            data = decoder.unused_data if decoder.eof else getattr(decoder, "unconsumed_tail", b"")
        if self._output_bytes > self._max_bytes:
            raise SizeLimitError(f"the decompressed data exceeds the limit of {self._max_bytes:,} bytes")
