"""A coding agent that reports "patched" although the file is unchanged. It runs offline, without a model.

    python examples/coding_agent.py before cards/before
    python examples/coding_agent.py after cards/after
    otel-agent-diff cards/before cards/after

The calls, their results and the reply are the same in both runs. Only the file changes differ.
"""

import json
import sys
import tempfile
from pathlib import Path

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

from otel_agent_diff import FileCardExporter, RunCardProcessor, run, watch_files

tracer = trace.get_tracer("coding-agent")


def read_file(path):
    return Path(path).read_text()


def apply_patch(path, old, new):
    Path(path).write_text(read_file(path).replace(old, new))
    return "patched"


def apply_patch_with_bug(path, old, new):
    text = read_file(path)
    text.replace(old, new)  # The regression: the result is discarded.
    Path(path).write_text(text)
    return "patched"


def call_tool(name, tool, **arguments):
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": name,
        "gen_ai.tool.call.arguments": json.dumps(arguments),
    }
    with tracer.start_as_current_span(f"execute_tool {name}", attributes=attributes) as span:
        span.set_attribute("gen_ai.tool.call.result", tool(**arguments))


def run_agent(path, patch):
    attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "coder"}
    with tracer.start_as_current_span("invoke_agent coder", attributes=attributes):
        call_tool("read_file", read_file, path=path)
        call_tool("patch_file", patch, path=path, old="a - b", new="a + b")
        return "I patched calc.py."


def main(version, output_directory):
    provider = TracerProvider()
    provider.add_span_processor(RunCardProcessor(FileCardExporter(output_directory)))
    trace.set_tracer_provider(provider)
    with tempfile.TemporaryDirectory() as project:
        source = Path(project, "calc.py")
        source.write_text("def add(a, b):\n    return a - b\n")
        with run("fix-add"), watch_files(project):
            print(run_agent(str(source), {"before": apply_patch, "after": apply_patch_with_bug}[version]))


if __name__ == "__main__":
    if len(sys.argv) != 3 or sys.argv[1] not in ("before", "after"):
        sys.exit("usage: coding_agent.py before|after CARDS_DIR")
    main(*sys.argv[1:])
