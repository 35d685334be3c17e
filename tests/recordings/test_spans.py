import json
import subprocess
import sys

import pytest
from commands import collect_all_outputs, invoke_cli
from recordings.builder import RecordingBuilder, build_model_request, build_refund_run, build_result, start_conversation

from otel_agent_diff.protocols.model import Response, ToolCall
from otel_agent_diff.protocols.registry import build_request
from otel_agent_diff.sources.loader import load_cards
from otel_agent_diff.values.hashing import Hasher


@pytest.fixture
def load_card(tmp_path):
    def load_card(builder, exit_status=0):
        (card,) = load_cards([builder.write_file(tmp_path / "run.jsonl", exit_status)], "all", Hasher())
        return card

    return load_card


def test_every_command_reads_recording(tmp_path):
    baseline = build_refund_run().write_file(tmp_path / "a.jsonl")
    candidate = build_refund_run(74.85).write_file(tmp_path / "b.jsonl.zst")
    outputs = collect_all_outputs(baseline, candidate, tmp_path)
    assert [outputs[label][0] for label in ("text", "show", "card", "accept")] == [1, 0, 0, 0]
    assert "49.9 → 74.85" in outputs["text"][1]
    assert invoke_cli("learn", baseline, candidate)[0] == 0
    assert invoke_cli(tmp_path / "baselines", candidate)[0] == 0


def test_directories_pair_by_case(tmp_path):
    for side, amount in (("a", 2.0), ("b", 3.0)):
        build_refund_run(1.0, case="small").write_file(tmp_path / side / "small.jsonl")
        build_refund_run(amount, case="large").write_file(tmp_path / side / "large.jsonl.zst")
    exit_status, output = invoke_cli(tmp_path / "a", tmp_path / "b")
    assert exit_status == 1
    assert "large" in output


def test_stdin(tmp_path):
    path = build_refund_run().write_file(tmp_path / "run.jsonl.zst")
    command = [sys.executable, "-m", "otel_agent_diff", "-", path]
    assert subprocess.run(command, input=path.read_bytes(), capture_output=True).stdout.startswith(b"PASS")


def test_function_call_joins_request(load_card):
    card = load_card(build_refund_run())
    assert (card.case, card.outcome, card.unfinished, len(card.turns)) == ("refund", "ok", [], 2)
    assert [(step.name, step.ok, step.duration_us) for step in card.tools] == [("issue_refund", True, 1_000_000)]


def test_exit_status_fails_run(load_card):
    assert load_card(build_refund_run(), exit_status=3).outcome == "failed"


def test_failed_function_and_mcp_calls(load_card):
    builder, messages = RecordingBuilder(), start_conversation()
    tools = [{"name": "order", "annotations": {"readOnlyHint": True}}]
    builder.add_call("mcp", "shop tools/list", {}, result={"tools": tools})
    builder.add_turn(messages, calls=[ToolCall("call_1", "shop_order", {"id": 7})])
    builder.add_call("mcp", "shop tools/call", {"name": "order", "arguments": {"id": 7}}, result={"isError": True})
    builder.add_call("function", "Bank.refund", {"id": 7}, error={"type": "ValueError", "message": "no"})
    steps = load_card(builder).tools
    assert [(step.name, step.ok) for step in steps] == [("shop_order", False), ("refund", False)]
    assert steps[0].read_only


def test_retries_are_one_turn(load_card):
    builder, request = RecordingBuilder(), build_model_request("chat", messages=start_conversation())
    builder.add_event(request, Response(status=429, body=b"{}"))
    builder.add_event(request, Response(status=0, is_aborted=True))
    assert load_card(builder).outcome == "failed"
    builder.add_reply(request, "Done.")
    card = load_card(builder)
    assert (card.outcome, len(card.turns)) == ("ok", 1)


def test_unreadable_reply_does_not_pass(tmp_path):
    builder = RecordingBuilder()
    builder.add_event(build_model_request("chat", messages=start_conversation()), Response(body=b"<html>"))
    path = builder.write_file(tmp_path / "run.jsonl")
    assert invoke_cli(path, path)[0] == 3


def test_previous_response_id(tmp_path):
    for total in (10, 20):
        builder = RecordingBuilder()
        builder.add_reply(build_model_request("responses", input="Look."), calls=[ToolCall("c", "get_order", {})])
        output = {"type": "function_call_output", "call_id": "c", "output": json.dumps({"total": total})}
        builder.add_reply(build_model_request("responses", input=[output], previous_response_id="resp_1"), "Done.")
        builder.write_file(tmp_path / f"{total}.jsonl")
    assert "10 → 20" in invoke_cli(tmp_path / "10.jsonl", tmp_path / "20.jsonl")[1]


@pytest.mark.parametrize("generated_id", [{}, {"id": "client_1"}])
def test_gemini_results_join_calls(tmp_path, generated_id):
    builder, contents = RecordingBuilder(), [{"role": "user", "parts": [{"text": "Look."}]}]
    call = {"name": "get_order", "args": {}}
    body = json.dumps({"candidates": [{"content": {"parts": [{"functionCall": call}]}, "finishReason": "STOP"}]})
    builder.add_event(build_model_request("gemini", contents=contents), Response(body=body.encode()))
    result = {"name": "get_order", "response": {"total": 1234}}
    contents += [
        {"role": "model", "parts": [{"functionCall": call | generated_id}]},
        {"role": "user", "parts": [{"functionResponse": result | generated_id}]},
    ]
    builder.add_reply(build_model_request("gemini", contents=contents), "Done.")
    output = invoke_cli("show", builder.write_file(tmp_path / "run.jsonl"))[1]
    assert "1234" in output
    assert output.count("get_order") == 1


@pytest.mark.parametrize("is_replayable", [False, True])
def test_interleaved_sub_agents(load_card, is_replayable):
    builder, messages, topics = RecordingBuilder(), start_conversation(), ("prices", "stock")
    builder.add_turn(messages, calls=[ToolCall(topic, "delegate", {"task": topic}) for topic in topics])
    conversations = {topic: start_conversation(topic) for topic in topics}
    for topic in topics if is_replayable else ():
        builder.add_call("function", "delegate", {"task": topic}, duration=11, result=f"Read {topic}.")
    for topic, conversation in conversations.items():
        builder.add_turn(conversation, calls=[ToolCall(f"call_{topic}", f"get_{topic}", {})])
    for topic, conversation in conversations.items():
        builder.add_turn([*conversation, build_result(f"call_{topic}", 1)], f"Read {topic}.")
    builder.add_turn(messages + [build_result(topic, f"Read {topic}.") for topic in topics], "Done.")
    steps = [(step.name, step.parent) for step in load_card(builder).tools]
    assert steps == [("delegate", None), ("get_prices", 0), ("delegate", None), ("get_stock", 2)]


def test_http_request_is_step_outside_tool_call(load_card):
    builder, messages = RecordingBuilder(), start_conversation()
    builder.add_turn(messages, calls=[ToolCall("call_1", "get_order", {})])
    builder.add_event(build_request("GET", "https://shop.test/orders/7", b""), Response(body=b"{}"))
    builder.add_turn([*messages, build_result("call_1", {})], "Done.")
    builder.add_event(build_request("POST", "https://provider.test/v1/embeddings", b"{}"), Response(body=b"{}"))
    builder.add_event(build_request("POST", "https://shop.test/refunds", b'{"id":7}'), Response(body=b"{}"))
    assert [step.name for step in load_card(builder).tools] == ["get_order", "http_post"]


def test_provider_tool_calls_are_steps(load_card):
    builder = RecordingBuilder()
    search = {"type": "web_search_call", "id": "ws_1", "status": "completed", "action": {"query": "kettle"}}
    body = json.dumps({"id": "resp_1", "status": "completed", "output": [search]})
    builder.add_event(build_model_request("responses", input="Search."), Response(body=body.encode()))
    call = {"type": "mcp_tool_use", "id": "mcp_1", "name": "issue_refund", "input": {"order": 7}}
    body = json.dumps({"role": "assistant", "content": [call], "stop_reason": "end_turn"})
    builder.add_event(build_model_request("anthropic", messages=start_conversation()[1:]), Response(body=body.encode()))
    assert [step.name for step in load_card(builder).tools] == ["web_search", "issue_refund"]
