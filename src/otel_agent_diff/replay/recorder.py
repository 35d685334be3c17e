"""Collect the requests and responses of a live run, without their credentials."""

import threading
import time
from collections.abc import Callable, Iterable
from functools import partial
from operator import attrgetter

import msgspec

from otel_agent_diff.protocols.model import Request, Response
from otel_agent_diff.recordings.interning import RequestInterner
from otel_agent_diff.recordings.model import Event, Recording
from otel_agent_diff.recordings.redaction import redact_request, redact_response
from otel_agent_diff.replay.session import LiveExchange

_NO_RESPONSE = Response(status=0, is_aborted=True)


class _RecordedExchange(msgspec.Struct, frozen=True):
    request: Request
    on_finish: Callable[[Response], None]

    def finish(self, response: Response) -> None:
        self.on_finish(response)


class Recorder:
    """A `Session` that performs every request for real."""

    def __init__(self, case: str | None = None) -> None:
        self.bypassed_addresses: list[str] = []  # Model providers whose requests the recording lacks.
        self._case = case
        self._start_time = time.time()
        self._start_counter = time.perf_counter()
        self._lock = threading.RLock()
        self._interner = RequestInterner()
        self._events: list[Event] = []

    def handle_request(self, request: Request) -> LiveExchange:
        with self._lock:
            start_time = self._read_clock()
            self.add_event(request, _NO_RESPONSE, start_time, start_time)
            return _RecordedExchange(request, partial(self._finish_event, len(self._events) - 1, request))

    def try_handle_request(self, request: Request) -> LiveExchange:
        return self.handle_request(request)

    def register_replayable_tools(self, names: Iterable[str]) -> None:
        """Do nothing, because every tool runs while recording."""

    def report_bypass(self, address: str) -> None:
        with self._lock:
            if address not in self.bypassed_addresses:
                self.bypassed_addresses.append(address)

    def add_event(self, request: Request, response: Response, start_time: float, end_time: float) -> None:
        """Add an exchange that has finished. The times are seconds since the epoch."""
        request, response = redact_request(request), redact_response(request, response)
        with self._lock:
            recorded_request = self._interner.intern_request(request)
            self._events.append(
                Event(request=recorded_request, response=response, start_time=start_time, end_time=end_time)
            )

    def build_recording(self, exit_status: int | None = None) -> Recording:
        """Return the run so far. A request that has no response yet is recorded as aborted."""
        with self._lock:
            now = self._read_clock()
            events = [
                msgspec.structs.replace(event, end_time=now) if event.response is _NO_RESPONSE else event
                for event in sorted(self._events, key=attrgetter("start_time"))
            ]
        return Recording(events=events, start_time=round(self._start_time, 6), case=self._case, exit_status=exit_status)

    def _finish_event(self, index: int, request: Request, response: Response) -> None:
        end_time, event = self._read_clock(), self._events[index]
        response = redact_response(request, response)
        self._events[index] = msgspec.structs.replace(event, response=response, end_time=end_time)

    def _read_clock(self) -> float:
        """Return the seconds since the epoch. A change of the system clock must not reorder the events."""
        return round(self._start_time + time.perf_counter() - self._start_counter, 6)
