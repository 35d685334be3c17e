"""`[[rules]]` under the plugin, in a pytest subprocess."""


def test_violating_run_fails_and_is_not_saved(project):
    (project.root / "otel-agent-diff.toml").write_text(
        'rules = [{tool = "wire", where = {amount = "1*"}, max_calls = 0}, '
        '{tool = "pay", where = {amount = "9*"}, max_calls = 0}]'
    )
    project.write_tests("""
        def test_good(agent_diff): shop.pay()
        def test_bad(agent_diff): shop.pay("wire")
    """)
    output = project.run_pytest("--agent-diff-update", AMOUNT="17351")
    assert "1 failed, 1 passed" in output
    assert "step 1, wire: called once" in output
    assert project.read_tool_names() == {"test_good": ["pay"]}
    assert project.read_cards()["test_good"]["content"] == "none"
