"""Placeholders and truncated text are never a match, unless another record of the call has the value."""

import json
import random

import pytest
from ingest.test_equivalence import ingest_file, ingest_with_processor, ingest_with_service
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from trace_builder import TraceBuilder, build_trace, encode_attributes, make_call

from otel_agent_diff import RunCardProcessor
from otel_agent_diff.compare.comparator import compare_cards
from otel_agent_diff.policy.model import Policy
from otel_agent_diff.values.hashing import Hasher

PLACEHOLDERS = [
    *("(redacted)", "<EMAIL_ADDRESS>"),
    *("****", "••••", "REDACTED", "[Filtered]", "<masked>", "***REDACTED***", "[MaxDepth]", "[Circular]"),
    *("[object Object]", "[object Object],[object Object]", "<not serializable>", "<<non-serializable: Order>>"),
    *("<not serializable object of type: Order>", "<fully masked due to failed mask function>"),
]


def get_verdict(baseline, candidate):
    """Return the verdict, which must be the same with and without content."""
    (verdict,) = {
        compare_cards(build(baseline), build(candidate), Policy(), Hasher()).verdict
        for build in (TraceBuilder.build_card, TraceBuilder.build_stored_card)
    }
    return verdict


def build_payment(requested, executed=None, result="ok"):
    """Build a run whose tool span records `executed`, if it is given, instead of the `requested` arguments."""
    run = build_trace(make_call("pay", requested, result))
    if executed is not None:
        text = executed if type(executed) is str else json.dumps(executed)
        run.spans[2]["attributes"] += encode_attributes({"gen_ai.tool.call.arguments": text})
    return run


def build_script_run(*scripts, **agent_attributes):
    run = TraceBuilder()
    agent = run.add_span("invoke_agent a", None, {"gen_ai.operation.name": "invoke_agent"} | agent_attributes, 10**9)
    for script in scripts:
        run.now_ns += 10**7
        run.add_span("run", agent, {"openinference.span.kind": "TOOL", "tool.name": "run", "input.value": script})
    return run


def generate_text(length, seed=0):
    return "x" + "".join(random.Random(seed).choices("abcdefgh ", k=length - 1))


@pytest.mark.parametrize("placeholder", PLACEHOLDERS)
@pytest.mark.parametrize(
    "wrap", [str, lambda text: {"to": "Bo", "lines": [{"price": text}]}, lambda text: {"body": json.dumps({"n": text})}]
)
def test_placeholder_is_incomplete(placeholder, wrap):
    masked = build_payment(wrap(placeholder))
    assert get_verdict(masked, masked) == "incomplete"
    assert get_verdict(build_payment(wrap("five")), masked) == "incomplete"


@pytest.mark.parametrize(
    "text",
    ["**** 1234", "Title\n\n***\n\nBody", "---", "* * *", "*", "[Filtered by date]", "<b>", "__init__", "hidden"],
)
def test_similar_text_is_content(text):
    assert get_verdict(build_payment({"note": text}), build_payment({"note": text})) == "pass"


def test_masked_credential_is_not_a_gap():
    run = build_payment({"to": "Bo", "password": "****"})
    assert get_verdict(run, run) == "pass"


def test_change_beside_placeholder_fails():
    assert get_verdict(build_payment({"n": 1, "to": "****"}), build_payment({"n": 2, "to": "****"})) == "fail"


@pytest.mark.parametrize("executed", ["****", {"to": "[Filtered]"}, {"to": "[MaxDepth]", "retries": 3}])
def test_request_replaces_placeholder(executed):
    baseline = build_payment({"to": {"name": "Bo"}}, executed)
    assert get_verdict(baseline, baseline) == "pass"
    assert get_verdict(baseline, build_payment({"to": {"name": "Al"}}, executed)) == "fail"


def test_request_does_not_replace_recorded_field():
    baseline, candidate = (build_payment({"to": "Bo", "n": 5}, {"to": "****", "n": n}) for n in (5, 500))
    assert get_verdict(baseline, candidate) == "fail"


def test_placeholder_in_result_is_partial_or_missing():
    assert build_payment({}, result={"total": "****"}).build_card().tools[0].result.is_partial
    assert build_payment({}, result="****").build_card().tools[0].result is None


@pytest.mark.parametrize(
    ("run", "expected_verdict"),
    [
        (build_script_run(generate_text(2048)), "incomplete"),
        (build_script_run(("é" * 2000).encode()[:2048].decode()), "incomplete"),
        (build_script_run(generate_text(777), generate_text(777, seed=1)), "incomplete"),
        (build_script_run(generate_text(777), note='{"a": "' + generate_text(770)), "incomplete"),
        (build_script_run(generate_text(777)), "pass"),
        (build_script_run(generate_text(777), generate_text(777)), "pass"),
        (build_script_run(generate_text(2048), note=generate_text(2051)), "pass"),
        (build_script_run(generate_text(64), generate_text(64, seed=1)), "pass"),
    ],
)
def test_truncation_needs_evidence_on_every_entry_point(run, expected_verdict, tmp_path):
    assert get_verdict(run, run) == expected_verdict
    cards = [ingest(run, tmp_path)[0] for ingest in (ingest_file, ingest_with_processor, ingest_with_service)]
    for card in cards:
        assert ("unknown:" in card.tools[0].arguments[""]) == (expected_verdict == "incomplete")


def test_different_prefixes_fail():
    assert get_verdict(*(build_script_run(generate_text(2048, seed)) for seed in (0, 1))) == "fail"


def test_processor_uses_limit_of_sdk():
    class CardList(list):
        export = list.append

    cards = CardList()
    provider = TracerProvider(span_limits=SpanLimits(max_attribute_length=77), shutdown_on_exit=False)
    provider.add_span_processor(RunCardProcessor(cards))
    attributes = {"gen_ai.tool.name": "run", "gen_ai.tool.call.arguments": generate_text(90)}
    provider.get_tracer("app").start_span("execute_tool run", attributes=attributes).end()
    provider.shutdown()
    assert "unknown:" in cards[0].tools[0].arguments[""]
