"""Record, calibrate and replay agents on real clients, whose live tools generate new ids, paths and times.

Most cases run the agent in this process against the command line's proxy, because importing a client takes seconds.
"""

import asyncio
import json
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from replay.harness import ticket_tools
from replay.harness.environment import KEY_VARIABLES
from replay.harness.ticket_agents import AGENTS

from otel_agent_diff.recordings.files import read_recording, write_recording
from otel_agent_diff.replay.calibration import calibrate_recording
from otel_agent_diff.replay.engine import ReplayEngine
from otel_agent_diff.replay.providers import build_placeholder_keys
from otel_agent_diff.replay.recorder import Recorder
from otel_agent_diff.replay.report import render_replay_result
from otel_agent_diff.replay.transports.proxy import run_proxy

HARNESS_DIRECTORY = Path(ticket_tools.__file__).parent
MODEL_CALL_COUNT = 4
# (variable, value, the model call that drifts, the part of its request that changes)
CHANGES = [
    ("TICKET_TOTAL", "74.85", 2, "tool_result"),
    ("TICKET_INSTRUCTIONS", "You are a billing agent.", 1, "prompt"),
    ("TICKET_DUE", "2031-03-03T10:00:00Z", 2, "tool_result"),
    ("TICKET_ACCOUNT", "c4e1a7d2-90b3-4f65-8a1c-5e7d3b2f9a60", 2, "tool_result"),
]


def run_agent(name, is_streaming, session, variables):
    """Run the agent `name` against `session` with fresh tool state, and return its answer."""
    ticket_tools.reset_state()
    with run_proxy(session) as proxy, pytest.MonkeyPatch.context() as monkeypatch:
        for variable, value in (proxy.build_environment() | variables).items():
            monkeypatch.setenv(variable, value)
        return asyncio.run(AGENTS[name](is_streaming))


def run_cli(*arguments):
    command = [sys.executable, "-m", "otel_agent_diff", *arguments]
    return subprocess.run(command, capture_output=True, encoding="utf-8", timeout=300)


def remove_api_keys(monkeypatch):
    for variable in KEY_VARIABLES:
        monkeypatch.delenv(variable)


@pytest.mark.filterwarnings("ignore:Model .* is deprecated by its provider")
@pytest.mark.parametrize("is_streaming", [False, True], ids=["plain", "streamed"])
@pytest.mark.parametrize("name", AGENTS)
def test_agent_replays_and_each_change_drifts(name, is_streaming, provider, monkeypatch, tmp_path):
    path = tmp_path / "ticket.jsonl"
    recorder = Recorder()
    recorded_answer = run_agent(name, is_streaming, recorder, {})
    write_recording(recorder.build_recording(), path)
    assert provider.request_count == MODEL_CALL_COUNT
    remove_api_keys(monkeypatch)
    placeholder_keys = build_placeholder_keys()

    def replay_agent(engine, **variables):
        with suppress(Exception):  # The verdict must not depend on the agent's error.
            run_agent(name, is_streaming, engine, placeholder_keys | variables)
        return engine.finish()

    recording, result = calibrate_recording(read_recording(path), replay_agent, live_tools=True)
    assert result.verdict == "pass", render_replay_result(result, name)
    write_recording(recording, path)
    recording = read_recording(path)

    engine = ReplayEngine(recording, live_tools=True)
    answer = run_agent(name, is_streaming, engine, placeholder_keys)
    result = engine.finish()
    assert (result.verdict, result.served_count) == ("pass", MODEL_CALL_COUNT), render_replay_result(result, name)
    assert answer != recorded_answer
    assert ticket_tools.workspaces[0] in answer
    assert ticket_tools.side_effects[2:] == ["write_note", "close_ticket 49.9"]

    for variable, value, model_call, part in CHANGES:
        result = replay_agent(ReplayEngine(recording, live_tools=True), **{variable: value})
        report = render_replay_result(result, variable)
        assert result.verdict == "fail", report
        assert (result.drift.kind, result.drift.model_call) == ("changed_request", model_call), report
        assert [change.part for change in result.drift.changes] == [part], report
        assert value in str(result.drift.changes[0].replayed), report
    assert provider.request_count == MODEL_CALL_COUNT


@pytest.fixture
def check_command(provider, monkeypatch, tmp_path):
    """Return a function that records, calibrates and replays a command, and checks that a changed total drifts."""

    def check_replays(*command):
        path = tmp_path / "ticket.jsonl"
        process = run_cli("record", "--out", tmp_path / "cards", "--recording", path, "--", *command)
        assert process.returncode == 0, process.stderr
        assert os.environ["OPENAI_API_KEY"] not in path.read_text("utf-8")
        remove_api_keys(monkeypatch)
        for options in (["--calibrate"], []):
            process = run_cli("replay", path, "--live-tools", *options, "--", *command)
            assert process.returncode == 0, process.stdout + process.stderr

        monkeypatch.setenv("TICKET_TOTAL", "74.85")
        process = run_cli("replay", path, "--live-tools", "--format", "json", "--", *command)
        assert process.returncode == 1, process.stderr
        assert json.loads(process.stdout)["drift"]["model_call"] == 2
        assert provider.request_count == MODEL_CALL_COUNT

    return check_replays


@pytest.mark.parametrize("arguments", ["openai-chat --stream", "anthropic"])
def test_python_command_replays(arguments, check_command):
    check_command(sys.executable, "-m", "replay.harness.ticket_agents", *arguments.split())


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
@pytest.mark.skipif(not (HARNESS_DIRECTORY / "node_modules").exists(), reason="needs its packages: `make node-agent`")
@pytest.mark.parametrize("arguments", ["responses --stream", "chat", "anthropic --stream", "google"])
def test_node_command_replays(arguments, check_command):
    check_command("node", HARNESS_DIRECTORY / "node_agent.mjs", *arguments.split())
