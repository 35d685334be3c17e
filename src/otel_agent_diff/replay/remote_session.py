"""Reach the session of another process through the routes of `session_routes`."""

__lazy_modules__ = ["httpx2"]

import functools
import os
from collections.abc import Iterable
from urllib.parse import urlsplit

import httpx2
import msgspec

from otel_agent_diff.errors import InputError
from otel_agent_diff.protocols.model import Request, Response

SESSION_PATH = "/_session"
EXCHANGE_HEADER = "x-otel-agent-diff-exchange"
CANCELLED_STATUS = 499  # Of a call that its caller cancelled. Any other status but 200 is a refusal by the session.


class Decision(msgspec.Struct):
    """A response to serve, or the id of an exchange to perform. With neither, the request has to wait."""

    response: Response | None = None
    exchange_id: str = ""


class RemoteExchange(msgspec.Struct):
    request: Request
    url: str
    exchange_id: str

    def finish(self, response: Response) -> None:
        _post_message(self.url, f"exchanges/{self.exchange_id}", response)


class RemoteSession(msgspec.Struct, frozen=True):
    """The part of `Session` that tools use. Each method raises `InputError` if `url` does not answer."""

    url: str

    def handle_request(self, request: Request) -> Response | RemoteExchange:
        outcome = self._send_request("requests?wait", request)
        assert outcome is not None
        return outcome

    def try_handle_request(self, request: Request) -> Response | RemoteExchange | None:
        return self._send_request("requests", request)

    def register_replayable_tools(self, names: Iterable[str]) -> None:
        _post_message(self.url, "tools", list(names))

    def _send_request(self, path: str, request: Request) -> Response | RemoteExchange | None:
        decision = msgspec.msgpack.decode(_post_message(self.url, path, request), type=Decision)
        return RemoteExchange(request, self.url, decision.exchange_id) if decision.exchange_id else decision.response


def read_refusal(response: Response) -> str:
    """Return the reason why the session refused a request."""
    try:
        return str(msgspec.json.decode(response.body)["error"]["message"])
    except (msgspec.DecodeError, KeyError, TypeError):
        return f"status {response.status}"


def _post_message(url: str, path: str, message: object) -> bytes:
    try:
        response = _get_client(os.getpid()).post(f"{url}{SESSION_PATH}/{path}", content=msgspec.msgpack.encode(message))
        return response.raise_for_status().content
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise InputError(
            f"a request to the recording or replay at {urlsplit(url).netloc} failed: {type(error).__name__}.",
            "see its errors; if it has ended, make the command wait for every process that it starts",
        ) from error


@functools.cache
def _get_client(process_id: int) -> httpx2.Client:
    """Return the client of `process_id`. A forked child must not share the connections of its parent."""
    # The URL is plain HTTP on loopback, so loading the CA certificates would only cost time.
    return httpx2.Client(trust_env=False, verify=False, timeout=None, limits=httpx2.Limits(max_connections=None))
