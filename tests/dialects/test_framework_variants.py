"""Read the variants that frameworks write, and that backends return, as the same steps."""

from json import dumps

import pytest
from trace_builder import NS_PER_MS, TraceBuilder, read_records

from otel_agent_diff.dialects.observe import observe_span
from otel_agent_diff.telemetry import Span, SpanEvent, SpanMetadata
from otel_agent_diff.values.parsing import parse_value

ARGUMENTS = {"order": "L-7"}
OPENAI_CALL = {"id": "c1", "type": "function", "function": {"name": "refund", "arguments": dumps(ARGUMENTS)}}
USER_MESSAGE = {"role": "user", "content": "Refund it."}
CALL_MESSAGE = {"role": "assistant", "tool_calls": [OPENAI_CALL]}
STREAM_END_TEMPLATE = "streaming response from {request_data[model]!r} took {duration:.2f}s"


def read_step(attributes, name="span", events=()):
    span = Span(SpanMetadata("1" * 32, "2" * 16, "", 1, 2), name, attributes, events)
    return observe_span(span)[0]


def build_card(*spans):
    """Build the card of consecutive sibling `spans`, each a name and attributes."""
    builder = TraceBuilder()
    root = builder.add_span("job", None, {}, duration_ns=1000 * NS_PER_MS)
    for name, attributes in spans:
        builder.now_ns += 10 * NS_PER_MS
        builder.add_span(name, root, attributes)
    return builder.build_card()


def list_requests(turn):
    return [(request.name, parse_value(request.arguments)[0]) for request in turn.output.tool_requests]


def build_logfire_span(template, request, **attributes):
    return template, {"logfire.msg_template": template, "request_data": dumps(request), **attributes}


def test_logfire_chat_completion_without_genai_attributes():
    request = {"model": "m", "messages": [USER_MESSAGE]}
    template = "Chat Completion with {request_data[model]!r}"
    _, attributes = build_logfire_span(template, request, response_data=dumps({"message": CALL_MESSAGE}))
    turn = read_step(attributes)
    assert (turn.model, turn.input.user_message) == ("m", "Refund it.")
    assert list_requests(turn) == [("refund", ARGUMENTS)]


@pytest.mark.parametrize("attributes", [{"error.type": "Timeout"}, {"request_data": '{"stream": true}'}])
def test_logfire_history_is_not_a_reply_without_a_response(attributes):
    base = {"gen_ai.system": "openai", "events": dumps([USER_MESSAGE, CALL_MESSAGE])}
    assert read_step(base | attributes, name="Responses API").output is None


def test_logfire_truncated_events_have_no_reply():
    events = dumps([USER_MESSAGE, CALL_MESSAGE, {"role": "tool", "content": "done"}])[:-30]
    assert read_step({"gen_ai.system": "openai", "events": events}, name="Responses API").output is None


def test_logfire_concurrent_streams_are_paired_by_message():
    def build_request(text):
        return {"model": "m", "stream": True, "messages": [{"role": "user", "content": text}]}

    card = build_card(
        *(build_logfire_span("Chat Completion with {model}", build_request(text)) for text in ("a", "b")),
        *(
            build_logfire_span(STREAM_END_TEMPLATE, build_request(text), response_data=dumps({"text": text * 2}))
            for text in ("b", "a")
        ),
    )
    assert [turn.text for turn in card.turns] == ["aa", "bb"]


def test_logfire_function_without_sensitive_data_has_no_content():
    attributes = {"logfire.msg_template": "Function: {name}", "gen_ai.system": "openai", "name": "refund"}
    execution = read_step(attributes | {"input": "null", "output": "null"})
    assert (execution.name, execution.arguments, execution.result) == ("refund", None, None)


def test_adk_call_and_response_spans_are_one_step():
    common = {"gcp.vertex.agent.llm_request": "{}"}
    card = build_card(
        ("tool_call [refund]", common | {"gcp.vertex.agent.tool_call_args": dumps(ARGUMENTS)}),
        ("tool_response [refund]", common | {"gcp.vertex.agent.tool_response": '{"sent": true}'}),
        ("tool_response", common),
    )
    (step,) = card.tools
    assert (step.name, list(step.arguments), card.turns) == ("refund", ["order"], [])
    assert step.result is not None


def test_beeai_events_are_one_turn_and_one_call():
    model, tool = {"openinference.span.kind": "LLM"}, {"openinference.span.kind": "TOOL", "tool.name": "Wikipedia"}
    card = build_card(
        ("agent.react.start-1", {"openinference.span.kind": "AGENT"}),
        ("backend.openai.chat.start-2", model | {"input.value": "Search."}),
        ("backend.openai.chat.success-2", model | {"output.value": "Searching."}),
        ("backend.openai.chat.finish-2", model),
        ("tool.search.wikipedia.start-3", tool | {"tool.parameters": "{'query': 'Oslo'}"}),
        ("tool.search.wikipedia.success-3", tool | {"output.value": "A city."}),
        ("tool.search.wikipedia.finish-3", tool),
    )
    assert [turn.text for turn in card.turns] == ["Searching."]
    assert [(step.name, list(step.arguments), bool(step.result)) for step in card.tools] == [
        ("Wikipedia", ["query"], True)
    ]


@pytest.mark.parametrize(
    ("content", "suffix", "expected_result", "expected_ending"),
    [
        ("TextBlock(type='text', text='sent', id='a1')", "state=<State.SUCCESS: 'success'>", "sent", None),
        ("TextBlock(type='text', text=\"it's <no>\")", "state=<State.ERROR: 'error'>", "it's <no>", "refused"),
        (
            "TextBlock(type='text', text=\"state=<State.ERROR: 'error'>\")",
            "id='1'",
            "state=<State.ERROR: 'error'>",
            None,
        ),
        ("{'type': 'text', 'text': 'sent'}", "metadata=None, stream=False", "sent", None),
        ("TextBlock(type='text', text='se", "", None, None),
    ],
)
def test_agentscope_response(content, suffix, expected_result, expected_ending):
    result = dumps(f"ToolResponse(content=[{content}], {suffix})")
    execution = read_step({"gen_ai.tool.name": "refund", "gen_ai.tool.call.result": result})
    assert execution.result == expected_result
    assert (execution.error_info and execution.error_info.ending) == expected_ending


def test_strands_blocks_inside_a_text_part():
    blocks = [{"text": "Yes."}, {"toolUse": {"toolUseId": "c1", "name": "refund", "input": ARGUMENTS}}]
    messages = dumps([{"role": "assistant", "parts": [{"type": "text", "content": blocks}]}])
    event = SpanEvent("gen_ai.client.inference.operation.details", {"gen_ai.output.messages": messages})
    turn = read_step({"gen_ai.operation.name": "chat", "gen_ai.event.start_time": "0"}, events=[event])
    assert (turn.output.text, list_requests(turn)) == ("Yes.", [("refund", ARGUMENTS)])


@pytest.mark.parametrize(
    ("parameters", "holds_values"),
    [
        (ARGUMENTS, True),
        ([1, 2], True),
        ({"type": "object", "properties": {"order": {}}}, False),
        ({"order": {"type": "string"}}, False),
        ({"order": "string"}, False),
        (["order"], False),
        ({}, False),
    ],
)
def test_tool_parameters_are_arguments_unless_a_schema(parameters, holds_values):
    execution = read_step({"openinference.span.kind": "TOOL", "tool.name": "t", "tool.parameters": dumps(parameters)})
    assert execution.arguments == (dumps(parameters) if holds_values else None)


def test_parsed_input_value_loses_its_envelope():
    attributes = {"openinference.span.kind": "TOOL", "tool.name": "t", "input.value": {"kwargs": ARGUMENTS}}
    assert read_step(attributes).arguments == ARGUMENTS


def test_phoenix_flattened_arguments_are_nested_again():
    prefix = "gen_ai.tool.call.arguments"
    row = {
        "name": "execute_tool refund",
        "context": {"trace_id": "1" * 32, "span_id": "2" * 16},
        "span_kind": "TOOL",
        "start_time": "2026-05-01T09:00:00+00:00",
        "attributes": {"gen_ai.tool.name": "refund", f"{prefix}.items.0.sku": "a", f"{prefix}.counts.0": 2},
    }
    span, *_ = read_records(dumps({"data": [row], "next_cursor": None}).encode(), "page")
    assert observe_span(span)[0].arguments == {"items": [{"sku": "a"}], "counts": {"0": 2}}


@pytest.mark.parametrize("call_count", [1, 2])
def test_lower_cased_span_takes_the_requested_name(call_count):
    calls = [{"type": "tool_call", "name": "refundOrder", "arguments": {"id": index}} for index in range(call_count)]
    messages = dumps([{"role": "assistant", "parts": calls}])
    card = build_card(
        ("chat", {"gen_ai.operation.name": "chat", "gen_ai.output.messages": messages}),
        *[("refundorder", {"langfuse.observation.type": "tool"})] * call_count,
    )
    assert [step.name for step in card.tools] == ["refundOrder"] * call_count


def test_langfuse_tool_definition_is_not_a_result():
    definition = {"role": "tool", "content": {"type": "function", "function": {"name": "refund"}}}
    messages = dumps([USER_MESSAGE, CALL_MESSAGE, definition])
    turn = read_step({"langfuse.observation.type": "generation", "langfuse.observation.input": messages})
    assert turn.input.tool_results == []


def test_langfuse_span_is_a_tool_only_with_its_own_message():
    message = {"id": ["messages", "ToolMessage"], "kwargs": {"name": "refund", "tool_call_id": "c1", "content": "sent"}}
    attributes = {"langfuse.observation.type": "span", "langfuse.observation.output": dumps(message)}
    card = build_card(("tools", attributes), ("refund", attributes))
    assert [step.name for step in card.tools] == ["refund"]
    assert read_step(attributes, name="refund").result == "sent"


def test_vercel_approval_decision_is_the_result_of_its_request():
    call = {"type": "tool_call", "id": "c1", "name": "refund", "arguments": ARGUMENTS}
    request = {"type": "tool_approval_request", "approval_id": "a1", "tool_call_id": "c1"}
    reply = {"role": "assistant", "parts": [call, request]}
    decision = {"role": "tool", "parts": [{"type": "tool_approval_response", "approval_id": "a1", "approved": False}]}
    card = build_card(
        ("chat", {"gen_ai.operation.name": "chat", "gen_ai.output.messages": dumps([reply])}),
        ("chat", {"gen_ai.operation.name": "chat", "gen_ai.input.messages": dumps([reply, decision])}),
    )
    assert {step.name: bool(step.result) for step in card.tools} == {"refund": False, "tool_approval_request": True}
