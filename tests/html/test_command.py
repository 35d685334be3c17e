"""`--format html` and `--open`, as a user runs them."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
BASELINE_PATH, CANDIDATE_PATH = EXAMPLES / "base.jsonl", EXAMPLES / "drift.jsonl"
COMMANDS = pytest.mark.parametrize(
    ("command", "status"), [((BASELINE_PATH, CANDIDATE_PATH), 1), (("show", CANDIDATE_PATH), 0)]
)


def run_cli(*arguments, **environment):
    command = [sys.executable, "-m", "otel_agent_diff", *arguments]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=60)


@COMMANDS
def test_html_format_is_deterministic_ascii_and_keeps_exit_status(command, status):
    first, second = (run_cli(*command, "--format", "html", PYTHONHASHSEED=seed) for seed in "12")
    assert first.returncode == status
    assert first.stderr == ""
    assert first.stdout.startswith("<!doctype html>")
    assert first.stdout.isascii()
    assert first.stdout == second.stdout


def test_page_is_equal_with_cold_warm_damaged_and_unusable_template_cache(tmp_path):
    def render_page():
        process = run_cli(BASELINE_PATH, CANDIDATE_PATH, "--format", "html", TMPDIR=str(tmp_path))
        assert process.stderr == ""
        return process.stdout

    expected = render_page()
    (cache_directory,) = tmp_path.iterdir()
    inodes = {path: path.stat().st_ino for path in cache_directory.iterdir()}
    assert render_page() == expected
    assert inodes and inodes == {path: path.stat().st_ino for path in cache_directory.iterdir()}
    for index, path in enumerate(inodes):
        assert b"74.85" not in path.read_bytes()
        path.write_bytes(path.read_bytes()[: 20 + 40 * index])
    assert render_page() == expected
    cache_directory.rename(tmp_path / "other")
    cache_directory.symlink_to(tmp_path / "other")
    assert render_page() == expected


@COMMANDS
def test_open_passes_private_file_to_browser(command, status, tmp_path):
    process = run_cli(*command, "--open", BROWSER="echo %s", TMPDIR=str(tmp_path))
    (path,) = tmp_path.glob("*.html")
    assert process.returncode == status
    assert process.stdout == f"{path.as_uri()}\n"
    assert process.stderr == f"opened {path}\n"
    assert "74.85" in path.read_text()
    assert path.stat().st_mode & 0o077 == 0


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a browser")
def test_open_prints_path_without_browser(tmp_path):
    process = run_cli(BASELINE_PATH, CANDIDATE_PATH, "--open", BROWSER="", PATH="", TMPDIR=str(tmp_path))
    assert process.returncode == 1
    assert process.stderr == f"no browser was found; the page is {next(tmp_path.glob('*.html'))}\n"


@pytest.mark.parametrize(
    "command", [(BASELINE_PATH, CANDIDATE_PATH, "--format", "json"), ("show", BASELINE_PATH, "--stable")]
)
def test_open_is_rejected_with_non_html_format(command):
    process = run_cli(*command, "--open", BROWSER="echo %s")
    assert process.returncode == 2
    assert process.stdout == ""
    assert "hint: omit" in process.stderr


@pytest.mark.parametrize(
    "command",
    [(BASELINE_PATH, CANDIDATE_PATH), (BASELINE_PATH, CANDIDATE_PATH, "--format", "markdown"), ("show", BASELINE_PATH)],
)
def test_other_formats_do_not_import_jinja(command):
    imported = run_cli(*command, PYTHONPROFILEIMPORTTIME="1").stderr
    assert "msgspec" in imported
    assert "jinja2" not in imported
