"""The wrapping exporters and `strip-content.yaml`, on the telemetry of real frameworks."""

import json
import re
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import msgspec
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode
from trace_builder import read_records

from otel_agent_diff import ContentStrippingLogExporter, ContentStrippingSpanExporter
from otel_agent_diff.dialects.content import CONTENT_ATTRIBUTE_PATTERN, CONTENT_EVENT_PATTERN
from otel_agent_diff.otel_compat import logs_sdk
from otel_agent_diff.sources.loader import load_cards
from otel_agent_diff.telemetry import Span
from otel_agent_diff.values.hashing import Hasher

ROOT = Path(__file__).parents[2]
CONFIG = (ROOT / "collector-config/strip-content.yaml").read_text()
FIXTURES = sorted((ROOT / "tests/fixtures").glob("*.jsonl"))
SECRET = "Alice Nguyen"


def list_content(path):
    """Return the phrases in the arguments, results and replies of the runs in `path`."""
    cards = load_cards([path], "all", Hasher())
    values = [([turn.text for turn in card.turns], [step.content for step in card.tools]) for card in cards]
    return set(re.findall(r"\w{3,}(?: \w+){2,}", msgspec.json.encode(values).decode()))


def create_stripped_tracer(provider):
    exporter = InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(ContentStrippingSpanExporter(exporter)))
    return provider.get_tracer("app"), exporter


def post_otlp(collector, request):
    signal = "logs" if "resourceLogs" in request else "traces"
    headers = {"Content-Type": "application/json"}
    build_opener(ProxyHandler({})).open(Request(f"{collector.http}/v1/{signal}", request.encode(), headers)).close()


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: path.stem)
def test_span_exporter_strips_content_of_each_framework(path):
    tracer, exporter = create_stripped_tracer(TracerProvider(shutdown_on_exit=False))
    spans = [record for record in read_records(path.read_bytes(), path.name) if isinstance(record, Span)]
    for span in spans:
        with tracer.start_span(span.name, attributes=span.attributes) as sdk_span:
            for event in span.events:
                sdk_span.add_event(event.name, event.attributes)
    exported = "".join(span.to_json() for span in exporter.get_finished_spans())
    assert len(exporter.get_finished_spans()) == len(spans)
    assert (content := list_content(path))
    assert not [text for text in content if text in exported]


def test_card_keeps_what_other_exporter_loses(app):
    _, exporter = create_stripped_tracer(app.provider)
    with pytest.raises(ValueError, match=SECRET), app.start_tool_span("refund", {"name": SECRET}):
        raise ValueError(SECRET)
    (span,) = exporter.get_finished_spans()
    assert SECRET not in span.to_json()
    assert (span.attributes["gen_ai.tool.name"], span.status.status_code) == ("refund", StatusCode.ERROR)
    assert span.events[0].attributes["exception.type"] == "ValueError"
    assert list(app.flush_cards()[0].tools[0].arguments) == ["name"]


def test_span_without_content_keeps_error_text():
    tracer, exporter = create_stripped_tracer(TracerProvider(shutdown_on_exit=False))
    with pytest.raises(OSError, match="refused"), tracer.start_as_current_span("GET"):
        raise OSError("refused")
    assert "refused" in exporter.get_finished_spans()[0].status.description


def test_log_exporter_drops_messages_and_leaves_shared_record_unchanged():
    export = logs_sdk.export
    stripped, original = export.InMemoryLogRecordExporter(), export.InMemoryLogRecordExporter()
    provider = logs_sdk.LoggerProvider(shutdown_on_exit=False)
    provider.add_log_record_processor(export.BatchLogRecordProcessor(ContentStrippingLogExporter(stripped)))
    provider.add_log_record_processor(export.SimpleLogRecordProcessor(original))
    logger = provider.get_logger("app")
    logger.emit(event_name="gen_ai.user.message", body={"content": SECRET})
    logger.emit(body=SECRET, attributes={"event.name": "gen_ai.choice"})
    logger.emit(body="started", attributes={"gen_ai.input.messages": SECRET, "attempt": 1})
    provider.shutdown()
    (record,) = stripped.get_finished_logs()
    assert (record.log_record.body, record.log_record.attributes) == ("started", {"attempt": 1})
    assert all(SECRET in record.to_json() for record in original.get_finished_logs())


def test_collector_configuration_has_same_patterns():
    unescaped = CONFIG.replace("\\\\", "\\").replace("$$", "$")
    assert unescaped.count(f'"{CONTENT_ATTRIBUTE_PATTERN}"') == CONFIG.count("delete_matching_keys")
    assert unescaped.count(f'"{CONTENT_EVENT_PATTERN}"') == CONFIG.count("IsMatch")


def test_collector_strips_only_backend_branch(otelcol):
    backend, service = otelcol(), otelcol()
    collector = otelcol(CONFIG, BACKEND=backend.http, AGENT_DIFF=service.grpc)
    for path in FIXTURES:
        for line in path.read_text().splitlines():
            post_otlp(collector, line)
    secret = {"stringValue": SECRET}
    failed_span = {
        "traceId": "1" * 32,
        "spanId": "1" * 16,
        "name": "failed_tool",
        "attributes": [{"key": "input.value", "value": secret}],
        "status": {"code": 2, "message": SECRET},
        "events": [{"name": "exception", "attributes": [{"key": "exception.message", "value": secret}]}],
    }
    other_span = {"traceId": "1" * 32, "spanId": "2" * 16, "status": {"code": 2, "message": "connection refused"}}
    post_otlp(collector, json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [failed_span, other_span]}]}]}))
    collector.stop()
    stripped, complete = backend.stop().read_text(), service.stop().read_text()
    content = {SECRET, *(text for path in FIXTURES for text in list_content(path))}
    assert not [text for text in content if text in stripped or text not in complete]
    assert stripped.count('"kind"') == complete.count('"kind"')
    assert "connection refused" in stripped
    assert "had_content" not in stripped + complete
