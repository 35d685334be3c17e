"""Track the session of this process, and the names of its `@replayable` functions.

Every `@replayable` function imports this module, so it imports only the standard library.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

if TYPE_CHECKING:
    from otel_agent_diff.replay.session import LiveExchange, Session

_lock = threading.RLock()
_open_sessions: list[Session] = []  # Not a context variable, which a new thread would not inherit.
# The exchange of the running `@replayable` function, and the session that was active when it started.
_cover: ContextVar[tuple[LiveExchange, Session | None] | None] = ContextVar("otel_agent_diff_cover", default=None)
_tool_names: WeakKeyDictionary[object, str] = WeakKeyDictionary()


@contextmanager
def activate_session(session: Session) -> Iterator[None]:
    """Make `session` the active one in every thread, and register the `@replayable` functions with it."""
    with _lock:
        session.register_replayable_tools(list(_tool_names.values()))
        _open_sessions.append(session)
    try:
        yield
    finally:
        with _lock:
            _open_sessions.remove(session)


def get_active_session() -> Session | None:
    """Return the latest open session.

    Inside a running `@replayable` function there is none, because the function's own event covers its requests.
    """
    return _get_latest_session() if _open_sessions and get_covering_exchange() is None else None


def _get_latest_session() -> Session | None:
    return next(reversed(_open_sessions), None)


@contextmanager
def cover_requests(exchange: LiveExchange) -> Iterator[None]:
    """Keep the requests of this context out of the session, because a replay serves the result of `exchange`."""
    token = _cover.set((exchange, _get_latest_session()))
    try:
        yield
    finally:
        with suppress(ValueError):  # The garbage collector closes an abandoned coroutine in another context.
            _cover.reset(token)


def get_covering_exchange() -> LiveExchange | None:
    """Return the exchange of the `@replayable` function that is running in this context, if any."""
    cover = _cover.get()
    # A task that the function started may outlive its session, and must not escape a later one.
    return cover[0] if cover and cover[1] is _get_latest_session() else None


def register_function(function: object, name: str) -> None:
    """Register the tool `name` with the open sessions, and with later ones for as long as `function` exists."""
    with _lock:
        _tool_names[function] = name
        for session in _open_sessions:
            session.register_replayable_tools([name])
