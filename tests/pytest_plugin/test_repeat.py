"""`--agent-diff-repeat` and `--agent-diff-from-repeats`, through real pytest runs."""

import json
from collections import Counter
from textwrap import dedent

import pytest

from tests.commands import invoke_cli

# Plain spans instead of a framework, whose import would take most of each subprocess's time.
AGENT = """
import itertools, json, os, pytest, unittest
from opentelemetry import trace

counter = itertools.count(1)

def call_tool(name, **arguments):
    attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name,
                  "gen_ai.tool.call.arguments": json.dumps(arguments), "gen_ai.tool.call.result": "ok"}
    trace.get_tracer("shop").start_span("execute_tool", attributes=attributes).end()

def run_agent():
    attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "shop"}
    with trace.get_tracer("shop").start_as_current_span("invoke_agent", attributes=attributes):
        for _ in range(1 + next(counter) % 2):
            call_tool("get_order", customer="Ada Lovelace")
        call_tool("issue_refund", amount=int(os.environ.get("AMOUNT", 49)))
"""


def write_tests(project, source):
    (project.root / "test_shop.py").write_text(AGENT + dedent(source))


def read_saved_runs(project):
    return sorted(path.read_bytes() for path in project.root.glob(".agent-repeats/*/*.json"))


def test_saved_runs_give_policy_and_baselines(project):
    write_tests(project, "def test_refund(agent_diff): run_agent()")
    project.run_pytest("--agent-diff-update")
    baselines = project.read_baseline_files()

    output = project.run_pytest("--agent-diff-repeat", "6")
    assert "Saved 6 runs of 1 test" in output
    assert "otel-agent-diff learn .agent-repeats" in output
    assert project.read_baseline_files() == baselines
    assert not any(b"Lovelace" in data for data in read_saved_runs(project))

    status, policy = invoke_cli("learn", project.root / ".agent-repeats")
    assert status == 0
    (project.root / "otel-agent-diff.toml").write_text(policy)
    assert "6 written" in project.run_pytest("--agent-diff-update", "--agent-diff-from-repeats", "-n", "2")
    assert sorted(project.read_baseline_files().values()) == read_saved_runs(project)
    assert "Baselines: 1 passed" in project.run_pytest()
    assert "Baselines: 0 passed, 1 failed" in project.run_pytest(AMOUNT="490")

    project.run_pytest("--agent-diff-update", AMOUNT="490")
    assert "newer than the saved runs" in project.run_pytest("--agent-diff-update", "--agent-diff-from-repeats")
    assert len(project.read_baseline_files()) == 1


def test_each_repeat_has_fresh_fixtures_under_xdist(project):
    write_tests(
        project,
        """
        @pytest.fixture(scope="session")
        def server():
            assert not os.environ.get("HAS_SERVER")
            os.environ["HAS_SERVER"] = "1"

        @pytest.fixture
        def orders(): return []

        @pytest.mark.parametrize("name", ["a", "A/B"])
        def test_parametrized(agent_diff, server, orders, tmp_path, name):
            assert not orders and not list(tmp_path.iterdir())
            orders.append(name)
            (tmp_path / "file").touch()
            run_agent()

        @pytest.mark.asyncio
        async def test_async(agent_diff): run_agent()

        @pytest.mark.agent_diff
        class TestCase(unittest.TestCase):
            def test_method(self):
                assert not hasattr(self, "is_used")
                self.is_used = True
                run_agent()

        @pytest.mark.skip
        def test_skipped(agent_diff): pass

        def test_without_agent(): open("marker", "x").close()
        """,
    )
    output = project.run_pytest(
        "--agent-diff-repeat=3", "--agent-diff-update", "-n", "2", OTEL_AGENT_DIFF_KEY="ab" * 32
    )

    assert "5 passed, 1 skipped" in output
    assert "Saved 12 runs of 4 tests" in output
    cards = list(map(json.loads, read_saved_runs(project)))
    assert list(Counter(card["case"] for card in cards).values()) == [3, 3, 3, 3]
    assert all(card["key_id"] for card in cards)
    assert sorted(project.read_baseline_files().values()) == read_saved_runs(project)


def test_failed_and_interrupted_repeats_are_left_out(project):
    write_tests(
        project,
        """
        numbers = itertools.count(1)

        def test_fails_once(agent_diff):
            run_agent()
            assert next(numbers) != 2

        def test_interrupted(agent_diff):
            run_agent()
            if next(numbers) == 5:
                raise KeyboardInterrupt
        """,
    )
    project.run_pytest("--agent-diff-repeat=3", "-k", "fails_once")  # The next run replaces these saved runs.
    output = project.run_pytest("--agent-diff-repeat=3", "--agent-diff-update")

    assert "This is repeat 2 of 3" in output
    assert "test_fails_once: 2 of 3 saved, 1 failed" in output
    assert "test_interrupted: 1 of 3 saved, 0 failed" in output
    assert len(read_saved_runs(project)) == 3
    assert not project.read_baseline_files()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--agent-diff-repeat=0"], "must be at least 1, but is 0"),
        (["--agent-diff-from-repeats"], "needs --agent-diff-update"),
        (["--agent-diff-from-repeats", "--agent-diff-update"], "holds no run of the selected tests"),
        (["--agent-diff-repeat=2"], "replay=True were not repeated"),
    ],
)
def test_unusable_combination_is_explained(project, arguments, message):
    write_tests(project, "@pytest.mark.agent_diff(replay=True)\ndef test_refund(): run_agent()")
    assert message in project.run_pytest(*arguments)
