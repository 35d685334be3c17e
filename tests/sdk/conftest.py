from contextlib import ExitStack

import pytest
from live import InstrumentedApp


@pytest.fixture
def make_app():
    """Return a function that creates an `InstrumentedApp`, which is shut down after the test."""
    with ExitStack() as stack:

        def create_app(exporter=None, **options):
            app = InstrumentedApp(exporter, **options)
            stack.callback(app.provider.shutdown)
            return app

        yield create_app


@pytest.fixture
def app(make_app):
    return make_app()
