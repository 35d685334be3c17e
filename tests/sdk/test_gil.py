"""The worker thread lets the application's threads run, and is not starved by them."""

import itertools
import subprocess
import sys
import threading
import time

import pytest

from otel_agent_diff.sdk import gil, run_tracker


@pytest.fixture
def sleeps(monkeypatch):
    """Simulate a clock where a reading takes one time slice, a sleep 0.3 of the maximum wait, and others run."""
    durations, reading_counter = [], itertools.count()
    monkeypatch.setattr(gil, "sleep", lambda _: durations.append(0.3 * gil.MAX_WAIT_SECONDS))
    monkeypatch.setattr(
        gil, "perf_counter", lambda: next(reading_counter) * 1.01 * gil.TIME_SLICE_SECONDS + sum(durations)
    )
    monkeypatch.setattr(gil, "process_time", itertools.count(2, 2).__next__)
    monkeypatch.setattr(gil, "thread_time", itertools.count(1).__next__)
    return durations


@pytest.mark.parametrize(("cpu_step", "expected_count"), [(1, 0), (0, 3)], ids=["fine clock", "coarse clock"])
def test_gil_is_kept_only_if_clocks_show_that_no_other_thread_ran(sleeps, monkeypatch, cpu_step, expected_count):
    for name in ("process_time", "thread_time"):
        monkeypatch.setattr(gil, name, itertools.count(cpu_step, cpu_step).__next__)
    releaser = gil.GilReleaser()
    for _ in range(3):
        releaser.release_if_due()
    assert len(sleeps) == expected_count


def test_releases_stop_at_maximum_wait_and_resume_with_next_backlog(sleeps):
    releaser = gil.GilReleaser()
    for expected_count in (4, 8):
        releaser.start_backlog()
        for _ in range(100):
            releaser.release_if_due()
        assert len(sleeps) == expected_count


def test_awaited_backlog_has_one_contended_release(sleeps):
    releaser = gil.GilReleaser()
    releaser.is_awaited = True
    for _ in range(100):
        releaser.release_if_due()
    assert len(sleeps) == 1


def test_application_thread_runs_between_spans_of_one_backlog(app, monkeypatch):
    """With a switch interval that never ends, only the worker's own releases let another thread run."""
    tick_count, tick_counts_by_span, stop_event = 0, [], threading.Event()
    observe_span = run_tracker.observe_span

    def count_ticks():
        nonlocal tick_count
        while not stop_event.wait(0.000_1):
            tick_count += 1

    def observe_slowly(*arguments, **options):
        tick_counts_by_span.append(tick_count)
        end_time = time.perf_counter() + 2 * gil.TIME_SLICE_SECONDS
        while time.perf_counter() < end_time:
            pass
        return observe_span(*arguments, **options)

    monkeypatch.setattr(run_tracker, "observe_span", observe_slowly)
    for name in ("MAX_WAIT_SECONDS", "_CONTENDED_WAIT_SECONDS"):  # A loaded machine must not end the releases.
        monkeypatch.setattr(gil, name, 100)
    thread, switch_interval = threading.Thread(target=count_ticks), sys.getswitchinterval()
    thread.start()
    sys.setswitchinterval(100)
    try:
        with app.start_agent_span():
            for _ in range(200):
                app.call_tool("poll")
        (card,) = app.flush_cards()
    finally:
        sys.setswitchinterval(switch_interval)
        stop_event.set()
        thread.join()
    assert len(card.tools) == 200
    assert len(set(tick_counts_by_span)) > 5


def test_id_of_green_thread_does_not_crash_interpreter():
    script = "from otel_agent_diff.sdk.gil import GilReleaser; GilReleaser(ignored_thread_id=4096).release_if_due()"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
