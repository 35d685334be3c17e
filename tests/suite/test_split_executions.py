"""One execution that emits several traces must not pass as repeated runs of one case."""

import json
from itertools import count

import pytest
from commands import REPORT_FORMATS, collect_all_outputs
from trace_builder import NS_PER_MS, START_SECONDS, TraceBuilder, build_trace, encode_attributes, make_call

from otel_agent_diff import FileCardExporter, diff

SEEDS = count(1)


def build_orphan_call(tool, start_ms, duration_ms=5):
    trace = TraceBuilder(next(SEEDS))
    trace.now_ns += int(start_ms * NS_PER_MS)
    attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": tool, "gen_ai.tool.call.arguments": "{}"}
    trace.add_span(f"execute_tool {tool}", None, attributes, duration_ns=int(duration_ms * NS_PER_MS))
    return trace


def build_consecutive_calls(*tools):
    """Build one trace per tool. Each starts just after the previous one ends, at a fraction of a millisecond."""
    return [build_orphan_call(tool, 5.3 * index, 5.29) for index, tool in enumerate(tools)]


def build_conversation(*tools, is_few_shot=False):
    """Build one trace per turn. The first has a message history only if `is_few_shot`."""
    traces = [
        build_trace(make_call(tool), seed=next(SEEDS), start=START_SECONDS + index, user="yes")
        for index, tool in enumerate(tools)
    ]
    history = [{"role": role, "parts": [{"type": "text", "content": "yes"}]} for role in ("user", "assistant", "user")]
    for trace in traces if is_few_shot else traces[1:]:
        model_span = trace.spans[1]
        model_span["attributes"] = [pair for pair in model_span["attributes"] if pair["key"] != "gen_ai.input.messages"]
        model_span["attributes"] += encode_attributes({"gen_ai.input.messages": json.dumps(history)})
    return traces


@pytest.fixture(params=["one file", "cards"])
def write_input(request, tmp_path):
    def write_traces(traces):
        path = tmp_path / str(next(SEEDS))
        if request.param == "one file":
            path.write_bytes(b"".join(trace.encode_otlp() for trace in traces))
        else:
            for trace in traces:
                FileCardExporter(path).export(trace.build_card("none"))
        return path

    return write_traces


@pytest.mark.parametrize("build_execution", [build_consecutive_calls, build_conversation])
@pytest.mark.parametrize(
    ("tools", "expected_verdict"),
    [
        ("backup refund mail", "pass"),
        ("backup mail", "incomplete"),
        ("backup", "incomplete"),
        ("refund backup mail", "incomplete"),
        ("backup refund refund mail", "fail"),
        ("backup refund mail mail", "incomplete"),
        ("backup refund refund", "fail"),
    ],
)
def test_split_execution_requires_all_traces_in_order(write_input, build_execution, tools, expected_verdict):
    baseline = write_input(build_execution("backup", "refund", "mail"))
    assert diff(baseline, write_input(build_execution(*tools.split()))).verdict == expected_verdict


def test_split_execution_ignores_min_pass_rate(write_input):
    baseline = write_input(build_conversation("backup", "refund", "mail"))
    candidate = write_input(build_conversation("backup", "refund", "drop"))
    assert diff(baseline, candidate, min_pass_rate=0.5).verdict == "fail"


def test_overlapping_calls_pass_in_any_order(write_input):
    baseline = write_input([build_orphan_call("put_a", 0, 50), build_orphan_call("put_b", 10, 50)])
    candidate = write_input([build_orphan_call("put_b", 0, 50), build_orphan_call("put_a", 10, 50)])
    assert diff(baseline, candidate).verdict == "pass"


def test_few_shot_runs_are_not_split_execution(write_input):
    baseline = write_input(build_conversation("refund", "credit", is_few_shot=True))
    candidate = write_input(build_conversation("credit", is_few_shot=True))
    assert diff(baseline, candidate).verdict == "pass"


def test_orphan_tool_call_is_not_new_case(write_input, tmp_path):
    def write_execution(*orphan_tools):
        run = build_trace(make_call("get_order"), seed=next(SEEDS))
        return write_input([run, *build_consecutive_calls(*orphan_tools)])

    without_orphan, with_orphan = write_execution(), write_execution("delete_account")
    assert diff(with_orphan, write_execution("delete_account")).verdict == "pass"
    assert diff(with_orphan, without_orphan).verdict == "fail"
    assert diff(without_orphan, with_orphan).verdict == "incomplete"
    outputs = collect_all_outputs(without_orphan, with_orphan, tmp_path)
    for report_format in REPORT_FORMATS:
        exit_status, report = outputs[report_format]
        assert exit_status == 3, report_format
        assert "delete_account" in report, report_format
        assert "trace of its own" in report, report_format


@pytest.mark.parametrize(
    ("baseline_tools", "candidate_tools", "expected_verdict"),
    [
        ("refund ship", "ship ship", "incomplete"),
        ("refund ship", "ship refund", "pass"),
        ("ship ship ship", "ship", "pass"),
    ],
)
def test_each_baseline_without_case_id_must_match(write_input, baseline_tools, candidate_tools, expected_verdict):
    baseline, candidate = (
        write_input([build_trace(make_call(tool), seed=next(SEEDS), user="") for tool in tools.split()])
        for tools in (baseline_tools, candidate_tools)
    )
    assert diff(baseline, candidate).verdict == expected_verdict
