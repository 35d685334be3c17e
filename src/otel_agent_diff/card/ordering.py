"""Compute the happens-before order of one agent's steps.

Each step gets an interval, and a step precedes another exactly if its interval ends before the other's starts. The
order of a card's `tools` list never contradicts this.
"""

from collections import defaultdict
from itertools import groupby, pairwise

from otel_agent_diff.card.model import RunCard, Step
from otel_agent_diff.telemetry import CLOCK_TOLERANCE_NS
from otel_agent_diff.values.tool_names import is_read_tool

# A time in microseconds, and the number of a block of mutually unordered steps, which breaks ties.
OrderBound = tuple[float, int]
OrderInterval = tuple[OrderBound, OrderBound]

_CLOCK_TOLERANCE_US = CLOCK_TOLERANCE_NS // 1000


def is_read_only_step(step: Step) -> bool:
    """Classify `step` by its arguments, or else by the tool's own `readOnlyHint`, or else by its name."""
    if step.access:
        return step.access == "read"
    return is_read_tool(step.name) if step.read_only is None else step.read_only


def group_steps_by_parent(card: RunCard) -> dict[int | None, list[int]]:
    """Return the indexes of each agent's steps, by the index of the step that started the agent."""
    indexes_by_parent: dict[int | None, list[int]] = defaultdict(list)
    for index, step in enumerate(card.tools):
        indexes_by_parent[step.parent].append(index)
    return dict(indexes_by_parent)


def compute_order_intervals(steps: list[Step]) -> list[OrderInterval]:
    """Return the interval of each of `steps`, which belong to one agent."""
    intervals: list[OrderInterval] = []
    block_number = 0
    for (turn, is_requested), members in groupby(steps, lambda step: (step.turn, step.requested)):
        group = list(members)
        if len(group) == 1:  # The usual case, without the cost of blocks.
            start: float = group[0].start_us
            block_number += 1
            duration = group[0].duration_us or 0
            end = start + (max(duration - _CLOCK_TOLERANCE_US, 0) if is_requested else duration)
            intervals.append(((start, block_number), (end, block_number)))
            continue
        blocks = _split_unordered_blocks(group, share_turn=turn is not None, is_requested=is_requested)
        if is_requested:
            # The model's order holds even if the calls overlap, so the blocks divide the total time equally.
            start, end = _get_time_range(group)
            block_duration = max(end - _CLOCK_TOLERANCE_US - start, 0) / len(blocks)
            time_ranges = list(pairwise(start + block_duration * index for index in range(len(blocks) + 1)))
        else:
            time_ranges = [_get_time_range(block) for block in blocks]
        for block, (start, end) in zip(blocks, time_ranges, strict=True):
            block_number += 1
            intervals += [((start, block_number), (end, block_number))] * len(block)
    return intervals


def _split_unordered_blocks(steps: list[Step], share_turn: bool, is_requested: bool) -> list[list[Step]]:
    """Split `steps` into blocks without an internal order: adjacent reads of one turn, or steps with equal times."""
    blocks = [[steps[0]]]
    for previous, step in pairwise(steps):
        are_reads = share_turn and is_read_only_step(previous) and is_read_only_step(step)
        have_equal_times = (previous.start_us, previous.duration_us) == (step.start_us, step.duration_us)
        if are_reads or (have_equal_times and not is_requested):
            blocks[-1].append(step)
        else:
            blocks.append([step])
    return blocks


def _get_time_range(steps: list[Step]) -> tuple[float, float]:
    return min(step.start_us for step in steps), max(step.end_us for step in steps)
