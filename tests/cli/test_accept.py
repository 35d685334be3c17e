"""`accept`, run as a subprocess and verified by a diff against the resulting baselines."""

import os
import subprocess
import sys

import pytest
from trace_builder import UNRECORDED, build_trace, make_call

from otel_agent_diff import diff


@pytest.fixture(autouse=True)
def isolated_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def baseline_directory(tmp_path):
    return tmp_path / "baselines"


@pytest.fixture
def write_payment(tmp_path):
    def write_trace(amount, user="Pay me.", seed=0):
        """Write a run that pays `amount`, in the case identified by the message `user`."""
        trace = build_trace(make_call("pay", {"amount": amount}), user=user, seed=f"{amount} {user} {seed}")
        return trace.write_otlp(tmp_path / f"{trace.trace_id}.json")

    return write_trace


def run_accept(*arguments, env=None):
    command = [sys.executable, "-m", "otel_agent_diff", "accept", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, env=os.environ | (env or {}))


def get_actions(process):
    assert process.returncode == 0, process.stderr
    return [line.split()[0] for line in process.stdout.splitlines() if not line.startswith(" ")]


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_accept_creates_keeps_adds_and_replaces_baselines(baseline_directory, write_payment):
    def get_verdicts():
        return [diff(baseline_directory, write_payment(amount, seed=3)).verdict for amount in (1, 2, 3)]

    assert get_actions(run_accept(baseline_directory, write_payment(1), write_payment(1, seed=1))) == ["created"]
    original_files = read_files(baseline_directory)
    assert get_actions(run_accept(baseline_directory, write_payment(1, seed=2))) == ["unchanged"]
    assert get_actions(run_accept(baseline_directory, write_payment(1, seed=2), "--add")) == ["unchanged"]
    assert read_files(baseline_directory) == original_files
    assert get_actions(run_accept(baseline_directory, write_payment(2), "--add")) == ["added"]
    assert get_verdicts() == ["pass", "pass", "fail"]
    assert get_actions(run_accept(baseline_directory, write_payment(3))) == ["replaced", "removed"]
    assert get_verdicts() == ["fail", "fail", "pass"]
    assert read_files(baseline_directory).keys() == original_files.keys()


@pytest.mark.parametrize("content", ["none", "tools"])
def test_accept_prints_short_diff(baseline_directory, tmp_path, content):
    def accept_calls(*calls, content=content):
        path = build_trace(*calls, seed=len(calls)).write_otlp(tmp_path / "run.json")
        return run_accept(baseline_directory, path, "--content", content).stdout.split("\n", 1)[1]

    output = accept_calls(make_call("audit"), make_call("pay", {"amount": 49.5}), content="tools")
    assert output == "  + 2 steps: audit, pay\n"
    calls = [make_call("pay", {"amount": 74.25}), make_call("send\x1b[2J", {"to": "ann"}), make_call("close")]
    output = accept_calls(*calls)
    for line in ("  - baseline step 1, audit", "  ~ step 1, pay: different arguments", "  + step 3, close"):
        assert line in output
    assert "\x1b" not in output
    assert [value in output for value in ("49.5", "74.25", "ann")] == [content == "tools"] * 3
    output = accept_calls(*calls, *(make_call(f"delete_{index}") for index in range(30)))
    assert output.splitlines()[5:] == ["  … 25 more differences"]


def test_accept_preserves_other_cases_and_files(baseline_directory, write_payment):
    run_accept(baseline_directory, write_payment(1, "Another task."))
    (baseline_directory / "notes.json").write_text('{"owner": "support"}')
    write_payment(9).rename(baseline_directory / "trace.json")
    original_files = read_files(baseline_directory)
    process = run_accept(baseline_directory, write_payment(2))
    assert get_actions(process) == ["created"]
    assert read_files(baseline_directory).items() > original_files.items()
    assert "1 other case" in process.stderr
    assert "trace.json is not a card" in process.stderr


def test_accept_identifies_card_by_case_not_file_name(baseline_directory, write_payment):
    baseline_directory.mkdir()
    run_accept(baseline_directory, write_payment(1))
    (default_path,) = baseline_directory.iterdir()
    renamed_path = default_path.rename(baseline_directory / "renamed.json")
    default_path.write_text('{"not": "a card"}')
    assert get_actions(run_accept(baseline_directory, write_payment(2))) == ["replaced"]
    assert get_actions(run_accept(baseline_directory, write_payment(3), "--add")) == ["added"]
    assert default_path.read_text() == '{"not": "a card"}'
    assert diff(renamed_path, write_payment(2)).verdict == "pass"


def test_accept_writes_nothing_if_any_run_is_unfinished(baseline_directory, write_payment, tmp_path):
    """This holds even if the policy allows missing spans."""
    (tmp_path / "otel-agent-diff.toml").write_text('allow_missing = ["spans"]')
    unfinished = build_trace(make_call("pay"), user="Other.")
    unfinished.spans[0]["endTimeUnixNano"] = "0"
    process = run_accept(baseline_directory, write_payment(1), unfinished.write_otlp(tmp_path / "other.json"))
    assert process.returncode == 2
    assert not baseline_directory.exists()
    assert "unfinished" in process.stderr


def test_accept_rejects_missing_arguments_unless_policy_allows(baseline_directory, tmp_path):
    path = build_trace(make_call("pay", UNRECORDED)).write_otlp(tmp_path / "no-arguments.json")
    assert "not captured" in run_accept(baseline_directory, path).stderr
    (tmp_path / "otel-agent-diff.toml").write_text('allow_missing = ["arguments"]')
    assert get_actions(run_accept(baseline_directory, path)) == ["created"]
    assert diff(baseline_directory, path).verdict == "pass"


def test_accept_replaces_baseline_with_other_content_level(baseline_directory, write_payment):
    run_accept(baseline_directory, write_payment("secret"), "--content", "tools")
    assert b"secret" in b"".join(read_files(baseline_directory).values())
    assert get_actions(run_accept(baseline_directory, write_payment("secret"))) == ["replaced"]
    assert b"secret" not in b"".join(read_files(baseline_directory).values())


def test_accept_keys_runs_without_case_by_file_name(baseline_directory, tmp_path):
    (tmp_path / "runs").mkdir()
    for seed, name in enumerate(("one", "two")):
        trace = build_trace(make_call(f"pay_{name}"), seed=seed)
        trace.spans = [span for span in trace.spans if not span["name"].startswith("chat")]
        trace.write_otlp(tmp_path / "runs" / f"{name}.jsonl")
    assert get_actions(run_accept(baseline_directory, "runs")) == ["created", "created"]
    assert diff(baseline_directory, "runs").verdict == "pass"
    (tmp_path / "runs" / "two.jsonl").replace(tmp_path / "runs" / "one.jsonl")
    assert "names no case" in run_accept(baseline_directory, "runs", "--add").stderr


def test_accept_rejects_swapped_arguments(baseline_directory, write_payment):
    assert "is not a directory" in run_accept(write_payment(1), baseline_directory).stderr
