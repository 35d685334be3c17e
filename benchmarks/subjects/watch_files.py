"""`with watch_files()` around an edit in a checkout, relative to `git status`. Neither includes Python's startup."""

import subprocess
import time
from pathlib import Path

from measure import PYTHON, Benchmark

FILES_PER_DIRECTORY = 20
TARGET_RATIOS_BY_FILE_COUNT = {500: None, 50_000: 3}

# Prints the CPU seconds of the fastest call of `run_once`, with those of the processes that it starts.
_TIMING_SCRIPT = """
import resource, time, timeit

def read_cpu_seconds():
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

print(min(timeit.repeat(run_once, "import gc; gc.enable()", read_cpu_seconds, repeat=4, number=1)))
"""

_WATCH_SCRIPT = """
import pathlib, sys, time
from opentelemetry.sdk.trace import TracerProvider
from otel_agent_diff import watch_files

provider, indexes = TracerProvider(), iter(range(20))

def run_once():
    with watch_files(sys.argv[1], tracer_provider=provider):
        pathlib.Path(sys.argv[1], f"package0/part0/module{next(indexes)}.py").touch()
        pathlib.Path(sys.argv[1], "notes.txt").write_text(str(time.time()))
"""

_GIT_STATUS_SCRIPT = """
import subprocess, sys

def run_once():
    subprocess.run(["git", "-C", sys.argv[1], "status"], check=True, capture_output=True)
"""


def build_benchmarks(directory: Path) -> list[Benchmark]:
    benchmarks = []
    for file_count, target_ratio in TARGET_RATIOS_BY_FILE_COUNT.items():
        _create_checkout(checkout := directory / str(file_count), file_count)
        commands = ([PYTHON, "-c", script + _TIMING_SCRIPT, checkout] for script in (_WATCH_SCRIPT, _GIT_STATUS_SCRIPT))
        title = f"{file_count:,} files"
        benchmarks.append(Benchmark(title, *commands, round_count=3, prints_seconds=True, target_ratio=target_ratio))
    return benchmarks


def _create_checkout(directory: Path, file_count: int) -> None:
    for package_index in range(file_count // FILES_PER_DIRECTORY):
        package = directory / f"package{package_index // 50}" / f"part{package_index % 50}"
        package.mkdir(parents=True)
        for module_index in range(FILES_PER_DIRECTORY):
            (package / f"module{module_index}.py").write_text(f"value = {module_index}\n" * 200)
    (directory / ".gitignore").write_text("__pycache__/\n*.log\n/build\n")
    # Git rereads files that are as recent as its index, which would slow the reference command.
    time.sleep(1)
    git_config = ["-c", "user.name=benchmark", "-c", "user.email=benchmark@example.com", "-c", "gc.auto=0"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        subprocess.run(["git", "-C", directory, *git_config, *arguments], check=True, capture_output=True)
