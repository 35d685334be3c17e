"""Keep the cards of a process pool's worker, which the pool may terminate as soon as it has the worker's last result.

The worker exports its cards before it sends each result. A SIGTERM handler is no alternative: it would replace the
application's, and `Pool.terminate` would hang on a worker that is inside a C function.
"""

import os
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from types import CodeType

# The functions that send a task's result, by module and name.
_RESULT_SENDERS = {("multiprocessing.pool", "worker"), ("concurrent.futures.process", "_sendback_result")}
_WORKER_LOOPS = {("multiprocessing.pool", "worker"), ("concurrent.futures.process", "_process_worker")}
_UNRESERVED_TOOL_IDS = (4, 3)
# Prints its argument at the end of its input, unless the last line was empty.
_MONITOR_SCRIPT = 'while read -r line; do state=$line; done; [ -z "$state" ] || echo "$1" >&2'

_task_end_callbacks: list[tuple[int, Callable[[], None]]] = []  # With the id of the process that added each.


def is_pool_worker() -> bool:
    """Return whether this process is a worker of a `multiprocessing.Pool` or a `ProcessPoolExecutor`."""
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    while frame:
        name = frame.f_globals.get("__name__"), frame.f_code.co_name
        if name in _WORKER_LOOPS:
            return True
        if name == ("multiprocessing.process", "_bootstrap"):  # Older frames are those of the parent, before a fork.
            return False
        frame = frame.f_back
    return False


def add_task_end_callback(callback: Callable[[], None]) -> None:
    """Call `callback`, which must not raise, before this worker sends the result of each task.

    Raises:
        RuntimeError: No `sys.monitoring` tool id is free.
    """
    _monitor_result_queue()
    _task_end_callbacks.append((os.getpid(), callback))


@cache
def _monitor_result_queue() -> None:
    from multiprocessing.queues import SimpleQueue  # Only a worker needs it, and has already imported it.

    monitoring = sys.monitoring
    tool_id = next((tool_id for tool_id in _UNRESERVED_TOOL_IDS if monitoring.get_tool(tool_id) is None), None)
    if tool_id is None:
        raise RuntimeError(f"the sys.monitoring tool ids {_UNRESERVED_TOOL_IDS} are in use")
    # Pools have no hook for the end of a task. A local event slows no other function, and patches nothing.
    monitoring.use_tool_id(tool_id, "otel-agent-diff")
    monitoring.register_callback(tool_id, monitoring.events.PY_START, _handle_queue_put)
    monitoring.set_local_events(tool_id, SimpleQueue.put.__code__, monitoring.events.PY_START)


def _handle_queue_put(code: CodeType, instruction_offset: int) -> None:
    caller = sys._getframe(1).f_back
    if caller and (caller.f_globals.get("__name__"), caller.f_code.co_name) in _RESULT_SENDERS:
        for process_id, callback in _task_end_callbacks:
            if process_id == os.getpid():
                callback()


class TerminationMonitor:
    """Prints a warning on stderr if this process dies while it has unexported runs.

    A killed process cannot report anything, so a shell that reads a pipe from it does. Without one, nothing is printed.
    """

    def __init__(self) -> None:
        message = (
            f"otel-agent-diff: pool worker {os.getpid()} was terminated with unexported spans, so run cards may be "
            "missing. Wait for the result of every task, and end a run's spans before its task returns."
        )
        self._has_unexported_runs = False
        self._process: subprocess.Popen[bytes] | None = None
        with suppress(OSError):
            command = ["/bin/sh", "-c", _MONITOR_SCRIPT, "otel-agent-diff", message]
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, bufsize=0)

    def set_unexported_runs(self, has_unexported_runs: bool) -> None:
        if has_unexported_runs != self._has_unexported_runs and self._process and self._process.stdin:
            self._has_unexported_runs = has_unexported_runs
            with suppress(OSError, ValueError):  # The shell has exited.
                self._process.stdin.write(b"1\n" if has_unexported_runs else b"\n")

    def close(self) -> None:
        """End the shell without a warning."""
        if self._process:
            self._process.kill()
            self._process.communicate()
