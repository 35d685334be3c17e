"""A live run of a real framework produces the same card from every entry point."""

import asyncio
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from live import InstrumentedApp
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from otel_agent_diff import OTLPCardExporter, RunCardProcessor, diff, run, watch_files
from otel_agent_diff.card.serialization import encode_card, seal_card
from otel_agent_diff.sources.loader import load_cards
from otel_agent_diff.values.keys import resolve_hasher

EXAMPLE = Path(__file__).parents[2] / "examples" / "refund_agent.py"


def run_pydantic_ai(provider, monkeypatch):
    pydantic_ai = pytest.importorskip("pydantic_ai")
    agent = runpy.run_path(str(EXAMPLE))["make_agent"]()
    pydantic_ai.Agent.instrument_all(pydantic_ai.InstrumentationSettings(tracer_provider=provider))
    try:
        asyncio.run(agent.run("Please refund ord-1."))
    finally:
        pydantic_ai.Agent.instrument_all(False)


def run_langgraph(provider, monkeypatch):
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY")
    instrumentor = pytest.importorskip("opentelemetry.instrumentation.genai.langchain").LangChainInstrumentor()
    from langchain.agents import create_agent
    from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.tools import tool

    class ScriptedModel(GenericFakeChatModel):
        def bind_tools(self, tools, **_):
            return self

    script = [
        ("get_order", {"order_id": "ord-1"}),
        ("issue_refund", {"order_id": "ord-1", "amount": 49.9}),
        ("send_email", {"refund_id": "r-1"}),
    ]
    replies = [AIMessage("", tool_calls=[{"name": name, "args": args, "id": name}]) for name, args in script]

    def execute_tool(order_id: str = "", amount: float = 0, refund_id: str = ""):
        """Stand in for every tool."""
        return {"total": 49.9}

    instrumentor.instrument(tracer_provider=provider)
    try:
        model = ScriptedModel(messages=iter([*replies, AIMessage("Your refund is on its way.")]))
        agent = create_agent(model, [tool(name)(execute_tool) for name, _ in script], name="support")
        agent.invoke({"messages": [("user", "Please refund ord-1.")]})
    finally:
        instrumentor.uninstrument()


@pytest.mark.parametrize("run_framework", [run_pydantic_ai, run_langgraph])
def test_processor_trace_and_otlp_cards_are_equal(run_framework, otelcol, tmp_path, monkeypatch):
    span_collector, card_collector = otelcol(), otelcol()
    app = InstrumentedApp()
    app.provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(span_collector.grpc)))
    app.provider.add_span_processor(RunCardProcessor(OTLPCardExporter(card_collector.grpc, "grpc")))
    try:
        with run("refund", tracer_provider=app.provider), watch_files(tmp_path, tracer_provider=app.provider):
            run_framework(app.provider, monkeypatch)
            (tmp_path / "receipt.txt").write_text("refunded")
    finally:
        (card,) = app.shut_down_and_get_cards() or [None]
    (trace_card,), (otlp_card,) = (
        load_cards([collector.stop()], "none", resolve_hasher(keyed=True))
        for collector in (span_collector, card_collector)
    )
    assert [step.name for step in card.tools if step.arguments] == ["get_order", "issue_refund", "send_email"]
    assert card.case == "refund"
    assert [file.path for file in card.files] == ["receipt.txt"]
    assert card == seal_card(trace_card)
    assert card == otlp_card
    assert not any(content in encode_card(card) for content in (b"ord-1", b"Please", b"on its way"))


def test_refund_example_reports_tax_change_but_not_rerun(tmp_path):
    pytest.importorskip("pydantic_ai")
    for arguments in (["before"], ["rerun"], ["after", "--with-tax"]):
        subprocess.run([sys.executable, EXAMPLE, *arguments], cwd=tmp_path, check=True, capture_output=True)
    assert diff(tmp_path / "before", tmp_path / "rerun").differences == []
    result = diff(tmp_path / "before", tmp_path / "after")
    assert result.first.name == "get_order"
    assert [step.name for step in result.consequences] == ["issue_refund"]
