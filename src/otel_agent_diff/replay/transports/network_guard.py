"""Stop and name a client that goes to a model provider without passing through the session, such as requests.

Audit hooks cannot be removed, so one hook stays installed, and does nothing outside a session.
"""

import re
import sys
from contextlib import ExitStack
from functools import cache
from types import FrameType
from typing import Any, NoReturn
from urllib.parse import urlsplit

from otel_agent_diff.errors import InputError
from otel_agent_diff.protocols.registry import detect_protocol
from otel_agent_diff.replay.providers import format_address, is_provider_address, parse_address
from otel_agent_diff.replay.session import Session
from otel_agent_diff.replay.transports.redirect import is_export_path, should_intercept

_HTTPS_PORT = 443
_CHECKED_EVENTS = frozenset({"http.client.send", "socket.getaddrinfo", "socket.gethostbyname", "socket.connect"})
_REQUEST_LINE = re.compile(rb"([A-Z]{3,7}) (\S+) HTTP/1\.[01]\r\n")
_CLIENT_PACKAGES = ("botocore", "requests", "urllib3", "urllib", "aiohttp", "pycurl", "httplib2", "http")

_guard: "_NetworkGuard | None" = None


def guard_network(stack: ExitStack, session: Session, *, is_offline: bool) -> None:
    """Report bypasses to `session` until `stack` is closed.

    Requests of `http.client` are always checked. Sockets are checked only if `is_offline`, because the redirected
    clients open theirs while recording.
    """
    _install_audit_hook()
    stack.callback(_set_guard, None)
    _set_guard(_NetworkGuard(session, is_offline))


def is_provider_url(url: str) -> bool:
    """Return whether `url` has the path of a model request, or the address of a known or configured provider."""
    return detect_protocol(urlsplit(url).path) is not None or _is_provider_origin(url)


def stop_bypass(session: Session, address: str, client_name: str) -> NoReturn:
    description = f"{address} (through {client_name})"
    session.report_bypass(description)
    raise PermissionError(f"otel-agent-diff stopped a request to the model provider at {description}")


class _NetworkGuard:
    def __init__(self, session: Session, is_offline: bool) -> None:
        self._session, self._is_offline = session, is_offline

    def check_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "http.client.send":
            self._check_request(*arguments)
        elif self._is_offline:
            address = arguments[1] if event == "socket.connect" else (*arguments, None)
            if isinstance(address, tuple) and isinstance(address[0], str | bytes):
                self._check_address(*address[:2])

    def _check_address(self, host: str | bytes, port: object) -> None:
        host = host.decode(errors="replace") if isinstance(host, bytes) else host
        if _is_provider_origin(_build_origin(host, port)):
            self._stop_request(f"{host}:{port}" if port else host)

    def _check_request(self, connection: Any, data: object) -> None:
        """Check the request line, which also reveals a hard-coded provider, a reused connection and an HTTP proxy."""
        if not isinstance(data, bytes) or not (match := _REQUEST_LINE.match(data)):
            return
        method, target = match[1], match[2].decode("latin-1")
        if method == b"CONNECT":
            url = f"https://{target}"
        elif target.startswith("/"):
            url = _build_origin(connection.host, connection.port) + target
        else:
            url = target
        parts = urlsplit(url)
        is_model_path = method == b"POST" and detect_protocol(parts.path)
        if is_model_path or (_is_provider_origin(url) and not is_export_path(parts.path)):
            self._stop_request(parts.netloc.rpartition("@")[2])

    def _stop_request(self, address: str) -> None:
        if should_intercept():
            stop_bypass(self._session, address, _find_client_name())


def _build_origin(host: str, port: object) -> str:
    return f"https://{format_address((host, port if str(port).isdecimal() else _HTTPS_PORT))}"


def _is_provider_origin(url: str) -> bool:
    try:
        return is_provider_address(parse_address(url))
    except (ValueError, InputError):  # An invalid URL, here or in a variable, reaches nothing.
        return False


def _find_client_name() -> str:
    """Return the outermost HTTP library on the call stack."""
    packages = set()
    frame: FrameType | None = sys._getframe()
    while frame:
        packages.add(str(frame.f_globals.get("__name__")).partition(".")[0])
        frame = frame.f_back
    name = next((package for package in _CLIENT_PACKAGES if package in packages), "socket")
    return "http.client" if name == "http" else name


def _set_guard(guard: _NetworkGuard | None) -> None:
    global _guard
    _guard = guard


@cache
def _install_audit_hook() -> None:
    def check_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _CHECKED_EVENTS and (guard := _guard):  # Even `id()` raises an event.
            guard.check_event(event, arguments)

    sys.addaudithook(check_event)
