"""Search each backend with `fetch`, for more traces than one response holds."""

import time

import pytest
from commands import invoke_cli
from trace_builder import build_trace, encode_attributes, make_call

from otel_agent_diff.backends import mlflow, paging, phoenix

SERVICE = "support"
TRACE_COUNT = max(paging.SEARCH_LIMIT, phoenix.PAGE_SIZE, mlflow.PAGE_SIZE) + 5
USER_COUNT = 40
SECONDS_PER_DAY = 86_400


def build_run(index, start):
    trace = build_trace(make_call("get_order", {"id": index}), seed=index, start=start)
    trace.spans[0]["attributes"] += encode_attributes({"user.id": f"u-{index % USER_COUNT}"})
    return trace


def send_runs(server, traces, service):
    resource = {"attributes": encode_attributes({"service.name": service})}
    scope_spans = [{"spans": trace.spans} for trace in traces]
    server.send_requests([{"resourceSpans": [{"resource": resource, "scopeSpans": scope_spans}]}], service)


@pytest.fixture(scope="module")
def recent_traces(server):
    """Return the traces of `SERVICE` from the last hour. The server also has an old one, and another service's."""
    now = int(time.time())
    traces = [build_run(index, now - 60 - 10 * index) for index in range(TRACE_COUNT)]
    send_runs(server, [*traces, build_run(TRACE_COUNT, now - 3 * SECONDS_PER_DAY)], SERVICE)
    send_runs(server, [build_run(TRACE_COUNT + 1, now - 60)], "billing")
    return traces


def run_fetch(server, output_directory, *options):
    return invoke_cli("fetch", server.url, "--service", SERVICE, "--out", output_directory, *options)


def list_saved_ids(output_directory):
    return sorted(path.stem for path in output_directory.glob("*.json"))


def test_fetch_saves_card_of_every_trace_in_service_and_time_range(server, recent_traces, tmp_path):
    exit_status, output = run_fetch(server, tmp_path / "cards", "--since", "2h")
    assert exit_status == 0, output
    assert list_saved_ids(tmp_path / "cards") == sorted(trace.trace_id for trace in recent_traces)

    card_path = tmp_path / "cards" / f"{recent_traces[-1].trace_id}.json"
    assert invoke_cli(card_path, recent_traces[-1].write_otlp(tmp_path / "same.jsonl"))[0] == 0
    assert invoke_cli(card_path, recent_traces[0].write_otlp(tmp_path / "other.jsonl"))[0] == 1


def test_fetch_saves_traces_that_match_attribute(server, recent_traces, tmp_path):
    expected_traces = recent_traces[1::USER_COUNT]
    exit_status, output = run_fetch(server, tmp_path / "traces", "--where", "user.id=u-1", "--traces")
    assert exit_status == 0, output
    assert list_saved_ids(tmp_path / "traces") == sorted(trace.trace_id for trace in expected_traces)
    for trace in expected_traces:
        original_path = trace.write_otlp(tmp_path / "original.jsonl")
        assert invoke_cli(original_path, tmp_path / "traces" / f"{trace.trace_id}.json")[0] == 0


def test_fetch_finds_trace_older_than_one_day(server, recent_traces, tmp_path):
    exit_status, output = run_fetch(server, tmp_path, "--since", "7d", "--until", "2d")
    assert exit_status == 0, output
    assert list_saved_ids(tmp_path) == [build_run(TRACE_COUNT, 0).trace_id]


def test_fetch_reports_search_without_matches(server, recent_traces, tmp_path):
    exit_status, output = run_fetch(server, tmp_path, "--since", "30d", "--until", "29d")
    assert exit_status == 2
    assert f"no trace in {server.url} matches the search" in output
    assert list_saved_ids(tmp_path) == []


def test_diff_reads_api_url(server, recent_traces, tmp_path):
    trace = recent_traces[0]
    exit_status, output = invoke_cli(
        trace.write_otlp(tmp_path / "original.jsonl"), server.get_api_url(trace.trace_id, SERVICE)
    )
    assert exit_status == 0, output


def test_diff_reports_unknown_trace(server, recent_traces):
    unknown_id = "ab" * 16
    exit_status, output = invoke_cli(
        *(server.get_browser_url(trace_id, SERVICE) for trace_id in (recent_traces[0].trace_id, unknown_id))
    )
    assert exit_status == 2
    assert f"{server.url} has no trace " in output
    assert unknown_id in output
