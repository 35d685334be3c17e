"""The `git diff` configuration in docs/guides/ci.md, run verbatim with git."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from trace_builder import START_SECONDS, build_trace, format_timestamp, make_call, make_uuid

from otel_agent_diff.card import serialization
from otel_agent_diff.card.serialization import seal_card

CI_GUIDE = (Path(__file__).parents[2] / "docs/guides/ci.md").read_text("utf-8")
TEXTCONV_SETUP, DRIVER_SETUP = re.findall(r"(?m)^git config .*", CI_GUIDE)


class Repository:
    def __init__(self, root):
        self.root = root
        self.card_path = root / "baselines/a refund.json"
        self.card_path.parent.mkdir()
        (root / ".gitattributes").write_text(re.search(r"```gitattributes\n(.*\n)", CI_GUIDE)[1])
        self.run_shell(
            f"git init -q && git config user.name t && git config user.email t@example.test && {TEXTCONV_SETUP}"
        )

    def run_shell(self, script):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        env = {"PATH": path, "HOME": str(self.root), "GIT_CONFIG_NOSYSTEM": "1", "PYTHONUTF8": "1"}
        env["PYTHONPATH"] = os.environ.get("PYTHONPATH", "")
        return subprocess.check_output(script, shell=True, cwd=self.root, env=env, encoding="utf-8", timeout=60)

    def write_card(self, seed, content="tools", amount=5, account=0):
        start, ticket = START_SECONDS + seed * 9999, make_uuid(f"ticket {seed}")
        refund = {
            "ticket": ticket,
            "at": format_timestamp(start),
            "to": make_uuid(account),
            "lines": [{"amount": amount}],
        }
        steps = make_call("create_ticket", {}, {"id": ticket}), make_call("refund", refund)
        card = build_trace(*steps, seed=seed, start=start, reply=f"Done {seed}.", tokens=seed).build_card(content)
        self.card_path.write_bytes(serialization.encode_card(seal_card(card)))

    def get_changed_lines(self):
        return re.findall(r"(?m)^[-+] .*", self.run_shell("git diff"))


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path)


@pytest.mark.parametrize("content", ["none", "tools"])
def test_textconv_ignores_rerun_but_shows_changed_id(repository, content):
    repository.write_card(1, content)
    repository.run_shell("git add .")
    repository.write_card(2, content)
    assert "@@" not in repository.run_shell("git diff")
    repository.write_card(2, content, account=1)
    assert [line.split()[:2] for line in repository.get_changed_lines()] == [["-", "to"], ["+", "to"]]


def test_textconv_shows_values_of_card_with_content(repository):
    repository.write_card(1)
    repository.run_shell("git add .")
    repository.write_card(2, amount=6)
    assert repository.get_changed_lines() == ["-    lines[0].amount = 5", "+    lines[0].amount = 6"]


def test_textconv_prints_non_card_file_unchanged(repository):
    repository.write_card(1)
    repository.run_shell("git add .")
    repository.card_path.write_text("<<<<<<< ours\n")
    assert "+<<<<<<< ours" in repository.run_shell("git diff")


def test_external_driver_prints_report_without_aborting_git(repository):
    repository.write_card(1)
    assert "+ refund" in repository.run_shell(
        f"{DRIVER_SETUP} && git add . && git commit -qm one && git show --ext-diff -- baselines"
    )
    repository.write_card(2, amount=6)
    assert re.match(r"(?s)baselines/a refund.json\nFAIL.*5 → 6", repository.run_shell("git diff"))
