"""Refusing a record past the size limit, relative to reading and discarding as many bytes."""

import gzip
import json
import os
from pathlib import Path

from converters import zstd
from measure import CLI, PYTHON, Benchmark
from traces import write_trace

from otel_agent_diff.backends.client import MAX_RESPONSE_BYTES
from otel_agent_diff.formats.stream import MAX_RECORD_BYTES

OVERSIZE_BYTES = MAX_RECORD_BYTES + 2**24
REFUSE_FILE = ["sh", "-c", '"$0" show "$1" 2>&1 | grep -q "the limit"', CLI]
REFUSE_PIPE = ["sh", "-c", 'cat "$1" | "$0" show - 2>&1 | grep -q "the limit"', CLI]
SERVE_REPLY = [PYTHON, Path(__file__).parents[1] / "serve_reply.py"]
DISCARD_SCRIPT = """
import gzip, sys, urllib.request
size, name, source = int(sys.argv[1]), sys.argv[2], sys.argv[-1]
file = urllib.request.urlopen(source) if source.startswith("http:") else open(source, "rb")
if name.endswith(".zst"):
    from otel_agent_diff.decompression import zstd
    file = zstd.open(file)
elif name.endswith(".gz"):
    file = gzip.open(file)
while size > 0 and (chunk := file.read(2**18)):
    size -= len(chunk)
"""
COMPRESSORS = {".gz": gzip.compress, ".zst": zstd.compress}


def build_benchmarks(directory: Path) -> list[Benchmark]:
    write_trace(sample_path := directory / "sample.jsonl", 300, seed=1)
    resources = [item for line in sample_path.read_bytes().splitlines() for item in json.loads(line)["resourceSpans"]]
    compact, indented = (json.dumps(resources, indent=indent)[1:-1].encode() + b"," for indent in (None, 2))
    request_start = b'{"resourceSpans":['
    line, line_gzip, line_zstd = (
        _write_repeated(directory / f"line.jsonl{suffix}", request_start, compact) for suffix in ("", ".gz", ".zst")
    )
    framed_zstd = directory / "framed-zstd.pb"
    framed_zstd.write_bytes(line_zstd.stat().st_size.to_bytes(4) + line_zstd.read_bytes())
    first_resource = b"\n\x80\x80\x80\x88\x04\n\x00\x12"  # Its length is `OVERSIZE_BYTES`.
    paths = {
        "A JSON line": line,
        "A JSON line, gzip": line_gzip,
        "A JSON line, zstd": line_zstd,
        "An indented JSON document": _write_repeated(directory / "document.json", request_start, indented),
        "Bare protobuf": _write_sparse(directory / "bare.pb", first_resource),
        "Framed protobuf": _write_sparse(directory / "framed.pb", (OVERSIZE_BYTES + 6).to_bytes(4) + first_resource),
        "A card, zstd": _write_repeated(directory / "card.json.zst", b'{"schema_version":2,"tools":[', compact),
        "A recording, zstd": _write_repeated(directory / "run.jsonl.zst", b'{"otel_agent_diff_recording":1,', compact),
    }
    commands = {name: ([*REFUSE_FILE, path], path) for name, path in paths.items()}
    commands["A framed record, zstd"] = [*REFUSE_FILE, framed_zstd], line_zstd
    commands["A JSON line from a pipe"] = [*REFUSE_PIPE, line], line
    commands["A JSON line from a pipe, zstd"] = [*REFUSE_PIPE, line_zstd], line_zstd
    targets = {"round_count": 1, "max_seconds": 2, "max_megabytes": 300}
    benchmarks = [
        Benchmark(name, command, [*_build_discard_command(MAX_RECORD_BYTES, path), path], **targets)
        for name, (command, path) in commands.items()
    ]
    for path, header in (
        (line, f"Content-Length: {line.stat().st_size}"),
        (line, "Connection: close"),
        (line_gzip, "Content-Encoding: gzip"),
    ):
        server = [*SERVE_REPLY, path, header]
        reference = [*server, *_build_discard_command(MAX_RESPONSE_BYTES, path)]
        name = f"A backend's reply, `{header.partition(':')[0]}`"
        benchmarks.append(Benchmark(name, [*server, *REFUSE_FILE], reference, prints_seconds=True, **targets))
    return benchmarks


def _build_discard_command(size: int, path: Path) -> list[str]:
    return [PYTHON, "-c", DISCARD_SCRIPT, str(size), path.name]


def _write_repeated(path: Path, prefix: bytes, block: bytes) -> Path:
    """Write `prefix` and then copies of `block`, compressed as the suffix of `path` says."""
    compress = COMPRESSORS.get(path.suffix, bytes)
    with path.open("wb") as file:
        file.writelines([compress(prefix), *[compress(block)] * (OVERSIZE_BYTES // len(block) + 1)])
    return path


def _write_sparse(path: Path, prefix: bytes) -> Path:
    path.write_bytes(prefix)
    os.truncate(path, OVERSIZE_BYTES + len(prefix))
    return path
