"""Every report names the fields whose rewording was accepted, and the facts that a failing text lost and gained."""

from pathlib import Path

import pytest
from commands import invoke_cli
from trace_builder import build_trace, make_call

POLICY = 'gate = "effects"\nvarying_counts = true\n[tools.send_email]\nprose_fields = ["body"]'
FORMATS = ["text", "markdown", "junit", "html"]
BASELINE_BODY = "We will refund $49 to your card."
REWORDED_BODY = "We will not refund $49 to your card."


@pytest.fixture(autouse=True)
def policy_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("policy.toml").write_text(POLICY)


def make_email(body):
    return make_call("send_email", {"to": "a@example.com", "body": body})


def render_report(baselines, candidate, report_format):
    Path("good").mkdir()
    for index, calls in enumerate(baselines):
        build_trace(*calls, seed=index).write_otlp(Path("good", f"{index}.json"))
    build_trace(*candidate, seed="new").write_otlp(Path("new.json"))
    return invoke_cli("good", "new.json", "--policy", "policy.toml", "--format", report_format)


@pytest.mark.parametrize("baseline_count", [1, 2])
@pytest.mark.parametrize("report_format", FORMATS)
def test_passing_report_names_the_reworded_field(report_format, baseline_count):
    baselines = [[make_email(BASELINE_BODY)]] * baseline_count
    status, report = render_report(baselines, [make_email(REWORDED_BODY)], report_format)
    assert status == 0
    assert "Reworded fields" in report
    assert "send_email.body" in report


@pytest.mark.parametrize("baseline_count", [1, 2])
@pytest.mark.parametrize("report_format", FORMATS)
def test_failing_report_names_the_changed_facts(report_format, baseline_count):
    baselines = [[make_email(BASELINE_BODY)]] * baseline_count
    status, report = render_report(baselines, [make_email("We will refund $490 to your card.")], report_format)
    assert status == 1
    assert "lost: $49; gained: $490" in report


@pytest.mark.parametrize(("body", "expected_status"), [(REWORDED_BODY, 0), ("We will refund $490 to you.", 1)])
def test_added_write_keeps_the_facts_of_another_baseline(body, expected_status):
    reset, reboot = make_call("reset_apn"), make_call("reboot")
    baselines = [[reset], [reset, make_email(BASELINE_BODY), reboot, reboot]]
    status, report = render_report(baselines, [reset, make_email(body)], "text")
    assert status == expected_status
    assert ("send_email.body" in report) == (status == 0)
