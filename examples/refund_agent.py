"""A Pydantic AI agent with a scripted model, so that it runs offline.

python examples/refund_agent.py before
python examples/refund_agent.py after --with-tax
otel-agent-diff before after
"""

import argparse
import uuid

from opentelemetry.sdk.trace import TracerProvider
from pydantic_ai import Agent, InstrumentationSettings
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import FunctionModel

from otel_agent_diff import FileCardExporter, RunCardProcessor


def generate_scripted_response(messages, _info):
    """Look up the order, refund its total, and notify the customer."""
    tool_results = {
        part.tool_name: part.content
        for message in messages
        for part in message.parts
        if isinstance(part, ToolReturnPart)
    }
    if "get_order" not in tool_results:
        reply = ToolCallPart("get_order", {"order_id": "ord-1"})
    elif "issue_refund" not in tool_results:
        reply = ToolCallPart("issue_refund", {"order_id": "ord-1", "amount": tool_results["get_order"]["total"]})
    elif "send_email" not in tool_results:
        reply = ToolCallPart("send_email", {"refund_id": tool_results["issue_refund"]["refund_id"]})
    else:
        reply = TextPart("Your refund is on its way.")
    return ModelResponse([reply])


def make_agent(with_tax=False):
    def get_order(order_id: str):
        return {"id": order_id, "total": 59.88 if with_tax else 49.9}

    def issue_refund(order_id: str, amount: float):
        return {"refund_id": str(uuid.uuid4()), "status": "queued"}

    def send_email(refund_id: str):
        return "sent"

    return Agent(FunctionModel(generate_scripted_response), name="support", tools=[get_order, issue_refund, send_email])


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("output_directory", help="the directory for the card")
    parser.add_argument("--with-tax", action="store_true", help="the change: get_order's total now includes tax")
    options = parser.parse_args()

    provider = TracerProvider()
    provider.add_span_processor(RunCardProcessor(FileCardExporter(options.output_directory), content="tools"))
    Agent.instrument_all(InstrumentationSettings(tracer_provider=provider))
    print(make_agent(options.with_tax).run_sync("Please refund ord-1.").output)


if __name__ == "__main__":
    main()
