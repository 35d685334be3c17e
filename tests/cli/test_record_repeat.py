"""`record --repeat`, with a real command that exports OTLP."""

import subprocess
import sys

import pytest

from tests.commands import invoke_cli

# The argument has one letter for each repeat: o succeeds, e ends with an error span, x exits 3, i interrupts `record`.
AGENT = """
import json, os, pathlib, signal, sys, time, urllib.request

with open("count", "a") as file:
    index = file.tell()
    file.write(".")
action, trace_id, now = sys.argv[1][index], os.urandom(16).hex(), time.time_ns()

def build_span(number, operation, attributes, **fields):
    attributes |= {"gen_ai.operation.name": operation}
    return {"traceId": trace_id, "spanId": f"{number:016x}", "name": operation, **fields,
            "startTimeUnixNano": now + number * 10, "endTimeUnixNano": now + (1000 if number == 1 else number * 10 + 5),
            "attributes": [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]}

calls = [("get_order", {"customer": "Ada Lovelace"})] * (1 + index % 2) + [("issue_refund", {"amount": 49})]
spans = [build_span(1, "invoke_agent", {"test.case.name": "refund"}, status={"code": 2 if action == "e" else 0})] + [
    build_span(number, "execute_tool", {"gen_ai.tool.name": name, "gen_ai.tool.call.arguments": json.dumps(arguments),
                                        "gen_ai.tool.call.result": "ok"}, parentSpanId=f"{1:016x}")
    for number, (name, arguments) in enumerate(calls, 2)
]
body = json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}).encode()
url = os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] + "/v1/traces"
urllib.request.urlopen(urllib.request.Request(url, body, {"Content-Type": "application/json"}))
pathlib.Path("work/receipt").write_text("paid")
if action == "i":
    os.kill(os.getppid(), signal.SIGTERM)
    time.sleep(30)
sys.exit(3 if action == "x" else 0)
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "work").mkdir()


def run_record(actions, *options, source=AGENT):
    command = [sys.executable, "-m", "otel_agent_diff", "record", "--out", "runs", "--repeat", str(len(actions))]
    command += [*options, "--", sys.executable, "-c", source, actions]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def test_repeats_exit_2_if_no_recording_is_saved(tmp_path):
    process = run_record("oo", "--recording", "run.jsonl")

    assert process.returncode == 2
    assert process.stderr.count("run.jsonl was not written") == 2
    assert len(list(tmp_path.glob("runs/*.json"))) == 2


def test_passing_repeats_give_policy_and_baselines(tmp_path):
    process = run_record("oxoeoo", "--worktree", "work", "--reset", "rm -f work/receipt")

    assert process.returncode == 3
    assert "saved 4 runs of 1 case in runs" in process.stderr
    assert "did not finish: 2, 4; 2 runs left out" in process.stderr
    assert "otel-agent-diff learn runs" in process.stderr
    cards = [path.read_text() for path in tmp_path.glob("runs/*.json")]
    assert len(cards) == 4
    assert all("key_id" in card and "Lovelace" not in card and '"receipt"' in card for card in cards)
    status, policy = invoke_cli("learn", "runs")
    assert status == 0
    (tmp_path / "otel-agent-diff.toml").write_text(policy)
    assert invoke_cli("accept", "baselines", "runs")[0] == 0
    assert invoke_cli("baselines", "runs")[0] == 0


def test_interrupt_keeps_completed_repeats(tmp_path):
    process = run_record("oio")

    assert process.returncode == 143
    assert "1 of 3 repeats completed" in process.stderr
    assert len(list(tmp_path.glob("runs/*.json"))) == 1
    assert (tmp_path / "count").read_text() == ".."


def test_uninstrumented_command_runs_once():
    process = run_record("ooo", source="print('ran')")

    assert (process.returncode, process.stdout) == (2, "ran\n")
    assert "no span arrived" in process.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--repeat", "0"], "0 is not in the range"),
        (["--repeat", "2", "--worktree", "work"], "add --reset"),
        (["--repeat", "2", "--reset", "exit 7"], "exited with status 7"),
        (["--reset", "true"], "--repeat is not set"),
    ],
)
def test_invalid_options_do_not_run_command(tmp_path, options, message):
    status, output = invoke_cli("record", "--out", "runs", *options, "--", "touch", "marker")

    assert status == 2
    assert message in output
    assert not (tmp_path / "marker").exists()
