"""Format the parts of a `Suite` as short display strings. The caller escapes them."""

import shlex
from typing import NamedTuple

from msgspec.structs import asdict

from otel_agent_diff.card.model import SHORT_ID_LENGTH
from otel_agent_diff.compare.model import ConfigurationChange, Diff
from otel_agent_diff.report.labels import format_metric, list_ignored_counts, mark_estimate, mark_failing
from otel_agent_diff.report.text import get_display_width, pluralize
from otel_agent_diff.report.text_edits import list_edited_settings
from otel_agent_diff.report.tolerated import list_tolerances
from otel_agent_diff.suite.model import CaseResult, SignalCount, Suite

_MAX_CASE_NAME_WIDTH = 68  # Two full run ids are shorter than a longer name.


class FormattedTotal(NamedTuple):
    label: str
    baseline: str
    candidate: str
    is_known: bool  # False if neither side recorded it.


def format_suite_reasons(suite: Suite) -> str:
    return ", ".join([f"{suite.passed.count:,} of {pluralize(suite.passed.of, 'case')} passed", *suite.reasons])


def list_suite_details(suite: Suite) -> list[str]:
    """List the details that follow the verdict in the header."""
    details = [f"gate: {suite.gate}"]
    if any(len(case.diffs) > 1 for case in suite.cases):
        details.append(f"{sum(case.passed for case in suite.cases):,} of {len(_list_diffs(suite)):,} runs passed")
    return details


def format_case_name(case: CaseResult) -> str:
    return f"{case.name} ({case.passed} of {len(case.diffs)} passed)" if len(case.diffs) > 1 else case.name


def list_totals(suite: Suite) -> list[FormattedTotal]:
    baseline, candidate = (f"{rate.count:,}/{rate.of:,}" for rate in suite.succeeded)
    metric_totals = [
        FormattedTotal(
            label=mark_estimate(metric, delta.is_estimate),
            baseline=format_metric(metric, delta.a),
            candidate=format_metric(metric, delta.b),
            is_known=delta.a is not None or delta.b is not None,
        )
        for metric, delta in asdict(suite.deltas).items()
    ]
    return [FormattedTotal("runs without an error", baseline, candidate, is_known=True), *metric_totals]


def format_signal_count(signal: SignalCount) -> str:
    return mark_failing(f"{len(signal.cases):,}", signal.gates) if signal.is_known else "unknown"


def list_read_only_tools(suite: Suite) -> list[str]:
    return sorted({name for diff in _list_diffs(suite) for name in diff.reads})


def list_suite_ignored_counts(suite: Suite) -> list[str]:
    return list_ignored_counts([ignored for diff in _list_diffs(suite) for ignored in diff.excused])


def list_suite_tolerances(suite: Suite) -> list[tuple[str, list[str]]]:
    return list_tolerances(_list_diffs(suite))


def list_suite_edited_settings(suite: Suite) -> list[ConfigurationChange]:
    return list_edited_settings(_list_diffs(suite))


def list_flaky_cases(suite: Suite) -> list[str]:
    """Name the cases that pass only because `min_pass_rate` allows some of their runs to fail."""
    return [format_case_name(case) for case in suite.cases if case.verdict == "pass" and case.passed < len(case.diffs)]


def format_effects_pass_count(suite: Suite) -> str:
    """Count the failed runs that would pass under the `effects` gate, as in "2 of 3 failed runs"."""
    failed = [diff for diff in _list_diffs(suite) if diff.verdict == "fail"]
    return f"{sum(diff.passes_under_effects_gate for diff in failed):,} of {pluralize(len(failed), 'failed run')}"


def _list_diffs(suite: Suite) -> list[Diff]:
    return [diff for case in suite.cases for diff in case.diffs]


class RunOptionFormatter:
    """Formats the `--run` options that make the same command show one pair of runs from a suite."""

    def __init__(self, suite: Suite) -> None:
        diffs = _list_diffs(suite)
        ids_by_side = {diff.baseline.run_id for diff in diffs}, {diff.candidate.run_id for diff in diffs}
        prefixes = {(side, run_id[:SHORT_ID_LENGTH]) for side, run_ids in enumerate(ids_by_side) for run_id in run_ids}
        # A prefix is known to be unique only if every run appears in a diff.
        is_unique = len(prefixes) == sum(case.baselines + case.candidates for case in suite.cases)
        is_lowercase = all(prefix == prefix.lower() for _, prefix in prefixes)
        self._id_length = SHORT_ID_LENGTH if is_unique and is_lowercase else None

    def format_options(self, case: CaseResult, diff: Diff) -> str:
        """Select `diff` by the name of `case` if that is unambiguous and short, and by run ids otherwise."""
        is_named = diff.baseline.case == diff.candidate.case == case.name and case.name.isprintable()
        if is_named and case.baselines == case.candidates == 1 and get_display_width(case.name) <= _MAX_CASE_NAME_WIDTH:
            return f"--run {shlex.quote(case.name)}"
        cards = diff.baseline, diff.candidate
        return " ".join(f"--run {shlex.quote(card.run_id[: self._id_length])}" for card in cards)
