"""Compare the shell and SQL parsers with bash and SQLite: what they call read-only must change nothing."""

import random
import sqlite3
import subprocess
from contextlib import closing, suppress

import pytest
from fuzzing import measure_cpu_seconds, scale_iterations

from otel_agent_diff.values import sql
from otel_agent_diff.values.shell import MAX_COMMAND_LENGTH, is_read_only_command
from otel_agent_diff.values.sql import MAX_SQL_LENGTH, is_read_only_sql
from otel_agent_diff.values.sql_normalization import normalize_sql

# These can write only to the working directory.
COMMANDS = [
    *("ls", "cat a1 | wc -l", "echo hi", "sort a1", "uniq a1", "sed -n 1p a1", "find . -name a1", "awk '{print}' a1"),
    *("echo hi > a1", "touch new", "sort -o a1 a2", "uniq a1 a2", "sed -i 1d a1", "find . -name a1 -delete"),
    *("echo `touch new`", "echo $(touch new)", "sed 's/b/c/w new' a1", "awk '{print > \"new\"}' a1", "uniq a*"),
]
SHELL_FRAGMENTS = [*"'\"\\#;&|$*?{}`\n ", "\\\n", "''", '""', "{1..2}", "[12]", " 2>&1", "$u", "${u}", " -- "]
QUERIES = [
    *("select a, b from t", "SELECT 'x;y', \"a\" FROM t WHERE b = 'it''s'", "with c as (select 1) select * from c"),
    *("delete from t", "update t set a = 2", "with c as (select 1) insert into t select 5, 6", "drop table t"),
    *("explain select 1", "pragma table_info(t)", "select [a], `b` from t order by 1 desc", "select 1e3, x'00', 1.5"),
]
SQL_FRAGMENTS = [*"'\"`\\#;[]()$ \n\r.-", "/*", "*/", "--", "$$", "''", "/* /* */", " '\\'", "-- */", "--'"]


def mutate_text(text, fragments, rng):
    for _ in range(rng.randrange(4)):
        offset = rng.choice([rng.randrange(len(text) + 1), len(text), text.find(";") % (len(text) + 1)])
        text = text[:offset] + rng.choice(fragments) + text[offset + (rng.random() < 0.1) :]
    return text


def build_command(rng):
    command = mutate_text(
        rng.choice([";", " && ", "\n"]).join(rng.sample(COMMANDS, rng.choice([1, 1, 2]))), SHELL_FRAGMENTS, rng
    )
    if rng.random() < 0.2:
        return 'bash -c "' + "".join(f"\\{char}" if char in '"\\`$' else char for char in command) + '"'
    return command


def test_read_only_command_changes_no_file(tmp_path):
    rng, files = random.Random(0), {"a1": "b\na\n", "a2": "c\n"}
    commands = sorted(set(filter(is_read_only_command, (build_command(rng) for _ in scale_iterations(500)))))
    assert len(commands) > 30
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    for command in commands:
        subprocess.run(["bash", "-c", command], cwd=tmp_path, input=b"", capture_output=True, timeout=20, check=False)
        assert {path.name: path.read_text() for path in tmp_path.iterdir()} == files, command


def run_sql(text):
    """Return the rows of `text`, or None if it is not one valid statement, and the resulting database."""
    with closing(sqlite3.connect(":memory:", autocommit=True)) as database:
        database.executescript("create table t (a, b); insert into t values (1, 'it''s'), (3, 'x')")
        rows = None
        try:
            rows = database.execute(text).fetchall()
        except sqlite3.Error:
            with suppress(sqlite3.Error):
                database.executescript(text)
        return rows, list(database.iterdump())


def test_sql_classification_and_normalization_agree_with_sqlite():
    rng, initial_state, read_count, outcomes_by_normal_form = random.Random(0), run_sql("select 1")[1], 0, {}
    for _ in scale_iterations(200):
        text = mutate_text("; ".join(rng.sample(QUERIES, rng.choice([1, 2]))), SQL_FRAGMENTS, rng)
        rows, state = run_sql(text)
        if is_read_only_sql(text):
            read_count += 1
            assert state == initial_state, text
        if rows is not None:
            assert outcomes_by_normal_form.setdefault(normalize_sql(text), (rows, state)) == (rows, state), text
    assert read_count > 20


@pytest.mark.parametrize(
    ("command", "is_read_only"),
    [
        *[("uniq *.txt", False), ("uniq part{1..2}", False), ("uniq '*.txt'", True), ("sort *.txt | uniq -c", True)],
        *[("find . -del\\\nete", False), ("ls\\\n#; rm a", False), ("ls \\\n  -l\\\na", True)],
        *[(r'bash -c "echo \`rm a\`"', False), (r'bash -c "sort \$OPTIONS a"', False), (r'bash -c "ls \"a b\""', True)],
        *[("/test", False), ("/bin/test -f a", True), ("git diff HEAD@{1}..HEAD", True)],
    ],
)
def test_command_is_read_as_shell_reads_it(command, is_read_only):
    assert is_read_only_command(command) is is_read_only


@pytest.mark.parametrize(
    ("text", "is_read_only"),
    [
        ("select 1 /* a /* b */; drop table t; -- */", False),
        (r"select 'a\''; update t set b = 1 -- '", False),
        ("describe\n\nanalyze\ndelete from t", False),
        ("select a from t where b = 'x;y' /* first */; select $1", True),
    ],
)
def test_statement_is_found_in_any_dialect(text, is_read_only):
    assert is_read_only_sql(text) is is_read_only


@pytest.mark.parametrize(
    "text",
    [
        "select " + "date(" * 40 + "a" + ")" * 40,
        "select * from " + " join ".join(f"t{index}" for index in range(40)),
        "select " + '"a",' * (MAX_SQL_LENGTH // 5) + "1",
    ],
    ids=["nested calls", "joins", "quoted columns"],
)
def test_sql_parsing_time_is_bounded(monkeypatch, text):
    monkeypatch.setattr(sql, "MAX_PARSER_NODES", 1000)
    assert measure_cpu_seconds(is_read_only_sql, text) + measure_cpu_seconds(normalize_sql, text) < 5


@pytest.mark.parametrize("prefix", ["echo ", "awk '", "sed '", "git branch ", 'bash -c "'])
def test_shell_parsing_time_is_bounded(prefix):
    for unit in ("a", "'", "\\", "{a", "print", "-a ", "s/a/b/;", "$a"):
        command = prefix + unit * (MAX_COMMAND_LENGTH // len(unit) - 20) + prefix[-1]
        assert measure_cpu_seconds(is_read_only_command, command) < 0.5
