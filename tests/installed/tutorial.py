"""Run the commands of docs/tutorial.md in one shell, and check their output. Uses only the standard library."""

import os
import re
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

TUTORIAL_PATH = Path(__file__).resolve().parents[2] / "docs" / "tutorial.md"
STATUS_MARKER = "--- exit status "


def read_tutorial_commands():
    """Return the (command, expected output) pairs of the installation, and those of the rest of the tutorial."""
    blocks = re.findall(r"(?ms)^```console\n(.*?)^```$", TUTORIAL_PATH.read_text("utf-8"))
    installation, *others = (re.findall(r"(?ms)^\$ (.*?)\n(.*?)(?=^\$ |\Z)", block) for block in blocks)
    return installation, [command for block in others for command in block]


def check_commands(commands, directory, environment):
    """Run `commands` in order, and assert each one's exit status and output, in which `…` matches any text."""
    script = "".join(f'{command}\necho "{STATUS_MARKER}$?"\n' for command, _ in commands)
    output_path = directory / "tutorial.log"
    with output_path.open("wb") as output_file:
        shell = subprocess.Popen(
            ["sh", "-c", script],
            cwd=directory,
            env=environment | {"PYTHONUTF8": "1", "no_proxy": "127.0.0.1"},
            stdin=subprocess.DEVNULL,
            stdout=output_file,
            stderr=subprocess.STDOUT,
            process_group=0,
        )
    try:
        shell.wait(timeout=900)
    finally:
        with suppress(ProcessLookupError):  # The group is empty unless the tutorial failed to stop its stub model.
            os.killpg(shell.pid, signal.SIGKILL)
    log = output_path.read_text("utf-8")
    results = re.findall(rf"(?s)(.*?){STATUS_MARKER}(\d+)\n", log)
    assert len(results) == len(commands), f"the shell exited early:\n{log}"
    for (command, expected_output), (output, status) in zip(commands, results, strict=True):
        pattern = ".*".join(map(re.escape, expected_output.split("…")))
        assert re.fullmatch(pattern, output, re.DOTALL), f"$ {command}\n{output}\nexpected:\n{expected_output}"
        expected_status = 1 if re.search(r"(?m)^FAIL", expected_output) else 0
        assert int(status) == expected_status, f"{command} exited with status {status}, expected {expected_status}"
