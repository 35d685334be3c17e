"""Write the aligned steps as `=`, `~`, `-` and `+` lines. Collapsed steps are counted."""

from collections import Counter
from itertools import groupby

from otel_agent_diff.compare.model import AlignmentRow, Diff, Difference
from otel_agent_diff.report import labels
from otel_agent_diff.report.summary import StatusLabeler, get_change_type, is_step_difference
from otel_agent_diff.report.terminal.buffer import TextBuffer
from otel_agent_diff.report.terminal.sections import DetailLevel
from otel_agent_diff.report.text import escape_control_characters, get_display_width, pad_text, pluralize

_MAX_INDENT_DEPTH = 6
_SINGULAR_LABELS = {"run": "the outcome", "answer": "the answer"}
_SIGN_AND_STYLE = {"same": ("=", ""), "changed": ("~", "yellow"), "removed": ("-", "red"), "added": ("+", "green")}


class StepListWriter:
    """Writes the step list of `diff` to `buffer`."""

    def __init__(self, buffer: TextBuffer, diff: Diff, labeler: StatusLabeler, detail: DetailLevel) -> None:
        self._buffer = buffer
        self._diff = diff
        self._labeler = labeler
        self._detail = detail
        self._number_width = len(str(max(len(diff.baseline.tools), len(diff.candidate.tools)))) + 1

    def write_list(self, featured: list[Difference], context_steps: int) -> None:
        """Write the list, preferring the `featured` differences, with `context_steps` around each difference."""
        rows = self._diff.rows
        visible_indexes = range(len(rows)) if self._detail.is_full else self._select_rows(featured, context_steps)
        groups = [
            (is_visible, [rows[index] for index in indexes])
            for is_visible, indexes in groupby(range(len(rows)), visible_indexes.__contains__)
        ]
        # Collapsing a single step would save no space.
        groups = [(is_visible or len(group) == 1, group) for is_visible, group in groups]
        names = [self._format_name(row) for is_visible, group in groups if is_visible for row in group]
        name_width = max((get_display_width(escape_control_characters(name)) for name in names), default=0)
        for is_visible, group in groups:
            if is_visible:
                for row in group:
                    self._write_row(row, min(name_width, self._buffer.width // 2))
            else:
                self._write_collapsed_rows(group)
        self._write_non_step_differences()

    def _select_rows(self, featured: list[Difference], context_steps: int) -> set[int]:
        rows, differences = self._diff.rows, self._diff.differences
        differing = {index: differences[row.difference] for index, row in enumerate(rows) if row.difference is not None}
        ranked = sorted(differing, key=lambda index: (differing[index] not in featured, not differing[index].gates))
        return {
            neighbor
            for index in ranked[: self._detail.steps]
            for neighbor in range(max(index - context_steps, 0), min(index + context_steps + 1, len(rows)))
        }

    def _format_name(self, row: AlignmentRow) -> str:
        indent = "  " * min(row.depth, _MAX_INDENT_DEPTH)
        return indent + labels.format_step_name(labels.get_display_step(self._diff, row))

    def _write_row(self, row: AlignmentRow, name_width: int) -> None:
        difference = None if row.difference is None else self._diff.differences[row.difference]
        change_type = get_change_type(difference)
        sign, style = _SIGN_AND_STYLE[change_type]
        if difference and change_type == "changed":
            description = labels.format_changed_fields(difference)
        else:
            description = labels.format_call(labels.get_display_step(self._diff, row))
        self._buffer.add_line(
            (f"{labels.get_display_number(row):>{self._number_width}} ", "dim"),
            (f"{sign} {pad_text(self._format_name(row), name_width)}", style),
            f"  {self._prefix_marker(difference, description)}" if difference else (f"  {description}", "dim"),
        )

    def _write_collapsed_rows(self, rows: list[AlignmentRow]) -> None:
        differences = [self._diff.differences[row.difference] for row in rows if row.difference is not None]
        text = pluralize(len(rows), "step")
        if differences:
            text += ", all different" if len(differences) == len(rows) else f", {len(differences):,} of them different"
        if differences and self._labeler.has_accepted_steps:
            failing_count = sum(difference.gates for difference in differences)
            text += f", {failing_count:,} failing" if failing_count else ", none failing"
        sign, style = ("~", "yellow") if differences else ("=", "dim")
        self._buffer.add_line((f"{'':{self._number_width}} {sign} … {text}", style))

    def _write_non_step_differences(self) -> None:
        """Write the differences in files, the run's outcome, the answer, logs and turns."""
        differences = [difference for difference in self._diff.differences if not is_step_difference(difference)]
        preferred = [difference for difference in differences if difference.gates or difference.kind != "turn"]
        selected = differences if self._detail.is_full or len(differences) == 1 else preferred[: self._detail.non_steps]
        for difference in selected:
            sign, style = _SIGN_AND_STYLE[get_change_type(difference)]
            self._buffer.add_line(
                (f"{'':{self._number_width}} {sign} {labels.format_subject(self._diff, difference)}", style),
                f"  {self._prefix_marker(difference, labels.describe_difference(difference))}",
            )
        if len(selected) < len(differences):
            counts = Counter(difference.kind for difference in differences if difference not in selected)
            text = ", ".join(_SINGULAR_LABELS.get(kind) or pluralize(counts[kind], kind) for kind in counts)
            self._buffer.add_line((f"{'':{self._number_width}} ~ … {text} with differences", "yellow"))

    def _prefix_marker(self, difference: Difference, description: str) -> str:
        return f"{self._labeler.format_marker(difference)} {description}".lstrip()
