"""Describe both sides without a test: their routes, and the distributions of their metrics."""

from collections import Counter
from collections.abc import Iterable, Iterator
from heapq import nlargest
from math import floor, log10
from typing import get_args

import numpy as np

from otel_agent_diff.population.estimates import round_number
from otel_agent_diff.population.features import RUN_FEATURE_UNITS, FeatureTable
from otel_agent_diff.population.model import Distribution, Histogram, Metric, RouteCount, Routes, RunReference
from otel_agent_diff.population.sample import Floats, Sample

_MAX_LISTED_ROUTES = 10
_MAX_BINS = 20
_OVERFLOW_QUANTILE = 0.99  # Without a limit, one outlier would put all other runs into the first bin.
_MIN_RELATIVE_WIDTH = 1e-4  # Edges are rounded to six digits.


def count_routes(sample: Sample) -> Routes:
    side_routes = [[record.calls.route if record.calls else None for record in side] for side in sample.sides]
    baseline, candidate = counts = [Counter(route for route in routes if route is not None) for routes in side_routes]
    totals = [side.total() or 1 for side in counts]

    def find_example(route: tuple[str, ...]) -> RunReference:
        side = int(route in candidate)
        return sample.sides[side][side_routes[side].index(route)].reference

    def list_routes(routes: Iterable[tuple[str, ...]], side: Counter[tuple[str, ...]]) -> list[RouteCount]:
        return [
            RouteCount(
                steps=list(route),
                baseline_runs=baseline[route],
                candidate_runs=candidate[route],
                baseline=round_number(baseline[route] / totals[0]),
                candidate=round_number(candidate[route] / totals[1]),
                example=find_example(route),
            )
            for route in nlargest(_MAX_LISTED_ROUTES, routes, key=side.__getitem__)
        ]

    # A side without recorded calls does not show that a route is absent.
    new = [route for route in candidate if route not in baseline] if baseline else []
    gone = [route for route in baseline if route not in candidate] if candidate else []
    return Routes(
        baseline=list_routes(baseline, baseline),
        candidate=list_routes(candidate, candidate),
        new=list_routes(new, candidate),
        gone=list_routes(gone, baseline),
        new_count=len(new),
        gone_count=len(gone),
    )


def build_distributions(sample: Sample, table: FeatureTable) -> Iterator[Distribution]:
    for metric in get_args(Metric):
        unit, all_values = RUN_FEATURE_UNITS[metric], table.run_values[metric]
        sides = [all_values[~np.isnan(all_values) & (sample.is_candidate == side)] for side in (False, True)]
        if recorded := [values for values in sides if len(values)]:
            lower = min(float(values.min()) for values in recorded)
            upper = max(float(np.quantile(values, _OVERFLOW_QUANTILE, method="higher")) for values in recorded)
            edges = _compute_edges(lower, upper, is_integer=unit == "number")
            yield Distribution(
                metric=metric,
                unit=unit,
                edges=edges,
                has_overflow=any(values.max() >= edges[-1] for values in recorded),
                baseline=_build_histogram(sides[0], edges),
                candidate=_build_histogram(sides[1], edges),
            )


def _compute_edges(lower: float, upper: float, *, is_integer: bool) -> list[float]:
    """Return edges around `lower` and `upper`, at multiples of 1, 2 or 5 times a power of ten."""
    min_width = max((upper - lower) / (_MAX_BINS - 2), max(abs(lower), abs(upper)) * _MIN_RELATIVE_WIDTH)
    min_width = max(min_width, 1 if is_integer else 1e-9)
    power = 10.0 ** floor(log10(min_width))
    width = next(factor * power for factor in (1, 2, 5, 10, 20) if factor * power >= min_width)
    first = floor(lower / width + 1e-9)
    return [round_number(index * width) for index in range(first, max(floor(upper / width + 1e-9), first) + 2)]


def _build_histogram(values: Floats, edges: list[float]) -> Histogram:
    counts = np.bincount(np.searchsorted(edges[1:-1], values, side="right"), minlength=len(edges) - 1).tolist()
    if not len(values):
        return Histogram(counts=counts, runs=0, mean=None, median=None, p95=None)
    median, p95 = map(round_number, np.quantile(values, (0.5, 0.95)))
    return Histogram(counts=counts, runs=len(values), mean=round_number(values.mean()), median=median, p95=p95)
