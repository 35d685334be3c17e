"""Reading a small and a large run in each format, relative to the same run as OTLP JSON lines."""

import json
from pathlib import Path

from converters import FORMAT_ENCODERS, LOG_ENCODERS
from measure import CLI, PYTHON, Benchmark
from producer_converters import PRODUCER_ENCODERS
from subjects.large_diff import LOAD_CARDS_SCRIPT, PARSE_JSON_SCRIPT, STEP_COUNT
from traces import write_trace

ROUNDS_BY_STEP_COUNT = {7: 3, 1_000: 2}


def build_benchmarks(directory: Path) -> list[Benchmark]:
    benchmarks = []
    for step_count, round_count in ROUNDS_BY_STEP_COUNT.items():
        json_path = write_trace(directory / f"{step_count}.jsonl", step_count, seed=1)
        requests = _read_requests(json_path)
        for name, encode in (FORMAT_ENCODERS | PRODUCER_ENCODERS | LOG_ENCODERS).items():
            path = directory / f"{step_count} {name}"
            path.write_bytes(encode(requests))
            size = f"{step_count:,} calls" if name in LOG_ENCODERS else f"{2 * step_count + 2:,} spans"
            commands = ([PYTHON, "-c", LOAD_CARDS_SCRIPT, input_path] for input_path in (path, json_path))
            benchmarks.append(Benchmark(f"{name}, {size}", *commands, round_count=round_count, target_ratio=3))
    return [*benchmarks, _build_protobuf_benchmark(directory)]


def _build_protobuf_benchmark(directory: Path) -> Benchmark:
    """Build the first benchmark of `large_diff` with protobuf input."""
    json_paths = [
        write_trace(directory / "baseline", STEP_COUNT, seed=1),
        write_trace(directory / "candidate", STEP_COUNT, seed=2, drift_step=STEP_COUNT // 2),
    ]
    for path in json_paths:
        path.with_suffix(".pb").write_bytes(FORMAT_ENCODERS["OTLP protobuf, framed"](_read_requests(path)))
    return Benchmark(
        f"Diff of {STEP_COUNT:,} steps in framed protobuf, against `json.loads` of them as JSON",
        [CLI, *(path.with_suffix(".pb") for path in json_paths)],
        [PYTHON, "-c", PARSE_JSON_SCRIPT, *json_paths],
        round_count=2,
        exit_code=1,
        target_ratio=2,
    )


def _read_requests(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text().splitlines()]
