"""Check the dialects and formats of MLflow, Haystack, Genkit, Laminar, Mastra, any-agent, Monocle and AgentCore."""

import copy
import json
import random
import subprocess
import sys
from base64 import b64encode
from json import dumps

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from trace_builder import NS_PER_MS, TraceBuilder, build_trace, encode_attributes, make_call, read_records

from otel_agent_diff import ContentStrippingSpanExporter, diff
from otel_agent_diff.dialects.observe import observe_span
from otel_agent_diff.errors import InputError
from otel_agent_diff.sources.loader import load_cards
from otel_agent_diff.values.hashing import Hasher

ARGUMENTS = {"name": "Alice Nguyen", "amount": 5}
RESULT = {"refunded": "Alice Nguyen"}
QUESTION = "Refund Alice Nguyen."
ANSWER = "Alice Nguyen has her refund."
TRACE_ID = "ab" * 16


def describe_mlflow_run():
    def describe_turn(message):
        return "Completions", {
            "mlflow.spanType": '"CHAT_MODEL"',
            "mlflow.spanInputs": dumps({"messages": [{"role": "user", "content": QUESTION}]}),
            "mlflow.spanOutputs": dumps({"choices": [{"message": {"role": "assistant"} | message}]}),
            "mlflow.chat.tokenUsage": dumps({"input_tokens": 7, "output_tokens": 3}),
            "instructions": dumps(QUESTION),
        }

    call = {"id": "c1", "function": {"name": "refund", "arguments": dumps(ARGUMENTS)}}
    tool = {"mlflow.spanType": '"TOOL"', "mlflow.spanInputs": dumps(ARGUMENTS), "mlflow.spanOutputs": dumps(RESULT)}
    return [describe_turn({"tool_calls": [call]}), ("refund", tool), describe_turn({"content": ANSWER})]


def describe_haystack_run():
    def describe_turn(block):
        reply = {"role": "assistant", "meta": {"usage": {"prompt_tokens": 7}}, "content": [block]}
        return "haystack.agent.step.llm", {
            "haystack.agent.step.llm.input": dumps({"messages": [{"role": "user", "content": [{"text": QUESTION}]}]}),
            "haystack.agent.step.llm.output": dumps({"replies": [reply]}),
        }

    call = {"tool_name": "refund", "arguments": ARGUMENTS, "id": "c1"}
    tool = {
        "haystack.tool.name": "refund",
        "haystack.agent.step.tool.input": dumps(ARGUMENTS),
        "haystack.agent.step.tool.output": dumps(RESULT),
        "haystack.agent.step.tool.result": str(RESULT),
    }
    return [describe_turn({"tool_call": call}), ("haystack.agent.step.tool", tool), describe_turn({"text": ANSWER})]


def describe_genkit_run():
    def describe_action(name, subtype, request, response):
        content = {"genkit:input": dumps(request), "genkit:output": dumps(response)}
        return name, {"genkit:name": name, "genkit:metadata:subtype": subtype} | content

    def describe_turn(block):
        request = {"messages": [{"role": "user", "content": [{"text": QUESTION}]}]}
        response = {"message": {"role": "model", "content": [block]}, "usage": {"inputTokens": 7}}
        return describe_action("vendor/model", "model", request, response)

    return [
        describe_turn({"toolRequest": {"name": "refund", "input": ARGUMENTS}}),
        describe_action("refund", "tool.v2", ARGUMENTS, {"output": RESULT}),
        describe_turn({"text": ANSWER}),
    ]


def describe_laminar_run():
    def describe_turn(content):
        output = dumps([{"role": "assistant", "content": content}])
        return "chat", {"lmnr.span.type": "LLM", "lmnr.span.output": output, "gen_ai.usage.input_tokens": 7}

    tool = {
        "lmnr.span.type": "TOOL",
        "lmnr.span.input": dumps({"action": "refund", "params": ARGUMENTS}),
        "lmnr.span.output": dumps(RESULT),
    }
    call = {"type": "tool_use", "id": "c1", "name": "refund", "input": ARGUMENTS}
    return [describe_turn([call]), ("refund", tool), describe_turn(ANSWER)]


def describe_any_agent_run():
    turn = {"gen_ai.operation.name": "call_llm", "gen_ai.usage.input_tokens": 7}
    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "refund", "gen_ai.tool.args": dumps(ARGUMENTS)}
    return [
        ("call_llm", turn | {"gen_ai.output": dumps([{"tool.name": "refund", "tool.args": "{}"}])}),
        ("execute_tool refund", tool | {"gen_ai.output": dumps(RESULT)}),
        ("call_llm", turn | {"gen_ai.output": ANSWER}),
    ]


def describe_monocle_run():
    def describe_turn(content):
        events = {
            "data.input": {"input": [dumps({"user": QUESTION})]},
            "data.output": {"response": dumps({"assistant": content})},
            "metadata": {"prompt_tokens": 7},
        }
        return "generate", {"monocle_apptrace.version": "0.6", "span.type": "inference"}, events

    tool = {"monocle_apptrace.version": "0.6", "span.type": "agentic.tool.invocation", "entity.1.name": "refund"}
    return [
        describe_turn([{"tool_id": "c1", "tool_name": "refund", "tool_arguments": dumps(ARGUMENTS)}]),
        ("Tool.run", tool, {"data.input": {"input": str(ARGUMENTS)}, "data.output": {"response": str(RESULT)}}),
        describe_turn(ANSWER),
    ]


def describe_mastra_run():
    def describe_turn(output):
        attributes = {"mastra.model_step.output": dumps(output), "gen_ai.usage.input_tokens": 7}
        return "step", {"mastra.span.type": "model_step"} | attributes

    tool = {
        "mastra.span.type": "tool_call",
        "gen_ai.tool.name": "refund",
        "gen_ai.tool.call.arguments": dumps(ARGUMENTS),
        "gen_ai.tool.call.result": dumps(RESULT),
    }
    call = {"toolCallId": "c1", "toolName": "refund", "args": ARGUMENTS}
    return [describe_turn({"text": "", "toolCalls": [call]}), ("tool", tool), describe_turn({"text": ANSWER})]


RUNS = {
    "any-agent": describe_any_agent_run(),
    "genkit": describe_genkit_run(),
    "haystack": describe_haystack_run(),
    "laminar": describe_laminar_run(),
    "mastra": describe_mastra_run(),
    "mlflow": describe_mlflow_run(),
    "monocle": describe_monocle_run(),
}


def build_run(descriptions, **builder_options):
    builder = TraceBuilder(**builder_options)
    root = builder.add_span("job", None, {}, duration_ns=100 * NS_PER_MS)
    for name, attributes, *events in descriptions:
        builder.now_ns += 10 * NS_PER_MS
        builder.add_span(name, root, attributes)["events"] = [
            {"name": event_name, "attributes": encode_attributes(fields)}
            for event_name, fields in (events[0] if events else {}).items()
        ]
    return builder


def summarize_steps(card):
    return [(step.name, step.ok, step.content.arguments, step.content.result) for step in card.tools]


def assert_refund_run(card):
    assert summarize_steps(card) == summarize_steps(build_trace(make_call("refund", ARGUMENTS, RESULT)).build_card())
    assert [turn.input_tokens for turn in card.turns] == [7, 7]
    assert card.turns[-1].text == ANSWER


@pytest.fixture
def read_cards(tmp_path):
    def read_document(document):
        (path := tmp_path / "trace.json").write_text(document if type(document) is str else dumps(document))
        return load_cards([path], "all", Hasher())

    return read_document


@pytest.mark.parametrize("producer", RUNS)
def test_run_equals_that_of_genai_conventions(producer):
    card = build_run(RUNS[producer]).build_card()
    assert_refund_run(card)
    assert card.instrumentation == [producer]


@pytest.mark.parametrize("producer", RUNS)
def test_exporter_strips_content(producer):
    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(ContentStrippingSpanExporter(exporter)))
    for name, attributes, *events in RUNS[producer]:
        with provider.get_tracer("app").start_span(name, attributes=attributes | {"error.message": QUESTION}) as span:
            for event_name, fields in (events[0] if events else {}).items():
                span.add_event(event_name, fields)
    assert ["Alice" in span.to_json() for span in exporter.get_finished_spans()] == [False] * 3


@pytest.mark.parametrize("producer", RUNS)
def test_reader_accepts_any_type_and_truncation(producer):
    rng = random.Random(0)
    values = [0, 1.5, True, None, "", "[", "{}", "[[1]]", [1], {"a": [{}]}]

    def mutate_value(value):
        if type(value) is str and value.startswith(("{", "[")):
            text = dumps(mutate_value(json.loads(value))) if '"' in value else value
            return text[: rng.randrange(len(text))] if rng.random() < 0.2 else text
        if rng.random() < 0.1:
            return rng.choice(values)
        if type(value) is dict:
            return {key: mutate_value(item) for key, item in value.items()}
        return list(map(mutate_value, value)) if type(value) is list else value

    for original in list(read_records(build_run(RUNS[producer]).encode_otlp(), "trace")) * 100:
        span = copy.deepcopy(original)
        for owner in (span, *span.events):
            owner.attributes = {key: mutate_value(value) for key, value in owner.attributes.items()}
        assert len(observe_span(span)) <= 1


@pytest.mark.parametrize(
    ("span_name", "inputs", "outputs", "attributes"),
    [
        ("refund_2", ARGUMENTS, RESULT, {"mlflow.spanFunctionName": "refund"}),
        ("refund_2", ARGUMENTS, {"type": "tool", "name": "refund", "tool_call_id": "c1", "content": RESULT}, {}),
        ("refund", {"tool_name": "refund", "tool_args": ARGUMENTS}, {"result": RESULT}, {}),
        ("ToolManager.handle_call", {"call": {"tool_name": "refund", "args": dumps(ARGUMENTS)}}, RESULT, {}),
        ("MCPToolset.direct_call_tool", {"name": "refund", "args": ARGUMENTS}, RESULT, {}),
        ("FunctionTool.call", {"kwargs": ARGUMENTS}, RESULT, {"name": "refund", "description": "Refund."}),
    ],
)
def test_mlflow_autolog_envelopes_are_removed(span_name, inputs, outputs, attributes):
    tool = {"mlflow.spanType": "TOOL", "mlflow.spanInputs": inputs, "mlflow.spanOutputs": outputs} | attributes
    first_turn, _, last_turn = RUNS["mlflow"]
    encoded_tool = {key: dumps(value) for key, value in tool.items()}
    assert_refund_run(build_run([first_turn, (span_name, encoded_tool), last_turn]).build_card())


@pytest.mark.parametrize(
    ("producer", "attributes"),
    [
        ("haystack", {"haystack.tool.error": True}),
        ("haystack", {"haystack.agent.step.tool.output": dumps({"error": "Failed to invoke Tool `refund`"})}),
        ("genkit", {"genkit:state": "error"}),
        ("laminar", {"lmnr.span.output": dumps({"is_done": False, "error": "offline"})}),
    ],
)
def test_failure_without_error_status_is_read(producer, attributes):
    name, tool = RUNS[producer][1]
    assert build_run([(name, tool | attributes)]).build_card().tools[0].ok is False


def build_flat_spans(descriptions):
    """Return a root span and its children, with integer ids from 1."""
    start_time = 1_800_000_000 * 10**9
    return [
        {
            "name": name,
            "trace_id": TRACE_ID,
            "span_id": index + 1,
            "parent_span_id": 1 if index else None,
            "start_time_unix_nano": start_time + index * 10 * NS_PER_MS,
            "end_time_unix_nano": start_time + (index * 10 + 5 if index else 100) * NS_PER_MS,
            "attributes": attributes,
        }
        for index, (name, attributes) in enumerate([("job", {}), *descriptions])
    ]


def build_mlflow_trace(descriptions=RUNS["mlflow"], **info):
    spans = build_flat_spans(descriptions)
    for span in spans:
        span |= {key: span[key] and b64encode(span[key].to_bytes(8)).decode() for key in ("span_id", "parent_span_id")}
    return {"info": {"trace_id": f"tr-{TRACE_ID}"} | info, "data": {"spans": spans}}


def test_mlflow_file_and_api_responses_give_same_run(read_cards):
    trace = build_mlflow_trace()
    api_spans = [
        span | {"attributes": encode_attributes({key: json.loads(text) for key, text in span["attributes"].items()})}
        for span in trace["data"]["spans"]
    ]
    api_trace = {"trace_info": trace["info"], "spans": api_spans}
    for document in (
        trace,
        {"traces": [trace], "next_page_token": None},
        {"trace": api_trace},
        {"traces": [api_trace]},
    ):
        (card,) = read_cards(document)
        assert_refund_run(card)
        assert (card.run_id, card.unfinished) == (TRACE_ID, [])


def test_mlflow_trace_of_other_instrumentation_keeps_its_dialect(read_cards):
    encoded_run = [
        (name, {key: dumps(value) for key, value in attributes.items()} | {"mlflow.spanType": '"TOOL"'})
        for name, attributes in RUNS["any-agent"]
    ]
    assert_refund_run(*read_cards(build_mlflow_trace(encoded_run)))


@pytest.mark.parametrize(
    "document",
    [
        {"traces": [build_mlflow_trace()], "next_page_token": "abc"},
        build_mlflow_trace(state="IN_PROGRESS"),
        build_mlflow_trace(trace_metadata={"mlflow.trace.sizeStats": '{"num_spans": 5}'}),
    ],
)
def test_partial_mlflow_export_does_not_pass(tmp_path, document):
    (complete := tmp_path / "complete.json").write_text(dumps(build_mlflow_trace()))
    (partial := tmp_path / "partial.json").write_text(dumps(document))
    assert (diff(complete, complete).verdict, diff(complete, partial).verdict) == ("pass", "incomplete")


def test_unusable_mlflow_document_is_an_error(read_cards):
    with pytest.raises(InputError, match="trace tr-1 has no spans"):
        read_cards({"traces": [{"trace_id": "tr-1", "trace_location": {}}]})
    with pytest.raises(InputError, match="is cut off"):
        read_cards(dumps(build_mlflow_trace())[:-40])


def test_integer_ids_are_read(read_cards):
    spans = [
        {
            "context": {"trace_id": int(span.pop("trace_id"), 16), "span_id": span.pop("span_id")},
            "parent": {"span_id": span.pop("parent_span_id")},
        }
        | span
        for span in build_flat_spans(RUNS["any-agent"])
    ]
    (card,) = read_cards({"spans": spans, "final_output": ANSWER})
    assert_refund_run(card)
    assert (card.run_id, card.outcome) == (TRACE_ID, "ok")


def build_mastra_trace(arguments):
    def build_row(span_id, parent_id, span_type, start_second, end_second, **fields):
        times = {"startedAt": f"2027-01-01T00:00:0{start_second}Z", "endedAt": f"2027-01-01T00:00:0{end_second}Z"}
        ids = {"traceId": TRACE_ID, "spanId": span_id, "parentSpanId": parent_id}
        return ids | times | {"spanType": span_type} | fields

    usage = {"usage": {"inputTokens": 7}}
    request = {"text": "", "toolCalls": [{"toolCallId": "c1", "toolName": "refund", "args": arguments}]}
    rows = [
        build_row("1", None, "agent_run", 0, 9, entityName="clerk"),
        build_row("2", "1", "model_generation", 1, 8, attributes={"usage": {"inputTokens": 14}}),
        build_row("3", "2", "model_step", 1, 5, attributes=usage, output=request),
        build_row("4", "3", "model_inference", 1, 5, attributes=usage, output=request),
        build_row("5", "3", "tool_call", 3, 4, entityName="refund", input=arguments, output=RESULT),
        build_row("6", "4", "model_chunk", 4, 4, isEvent=True, endedAt=None),
        build_row("7", "2", "model_step", 6, 8, attributes=usage, output={"text": ANSWER}),
    ]
    return {"traceId": TRACE_ID, "spans": rows}


def test_mastra_json_has_one_turn_for_each_step(read_cards):
    (card,) = read_cards(build_mastra_trace(ARGUMENTS))
    assert_refund_run(card)
    assert not card.unfinished


@pytest.mark.parametrize(
    "arguments", [{"ids": [1, "[…7 more items]"]}, {"__truncated": "3 more keys omitted"}, {"text": "a…[truncated]"}]
)
def test_arguments_that_mastra_shortened_do_not_pass(tmp_path, arguments):
    (path := tmp_path / "trace.json").write_text(dumps(build_mastra_trace(arguments)))
    assert diff(path, path).verdict == "incomplete"


@pytest.mark.parametrize(("amount", "start_offset", "run_count"), [(5, 0, 1), (6, 0, 2), (5, 1, 2)])
def test_monocle_trace_is_removed_only_if_it_duplicates_another(read_cards, amount, start_offset, run_count):
    first_turn, (name, tool), last_turn = RUNS["any-agent"]
    tool = tool | {"gen_ai.tool.args": dumps(ARGUMENTS | {"amount": amount})}
    original = build_run([first_turn, (name, tool), last_turn], start=1_800_000_000)
    isolated = build_run(RUNS["monocle"], seed=1, start=1_800_000_000 + start_offset)
    cards = read_cards((original.encode_otlp() + isolated.encode_otlp()).decode())
    assert len(cards) == run_count
    assert original.trace_id in [card.run_id for card in cards]


def test_agentcore_logs_supply_content_of_spans(read_cards):
    def build_log(span_id, request, reply):
        body = {
            "input": {"messages": [{"role": request[0], "content": {"content": dumps([request[1]])}}]},
            "output": {"messages": [{"content": {"message": dumps([reply]), "finish_reason": "end_turn"}}]},
        }
        ids = {"traceId": TRACE_ID, "spanId": span_id}
        return ids | {"scope": {"name": "strands.telemetry.tracer"}, "severityNumber": 9, "body": body}

    turn = "chat", {"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": 7}
    tool = "execute_tool refund", {"gen_ai.tool.name": "refund", "gen_ai.tool.call.id": "c1"}
    spans = [
        {
            "traceId": span.pop("trace_id"),
            "spanId": str(span.pop("span_id")),
            "parentSpanId": str(span.pop("parent_span_id") or ""),
        }
        | span
        for span in build_flat_spans([turn, tool, turn])
    ]
    question, answer = ("user", {"text": QUESTION}), {"text": ANSWER}
    logs = [
        build_log("1", question, answer),
        build_log("2", question, {"toolUse": {"toolUseId": "c1", "name": "refund", "input": ARGUMENTS}}),
        build_log("4", ("tool", {"toolResult": {"toolUseId": "c1", "content": [{"json": RESULT}]}}), answer),
        {"level": "INFO", "message": "Invocation completed"},
    ]
    assert_refund_run(*read_cards([{"timestamp": "", "raw_otel_json": row} for row in spans + logs]))


def test_otlp_diff_imports_no_vendor_module(tmp_path):
    script = "import sys, otel_agent_diff; otel_agent_diff.diff(sys.argv[1], sys.argv[1]); print(*sys.modules)"
    command = [sys.executable, "-c", script, build_trace(make_call("refund")).write_otlp(tmp_path / "trace")]
    module_names = {name.rpartition(".")[2] for name in subprocess.check_output(command, text=True, timeout=60).split()}
    assert module_names.isdisjoint({*RUNS, "any_agent", "agentcore", "json_formats"})
