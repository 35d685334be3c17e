"""Render changed values as HTML, with changed words highlighted and every truncation marked."""

from collections.abc import Iterable

from markupsafe import Markup
from msgspec import UNSET

from otel_agent_diff.compare.model import FieldChange, WordRun
from otel_agent_diff.compare.word_diff import CONTEXT_LENGTH, diff_words
from otel_agent_diff.report.html.markup import escape_text, render_marker, render_truncation
from otel_agent_diff.report.html.values import MAX_INLINE_LENGTH, render_value
from otel_agent_diff.report.labels import format_value
from otel_agent_diff.report.text import pluralize

_TAGS = {"removed": "del", "added": "ins"}
_WINDOW_FACTOR = 5  # The compared length, as a multiple of the displayed length.
_MAX_UNABRIDGED_LENGTH = 800  # In a longer text, the middle of each long unchanged segment is skipped.


def render_change(change: FieldChange, max_length: int) -> tuple[Markup | None, Markup | None]:
    """Render the baseline and candidate values of `change`. A side that has no value gives None."""
    values = [value for value in (change.a, change.b) if value is not UNSET]
    is_text = all(isinstance(value, str) for value in values)
    is_prose = is_text and any(len(value) > MAX_INLINE_LENGTH or "\n" in value for value in values)
    to_text = format_value if change.part in ("arguments", "result", "answer", "row", "order") and not is_prose else str
    baseline, candidate = (
        None if value is UNSET else value if isinstance(value, dict | list) else to_text(value)
        for value in (change.a, change.b)
    )
    if not (is_text and isinstance(baseline, str) and isinstance(candidate, str)):
        return (
            None if baseline is None else render_value(baseline, max_length),
            None if candidate is None else render_value(candidate, max_length),
        )
    segments = list(diff_words(baseline, candidate, window_length=_WINDOW_FACTOR * max_length))
    return (
        _render_segments(((text, is_changed) for text, _, is_changed in segments), len(baseline), max_length, "del"),
        _render_segments(((text, is_changed) for _, text, is_changed in segments), len(candidate), max_length, "ins"),
    )


def render_word_runs(runs: list[WordRun], max_length: int) -> Markup:
    """Render at most `max_length` characters of an edited text, with its removed and added words in one line."""
    html, remaining_length = "", max_length
    for run in runs:
        if run.kind == "truncated" or remaining_length <= 0:
            return Markup(html + render_marker("the rest is not shown"))
        if run.kind == "skipped":
            html += render_marker("unchanged")
            continue
        text = run.text[: min(remaining_length, max_length // 2)]
        html += escape_text(text) if run.kind == "same" else _highlight_text(text, _TAGS[run.kind])
        html += render_truncation(len(run.text) - len(text))
        remaining_length -= len(text)
    return Markup(html)


def _render_segments(segments: Iterable[tuple[str, bool]], total_length: int, max_length: int, tag: str) -> Markup:
    """Render one side's `(text, is_changed)` segments, enclosing the changed ones in `tag`."""
    html, length_budget, remaining_length = "", max_length, total_length
    is_abridged = total_length > min(max_length, _MAX_UNABRIDGED_LENGTH)
    for text, is_changed in segments:
        if is_abridged and not is_changed and len(text) > 3 * CONTEXT_LENGTH:
            head, tail = text[:CONTEXT_LENGTH].rsplit(" ", 1)[0], text[-CONTEXT_LENGTH:].split(" ", 1)[-1]
            marker = render_marker(f"{pluralize(len(text) - len(head) - len(tail), 'character')} the same")
            html += escape_text(head) + marker + escape_text(tail)
            length_budget, remaining_length = length_budget - 2 * CONTEXT_LENGTH, remaining_length - len(text)
        elif prefix := text[:length_budget]:
            html += _highlight_text(prefix, tag) if is_changed else escape_text(prefix)
            length_budget, remaining_length = length_budget - len(prefix), remaining_length - len(prefix)
        if length_budget <= 0:
            break
    return Markup(html + render_truncation(remaining_length))


def _highlight_text(text: str, tag: str) -> str:
    """Enclose `text` in `tag`. Surrounding spaces stay outside unless `text` has nothing else."""
    leading_spaces, words, trailing_spaces = text.partition(text.strip(" ") or text)
    return f"{leading_spaces}<{tag}>{escape_text(words)}</{tag}>{trailing_spaces}"
