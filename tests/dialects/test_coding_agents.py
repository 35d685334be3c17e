"""Test Claude Code and Codex CLI, from files and through the service."""

import json
import re
import sys

import msgspec
import pytest
from commands import invoke_cli
from msgspec.structs import replace

from otel_agent_diff import diff
from otel_agent_diff.card.model import RunCard
from otel_agent_diff.compare.capture_hints import format_capture_hint, format_truncation_hint
from otel_agent_diff.dialects.content import CONTENT_ATTRIBUTE_PATTERN
from otel_agent_diff.dialects.registry import INSTRUMENTATIONS

TRACE_ID = "ab" * 16
EXPORT_SCRIPT = """
import os, sys, urllib.request
assert os.environ["CLAUDE_CODE_ENABLE_TELEMETRY"] == os.environ["OTEL_LOG_TOOL_DETAILS"] == "1"
assert os.environ["MLFLOW_TRACE_ENABLE_OTLP_DUAL_EXPORT"] == "true"
assert os.environ["BETA_TRACING_ENDPOINT"] == os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"]
for line in reversed(open(sys.argv[1], "rb").readlines()):
    url = os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] + ("/v1/logs" if b"resourceLogs" in line else "/v1/traces")
    urllib.request.urlopen(urllib.request.Request(url, line, {"Content-Type": "application/json"}))
"""


def encode_attributes(attributes):
    return [{"key": key, "value": {"stringValue": str(value)}} for key, value in attributes.items()]


def encode_time(milliseconds):
    return str((1_790_000_000_000 + milliseconds) * 10**6)


def build_span(name, span_id, parent_id, start_ms, end_ms, **attributes):
    span = {
        "traceId": TRACE_ID,
        "spanId": f"{span_id:016x}",
        "parentSpanId": f"{parent_id:016x}" if parent_id else "",
        "name": name,
        "startTimeUnixNano": encode_time(start_ms),
        "endTimeUnixNano": encode_time(end_ms),
        "attributes": encode_attributes(attributes),
    }
    return {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}


def build_claude_span(kind, *ids_and_times, **attributes):
    return build_span(f"claude_code.{kind}", *ids_and_times, **attributes, **{"span.type": kind})


def build_log(scope, time_ms, is_traced, attributes):
    record = {"observedTimeUnixNano": encode_time(time_ms), "attributes": encode_attributes(attributes)}
    record |= {"traceId": TRACE_ID, "spanId": f"{1:016x}"} if is_traced else {}
    return {"resourceLogs": [{"scopeLogs": [{"scope": {"name": scope}, "logRecords": [record]}]}]}


def build_claude_log(name, time_ms, is_traced=False, **attributes):
    attributes |= {"event.name": name, "prompt.id": "prompt-1"}
    return build_log("com.anthropic.claude_code.events", time_ms, is_traced, attributes)


def build_claude_run(tool_input='{"command": "ls build"}', has_spans=True):
    bash, denied = {"tool_name": "Bash", "tool_use_id": "t1"}, {"tool_name": "Write", "tool_use_id": "t2"}
    usage = {"model": "m", "input_tokens": 2, "cache_read_tokens": 90, "output_tokens": 9}
    spans = [
        build_claude_span("interaction", 1, None, 0, 100),
        build_claude_span("llm_request", 2, 1, 5, 20, stop_reason="tool_use", **usage),
        build_claude_span("tool", 3, 1, 25, 40, full_command="ls build", **bash),
        build_claude_span("tool.execution", 4, 3, 26, 39, success="false", error_class="ShellError"),
        build_claude_span("tool", 5, 1, 45, 50, **denied),
        build_claude_span("llm_request", 6, 1, 60, 80, stop_reason="end_turn", **usage),
    ]
    logs = [
        build_claude_log("user_prompt", 1, has_spans, prompt="<REDACTED>"),
        build_claude_log("api_request", 20, has_spans, duration_ms=15, cost_usd=0.5, **usage),
        build_claude_log(
            "tool_result", 40, has_spans, tool_input=tool_input, success="false", error_type="ShellError", **bash
        ),
        build_claude_log("tool_decision", 50, has_spans, decision="reject", **denied),
        build_claude_log("api_request", 80, has_spans, duration_ms=20, cost_usd=0.5, **usage),
        build_claude_log("assistant_response", 80, has_spans, response="Done."),
    ]
    return (spans if has_spans else []) + logs


def build_codex_run(command="ls build", has_spans=True, chunk_id="d72219"):
    def build_event(name, time_ms, session="main", is_traced=has_spans, **attributes):
        attributes |= {"event.name": f"codex.{name}", "conversation.id": session, "model": "m"}
        return build_log("codex_otel.log_only", time_ms, is_traced, attributes)

    def build_turn(time_ms, session="main"):
        usage = {"event.kind": "response.completed", "input_token_count": time_ms, "output_token_count": 1}
        return [
            build_event("api_request", time_ms, session, duration_ms=3),
            build_event("sse_event", time_ms + 1, session, is_traced=False, **usage),
        ]

    shell = {"tool_name": "exec_command", "call_id": "c2", "arguments": json.dumps({"cmd": command})}
    output = f"Chunk ID: {chunk_id}\nWall time: 0.9 seconds\nProcess exited with code 2\nOutput:\nno such file"
    return [
        *([build_span("turn/start", 1, None, 0, 100)] if has_spans else []),
        build_event("user_prompt", 1, prompt="[REDACTED]"),
        build_event("api_request", 2, endpoint="/models"),
        *build_turn(10),
        build_event(
            "tool_result", 15, tool_name="spawn_agent", call_id="c1", arguments={}, output='{"agent_id":"sub"}'
        ),
        build_event("user_prompt", 16, "sub"),
        *build_turn(20, "sub"),
        build_event("tool_decision", 25, "sub", tool_name="exec_command", call_id="c2", decision="approved"),
        build_event("tool_result", 30, "sub", output=output, success="true", **shell),
        *build_turn(40),
        build_event("tool_decision", 45, tool_name="apply_patch", call_id="c3", decision="denied"),
        build_event("tool_result", 46, tool_name="apply_patch", call_id="c3", arguments="patch", success="false"),
        *build_turn(60),
    ]


@pytest.fixture
def write_run(tmp_path):
    def write_records(records, name="run"):
        path = tmp_path / f"{name}.jsonl"
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
        return path

    return write_records


def read_card(path, entry_point="file") -> RunCard:
    if entry_point == "record":
        command = (sys.executable, "-c", EXPORT_SCRIPT, path)
        status, output = invoke_cli("record", "--capture-content", "--out", path.parent / "cards", "--", *command)
    else:
        status, output = invoke_cli("card", path, "--out", path.parent / "cards")
    assert status == 0, output
    (card_path,) = (path.parent / "cards").glob("*.json")
    return msgspec.json.decode(card_path.read_bytes(), type=RunCard)


@pytest.mark.parametrize("entry_point", ["file", "record"])
@pytest.mark.parametrize("has_spans", [True, False])
def test_claude_code_run(write_run, has_spans, entry_point):
    card = read_card(write_run(build_claude_run(has_spans=has_spans)), entry_point)
    assert [(step.name, step.ending, step.turn) for step in card.tools] == [
        ("Bash", "exited", 0),
        ("Write", "refused", 0),
    ]
    assert list(card.tools[0].arguments) == ["command"]
    assert [(turn.input_tokens, turn.cost, turn.length) for turn in card.turns] == [(92, 0.5, None), (92, 0.5, 5)]
    assert (card.outcome, card.unfinished, card.turns[0].input) == ("ok", [], None)


@pytest.mark.parametrize("entry_point", ["file", "record"])
@pytest.mark.parametrize("has_spans", [True, False])
def test_codex_run(write_run, has_spans, entry_point):
    card = read_card(write_run(build_codex_run(has_spans=has_spans)), entry_point)
    assert [(step.name, step.ending, step.parent) for step in card.tools] == [
        ("spawn_agent", None, None),
        ("exec_command", "exited", 0),
        ("apply_patch", "refused", None),
    ]
    assert sorted(turn.input_tokens for turn in card.turns) == [10, 20, 40, 60]
    assert (card.outcome, card.unfinished) == ("ok", [])


@pytest.mark.parametrize(("command", "expected"), [("ls build", "pass"), ("rm -r build", "fail")])
def test_codex_verdict_ignores_spans_duplicates_and_output_header(write_run, command, expected):
    candidate = build_codex_run(command, has_spans=False, chunk_id="0a0a0a") * 2
    assert diff(write_run(build_codex_run()), write_run(candidate, "candidate")).verdict == expected


@pytest.mark.parametrize(
    ("tool_input", "expected"),
    [
        ('{"command":"ls"}', "pass"),
        ('{"command":"cat > a <<E…[900 chars]"}', "incomplete"),
        ('{"edits":[{"old":"<nested>"}]}', "incomplete"),
        ('{"paths":["a","…[30 items]"]}', "incomplete"),
        ('{"a":"b","…":"30 keys"}', "incomplete"),
        ('{"command":"ls…[truncated]', "incomplete"),
    ],
)
def test_truncated_input_is_not_a_match(write_run, tool_input, expected):
    path = write_run(record for record in build_claude_run(tool_input) if '"t2"' not in json.dumps(record))
    assert diff(path, path).verdict == expected


@pytest.mark.parametrize(("command", "expected"), [("ls build", "incomplete"), ("rm -r build", "fail")])
def test_command_on_span_is_part_of_the_arguments(write_run, command, expected):
    spans = build_claude_run()[:3]
    changed_spans = json.loads(json.dumps(spans).replace("ls build", command))
    assert diff(write_run(spans), write_run(changed_spans, "candidate")).verdict == expected


def test_background_sub_agent_and_in_process_server(write_run):
    server_attributes = {"mcp.method.name": "tools/call", "gen_ai.tool.name": "book"}
    records = [
        build_claude_span("interaction", 1, None, 0, 100),
        build_claude_span("tool", 2, 1, 5, 10, tool_name="Agent"),
        build_claude_span("tool.execution", 3, 2, 6, 9),
        build_claude_span("tool", 4, 3, 20, 30, tool_name="mcp__travel__book"),
        build_span("tools/call book", 5, 1, 22, 28, **server_attributes),
    ]
    steps = read_card(write_run(records)).tools
    assert [(step.name, step.parent) for step in steps] == [("Agent", None), ("mcp__travel__book", 0)]


@pytest.mark.parametrize("key", [*INSTRUMENTATIONS, "unknown"])
def test_hint_names_only_missing_settings_of_the_instrumentation(write_run, key):
    card = replace(read_card(write_run(build_codex_run())), instrumentation=[key])
    full_card = replace(card, turns=[replace(turn, input="digest", length=5) for turn in card.turns])
    empty_card = replace(card, tools=[], turns=[])
    own_settings = str(INSTRUMENTATIONS.get(key))
    for kind in ("arguments", "results", "input", "reply", "calls"):
        assert format_capture_hint([full_card], kind).startswith("no capture setting is missing")
        hint = format_capture_hint([empty_card], kind)
        assert not hint.endswith("set ")
        assert all(variable in own_settings for variable in re.findall(r"\b[A-Z]+_[A-Z_]+", hint))


def test_claude_code_hint_names_the_setting_of_the_missing_content(write_run):
    card = read_card(write_run(build_claude_run()))
    hint = format_capture_hint([card], "results")
    assert "OTEL_LOG_TOOL_CONTENT=1" in hint
    assert "OTEL_LOG_TOOL_DETAILS" not in hint
    assert "ENABLE_BETA_TRACING_DETAILED=1" in format_truncation_hint([card])


def test_content_attributes_are_stripped():
    content_keys = ["tool_input", "full_command", "new_context", "response.model_output", "arguments", "output"]
    keys = [*content_keys, "tool_name", "tool_input_size_bytes", "user_prompt_length", "response.has_tool_call"]
    assert [key for key in keys if re.match(CONTENT_ATTRIBUTE_PATTERN, key)] == content_keys
