"""The spans of the real MCP Python SDK join the call that they belong to."""

import asyncio
from contextlib import nullcontext

import pytest
from live import InstrumentedApp
from mcp import Client
from mcp.server.mcpserver import MCPServer

from otel_agent_diff import diff

USER = {"role": "user", "parts": [{"type": "text", "content": "Refund it."}]}


def refund(amount: int) -> str:
    if amount < 0:
        raise ValueError("amount must be positive")
    return "done"


@pytest.fixture
def record_run(monkeypatch):
    def record(tool_name="refund", *, framework_name=None, amount=5, has_server_span=True):
        """Return the card of a run that calls `tool_name`, inside a tool span if `framework_name` is given."""
        app = InstrumentedApp()
        # The SDK uses the global provider, which can be set only once in a process.
        monkeypatch.setattr("mcp.shared._otel._tracer", app.provider.get_tracer("mcp-python-sdk"))
        server = MCPServer("shop")
        server.tool(tool_name)(refund)
        if not has_server_span:
            server.middleware.clear()
        arguments = {"amount": amount}
        request = {"type": "tool_call", "id": "call_1", "name": framework_name or tool_name, "arguments": arguments}
        response = {"type": "tool_call_response", "id": "call_1", "response": "done"}

        async def run_agent():
            with app.start_agent_span():
                async with Client(server, mode="legacy") as client:  # Direct dispatch has no client span.
                    await client.list_tools()
                    app.call_model([USER], [request])
                    with app.start_tool_span(framework_name, arguments) if framework_name else nullcontext():
                        await client.call_tool(tool_name, arguments)
                history = [USER, {"role": "assistant", "parts": [request]}, {"role": "tool", "parts": [response]}]
                app.call_model(history, [{"type": "text", "content": "Done."}])

        asyncio.run(run_agent())
        (card,) = app.shut_down_and_get_cards()
        return card

    return record


@pytest.mark.parametrize("has_server_span", [False, True])
@pytest.mark.parametrize(
    ("tool_name", "framework_name"),
    [
        ("refund", None),
        ("orders/refund", None),
        ("refund", "refund"),
        ("refund", "mcp__shop__refund"),
        ("refund", "shop/refund"),
        ("refund-order", "shop_refund_order"),
    ],
)
def test_call_is_one_step(record_run, tool_name, framework_name, has_server_span):
    baseline, same, changed = (
        record_run(tool_name, framework_name=framework_name, amount=amount, has_server_span=has_server_span)
        for amount in (5, 5, 500)
    )
    assert [step.name for step in baseline.tools] == [framework_name or tool_name]
    assert (diff(baseline, same).verdict, diff(baseline, changed).verdict) == ("pass", "fail")


@pytest.mark.parametrize("framework_name", [None, "refund"])
def test_error_result_fails_call(record_run, framework_name):
    (step,) = record_run(framework_name=framework_name, amount=-1, has_server_span=False).tools
    assert (step.name, step.ok, step.ending) == ("refund", False, "refused")


def test_call_of_other_tool_is_nested_step_without_arguments(record_run):
    card = record_run(framework_name="settle_complaint")
    assert [step.name for step in card.tools] == ["settle_complaint", "refund"]
    assert diff(card, card).verdict == "incomplete"
