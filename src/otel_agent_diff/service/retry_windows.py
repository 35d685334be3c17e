"""Postpone the runs of a sender whose request was rejected, until it has had time to retry."""

from collections import deque
from collections.abc import Collection, Iterable
from typing import NamedTuple

from otel_agent_diff.service.config import TimingConfig


class _Request(NamedTuple):
    received_at: float
    sender: str
    trace_ids: Collection[str]


class _Window(NamedTuple):
    opened_at: float
    deadline: float


class SenderRetryWindows:
    """Tracks the traces that each sender has sent recently. A sender is a connection, written as HOST:PORT."""

    def __init__(self, timing: TimingConfig) -> None:
        self.deadlines_by_trace_id: dict[str, float] = {}
        self._timing = timing
        self._recent_requests: deque[_Request] = deque()
        self._windows: dict[str, _Window] = {}  # By sender or host.

    def record_request(self, sender: str, trace_ids: Collection[str], now: float) -> None:
        """Remember that `sender` sent `trace_ids`, and postpone them if it has a request to retry."""
        # The run of an older request is already finalized or postponed, or needs another request to end.
        while self._recent_requests and self._recent_requests[0].received_at < now - 2 * self._timing.quiet_seconds:
            self._recent_requests.popleft()
        self._recent_requests.append(_Request(now, sender, trace_ids))
        for key in (sender, _get_host(sender)):
            if window := self._windows.get(key):
                self._postpone_traces(trace_ids, window.deadline)

    def open_connection_window(self, sender: str, trace_ids: Iterable[str], now: float) -> None:
        """Postpone the `trace_ids` of an interrupted request, and the other recent traces of its connection."""
        self._postpone_traces(trace_ids, self._open_window(sender, now))

    def open_host_window(self, sender: str, now: float) -> None:
        """Postpone the recent traces of every connection from the host of `sender`, whose request was not read."""
        self._open_window(_get_host(sender), now)

    def remove_expired_windows(self, now: float) -> None:
        self._windows = {key: window for key, window in self._windows.items() if window.deadline > now}
        for trace_id in [key for key, deadline in self.deadlines_by_trace_id.items() if deadline <= now]:
            del self.deadlines_by_trace_id[trace_id]

    def _open_window(self, key: str, now: float) -> float:
        previous = self._windows.get(key)
        opened_at = previous.opened_at if previous and now < previous.deadline else now
        deadline = now + self._timing.get_retry_window(now - opened_at)
        self._windows[key] = _Window(opened_at, deadline)
        for request in self._recent_requests:
            if key in (request.sender, _get_host(request.sender)):
                self._postpone_traces(request.trace_ids, deadline)
        return deadline

    def _postpone_traces(self, trace_ids: Iterable[str], deadline: float) -> None:
        for trace_id in trace_ids:
            self.deadlines_by_trace_id[trace_id] = max(deadline, self.deadlines_by_trace_id.get(trace_id, 0))


def _get_host(sender: str) -> str:
    return sender.rpartition(":")[0]
