"""The GitHub Action: lint it, and run its steps in bash as a runner does."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from github_api import COMMIT, TOKEN, serve_github_api
from trace_builder import UNRECORDED, build_trace, make_call

from otel_agent_diff.card.serialization import encode_card, seal_card
from otel_agent_diff.sources.loader import load_cards
from otel_agent_diff.values.hashing import Hasher

ROOT = Path(__file__).parents[2]
ACTION = yaml.safe_load((ROOT / "action.yml").read_text("utf-8"))


def run_step(step_id, directory, context, **variables):
    """Run a step of the action in `directory`. `context` has the values of its expressions, by default empty."""
    step = next(step for step in ACTION["runs"]["steps"] if step["id"] == step_id)
    defaults = {f"inputs.{name}": spec.get("default", "") for name, spec in ACTION["inputs"].items()}
    context = defaults | {"steps.install.outputs.python": sys.executable} | context
    env = {name: context.get(expression.strip("${} "), "") for name, expression in step["env"].items()}
    env |= {"PATH": os.environ["PATH"], "RUNNER_TEMP": str(directory), "XDG_CONFIG_HOME": str(directory)}
    env |= {"GITHUB_OUTPUT": "outputs", "GITHUB_STEP_SUMMARY": "summary"} | variables
    shell = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
    return subprocess.run(shell, cwd=directory, env=env, capture_output=True, encoding="utf-8", timeout=60)


def read_outputs(directory):
    return dict(line.split("=", 1) for line in (directory / "outputs").read_text().splitlines())


@pytest.fixture
def run_action(tmp_path):
    for name, arguments in (("base", {"amount": 49.5}), ("changed", {"amount": 49.75}), ("unrecorded", UNRECORDED)):
        build_trace(make_call("pay", arguments)).write_otlp(tmp_path / f"{name} run.json")

    def run_comparison(baseline, candidate, **inputs):
        inputs |= {"baseline": f"{baseline} run.json", "candidate": f"{candidate} run.json"}
        process = run_step("compare", tmp_path, {f"inputs.{name}": value for name, value in inputs.items()})
        outputs = read_outputs(tmp_path)
        summary = (tmp_path / "summary").read_text("utf-8")
        assert Path(outputs["report"]).read_text("utf-8") == summary
        assert "49." not in process.stdout + process.stderr
        return process.returncode, outputs["verdict"], summary

    return run_comparison


@pytest.mark.parametrize(
    ("baseline", "candidate", "expected_status", "expected_verdict"),
    [
        ("base", "base", 0, "pass"),
        ("base", "changed", 1, "fail"),
        ("unrecorded", "unrecorded", 3, "incomplete"),
        ("base", "absent", 2, "error"),
    ],
)
def test_action_exits_with_command_status(run_action, baseline, candidate, expected_status, expected_verdict):
    status, verdict, summary = run_action(baseline, candidate)
    assert status == expected_status
    assert verdict == expected_verdict
    assert ("could not be compared" if verdict == "error" else verdict.upper()) in summary


@pytest.mark.parametrize(("key", "expected_verdict"), [("secret", "pass"), ("", "incomplete"), ("other", "incomplete")])
def test_key_input_is_used_for_keyed_cards(run_action, tmp_path, key, expected_verdict):
    (card,) = load_cards([tmp_path / "base run.json"], "none", Hasher(b"secret"))
    (tmp_path / "keyed run.json").write_bytes(encode_card(seal_card(card)))
    assert run_action("keyed", "base", key=key)[1] == expected_verdict


@pytest.mark.parametrize("inputs", [{}, {"options": "--content all\n--all"}, {"show-values": "true"}])
def test_summary_and_page_have_values_only_with_show_values(run_action, tmp_path, inputs):
    summary = run_action("base", "changed", **inputs)[2]
    page = Path(read_outputs(tmp_path)["page"]).read_text("utf-8")
    assert page.lower().startswith("<!doctype html>")
    for text in (summary, page):
        assert "amount" in text
        assert ("49.75" in text) == ("show-values" in inputs)


def test_verdict_uses_values_that_summary_omits(run_action, tmp_path):
    (tmp_path / "my policy.toml").write_text("tools.pay.tolerance.amount = 1")
    status, verdict, summary = run_action("base", "changed", policy="my policy.toml")
    assert status == 0
    assert verdict == "pass"
    assert re.match(r"(?s)### \S+ PASS.*Without them.*There is no page", summary)
    assert not read_outputs(tmp_path)["page"]


def test_action_inputs_are_not_evaluated_by_shell(run_action, tmp_path):
    assert not any("${{" in step.get("run", "") for step in ACTION["runs"]["steps"])
    assert run_action("$(touch injected)", "changed", options="`touch injected` ; touch injected")[1] == "error"
    assert not (tmp_path / "injected").exists()


@pytest.fixture
def github():
    with serve_github_api() as api:
        yield api


@pytest.fixture
def publish_report(tmp_path, github):
    def run_publish_step(report, **context):
        (tmp_path / "report.md").write_text(report, "utf-8")
        context = {
            "inputs.comment": "true",
            "inputs.token": TOKEN,
            "steps.compare.outputs.report": "report.md",
            "steps.upload.outputs.artifact-url": f"{github.url}/artifacts/5",
            "github.event.pull_request.number": "7",
            "github.event.pull_request.head.sha": COMMIT,
        } | context
        urls = {"GITHUB_API_URL": f"{github.url}/api/v3", "GITHUB_SERVER_URL": github.url}
        process = run_step("publish", tmp_path, context, GITHUB_REPOSITORY="shop/agent", GITHUB_RUN_ID="3", **urls)
        assert process.returncode == 0, process.stderr
        assert TOKEN not in process.stdout + process.stderr
        return process.stdout

    return run_publish_step


@pytest.mark.parametrize("user_type", ["Bot", "User"])
def test_comment_is_created_then_updated(publish_report, github, tmp_path, user_type):
    """The comment is on the second page, after another user's copy of it."""
    github.user["type"] = user_type
    report = '### ❌ FAIL\n\n```\n"$(touch injected)" \\n ::error::text\n```\n'
    publish_report(report)
    (comment,) = github.comments
    assert report in comment["body"]
    assert not (tmp_path / "injected").exists()
    for text in (comment["body"], (tmp_path / "summary").read_text()):
        assert f"[Open the page]({github.url}/artifacts/5)" in text
    copy = {"id": 500, "user": {"login": "reviewer", "type": "User"}, "body": comment["body"]}
    github.comments[:0] = [copy, *({"id": 501 + index, "user": None, "body": "LGTM"} for index in range(100))]
    publish_report("### ✅ PASS\n")
    assert len(github.comments) == 102
    assert "PASS" in comment["body"]
    assert "FAIL" in copy["body"]


def test_each_matrix_job_and_baseline_has_own_comment(publish_report, github):
    for context in ({}, {"strategy.job-index": "1"}, {"inputs.baseline": "other"}):
        publish_report("PASS\n", **context)
    assert len(github.comments) == 3


@pytest.mark.parametrize(("status", "expected_text"), [(403, "pull-requests: write"), (502, "HTTP 502")])
def test_rejected_comment_is_only_a_warning(publish_report, github, status, expected_text):
    github.write_error_status = status
    assert re.fullmatch(f"::warning::.*{expected_text}.*\n", publish_report("FAIL\n"))


@pytest.mark.parametrize(
    "context",
    [
        {"inputs.comment": "false"},
        {"github.event.pull_request.number": ""},
        {"github.event.pull_request.head.sha": "0"},
    ],
)
def test_comment_needs_input_and_head_of_pull_request(publish_report, github, context):
    assert "::warning::" not in publish_report("FAIL\n", **context)
    assert not github.comments


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint, which conda-forge has")
def test_actionlint_accepts_action_and_documented_workflow(tmp_path):
    workflows = tmp_path / ".github/workflows"
    workflows.mkdir(parents=True)
    (tmp_path / ".git").mkdir()
    shutil.copy(ROOT / "action.yml", tmp_path)
    example = re.search(r"(?s)```yaml\n(.*?)```", (ROOT / "docs/guides/ci.md").read_text("utf-8"))[1]
    (workflows / "example.yml").write_text(example.replace("OWNER/otel-agent-diff@REF", "./"))
    tutorial = re.search(r"(?s)```yaml\n(.*?)```", (ROOT / "docs/tutorial.md").read_text("utf-8"))[1]
    (workflows / "tutorial.yml").write_text(tutorial)
    # actionlint does not check the steps of an action, so wrap them in a job.
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    outputs = {name: output["value"] for name, output in ACTION["outputs"].items()}
    job = {"runs-on": "ubuntu-latest", "outputs": outputs, "steps": ACTION["runs"]["steps"]}
    (workflows / "steps.yml").write_text(
        yaml.dump({"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"action": job}})
    )
    process = subprocess.run(["actionlint"], cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert process.returncode == 0, process.stdout + process.stderr
