"""Start a receiver, send it requests, and print the CPU seconds that it uses until its output is complete.

Usage:
    python benchmarks/feed_service.py service|collector REQUEST_FILE [PASS_COUNT]
        Send the framed protobuf requests of REQUEST_FILE over gRPC. With several passes, print the receiver's memory
        and state size to stderr after each.
    python benchmarks/feed_service.py large REQUEST_FILE ROOT_FILE
        Send REQUEST_FILE, which is one request without the root span, and then ROOT_FILE, over HTTP.

Requires Linux.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import grpc
from measure import CLI

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import otelcol
from polling import wait_until

TRACE_ID_PREFIX = bytes.fromhex("0123456789abcdef")  # Replaced by the pass number, so that each pass sends new runs.
SPAN_COUNT = 50_000

_EXPORT_METHOD = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
_TIMEOUT_SECONDS = 60
_PROBE_INTERVAL_SECONDS = 0.1
_PROBE_REQUEST = b'{"resourceSpans":[{"scopeSpans":[{"spans":[{"traceId":"1","spanId":"1"}]}]}]}'


def measure_batches(receiver, request_file, pass_count=1):
    pass_count = int(pass_count)
    start_receiver = _start_service if receiver == "service" else _start_collector
    with tempfile.TemporaryDirectory() as directory, start_receiver(directory) as (pid, address):
        with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
            export = channel.unary_unary(_EXPORT_METHOD)
            export(b"", wait_for_ready=True, timeout=_TIMEOUT_SECONDS)
            start_seconds, run_count = _read_cpu_seconds(pid), 0
            for pass_number in range(1, pass_count + 1):
                for request in _read_requests(request_file):
                    export(request.replace(TRACE_ID_PREFIX, pass_number.to_bytes(8)), timeout=_TIMEOUT_SECONDS)
                    run_count += request.count(b"invoke_agent support")
                if pass_count > 1:
                    print(f"pass {pass_number}: {_format_resource_usage(pid, directory)}", file=sys.stderr)
        if receiver == "service":
            _wait_for_cards(directory, run_count)
        seconds = _read_cpu_seconds(pid) - start_seconds
        rate = SPAN_COUNT * pass_count / seconds
        print(seconds, f"{rate:,.0f} spans a CPU second, {_get_state_size(directory) / 1e6:.0f} MB of state")


def measure_large_request(request_file, root_file):
    request_path = Path(request_file)
    media_type = "application/json" if request_path.suffix == ".json" else "application/x-protobuf"
    with tempfile.TemporaryDirectory() as directory, _start_service(directory, "--http") as (pid, address):
        _send_request(address, "/v1/traces", _PROBE_REQUEST)
        start_seconds, latencies = _read_cpu_seconds(pid), [0.0]
        with request_path.open("rb") as body, ThreadPoolExecutor(1) as sender:
            upload = sender.submit(_send_request, address, "/v1/traces", body, media_type)
            while wait([upload], _PROBE_INTERVAL_SECONDS).not_done:
                latencies += [_send_request(address, "/health"), _send_request(address, "/v1/traces", _PROBE_REQUEST)]
            upload.result()
        state_size = _get_state_size(directory)
        _send_request(address, "/v1/traces", Path(root_file).read_bytes())
        _wait_for_cards(directory, 1)
        seconds = _read_cpu_seconds(pid) - start_seconds
        state_size = max(state_size, _get_state_size(directory))
    marker = " MISSED" if state_size >= request_path.stat().st_size else ""
    print(seconds, f"{state_size / 1e6:.1f} MB of state{marker}, other requests take up to {max(latencies):.2f} s")


@contextmanager
def _start_service(directory, listener_option="--grpc"):
    """Yield the process id and the address of a service that is listening."""
    timing_options = ["--quiet-for", "1", "--retention", "10"]  # Short, so that a long benchmark includes pruning.
    command = [CLI, "serve", "--out", directory, listener_option, "127.0.0.1:0", *timing_options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process.pid, process.stderr.readline().strip().rpartition("//")[2]
        finally:
            process.terminate()


@contextmanager
def _start_collector(directory):
    collector = otelcol.CollectorProcess(Path(directory))
    try:
        yield collector.process.pid, collector.grpc.removeprefix("http://")
    finally:
        collector.stop()


def _send_request(address, path, body=None, media_type="application/json"):
    """Return the seconds until the successful response."""
    start_time = time.perf_counter()
    with closing(HTTPConnection(address, timeout=_TIMEOUT_SECONDS, blocksize=2**20)) as connection:
        connection.request("POST" if body else "GET", path, body, {"Content-Type": media_type})
        if (status := connection.getresponse().status) != 200:
            sys.exit(f"{path} responded with status {status}, expected 200")
    return time.perf_counter() - start_time


def _read_requests(path):
    with Path(path).open("rb") as file:
        while size := int.from_bytes(file.read(4)):
            yield file.read(size)


def _wait_for_cards(directory, expected_count):
    wait_until(
        lambda: sum(entry.name.endswith(".json") for entry in os.scandir(directory)) == expected_count,
        description=f"the service has written {expected_count} cards",
        timeout_seconds=_TIMEOUT_SECONDS,
    )


def _read_cpu_seconds(pid):
    user_ticks, system_ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user_ticks) + int(system_ticks)) / os.sysconf("SC_CLK_TCK")


def _get_state_size(directory):
    """Return the bytes in the state directory, including the write-ahead log."""
    return sum(path.stat().st_size for path in Path(directory).glob(".state/*"))


def _format_resource_usage(pid, directory):
    resident_kilobytes = int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])
    return f"{resident_kilobytes >> 10} MB resident, {_get_state_size(directory) >> 20} MB of state"


if __name__ == "__main__":
    if sys.argv[1] == "large":
        measure_large_request(*sys.argv[2:])
    else:
        measure_batches(*sys.argv[1:])
