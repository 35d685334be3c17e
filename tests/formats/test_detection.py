"""Test format detection, and the handling of corrupt input and of other data next to a trace."""

import gzip
import json
import os
import subprocess
import sys

import pytest
from converters import FORMAT_ENCODERS, encode_json_lines, frame_records, zstd
from trace_builder import TraceBuilder, build_trace, make_call, read_records

from otel_agent_diff import InputError
from otel_agent_diff.sources.loader import load_cards
from otel_agent_diff.telemetry import Truncation
from otel_agent_diff.values.hashing import Hasher

TRACE = build_trace(make_call("pay", {"to": "zoe"}))
OTLP_LINE = TRACE.encode_otlp()
REQUEST = json.loads(OTLP_LINE)


def decode_bytes(data):
    return list(read_records(data, "trace.json"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("indent", [None, 2])
def test_records_are_independent_of_encoding_and_indentation(encoding, indent):
    text = (json.dumps(REQUEST, indent=indent) + "\n\n").replace("\n", "\r\n")
    assert decode_bytes((text * 2).encode(encoding)) == decode_bytes(OTLP_LINE) * 2


@pytest.mark.parametrize("indent", [None, 2])
def test_request_array_is_equivalent_to_json_lines(indent):
    assert decode_bytes(json.dumps([REQUEST] * 2, indent=indent).encode()) == decode_bytes(OTLP_LINE * 2)


@pytest.mark.parametrize("compress", [gzip.compress, zstd.compress, lambda data: frame_records([zstd.compress(data)])])
def test_all_compressed_frames_are_read(compress):
    assert decode_bytes(compress(OTLP_LINE) * 3) == decode_bytes(OTLP_LINE) * 3


@pytest.mark.parametrize("compress", [gzip.compress, zstd.compress])
def test_compressed_truncation_is_reported_between_lines(load_bytes, compress):
    assert "cut off" in load_bytes(compress(OTLP_LINE) + compress(OTLP_LINE)[:6])[0].unfinished[0]


def test_complete_lines_are_kept_before_truncation():
    *spans, last_record = decode_bytes(OTLP_LINE + OTLP_LINE[:200])
    assert len(spans) == 4
    assert isinstance(last_record, Truncation)


@pytest.mark.parametrize(
    ("data", "cause"),
    [(b" \n", "empty"), (OTLP_LINE[:200], "cut off"), (b"a,b\n", "not JSON"), (b'{"a": 1}', "not a trace")],
)
def test_input_error_names_file_cause_and_remedy(data, cause):
    with pytest.raises(InputError, match=rf"trace\.json.*{cause}.*\nhint: ."):
        decode_bytes(data)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (OTLP_LINE + OTLP_LINE[40:] + OTLP_LINE, "line 2, is"),
        (OTLP_LINE + OTLP_LINE[:90] + b"\n" + OTLP_LINE, "line 2, is not JSON"),
        (OTLP_LINE + OTLP_LINE[:90] + OTLP_LINE, "line 2, is not JSON"),
        (OTLP_LINE + OTLP_LINE.replace(b"resourceSpans", b"resourceSpanz"), "line 2, is JSON, but not a trace"),
        (OTLP_LINE + b"\0" * 500 + b"\n" + OTLP_LINE, "line 2, is not text"),
        (OTLP_LINE + OTLP_LINE.replace(b"zoe", b"zo\xeb"), "line 2, is not text in UTF-8"),
        (b"<<<<<<< HEAD\n" + OTLP_LINE + b"=======\n" + OTLP_LINE, "line 1, contains a merge conflict"),
        (FORMAT_ENCODERS["Console exporter"]([REQUEST]).replace(b"}\n{", b"}\n", 1), "line 30, is"),
        (FORMAT_ENCODERS["Flat spans"]([REQUEST]) + b"half a row\n", "line 5, is not JSON"),
        (FORMAT_ENCODERS["OTLP protobuf, framed"]([REQUEST]) + b"\0" * 64, "record 2, is not valid OTLP"),
        (gzip.compress(OTLP_LINE)[:-8] + b"\0" * 8, "corrupt gzip"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_corrupt_record_is_reported_with_location(load_bytes, data, cause):
    """A corrupt record must not be skipped as program output."""
    with pytest.raises(InputError, match=f"input-file.*{cause}"):
        load_bytes(data)


def test_program_output_is_skipped_between_otlp_lines(load_bytes):
    output = b'[INFO] ready\n{"span_id": "1", "message": "hi"}\n[1, 2]\n{\'a\': 1}\n[{\'b\': 2}]\nworking... '
    assert load_bytes(output + OTLP_LINE + b"Done {\xe9}") == [TRACE.build_card()]


@pytest.mark.parametrize(
    ("format_name", "reported_name"),
    [("OTLP JSON lines", "OTLP JSON"), ("OTLP protobuf, framed zstd", "OTLP protobuf"), ("Tempo v2", "OTLP JSON")],
)
def test_error_names_format_span_count_and_scope_without_agent_steps(load_bytes, format_name, reported_name):
    trace = TraceBuilder()
    for _ in range(3):
        trace.add_span("GET /", None, {"http.request.method": "GET"})
    with pytest.raises(InputError, match=f"3 spans from kit.*read as {reported_name}"):
        load_bytes(FORMAT_ENCODERS[format_name]([json.loads(trace.encode_otlp())]))


def test_directory_skips_unrelated_files_but_not_corrupt_traces(tmp_path):
    requests = [{"resourceSpans": [{"scopeSpans": [{"spans": batch}]}]} for batch in (TRACE.spans[:2], TRACE.spans[2:])]
    files = {
        "stdout.log": b"Hello\n" + encode_json_lines(requests[:1]),
        "traces-2027-01-15.json": FORMAT_ENCODERS["OTLP protobuf, framed zstd"](requests[1:]),
        "README.md": b"For example:\n" + build_trace(seed=9).encode_otlp(),
        "package.json": b'{\n"name": "app"\n}\n',
        "logs.jsonl.1.gz": gzip.compress(b""),
        "settings.ini": b"[main]\n",
        "picture.png": b"\x89PNG\r\n\x1a\n\0\0",
        "notes.txt.gz": gzip.compress(b"Nothing here."),
    }
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    os.mkfifo(tmp_path / "pipe")
    assert load_cards([tmp_path], "all", Hasher()) == [TRACE.build_card()]
    (tmp_path / "jaeger-export").write_bytes(FORMAT_ENCODERS["Jaeger"]([REQUEST])[:400])
    with pytest.raises(InputError, match="jaeger-export is cut off"):
        load_cards([tmp_path], "all", Hasher())


def test_stdin_format_is_detected_by_content(tmp_path):
    command = [sys.executable, "-m", "otel_agent_diff", TRACE.write_otlp(tmp_path / "baseline"), "-"]
    data = gzip.compress(FORMAT_ENCODERS["OTLP protobuf, bare"]([REQUEST]))
    assert subprocess.run(command, input=data, capture_output=True, timeout=60).returncode == 0


def test_otlp_json_diff_imports_no_other_decoder(tmp_path):
    script = "import sys, otel_agent_diff; otel_agent_diff.diff(sys.argv[1], sys.argv[1]); print(*sys.modules)"
    command = [sys.executable, "-c", script, TRACE.write_otlp(tmp_path / "trace")]
    imported_modules = subprocess.check_output(command, text=True, timeout=60)
    assert "protobuf" not in imported_modules
    if sys.version_info >= (3, 15):  # Earlier versions ignore `__lazy_modules__`.
        assert "compression.zstd" not in imported_modules
        assert "formats.json_formats" not in imported_modules
