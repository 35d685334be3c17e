"""A search of many baselines gives the results of comparing the candidate with each of them, with few comparisons."""

import random
import tomllib
from collections import Counter
from pathlib import Path

import msgspec
import pytest
from repeated_runs import DEVIATIONS, VARIATIONS, build_run
from trace_builder import build_trace, make_call

from otel_agent_diff.baselines.update import UpdateMode, plan_baseline_update
from otel_agent_diff.compare import case_variation, comparator
from otel_agent_diff.compare.case_baselines import CaseBaselines
from otel_agent_diff.compare.comparator import compare_cards
from otel_agent_diff.compare.equivalence.classes import BaselineClasses
from otel_agent_diff.compare.rules import PolicyRules
from otel_agent_diff.policy.model import Policy
from otel_agent_diff.suite.cases import RunSet
from otel_agent_diff.suite.evaluation import evaluate_suite
from otel_agent_diff.suite.search.baseline_search import BaselineSearch
from otel_agent_diff.suite.search.required_calls import RequiredCalls
from otel_agent_diff.values.hashing import Hasher

HASHER = Hasher()
VERDICTS_BEST_FIRST = ("pass", "incomplete", "fail")
PROSE_RULE = 'tools.send_email.prose_fields = ["body"]'
POLICY_LINES = (
    *("varying_counts = true", "null_equals_absent = true", 'ignore_agents = ["ask_billing"]'),
    'unordered_writes = true\nwrite_order = [["create_refund", "add_note"]]',
    *('fail_on = ["results", "logs"]', 'allow_missing = ["arguments", "spans"]', 'answer = "facts"'),
    *('tools.create_refund.varying_fields = ["priority", "amount"]', "tools.create_refund.tolerance.amount = 0.75"),
    *('tools.create_refund.unordered_fields = ["items"]', 'tools.create_refund.minted = ["idempotency_key"]'),
    *("tools.add_note.optional = true", 'tools.add_note.varying_fields = ["tag"]'),
    *("tools.get_status.last_call_succeeds = true", "tools.get_refund.required = true"),
    *('tools.send_email.ignore_fields = ["refund_id"]', "tools.search_a.fails_when.hits = 0"),
    'rules = [{tool = "create_refund", max_calls = 1}]',
)


def parse_policy(*lines):
    return msgspec.convert(tomllib.loads("\n".join(lines)), Policy)


def generate_policy(rng):
    gate = rng.choices(["steps", "effects", "state"], [4, 8, 1])[0]
    lines = rng.sample(POLICY_LINES, rng.choice([0, 1, 3, 6]))
    return parse_policy(f'gate = "{gate}"', *lines, PROSE_RULE * rng.randrange(2))


def generate_case(rng):
    """Return baselines and candidates. They draw from few deviations, so that many runs are nearly equivalent."""
    variations, deviations = rng.sample(VARIATIONS, rng.randrange(6)), rng.sample(DEVIATIONS, 3)
    constant_traits = {*variations, *rng.sample(DEVIATIONS, rng.randrange(2))}

    def build_cards(count, rate):
        content = rng.choice(["all", "none"])
        traits = ({name for name in deviations if rng.random() < rate} for _ in range(count))
        return [build_run(rng.randrange(10**5), constant_traits | names).build_card(content) for names in traits]

    return build_cards(11, rng.choice([0, 0.1, 0.4])), build_cards(4, 0.4)


def check_search(cards, candidate, policy, are_repeats):
    """Check each exclusion and the result of a search against exhaustive comparison. Return the exclusion counts."""
    baselines = cards.select_subset(~0b10)
    # A separate instance, so that the expected results share no cache with the search.
    case_baselines = CaseBaselines(list(baselines) if are_repeats else ())
    diffs = {
        index: compare_cards(card, candidate, policy, HASHER, case_baselines)
        for index, card in enumerate(cards)
        if index != 1
    }
    masks = {
        verdict: sum(1 << index for index in diffs if diffs[index].verdict == verdict)
        for verdict in VERDICTS_BEST_FIRST
    }
    classes = BaselineClasses(baselines, candidate, PolicyRules(policy, HASHER, baselines if are_repeats else ()))
    compatible, not_failing = classes.compatible, masks["pass"] | masks["incomplete"]
    excluded = RequiredCalls(compatible.runs, compatible.rules).find_failing(classes.candidate)
    assert not excluded & not_failing
    counts = Counter(required=excluded.bit_count())
    for index in diffs.keys() & compatible.runs.keys():
        failing, incomplete = (
            classes.find_failing(index, diffs[index].differences),
            classes.find_incomplete(index, diffs[index].gaps),
        )
        assert not failing & not_failing
        assert not incomplete & masks["pass"]
        counts.update(
            failing_class=(failing & ~(1 << index)).bit_count(), gap_class=(incomplete & ~(1 << index)).bit_count()
        )

    def create_search():
        return BaselineSearch(baselines, candidate, policy, HASHER, are_repeats=are_repeats)

    expected = next(verdict for verdict, mask in masks.items() if mask)
    assert create_search().find_nearest().verdict == create_search().find_verdict() == expected
    assert create_search().find_all_passed(-1) == masks["pass"]
    return counts + Counter([expected])


def check_seed(seed):
    rng = random.Random(seed)
    baselines, candidates = generate_case(rng)
    cards, counts = CaseBaselines(baselines), Counter()
    for policy in (generate_policy(rng), generate_policy(rng)):
        are_repeats = rng.random() < 0.8
        for candidate in candidates:
            counts += check_search(cards, candidate, policy, are_repeats)
    return counts


def test_search_equals_exhaustive_comparison():
    counts = sum(map(check_seed, range(18)), Counter())
    assert min(counts[name] for name in ("required", "failing_class", "gap_class", *VERDICTS_BEST_FIRST)) >= 5


def test_representatives_confirm_writes_as_all_baselines_do(monkeypatch):
    policy = parse_policy('gate = "effects"', "varying_counts = true", PROSE_RULE)
    traits = {"ids", "reads", "wording", "note"}
    baselines = [build_run(seed, traits).build_card() for seed in range(14)]
    candidates = [build_run(seed, traits | {name}).build_card() for seed, name in enumerate(DEVIATIONS[:9], 20)]

    def list_variations():
        cards = CaseBaselines(baselines)
        return [compare_cards(cards[0], card, policy, HASHER, cards).variations for card in candidates]

    variations = list_variations()
    monkeypatch.setattr(case_variation, "MAX_UNINDEXED_BASELINES", len(baselines))
    assert variations == list_variations()
    assert {item.status for items in variations for item in items} >= {"accepted", "rejected"}


@pytest.fixture
def matchings(monkeypatch):
    """Record one entry for each time that the steps of two runs are matched."""
    calls, match_steps = [], comparator.match_steps
    for module in (comparator, case_variation):
        monkeypatch.setattr(module, "match_steps", lambda *runs: calls.append(runs) or match_steps(*runs))
    return calls


@pytest.fixture(scope="module")
def live_baselines():
    return [build_run(seed, {"ids", "reads", "wording"}).build_stored_card() for seed in range(60)]


@pytest.mark.parametrize("deviation", ["amount", "no_email", "order", "fact", "stale_id", "failed_run", "answer"])
@pytest.mark.parametrize(
    "lines", [(), ('gate = "effects"', "varying_counts = true", PROSE_RULE)], ids=["default", "learned"]
)
def test_failing_candidate_needs_few_comparisons(live_baselines, matchings, deviation, lines):
    candidates = [build_run(seed, {"ids", "reads", "wording", deviation}).build_card() for seed in range(100, 104)]
    suite = evaluate_suite(RunSet(live_baselines), RunSet(candidates), parse_policy(*lines), HASHER)
    assert [diff.verdict for diff in suite.cases[0].diffs] == ["fail"] * len(candidates)
    assert len(matchings) <= 12 * len(candidates)


def test_accepting_distinct_runs_needs_few_comparisons(live_baselines, matchings):
    update = plan_baseline_update(live_baselines, {}, UpdateMode.REPLACE_UNMATCHED, Policy(), HASHER)
    stored = {Path(f"{index}.json"): card for index, card in enumerate(update.new_cards)}
    update = plan_baseline_update(live_baselines[1:], stored, UpdateMode.REPLACE_UNMATCHED, Policy(), HASHER)
    assert (update.new_cards, update.stale_paths) == ([], [Path("0.json")])
    assert len(matchings) <= 4 * len(live_baselines)


def test_run_with_two_cards_is_not_excluded_with_equivalent_runs():
    def build_card(seed, body):
        call = make_call("send_email", {"to": "ann@example.com", "body": body})
        return build_trace(call, seed=seed).build_card("none")

    baselines = [build_card(seed, "We have refunded $49 for order W123.") for seed in range(14)]
    # One card of run 13 has no order id. That makes the id optional for every baseline but its other card.
    baselines[13:] = [build_card(13, "We have refunded $49 to you."), build_card(13, "We refunded $49 for order W123.")]
    baselines.insert(0, baselines.pop())
    candidate, policy = build_card(99, "Your refund of $49 is on the way."), parse_policy(PROSE_RULE)
    assert check_search(CaseBaselines(baselines), candidate, policy, are_repeats=True)["pass"]
