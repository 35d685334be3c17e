"""Define `@replayable`. Applications import this in production, so the rest is imported only inside a session."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any, overload

from otel_agent_diff.environment import get_replay_url
from otel_agent_diff.errors import InputError
from otel_agent_diff.replay.active_session import get_active_session, get_covering_exchange, register_function

if TYPE_CHECKING:
    from otel_agent_diff.replay.remote_session import RemoteSession
    from otel_agent_diff.replay.session import Session
    from otel_agent_diff.replay.tools.function_calls import ReplayableFunction


@overload
def replayable[F: Callable[..., Any]](
    function: F, /, *, name: str | None = None, ignore: Collection[str] = ()
) -> F: ...
@overload
def replayable[F: Callable[..., Any]](*, name: str | None = None, ignore: Collection[str] = ()) -> Callable[[F], F]: ...
def replayable(function: Any = None, /, *, name: str | None = None, ignore: Collection[str] = ()) -> Any:
    """Record the calls of `function`, and serve them in a replay without running it. Otherwise only call it.

    Apply it below a framework's own decorator. `name` is the tool's name, if the model knows it by another one.
    `ignore` names parameters that are not matched, such as a connection; `self` and framework contexts never are.
    """
    if function is None:
        return functools.partial(replayable, name=name, ignore=ignore)
    if isinstance(function, (staticmethod, classmethod)):
        return type(function)(replayable(function.__func__, name=name, ignore=ignore))
    ignored_names = frozenset([ignore] if isinstance(ignore, str) else ignore)
    _check_function(function, name)
    tool_name = name or function.__name__

    @functools.cache
    def load_function() -> ReplayableFunction:
        from otel_agent_diff.replay.tools.function_calls import ReplayableFunction

        return ReplayableFunction(function, name, ignored_names)

    def call_function(*args: Any, **kwargs: Any) -> Any:
        session = _find_session()
        return function(*args, **kwargs) if session is None else load_function().call(session, args, kwargs)

    async def await_function(*args: Any, **kwargs: Any) -> Any:
        session = _find_session()
        return await (
            function(*args, **kwargs) if session is None else load_function().call_async(session, args, kwargs)
        )

    wrapper = functools.wraps(function)(await_function if inspect.iscoroutinefunction(function) else call_function)
    register_function(wrapper, tool_name)
    if remote_session := _find_remote_session():
        remote_session.register_replayable_tools([tool_name])
    return wrapper


def _check_function(function: Any, name: str | None) -> None:
    if not callable(function) or isinstance(function, type) or not (name or hasattr(function, "__name__")):
        raise InputError(
            f"@replayable needs a function, but got a {type(function).__name__}.",
            "apply it directly to the function, below the framework's decorator, and pass a name as name=",
        )
    label = name or function.__name__
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise InputError(f"@replayable cannot record {label}, which is a generator.", "return a list instead")


def _find_session() -> Session | RemoteSession | None:
    if get_covering_exchange() is not None:
        return None
    session = get_active_session()
    return _find_remote_session() if session is None else session


def _find_remote_session() -> RemoteSession | None:
    if not (url := get_replay_url()):
        return None
    from otel_agent_diff.replay.remote_session import RemoteSession

    return RemoteSession(url)
