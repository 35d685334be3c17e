"""Compare two cards under a policy: match their steps, decide the verdict, and explain the differences.

A stage is skipped if its input is empty, so that a plain diff does not import it.
"""

__lazy_modules__ = [
    "otel_agent_diff.compare.attribution",
    "otel_agent_diff.compare.content_references",
    "otel_agent_diff.compare.error_messages",
    "otel_agent_diff.compare.fact_changes",
    "otel_agent_diff.compare.findings",
    "otel_agent_diff.compare.invariants",
    "otel_agent_diff.compare.risk",
    "otel_agent_diff.compare.suggestions",
]

from collections.abc import Sequence

from msgspec.structs import replace

from otel_agent_diff.card.model import RunCard
from otel_agent_diff.compare import channels
from otel_agent_diff.compare.answer import AnswerComparison
from otel_agent_diff.compare.answer_prose import apply_answer_rule
from otel_agent_diff.compare.attribution import assign_attributions
from otel_agent_diff.compare.causes import assign_origins, build_step_differences, find_causes, find_reconvergence
from otel_agent_diff.compare.content_references import annotate_content_references
from otel_agent_diff.compare.error_messages import record_error_messages
from otel_agent_diff.compare.fact_changes import record_fact_changes
from otel_agent_diff.compare.findings import find_patterns
from otel_agent_diff.compare.gaps import find_gaps, find_possibly_lost_rows, records_configuration
from otel_agent_diff.compare.indexed_run import IndexedRun
from otel_agent_diff.compare.invariants import check_rules
from otel_agent_diff.compare.matching import match_steps
from otel_agent_diff.compare.model import (
    ConfigurationChange,
    Diff,
    Difference,
    Gap,
    GateSuggestion,
    IgnoredDifference,
    IgnoreReason,
    RuleCheck,
    Variation,
)
from otel_agent_diff.compare.probes import ProbeComparison, apply_state_gate
from otel_agent_diff.compare.reconciliation import reconcile_cards
from otel_agent_diff.compare.risk import assign_risks, select_main_difference
from otel_agent_diff.compare.rules import PolicyRules, is_effect, list_read_only_tools
from otel_agent_diff.compare.scores import compare_scores
from otel_agent_diff.compare.signals import compute_deltas, find_signals
from otel_agent_diff.compare.suggestions import suggest_policy_lines
from otel_agent_diff.compare.verdict import VerdictResult
from otel_agent_diff.policy.model import Policy
from otel_agent_diff.policy.patterns import matches_file
from otel_agent_diff.values.hashing import Hasher


def compare_cards(
    baseline: RunCard, candidate: RunCard, policy: Policy, hasher: Hasher, case_baselines: Sequence[RunCard] = ()
) -> Diff:
    """Compare `candidate` with `baseline`. `hasher` has the key of the cards, if they share one.

    `case_baselines` are all baselines that count for `candidate`, including `baseline`. Calls that get the same
    `CaseBaselines` instance compute the case's profile once.
    """
    return Comparison(baseline, candidate, policy, hasher, case_baselines).build_diff()


class Comparison:
    """Finds the `differences`, `gaps` and `verdict` on construction. The parameters are as in `compare_cards`."""

    def __init__(
        self,
        baseline: RunCard,
        candidate: RunCard,
        policy: Policy,
        hasher: Hasher,
        case_baselines: Sequence[RunCard] = (),
    ) -> None:
        hasher = hasher if baseline.key_id or candidate.key_id else Hasher()  # A suite may mix unkeyed and keyed cases.
        rules = self._rules = PolicyRules(policy, hasher, case_baselines)
        cards = self._reconciled = reconcile_cards(baseline, candidate, hasher)
        self._originals = baseline, candidate
        self._cards = apply_answer_rule(cards.baseline, cards.candidate, policy.answer)
        self._runs = (
            rules.index_run(self._cards[0], cards.excluded_indexes[0]),
            rules.index_run(self._cards[1], cards.excluded_indexes[1]),
        )
        self._matching = match_steps(*self._runs, rules)
        self._variations: list[Variation] = []
        if len(case_baselines) > 1 and policy.allows_variation and not cards.has_different_keys:
            from otel_agent_diff.compare.case_variation import apply_case_variation  # Most policies do not need it.

            self._variations = apply_case_variation(baseline, candidate, self._matching, rules)
        self._actions, self._ignored = self._compare_actions()
        self.differences, channel_gaps, self._configuration = self._compare_channels()
        self._deltas = compute_deltas(*self._cards, policy)
        labelled_cards = {"the baseline": self._cards[0], "the candidate": self._cards[1]}
        gaps = find_gaps(labelled_cards, self._matching.comparison, self._deltas, policy)
        rule_check = check_rules(candidate, policy, hasher) if policy.rules else RuleCheck("", None)
        self.gaps, self._violations = (
            cards.merge_gaps(gaps + channel_gaps, policy) + rule_check.gaps,
            rule_check.violations,
        )
        if self.gaps:
            annotate_content_references(self.gaps, labelled_cards)
        self._signals = find_signals(*self._cards, self.differences, self._deltas, policy)
        self._result = VerdictResult(
            self.differences,
            gaps=self.gaps,
            configuration=self._configuration,
            deltas=self._deltas,
            signals=self._signals,
            policy=policy,
            violations=self._violations,
        )
        self.verdict = self._result.verdict

    def build_diff(self) -> Diff:
        """Explain the differences, and return the complete result."""
        (baseline, candidate), runs, actions, matching = self._cards, self._runs, self._actions, self._matching
        suggestions, gate = self._list_suggestions(), self._rules.policy.gate
        causes = find_causes(actions, *runs)
        is_recorded = records_configuration(baseline) and records_configuration(candidate)
        assign_origins(causes, *runs, is_same_configuration=False if self._configuration else is_recorded or None)
        if self.differences:
            record_error_messages(self.differences, baseline, candidate)
            assign_risks(actions, *runs, matching.comparison.check_rewording)
        diff = Diff(
            verdict=self.verdict,
            reasons=self._result.reasons,
            violations=self._violations,
            gate=gate,
            aligner=matching.alignment.aligner,
            first=actions[0] if actions else None,
            consequences=causes[0].consequences if causes else [],
            differences=self.differences,
            lead=next((cause for cause in causes if cause.gates), causes[0] if causes else None),
            main=select_main_difference(self.differences, causes) if self.differences else None,
            causes=causes,
            reconverges=find_reconvergence(matching.alignment.rows),
            findings=find_patterns(actions, matching) if actions or candidate.files_recorded else [],
            signals=self._signals,
            suggestions=suggestions,
            reads=list_read_only_tools(runs[0].steps + runs[1].steps) if gate == "effects" else [],
            gaps=self.gaps,
            configuration=self._configuration,
            channels=self._result.get_channel_states(baseline, candidate),
            deltas=self._deltas,
            excused=self._ignored,
            variations=self._variations,
            notes=[
                *self._reconciled.notes,
                *(f"baseline: {note}" for note in baseline.notes),
                *(f"candidate: {note}" for note in candidate.notes),
            ],
            format_notes=self._reconciled.notes,
            rows=matching.alignment.rows,
            baseline=self._originals[0],
            candidate=self._originals[1],
        )
        if causes:
            assign_attributions(diff, is_configuration_recorded=is_recorded)
        return diff

    def _compare_actions(self) -> tuple[list[Difference], list[IgnoredDifference]]:
        """Return the steps and then the files that differ, and the differences in them that are ignored."""
        matching, rules, policy = self._matching, self._rules, self._rules.policy
        rows = matching.alignment.rows
        actions = build_step_differences(matching.comparison, *self._runs, rules)
        if policy.tools:
            record_fact_changes(actions, matching, rules)
        for row in find_possibly_lost_rows(rows, *self._runs, policy):
            if row.difference is not None:
                actions[row.difference].gates = False
        ignored = [*matching.comparison.ignored, *rules.find_ignored(rows, *self._runs)]
        if all(card.files_recorded or not card.run_id for card in self._cards):
            for file in channels.compare_files(*self._cards):
                if policy.ignore_files and matches_file(file.name, policy.ignore_files):
                    ignored.append(IgnoredDifference(file.name, file.a, file.b, "file", "", IgnoreReason.POLICY))
                else:
                    actions.append(file)
        return actions, ignored

    def _compare_channels(self) -> tuple[list[Difference], list[Gap], list[ConfigurationChange]]:
        """Return all differences, the gaps of the probes and the answer, and the changes of configuration."""
        cards, matching, rules = self._cards, self._matching, self._rules
        conversations = channels.pair_conversations(*cards, matching.alignment.rows)
        reconciled_cards = self._reconciled.baseline, self._reconciled.candidate
        answers = AnswerComparison(self._originals, reconciled_cards, matching, rules)
        probes = ProbeComparison(*self._runs, rules)
        self._ignored += probes.ignored
        differences = [
            *self._actions,
            *probes.differences,
            *channels.compare_outcomes(*cards),
            *compare_scores(*cards),
            *answers.differences,
            *channels.compare_logs(*cards),
            *channels.compare_turns(*cards, conversations, matching.comparison.noise),
        ]
        if rules.policy.gate == "state":
            apply_state_gate(differences, self._runs[1], rules)
        return differences, probes.gaps + answers.gaps, channels.compare_configuration(*cards, conversations)

    def _list_suggestions(self) -> list[str]:
        if self.verdict != "fail":
            return []
        rules, matching = self._rules, self._matching
        lines = suggest_policy_lines(self._actions, *self._runs, rules, matching.comparison.check_rewording)
        if (
            rules.policy.gate == "steps"
            and self._result.fails_only_on_steps
            and _may_have_same_effects(self._actions, *self._runs, is_one_to_one=matching.alignment.aligner == "key")
        ):
            policy = replace(rules.policy, gate="effects")
            if Comparison(*self._originals, policy, rules.hasher, rules.case_baselines).verdict == "pass":
                lines.insert(0, GateSuggestion.EFFECTS)
        return lines


def find_baseline_gaps(card: RunCard, policy: Policy, hasher: Hasher) -> list[Gap]:
    """Return the gaps that comparing `card` with itself has. Their messages refer to the run as "it"."""
    rules = PolicyRules(policy, hasher)
    comparison = match_steps(rules.index_run(card), rules.index_run(card), rules).comparison
    gaps = find_gaps({"it": card}, comparison, compute_deltas(card, card, policy), policy)
    annotate_content_references(gaps, {"it": card})
    return gaps


def _may_have_same_effects(
    differences: list[Difference], baseline: IndexedRun, candidate: IndexedRun, is_one_to_one: bool
) -> bool:
    """Rule out the `effects` gate cheaply, so that most failing runs are not compared a second time."""
    pairs = [difference.pair for difference in differences if difference.gates and "arguments" in difference.classes]
    if is_one_to_one and any(
        is_effect(baseline.steps[pair.baseline_index]) and is_effect(candidate.steps[pair.candidate_index])
        for pair in pairs
    ):
        return False
    baseline_names, candidate_names = (
        sorted(step.name for step in run.steps if is_effect(step)) for run in (baseline, candidate)
    )
    return baseline_names == candidate_names
