"""Send the model requests of websockets and aiohttp clients through the proxy.

The proxy starts at the first such request, or when an MCP wrapper asks for the session.
"""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from websockets.asyncio import client as async_client
from websockets.sync import client as sync_client

from otel_agent_diff.replay.patching import wrap_attribute
from otel_agent_diff.replay.session import Session
from otel_agent_diff.replay.session_discovery import publish_session_on_demand
from otel_agent_diff.replay.task_path import detach_tasks
from otel_agent_diff.replay.transports.network_guard import is_provider_url, stop_bypass
from otel_agent_diff.replay.transports.redirect import should_intercept

if TYPE_CHECKING:
    from otel_agent_diff.replay.transports.proxy import Proxy

# These describe the route to the provider, and do not apply to a plain connection on loopback.
_ROUTE_OPTIONS = frozenset({"ssl", "server_hostname", "host", "port", "proxy", "proxy_ssl", "proxy_auth"})

type _Original = Callable[..., Any]


def redirect_to_proxy(stack: ExitStack, session: Session) -> None:
    """Redirect the clients to `session` until `stack` is closed."""
    _ProxyRedirect(session).install(stack)


class _ProxyRedirect:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._proxy_stack = ExitStack()
        self._proxy: Proxy | None = None
        self._lock = threading.Lock()

    def install(self, stack: ExitStack) -> None:
        stack.enter_context(self._proxy_stack)
        stack.enter_context(publish_session_on_demand(self._ensure_proxy))
        wrap_attribute(stack, async_client.connect, "__init__", self._create_connector)
        if hasattr(sync_client, "reconnect"):  # Where this class exists, `connect` delegates to it.
            wrap_attribute(stack, sync_client.reconnect, "__init__", self._create_connector)
        else:
            wrap_attribute(stack, sync_client, "connect", self._connect_websocket)
        for client in (async_client, sync_client):
            wrap_attribute(stack, client.ClientConnection, "send", self._send_message)
        if find_spec("aiohttp"):
            wrap_attribute(stack, import_module("aiohttp").ClientSession, "_request", self._send_aiohttp_request)

    def _ensure_proxy(self) -> "Proxy":
        # Importing the server takes longer than most replays.
        from otel_agent_diff.replay.transports.proxy import run_proxy

        with self._lock, detach_tasks():
            self._proxy = self._proxy or self._proxy_stack.enter_context(run_proxy(self._session))
            return self._proxy

    def _register_upstream(self, url: str) -> str:
        return self._ensure_proxy().register_upstream(url)

    def _should_redirect(self, url: str) -> bool:
        is_proxy_url = self._proxy and urlsplit(url).netloc == urlsplit(self._proxy.origin).netloc
        return not is_proxy_url and should_intercept() and is_provider_url(url)

    def _create_connector(self, original: _Original, connector: Any, uri: str, **options: Any) -> None:
        self._connect_websocket(lambda *args, **kwargs: original(connector, *args, **kwargs), uri, **options)

    def _connect_websocket(self, original: _Original, uri: str, **options: Any) -> Any:
        if not self._should_redirect(uri):
            return original(uri, **options)
        return original(self._register_upstream(uri), **_remove_route_options(options), proxy=None)

    def _send_message(self, original: _Original, connection: Any, *args: Any, **kwargs: Any) -> Any:
        """Stop a message on a connection to a provider that was opened before the session."""
        uri = connection.protocol.uri
        if self._should_redirect(f"ws://{uri.host}:{uri.port}{uri.path}"):
            stop_bypass(self._session, f"{uri.host}:{uri.port}", "a WebSocket that was opened before the block")
        return original(connection, *args, **kwargs)

    def _send_aiohttp_request(self, original: _Original, client: Any, method: str, url: Any, **options: Any) -> Any:
        if not self._should_redirect(absolute_url := str(client._build_url(url))):
            return original(client, method, url, **options)
        return original(client, method, self._register_upstream(absolute_url), **_remove_route_options(options))


def _remove_route_options(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name not in _ROUTE_OPTIONS}
