"""Irregular traces from public bug reports, each with its expected card."""

import json
import re

import pytest
from trace_builder import (
    NS_PER_MS,
    UNRECORDED,
    TraceBuilder,
    build_trace,
    encode_attributes,
    make_call,
    read_records,
    summarize_differences,
)

from otel_agent_diff.card.builder import build_card, create_digester
from otel_agent_diff.compare.comparator import compare_cards
from otel_agent_diff.ingest.accumulator import TraceAccumulator
from otel_agent_diff.ingest.digesting import digest_traces
from otel_agent_diff.policy.model import Policy
from otel_agent_diff.values.hashing import Hasher


def build_chat_attributes(text="Hi", **genai_attributes):
    output = [{"role": "assistant", "parts": [{"type": "text", "content": text}]}]
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.output.messages": json.dumps(output)}
    return attributes | {f"gen_ai.{key.replace('__', '.')}": value for key, value in genai_attributes.items()}


def find_spans(builder, prefix):
    return [span for span in builder.spans if span["name"].startswith(prefix)]


def remove_attributes(builder, *keys):
    for span in builder.spans:
        span["attributes"] = [attribute for attribute in span["attributes"] if attribute["key"] not in keys]
    return builder


def compare_traces(baseline, candidate):
    return compare_cards(baseline.build_card(), candidate.build_card(), Policy(), Hasher())


def build_cards(*files, **options):
    accumulator = TraceAccumulator(**options)
    for record in read_records(b"".join(files), "trace"):
        accumulator.add_record(record)
    digester = create_digester("all", Hasher())
    return [build_card(digest_traces(traces, digester), digester) for traces in accumulator.group_runs()]


def test_nested_model_spans_merge_into_one_turn():
    builder = TraceBuilder()
    outer = builder.add_span("llm", None, build_chat_attributes(request__model="m"))
    middle = builder.add_span("llm", outer, build_chat_attributes(usage__input_tokens=100))
    builder.add_span("llm", middle, build_chat_attributes(usage__input_tokens=100, usage__output_tokens=20))
    assert [(turn.model, turn.input_tokens, turn.output_tokens) for turn in builder.build_card().turns] == [
        ("m", 100, 20)
    ]


@pytest.mark.parametrize(
    ("response_ids", "is_same_scope", "delay_ms", "text", "expected_turn_count"),
    [
        ("rr", True, 0, "Hi", 1),
        ((None, None), False, 0, "Hi", 1),
        ((None, None), True, 0, "Hi", 2),
        ("rr", False, 10, "Hi", 2),
        ("rr", False, 0, "Bye", 2),
        ("rs", False, 0, "Hi", 2),
    ],
)
def test_sibling_model_spans_merge_only_when_duplicates(
    response_ids, is_same_scope, delay_ms, text, expected_turn_count
):
    first, second = TraceBuilder(), TraceBuilder(1)
    second.trace_id, second.now_ns = first.trace_id, first.now_ns + delay_ms * NS_PER_MS
    first.add_span("llm", None, build_chat_attributes(response__id=response_ids[0]))
    second.add_span("llm", None, build_chat_attributes(text, response__id=response_ids[1]))
    request = json.loads(second.encode_otlp())
    if not is_same_scope:
        request["resourceSpans"][0]["scopeSpans"][0]["scope"]["name"] = "other"
    (card,) = build_cards(first.encode_otlp(), json.dumps(request).encode() + b"\n")
    assert len(card.turns) == expected_turn_count


def test_nested_model_spans_stay_separate_when_sequential():
    builder, parent = TraceBuilder(), None
    for text in "abc":
        parent = builder.add_span("llm", parent, build_chat_attributes(text))
        builder.now_ns += 10 * NS_PER_MS
    assert [turn.text for turn in builder.build_card().turns] == ["a", "b", "c"]


def test_agent_usage_counts_only_without_model_spans():
    builder = build_trace(make_call("t"), tokens=150)
    builder.spans[0]["attributes"] += encode_attributes({"gen_ai.usage.input_tokens": 300})
    assert builder.build_card().totals.input_tokens == 300
    builder.spans[1:] = []
    card = builder.build_stored_card()
    assert card.totals.input_tokens == 300
    assert card.channels.turns is None


@pytest.mark.parametrize("tokens", [1012, 12])
def test_input_tokens_include_cached_tokens(tokens):
    builder = TraceBuilder()
    builder.add_span(
        "llm", None, build_chat_attributes(usage__input_tokens=tokens, usage__cache_read__input_tokens=1000)
    )
    assert builder.build_card().totals.input_tokens == 1012


def test_spans_are_deduplicated_by_id_in_any_order():
    builder = build_trace(make_call("t"))
    (span,) = find_spans(builder, "execute_tool")
    builder.spans.append(span | {"endTimeUnixNano": str(int(span["endTimeUnixNano"]) + 1), "status": {"code": 2}})
    card = builder.build_card()
    builder.spans.reverse()
    assert builder.build_card() == card
    assert [step.ok for step in card.tools] == [False]
    assert "recorded twice" in card.notes[0]
    builder.spans[0]["spanId"] = "f" * 16
    assert len(builder.build_card().tools) == 2


def test_synthetic_batch_span_is_not_a_step():
    builder = build_trace([make_call("a"), make_call("b")])
    builder.add_span("execute_tool (merged)", builder.spans[0], {"gen_ai.operation.name": "execute_tool"})
    assert [step.name for step in builder.build_card().tools] == ["a", "b"]


def test_declared_span_kind_overrides_model_attributes():
    """Without tool spans, the model's requests become the steps."""

    def build_crew_trace(tool):
        builder = build_trace(make_call(tool))
        builder.spans[2:] = []
        model_attributes = {"gen_ai.system": "crewai", "gen_ai.request.model": "m", "gen_ai.usage.completion_tokens": 1}
        builder.spans[0]["attributes"] = encode_attributes(model_attributes | {"traceloop.span.kind": "agent"})
        workflow = builder.add_span("crew", None, model_attributes | {"traceloop.span.kind": "workflow"})
        builder.spans[0]["parentSpanId"] = workflow["spanId"]
        return builder

    card = build_crew_trace("t").build_card()
    assert len(card.turns) == 1
    assert [(step.name, step.ok) for step in card.tools] == [("t", None)]
    assert compare_traces(build_crew_trace("t"), build_crew_trace("u")).verdict == "fail"


@pytest.mark.parametrize("correlation_key", ["call id", "conversation", None])
def test_orphan_tool_call_joins_run_by_correlation_key(correlation_key):
    builder = build_trace(make_call("t", result="found"))
    find_spans(builder, "execute_tool")[0].update(traceId="e" * 32, parentSpanId="")
    if correlation_key != "call id":
        remove_attributes(builder, "gen_ai.tool.call.id")
    for span in builder.spans if correlation_key == "conversation" else ():
        span["attributes"] += encode_attributes({"gen_ai.conversation.id": "talk"})
    card, *others = build_cards(builder.encode_otlp())
    assert [step.name for step in card.tools] == ["t"]
    if correlation_key:
        assert others == []
        assert card.tools[0].content.result == "found"
    else:
        assert card.tools[0].only_requested is True
        assert [other.tools[0].content.result for other in others] == ["found"]


def test_auxiliary_model_call_does_not_change_verdict():
    builder = build_trace(make_call("t"))
    builder.add_span("chat", builder.spans[0], build_chat_attributes("A title"))
    assert compare_traces(build_trace(make_call("t")), builder).verdict == "pass"


def test_outcome_is_unknown_without_root_span():
    builder = build_trace(make_call("t"))
    del builder.spans[0]
    card = builder.build_card()
    assert card.outcome == "unknown"
    assert card.orphans == 3
    assert len(card.tools) == 1
    assert compare_traces(build_trace(make_call("t")), builder).verdict == "incomplete"


def test_card_reports_missing_or_unended_model_span():
    builder = build_trace(make_call("t"))
    builder.spans[-1]["endTimeUnixNano"] = "0"
    card = builder.build_card()
    assert card.turns[1].duration_us is None
    assert card.unfinished == ["a span never ended"]
    del builder.spans[1]
    assert "model turns may be missing" in builder.build_card().notes[0]


@pytest.mark.parametrize(
    ("exception_type", "ok"),
    [("langgraph.errors.GraphInterrupt", None), ("ParentCommand", None), ("ValueError", False)],
)
def test_interrupt_is_distinguished_from_error_by_type(exception_type, ok):
    """An interrupt is not an error, but it is still a difference."""
    builder = build_trace(make_call("t"))
    event = {
        "name": "exception",
        "attributes": encode_attributes({"exception.type": exception_type, "exception.message": "GraphInterrupt"}),
    }
    find_spans(builder, "execute_tool")[0].update(status={"code": 2}, events=[event])
    assert builder.build_card().tools[0].ok is ok
    assert compare_traces(build_trace(make_call("t")), builder).verdict != "pass"


def test_call_fails_on_error_flag_but_not_on_error_text():
    calls = (
        make_call("a", result={"isError": True, "content": []}),
        make_call("b", error="tool_error"),
        make_call("c", result="no error"),
    )
    assert [step.ending for step in build_trace(*calls).build_card().tools] == ["refused", "refused", None]


def test_truncated_arguments_are_compared_by_prefix():
    """Equal prefixes do not prove that the arguments are equal."""

    def build_write_trace(path):
        return build_trace(make_call("write", '{"path":"' + path + '","content":"def f('))

    assert compare_traces(build_write_trace("a.py"), build_write_trace("a.py")).verdict == "incomplete"
    assert compare_traces(build_write_trace("a.py"), build_write_trace("b.py")).verdict == "fail"


def test_turn_has_unknown_fields_when_attributes_were_dropped():
    attributes = {f"llm.input_messages.{index}.message.content": str(index) for index in (10, 7, 9)}
    attributes |= {"llm.input_messages.9.message.role": "assistant", "llm.input_messages.10.message.role": "user"}
    attributes |= {"llm.output_messages.0.message.role": "assistant", "llm.output_messages.0.message.content": "Hi"}
    builder = TraceBuilder()
    builder.add_span("llm", None, attributes)["droppedAttributesCount"] = 19
    card = builder.build_card()
    assert [(turn.text, turn.model, turn.prompt, turn.input_tokens, bool(turn.input)) for turn in card.turns] == [
        ("Hi", None, None, None, True)
    ]
    assert "OTEL_ATTRIBUTE_COUNT_LIMIT" in card.notes[0]


def test_python_repr_equals_equivalent_json():
    baseline, candidate = """{'q': "it's", 'exact': True, 'n': None}""", """{"n":null,"exact":true,"q":"it's"}"""
    result = compare_traces(build_trace(make_call("t", baseline)), build_trace(make_call("t", candidate)))
    assert result.verdict == "pass"
    assert result.differences == []


def add_tool_results(builder, *results):
    """Move the result of each call from its tool span to the input of the next turn, using `results`."""
    for span, result in zip(find_spans(builder, "chat")[1:], results, strict=True):
        (input_value,) = (
            attribute["value"] for attribute in span["attributes"] if attribute["key"] == "gen_ai.input.messages"
        )
        (message,) = json.loads(input_value["stringValue"])
        result_part = {"type": "tool_call_response", "id": message["parts"][0]["id"], "response": result}
        input_value["stringValue"] = json.dumps([message, {"role": "tool", "parts": [result_part]}])
    return remove_attributes(builder, "gen_ai.tool.call.arguments", "gen_ai.tool.call.result")


def test_missing_tool_content_is_taken_from_messages():
    content = add_tool_results(build_trace(make_call("t", {"x": 1})), "seen").build_card().tools[0].content
    assert content.arguments == {"x": 1}
    assert content.result == "seen"
    assert (
        compare_traces(build_trace(make_call("t", UNRECORDED)), build_trace(make_call("t", UNRECORDED))).verdict
        == "incomplete"
    )


def test_reused_call_ids_join_nearest_result():
    builder = add_tool_results(build_trace(make_call("read", {"f": "a"}), make_call("read", {"f": "b"})), "A", "B")
    (card,) = build_cards(re.sub(rb"call_[0-9a-f]{12}", b"call_0", builder.encode_otlp()))
    assert [(step.content.arguments["f"], step.content.result) for step in card.tools] == [("a", "A"), ("b", "B")]


@pytest.mark.parametrize("other", [make_call("get_match", {"in": "LA"}), make_call("get_weather", {"in": "LAX"})])
def test_reads_may_be_reordered_only_within_turn(other):
    weather_call = make_call("get_weather", {"in": "LA"})
    assert compare_traces(build_trace([weather_call, other]), build_trace([other, weather_call])).differences == []
    assert compare_traces(build_trace(weather_call, other), build_trace(other, weather_call)).verdict == "fail"


def test_extra_call_and_retry_are_each_one_added_call():
    weather = make_call("weather", {"in": "NY"})
    extra = compare_traces(build_trace(weather), build_trace(weather, make_call("convert")))
    retry = compare_traces(
        build_trace(weather), build_trace(make_call("weather", {"in": "NY"}, error="Timeout"), weather)
    )
    for result, name in ((extra, "convert"), (retry, "weather")):
        assert summarize_differences(difference for difference in result.differences if difference.kind == "tool") == [
            (name, "added")
        ]
    assert "retry" in repr(retry.findings)


def test_traces_are_grouped_and_named_by_custom_attribute():
    builders = [build_trace(make_call(name), seed=seed, start=1_800_000_000 + seed) for seed, name in enumerate("abc")]
    for builder, session in zip(builders, (7, 8, 7), strict=True):
        builder.add_span("http", builder.spans[0], {"session.id": session})
    files = [builder.encode_otlp() for builder in reversed(builders)]
    assert len(build_cards(*files)) == 3
    grouped = build_cards(*files, group_by="session.id", case_attribute="session.id")
    assert [(card.case, [step.name for step in card.tools]) for card in grouped] == [("7", ["a", "c"]), ("8", ["b"])]
