from contextlib import ExitStack

import pytest
from anyio.from_thread import start_blocking_portal
from service.harness import ServiceProcess


@pytest.fixture
def start_service(tmp_path):
    """Return a function that starts a `ServiceProcess`, which is killed after the test."""
    with ExitStack() as stack:

        def start_process(*options, directory_name="cards", **settings):
            service = ServiceProcess(tmp_path / directory_name, *options, **settings)
            stack.callback(service.kill)
            return service

        yield start_process


@pytest.fixture(scope="module")
def portal():
    """Run one event loop on a background thread, for every `LoopbackService` of a module."""
    with start_blocking_portal() as portal:
        yield portal
