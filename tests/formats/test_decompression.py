import gzip

import pytest
from converters import zstd

from otel_agent_diff.decompression import CorruptDataError, Decompressor, SizeLimitError

pytestmark = pytest.mark.parametrize(("codec", "compress"), [("gzip", gzip.compress), ("zstd", zstd.compress)])


@pytest.mark.parametrize("chunk_size", [1, 7, 1000])
def test_decompressor_reads_all_frames_at_exact_limit(codec, compress, chunk_size):
    data = compress(b"first") + compress(b"") + compress(b"second")
    decompressor = Decompressor(codec, max_bytes=11)
    chunks = [data[start : start + chunk_size] for start in range(0, len(data), chunk_size)]
    assert b"".join(output for chunk in chunks for output in decompressor.decompress(chunk)) == b"firstsecond"
    assert decompressor.is_complete


@pytest.mark.parametrize("frame_sizes", [[101], [10**7], [60, 60], [100, 1]])
def test_decompressor_stops_one_byte_past_limit(codec, compress, frame_sizes):
    decompressor, output = Decompressor(codec, max_bytes=100), bytearray()
    with pytest.raises(SizeLimitError, match="limit of 100 bytes"):
        for chunk in decompressor.decompress(b"".join(compress(b"x" * size) for size in frame_sizes)):
            output += chunk
    assert len(output) == 101


def test_decompressor_keeps_output_before_truncation(codec, compress):
    decompressor = Decompressor(codec, max_bytes=100)
    assert b"".join(decompressor.decompress(compress(b"first") + compress(b"second")[:6])) == b"first"
    assert not decompressor.is_complete


def test_decompressor_rejects_trailing_garbage(codec, compress):
    with pytest.raises(CorruptDataError):
        list(Decompressor(codec, max_bytes=100).decompress(compress(b"first") + b"not compressed"))
