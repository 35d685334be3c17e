"""Mutate a policy that uses every key: it is refused with its path, or a comparison under it gives a verdict."""

import json
import random
from collections import Counter

import pytest
from commands import REPORT_FORMATS, invoke_cli
from fuzzing import measure_cpu_seconds, mutate_json, scale_iterations
from mutation import EDGE_CASE_VALUES
from trace_builder import build_trace, make_call

from otel_agent_diff import InputError
from otel_agent_diff.policy.file import find_policy_file, format_toml_string, load_policy

FIELD_RULES = {"ignore_fields": ["id"], "minted": ["ref"], "unordered_fields": ["items"], "tolerance": {"total": "1%"}}
TOOL_RULES = {"prose_fields": ["note"], "varying_fields": ["count"], "fails_when": {"status": ["error", 500]}}
POLICY = {
    "gate": "effects",
    "answer": "facts",
    "fail_on": ["cost"],
    "allow_missing": ["files"],
    "min_pass_rate": 0.8,
    "unordered_writes": True,
    "write_order": [["get_*", "refund"]],
    "ignore_agents": ["critic"],
    "ignore_files": ["*.log", "!a/**/b.log"],
    "thresholds": {"latency_ratio": 2, "min_cost_usd": 0.1},
    "probes": {"db": FIELD_RULES},
    "tools": {"refund": FIELD_RULES | TOOL_RULES, "*": {"access": "write", "tolerance": {"count": 2}}},
    "rules": [
        {"tool": "refund", "where": {"items[*].sku": ["a*", 7], "to": {"name": "zoe"}}, "max_calls": 0},
        {"tool": "refund", "min_calls": 1, "after": {"tool": "get_*", "where": {"total": 1.5}}},
    ],
}
VALUES = [
    *EDGE_CASE_VALUES,
    *(
        16**5000,
        float("inf"),
        float("nan"),
        "9" * 400 + "%",
        "1%\n",
        "٣%",
        "*",
        "[z-a]",
        "[[:x:]]",
        "a[",
        "!",
        "\\",
        "/",
    ),
]


def format_toml(value):
    if isinstance(value, dict):
        return "{" + ",".join(f"{format_toml(key)}={format_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(format_toml, value))}]"
    if isinstance(value, str):
        return format_toml_string(value)
    if value is None:
        return "2027-01-01"  # TOML has no null, but it has dates.
    return hex(value) if type(value) is int and value > 2**64 else str(value).lower()


def write_traces(directory):
    for number in (1, 2):
        arguments = {
            "total": number,
            "count": number,
            "note": f"No. {number}",
            "items": [{"sku": "a"}],
            "to": {"name": "zoe"},
        }
        trace = build_trace(make_call("get_order", {"total": 1.5}), make_call("refund", arguments, {"status": "error"}))
        (directory / f"{number}.jsonl").write_bytes(trace.add_file_changes(**{"a.log": str(number)}).encode_otlp())
    return directory / "1.jsonl", directory / "2.jsonl"


def test_mutated_policy_gives_verdict_or_names_file(tmp_path):
    rng, path, traces, statuses = random.Random(0), tmp_path / "policy.toml", write_traces(tmp_path), Counter()
    for _ in scale_iterations(100):
        path.write_text(f"tool.otel-agent-diff = {format_toml(mutate_json(POLICY, rng, VALUES))}")
        status, output = invoke_cli(*traces, "--policy", path, "--format", rng.choice(REPORT_FORMATS))
        statuses[status] += 1
        assert status != 2 or "policy.toml" in output or "incomplete" in output.lower(), output
    assert statuses[1]
    assert statuses[2]


RULE = 'rules = [{tool = "refund", max_calls = 0}]\n'


@pytest.mark.parametrize(
    ("text", "expected_text"),
    [
        (f"[tool.otel_agent_diff]\n{RULE}", r"\[tool.otel_agent_diff\] is misspelled"),
        ('[tool.otel-agent-diff]\n[[rules]]\ntool = "a"\nmax_calls = 0', "rules is outside"),
        ("[tool.otel-agent-diff]\n[tools.refund]\nrequired = true", "tools is outside"),
        (f"[tool.otel-agent-diff]\nrules = [{{tool = 'a', min_calls = 0x{'f' * 5000}}}]", "'min_calls' has an integer"),
        (f"[tool.otel-agent-diff]\nignore_files = ['{'[' * 200_000}']", "'ignore_files' has more than 1,000"),
        (f"[tool.otel-agent-diff{'.a' * 900}]\n" + "".join(f"k{index}=1\n" for index in range(50_000)), "100 parts"),
    ],
    ids=range(6),
)
def test_pyproject_is_refused_with_cause(tmp_path, text, expected_text):
    (tmp_path / "pyproject.toml").write_text(text)
    with pytest.raises(InputError, match=f"pyproject.toml.*{expected_text}"):
        load_policy(find_policy_file(str(tmp_path)))


def test_table_of_another_program_is_not_part_of_policy(tmp_path):
    (path := tmp_path / "pyproject.toml").write_text(f"[tools.black]\nline-length = 99\n[tool.otel-agent-diff]\n{RULE}")
    assert load_policy(str(path)).rules[0].tool == "refund"


def test_negated_file_patterns_take_linear_time(tmp_path):
    (path := tmp_path / "policy.toml").write_text(
        f"ignore_files = {json.dumps([f'!{index}' for index in range(1500)])}"
    )
    assert measure_cpu_seconds(invoke_cli, *write_traces(tmp_path), "--policy", path) < 3
