"""Escape text for HTML, and mark where it was truncated."""

from markupsafe import escape

from otel_agent_diff.report.text import escape_control_characters, pluralize


def shorten_text(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


def render_truncation(omitted_length: int) -> str:
    return render_marker(f"{pluralize(omitted_length, 'more character')} cut") if omitted_length > 0 else ""


def render_marker(label: str) -> str:
    return f'<span class="truncation">{label}</span>'


def escape_text(text: str) -> str:
    """Escape HTML and control characters, except for newlines and tabs."""
    lines = ("\t".join(map(escape_control_characters, line.split("\t"))) for line in text.split("\n"))
    return str(escape("\n".join(lines)))
