"""Run `record` on real programs."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from service.harness import CLI_COMMAND, read_card_directory
from worktree.trees import create_repository, needs_git

from otel_agent_diff import diff
from otel_agent_diff.ingest.completeness import CompletenessIssue

TEST_DIRECTORY = Path(__file__).parent
EXAMPLE_PATH = TEST_DIRECTORY.parents[1] / "examples" / "refund_agent.py"
AGENT_COMMAND = [sys.executable, TEST_DIRECTORY / "python_agent.py"]
PYDANTIC_AI_PROGRAM = f"""
import runpy, pydantic_ai
pydantic_ai.Agent.instrument_all()
runpy.run_path({str(EXAMPLE_PATH)!r})["make_agent"]().run_sync("Refund ord-1.")
"""


def run_record_command(directory, *arguments, output_directory="cards", **options):
    command = [*CLI_COMMAND, "record", "--out", output_directory, *arguments]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=60, **options)


def test_record_captures_auto_instrumented_python_agent(tmp_path):
    pytest.importorskip("pydantic_ai")
    pytest.importorskip("opentelemetry.distro")
    instrument = Path(sys.executable).with_name("opentelemetry-instrument")
    result = run_record_command(
        tmp_path, "--content", "tools", "--", instrument, sys.executable, "-c", PYDANTIC_AI_PROGRAM
    )
    assert result.returncode == 0
    assert "warning:" not in result.stderr
    (card,) = read_card_directory(tmp_path / "cards").values()
    assert [step.name for step in card.tools] == ["get_order", "issue_refund", "send_email"]
    assert card.tools[1].content.arguments == {"order_id": "ord-1", "amount": 49.9}
    assert card.unfinished == []


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
@pytest.mark.skipif(
    not (TEST_DIRECTORY / "node_agent/node_modules").exists(), reason="needs its packages: `make node-agent`"
)
def test_record_node_agent_passes_rerun_and_detects_change(tmp_path):
    for output_directory, total in (("before", "49.9"), ("again", "49.9"), ("after", "74.85")):
        result = run_record_command(
            tmp_path, "--", "node", TEST_DIRECTORY / "node_agent/agent.js", total, output_directory=output_directory
        )
        assert result.returncode == 0, result.stderr
        assert result.stdout == "Your refund is on its way.\n"
    assert diff(tmp_path / "before", tmp_path / "again").verdict == "pass"
    changed_diff = diff(tmp_path / "before", tmp_path / "after")
    assert changed_diff.verdict == "fail"
    assert changed_diff.first.name == "get_order"
    assert [step.name for step in changed_diff.consequences] == ["issue_refund"]


def test_record_worktree_is_independent_of_its_path(tmp_path):
    for name, protocol in (("one", "http/protobuf"), ("other", "grpc")):
        (tmp_path / name).mkdir()
        result = run_record_command(
            tmp_path / name, "--worktree", ".", "--capture-content", "--protocol", protocol, "--", *AGENT_COMMAND
        )
        assert result.returncode == 0
        assert "warning:" not in result.stderr
    (card,) = read_card_directory(tmp_path / "one/cards").values()
    assert [(file.path, file.change) for file in card.files] == [("receipt.txt", "add")]
    assert diff(tmp_path / "one/cards", tmp_path / "other/cards").verdict == "pass"


@needs_git
@pytest.mark.parametrize(("removed_glob", "files"), [("../tmp/*", ["a.txt", "receipt.txt"]), ("../tmp", None)])
def test_record_writes_cards_if_temporary_directory_is_cleared(tmp_path, removed_glob, files):
    tree, temporary_directory = create_repository(tmp_path / "tree"), tmp_path / "tmp"
    temporary_directory.mkdir()
    script = ["sh", "-c", f'"$@"; echo new > a.txt; rm -rf {removed_glob}', "sh", *AGENT_COMMAND]
    result = run_record_command(
        tree, "--worktree", ".", "--", *script, env=os.environ | {"TMPDIR": str(temporary_directory)}
    )
    (card,) = read_card_directory(tree / "cards").values()
    assert ([file.path for file in card.files] if card.files_recorded else None) == files
    assert result.returncode == 0
    assert ("are unknown" in result.stderr) == (files is None)


def test_record_suggests_capture_content_without_arguments(tmp_path):
    assert "add --capture-content" in run_record_command(tmp_path, "--", *AGENT_COMMAND).stderr
    assert diff(tmp_path / "cards", tmp_path / "cards").verdict == "incomplete"


def test_record_preserves_streams_and_status_and_isolates_environment(tmp_path):
    program = "import json, os, sys; print(json.dumps({**os.environ, 'stdin': input()})); sys.exit(5)"
    vendor_variables = {"OTEL_EXPORTER_OTLP_HEADERS": "key=secret", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "elsewhere"}
    environment = os.environ | vendor_variables | {"OTEL_SDK_DISABLED": "true"}
    result = run_record_command(tmp_path, "--", sys.executable, "-c", program, input="hello", env=environment)
    child_environment = json.loads(result.stdout)
    assert result.returncode == 5
    assert child_environment["stdin"] == "hello"
    assert child_environment["OTEL_SDK_DISABLED"] == "false"
    assert child_environment["OTEL_EXPORTER_OTLP_ENDPOINT"].startswith("http://127.0.0.1:")
    assert not child_environment.keys() & {*vendor_variables, "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"}
    assert "no span arrived" in result.stderr
    assert "opentelemetry-instrument" in result.stderr


@pytest.mark.parametrize(
    ("signal_number", "status", "unfinished"),
    [(signal.SIGTERM, 143, [CompletenessIssue.MISSING_ROOT.value]), (signal.SIGINT, 7, [])],
)
def test_record_forwards_signal_and_keeps_received_spans(tmp_path, signal_number, status, unfinished):
    with subprocess.Popen(
        [*CLI_COMMAND, "record", "--out", "cards", "--", *AGENT_COMMAND, "waits"],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A shell's background job ignores it.
    ) as process:
        assert process.stdout.readline() == b"waiting\n"
        process.send_signal(signal_number)
        assert process.wait(20) == status
    (card,) = read_card_directory(tmp_path / "cards").values()
    assert [step.name for step in card.tools] == ["write_file"]
    assert card.unfinished == unfinished


def test_record_marks_cards_incomplete_after_rejected_request(tmp_path):
    program = f"""
import os, requests, runpy
requests.post(os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] + "/v1/traces", "spans in a format of its own")
runpy.run_path({str(AGENT_COMMAND[1])!r})
"""
    assert (
        "could not be read"
        in run_record_command(tmp_path, "--capture-content", "--", sys.executable, "-c", program).stderr
    )
    assert diff(tmp_path / "cards", tmp_path / "cards").verdict == "incomplete"


def test_record_exits_2_if_command_is_missing(tmp_path):
    result = run_record_command(tmp_path, "--", "./nothing")
    assert result.returncode == 2
    assert "./nothing cannot be run" in result.stderr
