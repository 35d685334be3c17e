"""`varying_counts` and `varying_fields` in `accept`, `diff`, `serve` and every report format."""

import json
from pathlib import Path

import pytest
from commands import invoke_cli
from trace_builder import build_trace, make_call

from otel_agent_diff import diff
from otel_agent_diff.baselines.update import UpdateMode, plan_baseline_update
from otel_agent_diff.compare.case_profile import CaseProfile
from otel_agent_diff.policy.file import resolve_policy
from otel_agent_diff.service.forwarder import BaselineEvaluator
from otel_agent_diff.values.hashing import Hasher

POLICY = """
gate = "effects"
unordered_writes = true
varying_counts = true
[tools.refund]
varying_fields = ["amount"]
"""


@pytest.fixture(autouse=True)
def good_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("policy.toml").write_text(POLICY)
    write_runs("good", (10, 1), (20, 3), (10, 1))


def build_run(amount, reboot_count, seed):
    return build_trace(make_call("refund", {"amount": amount}), *[make_call("reboot")] * reboot_count, seed=seed)


def write_runs(directory, *runs):
    Path(directory).mkdir()
    for index, run in enumerate(runs):
        build_run(*run, seed=f"{directory} {index}").write_otlp(Path(directory, f"{index}.json"))
    return directory


def run_cli(*arguments):
    return invoke_cli(*arguments, "--policy", "policy.toml")[1]


def read_baselines():
    return {path.name: path.read_bytes() for path in Path("baselines").iterdir()}


def test_accept_keeps_every_run_once():
    run_cli("accept", "baselines", "good")
    baselines = read_baselines()
    assert len(baselines) == 3
    run_cli("accept", "baselines", "good", "--add")
    run_cli("accept", "baselines", write_runs("rerun", (20, 2)))
    assert read_baselines() == baselines
    run_cli("accept", "baselines", write_runs("changed", (20, 2), (20, 4)))
    assert len(read_baselines()) == 2
    assert diff("baselines", "changed", policy="policy.toml").verdict == "pass"


@pytest.mark.parametrize(
    ("run", "verdict"), [((20, 2), "pass"), ((15, 2), "incomplete"), ((20, 4), "fail"), ((20, 0), "fail")]
)
def test_service_agrees_with_suite_on_content_free_cards(run, verdict):
    run_cli("accept", "baselines", "good")
    assert diff("baselines", write_runs("new", run), policy="policy.toml").verdict == verdict
    attributes = BaselineEvaluator("good", "policy.toml", Hasher()).build_verdict_attributes(
        build_run(*run, seed=9).build_stored_card()
    )
    assert attributes["otel_agent_diff.verdict"] == verdict


def test_profile_is_computed_once_per_case(monkeypatch):
    profiles, initialize = [], CaseProfile.__init__
    monkeypatch.setattr(CaseProfile, "__init__", lambda *arguments: profiles.append(initialize(*arguments)))
    assert diff("good", write_runs("new", (15, 2), (12, 2), (11, 3)), policy="policy.toml").verdict == "pass"
    # One serves all candidates. The check for disagreeing baselines builds another, without its outlier.
    assert len(profiles) == 2


@pytest.mark.parametrize("report_format", ["text", "markdown", "junit", "html", "json"])
def test_reports_explain_the_variation(report_format):
    failure = run_cli("good", write_runs("bad", (25, 1)), "--format", report_format)
    assert "range, 10 to 20" in " ".join(failure.split())
    success = run_cli("good", write_runs("new", (15, 2)), "--format", report_format)
    if report_format == "json":
        variations = json.loads(success)["cases"][0]["diffs"][0]["variations"]
        assert {(item["rule"], item["status"]) for item in variations} == {
            ("varying_fields", "accepted"),
            ("varying_counts", "accepted"),
        }
    else:
        assert "Within variation" in success
        assert "refund.amount" in success


def test_selected_pair_has_the_verdict_of_its_suite():
    (shown,) = diff("good", write_runs("new", (15, 2)), policy="policy.toml").cases[0].diffs
    run_ids = [shown.baseline.run_id, shown.candidate.run_id]
    pair = diff("good", "new", policy="policy.toml", run=run_ids)
    assert (pair.verdict, pair.variations) == ("pass", shown.variations)
    assert "15 is within the baselines' range" in run_cli("good", "new", "--run", run_ids[0], "--run", run_ids[1])


@pytest.mark.parametrize(("reboot_count", "retained_count"), [(2, 2), (4, 0)])
def test_single_run_replaces_baselines_only_if_out_of_range(reboot_count, retained_count):
    stored = {Path(f"{count}.json"): build_run(10, count, seed=count).build_stored_card() for count in (1, 3)}
    run, policy = build_run(10, reboot_count, seed=9).build_stored_card(), resolve_policy("policy.toml")[0]
    update = plan_baseline_update([run], stored, UpdateMode.REPLACE_ON_MISMATCH, policy, Hasher())
    assert (update.retained_count, len(update.new_cards)) == (retained_count, int(not retained_count))
