"""Lay out the charts of `Stats`. Positions are percentages, so that a chart fits any width without scaling its text."""

import math
from itertools import pairwise

import msgspec

from otel_agent_diff.population.model import Distribution, Histogram, Shift, Unit
from otel_agent_diff.report.html.timeline import round_tick_interval
from otel_agent_diff.report.stats.labels import format_amount, format_change_range

_MAX_TICKS = 6
_TICK_MARGIN_PERCENT = 6  # A tick's label is centered on it, and must not leave the chart.
_MIN_BIN_HEIGHT_PERCENT = 3  # A bin with one run stays visible.
_MAX_DISPLAYED_FACTOR = 1_000


class IntervalBar(msgspec.Struct):
    """A bar from zero to a value, with the value's confidence interval."""

    start_percent: float
    width_percent: float
    low_percent: float
    high_percent: float


class HistogramBin(msgspec.Struct):
    start_percent: float
    width_percent: float
    height_percent: float
    title: str


class HistogramLane(msgspec.Struct):
    histogram: Histogram
    bins: list[HistogramBin]
    median_percent: float | None


class DistributionChart(msgspec.Struct):
    lanes: list[HistogramLane]  # The baseline, then the candidate.
    ticks: list[tuple[float, str]]  # Position in percent, and label.


class _Axis(msgspec.Struct):
    start: float
    end: float

    def compute_percent(self, value: float) -> float:
        """Return the position of `value`, clamped to the axis."""
        return round(min(max(100 * (value - self.start) / (self.end - self.start or 1), 0), 100), 2)


def build_shift_bars(shift: Shift) -> list[IntervalBar]:
    """Build the baseline's and the candidate's bar. All rates share one axis, and each mean has its own."""
    sides = ((shift.baseline, shift.baseline_interval), (shift.candidate, shift.candidate_interval))
    bounds = [0, shift.baseline, shift.candidate, *shift.baseline_interval, *shift.candidate_interval]
    axis = _Axis(0, 1) if shift.unit == "rate" else _Axis(min(bounds), max(bounds))
    bars = []
    for value, interval in sides:
        start, end = sorted(map(axis.compute_percent, (0, value)))
        bars.append(IntervalBar(start, round(end - start, 2), *map(axis.compute_percent, interval)))
    return bars


def format_change(shift: Shift) -> tuple[str, str]:
    """Format the absolute size of `shift` and its interval, both in points, in percent or in `shift.unit`."""
    difference = abs(shift.candidate - shift.baseline)
    if shift.unit == "rate":
        points = format_amount(difference, "rate").removesuffix("%")
        return f"{points} {'point' if points == '1' else 'points'}", format_change_range(shift)
    if shift.feature == "score" or not 0 <= shift.candidate < shift.baseline * _MAX_DISPLAYED_FACTOR:
        return format_amount(difference, shift.unit), format_change_range(shift)
    fraction = difference / shift.baseline
    digits = 0 if fraction >= 0.1 else 1
    # These means are never negative, so none falls by more than 100%.
    low, high = (f"{max(bound / shift.baseline, -1):+,.{digits}%}" for bound in shift.interval)
    return f"{fraction:,.{digits}%}", f"{low} to {high}"


def build_distribution_chart(distribution: Distribution) -> DistributionChart:
    """Build both histograms on one axis. A height is a fraction of the side's runs, so unequal sides compare."""
    # A count belongs at the center of the unit interval that it starts.
    offset = 0.5 if distribution.unit == "number" else 0
    axis = _Axis(distribution.edges[0] - offset, distribution.edges[-1] - offset)
    histograms = (distribution.baseline, distribution.candidate)
    max_fraction = max(max(histogram.counts) / histogram.runs for histogram in histograms if histogram.runs)
    lanes = []
    for histogram in histograms:
        bins = []
        for index, ((low, high), count) in enumerate(zip(pairwise(distribution.edges), histogram.counts, strict=True)):
            if count:
                start, end = axis.compute_percent(low - offset), axis.compute_percent(high - offset)
                height = max(round(100 * count / histogram.runs / max_fraction, 2), _MIN_BIN_HEIGHT_PERCENT)
                title = f"{_format_bin_range(distribution, index)}: {count:,} of {histogram.runs:,} runs"
                bins.append(HistogramBin(start, round(end - start, 2), height, title))
        median_percent = None if histogram.median is None else axis.compute_percent(histogram.median)
        lanes.append(HistogramLane(histogram, bins, median_percent))
    return DistributionChart(lanes, _build_ticks(axis, distribution.unit, min_interval=2 * offset))


def _format_bin_range(distribution: Distribution, index: int) -> str:
    low, high = distribution.edges[index : index + 2]
    if distribution.has_overflow and index == len(distribution.edges) - 2:
        return f"{format_amount(low, distribution.unit)} or more"
    if distribution.unit == "number":
        low, high = math.ceil(low), math.ceil(high) - 1
    return " to ".join(dict.fromkeys(format_amount(bound, distribution.unit) for bound in (low, high)))


def _build_ticks(axis: _Axis, unit: Unit, min_interval: float) -> list[tuple[float, str]]:
    interval = round_tick_interval(max((axis.end - axis.start) / _MAX_TICKS, min_interval) or 1)
    indexes = range(math.ceil(axis.start / interval), math.floor(axis.end / interval) + 1)
    template = {"usd": "${:,.10g}", "seconds": "{:,.10g} s"}.get(unit, "{:,.10g}")
    divisor, suffix = (1_000, "k") if unit == "number" and interval >= 1_000 else (1, "")
    return [
        (percent, template.format(index * interval / divisor) + suffix)
        for index in indexes
        if (percent := axis.compute_percent(index * interval)) <= 100 - _TICK_MARGIN_PERCENT
    ]
