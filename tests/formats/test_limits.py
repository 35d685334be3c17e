"""Test the limits on size, nesting and memory."""

import gzip
import json
import os
import tracemalloc

import pytest
from converters import FORMAT_ENCODERS, frame_records, zstd
from trace_builder import build_trace, make_call, read_records

from otel_agent_diff import InputError
from otel_agent_diff.formats import detection, framing, stream

TRACE = build_trace(make_call("pay", {"to": "zoe"}))
OTLP_LINE = TRACE.encode_otlp()
REQUEST = json.loads(OTLP_LINE)


def compress_framed(data):
    return frame_records([zstd.compress(data)])


@pytest.mark.parametrize("compress", [gzip.compress, zstd.compress, compress_framed])
@pytest.mark.parametrize("limit_name", ["MAX_DECOMPRESSED_BYTES", "MAX_RECORD_BYTES"])
def test_input_is_rejected_over_size_limit(load_bytes, monkeypatch, compress, limit_name):
    monkeypatch.setattr(stream, limit_name, 2**20)
    with pytest.raises(InputError, match="more than 1 MiB, which is the limit"):
        load_bytes(compress(b'{"resourceSpans": "' + b"x" * 2**23))


def test_framed_records_share_decompressed_size_limit(load_bytes, monkeypatch):
    monkeypatch.setattr(stream, "MAX_DECOMPRESSED_BYTES", 2 * len(OTLP_LINE))
    assert load_bytes(compress_framed(OTLP_LINE) * 2) == [TRACE.build_card()]
    with pytest.raises(InputError, match="which is the limit"):
        load_bytes(compress_framed(OTLP_LINE) * 3)


@pytest.mark.parametrize(
    ("module", "limit_name", "padding"),
    [(framing, "MAX_WHITESPACE_BYTES", b" "), (detection, "MAX_SKIPPED_LINES", b"a\n")],
)
def test_padding_limit_applies_between_records(load_bytes, monkeypatch, module, limit_name, padding):
    monkeypatch.setattr(module, limit_name, 100)
    assert load_bytes((padding * 90 + OTLP_LINE) * 3) == [TRACE.build_card()]
    with pytest.raises(InputError, match="in a row"):
        load_bytes(OTLP_LINE + padding * 101)


def test_nested_compression_is_rejected_over_layer_limit(load_bytes):
    data = OTLP_LINE
    for _ in range(stream.MAX_COMPRESSION_LAYERS):
        data = gzip.compress(data)
    assert load_bytes(data) == [TRACE.build_card()]
    with pytest.raises(InputError, match="compressed more than 4 times"):
        load_bytes(gzip.compress(data))


@pytest.mark.parametrize("prefix", [b"[", b'{"a":', b'{"data":[', b'{"resourceSpans":[{"x":'])
def test_deeply_nested_json_is_rejected(load_bytes, prefix):
    with pytest.raises(InputError, match="nested too deeply"):
        load_bytes(prefix * 100_000)


@pytest.mark.parametrize("depth", [framing.MAX_JSON_DEPTH - 10, 450, 900])
@pytest.mark.parametrize("format_name", ["Flat spans", "Phoenix", "Jaeger"])
def test_nested_attribute_is_rejected_only_over_depth_limit(load_bytes, format_name, depth):
    nested_value = b'{"a":' * depth + b"1" + b"}" * depth
    data = FORMAT_ENCODERS[format_name]([REQUEST]).replace(rb'"{\"to\": \"zoe\"}"', nested_value)
    try:
        assert [step.name for step in load_bytes(data)[0].tools] == ["pay"]
    except InputError as error:
        assert depth > framing.MAX_JSON_DEPTH
        assert "nested too deeply" in error.problem


@pytest.mark.parametrize(
    "format_name", ["OTLP JSON lines", "OTLP JSON lines, gzip", "OTLP protobuf, bare", "OTLP protobuf, framed zstd"]
)
def test_peak_memory_is_independent_of_file_size(tmp_path, format_name):
    encode, path = FORMAT_ENCODERS[format_name], tmp_path / "large"
    large_request = json.loads(build_trace(make_call("get", result=os.urandom(50_000).hex())).encode_otlp())
    path.write_bytes(encode([large_request]) * 150)
    list(read_records(encode([REQUEST]), "warm-up"))  # Triggers the lazy imports.
    tracemalloc.start()
    with path.open("rb") as file:
        span_count = sum(1 for _ in detection.read_stream(stream.open_stream(file, "large"), set()))
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert span_count == 600
    assert peak_bytes < 3_000_000
