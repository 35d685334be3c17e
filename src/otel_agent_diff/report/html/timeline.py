"""Lay out the turns and steps of runs on one time axis. Close bars are merged, which bounds their number."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Literal

import msgspec

from otel_agent_diff.card.model import CardTurn, RunCard, Step
from otel_agent_diff.report.labels import format_step_name

type _TrackKind = Literal["model", "call", "differs"]  # Also CSS classes.

_MAX_BARS_PER_TRACK = 100
_MAX_TICKS = 6
_MAX_TICK_POSITION = 0.85  # As a fraction of the axis. The last tick needs space for its label.
_MIN_BAR_PERCENT = 0.3
_MIN_LABEL_PERCENT = 10
_TURN_LEVEL_COUNT = 2
_STEP_LEVEL_COUNT = 4


class TimelineRun(msgspec.Struct):
    """A run to lay out. The anchors are element ids, by index in `card.tools` and `card.turns`."""

    card: RunCard
    differing_indexes: set[int] = set()
    step_anchors: dict[int, str] = {}
    turn_anchors: dict[int, str] = {}


class TimelineBar(msgspec.Struct):
    start_percent: float
    end_percent: float
    title: str
    name: str
    anchor: str | None
    merged_count: int = 0


class TimelineLabel(msgspec.Struct):
    """The visible name of a step's bar, and the space that it may take."""

    bar: TimelineBar
    start_percent: float
    end_percent: float
    is_differing: bool
    is_right_aligned: bool


class TimelineTrack(msgspec.Struct):
    level: int  # From the top: the turns, then the steps.
    kind: _TrackKind
    bars: list[TimelineBar]


class TimelineLane(msgspec.Struct):
    """The tracks of one run."""

    end_percent: float
    duration_seconds: float
    tracks: list[TimelineTrack]
    labels: list[TimelineLabel]


class Timeline(msgspec.Struct):
    lanes: list[TimelineLane]
    ticks: list[tuple[float, str]]  # Position in percent, and label.
    has_differences: bool


def build_timeline(runs: list[TimelineRun]) -> Timeline | None:
    """Build a lane for each of `runs`. Return None if no run recorded a duration."""
    axis_us = max(run.card.totals.duration_us for run in runs)
    if axis_us <= 0:
        return None
    interval_us = round_tick_interval(axis_us / _MAX_TICKS)
    unit, unit_us = ("s", 1e6) if axis_us >= 1e6 else ("ms", 1e3)
    offsets_us = [index * interval_us for index in range(_MAX_TICKS)]
    return Timeline(
        lanes=[_build_lane(run, axis_us) for run in runs],
        ticks=[
            (100 * offset_us / axis_us, f"{offset_us / unit_us:,g} {unit}")
            for offset_us in offsets_us
            if offset_us < _MAX_TICK_POSITION * axis_us
        ],
        has_differences=any(run.differing_indexes for run in runs),
    )


def round_tick_interval(min_interval: float) -> float:
    """Round the positive `min_interval` up to 1, 2 or 5 times a power of ten."""
    magnitude: float = 10 ** math.floor(math.log10(min_interval))
    return next(magnitude * factor for factor in (1, 2, 5, 10) if magnitude * factor >= min_interval)


def _build_lane(run: TimelineRun, axis_us: int) -> TimelineLane:
    card = run.card
    bars_by_track: dict[tuple[int, _TrackKind], list[TimelineBar]] = defaultdict(list)

    def add_bar(level: int, kind: _TrackKind, record: Step | CardTurn, title: str, anchor: str | None) -> None:
        start = min(max(100 * record.start_us / axis_us, 0), 100 - _MIN_BAR_PERCENT)
        end = min(start + max(100 * (record.duration_us or 0) / axis_us, _MIN_BAR_PERCENT), 100)
        bars_by_track[level, kind].append(
            TimelineBar(start, end, title, record.name if isinstance(record, Step) else "", anchor)
        )

    for index, level in _assign_levels(card.turns, _TURN_LEVEL_COUNT):
        add_bar(level, "model", card.turns[index], f"model turn {index + 1:,}", run.turn_anchors.get(index))
    first_step_level = len(bars_by_track)
    for index, level in _assign_levels(card.tools, _STEP_LEVEL_COUNT):
        title = f"step {index + 1:,}, {format_step_name(card.tools[index])}"
        kind: _TrackKind = "differs" if index in run.differing_indexes else "call"
        add_bar(first_step_level + level, kind, card.tools[index], title, run.step_anchors.get(index))
    tracks = [TimelineTrack(level, kind, _merge_bars(bars)) for (level, kind), bars in sorted(bars_by_track.items())]
    return TimelineLane(
        end_percent=100 * max(card.totals.duration_us, 0) / axis_us,
        duration_seconds=card.totals.duration_us / 1e6,
        tracks=tracks,
        labels=_build_labels(tracks),
    )


def _build_labels(tracks: list[TimelineTrack]) -> list[TimelineLabel]:
    """Label as many steps as fit on one line, the differing ones first."""
    labels: list[TimelineLabel] = []
    for track in sorted(tracks, key=lambda track: track.kind != "differs"):
        for bar in track.bars if track.kind != "model" else ():
            is_right_aligned = bar.start_percent > 100 - _MIN_LABEL_PERCENT
            start = bar.end_percent - _MIN_LABEL_PERCENT if is_right_aligned else bar.start_percent
            if all(abs(start - label.start_percent) >= _MIN_LABEL_PERCENT for label in labels):
                end = bar.end_percent if is_right_aligned else 100
                labels.append(TimelineLabel(bar, start, end, track.kind == "differs", is_right_aligned))
    labels.sort(key=lambda label: label.start_percent)
    for label, next_label in pairwise(labels):
        label.end_percent = next_label.start_percent
    return labels


def _assign_levels(records: Sequence[Step | CardTurn], level_count: int) -> Iterator[tuple[int, int]]:
    """Yield each record's index and level. Overlapping records get different levels until `level_count` is reached."""
    level_ends_us = [-math.inf] * level_count
    for index, record in sorted(enumerate(records), key=lambda entry: entry[1].start_us):
        free_levels = (level for level, end_us in enumerate(level_ends_us) if end_us <= record.start_us)
        level = next(free_levels, level_count - 1)
        level_ends_us[level] = max(level_ends_us[level], record.start_us + (record.duration_us or 0))
        yield index, level


def _merge_bars(bars: list[TimelineBar]) -> list[TimelineBar]:
    if len(bars) <= _MAX_BARS_PER_TRACK:
        return bars
    merged: list[TimelineBar] = []
    for bar in sorted(bars, key=lambda bar: bar.start_percent):
        if merged and bar.start_percent - merged[-1].start_percent < 100 / _MAX_BARS_PER_TRACK:
            merged[-1].end_percent = max(merged[-1].end_percent, bar.end_percent)
            merged[-1].merged_count += 1
        else:
            merged.append(bar)
    for bar in merged:
        bar.title += f" and {bar.merged_count:,} more" if bar.merged_count else ""
    return merged
