"""Build populations of runs for the tests of `stats`, by copying a few cards that come from real traces."""

from functools import cache

from msgspec.structs import replace
from trace_builder import build_trace, make_call

from otel_agent_diff.policy.model import Policy
from otel_agent_diff.population.evaluation import compare_populations
from otel_agent_diff.population.gating import parse_fail_on
from otel_agent_diff.population.records import RunReducer


@cache
def build_refund_card(amount=5, *extra_tools, **agent_options):
    calls = [make_call("get_order", {"id": 7}), make_call("issue_refund", {"amount": amount})]
    return build_trace(*calls, *map(make_call, extra_tools), **agent_options).build_card("none")


def mix_cards(*cards_with_counts):
    return [card for card, count in cards_with_counts for _ in range(count)]


def assign_cases(cards, side, case_count):
    """Return copies of `cards` with distinct run ids, spread over `case_count` cases, or one case each if it is 0."""
    return [
        replace(card, run_id=f"{side}{index:06}", case=f"case-{index % case_count}" if case_count else f"{side}{index}")
        for index, card in enumerate(cards)
    ]


def compare_runs(baseline, candidate, *, case_count=20, policy=None, fail_on=(), curated=None):
    policy = policy or Policy()
    reducer = RunReducer(policy, curated)
    sides = (
        map(reducer.reduce_card, assign_cases(cards, side, case_count))
        for side, cards in (("a", baseline), ("b", candidate))
    )
    return compare_populations(*sides, policy, fail_on=parse_fail_on(fail_on))


def get_shift(stats, feature, name=None):
    return next((shift for shift in stats.shifts if (shift.feature, shift.name) == (feature, name)), None)
