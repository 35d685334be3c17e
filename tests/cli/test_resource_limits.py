"""The command line with a full disk, missing permissions, closed streams and limited memory."""

import gzip
import os
import re
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

EXAMPLES = Path(__file__).parents[2] / "examples"
BASE, DRIFT = EXAMPLES / "base.jsonl", EXAMPLES / "drift.jsonl"
PROGRAM = [sys.executable, "-m", "otel_agent_diff"]
ERROR_PATTERN = r"error: (?!otel-agent-diff crashed).+\nhint: .+\n"
MIB = 2**20
WRITING_COMMANDS = {
    "card": lambda output_directory: ["card", BASE, "--out", output_directory],
    "accept": lambda output_directory: ["accept", output_directory, DRIFT],
    "record": lambda output_directory: ["record", "--out", output_directory, "--", "echo", "it ran"],
    "serve": lambda output_directory: ["serve", "--out", output_directory, "--http", "127.0.0.1:0"],
}
PRINTING_COMMANDS = [
    *([BASE, DRIFT, "--format", report_format] for report_format in ("text", "json", "markdown", "junit", "html")),
    ["show", BASE],
    ["learn", BASE, BASE],
    ["--help"],
]

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits and /dev/full")
parametrize_writing_commands = pytest.mark.parametrize("command", WRITING_COMMANDS)
parametrize_printing_commands = pytest.mark.parametrize(
    "arguments", PRINTING_COMMANDS, ids=lambda arguments: " ".join(map(str, arguments))[-8:]
)


def run_command(arguments, limits=None, wrapper=(), **options):
    def set_limits():
        for kind, limit in (limits or {}).items():
            resource.setrlimit(kind, (limit, limit))

    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    return subprocess.run([*wrapper, *PROGRAM, *arguments], preexec_fn=set_limits, timeout=120, **options)


def assert_rejected(process, *expected_phrases):
    assert process.returncode == 2, process.stderr
    assert process.stdout or "" == "", process.stderr
    assert re.fullmatch(ERROR_PATTERN, process.stderr)
    assert [phrase for phrase in expected_phrases if phrase not in process.stderr] == []


@parametrize_writing_commands
def test_read_only_directory_is_rejected_before_any_work(tmp_path, command):
    is_root = os.geteuid() == 0
    if is_root and not shutil.which("setpriv"):
        pytest.skip("root requires setpriv to drop CAP_DAC_OVERRIDE")
    (output_directory := tmp_path / "locked").mkdir(0o500)
    process = run_command(
        WRITING_COMMANDS[command](output_directory),
        wrapper=["setpriv", "--bounding-set=-dac_override"] if is_root else [],
    )
    assert_rejected(process, "locked", "Permission denied")


@parametrize_writing_commands
def test_full_disk_preserves_cards_and_leaves_no_temporary_files(tmp_path, command):
    run_command(["accept", tmp_path, BASE], check=True)
    original_files = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert_rejected(run_command(WRITING_COMMANDS[command](tmp_path), {resource.RLIMIT_FSIZE: 0}), tmp_path.name)
    assert {path: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()} == original_files


@parametrize_printing_commands
def test_full_stdout_exits_2(arguments):
    with Path("/dev/full").open("w") as full:
        assert_rejected(run_command(arguments, stdout=full), "No space left")


@parametrize_printing_commands
def test_closed_pipe_preserves_exit_status(arguments):
    read_fd, write_fd = os.pipe()
    os.close(read_fd)
    process = run_command(arguments, stdout=write_fd)
    os.close(write_fd)
    assert process.returncode == int(DRIFT in arguments)
    assert process.stderr == ""


@pytest.mark.parametrize(
    ("arguments", "expected_status"), [([BASE, DRIFT], 1), ([BASE, BASE], 0), ([BASE, "missing"], 2)]
)
def test_closed_streams_preserve_exit_status(arguments, expected_status):
    assert run_command(arguments, wrapper=["sh", "-c", '"$@" <&- >&- 2>&-', "sh"]).returncode == expected_status


@parametrize_printing_commands
def test_every_report_prints_in_ascii_locale(arguments):
    process = run_command(arguments, text=False, env=os.environ | {"PYTHONIOENCODING": "ascii", "LC_ALL": "C"})
    assert process.returncode == int(DRIFT in arguments)
    assert process.stderr == b""
    assert process.stdout


def compress_repeated(prefix, block, mebibytes):
    """Return zstd frames that decompress to `prefix`, followed by `mebibytes` of repeated `block`."""
    return zstd.compress(prefix) + zstd.compress(block * (MIB // len(block))) * mebibytes


OVERSIZED_INPUTS = {
    "decompresses to more than 4,096 MiB": lambda: compress_repeated(b"", BASE.read_bytes(), 4_400),
    "a record of more than 1,024 MiB": lambda: compress_repeated(b'{"resourceSpans": "', b"x", 1_100),
    "record of more than 1,024 MiB": lambda: b"\n\xff\xff\xff\xff\x0f\x12\x00",
    "compressed more than 4 times": lambda: gzip.compress(
        gzip.compress(gzip.compress(gzip.compress(gzip.compress(b"{}"))))
    ),
    "nested too deeply": lambda: b"[" * 10 * MIB,
    "in a row": lambda: compress_repeated(BASE.read_bytes(), b" ", 100),
    "1,000,000 lines": lambda: compress_repeated(BASE.read_bytes(), b"working\n", 100),
}


@pytest.mark.parametrize("expected_error", OVERSIZED_INPUTS)
def test_oversized_input_is_rejected_within_memory_and_cpu_limits(tmp_path, expected_error):
    (path := tmp_path / "huge").write_bytes(OVERSIZED_INPUTS[expected_error]())
    assert_rejected(
        run_command([BASE, path], {resource.RLIMIT_AS: 2_048 * MIB, resource.RLIMIT_CPU: 60}), "huge", expected_error
    )


def test_input_is_rejected_when_memory_is_exhausted(tmp_path):
    (path := tmp_path / "large").write_bytes(compress_repeated(b'{"resourceSpans": "', b"x", 900))
    assert_rejected(run_command([BASE, path], {resource.RLIMIT_AS: 256 * MIB}), "does not fit in the memory")
