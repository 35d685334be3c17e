"""Export cards on a dedicated thread, so that a blocked exporter delays nothing else, and count dropped data."""

import logging
import threading
from queue import SimpleQueue

import msgspec
from opentelemetry import context

from otel_agent_diff.card.model import RunCard
from otel_agent_diff.export import CardExporter

MAX_QUEUED_CARD_BYTES = 64 * 2**20

_logger = logging.getLogger("otel_agent_diff")


class DropCounter:
    """Thread-safe counts of dropped spans and cards."""

    def __init__(self) -> None:
        self.span_count = 0
        self.card_count = 0
        self._logged_messages: set[str] = set()
        self._lock = threading.Lock()

    def record_drop(
        self, message: str, error: BaseException | None = None, *, span_count: int = 0, card_count: int = 0
    ) -> None:
        """Add to the counts, and log `message` with `error` unless the same `message` was already logged."""
        with self._lock:
            self.span_count += span_count
            self.card_count += card_count
            is_first_occurrence = message not in self._logged_messages
            self._logged_messages.add(message)
        if is_first_occurrence:
            _logger.warning("%s. Further drops with this cause are counted but not logged.", message, exc_info=error)


class ExportWorker:
    """A thread that passes queued cards to `exporter`, in order."""

    def __init__(self, exporter: CardExporter, drop_counter: DropCounter) -> None:
        self._exporter = exporter
        self._drop_counter = drop_counter
        # Cards are queued as JSON, which takes a fraction of the memory of the objects.
        self._queue: SimpleQueue[bytes | threading.Event | None] = SimpleQueue()
        # Each counter has a single writer thread, so none needs a lock.
        self._enqueued_bytes = self._processed_bytes = 0
        self.enqueued_count = self.processed_count = 0
        self.thread = threading.Thread(target=self._export_cards, name="otel-agent-diff export", daemon=True)
        self.thread.start()

    def enqueue_card(self, encoded_card: bytes) -> None:
        """Queue the JSON `encoded_card` for export, or drop it if the queue exceeds `MAX_QUEUED_CARD_BYTES`."""
        if self._enqueued_bytes - self._processed_bytes > MAX_QUEUED_CARD_BYTES:
            self._drop_counter.record_drop(
                f"A run card was dropped because the export queue exceeds {MAX_QUEUED_CARD_BYTES >> 20} MiB",
                card_count=1,
            )
            return
        self._enqueued_bytes += len(encoded_card)
        self.enqueued_count += 1
        self._queue.put(encoded_card)

    def signal_when_exported(self, event: threading.Event) -> None:
        """Set `event` after the cards queued so far have been processed."""
        self._queue.put(event)

    def close(self) -> None:
        """End the thread after the cards queued so far have been processed. Does not wait."""
        self._queue.put(None)

    def _export_cards(self) -> None:
        context.attach(context.set_value(context._SUPPRESS_INSTRUMENTATION_KEY, True))
        while (item := self._queue.get()) is not None:
            if isinstance(item, threading.Event):
                item.set()
                continue
            try:
                self._exporter.export(msgspec.json.decode(item, type=RunCard))
            except BaseException as error:  # Even SystemExit must not end this thread.
                self._drop_counter.record_drop("The exporter failed to export a run card", error, card_count=1)
            self._processed_bytes += len(item)
            self.processed_count += 1
