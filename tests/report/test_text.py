"""Display width, truncation and wrapping."""

import subprocess
import sys
from pathlib import Path

import pytest

from otel_agent_diff.report.text import get_display_width, truncate_text, wrap_text

EXAMPLES = Path(__file__).parents[2] / "examples"
FAMILY_EMOJI = "👨\u200d👩\u200d👧\u200d👦"
ACCENTED_E = "e\u0301"


@pytest.mark.parametrize(("text", "expected"), [("a → b", 5), ("値値", 4), (ACCENTED_E, 1), (FAMILY_EMOJI, 2)])
def test_display_width_counts_columns(text, expected):
    assert get_display_width(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [("abcd", "abcd"), ("abcde", "abc…"), ("値値値", "値…"), (ACCENTED_E * 9, ACCENTED_E * 3 + "…"), ("\x1b", r"\x1b")],
)
def test_truncate_text_fits_width_without_splitting_characters(text, expected):
    assert truncate_text(text, width=4) == expected


def test_wrap_text_measures_wide_characters():
    assert wrap_text("値" * 5, width=5) == ["値値", "値値", "値"]


def test_report_of_ascii_traces_does_not_import_wcwidth():
    paths = EXAMPLES / "base.jsonl", EXAMPLES / "drift.jsonl"
    command = [sys.executable, "-X", "importtime", "-m", "otel_agent_diff", *paths]
    process = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert "49.9 → 74.85" in process.stdout
    assert "wcwidth" not in process.stderr or sys.version_info < (3, 15)  # Older versions import eagerly.
