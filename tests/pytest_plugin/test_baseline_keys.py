"""Which key a test's run is digested with, and when an update is refused."""

UPDATE = "--agent-diff-update"


def test_run_is_digested_as_its_baseline(project):
    project.write_tests("def test_public(agent_diff): shop.pay()")
    project.run_pytest(UPDATE)
    project.write_tests("def test_private(agent_diff): shop.pay()", "test_private.py")
    assert "1 passed, 0 failed, 1 written" in project.run_pytest(UPDATE, OTEL_AGENT_DIFF_KEY="secret")
    assert {test for test, card in project.read_cards().items() if "key_id" in card} == {"test_private"}
    original_files = project.read_baseline_files()
    for arguments in ([], [UPDATE]):
        output = project.run_pytest(*arguments)
        assert "1 passed, 1 failed, 0 written" in output
        assert "OTEL_AGENT_DIFF_KEY" in output
    assert project.read_baseline_files() == original_files


def test_update_refuses_failed_run_unless_expected(project):
    project.write_tests("""
        from opentelemetry import trace

        def run_failing_agent():
            attributes = {"gen_ai.operation.name": "invoke_agent"}
            span = trace.get_tracer("shop").start_as_current_span("agent", attributes=attributes)
            with pytest.raises(TimeoutError), span:
                shop.pay()
                raise TimeoutError

        def test_unexpected(agent_diff): run_failing_agent()

        @pytest.mark.agent_diff(expect_failure=True)
        def test_expected(): run_failing_agent()
    """)
    assert "expect_failure=True" in project.run_pytest(UPDATE)
    assert project.read_cards().keys() == {"test_expected"}
