"""Record probes through the SDK, and compare the cards."""

import json
import random
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from uuid import uuid4

import pytest
from commands import REPORT_FORMATS, invoke_cli
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from otel_agent_diff import FileCardExporter, Policy, RunCardProcessor, diff, run, watch_state
from otel_agent_diff.policy.model import ProbeRules

EXAMPLE = Path(__file__).parents[2] / "examples" / "sql_agent.py"
INVOICES = [{"id": number, "customer": f"Customer {number}", "total": 10.5 * number} for number in range(1, 6)]


@pytest.fixture
def record_run(tmp_path):
    """Return a function that records a run, and returns its card or its trace. A probe is a value or `read`."""

    def record(content="tools", query="select 1", as_trace=False, **probes):
        directory, exporter, provider = tmp_path / uuid4().hex, InMemorySpanExporter(), TracerProvider()
        provider.add_span_processor(RunCardProcessor(FileCardExporter(directory), content=content))
        provider.add_span_processor(SimpleSpanProcessor(exporter))
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": "run_sql",
            "gen_ai.tool.call.arguments": json.dumps({"query": query}),
        }
        with run("case", tracer_provider=provider), ExitStack() as stack:
            for name, value in probes.items():
                read = value if callable(value) else lambda value=value: value
                stack.enter_context(watch_state(name, read, tracer_provider=provider))
            provider.get_tracer("agent").start_span("execute_tool", attributes=attributes).end()
        spans = exporter.get_finished_spans()
        provider.shutdown()
        (path,) = directory.rglob("*.json")
        if as_trace:
            path = directory / "trace.pb"
            path.write_bytes(encode_spans(spans).SerializeToString())
        return path

    return record


def compare_state(baseline, candidate, **rules):
    return diff(
        baseline, candidate, policy=Policy(gate="state", probes={"invoices": ProbeRules(**rules)} if rules else {})
    )


def list_changes(result):
    return [(change.how, change.path) for item in result.differences if item.kind == "probe" for change in item.changes]


def build_orders(*, swap_references=False):
    first, second = str(uuid4()), str(uuid4())
    references = (second, first) if swap_references else (first, second)
    return {
        "orders": [{"id": first, "name": "Ada"}, {"id": second, "name": "Grace"}],
        "items": [{"order_id": references[0], "amount": 1}, {"order_id": references[1], "amount": 2}],
    }


def test_example_passes_by_other_sql_and_fails_with_rows(tmp_path):
    for version in ("baseline", "other-sql", "regression"):
        subprocess.run([sys.executable, EXAMPLE, version, tmp_path / version], check=True)
    assert invoke_cli("--gate", "state", tmp_path / "baseline", tmp_path / "other-sql")[0] == 0
    assert invoke_cli("--gate", "effects", tmp_path / "baseline", tmp_path / "other-sql")[0] == 1
    status, output = invoke_cli("--gate", "state", tmp_path / "baseline", tmp_path / "regression")
    assert status == 1
    assert '{"id": 1, "status": "paid"} → {"id": 1, "status": "refunded"}' in output
    assert "probe refunds: 1 row added" in output
    assert '"invoice_id": 1' in output


@pytest.mark.parametrize("content", ["none", "tools"])
@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (INVOICES[::-1], []),
        ([{"id": 9, "customer": "New", "total": 1}, *INVOICES], [("added", "[0]")]),
        ([*INVOICES, INVOICES[0]], [("added", "[5]")]),
        (INVOICES[1:], [("removed", "[0]")]),
        ([*INVOICES[:4], INVOICES[4] | {"total": 0}], [("changed", "[4].total")]),
        ([*INVOICES[:4], INVOICES[4] | {"total": "52.5"}], [("changed", "[4].total")]),
        ([], [("removed", f"[{index}]") for index in range(5)]),
    ],
)
def test_rows_are_aligned(record_run, content, rows, expected):
    result = compare_state(record_run(content, invoices=INVOICES), record_run(content, "other", invoices=rows))
    assert list_changes(result) == expected
    assert result.verdict == ("fail" if expected else "pass")


@pytest.mark.parametrize(
    ("baseline", "candidate"),
    [
        ("a\nb\n", "b\na\n"),
        (3, 4),
        (None, []),
        ({}, []),
        ({"count": 1, "items": []}, {"count": 2, "items": []}),
        ({"items": []}, {"rows": []}),
        ({"ada@example.com": 1}, {"ada@example.com": 2}),
        ([{"due_at": "2020-01-01 10:00:00"}], [{"due_at": "2020-01-02 10:00:00"}]),
        ([{"customer_id": str(uuid4())}], [{"customer_id": str(uuid4())}]),
        ([(1, b"a")], [(1, b"b")]),
        ([Decimal("0.10000000000000000001")], [Decimal("0.1")]),
        ([float("nan")], [None]),
        ([{"tags": ["a", "b"]}], [{"tags": ["b", "a"]}]),
        ('[{"id": 1, "id": 2}]', '[{"id": 3, "id": 2}]'),
        (build_orders(), build_orders(swap_references=True)),
    ],
)
def test_changed_value_fails_every_gate(record_run, baseline, candidate):
    paths = record_run(invoices=baseline), record_run(invoices=candidate)
    for gate in ("steps", "effects", "state"):
        assert diff(*paths, gate=gate).reasons == ["state changed"]
    assert compare_state(paths[0], record_run(invoices=baseline)).verdict == "pass"


def test_generated_ids_and_current_times_are_noise(record_run):
    def read_state():
        return build_orders() | {"events": [(str(uuid4()), datetime.now(UTC))]}

    assert compare_state(record_run("none", shop=read_state), record_run("none", shop=read_state)).verdict == "pass"
    now = datetime.now(UTC)
    assert compare_state(record_run(shop=[now]), record_run(shop=[now + timedelta(hours=1)])).verdict == "fail"


@pytest.mark.parametrize("as_trace", [False, True])
def test_id_passed_as_argument_is_not_noise(record_run, as_trace):
    paths = [
        record_run(query=f"update t set paid = 1 where id = '{row_id}'", as_trace=as_trace, invoices=[{"id": row_id}])
        for row_id in (str(uuid4()), str(uuid4()))
    ]
    assert compare_state(*paths).verdict == "fail"
    assert compare_state(*paths, minted=("id",)).verdict == "pass"


@pytest.mark.parametrize(
    ("rules", "baseline", "accepted", "rejected"),
    [
        ({"ignore_fields": ("note",)}, [{"a": 1, "note": "x"}], [{"a": 1, "note": "y"}], [{"a": 2, "note": "x"}]),
        ({"ignore_fields": ("[1]",)}, [(1, 2), (3, 4)], [(1, 0), (3, 0)], [(1, 2), (0, 4)]),
        ({"ignore_fields": ("t[*].b",)}, {"t": [{"a": 1, "b": 1}]}, {"t": [{"a": 1}]}, {"t": [{"a": 2, "b": 1}]}),
        ({"unordered_fields": ("[*]",)}, "a\nb", "b\na", "a\na"),
        ({"unordered_fields": ("tags",)}, [{"tags": [1, [2, 3]]}], [{"tags": [[2, 3], 1]}], [{"tags": [1, [3, 2]]}]),
        ({"ordered": True}, INVOICES, INVOICES, INVOICES[::-1]),
        ({"tolerance": {"a": 0.1}}, [{"a": 1.0}, {"a": 1.1}], [{"a": 1.2}, {"a": 1.1}], [{"a": 1.0}, {"a": 1.3}]),
        (
            {"minted": ("invoices[*].id",)},
            {"invoices": [{"id": 1, "name": "A"}, {"id": 2, "name": "B"}], "items": [{"id": 1, "invoice_id": 1}]},
            {"invoices": [{"id": 1, "name": "B"}, {"id": 2, "name": "A"}], "items": [{"id": 1, "invoice_id": 2}]},
            {"invoices": [{"id": 1, "name": "B"}, {"id": 2, "name": "A"}], "items": [{"id": 1, "invoice_id": 1}]},
        ),
    ],
)
def test_policy_accepts_only_what_it_names(record_run, rules, baseline, accepted, rejected):
    path = record_run(invoices=baseline)
    assert compare_state(path, record_run(invoices=accepted), **rules).verdict == "pass"
    assert compare_state(path, record_run(invoices=rejected), **rules).verdict == "fail"


def test_tolerance_without_content_is_incomplete(record_run):
    paths = record_run("none", invoices=[{"total": 1}]), record_run("none", invoices=[{"total": 2}])
    assert compare_state(*paths, tolerance={"total": 5}).verdict == "incomplete"


async def read_asynchronously():
    return []


@pytest.mark.parametrize("read", [lambda: 1 / 0, object, sys.exit, read_asynchronously, "not callable".join])
def test_failed_probe_is_a_gap(record_run, read):
    result = diff(record_run(invoices=read), record_run(invoices=read), allow_missing=["results"])
    assert (result.verdict, result.reasons) == ("incomplete", ["state missing"])


def test_missing_state_is_incomplete(record_run):
    assert compare_state(record_run(), record_run()).reasons == ["state missing"]
    assert compare_state(record_run(invoices=[]), record_run()).reasons == ["state missing"]


def test_cursor_and_named_rows_equal_json(record_run):
    with closing(sqlite3.connect(":memory:")) as database:
        cursor_card = record_run(invoices=lambda: database.execute("select 1 as id, 2.0 as total"))
        database.row_factory = sqlite3.Row
        rows_card = record_run(invoices=database.execute("select 1 as id, 2.0 as total").fetchall)
    for card in (cursor_card, rows_card):
        assert compare_state(card, record_run(invoices='[{"id": 1, "total": 2}]')).verdict == "pass"


def test_exported_span_has_no_values_and_compares(record_run, monkeypatch):
    trace = record_run(as_trace=True, invoices=INVOICES)
    assert b"Customer" not in trace.read_bytes()
    assert compare_state(record_run(invoices=INVOICES), trace).verdict == "pass"
    assert list_changes(compare_state(trace, record_run(as_trace=True, invoices=INVOICES[:4]))) == [("removed", "[4]")]
    monkeypatch.setenv("OTEL_AGENT_DIFF_KEY", "another key")
    assert compare_state(trace, record_run(as_trace=True, invoices=INVOICES)).verdict == "incomplete"


def test_reports_show_rows_only_with_content(record_run):
    rows = [{"name": "Lovelace", "password": "hunter2-secret"}]
    paths = record_run(invoices=[]), record_run(invoices=rows)
    assert "hunter2" not in paths[1].read_text()
    assert "Lovelace" not in record_run("none", invoices=rows).read_text()
    for report_format in REPORT_FORMATS:
        status, output = invoke_cli(*paths, "--format", report_format, "--content", "tools")
        assert (status, "Lovelace" in output) == (1, True)
        assert "Lovelace" not in invoke_cli(*paths, "--format", report_format, "--content", "none")[1]


def test_any_changed_cell_fails(record_run):
    generator = random.Random(7)
    for _ in range(15):
        rows = [{"id": str(uuid4()), "a": generator.randrange(3), "b": generator.randrange(3)} for _ in range(8)]
        rerun = [row | {"id": str(uuid4())} for row in generator.sample(rows, len(rows))]
        baseline = record_run("none", invoices=rows)
        assert compare_state(baseline, record_run("none", invoices=rerun)).verdict == "pass"
        generator.choice(rerun)[generator.choice("ab")] += 1
        assert compare_state(baseline, record_run("none", invoices=rerun)).verdict == "fail"


def test_large_probe_has_small_card(record_run):
    rows = [{"id": number, "status": "paid", "total": number % 500} for number in range(10_000)]
    baseline = record_run("none", invoices=rows)
    assert baseline.stat().st_size < 150_000
    inserted = record_run("none", invoices=[*rows[:50], {"id": -1, "status": "open", "total": 1}, *rows[50:]])
    assert list_changes(compare_state(baseline, inserted)) == [("added", "[50]")]


def test_record_reads_commands_and_watch_state_values(tmp_path):
    script = tmp_path / "agent.py"
    script.write_text(
        "import runpy, sys\n"
        "from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter\n"
        "from opentelemetry.sdk.trace.export import SimpleSpanProcessor\n"
        f"main = runpy.run_path({str(EXAMPLE)!r})['main']\n"
        "main.__globals__['RunCardProcessor'] = lambda *_, **__: SimpleSpanProcessor(OTLPSpanExporter())\n"
        "main('baseline', 'unused')\n"
    )
    options = ["--out", "runs", "--content", "tools", "--probe", "lines=echo a; echo b=c", "--probe", "broken=exit 3"]
    command = [sys.executable, "-m", "otel_agent_diff", "record", *options, "--", sys.executable, script]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "probe broken has no value" in process.stderr
    (path,) = (tmp_path / "runs").rglob("*.json")
    probes = {probe["name"]: probe for probe in json.loads(path.read_text())["probes"]}
    assert probes["lines"]["content"] == ["a", "b=c"]
    assert probes["invoices"]["content"][1]["status"] == "refunded"
    assert compare_state(path, path).verdict == "incomplete"


@pytest.mark.parametrize("values", [["name"], ["=true"], ["name="], ["a=true", "a=false"]])
def test_invalid_probe_option_is_refused(tmp_path, values):
    status, output = invoke_cli("record", "--out", tmp_path, *[f"--probe={value}" for value in values], "--", "true")
    assert (status, "--probe" in output) == (2, True)


@pytest.mark.parametrize("build_row", [lambda key: {"id": key}, lambda key: (key,)])
def test_selection_of_other_random_keys_fails(record_run, build_row):
    paths = [record_run("none", invoices=[build_row(str(uuid4()))]) for _ in range(2)]
    assert compare_state(*paths).verdict == "fail"
    assert compare_state(*paths, minted=("id", "[0]")).verdict == "pass"
