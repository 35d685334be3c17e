"""Run the examples in the documentation, and check its options and links."""

import re
import shlex
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
from installed.tutorial import TUTORIAL_PATH

import otel_agent_diff
from otel_agent_diff.cli import COMMANDS
from otel_agent_diff.policy import file as policy_file

ROOT = Path(__file__).parents[1]
MANUAL_PAGES = sorted((ROOT / "docs").rglob("*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), *MANUAL_PAGES]
REFERENCE_PAGE_BY_COMMAND = {
    "fetch": "backends",
    "mcp": "replay",
    "replay": "replay",
    "serve": "collector",
    "stats": "stats",
}
# The names that snippets assume. None of them creates a span, so no exporter sends anything.
SNIPPET_PRELUDE = """
from unittest.mock import Mock
import pytest
from opentelemetry.sdk.trace import TracerProvider
provider, agent, Agent = TracerProvider(), Mock(), Mock()
"""


def get_page_id(page):
    return page.relative_to(ROOT).as_posix()


def find_code_blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```$", page.read_text("utf-8"))


def get_option_names(command_name):
    parameters = import_module(f"otel_agent_diff.cli.{command_name}").command.params
    return {option for parameter in parameters for option in parameter.opts if option.startswith("-")}


def parametrize_pages(language, excluded_page=None):
    return pytest.mark.parametrize(
        "page",
        [page for page in PAGES if page != excluded_page and find_code_blocks(page, language)],
        ids=get_page_id,
    )


@pytest.fixture
def run_process(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    return lambda *command: subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8", timeout=120)


@parametrize_pages("console", excluded_page=TUTORIAL_PATH)
def test_console_block_matches_command_output(page, run_process):
    for block in find_code_blocks(page, "console"):
        for line, expected_output in re.findall(r"(?ms)^\$ otel-agent-diff (.*?)\n(.*?)(?=^\$ |\Z)", block):
            process = run_process(sys.executable, "-m", "otel_agent_diff", *shlex.split(line, comments=True))
            assert process.stdout + process.stderr == expected_output


@parametrize_pages("python")
def test_python_blocks_print_commented_output(page, run_process):
    code = "\n".join(find_code_blocks(page, "python"))
    process = run_process(sys.executable, "-c", SNIPPET_PRELUDE + code)
    assert process.returncode == 0, process.stderr
    assert process.stdout.splitlines() == re.findall(r"(?m)^print\(.*  # (.*)$", code)


@parametrize_pages("toml")
def test_toml_block_is_valid_policy(page, tmp_path):
    for block in find_code_blocks(page, "toml"):
        (tmp_path / "policy.toml").write_text(block)
        assert policy_file.load_policy(str(tmp_path / "policy.toml"))


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_documented_options_exist(page):
    for line in re.findall(r"(?m)(?:^|\$ |`)otel-agent-diff ([^`#|>\n]*)", page.read_text("utf-8")):
        words = line.partition(" -- ")[0].split()
        name = words[0] if words and words[0] in COMMANDS else "diff"
        options = {word.partition("=")[0] for word in words if word.startswith("--")}
        assert options <= {*get_option_names(name), "--help"}, line


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("name", sorted({"diff", *COMMANDS}))
def test_every_option_is_documented(name):
    pages = {"cli", REFERENCE_PAGE_BY_COMMAND.get(name, "cli")}
    reference = "".join((ROOT / f"docs/reference/{page}.md").read_text("utf-8") for page in pages)
    assert get_option_names(name) <= set(re.findall(r"--?\w[\w-]*", reference))


def test_every_public_name_is_documented():
    reference = (ROOT / "docs/reference/api.md").read_text("utf-8")
    assert set(otel_agent_diff.__all__) <= set(re.findall(r"`@?(\w+)", reference))


def test_pages_named_in_source_exist():
    sources = "".join(path.read_text("utf-8") for path in (ROOT / "src").rglob("*.py"))
    assert [path for path in re.findall(r"\bdocs/[\w/.-]+\.md", sources) if not (ROOT / path).exists()] == []


def test_readme_links_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [page for page in MANUAL_PAGES if get_page_id(page) not in readme] == []
