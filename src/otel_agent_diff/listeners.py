"""Bind an HTTP server and a gRPC server, and close them after in-flight requests complete.

The caller supplies the request handlers.
"""

from __future__ import annotations

import asyncio
import socket
import ssl
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import uvicorn
from starlette.types import ASGIApp

from otel_agent_diff.errors import InputError

if TYPE_CHECKING:
    import grpc

_SHUTDOWN_GRACE_SECONDS = 10
_KEEP_ALIVE_SECONDS = 120  # Longer than the idle timeout of clients, so that they close a connection first.
_MAX_PORT = 65_535


class ListenerConfig(msgspec.Struct):
    """Addresses to bind, as HOST:PORT, and PEM files for TLS. Port 0 selects a free port."""

    http: str | None = None
    grpc: str | None = None
    certificate_path: str | None = None
    key_path: str | None = None


class _EmbeddedServer(uvicorn.Server):
    """A server that stops when `exit_event` is set. Uvicorn's own takes up to 0.2 seconds, even if it is idle."""

    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self.exit_event = asyncio.Event()

    async def main_loop(self) -> None:
        tick_task = asyncio.create_task(super().main_loop())  # It keeps the Date header current.
        try:
            await self.exit_event.wait()
        finally:
            tick_task.cancel()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        if self.server_state.connections or self.server_state.tasks:
            await super().shutdown(sockets)
        for server in self.servers:
            server.close()

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leave signal handling to the caller."""
        yield


@asynccontextmanager
async def open_listeners(
    config: ListenerConfig, http_application: ASGIApp, create_grpc_server: Callable[[], grpc.aio.Server]
) -> AsyncIterator[dict[str, str]]:
    """Listen on each address in `config`, and yield the bound URLs by protocol."""
    scheme = "https" if config.certificate_path else "http"
    if config.certificate_path:
        _check_certificate(config.certificate_path, config.key_path)
    async with AsyncExitStack() as stack:
        urls = {}
        for protocol, address in (("http", config.http), ("grpc", config.grpc)):
            if address:
                host, port = _parse_address(address, protocol)
                try:
                    port = await stack.enter_async_context(
                        serve_http(
                            http_application,
                            host,
                            port,
                            ssl_certfile=config.certificate_path,
                            ssl_keyfile=config.key_path,
                        )
                        if protocol == "http"
                        else _serve_grpc(create_grpc_server(), config, host, port)
                    )
                except (OSError, RuntimeError) as error:
                    cause = getattr(error, "strerror", None) or "the address is in use or is not a local address"
                    raise InputError(
                        f"cannot listen on {address}: {cause}.", f"pass a different address to --{protocol}"
                    ) from None
                urls[protocol] = f"{scheme}://{host}:{port}"
        yield urls


@asynccontextmanager
async def serve_http(
    application: ASGIApp, host: str, port: int, ws: Any = "none", **options: Any
) -> AsyncIterator[int]:
    """Serve `application`, and yield the bound port. `ws` and `options` are passed to Uvicorn."""
    family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
    with socket.create_server((host.strip("[]"), port), family=family, backlog=1024) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server = _EmbeddedServer(
            uvicorn.Config(
                application,
                lifespan="off",
                ws=ws,
                log_config=None,
                log_level="error",
                access_log=False,
                timeout_keep_alive=_KEEP_ALIVE_SECONDS,
                timeout_graceful_shutdown=_SHUTDOWN_GRACE_SECONDS,
                **options,
            )
        )
        server_task = asyncio.create_task(server.serve([listener]))
        try:
            yield listener.getsockname()[1]
        finally:
            server.exit_event.set()
            await server_task


@asynccontextmanager
async def _serve_grpc(server: grpc.aio.Server, config: ListenerConfig, host: str, port: int) -> AsyncIterator[int]:
    import grpc  # Slow to import, and the replay proxy does not need it.

    if path := config.certificate_path:
        key_and_certificate = Path(config.key_path or path).read_bytes(), Path(path).read_bytes()
        port = server.add_secure_port(f"{host}:{port}", grpc.ssl_server_credentials([key_and_certificate]))
    else:
        port = server.add_insecure_port(f"{host}:{port}")
    await server.start()
    try:
        yield port
    finally:
        await server.stop(_SHUTDOWN_GRACE_SECONDS)


def _parse_address(address: str, protocol: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not port.isdecimal() or int(port) > _MAX_PORT or "/" in host:
        raise InputError(
            f"--{protocol} {address} is not a valid address.",
            f"use HOST:PORT with a port of at most {_MAX_PORT}, such as 127.0.0.1:4318",
        )
    return host or "127.0.0.1", int(port)


def _check_certificate(certificate_path: str, key_path: str | None) -> None:
    try:
        ssl.create_default_context(ssl.Purpose.CLIENT_AUTH).load_cert_chain(certificate_path, key_path, password="")
    except OSError as error:
        raise InputError(
            f"cannot load the certificate {certificate_path} and its key: {error.strerror}.",
            "pass a matching PEM certificate and unencrypted key to --tls-cert and --tls-key",
        ) from None
