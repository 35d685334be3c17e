"""Test forks and the replay of traces at the session interface."""

import json
import tarfile
from pathlib import Path

import pytest

from otel_agent_diff.errors import InputError
from otel_agent_diff.protocols.model import Reply, Request, Response, ToolCall
from otel_agent_diff.protocols.registry import build_request, parse_reply, render_reply
from otel_agent_diff.replay.derived_paths import build_derived_path
from otel_agent_diff.replay.fork import ForkSession
from otel_agent_diff.replay.overrides import parse_overrides
from otel_agent_diff.replay.recorder import Recorder
from otel_agent_diff.replay.trace_engine import create_engine
from otel_agent_diff.replay.trace_source import load_replay_source

TESTS_DIRECTORY = Path(__file__).parents[1]
URL = "http://127.0.0.1/v1"


def run_agent(session, prompt="Refund it.", tool="get_order"):
    """Make a model call, a tool call and a chained model call. Return the bodies that were sent live."""
    live_bodies = []

    def send_request(request, build_response):
        outcome = session.handle_request(request)
        if isinstance(outcome, Response):
            return outcome
        live_bodies.append(json.loads(outcome.request.body))
        outcome.finish(response := build_response())
        return response

    def call_model(reply, **body):
        request = build_request("POST", f"{URL}/responses", json.dumps({"model": "m", **body}).encode())
        return send_request(request, lambda: render_reply(request, reply))

    session.register_replayable_tools([tool])
    response = call_model(Reply(tool_calls=[ToolCall("call_1", tool, {})]), input=prompt)
    reply, previous_id = parse_reply("responses", response), json.loads(response.body).get("id")
    if reply is None or reply.tool_calls:  # An agent may continue after an error.
        request = Request(channel="function", endpoint=tool, body=b"{}")
        result = json.loads(send_request(request, lambda: Response(body=b'{"result":49.9}')).body).get("result")
        output = {"type": "function_call_output", "call_id": "call_1", "output": str(result)}
        call_model(Reply(text="Done."), input=[output], previous_response_id=previous_id)
    return live_bodies


def record_agent(**options):
    run_agent(recorder := Recorder(), **options)
    return recorder.build_recording()


@pytest.mark.parametrize("fork_at", range(4))
def test_fork_goes_live_and_replays(fork_at):
    session = ForkSession(record_agent(), fork_at=fork_at)
    assert len(run_agent(session)) == 3 - fork_at
    assert (session.finish().verdict, session.is_live) == ("pass", True)
    assert run_agent(engine := create_engine(session.build_recording())) == []
    assert engine.finish().verdict == "pass"


def test_override_reaches_inlined_request():
    (body,) = run_agent(ForkSession(record_agent(), overrides={2: 10}))
    assert "previous_response_id" not in body
    assert [item.get("type") for item in body["input"]] == [None, "function_call", "function_call_output"]
    assert (body["input"][2]["output"], "id" in body["input"][1]) == ("10", False)


def test_override_replaces_reply():
    session = ForkSession(record_agent(), overrides={1: "No."})
    assert run_agent(session) == []
    assert parse_reply("responses", session.build_recording().events[0].response).text == "No."


@pytest.mark.parametrize("fork_at", [1, 2, 3])
def test_drift_before_fork_point_stays_offline(fork_at):
    session = ForkSession(record_agent(), fork_at=fork_at)
    assert run_agent(session, prompt="Cancel it.") == []
    assert (session.finish().drift.event, session.is_live) == (1, False)


def test_fork_does_not_repeat_write():
    session = ForkSession(record_agent(tool="issue_refund"), fork_at=1)
    assert run_agent(session, tool="issue_refund") == []
    assert session.finish().blocked_tool == "issue_refund"


@pytest.mark.parametrize("texts", [["2"], ["x=1"], ["2={"], ["0=1"], ["4=1"], ["1=5"], ["2=1", "2=2"], ["2=1", '3=""']])
def test_invalid_override_lists_events(texts):
    recording = record_agent()
    with pytest.raises(InputError) as error:
        ForkSession(recording, overrides=parse_overrides(texts, recording))
    assert "1 model (calls get_order); 2 get_order; 3 model" in error.value.hint


def test_derived_path_is_new(tmp_path):
    (tmp_path / "run.fork.jsonl").touch()
    assert build_derived_path(tmp_path / "run.jsonl.zst", "fork") == tmp_path / "run.fork-2.jsonl"


def build_chat_request(messages):
    return build_request("POST", f"{URL}/chat/completions", json.dumps({"model": "m", "messages": messages}).encode())


def test_trace_without_content_is_incomplete(tmp_path):
    with tarfile.open(TESTS_DIRECTORY / "sample/traces.tar.xz") as archive:
        members = [member for member in archive if member.name.endswith("refund-no-content/base.jsonl")]
        archive.extractall(tmp_path, members, filter="data")
    for member in members:
        engine = create_engine(load_replay_source(tmp_path / member.name))
        assert engine.handle_request(build_chat_request([{"role": "user", "content": "Hello"}])).status == 400
        result = engine.finish()
        assert (result.verdict, result.drift) == ("incomplete", None), member.name


def test_truncated_output_is_incomplete(tmp_path):
    def truncate_output(value):
        if value.get("key") == "gen_ai.output.messages":
            value["value"]["stringValue"] = value["value"]["stringValue"][:-40]
        return value

    source_path, path = TESTS_DIRECTORY.parent / "examples/base.jsonl", tmp_path / "truncated.jsonl"
    lines = source_path.read_text().splitlines()
    path.write_text("\n".join(json.dumps(json.loads(line, object_hook=truncate_output)) for line in lines))
    messages = [node.message for node in load_replay_source(source_path).events[0].request.list_messages()]
    engine = create_engine(load_replay_source(path))
    assert engine.handle_request(build_chat_request(messages)).status == 400
    assert engine.finish().verdict == "incomplete"


@pytest.mark.parametrize("is_replayable", [False, True])
def test_fork_of_trace_needs_overridden_tool(is_replayable):
    recording = load_replay_source(TESTS_DIRECTORY.parent / "examples/base.jsonl")
    session = ForkSession(recording, overrides={2: {"orders": []}})
    messages = [node.message for node in recording.events[0].request.list_messages()]
    (call,) = parse_reply("chat", session.handle_request(build_chat_request(messages))).tool_calls
    if is_replayable:
        request = Request(channel="function", endpoint=call.name, body=json.dumps(call.arguments).encode())
        assert json.loads(session.handle_request(request).body) == {"result": {"orders": []}}
    outcome = session.handle_request(build_chat_request([*messages, {"role": "tool", "content": "[]"}]))
    assert isinstance(outcome, Response) != is_replayable


def test_served_tool_skips_sub_agent():
    recording = load_replay_source(TESTS_DIRECTORY / "fixtures/research-vercel-ai.jsonl")
    engine = create_engine(recording, live_tools=True)
    for recorded in (event.request for event in recording.events):
        if recorded.protocol and recorded.task_path.count("/") == 1:
            engine.handle_request(build_chat_request([node.message for node in recorded.list_messages()]))
        elif recorded.task_path.endswith("/") and recorded.channel == "function":
            body = json.dumps(recorded.parameters).encode()
            engine.handle_request(Request(channel="function", endpoint=recorded.endpoint, body=body))
    result = engine.finish()
    assert result.verdict == "pass"
    assert result.served_count < result.event_count
