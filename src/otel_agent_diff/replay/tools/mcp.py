"""Proxy a stdio MCP server: record the client's requests, or serve them without the server.

The session is looked up for each request, because a client may keep one server for several recordings or replays.
Notifications, pings and the server's own requests pass through, and are not recorded.
"""

import json
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from typing import IO, Any

from otel_agent_diff.environment import get_replay_url
from otel_agent_diff.errors import InputError
from otel_agent_diff.protocols.model import Request, Response
from otel_agent_diff.replay.remote_session import CANCELLED_STATUS, RemoteExchange, RemoteSession, read_refusal
from otel_agent_diff.replay.session_discovery import find_session_url, list_ancestor_ids

type Message = dict[str, Any]

_INTERNAL_ERROR = -32603
_HANDSHAKE_ID = "otel-agent-diff-handshake"
_CANCELLED = Response(status=CANCELLED_STATUS, body=b'{"error":{"message":"the client cancelled the request"}}')
_SERVER_EXITED = Response(body=b'{"error":{"code":-32000,"message":"Connection closed"}}')


class McpWrapper:
    def __init__(self, server_name: str, command: list[str], client_output: IO[bytes]) -> None:
        self._server_name = server_name
        self._command = command
        self._client_output = client_output
        self._ancestor_ids = list_ancestor_ids()
        self._server: subprocess.Popen[bytes] | None = None
        self._server_reader = threading.Thread(target=self._read_server, daemon=True)
        self._server_lock = threading.RLock()
        self._client_lock = threading.Lock()
        self._workers: list[threading.Thread] = []
        # The requests that the server has yet to answer, by the JSON of their id.
        self._pending: dict[str, tuple[str, RemoteSession | None, RemoteExchange | None]] = {}
        self._tool_names: set[str] = set()
        self._last_session: RemoteSession | None = None
        self._has_served = False
        self._served_handshake: Message | None = None
        self._handshake_done = threading.Event()
        self._finished = threading.Event()

    def run(self, client_input: IO[bytes]) -> int:
        """Relay messages until the client or the server closes, and return the server's exit status."""
        if self._find_session() is None:
            self._start_server()
        signal.signal(signal.SIGTERM, lambda *_: self._server.terminate() if self._server else sys.exit(0))
        threading.Thread(target=self._read_client, args=[client_input], daemon=True).start()
        self._finished.wait()
        exit_status = self._server.wait() if self._server else 0
        return exit_status if exit_status >= 0 else 128 - exit_status

    def _find_session(self) -> RemoteSession | None:
        # An ancestor's `replaying()` is nearer than a `record` command, whose variable every descendant inherits.
        url = find_session_url(self._ancestor_ids) or get_replay_url()
        return RemoteSession(url) if url else None

    def _read_client(self, client_input: IO[bytes]) -> None:
        try:
            for line in client_input:
                messages = _parse_messages(line)
                if len(messages) > 1 and (self._has_served or self._find_session()):
                    for message in messages:
                        self._handle_client_message(message, _encode_message(message))
                else:
                    self._handle_client_message(messages[0] if messages else {}, line)
            for worker in self._workers:
                worker.join()
        finally:
            if self._server and self._server.stdin:
                with suppress(OSError):
                    self._server.stdin.close()
            else:
                self._finished.set()

    def _handle_client_message(self, message: Message, line: bytes) -> None:
        method = message.get("method")
        if method == "notifications/cancelled":
            self._finish_request(_get_parameters(message).get("requestId"), _CANCELLED)
        if not isinstance(method, str) or "id" not in message or method == "ping":
            if self._server:
                self._write_server(line)
            elif method == "ping":
                self._write_response(message, {"result": {}})
        else:
            self._handle_request(message, line, may_wait=False)

    def _handle_request(self, message: Message, line: bytes, *, may_wait: bool) -> None:
        try:
            session = self._find_session()
            if session is None:
                if self._has_served:
                    raise InputError(
                        f"the replay of the MCP server {self._server_name} has ended.",
                        "connect the MCP client inside the replaying() block",
                    )
                self._forward_request(message, line, None, None)
                return
            if session != self._last_session:
                self._last_session = session
                session.register_replayable_tools(self._tool_names.copy())
            request = self._build_request(message)
            outcome = session.handle_request(request) if may_wait else session.try_handle_request(request)
            if outcome is None:
                # It may be waiting for a request that the client sends next.
                worker = threading.Thread(
                    target=lambda: self._handle_request(message, line, may_wait=True), daemon=True
                )
                self._workers = [*filter(threading.Thread.is_alive, self._workers), worker]
                worker.start()
            elif isinstance(outcome, Response):
                self._serve_response(message, outcome, session)
            else:
                self._forward_request(message, line, session, outcome)
        except InputError as error:
            print(f"error: {error}", file=sys.stderr)
            body = {"error": {"code": _INTERNAL_ERROR, "message": error.problem}}
            self._finish_request(message["id"], Response(body=_encode_message(body)))
            self._write_response(message, body)

    def _build_request(self, message: Message) -> Request:
        # `clientInfo` is to `initialize` what `_meta` is to later protocol versions: the client's name and version.
        parameters = {key: item for key, item in _get_parameters(message).items() if key not in ("_meta", "clientInfo")}
        endpoint = f"{self._server_name} {message['method']}"
        return Request(channel="mcp", endpoint=endpoint, body=_encode_message(parameters).rstrip())

    def _serve_response(self, message: Message, response: Response, session: RemoteSession) -> None:
        self._has_served = True
        if response.status == CANCELLED_STATUS:
            return  # The client cancelled the recorded request, and will cancel this one.
        if response.status != 200:
            self._write_response(message, {"error": {"code": _INTERNAL_ERROR, "message": read_refusal(response)}})
            return
        body = json.loads(response.body)
        if message["method"] == "initialize":
            self._served_handshake = message
        elif message["method"] == "tools/list":
            self._register_tools(body, session)
        self._write_response(message, body)

    def _register_tools(self, body: Message, session: RemoteSession | None) -> None:
        with suppress(KeyError, TypeError):
            prefixes = ("", f"{self._server_name}_")  # A client of several servers may prefix the tools' names.
            self._tool_names |= {prefix + tool["name"] for tool in body["result"]["tools"] for prefix in prefixes}
        if session:
            session.register_replayable_tools(self._tool_names.copy())

    def _forward_request(
        self, message: Message, line: bytes, session: RemoteSession | None, exchange: RemoteExchange | None
    ) -> None:
        self._pending[json.dumps(message["id"])] = message["method"], session, exchange
        self._start_server()
        self._write_server(line)

    def _finish_request(self, request_id: Any, response: Response) -> None:
        method, session, exchange = self._pending.pop(json.dumps(request_id), ("", None, None))
        with suppress(InputError):  # The session has ended, and the client still needs the response.
            if method == "tools/list":
                self._register_tools(json.loads(response.body), session)
            if exchange:
                exchange.finish(response)

    def _start_server(self) -> None:
        with self._server_lock:
            if self._server:
                return
            try:
                command = [shutil.which(self._command[0]) or self._command[0], *self._command[1:]]
                self._server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            except OSError as error:
                raise InputError(
                    f"cannot start the MCP server {self._command[0]}: {error.strerror}.", "check the command after --"
                ) from None
            self._server_reader.start()
            if self._served_handshake:  # A fork goes live in the middle of a connection.
                self._write_server(_encode_message(self._served_handshake | {"id": _HANDSHAKE_ID}))
                self._handshake_done.wait()
                self._write_server(_encode_message({"jsonrpc": "2.0", "method": "notifications/initialized"}))

    def _read_server(self) -> None:
        assert self._server
        assert self._server.stdout
        try:
            for line in self._server.stdout:
                responses = [message for message in _parse_messages(line) if "method" not in message]
                if responses and responses[0].get("id") == _HANDSHAKE_ID:
                    self._handshake_done.set()
                    continue
                for message in responses:
                    body: Message = {key: message[key] for key in ("result", "error") if key in message}
                    self._finish_request(message.get("id"), Response(body=_encode_message(body).rstrip()))
                self._write_client(line)
            is_closed_by_client = self._server.stdin is None or self._server.stdin.closed
            for key in list(self._pending):
                self._finish_request(json.loads(key), _CANCELLED if is_closed_by_client else _SERVER_EXITED)
        finally:
            self._handshake_done.set()
            self._finished.set()

    def _write_response(self, request: Message, body: Message) -> None:
        self._write_client(_encode_message({"jsonrpc": "2.0", "id": request.get("id")} | body))

    def _write_client(self, line: bytes) -> None:
        with self._client_lock:
            _write_line(self._client_output, line)

    def _write_server(self, line: bytes) -> None:
        with self._server_lock:
            if self._server and self._server.stdin:
                _write_line(self._server.stdin, line)


def _write_line(output: IO[bytes], line: bytes) -> None:
    with suppress(OSError, ValueError):  # The peer has exited. The reader of its output ends the wrapper.
        output.write(line)
        output.flush()


def _parse_messages(line: bytes) -> list[Message]:
    """Return the message in `line`, or those of a batch. A line that is not JSON-RPC has none."""
    try:
        document = json.loads(line.decode(errors="replace"))
    except (ValueError, RecursionError):
        return []
    return [item for item in (document if isinstance(document, list) else [document]) if isinstance(item, dict)]


def _get_parameters(message: Message) -> Message:
    parameters = message.get("params") or {}
    return parameters if isinstance(parameters, dict) else {"params": parameters}


def _encode_message(message: Message) -> bytes:
    return json.dumps(message, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace") + b"\n"
