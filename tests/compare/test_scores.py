"""Scores in a diff, in `learn` and in `accept`, and the note on baselines that disagree."""

import subprocess

import pytest
from annotated_runs import add_attributes, add_score_event, build_run
from service.harness import CLI_COMMAND

from otel_agent_diff import diff
from otel_agent_diff.baselines.update import UpdateMode, plan_baseline_update
from otel_agent_diff.policy.model import Policy, ToolRules
from otel_agent_diff.suite import disagreement
from otel_agent_diff.suite.cases import RunSet
from otel_agent_diff.suite.evaluation import evaluate_suite
from otel_agent_diff.suite.policy_inference import infer_policy
from otel_agent_diff.values.hashing import Hasher

PASSING, FAILING = {"label": "pass", "value": 1}, {"label": "fail", "value": 0}


def build_card(score=None, **options):
    run = build_run(**options)
    return (add_score_event(run, **score) if score else run).build_stored_card()


def list_suite_notes(baselines, policy=None):
    return evaluate_suite(RunSet(baselines), RunSet(baselines[:1]), policy or Policy(), Hasher()).notes


@pytest.mark.parametrize(
    ("baseline", "candidate", "verdict"),
    [
        (PASSING, FAILING, "fail"),
        ({"value": 1}, {"value": 0}, "fail"),
        ({"value": True}, {"value": False}, "fail"),
        ({"name": "toxicity", "value": 1}, {"name": "toxicity", "value": 0}, "pass"),
        ({"value": 0.9}, {"value": 0.8}, "pass"),
        (FAILING, PASSING, "pass"),
        (FAILING, FAILING, "pass"),
        (None, FAILING, "pass"),
        (PASSING, None, "incomplete"),
        (PASSING, {"label": "unsure"}, "incomplete"),
    ],
)
@pytest.mark.parametrize("gate", ["steps", "effects"])
def test_score_verdict(baseline, candidate, verdict, gate):
    assert diff(build_card(baseline), build_card(candidate, seed=1), gate=gate).verdict == verdict


def test_missing_score_can_be_allowed():
    assert diff(build_card(PASSING), build_card(seed=1), allow_missing=["scores"]).verdict == "pass"


@pytest.mark.parametrize("report_format", ["text", "json", "markdown", "junit", "html"])
def test_report_names_the_failed_score(report_format, tmp_path):
    paths = [
        add_score_event(build_run(seed), **score).write_otlp(tmp_path / f"{seed}.json")
        for seed, score in enumerate((PASSING, FAILING))
    ]
    result = subprocess.run(
        [*CLI_COMMAND, *paths, "--format", report_format], capture_output=True, text=True, check=False
    )
    assert result.returncode == 1
    assert "went from pass to fail" in result.stdout
    assert "correctness" in result.stdout


def test_learn_skips_runs_with_a_failing_score():
    cards = [build_card(PASSING), build_card(PASSING, seed=1), build_card(FAILING, seed=2, amount=500)]
    policy = infer_policy(cards, Hasher())
    assert (policy.run_count, policy.failed_run_count) == (2, 1)


@pytest.mark.parametrize(("score", "expected_count"), [(None, 1), (FAILING, 1), (PASSING, 0)])
def test_accept_replaces_a_baseline_without_the_passing_score(score, expected_count, tmp_path):
    stored, runs = {tmp_path / "case.json": build_card(score)}, [build_card(PASSING, seed=1)]
    update = plan_baseline_update(runs, stored, UpdateMode.REPLACE_UNMATCHED, Policy(), Hasher())
    assert len(update.new_cards) == len(update.stale_paths) == expected_count


def test_suite_notes_baselines_that_disagree():
    agreeing = [build_card(PASSING, seed=seed) for seed in range(9)]
    assert list_suite_notes(agreeing) == []
    for outlier in (build_card(PASSING, seed=9, amount=500), build_card(FAILING, seed=9)):
        (note,) = list_suite_notes([*agreeing, outlier])
        assert "1 case disagree among themselves" in note
        assert "otel-agent-diff stats" in note


def test_difference_that_the_policy_accepts_is_no_disagreement():
    cards = [build_card(), build_card(seed=1, amount=500)]
    assert list_suite_notes(cards, Policy(tools={"issue_refund": ToolRules(ignore_fields=("amount",))})) == []


def test_disagreement_check_is_bounded(monkeypatch):
    monkeypatch.setattr(disagreement, "_MIN_COMPARISONS", 3)
    runs = (add_attributes(build_run(seed, amount=seed), {"test.case.name": f"c{seed // 2}"}) for seed in range(10))
    assert "at least 3 cases" in list_suite_notes([run.build_stored_card() for run in runs])[0]
