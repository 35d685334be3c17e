import pytest

from otel_agent_diff.sources.loader import load_cards
from otel_agent_diff.values.hashing import Hasher


@pytest.fixture
def load_bytes(tmp_path):
    """Return a function that writes bytes to a file named `input-file` and loads its cards."""

    def write_and_load(data):
        path = tmp_path / "input-file"
        path.write_bytes(data)
        return load_cards([path], "all", Hasher())

    return write_and_load
