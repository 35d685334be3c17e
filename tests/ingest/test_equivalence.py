"""A run gives the same card from a file, the processor, the service, `record` and the pytest plugin."""

import subprocess
import sys
from contextlib import closing

import pytest
from ingest.sample_runs import build_refund_run, build_rootless_loop
from live import InstrumentedApp
from msgspec.structs import replace
from service.harness import CLI_COMMAND, InProcessService, read_card_directory
from trace_builder import TraceBuilder, build_trace, encode_attributes, make_call

from otel_agent_diff import diff
from otel_agent_diff.card.serialization import seal_card
from otel_agent_diff.ingest.completeness import CompletenessIssue, describe_issues
from otel_agent_diff.pytest_plugin.capture import SpanCapture
from otel_agent_diff.sources.loader import load_cards
from otel_agent_diff.values.hashing import Hasher

SEND_STDIN_PROGRAM = """
import os, sys, urllib.request
url = os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] + "/v1/traces"
urllib.request.urlopen(urllib.request.Request(url, sys.stdin.buffer.read(), {"Content-Type": "application/json"}))
"""


@pytest.fixture(autouse=True)
def disable_key(monkeypatch):
    monkeypatch.setenv("OTEL_AGENT_DIFF_KEY", "none")


def ingest_file(run, directory):
    return [seal_card(card) for card in load_cards([run.write_otlp(directory / "trace.jsonl")], "none", Hasher())]


def ingest_with_processor(run, directory):
    app = InstrumentedApp()
    app.replay_trace(run.encode_otlp())
    return app.shut_down_and_get_cards()


def ingest_with_service(run, directory):
    service = InProcessService(directory / "cards")
    with closing(service.store):
        service.send_records(run.spans)
        return list(service.advance_clock(service.timing.timeout_seconds).values())


def ingest_with_record(run, directory):
    command = [*CLI_COMMAND, "record", "--out", directory / "cards", "--", sys.executable, "-c", SEND_STDIN_PROGRAM]
    subprocess.run(command, input=run.encode_otlp(), check=True, capture_output=True, timeout=60)
    return list(read_card_directory(directory / "cards").values())


def ingest_with_pytest(run, directory):
    capture = SpanCapture(0, list)
    with capture.start_capture(None):
        ingest_with_processor(run, directory)
    return [capture.build_card("test", "none", Hasher())]


def strip_identity(card):
    """Remove the ids, which the SDK generates anew, and the case name, which pytest assigns."""
    return replace(card, run_id="", span_id=None, case=None, seal=None)


def keep_spans(run, span_slice):
    run.spans = run.spans[span_slice]
    return run


def wrap_in_root_span(run):
    """Put the spans of `run` in one trace, under a span that is not an agent invocation."""
    wrapper = TraceBuilder(start=10**9)
    root = wrapper.add_span("POST /chat", None, {}, duration_ns=10**9)
    wrapper.spans += [span | {"traceId": wrapper.trace_id, "parentSpanId": root["spanId"]} for span in run.spans]
    return wrapper


def remove_agent_span(run):
    return keep_spans(run, slice(1, None))


def build_run_with_orphan_call(key):
    run = build_refund_run()
    agent_span, tool_span = run.spans[0], run.spans[4]
    tool_span |= {"traceId": "1" * 32, "parentSpanId": ""}
    if key == "conversation":
        tool_span["attributes"] = [item for item in tool_span["attributes"] if item["key"] != "gen_ai.tool.call.id"]
        for span in (agent_span, tool_span):
            span["attributes"] += encode_attributes({"gen_ai.conversation.id": "c-1"})
    return run


def build_run_with_unended_span():
    run = build_refund_run()
    run.spans[-1]["endTimeUnixNano"] = "0"
    return run


UNANSWERED_CALL, MISSING_REQUEST = CompletenessIssue.UNANSWERED_CALL, CompletenessIssue.MISSING_REQUEST
SCENARIOS = {
    "agent": (build_refund_run(), []),
    "rootless_loop": (build_rootless_loop(), []),
    "wrapped_loop": (wrap_in_root_span(build_rootless_loop()), []),
    "results_without_call_ids": (wrap_in_root_span(remove_agent_span(build_refund_run())), []),
    "orphan_by_call_id": (build_run_with_orphan_call("call_id"), []),
    "orphan_by_conversation": (build_run_with_orphan_call("conversation"), []),
    "unanswered_root_model_span": (keep_spans(build_rootless_loop(), slice(1)), [UNANSWERED_CALL]),
    "loop_without_end": (keep_spans(build_rootless_loop(), slice(4)), [UNANSWERED_CALL]),
    "loop_without_start": (keep_spans(build_rootless_loop(), slice(4, None)), [MISSING_REQUEST]),
    "loop_without_either": (keep_spans(build_rootless_loop(), slice(2, 5)), [UNANSWERED_CALL, MISSING_REQUEST]),
    "wrapped_loop_without_end": (wrap_in_root_span(keep_spans(build_rootless_loop(), slice(4))), [UNANSWERED_CALL]),
}


@pytest.mark.parametrize(("run", "issues"), SCENARIOS.values(), ids=SCENARIOS)
def test_file_card_lists_issues(tmp_path, run, issues):
    (card,) = ingest_file(run, tmp_path)
    assert card.unfinished == describe_issues(issues)
    assert diff(card, card).verdict == ("incomplete" if issues else "pass")


@pytest.mark.parametrize("ingest", [ingest_with_processor, ingest_with_service, ingest_with_record, ingest_with_pytest])
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_entry_point_matches_file(tmp_path, scenario, ingest):
    run, _ = SCENARIOS[scenario]
    (expected,), (card,) = ingest_file(run, tmp_path), ingest(run, tmp_path)
    if ingest is ingest_with_pytest:  # The traces of a test are one run by definition, so no note counts them.
        expected = replace(expected, notes=[])
    assert strip_identity(card) == strip_identity(expected)


@pytest.mark.parametrize("ingest", [ingest_with_service, ingest_with_record])
def test_receiver_matches_file_with_unended_span(tmp_path, ingest):
    run = build_run_with_unended_span()
    (card,) = ingest(run, tmp_path)
    assert card.unfinished == [CompletenessIssue.UNENDED_SPAN.value]
    assert [card] == ingest_file(run, tmp_path)


def test_processor_and_pytest_add_cause_of_unended_span():
    app, capture = InstrumentedApp(), SpanCapture(0, list)
    with capture.start_capture(None), app.start_agent_span():
        app.call_tool("get_order")
        pytest_card = capture.build_card("test", "none", Hasher())
        (processor_card,) = app.shut_down_and_get_cards()
    assert processor_card.unfinished == describe_issues([CompletenessIssue.SHUTDOWN, CompletenessIssue.UNENDED_SPAN])
    assert pytest_card.unfinished == describe_issues([CompletenessIssue.TEST_ENDED, CompletenessIssue.UNENDED_SPAN])
    assert strip_identity(replace(pytest_card, unfinished=processor_card.unfinished)) == strip_identity(processor_card)


def test_file_tolerates_missing_root_unlike_service(tmp_path):
    run = remove_agent_span(build_refund_run())
    (file_card,), (service_card,) = ingest_file(run, tmp_path), ingest_with_service(run, tmp_path)
    assert service_card.unfinished == [CompletenessIssue.MISSING_ROOT.value]
    assert file_card == seal_card(replace(service_card, unfinished=[]))


@pytest.mark.parametrize(("span_count", "issues"), [(1, [UNANSWERED_CALL]), (2, [])])
def test_file_without_root_reports_only_unexecuted_call(tmp_path, span_count, issues):
    """The missing root may be the span of an agent that ends with an output tool."""
    (card,) = ingest_file(keep_spans(remove_agent_span(build_refund_run()), slice(span_count)), tmp_path)
    assert card.unfinished == describe_issues(issues)


@pytest.mark.parametrize("content", ["tools", "all"])
def test_entry_points_keep_same_content(tmp_path, content):
    run = build_trace(make_call("pay", error="card 4242 has expired"), user="Pay it.", prompt="Ask first.")
    (file_card,) = load_cards([run.write_otlp(tmp_path / "trace.jsonl")], content, Hasher())
    app, capture = InstrumentedApp(content=content), SpanCapture(0, list)
    with capture.start_capture(None):
        app.replay_trace(run.encode_otlp())
    other_cards = [*app.shut_down_and_get_cards(), capture.build_card("test", content, Hasher())]
    assert list(map(strip_identity, other_cards)) == [strip_identity(seal_card(file_card))] * 2
    assert file_card.tools[0].content.error == "card 4242 has expired"
    assert bool(file_card.prompts and file_card.toolsets and file_card.turns[0].user_message) is (content == "all")
