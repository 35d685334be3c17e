"""Render a `Diff` or a `Suite` as GitHub Flavored Markdown, for a pull-request comment or a job summary.

Text from a trace appears only in code spans and code blocks, where it cannot become markup, a link or a mention.
"""

import re
from itertools import accumulate

from otel_agent_diff.compare.model import Diff, Verdict
from otel_agent_diff.report import suite_labels
from otel_agent_diff.report.labels import format_reasons, list_diff_details
from otel_agent_diff.report.options import ReportOptions
from otel_agent_diff.report.terminal.buffer import TextBuffer
from otel_agent_diff.report.terminal.content import render_configuration_changes
from otel_agent_diff.report.terminal.diff import write_diff_body
from otel_agent_diff.report.terminal.sections import write_suggestions
from otel_agent_diff.report.text import format_name_list, pluralize, truncate_text
from otel_agent_diff.report.violations import render_rule_checks
from otel_agent_diff.suite.model import CaseGroup, Suite

MAX_REPORT_BYTES = 50_000  # GitHub limits a comment to 65,536 characters; the rest is for its author.

_VERDICT_ICONS = {"pass": "✅", "fail": "❌", "incomplete": "⚠️"}
_MAX_DIFF_LINES = 40
_MAX_CAUSES_PER_VERDICT = 15
_MAX_TABLE_BYTES_PER_VERDICT = 6_000
_MAX_EXAMPLES = 5
_MAX_EXAMPLE_BYTES = 6_000
_MAX_NOTES = 5
_MAX_NOTE_WIDTH = 500
_TRUNCATION_NOTICE = "The rest is left out for length; the text report has it all."


def render_markdown(result: Diff | Suite, options: ReportOptions) -> str:
    """Render `result` in at most `MAX_REPORT_BYTES`."""
    if isinstance(result, Diff):
        reasons, details = format_reasons(result), list_diff_details(result)
    else:
        reasons, details = suite_labels.format_suite_reasons(result), suite_labels.list_suite_details(result)
    blocks = [render_heading(result.verdict, reasons)]
    if not options.brief:
        blocks.append(" · ".join([" → ".join(map(render_code_span, options.input_names)), *details]))
        if isinstance(result, Diff):
            blocks.append(_render_diff(result, options, MAX_REPORT_BYTES // 2))
        else:
            blocks += _render_suite_blocks(result, options)
    kept = take_within_limit(blocks, MAX_REPORT_BYTES - len(_TRUNCATION_NOTICE) - 2)
    return "\n\n".join([*kept, _TRUNCATION_NOTICE] if len(kept) < len(blocks) else kept) + "\n"


def render_text_as_markdown(verdict: Verdict, summary: str, buffer: TextBuffer) -> str:
    """Render the text report in `buffer` under a heading. `summary` must hold no text from a trace."""
    return f"{render_heading(verdict, summary)}\n\n{render_code_block(buffer, MAX_REPORT_BYTES // 2)}\n"


def render_heading(verdict: Verdict, summary: str) -> str:
    return f"### {_VERDICT_ICONS[verdict]} {verdict.upper()}: {summary}"


def _render_diff(diff: Diff, options: ReportOptions, max_bytes: int) -> str:
    buffer = TextBuffer()
    write_diff_body(buffer, diff, options, _MAX_DIFF_LINES)
    return render_code_block(buffer, max_bytes)


def _render_suite_blocks(suite: Suite, options: ReportOptions) -> list[str]:
    """Render the blocks in order of importance, because the last ones may be dropped."""
    blocks = [_render_cause_table(suite.problems, options.show_all)] if suite.problems else []
    if checks := [check for group in suite.problems for check in group.cases[0].checks[:1]]:
        blocks.append(render_code_block(render_rule_checks(checks[:_MAX_EXAMPLES]), _MAX_EXAMPLE_BYTES))
    if changes := suite_labels.list_suite_edited_settings(suite):
        blocks.append(render_code_block(render_configuration_changes(changes, options.show_all), _MAX_EXAMPLE_BYTES))
    totals = [
        [total.label, escape_amount(total.baseline), escape_amount(total.candidate)]
        for total in suite_labels.list_totals(suite)
    ]
    signals = [[signal.name, suite_labels.format_signal_count(signal)] for signal in suite.signals]
    blocks.append(render_table(["Total", "Before", "After"], "<>>", totals))
    blocks.append(render_table(["Signal", "Cases"], "<>", signals))
    for label, names in (
        ("Treated as reads", suite_labels.list_read_only_tools(suite)),
        *suite_labels.list_suite_tolerances(suite),
        ("Flaky", suite_labels.list_flaky_cases(suite)),
    ):
        if names:
            blocks.append(f"{label}: {render_code_span(format_name_list(names, _MAX_NOTE_WIDTH), _MAX_NOTE_WIDTH)}")
    blocks += [f"{phrase}." for phrase in suite_labels.list_suite_ignored_counts(suite)]
    blocks += [f"Note: {render_code_span(note, _MAX_NOTE_WIDTH)}" for note in suite.notes[:_MAX_NOTES]]
    if suite.suggestions:
        buffer = TextBuffer()
        passing_runs = suite_labels.format_effects_pass_count(suite)
        write_suggestions(buffer, suite, len(suite.suggestions), passing_runs)
        blocks.append(render_code_block(buffer, _MAX_EXAMPLE_BYTES))
    run_options = suite_labels.RunOptionFormatter(suite)
    examples = [(group.cases[0], diff) for group in suite.problems if (diff := group.cases[0].shown)]
    for number, (case, diff) in enumerate(examples[: None if options.show_all else _MAX_EXAMPLES], 1):
        paragraphs = [
            f"<details{' open' if number == 1 else ''}><summary>An example of cause {number}</summary>",
            f"{render_code_span(suite_labels.format_case_name(case))}: {format_reasons(diff)}. "
            f"To open it, add {render_code_span(run_options.format_options(case, diff), width=1000)}",
            _render_diff(diff, options, _MAX_EXAMPLE_BYTES),
            "</details>",
        ]
        blocks.append("\n\n".join(paragraphs))
        if sum(map(len, blocks)) > MAX_REPORT_BYTES:
            break
    return blocks


def _render_cause_table(groups: list[CaseGroup], show_all: bool) -> str:
    """Render one row per group. The first column is the number of the group's example, if it has one."""
    example_indexes = (index for index, group in enumerate(groups) if group.cases[0].shown)
    example_numbers = {index: str(number) for number, index in enumerate(example_indexes, 1)}
    rows: list[list[str]] = []
    for verdict in dict.fromkeys(group.verdict for group in groups):
        indexed_groups = [(index, group) for index, group in enumerate(groups) if group.verdict == verdict]
        verdict_rows = [
            [
                example_numbers.get(index, ""),
                verdict,
                f"{len(group.cases):,}",
                render_code_span(group.cause),
                render_code_span(format_name_list([case.name for case in group.cases], width=80)),
            ]
            for index, group in indexed_groups[: None if show_all else _MAX_CAUSES_PER_VERDICT]
        ]
        row_count = len(take_within_limit([" | ".join(row) for row in verdict_rows], _MAX_TABLE_BYTES_PER_VERDICT))
        rows += verdict_rows[:row_count]
        if omitted := indexed_groups[row_count:]:
            case_count = sum(len(group.cases) for _, group in omitted)
            rows.append(["", verdict, f"{case_count:,}", f"… {pluralize(len(omitted), 'more cause')}", ""])
    return render_table(["", "Verdict", "Cases", "Cause", "Where"], "><><<", rows)


def render_table(headers: list[str], alignments: str, rows: list[list[str]]) -> str:
    """Render a table. `alignments` has "<" or ">" for each column, as in a format specification."""
    delimiters = ["--:" if alignment == ">" else ":--" for alignment in alignments]
    lines = (" | ".join(cell.replace("|", r"\|") for cell in row) for row in [headers, delimiters, *rows])
    return "\n".join(f"| {line} |" for line in lines)


def escape_amount(amount: str) -> str:
    # GitHub renders the text between two dollar signs as a formula.
    return render_code_span(amount) if "$" in amount else amount


def render_code_span(text: str, width: int = 160) -> str:
    # Parsers do not recognize a delimiter of more than about 20 backticks, and would read the text as markup.
    text = re.sub("`{20,}", "`…", truncate_text(text, width))
    delimiter = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{delimiter} {text} {delimiter}"


def render_code_block(buffer: TextBuffer, max_bytes: int) -> str:
    # An indented block has no fence that a line of its content could close.
    lines = [f"    {line}".rstrip() for line in buffer.render_plain().splitlines()]
    kept = take_within_limit(lines, max_bytes)
    omitted_count = len(lines) - len(kept)
    return "\n".join([*kept, f"    … {pluralize(omitted_count, 'more line')}"] if omitted_count else kept)


def take_within_limit(parts: list[str], max_bytes: int) -> list[str]:
    """Return the longest prefix of `parts` that fits in `max_bytes`, allowing two bytes per separator."""
    end_offsets = accumulate(len(part.encode()) + 2 for part in parts)
    return [part for part, end_offset in zip(parts, end_offsets, strict=True) if end_offset <= max_bytes]
