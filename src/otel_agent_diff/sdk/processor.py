"""The span processor. Its hooks only append to a queue; a worker thread builds the cards."""

import logging
import multiprocessing.util
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, get_args

from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor
from opentelemetry.trace import get_current_span

from otel_agent_diff.card.builder import create_digester
from otel_agent_diff.card.model import ContentLevel
from otel_agent_diff.dialects.kept_attributes import parse_attribute_names
from otel_agent_diff.errors import InputError
from otel_agent_diff.export import CardExporter
from otel_agent_diff.sdk.digest_key import resolve_application_hasher
from otel_agent_diff.sdk.export_worker import DropCounter, ExportWorker
from otel_agent_diff.sdk.gil import GilReleaser
from otel_agent_diff.sdk.pool_worker import TerminationMonitor, add_task_end_callback, is_pool_worker
from otel_agent_diff.sdk.run_tracker import RunTracker
from otel_agent_diff.telemetry import LogRecord
from otel_agent_diff.values.yielding import gil_release_hook

# Span starts, span ends and log records. Above the limit only ids are queued, so that each card counts its drops.
# Busy application threads can starve the worker of the GIL, so the queue must be able to hold an entire burst.
MAX_QUEUE_SIZE = 100_000
EXPORT_STALL_TIMEOUT_SECONDS = 5

_BATCH_SIZE = 512
_POLL_INTERVAL_SECONDS = 0.1
_SHUTDOWN_TIMEOUT_SECONDS = 30

_logger = logging.getLogger("otel_agent_diff")


class RunCardProcessor(SpanProcessor):
    """Passes one card for each agent run to `exporter`.

    `content` selects what cards keep besides digests: `"tools"` keeps arguments and results, and `"all"` adds the
    model's text. A run with no span activity for `idle_timeout` seconds is exported as unfinished.
    `attributes` names span or resource attributes that cards keep in clear, besides the default ones.
    """

    def __init__(
        self,
        exporter: CardExporter,
        *,
        content: ContentLevel = "none",
        idle_timeout: float = 900,
        attributes: Iterable[str] = (),
    ) -> None:
        if content not in get_args(ContentLevel):
            raise ValueError(f"content must be one of {', '.join(get_args(ContentLevel))}, not {content!r}")
        if not idle_timeout > 0:
            raise ValueError(f"idle_timeout must be a positive number of seconds, not {idle_timeout!r}")
        if not callable(getattr(exporter, "export", None)):
            raise TypeError(f"exporter must have an export(card) method, as FileCardExporter({exporter!r}) does")
        try:
            self._attributes = parse_attribute_names(attributes, "attributes")
        except InputError as error:
            raise ValueError(f"{error.problem.removesuffix('.')}; {error.hint}") from None
        self._exporter = exporter
        self._content = content
        self._idle_timeout = idle_timeout
        self._hasher = resolve_application_hasher()
        self._is_shut_down = False
        self._inherited_span_id: int | None = None
        self._termination_monitor: TerminationMonitor | None = None
        self._start_workers()
        weak_restart = weakref.WeakMethod(self._restart_after_fork)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=lambda: (restart := weak_restart()) and restart())

    def _restart_after_fork(self) -> None:
        # The span that is current now ends in the parent, so its children are the roots of this process.
        self._inherited_span_id = get_current_span().get_span_context().span_id
        self._termination_monitor = None
        self._start_workers()

    def _start_workers(self) -> None:
        """Start both threads with empty state. Also runs in a forked child, which must not export its parent's runs."""
        if self._is_shut_down:
            return
        self._drop_counter = DropCounter()
        self._dropped_cards_at_flush = 0
        self._first_span_lock = threading.Lock()  # Acquired once, and never released.
        self._has_started_span = False
        self._task_flush_event: threading.Event | None = None
        self._queue: deque[tuple[Callable[..., None], *tuple[Any, ...]]] = deque()
        self._wake_event = threading.Event()
        self._export_worker = ExportWorker(self._exporter, self._drop_counter)
        self._export_thread_id = self._export_worker.thread.ident
        self._gil_releaser = GilReleaser(ignored_thread_id=self._export_thread_id)
        self._tracker = RunTracker(
            create_digester(self._content, self._hasher),
            self._idle_timeout,
            self._export_worker.enqueue_card,
            self._drop_counter,
            self._attributes,
        )
        self._tracker_thread = threading.Thread(target=self._run_tracker_loop, name="otel-agent-diff", daemon=True)
        self._tracker_thread.start()

    @property
    def dropped_spans(self) -> int:
        """The number of dropped spans and log records. Each is also counted on the card of its run."""
        return self._drop_counter.span_count

    @property
    def dropped_cards(self) -> int:
        """The number of cards that could not be built or exported."""
        return self._drop_counter.card_count

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        if self._is_accepting():
            queued_span = span if len(self._queue) < MAX_QUEUE_SIZE else None
            parent = span.parent if span.parent and span.parent.span_id != self._inherited_span_id else None
            self._queue.append((self._tracker.start_span, span.context, parent, queued_span))
            if not self._has_started_span:
                self._prepare_child_process()
            if self._termination_monitor:
                self._termination_monitor.set_unexported_runs(True)

    def on_end(self, span: ReadableSpan) -> None:
        if self._is_accepting() and (context := span.context):
            queued_span = span if len(self._queue) < MAX_QUEUE_SIZE else None
            self._queue.append((self._tracker.end_span, context.trace_id, context.span_id, queued_span))

    def add_log(self, trace_id: int, record: LogRecord | None) -> None:
        """Queue `record` for the run of `trace_id`. A `record` of None counts as dropped."""
        if self._is_accepting():
            self._queue.append((self._tracker.add_log, trace_id, record if len(self._queue) < MAX_QUEUE_SIZE else None))

    def force_flush(self, timeout_millis: float = 30_000) -> bool:
        """Export every run that has ended.

        Return False if that takes longer than `timeout_millis`, or if a card was dropped since the last call.
        """
        if self._is_shut_down:
            is_flushed = not self._export_worker.thread.is_alive()
        else:
            exported_event = threading.Event()
            self._queue.append((self._flush_runs, exported_event))
            self._wake_worker()
            is_flushed = exported_event.wait(min(timeout_millis / 1000, threading.TIMEOUT_MAX))
        previous_count, self._dropped_cards_at_flush = self._dropped_cards_at_flush, self._drop_counter.card_count
        return is_flushed and previous_count == self._dropped_cards_at_flush

    def shutdown(self) -> None:
        """Export open runs as unfinished, and wait for the exporter while it makes progress."""
        if self._is_shut_down:
            return
        self._is_shut_down = True
        self._wake_worker()
        worker = self._export_worker
        if threading.current_thread() in (self._tracker_thread, worker.thread):
            return
        deadline = time.monotonic() + _SHUTDOWN_TIMEOUT_SECONDS
        self._tracker_thread.join(_SHUTDOWN_TIMEOUT_SECONDS)
        previous_count = -1
        while worker.thread.is_alive() and previous_count < worker.processed_count and time.monotonic() < deadline:
            previous_count = worker.processed_count
            worker.thread.join(EXPORT_STALL_TIMEOUT_SECONDS)
        if pending_count := worker.enqueued_count - worker.processed_count:
            self._drop_counter.record_drop(
                f"{pending_count} run cards were still queued for export at shutdown", card_count=pending_count
            )
        if self._termination_monitor:
            self._termination_monitor.close()

    def _prepare_child_process(self) -> None:
        """Arrange for the cards of a `multiprocessing` child to be exported before it ends.

        This waits for the first span, because a spawned child imports the main module before it is known as a child.
        """
        if getattr(multiprocessing.current_process(), "_inheriting", False):  # That import is in progress.
            return
        self._has_started_span = True
        if not multiprocessing.parent_process() or not self._first_span_lock.acquire(blocking=False):
            return
        try:
            # A forked child skips the atexit handler through which the provider would shut this processor down.
            multiprocessing.util.Finalize(None, self.shutdown, exitpriority=0)
            if is_pool_worker():
                self._termination_monitor = TerminationMonitor()
                add_task_end_callback(self._export_task_runs)
        except Exception as error:
            _logger.warning("Run cards may be lost unless each task of this worker calls force_flush: %s", error)

    def _export_task_runs(self) -> None:
        """Export the runs of the pool task that just returned, and wait while the exporter makes progress."""
        if self._is_shut_down:
            return
        is_stalled = self._task_flush_event is not None and not self._task_flush_event.is_set()
        exported_event = threading.Event()
        self._queue.append((self._flush_task_runs, exported_event))
        self._wake_worker()
        if is_stalled:  # A stalled exporter delays one task, not each of them.
            return
        self._task_flush_event = exported_event
        deadline, previous_progress = time.monotonic() + _SHUTDOWN_TIMEOUT_SECONDS, self._get_progress()
        while not exported_event.wait(EXPORT_STALL_TIMEOUT_SECONDS):
            if previous_progress == (previous_progress := self._get_progress()) or time.monotonic() > deadline:
                self._drop_counter.record_drop(
                    f"The exporter is stalled or slow ({EXPORT_STALL_TIMEOUT_SECONDS} seconds without a card, or "
                    f"{_SHUTDOWN_TIMEOUT_SECONDS} in total); queued cards are lost if the pool terminates this worker"
                )
                return
        if self._termination_monitor:
            self._termination_monitor.set_unexported_runs(self._tracker.has_open_traces)

    def _wake_worker(self) -> None:
        """Have the queue drained now, for a caller that waits."""
        self._gil_releaser.is_awaited = True
        self._wake_event.set()

    def _get_progress(self) -> tuple[int, int]:
        return len(self._queue), self._export_worker.processed_count

    def _is_accepting(self) -> bool:
        """Return False after shutdown, and on the export thread, whose spans would produce cards recursively."""
        return not self._is_shut_down and threading.get_ident() != self._export_thread_id

    def _run_tracker_loop(self) -> None:
        gil_release_hook.set(self._gil_releaser.release_if_due)
        while not self._is_shut_down:
            self._wake_event.wait(_POLL_INTERVAL_SECONDS)
            self._wake_event.clear()
            self._drain_queue()
            self._gil_releaser.is_awaited = self._wake_event.is_set() or self._is_shut_down
        self._drain_queue()
        self._tracker.finalize_all_runs()
        self._export_worker.close()

    def _drain_queue(self) -> None:
        queue, tracker = self._queue, self._tracker
        self._gil_releaser.start_backlog()
        while True:
            tracker.now = time.monotonic()
            for _ in range(min(len(queue), _BATCH_SIZE)):
                function, *arguments = queue.popleft()
                try:
                    function(*arguments)
                except Exception as error:
                    self._drop_counter.record_drop("A span could not be processed", error, span_count=1)
            tracker.finalize_due_runs()
            if not queue:
                return

    def _flush_runs(self, exported_event: threading.Event) -> None:
        self._tracker.finalize_due_runs(linger_seconds=0)
        self._export_worker.signal_when_exported(exported_event)

    def _flush_task_runs(self, exported_event: threading.Event) -> None:
        self._tracker.finalize_ended_runs()
        self._export_worker.signal_when_exported(exported_event)
