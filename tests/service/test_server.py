"""Startup, graceful shutdown, and recovery after SIGKILL."""

import os
import random
import sqlite3
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPException
from operator import itemgetter
from urllib.parse import urlsplit

import pytest
from otelcol import find_free_addresses
from polling import TIMEOUT_SECONDS, wait_until
from service.harness import (
    CLI_COMMAND,
    LoopbackService,
    build_log_request,
    build_trace_request,
    decompress_entries,
    read_card_directory,
    read_exported_records,
    send_http_request,
)
from trace_builder import build_trace, make_call

from otel_agent_diff.cli import serve
from otel_agent_diff.environment import TOKEN_VARIABLE
from otel_agent_diff.errors import InputError
from otel_agent_diff.service.state.database import connect_exclusively
from otel_agent_diff.service.state.model import TraceState
from otel_agent_diff.service.state.store import STATE_FORMAT_VERSION, StateStore


def test_sigterm_keeps_open_runs_for_next_start(start_service):
    ended_run, open_run = build_trace(make_call("a")), build_trace(make_call("b"), seed=1)
    service = start_service(quiet_seconds=0.7)
    service.send_spans(ended_run.spans[:-1] + open_run.spans[1:])
    service.process.terminate()
    assert service.send_spans(ended_run.spans[-1:]).status == 200
    assert service.process.wait(TIMEOUT_SECONDS) == 0
    assert read_card_directory(service.output_directory).get(ended_run.trace_id) in (
        None,
        ended_run.build_stored_card(),
    )
    service = start_service()
    service.send_spans(open_run.spans[:1])
    assert service.stop() == 0
    service = start_service(quiet_seconds=0.01)
    assert service.wait_for_card(ended_run.trace_id) == ended_run.build_stored_card()
    assert service.wait_for_card(open_run.trace_id) == open_run.build_stored_card()


def test_sigterm_waits_for_quiet_period(start_service):
    service, trace = start_service(quiet_seconds=0.7), build_trace(make_call("a"))
    service.send_spans(trace.spans)
    assert service.stop() == 0
    assert read_card_directory(service.output_directory) == {trace.trace_id: trace.build_stored_card()}


def test_restart_postpones_runs_until_clients_can_retry(portal, tmp_path):
    trace, quiet_seconds = build_trace(make_call("a"), make_call("b")), LoopbackService.timing.quiet_seconds
    paths = tmp_path / "cards", tmp_path / "state.sqlite"
    with closing(LoopbackService(portal, *paths)) as service:
        service.send_spans(trace.spans[:3])
    with closing(LoopbackService(portal, *paths, now=service.now + quiet_seconds)) as service:
        assert service.advance_clock(1.5 * quiet_seconds) == {}
        service.send_spans(trace.spans[3:])
        assert service.advance_clock(quiet_seconds) == {trace.trace_id: trace.build_stored_card()}


def test_failed_forward_is_retried_after_sigkill(start_service, otelcol):
    (address,), trace = find_free_addresses(1), build_trace(make_call("a"))
    service = start_service("--forward", f"http://{address}")
    service.send_spans(trace.spans)
    card = service.wait_for_card(trace.trace_id)
    service.wait_for_counter("forwards.failed")
    service.kill()
    service = start_service("--forward", f"http://{address}")
    backend = otelcol(HTTP=address)
    service.wait_for_counter("cards.forwarded")
    assert service.stop() == 0
    spans = read_exported_records(backend.stop())
    assert [span.attributes["otel_agent_diff.card.seal"] for span in spans] == [card.seal]


def test_summary_span_is_ignored_when_forwarded_to_same_service(start_service):
    """The summary is counted before it is acknowledged, and an ignored record cannot cause another card."""
    (address,) = find_free_addresses(1)
    service = start_service("--forward", f"http://{address}", http=address)
    service.send_spans(build_trace(make_call("a")).spans)
    service.wait_for_counter("cards.forwarded")
    expected = {"records.accepted": 4, "records.ignored": 1, "cards.written": 1, "cards.forwarded": 1}
    assert {name: count for name, count in service.get_health()["counts"].items() if count} == expected


def build_shuffled_requests(traces, rng):
    """Return (path, request) pairs that deliver `traces` interleaved, out of order and partly duplicated."""

    def add_duplicates(items, max_delay):
        duplicates = [(due + rng.uniform(0, max_delay), item) for due, item in rng.sample(items, len(items) // 4)]
        return sorted(items + duplicates, key=itemgetter(0))

    spans = [(index + rng.uniform(0, 40), span) for index, trace in enumerate(traces) for span in trace.spans]
    spans = add_duplicates(spans, 80)
    requests = [
        (spans[index][0], ("/v1/traces", build_trace_request(span for _, span in spans[index : index + 12])))
        for index in range(0, len(spans), 12)
    ]
    requests += [
        (index + rng.uniform(0, 40), ("/v1/logs", build_log_request(trace.logs))) for index, trace in enumerate(traces)
    ]
    return [request for _, request in add_duplicates(requests, 40)]


def test_random_sigkill_under_load_loses_no_run(start_service):
    """No run is lost or duplicated, and no content reaches the disk."""
    rng = random.Random(5)
    traces = [
        build_trace(
            *(make_call("pay", {"to": f"SECRET account {index}"}, {"note": "SECRET result"}) for index in range(3)),
            seed=seed,
            user="SECRET question",
            prompt="SECRET prompt",
            reply="SECRET reply",
        ).add_log("ERROR", "SECRET message")
        for seed in range(200)
    ]
    requests = build_shuffled_requests(traces, rng)
    kill_thresholds = sorted(rng.sample(range(len(requests) - 50), 6))
    (address,), acknowledged_requests, stop_event = find_free_addresses(1), [], threading.Event()

    def send_until_acknowledged(path, request):
        while not stop_event.is_set():
            try:
                if send_http_request(f"http://{address}", request, path=path).status == 200:
                    acknowledged_requests.append(request)
                    return
            except (OSError, HTTPException):
                stop_event.wait(0.05)

    def wait_for_acknowledgments(count):
        wait_until(lambda: len(acknowledged_requests) >= count, description=f"{count} requests are acknowledged")

    def assert_no_content_on_disk():
        paths = [path for path in service.output_directory.rglob("*") if path.is_file()]
        assert [path for path in paths if b"SECRET" in path.read_bytes()] == []
        with closing(connect_exclusively(service.output_directory / ".state/state.sqlite")) as database:
            entries = decompress_entries(database)
        assert entries
        assert b"SECRET" not in entries

    service = start_service(http=address, grpc=None, quiet_seconds=0.01)
    with ThreadPoolExecutor(3) as clients:
        try:
            clients.map(send_until_acknowledged, *zip(*requests, strict=True))
            for threshold in kill_thresholds:
                wait_for_acknowledgments(threshold)
                time.sleep(rng.uniform(0, 0.03))  # Randomizes the point of failure; nothing is awaited.
                service.kill()
                assert_no_content_on_disk()
                read_card_directory(service.output_directory)  # Asserts that each card is sealed and unique.
                service = start_service(http=address, grpc=None, quiet_seconds=0.01)
            wait_for_acknowledgments(len(requests))
        finally:
            stop_event.set()
    service.kill()
    service = start_service(grpc=None, quiet_seconds=0.01)
    expected = {trace.trace_id: trace.build_stored_card() for trace in traces}
    wait_until(lambda: read_card_directory(service.output_directory) == expected, description="all cards are complete")
    assert service.stop() == 0
    assert_no_content_on_disk()
    expected_names = {".state", *(f"{run_id}.json" for run_id in expected)}
    assert {path.name for path in service.output_directory.iterdir()} == expected_names


def test_service_binds_loopback_by_default(start_service):
    assert all(address.startswith("127.0.0.1:") for address in serve.DEFAULT_ADDRESSES)
    assert urlsplit(start_service(http=":0", grpc=None).http_url).hostname == "127.0.0.1"


def test_second_service_cannot_share_state_or_port(start_service, tmp_path):
    service = start_service()
    for options, expected_message in (
        (["--out", service.output_directory, "--http", ":0"], "in use by another service"),
        (["--out", tmp_path / "other", "--grpc", urlsplit(service.grpc_url).netloc], "cannot listen"),
    ):
        command = [*CLI_COMMAND, "serve", *options]
        result = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
        assert result.returncode == 2
        assert expected_message in result.stderr


@pytest.mark.parametrize(
    ("options", "token", "expected_message"),
    [
        (["--baseline", "."], "t", "--baseline requires --forward"),
        (["--forward", "nowhere"], "t", "not a valid URL"),
        (["--forward", "http://127.0.0.1:x"], "t", "not a valid URL"),
        (["--forward", "http://[::1"], "t", "not a valid URL"),
        (["--metrics", "http://127.0.0.1:70000"], "t", "not a valid URL"),
        (["--metrics", "http://"], "t", "not a valid URL"),
        (["--policy", os.devnull], "t", "--policy requires --baseline"),
        (["--retention", "1"], "t", "--retention 1 is shorter than --quiet-for 6"),
        (["--tls-key", __file__], "t", "--tls-key requires --tls-cert"),
        ([], "", "would disable authentication"),
    ],
)
def test_invalid_option_is_rejected_at_startup(options, token, expected_message, tmp_path, monkeypatch):
    monkeypatch.setenv(TOKEN_VARIABLE, token)
    with pytest.raises(InputError, match=expected_message):
        serve.command.main(["--out", str(tmp_path), "--http", ":0", *options], standalone_mode=False)


def test_unknown_forward_protocol_is_rejected_at_startup(tmp_path):
    options = ["--out", tmp_path, "--http", ":0", "--forward", f"http://{find_free_addresses(1)[0]}"]
    result = subprocess.run(
        [*CLI_COMMAND, "serve", *options],
        env=os.environ | {"OTEL_EXPORTER_OTLP_PROTOCOL": "invalid-protocol"},
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
    )
    assert result.returncode == 2
    assert "'invalid-protocol'" in result.stderr


def test_state_is_rejected_for_other_key_or_newer_format(tmp_path):
    StateStore(path := tmp_path / "state.sqlite", None).close()
    with pytest.raises(InputError, match="another key"):
        StateStore(path, "key")
    with closing(sqlite3.connect(path)) as database:
        database.execute(f"PRAGMA user_version = {STATE_FORMAT_VERSION + 1}")
    with pytest.raises(InputError, match="newer release"):
        StateStore(path, None)


def test_trace_state_maps_to_format_1_columns(tmp_path):
    state = TraceState(trace_id="a", last_received_at=1, record_count=2, is_indexed=True, worktree_roots="/srv")
    with closing(StateStore(path := tmp_path / "state.sqlite", None)) as store:
        store.save_trace_states([state])
        assert store.get_trace_state("a") == state
    with closing(sqlite3.connect(path)) as database:
        rows = database.execute("SELECT id, seen_at, records, is_tied, worktrees FROM traces").fetchall()
    assert rows == [("a", 1, 2, 1, "/srv")]
