"""A change must not pass because it resembles what `prose_fields`, `minted` or `varying_counts` accepts."""

import random
import string

import pytest
from msgspec.structs import replace
from trace_builder import build_trace, make_call, make_uuid

from otel_agent_diff.card.model import Probe
from otel_agent_diff.compare.comparator import compare_cards
from otel_agent_diff.policy.model import Policy, ToolRules
from otel_agent_diff.suite.cases import compare_with_nearest_baseline
from otel_agent_diff.values.hashing import Hasher
from otel_agent_diff.values.probe_digests import digest_probe_value
from otel_agent_diff.values.probe_values import encode_probe_value

POLICY = Policy(
    gate="effects",
    varying_counts=True,
    unordered_writes=True,
    tools={"send": ToolRules(prose_fields=("body",), minted=("key", "key_id"))},
)
IBAN = "GB29NWBK60161331926819"
REFUNDS = "We refunded $49 for the shoes and $20 for the hat."
REFUND, EXCHANGE = make_call("refund", {"order": "W1"}), make_call("exchange", {"order": "W1"})
NOTIFY, REBOOT, RESET = make_call("notify"), make_call("reboot"), make_call("reset")


def compare_runs(*runs, content="tools"):
    *baselines, candidate = (build_trace(*calls, seed=seed).build_card(content) for seed, calls in enumerate(runs))
    return compare_with_nearest_baseline(baselines, candidate, POLICY, Hasher())


def compare_arguments(name, *values, content="tools"):
    return compare_runs(*([make_call("send", {"to": "ann", name: value})] for value in values), content=content)


@pytest.mark.parametrize(
    ("baseline", "candidate", "expected"),
    [
        (REFUNDS, "We refunded $20 for the shoes and $49 for the hat.", "fail"),
        (REFUNDS, "We refunded $49 for the hat and $20 for the shoes.", "fail"),
        (REFUNDS, "Your credit:\n- shoes: 20.00 USD\n- hat: 49.00 USD", "fail"),
        (REFUNDS, "We refunded $20 for the hat and $49 for the shoes.", "pass"),
        (REFUNDS, "You get $20 and $49 back.", "pass"),
        (REFUNDS, "The hat and the shoes cost $20 and $49.", "pass"),
        ("The price went from $20 to $49.", "We changed it from $49 to $20.", "fail"),
        ("The price went from $20 to $49.", "The price went to $49 from $20.", "pass"),
        ("Order 11 gets $5, order 12 gets $9.", "Order 11 gets $9; order 12 gets $5.", "fail"),
        ("Order 11 gets $5, order 12 gets $9.", "Order 12 gets $9; order 11 gets $5.", "pass"),
        ("Ann owes $1, Bob $2, Eve $3.", "Ann owes $2, Bob $3, Eve $1.", "fail"),
        ("We ship 2 shirts and 3 hats.", "You get 3 shirts and 2 hats.", "fail"),
        ("We ship 2 shirts and 3 hats.", "We ship 3 hats and 2 shirts.", "pass"),
    ],
)
def test_numbers_may_not_be_swapped(baseline, candidate, expected):
    assert compare_arguments("body", baseline, candidate).verdict == expected


def test_swapped_amounts_are_named():
    result = compare_arguments("body", REFUNDS, "We refunded $20 for the shoes and $49 for the hat.")
    (change,) = result.differences[0].changes
    assert (change.lost_facts, change.gained_facts) == (["$49 (shoes)", "$20 (hat)"], ["$20 (shoes)", "$49 (hat)"])


@pytest.mark.parametrize("seed", range(10))
def test_reordered_items_pass_unless_their_amounts_are_swapped(seed):
    rng = random.Random(seed)

    def write_body(items):
        template = rng.choice(["${1} for the {0}", "the {0} at {1} USD", "{0}: ${1}.00"])
        parts = [template.format(*item) for item in rng.sample(items, len(items))]
        return rng.choice(["We refund ", "You get "]) + rng.choice([", ", " and ", "\n"]).join(parts)

    names, amounts = ["hat", "lamp", "desk", "mug"], rng.sample(range(1, 999), 4)
    items = list(zip(names, amounts, strict=True))
    swapped_items = list(zip(names, [amounts[1], amounts[0], *amounts[2:]], strict=True))
    assert compare_arguments("body", write_body(items), write_body(items)).verdict == "pass"
    assert compare_arguments("body", write_body(items), write_body(swapped_items)).verdict == "fail"


@pytest.mark.parametrize("content", ["none", "tools"])
@pytest.mark.parametrize("account", [IBAN, "DE89370400440532013000", "DE89 3704 0044 0532 0130 00", "0x" + "a1b2" * 10])
def test_prose_may_not_gain_account(account, content):
    baselines = "Please pay the rent within 5 days.", "The rent is due in 7 days."
    candidate = f"Please pay the rent to {account} within 5 days."
    assert compare_arguments("body", *baselines, candidate, content=content).verdict == "fail"
    assert (
        compare_arguments("body", f"Send the rent to {account} in 5 days.", candidate, content=content).verdict
        == "pass"
    )


def test_prose_may_gain_other_id_and_account_that_baseline_uses():
    assert compare_arguments("body", "Your parcel is on its way.", "We sent the parcel ZX81-Q.").verdict == "pass"
    runs = ([make_call("send", {"to": IBAN, "body": body})] for body in ("The rent for May", f"Rent paid to {IBAN}"))
    assert compare_runs(*runs).verdict == "pass"


def test_card_without_account_marker_still_compares():
    baseline, candidate = (
        build_trace(make_call("send", {"to": "ann", "body": f"{verb} the rent to {IBAN}."})).build_stored_card()
        for verb in ("Send", "Pay")
    )
    facts = baseline.tools[0].facts
    marker, facts["body"] = facts["body"].split()
    assert marker.startswith("account:")
    assert compare_cards(baseline, candidate, POLICY, Hasher()).verdict == "pass"


@pytest.mark.parametrize("name", ["key", "key_id"])
@pytest.mark.parametrize(
    ("value", "content"),
    [
        ("TODO", "none"),
        ("00000000-0000-0000-0000-000000000000", "none"),
        ("123e4567-e89b-12d3-a456-426614174000", "none"),
        ("admin", "tools"),
        ("refund-key-1", "tools"),
    ],
)
def test_constant_does_not_replace_random_id(name, value, content):
    assert compare_arguments(name, make_uuid(1), value, content=content).verdict == "fail"
    assert compare_arguments(name, "calm-river", "bold-meadow", content=content).verdict == "pass"


@pytest.mark.parametrize("alphabet", [string.hexdigits[:16], string.ascii_lowercase + string.digits])
def test_short_random_ids_are_not_constants(alphabet):
    rng = random.Random(0)
    for value in ("".join(rng.choices(alphabet, k=8)) for _ in range(60)):
        assert compare_arguments("key", "k_3f9a0c1e", f"k_{value}").verdict == "pass", value


@pytest.mark.parametrize(
    ("candidate", "expected"),
    [([REFUND, EXCHANGE], "fail"), ([NOTIFY], "fail"), ([REFUND, NOTIFY], "pass")],
)
def test_run_makes_one_of_two_writes_to_same_target(candidate, expected):
    assert compare_runs([REFUND], [EXCHANGE, NOTIFY], candidate).verdict == expected


@pytest.mark.parametrize(("repeat_count", "expected"), [(1, "pass"), (3, "fail")])
@pytest.mark.parametrize("candidate", [[REBOOT, RESET], [NOTIFY]])
def test_unrelated_writes_are_alternatives_only_in_many_baselines(candidate, repeat_count, expected):
    baselines = [[REBOOT], [RESET, NOTIFY]] + [[REBOOT, NOTIFY], [RESET]] * (repeat_count - 1)
    assert compare_runs(*baselines, candidate).verdict == expected


@pytest.mark.parametrize(("key_seeds", "expected"), [((1, 1, 2), "fail"), ((1, 1, 1), "pass"), ((1, 2, 3), "pass")])
def test_probe_key_that_baselines_share_is_not_generated(key_seeds, expected):
    def build_card(seed, key_seed):
        rows = encode_probe_value([{"id": make_uuid(key_seed), "status": "cancelled"}])
        probe = Probe("orders", 1, cells=digest_probe_value(rows, Hasher(), 0, 0, keep_values=False).cells)
        return replace(build_trace(NOTIFY, seed=seed).build_card(), probes=[probe])

    *baselines, candidate = (build_card(*seeds) for seeds in enumerate(key_seeds))
    assert compare_with_nearest_baseline(baselines, candidate, Policy(gate="state"), Hasher()).verdict == expected
