"""Measure the CPU time, wall time and peak memory of a command and of a reference command."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

PYTHON = sys.executable
CLI = str(Path(PYTHON).with_name("otel-agent-diff"))

_MAXRSS_PER_MB = 2**20 if sys.platform == "darwin" else 2**10


@dataclass(frozen=True)
class Benchmark:
    name: str
    command: list[str | Path]
    reference_command: list[str | Path]
    round_count: int
    exit_code: int = 0
    reference_exit_code: int = 0
    prints_seconds: bool = False  # Both commands time their own measured section and print the result.
    target_ratio: float | None = None  # The maximum acceptable ratio of CPU times.
    target_memory_ratio: float | None = None
    max_seconds: float | None = None  # An absolute target for the CPU time.
    max_megabytes: float | None = None


class Measurement(NamedTuple):
    seconds: float
    megabytes: float
    wall_seconds: float | None  # None if the command measures itself.
    remark: str  # What such a command prints after its seconds, such as a rate.


def run_benchmark(benchmark: Benchmark) -> tuple[Measurement, Measurement]:
    """Return the fastest round of the command and of the reference. They alternate, so both see the same load."""
    results, reference_results = [], []
    for _ in range(benchmark.round_count):
        results.append(_measure_command(benchmark.command, benchmark.exit_code, benchmark.prints_seconds))
        reference_results.append(
            _measure_command(benchmark.reference_command, benchmark.reference_exit_code, benchmark.prints_seconds)
        )
    return min(results), min(reference_results)


def _measure_command(command: list[str | Path], expected_exit_code: int, prints_seconds: bool) -> Measurement:
    # An installed package has cached bytecode.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    stdout = subprocess.PIPE if prints_seconds else subprocess.DEVNULL
    start_time = time.perf_counter()
    process = subprocess.Popen(command, stdout=stdout, env=environment)
    output = process.stdout and process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    wall_seconds = time.perf_counter() - start_time
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != expected_exit_code:
        sys.exit(f"{command} exited with {process.returncode}, expected {expected_exit_code}")
    megabytes = usage.ru_maxrss / _MAXRSS_PER_MB
    if not output:
        return Measurement(usage.ru_utime + usage.ru_stime, megabytes, wall_seconds, "")
    seconds, _, remark = output.decode().strip().partition(" ")
    return Measurement(float(seconds), megabytes, None, remark)
