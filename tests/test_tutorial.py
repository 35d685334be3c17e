"""Follow docs/tutorial.md on the checkout. `installed/check.py` follows it from a clean installation."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from installed.tutorial import check_commands, read_tutorial_commands


def test_tutorial_commands_print_documented_output(tmp_path):
    directory = shutil.copytree(Path(__file__).parents[1] / "examples" / "tutorial", tmp_path / "refund-agent")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    _installation, commands = read_tutorial_commands()
    check_commands(commands, directory, os.environ | {"PATH": path, "XDG_CONFIG_HOME": str(tmp_path / "config")})


@pytest.mark.parametrize(
    ("command", "expected_output"), [("echo one", "two\n"), ("echo FAIL", "FAIL\n"), ("false", ""), ("exit", "")]
)
def test_check_commands_rejects_wrong_output_or_status(command, expected_output, tmp_path):
    with pytest.raises(AssertionError):
        check_commands([(command, expected_output)], tmp_path, dict(os.environ))
