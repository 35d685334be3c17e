"""Receive OTLP/HTTP in protobuf and JSON, and serve the health endpoint."""

import asyncio
from collections.abc import Callable, Iterable
from io import BytesIO

from google.protobuf.json_format import MessageToJson
from google.protobuf.message import Message
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from otel_agent_diff.decompression import CorruptDataError, Decompressor, SizeLimitError
from otel_agent_diff.formats import otlp_json, otlp_protobuf
from otel_agent_diff.formats.framing import repair_json
from otel_agent_diff.service.receiver import responses
from otel_agent_diff.service.receiver.responses import RequestHandler, RequestRejectedError
from otel_agent_diff.telemetry import Record

_PROTOBUF = "application/x-protobuf"
_JSON = "application/json"
_MAX_QUOTED_PATH_LENGTH = 200
_READ_TIMEOUT_SECONDS = 60  # A stalled client must not hold its reserved capacity indefinitely.


def create_http_application(handler: RequestHandler, token: str | None, max_request_bytes: int) -> Starlette:
    """Create an application that passes export requests to `handler`, and requires `token` if it is set."""

    async def handle_export(request: Request) -> Response:
        signal = request.url.path.rpartition("/")[2]
        media_type = _get_media_type(request)
        encoding = request.headers.get("content-encoding", "identity").lower()
        decode_protobuf = otlp_protobuf.decode_logs_request if signal == "logs" else otlp_protobuf.decode_trace_request
        decode = _decode_json if media_type == _JSON else decode_protobuf
        sender = f"{request.client.host}:{request.client.port}" if request.client else ""
        body = BytesIO()  # Unlike a list of chunks, it returns its content without a copy.
        with handler.reserve_capacity() as reserve_bytes:
            try:
                responses.check_token(token, request.headers.get("authorization", ""))
                if media_type not in (_PROTOBUF, _JSON) or encoding not in ("identity", "gzip"):
                    raise RequestRejectedError(
                        "unsupported",
                        f"Content-Type {media_type!a} with Content-Encoding {encoding!a} is not supported;"
                        f" send {_PROTOBUF} or {_JSON}, uncompressed or with gzip",
                    )
                await _read_body(request, encoding == "gzip", max_request_bytes, reserve_bytes, body)
                # An SDK with a single endpoint also sends its metrics there. They are accepted and discarded.
                has_records = body.tell() > 0 and signal != "metrics"
                late_count = await handler.accept_request(body, decode, sender) if has_records else 0
            except RequestRejectedError as rejection:
                await handler.record_rejection(rejection, signal, body.getvalue(), sender)
                return _build_response(responses.build_error_status(rejection), media_type, rejection.http_status)
        return _build_response(responses.build_success_response(signal, late_count), media_type, 200)

    async def handle_health_check(request: Request) -> Response:
        health: dict[str, object] = {"status": "degraded" if handler.error else "ok"}
        if responses.is_authorized(token, request.headers.get("authorization", "")):
            health |= {"error": handler.error, "counts": dict(handler.counters)}
        return JSONResponse(health, 503 if handler.error else 200)

    routes = [Route(f"/v1/{signal}", handle_export, methods=["POST"]) for signal in ("traces", "logs", "metrics")]
    return Starlette(
        routes=[*routes, Route("/health", handle_health_check)],
        exception_handlers={404: _handle_routing_error, 405: _handle_routing_error},
    )


async def _handle_routing_error(request: Request, error: Exception) -> Response:
    """Respond to an unknown path or method with a `Status` message, which OTLP requires of every error response."""
    allowed_methods = (error.headers or {}).get("Allow") if isinstance(error, HTTPException) else None
    path = ascii(request.scope["path"][:_MAX_QUOTED_PATH_LENGTH])
    if allowed_methods:
        rejection = RequestRejectedError("wrong_method", f"{path} accepts {allowed_methods}, not {request.method}")
    else:
        rejection = RequestRejectedError("not_found", f"the path {path} does not exist; use /v1/traces or /v1/logs")
    response = _build_response(responses.build_error_status(rejection), _get_media_type(request), rejection.http_status)
    if allowed_methods:
        response.headers["Allow"] = allowed_methods
    return response


def _get_media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


async def _read_body(
    request: Request, is_gzip: bool, max_request_bytes: int, reserve_bytes: Callable[[int], None], body: BytesIO
) -> None:
    """Write the decompressed content of `request` to `body`, where a part of it remains available after a rejection."""
    received_bytes = 0
    decompressor = Decompressor("gzip", max_request_bytes)
    try:
        async with asyncio.timeout(_READ_TIMEOUT_SECONDS):
            async for data in request.stream():
                received_bytes += len(data)
                responses.check_request_size(received_bytes, max_request_bytes)
                for chunk in decompressor.decompress(data) if is_gzip else [data]:
                    body.write(chunk)
                    reserve_bytes(len(chunk))
    except SizeLimitError:
        raise responses.build_size_rejection(max_request_bytes) from None
    except CorruptDataError as error:
        raise RequestRejectedError("malformed", f"the request body is not valid gzip: {error}") from None
    except (ClientDisconnect, TimeoutError):
        raise RequestRejectedError(
            "unavailable", f"the complete request body did not arrive within {_READ_TIMEOUT_SECONDS} seconds"
        ) from None
    if is_gzip and received_bytes and not decompressor.is_complete:
        raise RequestRejectedError("malformed", f"the gzip body is truncated after {received_bytes} bytes")


def _decode_json(body: bytes) -> Iterable[Record]:
    try:
        records = otlp_json.decode_json_request(body)
    except ValueError:  # JavaScript SDKs truncate strings inside a surrogate pair, which leaves a lone surrogate.
        records = otlp_json.decode_json_request(repair_json(body))
    if records is None and not body.lstrip().startswith(b"{"):
        raise ValueError("the body is not a JSON object")
    return records or ()


def _build_response(message: Message, media_type: str, status_code: int) -> Response:
    headers = {"Retry-After": str(responses.RETRY_AFTER_SECONDS)} if status_code == 503 else None
    if media_type == _PROTOBUF:
        return Response(message.SerializeToString(), status_code, headers, _PROTOBUF)
    return Response(MessageToJson(message, indent=None), status_code, headers, _JSON)
