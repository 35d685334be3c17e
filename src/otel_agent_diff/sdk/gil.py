"""Let a background thread release the GIL often, so that it adds little to the latency of the application's threads.

CPython lets a thread keep the GIL for a whole switch interval, 5 ms by default. A request of the application would
wait that long after each of its I/O calls.
"""

import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import perf_counter, process_time, sleep, thread_time

TIME_SLICE_SECONDS = 0.000_25
# A CPU-bound application keeps the GIL for a switch interval after each release, which would starve the worker.
MAX_WAIT_SECONDS = 1.0

# A waiting thread must wake up and take the GIL within this time. If it is too late, its switch interval restarts.
_SLEEP_SECONDS = 0.000_2
_CONTENDED_WAIT_SECONDS = 0.002
_MIN_WAKEUP_CPU_SECONDS = 0.000_002


class GilReleaser:
    """Releases the GIL to a waiting thread after each time slice, until the backlog has waited `MAX_WAIT_SECONDS`.

    While `is_awaited` is set, as during a flush, the first contended release is the last one.
    """

    def __init__(self, ignored_thread_id: int | None = None) -> None:
        """Do not release the GIL for the thread `ignored_thread_id`, which must outlive this object's use."""
        self._get_ignored_cpu_seconds: Callable[[], float] = lambda: 0
        # Under gevent, the id is that of a greenlet. The C library would dereference it as a thread.
        if ignored_thread_id and ignored_thread_id in sys._current_frames() and hasattr(time, "pthread_getcpuclockid"):
            with suppress(OSError):  # Some sandboxes have no clock for another thread.
                clock_id = time.pthread_getcpuclockid(ignored_thread_id)
                time.clock_gettime(clock_id)
                self._get_ignored_cpu_seconds = partial(time.clock_gettime, clock_id)
        self.is_awaited = False
        self._own_cpu_seconds = self._other_cpu_seconds = 0.0
        self.start_backlog()

    def start_backlog(self) -> None:
        """Start the first time slice after the thread was idle."""
        self._slice_start_time = perf_counter()
        self._waited_seconds = 0.0

    def release_if_due(self) -> None:
        """Let other threads run if the time slice has ended."""
        now = perf_counter()
        if now - self._slice_start_time < TIME_SLICE_SECONDS or self._waited_seconds >= MAX_WAIT_SECONDS:
            return
        self._slice_start_time = now
        if self._may_have_waiting_thread():
            sleep(_SLEEP_SECONDS)
            self._slice_start_time = perf_counter()
            wait_seconds = self._slice_start_time - now
            is_last_release = self.is_awaited and wait_seconds > _CONTENDED_WAIT_SECONDS
            self._waited_seconds += MAX_WAIT_SECONDS if is_last_release else wait_seconds

    def _may_have_waiting_thread(self) -> bool:
        """Return whether another thread used CPU time since the last call, as it does when it starts to wait."""
        previous_own_seconds, previous_other_seconds = self._own_cpu_seconds, self._other_cpu_seconds
        self._own_cpu_seconds = thread_time()
        self._other_cpu_seconds = process_time() - self._own_cpu_seconds - self._get_ignored_cpu_seconds()
        is_clock_too_coarse = self._own_cpu_seconds == previous_own_seconds
        return is_clock_too_coarse or self._other_cpu_seconds - previous_other_seconds > _MIN_WAKEUP_CPU_SECONDS
