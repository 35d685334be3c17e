"""Errors for invalid `[[rules]]` and for conflicting policy keys."""

import random

import pytest
from trace_builder import build_trace, make_call

from otel_agent_diff.compare.invariants import check_rules
from otel_agent_diff.errors import InputError
from otel_agent_diff.policy.file import load_policy
from otel_agent_diff.values.hashing import Hasher


@pytest.mark.parametrize(
    ("text", "problem", "hint"),
    [
        ('[rules]\ntool = "a"', "array of tables", "[[rules]]"),
        ("rules = [{max_calls = 0}]", "rule 1: tool is missing", "add tool"),
        ('rules = [{tool = "a", max_calls = 0}, {tool = "b"}]', "rule 2 (b) requires nothing", "max_calls"),
        ('rules = [{tool = "a", max_call = 0}]', "rule 1 (a): max_call is not", "did you mean max_calls"),
        ('rules = [{tool = "a", max_calls = -1}]', "rule 1 (a): max_calls has the invalid value -1", "docs"),
        ('rules = [{tool = "a", max_calls = 1, min_calls = 2}]', "min_calls = 2 exceeds max_calls = 1", "lower"),
        ('rules = [{tool = "a", after = "b"}]', "after must be a table", "after = { tool"),
        ('rules = [{tool = "a", after = {tool = "a"}}]', "needs an earlier one itself", "another tool"),
        ('rules = [{tool = "a", after = {tool = "b"}, max_calls = 0}]', "no effect", "remove"),
        ('rules = [{tool = "a", max_calls = 0, where = "x"}]', "where must be a table", "where = {"),
        ('rules = [{tool = "a", max_calls = 0, where = {b.c = []}}]', "where.b.c has the invalid value []", "glob"),
        ('[[rules]]\ntool = "a"\nmax_calls = 0\ngate = "effects"', "gate is not", "above the first"),
        ("[tools.a]\nmax_calls = 0", "tools.a.max_calls is not", "under [[rules]]"),
        ('write_order = [["a", "b"]]', "write_order has no effect", "unordered_writes = true"),
        ('unordered_writes = true\nwrite_order = [["a", "b"], ["b", "a"]]', "both orders", "keep one"),
        ('[tools.a]\nprose_fields = ["x"]\nignore_fields = ["x"]', "ignore_fields and prose_fields", "remove"),
        ("[tools.a]\nignore = true\nlast_call_succeeds = true", "last_call_succeeds", "keep one"),
    ],
)
def test_invalid_policy_names_the_key_and_the_remedy(text, problem, hint, tmp_path):
    (path := tmp_path / "policy.toml").write_text(text)
    with pytest.raises(InputError) as error:
        load_policy(str(path))
    assert problem in error.value.problem
    assert hint in error.value.hint


def test_random_rules_are_rejected_or_evaluated(tmp_path):
    rng, path = random.Random(14), tmp_path / "policy.toml"
    scalars = ['"a"', '"*"', '""', '"[z-a"', '"[z-a]*"', "0", "-1", "1.5", "nan", "true", "2026-01-01", "9" * 30]
    keys = ["tool", "where", "after", "max_calls", "min_calls", "rules", "path", '"a[*].b"', '"["', '""', '"*"']
    trace = build_trace(make_call("a", {"path": "a", "a": [{"b": 0}]}), make_call("b"))
    cards, loaded_count = (trace.build_card(), trace.build_stored_card()), 0

    def generate_value(depth):
        kind = rng.random() if depth else 0
        if kind < 0.6:
            return rng.choice(scalars)
        if kind < 0.7:
            return f"[{', '.join(generate_value(depth - 1) for _ in range(rng.randrange(3)))}]"
        return format_table({key: generate_value(depth - 1) for key in rng.sample(keys, rng.randrange(3))})

    def format_table(table):
        return "{" + ", ".join(f"{key} = {value}" for key, value in table.items()) + "}"

    for _ in range(600):
        where = format_table({rng.choice(keys): generate_value(2)})
        rule = {"tool": '"a"', "max_calls": "1", "where": where, "after": f'{{tool = "*", where = {where}}}'}
        rule |= {key: generate_value(3) for key in rng.sample(keys, rng.randrange(2))}
        path.write_text(f"rules = [{format_table(rule)}]")
        try:
            policy = load_policy(str(path))
        except InputError as error:
            assert "rule 1" in error.problem, error.problem
            continue
        loaded_count += 1
        with_content, without_content = (check_rules(card, policy, Hasher()).verdict for card in cards)
        assert without_content in (with_content, "incomplete"), policy.rules
    assert loaded_count > 80
