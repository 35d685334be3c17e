"""Classification of a call as a read or a write, by its name and its arguments."""

import random
import subprocess
import sys
import time

import pytest

from otel_agent_diff.values.effects import classify_arguments
from otel_agent_diff.values.error_messages import indicates_possible_effect
from otel_agent_diff.values.shell import is_read_only_command
from otel_agent_diff.values.sql import is_read_only_sql
from otel_agent_diff.values.tool_names import is_read_tool

READ_COMMANDS = [
    "ls -la",
    "cd src && grep -rn 'a > b; rm x' . | sort | uniq -c | head -5",
    'grep "end$" "$HOME/a b" 2>/dev/null',
    "git --no-pager log --oneline -5 2>&1",
    "git branch -a",
    "find . -name '*.py' | xargs wc -l",
    "sed -n '10,20p' a.py",
    "awk '$3 > 5 {print $1}' a.txt",
    "bash -lc 'cat a.txt'",
    "curl -sS -H 'Accept: text/plain' https://example.com",
    "kubectl -n shop get pods",
]
WRITE_COMMANDS = [
    "rm -rf x",
    "echo a > b",
    "echo a >>/dev/null.txt",
    "cat <<EOF\na\nEOF",
    "echo $(rm x)",
    'echo "`rm x`"',
    "ls # it's\nrm x # '",
    "find . -delete",
    "find . $ACTION",
    "find . {-delete,}",
    "ls | xargs rm",
    "ls | tee out",
    "sed -i s/a/b/ f",
    "sed -n 'w out' f",
    "sed s/a/b/ f -i",
    "sort -ro out f",
    "uniq a b",
    "awk '{print > \"out\"}' f",
    "git branch topic",
    "git diff --output=x",
    "git stash",
    "git config user.name x",
    "curl -d a=1 https://example.com",
    "curl -XDELETE https://example.com",
    "env rm x",
    "PAGER=rm git log",
    "./ls",
    "sh -c 'rm x'",
]


@pytest.mark.parametrize(
    "name",
    [
        "is_admin",
        "has_access",
        "can_cancel_order",
        "check_stock",
        "list_open_issues",
        "get_order",
        "get_change_log",
        "log_search",
        "users.list",
        "search.web",
        "get_user.v2",
        "mcp__deploy-manager__list_apps",
        "send-mail__get_inbox",
        "compute_refund_amount",
    ],
)
def test_name_is_read(name):
    assert is_read_tool(name)


@pytest.mark.parametrize(
    "name",
    [
        "change_list_price",
        "get_or_create_user",
        "check_in",
        "checkOut",
        "check_off_item",
        "check_guest_in",
        "deposit_check",
        "reorder_list",
        "set_is_active",
        "check_and_fix",
        "mcp__google_compute__stop_instance",
        "mcp__todo-list__complete_task",
        "search__frobnicate_item",
        "todo-list.complete",
        "compute_stop_instance",
        "mcp__search__reindex",
    ],
)
def test_name_is_write(name):
    assert not is_read_tool(name)


@pytest.mark.parametrize("command", READ_COMMANDS)
def test_command_is_read(command):
    assert is_read_only_command(command)


@pytest.mark.parametrize("command", [*WRITE_COMMANDS, "cd production", "echo 'unterminated", ""])
def test_command_is_write(command):
    assert not is_read_only_command(command)


def test_one_write_makes_any_command_list_a_write():
    rng = random.Random(0)
    for _ in range(300):
        commands = rng.sample(READ_COMMANDS, 3)
        separator = rng.choice([";", " && ", " || ", " | ", "\n"])
        assert is_read_only_command(separator.join(commands))
        commands.insert(rng.randrange(4), rng.choice(WRITE_COMMANDS))
        assert not is_read_only_command(separator.join(commands))


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT count(*), lower(name), now() FROM t WHERE note = 'drop table; x' GROUP BY 2;",
        "-- totals\nWITH a AS (SELECT 1) SELECT * FROM a UNION SELECT 2",
        "SELECT `a` FROM `t` WHERE b = ? LIMIT 1, 2",
        "SELECT TOP 5 * FROM [orders]",
        "SELECT strftime('%Y', d), date('now', '-1 day'), ifnull(a, 0), group_concat(b) FROM t",
        "EXPLAIN ANALYZE SELECT 1",
        "SHOW TABLES;",
        "PRAGMA table_info(users)",
    ],
)
def test_sql_is_read(sql):
    assert is_read_only_sql(sql)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT 1; DROP TABLE t",
        "SELECT 1; VACUUM secret_table",
        "WITH d AS (DELETE FROM t RETURNING *) SELECT * FROM d",
        "WITH a AS (SELECT 1) UPDATE t SET b = 1",
        "SELECT * INTO copy FROM t",
        "SELECT * FROM t INTO OUTFILE '/tmp/t'",
        "SELECT * FROM t FOR UPDATE",
        "SELECT nextval('s')",
        "SELECT * FROM purge_users()",
        "SELECT billing.total(1)",
        "EXPLAIN ANALYZE DELETE FROM t",
        "SHOW TABLES; DROP TABLE t",
        "PRAGMA user_version = 2",
        "SELECT FROM WHERE (",
        "SELECT " + "(" * 5000,
    ],
    ids=lambda sql: sql[:40],
)
def test_sql_is_write_and_logs_nothing(sql, caplog):
    assert not is_read_only_sql(sql)
    assert not caplog.records


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("fetch", {"url": "u", "options": {"method": "delete"}}, "write"),
        ("http_request", {"url": "u", "method": "GET"}, "read"),
        ("create_webhook", {"url": "u", "method": "GET"}, None),
        ("get_shipping_rate", {"method": "post"}, None),
        ("mcp__db__run_sql", {"query": "select 1"}, "read"),
        ("run_sql", "select 1", "read"),
        ("run_sql", {"sql": "select 1", "destination_table": "t"}, None),
        ("export_csv", {"sql": "select 1"}, None),
        ("read_query", {"query": "DELETE FROM t"}, "write"),
        ("get_report", {"query": "select purge() from t"}, "write"),
        ("run_sql", {"statements": ["select 1", "delete from t"]}, "script"),
        ("search_orders", {"query": "delete from my cart"}, None),
        ("search_products", {"query": "select a good laptop from the new range"}, None),
        ("search_database", {"query": "update on my order"}, None),
        ("web_search", {"query": "DROP TABLE users"}, None),
        ("fetch_graphql", {"query": "mutation { deleteUser(id: 1) }"}, "write"),
        ("Bash", {"command": "ls", "description": "List"}, "read"),
        ("shell", {"command": ["bash", "-lc", "ls; rm x"]}, "script"),
        ("run_command", {"command": "find", "args": [".", "-delete"]}, "script"),
        ("terminal", {"commands": ["ls", "reboot"]}, "script"),
        ("schedule_command", {"command": "ls -l"}, None),
        ("get_output", {"command": "rm -rf x"}, "script"),
        ("view_file", {"command": "view"}, None),
    ],
)
def test_classify_arguments(name, arguments, expected):
    assert classify_arguments(name, arguments, is_truncated=False) == expected


def test_truncated_arguments_are_not_read():
    assert classify_arguments("bash", {"command": "ls"}, is_truncated=True) == "script"
    assert classify_arguments("run_sql", {"sql": "select 1"}, is_truncated=True) == "script"


@pytest.mark.parametrize("unit", ['"', "'", "a ", " ", "/*", "1", "sent ", "\\", "print", "(", "$a"])
def test_repetitive_text_is_classified_quickly(unit):
    start_time = time.process_time()
    for prefix in ("", "awk ", "sed ", "show ", "explain ", "git branch "):
        text = prefix + unit * (19_000 // len(unit))
        classify_arguments("bash", {"command": text, "sql": text}, is_truncated=False)
        indicates_possible_effect(text)
    assert time.process_time() - start_time < 2


def test_sqlglot_is_imported_only_for_queries():
    program = (
        "import sys; from otel_agent_diff.values.effects import classify_arguments as classify;"
        "classify('search', {'query': 'shoes'}, False); classify('run_sql', {'sql': 'DROP TABLE t'}, False);"
        "assert 'sqlglot' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
