"""Format violations of `[[rules]]`, which lead every report, and write them as text."""

from otel_agent_diff.compare.model import RuleCheck, RuleViolation
from otel_agent_diff.report.labels import format_value
from otel_agent_diff.report.terminal.buffer import TextBuffer
from otel_agent_diff.report.terminal.sections import DETAIL_LEVELS, DetailLevel, write_omitted_count
from otel_agent_diff.report.text import truncate_text

_MAX_VALUE_WIDTH = 120


def format_offending_step(violation: RuleViolation) -> str:
    """Describe the step that violates the rule, as in `step 3, read_file(path=".env"): called once`."""
    if violation.b is None:
        return violation.message
    arguments = ", ".join(
        (f"{path}=" if path else "") + truncate_text(format_value(value), _MAX_VALUE_WIDTH)
        for path, value in violation.arguments.items()
    )
    call = f"{violation.name}({arguments})" if arguments else violation.name
    agent = f" in {violation.agent}" if violation.agent else ""
    return f"step {violation.b + 1:,}, {call}{agent}: {violation.message}"


def format_run_name(check: RuleCheck) -> str:
    return f"run {check.run_id}" + (f" of {check.case}" if check.case else "")


def write_violations(buffer: TextBuffer, violations: list[RuleViolation], detail: DetailLevel) -> None:
    limit = max(detail.messages, 1)
    for violation in violations[:limit]:
        for label, text in (
            (f"Rule {violation.rule}", violation.requirement),
            ("  violated", format_offending_step(violation)),
        ):
            buffer.add_paragraph(label, text if detail.is_full else truncate_text(text, 2 * buffer.width), "bold red")
    write_omitted_count(buffer, len(violations) - limit, "more violation")


def render_rule_checks(checks: list[RuleCheck]) -> TextBuffer:
    buffer = TextBuffer()
    for check in checks:
        buffer.add_blank_line()
        write_rule_check(buffer, check, DETAIL_LEVELS[0])
    return buffer


def write_rule_check(buffer: TextBuffer, check: RuleCheck, detail: DetailLevel) -> None:
    """Write the violations of `check`, or else its gaps, and the name of its run."""
    write_violations(buffer, check.violations, detail)
    if detail.is_full or not check.violations:
        limit = max(detail.messages, 1)
        for gap in sorted(check.gaps, key=lambda gap: gap.allowed)[:limit]:
            buffer.add_paragraph("Not checked", gap.message, "dim" if gap.allowed else "bold yellow")
            buffer.add_paragraph("  to fix", gap.remedy, "dim")
        write_omitted_count(buffer, len(check.gaps) - limit)
    buffer.add_paragraph("  in", format_run_name(check), "dim")
