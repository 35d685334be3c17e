"""Usage: python benchmarks/feed_processor.py cards|batch|loads all|caller|threads|asyncio TRACE_FILE OUTPUT_DIRECTORY

Print the CPU seconds that a span processor uses for the spans of TRACE_FILE, on `all` threads or on the `caller`'s.
`loads` only parses the tool results with `json.loads`. With `threads` or `asyncio`, print instead the 99th percentile
of the latency of a host's requests, while the spans arrive at a constant rate.
The SDK creates the spans beforehand, because that cost is the same for every processor.
"""

import asyncio
import gc
import json
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from converters import decode_attributes
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

from otel_agent_diff import FileCardExporter, RunCardProcessor

SPANS_PER_FLUSH = 1_000
RESULT_BYTES_PER_SECOND = 1_200_000
CLIENT_COUNT = 2
# A request of the host has this many steps, each with about 0.2 ms of CPU work and one wait for I/O.
STEPS_PER_REQUEST = 3
IO_SECONDS = 0.002_5


class EncodeOnlyExporter(SpanExporter):
    """Do the work of an OTLP exporter, without sending."""

    def export(self, spans):
        encode_spans(spans).SerializeToString()
        return SpanExportResult.SUCCESS


class ResultParsingProcessor(SpanProcessor):
    def on_end(self, span):
        json.loads(get_result(span) or "null")

    def force_flush(self, timeout_millis=0):
        return True


def get_result(span):
    return span.attributes.get("gen_ai.tool.call.result", "")


def create_run_spans(line, tracer):
    """Return the root span and the child spans of the export request in `line`, as ended SDK spans."""
    *child_rows, root_row = json.loads(line)["resourceSpans"][0]["scopeSpans"][0]["spans"]

    def create_span(row, context):
        start_time = int(row["startTimeUnixNano"])
        span = tracer.start_span(row["name"], context, attributes=decode_attributes(row), start_time=start_time)
        span.end(int(row["endTimeUnixNano"]))
        return span

    root = create_span(root_row, None)
    return root, [create_span(row, trace.set_span_in_context(root)) for row in child_rows]


def feed_run(processor, root, children):
    processor.on_start(root)
    for child in children:
        processor.on_start(child)
        processor.on_end(child)
    processor.on_end(root)


def flush_processor(processor):
    if not processor.force_flush():
        sys.exit("force_flush() failed")


def measure_cpu_seconds(processor, runs):
    """Return the CPU seconds of all threads, and those of the caller's."""
    start_seconds, caller_seconds = time.process_time(), 0
    for run_number, (root, children) in enumerate(runs, 1):
        caller_seconds -= time.thread_time()
        feed_run(processor, root, children)
        caller_seconds += time.thread_time()
        # A real application emits spans gradually, so neither processor builds up a long queue.
        if run_number % (SPANS_PER_FLUSH // len(children)) == 0:
            flush_processor(processor)
    flush_processor(processor)
    return time.process_time() - start_seconds, caller_seconds


def feed_runs_at_constant_rate(processor, runs):
    for root, children in runs:
        feed_run(processor, root, children)
        time.sleep(sum(len(get_result(child)) for child in children) / RESULT_BYTES_PER_SECOND)
    flush_processor(processor)


def iter_io_waits(feed_future, latencies):
    """Handle requests until `feed_future` is done, and add their `latencies`. Yield the seconds of each I/O wait."""
    while not feed_future.done():
        start_time = time.perf_counter()
        for _ in range(STEPS_PER_REQUEST):
            sum(number * number for number in range(3_000))
            yield IO_SECONDS
        latencies.append(time.perf_counter() - start_time)


def run_thread_client(io_waits):
    for seconds in io_waits:
        time.sleep(seconds)


async def run_asyncio_clients(clients):
    async def run_client(io_waits):
        for seconds in io_waits:
            await asyncio.sleep(seconds)

    await asyncio.gather(*map(run_client, clients))


def measure_p99_seconds(processor, runs, host_type):
    latencies = []
    with ThreadPoolExecutor(CLIENT_COUNT + 1) as pool:
        feed_future = pool.submit(feed_runs_at_constant_rate, processor, runs)
        clients = [iter_io_waits(feed_future, latencies) for _ in range(CLIENT_COUNT)]
        if host_type == "asyncio":
            asyncio.run(run_asyncio_clients(clients))
        else:
            list(pool.map(run_thread_client, clients))
        feed_future.result()
    return statistics.quantiles(latencies, n=100)[-1]


def main(processor_type, mode, trace_file, output_directory):
    tracer = TracerProvider().get_tracer("benchmark")
    with Path(trace_file).open() as lines:
        runs = [create_run_spans(line, tracer) for line in lines]
    processor = {
        "cards": lambda: RunCardProcessor(FileCardExporter(output_directory)),
        "batch": lambda: BatchSpanProcessor(EncodeOnlyExporter(), max_queue_size=10**6),
        "loads": ResultParsingProcessor,
    }[processor_type]()
    gc.freeze()
    if mode in ("all", "caller"):
        print(measure_cpu_seconds(processor, runs)[mode == "caller"])
    else:
        p99_seconds = measure_p99_seconds(processor, runs, mode)
        print(p99_seconds, f"p99 latency {p99_seconds * 1000:.1f} ms, not CPU time")
    processor.shutdown()
    if processor_type == "cards" and (processor.dropped_spans or processor.dropped_cards):
        sys.exit("the processor dropped spans or cards, so its figure is invalid")


if __name__ == "__main__":
    main(*sys.argv[1:])
