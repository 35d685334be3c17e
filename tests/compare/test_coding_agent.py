"""Comparison of shell agents, whose values are embedded in text."""

import pytest
from trace_builder import build_trace, make_call, make_uuid, summarize_differences

FIRST_DIRECTORY, SECOND_DIRECTORY = "/tmp/tmpk3j2h1x9", "/tmp/tmp_8ab2qzz"


def test_temp_directory_differs_when_both_runs_mention_it(diff):
    baseline, candidate = (
        build_trace(make_call("list_dir", {}, [FIRST_DIRECTORY, SECOND_DIRECTORY]), make_call("delete", {"path": path}))
        for path in (FIRST_DIRECTORY, SECOND_DIRECTORY)
    )
    assert summarize_differences(diff(baseline, candidate).differences) == [("delete", "arguments")]


def test_origin_is_environment_when_retry_disappears(diff):
    baseline = build_trace(make_call("bash", {"cmd": "make"}, error="Timeout"), make_call("bash", {"cmd": "make"}))
    assert diff(baseline, build_trace(make_call("bash", {"cmd": "make"}))).first.origin == "environment"


@pytest.mark.parametrize("input_kind", ["traces"])
@pytest.mark.parametrize(
    ("results", "arguments"),
    [
        (("timeout: 30s", "timeout: 60s"), ("-timeout: 30s", "-timeout: 60s")),
        (("retry in 30 seconds", "retry in 60 seconds"), (30, 60)),
        (("a.py:1:x\nb.py:9:x", "b.py:9:x\na.py:1:x"), ("a.py", "b.py")),
        ((1049.9, 1074.5), ("Refund $1,049.90 now", "Refund $1,074.50 now")),
    ],
)
def test_consequence_is_traced_through_text(diff, results, arguments):
    baseline, candidate = (
        build_trace(make_call("read", {}, {"out": result}), make_call("act", {"value": argument}))
        for result, argument in zip(results, arguments, strict=True)
    )
    result = diff(baseline, candidate)
    assert result.first.name == "read"
    assert result.first.paths == ["out"]
    assert result.excused == []
    assert summarize_differences(result.consequences) == [("act", "arguments")]


def test_duration_is_ignored_when_unused(diff):
    baseline, candidate = (
        build_trace(make_call("bash", {}, f"3 passed in {number}.41s"), make_call("refund", {"amount": number}))
        for number in (5, 6)
    )
    assert summarize_differences(diff(baseline, candidate).differences) == [("refund", "arguments")]


def test_parent_result_is_ordered_after_descendants(diff):
    def build_nested_trace(text):
        inner = make_call("ask_b", {}, text, turns=(make_call("get_a"), make_call("get_b", {}, text)))
        return build_trace(make_call("ask_a", {}, text, turns=(inner,)), make_call("get_c", {}, text))

    assert [difference.name for difference in diff(build_nested_trace("x"), build_nested_trace("y")).differences] == [
        "get_b",
        "ask_b",
        "ask_a",
        "get_c",
    ]


def test_retry_is_not_reported_after_intervening_write(diff):
    failing, passing = (make_call("bash", {"cmd": "pytest"}, {"exit_code": code}) for code in (1, 0))
    result = diff(
        build_trace(make_call("apply_patch"), passing), build_trace(failing, make_call("apply_patch"), passing)
    )
    assert result.first.origin == "model"
    assert result.findings == []


@pytest.mark.parametrize("used", [2, 3])
def test_repeated_creating_call_is_one_difference(diff, used):
    def build_scenario(generated, used):
        created = (make_call("create_branch", {}, {"id": make_uuid(number)}) for number in generated)
        return build_trace(*created, make_call("push", {"id": make_uuid(used)}))

    assert summarize_differences(diff(build_scenario([1], 1), build_scenario([2, 3], used)).differences) == [
        ("create_branch", "added")
    ]
