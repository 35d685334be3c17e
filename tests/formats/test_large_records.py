"""Test records above the read-ahead threshold: they are read exactly, or refused without being buffered."""

import gzip
import json
import random
import tracemalloc
from io import BytesIO

import pytest
from converters import FORMAT_ENCODERS, zstd
from trace_builder import build_trace, make_call

from otel_agent_diff import InputError
from otel_agent_diff.decompression import Decompressor
from otel_agent_diff.formats import detection, stream
from otel_agent_diff.recordings.decoding import decode_recording

ENCODERS = {
    "plain": bytes,
    "gzip": gzip.compress,
    "zstd": zstd.compress,
    "UTF-16": lambda data: data.decode().encode("utf-16"),
}


@pytest.fixture(params=["file", "pipe"])
def open_bytes(request, tmp_path):
    """Return a function that opens bytes as a regular file, or as a source that is read only once."""
    with (tmp_path / "input").open("w+b") as file:

        def open_data(data):
            if request.param == "pipe":
                return stream.open_stream(BytesIO(data), "input")
            file.truncate(file.seek(0))
            file.write(data)
            file.seek(0)
            return stream.open_stream(file, "input")

        yield open_data


def read_spans(byte_stream):
    return list(detection.read_stream(byte_stream, set()))


def build_request(seed, result_bytes):
    result = random.Random(seed).randbytes(result_bytes).hex()
    return json.loads(build_trace(make_call("get", result=result), seed=seed).encode_otlp())


@pytest.mark.parametrize("encode", ENCODERS.values(), ids=ENCODERS)
@pytest.mark.parametrize("indent", [None, 2])
def test_read_ahead_loses_no_bytes(open_bytes, monkeypatch, encode, indent):
    requests = [build_request(seed, size) for seed, size in enumerate([9000, 10, 20_000, 7000])]
    data = encode("\n".join(json.dumps(request, indent=indent) for request in requests).encode())
    expected_spans = read_spans(open_bytes(data))
    assert len(expected_spans) == 16
    monkeypatch.setattr(stream, "_READ_AHEAD_THRESHOLD_BYTES", 5000)
    monkeypatch.setattr(stream, "MAX_RECORD_BYTES", 100_000)  # Above each record, and below their sum.
    for chunk_bytes in (7, 1000, 4096):
        monkeypatch.setattr(stream, "CHUNK_BYTES", chunk_bytes)
        assert read_spans(open_bytes(data)) == expected_spans


def test_read_ahead_keeps_evidence_of_truncation(open_bytes, monkeypatch):
    data = gzip.compress(FORMAT_ENCODERS["OTLP JSON lines"]([build_request(1, 10), build_request(2, 30_000)]))[:-3000]
    expected_records = read_spans(open_bytes(data))
    assert "its compressed data ends too early" in expected_records[-1].description
    monkeypatch.setattr(stream, "_READ_AHEAD_THRESHOLD_BYTES", 5000)
    monkeypatch.setattr(stream, "CHUNK_BYTES", 1000)
    assert read_spans(open_bytes(data)) == expected_records


@pytest.mark.parametrize("encode", [bytes, zstd.compress])
@pytest.mark.parametrize(
    ("prefix", "block", "read"),
    [
        (b'{"resourceSpans":[', b'{"a":1},', read_spans),
        (b'{\n "resourceSpans":[', b'\n {"a":1},', read_spans),
        (b"text", b"a" * 8, read_spans),
        (b'{"otel_agent_diff_recording":1,', b'"a":123,', decode_recording),
        (b'{"schema_version":2', b'\n"a":12,', stream.ByteStream.read_remainder),
    ],
)
def test_oversize_record_is_refused_without_being_buffered(open_bytes, monkeypatch, encode, prefix, block, read):
    monkeypatch.setattr(stream, "_READ_AHEAD_THRESHOLD_BYTES", 2**19)
    monkeypatch.setattr(stream, "MAX_RECORD_BYTES", 2**23)
    byte_stream = open_bytes(encode(prefix + block * (2**20 + 2**16)))
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="input contains a record of more than 8 MiB"):
            read(byte_stream)
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()


def test_dry_run_refuses_file_that_decompresses_past_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(stream, "_RATIO_SAMPLE_BYTES", 2**18)
    monkeypatch.setattr(stream, "MAX_DECOMPRESSED_BYTES", 2**23)
    line = FORMAT_ENCODERS["OTLP JSON lines"]([build_request(1, 10_000)])
    (path := tmp_path / "input").write_bytes(zstd.compress(line * 500))
    spans = []
    with path.open("rb") as file, pytest.raises(InputError, match="decompresses to more than 8 MiB"):
        spans.extend(detection.read_stream(stream.open_stream(file, "input"), set()))
    assert len(spans) < 800  # Without a dry run, 1,400 spans precede the limit.


@pytest.mark.parametrize("record_start", [b"\n\x80\x80\x80\x60\n\x00\x12", zstd.compress(b"")])
@pytest.mark.parametrize(("length", "expected_text"), [(200 * 2**20, "truncated in its first"), (2**31, "the limit")])
def test_framing_is_recognized_with_large_first_record(open_bytes, record_start, length, expected_text):
    with pytest.raises(InputError, match=expected_text):
        read_spans(open_bytes(length.to_bytes(4) + record_start))


@pytest.mark.parametrize(("codec", "compress"), [("gzip", gzip.compress), ("zstd", zstd.compress)])
@pytest.mark.parametrize("size", [2**18 - 1, 2**18, 2**20, 2**20 + 1])
def test_decompressor_yields_bounded_chunks(codec, compress, size):
    decompressor = Decompressor(codec, max_bytes=2 * size)
    chunks = list(decompressor.decompress(compress(b"a" * size) + compress(b"b" * size)))
    assert b"".join(chunks) == b"a" * size + b"b" * size
    assert max(map(len, chunks)) <= 2**18
    assert decompressor.is_complete
