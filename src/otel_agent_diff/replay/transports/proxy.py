"""Serve a session on a loopback port, to clients that take their base URL from the environment.

Every path starts with a random token, so other users and web pages cannot use the proxy. It forwards only to the
upstreams that this process registers.
"""

__lazy_modules__ = [
    "otel_agent_diff.replay.transports.proxy_websocket",
    "uvicorn.protocols.websockets.websockets_sansio_impl",
]

import asyncio
import secrets
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from urllib.parse import urlsplit

from starlette.responses import PlainTextResponse
from starlette.routing import Router
from starlette.types import Receive, Scope, Send
from starlette.websockets import WebSocket
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

from otel_agent_diff.environment import REPLAY_URL_VARIABLE, get_no_proxy
from otel_agent_diff.listeners import serve_http
from otel_agent_diff.protocols.registry import detect_protocol
from otel_agent_diff.replay.providers import LOOPBACK_HOST, resolve_base_urls
from otel_agent_diff.replay.session import Session
from otel_agent_diff.replay.session_discovery import publish_session_url
from otel_agent_diff.replay.transports.proxy_http import AbortableProtocol, HttpExchange
from otel_agent_diff.replay.transports.proxy_websocket import WebSocketConnection
from otel_agent_diff.replay.transports.server_thread import run_in_server_thread
from otel_agent_diff.replay.transports.session_routes import build_session_routes
from otel_agent_diff.replay.transports.upstream import MAX_BODY_BYTES, UpstreamClient, build_upstream_url

_SESSION_SEGMENT = "session"
_SHUTDOWN_TIMEOUT_SECONDS = 0.5  # Longer than a relay waits for the end of a stream.


class Proxy:
    """An ASGI application with the paths /TOKEN/INDEX/PATH, where INDEX selects an upstream and PATH is its path."""

    def __init__(self, session: Session) -> None:
        self.origin = ""
        self.problems: list[str] = []  # Why requests were refused or could not be forwarded.
        self._session = session
        self._session_router = Router(build_session_routes(session))
        self._token = secrets.token_hex(16)
        self._client = UpstreamClient()
        self._base_urls: dict[str, str] = {}  # By index.
        self._indexes: dict[str, str] = {}  # By base URL.
        self._lock = threading.Lock()
        self._handler_tasks: set[asyncio.Task[None]] = set()

    @property
    def session_url(self) -> str:
        return f"{self.origin}/{self._token}/{_SESSION_SEGMENT}"

    def register_upstream(self, url: str) -> str:
        """Allow requests to `url` and the paths under it, and return the loopback URL that replaces it."""
        parts = urlsplit(url)
        base_url = parts._replace(scheme=parts.scheme.replace("ws", "http"), query="", fragment="").geturl()
        with self._lock:
            index = self._indexes.setdefault(base_url, str(len(self._indexes)))
            self._base_urls[index] = base_url
        return parts._replace(
            scheme="ws" if parts.scheme.startswith("ws") else "http",
            netloc=urlsplit(self.origin).netloc,
            path=f"/{self._token}/{index}{parts.path}",
        ).geturl()

    def build_environment(self) -> dict[str, str]:
        """Return the variables that direct a child process to this proxy."""
        no_proxy = ",".join(filter(None, (get_no_proxy(), LOOPBACK_HOST)))
        return {name: self.register_upstream(url) for name, url in resolve_base_urls().items()} | {
            REPLAY_URL_VARIABLE: self.session_url,
            "no_proxy": no_proxy,
            "NO_PROXY": no_proxy,
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if task := asyncio.current_task():
            self._handler_tasks.add(task)
            task.add_done_callback(self._handler_tasks.discard)
        try:
            await self._route_request(scope, receive, send)
        except asyncio.CancelledError:
            if transport := scope["state"].get("transport"):
                transport.abort()
                await receive()  # Uvicorn logs an error unless it sees the disconnect first.

    @asynccontextmanager
    async def listen(self) -> AsyncIterator[None]:
        async with serve_http(
            self,
            LOOPBACK_HOST,
            0,
            http=AbortableProtocol,
            ws=lambda **options: WebSocketsSansIOProtocol(**options),  # Imports it at the first WebSocket.
            ws_max_size=MAX_BODY_BYTES,
            ws_ping_interval=None,  # A client whose tool blocks its event loop would miss the deadline.
            server_header=False,
            date_header=False,
            proxy_headers=False,
        ) as port:
            self.origin = f"http://{LOOPBACK_HOST}:{port}"
            yield
            if self._handler_tasks:
                await asyncio.wait(self._handler_tasks, timeout=_SHUTDOWN_TIMEOUT_SECONDS)
            for task in self._handler_tasks:
                task.cancel()
        await self._client.close()

    async def _route_request(self, scope: Scope, receive: Receive, send: Send) -> None:
        token, _, remainder = scope["raw_path"].decode("latin-1").removeprefix("/").partition("/")
        index, separator, path = remainder.partition("/")
        url = None
        if secrets.compare_digest(token.encode(), self._token.encode()):
            if index == _SESSION_SEGMENT:
                await self._session_router({**scope, "root_path": f"/{token}/{index}"}, receive, send)
                return
            if base_url := self._base_urls.get(index):
                url = build_upstream_url(base_url, separator + path, scope["query_string"].decode("latin-1"))
        if scope["type"] == "http":
            if url:
                await HttpExchange(url, scope, receive, send).serve(self._session, self._client, self._report_problem)
            else:
                await PlainTextResponse("Not Found", 404)(scope, receive, send)
        elif url and detect_protocol(urlsplit(url).path) == "responses":
            connection = WebSocketConnection(url, WebSocket(scope, receive, send), self._client)
            await connection.serve(self._session, self._report_problem)
        else:
            if url:
                self._report_problem(f"a WebSocket to /{path} was refused: only the Responses WebSocket is supported")
            await WebSocket(scope, receive, send).close()

    def _report_problem(self, problem: str) -> None:
        if problem not in self.problems:
            self.problems.append(problem)


@contextmanager
def run_proxy(session: Session) -> Iterator[Proxy]:
    """Serve `session` from a background thread. On exit, exchanges that are still open are finished as aborted."""
    proxy = Proxy(session)
    with run_in_server_thread(proxy.listen()), publish_session_url(proxy.session_url):
        yield proxy
