"""Serve the Responses WebSocket from a session. Each `response.create` message is one streamed request."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
from starlette.websockets import WebSocket, WebSocketDisconnect
from websockets.asyncio.client import ClientConnection
from websockets.exceptions import InvalidStatus, WebSocketException

from otel_agent_diff.protocols.model import Response
from otel_agent_diff.protocols.registry import build_request, is_final_event
from otel_agent_diff.protocols.sse import EVENT_STREAM_TYPE, ServerSentEvent, encode_events, parse_events
from otel_agent_diff.replay.session import Session
from otel_agent_diff.replay.transports.proxy_http import query_session
from otel_agent_diff.replay.transports.upstream import UpstreamClient, describe_failure

_INTERNAL_ERROR_CLOSE_CODE = 1011


class _Envelope(msgspec.Struct):
    type: Any = None
    error: Any = None


class WebSocketConnection:
    """One WebSocket of a client. The one to `url` is opened only when a request must be performed for real."""

    def __init__(self, url: str, websocket: WebSocket, client: UpstreamClient) -> None:
        self._url, self._websocket, self._client = url, websocket, client
        self._upstream: ClientConnection | None = None
        self._requests: asyncio.Queue[str] = asyncio.Queue()

    async def serve(self, session: Session, report_problem: Callable[[str], None]) -> None:
        await self._websocket.accept()
        tasks = [
            asyncio.create_task(self._receive_messages()),
            asyncio.create_task(self._answer_requests(session, report_problem)),
        ]
        try:
            finished_tasks, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            with suppress(WebSocketDisconnect):
                finished_tasks.pop().result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            if self._upstream:
                await self._upstream.close()

    async def _receive_messages(self) -> None:
        while (message := await self._websocket.receive())["type"] == "websocket.receive":
            text = message.get("text") or (message.get("bytes") or b"").decode(errors="replace")
            if _parse_envelope(text).type == "response.create":
                self._requests.put_nowait(text)
            elif self._upstream:
                with suppress(WebSocketException):
                    await self._upstream.send(text)

    async def _answer_requests(self, session: Session, report_problem: Callable[[str], None]) -> None:
        while True:
            text = await self._requests.get()
            request = build_request("POST", self._url, text.encode())
            outcome = await query_session(session, request, self._websocket.headers)
            if isinstance(outcome, Response):
                response, pending_messages = outcome, _list_messages(outcome)
            else:
                text = text if outcome.request.body == request.body else _build_create_message(outcome.request.body)
                response, pending_messages = await self._relay_response(text, outcome.finish, report_problem)
            for message in pending_messages:
                await self._websocket.send_text(message)
            if response.is_aborted:
                await self._websocket.close(_INTERNAL_ERROR_CLOSE_CODE)
                return

    async def _relay_response(
        self, text: str, finish: Callable[[Response], None], report_problem: Callable[[str], None]
    ) -> tuple[Response, list[str]]:
        """Return the response and its final message, which must not be sent before the response is recorded."""
        events: list[ServerSentEvent] = []
        final_messages: list[str] = []
        response = None
        try:
            if not self._upstream:
                self._upstream = await self._client.open_websocket(self._url, self._websocket.scope["headers"])
            await self._upstream.send(text)
            while not final_messages:
                message = await self._upstream.recv(decode=True)
                events.append(ServerSentEvent(message, _parse_envelope(message).type))
                if is_final_event(message):
                    final_messages = [message]
                else:
                    await self._websocket.send_text(message)
        except InvalidStatus as error:
            response = Response(status=error.response.status_code, body=bytes(error.response.body))
            final_messages = _list_messages(response)
        except (WebSocketException, OSError, ImportError) as error:
            report_problem(describe_failure(self._url, error))
        finally:
            response = response or Response(
                status=200 if events else 0,
                content_type=EVENT_STREAM_TYPE,
                body=encode_events(events),
                is_aborted=not final_messages,
            )
            finish(response)
        return response, final_messages


def _list_messages(response: Response) -> list[str]:
    if response.content_type.startswith(EVENT_STREAM_TYPE) or not response.status:
        return [event.data for event in parse_events(response.body)]
    text = response.body.decode(errors="replace")
    error = _parse_envelope(text).error or {"message": text}
    return [msgspec.json.encode({"type": "error", "status": response.status, "error": error}).decode()]


def _build_create_message(body: bytes) -> str:
    fields = msgspec.json.decode(body, type=dict[str, msgspec.Raw])
    fields.pop("stream", None)
    return msgspec.json.encode({**fields, "type": "response.create"}).decode()


def _parse_envelope(text: str) -> _Envelope:
    try:
        return msgspec.json.decode(text, type=_Envelope)
    except (msgspec.DecodeError, RecursionError):
        return _Envelope()
