"""A refund agent on CrewAI or LangChain, traced by OpenInference, with a scripted model.

python refund_agents.py FRAMEWORK OUTPUT_DIRECTORY AMOUNT...

Runs the agent once for each AMOUNT that the model refunds. The cards of run N are written to OUTPUT_DIRECTORY/N.
"""

import json
import os
import sys
import threading
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from opentelemetry.sdk.trace import TracerProvider

from otel_agent_diff import FileCardExporter, RunCardProcessor

# The frameworks read these when they are imported. They disable telemetry, hosted tracing and update checks.
os.environ |= {
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_TRACKING": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "ANONYMIZED_TELEMETRY": "false",
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "no_proxy": "127.0.0.1",
}

USER_MESSAGE = "Please refund ord-1."
FINAL_ANSWER = "Your refund is on its way."


def get_order(order_id: str) -> str:
    """Return the order with the given id."""
    return json.dumps({"order_id": order_id, "total": 49.9})


def issue_refund(order_id: str, amount: float) -> str:
    """Refund an amount of an order."""
    return json.dumps({"status": "refunded", "amount": amount})


def build_tool_calls(amount):
    """Return the calls that the model requests, one per turn, with new call ids."""
    calls = [("get_order", {"order_id": "ord-1"}), ("issue_refund", {"order_id": "ord-1", "amount": amount})]
    return [{"id": f"call_{uuid.uuid4().hex}", "name": name, "args": arguments} for name, arguments in calls]


@contextmanager
def serve_chat_completions(tool_calls):
    """Serve OpenAI's chat completions API on loopback, and yield its base URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            result_count = sum(message["role"] == "tool" for message in request["messages"])
            message, finish_reason = {"role": "assistant", "content": FINAL_ANSWER}, "stop"
            if result_count < len(tool_calls):
                call = tool_calls[result_count]
                function = {"name": call["name"], "arguments": json.dumps(call["args"])}
                message |= {
                    "content": None,
                    "tool_calls": [{"id": call["id"], "type": "function", "function": function}],
                }
                finish_reason = "tool_calls"
            response = {
                "id": f"chatcmpl-{uuid.uuid4().hex}",
                "object": "chat.completion",
                "created": 0,
                "model": request["model"],
                "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
                "usage": {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110},
            }
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(response).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()


def instrument_crewai(provider):
    from openinference.instrumentation.crewai import CrewAIInstrumentor
    from openinference.instrumentation.openai import OpenAIInstrumentor

    CrewAIInstrumentor().instrument(tracer_provider=provider)
    OpenAIInstrumentor().instrument(tracer_provider=provider)


def run_crewai_agent(tool_calls):
    from crewai import LLM, Agent, Crew, Task
    from crewai.tools import tool

    with serve_chat_completions(tool_calls) as base_url:
        agent = Agent(
            role="support",
            goal="Resolve refund requests.",
            backstory="You work for a shop.",
            tools=[tool(function.__name__)(function) for function in (get_order, issue_refund)],
            llm=LLM(model="openai/gpt-4o-mini", base_url=base_url, api_key="unused"),
        )
        task = Task(description=USER_MESSAGE, expected_output="A confirmation.", agent=agent)
        return Crew(agents=[agent], tasks=[task], tracing=False).kickoff().raw


def instrument_langchain(provider):
    from openinference.instrumentation.langchain import LangChainInstrumentor

    LangChainInstrumentor().instrument(tracer_provider=provider)


def run_langchain_agent(tool_calls):
    from langchain.agents import create_agent
    from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage

    class ScriptedModel(GenericFakeChatModel):
        def bind_tools(self, tools, **_options):
            return self

    responses = [*(AIMessage("", tool_calls=[call]) for call in tool_calls), AIMessage(FINAL_ANSWER)]
    agent = create_agent(ScriptedModel(messages=iter(responses)), [get_order, issue_refund], name="support")
    return agent.invoke({"messages": [("user", USER_MESSAGE)]})["messages"][-1].content


FRAMEWORKS = {
    "crewai": (instrument_crewai, run_crewai_agent),
    "langchain": (instrument_langchain, run_langchain_agent),
}


def main(framework, output_directory, *amounts):
    instrument_framework, run_agent = FRAMEWORKS[framework]
    card_directory = Path(output_directory, "pending")
    provider = TracerProvider()
    provider.add_span_processor(RunCardProcessor(FileCardExporter(card_directory), content="tools"))
    instrument_framework(provider)
    for run_index, amount in enumerate(amounts):
        assert run_agent(build_tool_calls(float(amount))) == FINAL_ANSWER
        assert provider.force_flush()
        card_directory.rename(Path(output_directory, str(run_index)))


if __name__ == "__main__":
    main(*sys.argv[1:])
