"""Build the HTML view of a `Diff` and its table of aligned steps.

This module selects which rows are visible, collapsed or omitted for size. The markup is in `step_table.html`.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Self

import msgspec
from markupsafe import Markup

from otel_agent_diff.card.model import RunCard, build_empty_card
from otel_agent_diff.compare.model import AlignmentRow, Diff, Difference, IgnoredDifference
from otel_agent_diff.report import summary
from otel_agent_diff.report.html.document import ByteBudget, get_macro
from otel_agent_diff.report.html.interleaving import InterleavedRow, Side, interleave_turns
from otel_agent_diff.report.html.timeline import TimelineRun, build_timeline
from otel_agent_diff.report.labels import get_display_number, get_display_step

_MAX_CAUSES = 3
_MAX_LEAD_CONSEQUENCES = 3
_MAX_SECONDARY_DIFFERENCES = 2
_MAX_EXPANDED_ROWS = 12
_MAX_STEPS_WITH_CONTENT = 400  # In a longer run, a collapsed step is one line that cannot be expanded.
_GROUP_OVERHEAD_BYTES = 350  # For the group header or omission count that may follow a visible step.
_MIN_VALUE_LENGTH = 300
_MAX_VALUE_LENGTH = 6_000
_MAX_NAMES_PER_GROUP = 4


class SummarySection(msgspec.Struct):
    """A difference that is shown above the step table, with selected consequences."""

    label: str
    source: Difference
    consequences: list[Difference] = []
    omitted_consequence_count: int = 0


class DiffView:
    """The template context for one `Diff`.

    `anchor_prefix` keeps its element ids distinct from those of other views in the same document.
    """

    def __init__(self, diff: Diff, input_names: tuple[str, str], max_row_bytes: int, anchor_prefix: str = "") -> None:
        self.diff, self.input_names = diff, input_names
        self.sections = list(_build_sections(diff))
        failure = summary.get_run_failure(diff)
        self.failure_section = next((section for section in self.sections if section.source is failure), None)
        featured = [difference for section in self.sections for difference in (section.source, *section.consequences)]
        counted_consequences = sum(section.omitted_consequence_count for section in self.sections)
        self.other_difference_count = len(diff.differences) - len(featured) - counted_consequences
        self.table = StepTable(diff.baseline, diff.candidate, diff.rows, diff=diff, anchor_prefix=anchor_prefix)
        self.table.render_rows(ByteBudget(max_row_bytes), featured)
        self.timeline = build_timeline(
            [self.table.build_timeline_run("baseline"), self.table.build_timeline_run("candidate")]
        )


def _build_sections(diff: Diff) -> Iterator[SummarySection]:
    for difference in summary.select_probe_differences(diff)[:_MAX_CAUSES]:
        yield SummarySection("State", difference)
    for cause in summary.rank_causes(diff)[:_MAX_CAUSES]:
        consequences = summary.select_consequences(cause, limit=_MAX_LEAD_CONSEQUENCES if cause is diff.lead else 1)
        yield SummarySection(
            label=summary.get_cause_label(diff, cause),
            source=cause.source,
            consequences=consequences,
            omitted_consequence_count=len(cause.consequences) - len(consequences),
        )
    for difference in summary.select_secondary_differences(diff)[:_MAX_SECONDARY_DIFFERENCES]:
        yield SummarySection("Answer" if difference.kind == "answer" else "Other difference", difference)


class OmittedRows(msgspec.Struct):
    """Consecutive steps that did not fit in the document."""

    step_count: int
    difference_count: int


class RowGroup(msgspec.Struct, kw_only=True):
    """Consecutive rows that are all visible or all collapsed."""

    is_collapsed: bool
    step_count: int
    step_names: str  # For the header of a collapsed group, which only a diff has.
    items: list[Markup | OmittedRows]


class StepTable:
    """The steps and turns of two runs side by side, or of `candidate` alone if `diff` is None.

    Call `render_rows` before passing the table to a template.
    """

    def __init__(
        self,
        baseline: RunCard,
        candidate: RunCard,
        alignment: list[AlignmentRow],
        *,
        diff: Diff | None = None,
        anchor_prefix: str = "",
    ) -> None:
        self.diff, self.baseline, self.candidate, self.anchor_prefix = diff, baseline, candidate, anchor_prefix
        self.differences = diff.differences if diff else []
        self.labeler = summary.StatusLabeler(diff) if diff else None
        self.non_step_rows: list[Markup] = []
        self.max_value_length = _MAX_VALUE_LENGTH
        self._rows = list(interleave_turns(alignment, baseline, candidate))
        self._step_rows = [row for row in self._rows if row.alignment]
        self._row_by_difference = {difference: row for row in self._rows if (difference := self.get_difference(row))}
        self._rendered: dict[InterleavedRow | Difference, Markup] = {}
        self._visible_rows = self._select_visible_rows(diff) if diff else set(self._step_rows)
        self._expanded: set[Difference] = set()
        self._turn_differences = {
            key: turn
            for turn in self.differences
            if turn.kind == "turn"
            for key in (("baseline", turn.a), ("candidate", turn.b))
        }
        self._first_children = {(row.parent, bool(row.alignment)): row for row in reversed(self._rows) if row.parent}
        self._ignored_fields: dict[tuple[int | None, int | None], list[IgnoredDifference]] = defaultdict(list)
        for ignored in diff.excused if diff else ():
            if ignored.part in ("arguments", "result"):
                self._ignored_fields[ignored.a, ignored.b].append(ignored)

    @classmethod
    def from_card(cls, card: RunCard) -> Self:
        rows: list[AlignmentRow] = []
        for index, step in enumerate(card.tools):
            depth = 0 if step.parent is None or step.parent >= index else rows[step.parent].depth + 1
            rows.append(AlignmentRow(None, index, depth=depth))
        return cls(build_empty_card(), card, rows)

    def render_rows(self, budget: ByteBudget, featured: Sequence[Difference] = ()) -> None:
        """Render rows until `budget` is spent: `featured`, the other differences, the steps nearest to them, turns."""
        value_count = sum(len(difference.changes) + 2 for difference in self.differences) or len(self._rows) // 2 + 1
        length_per_value = budget.remaining_bytes // (3 * value_count)
        self.max_value_length = min(max(length_per_value, _MIN_VALUE_LENGTH), _MAX_VALUE_LENGTH)
        render_step, render_turn, render_non_step = (
            get_macro("step_table.html", name) for name in ("step_row", "turn_row", "non_step_row")
        )
        failure_contributors = (
            list(filter(self.labeler.contributes_to_failure, self.differences)) if self.labeler else []
        )
        self._expanded = {*featured, *failure_contributors[:_MAX_EXPANDED_ROWS]}
        # In run order, so that a consequence can link to its source, which must already be rendered.
        featured = sorted(featured, key=self.differences.index)
        for difference in dict.fromkeys([*featured, *failure_contributors, *self.differences]):
            row = self._row_by_difference.get(difference)
            html = render_step(self, row, with_content=True) if row else render_non_step(self, difference)
            if not budget.try_reserve(html, _GROUP_OVERHEAD_BYTES):
                break
            self._rendered[row or difference] = html
        is_short_run = len(self._step_rows) <= _MAX_STEPS_WITH_CONTENT
        for row in self._rank_unchanged_rows():
            is_context = self.diff is not None and row in self._visible_rows
            html = render_step(self, row, is_short_run or is_context) if row.alignment else render_turn(self, row)
            if not budget.try_reserve(html, _GROUP_OVERHEAD_BYTES if is_context else 0):
                break
            self._rendered[row] = html
        self.non_step_rows = [self._rendered[item] for item in self.differences if item in self._rendered]

    def group_rows(self) -> Iterator[RowGroup]:
        # A turn belongs to the group of the next step. Turns after the last step stay visible.
        is_collapsed, is_collapsed_by_row = False, {}
        for row in reversed(self._rows):
            if row.alignment:
                is_collapsed = row in self._rendered and row not in self._visible_rows
            is_collapsed_by_row[row] = is_collapsed
        for is_collapsed, group in groupby(self._rows, is_collapsed_by_row.__getitem__):
            rows = list(group)
            step_rows = [row for row in rows if row.alignment]
            steps = [get_display_step(self.diff, row.alignment) for row in rows if row.alignment and self.diff]
            names = list(dict.fromkeys(step.name for step in steps))
            yield RowGroup(
                # Collapsing a single step would save no space.
                is_collapsed=is_collapsed and sum(row in self._rendered for row in step_rows) > 1,
                step_count=len(step_rows),
                step_names=", ".join(names[:_MAX_NAMES_PER_GROUP]) + (", …" if names[_MAX_NAMES_PER_GROUP:] else ""),
                items=list(self._join_rendered_rows(rows)),
            )

    def count_omitted(self) -> dict[str, int]:
        """Count the items that did not fit in the document, keyed by their display noun."""
        omitted = [row for row in self._rows if row not in self._rendered]
        step_count = sum(row.alignment is not None and not self.get_difference(row) for row in omitted)
        return {
            "difference": sum(not self.is_rendered(difference) for difference in self.differences),
            "unchanged step" if self.diff else "step": step_count,
            "model turn": sum(row.alignment is None for row in omitted),
        }

    def get_difference(self, row: InterleavedRow) -> Difference | None:
        index = row.alignment.difference if row.alignment else None
        return None if index is None else self.differences[index]

    def get_anchor(self, item: AlignmentRow | Difference) -> str:
        """Return the element id of the row that shows `item`."""
        kind = item.kind if isinstance(item, Difference) and not summary.is_step_difference(item) else "step"
        side = "baseline-" if item.b is None and item.a is not None else ""
        return f"{self.anchor_prefix}{side}{kind}-{get_display_number(item)}"

    def get_turn_anchor(self, side: Side, index: int) -> str:
        return f"{self.anchor_prefix}{'baseline-' if side == 'baseline' else ''}model-turn-{index + 1}"

    def get_turn_difference(self, side: Side, index: int) -> Difference | None:
        return self._turn_differences.get((side, index))

    def build_timeline_run(self, side: Side) -> TimelineRun:
        """Describe one run for the timeline, with the element ids of its rendered steps and turns."""
        run = TimelineRun(self.baseline if side == "baseline" else self.candidate)
        for row in self._rows:
            if (index := row.get_index(side)) is None:
                continue
            if self.get_difference(row):
                run.differing_indexes.add(index)
            if row in self._rendered and row.alignment:
                run.step_anchors[index] = self.get_anchor(row.alignment)
            elif row in self._rendered:
                run.turn_anchors[index] = self.get_turn_anchor(side, index)
        return run

    def get_ignored_fields(self, row: InterleavedRow) -> list[IgnoredDifference]:
        return self._ignored_fields.get((row.baseline_index, row.candidate_index), [])

    def is_rendered(self, difference: Difference) -> bool:
        return self._row_by_difference.get(difference, difference) in self._rendered

    def is_expanded(self, difference: Difference) -> bool:
        return len(self.differences) <= _MAX_EXPANDED_ROWS or difference in self._expanded

    def is_first_child(self, row: InterleavedRow) -> bool:
        """Return whether `row` is the first step or the first turn of a sub-agent."""
        return row.parent is not None and self._first_children[row.parent, bool(row.alignment)] is row

    def is_short_and_unchanged(self) -> bool:
        return not self._row_by_difference and len(self._step_rows) <= _MAX_EXPANDED_ROWS

    def _select_visible_rows(self, diff: Diff) -> set[InterleavedRow]:
        """Select the differing steps, the step where the runs reconverge, and the ancestors of both."""
        visible: set[InterleavedRow] = set()
        for step_row in self._step_rows:
            row: InterleavedRow | None = step_row
            if self.get_difference(step_row) or step_row.alignment is diff.reconverges:
                while row and row not in visible:
                    visible.add(row)
                    row = row.parent
        return visible

    def _rank_unchanged_rows(self) -> list[InterleavedRow]:
        """Order the unchanged rows by their distance from a rendered difference or from the first row."""
        distances = {row: index for index, row in enumerate(self._rows)}
        for rows in (self._rows, self._rows[::-1]):
            distance = len(rows)
            for row in rows:
                distance = 0 if row in self._rendered else distance + 1
                distances[row] = min(distances[row], distance)
        unchanged = [row for row in self._rows if not self.get_difference(row)]
        if self.diff is None:
            return sorted(unchanged, key=distances.__getitem__)
        return sorted(unchanged, key=lambda row: (not row.alignment, row not in self._visible_rows, distances[row]))

    def _join_rendered_rows(self, rows: list[InterleavedRow]) -> Iterator[Markup | OmittedRows]:
        steps_and_rendered_turns = (row for row in rows if row.alignment or row in self._rendered)
        for is_rendered, group in groupby(steps_and_rendered_turns, self._rendered.__contains__):
            if is_rendered:
                yield Markup("".join(self._rendered[row] for row in group))
            else:
                differences = list(map(self.get_difference, group))
                yield OmittedRows(step_count=len(differences), difference_count=sum(map(bool, differences)))
