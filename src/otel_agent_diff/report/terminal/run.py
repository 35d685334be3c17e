"""Write one run as a tree of text."""

from msgspec import UNSET

from otel_agent_diff.card.model import CardTurn, RunCard, Step
from otel_agent_diff.report import labels
from otel_agent_diff.report.probes import describe_probe
from otel_agent_diff.report.summary import group_by_parent
from otel_agent_diff.report.terminal.buffer import TextBuffer, TextSegment
from otel_agent_diff.report.text import pluralize, truncate_text, wrap_text

_MAX_INDENT_WIDTH = 30
_MIN_MESSAGE_WIDTH = 20
_MAX_MESSAGE_WIDTH = 4_000
_MAX_ERROR_RESULT_WIDTH = 300


def write_run_tree(buffer: TextBuffer, card: RunCard) -> None:
    """Write the turns and steps of `card`, nesting each sub-agent under the step that started it."""
    header: list[TextSegment] = [(f"run {card.run_id}", "bold"), *filter(None, [card.case, card.started])]
    buffer.add_items([*header, (format_outcome(card), "green" if card.outcome == "ok" else "red")])
    buffer.add_blank_line()
    _write_tree_nodes(buffer, card)
    buffer.add_blank_line()
    for file in card.files:
        buffer.add_line(("file ", "bold"), f"{file.change} {file.path}")
    for probe in card.probes:
        buffer.add_line(("probe ", "bold"), describe_probe(probe))
    for log in card.logs:
        text = " ".join(filter(None, [log.level, log.logger, log.text or log.template, log.error]))
        buffer.add_line(("log  ", "bold"), f"{text} ×{log.count:,}" if log.count > 1 else text)
    for reason in card.unfinished:
        buffer.add_paragraph("Unfinished", reason, "bold yellow")
    for note in card.notes:
        buffer.add_paragraph("Note", note)
    buffer.add_blank_line()
    totals = card.totals
    footer: list[TextSegment] = [pluralize(len(card.tools), "step"), pluralize(len(card.turns), "turn")]
    if totals.input_tokens is not None and totals.output_tokens is not None:
        footer.append(f"tokens {totals.input_tokens:,} in, {totals.output_tokens:,} out")
    if totals.cost is not None:
        footer.append(labels.mark_estimate(labels.format_cost(totals.cost), totals.is_cost_estimated))
    buffer.add_items([*footer, labels.format_duration(totals.duration_us / 1e6)])


def format_outcome(card: RunCard) -> str:
    return f"{card.outcome} ({card.error})" if card.error else card.outcome


def _write_tree_nodes(buffer: TextBuffer, card: RunCard) -> None:
    children = group_by_parent(card)
    # Agents may nest deeper than the recursion limit, so the traversal uses an explicit stack.
    stack = [(children[None][::-1], "")]
    while stack:
        pending, indent = stack[-1]
        if not pending:
            stack.pop()
            continue
        index, node = pending.pop()
        branch = (indent + ("├─ " if pending else "└─ "), "dim")
        child_indent = indent + ("│  " if pending else "   ")
        if isinstance(node, CardTurn):
            speaker = "user" if node.parent is None else "input"  # Another agent writes a sub-agent's message.
            _write_message(buffer, (f"{indent}├─ ", f"{indent}│  "), (speaker, "bold cyan"), node.user_message)
            buffer.add_line(branch, *_format_turn(index, node))
            error_message = node.error_message
        else:
            buffer.add_line(branch, *_format_step(index, node))
            error_message = _format_error_message(node)
            if index in children:
                stack.append((children[index][::-1], child_indent[-_MAX_INDENT_WIDTH:]))
        _write_message(buffer, (child_indent, child_indent), ("error", "red"), error_message)


def _write_message(buffer: TextBuffer, indents: tuple[str, str], label: tuple[str, str], message: str | None) -> None:
    """Write `message`, if any, wrapped after `label`. `indents` precede its first line and its other lines."""
    if not message:
        return
    (name, style), (indent, continuation_indent) = label, indents
    width = max(buffer.width - len(indent) - len(name) - 2, _MIN_MESSAGE_WIDTH)
    for line in wrap_text(truncate_text(message, _MAX_MESSAGE_WIDTH), width):
        buffer.add_line((indent, "dim"), (f"{name}  ", style), line, truncate=False)
        indent, name = continuation_indent, " " * len(name)


def _has_error_result(step: Step) -> bool:
    return step.ok is False and bool(step.content and step.content.result is not UNSET and not step.content.error)


def _format_error_message(step: Step) -> str | None:
    """Return the error message of `step`, or else its result if it failed: long arguments would displace that."""
    if step.content and _has_error_result(step):
        return truncate_text(labels.format_value(step.content.result), _MAX_ERROR_RESULT_WIDTH)
    return step.content.error if step.content else None


def _format_turn(index: int, turn: CardTurn) -> list[TextSegment]:
    title = " ".join(filter(None, [f"turn {index + 1:,}", turn.model]))
    length = f"  ({pluralize(turn.length, 'character')})" if turn.length else ""
    text = f"  {labels.format_value(turn.text)}" if turn.text else length
    return [(title, "dim"), (f"  failed ({turn.error})" if turn.error else "", "red"), text]


def _format_step(index: int, step: Step) -> list[TextSegment]:
    status, arguments = labels.format_step_status(step), labels.format_arguments(step)
    result = step.content.result if step.content and not _has_error_result(step) else UNSET
    return [
        (f"{index + 1} ", "dim"),
        (labels.format_step_name(step), "bold"),
        (f"  {status}" if status else "", "red"),
        f"  {arguments}" if arguments else "",
        ("" if result is UNSET else f" → {labels.format_value(result)}", "dim"),
    ]
