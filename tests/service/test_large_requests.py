"""A large request is digested on its own thread, and leaves a small state."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from ingest.sample_runs import build_refund_run
from polling import TIMEOUT_SECONDS
from service.harness import JSON, PROTOBUF, LoopbackService, build_trace_request, encode_request
from trace_builder import build_trace, make_call

from otel_agent_diff.service import request_digesting, server

QUIET_SECONDS = LoopbackService.timing.quiet_seconds


@pytest.fixture
def service(portal, tmp_path):
    with closing(LoopbackService(portal, tmp_path / "cards", tmp_path / "state/state.sqlite")) as service:
        yield service


@pytest.mark.parametrize("media_type", [JSON, PROTOBUF])
def test_state_is_smaller_than_large_request(service, tmp_path, monkeypatch, media_type):
    monkeypatch.setattr(server, "_LARGE_REQUEST_BYTES", 100_000)
    rows = [{"id": f"ord-{index * 7919}", "item": "kettle", "total": index / 7} for index in range(10_000)]
    run = build_trace(make_call("list_orders", result=json.dumps(rows)))
    body = encode_request(build_trace_request(run.spans[1:]), media_type)
    assert service.send_request(body, media_type).status == 200
    service.send_spans(run.spans[:1])
    assert service.advance_clock(QUIET_SECONDS) == {run.trace_id: run.build_stored_card()}
    assert sum(path.stat().st_size for path in (tmp_path / "state").iterdir()) < len(body)


def test_large_request_delays_its_card_but_no_other_request(service, monkeypatch):
    run, other_run = build_refund_run(), build_refund_run(seed=1)
    is_digesting, may_continue = threading.Event(), threading.Event()
    digest_request = request_digesting.RequestDigester.digest_request

    def digest_after_release(self, records, stored_roots):
        if run.trace_id in records.by_trace_id:
            is_digesting.set()
            assert may_continue.wait(TIMEOUT_SECONDS)
        return digest_request(self, records, stored_roots)

    service.send_spans(run.spans[:-1])
    monkeypatch.setattr(request_digesting.RequestDigester, "digest_request", digest_after_release)
    padded_body = encode_request(build_trace_request(run.spans[-1:])) + b" " * server._LARGE_REQUEST_BYTES
    with ThreadPoolExecutor(1) as sender:
        large_response = sender.submit(service.send_request, padded_body)
        try:
            assert is_digesting.wait(TIMEOUT_SECONDS)
            assert service.send_spans(other_run.spans).status == service.get_health()["code"] == 200
            assert run.trace_id not in service.advance_clock(2 * QUIET_SECONDS)
        finally:
            may_continue.set()
    assert large_response.result().status == 200
    assert service.advance_clock(QUIET_SECONDS) == {
        trace.trace_id: trace.build_stored_card() for trace in (run, other_run)
    }
