"""Run the real Collector on loopback. Tests get it from the `otelcol` fixture.

    collector = otelcol()  # OTLP in at collector.grpc and collector.http, out to a file
    collector.stop()  # collector.output is now complete.

A custom configuration refers to those as ${env:GRPC}, ${env:HTTP} and ${env:OUTPUT}. Keyword arguments set
additional environment variables.
"""

import socket
import subprocess
import time
from contextlib import ExitStack

from collector.build import BINARY

FILE_EXPORT_CONFIG = """
receivers:
  otlp:
    protocols:
      grpc: {endpoint: "${env:GRPC}"}
      http: {endpoint: "${env:HTTP}"}
exporters:
  file: {path: "${env:OUTPUT}"}
service:
  pipelines:
    traces: {receivers: [otlp], exporters: [file]}
    logs: {receivers: [otlp], exporters: [file]}
"""

_TIMEOUT_SECONDS = 60


def find_free_addresses(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{listener.getsockname()[1]}" for listener in sockets]


class CollectorProcess:
    def __init__(self, directory, config=FILE_EXPORT_CONFIG, **variables):
        grpc, http = find_free_addresses(2)
        self.output = directory / "output.jsonl"
        variables = {"GRPC": grpc, "HTTP": http, "OUTPUT": self.output} | variables
        self.grpc, self.http = f"http://{variables['GRPC']}", f"http://{variables['HTTP']}"
        self._log_path = directory / "otelcol.log"
        (directory / "config.yaml").write_text(config)
        (directory / "telemetry.yaml").write_text("service: {telemetry: {metrics: {level: none}, logs: {level: info}}}")
        with self._log_path.open("wb") as log:
            self.process = subprocess.Popen(
                [BINARY, "--config=file:config.yaml", "--config=file:telemetry.yaml"],
                cwd=directory,
                env={name: str(value) for name, value in variables.items()},
                stdout=log,
                stderr=log,
            )
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while "Everything is ready" not in self._log_path.read_text():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise RuntimeError(f"the Collector did not start:\n{self._log_path.read_text()}")
            time.sleep(0.01)

    def get_endpoint(self, protocol):
        return self.grpc if protocol == "grpc" else self.http

    def stop(self):
        """Drain the pipelines, and return the path of the output."""
        self.process.terminate()
        try:
            self.process.wait(_TIMEOUT_SECONDS)
        finally:
            self.process.kill()
        return self.output
