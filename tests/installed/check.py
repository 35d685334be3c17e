"""Install the package in a new environment of the running Python, and use it outside the checkout.

This follows docs/tutorial.md, and then tries the entry points that the tutorial does not.

python tests/installed/check.py [--lowest] [--git] [REQUIREMENT...]
"""

import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from tutorial import check_commands, read_tutorial_commands

PROJECT_ROOT = Path(__file__).resolve().parents[2]


def check_installation(directory, lowest, git, extra_requirements):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("OTEL_", "PYTHON"))}

    def run_command(command, *arguments, expected_status=0, **variables):
        variables["XDG_CONFIG_HOME"] = str(directory / "config")
        variables |= {"PATH": f"{directory}/clone/.venv/bin:{os.environ['PATH']}", "no_proxy": "127.0.0.1"}
        argv = [*command.split(), *arguments]
        process = subprocess.run(
            argv, cwd=directory, env=environment | variables, capture_output=True, text=True, timeout=900
        )
        assert process.returncode == expected_status, (
            f"{command} exited with status {process.returncode}, expected {expected_status}:\n"
            f"{process.stdout}{process.stderr}"
        )
        return process.stdout

    requirements = get_lowest_requirements() if lowest else ["pytest"]
    follow_tutorial(directory, environment, git, [*requirements, *extra_requirements])
    run_command("pip check")

    for name in ("base", "rerun", "drift"):
        shutil.copy(PROJECT_ROOT / "examples" / f"{name}.jsonl", directory)
    run_command("otel-agent-diff card base.jsonl --out cards")
    assert run_command("otel-agent-diff cards rerun.jsonl").startswith("PASS")
    assert "49.9 → 74.85" in run_command("otel-agent-diff base.jsonl drift.jsonl", expected_status=1, PYTHONUTF8="1")
    html = run_command("otel-agent-diff base.jsonl drift.jsonl --format html", expected_status=1)
    for expected_text in ("<style", "<script", "issue_refund"):
        assert expected_text in html, f"the HTML report does not contain {expected_text!r}"

    shutil.copy(Path(__file__).with_name("agent.py"), directory / "test_agent.py")
    run_command("pytest test_agent.py --agent-diff-update", AMOUNT="1")
    run_command("pytest test_agent.py", AMOUNT="1")
    assert "tool calls changed" in run_command("pytest test_agent.py", expected_status=1, AMOUNT="2")
    run_command("otel-agent-diff record --out recorded -- python test_agent.py", AMOUNT="1")
    assert "pay" in run_command("otel-agent-diff show recorded")
    print(f"The installed package works on {run_command('python --version').strip()}.")


def follow_tutorial(directory, environment, git, requirements):
    """Run the tutorial in a directory that has only its example, and install from a git URL or a wheel."""
    shutil.copytree(PROJECT_ROOT / "examples" / "tutorial", directory / "clone" / "examples" / "tutorial")
    if git:
        install = f"pip install --quiet {shlex.quote(f'git+{PROJECT_ROOT.as_uri()}')}"
    else:
        install = f"pip wheel --quiet --no-deps {shlex.quote(str(PROJECT_ROOT))} && pip install --quiet ./*.whl"
    installation, commands = read_tutorial_commands()
    replacements = {
        "python3 -m venv .venv": f"{shlex.quote(sys.executable)} -m venv .venv",
        "pip install --quiet .": f"{install} {shlex.join(requirements)}",
    }
    assert replacements.keys() <= dict(installation).keys(), "the tutorial's installation commands have changed"
    # pip may print notices and warnings.
    installation = [(replacements.get(command, command), "…") for command, _ in installation]
    # A new user has no digest key. This is set after the installation, because pip reads its configuration there too.
    installation.append((f"export XDG_CONFIG_HOME={shlex.quote(str(directory / 'config'))}", ""))
    check_commands(installation + commands, directory / "clone", environment)


def get_lowest_requirements():
    """Return each runtime dependency, and pytest, pinned to its lowest declared version."""
    pyproject = tomllib.loads((PROJECT_ROOT / "pyproject.toml").read_text("utf-8"))
    requirements = pyproject["project"]["dependencies"]
    requirements += [entry for entry in pyproject["dependency-groups"]["test"] if entry.startswith("pytest>=")]
    return [re.sub(r">=([^,;]+)[^;]*", r"==\1", requirement) for requirement in requirements]


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--lowest", action="store_true", help="install the lowest declared version of each dependency")
    parser.add_argument("--git", action="store_true", help="install from the checkout's git URL instead of a wheel")
    parser.add_argument("extra_requirements", nargs="*", help="other packages to install in the same environment")
    with tempfile.TemporaryDirectory() as temporary_directory:
        check_installation(Path(temporary_directory), **vars(parser.parse_args()))
