import os
from contextlib import ExitStack

import pytest
from backends.fake_backends import run_server

from otel_agent_diff.backends import client


@pytest.fixture
def start_server(monkeypatch):
    """Return a function that starts a loopback server. The developer's own backend settings are unset."""
    for variable in [name for name in os.environ if name.startswith(("PHOENIX_", "LANGFUSE_", "MLFLOW_", "GRAFANA_"))]:
        monkeypatch.delenv(variable)
    with ExitStack() as stack:
        yield lambda respond: stack.enter_context(run_server(respond))


@pytest.fixture
def no_backoff(monkeypatch):
    """Wait between attempts only as long as `Retry-After` requests."""
    monkeypatch.setattr(client, "compute_retry_delay", lambda _count, delay_seconds: max(delay_seconds, 0))
