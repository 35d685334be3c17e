"""The command line, run as a subprocess."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from trace_builder import UNRECORDED, build_trace, make_call

from otel_agent_diff import __version__
from otel_agent_diff.cli import COMMANDS

ROOT = Path(__file__).parents[2]
PROGRAM = [sys.executable, "-m", "otel_agent_diff"]
BASE, DRIFT, RERUN = (f"examples/{name}.jsonl" for name in ("base", "drift", "rerun"))


def run_command(*arguments, env=None, program=PROGRAM, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"} | options
    inherited = {name: os.environ[name] for name in ("PATH", "PYTHONPATH", "XDG_CONFIG_HOME") if name in os.environ}
    environment = inherited | {"PYTHONUTF8": "1"} | (env or {})
    return subprocess.run([*program, *map(str, arguments)], cwd=ROOT, env=environment, timeout=60, **options)


@pytest.fixture(scope="module")
def plain_diff_modules():
    """The names of the modules that a diff of two runs imports."""
    script = (
        "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr));"
        "from otel_agent_diff.cli import main; main()"
    )
    modules = set(run_command(BASE, DRIFT, program=[sys.executable, "-c", script]).stderr.split())
    assert {"msgspec", "otel_agent_diff.report.terminal.diff"} <= modules
    return modules


def test_exit_status_matches_verdict(tmp_path):
    no_arguments = build_trace(make_call("pay", UNRECORDED)).write_otlp(tmp_path / "no-arguments.json")
    for arguments, expected_status, expected_verdict in (
        ((BASE, RERUN), 0, "PASS"),
        ((BASE, DRIFT), 1, "FAIL"),
        ((os.devnull, BASE), 1, "FAIL"),
        ((no_arguments, no_arguments), 3, "INCOMPLETE"),
        ((no_arguments, no_arguments, "--allow-missing", "arguments"), 0, "PASS"),
    ):
        process = run_command(*arguments, "-q")
        assert process.returncode == expected_status, arguments
        assert process.stdout.split()[0] == expected_verdict
        assert process.stdout.count("\n") == 1


def test_json_report_has_documented_keys_and_is_deterministic():
    outputs = [run_command(BASE, DRIFT, "--format", "json", env={"PYTHONHASHSEED": seed}).stdout for seed in "12"]
    assert outputs[0] == outputs[1]
    report = json.loads(outputs[0])
    assert report["verdict"] == "fail"
    assert report["aligner"] == "key"
    expected = {"kind": "tool", "name": "get_order", "a": 1, "b": 1, "classes": ["result"], "paths": ["total"]}
    assert report["first"].items() >= expected.items()
    assert "issue_refund" in [step["name"] for step in report["consequences"]]
    assert not report.keys() & {"rows", "baseline", "candidate"}


@pytest.mark.parametrize(
    "arguments",
    [
        [BASE],
        [BASE, "missing\x1b[2J.json"],
        [BASE, BASE, "--nonsense"],
        [BASE, BASE, "--fail-on", "mood"],
        ["-", "-"],
        ["card", BASE, "--out", "README.md"],
        ["show", "README.md"],
    ],
)
def test_invalid_usage_exits_2_with_error_and_hint(arguments):
    process = run_command(*arguments)
    assert process.returncode == 2
    assert process.stdout == ""
    assert re.fullmatch(r"error: [ -~]+\nhint: [ -~]+\n", process.stderr)


def test_crash_exits_2_without_traceback():
    broken_install = "import sys; sys.modules['msgspec'] = None; from otel_agent_diff.cli import main; main()"
    process = run_command(BASE, BASE, program=[sys.executable, "-c", broken_install])
    assert process.returncode == 2
    assert re.fullmatch(r"error: otel-agent-diff crashed: .+\nhint: .+\n", process.stderr)


@pytest.mark.parametrize("inputs", [(BASE, DRIFT), (BASE, RERUN), (BASE, "missing.json"), (os.devnull, BASE)])
def test_diff_without_options_equals_parsed_defaults(inputs):
    plain, parsed = run_command(*inputs), run_command("--", *inputs)
    assert (plain.returncode, plain.stdout, plain.stderr) == (parsed.returncode, parsed.stdout, parsed.stderr)


def test_version_prints_package_version():
    assert run_command("--version").stdout == f"otel-agent-diff {__version__}\n"


def test_help_lists_every_command_with_untruncated_summary():
    rows = run_command("--help").stdout.partition("\nCommands:\n")[2].partition("\n\n")[0].splitlines()
    assert [row.split()[0] for row in rows] == list(COMMANDS)
    assert [row for row in rows if row.endswith("...")] == []


def test_no_arguments_exits_2():
    assert run_command().returncode == 2


@pytest.mark.parametrize("arguments", [["--", "card", BASE], ["diff", BASE]])
def test_first_argument_is_path_unless_it_selects_command(arguments):
    assert re.match(rf"error: .*\b{arguments[-2]}\b", run_command(*arguments).stderr)


def test_card_omits_content_and_compares_with_stdin(tmp_path):
    card_path = Path(run_command("card", BASE, "--out", tmp_path).stdout.strip())
    assert "c-1042" not in card_path.read_text("utf-8")
    assert run_command(tmp_path, "-", input=(ROOT / RERUN).read_text("utf-8")).returncode == 0


@pytest.mark.parametrize("arguments", [[BASE, DRIFT, "--all"], [BASE, DRIFT, "--format", "json"], ["show", DRIFT]])
def test_content_none_omits_values(arguments):
    value_pattern = r"74\.85|c-1042"
    assert re.search(value_pattern, run_command(*arguments).stdout)
    output = run_command(*arguments, "--content", "none").stdout
    assert "get_order" in output
    assert not re.search(value_pattern, output)


def test_sigint_exits_130_without_output(tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    process = subprocess.Popen(
        [*PROGRAM, "show", fifo],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    with fifo.open("wb"):  # Blocks until the command opens the FIFO.
        process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=30)[1] == b""
    assert process.returncode == 130


def test_text_report_uses_ascii_when_stdout_is_not_utf8():
    process = run_command(BASE, DRIFT, env={"PYTHONIOENCODING": "ascii"})
    assert process.returncode == 1
    assert "49.9 -> 74.85" in process.stdout


@pytest.mark.parametrize(
    ("flags", "env", "is_colored"),
    [
        ([], {}, False),
        ([], {"GIT_PAGER_IN_USE": "true"}, True),
        ([], {"GIT_PAGER_IN_USE": "true", "NO_COLOR": "1"}, False),
        (["--color", "always"], {"NO_COLOR": "1"}, True),
    ],
)
def test_color_follows_flag_and_environment(flags, env, is_colored):
    assert ("\x1b[" in run_command(BASE, DRIFT, *flags, env=env).stdout) == is_colored


@pytest.mark.parametrize(("flags", "is_paged"), [([], True), (["--no-pager"], False)])
def test_long_output_is_paged_on_terminal(tmp_path, flags, is_paged):
    pager_output = tmp_path / "pager-output"
    controller_fd, terminal_fd = pty.openpty()
    env = {"PAGER": f"tee {pager_output}", "LINES": "5"}
    process = run_command(BASE, DRIFT, *flags, stdin=terminal_fd, stdout=terminal_fd, env=env)
    os.close(controller_fd)
    os.close(terminal_fd)
    assert process.returncode == 1
    assert pager_output.exists() == is_paged


def test_plain_diff_imports_no_heavy_library(plain_diff_modules):
    libraries = {"rich", "wcwidth", "opentelemetry", "google.protobuf", "jinja2", "xml", "rapidfuzz", "wcmatch"}
    assert not plain_diff_modules & (libraries | {"click", "difflib", "multiprocessing", "tempfile"})


def test_plain_diff_imports_no_other_command(plain_diff_modules):
    assert not plain_diff_modules & {f"otel_agent_diff.cli.{name}" for name in COMMANDS}


def test_plain_diff_imports_no_other_report(plain_diff_modules):
    unused_modules = ["report.json", "report.markdown", "report.junit", "report.html", "report.terminal.run"]
    unused_modules += ["suite.cases", "report.terminal.suite"]
    assert not plain_diff_modules & {f"otel_agent_diff.{name}" for name in unused_modules}


@pytest.mark.parametrize(("report_format", "expected"), [("markdown", "49.9 → 74.85"), ("junit", "<failure ")])
def test_ci_report_is_utf8_in_any_locale(report_format, expected):
    process = run_command(BASE, DRIFT, "--format", report_format, env={"PYTHONIOENCODING": "cp1252"})
    assert process.returncode == 1
    assert expected in process.stdout
