"""Connect to the providers that the proxy forwards to, with the user's own proxy and CA settings."""

__lazy_modules__ = ["httpx2", "otel_agent_diff.replay.transports.upstream_websocket", "websockets.asyncio.client"]

import ssl
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote, urlsplit

import httpx2
from websockets.asyncio.client import ClientConnection

from otel_agent_diff.environment import list_extra_ca_paths
from otel_agent_diff.replay.providers import ANTHROPIC_DEFAULT_URL
from otel_agent_diff.replay.remote_session import EXCHANGE_HEADER
from otel_agent_diff.replay.transports.upstream_websocket import DirectConnect

MAX_BODY_BYTES = 512 * 1024 * 1024

type Headers = list[tuple[bytes, bytes]]

# These describe one connection or one encoding of the body, and so do not apply to the next connection.
_CONNECTION_HEADERS = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer transfer-encoding"
    b" upgrade expect host accept-encoding content-encoding content-length alt-svc".split()
) | {EXCHANGE_HEADER.encode()}
_MAX_REDIRECT_COUNT = 5


class UpstreamClient:
    """Sends requests for real. It sets no timeout, because the agent's client disconnects after its own."""

    def __init__(self) -> None:
        self._http_client: httpx2.AsyncClient | None = None

    async def send_request(self, method: str, url: str, headers: Headers, body: bytes) -> httpx2.Response:
        """Return the response once its headers arrive. The caller reads and closes it."""
        if self._http_client is None:
            limits = httpx2.Limits(max_connections=None)
            self._http_client = httpx2.AsyncClient(verify=self._ssl_context, timeout=None, limits=limits)
        headers = [*filter_headers(headers), (b"accept-encoding", b"gzip")]
        request = httpx2.Request(method, url, headers=headers, content=body)
        response = await self._http_client.send(request, stream=True)
        # A recording holds no Location header, so redirects are followed here, but only within the origin.
        for _ in range(_MAX_REDIRECT_COUNT):
            redirect = response.next_request
            if not redirect or (redirect.url.scheme, redirect.url.netloc) != (request.url.scheme, request.url.netloc):
                break
            await response.aclose()
            response = await self._http_client.send(redirect, stream=True)
        return response

    async def open_websocket(self, url: str, headers: Headers) -> ClientConnection:
        """Open a WebSocket to `url`, which has the scheme http or https."""
        return await DirectConnect(
            url.replace("http", "ws", 1),
            additional_headers=[
                (name.decode("latin-1"), value.decode("latin-1"))
                for name, value in filter_headers(headers)
                if not name.startswith(b"sec-websocket-")
            ],
            user_agent_header=None,
            open_timeout=None,
            ping_timeout=None,
            max_size=MAX_BODY_BYTES,
            ssl=self._ssl_context if url.startswith("https") else None,
        )

    async def close(self) -> None:
        if self._http_client:
            await self._http_client.aclose()

    @cached_property
    def _ssl_context(self) -> ssl.SSLContext:
        return create_ssl_context()


def create_ssl_context() -> ssl.SSLContext:
    """Create a verifying context that trusts the CAs of Python's, Node's and curl's variables."""
    context = httpx2.create_ssl_context()
    for path in list_extra_ca_paths():
        if Path(path).is_file():  # Node also ignores a missing file.
            context.load_verify_locations(path)
    return context


def filter_headers(headers: Iterable[tuple[bytes, bytes]]) -> Headers:
    """Return the `headers` that a proxy passes on, with lowercase names."""
    return [(name.lower(), value) for name, value in headers if name.lower() not in _CONNECTION_HEADERS]


def build_upstream_url(base_url: str, path: str, query: str) -> str | None:
    """Return the URL with `path` and `query` at the origin of `base_url`, or None if it is not under `base_url`."""
    base = urlsplit(base_url)
    if not f"{path}/".startswith(f"{base.path.rstrip('/')}/") or ".." in unquote(path).split("/"):
        return None
    if base_url == ANTHROPIC_DEFAULT_URL and path.startswith("/messages"):
        path = f"/v1{path}"  # Vercel's client expects the version in the base URL.
    return base._replace(path=path, query=query, fragment="").geturl()


def describe_failure(url: str, error: Exception) -> str:
    """Describe `error`, with only the host of `url`, because its other parts may hold credentials."""
    return f"the connection to {urlsplit(url).netloc.rpartition('@')[2]} failed: {str(error) or type(error).__name__}"
