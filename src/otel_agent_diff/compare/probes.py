"""Compare the state probes of two runs, and apply the `state` gate."""

from collections.abc import Iterator

from otel_agent_diff.card.model import RunCard
from otel_agent_diff.compare.indexed_run import IndexedRun
from otel_agent_diff.compare.model import Difference, Gap, IgnoredDifference, MatchedPair
from otel_agent_diff.compare.rules import PolicyRules
from otel_agent_diff.policy.model import Policy
from otel_agent_diff.policy.patterns import get_tool_rules

_STEP_DATA = frozenset({"arguments", "results", "content", "calls"})
_STATE_KINDS = frozenset({"file", "probe", "run", "score"})
_RECORDING_REMEDY = "use watch_state or watch_files, or record with --probe or --worktree"


class ProbeComparison:
    """The `differences` and `ignored` values of the probes of two runs, and the `gaps` of those that both recorded."""

    def __init__(self, baseline: IndexedRun, candidate: IndexedRun, rules: PolicyRules) -> None:
        self.differences: list[Difference] = []
        self.ignored: list[IgnoredDifference] = []
        self.gaps: list[Gap] = []
        baseline_probes, candidate_probes = baseline.card.probes, candidate.card.probes
        index_by_name = {probe.name: index for index, probe in enumerate(candidate_probes) if probe.cells}
        pairs, has_changed_cells = [], False
        for index, probe in enumerate(baseline_probes):
            if not probe.cells or probe.name not in index_by_name:
                continue
            other_probe = candidate_probes[index_by_name[probe.name]]
            if probe.key_id == other_probe.key_id:
                pairs.append(MatchedPair(index, index_by_name[probe.name]))
                has_changed_cells |= probe.cells != other_probe.cells
            else:
                remedy = "record both runs with the same OTEL_AGENT_DIFF_KEY; watch_state uses it too"
                self.gaps.append(Gap("state", f"probe {probe.name} was digested with different keys", remedy))
        if has_changed_cells:
            self._compare_values(pairs, baseline, candidate, rules)
        for gap in self.gaps:
            gap.allowed = gap.missing in rules.policy.allow_missing

    def _compare_values(
        self, pairs: list[MatchedPair], baseline: IndexedRun, candidate: IndexedRun, rules: PolicyRules
    ) -> None:
        from otel_agent_diff.compare.probe_comparison import compare_probe_values  # A plain diff does not need it.

        for item in compare_probe_values(pairs, baseline, candidate, rules):
            if isinstance(item, Difference):
                self.differences.append(item)
            elif isinstance(item, Gap):
                self.gaps.append(item)
            else:
                self.ignored.append(item)


def find_state_gaps(runs: dict[str, RunCard], policy: Policy) -> Iterator[Gap]:
    """Yield a gap for each probe that one of `runs` lacks, and under the `state` gate for having no state at all."""
    names = sorted({probe.name for card in runs.values() for probe in card.probes})
    for label, card in runs.items() if names else ():
        probes = {probe.name: probe for probe in card.probes}
        for name in names:
            if name not in probes:
                yield Gap("state", f"{label} lacks probe {name}", "record the same probes in both runs")
            elif not probes[name].cells:
                message = f"probe {name} of {label} has no value: {probes[name].error}"
                yield Gap("state", message, "correct the probe, and record the run again")
    if policy.gate == "state" and not names and not any(card.files_recorded for card in runs.values()):
        yield Gap("state", "the state gate needs files or probes, and neither was recorded", _RECORDING_REMEDY)


def is_needed_by_state_gate(gap: Gap, policy: Policy) -> bool:
    """Return whether `gap` matters although the steps do not gate."""
    return gap.missing not in _STEP_DATA or gap.missing in policy.fail_on


def apply_state_gate(differences: list[Difference], candidate: IndexedRun, rules: PolicyRules) -> None:
    """Accept the `differences` in how the state was reached, except what the policy explicitly requires."""
    for difference in differences:
        if difference.gates and difference.kind not in _STATE_KINDS:
            if difference.kind == "answer":
                difference.gates = rules.policy.answer is not None
            else:
                is_required = get_tool_rules(difference.name, rules.policy).required
                difference.gates = is_required and difference.name not in candidate.successful_tools
