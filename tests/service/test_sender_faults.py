"""A rejected request delays only the runs of its sender."""

import socket
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from polling import TIMEOUT_SECONDS, wait_until
from service.harness import JSON, PROTOBUF, LoopbackService, build_trace_request, encode_request
from trace_builder import build_trace, make_call

QUIET_SECONDS = LoopbackService.timing.quiet_seconds


@pytest.fixture
def service(portal, tmp_path):
    with closing(LoopbackService(portal, tmp_path / "cards")) as service:
        yield service


def build_run(seed):
    return build_trace(make_call("a"), make_call("b"), seed=seed)


def disconnect_mid_body(service, body, media_type=JSON, connection=None):
    """Send `body` as the first part of a request, close the connection, and wait for the service to count that."""
    url, deferred_count = urlsplit(service.http_url), service.get_counter("requests.deferred")
    headers = (
        f"POST /v1/traces HTTP/1.1\r\nHost: x\r\nContent-Type: {media_type}\r\nContent-Length: {len(body) + 9}\r\n\r\n"
    )
    with connection or socket.create_connection((url.hostname, url.port), TIMEOUT_SECONDS) as client:
        client.sendall(headers.encode() + body)
        service.get_health()  # The server discards what it has not read before a disconnect.
    wait_until(lambda: service.get_counter("requests.deferred") > deferred_count, description="the request is deferred")


@pytest.mark.parametrize("media_type", [JSON, PROTOBUF])
def test_repeated_disconnect_delays_only_own_run(service, media_type):
    own_run = build_run(0)
    service.send_spans(own_run.spans[:-1])
    body = encode_request(build_trace_request(own_run.spans[-1:]), media_type)
    for seed in range(1, 5):
        service.send_spans((other_run := build_run(seed)).spans)
        for _ in range(2):
            disconnect_mid_body(service, body, media_type)
            cards = service.advance_clock(QUIET_SECONDS / 2)
        assert cards[other_run.trace_id] == other_run.build_stored_card()
        assert own_run.trace_id not in cards
    assert service.advance_clock(10 * QUIET_SECONDS)[own_run.trace_id].dropped == 1
    service.send_spans(own_run.spans[-1:])
    assert service.advance_clock(QUIET_SECONDS)[own_run.trace_id] == own_run.build_stored_card()


def test_disconnect_before_any_id_delays_runs_of_connection(service):
    own_run, other_run = build_run(0), build_run(1)
    with closing(HTTPConnection(urlsplit(service.http_url).netloc)) as client:
        client.request(
            "POST", "/v1/traces", encode_request(build_trace_request(own_run.spans[:-1])), {"Content-Type": JSON}
        )
        client.getresponse().read()
        service.send_spans(other_run.spans)
        service.advance_clock(QUIET_SECONDS - 1)
        disconnect_mid_body(service, b"{", connection=client.sock)
    assert list(service.advance_clock(1)) == [other_run.trace_id]
    service.send_spans(own_run.spans[-1:])
    assert service.advance_clock(QUIET_SECONDS)[own_run.trace_id] == own_run.build_stored_card()


def test_repeated_malformed_request_does_not_postpone_card(service):
    run = build_run(0)
    service.send_spans(run.spans[:-1])
    for _ in range(2):
        assert service.send_request(encode_request(build_trace_request(run.spans[-1:]))[:-1]).status == 400
        cards = service.advance_clock(QUIET_SECONDS / 2)
    assert cards[run.trace_id].dropped == 1
