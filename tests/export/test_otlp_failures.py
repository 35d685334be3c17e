"""Check retries, throttling, rejections and redirects against loopback endpoints."""

import gzip
import logging
import socket
import time
import zlib
from email.utils import formatdate

import grpc
import pytest
from otlp_endpoint import Response, build_partial_success, start_endpoint
from trace_builder import build_trace, make_call

from otel_agent_diff.export.errors import PermanentExportError, RetryableExportError
from otel_agent_diff.export.otlp import OTLPCardExporter
from otel_agent_diff.export.otlp_client import MAX_RESPONSE_BYTES
from otel_agent_diff.export.retry import compute_retry_delay

each_protocol = pytest.mark.parametrize("protocol", ["grpc", "http"])

CARD = build_trace(make_call("get_order")).build_stored_card()
RETRYABLE_GRPC_STATUSES = ["CANCELLED", "DEADLINE_EXCEEDED", "ABORTED", "OUT_OF_RANGE", "UNAVAILABLE", "DATA_LOSS"]
PERMANENT_GRPC_STATUSES = sorted({code.name for code in grpc.StatusCode} - {"OK", *RETRYABLE_GRPC_STATUSES})


@pytest.mark.parametrize(
    ("protocol", "response"),
    [("http", Response(status)) for status in (429, 502, 503, 504, None)]
    + [("grpc", Response(grpc_status=status)) for status in RETRYABLE_GRPC_STATUSES]
    + [("grpc", Response(grpc_status="RESOURCE_EXHAUSTED", retry_after=0))],
)
def test_retryable_status_is_retried(protocol, response):
    with start_endpoint(protocol, response, Response()) as (url, requests):
        OTLPCardExporter(url, protocol).export(CARD)
    first, second = requests
    assert first.body == second.body
    assert second.received_at - first.received_at >= 0.25


@pytest.mark.parametrize(
    ("protocol", "response"),
    [("http", Response(status, body=b"bad\nspan", retry_after=1)) for status in (302, 400, 401, 404, 408, 413, 500)]
    + [("grpc", Response(grpc_status=status, body=b"bad\nspan")) for status in PERMANENT_GRPC_STATUSES],
)
def test_permanent_status_is_not_retried(protocol, response):
    with (
        start_endpoint(protocol, response) as (url, requests),
        pytest.raises(PermanentExportError, match=r"bad\\nspan"),
    ):
        OTLPCardExporter(url, protocol).export(CARD)
    assert len(requests) == 1


@each_protocol
def test_requested_delay_applies_to_retry_and_next_card(protocol):
    with start_endpoint(protocol, Response(429, "RESOURCE_EXHAUSTED", retry_after=1), Response()) as (url, requests):
        OTLPCardExporter(url, protocol).export(CARD)
    assert requests[1].received_at - requests[0].received_at >= 1
    with start_endpoint(protocol, Response(503, "UNAVAILABLE", retry_after=60)) as (url, requests):
        exporter = OTLPCardExporter(url, protocol, timeout=1)
        for _ in range(2):
            with pytest.raises(RetryableExportError, match="retry after"):
                exporter.export(CARD)
    assert len(requests) == 1


@pytest.mark.parametrize(
    ("headers", "expected_seconds"),
    [
        ({"Retry-After": "Sun, 06 Nov 1994 08:50:37 GMT", "Date": "Sun, 06 Nov 1994 08:49:37 GMT"}, 60),
        ({"Retry-After": "Sun Nov  6 08:50:37 1994", "Date": "Sunday, 06-Nov-94 08:49:37 GMT"}, 60),
        ({"Retry-After": "Sun, 06 Nov 1994 08:50:37 GMT"}, 0),
        ({"Retry-After": "1.5"}, 1.5),
        ({"Retry-After": "9" * 400}, 3600),
        *(({"Retry-After": text}, 0) for text in ("soon", "nan", "-5", "", "²")),
    ],
)
def test_retry_after_is_parsed(headers, expected_seconds):
    with start_endpoint("http", Response(503, headers=headers)) as (url, _), pytest.raises(OSError) as error:
        OTLPCardExporter(url, timeout=1).export(CARD)
    assert error.value.retry_after_seconds == expected_seconds


def test_retry_after_date_uses_local_clock_without_date_header():
    response = Response(503, headers={"Retry-After": formatdate(time.time() + 600, usegmt=True)})
    with start_endpoint("http", response) as (url, _), pytest.raises(RetryableExportError) as error:
        OTLPCardExporter(url).export(CARD)
    assert 570 < error.value.retry_after_seconds <= 600


def test_backoff_is_exponential_bounded_and_jittered():
    for failure_count, maximum_seconds in [(1, 0.5), (2, 1), (5, 8), (10**6, 30)]:
        delays = {compute_retry_delay(failure_count, 0) for _ in range(20)}
        assert len(delays) > 1
        assert maximum_seconds / 2 <= min(delays) <= max(delays) <= maximum_seconds


@each_protocol
def test_unresponsive_endpoint_times_out(monkeypatch, protocol):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_TIMEOUT", "0.3")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        exporter = OTLPCardExporter(f"http://127.0.0.1:{listener.getsockname()[1]}", protocol)
        started_at = time.monotonic()
        with pytest.raises(RetryableExportError):
            exporter.export(CARD)
    assert time.monotonic() - started_at < 5


@each_protocol
@pytest.mark.parametrize("signal", ["span", "log"])
def test_partial_success_fails_only_if_record_is_rejected(caplog, protocol, signal):
    with start_endpoint(protocol, build_partial_success(1), build_partial_success(0)) as (url, requests):
        exporter = OTLPCardExporter(url, protocol, signal=signal)
        with pytest.raises(PermanentExportError, match="over quota"):
            exporter.export(CARD)
        exporter.export(CARD)
    assert len(requests) == 2
    assert "over quota" in caplog.text


@pytest.mark.parametrize(
    "response",
    [
        Response(body=b'{"partialSuccess": {"rejectedSpans": "1"}}', headers={"Content-Type": "application/json"}),
        Response(body=gzip.compress(build_partial_success(1).body), headers={"Content-Encoding": "gzip"}),
        Response(body=bytes(MAX_RESPONSE_BYTES + 1)),
        Response(307, headers={"Location": "/loop"}),
        Response(307, headers={"Location": "mailto:nobody"}),
    ],
)
def test_http_response_is_permanent_failure(response):
    with start_endpoint("http", response) as (url, _), pytest.raises(PermanentExportError):
        OTLPCardExporter(url).export(CARD)


@pytest.mark.parametrize("media_type", ["application/json", "text/plain"])
@pytest.mark.parametrize("body", [b"", b"OK", b"{}", b"[]", b"null", b"1", b"\xff"])
def test_success_with_other_body_is_delivered(caplog, media_type, body):
    caplog.set_level(logging.INFO)
    with start_endpoint("http", Response(202, body=body, headers={"Content-Type": media_type})) as (url, requests):
        OTLPCardExporter(url).export(CARD)
    assert (len(requests), caplog.text) == (1, "")


def test_redirect_keeps_credentials_within_origin():
    with start_endpoint("http") as (other_url, other_requests):
        redirects = Response(308, headers={"Location": "/moved"}), Response(307, headers={"Location": other_url})
        with start_endpoint("http", *redirects) as (url, requests):
            OTLPCardExporter(url.replace("//", "//user:secret@"), headers={"X-Api-Key": "secret"}).export(CARD)
    assert requests[1].path == "/moved"
    assert {"x-api-key": "secret", "authorization": "Basic dXNlcjpzZWNyZXQ="}.items() <= requests[1].headers.items()
    assert other_requests[0].body == requests[0].body
    assert not {"x-api-key", "authorization"} & other_requests[0].headers.keys()


def test_credential_provider_authenticates_only_environment_endpoint(monkeypatch, tmp_path):
    (tmp_path / "session_provider.py").write_text(
        "import requests\ndef create_session():\n"
        "    session = requests.Session()\n    session.headers['x-token'] = 'secret'\n    return session\n"
    )
    (metadata := tmp_path / "session_provider-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: session-provider\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(
        "[opentelemetry_otlp_credential_provider]\ntest = session_provider:create_session\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("OTEL_PYTHON_EXPORTER_OTLP_HTTP_TRACES_CREDENTIAL_PROVIDER", "test")
    with (
        start_endpoint("http") as (other_url, other_requests),
        start_endpoint("http", Response(307, headers={"Location": other_url})) as (url, requests),
    ):
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", url)
        OTLPCardExporter().export(CARD)
        OTLPCardExporter(url).export(CARD)
    assert [request.headers.get("x-token") for request in requests + other_requests] == ["secret", None, None, None]


@pytest.mark.parametrize(("compression", "decompress"), [("gzip", gzip.decompress), ("deflate", zlib.decompress)])
def test_signal_endpoint_and_compression_variables_apply(monkeypatch, compression, decompress):
    with start_endpoint("http") as (url, requests):
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", f"{url}/ingest?tenant=1")
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_COMPRESSION", compression)
        OTLPCardExporter().export(CARD)
    assert (requests[0].path, requests[0].headers["content-encoding"]) == ("/ingest?tenant=1", compression)
    assert CARD.run_id.encode() in decompress(requests[0].body)


@pytest.mark.parametrize(("no_proxy", "is_proxied"), [("other", True), ("127.0.0.1", False), ("127.0.0.0/8", False)])
def test_proxy_variables_apply(monkeypatch, no_proxy, is_proxied):
    with start_endpoint("http") as (proxy_url, proxy_requests), start_endpoint("http") as (url, requests):
        monkeypatch.setenv("http_proxy", proxy_url)
        monkeypatch.setenv("no_proxy", no_proxy)
        OTLPCardExporter(url).export(CARD)
    assert (len(proxy_requests), len(requests)) == (is_proxied, not is_proxied)


@pytest.mark.parametrize("headers", [{"x-key": "secret\nsecret"}, {"x-key": "secret€"}, {"x key": "secret"}])
def test_invalid_header_error_omits_value(headers):
    with pytest.raises(ValueError, match="header") as error:
        OTLPCardExporter("http://127.0.0.1:1", "grpc", headers)
    assert "secret" not in str(error.value)
