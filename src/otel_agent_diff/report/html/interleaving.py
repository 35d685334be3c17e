"""Interleave the model turns of two runs with their aligned steps.

Turns are paired as the comparison pairs them, and each precedes the steps that followed it in its own run. If other
steps separate the turns of a pair, each gets its own row, which refers to the other.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter
from typing import Literal

import msgspec

from otel_agent_diff.card.model import RunCard, Step
from otel_agent_diff.compare.channels import pair_conversations, pair_turns
from otel_agent_diff.compare.model import AlignmentRow
from otel_agent_diff.report.summary import group_by_parent

type Side = Literal["baseline", "candidate"]


class InterleavedRow(msgspec.Struct, eq=False):
    """A step or a model turn of one or both runs. The indexes refer to `RunCard.tools` or `RunCard.turns`."""

    baseline_index: int | None
    candidate_index: int | None
    depth: int
    alignment: AlignmentRow | None = None  # None for a turn.
    parent: InterleavedRow | None = None  # The step that started this row's agent.
    counterpart_index: int | None = None  # The other run's turn that this one was compared with, if in another row.

    def get_index(self, side: Side) -> int | None:
        return self.baseline_index if side == "baseline" else self.candidate_index


class _TurnPosition(msgspec.Struct, eq=False):
    """The position of a turn among the step rows under `parent`: it precedes the row at `offset`."""

    index: int
    parent: InterleavedRow | None
    offset: int
    min_offset: int  # The rows from here to `offset` hold only steps of the other run.
    is_compared: bool = False
    counterpart: _TurnPosition | None = None


type _ChildRows = dict[InterleavedRow | None, list[InterleavedRow]]


def interleave_turns(alignment: list[AlignmentRow], baseline: RunCard, candidate: RunCard) -> Iterator[InterleavedRow]:
    """Yield a row for each step of `alignment` and for each turn or pair of turns."""
    children = _build_step_rows(alignment)
    positions = _locate_turns(baseline, "baseline", children), _locate_turns(candidate, "candidate", children)
    for indexes in pair_turns(baseline, candidate, pair_conversations(baseline, candidate, alignment)):
        _link_turns([turns[index] for turns, index in zip(positions, indexes, strict=True) if index is not None])
    turns_by_gap: dict[tuple[InterleavedRow | None, int], tuple[list[_TurnPosition], list[_TurnPosition]]]
    turns_by_gap = defaultdict(lambda: ([], []))
    for side_index, turns in enumerate(positions):
        _restore_order(turns)
        for turn in turns:
            turns_by_gap[turn.parent, turn.offset][side_index].append(turn)
    pending: list[tuple[InterleavedRow | None, int]] = [(None, 0)]
    while pending:
        parent, offset = gap = pending.pop()
        if gap in turns_by_gap:
            yield from _merge_turns(*turns_by_gap[gap], parent)
        if offset < len(children[parent]):
            yield (row := children[parent][offset])
            pending += [(parent, offset + 1), (row, 0)]


def _build_step_rows(alignment: list[AlignmentRow]) -> _ChildRows:
    children: _ChildRows = {None: []}
    ancestors: list[InterleavedRow] = []
    for item in alignment:
        while ancestors and ancestors[-1].depth >= item.depth:
            ancestors.pop()
        row = InterleavedRow(item.a, item.b, item.depth, alignment=item, parent=ancestors[-1] if ancestors else None)
        children[row.parent].append(row)
        children[row] = []
        ancestors.append(row)
    return children


def _locate_turns(card: RunCard, side: Side, children: _ChildRows) -> list[_TurnPosition]:
    """Position each turn of `card` before the first row of the steps that follow it. The result is in turn order."""
    rows: dict[int | None, InterleavedRow] = {}
    gaps: dict[int, tuple[InterleavedRow | None, int, int]] = {}
    end_offsets: dict[InterleavedRow | None, int] = defaultdict(int)
    for parent, siblings in children.items():
        for offset, row in enumerate(siblings):
            if (index := row.get_index(side)) is not None:
                rows[index], gaps[index] = row, (parent, offset, end_offsets[parent])
                end_offsets[parent] = offset + 1
    positions = []
    for parent_index, records in group_by_parent(card).items():
        parent = rows.get(parent_index)
        gap = parent, len(children[parent]), end_offsets[parent]
        for is_step, group in groupby(reversed(records), lambda entry: isinstance(entry[1], Step)):
            if is_step:  # A step that the policy ignores has no row.
                gap = min((gaps[index] for index, _ in group if index in gaps), key=lambda gap: gap[1], default=gap)
            else:
                positions += [_TurnPosition(index, *gap) for index, _ in group]
    return sorted(positions, key=attrgetter("index"))


def _link_turns(turns: list[_TurnPosition]) -> None:
    """Mark the one or two `turns` as compared. Give two the same offset, unless either would pass one of its steps."""
    for turn in turns:
        turn.is_compared = True
    if len(turns) == 2:
        baseline, candidate = turns
        baseline.counterpart, candidate.counterpart = candidate, baseline
        offset = min(baseline.offset, candidate.offset)
        if baseline.parent is candidate.parent and offset >= max(baseline.min_offset, candidate.min_offset):
            baseline.offset = candidate.offset = offset


def _restore_order(turns: list[_TurnPosition]) -> None:
    """Move each turn before the later turns that `_link_turns` moved within the same range of offsets."""
    offsets: dict[tuple[InterleavedRow | None, int], int] = {}
    for turn in reversed(turns):
        key = turn.parent, turn.min_offset
        turn.offset = offsets[key] = min(turn.offset, offsets.get(key, turn.offset))


def _merge_turns(
    baseline: list[_TurnPosition], candidate: list[_TurnPosition], parent: InterleavedRow | None
) -> Iterator[InterleavedRow]:
    """Build the rows of the turns that precede one step. Turns without compared text pair up from the last."""
    rows, depth, present = [], parent.depth + 1 if parent else 0, {*baseline, *candidate}
    while baseline or candidate:
        if baseline and candidate:
            old, new = baseline[-1], candidate[-1]
            if old.counterpart is new or not (old.is_compared or new.is_compared):
                rows.append(InterleavedRow(baseline.pop().index, candidate.pop().index, depth, parent=parent))
                continue
            is_baseline = new.counterpart in present or (old.counterpart not in present and not new.is_compared)
        else:
            is_baseline = bool(baseline)
        turn = (baseline if is_baseline else candidate).pop()
        old_index, new_index = (turn.index, None) if is_baseline else (None, turn.index)
        counterpart_index = turn.counterpart.index if turn.counterpart else None
        rows.append(InterleavedRow(old_index, new_index, depth, parent=parent, counterpart_index=counterpart_index))
    return reversed(rows)
