"""Run tests with `replay=True` in real pytest processes."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

TEST_MODULE = """
import asyncio, json, os, uuid
import httpx2, pytest
from opentelemetry import trace

pytestmark = pytest.mark.agent_diff(replay=True)
URL = os.environ["OPENAI_BASE_URL"] + "/chat/completions"


def build_body(result):
    call = {"id": "c1", "type": "function", "function": {"name": "get_id", "arguments": "{}"}}
    content = json.dumps({"ticket_id": "t", "total": 1, "directory": "d", "result": result})
    return {"model": "m", "messages": [
        {"role": "user", "content": os.environ.get("PROMPT", "Hello")},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": content},
    ]}


@pytest.fixture
def client():
    with httpx2.Client(headers={"authorization": os.environ["OPENAI_API_KEY"]}, verify=False) as client:
        yield client
    assert not os.environ.get("FAIL_TEARDOWN")


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    return tmp_path_factory.mktemp("workspace")


class TestAgent:
    @pytest.mark.parametrize("name", ["A/B", "c"])
    def test_fresh_fixtures(self, client, tmp_path, workspace, name):
        assert not vars(self)
        self.directory = tmp_path / "output"
        self.directory.mkdir()
        result = [name, str(uuid.uuid4()), str(self.directory), str(workspace)]
        client.post(URL, json=build_body(result)).raise_for_status()


@pytest.mark.asyncio
async def test_instrumented():
    attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "get_id"}
    attributes |= {"gen_ai.tool.call.arguments": "{}", "gen_ai.tool.call.result": "1"}
    async with httpx2.AsyncClient(verify=False) as client:
        with trace.get_tracer("agent").start_as_current_span("execute_tool get_id", attributes=attributes):
            await asyncio.gather(*(client.post(URL, json=build_body(index)) for index in range(2)))
"""


@pytest.fixture
def run_pytest(provider, tmp_path):
    (tmp_path / "test_agent.py").write_text(TEST_MODULE)

    def run_pytest(*arguments, **variables):
        provider.request_count = 0
        plugins = ["-p", "otel_agent_diff.pytest_plugin.plugin", "-p", "pytest_asyncio.plugin", "-p", "xdist.plugin"]
        process = subprocess.run(
            [sys.executable, "-m", "pytest", *plugins, *arguments],
            cwd=tmp_path,
            env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"} | variables,
            capture_output=True,
            text=True,
            check=False,
        )
        return process.stdout + process.stderr

    return run_pytest


def read_recordings(directory: Path):
    return {path.name: path.read_bytes() for path in directory.glob("__recordings__/*/*")}


def test_missing_recording_fails_offline(run_pytest, provider):
    output = run_pytest()
    assert "Recordings: 0 passed, 3 failed, 0 written, 0 unused." in output
    assert "the test has no recording: __recordings__/test_agent/test_instrumented.jsonl does not exist." in output
    assert provider.request_count == 0


def test_update_records_only_what_is_missing_or_drifted(run_pytest, provider, tmp_path):
    output = run_pytest("--agent-diff-update", "-n", "2")
    assert "Recordings: 0 passed, 0 failed, 3 written, 0 unused." in output, output
    assert "Baselines: 0 passed, 0 failed, 1 written, 0 unused." in output
    assert " 3 passed in " in output
    assert provider.request_count == 4
    recordings = read_recordings(tmp_path)

    unused_path = tmp_path / "__recordings__/test_agent/test_removed.jsonl"
    unused_path.touch()
    output = run_pytest(OPENAI_API_KEY="")
    assert "Recordings: 3 passed, 0 failed, 0 written, 1 unused." in output, output
    assert "unused   __recordings__/test_agent/test_removed.jsonl" in output
    assert provider.request_count == 0
    unused_path.unlink()

    output = run_pytest(PROMPT="Goodbye")
    assert "Recordings: 0 passed, 3 failed" in output, output
    assert "the agent's run drifted from its recording" in output
    assert "Goodbye" in output
    assert provider.request_count == 0

    output = run_pytest("--agent-diff-update", "-k", "fresh", PROMPT="Goodbye", FAIL_TEARDOWN="1")
    assert "2 errors" in output, output
    assert read_recordings(tmp_path) == recordings

    (tmp_path / "__recordings__/test_agent/test_instrumented.jsonl").write_text("damaged")
    output = run_pytest("--agent-diff-update")
    assert "Recordings: 2 passed, 0 failed, 1 written, 0 unused." in output, output
    assert provider.request_count == 2
