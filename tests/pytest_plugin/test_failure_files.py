"""The cards and pages of failed tests, `--agent-diff-show-values`, and the summary of an update."""

import json
import re

UPDATE, SHOW_VALUES = "--agent-diff-update", "--agent-diff-show-values"
AMOUNT = "987654321987"


def read_failure_files(directory):
    return {path.name: path.read_text("utf-8") for path in directory.glob("*.failure.*")}


def test_failure_saves_files_with_values_only_on_request(project):
    directory = project.root / "agent-diff-failures"
    for name in ("test_shop.py", "test_other.py"):
        project.write_tests("def test_pay(agent_diff): shop.pay()", name)
    assert "test_pay.json\n  + 1 step: pay\n" in project.run_pytest(UPDATE)
    assert not directory.exists()

    output = project.run_pytest("-n", "2", "--show-capture=no", AMOUNT=AMOUNT)
    files = read_failure_files(directory)
    assert len(files) == 4
    assert set(re.findall(r"(?m)^(?:Page|Card) +agent-diff-failures/(.*)", output)) == files.keys()
    assert "2 failed tests in agent-diff-failures" in output
    assert f"rerun with {SHOW_VALUES}" in output
    assert all("amount" in text and AMOUNT not in text for text in [output, *files.values()])
    assert (directory / ".gitignore").read_text() == "*\n"

    output = project.run_pytest("test_shop.py", SHOW_VALUES, AMOUNT=AMOUNT)
    files = read_failure_files(directory)
    assert len(files) == 2
    assert "the baseline has only digests" in output
    assert all(AMOUNT in text for text in [output, *files.values()])

    output = project.run_pytest("test_shop.py", UPDATE, SHOW_VALUES, AMOUNT=AMOUNT)
    assert re.search(rf"test_pay.json\n  ~ step 1, pay: different arguments\n +amount .* → {AMOUNT}\n", output)
    assert AMOUNT not in (project.root / "__cards__/test_shop/test_pay.json").read_text()
    assert not read_failure_files(directory)


def test_any_failure_with_a_run_is_saved_in_configured_directory(project):
    project.write_ini("agent_diff_failure_directory = reports")
    directory = project.root / "reports"
    directory.mkdir()
    (directory / "coverage.html").write_text("")
    project.write_tests("""
        pytestmark = pytest.mark.agent_diff
        def test_assertion(): shop.pay(); assert False
        @pytest.mark.agent_diff(content="tools")
        def test_no_baseline(): shop.pay()
        def test_no_run(): assert False
        @pytest.mark.xfail
        def test_xfail(): shop.pay()
    """)
    assert "3 failed, 1 xfailed" in project.run_pytest()
    cards = [json.loads(path.read_text()) for path in directory.glob("*.json")]
    assert {card["case"]: card["content"] for card in cards} == {
        "test_shop.py::test_assertion": "none",
        "test_shop.py::test_no_baseline": "tools",
    }
    assert [path.name for path in directory.iterdir() if ".failure." not in path.name] == ["coverage.html"]


def test_first_failed_repeat_is_saved(project):
    project.write_tests("""
        tools = iter(["first", "second", "third", "fourth"])
        def test_pay(agent_diff): shop.pay(tool := next(tools)); assert tool in ("first", "fourth")
    """)
    project.run_pytest("--agent-diff-repeat", "4")
    (path,) = project.root.glob("agent-diff-failures/*.json")
    assert [step["name"] for step in json.loads(path.read_text())["tools"]] == ["second"]


def test_unwritable_directory_keeps_failure_report(project):
    (project.root / "agent-diff-failures").write_text("")
    project.write_tests("def test_pay(agent_diff): shop.pay()")
    output = project.run_pytest()
    assert "has no baseline" in output
    assert "cannot save the card and the page" in output
    assert "\n1 failed in" in output
