"""Compute the verdict of each case, and aggregate the cases into a `Suite`.

The baselines of a case are normally alternatives: a candidate passes if it passes any of them. The exception is a
split execution. A program without a root span emits one trace per tool call or conversation turn, so all of its
traces must match, in order.
"""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple, get_args

from otel_agent_diff.card.model import RunCard
from otel_agent_diff.compare.case_baselines import CaseBaselines
from otel_agent_diff.compare.invariants import check_rules, rank_checks
from otel_agent_diff.compare.model import Delta, Deltas, Diff, GateSuggestion, SignalName
from otel_agent_diff.compare.signals import compute_output_f1
from otel_agent_diff.policy.model import Policy
from otel_agent_diff.progress import ProgressTracker, skip_progress
from otel_agent_diff.suite.cases import (
    CaseMatch,
    RunSet,
    get_case_id,
    is_orphan_tool_call,
    match_cases,
    select_baselines,
)
from otel_agent_diff.suite.disagreement import describe_disagreement
from otel_agent_diff.suite.grouping import VERDICTS_BY_SEVERITY, describe_cause, describe_problem, group_by_cause
from otel_agent_diff.suite.key_matching import match_cases_across_keys
from otel_agent_diff.suite.model import CaseResult, IncompleteReason, Rate, SignalCount, Suite
from otel_agent_diff.suite.search.baseline_search import BaselineSearch
from otel_agent_diff.telemetry import CLOCK_TOLERANCE_NS
from otel_agent_diff.values.hashing import Hasher

_MAX_SUGGESTIONS = 3
_ROUNDING_TOLERANCE = 1e-9

_JOIN_TRACES_REMEDY = "put one span around all that the agent does, or join its traces with --group-by ATTRIBUTE"
_REMEDY_BY_REASON = {
    IncompleteReason.ORPHAN_TOOL_CALL: (
        f"to compare a call that has a trace of its own, pass the context to its thread; or {_JOIN_TRACES_REMEDY}"
    ),
    IncompleteReason.SPLIT_EXECUTION_MISMATCH: f"to compare several traces as one run, {_JOIN_TRACES_REMEDY}",
    IncompleteReason.UNMATCHED_BASELINE: (
        "to tell repeats from different runs, name their cases with test.case.name or --case-attribute"
    ),
}


class _RunInterval(NamedTuple):
    start_ns: int
    end_ns: int


def evaluate_suite(
    baseline: RunSet, candidate: RunSet, policy: Policy, hasher: Hasher, track_progress: ProgressTracker = skip_progress
) -> Suite:
    """Compare `candidate` with `baseline` case by case, under `policy`."""
    matches = match_cases_across_keys(match_cases(baseline, candidate), policy, hasher)
    cases = [_evaluate_case(match, policy, hasher) for match in track_progress(matches, "Comparing")]
    counts = Counter(case.verdict for case in cases)
    suggestion_counts = Counter(
        suggestion for case in cases if case.verdict == "fail" and case.shown for suggestion in case.shown.suggestions
    )
    # Changing the gate affects every case, so suggest it only if it fixes at least half of the failures.
    if suggestion_counts[GateSuggestion.EFFECTS] * 2 < counts["fail"]:
        del suggestion_counts[GateSuggestion.EFFECTS]
    return Suite(
        verdict="fail" if counts["fail"] or counts["missing"] else "incomplete" if counts["incomplete"] else "pass",
        reasons=[
            f"{counts[verdict]:,} {'failed' if verdict == 'fail' else verdict}"
            for verdict in VERDICTS_BY_SEVERITY
            if counts[verdict]
        ],
        gate=policy.gate,
        passed=Rate(counts["pass"], len(cases) - counts["new"]),
        succeeded=(_compute_success_rate(baseline.cards), _compute_success_rate(candidate.cards)),
        groups=group_by_cause(cases, describe_cause),
        problems=group_by_cause(cases, describe_problem),
        signals=_count_signals(cases),
        deltas=Deltas(**{metric: sum_deltas(cases, metric) for metric in Deltas.__struct_fields__}),
        suggestions=[suggestion for suggestion, _ in suggestion_counts.most_common(_MAX_SUGGESTIONS)],
        notes=[
            *(remedy for reason, remedy in _REMEDY_BY_REASON.items() if any(case.doubt is reason for case in cases)),
            *dict.fromkeys(note for case in cases for diff in case.diffs for note in diff.format_notes),
            *describe_disagreement(list(filter(_has_repeated_baselines, matches)), policy, hasher),
        ],
        cases=cases,
    )


def _evaluate_case(match: CaseMatch, policy: Policy, hasher: Hasher) -> CaseResult:
    baselines, candidates = CaseBaselines(match.baselines), match.candidates
    case = CaseResult(name=match.name, verdict="incomplete", baselines=len(baselines), candidates=len(candidates))
    if not baselines:
        checks = rank_checks(check_rules(card, policy, hasher) for card in candidates)
        case.checks = [check for check in checks if check.verdict != "pass"]
    if case.checks:
        case.verdict = case.checks[0].verdict
        return case
    if not baselines and any(map(is_orphan_tool_call, candidates)):
        case.doubt = IncompleteReason.ORPHAN_TOOL_CALL
        return case
    if not baselines or not candidates:
        case.verdict = "missing" if baselines else "new"
        return case
    if is_split := _is_split_execution(baselines) or _is_split_execution(candidates):
        case.diffs = _compare_one_to_one(baselines, candidates, policy, hasher)
    else:
        case.diffs = _compare_with_alternatives(baselines, candidates, policy, hasher)
    case.passed, incomplete_count = (
        sum(diff.verdict == verdict for diff in case.diffs) for verdict in ("pass", "incomplete")
    )
    required_count = (1 if is_split else policy.min_pass_rate) * len(candidates) - _ROUNDING_TOLERANCE
    # `min_pass_rate` does not apply to `[[rules]]`, which hold for every run.
    if violating_diff := next((diff for diff in case.diffs if diff.violations), None):
        case.verdict, case.shown = "fail", violating_diff
        return case
    if case.passed < required_count:
        case.verdict = "incomplete" if case.passed + incomplete_count >= required_count else "fail"
    elif is_split and not (len(baselines) == len(candidates) and _is_order_preserved(case.diffs)):
        case.doubt = IncompleteReason.SPLIT_EXECUTION_MISMATCH
    elif not get_case_id(baselines[0]) and not _are_all_baselines_matched(baselines, case.diffs, policy, hasher):
        case.doubt = IncompleteReason.UNMATCHED_BASELINE
    elif undecided := [
        diff for diff in case.diffs if diff.verdict != "pass" and check_rules(diff.candidate, policy, hasher).reasons
    ]:
        case.shown = undecided[0]
        return case
    else:
        case.verdict = "pass"
    case.shown = None if case.doubt else next(diff for diff in case.diffs if diff.verdict == case.verdict)
    return case


def _has_repeated_baselines(match: CaseMatch) -> bool:
    baselines = match.baselines
    return len(baselines) > 1 and get_case_id(baselines[0]) is not None and not _is_split_execution(baselines)


def _is_split_execution(cards: Sequence[RunCard]) -> bool:
    """Return whether `cards` are the traces of one execution, rather than repeated runs."""
    # With a few-shot prompt every run appears to resume a conversation, so require both values of `resumes`.
    return len(cards) > 1 and (any(map(is_orphan_tool_call, cards)) or len({card.resumes for card in cards}) > 1)


def _compare_with_alternatives(
    baselines: CaseBaselines, candidates: list[RunCard], policy: Policy, hasher: Hasher
) -> list[Diff]:
    """Compare each of `candidates` with the nearest of `baselines`."""
    are_repeats = get_case_id(baselines[0]) is not None  # Runs that share only a file may be different tasks.
    # Then the nearest baseline of a tolerated failure counts as matched, so it affects the verdict.
    is_exhaustive = not are_repeats and policy.min_pass_rate < 1
    searches = (
        BaselineSearch(select_baselines(baselines, card), card, policy, hasher, are_repeats=are_repeats)
        for card in candidates
    )
    return [search.find_nearest(is_exhaustive=is_exhaustive) for search in searches]


def _compare_one_to_one(
    baselines: CaseBaselines, candidates: list[RunCard], policy: Policy, hasher: Hasher
) -> list[Diff]:
    """Compare each of `candidates` with the nearest of `baselines` that no earlier candidate has passed."""
    unmatched = baselines.mask
    diffs = []
    for card in candidates:
        remaining = select_baselines(baselines.select_subset(unmatched or baselines.mask), card)
        search = BaselineSearch(remaining, card, policy, hasher, are_repeats=False)
        diffs.append(diff := search.find_nearest(is_exhaustive=True))
        if diff.verdict == "pass":
            unmatched &= ~baselines.get_masks(id)[id(diff.baseline)]
    return diffs


def _is_order_preserved(diffs: list[Diff]) -> bool:
    """Return whether the candidates of `diffs`, which are sorted by start time, ran in the order of their baselines.

    Runs that overlap in either execution are unordered.
    """
    pairs = [(_get_interval(diff.baseline), _get_interval(diff.candidate)) for diff in diffs]
    pending = sorted(pairs, key=lambda pair: pair[1].end_ns, reverse=True)  # The next candidate to end is last.
    latest_start_ns = 0  # Over the baselines of the candidates that have ended.
    for baseline, candidate in pairs:
        while pending and pending[-1][1].end_ns < candidate.start_ns:
            latest_start_ns = max(latest_start_ns, pending.pop()[0].start_ns)
        if baseline.end_ns < latest_start_ns:
            return False
    return True


def _get_interval(card: RunCard) -> _RunInterval:
    # `started` is truncated to milliseconds, so shorten the interval to keep consecutive runs from overlapping.
    start_ns = round(datetime.fromisoformat(card.started).timestamp() * 1000) * 10**6
    return _RunInterval(start_ns, start_ns + max(card.totals.duration_us * 1000 - CLOCK_TOLERANCE_NS, 0))


def _are_all_baselines_matched(baselines: CaseBaselines, diffs: list[Diff], policy: Policy, hasher: Hasher) -> bool:
    """Return whether each of `baselines` is the baseline of one of `diffs`, or is passed by one of their candidates."""
    unmatched = baselines.mask - sum({baselines.get_masks(id)[id(diff.baseline)] for diff in diffs})
    for diff in diffs:
        search = BaselineSearch(baselines, diff.candidate, policy, hasher, are_repeats=False)
        unmatched &= ~search.find_all_passed(unmatched)
    return not unmatched


def _compute_success_rate(cards: list[RunCard]) -> Rate:
    return Rate(sum(card.outcome in ("ok", "unknown") for card in cards), len(cards))


def _count_signals(cases: list[CaseResult]) -> list[SignalCount]:
    diffs = [diff for case in cases for diff in case.diffs]
    fired = [(case.name, signal) for case in cases for diff in case.diffs for signal in diff.signals]
    has_required_data = {
        "output-drift": any(compute_output_f1(diff.baseline, diff.candidate) is not None for diff in diffs),
        "cost-bloat": any(diff.deltas.cost.change is not None for diff in diffs),
    }
    return [
        SignalCount(
            name=name,
            cases=list(dict.fromkeys(case_name for case_name, signal in fired if signal.name == name)),
            gates=any(signal.gates for _, signal in fired if signal.name == name),
            is_known=has_required_data.get(name, bool(diffs)),
        )
        for name in get_args(SignalName)
    ]


def sum_deltas(cases: list[CaseResult], metric: str) -> Delta:
    """Sum the per-case means of `metric`, a field of `Deltas`. A sum is None if any run lacks the metric."""
    deltas: list[Delta] = [getattr(diff.deltas, metric) for case in cases for diff in case.diffs]
    run_counts = [len(case.diffs) for case in cases for _ in case.diffs]

    def sum_means(values: list[float | None]) -> float | None:
        terms = [value / run_count for value, run_count in zip(values, run_counts, strict=True) if value is not None]
        return round(sum(terms), 9) if terms and len(terms) == len(values) else None

    return Delta(
        a=sum_means([delta.a for delta in deltas]),
        b=sum_means([delta.b for delta in deltas]),
        is_estimate=any(delta.is_estimate for delta in deltas),
    )
