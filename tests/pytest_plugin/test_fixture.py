"""The plugin's outcomes, baseline files and output, in pytest subprocesses."""

import shutil
from pathlib import Path
from textwrap import dedent

import pytest

UPDATE, ADD = "--agent-diff-update", "--agent-diff-add"
ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("worker_count", ["0", "2"])
def test_baseline_is_created_checked_added_and_replaced(project, worker_count):
    project.write_tests("""
        @pytest.mark.parametrize("name", ["a/b", "A/B"])
        def test_pay(agent_diff, name): shop.pay()
    """)

    def run_pytest(*arguments, **variables):
        return project.run_pytest("-n", worker_count, *arguments, **variables)

    output = run_pytest()
    assert "has no baseline" in output
    assert UPDATE in output
    assert "\n2 failed in" in output
    assert not project.read_baseline_files()
    assert "0 passed, 0 failed, 2 written, 0 unused" in run_pytest(UPDATE)
    original_files = project.read_baseline_files()
    assert len({name.lower() for name in original_files}) == 2
    assert "2 passed, 0 failed, 0 written" in run_pytest(UPDATE)
    output = run_pytest("--color=yes", AMOUNT="2")
    assert "\x1b[1;31mFAIL\x1b[0m" in output
    assert "First divergence" in output
    assert "ERROR" not in output
    assert project.read_baseline_files() == original_files
    assert "2 written" in run_pytest(ADD, AMOUNT="2")
    assert project.read_baseline_files().items() > original_files.items()
    (project.root / "__cards__/test_shop/test_gone.json").write_text("{}")
    assert "1 passed, 0 failed, 0 written, 1 unused" in run_pytest(
        "-k", "test_pay", "--deselect", "test_shop.py::test_pay[A/B]"
    )
    assert "2 written" in run_pytest(UPDATE, AMOUNT="3")
    assert project.read_baseline_files().keys() == {*original_files, "test_gone.json"}


def test_update_writes_only_complete_runs_of_passing_tests(project):
    project.use_pydantic_agent()
    project.write_tests("""
        import threading, unittest
        from pydantic_ai import InstrumentationSettings
        pytestmark = pytest.mark.agent_diff

        @pytest.fixture
        def failing_teardown():
            yield
            raise RuntimeError

        def test_good(): shop.pay()
        def test_fails(): shop.pay(); assert False
        def test_teardown(failing_teardown): shop.pay()
        def test_skips(): shop.pay(); pytest.skip()
        @pytest.mark.xfail
        def test_xfail(): shop.pay()
        def test_uninstrumented(): shop.pay(instrument=False)
        def test_no_content(): shop.pay(instrument=InstrumentationSettings(include_content=False))
        @pytest.mark.agent_diff(contents="all")
        def test_typo(): shop.pay()

        class TestUnittest(unittest.TestCase):
            def test_good(self): shop.pay()
            def test_fails(self): shop.pay(); self.fail()
            def test_subtest_fails(self):
                shop.pay()
                with self.subTest(): self.fail()

        def test_unfinished(request):
            tool_started, release = threading.Event(), threading.Event()
            thread = threading.Thread(target=shop.pay, args=("pay", lambda: (tool_started.set(), release.wait(60))))
            request.addfinalizer(lambda: (release.set(), thread.join()))
            thread.start()
            tool_started.wait(60)
    """)
    output = project.run_pytest(UPDATE)
    assert project.read_cards().keys() == {"test_good", "TestUnittest::test_good"}
    for reason in ("no agent run: it started no span", "include_content=True", "still going on", "not take 'contents'"):
        assert reason in output


def test_incomplete_run_fails_and_skipped_test_keeps_baseline(project):
    project.write_tests("""
        def test_pay(agent_diff): shop.pay(include_content="LATER" not in os.environ)
        @pytest.mark.skipif("LATER" in os.environ, reason="")
        def test_skipped(agent_diff): shop.pay()
        def test_damaged(agent_diff): shop.pay()
        def test_late(request): shop.pay(); request.getfixturevalue("agent_diff")
    """)
    project.write_tests("def test_old(agent_diff): shop.pay()", "test_gone.py")
    assert "requested too late" in project.run_pytest(UPDATE)
    (project.root / "test_gone.py").unlink()
    damaged_path = project.root / "__cards__/test_shop/test_damaged.json"
    damaged_path.write_text(damaged_path.read_text().replace('"pay"', '"steal"'))
    output = project.run_pytest("--color=no", LATER="1")
    assert "INCOMPLETE" in output
    assert "broken seal" in output
    assert "\x1b" not in output
    assert "0 passed, 2 failed, 0 written, 1 unused" in output
    assert "unused   __cards__/test_gone/test_old.json" in output
    assert "0 failed, 1 written, 1 unused" in project.run_pytest(UPDATE, "test_shop.py::test_damaged")
    damaged_path.write_text("")
    assert "is empty" in project.run_pytest("test_shop.py::test_damaged")
    assert "0 failed, 1 written" in project.run_pytest(UPDATE, "test_shop.py::test_damaged")
    assert len(project.read_baseline_files()) == 4
    assert all(project.read_baseline_files().values())


def test_marker_overrides_ini_settings(project):
    project.write_ini("agent_diff_content = tools", "agent_diff_watch = tmp_path")
    (project.root / "otel-agent-diff.toml").write_text('[tools.pay]\nignore_fields = ["amount"]')
    (project.root / "strict.toml").write_text("")
    project.write_tests("""
        def test_lenient(agent_diff): shop.pay()
        @pytest.mark.agent_diff(policy="strict.toml", content="none", watch=None)
        def test_strict(): shop.pay()
        def test_files(agent_diff, tmp_path):
            shop.pay(on_tool_call=lambda: (tmp_path / "receipt").write_text(os.environ.get("AMOUNT", "")))
    """)
    project.run_pytest(UPDATE)
    cards = project.read_cards()
    assert cards["test_lenient"]["content"] == "tools"
    assert cards["test_strict"]["content"] == "none"
    assert "files_recorded" not in cards["test_strict"]
    assert cards["test_files"]["files"][0]["path"] == "receipt"
    output = project.run_pytest(AMOUNT="2")
    assert "1 passed, 2 failed" in output
    assert "files changed" in output
    assert "FAILED test_shop.py::test_strict" in output


def test_unused_plugin_imports_only_entry_point_and_config(project):
    (project.root / "test_plain.py").write_text(
        dedent("""
        import sys
        def test_plain():
            modules = {name for name in sys.modules if name.startswith(("otel_agent_diff", "opentelemetry", "msgspec"))}
            suffixes = ("", ".errors", ".pytest_plugin", ".pytest_plugin.config", ".pytest_plugin.plugin")
            assert modules == {"otel_agent_diff" + suffix for suffix in suffixes}
        """)
    )
    output = project.run_pytest()
    assert "1 passed" in output
    assert "Baselines" not in output


def test_example_passes_and_fails_as_documented(project):
    shutil.copytree(ROOT / "examples", project.root / "examples")
    assert "1 passed, 0 failed, 0 written, 0 unused" in project.run_pytest("examples/test_refund.py")
    output = project.run_pytest("examples/test_refund.py", WITH_TAX="1")
    documented_output = (ROOT / "docs/guides/pytest.md").read_text("utf-8").split("```text\n")[1].split("```")[0]
    assert all(line in output for line in documented_output.splitlines() if line != "…")
