"""Estimate the size of a shift, and find the cases and runs that show it."""

from math import hypot, inf, sqrt

import msgspec
import numpy as np

from otel_agent_diff.population.features import Column
from otel_agent_diff.population.model import ALPHA, CaseShift, Interval, RunPair, Shift
from otel_agent_diff.population.sample import Coverage, Floats, Indexes, Sample, divide_or_zero
from otel_agent_diff.population.statistic import CaseSums, compute_paired_moments, compute_root_g, sum_by_case

Z_95 = 1.959964

_MAX_LISTED_CASES = 5
_SIGNIFICANT_DIGITS = 6
_RATE_GRID_SIZE = 2000


class Estimate(msgspec.Struct):
    """The means of both sides, and their intervals."""

    means: tuple[float, float]
    intervals: tuple[Interval, Interval]
    margins: tuple[float, float]  # Of the difference: below it and above it.


def round_number(value: float) -> float:
    """Round `value` to fewer digits than differ between processors."""
    return float(f"{value:.{_SIGNIFICANT_DIGITS}g}") + 0.0  # Adding 0.0 turns -0.0 into 0.0.


def compute_wilson_interval(rate: float, count: float) -> Interval:
    pseudo_count = Z_95**2
    center = (rate * count + pseudo_count / 2) / (count + pseudo_count)
    margin = Z_95 * sqrt(max(count * rate * (1 - rate), 0) + pseudo_count / 4) / (count + pseudo_count)
    return (center - margin if rate > 0 else 0), (center + margin if rate < 1 else 1)


def estimate_column(column: Column, case_sums: CaseSums, sample: Sample) -> Estimate:
    coverage = column.coverage
    case_weights = coverage.case_weights[:, case_sums.cases]
    means = [round(mean, 12) for mean in (case_weights * case_sums.means).sum(axis=1).tolist()]
    counts = coverage.effective_counts
    if column.unit == "rate":
        intervals = list(map(compute_wilson_interval, means, counts))
    else:
        squares = case_sums.means**2
        if sample.is_paired:
            squared_column = msgspec.structs.replace(column, values=column.values**2)
            squares = sum_by_case(squared_column, sample).means
        margins = [
            Z_95 * sqrt(max(mean_square - mean**2, 0) / max(count - 1, 1))
            for mean_square, mean, count in zip((case_weights * squares).sum(axis=1), means, counts, strict=True)
        ]
        intervals = [(mean - margin, mean + margin) for mean, margin in zip(means, margins, strict=True)]
    if sample.is_paired:
        margin = Z_95 * sqrt(compute_paired_moments(column, case_sums)[1]) / (coverage.size / 2)
        if column.unit == "rate":
            margin = max(margin, compute_wilson_interval(0, coverage.size)[1])  # Equal runs do not prove a rate.
        lower_margin = upper_margin = margin
    else:  # Newcombe's combination of two intervals.
        lower_margin = hypot(means[1] - intervals[1][0], intervals[0][1] - means[0])
        upper_margin = hypot(intervals[1][1] - means[1], means[0] - intervals[0][0])
    return Estimate((means[0], means[1]), (intervals[0], intervals[1]), (lower_margin, upper_margin))


def build_shift(column: Column, estimate: Estimate, p_value: float) -> Shift:
    """Return the shift of `column`, which does not gate and has no cases yet."""
    baseline, candidate = estimate.means
    limit = 1 if column.unit == "rate" else inf
    difference = candidate - baseline
    interval = max(difference - estimate.margins[0], -limit), min(difference + estimate.margins[1], limit)
    interval, baseline_interval, candidate_interval = (
        (round_number(lower), round_number(upper)) for lower, upper in (interval, *estimate.intervals)
    )
    return Shift(
        feature=column.feature,
        name=column.name,
        baseline=round_number(baseline),
        candidate=round_number(candidate),
        p_value=p_value,
        is_significant=p_value <= ALPHA,
        gates=False,
        unit=column.unit,
        interval=interval,
        baseline_interval=baseline_interval,
        candidate_interval=candidate_interval,
        baseline_runs=column.coverage.run_counts[0],
        candidate_runs=column.coverage.run_counts[1],
    )


def rank_cases(shift: Shift, sample: Sample, cases: Indexes, means: Floats, contributions: Floats) -> Indexes:
    """Set the cases of `shift` to those of `cases` with the largest positive `contributions`, and return them."""
    contributions = np.round(contributions / (np.abs(contributions).max() or 1), 9)
    shift.case_count = int(np.count_nonzero(contributions > 0))
    indexes = np.argsort(-contributions, kind="stable")[: min(shift.case_count, _MAX_LISTED_CASES)]
    for index in indexes.tolist():
        row = sample.first_rows[cases[index]]
        if sample.is_paired or sample.records[row].case:
            baseline, candidate = (
                round_number(mean) if sample.is_paired or sample.is_candidate[row] == side else None
                for side, mean in enumerate(means[:, index])
            )
            shift.cases.append(CaseShift(sample.records[row].case_name, baseline, candidate))
    return cases[indexes]


def build_run_pair(sample: Sample, baseline_row: int, candidate_row: int) -> RunPair:
    baseline, candidate = sample.records[baseline_row], sample.records[candidate_row]
    case_name = sample.records[sample.first_rows[sample.cases[baseline_row]]].case_name if sample.is_paired else None
    return RunPair(baseline.reference, candidate.reference, case_name)


def add_evidence(shift: Shift, column: Column, sample: Sample) -> None:
    """Set the cases that `shift` is concentrated in, and its example."""
    coverage, case_sums = column.coverage, sum_by_case(column, sample)
    direction = 1 if shift.candidate > shift.baseline else -1
    if sample.is_paired:
        cases, means = case_sums.cases, case_sums.means
        contributions = direction * (means[1] - means[0]) * coverage.case_weights[0, cases]
    else:
        # A candidate case contributes by its distance from the baseline's mean. If a call has become rarer, the
        # baseline's cases that made it are the informative ones.
        is_gone = direction < 0 and column.feature in ("wrote", "called", "failed")
        side = 0 if is_gone else 1
        is_sparse = is_gone or (direction > 0 and shift.baseline >= 0)
        cases = case_sums.cases if is_sparse else coverage.units
        means = np.zeros((2, len(cases)))
        means[:, np.searchsorted(cases, case_sums.cases)] = case_sums.means
        distances = means[0] - shift.candidate if is_gone else direction * (means[1] - shift.baseline)
        contributions = distances * (coverage.counts[side, cases] > 0)
    top_cases = rank_cases(shift, sample, cases, means, contributions)
    if len(top_cases):
        rows = [_select_row(column, side, int(top_cases[0]), direction if side else -direction) for side in (0, 1)]
        shift.example = build_run_pair(sample, *rows)


def _select_row(column: Column, side: int, case: int, direction: int) -> int:
    """Return the run of `side` with the most extreme value in `direction`, within `case` if the side has it."""
    coverage = column.coverage
    rows = coverage.get_rows(side, case if coverage.counts[side, case] else None)
    if column.unit == "rate" and len(rows) > len(column.rows):
        # Search only as many runs as have the feature: there may be thousands of rare ones.
        indexes = np.minimum(np.searchsorted(rows, column.rows), len(rows) - 1)
        rows = np.union1d(rows[: len(column.rows) + 1], rows[indexes])
    indexes = np.minimum(np.searchsorted(column.rows, rows), len(column.rows) - 1)
    values = np.where(column.rows[indexes] == rows, column.values[indexes], 0)
    if column.unit != "rate" and not coverage.counts[side, case]:
        return int(rows[np.argsort(values, kind="stable")[len(rows) // 2]])  # A typical run.
    return int(rows[np.argmax(direction * values)])


def compute_detectable_rate(sample: Sample, coverage: Coverage, critical_value: float) -> float | None:
    """Return the smallest candidate rate whose statistic exceeds `critical_value` if the baseline's rate is 0."""
    if not coverage.size:
        return None
    candidate_count = coverage.run_counts[1] if sample.is_paired else coverage.case_counts[1]
    occurrences = np.unique(np.rint(np.geomspace(1, candidate_count, _RATE_GRID_SIZE)))
    rates = occurrences / candidate_count
    if sample.is_paired:
        # The expected statistic if each candidate run makes the call with probability `rates`.
        (a, b), n = coverage.counts, coverage.totals
        shift = rates * float(divide_or_zero(a * b, n).sum())
        scale = divide_or_zero(a * b, n * (n - 1))
        linear, quadratic = (float(divide_or_zero(scale * b * factor, n).sum()) for factor in (n - 1, b - 1))
        statistics = shift / np.sqrt(rates * linear - rates**2 * quadratic)
    else:
        statistics = compute_root_g(occurrences, occurrences, candidate_count, sum(coverage.case_counts))
    detectable_rates = rates[statistics > critical_value]
    return round_number(detectable_rates[0]) if len(detectable_rates) else None
