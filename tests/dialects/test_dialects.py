"""Each dialect gives the same steps as the current GenAI conventions.

The fixtures are real recordings of one scenario, without the largest attributes that no dialect reads.
"""

import json
import random
from json import dumps
from pathlib import Path

import pytest
from trace_builder import (
    NS_PER_MS,
    UNRECORDED,
    TraceBuilder,
    build_trace,
    encode_attributes,
    encode_value,
    make_call,
    read_records,
)

from otel_agent_diff import diff
from otel_agent_diff.card.builder import build_card, create_digester
from otel_agent_diff.compare.comparator import compare_cards
from otel_agent_diff.dialects import capture, registry
from otel_agent_diff.dialects.observe import observe_log, observe_span
from otel_agent_diff.ingest.digesting import TraceDigester, digest_traces
from otel_agent_diff.ingest.trace import Trace
from otel_agent_diff.policy.model import Policy
from otel_agent_diff.telemetry import Span
from otel_agent_diff.values.hashing import Hasher

FIXTURES = sorted((Path(__file__).parents[1] / "fixtures").glob("research-*.jsonl"))
ARGUMENTS = {"order_id": "42"}
RESULTS = ["RATE = 0.2\n", "42", "", "[1/3] built", {"exit_code": 1, "output": "no"}, ["a", "b"], "Error: no file"]


def serialize_result(result):
    return result if isinstance(result, str) else dumps(result)


def build_langchain_message(result):
    return {"content": serialize_result(result), "type": "tool", "tool_call_id": "c1", "status": "success"}


def build_openinference_attributes(input_value, output_value):
    return {
        "openinference.span.kind": "TOOL",
        "tool.name": "t",
        "input.value": input_value,
        "output.value": dumps(output_value),
    }


TOOL_SPANS = {
    "openinference, langchain": lambda result: build_openinference_attributes(
        "42", {"type": "tool", "data": build_langchain_message(result)}
    ),
    "openinference, llamaindex": lambda result: build_openinference_attributes(
        dumps({"kwargs": ARGUMENTS | {"ctx": "<a.Context object at 0x7f01>"}}),
        {"blocks": [], "tool_name": "t", "raw_input": {}, "raw_output": result, "is_error": False},
    ),
    "openllmetry": lambda result: {
        "traceloop.span.kind": "tool",
        "traceloop.entity.name": "t",
        "traceloop.entity.input": dumps({"input_str": str(ARGUMENTS), "tags": ["seq:1"], "inputs": ARGUMENTS}),
        "traceloop.entity.output": dumps(
            {"output": {"lc": 1, "kwargs": build_langchain_message(result)}, "kwargs": {}}
        ),
    },
    "vercel": lambda result: {
        "ai.operationId": "ai.toolCall",
        "ai.toolCall.name": "t",
        "ai.toolCall.args": dumps(ARGUMENTS),
        "ai.toolCall.result": dumps(result),
    },
    "adk": lambda result: {
        "gen_ai.tool.name": "t",
        "gcp.vertex.agent.tool_call_args": dumps(ARGUMENTS),
        "gcp.vertex.agent.tool_response": dumps(result if isinstance(result, dict) else {"result": result}),
    },
    "strands": lambda result: {
        "gen_ai.event.start_time": "now",
        "gen_ai.tool.name": "t",
        "gen_ai.tool.call.arguments": dumps(ARGUMENTS),
        "gen_ai.tool.call.result": dumps([{"text": serialize_result(result)}]),
    },
    "langfuse": lambda result: {
        "langfuse.observation.type": "tool",
        "langfuse.observation.input": dumps({"args": [], "kwargs": ARGUMENTS}),
        "langfuse.observation.output": serialize_result(result),
    },
    "mcp": lambda result: {
        "mcp.method.name": "tools/call",
        "gen_ai.tool.call.arguments": dumps(ARGUMENTS),
        "gen_ai.tool.call.result": dumps({"content": [{"type": "text", "text": serialize_result(result)}]}),
    },
    "pydantic, format 2": lambda result: {
        "tool_arguments": dumps(ARGUMENTS),
        "tool_response": serialize_result(result),
    },
}

OPENAI_CALL = {"id": "c1", "type": "function", "function": {"name": "t", "arguments": dumps(ARGUMENTS)}}
# A request for a call, and its result, as each provider writes them.
PROVIDERS = {
    "openai": (
        {"role": "assistant", "tool_calls": [OPENAI_CALL]},
        {"role": "tool", "tool_call_id": "c1", "content": "7"},
    ),
    "responses": (
        {"type": "function_call", "id": "fc", "call_id": "c1", "name": "t", "arguments": dumps(ARGUMENTS)},
        {"type": "function_call_output", "call_id": "c1", "output": "7"},
    ),
    "anthropic": (
        {"role": "assistant", "content": [{"type": "tool_use", "id": "c1", "name": "t", "input": ARGUMENTS}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "7"}]},
    ),
    "bedrock": (
        {"role": "assistant", "content": [{"toolUse": {"toolUseId": "c1", "name": "t", "input": ARGUMENTS}}]},
        {"role": "user", "content": [{"toolResult": {"toolUseId": "c1", "content": [{"text": "7"}]}}]},
    ),
    "gemini": (
        {"role": "model", "parts": [{"function_call": {"name": "t", "args": ARGUMENTS}}]},
        {"role": "user", "parts": [{"function_response": {"name": "t", "response": {"result": 7}}}]},
    ),
}


def build_tool_span_trace(attributes):
    builder = build_trace(make_call("t", ARGUMENTS))
    (span,) = (span for span in builder.spans if span["name"] == "execute_tool t")
    span["name"], span["attributes"] = "t", encode_attributes(attributes)
    return builder


def summarize_steps(builder):
    return [(step.name, step.ok, step.content.arguments, step.content.result) for step in builder.build_card().tools]


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: path.stem)
def test_diff_passes_across_frameworks(path):
    result = diff(FIXTURES[0], path)
    assert result.verdict == "pass"
    assert len(result.candidate.turns) == 9
    assert result.candidate.totals.output_tokens == 392
    assert len(result.candidate.instrumentation) == 1


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: path.stem)
def test_card_is_independent_of_record_order_and_digest_time(path):
    """Digesting each record on arrival removes its content and gives the same card."""

    def build_shuffled_card(digest_on_arrival):
        digester, traces = create_digester("none", Hasher()), {}
        trace_digester = TraceDigester(digester)
        records = list(read_records(path.read_bytes(), "trace"))
        random.Random(digest_on_arrival).shuffle(records)
        for record in records:
            trace = traces.setdefault(record.metadata.trace_id, Trace(record.metadata.trace_id))
            observations = observe_span(record) if type(record) is Span else observe_log(record)
            if digest_on_arrival:
                trace_digester.digest_observations(observations)
                assert "kettle" not in repr(observations)
            if type(record) is Span:
                trace.add_span(record.metadata, observations)
            else:
                trace.add_observations(observations)
        for trace in traces.values():
            trace.merge_turn_details()
        run_traces = [trace for trace in traces.values() if trace.has_agent_steps]
        return build_card(run_traces if digest_on_arrival else digest_traces(run_traces, digester), digester)

    assert build_shuffled_card(digest_on_arrival=True) == build_shuffled_card(digest_on_arrival=False)


@pytest.mark.parametrize("dialect", TOOL_SPANS)
def test_tool_result_is_unwrapped_in_every_dialect(dialect):
    for result in RESULTS:
        assert summarize_steps(build_tool_span_trace(TOOL_SPANS[dialect](result))) == summarize_steps(
            build_trace(make_call("t", ARGUMENTS, result))
        )


def test_unnamed_argument_is_kept_when_it_differs_from_request():
    assert summarize_steps(build_tool_span_trace(build_openinference_attributes("43", "ok")))[0][2] == "43"


def test_adk_empty_arguments_are_recorded_only_with_content_capture():
    for response, expected in (('{"ok": true}', {"": "empty"}), ("{}", None)):
        builder = TraceBuilder()
        attributes = {"gcp.vertex.agent.tool_call_args": "{}", "gcp.vertex.agent.tool_response": response}
        builder.add_span("execute_tool t", None, attributes)
        arguments = builder.build_card().tools[0].arguments
        assert (arguments and {path: token[:5] for path, token in arguments.items()}) == expected


@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.parametrize(
    ("markers", "input_key", "output_key"),
    [
        ({"langfuse.observation.type": "generation"}, "langfuse.observation.input", "langfuse.observation.output"),
        ({"openinference.span.kind": "LLM"}, "input.value", "output.value"),
        ({"gen_ai.operation.name": "chat"}, "gen_ai.prompt", "gen_ai.completion"),
        ({"gen_ai.operation.name": "chat"}, "gen_ai.input.messages", "gen_ai.output.messages"),
    ],
)
def test_calls_are_recovered_from_provider_format_messages(provider, markers, input_key, output_key):
    request, tool_result = PROVIDERS[provider]
    user_message, final_message = {"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Done"}
    builder = TraceBuilder()
    for history, output_message in (([user_message], request), ([user_message, request, tool_result], final_message)):
        builder.add_span("llm", None, markers | {input_key: dumps(history), output_key: dumps([output_message])})
        builder.now_ns += 10 * NS_PER_MS
    assert summarize_steps(builder) == [("t", True, ARGUMENTS, 7)]
    assert builder.build_card().turns[1].text == "Done"


def test_calls_are_recovered_from_message_log_records():
    builder = TraceBuilder()
    user_message, request = ("user.message", {"content": "Hi"}), {"tool_calls": [OPENAI_CALL]}
    tool_messages = [("assistant.message", request), ("tool.message", {"id": "c1", "content": "7"})]
    for events in (
        [user_message, ("choice", {"message": request})],
        [user_message, *tool_messages, ("choice", {"message": {"content": "Ok"}})],
    ):
        span = builder.add_span("chat", None, {"gen_ai.operation.name": "chat"})
        for event, body in events:
            builder.add_log("INFO", body).logs[-1] |= {"eventName": f"gen_ai.{event}", "spanId": span["spanId"]}
        builder.now_ns += 10 * NS_PER_MS
    assert summarize_steps(builder) == [("t", True, ARGUMENTS, 7)]
    assert builder.build_card().turns[1].text == "Ok"


def test_calls_are_recovered_from_legacy_openllmetry_indexed_keys():
    builder = TraceBuilder()
    request = {"role": "assistant", "tool_calls.0.id": "c1", "tool_calls.0.name": "t", "tool_calls.0.arguments": "{}"}
    first_attributes = {f"gen_ai.completion.0.{key}": value for key, value in request.items()}
    second_attributes = {f"gen_ai.prompt.9.{key}": value for key, value in request.items()}
    second_attributes |= {
        "gen_ai.prompt.10.role": "tool",
        "gen_ai.prompt.10.tool_call_id": "c1",
        "gen_ai.prompt.10.content": "7",
    }
    for attributes in (first_attributes, second_attributes):
        builder.add_span(
            "openai.chat", None, attributes | {"llm.request.type": "chat", "gen_ai.usage.prompt_tokens": 5}
        )
        builder.now_ns += 10 * NS_PER_MS
    assert summarize_steps(builder) == [("t", True, {}, 7)]
    assert builder.build_card().totals.input_tokens == 10


def test_mcp_spans_merge_into_one_call_despite_clock_skew():
    """The framework, the MCP client and the MCP server each record a span of the call."""
    builder = build_trace(make_call("shop_t"))
    attributes = {"mcp.method.name": "tools/call"}
    builder.now_ns = int(builder.spans[2]["startTimeUnixNano"])
    client = builder.add_span("tools/call t", builder.spans[2], attributes)
    builder.now_ns -= 900 * NS_PER_MS
    builder.add_span("tools/call t", client, attributes, duration_ns=1000 * NS_PER_MS)["flags"] = 0x300
    builder.add_span("tools/list", builder.spans[0], {"mcp.method.name": "tools/list"})
    assert [step.name for step in builder.build_card().tools] == ["shop_t"]


def test_pydantic_ai_structured_output_is_text():
    builder = build_trace(make_call("final_result", {"joke": "no"}))
    builder.spans[2:] = []
    builder.spans[1]["attributes"] += encode_attributes(
        {"model_request_parameters": '{"output_tools":[{"name":"final_result"}]}'}
    )
    card = builder.build_card()
    assert card.tools == []
    assert card.turns[0].text == '{"joke": "no"}'
    assert card.turns[0].calls_unseen is False


@pytest.mark.parametrize(
    ("dialect", "setting"),
    [
        ("openinference, langchain", "OPENINFERENCE_HIDE_INPUTS"),
        ("openllmetry", "TRACELOOP_TRACE_CONTENT"),
        ("vercel", "recordInputs"),
        ("adk", "ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS"),
        ("strands", "gen_ai_unredacted_attributes"),
    ],
)
def test_missing_content_advice_names_instrumentation_setting(dialect, setting):
    builder = TraceBuilder()
    attributes = TOOL_SPANS[dialect]("ok")
    builder.add_span("t", None, {key: "[REDACTED]" if "42" in value else value for key, value in attributes.items()})
    result = compare_cards(builder.build_stored_card(), builder.build_stored_card(), Policy(), Hasher())
    assert result.verdict == "incomplete"
    assert setting in repr(result.gaps)


def test_content_capture_variables_do_not_conflict():
    for instrumentation in registry.INSTRUMENTATIONS.values():
        assert instrumentation.capture_environment.items() <= capture.get_content_capture_environment({}).items()


def test_readers_accept_attributes_of_any_type_or_length():
    rng = random.Random(0)
    unexpected_values = [
        0,
        1.5,
        True,
        "",
        "[",
        "{}",
        "[[1]]",
        "null",
        '[{"role": 1, "content": [{"type": []}]}]',
        [1],
        {"a": [{}]},
    ]
    for path in FIXTURES:
        for _ in range(6):
            builder = TraceBuilder()
            request = json.loads(path.read_bytes().splitlines()[0])
            groups = (scope for resource in request["resourceSpans"] for scope in resource["scopeSpans"])
            builder.spans = [span for scope in groups for span in scope["spans"]]
            for span_or_event in (
                span_or_event for span in builder.spans for span_or_event in (span, *span.get("events", ()))
            ):
                for attribute in span_or_event.get("attributes", ()):
                    text = attribute["value"].get("stringValue", "")
                    if rng.random() < 0.2:
                        attribute["value"] = encode_value(
                            rng.choice([rng.choice(unexpected_values), text[: rng.randrange(len(text) + 1)]])
                        )
            assert builder.build_card().turns


def test_unnamed_argument_is_redacted_when_parameter_is_credential():
    builder = build_trace(make_call("t", {"password": "hunter2"}))
    builder.spans[2]["attributes"] = encode_attributes(build_openinference_attributes("hunter2", "ok"))
    assert "hunter2" not in repr(builder.build_card())


def test_span_event_result_is_text_when_it_resembles_json():
    builder = build_trace(make_call("t", result=UNRECORDED))
    call_id = next(
        attribute["value"] for attribute in builder.spans[2]["attributes"] if attribute["key"] == "gen_ai.tool.call.id"
    )
    event_attributes = {"id": call_id["stringValue"], "content": "[1/3] built"}
    builder.spans[3]["attributes"] = encode_attributes({"gen_ai.operation.name": "chat"})
    builder.spans[3]["events"] = [{"name": "gen_ai.tool.message", "attributes": encode_attributes(event_attributes)}]
    assert summarize_steps(builder)[0][3] == "[1/3] built"


def test_outer_model_span_supplies_dropped_messages():
    builder = TraceBuilder()
    text = dumps({"message": {"role": "assistant", "tool_calls": [OPENAI_CALL]}})
    outer = builder.add_span("achat", None, {"openinference.span.kind": "LLM", "output.value": text})
    inner = builder.add_span("achat", outer, {"openinference.span.kind": "LLM", "output.value": "assistant: None"})
    inner["droppedAttributesCount"] = 3
    assert [step.name for step in builder.build_card().tools] == ["t"]
