"""`run`, and the context manager that it shares with `watch_files`."""

import asyncio
import contextvars
from contextlib import nullcontext
from dataclasses import dataclass

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from otel_agent_diff.sdk.context import run, watch_files


@pytest.fixture
def provider():
    return TracerProvider(shutdown_on_exit=False)


@pytest.fixture
def get_spans(provider):
    exporter = InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    return exporter.get_finished_spans


def emit_span(provider, name="step"):
    provider.get_tracer("test").start_span(name).end()


def test_run_creates_one_trace_per_block(provider, get_spans):
    for case in ("a", "b"):
        with run(case, tracer_provider=provider):
            emit_span(provider)
            emit_span(provider)
    trace_ids = [span.context.trace_id for span in get_spans()]
    assert trace_ids == [trace_ids[0]] * 3 + [trace_ids[3]] * 3
    assert trace_ids[0] != trace_ids[3]
    assert [span.attributes["test.case.name"] for span in get_spans() if not span.parent] == ["a", "b"]


def test_run_uses_current_span_as_parent(provider, get_spans):
    with provider.get_tracer("test").start_as_current_span("request") as request, run("a", tracer_provider=provider):
        pass
    assert get_spans()[0].parent == request.get_span_context()


@pytest.mark.parametrize("error", [ValueError("secret"), asyncio.CancelledError("secret"), SystemExit("secret")])
def test_exception_propagates_and_fails_span_without_message(provider, get_spans, error):
    with pytest.raises(type(error)) as exception_info, run("a", tracer_provider=provider):
        raise error
    (span,) = get_spans()
    assert exception_info.value is error
    assert not span.status.is_ok
    assert span.attributes["error.type"] == type(error).__name__
    assert "secret" not in span.to_json()


@pytest.mark.parametrize("create_manager", [run, watch_files])
@pytest.mark.parametrize("as_decorator", [False, True])
def test_frozen_exception_propagates_unchanged(provider, get_spans, tmp_path, create_manager, as_decorator):
    @dataclass(frozen=True)
    class DeclinedError(Exception):
        code: int

    def charge_card():
        raise DeclinedError(7)

    manager = create_manager(str(tmp_path), tracer_provider=provider)
    with pytest.raises(DeclinedError), nullcontext() if as_decorator else manager:
        manager(charge_card)() if as_decorator else charge_card()
    assert get_spans()[-1].attributes["error.type"].endswith("DeclinedError")


def test_tasks_that_share_manager_end_their_own_spans(provider, get_spans):
    manager = run("a", tracer_provider=provider)

    async def run_task(yield_count):
        with manager:
            span = trace.get_current_span()
            for _ in range(yield_count):
                await asyncio.sleep(0)
            was_recording = span.is_recording()
        return was_recording, span.is_recording(), trace.get_current_span()

    async def run_both_tasks():
        return await asyncio.gather(run_task(1), run_task(3))

    assert asyncio.run(run_both_tasks()) == [(True, False, trace.INVALID_SPAN)] * 2


def test_manager_exits_in_different_context(provider, get_spans):
    manager = run("a", tracer_provider=provider)
    contextvars.Context().run(manager.__enter__)
    manager.__exit__(None, None, None)
    assert [span.name for span in get_spans()] == ["run"]


def test_zero_exit_status_does_not_fail_span(provider, get_spans):
    with pytest.raises(SystemExit), run("a", tracer_provider=provider):
        raise SystemExit(0)
    assert get_spans()[0].status.is_ok


def test_decorator_creates_one_run_per_call(provider, get_spans):
    manager = run("a", tracer_provider=provider)

    @manager
    async def run_agent(number):
        await asyncio.sleep(0)
        emit_span(provider)
        return number

    async def run_both_tasks():
        return await asyncio.gather(run_agent(1), run_agent(2))

    assert asyncio.run(run_both_tasks()) == [1, 2]
    manager(emit_span)(provider)
    roots = [span.context for span in get_spans() if span.name == "run"]
    assert [span.parent for span in get_spans() if span.name == "step"] == roots
    assert len({root.trace_id for root in roots}) == 3


def test_decorator_rejects_generator():
    with pytest.raises(TypeError, match="use `with` inside it"):
        run("a")(lambda: (yield))


@pytest.mark.parametrize("hook", ["on_start", "on_end"])
@pytest.mark.parametrize("block_raises", [False, True])
def test_processor_error_does_not_reach_application(provider, hook, block_raises):
    provider.add_span_processor(type("FailingProcessor", (SpanProcessor,), {hook: lambda *_, **__: 1 / 0})())
    with pytest.raises(KeyError) if block_raises else nullcontext(), run("a", tracer_provider=provider):
        if block_raises:
            raise KeyError
    assert trace.get_current_span() is trace.INVALID_SPAN
