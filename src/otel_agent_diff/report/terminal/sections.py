"""Detail levels and report sections that the text reports of a `Diff` and a `Suite` share."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import msgspec

from otel_agent_diff.compare.model import Diff, GateSuggestion
from otel_agent_diff.report.labels import format_policy_location
from otel_agent_diff.report.terminal.buffer import TextBuffer
from otel_agent_diff.report.text import escape_control_characters, get_display_width, pluralize, truncate_text

if TYPE_CHECKING:
    from otel_agent_diff.suite.model import Suite

VERDICT_STYLES = {"pass": "green", "fail": "red", "incomplete": "yellow", "missing": "red", "new": "cyan"}
SCREEN_HEIGHT = 23  # A 24-line terminal, minus the prompt.

_UNLIMITED = sys.maxsize
_MAX_MESSAGE_WIDTH = 240


class DetailLevel(msgspec.Struct, frozen=True, kw_only=True):
    """The maximum number of each item that a text report shows. Omitted items are counted."""

    fields: int = _UNLIMITED  # Per difference.
    diff_lines: int = _UNLIMITED  # Per field. With 0, both values share one line.
    later_causes: int = _UNLIMITED
    messages: int = _UNLIMITED  # Per kind: gaps, configuration changes, findings, signals and notes.
    steps: int = _UNLIMITED  # Differing steps in the step list. With 0, the list is omitted.
    non_steps: int = _UNLIMITED  # Files, logs and turns in the step list.

    @property
    def is_full(self) -> bool:
        return self is FULL_DETAIL


FULL_DETAIL = DetailLevel()
# From most to least detailed. A report uses the first level that fits the screen.
DETAIL_LEVELS = (
    DetailLevel(fields=4, diff_lines=4, later_causes=2, messages=3, steps=5, non_steps=3),
    DetailLevel(fields=3, diff_lines=4, later_causes=1, messages=2, steps=3, non_steps=2),
    DetailLevel(fields=2, diff_lines=2, later_causes=1, messages=2, steps=2, non_steps=1),
    DetailLevel(fields=3, diff_lines=2, later_causes=1, messages=2, steps=0, non_steps=0),
    DetailLevel(fields=1, diff_lines=2, later_causes=1, messages=1, steps=0, non_steps=0),
    DetailLevel(fields=1, diff_lines=0, later_causes=0, messages=1, steps=0, non_steps=0),
    DetailLevel(fields=1, diff_lines=0, later_causes=0, messages=0, steps=0, non_steps=0),
)


def write_header(buffer: TextBuffer, verdict: str, reasons: str, details: Sequence[str]) -> None:
    """Write `verdict` and `reasons`, with `details` on the same line if they fit and below it otherwise."""
    verdict_segment = verdict.upper(), f"bold {VERDICT_STYLES[verdict]}"
    joined_details = escape_control_characters(" · ".join(details))
    if details and get_display_width(f"{verdict}  {reasons}    {joined_details}") <= buffer.width:
        buffer.add_line(verdict_segment, (f"  {reasons}    ", "bold"), (joined_details, "dim"))
    else:
        buffer.add_line(verdict_segment, (f"  {reasons}", "bold"), truncate=False)
        buffer.add_items([(detail, "dim") for detail in details])


def format_input_names(baseline: str, candidate: str, width: int) -> str:
    """Join two paths with an arrow. Long paths lose their common directories, then their leading characters."""
    while len(baseline + candidate) > width // 2 and "/" in baseline.rstrip("/") and "/" in candidate.rstrip("/"):
        baseline_directory, baseline_tail = baseline.split("/", 1)
        candidate_directory, candidate_tail = candidate.split("/", 1)
        if baseline_directory != candidate_directory:
            break
        baseline, candidate = baseline_tail, candidate_tail
    limit = (width - len(" → ")) // 2
    is_long = len(baseline + candidate) > 2 * limit
    return " → ".join(
        "…" + name[1 - limit :] if is_long and len(name) > limit else name for name in (baseline, candidate)
    )


def write_messages(buffer: TextBuffer, label: str, messages: Sequence[str], limit: int = _UNLIMITED) -> None:
    """Write at most `limit` of `messages`. If there is a limit, long messages are truncated too."""
    for message in messages[:limit]:
        buffer.add_paragraph(label, message if limit == _UNLIMITED else truncate_text(message, _MAX_MESSAGE_WIDTH))
    write_omitted_count(buffer, len(messages) - limit if limit else 0)


def write_omitted_count(buffer: TextBuffer, count: int, noun: str = "") -> None:
    """Write a line that counts omitted items, if `count` is positive."""
    if count > 0:
        text = pluralize(count, noun) if noun else f"{count:,} more"
        buffer.add_paragraph("", f"… and {text} (--all lists them)")


def write_suggestions(buffer: TextBuffer, result: Diff | Suite, limit: int, passing_runs: str) -> None:
    """Write at most `limit` suggestions of `result`. `passing_runs` names the runs that the `effects` gate passes."""
    if not (suggestions := result.suggestions):
        return
    count_suffix = f" ({limit} of {len(suggestions)})" if len(suggestions) > limit else ""
    buffer.add_paragraph("If this is noise", f"add to {format_policy_location(result)}{count_suffix}:")
    for suggestion in suggestions[:limit]:
        comment = f"  # {passing_runs} would pass under it" if suggestion is GateSuggestion.EFFECTS else ""
        # Wrapping or truncating the line would make it invalid TOML.
        buffer.add_line((f"    {suggestion}", "cyan"), (comment, "dim"), truncate=False)
