"""Stop a replayed command from reaching a model provider at a hard-coded URL.

The guard is the command's HTTP proxy. It refuses model providers and reports them to the session, relays to loopback,
and relays to other hosts only if tools are live. It never decrypts a connection.
"""

__lazy_modules__ = ["urllib.request"]

import asyncio
import base64
import ipaddress
import re
import secrets
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

from otel_agent_diff.protocols.registry import detect_protocol
from otel_agent_diff.replay.providers import (
    LOOPBACK_HOST,
    Address,
    format_address,
    is_provider_address,
    parse_address,
)
from otel_agent_diff.replay.session import Session
from otel_agent_diff.replay.transports.server_thread import run_in_server_thread
from otel_agent_diff.replay.transports.upstream import create_ssl_context

type _Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]

_CHUNK_BYTES = 65_536
_END_OF_HEAD = b"\r\n\r\n"
_REQUEST_LINE_PATTERN = re.compile(rb"(POST|GET) (\S{1,8192}) HTTP/1\.[01]\r\n")
_UPGRADE_PATTERN = re.compile(rb"(?i)\r\nupgrade: *websocket")
_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")


class EgressGuard:
    """An HTTP proxy that requires a random password, so that other users cannot relay through it."""

    def __init__(self, session: Session, proxy_origin: str, *, live_tools: bool) -> None:
        self.refused_addresses: list[str] = []  # Those that are not known as model providers.
        self._session = session
        self._proxy_address = parse_address(proxy_origin)
        self._live_tools = live_tools
        self._credentials = f"replay:{secrets.token_hex(16)}"
        self._port = 0

    def build_environment(self) -> dict[str, str]:
        """Return the variables that direct a child's connections here, except those to the replay's own proxy."""
        variables = dict.fromkeys(_PROXY_VARIABLES, f"http://{self._credentials}@{LOOPBACK_HOST}:{self._port}")
        variables["NO_PROXY"] = format_address(self._proxy_address)
        return variables | {name.lower(): value for name, value in variables.items()} | {"NODE_USE_ENV_PROXY": "1"}

    @asynccontextmanager
    async def listen(self) -> AsyncIterator[None]:
        server = await asyncio.start_server(self._handle_connection, LOOPBACK_HOST, 0, backlog=1024)
        self._port = server.sockets[0].getsockname()[1]
        try:
            yield
        finally:
            server.close()

    async def _handle_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            with suppress(OSError, ValueError, EOFError, asyncio.LimitOverrunError, asyncio.CancelledError):
                await self._handle_request(await reader.readuntil(_END_OF_HEAD), (reader, writer))
        finally:
            writer.close()

    async def _handle_request(self, head: bytes, client: _Stream) -> None:
        request_line, *headers = head.removesuffix(_END_OF_HEAD).decode("latin-1").split("\r\n")
        method, target, version = request_line.split(" ")
        is_tunnel = method == "CONNECT"
        url = f"https://{target}" if is_tunnel else target
        address = parse_address(url)
        if not self._is_authorized(headers):
            await _refuse_request(client, "407 Proxy Authentication Required", "the proxy's password is missing")
        elif self._is_bypass(address, head):
            await _refuse_request(client, "403 Forbidden", "a replay never reaches a model provider")
        elif not (self._live_tools or _is_loopback(address[0])):
            if format_address(address) not in self.refused_addresses:
                self.refused_addresses.append(format_address(address))
            await _refuse_request(client, "403 Forbidden", "a replay reaches other hosts only with --live-tools")
        else:
            try:
                upstream, proxy_headers = await _open_upstream(url, is_direct=address == self._proxy_address)
            except (OSError, ValueError) as error:
                await _refuse_request(client, "502 Bad Gateway", f"{format_address(address)} is unreachable: {error}")
                return
            if is_tunnel and proxy_headers is None:
                client[1].write(b"HTTP/1.1 200 OK" + _END_OF_HEAD)
            else:
                if proxy_headers is None:
                    target = urlsplit(url)._replace(scheme="", netloc="").geturl() or "/"
                headers = [header for header in headers if not header.lower().startswith("proxy-")]
                if not is_tunnel and not _UPGRADE_PATTERN.search(head):
                    # On a persistent connection, the next request could be for another host.
                    headers = [header for header in headers if not header.lower().startswith("connection:")]
                    headers.append("Connection: close")
                lines = [f"{method} {target} {version}", *headers, *(proxy_headers or ())]
                upstream[1].write("\r\n".join(lines).encode("latin-1") + _END_OF_HEAD)
            await self._relay_streams(client, upstream, address, is_tunnel)

    async def _relay_streams(self, client: _Stream, upstream: _Stream, address: Address, is_tunnel: bool) -> None:
        async def copy_requests() -> None:
            with suppress(OSError):
                while chunk := await client[0].read(_CHUNK_BYTES):
                    # Node sends plain HTTP through a tunnel too.
                    if is_tunnel and self._is_bypass(address, chunk):
                        break
                    upstream[1].write(chunk)
                    await upstream[1].drain()
            upstream[1].close()

        request_task = asyncio.create_task(copy_requests())
        try:
            chunk = await upstream[0].read(_CHUNK_BYTES)
            if not is_tunnel and chunk.startswith(b"HTTP/") and not chunk.partition(b" ")[2].startswith(b"1"):
                # A server may close the connection as it was asked to, without telling the client.
                chunk = chunk.replace(b"\r\n", b"\r\nConnection: close\r\n", 1)
            while chunk:
                client[1].write(chunk)
                await client[1].drain()
                chunk = await upstream[0].read(_CHUNK_BYTES)
        finally:
            request_task.cancel()
            upstream[1].close()

    def _is_authorized(self, headers: list[str]) -> bool:
        expected = base64.b64encode(self._credentials.encode())
        return any(
            secrets.compare_digest(header.split()[-1].encode(), expected)
            for header in headers
            if header.lower().startswith("proxy-authorization:")
        )

    def _is_bypass(self, address: Address, head: bytes) -> bool:
        """Return whether a request that starts with `head` is for a model provider, and if so tell the session."""
        is_bypass = address != self._proxy_address and (is_provider_address(address) or _is_model_request(head))
        if is_bypass:
            self._session.report_bypass(format_address(address))
        return is_bypass


@contextmanager
def run_egress_guard(session: Session, proxy_origin: str, *, live_tools: bool) -> Iterator[EgressGuard]:
    guard = EgressGuard(session, proxy_origin, live_tools=live_tools)
    with run_in_server_thread(guard.listen()):
        yield guard


def _is_model_request(head: bytes) -> bool:
    match = _REQUEST_LINE_PATTERN.match(head)
    if not match or (match[1] == b"GET" and not _UPGRADE_PATTERN.search(head)):
        return False
    return detect_protocol(urlsplit(match[2].decode("latin-1")).path) is not None


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


async def _open_upstream(url: str, *, is_direct: bool) -> tuple[_Stream, list[str] | None]:
    """Connect to the host of `url`, or to the user's own proxy for it. Return the proxy's headers if one is used."""
    parts, proxies = urlsplit(url), getproxies()
    proxy_url = proxies.get(parts.scheme) or proxies.get("all")
    if is_direct or not proxy_url or proxy_bypass(parts.netloc):
        return await asyncio.open_connection(parts.hostname, parse_address(url)[1]), None
    proxy = urlsplit(proxy_url if "://" in proxy_url else f"http://{proxy_url}")
    if proxy.scheme not in ("http", "https"):
        raise ValueError(f"the proxy variables have the scheme {proxy.scheme}, but only http and https are supported")
    credentials = base64.b64encode(unquote(f"{proxy.username}:{proxy.password or ''}").encode()).decode()
    ssl_context = create_ssl_context() if proxy.scheme == "https" else None
    stream = await asyncio.open_connection(proxy.hostname, parse_address(proxy.geturl())[1], ssl=ssl_context)
    return stream, [f"Proxy-Authorization: Basic {credentials}"] if proxy.username else []


async def _refuse_request(client: _Stream, status: str, reason: str) -> None:
    reader, writer = client
    body = f"otel-agent-diff: {reason}\n".encode()
    head = f"HTTP/1.1 {status}\r\nProxy-Authenticate: Basic\r\nConnection: close\r\nContent-Length: {len(body)}"
    writer.write(head.encode() + _END_OF_HEAD + body)
    writer.write_eof()
    while await reader.read(_CHUNK_BYTES):  # Closing with unread data would reset the connection.
        pass
