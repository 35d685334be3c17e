"""`serve`: 50,000 spans relative to a Collector with a file exporter, and one 27 MB request relative to `json.loads`.

To measure memory over a million spans: PYTHONPATH=benchmarks python -m subjects.service
"""

import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from converters import build_protobuf_request, frame_records
from feed_service import SPAN_COUNT, TRACE_ID_PREFIX, otelcol
from measure import PYTHON, Benchmark
from traces import SPANS_PER_BATCH, RunGenerator, write_spans, write_trace

FEED_SCRIPT = Path(__file__).parents[1] / "feed_service.py"

_STEP_COUNT = 7
_SPANS_PER_RUN = 2 * _STEP_COUNT + 2
_RUN_COUNT = SPAN_COUNT // _SPANS_PER_RUN
_RUNS_PER_REQUEST = SPANS_PER_BATCH // _SPANS_PER_RUN
_CONTENT_KEY_SUFFIXES = ("messages", "arguments", "result", "definitions")
_TARGET_SPANS_PER_SECOND = 20_000
_LARGE_ROW_COUNT = 310_000  # About 27 MB.
# Each result is one string in the request, so the service must parse it in a second pass.
_PARSE_REQUEST = """
import json, sys, time
start_time = time.process_time()
for span in json.loads(open(sys.argv[1], "rb").read())["resourceSpans"][0]["scopeSpans"][0]["spans"]:
    if sys.argv[2].endswith("results"):
        json.loads(span["attributes"][-1]["value"]["stringValue"])
print(time.process_time() - start_time)
"""


def build_benchmarks(directory):
    return [
        *_build_batch_benchmarks(directory),
        *_build_large_request_benchmarks(directory, "one result", _LARGE_ROW_COUNT),
        *_build_large_request_benchmarks(directory, "results of 10,000 rows", 10_000),
    ]


def _build_batch_benchmarks(directory):
    if not otelcol.BINARY.exists():
        print(f"service: skipped, because {otelcol.BINARY} does not exist; run `make collector`", file=sys.stderr)
        return []
    request_files = {
        "Service, with content": _write_requests(directory, has_content=True),
        "Service, without content": _write_requests(directory, has_content=False),
    }
    return [
        Benchmark(
            name,
            [PYTHON, FEED_SCRIPT, "service", path],
            [PYTHON, FEED_SCRIPT, "collector", path],
            round_count=2,
            prints_seconds=True,
            max_seconds=SPAN_COUNT / _TARGET_SPANS_PER_SECOND,
        )
        for name, path in request_files.items()
    ]


def _build_large_request_benchmarks(directory, shape, rows_per_result):
    generator = RunGenerator(seed=0)
    spans = [
        generator.build_tool_span("list_orders", {"page": page}, _build_large_result(page, rows_per_result))
        for page in range(_LARGE_ROW_COUNT // rows_per_result)
    ]
    json_path = write_spans(directory / f"large-{rows_per_result}.json", spans)
    protobuf_path = json_path.with_suffix(".pb")
    protobuf_path.write_bytes(build_protobuf_request(json.loads(json_path.read_bytes())).SerializeToString())
    root_path = write_spans(directory / f"root-{rows_per_result}.json", [generator.build_root_span()])
    return [
        Benchmark(
            f"{path.stat().st_size / 1e6:.0f} MB of {encoding}, {shape} / `json.loads` of the {parsed_part}",
            [PYTHON, FEED_SCRIPT, "large", path, root_path],
            [PYTHON, "-c", _PARSE_REQUEST, json_path, parsed_part],
            round_count=1,
            prints_seconds=True,
            target_ratio=3,
            target_memory_ratio=3,
        )
        for encoding, path, parsed_part in (
            ("JSON", json_path, "request"),
            ("JSON", json_path, "request and results"),
            ("protobuf", protobuf_path, "request and results"),
        )
    ]


def _build_large_result(seed, row_count):
    rng = random.Random(seed)
    rows = [
        {
            "id": f"ord-{rng.randrange(10**8)}",
            "item": rng.choice(["kettle", "toaster", "desk lamp"]),
            "total": rng.randrange(10**5) / 100,
            "paid": rng.random() < 0.9,
        }
        for _ in range(row_count)
    ]
    return json.dumps({"orders": rows})


def _write_requests(directory, has_content):
    path = directory / f"requests-{has_content}"
    with path.open("wb") as file:
        for first_seed in range(0, _RUN_COUNT, _RUNS_PER_REQUEST):
            seeds = range(first_seed, min(first_seed + _RUNS_PER_REQUEST, _RUN_COUNT))
            file.write(frame_records([b"".join(_encode_run(directory, seed, has_content) for seed in seeds)]))
    return path


def _encode_run(directory, seed, has_content):
    """Encode one run as protobuf. Each model span repeats the tool definitions and the entire history."""
    path = write_trace(directory / "run.jsonl", _STEP_COUNT, seed, history_length=_STEP_COUNT, first_customer=seed)
    request = json.loads(path.read_text())
    for span in request["resourceSpans"][0]["scopeSpans"][0]["spans"]:
        span["traceId"] = f"{TRACE_ID_PREFIX.hex()}{seed:016x}"
        if not has_content:
            span["attributes"] = [
                pair for pair in span["attributes"] if not pair["key"].endswith(_CONTENT_KEY_SUFFIXES)
            ]
    return build_protobuf_request(request).SerializeToString()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        request_file = _write_requests(Path(temporary_directory), has_content=True)
        subprocess.run([PYTHON, FEED_SCRIPT, "service", request_file, str(10**6 // SPAN_COUNT)], check=True)
