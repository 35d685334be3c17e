"""The permutation test keeps its error rate, and its arithmetic is exact."""

import os
import random
import subprocess
import sys
from collections import Counter

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace
from populations import assign_cases, build_refund_card, mix_cards
from power import NO_REGRESSION, Case, Regression, simulate_comparison

from otel_agent_diff.policy.model import Policy
from otel_agent_diff.population.evaluation import compare_populations
from otel_agent_diff.population.features import Column
from otel_agent_diff.population.model import ALPHA
from otel_agent_diff.population.permutations import ASSIGNMENT_COUNT, Permutations
from otel_agent_diff.population.records import RunReducer
from otel_agent_diff.population.sample import Coverage, Sample
from otel_agent_diff.population.statistic import ColumnTester, MaxT


@pytest.mark.parametrize("is_paired", [True, False])
def test_false_alarm_rate_is_at_most_alpha(is_paired):
    """Runs of a case are correlated, and any significant feature counts, whether it gates or not."""
    results = [simulate_comparison(seed, (15, 2), (15, 2), is_paired=is_paired) for seed in range(100)]
    assert {stats.test.method for stats in results} == {"paired" if is_paired else "unpaired"}
    p_values = np.array([min(shift.p_value for shift in stats.shifts) for stats in results])
    assert np.count_nonzero(p_values <= ALPHA) <= 3  # The 98th percentile of 100 trials at a rate of `ALPHA`.
    assert np.count_nonzero(p_values <= 0.1) <= 16  # The same at 0.1.
    assert np.mean([stats.verdict == "fail" for stats in results]) <= ALPHA
    assert 0.35 <= np.mean(p_values <= 0.5) <= 0.65  # The test is not merely conservative.


def test_fewer_repeats_on_the_smaller_side_raise_no_alarm():
    """Its case means vary more, which a plain permutation of cases takes for a shift."""
    record, rng = RunReducer(Policy()).reduce_card(build_refund_card()), np.random.default_rng(0)
    baseline = [replace(record, case_id=f"a{index}") for index in range(20)]
    sample = Sample(baseline, [replace(record, case_id=f"b{index % 200}") for index in range(2000)])
    coverage, rows = Coverage(sample, np.ones(2020, np.bool_)), np.arange(2020)
    columns = [Column("tokens", None, "number", coverage, rows, rng.normal(10, 1, 2020)) for _ in range(200)]
    alarm_count = 0
    for _, _, statistics in ColumnTester(sample, coverage, 0).iter_statistics(columns):
        max_t = MaxT()
        alarm_count += max_t.get_p_value(max_t.add_statistics(statistics)) <= ALPHA
    assert alarm_count <= 200 * ALPHA


@pytest.mark.parametrize("regression", [Regression(new_write=0.3), Regression(wrong_argument=0.7)])
def test_simulated_regression_fails(regression):
    for seed in range(3):
        assert simulate_comparison(seed, (50, 2), (50, 2), is_paired=True, regression=regression).verdict == "fail"


@pytest.mark.parametrize("size", [4, 300])
def test_permutations_are_uniform_within_strata(size):
    units = np.arange(3 * size)
    strata, is_candidate = units % 3, units < 3 * size // 4
    permutations = Permutations(strata, is_candidate, 0)
    assignments = permutations.sum_candidates(units, np.eye(len(units)))
    assert (assignments[:, 0] == is_candidate).all()
    for stratum in range(3):
        assert (assignments[strata == stratum].sum(axis=0) == size // 4).all()
    assert np.abs(assignments.mean(axis=1) - 0.25).max() < 0.045


def test_cross_pairs_equal_a_direct_count():
    units = np.arange(200)
    groups, weights = np.minimum(units // 3, 10), np.arange(1.0, 12.0)
    permutations = Permutations(np.zeros_like(units), units % 2 == 0, 0)
    assignments = permutations.sum_candidates(units, np.eye(len(units)))
    sums = permutations.sum_cross_pairs(units, groups, weights)
    for index in (0, 1, ASSIGNMENT_COUNT - 1):
        counts = Counter(zip(groups, assignments[:, index], strict=True))
        assert sums[index] == sum(weight * counts[group, 0] * counts[group, 1] for group, weight in enumerate(weights))


def test_sums_do_not_depend_on_the_order_of_addition():
    rng, units = np.random.default_rng(0), np.arange(1000)
    permutations = Permutations(np.zeros_like(units), units < 400, 0)
    values, order = np.exp2(rng.integers(-20, 20, 1000)) * rng.random(1000), rng.permutation(1000)
    assert (permutations.sum_candidates(units, values) == permutations.sum_candidates(order, values[order])).all()


def test_result_does_not_depend_on_record_order():
    rng = random.Random(0)
    cases, reducer = [Case(f"case-{index}", rng) for index in range(20)], RunReducer(Policy())
    sides = [
        [reducer.reduce_card(case.simulate_card(rng, regression)) for case in cases * 3]
        for regression in (NO_REGRESSION, Regression(0.5, 0.5))
    ]
    shuffled = [rng.sample(side, len(side)) for side in sides]
    assert len({msgspec.json.encode(compare_populations(*pair, Policy())) for pair in (sides, shuffled)}) == 1


def test_result_does_not_depend_on_threads_or_hash_seed():
    code = (
        "import msgspec; from power import *; regression = Regression(0.2, 0.2); "
        "print(msgspec.json.encode(simulate_comparison(0, (99, 3), (99, 3), is_paired=True, regression=regression)))"
    )
    environments = (
        os.environ | {"OPENBLAS_NUM_THREADS": value, "PYTHONHASHSEED": value, "PYTHONPATH": os.pathsep.join(sys.path)}
        for value in "12"
    )
    first, second = (subprocess.check_output([sys.executable, "-c", code], env=env) for env in environments)
    assert b'"verdict":"fail"' in first
    assert first == second


def test_different_mix_of_cases_is_not_a_shift():
    """The candidate repeats the case that writes more often, and no case has changed."""
    reducer, cards = RunReducer(Policy()), (build_refund_card(), build_refund_card(5, "send_email"))
    sides = [
        [
            replace(reducer.reduce_card(card), case_id=str(len(card.tools)))
            for card in assign_cases(mix_cards(*zip(cards, counts, strict=True)), side, 1)
        ]
        for side, counts in (("a", (90, 10)), ("b", (10, 90)))
    ]
    stats = compare_populations(*sides, Policy())
    assert stats.verdict == "pass"
    assert all(shift.baseline == shift.candidate and shift.p_value == 1 for shift in stats.shifts)
