"""Run the worker processes of `map_in_workers`. No worker outlives this process, or reacts to Ctrl-C."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection

from otel_agent_diff.values.keys import get_process_key

_THREAD_EXIT_TIMEOUT_SECONDS = 0.05


def map_shares[Item, Result](function: Callable[[Item], Result], shares: Sequence[Sequence[Item]]) -> Iterator[Result]:
    """Yield the results for `shares` in order. This process computes the first share, and a worker each other one."""
    get_process_key()  # Each worker would otherwise generate its own.
    with ExitStack() as stack:
        receivers: dict[int, Connection] = {}
        with suppress(OSError):  # The process or descriptor limit is reached.
            for index in range(1, len(shares)) if _is_only_thread() else ():
                receivers[index] = _start_worker(function, shares[index], stack)
        for index, share in enumerate(shares):
            results: list[Result] | None = _receive_results(receivers[index]) if index in receivers else None
            yield from map(function, share) if results is None else results


def _is_only_thread() -> bool:
    """Return whether no other thread can hold a lock during a fork. That of a finished progress bar ends at once."""
    other_threads = [thread for thread in threading.enumerate() if thread is not threading.current_thread()]
    if len(other_threads) == 1:
        with suppress(RuntimeError):  # It was not started by `threading`.
            other_threads[0].join(_THREAD_EXIT_TIMEOUT_SECONDS)
    return threading.active_count() == 1


def _start_worker[Item](function: Callable[[Item], object], share: Sequence[Item], stack: ExitStack) -> Connection:
    """Start a worker that `stack` stops, and return the connection that receives its results."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    stack.enter_context(receiver)
    worker = multiprocessing.get_context("fork").Process(target=_run_worker, args=(function, share, sender))
    worker.daemon = True
    signal_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])  # It stays blocked in the worker.
    try:
        with sender:
            worker.start()
        stack.callback(worker.join)
        stack.callback(worker.kill)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, signal_mask)
    return receiver


def _receive_results[Result](receiver: Connection) -> list[Result] | None:
    """Return the results of a worker, or None if it ended without sending them."""
    try:
        results: list[Result] = receiver.recv()
    except (EOFError, OSError):
        return None
    return results


def _run_worker[Item](function: Callable[[Item], object], share: Sequence[Item], sender: Connection) -> None:
    try:
        threading.Thread(target=_exit_with_parent, daemon=True).start()
        sender.send(list(map(function, share)))
    finally:
        os._exit(0)  # This prints no error, and runs no exit handler of the parent.


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
    os._exit(0)
