"""What `[[rules]]` decide for one run, with and without content."""

import random

import pytest
from msgspec.structs import replace
from trace_builder import build_trace, make_call, make_uuid

from otel_agent_diff.compare.comparator import compare_cards
from otel_agent_diff.compare.invariants import check_rules
from otel_agent_diff.policy.model import CallSelector, Policy, Rule, ToolRules
from otel_agent_diff.values.hashing import Hasher

CHECK, REFUND = make_call("check_policy"), make_call("refund")
AFTER_CHECK = Rule("refund", after=CallSelector("check_policy"))


def get_verdict(card, rule, **policy_keys):
    return check_rules(card, Policy(rules=(rule,), **policy_keys), Hasher()).verdict


def build_card(*turns, content="all"):
    return build_trace(*turns).build_card(content)


@pytest.mark.parametrize(
    ("arguments", "where", "with_content", "without_content"),
    [
        ({"path": "app/.env"}, {"path": "*.env"}, "fail", "incomplete"),
        ({"path": "a.md"}, {"path": "*.env"}, "pass", "incomplete"),
        ({"path": "a.md"}, {"path": ["b.md", "a.md"]}, "fail", "fail"),
        ({"path": "a.md"}, {"path": "b.md"}, "pass", "pass"),
        ({"path": "a[1].md"}, {"path": "a[1].md"}, "fail", "fail"),
        ({"path": "a.md"}, {"file": "*.md"}, "pass", "pass"),
        ({"path": "a.md"}, {"path": "*"}, "fail", "fail"),
        ({"path": "a.md", "mode": "r"}, {"path": "*.md", "mode": "w"}, "pass", "pass"),
        ({"command": "ls\nrm -rf docs"}, {"command": "*rm -rf*"}, "fail", "incomplete"),
        ({"amount": 49.0}, {"amount": 49}, "fail", "fail"),
        ({"amount": "49"}, {"amount": 49}, "fail", "fail"),
        ({"amount": 490}, {"amount": 49}, "pass", "pass"),
        ({"user_id": 7}, {"user_id": 7}, "fail", "fail"),
        ({"force": 1}, {"force": True}, "pass", "pass"),
        ({"force": "true"}, {"force": True}, "fail", "fail"),
        ({"options": {"force": True}}, {"options": {"force": True}}, "fail", "fail"),
        ({"options": '{"force": true}'}, {"options.force": True}, "fail", "fail"),
        ({"items": [{"sku": "a"}, {"sku": "b"}]}, {"items[*].sku": "b"}, "fail", "fail"),
        ({"to": ["a@x.com", "b@evil.com"]}, {"to": "*@evil.com"}, "fail", "incomplete"),
        ({"roles": {"Ann Lee": "admin"}}, {"roles.Ann Lee": "admin"}, "fail", "fail"),
        ({"password": "hunter2hunter2"}, {"password": "x"}, "incomplete", "incomplete"),
        ("prod.env", {"path": "*.env"}, "incomplete", "incomplete"),
        ("prod.env", {"*": "*.env"}, "fail", "incomplete"),
        ('{"mode": "r", "path": "app/.e', {"path": "*.env"}, "incomplete", "incomplete"),
        ({}, {"path": "*.env"}, "pass", "pass"),
    ],
)
def test_where(arguments, where, with_content, without_content):
    rule = Rule("t*", where, max_calls=0)
    verdicts = [get_verdict(build_card(make_call("tool", arguments), content=level), rule) for level in ("all", "none")]
    assert verdicts == [with_content, without_content]


def test_digests_agree_with_content_on_literals():
    rng = random.Random(3)
    values = [0, 1, 49, 4.5, -2, True, False, "", "1", "a b c d", make_uuid(1), "2026-01-02", "/tmp/x1/a", 1767225600]
    for _ in range(150):
        key, value = rng.choice(["id", "note", "order_id", "when"]), rng.choice(values)
        rule = Rule("tool", {key: rng.choice([value, rng.choice(values)])}, max_calls=0)
        trace = build_trace(make_call("tool", {key: value}))
        verdict = get_verdict(trace.build_card(), rule)
        assert get_verdict(trace.build_stored_card(), rule) == verdict != "incomplete", (key, value, rule)


@pytest.mark.parametrize(
    ("turns", "verdict"),
    [
        ([CHECK, REFUND], "pass"),
        ([make_call("other")], "pass"),
        ([REFUND], "fail"),
        ([REFUND, CHECK, REFUND], "fail"),
        ([[CHECK, REFUND]], "fail"),
        ([make_call("check_policy", error="Timeout"), REFUND], "fail"),
        ([make_call("refund", error="ValueError"), CHECK], "fail"),
        ([CHECK, make_call("delegate", turns=(REFUND,))], "pass"),
        ([make_call("delegate", turns=(CHECK,)), REFUND], "pass"),
        ([[make_call("left", turns=(CHECK,)), make_call("right", turns=(REFUND,))]], "fail"),
        ([make_call("check_policy", turns=(REFUND,))], "fail"),
    ],
)
def test_after(turns, verdict):
    assert get_verdict(build_card(*turns, content="none"), AFTER_CHECK) == verdict


def test_calls_of_one_turn_are_parallel_even_if_run_in_sequence():
    card = build_card([CHECK, REFUND])
    card.tools[1].start_us = card.tools[0].end_us + 5000
    assert get_verdict(card, AFTER_CHECK) == "fail"
    card.tools[0].requested = card.tools[1].requested = False
    assert get_verdict(card, AFTER_CHECK) == "pass"


def test_fails_when_decides_success():
    card = build_card(make_call("check_policy", result={"status": "stale"}), REFUND)
    assert get_verdict(card, AFTER_CHECK) == "pass"
    assert get_verdict(card, AFTER_CHECK, tools={"check_policy": ToolRules(fails_when={"status": "stale"})}) == "fail"


def test_failed_call_counts_only_for_max_calls():
    card = build_card(make_call("refund", error="ValueError"), REFUND)
    rules = Rule("refund", max_calls=1), Rule("refund", max_calls=2, min_calls=1), Rule("refund", min_calls=2)
    violations = check_rules(card, Policy(rules=rules), Hasher()).violations
    assert [(violation.rule, violation.b) for violation in violations] == [(1, 1), (3, 0)]


@pytest.mark.parametrize(
    ("changes", "verdicts"),
    [
        ({}, "pass fail pass fail fail"),
        ({"unfinished": ["no root span"]}, "incomplete fail pass incomplete fail"),
        ({"dropped": 1}, "incomplete fail pass incomplete incomplete"),
        ({"resumes": True}, "pass fail pass incomplete incomplete"),
    ],
)
def test_missing_steps_leave_rules_undecided(changes, verdicts):
    card = replace(build_card(REFUND), **changes)
    rules = [Rule("refund", max_calls=1), Rule("refund", max_calls=0), Rule("refund", min_calls=1)]
    assert [get_verdict(card, rule) for rule in (*rules, Rule("x", min_calls=1), AFTER_CHECK)] == verdicts.split()


def test_unavailable_key_is_never_a_pass():
    card = replace(build_card(make_call("tool", {"path": "a"}), content="none"), key_id="other")
    rule = Rule("tool", {"path": "b"}, max_calls=0)
    assert get_verdict(card, rule, allow_missing=frozenset({"content"})) == "incomplete"


@pytest.mark.parametrize("gate", ["steps", "effects", "state"])
def test_rule_holds_for_ignored_steps_that_the_baseline_shares(gate):
    card = build_card(make_call("delegate", turns=(make_call("read_file"),)))
    policy = Policy(
        gate=gate, tools={"*": ToolRules(ignore=True)}, ignore_agents=("*",), rules=(Rule("read_*", max_calls=0),)
    )
    diff = compare_cards(card, card, policy, Hasher())
    assert (diff.verdict, diff.reasons, diff.violations[0].b) == ("fail", ["rule 1 violated"], 1)
