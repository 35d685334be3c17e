"""Case matching and verdicts when each side has many runs."""

import os
from itertools import count

import pytest
from trace_builder import UNRECORDED, build_trace, encode_attributes, make_call

from otel_agent_diff import Diff, ReadOptions, Suite, diff

GET_ORDER, REFUND, SEND_MAIL = make_call("get_order"), make_call("refund", {"amount": 5}), make_call("send_mail")
SEEDS = count(1)


def build_case(name, *turns, attribute="test.case.name", **agent_options):
    trace = build_trace(*turns, seed=next(SEEDS), **agent_options)
    trace.spans[0]["attributes"] += encode_attributes({attribute: name})
    return trace


@pytest.fixture
def write_runs(tmp_path):
    def write_directory(*traces, **traces_by_stem):
        directory = tmp_path / str(next(SEEDS))
        directory.mkdir()
        for stem, trace in ({trace.trace_id: trace for trace in traces} | traces_by_stem).items():
            trace.write_otlp(directory / f"{stem}.jsonl")
        return directory

    return write_directory


def get_verdicts(suite):
    return {case.name: case.verdict for case in suite.cases}


def test_missing_case_fails_and_new_case_passes(write_runs):
    two_cases = write_runs(build_case("x", GET_ORDER), build_case("y", REFUND))
    three_cases = write_runs(build_case("x", GET_ORDER), build_case("y", REFUND), build_case("z", SEND_MAIL))
    with_new_case, with_missing_case = diff(two_cases, three_cases), diff(three_cases, two_cases)
    assert with_new_case.verdict == "pass"
    assert get_verdicts(with_new_case) == {"x": "pass", "y": "pass", "z": "new"}
    assert with_missing_case.verdict == "fail"
    assert get_verdicts(with_missing_case)["z"] == "missing"
    assert diff(two_cases, os.devnull).reasons == ["2 missing"]


def test_single_run_directories_are_pair_unless_case_names_differ(write_runs):
    baseline = write_runs(build_case("x", GET_ORDER))
    assert isinstance(diff(baseline, write_runs(build_case("x", GET_ORDER))), Diff)
    assert get_verdicts(diff(baseline, write_runs(build_case("y", GET_ORDER)))) == {"x": "missing", "y": "new"}


def test_unnamed_runs_match_by_first_message_then_file_name(write_runs):
    baseline = write_runs(
        build_case(None, GET_ORDER, user="Where is it?"), refund=build_case(None, REFUND, user="Refund me.")
    )
    candidate = write_runs(
        build_case(None, GET_ORDER, user="Where is it?"),
        refund=build_case(None, SEND_MAIL, user="I want my money back."),
    )
    assert sorted(get_verdicts(diff(baseline, candidate)).values()) == ["fail", "pass"]


def test_case_attribute_names_case(write_runs):
    baseline, candidate = (
        write_runs(build_case("x", GET_ORDER, attribute="task"), build_case("y", call, attribute="task"))
        for call in (REFUND, SEND_MAIL)
    )
    suite = diff(baseline, candidate, read_options=ReadOptions(case_attribute="task"))
    assert get_verdicts(suite) == {"x": "pass", "y": "fail"}


def test_candidate_is_compared_with_nearest_baseline(write_runs):
    baselines = write_runs(build_case("x", SEND_MAIL), build_case("x", GET_ORDER, GET_ORDER, REFUND))
    assert diff(baselines, write_runs(build_case("x", GET_ORDER, GET_ORDER, REFUND))).verdict == "pass"
    (case,) = diff(baselines, write_runs(build_case("x", GET_ORDER, GET_ORDER, REFUND, REFUND))).cases
    assert case.shown.verdict == "fail"
    assert len(case.shown.baseline.tools) == 3


@pytest.mark.parametrize(
    ("min_pass_rate", "expected_verdict"), [(None, "fail"), (0.9, "fail"), (0.75, "incomplete"), (0.5, "pass")]
)
def test_min_pass_rate_determines_case_verdict(write_runs, min_pass_rate, expected_verdict):
    """An incomplete run counts as neither a pass nor a failure."""
    repeats = [build_case("x", call) for call in (REFUND, REFUND, SEND_MAIL, make_call("refund", UNRECORDED))]
    suite = diff(write_runs(build_case("x", REFUND)), write_runs(*repeats), min_pass_rate=min_pass_rate)
    assert isinstance(suite, Suite)
    assert suite.verdict == expected_verdict
    assert suite.cases[0].passed == 2


def test_suite_groups_causes_and_sums_signals_and_totals(write_runs):
    baseline = write_runs(*(build_case(name, *[GET_ORDER] * index, REFUND) for index, name in enumerate("wxyz")))
    larger_refunds = (
        build_case(name, *[GET_ORDER] * index, make_call("refund", {"amount": 6 + index}))
        for index, name in enumerate("wxy")
    )
    suite = diff(baseline, write_runs(*larger_refunds, build_case("z", *[GET_ORDER] * 3, REFUND, error="Boom")))
    assert [(group.cause, len(group.cases)) for group in suite.groups] == [
        ("refund: different arguments (amount)", 3),
        ("outcome got worse", 1),
    ]
    fired_signals = {signal.name: signal.cases for signal in suite.signals if signal.cases}
    assert fired_signals == {"success-lost": ["z"], "new-errors": ["z"]}
    assert [rate.count for rate in suite.succeeded] == [4, 3]
    assert suite.deltas.steps.a == 10
    assert suite.deltas.cost.a is None


def test_rule_is_reported_only_if_unmatched_in_all_cases(write_runs, tmp_path):
    policy = tmp_path / "policy.toml"
    policy.write_text('tools.refund.ignore_fields = ["amount", "note"]\ntools.send_male.ignore = true')
    runs = write_runs(build_case("x", REFUND), build_case("y", SEND_MAIL))
    (note,) = diff(runs, runs, policy=policy).notes
    assert note.endswith('"note" of tools.refund, tools.send_male')


def test_cost_is_estimated_only_if_every_call_has_price():
    pytest.importorskip("genai_prices")
    priced, routed, unpriced = (
        build_trace(GET_ORDER, model=model).build_card() for model in ("gpt-4o", "openai/gpt-4o", "home-made")
    )
    cost = diff(priced, routed, estimate_cost=True).deltas.cost
    assert cost.a == pytest.approx(0.0007)
    assert cost.b == pytest.approx(0.0007)
    assert cost.is_estimate
    result = diff(priced, unpriced, estimate_cost=True, fail_on=["cost"])
    assert result.deltas.cost.b is None
    assert result.verdict == "incomplete"
