"""Startup: a diff of two 8-step traces, relative to importing click."""

from pathlib import Path

from measure import CLI, PYTHON, Benchmark
from traces import RunGenerator, write_spans, write_trace

STEP_COUNT = 8


def build_benchmarks(directory: Path) -> list[Benchmark]:
    baseline = write_trace(directory / "baseline.jsonl", STEP_COUNT, seed=1)
    candidate = write_trace(directory / "candidate.jsonl", STEP_COUNT, seed=2, drift_step=0)
    sql_paths = [_write_sql_trace(directory / f"sql{seed}.jsonl", seed) for seed in (1, 2)]
    reference = [PYTHON, "-c", "import click"]
    return [
        Benchmark("8 steps", [CLI, baseline, candidate], reference, round_count=15, exit_code=1, target_ratio=2),
        Benchmark("8 steps with SQL arguments", [CLI, *sql_paths], reference, round_count=5, exit_code=1),
    ]


def _write_sql_trace(path: Path, seed: int) -> Path:
    generator = RunGenerator(seed)
    queries = [f"select total from orders where id = {seed * step}" for step in range(STEP_COUNT)]
    spans = [generator.build_tool_span("run_sql", {"query": query}, "[]") for query in queries]
    return write_spans(path, [*spans, generator.build_root_span()])
