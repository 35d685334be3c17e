"""Receive OTLP/gRPC. Requests are passed on as bytes, so that they are decoded outside the event loop."""

from io import BytesIO
from typing import Any

import grpc

from otel_agent_diff.formats import otlp_protobuf
from otel_agent_diff.service.config import DEFAULT_MAX_REQUEST_BYTES
from otel_agent_diff.service.receiver import responses
from otel_agent_diff.service.receiver.responses import RequestDecoder, RequestHandler, RequestRejectedError

_MAX_MESSAGE_BYTES = 2**31 - 1  # A channel option is a 32-bit integer.
_SERVICES: list[tuple[str, str, RequestDecoder]] = [
    ("trace.v1.TraceService", "traces", otlp_protobuf.decode_trace_request),
    ("logs.v1.LogsService", "logs", otlp_protobuf.decode_logs_request),
    # An SDK with a single endpoint also sends its metrics there. They are accepted and discarded.
    ("metrics.v1.MetricsService", "metrics", lambda _: ()),
]


def create_grpc_server(handler: RequestHandler, token: str | None, max_request_bytes: int) -> grpc.aio.Server:
    """Create an unbound server that passes export requests to `handler`, and requires `token` if it is set."""

    def build_rpc_handler(service_name: str, signal: str, decode: RequestDecoder) -> grpc.GenericRpcHandler:
        async def handle_export(body: bytes, context: grpc.aio.ServicerContext[Any, Any]) -> bytes:
            try:
                responses.check_token(token, dict(context.invocation_metadata() or ()).get("authorization", ""))
                responses.check_request_size(len(body), max_request_bytes)
                with handler.reserve_capacity() as reserve_bytes:
                    reserve_bytes(len(body))
                    late_count = await handler.accept_request(BytesIO(body), decode, context.peer())
                return responses.build_success_response(signal, late_count).SerializeToString()
            except RequestRejectedError as rejection:
                await handler.record_rejection(rejection, signal, body, context.peer())
                details = (("grpc-status-details-bin", responses.build_error_status(rejection).SerializeToString()),)
                await context.abort(rejection.grpc_status, str(rejection), details)

        methods: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {
            "Export": grpc.unary_unary_rpc_method_handler(handle_export)
        }
        return grpc.method_handlers_generic_handler(f"opentelemetry.proto.collector.{service_name}", methods)

    options = [
        # A request that grpc itself rejects never reaches the handler, so its cards would not count the loss.
        (
            "grpc.max_receive_message_length",
            min(2 * max(max_request_bytes, DEFAULT_MAX_REQUEST_BYTES), _MAX_MESSAGE_BYTES),
        ),
        # With SO_REUSEPORT, two services could share a port and each receive part of every trace.
        ("grpc.so_reuseport", 0),
    ]
    return grpc.aio.server(handlers=[build_rpc_handler(*service) for service in _SERVICES], options=options)
