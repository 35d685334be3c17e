import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest


class Project:
    """A user's project, in which pytest runs as a subprocess and loads the plugin by its entry point."""

    def __init__(self, root):
        self.root = root
        shutil.copy(Path(__file__).with_name("shop.py"), root)
        self.write_ini()

    def use_pydantic_agent(self):
        shutil.copy(Path(__file__).with_name("pydantic_shop.py"), self.root / "shop.py")

    def write_ini(self, *lines):
        (self.root / "pytest.ini").write_text(
            "\n".join(["[pytest]", "pythonpath = .", "asyncio_default_fixture_loop_scope = function", *lines])
        )

    def write_tests(self, source, name="test_shop.py"):
        (self.root / name).write_text("import os, pytest, shop\n" + dedent(source))

    def run_pytest(self, *arguments, **variables):
        command = [sys.executable, "-m", "pytest", "-q", "--strict-markers", "-p", "no:langsmith_plugin", *arguments]
        inherited = {name: os.environ[name] for name in ("PATH", "PYTHONPATH", "XDG_CONFIG_HOME") if name in os.environ}
        environment = inherited | {"PYTHONUTF8": "1", "COLUMNS": "120"} | variables
        process = subprocess.run(command, cwd=self.root, env=environment, capture_output=True, text=True, timeout=180)
        return process.stdout + process.stderr

    def read_baseline_files(self):
        return {path.name: path.read_bytes() for path in self.root.glob("__cards__/*/*")}

    def read_cards(self):
        """Return the first baseline of each test, by test name."""
        cards = [json.loads(data) for name, data in self.read_baseline_files().items() if name.count(".") == 1]
        return {card["case"].partition("::")[2]: card for card in cards}

    def read_tool_names(self):
        return {test: [step["name"] for step in card["tools"]] for test, card in self.read_cards().items()}


@pytest.fixture
def project(tmp_path):
    pytest.importorskip("pydantic_ai")
    return Project(tmp_path)
