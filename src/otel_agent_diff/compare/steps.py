"""Compare the two steps of each alignment row by their digests."""

__lazy_modules__ = [
    "otel_agent_diff.compare.call_order",
    "otel_agent_diff.compare.prose",
    "otel_agent_diff.compare.unordered_lists",
]

from typing import Literal

from otel_agent_diff.card.model import Result, Step
from otel_agent_diff.compare.alignment.aligner import Alignment
from otel_agent_diff.compare.argument_forms import find_normalized_arguments
from otel_agent_diff.compare.call_order import apply_last_call_rule, apply_write_order
from otel_agent_diff.compare.field_rules import ChangedField
from otel_agent_diff.compare.indexed_run import IndexedRun
from otel_agent_diff.compare.model import (
    AlignmentRow,
    DifferenceClass,
    IgnoredDifference,
    IgnoreReason,
    MatchedPair,
    StepDelta,
)
from otel_agent_diff.compare.noise import MatchKind, NoiseMatcher, has_equal_masked_digest
from otel_agent_diff.compare.outcomes import compare_step_outcomes
from otel_agent_diff.compare.prose import check_prose_field, is_prose_field
from otel_agent_diff.compare.rules import PolicyRules
from otel_agent_diff.compare.unordered_lists import permute_step
from otel_agent_diff.compare.values import StepValues, check_tolerance
from otel_agent_diff.policy.model import MissingDataKind
from otel_agent_diff.policy.patterns import NO_RULES, matches_field
from otel_agent_diff.values.classification import classify_field
from otel_agent_diff.values.tokens import (
    EMPTY_CLASS,
    SECRET_CLASS,
    UNKNOWN_CLASS,
    contains_token_class,
    get_token_class,
    has_multiple_tokens,
    iter_ancestor_paths,
    join_tokens,
)

_StepPart = Literal["arguments", "result", "step"]

_IGNORE_REASONS = {
    MatchKind.GENERATED_ID: IgnoreReason.GENERATED_ID,
    MatchKind.CURRENT_TIME: IgnoreReason.CURRENT_TIME,
    MatchKind.TEMPORARY_DIRECTORY: IgnoreReason.TEMPORARY_DIRECTORY,
}


class StepComparison:
    """Compares every row of `alignment` on construction.

    - `deltas`: the rows that differ.
    - `ignored`: the values that differ and are noise or allowed by the policy.
    - `missing_data`: for each kind of missing data, the names of the steps that could not be compared without it.
    - `partial_result_count`: the number of rows with a result that is unrecorded or truncated.
    """

    def __init__(
        self, baseline: IndexedRun, candidate: IndexedRun, alignment: Alignment, noise: NoiseMatcher, rules: PolicyRules
    ) -> None:
        self.noise = noise
        self._baseline, self._candidate = baseline, candidate
        self._rules, self._values = rules, StepValues(rules)
        self.deltas: list[StepDelta] = []
        self.ignored: list[IgnoredDifference] = []
        self.missing_data: dict[MissingDataKind, list[str]] = {"arguments": [], "results": [], "content": []}
        self.partial_result_count = 0
        noise.pair_user_ids(baseline.user_ids, candidate.user_ids)
        self._match_unordered_lists(alignment.rows)
        if baseline.generated_ids and candidate.generated_ids:
            step_pairs = (
                (baseline.steps[row.a], candidate.steps[row.b])
                for row in alignment.rows
                if row.a is not None and row.b is not None
            )
            noise.pair_generated_ids(step_pairs, self._values.allows_result)
            self._match_unordered_lists(alignment.rows)  # Renamed ids now distinguish more items.
        for row in alignment.rows:
            if row.a is None or row.b is None:
                classes: list[DifferenceClass] = ["added" if row.a is None else "removed"]
                self.deltas.append(StepDelta(row, classes, gates=rules.is_gating(row, classes, baseline, candidate)))
            else:
                self._row, self._step_name = row, baseline.steps[row.a].name
                self._compare_row(row, baseline.steps[row.a], candidate.steps[row.b], row.a in alignment.moved_indexes)
        if rules.policy.tools or rules.policy.unordered_writes:
            self._apply_order_rules(alignment.rows)

    def check_rewording(self, pair: MatchedPair, path: str) -> bool | None:
        """Return whether `prose_fields` would accept the changed argument at `path`, or None if it cannot apply."""
        if not is_prose_field(self._baseline.card, pair.baseline_index, path):
            return None
        return check_prose_field(ChangedField(self._baseline, self._candidate, pair, path, self._rules, self.noise))

    def _match_unordered_lists(self, rows: list[AlignmentRow]) -> None:
        """Replace the candidate's paired steps with copies whose unordered lists are in the order of the baseline."""
        if not any(tool_rules.unordered_fields for tool_rules in self._rules.policy.tools.values()):
            return
        steps = self._candidate.steps = list(self._candidate.steps)
        for baseline_index, index in (row.pair for row in rows if row.is_paired):
            baseline_step = self._baseline.steps[baseline_index]
            if lists := self._rules.get_unordered_lists(baseline_step):
                permutations = lists.match_items(baseline_step, steps[index], self.noise.renamed_ids)
                if permutations:
                    steps[index] = permute_step(steps[index], permutations, self._rules.digester)
                    self._candidate.permuted_lists.setdefault(index, set()).update(permutations)

    def _apply_order_rules(self, rows: list[AlignmentRow]) -> None:
        """Make the violations of `write_order` and `last_call_succeeds` gate, and list the accepted moves."""
        apply_write_order(self.deltas, rows, self._baseline, self._candidate, self._rules)
        for kind, name in apply_last_call_rule(self.deltas, rows, self._baseline, self._candidate, self._rules):
            self.missing_data[kind].append(name)
        for delta in self.deltas if self._rules.policy.unordered_writes else ():
            if "moved" in delta.classes and not delta.gates and self._baseline.is_gating(delta.row.a):
                self._row, self._step_name = delta.row, self._baseline.steps[delta.row.pair.baseline_index].name
                self._record_ignored("step", "", IgnoreReason.WRITE_ORDER)

    def _compare_row(self, row: AlignmentRow, baseline: Step, candidate: Step, has_moved: bool) -> None:
        classes: list[DifferenceClass] = []
        if argument_paths := self._compare_arguments(baseline, candidate):
            is_reordered = (
                baseline.arguments_unordered and baseline.arguments_unordered == candidate.arguments_unordered
            )
            classes += ["arguments", "order"] if is_reordered else ["arguments"]
        for path, reason in find_normalized_arguments(row.pair, self._baseline, self._candidate, self._rules):
            if path not in argument_paths:
                self._record_ignored("arguments", path, reason)
        outcome = compare_step_outcomes(row.pair, self._baseline, self._candidate, self._rules)
        if outcome == "changed":
            classes.append("outcome")
        elif outcome != "equal":
            self._record_missing(outcome)
        results = (baseline.result, candidate.result) if baseline.result and candidate.result else None
        has_drifted, result_paths = self._compare_results(*results) if results else (False, [])
        both_succeeded = baseline.ok and candidate.ok
        if baseline.only_requested != candidate.only_requested and both_succeeded and self._may_not_have_run(baseline):
            # The call without a span was denied or skipped, unless it has the same result as the call that ran.
            if has_drifted:
                classes.append("outcome")
            elif not results:
                self._record_missing("results")
        if has_moved:
            classes.append("moved")
        gates = bool(classes) and self._rules.is_gating(row, classes, self._baseline, self._candidate)
        if results:
            self.partial_result_count += results[0].is_partial or results[1].is_partial
            if has_drifted and not self._is_result_allowed(baseline, candidate, result_paths):
                is_reordered = results[0].unordered and results[0].unordered == results[1].unordered
                classes.append("order" if is_reordered and "order" not in classes else "result")
        elif both_succeeded and baseline.kind != "handoff":
            self.partial_result_count += 1
        is_error_changed = baseline.error and candidate.error and baseline.error != candidate.error
        if is_error_changed and baseline.ok is False and candidate.ok is False and "result" not in classes:
            classes.append("result")
        if (
            classes
            or result_paths
            or (baseline.result and _has_embedded_duration(baseline.result) and baseline.content != candidate.content)
        ):
            self.deltas.append(StepDelta(row, classes, argument_paths, result_paths, gates))

    def _may_not_have_run(self, baseline: Step) -> bool:
        """Return whether the absence of one step's span is significant. Some instrumentations emit no tool spans."""
        run = self._baseline if baseline.only_requested else self._candidate
        return run.has_tool_spans or self._baseline.card.instrumentation == self._candidate.card.instrumentation

    def _compare_arguments(self, baseline: Step, candidate: Step) -> list[str]:
        """Return the paths of the arguments that differ."""
        baseline_fields, candidate_fields = baseline.arguments, candidate.arguments
        if baseline_fields is None or candidate_fields is None:
            self._record_missing("arguments")
            return []
        truncation_paths = (baseline.arguments_cut_at, candidate.arguments_cut_at)
        is_incomplete = is_truncated = truncation_paths != (None, None)
        unordered_fields = self._rules.get_tool_rules(baseline).unordered_fields if is_truncated else ()
        changed_paths = []
        all_tokens = join_tokens(baseline_fields.values())
        if contains_token_class(all_tokens, SECRET_CLASS):
            for path, field in baseline_fields.items():
                if contains_token_class(field, SECRET_CLASS) and candidate_fields.get(path) == field:
                    reason = IgnoreReason.PASSWORD_IN_TEXT if has_multiple_tokens(field) else IgnoreReason.CREDENTIAL
                    self._record_ignored("arguments", path, reason)
        if baseline_fields == candidate_fields and not self.noise.stale_ids:
            is_incomplete = is_incomplete or contains_token_class(all_tokens, UNKNOWN_CLASS)
        else:
            hidden_paths = _find_hidden_paths(baseline_fields, candidate_fields)
            hidden_paths |= _find_hidden_paths(candidate_fields, baseline_fields)
            for path in baseline_fields | candidate_fields:
                baseline_field, candidate_field = baseline_fields.get(path), candidate_fields.get(path)
                if (
                    path in truncation_paths
                    or (is_truncated and matches_field(path, unordered_fields, self._rules.hasher))
                    or (baseline_field is None and baseline.arguments_cut_at is not None)
                    or (candidate_field is None and candidate.arguments_cut_at is not None)
                ):
                    continue
                if baseline_field is None or candidate_field is None:
                    is_incomplete = is_incomplete or path in hidden_paths
                    if path not in hidden_paths and not self._is_change_allowed(baseline, path):
                        changed_paths.append(path)
                    continue
                is_unknown = contains_token_class(baseline_field, UNKNOWN_CLASS)
                if is_unknown != contains_token_class(candidate_field, UNKNOWN_CLASS):
                    is_incomplete = True
                elif not self._is_field_changed(baseline_field, candidate_field, "arguments", path):
                    is_incomplete = is_incomplete or is_unknown
                elif self._may_both_be_empty_objects(path, baseline_field, candidate_field):
                    self._record_missing("content")
                elif not self._is_change_allowed(baseline, path):
                    changed_paths.append(path)
        if is_incomplete:
            self._record_missing("arguments")
        return changed_paths

    def _compare_results(self, baseline: Result, candidate: Result) -> tuple[bool, list[str]]:
        """Return whether the result drifted, and the paths that digests show to differ."""
        for field_name in baseline.volatile:
            self._record_ignored("result", field_name, IgnoreReason.VOLATILE_FIELD)
        if baseline.digest == candidate.digest and baseline.used == candidate.used:
            return False, []
        issued = (baseline.issued, candidate.issued) if baseline.issued and candidate.issued else ({}, {})
        candidate_fields = candidate.loose | issued[1]
        paths = [
            path
            for path, field in (baseline.loose | issued[0]).items()
            if (candidate_field := candidate_fields.get(path, field)) != field
            and self._is_field_changed(field, candidate_field, "result", path)
        ]
        has_drifted = baseline.digest != candidate.digest and (
            bool(paths) or not has_equal_masked_digest(baseline, candidate)
        )
        # Each run may have used other tokens of the same text, so `used` is no evidence where `loose` is equal.
        paths += [
            path
            for path, field in baseline.used.items()
            if (has_drifted or path not in baseline.loose)
            and (candidate_field := candidate.used.get(path, field)) != field
            and path not in paths
            and path not in issued[0]
            and self.noise.compare_fields(field, candidate_field, path) is MatchKind.DIFFERENT
        ]
        return has_drifted, paths

    def _may_both_be_empty_objects(self, path: str, *fields: str) -> bool:
        """Return whether `null_equals_absent` emptied the object at `path`, and digested it without the cards' key."""
        pair = self._row.pair
        steps = self._baseline.card.tools[pair.baseline_index], self._candidate.card.tools[pair.candidate_index]
        return (
            self._baseline.card.key_id != self._rules.hasher.key_id
            and all(get_token_class(field) == EMPTY_CLASS for field in fields)
            and any(path not in (step.arguments or {}) for step in steps)
        )

    def _is_change_allowed(self, step: Step, path: str) -> bool:
        """Return whether a rule accepts the changed argument at `path`, or cannot be checked without content."""
        tool_rules = self._rules.get_tool_rules(step)
        if tool_rules is NO_RULES:
            return False
        field = ChangedField(self._baseline, self._candidate, self._row.pair, path, self._rules, self.noise)
        needs_content = False
        for patterns, check_field, reason in (
            (tool_rules.tolerance, check_tolerance, IgnoreReason.POLICY),
            (tool_rules.prose_fields, check_prose_field, IgnoreReason.WORDING),
        ):
            if matches_field(path, patterns, self._rules.hasher):
                if is_allowed := check_field(field):
                    self._record_ignored("arguments", path, reason)
                    return True
                needs_content = needs_content or is_allowed is None
        if needs_content:
            self._record_missing("content")
        return needs_content

    def _is_result_allowed(self, baseline: Step, candidate: Step, changed_paths: list[str]) -> bool:
        is_allowed = self._values.allows_result(baseline, candidate, changed_paths)
        if is_allowed:
            self._record_ignored("result", "", IgnoreReason.POLICY)
        elif is_allowed is None and self._rules.policy.gates_on("results"):
            self.missing_data["content"].append(baseline.name)
            return True
        return bool(is_allowed)

    def _is_field_changed(self, baseline: str, candidate: str, part: _StepPart, path: str) -> bool:
        """Return whether two fields differ. Record noise as ignored, and an undecidable id as missing data."""
        match_kind = self.noise.compare_fields(baseline, candidate, path)
        if match_kind is MatchKind.UNVERIFIED_ID:
            self._record_missing("results")
        elif match_kind is MatchKind.NEEDS_CONTENT and part == "arguments":
            self._record_missing("content")
        elif reason := _IGNORE_REASONS.get(match_kind):
            self._record_ignored(part, path, reason)
        return match_kind is MatchKind.DIFFERENT

    def _record_missing(self, kind: MissingDataKind) -> None:
        if self._baseline.is_gating(self._row.a) or self._candidate.is_gating(self._row.b):
            self.missing_data[kind].append(self._step_name)

    def _record_ignored(self, part: _StepPart, path: str, reason: IgnoreReason) -> None:
        self.ignored.append(IgnoredDifference(self._step_name, self._row.a, self._row.b, part, path, reason))


def _find_hidden_paths(fields: dict[str, str], other_fields: dict[str, str]) -> set[str]:
    """Return the placeholders in `fields` that stand for a container of `other_fields`, and that container's paths."""
    unknown_paths = {path for path, field in fields.items() if contains_token_class(field, UNKNOWN_CLASS)}
    hidden_paths: set[str] = set()
    for path in other_fields if unknown_paths else ():
        ancestors = {"", *iter_ancestor_paths(path)}
        if placeholders := ancestors & unknown_paths:
            hidden_paths.update(placeholders, [path])
    return hidden_paths


def _has_embedded_duration(result: Result) -> bool:
    """Return whether a field of `result` is volatile because its text contains a duration, not because of its name."""
    return bool(result.volatile) and not all(classify_field(name).is_volatile for name in result.volatile)
