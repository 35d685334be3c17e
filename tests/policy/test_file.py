import random

import pytest
from trace_builder import build_trace, make_call

from otel_agent_diff import InputError, Policy, diff
from otel_agent_diff.policy.file import find_policy_file, load_policy
from otel_agent_diff.policy.model import build_policy

POLICY_TEXT = """gate = "effects"
fail_on = ["cost"]
min_pass_rate = 0.8
ignore_files = ["*.log"]
[thresholds]
latency_ratio = 2
[tools."get_*"]
required = true
tolerance = { total = "1%", count = 2 }
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_load_policy_accepts_encoding(tmp_path, encoding):
    (path := tmp_path / "policy.toml").write_text(POLICY_TEXT, encoding, newline="\r\n")
    policy = load_policy(str(path))
    assert policy.gate == "effects"
    assert policy.gates_on("time")
    assert policy.tools["get_*"].tolerance["total"] == "1%"


@pytest.mark.parametrize(
    ("text", "problem", "hint"),
    [
        ('gates = "effects"', "gates is not a policy key", "did you mean gate?"),
        ('gate = "effect"', "gate cannot be 'effect'", "did you mean effects?"),
        ("[tools.a]\noptinal = true", "tools.a.optinal", "did you mean optional?"),
        ('[tools.a]\ngate = "effects"', "tools.a.gate", "above the first [table]"),
        ("step_ratio = 2", "step_ratio", "under [thresholds]"),
        ('tools.a.ignore_fields = "x"', "tools.a.ignore_fields has the invalid value 'x'", "policies.md"),
        ("tools.a = 1", "tools.a must be a table", "docs/reference/policies.md"),
        ("min_pass_rate = 80", "min_pass_rate has the invalid value 80", "docs/reference/policies.md"),
        ("thresholds.cost_ratio = nan", "cost_ratio has the invalid value nan", "docs/reference/policies.md"),
        ("tools.a = {required = true, optional = true}", "required, and also", "keep one"),
        ("gate = effects", "line 1", "docs/reference/policies.md"),
        ("a = " + "[" * 5_000, "nested too deeply", "at most 100 levels"),
    ],
)
def test_load_policy_error_names_key_and_remedy(tmp_path, text, problem, hint):
    (path := tmp_path / "policy.toml").write_text(text)
    with pytest.raises(InputError) as raised:
        load_policy(str(path))
    assert str(path) in raised.value.problem
    assert problem in raised.value.problem
    assert hint in raised.value.hint


def test_diff_never_crashes_on_corrupted_policy(tmp_path):
    rng, path, outcomes = random.Random(0), tmp_path / "policy.toml", set()
    baseline, candidate = (
        build_trace(make_call("get_a", {"total": number}, {"count": number}))
        .add_file_changes(**{"a.log": str(number)})
        .build_card()
        for number in (1, 2)
    )
    fragments = [
        b"",
        b"[",
        b"]",
        b".",
        b"*",
        b"1",
        b"-1",
        b"true",
        b'""',
        b"{}",
        b"[]",
        b"\xff",
        b"\n",
        b"inf",
        b"\\",
        b"/",
    ]
    for _ in range(1_500):
        data = bytearray(POLICY_TEXT.encode())
        offset = rng.randrange(len(data))
        data[offset : offset + rng.choice([0, 1, 3, 9])] = rng.choice(fragments)
        path.write_bytes(data)
        try:
            outcomes.add(diff(baseline, candidate, policy=path).verdict)
        except InputError:
            outcomes.add("rejected")
    assert {"rejected", "fail"} <= outcomes


@pytest.mark.parametrize(
    ("file_name", "table_header"), [("otel-agent-diff.toml", ""), ("pyproject.toml", "[tool.otel-agent-diff]\n")]
)
def test_diff_finds_policy_in_parent_directory(tmp_path, monkeypatch, file_name, table_header):
    (tmp_path / file_name).write_text(table_header + 'gate = "effects"\nanswer = "ignore"')
    (tmp_path / "tests").mkdir()
    monkeypatch.chdir(tmp_path / "tests")
    baseline, candidate = build_trace(make_call("get_a")).build_card(), build_trace(make_call("get_b")).build_card()
    assert diff(baseline, candidate).verdict == "pass"
    assert diff(baseline, candidate).notes == [f"the policy is from ../{file_name}"]
    assert (
        diff(baseline, candidate, gate="steps").verdict == diff(baseline, candidate, policy=Policy()).verdict == "fail"
    )
    (tmp_path / "tests" / ".git").mkdir()
    assert diff(baseline, candidate).verdict == "fail"


@pytest.mark.parametrize(
    ("text", "expected_path"),
    [
        ('[project]\nname = "pkg"', "otel-agent-diff.toml"),
        ("[project", "otel-agent-diff.toml"),
        ('[project]\ndependencies = ["otel-agent-diff"]\n[tool.otel-agent-diff-extra]', "otel-agent-diff.toml"),
        ('[tool]\notel-agent-diff.fail_on = ["cost"]', "pkg/pyproject.toml"),
        ('tool = { "otel-agent-diff" = { gate = "effects" } }', "pkg/pyproject.toml"),
    ],
)
def test_find_policy_file_skips_pyproject_without_table(tmp_path, text, expected_path):
    (tmp_path / "otel-agent-diff.toml").touch()
    (tmp_path / "pkg").mkdir()
    (tmp_path / "pkg/pyproject.toml").write_text(text)
    assert find_policy_file(str(tmp_path / "pkg")) == str(tmp_path / expected_path)


@pytest.mark.parametrize("option", [{"step_ratio": 0.5}, {"min_pass_rate": 0}, {"gate": "all"}, {"stepratio": 2}])
def test_build_policy_rejects_invalid_option(option):
    with pytest.raises(InputError, match=next(iter(option))):
        build_policy(**option)
