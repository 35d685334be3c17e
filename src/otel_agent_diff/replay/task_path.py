"""Name each task and thread by its position in the tree of their creation, such as "0.2".

The path does not depend on scheduling, so it tells identical concurrent requests apart.
"""

import asyncio
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from contextvars import Context, ContextVar, copy_context
from itertools import count
from typing import Any
from weakref import WeakKeyDictionary

from otel_agent_diff.replay.patching import wrap_attribute


class _TaskNode:
    def __init__(self, path: str = "") -> None:
        self.path = path
        self.root = _root  # A context may outlive its session, and then holds a node of an earlier tree.
        self._child_indexes = count()

    def create_child(self) -> "_TaskNode":
        return _TaskNode(f"{self.path}.{next(self._child_indexes)}".removeprefix("."))


_root: _TaskNode | None = None
_current_node: ContextVar[_TaskNode | None] = ContextVar("otel_agent_diff_task", default=None)
_node_by_thread: WeakKeyDictionary[threading.Thread, _TaskNode] = WeakKeyDictionary()


def get_task_path() -> str:
    """Return the path of the calling task, or "" if it was not created while tasks were tracked."""
    return _get_current_node().path


@contextmanager
def detach_tasks() -> Iterator[None]:
    """Keep the tasks that the block creates out of the caller's numbering. For work that a replay does not repeat."""
    token = _current_node.set(_TaskNode(get_task_path()))
    try:
        yield
    finally:
        with suppress(ValueError):  # The garbage collector closes an abandoned coroutine in another context.
            _current_node.reset(token)


def track_tasks(stack: ExitStack) -> None:
    """Number the asyncio tasks, threads and executor jobs that are created until `stack` is closed."""
    stack.callback(_set_root, None)
    _set_root(_TaskNode())
    wrap_attribute(stack, asyncio.BaseEventLoop, "create_task", _create_task)
    wrap_attribute(stack, ThreadPoolExecutor, "submit", _submit_job)
    wrap_attribute(stack, threading.Thread, "start", _start_thread)


def _set_root(node: _TaskNode | None) -> None:
    global _root
    _root = node


def _get_current_node() -> _TaskNode:
    for node in (_current_node.get(), _node_by_thread.get(threading.current_thread())):
        if node and node.root is _root:
            return node
    return _root or _TaskNode()


def _create_task(original: Callable[..., Any], *args: Any, context: Context | None = None, **kwargs: Any) -> Any:
    if context is None:
        context = copy_context()
    with suppress(RuntimeError):  # The task shares the running context, and so the caller's path.
        context.run(_current_node.set, _get_current_node().create_child())
    return original(*args, context=context, **kwargs)


def _submit_job(original: Callable[..., Any], executor: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    node = _get_current_node().create_child()

    def run_job() -> Any:
        # `asyncio.to_thread` runs the job in a copy of the caller's context, where the caller's path applies.
        token = _current_node.set(node)
        try:
            return function(*args, **kwargs)
        finally:
            _current_node.reset(token)

    with detach_tasks():  # Whether the executor starts a thread depends on timing.
        if type(executor).__name__ == "InterpreterPoolExecutor":  # It would have to pickle `run_job`.
            return original(executor, function, *args, **kwargs)
        return original(executor, run_job)


def _start_thread(original: Callable[..., Any], thread: threading.Thread) -> Any:
    _node_by_thread[thread] = _get_current_node().create_child()
    return original(thread)
