"""Serve generated traces through the tests' stand-in for a backend, on loopback, for as long as DIRECTORY exists.

Usage: python serve_backend.py BACKEND TRACE_COUNT STEP_COUNT DIRECTORY, where BACKEND is a key of BACKENDS.
Prints the server's URL, and writes each distinct request target to a line of DIRECTORY/targets.txt.
"""

import json
import sys
from pathlib import Path
from urllib.parse import urlencode

from backends import fake_backends
from polling import wait_until
from trace_builder import TraceBuilder
from traces import RunGenerator

TARGETS_FILE_NAME = "targets.txt"
MAX_LIFETIME_SECONDS = 1800


class Langfuse(fake_backends.Langfuse):
    """Fills its pages, unlike the tests' stand-in."""

    def __call__(self, request):
        parameters = request.parameters
        rows = [row for row in self.rows if row["traceId"] == parameters.get("traceId", row["traceId"])]
        start = int(parameters.get("cursor", 0))
        end = start + int(parameters["limit"])
        page = [fake_backends._select_fields(row, parameters) for row in rows[start:end]]
        return {"data": page, "meta": {"cursor": str(end)} if end < len(rows) else {}}


BACKENDS = {"tempo": fake_backends.Tempo, "langfuse": Langfuse}


def build_run(index, step_count):
    # Tempo truncates a longer history.
    generator, trace = RunGenerator(index, history_length=1), TraceBuilder()
    generator.start_time = generator.current_time = trace.now_ns + index * 10**9
    trace.trace_id, trace.spans = generator.trace_id, list(generator.generate_spans(step_count, first_customer=index))
    return trace


def main(backend_name, trace_count, step_count, directory):
    backend = BACKENDS[backend_name](*(build_run(index, step_count) for index in range(trace_count)))
    replies = {}  # By target, so that the server takes little CPU time from a measured client.

    def build_reply(request):
        target = f"{request.path}?{urlencode(request.parameters)}"
        if target not in replies:
            replies[target] = json.dumps(backend(request)).encode()
            with (directory / TARGETS_FILE_NAME).open("a") as file:
                print(target, file=file)
        return replies[target]

    with fake_backends.run_server(build_reply) as server:
        print(server.url, flush=True)
        description = f"{directory} is removed"
        wait_until(lambda: not directory.exists(), description=description, timeout_seconds=MAX_LIFETIME_SECONDS)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), Path(sys.argv[4]))
