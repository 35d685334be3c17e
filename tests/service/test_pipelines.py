"""The configurations in collector-config/, run in a real Collector."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from collector.build import BINARY
from live import InstrumentedApp
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from otelcol import FILE_EXPORT_CONFIG, find_free_addresses
from polling import wait_until
from service.harness import (
    build_log_request,
    build_trace_request,
    read_card_directory,
    read_exported_records,
    send_http_request,
)
from trace_builder import build_trace, make_call

from otel_agent_diff import FileCardExporter
from otel_agent_diff.environment import KEY_VARIABLE

CONFIG_DIRECTORY = Path(__file__).parents[2] / "collector-config"
TESTED_CONFIGS = ("durable", "scale-out", "strip-content", "tee", "verdicts")
NAME_PREFIX = "otel_agent_diff."


@pytest.fixture
def start_collector(otelcol):
    def start_with_config(name, **variables):
        config = (CONFIG_DIRECTORY / f"{name}.yaml").read_text()
        config_variables = set(re.findall(r"\$\{env:(\w+)", config))
        assert config_variables == {"GRPC", "HTTP", *variables}, "a test must override every default port"
        return otelcol(config, **variables)

    return start_with_config


def build_refund_trace(total=49.9, user="Refund it.", seed=0):
    get_order = make_call("get_order", {"id": 7}, {"total": total})
    return build_trace(get_order, make_call("issue_refund", {"amount": total}), user=user, seed=seed)


def send_trace(collector, trace):
    """Send one span per request, so that routing that ignores the trace id would split the run."""
    send_http_request(collector.http, build_log_request(trace.logs), path="/v1/logs")
    for span in reversed(trace.spans):
        assert send_http_request(collector.http, build_trace_request([span])).status == 200


@pytest.mark.skipif(not BINARY.exists(), reason="needs the Collector: `make collector` builds it, with Go")
def test_every_config_is_valid_or_marked_unvalidated(tmp_path):
    paths = [path for path in sorted(CONFIG_DIRECTORY.iterdir()) if not path.read_text().startswith("# UNVALIDATED")]
    assert tuple(path.stem for path in paths) == TESTED_CONFIGS
    for path in paths:
        variables = {"BACKEND": "http://127.0.0.1:1", "QUEUE": str(tmp_path)}
        subprocess.run([BINARY, "validate", f"--config=file:{path}"], env=variables, check=True, timeout=60)


def test_tee_config_sends_all_records_to_service_and_backend(otelcol, start_service, start_collector):
    service, backend, trace = start_service(), otelcol(), build_refund_trace().add_log("WARN", "slow")
    collector = start_collector("tee", BACKEND=backend.http, AGENT_DIFF=service.grpc_url)
    send_trace(collector, trace)
    collector.stop()
    assert service.stop() == 0
    assert read_card_directory(service.output_directory) == {trace.trace_id: trace.build_stored_card()}
    assert len(read_exported_records(backend.stop())) == len(trace.spans) + 1


def test_verdicts_config_returns_summaries_and_metrics(otelcol, start_service, start_collector, tmp_path, monkeypatch):
    """The summaries have the fingerprints of the processor's cards, and a regression has the verdict `fail`."""
    monkeypatch.setenv(KEY_VARIABLE, "none")
    FileCardExporter(tmp_path / "baselines").export(build_refund_trace().build_stored_card())
    backend = otelcol(FILE_EXPORT_CONFIG + "    metrics: {receivers: [otlp], exporters: [file]}")
    (results_address,) = find_free_addresses(1)
    options = ["--forward", f"http://{results_address}", "--metrics", f"http://{results_address}"]
    service = start_service("--baseline", tmp_path / "baselines", *options, quiet_seconds=0.5)
    collector = start_collector("verdicts", BACKEND=backend.http, AGENT_DIFF=service.grpc_url, RESULTS=results_address)
    app = InstrumentedApp()
    app.provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(collector.grpc)))
    for changes in ({"seed": 1}, {"seed": 2, "total": 74.85}, {"seed": 3, "user": "Something else."}):
        app.replay_trace(build_refund_trace(**changes).encode_otlp())
    cards = app.shut_down_and_get_cards()
    service.wait_for_counter("cards.forwarded", 3)
    assert service.stop() == 0
    collector.stop()
    assert read_card_directory(service.output_directory) == {card.run_id: card for card in cards}

    records = read_exported_records(backend.stop())
    summary_spans = {span.metadata.trace_id: span for span in records if span.name == NAME_PREFIX + "card"}
    summaries = [
        {key.removeprefix(NAME_PREFIX): value for key, value in summary_spans[card.run_id].attributes.items()}
        for card in cards
    ]
    for card, summary in zip(cards, summaries, strict=True):
        assert summary["fingerprint.tools"] == card.channels.tools
        assert summary["fingerprint.turns"] == card.channels.turns
        assert summary_spans[card.run_id].metadata.parent_id == card.span_id
    assert [summary["verdict"] for summary in summaries] == ["pass", "fail", "new"]
    assert summaries[1]["first.name"] == "get_order"
    assert list(summaries[1]["first.paths"]) == ["total"]
    assert list(summaries[1]["consequences"]) == ["issue_refund"]
    assert "74.85" not in repr(summaries)

    (request,) = (json.loads(line) for line in backend.output.read_text().splitlines() if "resourceMetrics" in line)
    metrics = request["resourceMetrics"][0]["scopeMetrics"][0]["metrics"]
    counts = {metric["name"].removeprefix(NAME_PREFIX): metric["sum"]["dataPoints"][0]["asInt"] for metric in metrics}
    assert counts["records.accepted"] == "18"
    assert counts["cards.forwarded"] == "3"
    assert counts["records.ignored"] == "0"


def test_durable_config_keeps_queue_after_collector_is_killed(start_service, start_collector, tmp_path):
    (address,), trace = find_free_addresses(1), build_refund_trace().add_log("WARN", "slow")
    collector = start_collector("durable", QUEUE=tmp_path / "queue", AGENT_DIFF=address)
    send_trace(collector, trace)
    collector.process.kill()
    collector.process.wait()
    service = start_service(grpc=address)
    start_collector("durable", QUEUE=tmp_path / "queue", AGENT_DIFF=address)
    expected = trace.build_stored_card()
    wait_until(lambda: service.wait_for_card(trace.trace_id) == expected, description="the card is complete")


def test_scale_out_config_writes_one_complete_card_per_run(start_service, start_collector):
    replicas = start_service(directory_name="first"), start_service(directory_name="second")
    collector = start_collector("scale-out", AGENT_DIFF_0=replicas[0].grpc_url, AGENT_DIFF_1=replicas[1].grpc_url)
    traces = [build_refund_trace(seed=seed).add_log("WARN", "slow") for seed in range(20)]
    for trace in traces:
        send_trace(collector, trace)
    collector.stop()
    assert [replica.stop() for replica in replicas] == [0, 0]
    first_cards, second_cards = (read_card_directory(replica.output_directory) for replica in replicas)
    assert first_cards
    assert second_cards
    assert first_cards.keys().isdisjoint(second_cards)
    assert first_cards | second_cards == {trace.trace_id: trace.build_stored_card() for trace in traces}
