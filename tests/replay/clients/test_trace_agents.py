"""Replay the refund traces of several producers with a real Pydantic AI agent."""

import asyncio
import gc
import tarfile
import uuid
from datetime import UTC, datetime
from pathlib import Path

import pytest
from opentelemetry.sdk.trace import TracerProvider
from pydantic_ai import Agent, InstrumentationSettings

from otel_agent_diff import FileCardExporter, ReplayError, RunCardProcessor, diff, replayable, replaying
from otel_agent_diff.replay.trace_source import load_replay_source

PAYMENT_METHODS = [
    {"id": "7b0f6c1e-52d4-4a8e-9c33-0d2f6a9b1e44", "kind": "card"},
    {"id": "c91d2e77-3b60-4f15-8a02-5e7c4d1f9a68", "kind": "gift"},
]
MODELS = {
    "google-adk": "openai-chat:m",
    "langgraph-openinference": "openai-responses:m",
    "openai-loop-events": "anthropic:m",
    "pydantic-ai": "openai-chat:m",
    "vercel-ai": "google:m",
}


@pytest.fixture(autouse=True)
def unregister_tools():
    """Free the replayable tools of other tests, whose names stay registered for as long as they exist."""
    gc.collect()


def build_tools(total):
    def search_orders(customer_id: str):
        orders = [{"id": "ord-5512", "item": "kettle"}, {"id": "ord-5518", "item": "kettle"}]
        return {"orders": orders, "request_id": str(uuid.uuid4()), "as_of": datetime.now(UTC).isoformat()}

    def get_order(order_id: str, currency: str = "EUR"):
        return {"id": order_id, "category": "appliance", "total": total}

    def get_customer(customer_id: str):
        return {"name": "Zoë Müller", "email": "zoe@example.com", "payment_methods": PAYMENT_METHODS}

    def check_policy(category: str):
        return {"refundable": True, "window_days": 30}

    def issue_refund(order_id: str, amount: float, payment_method_id: str, idempotency_key: str):
        return {"refund_id": str(uuid.uuid4()), "status": "queued", "created_at": datetime.now(UTC).isoformat()}

    def schedule_pickup(order_id: str, at: str):
        return {"ok": True}

    def send_email(customer_id: str, refund_id: str):
        return {"ok": True}

    return [search_orders, get_order, get_customer, check_policy, issue_refund, schedule_pickup, send_email]


def run_agent(model, prompt, tools, output_directory=None):
    agent = Agent(model, name="support", instructions=prompt, tools=tools)
    tracer_provider = TracerProvider()
    if output_directory:
        tracer_provider.add_span_processor(RunCardProcessor(FileCardExporter(output_directory)))
        agent.instrument = InstrumentationSettings(tracer_provider=tracer_provider)
    try:
        asyncio.run(agent.run("My kettle leaks. I am customer c-1042. Please refund it."))
    finally:
        tracer_provider.shutdown()


def replay_drift(path, model, prompt, tools):
    with pytest.raises(ReplayError) as error, replaying(path, live_tools=True):
        run_agent(model, prompt, tools)
    drift = error.value.result.drift
    return drift.model_call, [(change.part, change.tool) for change in drift.changes]


def check_refund_trace(path, model, output_directory):
    prompt = load_replay_source(path).events[0].request.list_messages()[0].message["content"]
    calibrated_path = replaying(path, live_tools=True).calibrate(lambda: run_agent(model, prompt, build_tools(49.9)))
    assert calibrated_path == path.with_suffix(".calibrated.jsonl")
    with replaying(calibrated_path, live_tools=True):
        run_agent(model, prompt, build_tools(49.9), output_directory)
    assert diff(path, output_directory).verdict == "pass"
    assert replay_drift(path, model, prompt, build_tools(74.85)) == (3, [("tool_result", "get_order")])
    assert replay_drift(path, model, prompt + " Be brief.", build_tools(49.9)) == (1, [("prompt", None)])
    tools = list(map(replayable, build_tools(74.85)))
    with replaying(path) as replay:
        run_agent(model, prompt, tools)
    assert replay.result.served_count == 14


@pytest.mark.parametrize(("producer", "model"), MODELS.items())
def test_refund_trace_replays(provider, tmp_path, producer, model):
    name = f"{producer}/refund/base.jsonl"
    with tarfile.open(Path(__file__).parents[2] / "sample/traces.tar.xz") as archive:
        archive.extract(name, tmp_path, filter="data")
    check_refund_trace(tmp_path / name, model, tmp_path / "replayed")
    assert provider.request_count == 0
