"""Interpreter exit, fork, and `opentelemetry-instrument`, each in a real process."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from otel_agent_diff.sources.loader import load_cards
from otel_agent_diff.values.hashing import Hasher

SETUP_CODE = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from otel_agent_diff import FileCardExporter, RunCardProcessor
trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(RunCardProcessor(FileCardExporter("cards")))
"""
TOOL_CODE = """
import logging, multiprocessing, os, sys
from opentelemetry import trace
def start_tool_span(name):
    return trace.get_tracer("app").start_as_current_span(name, attributes={"gen_ai.operation.name": "execute_tool"})
def call_tool(name):
    with start_tool_span(name):
        logging.getLogger("shop").warning("working on %s", name)
"""
NO_EXPORTERS = {f"OTEL_{signal}_EXPORTER": "none" for signal in ("TRACES", "METRICS", "LOGS")}
INSTRUMENT_COMMAND = Path(sys.executable).with_name("opentelemetry-instrument")


def run_script(directory, script, launcher=(), **variables):
    (directory / "app.py").write_text(script)
    command = [*launcher, sys.executable, "app.py"]
    environment = os.environ | NO_EXPORTERS | variables
    return subprocess.run(
        command, cwd=directory, env=environment, capture_output=True, text=True, timeout=60, check=True
    )


def summarize_runs(directory):
    """Return the tool names of each run, and whether the run is unfinished."""
    cards = load_cards([directory / "cards"], "none", Hasher())
    return sorted(([step.name for step in card.tools], bool(card.unfinished)) for card in cards)


def test_cards_are_written_at_interpreter_exit(tmp_path):
    run_script(
        tmp_path,
        SETUP_CODE + TOOL_CODE + "call_tool('done'); open_span = start_tool_span('open'); open_span.__enter__()",
    )
    assert summarize_runs(tmp_path) == [(["done"], False), (["open"], True)]


@pytest.mark.parametrize(
    "fork_code",
    [
        "if os.fork(): os.wait()\nelse: call_tool('child'); sys.exit()",
        "child = multiprocessing.get_context('fork').Process(target=call_tool, args=['child'])\n"
        "child.start(); child.join()",
    ],
)
def test_each_process_writes_only_its_own_runs_after_fork(tmp_path, fork_code):
    run_script(tmp_path, SETUP_CODE + TOOL_CODE + f"call_tool('before')\n{fork_code}\ncall_tool('after')")
    assert summarize_runs(tmp_path) == [(["after"], False), (["before"], False), (["child"], False)]


@pytest.mark.skipif(not INSTRUMENT_COMMAND.exists(), reason="opentelemetry-distro is not installed")
class TestAutoInstrumentation:
    def test_directory_variable_enables_cards_and_preserves_logging_config(self, tmp_path):
        script = TOOL_CODE + "logging.basicConfig(format='custom: %(message)s'); call_tool('refund')"
        result = run_script(tmp_path, script, [INSTRUMENT_COMMAND], OTEL_AGENT_DIFF_DIR="cards")
        (card,) = load_cards([tmp_path / "cards"], "none", Hasher())
        assert card.tools[0].name == "refund"
        assert card.logs[0].template == "working on %s"
        assert "custom: working on refund" in result.stderr

    def test_processor_is_not_loaded_without_directory_variable(self, tmp_path):
        script = TOOL_CODE + "call_tool('refund'); print('otel_agent_diff.sdk.processor' in sys.modules)"
        assert run_script(tmp_path, script, [INSTRUMENT_COMMAND]).stdout == "False\n"
        assert [path.name for path in tmp_path.iterdir()] == ["app.py"]
