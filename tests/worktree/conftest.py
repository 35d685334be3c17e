import os

import pytest
from worktree.trees import create_repository


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    directory = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("HOME", str(directory))
    for name in ["XDG_CONFIG_HOME", *(name for name in os.environ if name.startswith("GIT_"))]:
        monkeypatch.delenv(name, raising=False)
    return directory


@pytest.fixture
def repo(tmp_path):
    return create_repository(tmp_path)
