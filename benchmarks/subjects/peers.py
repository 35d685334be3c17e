"""A diff, relative to offtrack's. offtrack is installed in a separate environment, and sends no telemetry.

Its CLI compares only stored runs, so its library is called on the files. This skips its storage, masking and reporting.
"""

import subprocess
import venv

from measure import CLI, Benchmark
from subjects.large_diff import STEP_COUNT
from traces import write_trace

REQUIREMENT = "offtrack==0.4.0"
DIFF_SCRIPT = """
import pathlib, sys
from offtrack.align.engine import align
from offtrack.ingest.builder import build_trajectory
from offtrack.ingest.otel import read_otel_file

def read_steps(path, kind):
    return build_trajectory(read_otel_file(pathlib.Path(path))[0], "task", kind, 0, "otel").trajectory.steps

assert align(read_steps(sys.argv[1], "baseline"), read_steps(sys.argv[2], "candidate")).ops
"""
# (step_count, round_count, target_ratio). offtrack also counts a turn as a step, and compares only the first 2,000.
CONFIGURATIONS = [(8, 15, 0.5), (200, 5, 0.5), (999, 3, 0.5), (STEP_COUNT, 1, 0.2)]


def build_benchmarks(directory):
    venv.create(directory / "peer", with_pip=True)
    python = directory / "peer" / "bin" / "python"
    subprocess.run([python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", REQUIREMENT], check=True)
    benchmarks = []
    for step_count, round_count, target_ratio in CONFIGURATIONS:
        paths = (
            write_trace(directory / f"baseline{step_count}.jsonl", step_count, seed=1),
            write_trace(directory / f"candidate{step_count}.jsonl", step_count, seed=2, drift_step=step_count // 2),
        )
        title, commands = f"{step_count:,} steps", ([CLI, *paths], [python, "-c", DIFF_SCRIPT, *paths])
        benchmarks.append(Benchmark(title, *commands, round_count=round_count, exit_code=1, target_ratio=target_ratio))
    return benchmarks
