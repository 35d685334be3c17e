"""The wording that all reports of `Stats` share. It assumes no knowledge of statistics."""

import math
import sys
from itertools import groupby

from otel_agent_diff.population.model import ConfigurationShift, Feature, RouteCount, Shift, Stats, Unit, ValueCount
from otel_agent_diff.report.labels import format_cost, format_duration
from otel_agent_diff.report.text import pluralize

SHIFT_COLUMNS = ("What changed", "Before", "After", "Likely change")

_SUBJECT_TEMPLATES: dict[Feature, str] = {
    "wrote": "runs that wrote with {}",
    "called": "runs that called {}",
    "failed": "runs in which {} failed",
    "writes": "writes per run",
    "agreement": "run pairs with identical writes",
    "state": "run pairs with identical state",
    "outcome": "failed or interrupted runs",
    "unfinished": "unfinished runs",
    "violation": "runs that violate a rule",
    "error_logs": "runs that logged an error",
    "score": "runs that pass the score {}",
    "label": "runs labeled {}",
    "pass_rate": "runs that match a curated baseline",
    "steps": "steps per run",
    "tokens": "tokens per run",
    "cost": "cost per run",
    "latency": "latency",
}
_AGREEMENT_SUBJECTS: dict[Feature, str] = {"agreement": "tools and arguments", "state": "files and probes"}


def format_summary(stats: Stats) -> str:
    """Return the answer that follows the verdict. It holds no text from a trace."""
    significant_count = sum(shift.is_significant for shift in stats.shifts)
    changes = f"{pluralize(significant_count, 'change')} beyond noise"
    if stats.verdict == "fail":
        if not (gating_count := sum(shift.gates for shift in stats.shifts)):
            is_reconfigured = any(item.gates for item in stats.configuration)
            return "the configuration changed" if is_reconfigured else "a rule was violated"
        suffix = f", of which {gating_count:,} {'fails' if gating_count == 1 else 'fail'}"
        return f"the behavior changed: {changes}{suffix if gating_count < significant_count else ''}"
    if stats.verdict == "incomplete":
        return "too few runs to tell" if stats.test.additional_runs else "data that the verdict requires is missing"
    return f"{changes}, but none that fails" if significant_count else "no change beyond noise"


def list_side_labels(stats: Stats, width: int = sys.maxsize) -> list[str]:
    """Name the baseline and the candidate with their numbers of runs. A name beyond `width` loses its start."""
    texts = [f"{side.label} ({pluralize(side.runs, 'run')})" for side in (stats.baseline, stats.candidate)]
    return [text if len(text) <= width else f"…{text[1 - width :]}" for text in texts]


def select_shifts(stats: Stats, *, show_all: bool) -> list[Shift]:
    """Return the shifts that are beyond noise, or all of them with `show_all`."""
    return [shift for shift in stats.shifts if show_all or shift.is_significant]


def get_shift_mark(shift: Shift) -> str:
    return "fails" if shift.gates else "" if shift.is_significant else "noise"


def list_shift_cells(shift: Shift) -> list[str]:
    """Return the cells of `shift` for `SHIFT_COLUMNS`."""
    amounts = (format_amount(value, shift.unit) for value in (shift.baseline, shift.candidate))
    return [format_shift_subject(shift), *amounts, format_change_range(shift)]


def format_shift_subject(shift: Shift) -> str:
    """Name what `shift` measures, as in "runs that called get_order"."""
    if shift.feature == "score" and shift.unit != "rate":
        return f"mean score {shift.name}"
    return _SUBJECT_TEMPLATES[shift.feature].format(shift.name)


def format_amount(value: float, unit: Unit) -> str:
    """Format a rate or a mean. A rate is shown as 0% or 100% only if it is exactly that."""
    match unit:
        case "rate":
            if 0 < value < 0.001 or 0.999 < value < 1:
                return "<0.1%" if value < 0.5 else ">99.9%"
            return f"{value:.1%}".replace(".0%", "%")
        case "usd":
            return format_cost(value)
        case "seconds":
            return format_duration(value)
        case _:
            return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def format_change_range(shift: Shift) -> str:
    """Format the interval of the change in `shift`, as in "+9 to +25 points"."""
    low, high = (_format_signed_amount(bound, shift.unit) for bound in shift.interval)
    return f"{low} to {high}{' points' if shift.unit == 'rate' else ''}"


def explain_agreement(shift: Shift) -> str:
    """Explain the two rates of an `agreement` or a `state` shift, or return "" for another feature."""
    if not (subject := _AGREEMENT_SUBJECTS.get(shift.feature)):
        return ""
    return f"{subject} of two reruns on one side (Before), and of a run from each side (After)"


def describe_shift_cases(shift: Shift, limit: int = 3) -> str:
    """Name at most `limit` cases that contribute most to `shift`, or return "" if it has none."""
    if not (names := [case.name for case in shift.cases[:limit]]):
        return ""
    separator = ", most in " if shift.case_count > len(names) else ": "
    return f"in {pluralize(shift.case_count, 'case')}{separator}{', '.join(names)}"


def describe_test(stats: Stats) -> str:
    """Say which test ran, and on how many runs."""
    test, run_counts = stats.test, f"{stats.baseline.tested_runs:,} and {stats.candidate.tested_runs:,} runs"
    scope = f"paired in {pluralize(test.shared_cases, 'shared case')}" if test.method == "paired" else "unpaired"
    return f"{run_counts}, {scope}. Chance of a false alarm: at most {test.alpha:.0%}."


def describe_sensitivity(stats: Stats) -> str:
    """Describe the smallest shift that the sample could have found."""
    if (rate := stats.test.detectable_rate) is None:
        return "This sample is too small to show even a new call in every run."
    # Rounding down would promise more than the test can find.
    threshold = format_amount(math.ceil(round(rate * 1000, 6)) / 1000, "rate")
    return f"A new call can be missed if fewer than {threshold} of the runs make it."


def describe_missing_runs(stats: Stats) -> str:
    """Say how many more runs a verdict needs, or return "" if the sample is large enough."""
    if not (run_count := stats.test.additional_runs):
        return ""
    scope = "of cases that both have" if stats.test.method == "paired" else "each of a new case"
    return f"A pass needs at least {pluralize(run_count, 'more run')} on each side, {scope}."


def describe_configuration_shift(shift: ConfigurationShift) -> str:
    """Describe `shift`, as in "model: a → a (20 runs), b (80 runs)"."""
    return f"{shift.what}: {_format_value_counts(shift.baseline)} → {_format_value_counts(shift.candidate)}"


def group_route_steps(route: RouteCount) -> list[tuple[str, int]]:
    """Return each step of `route` with its number of consecutive repeats."""
    return [(name, len(list(repeats))) for name, repeats in groupby(route.steps)]


def format_route(route: RouteCount) -> str:
    """Join the steps of `route`, and count consecutive repeats, as in "search ×3 → book"."""
    groups = group_route_steps(route)
    return " → ".join(f"{name} ×{count}" if count > 1 else name for name, count in groups) or "no calls"


def _format_value_counts(counts: list[ValueCount]) -> str:
    if len(counts) == 1:
        return counts[0].value
    return ", ".join(f"{count.value} ({pluralize(count.runs, 'run')})" for count in counts) or "not recorded"


def _format_signed_amount(value: float, unit: Unit) -> str:
    magnitude = format_amount(abs(value), unit).removesuffix("%")
    return f"{'-' if value < 0 else '+' if value else ''}{magnitude}"
