"""Answer the proxy's HTTP requests from a session, and relay those that must be performed for real."""

__lazy_modules__ = ["httpx2"]

import asyncio
from collections.abc import Callable, Mapping
from contextlib import aclosing
from typing import override

import httpx2
from msgspec.structs import replace
from starlette.requests import ClientDisconnect
from starlette.requests import Request as ClientRequest
from starlette.types import Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from otel_agent_diff.decompression import CorruptDataError, Decompressor, SizeLimitError
from otel_agent_diff.protocols.model import Request, Response
from otel_agent_diff.protocols.registry import build_error_response, build_request
from otel_agent_diff.replay.async_requests import handle_request_async
from otel_agent_diff.replay.session import LiveExchange, Session, UnrecordedExchange
from otel_agent_diff.replay.transports.session_routes import is_covered_request
from otel_agent_diff.replay.transports.upstream import MAX_BODY_BYTES, UpstreamClient, describe_failure, filter_headers

# A client may disconnect after a stream's last event, just before the provider ends the response.
_END_OF_STREAM_TIMEOUT_SECONDS = 0.2
_BODILESS_STATUSES = (204, 304)


class AbortableProtocol(H11Protocol):
    """Exposes the transport in `scope["state"]`, because ASGI has no message that drops a connection."""

    @override
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.app_state = {"transport": transport}


class HttpExchange:
    """One request of a client, whose upstream is `url`."""

    def __init__(self, url: str, scope: Scope, receive: Receive, send: Send) -> None:
        self._url, self._scope, self._receive, self._send = url, scope, receive, send
        self._response = Response(status=0, content_type="", is_aborted=True)
        self._chunks: list[bytes] = []

    async def serve(self, session: Session, client: UpstreamClient, report_problem: Callable[[str], None]) -> None:
        client_request = ClientRequest(self._scope, self._receive)
        try:
            _check_signature(self._url, client_request)
            body = await _read_body(client_request)
        except ClientDisconnect:
            return
        except ValueError as error:
            report_problem(f"a request was refused: {error}")
            await self.send_response(build_error_response(str(error)))
            return
        outcome = await query_session(
            session, build_request(client_request.method, self._url, body), client_request.headers
        )
        if isinstance(outcome, Response):
            await self.send_response(outcome)
            return
        try:
            await self._relay_until_disconnect(client, outcome.request.body)
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError, ImportError) as error:
            report_problem(describe_failure(self._url, error))  # The last two come from an unusable proxy variable.
        finally:
            outcome.finish(replace(self._response, body=b"".join(self._chunks)))
        # The response ends only now, so that the client's next request is recorded after it.
        await self._end_response(self._response.is_aborted)

    async def send_response(self, response: Response) -> None:
        if response.status:
            headers = [(b"content-type", response.content_type.encode())] if response.content_type else []
            if not response.is_aborted and response.status not in _BODILESS_STATUSES:
                headers.append((b"content-length", b"%d" % len(response.body)))
            await self._send({"type": "http.response.start", "status": response.status, "headers": headers})
            if not response.is_aborted:
                await self._send({"type": "http.response.body", "body": response.body})
                return
            await self._send_chunk(response.body)
        await self._end_response(is_aborted=True)

    async def _relay_until_disconnect(self, client: UpstreamClient, body: bytes) -> None:
        disconnect_task = asyncio.ensure_future(self._receive())
        relay_task = asyncio.create_task(self._relay_response(client, body, disconnect_task.done))
        try:
            await asyncio.wait((relay_task, disconnect_task), return_when=asyncio.FIRST_COMPLETED)
            if self._chunks and not relay_task.done():
                await asyncio.wait((relay_task,), timeout=_END_OF_STREAM_TIMEOUT_SECONDS)
            if relay_task.done():
                relay_task.result()
        finally:
            disconnect_task.cancel()
            relay_task.cancel()
            await asyncio.gather(relay_task, disconnect_task, return_exceptions=True)

    async def _relay_response(self, client: UpstreamClient, body: bytes, is_disconnected: Callable[[], bool]) -> None:
        response = await client.send_request(self._scope["method"], self._url, self._scope["headers"], body)
        async with aclosing(response):
            headers = filter_headers(response.headers.raw)
            await self._send({"type": "http.response.start", "status": response.status_code, "headers": headers})
            content_type = response.headers.get("content-type", "")
            self._response = Response(status=response.status_code, content_type=content_type, is_aborted=True)
            async for chunk in response.aiter_bytes():
                if is_disconnected():
                    return
                self._chunks.append(chunk)
                await self._send_chunk(chunk)
            self._response = replace(self._response, is_aborted=False)

    async def _send_chunk(self, chunk: bytes) -> None:
        await self._send({"type": "http.response.body", "body": chunk, "more_body": True})

    async def _end_response(self, is_aborted: bool) -> None:
        if is_aborted:
            self._scope["state"]["transport"].close()
            while (await self._receive())["type"] != "http.disconnect":
                pass
        else:
            await self._send({"type": "http.response.body"})


async def query_session(session: Session, request: Request, headers: Mapping[str, str]) -> Response | LiveExchange:
    """Return the outcome of `request`, which bypasses `session` if a running `@replayable` function made it."""
    return UnrecordedExchange(request) if is_covered_request(headers) else await handle_request_async(session, request)


def _check_signature(url: str, request: ClientRequest) -> None:
    is_signed = request.headers.get("authorization", "").startswith("AWS4-")
    if is_signed and httpx2.URL(url).host.endswith((".amazonaws.com", ".api.aws")):
        raise ValueError("its AWS signature covers the host, so Amazon Bedrock cannot be recorded through a proxy")


async def _read_body(request: ClientRequest) -> bytes:
    """Return the body without its content encoding. Raises `ValueError` if it is invalid or too large."""
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding not in ("identity", "gzip", "zstd"):
        raise ValueError(f"its content encoding is {encoding}, but only gzip and zstd are supported")
    codec = None if encoding == "identity" else Decompressor("gzip" if encoding == "gzip" else "zstd", MAX_BODY_BYTES)
    chunks: list[bytes] = []
    byte_count = 0
    try:
        async for chunk in request.stream():
            chunks.append(b"".join(codec.decompress(chunk)) if codec else chunk)
            if (byte_count := byte_count + len(chunks[-1])) > MAX_BODY_BYTES:
                raise SizeLimitError
    except SizeLimitError:
        raise ValueError(f"its body exceeds the limit of {MAX_BODY_BYTES:,} bytes") from None
    except CorruptDataError as error:
        raise ValueError(f"its body is not valid {encoding}: {error}") from None
    if codec and not codec.is_complete:
        raise ValueError(f"its {encoding} body is truncated")
    return b"".join(chunks)
