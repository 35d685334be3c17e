"""Worker processes: commands on large inputs, relative to the same command in one process."""

import subprocess
from pathlib import Path

from measure import CLI, Benchmark
from subjects.large_diff import STEP_COUNT
from traces import write_trace

RUN_COUNT = 250
CARD_COUNT = 10_000
ONE_PROCESS = ["env", "PYTHON_CPU_COUNT=1"]


def build_benchmarks(directory: Path) -> list[Benchmark]:
    traces = [write_trace(directory / f"trace{seed}.jsonl", STEP_COUNT, seed, history_length=0) for seed in (1, 2)]
    suites = [_write_runs(directory / f"suite{side}", RUN_COUNT, 20, side * RUN_COUNT) for side in (1, 2)]
    runs, cards = _write_runs(directory / "runs", CARD_COUNT, 2, first_seed=0), directory / "cards"
    subprocess.run([CLI, "card", runs, "--out", cards], stdout=subprocess.DEVNULL, check=True)
    arguments_by_name = {
        f"A diff of two {STEP_COUNT:,}-step traces": traces,
        f"A diff of two directories of {RUN_COUNT} traces": suites,
        f"`learn` from {2 * RUN_COUNT} traces": ["learn", *suites],
        f"`stats` of {CARD_COUNT:,} cards a side": ["stats", cards, cards],
    }
    return [
        Benchmark(name, [CLI, *arguments], [*ONE_PROCESS, CLI, *arguments], round_count=2)
        for name, arguments in arguments_by_name.items()
    ]


def _write_runs(directory: Path, run_count: int, step_count: int, first_seed: int) -> Path:
    directory.mkdir()
    for index in range(run_count):
        write_trace(directory / f"{index}.jsonl", step_count, first_seed + index)
    return directory
