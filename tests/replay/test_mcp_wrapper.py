"""The wrapper between a minimal client and server. `clients/test_mcp.py` uses the real ones."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import pytest

import otel_agent_diff
from otel_agent_diff import recording, replaying
from otel_agent_diff.protocols.model import Response
from otel_agent_diff.replay.recorder import Recorder
from otel_agent_diff.replay.session_discovery import find_session_url, publish_session_url
from otel_agent_diff.replay.transports.proxy import run_proxy

SERVER = """
import json, sys, uuid
for line in sys.stdin:
    print(line, end="", file=open(sys.argv[1], "a"), flush=True)
    message = json.loads(line)
    if message["method"] == "exit":
        sys.exit(7)
    if "id" in message and message["method"] != "hang":
        body = {"error": {"code": 1, "message": "no"}} if message["method"] == "fail" else {"result": str(uuid.uuid4())}
        print(json.dumps({"id": message["id"]} | body), flush=True)
"""


@contextmanager
def start_wrapper(log_path):
    command = [sys.executable, "-m", "otel_agent_diff", "mcp", "--", sys.executable, "-c", SERVER, log_path]
    environment = {"PYTHONPATH": os.environ.get("PYTHONPATH", "")}  # MCP clients pass on only a few variables.
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
    ) as process:
        yield process


def send_message(process, **message):
    print(json.dumps(message), file=process.stdin, flush=True)


def call_method(process, method, request_id=1, **parameters):
    send_message(process, id=request_id, method=method, params=parameters)
    response = json.loads(process.stdout.readline())
    assert response["id"] == request_id
    return response.get("result") or response["error"]


def test_wrapper_is_transparent_without_a_session(tmp_path):
    lines = '{ "id":1,   "method":"fail"}\n{"method": "exit"}\n'
    with start_wrapper(tmp_path / "log") as process:
        output, _ = process.communicate(lines)
    assert (process.returncode, output) == (7, '{"id": 1, "error": {"code": 1, "message": "no"}}\n')
    assert (tmp_path / "log").read_text() == lines


def test_replay_ignores_ids_and_never_starts_the_server(tmp_path):
    def run_client(process, request_id):
        send_message(process, method="notifications/initialized")
        send_message(process, id="cancelled", method="hang")
        send_message(process, method="notifications/cancelled", params={"requestId": "cancelled"})
        return [call_method(process, name, request_id, _meta={"token": request_id}) for name in ("a", "a", "fail")]

    with recording(tmp_path / "run.jsonl"), start_wrapper(tmp_path / "recorded") as process:
        expected = run_client(process, 1)
    with ExitStack() as stack:
        with replaying(tmp_path / "run.jsonl"):
            process = stack.enter_context(start_wrapper(tmp_path / "replayed"))
            assert run_client(process, "other") == expected
        assert "has ended" in call_method(process, "a")["message"]
    assert not (tmp_path / "replayed").exists()


def test_fork_starts_the_server_and_repeats_the_handshake(tmp_path):
    class Fork(Recorder):
        def try_handle_request(self, request):
            is_served = request.endpoint == "mcp initialize"
            return Response(body=b'{"result":"served"}') if is_served else self.handle_request(request)

    with run_proxy(Fork()), start_wrapper(tmp_path / "log") as process:
        assert call_method(process, "initialize") == "served"
        send_message(process, method="notifications/initialized")
        call_method(process, "refund", 2)
    methods = [json.loads(line)["method"] for line in (tmp_path / "log").read_text().splitlines()]
    assert methods == ["initialize", "notifications/initialized", "refund"]


def test_running_server_joins_later_sessions(tmp_path):
    path = tmp_path / "run.jsonl"
    with start_wrapper(tmp_path / "log") as process:
        call_method(process, "initialize")
        with recording(path):
            expected = call_method(process, "refund", amount=5)
        with replaying(path):
            assert call_method(process, "refund", amount=5) == expected
        with pytest.raises(otel_agent_diff.ReplayError), replaying(path):
            assert call_method(process, "refund", amount=6)["code"] == -32603
    assert len((tmp_path / "log").read_text().splitlines()) == 2


def test_latest_open_session_is_found():
    with publish_session_url("outer"):
        with publish_session_url("inner"):
            assert find_session_url([os.getpid()]) == "inner"
        assert find_session_url([os.getpid()]) == "outer"
    assert find_session_url([os.getpid()]) is None


def test_session_of_a_killed_process_is_ignored(tmp_path, monkeypatch):
    monkeypatch.setattr("otel_agent_diff.replay.session_discovery._PARENT_DIRECTORY", tmp_path)
    with publish_session_url("stale"):
        (path,) = tmp_path.glob("*/*")
    path.write_text("stale")
    assert find_session_url([os.getpid()]) is None
