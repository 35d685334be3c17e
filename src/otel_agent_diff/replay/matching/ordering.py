"""Decide when a response may be released, so that concurrent callers resume in their recorded order."""

import time
from itertools import pairwise

from otel_agent_diff.recordings.model import Event

ORDER_TIMEOUT_SECONDS = 2.0
# The interval between concurrent responses, in which the first caller handles its response.
_MIN_SPACING_SECONDS = 0.01
_MAX_SPACING_SECONDS = 0.05


class ReleaseOrder:
    """The events that are not yet released, in order of their recorded end time. The caller holds a lock."""

    def __init__(self, events: list[Event], start_time: float) -> None:
        self._events = events
        self._start_time = start_time
        self._indexes = sorted(range(len(events)), key=lambda index: events[index].end_time)
        self._positions = {index: position for position, index in enumerate(self._indexes)}
        self._is_concurrent = any(later.start_time < earlier.end_time for earlier, later in pairwise(events))
        self._next_position = 0
        self._released: set[int] = set()
        self._last_event: Event | None = None
        self._last_release_time = 0.0

    def find_predecessor(self, index: int) -> int | None:
        """Return the first event that must be released before the event `index`, if any."""
        return self._indexes[self._next_position] if self._next_position < self._positions[index] else None

    def get_delay(self, index: int) -> float:
        """Return the seconds to wait before the event `index` is released, once it has no predecessor."""
        event, last_event = self._events[index], self._last_event
        if last_event is None or event.start_time >= last_event.end_time:
            return 0.0
        spacing = min(max(event.end_time - last_event.end_time, _MIN_SPACING_SECONDS), _MAX_SPACING_SECONDS)
        return self._last_release_time + spacing - time.monotonic()

    def is_releasable(self, index: int) -> bool:
        return self.find_predecessor(index) is None and self.get_delay(index) <= 0

    def get_deadline(self, predecessor: int, arrival_time: float) -> float:
        """Return the monotonic time until which a request that arrived at `arrival_time` waits for `predecessor`.

        The timeout grows with the time for which the agent worked, in live tools, before it made that request.
        """
        idle_since = self._last_event.end_time if self._last_event and not self._is_concurrent else self._start_time
        recorded_gap = max(0.0, self._events[predecessor].start_time - idle_since)
        return max(arrival_time, self._last_release_time) + ORDER_TIMEOUT_SECONDS + 2 * recorded_gap

    def is_overlapping(self, predecessor: int, index: int) -> bool:
        """Return whether the recorded run requested the event `index` before it received `predecessor`."""
        return self._events[index].start_time < self._events[predecessor].end_time

    def release_event(self, index: int) -> None:
        self._last_event, self._last_release_time = self._events[index], time.monotonic()
        self._released.add(index)
        while self._next_position < len(self._indexes) and self._indexes[self._next_position] in self._released:
            self._next_position += 1
