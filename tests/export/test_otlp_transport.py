"""Check the headers and certificates that the exporter sends, with loopback servers that record them."""

import os
import shutil
import ssl
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import grpc
import pytest
from trace_builder import build_trace, make_call

from otel_agent_diff.export.otlp import OTLPCardExporter
from otel_agent_diff.export.otlp_settings import select_protocol

each_protocol = pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
each_signal = pytest.mark.parametrize("signal", ["span", "log"])

CARD = build_trace(make_call("get_order")).build_stored_card()


@contextmanager
def serve_grpc(received_headers, rejects, pem_path, requires_client_certificate):
    def handle_export(request, context):
        received_headers.append(dict(context.invocation_metadata()))
        if rejects:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "rejected")
        return b""

    class Handler(grpc.GenericRpcHandler):
        def service(self, details):
            return grpc.unary_unary_rpc_method_handler(handle_export)

    server = grpc.server(ThreadPoolExecutor(1), [Handler()])
    if pem_path:
        pem = pem_path.read_bytes()
        port = server.add_secure_port(
            "127.0.0.1:0", grpc.ssl_server_credentials([(pem, pem)], pem, requires_client_certificate)
        )
    else:
        port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield port
    finally:
        server.stop(None).wait()


@contextmanager
def serve_http(received_headers, rejects, pem_path, requires_client_certificate):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            received_headers.append({name.lower(): value for name, value in self.headers.items()} | {"path": self.path})
            self.send_response(400 if rejects else 200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        if pem_path:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=pem_path)
            context.load_cert_chain(pem_path)
            context.verify_mode = ssl.CERT_REQUIRED if requires_client_certificate else ssl.CERT_NONE
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


@contextmanager
def start_receiver(protocol, rejects=False, pem_path=None, requires_client_certificate=False):
    """Yield the endpoint and a list of the headers of each request. `pem_path` enables TLS."""
    received_headers = []
    with (serve_grpc if protocol == "grpc" else serve_http)(
        received_headers, rejects, pem_path, requires_client_certificate
    ) as port:
        yield f"{'https' if pem_path else 'http'}://127.0.0.1:{port}", received_headers


@each_protocol
@each_signal
@pytest.mark.parametrize("variable", ["HEADERS", "{}_HEADERS"])
@pytest.mark.parametrize("explicit_headers", [None, {"X-Custom": "custom"}])
def test_environment_headers_go_only_to_environment_endpoint(monkeypatch, protocol, signal, variable, explicit_headers):
    variable = variable.format("TRACES" if signal == "span" else "LOGS")
    monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{variable}", "authorization=VENDOR,x-api-key=VENDOR")
    with start_receiver(protocol) as (endpoint, received_headers):
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint)
        original_environment = dict(os.environ)
        OTLPCardExporter(endpoint, protocol, explicit_headers, signal).export(CARD)
        OTLPCardExporter(protocol=protocol, signal=signal).export(CARD)
    assert "VENDOR" not in str(received_headers[0])
    assert received_headers[0].get("x-custom") == (explicit_headers and "custom")
    assert received_headers[1]["x-api-key"] == "VENDOR"
    assert dict(os.environ) == original_environment


@each_protocol
@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_client_certificate_goes_only_to_environment_endpoint(monkeypatch, tmp_path, protocol):
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout - -subj /CN=test"
    command = ["openssl", *request.split(), "-addext", "subjectAltName=IP:127.0.0.1"]
    pem = tmp_path / "both.pem"
    pem.write_bytes(subprocess.run(command, capture_output=True, check=True).stdout)
    for name in ("CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY"):
        monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{name}", str(pem))
    with start_receiver(protocol, pem_path=pem) as (endpoint, received_headers):
        OTLPCardExporter(endpoint, protocol).export(CARD)
    assert len(received_headers) == 1
    with start_receiver(protocol, pem_path=pem, requires_client_certificate=True) as (endpoint, received_headers):
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint)
        OTLPCardExporter(protocol=protocol).export(CARD)
        with pytest.raises(OSError):
            OTLPCardExporter(endpoint, protocol, timeout=0.5).export(CARD)
    assert len(received_headers) == 1


@each_protocol
@each_signal
def test_export_raises_when_endpoint_rejects_card(protocol, signal):
    with start_receiver(protocol, rejects=True) as (endpoint, _), pytest.raises(OSError, match=CARD.run_id):
        OTLPCardExporter(endpoint, protocol, signal=signal).export(CARD)


@pytest.mark.parametrize(
    ("path", "expected_path"), [("/", "/v1/traces"), ("/v1/traces",) * 2, ("/otel", "/otel/v1/traces")]
)
def test_http_endpoint_gets_signal_path(path, expected_path):
    with start_receiver("http") as (endpoint, received_headers):
        OTLPCardExporter(endpoint + path).export(CARD)
    assert received_headers[0]["path"] == expected_path


def test_endpoint_port_overrides_protocol_variable(monkeypatch):
    assert select_protocol("traces", None, None) == "http/protobuf"
    assert select_protocol("traces", "collector:4317", None) == "grpc"
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
    assert select_protocol("traces", "http://collector:4318", None) == "http/protobuf"
    assert select_protocol("traces", "http://collector:9000", None) == "grpc"


@pytest.mark.parametrize("settings", [{"protocol": "thrift"}, {"signal": "metric"}, {"endpoint": "collector:9000"}])
def test_constructor_rejects_invalid_settings(settings):
    with pytest.raises(ValueError, match=r"grpc|span"):
        OTLPCardExporter(**settings)
