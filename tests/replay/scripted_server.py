"""A loopback server whose responses are raw bytes, for behavior that a well-formed provider never shows."""

import socketserver
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler

PROXY_VARIABLES = [
    name for base in ("http", "https", "all", "no") for name in (f"{base}_proxy", f"{base}_proxy".upper())
]
CHAT_BODY = {"model": "m", "messages": [{"role": "user", "content": "hello"}]}
STREAM_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"


def encode_response(body=b"{}", status=200, *headers):
    lines = [f"HTTP/1.1 {status} X", "content-type: application/json", f"content-length: {len(body)}", *headers]
    return "\r\n".join([*lines, "connection: close", "", ""]).encode() + body


def encode_chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


@contextmanager
def run_scripted_server(script=encode_response(), ssl_context=None):  # noqa: B008
    """Yield a server with `origin` and `requests`. `script` is bytes, or a function of the request handler."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
            server.requests.append(self)
            with suppress(OSError):
                script(self) if callable(script) else self.wfile.write(script)

        do_GET = do_CONNECT = do_POST

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads, server.requests = True, []
        server.address = f"127.0.0.1:{server.server_address[1]}"
        server.origin = f"{'https' if ssl_context else 'http'}://{server.address}"
        if ssl_context:
            server.socket = ssl_context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
