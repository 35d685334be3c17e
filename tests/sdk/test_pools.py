"""Process pools, which terminate their workers or let them exit without exit handlers."""

import textwrap

import pytest
from sdk.test_processes import SETUP_CODE, TOOL_CODE, run_script, summarize_runs

START_METHODS = ["fork", "forkserver", "spawn"]
POOL_CODE = """
import json, signal, time
from concurrent.futures import ProcessPoolExecutor
def request_tool(name):
    reply = [{"role": "assistant", "parts": [{"type": "tool_call", "id": name, "name": name, "arguments": {}}]}]
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.output.messages": json.dumps(reply)}
    trace.get_tracer("app").start_span("chat", attributes=attributes).end()
def get_sigterm_handler(name):
    call_tool(name)
    return signal.getsignal(signal.SIGTERM)
def hang_in_tool(name):
    with start_tool_span(name):
        open("started", "w").close()
        sum(range(10**12))  # Holds the GIL, and runs no signal handler.
"""


def run_pool_script(directory, method, body, setup=SETUP_CODE):
    main = f"context = multiprocessing.get_context({method!r})\n{textwrap.dedent(body)}"
    return run_script(
        directory, f"{setup}{TOOL_CODE}{POOL_CODE}if __name__ == '__main__':\n{textwrap.indent(main, ' ')}"
    )


@pytest.mark.parametrize("method", START_METHODS)
@pytest.mark.parametrize("pool", ["context.Pool(3)", "ProcessPoolExecutor(3, context)"])
def test_pool_loses_no_card(tmp_path, method, pool):
    result = run_pool_script(tmp_path, method, f"with {pool} as pool: list(pool.map(call_tool, ['refund'] * 30))")
    assert summarize_runs(tmp_path) == [(["refund"], False)] * 30
    assert "otel-agent-diff" not in result.stderr


@pytest.mark.parametrize("method", START_METHODS)
def test_processor_created_by_initializer_loses_no_card(tmp_path, method):
    setup = f"def set_up():{textwrap.indent(SETUP_CODE, ' ')}"
    body = "with context.Pool(2, set_up, maxtasksperchild=2) as pool: pool.map(call_tool, ['refund'] * 5, 1)"
    run_pool_script(tmp_path, method, body, setup)
    assert summarize_runs(tmp_path) == [(["refund"], False)] * 5


def test_span_during_import_of_spawned_worker_loses_no_card(tmp_path):
    setup = SETUP_CODE + "trace.get_tracer('app').start_span('import').end()"
    run_pool_script(tmp_path, "spawn", "with context.Pool(1) as pool: pool.apply(call_tool, ['refund'])", setup)
    assert summarize_runs(tmp_path) == [(["refund"], False)]


def test_run_with_unanswered_call_is_exported_when_its_task_returns(tmp_path):
    run_pool_script(tmp_path, "fork", "with context.Pool(1) as pool: pool.map(request_tool, 'ab')")
    assert [names for names, _ in summarize_runs(tmp_path)] == [["a"], ["b"]]


def test_tasks_under_inherited_span_are_separate_finished_runs(tmp_path):
    body = """
        with trace.get_tracer("app").start_as_current_span("batch"), context.Pool(1) as pool:
            pool.map(call_tool, "abc", 1)
    """
    run_pool_script(tmp_path, "fork", body)
    assert summarize_runs(tmp_path) == [([name], False) for name in "abc"]


def test_signal_handler_is_unchanged(tmp_path):
    body = "with context.Pool(1) as pool: assert pool.apply(get_sigterm_handler, 'a') == signal.SIG_DFL"
    run_pool_script(tmp_path, "fork", body)


def test_worker_terminated_during_run_is_reported(tmp_path):
    body = """
        with context.Pool(1) as pool:
            pool.apply(call_tool, ["done"])
            pool.apply_async(hang_in_tool, ["open"])
            while not os.path.exists("started"): time.sleep(0.01)
    """
    assert "was terminated with unexported spans" in run_pool_script(tmp_path, "fork", body).stderr
    assert summarize_runs(tmp_path) == [(["done"], False)]


def test_stalled_exporter_delays_one_task_and_is_reported(tmp_path):
    body = """
        import otel_agent_diff.sdk.processor as module
        module.EXPORT_STALL_TIMEOUT_SECONDS = 0.5
        FileCardExporter.export = lambda self, card: time.sleep(600)
        with context.Pool(1) as pool: pool.map(call_tool, ["refund"] * 200, 1)
    """
    stderr = run_pool_script(tmp_path, "fork", body).stderr
    assert stderr.count("The exporter is stalled") == stderr.count("was terminated with unexported spans") == 1
