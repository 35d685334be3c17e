"""Export cards through a real Collector and read them back."""

import json
import os
import random
import subprocess
import sys

import pytest
from msgspec.structs import replace
from opentelemetry.sdk.resources import Resource
from trace_builder import build_trace, make_call, read_records

from otel_agent_diff.card.serialization import encode_card, seal_card
from otel_agent_diff.export.otlp import OTLPCardExporter
from otel_agent_diff.sources.loader import load_cards
from otel_agent_diff.values.hashing import Hasher

each_protocol = pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
each_signal = pytest.mark.parametrize("signal", ["span", "log"])

TRACE = build_trace(make_call("get_order", {"id": "SECRET-7"}, {"total": 5}), make_call("refund", error="Timeout"))


def read_cards(path):
    return load_cards([path], "all", Hasher())


@each_protocol
@each_signal
def test_card_round_trips_despite_sdk_limits(otelcol, monkeypatch, protocol, signal):
    for record_type in ("", "SPAN_", "LOGRECORD_"):
        monkeypatch.setenv(f"OTEL_{record_type}ATTRIBUTE_VALUE_LENGTH_LIMIT", "8")
        monkeypatch.setenv(f"OTEL_{record_type}ATTRIBUTE_COUNT_LIMIT", "1")
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "always_off")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip")
    collector = otelcol()
    OTLPCardExporter(collector.get_endpoint(protocol), protocol, signal=signal).export(TRACE.build_card("none"))
    assert read_cards(collector.stop()) == [TRACE.build_stored_card()]
    assert b"SECRET" not in collector.output.read_bytes()


@each_protocol
@each_signal
def test_exporter_reads_standard_variables(otelcol, monkeypatch, protocol, signal):
    collector = otelcol()
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.get_endpoint(protocol))
    monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{'TRACES' if signal == 'span' else 'LOGS'}_PROTOCOL", protocol)
    monkeypatch.setenv("OTEL_SERVICE_NAME", "refunds")
    OTLPCardExporter(signal=signal).export(TRACE.build_stored_card())
    assert read_cards(collector.stop()) == [TRACE.build_stored_card()]
    assert b'"refunds"' in collector.output.read_bytes()


@each_signal
def test_summary_joins_run_trace_and_is_idempotent(otelcol, signal):
    collector, card = otelcol(), TRACE.build_stored_card()
    for _ in range(2):
        exporter = OTLPCardExporter(collector.http, signal=signal, resource=Resource({"service.name": "judge"}))
        exporter.export(card, attributes={"otel_agent_diff.verdict": "fail"})
    summary, resent_summary = read_records(collector.stop().read_bytes(), "output")
    assert summary == resent_summary
    assert b'"judge"' in collector.output.read_bytes()
    assert summary.metadata.trace_id == TRACE.trace_id
    assert (summary.metadata.parent_id if signal == "span" else summary.metadata.span_id) == TRACE.spans[0]["spanId"]
    assert all(name.startswith("otel_agent_diff.") for name in summary.attributes)
    attributes = {name.removeprefix("otel_agent_diff."): value for name, value in summary.attributes.items()}
    expected = {
        "verdict": "fail",
        "fingerprint.tools": card.channels.tools,
        "fingerprint.route": card.route,
        "totals.steps": 2,
        "totals.failed_steps": 1,
        "totals.input_tokens": 300,
        "run.complete": True,
    }
    assert expected.items() <= attributes.items()


@each_signal
def test_large_card_round_trips_beyond_grpc_limit(otelcol, signal):
    rng, small_card = random.Random(0), TRACE.build_card("tools")
    step = small_card.tools[0]
    steps = [replace(step, content=replace(step.content, result=rng.randbytes(400).hex())) for _ in range(10_000)]
    card, collector = seal_card(replace(small_card, tools=steps)), otelcol()
    OTLPCardExporter(collector.grpc, "grpc", signal=signal).export(card)
    assert collector.stop().stat().st_size > 4 * 2**20
    assert read_cards(collector.output) == [card]


def test_card_round_trips_when_run_id_is_not_trace_id(otelcol):
    card, collector = seal_card(replace(TRACE.build_stored_card(), run_id="run-7", span_id="root")), otelcol()
    OTLPCardExporter(collector.http).export(card)
    assert read_cards(collector.stop()) == [card]


@each_signal
def test_cli_reads_collector_output(otelcol, tmp_path, signal):
    collector = otelcol()
    OTLPCardExporter(collector.http, signal=signal).export(TRACE.build_stored_card())
    output = collector.stop()

    def run_cli(*arguments):
        return subprocess.run([sys.executable, "-m", "otel_agent_diff", *arguments], capture_output=True, check=True)

    assert (
        json.loads(run_cli(TRACE.write_otlp(tmp_path / "a.jsonl"), output, "--format", "json").stdout)["verdict"]
        == "pass"
    )
    assert b"get_order" in run_cli("show", output).stdout
    run_cli("card", output, "--out", tmp_path / "cards")
    assert [path.read_bytes() for path in (tmp_path / "cards").iterdir()] == [encode_card(TRACE.build_stored_card())]


FORK_AND_EXIT_SCRIPT = """
import atexit, os, sys
from msgspec.structs import replace
from otel_agent_diff.card.serialization import decode_card
from otel_agent_diff.export.otlp import OTLPCardExporter

card = decode_card(sys.stdin.buffer.read(), "stdin")
used, unused = (OTLPCardExporter(sys.argv[1], sys.argv[2], signal=sys.argv[3]) for _ in range(2))
def export_card(exporter, number):
    exporter.export(replace(card, run_id=f"{number:032x}", seal=None))
export_card(used, 1)
if not (child := os.fork()):
    export_card(used, 2)
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0
export_card(used, 3)
atexit.register(export_card, used, 4)
atexit.register(export_card, unused, 5)
"""


@each_protocol
@each_signal
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_exporter_works_after_fork_and_at_exit(otelcol, protocol, signal):
    collector = otelcol()
    command = [sys.executable, "-c", FORK_AND_EXIT_SCRIPT, collector.get_endpoint(protocol), protocol, signal]
    subprocess.run(command, input=encode_card(TRACE.build_stored_card()), check=True, timeout=60)
    assert [int(card.run_id, 16) for card in read_cards(collector.stop())] == [1, 2, 3, 4, 5]


def test_exporter_import_loads_no_transport():
    code = "import sys, otel_agent_diff.export.otlp; assert not {'grpc', 'httpx2', 'opentelemetry'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", code], check=True)
