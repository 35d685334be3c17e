"""Replay the committed example, and run the `git bisect` recipe of docs/guides/replay.md on a real repository."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

from otel_agent_diff.recordings.files import read_recording, write_recording

ROOT = Path(__file__).parents[2]
AGENT_SOURCE = (ROOT / "examples" / "http_agent.py").read_text("utf-8")
RECORDING_PATH = ROOT / "examples" / "refund.recording.jsonl"
REGRESSED_SOURCE = AGENT_SOURCE.replace("49.9", "74.85")
BROKEN_SOURCE = "import missing_module\n" + AGENT_SOURCE


@pytest.fixture
def run_in_repository(tmp_path):
    """Return a function that runs a command in an empty repository, with this interpreter's programs on PATH."""
    repository = tmp_path / "repository"
    repository.mkdir()
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")} | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "GIT_CONFIG_GLOBAL": os.devnull,
        "LC_ALL": "C",
        "TMPDIR": str(tmp_path),
    }

    def run_command(*command):
        return subprocess.run(command, cwd=repository, env=environment, capture_output=True, text=True, timeout=300)

    run_command("git", "init")
    run_command("git", "config", "user.name", "Test")
    run_command("git", "config", "user.email", "test@example.com")
    return run_command


@pytest.fixture
def run_bisect(run_in_repository, tmp_path):
    """Return a function that commits each of `sources` as agent.py, and runs the recipe with the first as `v1.0`."""
    shutil.copy(RECORDING_PATH, tmp_path / "repository" / "refund.jsonl")

    def run_recipe(*sources):
        for index, source in enumerate(sources):
            (tmp_path / "repository" / "agent.py").write_text(source, "utf-8")
            run_in_repository("git", "add", "agent.py")
            run_in_repository("git", "commit", "--allow-empty", "--message", f"Commit {index}")
        run_in_repository("git", "tag", "v1.0", f"HEAD~{len(sources) - 1}")
        page = (ROOT / "docs/guides/replay.md").read_text("utf-8")
        [recipe] = [block for block in re.findall(r"(?ms)^```sh\n(.*?)^```$", page) if "git bisect run" in block]
        return run_in_repository("sh", "-ec", recipe)

    return run_recipe


def test_example_agent_records_and_replays(provider, run_in_repository):
    command = ("--", "python", ROOT / "examples" / "http_agent.py")
    process = run_in_repository("otel-agent-diff", "record", "--out", "cards", "--recording", "new.jsonl", *command)
    assert process.returncode == 0, process.stderr

    process = run_in_repository("otel-agent-diff", "replay", "new.jsonl", *command)

    assert process.returncode == 2
    assert "issue_refund" in process.stdout + process.stderr
    assert provider.request_count == 4


def test_bisect_finds_regression_and_skips_broken_commit(run_bisect):
    process = run_bisect(AGENT_SOURCE, AGENT_SOURCE, BROKEN_SOURCE, AGENT_SOURCE, REGRESSED_SOURCE, REGRESSED_SOURCE)

    assert process.returncode == 0, process.stdout + process.stderr
    assert "missing_module" in process.stderr
    assert re.search(r"(?s)is the first '?bad'? commit.*Commit 4", process.stdout)


def test_bisect_skips_incomplete_replay(run_bisect, tmp_path):
    uncalibrated_recording = msgspec.structs.replace(read_recording(RECORDING_PATH), calibration=None)
    write_recording(uncalibrated_recording, tmp_path / "repository" / "refund.jsonl")

    process = run_bisect(AGENT_SOURCE, AGENT_SOURCE, REGRESSED_SOURCE)

    assert "only 'skip'ped commits left" in process.stdout


def test_bisect_aborts_on_damaged_recording(run_bisect, tmp_path):
    (tmp_path / "repository" / "refund.jsonl").write_bytes(RECORDING_PATH.read_bytes()[:-200])

    process = run_bisect(AGENT_SOURCE, AGENT_SOURCE, REGRESSED_SOURCE)

    assert "exit code 128" in process.stderr
