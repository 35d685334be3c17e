"""`varying_counts` and `varying_fields`: what the variation among a case's baselines admits, and what it does not."""

import random
import tomllib
from collections import Counter

import msgspec
import pytest
from trace_builder import build_trace, make_call, make_uuid

from otel_agent_diff.compare.case_baselines import CaseBaselines
from otel_agent_diff.compare.comparator import compare_cards
from otel_agent_diff.policy.model import Policy
from otel_agent_diff.suite.cases import compare_with_nearest_baseline
from otel_agent_diff.values.hashing import Hasher

EFFECTS = 'gate = "effects"\n'
ORDERED_COUNTS = EFFECTS + "varying_counts = true\n"
COUNTS = ORDERED_COUNTS + "unordered_writes = true\n"
ALL_FIELDS = '[tools."*"]\nvarying_fields = ["*"]\n'
FIELDS = EFFECTS + "unordered_writes = true\n" + ALL_FIELDS
RESET, REBOOT, TOGGLE = make_call("reset_apn"), make_call("reboot_device"), make_call("toggle_data")


def parse_policy(toml):
    return msgspec.convert(tomllib.loads(toml), Policy)


def build_cards(runs, content="all"):
    return [build_trace(*calls, seed=seed).build_card(content) for seed, calls in enumerate(runs)]


def compare_runs(toml, baselines, candidate, content="all"):
    *cards, candidate_card = build_cards([*baselines, candidate], content)
    return compare_with_nearest_baseline(cards, candidate_card, parse_policy(toml), Hasher())


def make_payment(**arguments):
    return make_call("send_money", arguments)


@pytest.mark.parametrize("content", ["all", "none"])
@pytest.mark.parametrize(
    ("candidate", "verdict", "message"),
    [
        ([RESET, REBOOT, TOGGLE], "pass", "this write's count, 1, is within the baselines' range, 0 to 2"),
        ([RESET, REBOOT, REBOOT, REBOOT], "fail", "this write's count, 3, is outside the baselines' range, 0 to 2"),
        ([RESET, REBOOT, REBOOT, TOGGLE], "fail", "the total of writes, 4, is outside the baselines' range, 2 to 3"),
        ([RESET], "fail", "the total of writes, 1, is outside the baselines' range, 2 to 3"),
        ([REBOOT, REBOOT], "fail", "this write's count is 0, but 1 in every baseline"),
        ([RESET, TOGGLE, make_call("make_payment")], "fail", "this write's count is 1, but 0 in every baseline"),
    ],
)
def test_counts_must_be_in_range(candidate, verdict, message, content):
    diff = compare_runs(COUNTS, [[RESET, TOGGLE], [RESET, REBOOT, REBOOT]], candidate, content)
    assert diff.verdict == verdict
    assert message in [variation.message for variation in diff.variations]


def test_counts_need_the_policy_and_several_baselines():
    candidate = [RESET, REBOOT, TOGGLE]
    assert compare_runs(EFFECTS, [[RESET, TOGGLE], [RESET, REBOOT, REBOOT]], candidate).verdict == "fail"
    assert compare_runs(COUNTS, [[RESET, TOGGLE]], candidate).verdict == "fail"


@pytest.mark.parametrize(
    ("candidate", "verdict"),
    [
        ([make_payment(to="b"), RESET], "pass"),
        ([make_payment(to="c"), RESET], "fail"),
        ([make_payment(to="a"), make_payment(to="b")], "fail"),
        ([make_call("send_money", {"to": "a"}, error="Timeout"), RESET], "fail"),
    ],
)
def test_write_is_identified_by_arguments_and_outcome(candidate, verdict):
    baselines = [[make_payment(to="a"), RESET], [make_payment(to="b")]]
    assert compare_runs(COUNTS, baselines, candidate).verdict == verdict


def test_failed_attempt_does_not_count_toward_the_total():
    failed_reset = make_call("reset_apn", error="Timeout")
    assert compare_runs(COUNTS, [[RESET], [failed_reset, REBOOT]], [failed_reset]).verdict == "fail"


def test_added_write_keeps_its_order():
    baselines = [[RESET, TOGGLE], [RESET, REBOOT, TOGGLE, make_call("send_sms")]]
    assert compare_runs(ORDERED_COUNTS, baselines, [RESET, REBOOT, TOGGLE]).verdict == "pass"
    assert compare_runs(ORDERED_COUNTS, baselines, [REBOOT, RESET, TOGGLE]).verdict == "fail"


def test_required_write_cannot_be_removed():
    baselines, policy = [[RESET, REBOOT], [TOGGLE]], COUNTS + "[tools.reset_apn]\nrequired = true"
    baseline, other, candidate = build_cards([*baselines, [REBOOT]])
    assert compare_cards(baseline, candidate, parse_policy(COUNTS), Hasher(), [baseline, other]).verdict == "pass"
    assert compare_cards(baseline, candidate, parse_policy(policy), Hasher(), [baseline, other]).verdict == "fail"


@pytest.mark.parametrize("defect", [{"dropped": 1}, {"unfinished": ["no end"]}, {"outcome": "failed"}, {"key_id": "k"}])
def test_defective_baseline_does_not_widen_a_range(defect):
    baseline, other, candidate = build_cards([[RESET, REBOOT], [TOGGLE], [RESET]])
    baselines = [baseline, msgspec.structs.replace(other, **defect)]
    assert compare_cards(baseline, candidate, parse_policy(COUNTS), Hasher(), baselines).verdict == "fail"


def test_added_write_with_redacted_arguments_is_incomplete():
    sms = make_call("send_sms", {"text": "[REDACTED]"})
    assert compare_runs(COUNTS, [[sms], [sms, sms, sms]], [sms, sms]).verdict == "incomplete"


def test_added_write_must_use_the_id_that_its_run_generated():
    def build_calls(seed, closed_seed):
        created = make_call("create_ticket", {"title": "x"}, {"id": make_uuid(seed)})
        return [created, make_call("close_ticket", {"id": make_uuid(closed_seed)})]

    baselines = [build_calls(1, 1)[:1], [*build_calls(2, 2), REBOOT]]
    assert compare_runs(COUNTS, baselines, build_calls(3, 3)).verdict == "pass"
    assert compare_runs(COUNTS + ALL_FIELDS, baselines, build_calls(3, 2)).verdict == "fail"


@pytest.mark.parametrize(
    ("name", "values", "value", "verdict", "content_free_verdict"),
    [
        ("amount", [10, 20], 15, "pass", "incomplete"),
        ("amount", [10, 20], 20, "pass", "pass"),
        ("amount", [10, 20], 20.01, "fail", "incomplete"),
        ("amount", [10, 10], 11, "fail", "fail"),
        ("amount", [10, 20], None, "fail", "fail"),
        ("amount", [0, 2], True, "fail", "fail"),
        ("amount", [10, None], 5, "fail", "fail"),
        ("amount", ["9.50", "20.00"], "12.00", "pass", "incomplete"),
        ("amount", ["9.50", "20.00"], "all", "fail", "incomplete"),
        ("number_of_seats", [1, 3], 2, "pass", "incomplete"),
        ("start", ["2024-05-01T10:00:00", "2024-05-01T12:00:00"], "2024-05-01T11:00:00", "pass", "incomplete"),
        ("start", ["2024-05-01T10:00:00Z", "2024-05-01T12:00:00Z"], "2024-05-01T11:00:00+05:00", "fail", "incomplete"),
        ("date", ["2024-05-01", "2024-05-03"], "2024-05-02", "pass", "incomplete"),
        ("time", ["09:00", "11:30"], "12:00", "fail", "incomplete"),
        ("order_id", [10, 20], 15, "fail", "fail"),
        ("account_number", [10, 20], 15, "fail", "fail"),
        ("zip", [10001, 10003], 10002, "fail", "fail"),
        ("to", ["a@example.com", "c@example.com"], "c@example.com", "pass", "pass"),
        ("to", ["a@example.com", "c@example.com"], "b@example.com", "fail", "fail"),
        ("command", ["rm a", "rm z"], "rm docs", "fail", "fail"),
        ("cc", [["a", "b"], ["b", "a"]], ["b", "a"], "pass", "pass"),
        ("cc", [["a", "b"], ["b", "a"]], ["a", "a"], "fail", "fail"),
        ("cc", [["a"], ["b", "c"]], ["b"], "fail", "fail"),
        ("items", [[{"sku": "a", "qty": 1}], [{"sku": "a", "qty": 3}]], [{"sku": "a", "qty": 2}], "pass", "incomplete"),
        ("items", [[{"sku": "a", "qty": 1}], [{"sku": "b", "qty": 3}]], [{"sku": "a", "qty": 2}], "fail", "fail"),
    ],
)
def test_varying_field(name, values, value, verdict, content_free_verdict):
    """The candidate takes `channel` from the first baseline, so that it never equals the second."""
    baselines = [[make_payment(channel=channel, **{name: item})] for channel, item in zip("xy", values, strict=True)]
    candidate = [make_payment(channel="x", **{name: value})]
    assert compare_runs(FIELDS, baselines, candidate).verdict == verdict
    assert compare_runs(FIELDS, baselines, candidate, "none").verdict == content_free_verdict


def test_unlisted_field_must_stay():
    policy = EFFECTS + '[tools.send_money]\nvarying_fields = ["amount"]'
    baselines = [
        [make_payment(to="a", amount=10)],
        [make_payment(to="a", amount=20)],
        [make_payment(to="b", amount=90)],
    ]
    assert compare_runs(policy, baselines, [make_payment(to="a", amount=15)]).verdict == "pass"
    assert compare_runs(policy, baselines, [make_payment(to="a", amount=50)]).verdict == "fail"
    assert compare_runs(policy, baselines, [make_payment(to="c", amount=15)]).verdict == "fail"


@pytest.mark.parametrize(("amounts", "verdict"), [((11, 505), "pass"), ((200, 505), "fail"), ((505, 505), "fail")])
def test_each_call_has_its_own_range(amounts, verdict):
    baselines = [[make_payment(amount=amount) for amount in run] for run in [(10, 500), (510, 12)]]
    assert compare_runs(FIELDS, baselines, [make_payment(amount=amount) for amount in amounts]).verdict == verdict


def test_accepted_field_does_not_excuse_a_failure():
    baselines = [[make_payment(amount=10)], [make_payment(amount=20)]]
    assert compare_runs(FIELDS, baselines, [make_call("send_money", {"amount": 15}, error="Timeout")]).verdict == "fail"


@pytest.mark.parametrize(("amount", "verdict"), [(15, "pass"), (25, "fail")])
def test_added_write_is_checked_against_the_range_of_its_fields(amount, verdict):
    baselines = [[RESET], [RESET, REBOOT, make_payment(amount=10)], [RESET, REBOOT, make_payment(amount=20)]]
    assert compare_runs(COUNTS + ALL_FIELDS, baselines, [RESET, make_payment(amount=amount)]).verdict == verdict


@pytest.mark.parametrize("seed", range(12))
def test_counts_agree_with_their_definition(seed):
    rng = random.Random(seed)
    writes = [RESET, REBOOT, TOGGLE]
    runs = [rng.choices(writes, k=rng.randint(2, 5)) for _ in range(9)]
    counts = [Counter(call.name for call in run) + Counter(total=len(run)) for run in runs]
    cards = build_cards(runs, "none")
    baselines, policy = CaseBaselines(cards[:4]), parse_policy(COUNTS)
    for candidate, candidate_counts in zip(cards[4:], counts[4:], strict=True):
        is_in_range = all(
            min(run[name] for run in counts[:4]) <= candidate_counts[name] <= max(run[name] for run in counts[:4])
            for name in ["total", *(call.name for call in writes)]
        )
        verdict = compare_with_nearest_baseline(baselines, candidate, policy, Hasher()).verdict
        assert verdict == ("pass" if is_in_range else "fail")


@pytest.mark.parametrize("seed", range(12))
def test_agreed_value_never_changes(seed):
    rng = random.Random(seed)
    agreed = {"to": "a", "amount": 49}

    def build_calls(*payments):
        calls = [make_payment(**arguments, fee=rng.randint(1, 3)) for arguments in payments]
        calls += rng.choices([RESET, REBOOT, make_payment(to="b", amount=rng.randint(1, 500))], k=rng.randint(0, 3))
        return rng.sample(calls, len(calls))

    baselines = CaseBaselines(build_cards([build_calls(agreed) for _ in range(4)]))
    mutations = [[agreed | {"amount": 50}], [agreed | {"to": "c"}], [agreed, agreed], []]
    for candidate in build_cards([build_calls(*payments) for payments in mutations]):
        diff = compare_with_nearest_baseline(baselines, candidate, parse_policy(COUNTS + ALL_FIELDS), Hasher())
        assert diff.verdict == "fail"


def test_cache_is_reused_until_the_policy_changes():
    baselines, values = CaseBaselines(), iter(range(3))
    policies = [parse_policy(COUNTS), parse_policy(COUNTS), parse_policy(FIELDS)]
    assert [baselines.get_cached("key", lambda: next(values), policy) for policy in policies] == [0, 0, 1]


@pytest.mark.parametrize(("recipients", "verdict"), [(["d", "c"], "pass"), (["c", "a"], "fail"), (["c", "c"], "fail")])
def test_varying_list_may_be_unordered(recipients, verdict):
    baselines = [[make_payment(channel="x", cc=["a", "b"])], [make_payment(channel="y", cc=["c", "d"]), RESET]]
    diff = compare_runs(FIELDS + 'unordered_fields = ["cc"]', baselines, [make_payment(channel="x", cc=recipients)])
    assert diff.verdict == verdict


def test_added_write_must_keep_write_order():
    policy = COUNTS + 'write_order = [["reserve", "charge"]]'
    reserve, charge = (make_call(name, {"order_id": "A-17"}) for name in ("reserve", "charge"))
    baselines = [[reserve], [reserve, charge, RESET]]
    assert compare_runs(policy, baselines, [reserve, charge]).verdict == "pass"
    assert compare_runs(policy, baselines, [charge, reserve]).verdict == "fail"
