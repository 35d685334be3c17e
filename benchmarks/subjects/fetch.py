"""`fetch` from a stand-in on loopback, relative to downloading the same replies and `json.loads` of each."""

import os
import subprocess
import sys
from itertools import product
from pathlib import Path

import serve_backend
from backends.fake_backends import TIME_RANGE
from measure import CLI, PYTHON, Benchmark

# (name, trace count, step count, round count)
SIZES = [("1 trace of 7 steps", 1, 7, 3), ("300 traces of 7 steps", 300, 7, 2), ("1 trace of 2,000 steps", 1, 2_000, 2)]
DOWNLOAD_SCRIPT = """
import json, sys, urllib.request
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
for target in open(sys.argv[2]):
    json.loads(opener.open(sys.argv[1] + target.strip()).read())
"""


def build_benchmarks(directory: Path) -> list[Benchmark]:
    benchmarks = []
    for backend_name, (size_name, trace_count, step_count, round_count) in product(serve_backend.BACKENDS, SIZES):
        server_directory = directory / f"{backend_name} {size_name}"
        url = _start_server(server_directory, backend_name, trace_count, step_count)
        reference_command = [PYTHON, "-c", DOWNLOAD_SCRIPT, url, server_directory / serve_backend.TARGETS_FILE_NAME]
        for output_name, options in (("cards", []), ("traces", ["--traces"])):
            output_directory = server_directory / output_name
            command = [CLI, "fetch", url, "--backend", backend_name, *TIME_RANGE, "--out", output_directory, *options]
            subprocess.run(command, stdout=subprocess.DEVNULL, check=True)  # The server builds and lists its replies.
            title = f"{backend_name.title()}, {size_name}, saved as {output_name}"
            benchmarks.append(Benchmark(title, command, reference_command, round_count))
    return benchmarks


def _start_server(directory: Path, backend_name: str, trace_count: int, step_count: int) -> str:
    """Start a server that exits when `directory` is removed, and return its URL."""
    directory.mkdir()
    command = [PYTHON, serve_backend.__file__, backend_name, str(trace_count), str(step_count), directory]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    return subprocess.Popen(command, stdout=subprocess.PIPE, env=environment, text=True).stdout.readline().strip()
