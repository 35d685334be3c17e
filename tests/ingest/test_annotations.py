"""Kept attributes and scores: their sources, their limits, and their equality across entry points."""

import json
import os
import subprocess
import sys
from contextlib import closing

import pytest
from annotated_runs import (
    EVALUATION_EVENT,
    EXPLANATION,
    add_attributes,
    add_score_event,
    build_evaluation_fields,
    build_evaluation_log,
    build_run,
)
from ingest.test_equivalence import SEND_STDIN_PROGRAM
from live import InstrumentedApp
from opentelemetry import trace
from service.harness import (
    CLI_COMMAND,
    PROTOBUF,
    InProcessService,
    build_trace_request,
    encode_request,
    read_card_directory,
)
from trace_builder import encode_attributes

from otel_agent_diff import FileCardExporter, RunCardLogProcessor, RunCardProcessor
from otel_agent_diff.card.model import Score
from otel_agent_diff.card.serialization import encode_card, seal_card
from otel_agent_diff.otel_compat import logs_sdk
from otel_agent_diff.sources.loader import ReadOptions, load_cards
from otel_agent_diff.values.hashing import Hasher

RESOURCE = {"service.version": "1.4.2", "deployment.environment.name": "prod", "host.name": "web-1", "region": "eu"}
EXPECTED = {"deployment.environment.name": "prod", "region": "eu", "service.version": "1.4.2"}
TOOL_ATTRIBUTES = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "search"}
TRACE_ID, SPAN_ID = "a" * 32, "b" * 16
TIMES = {"start_time": "2026-01-01T00:00:00Z", "end_time": "2026-01-01T00:00:01Z"}


@pytest.fixture(autouse=True)
def disable_key(monkeypatch):
    monkeypatch.setenv("OTEL_AGENT_DIFF_KEY", "none")


def load_card(path, *names):
    (card,) = load_cards([path], "none", Hasher(), ReadOptions(keep_attributes=names))
    return seal_card(card)


def build_request(run):
    request = build_trace_request(run.spans)
    request["resourceSpans"][0]["resource"] = {"attributes": encode_attributes(RESOURCE)}
    return request


def list_tags(attributes):
    return [{"key": key, "value": value} for key, value in attributes.items()]


JAEGER_SPAN = {"traceID": TRACE_ID, "spanID": SPAN_ID, "operationName": "search", "startTime": 10**15, "duration": 5}
JAEGER_SPAN["tags"] = list_tags(TOOL_ATTRIBUTES)
FLAT_SPAN = {"trace_id": TRACE_ID, "span_id": SPAN_ID, "attributes": TOOL_ATTRIBUTES, **TIMES}
DOCUMENTS = {
    "otlp": build_request(build_run()),
    "jaeger": {
        "data": [{"spans": [JAEGER_SPAN | {"processID": "p1"}], "processes": {"p1": {"tags": list_tags(RESOURCE)}}}]
    },
    "jaeger-inline": JAEGER_SPAN | {"process": {"tags": list_tags(RESOURCE)}},
    "zipkin": [{"traceId": TRACE_ID, "id": SPAN_ID, "timestamp": 1, "duration": 5, "tags": TOOL_ATTRIBUTES | RESOURCE}],
    "console": FLAT_SPAN | {"resource": {"attributes": RESOURCE, "schema_url": ""}},
    "flat": FLAT_SPAN | {"resourceAttributes": RESOURCE},
    "langfuse": {"id": SPAN_ID, "traceId": TRACE_ID, "type": "TOOL", "name": "search", "environment": "prod", **TIMES}
    | {"metadata": {"resourceAttributes": {"service.version": "1.4.2", "region": "eu"}}},
}


@pytest.mark.parametrize("format_name", [*DOCUMENTS, "protobuf"])
def test_resource_is_read_from_every_format(format_name, tmp_path):
    document = DOCUMENTS.get(format_name)
    data = json.dumps(document).encode() if document else encode_request(DOCUMENTS["otlp"], PROTOBUF)
    (path := tmp_path / "trace").write_bytes(data)
    assert load_card(path, "region").attributes == EXPECTED


def test_entry_points_give_the_same_card(tmp_path):
    run = add_score_event(build_run(), label="pass", value=0.9)
    add_attributes(run, {"gen_ai.prompt.name": "refunds", "gen_ai.prompt.version": 3}, span_index=1)
    (path := tmp_path / "trace.json").write_bytes(encode_request(build_request(run)))
    card = load_card(path, "region")
    assert card.attributes == EXPECTED | {"gen_ai.prompt.name": "refunds", "gen_ai.prompt.version": "3"}
    assert card.scores == [Score("correctness", 0.9, "pass", True)]
    assert EXPLANATION.encode() not in encode_card(card)
    options = ["--out", tmp_path / "cards", "--keep-attribute", "region"]
    command = [*CLI_COMMAND, "record", *options, "--", sys.executable, "-c", SEND_STDIN_PROGRAM]
    subprocess.run(command, input=path.read_bytes(), check=True, capture_output=True, timeout=60)
    assert list(read_card_directory(tmp_path / "cards").values()) == [card]
    app = InstrumentedApp(attributes=["region"])
    app.replay_trace(path.read_bytes())
    (sdk_card,) = app.shut_down_and_get_cards()
    assert (sdk_card.attributes, sdk_card.scores) == (card.attributes, card.scores)


def test_values_are_redacted_and_bounded(tmp_path):
    secret = "sk-proj-" + "a1B2c3D4" * 5
    attributes = {"app.api_key": "hunter22", "url": "https://jo:hunter22@db/x", "note": "x " * 122 + secret}
    attributes |= {"json": '{"password": "hunter22"}', "long": "x" * 5000, "flag": False, "count": 2.0, "tags": ["a"]}
    card = load_card(add_attributes(build_run(), attributes).write_otlp(tmp_path / "trace"), *attributes)
    assert b"hunter22" not in encode_card(card)
    assert b"sk-proj" not in encode_card(card)
    assert [card.attributes[name] for name in ("flag", "count", "tags")] == ["false", "2", '["a"]']
    assert len(card.attributes["long"]) == 256


def test_version_of_another_prompt_is_not_used(tmp_path):
    run = add_attributes(build_run(), {"gen_ai.prompt.name": "router"}, span_index=1)
    add_attributes(run, {"gen_ai.prompt.name": "answer", "gen_ai.prompt.version": "7"}, span_index=-1)
    run.spans.reverse()
    assert load_card(run.write_otlp(tmp_path / "trace")).attributes == {"gen_ai.prompt.name": "router"}


@pytest.mark.parametrize("names", ["tier", [""], ["gen_ai.input.messages"], list(map(str, range(33)))])
def test_processor_rejects_unusable_names(names, tmp_path):
    with pytest.raises(ValueError, match="attributes"):
        RunCardProcessor(FileCardExporter(tmp_path), attributes=names)


def test_auto_instrumentation_reads_the_variable(tmp_path):
    program = f"""
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from otel_agent_diff.sdk.auto import install
trace.set_tracer_provider(TracerProvider())
install()
trace.get_tracer("app").start_span("search", attributes={TOOL_ATTRIBUTES | {"tier": "gold"}}).end()
"""
    variables = {"OTEL_AGENT_DIFF_DIR": str(tmp_path), "OTEL_AGENT_DIFF_ATTRIBUTES": "tier, region"}
    variables["OTEL_RESOURCE_ATTRIBUTES"] = "region=eu"
    subprocess.run([sys.executable, "-c", program], env=os.environ | variables, check=True, timeout=60)
    assert load_card(tmp_path).attributes == {"region": "eu", "tier": "gold"}


@pytest.mark.parametrize(
    ("name", "label", "expected"),
    [
        ("quality", "PASSED", True),
        ("quality", "not_relevant", False),
        ("quality", "incorrect", False),
        ("quality", f"fail: {EXPLANATION}", False),
        ("toxicity", "non-toxic", True),
        ("is_correct", "true", True),
        ("hallucination", "yes", False),
        ("noHallucination", "yes", True),
        ("is_french", "no", None),
        ("tone", "formal", None),
    ],
)
def test_label_decides_the_result(name, label, expected):
    (score,) = add_score_event(build_run(), name=name, label=label).build_card().scores
    assert (score.passed, score.label) == (expected, label.partition(":")[0])


def test_evaluations_of_one_name_are_merged():
    run = add_score_event(add_score_event(build_run(), label="pass", value=1), label="fail", value="0.5")
    run.logs.append(build_evaluation_log(run.trace_id, run.spans[0]["spanId"], label="pass", value=1))
    add_score_event(run, name="no result", value="NaN", label=EXPLANATION)
    card = run.build_card()
    assert (card.scores, card.logs) == ([Score("correctness", 0.75, "fail", False)], [])


@pytest.mark.parametrize("is_late", [True, False])
@pytest.mark.parametrize("context", ["run", "none", "evaluator"])
def test_service_joins_evaluations_like_a_file(context, is_late, tmp_path):
    run = add_attributes(build_run(), {"gen_ai.response.id": "resp-1"}, span_index=-1)
    ids = {"run": (run.trace_id, run.spans[0]["spanId"]), "none": (), "evaluator": (TRACE_ID, SPAN_ID)}[context]
    run.logs.append(build_evaluation_log(*ids, label="fail", response_id="resp-1"))
    card = load_card(run.write_otlp(tmp_path / "trace"))
    assert card.scores == [Score("correctness", None, "fail", False)]
    service = InProcessService(tmp_path / "cards")
    with closing(service.store):
        for request in [{"spans": run.spans}, {"records": run.logs}][:: 1 if is_late else -1]:
            service.send_records(**request)
            cards = service.advance_clock(60)
        assert list(cards.values()) == [card]
        assert EXPLANATION.encode() not in service.dump_state()
        service.advance_clock(service.timing.retention_seconds)
        assert [service.count_rows(table) for table in ("traces", "entries", "ties")] == [0, 0, 0]


@pytest.mark.parametrize("context", ["run", "none", "span event"])
def test_processor_updates_a_card_with_a_late_score(context, tmp_path):
    app = InstrumentedApp(FileCardExporter(tmp_path))
    with app.start_agent_span() as agent_span:
        attributes = {"gen_ai.operation.name": "chat", "gen_ai.response.id": "resp-1"}
        app.tracer.start_span("chat", attributes=attributes).end()
    app.flush_cards()
    assert not load_card(tmp_path).scores
    fields = build_evaluation_fields(label="fail", response_id="resp-1" if context == "none" else None)
    parent = trace.set_span_in_context(trace.INVALID_SPAN if context == "none" else agent_span)
    if context == "span event":
        with app.tracer.start_as_current_span("evaluate", parent) as span:
            span.add_event(EVALUATION_EVENT, fields)
    else:
        logger_provider = logs_sdk.LoggerProvider(shutdown_on_exit=False)
        logger_provider.add_log_record_processor(RunCardLogProcessor(app.processor))
        logger_provider.get_logger("judge").emit(event_name=EVALUATION_EVENT, attributes=fields, context=parent)
    app.shut_down_and_get_cards()
    assert load_card(tmp_path).scores == [Score("correctness", None, "fail", False)]
