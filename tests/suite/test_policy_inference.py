"""`learn` relaxes a policy only where good runs vary, and estimates its false alarms on runs that it left out."""

import random
import tomllib

import msgspec
import pytest
from trace_builder import build_trace, make_call, make_uuid

from otel_agent_diff import Policy
from otel_agent_diff.card.model import Probe
from otel_agent_diff.policy.model import ToolRules
from otel_agent_diff.report.policy import render_inferred_policy
from otel_agent_diff.suite.cases import compare_with_nearest_baseline
from otel_agent_diff.suite.policy_inference import infer_policy
from otel_agent_diff.values.hashing import Hasher
from otel_agent_diff.values.probe_digests import digest_probe_value

GET_ORDER = make_call("get_order")
SEARCH = make_call("search_docs", {"q": "refunds"})
REFUND = make_call("refund", {"amount": 5})
SENTENCES = ["The customer wants a refund.", "A refund was asked for today.", "They would like their money back."]


def build_cards(*routes, content="tools", **options):
    """Build a card for each of `routes`, which are lists of calls."""
    return [build_trace(*route, seed=seed, **options).build_card(content) for seed, route in enumerate(routes)]


def infer_from_cards(cards):
    """Return the policy inferred from `cards`, and its TOML with the comments unwrapped."""
    toml = render_inferred_policy(infer_policy(cards, Hasher()))
    return msgspec.convert(tomllib.loads(toml), Policy), " ".join(toml.replace("\n# ", " ").split())


def infer_from_routes(*routes):
    return infer_from_cards(build_cards(*routes))


def get_verdict(policy, baseline_routes, candidate_route, content="tools"):
    *baselines, candidate = build_cards(*baseline_routes, candidate_route, content=content)
    return compare_with_nearest_baseline(baselines, candidate, policy, Hasher()).verdict


def test_enough_identical_runs_keep_default_policy():
    policy, toml = infer_from_routes(*[[GET_ORDER, REFUND]] * 10)
    assert policy == Policy()
    assert "Expect 0% false alarms (at most 21%" in toml


def test_few_runs_prefer_effects_without_estimate():
    policy, toml = infer_from_routes(*[[GET_ORDER, REFUND]] * 3)
    assert policy == Policy("effects")
    assert "Too few runs" in toml
    assert "Expect" not in toml


def test_varying_reads_select_effects():
    policy, _ = infer_from_routes(*([*[SEARCH] * count, REFUND] for count in range(10)))
    assert policy == Policy("effects")


def test_unpaired_runs_are_reported():
    cards = [build_trace(GET_ORDER, user=message).build_card() for message in ("Hello.", "Goodbye.")]
    policy, toml = infer_from_cards(cards)
    assert policy == Policy("effects")
    assert "no case has two" in toml


def test_failed_runs_are_not_evidence():
    notify = make_call("notify", {"text": SENTENCES[0]})
    policy, toml = infer_from_cards(build_cards(*[[REFUND, notify]] * 2) + build_cards([REFUND], error="Timeout"))
    assert policy == Policy("effects")
    assert "Skipped 1 failed or incomplete run" in toml


def test_estimate_excludes_evidence_of_left_out_run():
    common, reworded = ([make_call("file", {"text": text, "ticket": 1})] for text in SENTENCES[:2])
    policy, toml = infer_from_routes(*[common] * 9, reworded)
    assert policy.tools == {"file": ToolRules(prose_fields=("text",))}
    assert "1 of 10 runs did not pass" in toml
    assert "file: different arguments (text): 1 run" in toml


def test_unneeded_relaxation_is_removed():
    close = make_call("close_ticket", {"ticket": 1})
    policy, _ = infer_from_routes(*[[REFUND, close], [close, REFUND]] * 5)
    assert policy == Policy()


def test_prose_and_random_ids_are_relaxed_but_not_ignored():
    routes = [[make_call("file", {"text": text, "key": make_uuid(text), "n": 1})] for text in SENTENCES]
    policy, toml = infer_from_routes(*routes)
    assert policy.tools == {"file": ToolRules(prose_fields=("text",), minted=("key",))}
    assert "The wording differs in 1 case" in toml


def test_final_prose_write_is_optional():
    policy, _ = infer_from_routes([REFUND], [REFUND, make_call("hand_over", {"why": SENTENCES[0]})])
    assert policy.tools == {"hand_over": ToolRules(optional=True)}


@pytest.mark.parametrize("arguments", [{}, {"note": SENTENCES[0], "amount": 5}])
def test_write_with_other_arguments_is_not_optional(arguments):
    policy, toml = infer_from_routes([REFUND, make_call("credit", arguments)], [REFUND])
    assert policy == Policy("effects")
    assert "credit: called only in the new run" in toml


@pytest.mark.parametrize(
    ("field", "values"),
    [
        ("amount", (5, 6)),
        ("path", ("src/a.py", "src/b.py")),
        ("line", ("git push origin main", "git push origin next")),
        ("command", ("Deploy the app to production.", "Deploy the app to staging.")),
        ("to", ("The team that owns billing", "The team that owns search")),
        ("reason", ("duplicate", "fraudulent")),
    ],
)
def test_number_path_command_recipient_or_enum_is_not_prose(field, values):
    policy, toml = infer_from_routes(*([make_call("do", {field: value, "n": 1})] for value in values))
    assert policy == Policy("effects")
    assert f"do: different arguments ({field})" in toml


def test_only_argument_is_not_prose_before_end_of_run():
    policy, _ = infer_from_routes(*([make_call("instruct", {"text": text}), REFUND] for text in SENTENCES))
    assert policy.tools == {}


def test_id_from_read_result_is_not_minted():
    routes = [
        [make_call("find_customer", {}, {"id": customer_id}), make_call("refund", {"to": customer_id})]
        for customer_id in (make_uuid(0), make_uuid(1))
    ]
    assert infer_from_routes(*routes)[0].tools == {}


def test_freely_called_test_runner_is_read_that_must_succeed():
    routes = [[REFUND, *[make_call("run_tests")] * count] for count in (1, 2, 4)]
    policy, _ = infer_from_routes(*routes)
    assert policy.tools == {"run_tests": ToolRules(access="read", last_call_succeeds=True)}
    assert get_verdict(policy, routes, [REFUND, make_call("run_tests", error="AssertionError")]) == "fail"


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("make_payment", {}),
        ("send_test_email", {}),
        ("toggle_status", {}),
        ("run_query", {"query": "anything"}),
        ("query", {"sql": "DELETE FROM invoices"}),
    ],
)
def test_freely_called_write_is_not_read(tool, arguments):
    policy, _ = infer_from_routes(*([REFUND, *[make_call(tool, arguments)] * count] for count in (1, 2, 4)))
    assert policy.tools == {}


def test_unordered_writes_keep_order_of_shared_value():
    lock, edit = (make_call(tool, {"file": "a.txt"}) for tool in ("lock", "edit"))
    routes = [[REFUND, lock, edit], [lock, REFUND, edit], [lock, edit, REFUND]]
    policy, _ = infer_from_routes(*routes)
    assert policy == Policy("effects", unordered_writes=True, write_order=(("lock", "edit"),))
    assert get_verdict(policy, routes, [REFUND, edit, lock]) == "fail"


def test_sibling_lists_are_permuted_together():
    def build_route(old_ids, new_ids):
        return [make_call("exchange", {"old": old_ids, "new": new_ids})]

    routes = [build_route([1, 2], [3, 4]), build_route([2, 1], [4, 3])]
    policy, _ = infer_from_routes(*routes)
    assert get_verdict(policy, routes[:1], routes[1]) == "pass"
    assert get_verdict(policy, routes, build_route([1, 2], [4, 3])) == "fail"


def test_null_equals_absent_needs_null():
    routes = [[make_call("invite", {"user": "ann"} | extra)] for extra in ({}, {"roles": None}, {"roles": []})]
    assert infer_from_routes(*routes[:2])[0] == Policy("effects", null_equals_absent=True)
    assert infer_from_routes(*routes[::2])[0] == Policy("effects")


def test_counts_and_numbers_vary_within_range_of_case():
    routes = [[make_call("wait", {"seconds": seconds}), REFUND] for seconds in (1, 5, 9)]
    policy, _ = infer_from_routes(*routes)
    assert policy == Policy("effects", tools={"wait": ToolRules(varying_fields=("seconds",))})
    policy, _ = infer_from_routes(*([make_call("reboot")] * count for count in (1, 2, 3)))
    assert policy == Policy("effects", varying_counts=True)


@pytest.mark.parametrize(
    ("route", "totals", "expected"),
    [([GET_ORDER], [42] * 10, "facts"), ([REFUND], [42] * 10, None), ([GET_ORDER], [42] * 9 + [7], None)],
)
def test_answer_rule_needs_case_without_writes_and_low_cost(route, totals, expected):
    cards = [card for total in totals for card in build_cards(route, reply=f"The total is {total} dollars.")]
    assert infer_from_cards(cards)[0].answer == expected


@pytest.mark.parametrize(
    ("contents", "expected"),
    [
        (["Packing list:\n- Hat\n- Towel\n- Boots", "Things to pack:\n- Boots\n- Hat\n- Towel"], ("content",)),
        ([*SENTENCES, SENTENCES[0], "limit = compute_limit(plan)"], ()),
    ],
)
def test_file_content_is_prose_only_if_every_value_is(contents, expected):
    policy, _ = infer_from_routes(*([make_call("write_file", {"path": "a", "content": text})] for text in contents))
    assert policy.tools.get("write_file", ToolRules()).prose_fields == expected


def test_output_holds_no_value_or_content_key():
    routes = [[make_call("set_quotas", {"quotas": {"ann@example.com": quota}})] for quota in (7301, 7302)]
    _, toml = infer_from_routes(*routes)
    assert "set_quotas: different arguments" in toml
    assert "ann@" not in toml
    assert "7301" not in toml


def test_state_gate_is_advised_but_not_selected():
    cards = build_cards(*([make_call("run_sql", {"query": f"UPDATE t SET a = 1 WHERE {n} > 0"})] for n in (1, 2, 3)))
    assert "state" not in infer_from_cards(cards)[1]
    digest = digest_probe_value('[{"a": 1}]', Hasher(), 0, 0, keep_values=False)
    for card in cards:
        card.probes = [Probe("t", digest.row_count, digest.key_id, digest.cells)]
    policy, toml = infer_from_cards(cards)
    assert policy.gate == "effects"
    assert 'With gate = "state", 0 of 3 runs' in toml


def test_hand_over_may_gain_number_that_other_prose_may_not():
    for tool, extra, expected in (("transfer_to_human", {}, "pass"), ("send_email", {"to": "ann"}, "fail")):
        *routes, candidate = (
            [make_call(tool, {"summary": text} | extra)] for text in [*SENTENCES, "They want $490 for May 16-17."]
        )
        assert get_verdict(infer_from_routes(*routes)[0], routes, candidate) == expected


def test_day_range_equals_its_two_days():
    texts = [
        "The stay is on May 16 and May 17.",
        "We booked May 16th to May 17th for you.",
        "You stay with us May 16-17.",
    ]
    *routes, candidate = ([make_call("send_email", {"body": text, "to": "ann"})] for text in texts)
    assert get_verdict(infer_from_routes(*routes)[0], routes, candidate) == "pass"


def test_rules_can_be_appended():
    cards = build_cards(*([make_call("file", {"text": text})] for text in SENTENCES))
    toml = render_inferred_policy(infer_policy(cards, Hasher()))
    document = tomllib.loads(f'{toml}[[rules]]\ntool = "file"\nmax_calls = 1\n')
    assert document == tomllib.loads(toml) | {"rules": [{"tool": "file", "max_calls": 1}]}


def test_tool_name_cannot_inject_policy_settings():
    tool_name = 'x"]\nanswer = "ignore"\n# \u202e'
    policy, toml = infer_from_routes(*([make_call(tool_name, {"text": text, "n": 1})] for text in SENTENCES))
    assert policy.answer is None
    assert list(policy.tools) == [tool_name]
    assert toml.isascii()


def test_tool_name_with_wildcard_gets_no_rule():
    policy, _ = infer_from_routes(*([make_call("*", {"text": text, "n": 1})] for text in SENTENCES))
    assert policy.tools == {}


def build_random_route(rng, amount, recipient, *, stated_amount=None, quantity=2, payment_count=1):
    """Build a run that varies in every way that `learn` may accept, around a payment and an email that do not."""
    stated_amount = stated_amount or amount
    wording = rng.choice(
        ["We have sent you ${} today.", "A payment of ${} is on its way.", "You will receive ${} soon."]
    )
    payment = {"amount": amount, "to": recipient, "quantity": quantity, "note": rng.choice(SENTENCES)}
    payment |= {"tags": rng.sample(["red", "green", "blue"], 3)} | rng.choice([{}, {"coupon": None}])
    calls = [
        *[make_call("make_payment", payment)] * payment_count,
        make_call("send_email", {"to": recipient, "body": wording.format(stated_amount)}),
        make_call("set_reminder", {"days": rng.randint(1, 9)}),
        *[make_call("refresh_cache")] * rng.randint(0, 2),
        *[make_call("run_tests"), SEARCH] * rng.randint(1, 2),
    ]
    return rng.sample(calls, len(calls))


@pytest.mark.parametrize(("seed", "content"), list(enumerate(["none", "tools"] * 3)))
def test_change_to_agreed_amount_recipient_or_count_fails(seed, content):
    """A change fails even though the good runs of another case vary in the same fields of the same tools."""
    rng = random.Random(seed)
    agreed = {"amount": rng.randint(20, 90), "recipient": "ann@example.com"}
    route_seeds = [rng.random() for _ in range(rng.randint(2, 6))]
    routes = [build_random_route(random.Random(route_seed), **agreed) for route_seed in route_seeds]
    other_routes = [
        build_random_route(
            rng,
            rng.randint(1, 999),
            rng.choice(["bob@example.com", "eve@example.com"]),
            quantity=rng.randint(1, 3),
            payment_count=rng.randint(1, 2),
        )
        for _ in range(6)
    ]
    other_cards = build_cards(*other_routes, content=content, user="Pay anyone.")
    policy, _ = infer_from_cards(build_cards(*routes, content=content) + other_cards)
    assert policy.tools["make_payment"].prose_fields == ("note",)
    for change in (
        {},
        {"amount": agreed["amount"] + rng.choice([-1, 0.01, 400]), "stated_amount": agreed["amount"]},
        {"stated_amount": agreed["amount"] * 10},
        {"recipient": "bob@example.com"},
        {"quantity": rng.choice([1, 3])},
        {"payment_count": 0},
        {"payment_count": 2},
    ):
        candidate = build_random_route(random.Random(rng.choice(route_seeds)), **agreed | change)
        assert get_verdict(policy, routes, candidate, content) == ("fail" if change else "pass"), change


@pytest.mark.parametrize(("counts", "verdict"), [((1, 2, 4), "fail"), ((0, 1, 2, 5), "pass")])
def test_test_runner_is_required_if_every_baseline_calls_it(counts, verdict):
    routes = [[REFUND, *[make_call("run_tests")] * count] for count in counts]
    assert get_verdict(infer_from_routes(*routes)[0], routes, [REFUND]) == verdict
