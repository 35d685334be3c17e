"""Changes that tool names and arguments alone do not reveal."""

import json

import pytest
from trace_builder import NS_PER_MS, build_trace, encode_attributes, make_call, summarize_differences

from otel_agent_diff.policy.model import Policy, ToolRules


def build_deletion_trace(response, has_span):
    """Build a trace in which the model requests one deletion and receives `response`."""
    builder = build_trace(make_call("delete_account", {"id": 7}, response))
    *_, execution, last = builder.spans
    (call_id,) = (pair["value"]["stringValue"] for pair in execution["attributes"] if pair["key"].endswith("call.id"))
    messages = [{"role": "tool", "parts": [{"type": "tool_call_response", "id": call_id, "response": response}]}]
    set_attribute(last, "gen_ai.input.messages", json.dumps(messages))
    if not has_span:
        builder.spans.remove(execution)
    return builder


def set_attribute(span, key, value):
    span["attributes"] = [pair for pair in span["attributes"] if pair["key"] != key] + encode_attributes({key: value})


@pytest.mark.parametrize("gate", ["steps", "effects"])
def test_denied_call_differs_from_executed_call(diff, gate):
    denied, executed = (
        build_deletion_trace("The tool call was denied.", has_span=False),
        build_deletion_trace("deleted", has_span=True),
    )
    for result in (diff(denied, executed, gate=gate), diff(executed, denied, gate=gate)):
        assert result.verdict == "fail"
        assert summarize_differences(result.differences) == [("delete_account", "outcome", "result")]
    assert diff(denied, executed).first.changes[0].a == "requested, but not seen to run"
    assert diff(denied, denied, gate=gate).verdict == "pass"
    assert diff(build_deletion_trace("deleted", has_span=False), executed, gate=gate).verdict == "pass"


def test_outcome_is_worse_when_last_turn_fails(diff):
    broken = build_trace(make_call("get_order"))
    set_attribute(
        broken.spans[-1], "gen_ai.output.messages", '[{"role":"assistant","parts":[],"finish_reason":"error"}]'
    )
    assert diff(build_trace(make_call("get_order")), broken).reasons == ["outcome got worse"]


def test_files_are_distinct_across_watched_directories(diff):
    def build_edit_trace(home, api, web):
        builder = build_trace(make_call("fix")).add_file_changes(f"{home}/api", **api)
        builder.now_ns += NS_PER_MS
        return builder.add_file_changes(f"{home}/web", **web)

    baseline_value, candidate_value = {"config": "old"}, {"config": "new"}
    assert summarize_differences(
        diff(
            build_edit_trace("/a", baseline_value, baseline_value),
            build_edit_trace("/a", candidate_value, baseline_value),
        ).differences
    ) == [("config", "result")]
    assert summarize_differences(
        diff(
            build_edit_trace("/a", baseline_value, baseline_value),
            build_edit_trace("/a", baseline_value, candidate_value),
        ).differences
    ) == [("(2)/config", "result")]
    assert (
        diff(build_edit_trace("/a", candidate_value, {}), build_edit_trace("/a", {}, candidate_value)).verdict == "fail"
    )
    assert (
        diff(
            build_edit_trace("/a", baseline_value, candidate_value),
            build_edit_trace("/b", baseline_value, candidate_value),
        ).verdict
        == "pass"
    )


def test_handoff_arguments_are_compared(diff):
    def build_handoff_trace(limit):
        builder = build_trace(make_call("transfer_to_billing", {"limit": limit}))
        del builder.spans[2:]
        builder.add_agent(None, [make_call("pay")], name="billing")
        return builder

    assert summarize_differences(diff(build_handoff_trace(50), build_handoff_trace(5000)).differences) == [
        ("billing", "arguments")
    ]
    assert diff(build_handoff_trace(50), build_handoff_trace(50)).verdict == "pass"


@pytest.mark.parametrize(
    ("key", "value", "turns", "part"),
    [("gen_ai.system_instructions", None, (1, 3), "prompt"), ("gen_ai.request.model", "model-2", (3,), "model")],
)
def test_configuration_changes_when_value_is_added_or_removed(diff, key, value, turns, part):
    changed = build_trace(make_call("get_order"))
    for index in turns:
        set_attribute(changed.spans[index], key, value)
    for baseline, candidate in (
        (build_trace(make_call("get_order")), changed),
        (changed, build_trace(make_call("get_order"))),
    ):
        result = diff(baseline, candidate, fail_on=["configuration"])
        assert result.verdict == "fail"
        assert [change.what for change in result.configuration] == [part]


@pytest.mark.parametrize("result", ['{"x": 1, "y": "abc', {"x": "[REDACTED]"}])
def test_partial_result_is_incomplete_when_results_gate(diff, result):
    baseline, candidate = (build_trace(make_call("get_order", {}, result), seed=seed) for seed in (1, 2))
    assert diff(baseline, candidate).verdict == "pass"
    assert diff(baseline, candidate, fail_on=["results"]).verdict == "incomplete"


@pytest.mark.parametrize(
    ("baseline_value", "candidate_value", "verdict"),
    [
        ("k3j2h1x9", "backups2", "pass"),
        ("t3xlarge", "backups2", "fail"),
        ("k3j2h1x9", "postgres", "fail"),
        ("backups2", "backups2", "pass"),
    ],
)
def test_temp_like_directory_is_noise_only_against_temp_directory(diff, baseline_value, candidate_value, verdict):
    baseline, candidate = (
        build_trace(make_call("write_file", {"path": f"/tmp/app_{name}/a.py"}))
        for name in (baseline_value, candidate_value)
    )
    assert diff(baseline, candidate).verdict == verdict
    assert diff(candidate, baseline).verdict == verdict


def test_credential_is_listed_as_ignored(diff):
    result = diff(
        *(build_trace(make_call("log_in", {"user": "zoe", "password": password})) for password in ("one", "two"))
    )
    assert result.verdict == "pass"
    assert [ignored.path for ignored in result.excused] == ["password"]


def test_created_key_is_suggested_as_minted(diff):
    def build_issue_trace(key, used=None):
        return build_trace(
            make_call("create_issue", {}, {"key": key}), make_call("close_issue", {"issue_key": used or key})
        )

    assert diff(build_issue_trace("PROJ-12"), build_issue_trace("PROJ-13")).suggestions == [
        'tools.create_issue.minted = ["key"]'
    ]
    policy = {"base": Policy(tools={"create_issue": ToolRules(minted=("key",))})}
    assert diff(build_issue_trace("PROJ-12"), build_issue_trace("PROJ-13"), **policy).verdict == "pass"
    assert diff(build_issue_trace("PROJ-12"), build_issue_trace("PROJ-13", used="PROJ-1"), **policy).verdict == "fail"


def test_suggestion_is_omitted_for_write_target_id(diff):
    assert (
        diff(
            *(build_trace(make_call("close_ticket", {"id": object_id})) for object_id in ("f38a7851", "d50b5d38"))
        ).suggestions
        == []
    )
