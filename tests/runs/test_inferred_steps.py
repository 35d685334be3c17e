"""Every record of a call counts, and a run that shows nothing is incomplete."""

import json

import pytest
from ingest.test_missing_content import get_verdict
from trace_builder import TraceBuilder, build_trace, encode_attributes, make_call

USER = {"role": "user", "parts": [{"type": "text", "content": "Help."}]}
DONE = {"type": "text", "content": "Done."}


def make_request(name, call_id, **arguments):
    return {"type": "tool_call", "id": call_id and call_id * 20, "name": name, "arguments": arguments}


def make_reply(*parts):
    return {"role": "assistant", "parts": list(parts)}


def build_loop(*turns, operations=()):
    """Build a run with a model span for each pair of input and output messages in `turns`."""
    run = TraceBuilder()
    agent = run.add_span("invoke_agent a", None, {"gen_ai.operation.name": "invoke_agent"}, 10**9)
    for index, (history, output) in enumerate(turns):
        run.now_ns += 10**7
        attributes = {
            "gen_ai.operation.name": operations[index] if operations else "chat",
            "gen_ai.response.id": "response" if operations else None,
            "gen_ai.tool.definitions": '[{"name": "any"}]',
            "gen_ai.input.messages": json.dumps(history),
            "gen_ai.output.messages": json.dumps(output),
        }
        run.add_span("chat", agent, attributes)
    return run


def list_steps(run):
    return [(step.name, step.inferred) for step in run.build_stored_card().tools]


@pytest.mark.parametrize("call_ids", [("a", "b"), (None, None)])
@pytest.mark.parametrize("has_message_per_call", [False, True])
def test_call_known_only_from_history_is_step(call_ids, has_message_per_call):
    find, refund = make_request("find", call_ids[0]), make_request("refund", call_ids[1], amount=5)
    history = [make_reply(find), make_reply(refund)] if has_message_per_call else [make_reply(find, refund)]
    run = build_loop(([USER], [make_reply(find)]), ([USER, *history], [make_reply(DONE)]))
    assert list_steps(run) == [("find", False), ("refund", True)]


def test_history_that_precedes_run_adds_no_step():
    turn = [USER, make_reply(make_request("refund", "a"))], [make_reply(DONE)]
    assert list_steps(build_loop(turn, turn)) == []


def test_history_with_new_ids_adds_no_step():
    first_turn = [USER], [make_reply(make_request("refund", None, amount=5))]
    run = build_loop(first_turn, ([USER, make_reply(make_request("refund", "a", amount=5))], [make_reply(DONE)]))
    assert list_steps(run) == [("refund", False)]


@pytest.mark.parametrize("chunks", [[None, None, '{"n": 5}'], ['{"n"', ": 5}"], ['{"n"', '{"n": 5}']])
def test_stream_chunks_are_one_call(chunks):
    output = [make_reply(make_request("refund", "a") | {"arguments": chunk}) for chunk in chunks]
    whole = build_loop(([USER], [make_reply(make_request("refund", "a", n=5))]))
    assert get_verdict(whole, build_loop(([USER], output))) == "pass"


@pytest.mark.parametrize(
    ("part_type", "expected_verdict"),
    [("browser_action", "fail"), ("_OTHER", "fail"), ("thinking", "pass"), ("image_url", "pass"), ("uri", "pass")],
)
def test_unknown_part_is_compared_unless_passive(part_type, expected_verdict):
    runs = (build_loop(([USER], [make_reply({"type": part_type, "value": value}, DONE)])) for value in ("ls", "rm"))
    assert get_verdict(*runs) == expected_verdict


@pytest.mark.parametrize("first_operation", ["chat", "fetch_response"])
def test_fetches_of_one_response_are_one_turn(first_operation):
    turn = [USER], [make_reply(make_request("refund", "a"))]
    run = build_loop(turn, turn, operations=[first_operation, "fetch_response"])
    assert list_steps(run) == [("refund", first_operation != "chat")]


@pytest.mark.parametrize(
    "attributes",
    [
        {"openinference.span.kind": "GUARDRAIL", "input.value": "Some wording."},
        {"langfuse.observation.type": "guardrail"},
        {"traceloop.span.kind": "guardrail"},
        {"gen_ai.operation.name": "apply_guardrail"},
    ],
)
def test_guardrail_is_step(attributes):
    guarded = build_trace(make_call("pay"))
    guarded.add_span("pii_guard", guarded.spans[0], attributes)
    assert list_steps(guarded) == [("pay", False), ("pii_guard", True)]
    assert get_verdict(guarded, guarded) == "pass"
    assert get_verdict(guarded, build_trace(make_call("pay"))) == "fail"


def test_run_without_reply_or_step_is_incomplete():
    run = TraceBuilder()
    run.add_span("a", None, {"gen_ai.operation.name": "invoke_agent", "gen_ai.tool.definitions": '[{"name": "pay"}]'})
    assert get_verdict(run, run) == "incomplete"


@pytest.mark.parametrize(
    ("attributes", "expected_verdict"),
    [
        ({"aggregation.is_summary": True, "aggregation.span_count": 50}, "incomplete"),
        ({"@jaeger@warnings": ["trace has more than 3 spans, showing first 3 spans only"]}, "incomplete"),
        ({"@jaeger@warnings": ["clock skew adjustment disabled"]}, "pass"),
    ],
)
def test_backend_mark_of_removed_spans(attributes, expected_verdict):
    run = build_trace(make_call("pay"))
    run.spans[0]["attributes"] += encode_attributes(attributes)
    assert get_verdict(run, run) == expected_verdict
