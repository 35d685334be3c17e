"""An agent that uses only the SDK, and reads its OTLP endpoint from the environment.

With the argument `waits`, it keeps its root span open until it receives a signal.
"""

import os
import signal
import sys
import time
from importlib import import_module
from pathlib import Path

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

transport = "grpc" if os.environ["OTEL_EXPORTER_OTLP_PROTOCOL"] == "grpc" else "http"
exporter = import_module(f"opentelemetry.exporter.otlp.proto.{transport}.trace_exporter").OTLPSpanExporter()
provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(exporter))
tracer = provider.get_tracer("agent")

with tracer.start_as_current_span("agent", attributes={"gen_ai.operation.name": "invoke_agent"}):
    tool_attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "write_file"}
    if os.environ.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"):
        tool_attributes["gen_ai.tool.call.arguments"] = str({"path": str(Path("receipt.txt").absolute())})
    with tracer.start_as_current_span("tool", attributes=tool_attributes):
        Path("receipt.txt").write_text("refunded")
    if "waits" in sys.argv:
        signal.signal(signal.SIGINT, lambda *_: sys.exit(7))
        print("waiting", flush=True)
        for _ in range(300):  # A signal that arrives just before a sleep does not interrupt it.
            time.sleep(0.1)
