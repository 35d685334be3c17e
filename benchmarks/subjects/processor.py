"""The overhead of `RunCardProcessor`, relative to `BatchSpanProcessor` with OTLP encoding or to `json.loads`."""

import json
import random
from pathlib import Path

from measure import PYTHON, Benchmark
from traces import write_trace

FEED_SCRIPT = Path(__file__).parents[1] / "feed_processor.py"
SPAN_COUNT = 6_000
LARGE_RESULT_COUNT = 8
ROW_COUNT = 10_000


def build_benchmarks(directory):
    short_runs, long_runs = (_write_runs(directory, step_count) for step_count in (10, 49))
    non_agent_spans = directory / "non-agent.jsonl"
    non_agent_spans.write_text(short_runs.read_text().replace('"gen_ai.', '"app.'))
    large_results = _write_large_results(directory / "tables.jsonl", _generate_table)
    long_texts = _write_large_results(directory / "texts.jsonl", _generate_text)
    configurations = [
        ("Processor, runs of 10 steps", "batch", "all", short_runs, 3, 0.5),
        ("Processor, runs of 49 steps", "batch", "all", long_runs, 2, 0.5),
        ("Processor, non-agent spans", "batch", "all", non_agent_spans, 2, 0.5),
        ("Processor, on the caller's thread", "batch", "caller", short_runs, 1, None),
        ("Processor, results of 0.7 MB, against json.loads", "loads", "all", large_results, 3, 3),
        ("Threaded host, 1.2 MB of results a second", "batch", "threads", large_results, 1, 1.2),
        ("Asyncio host, 1.2 MB of results a second", "batch", "asyncio", large_results, 1, 1.2),
        ("Threaded host, 1.2 MB of plain text a second", "batch", "threads", long_texts, 1, 1.2),
    ]
    return [
        Benchmark(
            name,
            [PYTHON, FEED_SCRIPT, "cards", mode, path, directory / "cards"],
            [PYTHON, FEED_SCRIPT, reference, mode, path, directory / "cards"],
            round_count=round_count,
            prints_seconds=True,
            target_ratio=target_ratio,
        )
        for name, reference, mode, path, round_count, target_ratio in configurations
    ]


def _write_runs(directory, step_count):
    """Write runs in which each model span repeats the entire history."""
    run_count = SPAN_COUNT // (2 * step_count + 2)
    options = [{"history_length": step_count, "first_customer": seed * 7} for seed in range(run_count)]
    return _write_run_lines(directory / f"runs-of-{step_count}.jsonl", step_count, options)


def _write_large_results(path, generate_result):
    """Write runs of one call, each of which returns another result."""
    rng = random.Random(0)
    options = [{"history_length": 0, "serialize_result": lambda _: generate_result(rng)}] * LARGE_RESULT_COUNT
    return _write_run_lines(path, 1, options)


def _generate_table(rng):
    first_id = rng.randrange(10**6)
    rows = [
        {"id": row_id, "sku": f"sku-{row_id}", "price": rng.randrange(10**4) / 100, "in_stock": rng.random() < 0.5}
        for row_id in range(first_id, first_id + ROW_COUNT)
    ]
    return json.dumps({"rows": rows})


def _generate_text(rng):
    line = "The order {} was sent to the customer, and refunded after a review."
    return "\n".join(line.format(rng.randrange(10**4)) for _ in range(ROW_COUNT))


def _write_run_lines(path, step_count, options_by_run):
    run_path = path.with_name("run.jsonl")
    with path.open("w") as file:
        for seed, options in enumerate(options_by_run):
            file.write(write_trace(run_path, step_count, seed, **options).read_text())
    return path
