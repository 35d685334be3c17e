"""The receivers' conformance to the OTLP specification."""

import gzip
import json
import random
import resource
import socket
import ssl
import subprocess
from contextlib import ExitStack, closing
from itertools import count
from urllib.parse import urlsplit

import grpc
import pytest
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from polling import TIMEOUT_SECONDS, wait_until
from service.harness import (
    JSON,
    PROTOBUF,
    LoopbackService,
    build_log_request,
    build_trace_request,
    encode_request,
    read_card_directory,
)
from trace_builder import build_trace, encode_attributes, make_call

from otel_agent_diff.service.config import DEFAULT_MAX_REQUEST_BYTES

QUIET_SECONDS = LoopbackService.timing.quiet_seconds
_SEEDS = count(1000)


@pytest.fixture(scope="module")
def service(portal, tmp_path_factory):
    with closing(LoopbackService(portal, tmp_path_factory.mktemp("cards"))) as service:
        yield service


@pytest.fixture
def isolated_service(portal, tmp_path):
    with closing(LoopbackService(portal, tmp_path)) as service:
        yield service


def build_unique_trace():
    return build_trace(make_call("issue_refund", {"amount": 5}), seed=next(_SEEDS))


def send_grpc_request(service, body, service_name="trace.v1.Trace", credentials=None, **options):
    """Call `Export` with `body`, and return the response bytes or the `RpcError`."""
    address, no_proxy = urlsplit(service.grpc_url).netloc, [("grpc.enable_http_proxy", 0)]
    channel = (
        grpc.secure_channel(address, credentials, no_proxy) if credentials else grpc.insecure_channel(address, no_proxy)
    )
    with channel:
        export = channel.unary_unary(f"/opentelemetry.proto.collector.{service_name}Service/Export")
        body = encode_request(body, PROTOBUF) if isinstance(body, dict) else body
        try:
            return export(body, timeout=TIMEOUT_SECONDS, **options)
        except grpc.RpcError as error:
            return error


def get_status_details(error):
    return Status.FromString(dict(error.trailing_metadata())["grpc-status-details-bin"]).details


def assert_retry_is_requested(service, request):
    response, error = service.send_request(request), send_grpc_request(service, request)
    assert response.status == 503
    assert response.getheader("Retry-After") == "1"
    assert error.code() == grpc.StatusCode.UNAVAILABLE
    (detail,) = get_status_details(error)
    assert RetryInfo.FromString(detail.value).retry_delay.seconds == 1


def assert_card_is_written(service, trace):
    assert service.advance_clock(QUIET_SECONDS)[trace.trace_id] == trace.build_stored_card()


@pytest.mark.parametrize("is_gzip", [False, True])
@pytest.mark.parametrize("media_type", [JSON, PROTOBUF, "grpc"])
def test_export_succeeds_in_every_encoding(service, media_type, is_gzip):
    """The response uses the media type of the request."""
    trace = build_unique_trace().add_log("ERROR", "declined")
    for path, service_name, request in (
        ("/v1/logs", "logs.v1.Logs", build_log_request(trace.logs)),
        ("/v1/traces", "trace.v1.Trace", build_trace_request(trace.spans)),
    ):
        if media_type == "grpc":
            compression = grpc.Compression.Gzip if is_gzip else None
            assert send_grpc_request(service, request, service_name, compression=compression) == b""
            continue
        body = encode_request(request, media_type)
        body = gzip.compress(body[:9]) + gzip.compress(body[9:]) if is_gzip else body
        response = service.send_request(body, media_type, path, Content_Encoding="gzip" if is_gzip else "identity")
        assert response.status == 200
        assert response.getheader("Content-Type") == media_type
        assert response.body == (b"{}" if media_type == JSON else b"")
    assert_card_is_written(service, trace)


def test_empty_requests_and_metrics_succeed(service):
    for body, media_type in ((b"", PROTOBUF), (b"{}", JSON), (b'{"resourceSpans":[]}', f"{JSON}; charset=utf-8")):
        for signal in ("traces", "logs", "metrics"):
            assert service.send_request(body, media_type, f"/v1/{signal}").status == 200
    assert send_grpc_request(service, b"") == b""
    assert send_grpc_request(service, b"\n\0", "metrics.v1.Metrics") == b""


def test_json_with_lone_surrogate_is_accepted(service):
    trace = build_trace(make_call("send", "truncated \ud83d"), seed=next(_SEEDS))
    assert service.send_spans(trace.spans).status == 200
    assert_card_is_written(service, trace)


@pytest.mark.parametrize(
    ("body", "media_type", "encoding", "expected_status"),
    [
        pytest.param(b"\xff\xff\xff", PROTOBUF, "identity", 400, id="invalid-protobuf"),
        pytest.param(b'{"resourceSpans": [', JSON, "identity", 400, id="truncated-json"),
        pytest.param(b'{"resourceSpans": 7}', JSON, "identity", 400, id="wrong-type"),
        pytest.param(b'[{"id": "a span for Zipkin"}]', JSON, "identity", 400, id="array"),
        pytest.param(b'{"a": "\xff\xfe', JSON, "identity", 400, id="invalid-utf8"),
        pytest.param(b'{"a":' * 100_000, JSON, "identity", 400, id="deep-nesting"),
        pytest.param(build_trace_request([{"name": "no ids"}]), JSON, "identity", 400, id="no-ids"),
        pytest.param(b"{}", JSON, "gzip", 400, id="invalid-gzip"),
        pytest.param(gzip.compress(b"{}")[:-4], JSON, "gzip", 400, id="truncated-gzip"),
        pytest.param(b"{}", "text/plain", "identity", 415, id="unsupported-media-type"),
        pytest.param(b"{}", JSON, "br", 415, id="unsupported-encoding"),
    ],
)
def test_invalid_http_request_is_rejected_with_message(service, body, media_type, encoding, expected_status):
    response = service.send_request(body, media_type, Content_Encoding=encoding)
    assert response.status == expected_status
    assert Status.FromString(response.body).message if media_type == PROTOBUF else json.loads(response.body)["message"]


def test_invalid_grpc_request_returns_invalid_argument(service):
    assert send_grpc_request(service, b"\xff\xff\xff").code() == grpc.StatusCode.INVALID_ARGUMENT


def test_corrupted_requests_do_not_affect_other_runs(isolated_service):
    service, rng, statuses, intact_trace = isolated_service, random.Random(1), set(), build_trace(make_call("refund"))
    service.send_spans(intact_trace.spans[1:])
    for media_type in (JSON, PROTOBUF):
        for seed in range(1, 61):
            trace = build_trace(make_call("issue_refund", {"amount": 5}), seed=seed + 100 * (media_type == JSON))
            body = bytearray(encode_request(build_trace_request(trace.spans), media_type))
            for _ in range(rng.choice([1, 3])):
                body[rng.randrange(len(body))] = rng.choice(b'\0\xff\x80"{[-9e\\')
            statuses.add(service.send_request(bytes(body), media_type).status)
    assert statuses == {200, 400}
    service.send_spans(intact_trace.spans[:1])
    assert_card_is_written(service, intact_trace)
    assert service.get_health()["status"] == "ok"
    assert service.get_counter("cards.failed") == 0


def test_oversized_request_is_rejected_and_counted_on_card(service):
    """The limit also applies after decompression."""
    trace, padding = build_unique_trace(), b" " * DEFAULT_MAX_REQUEST_BYTES
    oversized_body = encode_request(build_trace_request(trace.spans[2:3])) + padding
    assert service.send_request(gzip.compress(oversized_body, 1), Content_Encoding="gzip").status == 413
    assert service.send_request(oversized_body).status == 413
    oversized_body = encode_request(build_trace_request(trace.spans[3:]), PROTOBUF) + padding
    error = send_grpc_request(service, oversized_body, compression=grpc.Compression.Gzip)
    assert error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    assert not get_status_details(error)
    service.send_spans(trace.spans[:2])
    assert service.advance_clock(QUIET_SECONDS)[trace.trace_id].dropped == 2


def test_grpc_accepts_request_above_default_4_mib_limit(service):
    trace = build_unique_trace()
    trace.spans[0]["attributes"] += encode_attributes({"padding": "x" * 5 * 2**20})
    assert send_grpc_request(service, build_trace_request(trace.spans)) == b""
    assert_card_is_written(service, trace)


def test_overload_requests_retry_and_postpones_cards(isolated_service, monkeypatch):
    monkeypatch.setattr(isolated_service._service, "max_pending_bytes", 50_000)
    service, trace, body = isolated_service, build_unique_trace(), b" " * 20_000
    url = urlsplit(service.http_url)
    headers = f"POST /v1/traces HTTP/1.1\r\nHost: x\r\nContent-Type: {JSON}\r\nContent-Length: {len(body) + 1}\r\n\r\n"
    with ExitStack() as stack:
        for _ in range(2):  # These stall before their last byte, and leave no capacity for a third.
            connection = stack.enter_context(socket.create_connection((url.hostname, url.port), TIMEOUT_SECONDS))
            connection.sendall(headers.encode() + body)
        assert service.send_spans(trace.spans[:2]).status == 200
        for _ in range(3):
            assert_retry_is_requested(service, body)
            assert service.advance_clock(QUIET_SECONDS / 2) == {}
    assert service.send_spans(trace.spans[2:]).status == 200
    assert service.advance_clock(10 * QUIET_SECONDS) == {trace.trace_id: trace.build_stored_card()}


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux, to limit another process's file size")
def test_full_disk_requests_retry_until_writable(start_service):
    service, trace = start_service(), build_unique_trace()
    assert service.send_spans(trace.spans[1:]).status == 200
    original_limits = resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, (0, original_limits[1]))
    assert_retry_is_requested(service, build_trace_request(trace.spans[:1]))
    health = service.get_health()
    assert health["code"] == 503
    assert health["status"] == "degraded"
    assert "the state cannot be written" in health["error"]
    resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, original_limits)
    wait_until(lambda: service.get_health()["code"] == 200, description="the service is healthy")
    assert service.send_spans(trace.spans[:1]).status == 200
    assert service.wait_for_card(trace.trace_id) == trace.build_stored_card()


def test_span_after_retention_returns_partial_success(isolated_service):
    service, trace = isolated_service, build_unique_trace()
    service.send_spans(trace.spans)
    assert_card_is_written(service, trace)
    service.advance_clock(service.timing.retention_seconds)
    response = send_grpc_request(service, build_trace_request(trace.spans[:2]))
    assert ExportTraceServiceResponse.FromString(response).partial_success.rejected_spans == 2
    assert json.loads(service.send_spans(trace.spans[:1]).body)["partialSuccess"]["rejectedSpans"] == "1"
    assert service.get_counter("records.late") == 3
    assert_card_is_written(service, trace)


def test_tls_and_token_are_required_on_both_ports(start_service, tmp_path):
    certificate_path, key_path = tmp_path / "certificate.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -nodes -newkey rsa:2048 -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", key_path, "-out", certificate_path], check=True, capture_output=True)
    service = start_service("--tls-cert", certificate_path, "--tls-key", key_path, OTEL_AGENT_DIFF_TOKEN="secret\n")
    tls = ssl.create_default_context(cafile=certificate_path)
    credentials = grpc.ssl_channel_credentials(certificate_path.read_bytes())
    rejected_trace, http_trace, grpc_trace = build_unique_trace(), build_unique_trace(), build_unique_trace()

    def send_secure_grpc_request(trace, authorization):
        request, metadata = build_trace_request(trace.spans), [("authorization", authorization)]
        return send_grpc_request(service, request, credentials=credentials, metadata=metadata)

    for invalid_header in ("", "Bearer secre", "Basic secret"):
        assert service.send_spans(rejected_trace.spans, tls=tls, Authorization=invalid_header).status == 401
        assert send_secure_grpc_request(rejected_trace, invalid_header).code() == grpc.StatusCode.UNAUTHENTICATED
    valid_header = "Bearer secret"
    with pytest.raises(OSError):
        service.send_spans(rejected_trace.spans, Authorization=valid_header)
    plaintext_error = send_grpc_request(service, b"", metadata=[("authorization", valid_header)])
    assert plaintext_error.code() == grpc.StatusCode.UNAVAILABLE
    assert service.send_spans(http_trace.spans, tls=tls, Authorization=valid_header).status == 200
    assert send_secure_grpc_request(grpc_trace, valid_header) == b""
    service.wait_for_card(grpc_trace.trace_id)
    assert read_card_directory(service.output_directory).keys() == {http_trace.trace_id, grpc_trace.trace_id}
    assert service.get_health(tls=tls) == {"code": 200, "status": "ok"}
    assert service.get_health(tls=tls, Authorization=valid_header)["counts"]["requests.refused"] == 6
