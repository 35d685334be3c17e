"""When the processor finalizes a run, and how it handles overload and failures."""

import asyncio
import gc
import logging
import random
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import pytest
from opentelemetry import context, trace
from opentelemetry.instrumentation.utils import is_instrumentation_enabled
from polling import TIMEOUT_SECONDS, wait_until
from trace_builder import START_SECONDS, build_trace, encode_attributes, format_timestamp, make_call, make_uuid

from otel_agent_diff import FileCardExporter, RunCardProcessor, diff
from otel_agent_diff.card.serialization import encode_card, has_valid_seal, seal_card
from otel_agent_diff.ingest.completeness import CompletenessIssue
from otel_agent_diff.ingest.trace import Trace
from otel_agent_diff.sdk import export_worker, processor, run_tracker
from otel_agent_diff.sources.loader import load_cards
from otel_agent_diff.values.keys import resolve_hasher

FIXTURES = sorted((Path(__file__).parents[1] / "fixtures").glob("*.jsonl"))


def get_tool_names(card):
    return [step.name for step in card.tools]


def remove_ids(cards):
    """Clear the fields of `cards` that depend on the ids that the SDK generates."""
    return [msgspec.structs.replace(seal_card(card), run_id="", span_id=None, seal=None) for card in cards]


def remove_attribute(span, key):
    span["attributes"] = [attribute for attribute in span["attributes"] if attribute["key"] != key]


def find_traces_in_memory():
    gc.collect()
    return [instance for instance in gc.get_objects() if type(instance) is Trace]


def assert_single_complete_card(cards, expected_tool_names):
    (card,) = cards
    assert get_tool_names(card) == expected_tool_names
    assert card.unfinished == []


@pytest.mark.parametrize("content", ["none", "all"])
@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: path.stem)
def test_card_equals_file_card_for_recorded_trace(make_app, tmp_path, path, content):
    spans_path = tmp_path / "spans.jsonl"
    spans_path.write_bytes(b"".join(line for line in path.read_bytes().splitlines(True) if b"resourceSpans" in line))
    app = make_app(content=content)
    app.replay_trace(spans_path.read_bytes())
    assert remove_ids(app.flush_cards()) == remove_ids(load_cards([spans_path], content, resolve_hasher(keyed=True)))


def test_card_equals_file_card_when_spans_lack_content(make_app, monkeypatch):
    monkeypatch.setenv("OTEL_AGENT_DIFF_KEY", "none")
    app, rng = make_app(), random.Random(0)
    expected_cards = []
    for seed in range(60):
        create_call = make_call(
            "create",
            {"at": format_timestamp(START_SECONDS)},
            {"id": make_uuid(seed)},
            delay_seconds=rng.choice([0, 100]),
        )
        calls = [
            create_call,
            make_call("use", {"id": make_uuid(seed)}, error=rng.choice([None, "it broke"])),
            make_call("ask", turns=(create_call,)),
        ]
        recording = build_trace(*rng.choices(calls, k=4), seed=seed)
        missing_key = rng.choice([None, "gen_ai.tool.call.arguments", "gen_ai.output.messages", "gen_ai.tool.call.id"])
        for span in recording.spans:
            remove_attribute(span, missing_key)
        app.replay_trace(recording.encode_otlp())
        expected_cards.append(recording.build_card("none"))
    assert remove_ids(app.flush_cards()) == remove_ids(expected_cards)


@pytest.mark.parametrize(("conversation_id", "expected_card_count"), [(None, 2), ("conversation", 2), ("other", 4)])
def test_orphan_tool_call_joins_same_run_as_in_file(app, tmp_path, monkeypatch, conversation_id, expected_card_count):
    """Without a `conversation_id`, the call id is the correlation key."""
    recordings = [
        build_trace(make_call("get_order"), make_call(f"delete_{index}"), seed=index, start=START_SECONDS + index)
        for index in range(2)
    ]
    for index, recording in enumerate(recordings):
        agent_span, orphan_span = recording.spans[0], recording.spans[4]
        orphan_span |= {"traceId": f"{index + 1:032x}", "parentSpanId": ""}
        if conversation_id:
            remove_attribute(orphan_span, "gen_ai.tool.call.id")
            orphan_span["attributes"] += encode_attributes({"gen_ai.conversation.id": conversation_id})
            agent_span["attributes"] += encode_attributes({"gen_ai.conversation.id": "conversation"})
    (path := tmp_path / "runs.jsonl").write_bytes(b"".join(recording.encode_otlp() for recording in recordings))
    existing_traces = find_traces_in_memory()
    app.replay_trace(path.read_bytes())
    cards = sorted(app.flush_cards(), key=lambda card: card.started)
    assert set(find_traces_in_memory()) <= set(existing_traces)
    assert remove_ids(cards) == remove_ids(load_cards([path], "none", resolve_hasher(keyed=True)))
    assert len(cards) == expected_card_count
    # An open span fits in a buffer of one only if no earlier record is still counted.
    monkeypatch.setattr(run_tracker, "MAX_BUFFERED_RECORDS", 1)
    with app.start_tool_span("last"):
        assert len(app.flush_cards()) == expected_card_count


def test_orphan_tool_call_waits_for_open_agent_of_its_conversation(app):
    def delete_account():
        with app.start_tool_span("delete_account") as span:
            span.set_attribute("gen_ai.conversation.id", "c-1")

    with app.start_agent_span() as agent_span, ThreadPoolExecutor() as pool:
        agent_span.set_attribute("gen_ai.conversation.id", "c-1")
        app.call_tool("get_order")
        pool.submit(delete_account).result()
        assert app.flush_cards() == []
    assert_single_complete_card(app.flush_cards(), ["get_order", "delete_account"])


def test_open_run_buffers_no_content(app):
    with app.start_agent_span() as agent_span:
        app.call_tool("login", {"user": "secret-argument"}, "secret-result")
        app.call_model([{"role": "user", "parts": [{"type": "text", "content": "secret-question"}]}], [])
        app.flush_cards()
        trace_id = trace.format_trace_id(agent_span.context.trace_id)
        (buffered_trace,) = (candidate for candidate in find_traces_in_memory() if candidate.trace_id == trace_id)
        assert "secret-" not in repr(buffered_trace)
        assert len(buffered_trace.steps) == 2
    assert b"secret-" not in encode_card(*app.flush_cards())


def test_processor_exports_card_without_force_flush(app):
    with app.start_agent_span():
        app.call_tool("refund")
    wait_until(lambda: app.exported_cards, description="a card is exported")
    assert has_valid_seal(app.exported_cards[0])


def test_trace_without_agent_steps_has_no_card(app):
    with app.tracer.start_as_current_span("GET /"):
        app.tracer.start_span("SELECT").end()
    assert app.shut_down_and_get_cards() == []


def test_run_waits_for_child_that_ends_after_root(app):
    with app.start_agent_span():
        child_span = app.tracer.start_span("child", attributes={"gen_ai.operation.name": "execute_tool"})
    assert app.flush_cards() == []
    child_span.end()
    assert_single_complete_card(app.flush_cards(), ["child"])


def test_step_that_starts_after_export_is_unfinished(app):
    with app.start_agent_span():
        agent_context = context.get_current()
    app.flush_cards()
    app.call_tool("late", context=agent_context)
    assert [card.unfinished for card in app.flush_cards()] == [[], [CompletenessIssue.MISSING_START.value]]


def test_rootless_loop_is_one_run_while_call_is_unanswered(app):
    messages = []
    for index in range(3):
        request = {"type": "tool_call", "id": f"call-{index}", "name": f"tool_{index}", "arguments": "{}"}
        app.call_model(messages, [request])
        assert app.flush_cards() == []
        result = {"type": "tool_call_response", "id": f"call-{index}", "response": "ok"}
        messages += [{"role": "assistant", "parts": [request]}, {"role": "tool", "parts": [result]}]
    app.call_model(messages, [{"type": "text", "content": "Done."}])
    assert_single_complete_card(app.flush_cards(), ["tool_0", "tool_1", "tool_2"])


def test_unanswered_call_is_unfinished_at_shutdown(app):
    app.call_model([], [{"type": "tool_call", "id": "1", "name": "refund", "arguments": "{}"}])
    assert [card.unfinished for card in app.shut_down_and_get_cards()] == [[CompletenessIssue.UNANSWERED_CALL.value]]


def test_idle_timeout_marks_both_parts_of_run_incomplete(make_app):
    app = make_app(idle_timeout=0.5)
    with app.start_agent_span():
        app.call_tool("first")
        wait_until(lambda: app.exported_cards, description="the idle run is exported")
        app.call_tool("second")
    cards = app.flush_cards()
    assert [get_tool_names(card) for card in cards] == [["first"], ["second"]]
    assert [diff(card, card).verdict for card in cards] == ["incomplete", "incomplete"]


def test_running_call_is_on_unfinished_card_at_shutdown(app):
    with app.start_agent_span(), app.start_tool_span("deploy"):
        (card,) = app.shut_down_and_get_cards()
    assert get_tool_names(card) == ["deploy"]
    assert card.tools[0].ok is None
    assert card.unfinished[0] == CompletenessIssue.SHUTDOWN.value


def test_concurrent_asyncio_tasks_have_separate_cards(app):
    async def run_agent(index):
        with app.start_agent_span():
            for step in range(3):
                await asyncio.sleep(0)
                app.call_tool(f"tool_{index}_{step}")

    async def run_all_agents():
        await asyncio.gather(*map(run_agent, range(20)))

    asyncio.run(run_all_agents())
    expected = sorted([f"tool_{index}_{step}" for step in range(3)] for index in range(20))
    assert sorted(map(get_tool_names, app.flush_cards())) == expected


def test_burst_of_10000_runs_from_32_threads_drops_and_leaks_nothing(make_app):
    class CountingExporter:
        complete_count = 0

        def export(self, card):
            self.complete_count += len(card.tools) == 2 and not (card.unfinished or card.dropped)

    def run_agent(index):
        with app.start_agent_span():
            app.call_tool("get_order", {"id": index % 100})
            app.call_tool("refund", {"id": index % 100})

    app = make_app(exporter := CountingExporter())
    object_counts = []
    for run_count in (100, 10_000):  # The first burst fills the digest cache, which is not a leak.
        with ThreadPoolExecutor(32) as pool:
            list(pool.map(run_agent, range(run_count)))
        assert app.provider.force_flush(120_000)
        gc.collect()
        object_counts.append(len(gc.get_objects()))
    assert exporter.complete_count == 10_100
    assert app.processor.dropped_spans == 0
    assert object_counts[1] - object_counts[0] < 1_000


def test_hooks_do_not_wait_when_worker_is_blocked(app, monkeypatch):
    """With the worker stopped, spans fill the queue and are then dropped, and the application continues."""
    blocked_event, release_event = threading.Event(), threading.Event()

    def block_worker(_tracker, **_options):
        blocked_event.set()
        assert release_event.wait(TIMEOUT_SECONDS)

    with monkeypatch.context() as patch:
        patch.setattr(run_tracker.RunTracker, "finalize_due_runs", block_worker)
        patch.setattr(processor, "MAX_QUEUE_SIZE", 11)
        assert blocked_event.wait(TIMEOUT_SECONDS)
        patch.setattr(time, "sleep", lambda _: pytest.fail("a span processor must not sleep"))
        with app.start_agent_span():
            for _ in range(8):
                app.call_tool("poll")
    release_event.set()
    (card,) = app.flush_cards()
    assert len(card.tools) == 5
    assert card.dropped == 4  # Three tool spans and the agent span.


def test_dropped_spans_are_counted_and_logged_once(app, monkeypatch, caplog):
    with app.start_agent_span():
        app.call_tool("kept")
        with monkeypatch.context() as patch:
            patch.setattr(processor, "MAX_QUEUE_SIZE", 0)
            app.call_tool("dropped")
            app.call_tool("dropped")
    (card,) = app.flush_cards()
    assert get_tool_names(card) == ["kept"]
    assert card.dropped == 2
    assert app.processor.dropped_spans == 2
    assert diff(card, card).verdict == "incomplete"
    assert len(caplog.records) == 1


def test_span_started_on_full_queue_is_released_and_counted(app, monkeypatch):
    with app.start_agent_span(), monkeypatch.context() as patch:
        patch.setattr(processor, "MAX_QUEUE_SIZE", 0)
        span_reference = weakref.ref(app.tracer.start_span("never ended"))
    assert span_reference() is None
    assert [card.dropped for card in app.shut_down_and_get_cards()] == [1]


def test_run_above_buffer_limit_is_unfinished(app, monkeypatch):
    monkeypatch.setattr(run_tracker, "MAX_BUFFERED_RECORDS", 10)
    with app.start_agent_span():
        for _ in range(12):
            app.call_tool("poll")
        cards = app.flush_cards()
    assert cards[0].unfinished[0] == CompletenessIssue.MEMORY_LIMIT.value


@pytest.mark.parametrize("error", [RuntimeError, SystemExit])
def test_exporter_error_drops_only_its_card_and_fails_flush(make_app, caplog, error):
    class FailingExporter:
        def export(self, card):
            if get_tool_names(card) == ["bad"]:
                raise error

    app = make_app(FailingExporter())
    app.call_tool("bad")
    app.call_tool("bad")
    assert app.provider.force_flush() is False
    app.call_tool("good")
    assert app.provider.force_flush() is True
    assert app.processor.dropped_cards == 2
    assert [record.levelno for record in caplog.records] == [logging.WARNING]


def test_blocked_exporter_has_bounded_queue_and_does_not_block_shutdown(make_app, monkeypatch):
    class BlockedExporter:
        def export(self, card):
            release_event.wait()

    monkeypatch.setattr(export_worker, "MAX_QUEUED_CARD_BYTES", 5_000)
    monkeypatch.setattr(processor, "EXPORT_STALL_TIMEOUT_SECONDS", 0.05)
    release_event = threading.Event()
    app = make_app(BlockedExporter())
    for _ in range(50):
        app.call_tool("refund")
    assert app.processor.force_flush(50) is False
    wait_until(lambda: app.processor.dropped_cards, description="a card is dropped")
    app.provider.shutdown()
    assert app.processor.dropped_cards == 50
    release_event.set()


def test_unwritable_directory_does_not_raise_in_application(make_app, tmp_path):
    (tmp_path / "file").touch()
    app = make_app(FileCardExporter(tmp_path / "file" / "cards"))
    app.call_tool("refund")
    assert app.provider.force_flush() is False
    assert app.processor.dropped_cards == 1


def test_exporter_is_not_traced(make_app):
    class TracingExporter:
        def export(self, card):
            instrumentation_states.append(is_instrumentation_enabled())
            app.call_tool("evaluate")

    instrumentation_states = []
    app = make_app(TracingExporter())
    app.call_tool("refund")
    app.flush_cards()
    app.shut_down_and_get_cards()
    assert instrumentation_states == [False]


def test_services_that_share_trace_write_separate_cards(make_app, tmp_path):
    remote_parent = trace.SpanContext(7, 9, is_remote=True, trace_flags=trace.TraceFlags(1))
    for name in ("frontend", "backend"):
        app = make_app(FileCardExporter(tmp_path))
        with app.start_agent_span(context=trace.set_span_in_context(trace.NonRecordingSpan(remote_parent))):
            app.call_tool(name)
        app.flush_cards()
    assert sorted(map(get_tool_names, load_cards([tmp_path], "none", resolve_hasher(keyed=True)))) == [
        ["backend"],
        ["frontend"],
    ]


@pytest.mark.parametrize("options", [{"content": "everything"}, {"idle_timeout": 0}, {"exporter": "cards"}])
def test_constructor_rejects_invalid_argument(tmp_path, options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        RunCardProcessor(**{"exporter": FileCardExporter(tmp_path)} | options)
