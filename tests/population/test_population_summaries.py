"""What the result of `stats` holds besides the verdict."""

import pickle

import pytest
from msgspec.structs import replace
from populations import build_refund_card, compare_runs, get_shift, mix_cards

from otel_agent_diff.policy.model import Policy
from otel_agent_diff.population.model import ValueCount
from otel_agent_diff.population.records import RunReducer

CARD = build_refund_card()


def replace_prompt(index):
    return replace(CARD, turns=[replace(turn, prompt=f"{index:016x}") for turn in CARD.turns])


def test_configuration_changes():
    baseline = [replace(CARD, attributes={"service.version": "1", "region": "eu"})] * 40
    changed = build_refund_card(model="model-2", prompt="Be kind.")
    candidate = [replace(changed, attributes={"service.version": "2", "region": "eu"})] * 40
    stats = compare_runs(baseline, candidate)
    assert [(change.what, change.candidate) for change in stats.configuration] == [
        ("model", [ValueCount("model-2", 40)]),
        ("prompt", [ValueCount("prompt 2", 40)]),
        ("service.version", [ValueCount("2", 40)]),
    ]
    assert stats.verdict == "pass"
    assert compare_runs(baseline, candidate, fail_on=["configuration"]).reasons == ["model changed", "prompt changed"]


def test_prompt_that_differs_in_every_run_is_not_a_change():
    baseline, candidate = ([replace_prompt(offset + index) for index in range(40)] for offset in (0, 40))
    assert compare_runs(baseline, candidate).configuration == []


def test_changed_prompt_of_every_case_is_a_change():
    baseline, candidate = ([replace_prompt(offset + index % 20) for index in range(40)] for offset in (0, 40))
    assert [change.what for change in compare_runs(baseline, candidate).configuration] == ["prompt"]


def test_new_gone_and_commonest_routes():
    baseline = mix_cards((CARD, 30), (build_refund_card(5, "get_policy"), 10))
    routes = compare_runs(baseline, mix_cards((CARD, 10), (build_refund_card(5, "get_user"), 30))).routes
    assert [(route.steps[-1], route.baseline, route.candidate) for route in routes.candidate] == [
        ("get_user", 0, 0.75),
        ("issue_refund", 0.75, 0.25),
    ]
    assert [(route.steps[-1], route.example.run_id) for route in routes.new + routes.gone] == [
        ("get_user", "b000010"),
        ("get_policy", "a000030"),
    ]


def test_outlier_goes_into_the_last_bin():
    side = [replace(CARD, totals=replace(CARD.totals, duration_us=index * 10**4)) for index in range(1, 201)]
    outlier = replace(CARD, totals=replace(CARD.totals, duration_us=10**12))
    distributions = {item.metric: item for item in compare_runs(side, [*side, outlier]).distributions}
    latency = distributions["latency"]
    assert (latency.edges[:2], latency.edges[-1], latency.has_overflow) == ([0, 0.2], 2, True)
    assert (latency.baseline.counts[:2], latency.candidate.counts[-1], latency.baseline.median) == ([19, 20], 22, 1.005)
    assert (distributions["steps"].edges, distributions["steps"].baseline.counts) == ([2, 3], [200])
    assert "cost" not in distributions


@pytest.mark.parametrize("case_count", [1, 50, 0])
def test_detectable_rate_is_near_the_smallest_that_fails(case_count):
    def compare_with_new_writes(count):
        candidate = mix_cards((build_refund_card(5, "delete_account"), count), (CARD, 100 - count))
        return compare_runs([CARD] * 100, candidate, case_count=case_count)

    count = round(100 * compare_with_new_writes(0).test.detectable_rate)
    assert compare_with_new_writes(count + 3).verdict == "fail"
    assert compare_with_new_writes(count - 2).verdict == "pass"


def test_cases_of_one_side_are_reported_as_untested():
    stats = compare_runs([CARD] * 40, [CARD] * 40 + [build_refund_card(5, "delete_account")] * 5, case_count=45)
    assert (stats.test.method, stats.candidate.runs, stats.candidate.tested_runs) == ("paired", 45, 40)
    assert "delete_account" in stats.notes[1]
    assert get_shift(stats, "wrote", "delete_account") is None


def test_record_is_small():
    card = replace(CARD, turns=CARD.turns * 100)
    assert len(pickle.dumps(RunReducer(Policy()).reduce_card(card))) < 1000
