"""Convert between the objects of httpx2 or httpx and those of a session. `library` is either of the two modules."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from functools import cache
from types import ModuleType
from typing import Any

import anyio

from otel_agent_diff.protocols.model import Request, Response
from otel_agent_diff.protocols.registry import build_request, parse_reply
from otel_agent_diff.replay.session import LiveExchange
from otel_agent_diff.replay.task_path import get_task_path

_CANCELLED_BODY = asyncio.CancelledError.__name__.encode()
_CANCELLATION_TIMEOUT_SECONDS = 60


def convert_request(library: ModuleType, http_request: Any) -> Request:
    """Convert `http_request`, whose body has been read."""
    body = _decode_body(library, http_request.headers, http_request.content)
    return build_request(http_request.method, str(http_request.url), body, get_task_path())


def build_http_response(library: ModuleType, response: Response) -> Any:
    """Build the client's response from a recorded one, or raise the recorded transport error."""
    if not response.status:
        error_class = getattr(library, response.body.decode(errors="replace"), None)
        if not (isinstance(error_class, type) and issubclass(error_class, library.TransportError)):
            error_class = library.ConnectError
        raise error_class("the recorded request failed before any response")
    headers = {"content-type": response.content_type} if response.content_type else {}
    if response.is_aborted:
        stream = _build_stream_class(library, _AbortedStream)(response.body, library.ReadError)
    else:
        stream = library.ByteStream(response.body)
    return library.Response(response.status, headers=headers, stream=stream)


async def wait_for_cancellation(response: Response) -> None:
    """Wait if the agent cancelled the recorded request, so that it can do so again."""
    if not response.status and response.body == _CANCELLED_BODY:
        await anyio.sleep(_CANCELLATION_TIMEOUT_SECONDS)


class ResponseCapture:
    """Collects the response of a live exchange while the client reads it, and finishes the exchange once."""

    def __init__(self, library: ModuleType, exchange: LiveExchange, pending: set["ResponseCapture"]) -> None:
        """Add the capture to `pending` until it is finished."""
        self._library, self._exchange, self._pending = library, exchange, pending
        self._http_response: Any = None
        self._chunks: list[bytes] = []
        pending.add(self)

    def tee_response(self, http_response: Any) -> None:
        self._http_response = http_response
        stream_class = _build_stream_class(self._library, _TeeStream)
        http_response.stream = stream_class(http_response.stream, self._chunks.append, self.finish)

    def finish(self, is_complete: bool = False, error: BaseException | None = None) -> None:
        """Pass what was received to the session. `error` is the exception that ended the exchange, if any."""
        try:
            self._pending.remove(self)
        except KeyError:
            return
        if self._http_response is None:
            error_name = type(error).__name__ if error else asyncio.CancelledError.__name__
            self._exchange.finish(Response(status=0, body=error_name.encode(), is_aborted=True))
            return
        headers = self._http_response.headers
        fields = {
            "status": self._http_response.status_code,
            "content_type": headers.get("content-type", ""),
            "body": _decode_body(self._library, headers, b"".join(self._chunks)),
        }
        if not is_complete and not error and (protocol := self._exchange.request.protocol):
            # Clients close a stream at its last event, without reading on to the end of the body.
            reply = parse_reply(protocol, Response(**fields))
            is_complete = reply is not None and reply.finish_reason not in (None, "error")
        self._exchange.finish(Response(**fields, is_aborted=not is_complete))


class _TeeStream:
    def __init__(self, stream: Any, add_chunk: Callable[[bytes], None], finish: Callable[..., None]) -> None:
        self._stream, self._add_chunk, self._finish = stream, add_chunk, finish

    def __iter__(self) -> Iterator[bytes]:
        try:
            for chunk in self._stream:
                self._add_chunk(chunk)
                yield chunk
        except Exception as error:
            self._finish(error=error)
            raise
        self._finish(is_complete=True)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            async for chunk in self._stream:
                self._add_chunk(chunk)
                yield chunk
        except Exception as error:
            self._finish(error=error)
            raise
        self._finish(is_complete=True)

    def close(self) -> None:
        self._finish()
        self._stream.close()

    async def aclose(self) -> None:
        self._finish()
        await self._stream.aclose()


class _AbortedStream:
    def __init__(self, body: bytes, error_class: type[Exception]) -> None:
        self._body, self._error_class = body, error_class

    def __iter__(self) -> Iterator[bytes]:
        yield self._body
        raise self._error_class("the recorded response ended before it was complete")

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for chunk in self:
            yield chunk


@cache
def _build_stream_class(library: ModuleType, mixin: type) -> type:
    """Subclass `mixin` and the stream classes of `library`, whose clients check the type of a stream."""
    return type(mixin.__name__, (mixin, library.SyncByteStream, library.AsyncByteStream), {})


def _decode_body(library: ModuleType, headers: Any, body: bytes) -> bytes:
    """Remove the content encoding from `body`. Of a damaged body, return the part that could be decoded."""
    if "content-encoding" not in headers:
        return body
    chunks = []
    with suppress(library.DecodingError):
        for chunk in library.Response(200, headers=headers, stream=library.ByteStream(body)).iter_bytes():
            chunks.append(chunk)
    return b"".join(chunks)
