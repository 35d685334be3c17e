"""Real CrewAI and LangChain agents run through the processor, in the environment that the package is installed in."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from otel_agent_diff import diff

AGENT_SCRIPT = Path(__file__).with_name("refund_agents.py")


@pytest.fixture(scope="module", params=["crewai", "langchain"])
def card_directories(request, tmp_path_factory):
    """Run the agent three times, and return the card directories of a baseline, a rerun and a changed run."""
    directory = tmp_path_factory.mktemp(request.param)
    # CrewAI stores state in the user's home and data directories.
    environment = os.environ | {"HOME": str(directory), "XDG_DATA_HOME": str(directory)}
    command = [sys.executable, AGENT_SCRIPT, request.param, directory, "49.9", "49.9", "74.85"]
    subprocess.run(command, cwd=directory, env=environment, stdin=subprocess.DEVNULL, check=True, timeout=300)
    return [directory / str(run_index) for run_index in range(3)]


def test_card_records_agent_steps(card_directories):
    baseline, rerun, _ = card_directories
    card = diff(baseline, rerun).baseline
    assert card.outcome == "ok"
    assert card.instrumentation == ["openinference"]
    assert len(card.turns) == 3
    assert [step.name for step in card.tools] == ["get_order", "issue_refund"]
    assert [step.ok for step in card.tools] == [True, True]
    assert [step.content.arguments for step in card.tools] == [
        {"order_id": "ord-1"},
        {"order_id": "ord-1", "amount": 49.9},
    ]
    assert card.tools[0].content.result == {"order_id": "ord-1", "total": 49.9}


def test_diff_passes_on_rerun(card_directories):
    baseline, rerun, _ = card_directories
    result = diff(baseline, rerun)
    assert result.verdict == "pass"
    assert result.differences == []


def test_diff_fails_on_changed_refund_amount(card_directories):
    baseline, _, changed = card_directories
    result = diff(baseline, changed)
    assert result.verdict == "fail"
    assert result.first.name == "issue_refund"
