"""Compare two populations of runs: test every feature, decide the verdict, and collect what the reports show."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Set

from otel_agent_diff.compare.signals import format_name_list
from otel_agent_diff.compare.verdict import format_gap_reason
from otel_agent_diff.policy.model import Policy
from otel_agent_diff.population.agreement import Agreement
from otel_agent_diff.population.configuration import find_configuration_shifts
from otel_agent_diff.population.estimates import (
    add_evidence,
    build_shift,
    compute_detectable_rate,
    estimate_column,
    round_number,
)
from otel_agent_diff.population.features import Column, FeatureTable
from otel_agent_diff.population.gating import GatingRules
from otel_agent_diff.population.labels import describe_feature
from otel_agent_diff.population.missing_data import GapFinder
from otel_agent_diff.population.model import ALPHA, MIN_SAMPLE_SIZE, Feature, PermutationTest, Shift, Side, Stats
from otel_agent_diff.population.permutations import PERMUTATION_COUNT
from otel_agent_diff.population.records import RunRecord
from otel_agent_diff.population.sample import Coverage, Sample, sort_records
from otel_agent_diff.population.statistic import ColumnTester, MaxT
from otel_agent_diff.population.summaries import build_distributions, count_routes
from otel_agent_diff.progress import ProgressTracker, skip_progress

_MAX_INSIGNIFICANT_SHIFTS = 100
_MAX_SHIFT_REASONS = 3


def compare_populations(
    baseline: Iterable[RunRecord],
    candidate: Iterable[RunRecord],
    policy: Policy,
    *,
    labels: tuple[str, str] = ("baseline", "candidate"),
    fail_on: Set[str] = frozenset(),
    track_progress: ProgressTracker = skip_progress,
) -> Stats:
    """Compare the runs of `candidate` with those of `baseline`, neither of which may be empty.

    `fail_on` is the result of `parse_fail_on`. The result does not depend on the order of the records.
    """
    sample = Sample(sort_records(baseline), sort_records(candidate))
    table, gating = FeatureTable(sample), GatingRules(policy, fail_on)
    shifts, critical_value = _test_features(sample, table, gating, track_progress)
    # The state gate does not need the steps.
    size_coverage = table.full_coverage if policy.gate == "state" else table.call_coverage
    test = PermutationTest(
        method="paired" if sample.is_paired else "unpaired",
        shared_cases=sample.shared_case_count,
        permutations=PERMUTATION_COUNT,
        features=len(shifts),
        alpha=ALPHA,
        sample_size=round_number(size_coverage.size),
        min_sample_size=MIN_SAMPLE_SIZE,
        additional_runs=size_coverage.count_additional_runs(),
        detectable_rate=compute_detectable_rate(sample, table.call_coverage, critical_value),
    )
    configuration = list(find_configuration_shifts(sample))
    for change in configuration:
        change.gates = "configuration" in gating.features and change.what in ("model", "prompt", "tools")
    gaps = GapFinder(sample, policy, gating).find_gaps(shifts, table.untested_scores)
    failures = _describe_failures(shifts) + [f"{change.what} changed" for change in configuration if change.gates]
    baseline_violations, candidate_violations = _count_violations(sample)
    # A rule is an assertion, so its first violation needs no statistical evidence.
    is_gated = any(shift.gates and shift.feature == "violation" for shift in shifts)
    failures += ["rule violated"] if candidate_violations and not (baseline_violations or is_gated) else []
    incomplete_reasons = list(dict.fromkeys(format_gap_reason(gap) for gap in gaps if not gap.allowed))
    incomplete_reasons += ["too few runs"] if test.additional_runs else []
    baseline_side, candidate_side = (
        Side(label=label, runs=len(tested) + len(excluded), cases=case_count, tested_runs=len(tested))
        for label, tested, excluded, case_count in zip(
            labels, sample.sides, sample.excluded, sample.case_counts, strict=True
        )
    )
    return Stats(
        verdict="fail" if failures else "incomplete" if incomplete_reasons else "pass",
        reasons=failures or incomplete_reasons,
        baseline=baseline_side,
        candidate=candidate_side,
        test=test,
        shifts=shifts[: sum(shift.is_significant for shift in shifts) + _MAX_INSIGNIFICANT_SHIFTS],
        configuration=configuration,
        routes=count_routes(sample),
        distributions=list(build_distributions(sample, table)),
        gaps=gaps,
        notes=list(_iter_notes(sample, policy, gating)),
    )


def _count_violations(sample: Sample) -> list[int]:
    """Count the runs of each side that violate a rule, including those that the test leaves out."""
    return [
        sum(record.rules_verdict == "fail" for record in tested + excluded)
        for tested, excluded in zip(sample.sides, sample.excluded, strict=True)
    ]


def _test_features(
    sample: Sample, table: FeatureTable, gating: GatingRules, track_progress: ProgressTracker
) -> tuple[list[Shift], float]:
    """Return the sorted shifts of all features, and the critical value of their statistics."""
    agreements = {agreement.column: agreement for agreement in _build_agreements(sample, table) if agreement.size}
    columns_by_coverage: dict[Coverage, list[Column]] = defaultdict(list)
    for column in (*table.columns, *agreements):
        columns_by_coverage[column.coverage].append(column)
    max_t, results = MaxT(), []
    for seed, coverage in enumerate(track_progress(list(columns_by_coverage), "Testing")):
        tester, columns = ColumnTester(sample, coverage, seed), columns_by_coverage[coverage]
        for column, case_sums, statistics in tester.iter_statistics(item for item in columns if item not in agreements):
            results.append((column, max_t.add_statistics(statistics), estimate_column(column, case_sums, sample)))
        for agreement in filter(None, map(agreements.get, columns)):
            statistic = max_t.add_statistics(agreement.compute_statistics(tester.permutations))
            results.append((agreement.column, statistic, agreement.estimate_rates()))
    shifts = []
    for column, statistic, estimate in results:
        shifts.append(shift := build_shift(column, estimate, max_t.get_p_value(statistic)))
        shift.gates = gating.is_gating(
            shift, is_lower_better=column.is_lower_better, has_failed_writes=column.has_failed_writes
        )
        if shift.is_significant and column in agreements:
            agreements[column].add_evidence(shift)
        elif shift.is_significant:
            add_evidence(shift, column, sample)
    return sorted(shifts, key=_get_sort_key), max_t.get_critical_value()


def _build_agreements(sample: Sample, table: FeatureTable) -> Iterator[Agreement]:
    if not sample.has_repeats:
        return
    records, mixed_case_ids = sample.records, sample.mixed_case_ids
    state_keys = sample.state_keys
    signatures_by_feature: dict[Feature, list[bytes | None]] = {
        "agreement": [None if record.case_id in mixed_case_ids else record.write_signature for record in records],
        "state": [
            record.state_signature
            if record.state_keys == state_keys.get(record.case_id) and record.case_id not in mixed_case_ids
            else None
            for record in records
        ],
    }
    for feature, signatures in signatures_by_feature.items():
        if any(signatures):
            yield Agreement(feature, signatures, sample, table)


def _get_sort_key(shift: Shift) -> tuple[bool, bool, float, str, str, str]:
    """Order by size: the difference of two rates, or that of two means as a fraction of their sum."""
    size = abs(shift.candidate - shift.baseline)
    if size and shift.unit != "rate":
        size /= abs(shift.baseline) + abs(shift.candidate)
    return not shift.gates, not shift.is_significant, -size, shift.feature, shift.name or "", shift.unit


def _describe_failures(shifts: list[Shift]) -> list[str]:
    reasons = list(
        dict.fromkeys(
            f"{describe_feature(shift.feature, shift.name)}: {'up' if shift.candidate > shift.baseline else 'down'}"
            for shift in shifts
            if shift.gates
        )
    )
    omitted_count = len(reasons) - _MAX_SHIFT_REASONS
    return reasons[:_MAX_SHIFT_REASONS] + ([f"{omitted_count:,} more"] if omitted_count > 0 else [])


def _iter_notes(sample: Sample, policy: Policy, gating: GatingRules) -> Iterator[str]:
    """Yield what the test did not compare."""
    baseline, candidate = (tested + excluded for tested, excluded in zip(sample.sides, sample.excluded, strict=True))
    baseline_writes = {name for record in baseline if record.calls for name in record.calls.wrote}
    for name, excluded in zip(("baseline", "candidate"), sample.excluded, strict=True):
        if excluded:
            yield f"{len(excluded):,} {name} runs were not tested, because the other side lacks their cases"
    untested_writes = {name for record in sample.excluded[1] if record.calls for name in record.calls.wrote}
    if names := sorted(untested_writes - baseline_writes):
        yield f"untested candidate runs wrote with {format_name_list(names)}, which no baseline run did"
    if (counts := _count_violations(sample))[1]:
        yield (
            f"{counts[0]:,} baseline and {counts[1]:,} candidate runs violate the policy's [[rules]]; "
            "`otel-agent-diff check` lists them"
        )
    has_writes = baseline_writes and "agreement" in gating.features
    if has_writes and not sample.has_repeats:
        yield "arguments were not compared: that needs shared cases with repeats"
    elif has_writes and sample.unrepeated_case_count:
        yield f"arguments were not compared in the {sample.unrepeated_case_count:,} cases with one run a side"
    if sample.has_repeats and (
        names := sorted(
            name for table in (policy.tools, policy.probes) for name, rules in table.items() if rules.tolerance
        )
    ):
        yield f"the fields of {format_name_list(names)} that have a tolerance were not compared"
    baseline_scores, candidate_scores = (
        {score.name for record in side for score in record.scores} for side in (baseline, candidate)
    )
    if names := sorted(candidate_scores - baseline_scores):
        yield f"only the candidate has the score {format_name_list(names)}"
    if gating.untested_signals:
        yield f"stats has no feature for these values of the policy's fail_on: {', '.join(gating.untested_signals)}"
