"""Sub-agents in a trace that has only model spans."""

import json

import pytest
from trace_builder import NS_PER_MS, TraceBuilder


def add_turn(builder, input_messages, *parts):
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.input.messages": json.dumps(input_messages),
        "gen_ai.output.messages": json.dumps([{"role": "assistant", "parts": parts}]),
    }
    builder.add_span("chat", None, attributes)
    builder.now_ns += 10 * NS_PER_MS


def make_text_part(content):
    return {"type": "text", "content": content}


def make_request_part(name, **arguments):
    return {"type": "tool_call", "id": name, "name": name, "arguments": arguments}


def make_user_messages(content):
    return [{"role": "user", "parts": [make_text_part(content)]}]


def make_result_messages(**results):
    result_parts = [{"type": "tool_call_response", "id": name, "response": result} for name, result in results.items()]
    return [
        {"role": "assistant", "parts": [make_request_part(name) for name in results]},
        {"role": "tool", "parts": result_parts},
    ]


@pytest.mark.parametrize(
    ("order", "question", "reply"), [("ba", "{}?", "Well"), ("ba", "Find out", "{}!"), ("ab", "Find out", "Well")]
)
def test_new_conversation_is_assigned_to_pending_call(order, question, reply):
    """The call is matched by its argument, then by its result, then by order."""
    builder = TraceBuilder()
    add_turn(builder, make_user_messages("Go"), make_request_part("ask_a", q="a?"), make_request_part("ask_b", q="b?"))
    for agent in order:
        add_turn(builder, make_user_messages(question.format(agent)), make_request_part(f"get_{agent}"))
    for agent in order:
        add_turn(builder, make_result_messages(**{f"get_{agent}": 1}), make_text_part(reply.format(agent)))
    add_turn(builder, make_result_messages(ask_a="a!", ask_b="b!"), make_text_part("Done"))
    steps = [(step.agent, step.name) for step in builder.build_card().tools]
    assert steps == [("", "ask_a"), ("ask_a", "get_a"), ("", "ask_b"), ("ask_b", "get_b")]


def test_new_conversation_is_not_sub_agent_without_pending_call():
    builder = TraceBuilder()
    add_turn(builder, make_user_messages("Go"), make_request_part("get_a", q="Again"))
    add_turn(builder, make_result_messages(get_a=1), make_text_part("Done"))
    add_turn(builder, make_user_messages("Again"), make_request_part("get_b"))
    assert [step.agent for step in builder.build_card().tools] == ["", ""]
