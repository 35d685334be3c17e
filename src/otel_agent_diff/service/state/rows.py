"""Encode and decode a row of the `entries` table: the entries of one trace from one request, one per line.

State format 2 stores a row as a zstd frame with a checksum. Format 1 stored the lines as they are, and such rows remain
after an upgrade.
"""

from otel_agent_diff.decompression import zstd
from otel_agent_diff.formats.stream import ZSTD_MAGIC

_COMPRESSION_OPTIONS: dict[int, int] = {
    zstd.CompressionParameter.compression_level: 1,
    zstd.CompressionParameter.checksum_flag: 1,
}
# Creating a compressor takes longer than compressing a row. It has its own lock.
_compressor = zstd.ZstdCompressor(options=_COMPRESSION_OPTIONS)


def encode_row(entries: list[bytes]) -> bytes:
    return _compressor.compress(b"\n".join(entries), zstd.ZstdCompressor.FLUSH_FRAME)


def decode_row(row: bytes) -> tuple[list[bytes], bool]:
    """Return the entries that can be read from `row`, and whether it is intact."""
    if not row.startswith(ZSTD_MAGIC):
        # SQLite cannot detect a zeroed page at the end of a long value, but JSON has no NUL byte.
        return row.split(b"\n"), row.startswith(b"{") and b"\0" not in row
    try:
        return zstd.decompress(row).split(b"\n"), True
    except zstd.ZstdError:
        return [], False
