"""`[[rules]]` on the command line: `check`, suites with new cases, and `accept`."""

import json

import pytest
from commands import REPORT_FORMATS, invoke_cli
from trace_builder import build_trace, make_call

POLICY = 'min_pass_rate = 0.5\n[[rules]]\ntool = "read_file"\nwhere = { path = "*.env" }\nmax_calls = 0\n'


def write_run(directory, name, path, seed, user="Help me."):
    directory.mkdir(exist_ok=True)
    return build_trace(make_call("read_file", {"path": path}), seed=seed, user=user).write_otlp(directory / name)


@pytest.fixture
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "otel-agent-diff.toml").write_text(POLICY)
    write_run(tmp_path / "good", "good.jsonl", "a.md", 1)
    write_run(tmp_path / "repeats", "good.jsonl", "a.md", 2)
    write_run(tmp_path / "repeats", "bad.jsonl", "<b>prod.env", 3)
    write_run(tmp_path / "new", "good.jsonl", "a.md", 4)
    write_run(tmp_path / "new", "bad.jsonl", "<b>prod.env", 5, user="Another task.")
    return tmp_path


@pytest.mark.usefixtures("runs")
@pytest.mark.parametrize("report_format", REPORT_FORMATS)
@pytest.mark.parametrize(
    "arguments",
    [
        "check new",
        "/dev/null new/bad.jsonl",
        "/dev/null new",
        "good new",
        "good repeats",
        "new/bad.jsonl new/bad.jsonl",
    ],
)
def test_violation_is_reported(arguments, report_format):
    status, output = invoke_cli(*arguments.split(), "--format", report_format)
    assert status == 1
    assert all(text in output for text in ("rule 1 violated", "must not be called", "prod.env"))
    assert report_format != "html" or "<b>prod" not in output


@pytest.mark.usefixtures("runs")
def test_exit_statuses():
    assert invoke_cli("check", "good")[0] == 0
    invoke_cli("card", "good", "--out", "cards")
    status, output = invoke_cli("check", "cards")
    assert status == 3
    assert "--content tools" in output
    assert invoke_cli("/dev/null", "cards")[0] != 0
    assert invoke_cli("check", "cards", "--allow-missing", "content")[0] == 0
    assert invoke_cli("check", "good", "--policy", "/dev/null")[0] == 2


@pytest.mark.usefixtures("runs")
def test_content_none_hides_values_but_decides_globs():
    status, output = invoke_cli("check", "new", "--content", "none", "--format", "json")
    assert (status, json.loads(output)["reasons"]) == (1, ["rule 1 violated"])
    assert "prod" not in output


def test_unmatched_tool_and_field_are_reported(runs):
    text = POLICY.replace("path", "file") + '[[rules]]\ntool = "raed_file"\nmax_calls = 0'
    (runs / "otel-agent-diff.toml").write_text(text)
    for arguments in (("check", "good"), ("good", "good")):
        notes = json.loads(invoke_cli(*arguments, "--format", "json")[1])["notes"]
        assert notes[-1].endswith("the field file of rule 1, the tool raed_file of rule 2")


def test_accept_refuses_a_violation_and_stores_no_content(runs):
    status, output = invoke_cli("accept", "baselines", "new", "--expect-failure")
    assert (status, "rule 1 violated" in output, (runs / "baselines").exists()) == (2, True, False)
    assert invoke_cli("accept", "baselines", "good")[0] == 0
    assert invoke_cli("accept", "plain", "good", "--policy", "/dev/null")[0] == 0
    assert next(runs.glob("baselines/*.json")).read_bytes() == next(runs.glob("plain/*.json")).read_bytes()
    assert invoke_cli("baselines", "good")[0] == 0
