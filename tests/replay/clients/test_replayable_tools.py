"""`@replayable` in real frameworks. The annotations are strings, which frameworks must resolve through the wrapper."""

from __future__ import annotations

import asyncio
import datetime
import functools
import uuid
from typing import Annotated

import agents
import pydantic
import pydantic_ai
import pytest
from google.genai import types as genai_types
from langchain.tools import InjectedToolCallId, ToolRuntime
from langchain.tools import tool as create_langchain_tool
from langchain_core.runnables import RunnableConfig
from mcp.server.mcpserver import Context, MCPServer
from replay.harness import ticket_agents, ticket_tools

from otel_agent_diff import recording, replayable, replaying
from otel_agent_diff.recordings.files import read_recording
from otel_agent_diff.replay.engine import ReplayEngine
from otel_agent_diff.replay.tools.function_signatures import FunctionSignature


class Order(pydantic.BaseModel):
    order_id: uuid.UUID
    created_at: datetime.datetime


def issue_refund(order: Order, amount: Annotated[float, pydantic.Field(gt=0)] = 1.0) -> Order:
    """Refund an order.

    Args:
        order: The order to refund.
        amount: The amount in dollars.
    """


async def refund_in_pydantic_ai(context: pydantic_ai.RunContext[object], order: Order) -> Order:
    """Refund an order."""


async def refund_in_agents_sdk(context: agents.RunContextWrapper[object], order: Order) -> Order:
    """Refund an order."""


async def refund_in_langchain(
    order: Order, runtime: ToolRuntime, config: RunnableConfig, call_id: Annotated[str, InjectedToolCallId]
) -> Order:
    """Refund an order."""


async def refund_in_mcp(order: Order, context: Context | None = None) -> Order:
    """Refund an order."""


def describe_mcp_tool(function):
    server = MCPServer("refunds")
    server.tool()(function)
    return asyncio.run(server.list_tools())


def describe_gemini_tool(function):
    return genai_types.FunctionDeclaration.from_callable_with_api_option(callable=function, use_json_schema=True)


def describe_agents_sdk_tool(function):
    tool = agents.function_tool(function)
    return tool.name, tool.description, tool.params_json_schema


@pytest.mark.usefixtures("provider")
@pytest.mark.parametrize(
    ("describe_tool", "function_with_context"),
    [
        (lambda function: pydantic_ai.Tool(function).tool_def, refund_in_pydantic_ai),
        (describe_agents_sdk_tool, refund_in_agents_sdk),
        (lambda function: create_langchain_tool(function).tool_call_schema.model_json_schema(), refund_in_langchain),
        (describe_gemini_tool, None),
        (describe_mcp_tool, refund_in_mcp),
    ],
    ids=["pydantic-ai", "agents-sdk", "langchain", "google-genai", "mcp"],
)
def test_schema_is_identical_and_context_is_not_matched(describe_tool, function_with_context):
    assert describe_tool(replayable(issue_refund)) == describe_tool(issue_refund)
    if function := function_with_context:
        assert describe_tool(replayable(function)) == describe_tool(function)
        arguments = dict.fromkeys(function.__annotations__.keys() - {"return"}, 1)
        assert FunctionSignature(function, frozenset()).select_arguments((), arguments) == {"order": 1}


@pytest.mark.usefixtures("provider")
def test_framework_sends_the_same_text_for_a_model(tmp_path):
    """LangChain sends `str(result)`, which differs between a model and a dict."""

    @create_langchain_tool
    @replayable
    def create_order(title: str, config: RunnableConfig) -> Order:
        """Create an order."""
        return Order(order_id=uuid.uuid4(), created_at="2031-03-02T10:00:00Z")

    call = {"type": "tool_call", "id": "1", "name": "create_order", "args": {"title": "kettle"}}
    with recording(tmp_path / "run.jsonl"):
        expected = create_order.invoke(call, {"metadata": {"attempt": 1}}).content
    with replaying(tmp_path / "run.jsonl"):
        assert create_order.invoke(call, {"metadata": {"attempt": 2}}).content == expected


@pytest.mark.filterwarnings("ignore:Model .* is deprecated")
@pytest.mark.parametrize(
    ("agent", "is_streamed"), [(agent, index % 2 == 0) for index, agent in enumerate(ticket_agents.AGENTS)]
)
def test_replay_is_byte_identical_without_side_effects(provider, tmp_path, monkeypatch, agent, is_streamed):
    served_bodies = set()

    def collect_response(engine, original, request):
        if response := original(engine, request):
            served_bodies.add(response.body)
        return response

    for name in ("handle_request", "try_handle_request"):
        monkeypatch.setattr(ReplayEngine, name, functools.partialmethod(collect_response, getattr(ReplayEngine, name)))
    run_agent = functools.partial(ticket_agents.AGENTS[agent], is_streamed, list(map(replayable, ticket_tools.TOOLS)))
    with recording(tmp_path / "run.jsonl"):
        expected = asyncio.run(run_agent())
    ticket_tools.reset_state()
    with replaying(tmp_path / "run.jsonl"):
        assert asyncio.run(run_agent()) == expected
    assert (ticket_tools.side_effects, provider.request_count) == ([], 4)
    events = read_recording(tmp_path / "run.jsonl").events
    assert len(events) == 8
    assert served_bodies == {event.response.body for event in events}
