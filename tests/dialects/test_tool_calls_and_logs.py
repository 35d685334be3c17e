"""Content in span names, log templates and object reprs is compared, but is not stored in plain text."""

import json

import pytest
from trace_builder import TraceBuilder, build_trace, encode_attributes

from otel_agent_diff import diff
from otel_agent_diff.compare.comparator import compare_cards
from otel_agent_diff.policy.model import Policy
from otel_agent_diff.values.hashing import Hasher

UNNAMED_TOOL_ATTRIBUTES = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.call.arguments": '{"n": 1}'}


def get_verdict(baseline, candidate):
    return compare_cards(baseline.build_stored_card(), candidate.build_stored_card(), Policy(), Hasher()).verdict


def build_single_span_trace(name, attributes):
    builder = TraceBuilder()
    builder.add_span(name, None, attributes)
    return builder


@pytest.mark.parametrize(
    ("span_name", "tool"),
    [
        ("execute_tool run_sql: select {}", "run_sql"),
        ("tools/call run_sql {}", "run_sql"),
        ("lookup({})", "lookup"),
        ("{}@example.com", "tool"),
        ("card_4111111111111111_{}", "tool"),
    ],
)
@pytest.mark.parametrize("arguments", ['{"n": 1}', "bare", '{"n": 1, "m', None])
def test_span_name_suffix_is_digested_and_compared(span_name, tool, arguments):
    attributes = UNNAMED_TOOL_ATTRIBUTES | {"gen_ai.tool.call.arguments": arguments, "mcp.method.name": "tools/call"}
    baseline, candidate = (
        build_single_span_trace(span_name.format(user_name), attributes) for user_name in ("jane", "john")
    )
    assert baseline.build_stored_card().tools[0].name == tool
    assert "jane" not in repr(baseline.build_stored_card())
    assert get_verdict(baseline, candidate) == "fail"
    assert get_verdict(baseline, baseline) == ("pass" if arguments in ('{"n": 1}', "bare") else "incomplete")


def test_tool_name_from_attribute_is_not_shortened():
    (step,) = (
        build_single_span_trace(
            "execute_tool Ask a coworker", UNNAMED_TOOL_ATTRIBUTES | {"gen_ai.tool.name": "Ask a coworker"}
        )
        .build_card()
        .tools
    )
    assert step.name == "Ask a coworker"
    assert step.content.arguments == {"n": 1}


def test_shortened_name_does_not_make_write_read_only():
    assert (
        build_single_span_trace("get or create user", UNNAMED_TOOL_ATTRIBUTES).build_card().tools[0].read_only is False
    )


def build_call_trace(*args, **kwargs):
    entity_input = json.dumps({"args": args, "kwargs": kwargs})
    return build_single_span_trace("t", {"traceloop.span.kind": "tool", "traceloop.entity.input": entity_input})


@pytest.mark.parametrize(
    ("build_object_trace", "expected_verdict"),
    [
        (build_call_trace, "incomplete"),
        (lambda value: build_call_trace(value, 5), "pass"),
        (lambda value: build_call_trace(item=value), "incomplete"),
    ],
)
def test_object_repr_is_compared_by_class_not_address(build_object_trace, expected_verdict):
    order = build_object_trace("<shop.Order object at 0x7f3a1c2b0e40>")
    assert get_verdict(order, build_object_trace("<shop.Order object at 0x7f99aa001230>")) == expected_verdict
    assert get_verdict(order, build_object_trace("<shop.Refund object at 0x7f3a1c2b0e40>")) == "fail"


def test_self_and_injected_context_are_not_arguments():
    builder = build_call_trace(
        "<a.ShopTools object at 0x1>", "<b.RunContext object at 0x2>", ctx="<c.Deps object>", n=1
    )
    assert builder.build_card().tools[0].content.arguments == {"n": 1}


def build_log_trace(template, *messages):
    builder = build_trace()
    for message in messages:
        builder.add_log("ERROR", message).logs[-1]["attributes"] = encode_attributes({"log.record.template": template})
    return builder


@pytest.mark.parametrize("value", ["password=hunter", "card 4111111111111111", "4111 1111 1111", "order A-1042"])
def test_log_template_is_digested_when_it_contains_value(value):
    baseline, candidate = (
        build_log_trace(f"refund {value} failed: %s", f"refund {value} failed: {reason}")
        for reason in ("late", "closed")
    )
    (log,) = baseline.build_stored_card().logs
    assert log.template is None
    assert bool(log.digest) is True
    assert get_verdict(baseline, candidate) == "pass"


@pytest.mark.parametrize("template", ["bad password=%s for %(user)s", "HTTP 500 from {host}: %.1000s", "échec : {0}"])
def test_log_template_is_kept_when_it_contains_no_value(template):
    assert build_log_trace(template, "filled in").build_stored_card().logs[0].template == template


@pytest.mark.parametrize("template", ["%s", "%s: %r", "{message}", "[%(name)s] {}", "{Message:l}"])
def test_placeholder_only_template_does_not_mask_new_error(template):
    baseline = build_log_trace(template, "cache is cold")
    assert get_verdict(baseline, baseline) == "pass"
    assert get_verdict(baseline, build_log_trace(template, "cache is cold", "disk is full")) == "fail"


def test_agent_run_diff_final_output_accepts_object(tmp_path):
    steps = [{"type": "tool_call", "tool_name": "t", "tool_args": {}}]
    path = tmp_path / "runs.jsonl"
    path.write_text(json.dumps({"run_id": "1", "status": "ok", "steps": steps, "final_output": {"total": 5}}))
    assert diff(path, path).candidate.turns[0].text == '{"total":5}'
