"""When the service writes the card of a run, and when it marks that card incomplete."""

import random
from contextlib import closing
from copy import deepcopy

import pytest
from ingest.sample_runs import build_refund_run, build_rootless_loop
from service.harness import (
    JSON,
    PROTOBUF,
    InProcessService,
    build_cards_from_file,
    build_log_request,
    build_trace_request,
    encode_request,
)
from trace_builder import NS_PER_MS, TraceBuilder, build_trace, encode_attributes, make_call

from otel_agent_diff import diff
from otel_agent_diff.ingest.completeness import CompletenessIssue
from otel_agent_diff.service import ingestion

QUIET_SECONDS = InProcessService.timing.quiet_seconds
TIMEOUT_SECONDS = InProcessService.timing.timeout_seconds
RETENTION_SECONDS = InProcessService.timing.retention_seconds
REMOTE_PARENT_FLAGS = {"flags": 0x300}


@pytest.fixture
def service(tmp_path):
    service = InProcessService(tmp_path / "cards")
    with closing(service.store):
        yield service


def test_card_is_written_after_root_and_quiet_period(service):
    run = build_refund_run()
    service.send_records(run.spans[1:])
    assert not service.advance_clock(10 * QUIET_SECONDS)
    service.send_records(run.spans[:1])
    assert not service.advance_clock(QUIET_SECONDS - 1)
    assert service.advance_clock(1) == {run.trace_id: run.build_stored_card()}


def test_card_is_incomplete_after_timeout_without_root(service):
    run = build_refund_run()
    service.send_records(run.spans[1:])
    assert not service.advance_clock(TIMEOUT_SECONDS - 1)
    (card,) = service.advance_clock(1).values()
    assert card.unfinished == [CompletenessIssue.MISSING_ROOT.value]
    assert diff(run.build_stored_card(), card).verdict == "incomplete"
    service.send_records(run.spans[:1])
    assert service.advance_clock(QUIET_SECONDS) == {run.trace_id: run.build_stored_card()}


def test_card_is_updated_by_new_span_within_retention(service):
    run = build_refund_run()
    service.send_records(run.spans[:-2])
    initial_cards = service.advance_clock(QUIET_SECONDS)
    service.advance_clock(RETENTION_SECONDS - 2 * QUIET_SECONDS)
    service.send_records(run.spans[-2:])
    assert initial_cards != service.advance_clock(QUIET_SECONDS) == {run.trace_id: run.build_stored_card()}
    service.send_records(run.spans)
    service.advance_clock(QUIET_SECONDS)
    assert service.counters["cards.written"] == 2
    assert len(service.store.list_queued_cards(9)) == 1


@pytest.mark.parametrize("removed", ["card", "expired_row"])
def test_span_is_counted_as_late_after_retention(service, removed):
    run = build_refund_run()
    service.send_records(run.spans)
    service.advance_clock(RETENTION_SECONDS + 1)
    assert {table: service.count_rows(table) for table in ("traces", "entries", "ties")} == {
        "traces": 0,
        "entries": 0,
        "ties": 0,
    }
    assert service.count_rows("expired") == 1
    if removed == "card":
        (service.output_directory / f"{run.trace_id}.json").unlink()
    else:
        service.advance_clock(10**7)
        assert not service.count_rows("expired")
    expected = service.advance_clock(0)
    assert service.send_records(run.spans[:2]) == service.counters["records.late"] == 2
    assert service.advance_clock(TIMEOUT_SECONDS) == expected


def test_trace_is_pruned_without_card_if_not_agent_run(service):
    run = TraceBuilder()
    run.add_span("GET /", None, {"http.request.method": "GET"})
    service.send_records(run.spans)
    assert not service.advance_clock(RETENTION_SECONDS + 1)
    for table in ("traces", "entries", "expired"):
        assert service.count_rows(table) == 0, table


def test_log_count_includes_equal_records_but_not_retries(service):
    run = build_refund_run().add_log("WARN", "slow").add_log("WARN", "slow")
    for _ in range(2):
        service.send_records(run.spans, run.logs)
    assert [log.count for log in service.advance_clock(QUIET_SECONDS)[run.trace_id].logs] == [2]


@pytest.mark.parametrize("seed", range(6))
def test_rootless_loop_is_written_once(service, tmp_path, seed):
    run = build_rootless_loop(seed)
    for span in random.Random(seed).sample(run.spans, len(run.spans)):
        service.send_records([span])
        service.advance_clock(QUIET_SECONDS / 10)
    cards = service.advance_clock(QUIET_SECONDS)
    assert len(cards) == service.counters["cards.written"] == 1
    assert cards == build_cards_from_file(run.write_otlp(tmp_path / "trace.jsonl"))


def test_rootless_loops_stay_separate_with_equal_call_ids(service, tmp_path):
    runs = [build_rootless_loop(seed, "call_0") for seed in range(3)]
    for run in runs:
        service.send_records(run.spans)
    (path := tmp_path / "trace.jsonl").write_bytes(b"".join(run.encode_otlp() for run in runs))
    assert service.advance_clock(QUIET_SECONDS) == build_cards_from_file(path)
    assert service.counters["cards.written"] == 3


@pytest.mark.parametrize(
    ("span_slice", "reason"),
    [(slice(4), CompletenessIssue.UNANSWERED_CALL.value), (slice(4, 9), CompletenessIssue.MISSING_REQUEST.value)],
)
def test_partial_loop_is_incomplete_until_rest_arrives(service, tmp_path, span_slice, reason):
    run = build_rootless_loop()
    service.send_records(run.spans[span_slice])
    assert not service.advance_clock(TIMEOUT_SECONDS - 1)
    assert [card.unfinished for card in service.advance_clock(1).values()] == [[reason]]
    service.send_records(run.spans)
    assert service.advance_clock(QUIET_SECONDS) == build_cards_from_file(run.write_otlp(tmp_path / "trace.jsonl"))
    assert len(service.store.list_queued_cards(9)) == 1


def test_traces_of_run_are_pruned_together(service):
    run = build_rootless_loop()
    service.send_records(run.spans)
    expected = service.advance_clock(RETENTION_SECONDS - 1)
    service.send_records(run.spans[-1:])
    service.advance_clock(2)
    assert service.advance_clock(TIMEOUT_SECONDS) == expected
    service.advance_clock(RETENTION_SECONDS)
    assert service.count_rows("traces") == 0
    assert service.count_rows("ties") == 0
    assert service.count_rows("expired") == len(run.spans)


def test_orphan_call_waits_for_run_of_conversation(service, tmp_path):
    run, orphan = build_refund_run(), TraceBuilder(seed=1)
    conversation = {"gen_ai.conversation.id": "c-1"}
    run.spans[1]["attributes"] += encode_attributes(conversation)
    orphan.now_ns += 20 * NS_PER_MS
    orphan.add_span("tool", None, {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "wipe", **conversation})
    service.send_records([*run.spans[1:], *orphan.spans])
    assert not service.advance_clock(QUIET_SECONDS)
    service.send_records(run.spans[:1])
    (path := tmp_path / "trace.jsonl").write_bytes(run.encode_otlp() + orphan.encode_otlp())
    assert service.advance_clock(QUIET_SECONDS) == build_cards_from_file(path)
    assert service.counters["cards.written"] == 1


def build_delegating_run():
    """Return a run with a remote sub-agent, and the spans of the callee's process."""
    run = build_trace(make_call("ask", turns=(make_call("search"),)), make_call("issue_refund"))
    run.spans[3] |= REMOTE_PARENT_FLAGS
    return run, run.spans[3:7]


def test_callee_root_does_not_finalize_caller_run(service):
    run, callee_spans = build_delegating_run()
    service.send_records([run.spans[1], *callee_spans])
    assert not service.advance_clock(TIMEOUT_SECONDS - 1)
    assert service.advance_clock(1)[run.trace_id].unfinished == [CompletenessIssue.MISSING_ROOT.value]
    service.send_records(run.spans)
    assert service.advance_clock(QUIET_SECONDS) == {run.trace_id: run.build_stored_card()}


def test_callee_is_complete_without_caller_spans(service):
    run, callee_spans = build_delegating_run()
    service.send_records(callee_spans)
    assert service.advance_clock(QUIET_SECONDS)[run.trace_id].unfinished == []


def test_remote_tool_span_is_incomplete_without_caller(service):
    run = build_refund_run()
    service.send_records([run.spans[2] | REMOTE_PARENT_FLAGS])
    assert not service.advance_clock(QUIET_SECONDS)
    assert service.advance_clock(TIMEOUT_SECONDS)[run.trace_id].unfinished == [CompletenessIssue.MISSING_CALLER.value]


def test_card_is_incomplete_with_missing_parent(service):
    run = build_refund_run()
    baseline = run.build_stored_card()
    tool_span = run.add_span(
        "wipe", run.spans[0], {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "wipe"}
    )
    run.add_span("DELETE /", tool_span, {})
    service.send_records([span for span in run.spans if span is not tool_span])
    (card,) = service.advance_clock(QUIET_SECONDS).values()
    assert card.unfinished == [CompletenessIssue.MISSING_PARENT.value]
    assert diff(baseline, card).verdict == "incomplete"
    service.send_records([tool_span])
    assert diff(baseline, *service.advance_clock(QUIET_SECONDS).values()).verdict == "fail"


@pytest.mark.parametrize("media_type", [JSON, PROTOBUF])
@pytest.mark.parametrize("is_log_request", [False, True])
def test_rejected_records_count_as_dropped_until_resent(service, media_type, is_log_request):
    run, other_run = build_refund_run().add_log("ERROR", "no"), build_refund_run(seed=1)
    spans, records = ([], run.logs) if is_log_request else (run.spans[2:3], [])
    service.ingestor.record_rejected_request(
        encode_request(build_log_request(records) if is_log_request else build_trace_request(spans), media_type),
        is_log_request,
        service.now,
    )
    service.send_records([span for span in run.spans if span not in spans] + other_run.spans)
    cards = service.advance_clock(QUIET_SECONDS)
    assert cards[run.trace_id].dropped == 1
    assert cards[other_run.trace_id].dropped == 0
    service.send_records(spans, run.logs)
    assert service.advance_clock(QUIET_SECONDS)[run.trace_id] == run.build_stored_card()


def test_trace_stops_growing_at_record_limit(service, monkeypatch):
    monkeypatch.setattr(ingestion, "MAX_RECORDS_PER_TRACE", 4)
    run = build_refund_run()
    service.send_records(run.spans[1:])
    service.send_records(run.spans[:1])
    entry_count = service.count_rows("entries")
    service.send_records(deepcopy(run.spans[1:]))
    assert service.advance_clock(QUIET_SECONDS)[run.trace_id].dropped
    assert service.count_rows("entries") == entry_count


def test_unreadable_entry_counts_as_dropped(service):
    run = build_refund_run()
    service.send_records(run.spans)
    service.store.append_entries({run.trace_id: [b'{"observations":[{"CallRun":{}}]}']})
    assert service.advance_clock(QUIET_SECONDS)[run.trace_id].dropped == 1


def test_card_write_is_retried_after_error(service):
    run = build_refund_run()
    (blocking_directory := service.output_directory / f".{run.trace_id}.json.tmp").mkdir()
    service.send_records(run.spans)
    assert not service.advance_clock(RETENTION_SECONDS + 1)
    blocking_directory.rmdir()
    assert list(service.advance_clock(QUIET_SECONDS)) == [run.trace_id]


def test_stale_files_are_removed_when_card_is_written(service):
    run = build_rootless_loop()
    first_id, second_id = (span["traceId"] for span in run.spans[:2])
    service.send_records(run.spans)
    for name in (f".{first_id}.json.tmp", f".{second_id}.json.tmp", f"{second_id}.json"):
        (service.output_directory / name).write_text("{")
    service.advance_clock(QUIET_SECONDS)
    assert [path.name for path in service.output_directory.iterdir()] == [f"{first_id}.json"]
