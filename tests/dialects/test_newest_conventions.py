"""Read the newest revisions of the GenAI conventions. `tests/cases` covers result envelopes and `fetch_response`."""

import json

import pytest
from runs.test_inferred_steps import DONE, USER, build_loop, list_steps, make_reply, make_request
from trace_builder import TraceBuilder, build_trace, encode_attributes, make_call

from otel_agent_diff import diff


def remove_roles(messages):
    return [{"parts": message["parts"]} for message in messages]


def build_mcp_card(attributes, status_message=""):
    run = build_trace(make_call("refund", error="placeholder"))
    span = next(span for span in run.spans if span["name"] == "execute_tool refund")
    span["attributes"][-1:] = encode_attributes({"mcp.method.name": "tools/call"} | attributes)
    span["status"]["message"] = status_message
    return run.build_stored_card()


def build_referenced_card(**extra_attributes):
    run = TraceBuilder()
    agent = run.add_span("invoke_agent a", None, {"gen_ai.operation.name": "invoke_agent"}, 10**9)
    references = {f"gen_ai.{side}.messages_ref": f"s3://bucket/{side}.json" for side in ("input", "output")}
    run.add_span("chat", agent, {"gen_ai.operation.name": "chat"} | references | extra_attributes)
    run.now_ns += 10**7
    run.add_span("execute_tool refund", agent, {"gen_ai.tool.name": "refund"})
    return run.build_stored_card()


def test_transcription_is_text():
    audio = {"type": "blob", "modality": "audio", "content": "AAAA"}
    spoken_user = {"role": "user", "parts": [audio, {"type": "transcription", "content": "Help."}]}
    spoken = build_loop(([spoken_user], [make_reply(audio, DONE | {"type": "transcription"})])).build_card()
    assert spoken.turns == build_loop(([USER], [make_reply(DONE)])).build_card().turns
    assert not spoken.tools


def test_messages_without_roles_give_same_run():
    find, refund = make_request("find", "a"), make_request("refund", "b", amount=5)
    result = {"role": "tool", "parts": [{"type": "tool_call_response", "id": find["id"], "response": "found"}]}
    turns = ([USER], [make_reply(find)]), ([USER, make_reply(find, refund), result], [make_reply(DONE)])
    run = build_loop(*(list(map(remove_roles, turn)) for turn in turns))
    assert list_steps(run) == [("find", False), ("refund", True)]
    assert run.build_card() == build_loop(*turns).build_card()


@pytest.mark.parametrize(
    ("attributes", "status_message", "expected"),
    [
        ({}, "", ("refused", None)),
        ({}, "Connection closed", ("raised", None)),
        ({"rpc.response.status_code": "-32603"}, "", ("raised", "-32603")),
    ],
)
def test_mcp_error_type_other(attributes, status_message, expected):
    (step,) = build_mcp_card({"error.type": "_OTHER"} | attributes, status_message).tools
    assert (step.ending, step.error) == expected


def test_mcp_error_type_other_matches_tool_error():
    assert diff(*(build_mcp_card({"error.type": value}) for value in ("tool_error", "_OTHER"))).verdict == "pass"


def test_gap_names_content_stored_by_reference():
    card = build_referenced_card()
    result = diff(card, card)
    assert result.verdict == "incomplete"
    assert "both runs store their messages by reference" in result.gaps[0].message


def test_reference_beside_content_is_not_named():
    messages = {"gen_ai.input.messages": json.dumps([USER]), "gen_ai.output.messages": json.dumps([make_reply(DONE)])}
    card = build_referenced_card(**messages)
    (gap,) = diff(card, card).gaps
    assert "reference" not in gap.message
