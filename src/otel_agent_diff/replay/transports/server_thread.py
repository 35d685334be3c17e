"""Run an asynchronous server in a background thread, for a synchronous caller."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, contextmanager
from functools import partial

from otel_agent_diff.replay.providers import PROXY_THREAD_NAME


@contextmanager
def run_in_server_thread[Value](server: AbstractAsyncContextManager[Value]) -> Iterator[Value]:
    """Enter and exit `server` on an event loop of its own."""
    started: Future[tuple[Value, Callable[[], object]]] = Future()

    async def serve() -> None:
        stop_event = asyncio.Event()
        try:
            async with server as value:
                started.set_result((value, partial(asyncio.get_running_loop().call_soon_threadsafe, stop_event.set)))
                await stop_event.wait()
        except Exception as error:
            if started.done():
                raise
            started.set_exception(error)

    thread = threading.Thread(target=asyncio.run, args=(serve(),), name=PROXY_THREAD_NAME, daemon=True)
    thread.start()
    value, stop_server = started.result()
    try:
        yield value
    finally:
        stop_server()
        thread.join()
