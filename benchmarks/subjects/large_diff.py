"""Throughput: a diff of two 10,000-step traces, relative to parsing both with `json`."""

import sys
from pathlib import Path

from measure import CLI, PYTHON, Benchmark
from traces import write_trace

STEP_COUNT = 10_000
PARSE_JSON_SCRIPT = "import json, sys; requests = [json.loads(line) for path in sys.argv[1:] for line in open(path)]"
LOAD_CARDS_SCRIPT = """
import gc, sys
gc.disable()
from otel_agent_diff.sources.loader import load_cards
from otel_agent_diff.values.hashing import Hasher
cards = [load_cards([path], "all", Hasher()) for path in sys.argv[1:]]
"""
TRACE_VARIANTS = {
    "full spans": {},
    "results as Python reprs": {"serialize_result": repr},
    "small spans": {"history_length": 0},  # No history or tool definitions.
    "small spans, each one JSON document": {"history_length": 0, "spans_per_line": sys.maxsize},
}


def build_benchmarks(directory: Path) -> list[Benchmark]:
    benchmarks = []
    for index, (name, options) in enumerate(TRACE_VARIANTS.items()):
        baseline, candidate = directory / f"baseline{index}.jsonl", directory / f"candidate{index}.jsonl"
        write_trace(baseline, STEP_COUNT, seed=1, **options)
        write_trace(candidate, STEP_COUNT, seed=2, drift_step=STEP_COUNT // 2, **options)
        title = f"{STEP_COUNT:,} steps, {name} ({baseline.stat().st_size / 1e6:.0f} MB each)"
        command, reference = [CLI, baseline, candidate], [PYTHON, "-c", PARSE_JSON_SCRIPT, baseline, candidate]
        benchmarks.append(Benchmark(title, command, reference, round_count=2, exit_code=1, target_ratio=2))
    return benchmarks
