"""Test `record --recording` and `replay` as subprocesses, on an agent that needs only the standard library."""

import json
import os
import signal
import subprocess
import sys

import pytest
from commands import invoke_cli
from replay.scripted_server import PROXY_VARIABLES, encode_response, run_scripted_server

from otel_agent_diff import diff
from otel_agent_diff.recordings.files import read_recording

CLI = (sys.executable, "-m", "otel_agent_diff")
AGENT = (sys.executable, "agent.py")
AGENT_SOURCE = """
import json, os, sys, urllib.request, uuid

def run_tool(name):
    if name == "create_workspace":
        return {"directory": "/srv/workspace"}
    return {"ticket_id": TICKET_ID, "total": float(os.environ.get("TOTAL", 49.9))}

TICKET_ID = str(uuid.uuid4())
messages = [{"role": "user", "content": "Open a ticket."}]
url = os.environ.get("FIXED_URL", os.environ["OPENAI_BASE_URL"]) + "/chat/completions"
print("key", os.environ["OPENAI_API_KEY"])
try:
    while messages[-1]["role"] != "assistant":
        request = urllib.request.Request(url, json.dumps({"model": "m", "messages": messages}).encode())
        message = json.load(urllib.request.urlopen(request))["choices"][0]["message"]
        messages.append(message)
        for call in message.get("tool_calls") or ():
            content = json.dumps(run_tool(call["function"]["name"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": content})
except OSError:
    pass
if "--wait" in sys.argv:
    print("waiting", flush=True)
    sys.stdin.read()
"""
_recording_cache = []


def run_cli(*arguments, **variables):
    return subprocess.run([*CLI, *arguments], capture_output=True, text=True, env=os.environ | variables, timeout=60)


def record_command(*command, **variables):
    return run_cli("record", "--out", "original", "--recording", "run.jsonl", "--", *command, **variables)


@pytest.fixture(autouse=True)
def recording_path(provider, tmp_path, monkeypatch):
    """Change to a directory with the agent and a recording of it, which is made once."""
    monkeypatch.chdir(tmp_path)
    for name in PROXY_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "agent.py").write_text(AGENT_SOURCE)
    path = tmp_path / "run.jsonl"
    if not _recording_cache:
        assert "recorded 4 events in run.jsonl" in record_command(*AGENT).stderr
        _recording_cache.append(path.read_bytes())
    path.write_bytes(_recording_cache[0])
    provider.request_count = 0
    return path


def test_calibrated_replay_passes_and_saves_cards(provider, monkeypatch):
    assert record_command(*AGENT).returncode == 0
    assert run_cli("replay", "run.jsonl", "--live-tools", "--", *AGENT).returncode == 3
    monkeypatch.delenv("OPENAI_API_KEY")
    result = run_cli("replay", "run.jsonl", "--live-tools", "--calibrate", "--out", "replayed", "--", *AGENT)
    assert result.returncode == 0, result
    assert invoke_cli("original", "replayed")[0] == 0
    result = run_cli("replay", "run.jsonl", "--live-tools", "--format", "json", "--", *AGENT, TOTAL="74.85")
    assert (result.returncode, json.loads(result.stdout)["drift"]["event"]) == (1, 2)
    assert "key sk-otel-agent-diff-replay" in result.stderr
    assert provider.request_count == 4


@pytest.mark.parametrize("exit_status", [0, 7])
def test_card_of_recorded_command_is_that_of_its_recording(tmp_path, exit_status):
    command = "sh", "-c", f'"$@"; exit {exit_status}', "sh", *AGENT
    assert run_cli("record", "--out", "cards", "--recording", "new.jsonl", "--", *command).returncode == exit_status
    result = diff(*tmp_path.glob("cards/*.json"), tmp_path / "new.jsonl")
    assert (result.baseline.run_id, result.baseline.outcome) == (result.candidate.run_id, result.candidate.outcome)
    assert result.verdict == "pass"


def test_replay_imports_no_client_and_no_comparison():
    stderr = run_cli("replay", "run.jsonl", "--", "true", PYTHONPROFILEIMPORTTIME="1").stderr
    module_names = {line.rpartition("|")[2].strip() for line in stderr.splitlines()}
    assert "uvicorn" in module_names
    if sys.version_info >= (3, 15):  # Earlier releases have no lazy imports.
        assert module_names.isdisjoint({"httpx2", "websockets", "otel_agent_diff.compare.comparator"})


def test_blocked_write_exits_2():
    result = run_cli("replay", "run.jsonl", "--", *AGENT)
    assert result.returncode == 2
    assert "stopped before create_" in result.stderr


def test_fixed_url_is_stopped_and_named():
    with run_scripted_server() as server:
        result = run_cli("replay", "run.jsonl", "--live-tools", "--", *AGENT, FIXED_URL=f"{server.origin}/v1")
    assert (result.returncode, server.requests) == (1, [])
    assert server.address in result.stdout


def test_repeats_without_instrumentation_give_a_card_each(tmp_path):
    result = run_cli("record", "--out", "runs", "--repeat", "2", "--recording", "last.jsonl", "--", *AGENT)
    assert result.returncode == 0 and "saved 2 runs of 1 case" in result.stderr, result
    assert len(list(tmp_path.glob("runs/*.json"))) == 2
    assert len(read_recording("last.jsonl").events) == 4


def test_fork_is_saved_and_diffed(provider, tmp_path):
    result = run_cli("replay", "run.jsonl", "--live-tools", "--fork-at", "1", "--", *AGENT, TOTAL="74.85")
    assert result.returncode == 1 and "74.85" in result.stdout, result
    (fork_path,) = tmp_path.glob("*fork*")
    assert len(read_recording(fork_path).events) == 4
    assert provider.request_count > 0


def test_interrupted_command_keeps_recording(recording_path):
    command = [*CLI, "record", "--out", "original", "--recording", "run.jsonl", "--", *AGENT, "--wait"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, start_new_session=True, **pipes) as process:
        while process.stdout.readline() not in ("waiting\n", ""):
            pass
        process.send_signal(signal.SIGTERM)
        assert "was not replaced, because the command was interrupted" in process.stderr.read()
    assert (process.returncode, recording_path.read_bytes()) == (143, _recording_cache[0])


def test_failed_start_keeps_recording(recording_path):
    cards = set(recording_path.parent.glob("original/*"))
    assert "made no request" in record_command(sys.executable, "-c", "import missing").stderr
    assert set(recording_path.parent.glob("original/*")) == cards
    with run_scripted_server(encode_response(status=401)) as server:
        result = record_command(*AGENT, OPENAI_BASE_URL=server.origin)
    assert result.returncode == 2 and "no request to a provider succeeded" in result.stderr
    assert recording_path.read_bytes() == _recording_cache[0]


def test_failed_command_is_saved_beside_recording(recording_path):
    result = record_command(sys.executable, "-c", "import agent; raise SystemExit(5)")
    assert result.returncode == 5 and "run.failed.jsonl" in result.stderr
    assert recording_path.read_bytes() == _recording_cache[0]
    assert read_recording("run.failed.jsonl").exit_status == 5


def test_invalid_usage_is_refused_before_command_runs(tmp_path):
    def get_error(*arguments):
        status, output = invoke_cli(*arguments)
        assert status == 2
        return output

    assert "then -- and the command" in get_error("replay", "run.jsonl", "./agent", "--live-tools")
    assert "cannot be combined" in get_error("replay", "run.jsonl", "--calibrate", "--fork-at", "1", "--", "./agent")
    assert "not a recording" in get_error("record", "--out", "cards", "--recording", "agent.py", "--", "./agent")
    (tmp_path / ".env").write_text("ANTHROPIC_API_URL=http://127.0.0.1:1\n")
    assert "export ANTHROPIC_API_URL" in get_error("record", "--out", "cards", "--recording", "a", "--", "./agent")
