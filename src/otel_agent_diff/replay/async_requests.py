"""Pass a request to a session from asynchronous code."""

from typing import TYPE_CHECKING

import anyio.to_thread

from otel_agent_diff.protocols.model import Request, Response
from otel_agent_diff.replay.session import LiveExchange, Session
from otel_agent_diff.replay.task_path import detach_tasks

if TYPE_CHECKING:
    from otel_agent_diff.replay.remote_session import RemoteSession


async def handle_request_async(session: "Session | RemoteSession", request: Request) -> Response | LiveExchange:
    """Return the result of `session.handle_request`, without blocking the event loop while it waits."""
    if (outcome := session.try_handle_request(request)) is not None:
        return outcome
    with detach_tasks():
        # A shared thread pool could fill up with requests that wait for one that is still queued.
        return await anyio.to_thread.run_sync(
            session.handle_request, request, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1)
        )
