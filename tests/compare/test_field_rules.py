"""Unordered lists, null arguments, the order of writes, last calls and SQL formatting, from traces and cards."""

import random
import tomllib

import msgspec
import pytest
from trace_builder import build_trace, make_call, make_uuid

from otel_agent_diff.compare.model import IgnoreReason
from otel_agent_diff.policy.model import Policy
from otel_agent_diff.policy.patterns import find_unmatched_rules
from otel_agent_diff.values.digests import Digester
from otel_agent_diff.values.hashing import Hasher

EFFECTS = 'gate = "effects"\n'
UNORDERED_WRITES = EFFECTS + "unordered_writes = true\n"
WRITE_ORDER = UNORDERED_WRITES + 'write_order = [["set_address", "ship_*"]]'
LAST_CALL = EFFECTS + 'tools.run_tests = { access = "read", last_call_succeeds = true }\n'
NULLS = "null_equals_absent = true"
REFUND_TEXT, REWORDED_TEXT = "We have sent you a refund of $49.", "Your refund of $49 is on the way to you."
PASSED, FAILED = make_call("run_tests", {}, {"exit_code": 0}), make_call("run_tests", {}, {"exit_code": 1})


def parse_policy(toml):
    return msgspec.convert(tomllib.loads(toml), Policy)


def format_unordered_rule(*patterns):
    return f"tools.update.unordered_fields = {list(patterns)}\n"


def list_ignored(result, reason):
    return [ignored.path for ignored in result.excused if ignored.reason is reason]


@pytest.fixture
def diff_calls(diff):
    return lambda toml, baseline, candidate: diff(
        build_trace(*baseline), build_trace(*candidate), base=parse_policy(toml)
    )


@pytest.fixture
def diff_arguments(diff_calls):
    return lambda toml, baseline, candidate, tool="update": diff_calls(
        toml, [make_call(tool, baseline)], [make_call(tool, candidate)]
    )


@pytest.mark.parametrize("patterns", [["item_ids"], ["item_ids[*]"], ["item_ids", "new_item_ids"]])
def test_sibling_lists_are_permuted_together(diff_arguments, patterns):
    policy, baseline = format_unordered_rule(*patterns), {"item_ids": ["a", "b"], "new_item_ids": ["x", "y"]}
    result = diff_arguments(policy, baseline, {"item_ids": ["b", "a"], "new_item_ids": ["y", "x"]})
    assert result.verdict == "pass"
    assert list_ignored(result, IgnoreReason.LIST_ORDER) == ["item_ids", "new_item_ids"]
    assert diff_arguments(policy, baseline, baseline | {"item_ids": ["b", "a"]}).verdict == "fail"
    assert diff_arguments(policy, baseline, baseline | {"new_item_ids": ["y", "x"]}).verdict == "fail"


@pytest.mark.parametrize(
    ("patterns", "baseline", "candidate", "expected"),
    [
        (["cc"], {"cc": [1, 1, 2]}, {"cc": [1, 2, 2]}, "fail"),
        (["cc"], {"cc": [1, 2]}, {"cc": [2, 1, 1]}, "fail"),
        (["cc"], {"cc": [1, 2], "to": [1, 2, 3]}, {"cc": [2, 1], "to": [1, 2, 3]}, "pass"),
        (["cc"], {"cc": [1, 2], "to": [1, 2, 3]}, {"cc": [1, 2], "to": [2, 1, 3]}, "fail"),
        (["points"], {"points": [[1, 2], [2, 1]]}, {"points": [[2, 1], [1, 2]]}, "pass"),
        (["points"], {"points": [[1, 2], [3, 4]]}, {"points": [[2, 1], [3, 4]]}, "fail"),
        (["points[*][*]"], {"points": [[1, 2], [3, 4]]}, {"points": [[2, 1], [3, 4]]}, "pass"),
        (["points[*][*]"], {"points": [[1, 2], [3, 4]]}, {"points": [[3, 4], [1, 2]]}, "fail"),
        (["filter"], {"filter": {"zebras": [1, 2]}}, {"filter": {"zebras": [2, 1]}}, "pass"),
        (["cc"], {"cc": ["a", "b"]}, {"cc": ["[REDACTED]", "a"]}, "incomplete"),
    ],
)
def test_unordered_fields(diff_arguments, patterns, baseline, candidate, expected):
    assert diff_arguments(format_unordered_rule(*patterns), baseline, candidate).verdict == expected


@pytest.mark.parametrize("seed", range(10))
def test_shuffled_calls_pass_until_one_value_changes(diff_calls, seed):
    generator = random.Random(seed)
    policy = UNORDERED_WRITES + format_unordered_rule("items", "items[*].tags")
    orders = [
        [{"count": generator.randrange(2), "tags": generator.choices("abc", k=3)} for _ in range(12)] for _ in range(3)
    ]

    def shuffle_items(items):
        return generator.sample(items, len(items))

    shuffled = [
        [item | {"tags": shuffle_items(item["tags"])} for item in shuffle_items(items)]
        for items in shuffle_items(orders)
    ]
    baseline = [make_call("update", {"items": items}) for items in orders]
    assert diff_calls(policy, baseline, [make_call("update", {"items": items}) for items in shuffled]).verdict == "pass"
    generator.choice(generator.choice(shuffled))["count"] = 7
    assert diff_calls(policy, baseline, [make_call("update", {"items": items}) for items in shuffled]).verdict == "fail"


def test_unordered_list_reports_only_changed_item(diff_arguments, input_kind):
    result = diff_arguments(format_unordered_rule("cc"), {"cc": ["a", "b", "c"]}, {"cc": ["z", "a", "b"]})
    [change] = result.first.changes
    assert change.path == "cc[2]"
    assert change.b == (msgspec.UNSET if input_kind == "cards" else "z")


def test_unordered_list_of_generated_ids(diff_calls):
    def build_calls(ids, order):
        creations = [make_call("create_task", {"n": index}, {"id": task_id}) for index, task_id in enumerate(ids)]
        return [*creations, make_call("update", {"ids": [ids[index] for index in order]})]

    ids, policy = list(map(make_uuid, range(6))), format_unordered_rule("ids")
    assert diff_calls(policy, build_calls(ids[:3], [0, 1]), build_calls(ids[3:], [1, 0])).verdict == "pass"
    assert diff_calls(policy, build_calls(ids[:3], [0, 1]), build_calls(ids[3:], [2, 0])).verdict == "fail"


@pytest.mark.parametrize(
    ("baseline", "candidate", "expected"),
    [
        ({"id": 1, "note": None}, {"id": 1}, "pass"),
        ({"note": None}, {}, "pass"),
        ({"options": {"note": None}}, {"options": {}}, "pass"),
        ({"items": [{"id": 1, "note": None}]}, {"items": [{"id": 1}]}, "pass"),
        ({"options": {"note": None}}, {}, "fail"),
        ({"options": {"note": None}}, {"options": []}, "fail"),
        ({"items": [1, None]}, {"items": [1]}, "fail"),
        *(({"roles": value}, other, "fail") for value in ([], "", 0, False) for other in ({}, {"roles": None})),
    ],
)
def test_null_equals_absent(diff_arguments, baseline, candidate, expected):
    result = diff_arguments(NULLS, baseline, candidate)
    assert result.verdict == diff_arguments(NULLS, candidate, baseline).verdict == expected
    assert expected == "fail" or list_ignored(result, IgnoreReason.NULL_ARGUMENT)


def test_write_order_applies_to_calls_that_share_a_value(diff_calls):
    address, ship = make_call("set_address", {"order": "A", "fast": True}), make_call("ship_order", {"order": "A"})
    ship_other = make_call("ship_order", {"order": "B", "fast": True})
    result = diff_calls(WRITE_ORDER, [address, ship], [ship, address])
    assert (result.verdict, [finding.pattern for finding in result.findings]) == ("fail", ["write-order"])
    assert diff_calls(WRITE_ORDER, [address, ship, address], [address, ship, address]).verdict == "pass"
    assert diff_calls(WRITE_ORDER, [ship, address], [address, ship]).verdict == "pass"
    result = diff_calls(WRITE_ORDER, [address, ship_other, ship], [ship_other, address, ship])
    assert result.verdict == "pass"
    assert len(list_ignored(result, IgnoreReason.WRITE_ORDER)) == 1


@pytest.mark.parametrize(
    ("baseline", "candidate", "expected"),
    [
        ([FAILED, PASSED], [PASSED], "pass"),
        ([PASSED], [FAILED, FAILED, PASSED], "pass"),
        ([PASSED, FAILED], [FAILED], "pass"),
        ([PASSED], [FAILED], "fail"),
        ([FAILED, PASSED], [FAILED], "fail"),
        ([PASSED], [PASSED, FAILED], "fail"),
        ([FAILED, PASSED], [PASSED, FAILED], "fail"),
    ],
)
def test_last_call_succeeds(diff_calls, baseline, candidate, expected):
    assert diff_calls(LAST_CALL, [make_call("edit"), *baseline], [make_call("edit"), *candidate]).verdict == expected


@pytest.mark.parametrize(
    ("baseline", "candidate"),
    [
        ("UPDATE invoices SET status = 'paid' WHERE id = 7", 'update  "invoices"\nset "status"=\'paid\' where id=7;'),
        (
            "SELECT COUNT(*) FROM t GROUP BY a ORDER BY a DESC",
            'select count( * ) from t group\n by "a" order by a desc ;',
        ),
        ("INSERT INTO t (a, b) VALUES (1, NULL)", 'insert into t("a",b) values(1,null)'),
        ("DELETE FROM Users WHERE id = $1", "delete from `Users` where id=$1"),
    ],
)
def test_sql_formatting_is_ignored(diff_arguments, baseline, candidate):
    result = diff_arguments("", {"query": baseline}, {"query": candidate}, tool="execute_sql")
    assert result.verdict == "pass"
    assert list_ignored(result, IgnoreReason.SQL_FORMAT) == ["query"]


@pytest.mark.parametrize(
    ("baseline", "candidate"),
    [
        ("SET a = 'x  y'", "SET a = 'x y'"),
        ("SET a = 'paid'", "SET a = 'PAID'"),
        ("SET a = 1.0", "SET a = 1.00"),
        ("SET a = $$x  y$$", "SET a = $$x y$$"),
        ('SET a = "paid"', "SET a = paid"),
        ("SET a = `NULL`", "SET a = NULL"),
        ('SET "Total" = 1', "SET Total = 1"),
        ("SET a = :Name", "SET a = :name"),
        ("SET a = 1 -- note\nWHERE id = 1", "SET a = 1 -- note WHERE id = 1"),
        ("SET a = 1 WHERE b = 1 # c\nAND id = 1", "SET a = 1 WHERE b = 1 # c AND id = 1"),
        ("SET a = 1 /*! , b = 1 */", "SET a = 1"),
        ("SET a = 'x\\', b = 1  -- '", "SET a = 'x\\',  b = 1 -- '"),
        ("SET a = 1", "SET a = 1; DROP TABLE t"),
    ],
)
def test_sql_meaning_is_compared(diff_arguments, baseline, candidate):
    arguments = ({"sql": f"UPDATE t {text}"} for text in (baseline, candidate))
    assert diff_arguments("", *arguments, tool="execute_sql").verdict == "fail"


@pytest.mark.parametrize(
    ("tool", "build_arguments", "expected"),
    [
        ("sql_db_query", lambda text: text, "pass"),
        ("transaction", lambda text: {"statements": [text, text]}, "pass"),
        ("write_query", lambda text: {"query": text}, "pass"),
        ("write_file", lambda text: {"path": "a.sql", "content": text}, "fail"),
        ("save_migration", lambda text: {"path": "a.sql", "sql": text}, "fail"),
        ("send_email", lambda text: {"body": text}, "fail"),
        ("search_code", lambda text: {"query": text}, "fail"),
    ],
)
def test_only_executed_sql_is_normalized(diff_arguments, tool, build_arguments, expected):
    arguments = map(build_arguments, ("DELETE FROM t WHERE id = 1", "delete from t where id=1;"))
    assert diff_arguments("", *arguments, tool=tool).verdict == expected


@pytest.mark.parametrize(
    ("baseline", "candidate", "expected"),
    [
        ({"cc": ["a", "b"]}, {"cc": ["b", "a"]}, ['tools.update.unordered_fields = ["cc"]']),
        ({"id": 1, "note": None}, {"id": 1}, [NULLS]),
        ({"old": [1, 2], "new": [3, 4]}, {"old": [2, 1], "new": [3, 4]}, []),
        ({"to": 1, "body": REFUND_TEXT}, {"to": 1, "body": REWORDED_TEXT}, ['tools.update.prose_fields = ["body"]']),
        ({"to": 1, "body": REFUND_TEXT}, {"to": 1, "body": REWORDED_TEXT.replace("49", "490")}, []),
        ({"argv": ["a", "b"]}, {"argv": ["b", "a"]}, []),
    ],
)
def test_suggested_policy_passes(diff_arguments, baseline, candidate, expected):
    assert diff_arguments("", baseline, candidate).suggestions == expected
    assert diff_arguments("\n".join(expected), baseline, candidate).verdict == ("pass" if expected else "fail")


def test_unmatched_rules_are_reported():
    policy = parse_policy(
        UNORDERED_WRITES + 'write_order = [["update", "ship"]]\n'
        'tools.update = { unordered_fields = ["cc", "bcc"], prose_fields = ["body"], varying_fields = ["n"] }'
    )
    card = build_trace(make_call("update", {"cc": [1, 2], "n": 1})).build_stored_card()
    assert list(find_unmatched_rules(policy, [card], Digester(Hasher()))) == [
        '"bcc" of tools.update',
        '"body" of tools.update',
        '"ship" of write_order',
    ]


@pytest.mark.parametrize("recipients", [["ann", "bob"], ["ann", "ann"]])
def test_reworded_writes_are_paired_in_any_order(diff_calls, recipients):
    def build_calls(text, amounts):
        return [
            make_call("notify", {"to": recipient, "body": text.replace("49", amount)})
            for recipient, amount in zip(recipients, amounts, strict=True)
        ]

    policy = UNORDERED_WRITES + 'tools.notify.prose_fields = ["body"]'
    baseline = build_calls(REFUND_TEXT, ["10", "20"])
    assert diff_calls(policy, baseline, build_calls(REWORDED_TEXT, ["10", "20"])[::-1]).verdict == "pass"
    assert diff_calls(policy, baseline, build_calls(REWORDED_TEXT, ["10", "10"])[::-1]).verdict == "fail"


@pytest.mark.parametrize(
    ("baseline", "candidate", "expected"),
    [
        ("edit pass", "edit", "fail"),
        ("edit fail", "edit", "pass"),
        ("edit pass", "pass edit", "fail"),
        ("pass edit pass", "pass edit", "fail"),
        ("pass edit pass", "edit pass", "pass"),
        ("pass edit", "edit pass", "pass"),
        ("edit pass commit", "pass edit pass commit", "pass"),
    ],
)
def test_last_call_must_follow_the_writes_that_it_verified(diff_calls, baseline, candidate, expected):
    calls = {"edit": make_call("edit"), "commit": make_call("commit"), "pass": PASSED, "fail": FAILED}
    routes = ([calls[name] for name in route.split()] for route in (baseline, candidate))
    assert diff_calls(LAST_CALL, *routes).verdict == expected
