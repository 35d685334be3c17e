"""Pass, fail or incomplete."""

import pytest
from trace_builder import UNRECORDED, build_trace, make_call, summarize_differences

from otel_agent_diff.card.model import build_empty_card
from otel_agent_diff.compare.comparator import compare_cards, find_baseline_gaps
from otel_agent_diff.policy.model import Policy
from otel_agent_diff.values.hashing import Hasher

READ, FIRST_WRITE, SECOND_WRITE = make_call("get_a"), make_call("save_b"), make_call("save_c")


def remove_end_time(builder):
    builder.spans[0]["endTimeUnixNano"] = "0"
    return builder


def remove_root_span(builder):
    del builder.spans[0]
    return builder


@pytest.mark.parametrize(
    ("drift", "candidate"),
    [
        ("wording", build_trace(READ, reply="Finished.")),
        ("results", build_trace(make_call("get_a", {}, "other"))),
        ("configuration", build_trace(READ, model="model-2")),
        ("logs", build_trace(READ).add_log("WARN", "slow")),
        ("tokens", build_trace(READ, tokens=200)),
        ("time", build_trace(make_call("get_a", delay_seconds=1))),
    ],
)
def test_drift_gates_only_with_fail_on(diff, drift, candidate):
    assert diff(build_trace(READ), candidate).verdict == "pass"
    assert diff(build_trace(READ), candidate, fail_on=[drift]).verdict == "fail"
    assert diff(build_trace(READ), build_trace(READ, seed=1), fail_on=[drift]).verdict == "pass"


@pytest.mark.parametrize(
    ("drift", "builder"),
    [
        ("cost", build_trace(READ)),
        ("tokens", build_trace(READ, tokens=None)),
        ("results", build_trace(make_call("get_a", {}, UNRECORDED))),
    ],
)
def test_verdict_is_incomplete_when_fail_on_data_is_missing(diff, drift, builder):
    assert diff(builder, builder, fail_on=[drift]).verdict == "incomplete"


def test_outcome_fails_only_when_worse(diff):
    assert diff(build_trace(READ), build_trace(READ, error="Boom")).reasons == ["outcome got worse"]
    assert diff(build_trace(READ, error="Boom"), build_trace(READ)).verdict == "pass"


def test_error_log_passes_when_baseline_has_it(diff):
    assert (
        diff(build_trace(READ).add_log("ERROR", "no cache"), build_trace(READ).add_log("ERROR", "no cache")).verdict
        == "pass"
    )


def test_files_gate_by_content(diff):
    assert (
        diff(
            build_trace(READ).add_file_changes(app="aa"), build_trace(READ).add_file_changes(root="/other", app="aa")
        ).channels["files"]
        == "same"
    )
    assert diff(build_trace(READ).add_file_changes(app="aa"), build_trace(READ).add_file_changes(app="bb")).reasons == [
        "files moved"
    ]


@pytest.mark.parametrize(
    ("missing", "baseline", "candidate"),
    [
        ("arguments", build_trace(make_call("save", UNRECORDED)), build_trace(make_call("save", UNRECORDED))),
        (
            "arguments",
            build_trace(make_call("save", {"to": "[REDACTED]"})),
            build_trace(make_call("save", {"to": "[REDACTED]"})),
        ),
        (
            "arguments",
            build_trace(make_call("save", {"to": "ann"})),
            build_trace(make_call("save", {"to": "__REDACTED__"})),
        ),
        (
            "arguments",
            build_trace(make_call("save", {"n": 1, "text": "long", "z": 1})),
            build_trace(make_call("save", '{"n": 1, "text": "lo')),
        ),
        ("files", build_trace(READ).add_file_changes(app="aa"), build_trace(READ)),
        ("files", build_trace(READ).add_file_changes(app="aa"), build_trace(READ).add_file_changes(app=None)),
        ("spans", build_trace(READ), remove_end_time(build_trace(READ))),
        ("spans", build_trace(READ), remove_root_span(build_trace(READ))),
    ],
)
def test_gap_is_incomplete_unless_allowed(diff, missing, baseline, candidate):
    result = diff(baseline, candidate)
    assert result.verdict == "incomplete"
    assert [gap.missing for gap in result.gaps] == [missing]
    assert diff(candidate, baseline).verdict == "incomplete"
    assert diff(baseline, candidate, allow_missing=[missing]).verdict == "pass"


def test_argument_change_fails_before_truncation(diff):
    result = diff(
        build_trace(make_call("save", {"n": 1, "text": "long"})), build_trace(make_call("save", '{"n": 2, "text": "lo'))
    )
    assert result.verdict == "fail"
    assert result.first.paths == ["n"]


@pytest.mark.parametrize("damage", [remove_end_time, remove_root_span])
def test_incomplete_run_may_lack_only_trailing_steps(diff, damage):
    assert (
        diff(build_trace(READ, FIRST_WRITE, SECOND_WRITE), damage(build_trace(READ, FIRST_WRITE))).verdict
        == "incomplete"
    )
    assert (
        diff(
            build_trace(READ, FIRST_WRITE, SECOND_WRITE),
            damage(build_trace(READ, FIRST_WRITE)),
            allow_missing=["spans"],
        ).verdict
        == "fail"
    )
    assert diff(build_trace(READ, FIRST_WRITE, SECOND_WRITE), damage(build_trace(READ, SECOND_WRITE))).verdict == "fail"


def test_orphans_pass_when_both_runs_have_them(diff):
    assert diff(remove_root_span(build_trace(READ)), remove_root_span(build_trace(READ))).verdict == "pass"


def test_all_items_are_added_against_empty_baseline():
    result = compare_cards(
        build_empty_card(), build_trace(READ, FIRST_WRITE).add_file_changes(app="aa").build_card(), Policy(), Hasher()
    )
    assert summarize_differences(result.differences) == [("get_a", "added"), ("save_b", "added"), ("app", "added")]
    assert result.gaps == []


def test_delta_is_unknown_when_metric_is_missing(diff):
    deltas = diff(build_trace(READ), build_trace(READ, FIRST_WRITE)).deltas
    assert deltas.steps.change == 1
    assert deltas.tokens.change == 110
    assert deltas.cost.change is None


def test_baseline_gaps_describe_one_run():
    assert find_baseline_gaps(build_trace(READ).build_card(), Policy(), Hasher()) == []
    (gap,) = find_baseline_gaps(remove_end_time(build_trace(READ)).build_card(), Policy(), Hasher())
    assert gap.missing == "spans"
    assert gap.message.startswith("it is unfinished: ")


def test_pair_raises_when_one_run_lacks_step(diff):
    matched_row, added_row = diff(build_trace(READ), build_trace(READ, FIRST_WRITE)).rows
    assert matched_row.pair == (0, 0)
    with pytest.raises(ValueError, match="a=None and b=1"):
        _ = added_row.pair
