"""Hand the requests of every httpx2 and httpx client in the process to a session, with no socket in between.

The transport classes are patched, so clients that already exist are redirected too, in every thread.
"""

import re
import threading
from collections.abc import Callable
from contextlib import ExitStack
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import anyio.lowlevel

from otel_agent_diff.protocols.model import Response
from otel_agent_diff.replay.active_session import get_active_session
from otel_agent_diff.replay.async_requests import handle_request_async
from otel_agent_diff.replay.patching import wrap_attribute
from otel_agent_diff.replay.providers import PROXY_THREAD_NAME
from otel_agent_diff.replay.session import Session
from otel_agent_diff.replay.task_path import detach_tasks
from otel_agent_diff.replay.transports.http_capture import (
    ResponseCapture,
    build_http_response,
    convert_request,
    wait_for_cancellation,
)

_OTLP_PATH = re.compile(r"/v1/(traces|logs|metrics)/?$")
_AGENTS_SDK_EXPORT_PATH = "/v1/traces/ingest"
_REDIRECT_CHAIN_KEY = "otel_agent_diff.redirect_chain"

type _Original = Callable[..., Any]


def should_intercept() -> bool:
    """Return whether the caller is the agent, rather than a running `@replayable` function or the proxy."""
    return get_active_session() is not None and threading.current_thread().name != PROXY_THREAD_NAME


def is_export_path(path: str) -> bool:
    """Return whether `path` receives the application's telemetry, which is not part of the run."""
    return bool(_OTLP_PATH.search(path)) or path.endswith(_AGENTS_SDK_EXPORT_PATH)


def redirect_transports(stack: ExitStack, session: Session, *, is_offline: bool) -> None:
    """Redirect requests to `session` until `stack` is closed. If `is_offline`, no provider may be reached."""
    for library in {import_module(name) for name in ("httpx2", "httpx") if find_spec(name)}:
        _TransportRedirect(library, session, is_offline).install(stack)


class _TransportRedirect:
    def __init__(self, library: ModuleType, session: Session, is_offline: bool) -> None:
        self._library, self._session, self._is_offline = library, session, is_offline
        self._pending_captures: set[ResponseCapture] = set()

    def install(self, stack: ExitStack) -> None:
        stack.callback(self._finish_captures)
        wrap_attribute(stack, self._library.HTTPTransport, "handle_request", self._handle_request)
        wrap_attribute(stack, self._library.AsyncHTTPTransport, "handle_async_request", self._handle_async_request)
        for client_class in (self._library.Client, self._library.AsyncClient):
            wrap_attribute(stack, client_class, "send", _mark_redirect_chain)

    def _finish_captures(self) -> None:
        for capture in self._pending_captures.copy():
            capture.finish()

    def _handle_request(self, original: _Original, transport: Any, request: Any) -> Any:
        if self._is_provider_export(request):
            return self._library.Response(204)
        if not _is_agent_request(request):
            return original(transport, request)
        if not (capture := _pop_redirected_capture(request)):
            request.read()
            outcome = self._session.handle_request(convert_request(self._library, request))
            if isinstance(outcome, Response):
                return build_http_response(self._library, outcome)
            capture = ResponseCapture(self._library, outcome, self._pending_captures)
        try:
            with detach_tasks():
                return _capture_response(capture, request, original(transport, request))
        except BaseException as error:
            capture.finish(error=error)
            raise

    async def _handle_async_request(self, original: _Original, transport: Any, request: Any) -> Any:
        if self._is_provider_export(request):
            return self._library.Response(204)
        if not _is_agent_request(request):
            return await original(transport, request)
        if not (capture := _pop_redirected_capture(request)):
            await request.aread()
            session_request = convert_request(self._library, request)
            await anyio.lowlevel.checkpoint()  # As I/O would: concurrent tasks start, and a timeout can fire.
            outcome = await handle_request_async(self._session, session_request)
            if isinstance(outcome, Response):
                await wait_for_cancellation(outcome)
                return build_http_response(self._library, outcome)
            capture = ResponseCapture(self._library, outcome, self._pending_captures)
        try:
            with detach_tasks():
                return _capture_response(capture, request, await original(transport, request))
        except BaseException as error:
            capture.finish(error=error)
            raise

    def _is_provider_export(self, request: Any) -> bool:
        return self._is_offline and request.url.path.endswith(_AGENTS_SDK_EXPORT_PATH)


def _is_agent_request(request: Any) -> bool:
    return not (request.method == "POST" and is_export_path(request.url.path)) and should_intercept()


def _mark_redirect_chain(original: _Original, client: Any, request: Any, **options: Any) -> Any:
    """Mark `request` if `client` will follow its redirects. Clients copy the mark to each request of the chain.

    A recording holds no Location header, so a chain is recorded as its first request and its last response.
    """
    follows_redirects = options.get("follow_redirects")
    if follows_redirects if isinstance(follows_redirects, bool) else client.follow_redirects:
        request.extensions[_REDIRECT_CHAIN_KEY] = []
    else:
        request.extensions.pop(_REDIRECT_CHAIN_KEY, None)
    return original(client, request, **options)


def _pop_redirected_capture(request: Any) -> ResponseCapture | None:
    chain: list[ResponseCapture] | None = request.extensions.get(_REDIRECT_CHAIN_KEY)
    return chain.pop() if chain else None


def _capture_response(capture: ResponseCapture, request: Any, response: Any) -> Any:
    if response.has_redirect_location and _REDIRECT_CHAIN_KEY in request.extensions:
        request.extensions[_REDIRECT_CHAIN_KEY].append(capture)
    else:
        capture.tee_response(response)
    return response
