"""`run`, `watch_files` and `watch_state`: context managers that open a span around application code.

The application's exceptions propagate unchanged. Errors in telemetry are logged, not raised.
"""

__lazy_modules__ = [
    "otel_agent_diff.export.files",
    "otel_agent_diff.sdk.digest_key",
    "otel_agent_diff.sdk.probes",
    "otel_agent_diff.worktree.snapshot",
]

import functools
import inspect
import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import TracebackType
from typing import Any, cast

from opentelemetry import trace
from opentelemetry.trace import Span, TracerProvider

from otel_agent_diff import __version__
from otel_agent_diff.dialects.observe import CASE_NAME_ATTRIBUTE
from otel_agent_diff.dialects.probes import PROBE_NAME_ATTRIBUTE
from otel_agent_diff.dialects.worktree import FILES_OPENED_ATTRIBUTE, FILES_ROOT_ATTRIBUTE, encode_change_attributes
from otel_agent_diff.export.files import DEFAULT_DIRECTORY
from otel_agent_diff.sdk.digest_key import resolve_application_hasher
from otel_agent_diff.sdk.probes import read_probe_attributes
from otel_agent_diff.worktree.exclusions import get_excluded_directories
from otel_agent_diff.worktree.snapshot import WorktreeSnapshot

type _SpanManager = AbstractContextManager[Span]

_SNAPSHOT_ERROR_MESSAGE = "File changes are not recorded"
_logger = logging.getLogger("otel_agent_diff")
# The managers that the current thread or task has entered. Several may share one `SpanContextManager`.
_entered_managers: ContextVar[tuple[_SpanManager, ...]] = ContextVar("otel_agent_diff.entered", default=())


class SpanContextManager:
    """A reentrant context manager that also decorates functions, including coroutine functions."""

    def __init__(self, create_manager: Callable[[], _SpanManager]) -> None:
        self._create_manager = create_manager
        self._open_spans: dict[_SpanManager, Span] = {}

    def __enter__(self) -> None:
        manager = self._create_manager()
        self._open_spans[manager] = manager.__enter__()
        _entered_managers.set((*_entered_managers.get(), manager))

    def __exit__(
        self, error_type: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        entered_managers = _entered_managers.get()
        # A fixture or a generator may exit in a different context from the one that it entered in.
        manager = ([entered for entered in entered_managers if entered in self._open_spans] or [*self._open_spans])[-1]
        _entered_managers.set(tuple(entered for entered in entered_managers if entered is not manager))
        span = self._open_spans.pop(manager)
        is_clean_exit = isinstance(error, GeneratorExit) or (isinstance(error, SystemExit) and not error.code)
        if error is not None and not is_clean_exit:
            span.set_attribute("error.type", type(error).__qualname__)
            span.set_status(trace.StatusCode.ERROR)
        # `error` is withheld because `contextmanager` sets its traceback, which raises if it is a frozen dataclass.
        manager.__exit__(None, None, None)

    def __call__[Function: Callable[..., Any]](self, function: Function) -> Function:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"{function} is a generator, whose body runs after the call: use `with` inside it")

        def call_function(*args: Any, **kwargs: Any) -> Any:
            with SpanContextManager(self._create_manager):
                return function(*args, **kwargs)

        async def await_function(*args: Any, **kwargs: Any) -> Any:
            with SpanContextManager(self._create_manager):
                return await function(*args, **kwargs)

        wrapper = await_function if inspect.iscoroutinefunction(function) else call_function
        return cast(Function, functools.wraps(function)(wrapper))


def run(case: str, *, tracer_provider: TracerProvider | None = None) -> SpanContextManager:
    """Record the block as one run of `case`. This starts a new trace only if no span is current."""
    return SpanContextManager(lambda: _start_current_span("run", {CASE_NAME_ATTRIBUTE: case}, tracer_provider))


def watch_files(path: str | os.PathLike[str], *, tracer_provider: TracerProvider | None = None) -> SpanContextManager:
    """Record the files under `path` that the block adds, changes and deletes.

    The changes are attributes of a span, so they are exported with the trace. A run inside the block joins that trace.
    """
    return SpanContextManager(lambda: _record_file_changes(path, tracer_provider))


def watch_state(
    name: str, read: Callable[[], object], *, tracer_provider: TracerProvider | None = None
) -> SpanContextManager:
    """Call `read` when the block ends, and record its value as the probe `name`.

    The span holds only digests of the value. A run inside the block joins its trace. If `read` raises, the probe is
    recorded as missing.
    """
    return SpanContextManager(lambda: _record_state(name, read, tracer_provider))


@contextmanager
def _record_state(name: str, read: Callable[[], object], provider: TracerProvider | None) -> Iterator[Span]:
    start_ns = time.time_ns()
    with _start_current_span("watch_state", {PROBE_NAME_ATTRIBUTE: str(name)}, provider) as span:
        try:
            yield span
        finally:
            if span.is_recording():
                with _log_exceptions("A probe is not recorded"):
                    span.set_attributes(read_probe_attributes(name, read, start_ns))


@contextmanager
def _record_file_changes(path: str | os.PathLike[str], provider: TracerProvider | None) -> Iterator[Span]:
    root, root_text, snapshot = None, "", None
    with _log_exceptions(_SNAPSHOT_ERROR_MESSAGE):
        # Symlinks are not resolved, because tool calls will use the unresolved path.
        root = Path(os.path.abspath(path))  # noqa: PTH100
        root_text = bytes(root).decode(errors="backslashreplace")
    attributes = {FILES_ROOT_ATTRIBUTE: root_text}
    # If the list of changes is missing or truncated, the card reports the file changes as unknown.
    with _start_current_span("watch_files", attributes, provider) as span:
        if root and span.is_recording():
            # Spans are exported when they end, and a receiver needs the root before the tool calls.
            with _start_current_span("watch_files opened", {**attributes, FILES_OPENED_ATTRIBUTE: True}, provider):
                pass
            with _log_exceptions(_SNAPSHOT_ERROR_MESSAGE):
                hasher = resolve_application_hasher()  # Before the snapshot, because it may create the key file.
                default_directories = root / DEFAULT_DIRECTORY, Path(DEFAULT_DIRECTORY).absolute()
                snapshot = WorktreeSnapshot(root, [*default_directories, *get_excluded_directories()])
        try:
            yield span
        finally:
            if snapshot:
                with _log_exceptions(_SNAPSHOT_ERROR_MESSAGE):
                    changes = snapshot.find_changes(get_excluded_directories())
                    span.set_attributes(encode_change_attributes(changes, hasher))


@contextmanager
def _start_current_span(name: str, attributes: dict[str, Any], provider: TracerProvider | None) -> Iterator[Span]:
    span: Span = trace.INVALID_SPAN
    with ExitStack() as stack:
        # Some SDK versions propagate a span processor's exception from `start_span` and `end`.
        with _log_exceptions("A span could not be started"):
            span = trace.get_tracer("otel_agent_diff", __version__, provider).start_span(name, attributes=attributes)
            stack.enter_context(trace.use_span(span, record_exception=False, set_status_on_exception=False))
        try:
            yield span
        finally:
            with _log_exceptions("A span could not be ended"):
                span.end()


@contextmanager
def _log_exceptions(message: str) -> Iterator[None]:
    """Suppress an exception in the block, and log it as a warning that starts with `message`."""
    try:
        yield
    except Exception as error:
        _logger.warning("%s: %s", message, error)
