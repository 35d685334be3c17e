"""Reading each producer's run: a short one relative to GenAI spans, a long one relative to `json.loads` of it."""

from pathlib import Path

from measure import PYTHON, Benchmark
from producer_runs import REFERENCE_PRODUCER, count_records, list_short_runs, write_repeated_run
from subjects.large_diff import LOAD_CARDS_SCRIPT, PARSE_JSON_SCRIPT

LONG_RUN_RECORD_COUNT = 3_000


def build_benchmarks(directory: Path) -> list[Benchmark]:
    runs = list_short_runs()
    reference_path = write_repeated_run(directory / "reference", runs[REFERENCE_PRODUCER], 1)
    short_benchmarks, long_benchmarks = [], []
    for name, requests in runs.items():
        record_count = count_records(requests)
        short_path = write_repeated_run(directory / f"short {name}", requests, 1)
        commands = ([PYTHON, "-c", LOAD_CARDS_SCRIPT, path] for path in (short_path, reference_path))
        short_benchmarks.append(Benchmark(f"{name}, {record_count} records", *commands, round_count=3, target_ratio=3))
        long_path = write_repeated_run(directory / f"long {name}", requests, LONG_RUN_RECORD_COUNT // record_count)
        title = f"{name}, up to {LONG_RUN_RECORD_COUNT:,} records ({long_path.stat().st_size / 1e6:.1f} MB)"
        commands = ([PYTHON, "-c", script, long_path] for script in (LOAD_CARDS_SCRIPT, PARSE_JSON_SCRIPT))
        long_benchmarks.append(Benchmark(title, *commands, round_count=2))
    return short_benchmarks + long_benchmarks
