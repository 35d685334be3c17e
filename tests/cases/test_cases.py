"""Score small pairs of runs that are easy to misjudge. The verdicts in `expected.json` are model-labelled.

`format_1_card.json` is the card that release 0.1.0 wrote for the baseline. Never regenerate it.
"""

import json
from pathlib import Path

import pytest
from commands import invoke_cli

from otel_agent_diff import diff

CASE_DIRECTORY = Path(__file__).parent
EXPECTED = json.loads((CASE_DIRECTORY / "expected.json").read_text())
CASES_WITH_OLD_CARD = [name for name in EXPECTED if (CASE_DIRECTORY / name / "format_1_card.json").exists()]
# The trace itself shows that spans are missing, so no card can pass against it.
INCOMPLETE_BASELINES = {"agent-span-only-with-definitions", "tempo-pruned"}


def find_trace(name, side):
    return next((CASE_DIRECTORY / name).glob(f"{side}.*"))


def get_verdict(name, baseline, candidate):
    policy = next((CASE_DIRECTORY / name).glob("policy.toml"), None)
    return diff(baseline, candidate, policy=policy, **EXPECTED[name].get("options", {})).verdict


def write_cards(trace, output_directory):
    invoke_cli("card", trace, "--out", output_directory)
    return output_directory


@pytest.mark.parametrize("name", EXPECTED)
def test_verdict_from_traces(name):
    verdict = get_verdict(name, find_trace(name, "baseline"), find_trace(name, "candidate"))
    assert verdict in EXPECTED[name]["verdicts"], EXPECTED[name]["why"]


@pytest.mark.parametrize("name", EXPECTED)
def test_verdict_from_default_cards(name, tmp_path):
    cards = (write_cards(find_trace(name, side), tmp_path / side) for side in ("baseline", "candidate"))
    assert get_verdict(name, *cards) in EXPECTED[name]["verdicts"], EXPECTED[name]["why"]


@pytest.mark.parametrize("name", CASES_WITH_OLD_CARD)
def test_format_1_card_passes_against_its_trace_and_new_unkeyed_card(name, tmp_path, monkeypatch):
    old_card, trace = CASE_DIRECTORY / name / "format_1_card.json", find_trace(name, "baseline")
    expected_verdict = "incomplete" if name in INCOMPLETE_BASELINES else "pass"
    assert get_verdict(name, old_card, trace) == expected_verdict
    monkeypatch.setenv("OTEL_AGENT_DIFF_KEY", "none")
    assert get_verdict(name, old_card, write_cards(trace, tmp_path)) == expected_verdict
