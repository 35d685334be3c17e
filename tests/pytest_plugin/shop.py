"""The application under test: an agent that pays once. Importing a framework would be most of a session's time."""

import json
import os

from opentelemetry import trace


def pay(tool="pay", on_tool_call=lambda: None, include_content=True):
    start_span = trace.get_tracer("shop").start_as_current_span
    attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": tool}
    if include_content:
        arguments = json.dumps({"amount": int(os.environ.get("AMOUNT", "1"))})
        attributes |= {"gen_ai.tool.call.arguments": arguments, "gen_ai.tool.call.result": "ok"}
    with (
        start_span("invoke_agent", attributes={"gen_ai.operation.name": "invoke_agent"}),
        start_span(tool, attributes=attributes),
    ):
        on_tool_call()
