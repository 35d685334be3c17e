import os
from pathlib import Path

import pytest
from replay.harness.environment import (
    KEY_VARIABLES,
    OFFLINE_VARIABLES,
    PLACEHOLDER_KEY,
    build_base_url_variables,
    start_server,
)
from replay.harness.provider import Provider

TESTS_DIRECTORY = Path(__file__).parents[1]


@pytest.fixture(scope="session")
def provider_server():
    provider = Provider()
    return provider, start_server(provider.application)


@pytest.fixture
def provider(provider_server, monkeypatch):
    """Return the stand-in provider, with its counters reset and the clients' variables pointing at it.

    A subprocess can run a harness module as `python -m replay.harness.ticket_agents`.
    """
    provider, origin = provider_server
    provider.request_count, provider.origin = 0, origin
    variables = OFFLINE_VARIABLES | dict.fromkeys(KEY_VARIABLES, PLACEHOLDER_KEY) | build_base_url_variables(origin)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("PYTHONPATH", str(TESTS_DIRECTORY), prepend=os.pathsep)
    return provider
