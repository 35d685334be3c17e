"""Format the message of a failed test."""

from otel_agent_diff.errors import InputError
from otel_agent_diff.report.terminal.buffer import TextBuffer
from otel_agent_diff.report.text import escape_control_characters


def format_error(error: InputError) -> str:
    return f"{escape_control_characters(error.problem)}\nhint: {escape_control_characters(error.hint)}"


def format_failure(heading: str, report: TextBuffer, use_color: bool) -> str:
    """Return `report` below `heading`. pytest also uses the first line in its short summary, so it has no color."""
    return f"{escape_control_characters(heading)}\n\n{report.render_colored() if use_color else report.render_plain()}"
