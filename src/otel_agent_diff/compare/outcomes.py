"""Compare the outcomes of two paired steps."""

from typing import Literal

from otel_agent_diff.card.model import Step
from otel_agent_diff.compare.indexed_run import IndexedRun
from otel_agent_diff.compare.model import MatchedPair
from otel_agent_diff.compare.rules import PolicyRules

# "results" and "content" name the missing data without which the outcomes cannot be compared.
type OutcomeComparison = Literal["equal", "changed", "results", "content"]


def compare_step_outcomes(
    pair: MatchedPair, baseline_run: IndexedRun, candidate_run: IndexedRun, rules: PolicyRules
) -> OutcomeComparison:
    baseline, candidate = baseline_run.steps[pair.baseline_index], candidate_run.steps[pair.candidate_index]
    if rules.get_tool_rules(baseline).fails_when:
        recorded_steps = baseline_run.card.tools[pair.baseline_index], candidate_run.card.tools[pair.candidate_index]
        if all(step.ok for step in recorded_steps) and None in (
            rules.matches_fails_when(baseline, baseline_run.card),
            rules.matches_fails_when(candidate, candidate_run.card),
        ):
            return _compare_undecided_outcomes(baseline, candidate)
    if baseline.ok == candidate.ok and (
        (baseline.ending == candidate.ending and baseline.rejected == candidate.rejected)
        or baseline_run.is_gating(pair.baseline_index) == candidate_run.is_gating(pair.candidate_index)
    ):
        return "equal"
    return "results" if any(step.ok is None and step.ending is None for step in (baseline, candidate)) else "changed"


def _compare_undecided_outcomes(baseline_step: Step, candidate_step: Step) -> OutcomeComparison:
    """Compare two steps for which `fails_when` cannot be evaluated. Equal results have equal outcomes."""
    baseline, candidate = baseline_step.result, candidate_step.result
    if not baseline or not candidate or baseline.is_partial or candidate.is_partial:
        return "results"
    is_equal = baseline.digest == candidate.digest or (baseline.masked and baseline.masked == candidate.masked)
    return "equal" if is_equal else "content"
