"""Follow the requests that a running `@replayable` function makes, into thread pools and through the proxy.

The proxy cannot see which function of a child process makes a request. It forwards a request that names a running
exchange in a header without recording it.
"""

import functools
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any
from urllib.parse import urlsplit

from otel_agent_diff.replay.active_session import cover_requests, get_covering_exchange
from otel_agent_diff.replay.patching import wrap_attribute
from otel_agent_diff.replay.remote_session import EXCHANGE_HEADER, RemoteExchange
from otel_agent_diff.replay.session import LiveExchange

# The module, class and method that send a request, and the index of the request among the arguments.
_SEND_METHODS = [
    *((module, "HTTPTransport", "handle_request", 1) for module in ("httpx2", "httpx")),
    *((module, "AsyncHTTPTransport", "handle_async_request", 1) for module in ("httpx2", "httpx")),
    ("requests.adapters", "HTTPAdapter", "send", 1),
    ("aiohttp.client_reqrep", "ClientRequest", "send", 0),
]
_patches = ExitStack()  # Never closed: the patches do nothing outside a `@replayable` function.


def follow_covered_requests(exchange: LiveExchange) -> None:
    """Patch what the function of `exchange` may use, among the libraries that are loaded."""
    _patch_executors()
    if isinstance(exchange, RemoteExchange):
        for module_name, class_name, method_name, request_index in _SEND_METHODS:
            if cls := getattr(sys.modules.get(module_name), class_name, None):
                _patch_send_method(cls, method_name, request_index)


@functools.cache
def _patch_executors() -> None:
    def submit_job(original: Callable[..., Any], executor: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        exchange = get_covering_exchange()
        if exchange is not None and type(executor).__name__ != "InterpreterPoolExecutor":  # That one pickles its jobs.
            function = cover_requests(exchange)(function)
        return original(executor, function, *args, **kwargs)

    wrap_attribute(_patches, ThreadPoolExecutor, "submit", submit_job)


@functools.cache
def _patch_send_method(cls: type, method_name: str, request_index: int) -> None:
    def send_request(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        exchange = get_covering_exchange()
        if isinstance(exchange, RemoteExchange):
            request = kwargs.get("request") or args[request_index]
            if urlsplit(str(request.url)).netloc == urlsplit(exchange.url).netloc:
                request.headers[EXCHANGE_HEADER] = exchange.exchange_id
        return original(*args, **kwargs)

    wrap_attribute(_patches, cls, method_name, send_request)
