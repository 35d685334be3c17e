"""Name the facts that the changed prose fields of a comparison lost and gained."""

from otel_agent_diff.compare.field_rules import ChangedField
from otel_agent_diff.compare.matching import StepMatching
from otel_agent_diff.compare.model import Difference
from otel_agent_diff.compare.prose import describe_fact_changes
from otel_agent_diff.compare.rules import PolicyRules
from otel_agent_diff.policy.patterns import matches_field


def record_fact_changes(differences: list[Difference], matching: StepMatching, rules: PolicyRules) -> None:
    """Set `lost_facts` and `gained_facts` in `differences`, which were built from the deltas of `matching`."""
    baseline, candidate, noise = matching.baseline, matching.candidate, matching.comparison.noise
    for delta in matching.comparison.deltas:
        if not delta.argument_paths or delta.row.difference is None:
            continue
        patterns = rules.get_tool_rules(baseline.steps[delta.row.pair.baseline_index]).prose_fields
        for path in delta.argument_paths if patterns else ():
            if matches_field(path, patterns, rules.hasher):
                field = ChangedField(baseline, candidate, delta.row.pair, path, rules, noise)
                describe_fact_changes(field, differences[delta.row.difference].changes)
