"""Test against the real output of the SDK exporters, the official encoders and the Collector."""

import io
import json
from urllib.request import ProxyHandler, Request, build_opener

import pytest
from google.protobuf.json_format import MessageToJson
from opentelemetry.exporter.otlp.proto.common.log_encoder import encode_logs
from opentelemetry.exporter.otlp.proto.common.metrics_encoder import encode_metrics
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import (
    ConsoleLogRecordExporter,
    InMemoryLogRecordExporter,
    SimpleLogRecordProcessor,
)
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode, set_span_in_context, use_span
from otelcol import FILE_EXPORT_CONFIG

from otel_agent_diff.formats import otlp_protobuf

START_TIME = 1_800_000_000 * 10**9
NS_PER_MS = 10**6


class InstrumentedProgram:
    """Run an agent that emits spans, logs and metrics, and prints to the same stdout as the console exporters."""

    def __init__(self):
        self.stdout = io.StringIO()
        span_exporter, log_exporter, metric_reader = (
            InMemorySpanExporter(),
            InMemoryLogRecordExporter(),
            InMemoryMetricReader(),
        )
        tracer_provider, logger_provider = TracerProvider(), LoggerProvider()
        for exporter in (span_exporter, ConsoleSpanExporter(out=self.stdout)):
            tracer_provider.add_span_processor(SimpleSpanProcessor(exporter))
        for exporter in (log_exporter, ConsoleLogRecordExporter(out=self.stdout)):
            logger_provider.add_log_record_processor(SimpleLogRecordProcessor(exporter))
        meter_provider = MeterProvider([metric_reader])
        meter_provider.get_meter("app").create_counter("sixteen.letters.", description="8letters").add(1)
        self._run_agent(tracer_provider.get_tracer("app"), logger_provider.get_logger("app"))
        print(metric_reader.get_metrics_data().to_json(), file=self.stdout)
        self.requests = {
            "traces": encode_spans(span_exporter.get_finished_spans()),
            "logs": encode_logs(log_exporter.get_finished_logs()),
            "metrics": encode_metrics(metric_reader.get_metrics_data()),
        }

    def _run_agent(self, tracer, logger):
        print("Starting [1/2] {'debug': True}\n[INFO] ready", file=self.stdout)
        agent = tracer.start_span(
            "invoke_agent a", attributes={"gen_ai.operation.name": "invoke_agent"}, start_time=START_TIME
        )
        for number, name in enumerate(["get_order", "pay"], 1):
            attributes = {
                "gen_ai.tool.name": name,
                "gen_ai.tool.call.arguments": '{"to": "zoë"}',
                "gen_ai.tool.call.result": ["a", "b"],
                "score": float("nan"),
            }
            span = tracer.start_span(
                name, set_span_in_context(agent), attributes=attributes, start_time=START_TIME + number * NS_PER_MS
            )
            if name == "pay":
                span.record_exception(TimeoutError())
                span.set_status(StatusCode.ERROR)
                with use_span(span):
                    logger.emit(body="no answer", severity_text="ERROR")
            print(json.dumps({"level": "info", "trace_id": "abc", "span_id": "d"}), file=self.stdout)
            print("thinking...", end="", file=self.stdout)
            span.end(START_TIME + number * NS_PER_MS + 1000)
        agent.end(START_TIME + 9 * NS_PER_MS)

    def encode_protobuf(self):
        return b"".join(request.SerializeToString() for request in self.requests.values())


@pytest.fixture(scope="module")
def program():
    return InstrumentedProgram()


def test_unframed_protobuf_is_decoded_with_mixed_signals(load_bytes, program):
    (card,) = load_bytes(program.encode_protobuf())
    assert [(step.name, step.ok, step.error) for step in card.tools] == [
        ("get_order", True, None),
        ("pay", False, "TimeoutError"),
    ]
    assert [(log.level, log.text) for log in card.logs] == [("ERROR", "no answer")]


def test_console_exporter_output_is_decoded_among_program_output(load_bytes, program):
    (console_card,), (protobuf_card,) = (
        load_bytes(program.stdout.getvalue().encode()),
        load_bytes(program.encode_protobuf()),
    )
    assert console_card.run_id == protobuf_card.run_id
    assert console_card.tools == protobuf_card.tools
    assert console_card.totals == protobuf_card.totals
    assert [(log.level, log.text) for log in console_card.logs] == [("ERROR", "no answer")]


@pytest.mark.parametrize("snake_case", [False, True])
def test_generic_protobuf_json_matches_protobuf(load_bytes, program, snake_case):
    text = "".join(
        MessageToJson(request, preserving_proto_field_name=snake_case) for request in program.requests.values()
    )
    assert load_bytes(text.encode()) == load_bytes(program.encode_protobuf())


@pytest.mark.parametrize(
    ("decode", "signal"), [(otlp_protobuf.decode_trace_request, "logs"), (otlp_protobuf.decode_logs_request, "traces")]
)
def test_protobuf_decoder_rejects_other_signal_eagerly(program, decode, signal):
    with pytest.raises(ValueError, match=r"span|log|protobuf"):
        decode(program.requests[signal].SerializeToString())


@pytest.mark.parametrize("compression", ["", ", compression: zstd"])
@pytest.mark.parametrize("encoding", ["json", "proto"])
def test_collector_file_exporter_matches_protobuf_in_every_encoding(
    load_bytes, otelcol, program, encoding, compression
):
    config = FILE_EXPORT_CONFIG.replace('OUTPUT}"', f'OUTPUT}}", format: {encoding}{compression}')
    collector = otelcol(config + "    metrics: {receivers: [otlp], exporters: [file]}\n")
    for signal, request in program.requests.items():
        headers = {"Content-Type": "application/x-protobuf"}
        http_request = Request(f"{collector.http}/v1/{signal}", request.SerializeToString(), headers)
        build_opener(ProxyHandler({})).open(http_request, timeout=30).close()
    assert load_bytes(collector.stop().read_bytes()) == load_bytes(program.encode_protobuf())
