"""Loopback OTLP endpoints that record each request and send scripted responses."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
from google.protobuf.duration_pb2 import Duration
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse


@dataclass
class Response:
    """An HTTP response and its gRPC equivalent. `retry_after` sets `Retry-After` and `RetryInfo`, in seconds."""

    http_status: int | None = 200  # None closes the connection without a response.
    grpc_status: str = "OK"
    body: bytes = b""
    retry_after: int | None = None
    headers: dict[str, str] = field(default_factory=dict)


@dataclass
class Request:
    body: bytes
    headers: dict[str, str]
    path: str = ""
    received_at: float = field(default_factory=time.monotonic)


def build_partial_success(rejected_count):
    """Build a partial success, whose encoding is the same for spans and log records."""
    partial_success = {"rejected_spans": rejected_count, "error_message": "over quota"}
    return Response(body=ExportTraceServiceResponse(partial_success=partial_success).SerializeToString())


@contextmanager
def start_endpoint(protocol, *responses, select_response=None):
    """Yield the URL and the list of requests. `responses` are sent in order, and the last one is repeated."""
    requests, responses = [], responses or [Response()]

    def handle_request(request):
        requests.append(request)
        return select_response(request) if select_response else responses[min(len(requests), len(responses)) - 1]

    with (_serve_grpc if protocol == "grpc" else _serve_http)(handle_request) as port:
        yield f"http://127.0.0.1:{port}", requests


@contextmanager
def _serve_grpc(handle_request):
    def handle_export(body, context):
        response = handle_request(Request(body, dict(context.invocation_metadata())))
        if response.retry_after is not None:
            status = Status()
            status.details.add().Pack(RetryInfo(retry_delay=Duration(seconds=response.retry_after)))
            context.set_trailing_metadata([("grpc-status-details-bin", status.SerializeToString())])
        if response.grpc_status != "OK":
            context.abort(grpc.StatusCode[response.grpc_status], response.body.decode())
        return response.body

    class Handler(grpc.GenericRpcHandler):
        def service(self, details):
            return grpc.unary_unary_rpc_method_handler(handle_export)

    server = grpc.server(ThreadPoolExecutor(1), [Handler()])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield port
    finally:
        server.stop(None).wait()


@contextmanager
def _serve_http(handle_request):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            headers = {name.lower(): value for name, value in self.headers.items()}
            response = handle_request(Request(body, headers, self.path))
            if response.http_status is None:
                return
            self.send_response_only(response.http_status)
            if response.retry_after is not None:
                self.send_header("Retry-After", str(response.retry_after))
            for name, value in response.headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(response.body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
