"""Usage: python benchmarks/serve_reply.py FILE HEADER COMMAND...

Serve FILE with HEADER on loopback, run COMMAND with the URL of a trace appended, and print the command's CPU seconds.
"""

import resource
import subprocess
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response_only(200)
        self.send_header(*sys.argv[2].split(": "))
        self.end_headers()
        with Path(sys.argv[1]).open("rb") as file, suppress(ConnectionError):
            self.connection.sendfile(file)


if __name__ == "__main__":
    with HTTPServer(("127.0.0.1", 0), _Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        subprocess.run([*sys.argv[3:], f"http://127.0.0.1:{server.server_port}/api/v2/trace/ab"], check=True)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(usage.ru_utime + usage.ru_stime)
