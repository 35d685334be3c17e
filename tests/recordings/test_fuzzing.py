"""Mutate recordings and seal them again, so that the mutations reach the code after the checksums."""

import json
import random
from collections import Counter
from hashlib import sha256
from pathlib import Path

import pytest
from commands import invoke_cli
from fuzzing import measure_cpu_seconds, mutate_json, scale_iterations
from mutation import EDGE_CASE_VALUES
from protocols.streams import PROTOCOLS, build_events
from recordings.builder import RecordingBuilder, build_model_request

from otel_agent_diff.errors import InputError
from otel_agent_diff.protocols.model import Reply, Request, Response, ToolCall
from otel_agent_diff.protocols.registry import get_messages_key, join_request, render_reply, rewrite_response
from otel_agent_diff.recordings import expansion
from otel_agent_diff.recordings.encoding import build_checksum_suffix
from otel_agent_diff.recordings.files import read_recording
from otel_agent_diff.replay.engine import ReplayEngine

SAMPLE_LINES = [
    json.loads(line) for line in (Path(__file__).parent / "format_1/refund.jsonl").read_bytes().splitlines()
]
SECRET = "sk-" + "a1B2" * 8
ARGUMENTS = {"order": 7, "note": f"Zoë {SECRET}"}
CALL = ToolCall("call_1", "refund", ARGUMENTS)
MESSAGES = {
    "chat": [
        {"role": "assistant", "tool_calls": [{"id": "call_1", "function": {"name": "refund", "arguments": "{}"}}]},
        {"role": "tool", "tool_call_id": "call_1", "content": "ok"},
    ],
    "responses": [
        {"type": "function_call", "call_id": "call_1", "name": "refund", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "call_1", "output": "ok"},
    ],
    "anthropic": [
        {"role": "assistant", "content": [{"type": "tool_use", "id": "call_1", "name": "refund", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "call_1", "content": "ok"}]},
    ],
    "gemini": [
        {"role": "model", "parts": [{"functionCall": {"name": "refund", "args": {}}}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "refund", "response": {"a": 1}}}]},
    ],
}
VALUES = [*EDGE_CASE_VALUES, json.loads("[" * 300 + "]" * 300), "<credential:0>", "tool_use", "function_call", "error"]


def write_sealed(path, lines):
    """Write `lines`, which are JSON values, with valid checksums."""

    def seal_line(line):
        line = {key: value for key, value in line.items() if key != "crc"} if isinstance(line, dict) else line
        prefix = json.dumps(line, separators=(",", ":"))[:-1].encode()
        return prefix + build_checksum_suffix(prefix) + b"\n"

    data = b"".join(map(seal_line, lines))
    path.write_bytes(data + seal_line({"end": sha256(data).hexdigest()}))
    return path


def replay_recording(path):
    """Send each recorded request to a replay, and return its result."""
    recording = read_recording(path)
    engine = ReplayEngine(recording)
    for request in (event.request for event in recording.events):
        body = join_request(request.protocol, request.parameters, [node.message for node in request.list_messages()])
        fields = {name: getattr(request, name) for name in ("channel", "endpoint", "protocol", "task_path")}
        engine.try_handle_request(Request(body=body, **fields))
    return engine.finish(recording.exit_status)


def test_mutated_recording_is_read_or_refused_by_name(tmp_path):
    rng, path, statuses = random.Random(0), tmp_path / "run.jsonl", Counter()
    for _ in scale_iterations(150):
        lines = mutate_json(SAMPLE_LINES[:-1], rng, VALUES)
        status, output = invoke_cli("show", write_sealed(path, lines if isinstance(lines, list) else [lines]))
        statuses[status] += 1
        if status:
            assert "run.jsonl" in output
        elif path.read_bytes().startswith(b'{"otel_agent_diff_recording"'):
            assert len(read_recording(path).events) == path.read_bytes().count(b'\n{"event":')
            replay_recording(path)
    assert statuses.keys() == {0, 2}


def build_mutated_response(request, rng):
    if rng.random() < 0.4:
        document = json.loads(render_reply(request, Reply(text=SECRET, tool_calls=[CALL])).body.removeprefix(b"data:"))
        return Response(body=json.dumps(mutate_json(document, rng, VALUES)).encode())
    events = build_events(request.protocol, f"Use {SECRET}.", [ARGUMENTS])
    events = [mutate_json(event, rng, VALUES) if rng.random() < 0.15 else event for event in events]
    body = b"".join(b"data: %s\n\n" % json.dumps(event).encode() for event in events)
    offset = rng.randrange(len(body))
    insertion = rng.choice([b"", b"\n", b"\r", b"\xff", b"\n\ndata:", b":", b"\xef\xbb\xbf"])
    body = rng.choice([body, body, body[:offset], body[:offset] + insertion + body[offset:]])
    return Response(content_type="text/event-stream", body=body)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_mutated_provider_traffic_is_recorded_and_replayed(tmp_path, protocol):
    rng, key = random.Random(protocol), get_messages_key(protocol)
    for _ in scale_iterations(20):
        builder, prompt = RecordingBuilder(), [{"role": "user", "content": "Refund order 7."}]
        first_request = build_model_request(protocol, **{key: prompt})
        response = build_mutated_response(first_request, rng)
        assert rewrite_response(protocol, response, lambda text, _key: text) == response
        rewrite_response(protocol, response, lambda text, _key: text.upper())
        builder.add_event(first_request, response)
        builder.add_call("function", "refund", mutate_json(ARGUMENTS, rng, VALUES), result=rng.choice(VALUES))
        body = mutate_json(
            {key: prompt + MESSAGES[protocol], "tools": [{"name": "refund"}], "system": "a"}, rng, VALUES
        )
        builder.add_event(build_model_request(protocol, **body if isinstance(body, dict) else {key: body}), response)
        path = builder.write_file(tmp_path / "run.jsonl")
        assert invoke_cli("show", path)[0] == 0
        assert replay_recording(path).drift is None


@pytest.mark.parametrize(
    ("changes", "expected_text"),
    [
        ({5: SAMPLE_LINES[0]}, "line 6, starts a second"),
        ({5: SAMPLE_LINES[4] | {"parameters": 1, "references": []}}, "must be an object"),
    ],
)
def test_sealed_line_that_no_recorder_writes_is_refused(tmp_path, changes, expected_text):
    lines = (dict(enumerate(SAMPLE_LINES[:-1])) | changes).values()
    with pytest.raises(InputError, match=expected_text):
        read_recording(write_sealed(tmp_path / "run.jsonl", lines))


def build_message_line(index, **content):
    return {"message": str(index), "parent": str(index - 1) if index else None, **content}


@pytest.mark.parametrize("shared_part", ["parameter", "message", "history"])
def test_expansion_of_shared_values_is_refused_quickly(tmp_path, monkeypatch, shared_part):
    event, large_message = SAMPLE_LINES[4] | {"json": {}}, {"role": "user", "content": "a" * 2**20}
    lines = [SAMPLE_LINES[0], SAMPLE_LINES[1] | {"data": [large_message] if shared_part == "parameter" else []}]
    lines.append(build_message_line(0, data=large_message if shared_part == "message" else {"role": "user"}))
    for index in range(1, 5000):
        lines += build_message_line(index, same_as="0"), event | {"last_message": str(index)}
    if shared_part == "history":
        monkeypatch.setattr(expansion, "MAX_EXPANDED_BYTES", 2**27)
    path = write_sealed(tmp_path / "run.jsonl", lines)

    def check_refusal():
        status, output = invoke_cli("show", path)
        assert status == 2
        assert "run.jsonl exceeds the limit of" in output

    assert measure_cpu_seconds(check_refusal) < 2


@pytest.mark.parametrize("unit", ["key=1", "token: 1", 'key":"', "\\", "Bearer 1", "://a:", "sk-", "eyJ", "\n", '["'])
def test_repetitive_body_is_redacted_in_linear_time(unit):
    body = (unit * (100_000 // len(unit)) + "(").encode()
    request = Request(endpoint="POST /", protocol="chat", body=body)
    assert measure_cpu_seconds(RecordingBuilder().add_event, request, Response(body=b"data: " + body)) < 2
