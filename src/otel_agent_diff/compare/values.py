"""Compare the values of paired steps where their cards have content, and build `Difference` records.

Content adds detail and lets the policy's field rules be checked. It never fails a comparison by default.
"""

from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

from msgspec import UNSET

from otel_agent_diff.card.model import Step
from otel_agent_diff.compare.field_rules import ChangedField
from otel_agent_diff.compare.indexed_run import IndexedRun
from otel_agent_diff.compare.model import Difference, FieldChange, MatchedPair, StepDelta
from otel_agent_diff.compare.rules import PolicyRules
from otel_agent_diff.compare.signals import ENDING_LABELS
from otel_agent_diff.policy.patterns import matches_field
from otel_agent_diff.values.classification import classify_field
from otel_agent_diff.values.tokens import (
    EMPTY_CLASS,
    collect_tokens,
    get_last_key,
    get_token_class,
    get_token_digest,
    iter_ancestor_paths,
    split_tokens,
)


class Leaf(NamedTuple):
    """A scalar or an empty container in a step's content."""

    display_path: str
    value: Any


Leaves = dict[str, Leaf]  # Keyed by the path on the card, in which keys may be digests.

_ABSENT_LEAF = Leaf("", None)


class StepValues:
    """Reads the content of steps and checks it against `rules`."""

    def __init__(self, rules: PolicyRules) -> None:
        self._rules = rules

    def get_argument_leaves(self, step: Step) -> Leaves:
        return self._flatten_value(step.content.arguments if step.content else UNSET)

    def get_result_leaves(self, step: Step) -> Leaves:
        return self._flatten_value(step.content.result if step.content else UNSET)

    def find_changed_result_paths(
        self,
        baseline: Step,
        candidate: Step,
        baseline_leaves: Leaves,
        candidate_leaves: Leaves,
        changed_paths: list[str],
    ) -> list[str]:
        """Return the result paths that differ and are neither noise nor allowed by the policy.

        `changed_paths` are those that digests have already shown to differ.
        """
        confirmed_paths = set(changed_paths)
        return [
            path
            for path in baseline_leaves | candidate_leaves
            if (
                path in confirmed_paths
                or not self._are_equivalent(
                    baseline_leaves.get(path), candidate_leaves.get(path), path, baseline, candidate
                )
            )
            and not self._allows_result_change(
                baseline,
                path,
                baseline_leaves.get(path, _ABSENT_LEAF).value,
                candidate_leaves.get(path, _ABSENT_LEAF).value,
            )
        ]

    def allows_result(self, baseline: Step, candidate: Step, changed_paths: list[str]) -> bool | None:
        """Return whether the policy accepts every difference between two results, or None if content is missing."""
        rules = self._rules.get_tool_rules(baseline)
        if not (rules.ignore_fields or rules.tolerance or rules.prose_fields):
            return False
        leaves = self.get_result_leaves(baseline), self.get_result_leaves(candidate)
        if all(leaves):
            return not self.find_changed_result_paths(baseline, candidate, *leaves, changed_paths)
        is_rejected = any(self._allows_result_change(baseline, path, UNSET, UNSET) is False for path in changed_paths)
        return False if is_rejected else None

    def _allows_result_change(self, step: Step, path: str, baseline_value: Any, candidate_value: Any) -> bool | None:
        """Apply `allows_change`, and accept the echo of a prose argument, whose facts are checked in the arguments."""
        is_prose = matches_field(path, self._rules.get_tool_rules(step).prose_fields, self._rules.hasher)
        return is_prose or self._rules.allows_change(step, path, baseline_value, candidate_value)

    def _are_equivalent(self, baseline: Leaf | None, candidate: Leaf | None, path: str, *steps: Step) -> bool:
        """Return whether two leaves of the results of `steps` are equal apart from noise."""
        traits = classify_field(get_last_key(path))
        if traits.is_volatile or baseline is None or candidate is None:
            return traits.is_volatile
        if baseline.value == candidate.value and type(baseline.value) is type(candidate.value):
            return True
        # Digests did not show this field to differ, so its run-specific tokens are noise.
        run_specific = [step.result.loose.get(path, "") if step.result else "" for step in steps]
        noise_digests = set(map(get_token_digest, collect_tokens(run_specific))) if all(run_specific) else set()
        scalars = (
            self._rules.digester.digest_scalar(leaf.value, traits.is_identifier) for leaf in (baseline, candidate)
        )
        baseline_tokens, candidate_tokens = (
            [token for token in split_tokens(normalized or field) if get_token_digest(token) not in noise_digests]
            for field, normalized, *_ in scalars
        )
        return baseline_tokens == candidate_tokens

    def _flatten_value(self, data: Any) -> Leaves:
        leaves = () if data is UNSET else self._rules.digester.iter_leaves(data)
        return {path: Leaf(display_path, value) for path, display_path, value in leaves}


def check_tolerance(field: ChangedField) -> bool | None:
    """Return whether the tool's `tolerance` accepts `field`, or None if a card has no content."""
    steps, values = (field.baseline_step, field.candidate_step), StepValues(field.rules)
    if not all(field.path in (step.arguments or {}) for step in steps):
        return False
    leaves = (values.get_argument_leaves(step).get(field.path) for step in steps)
    return field.rules.allows_change(steps[0], field.path, *(leaf.value if leaf else UNSET for leaf in leaves))


class DifferenceBuilder:
    """Converts a `StepDelta` to a `Difference`, with the original keys and values where the cards have content."""

    def __init__(self, baseline: IndexedRun, candidate: IndexedRun, rules: PolicyRules) -> None:
        self._baseline, self._candidate = baseline, candidate
        self._rules, self._values = rules, StepValues(rules)

    def build_difference(self, delta: StepDelta) -> Difference:
        row, classes = delta.row, delta.classes
        steps = [
            run.steps[index] for run, index in ((self._baseline, row.a), (self._candidate, row.b)) if index is not None
        ]
        baseline, candidate = steps[0], steps[-1]  # The same step, if only one run has it.
        changes: list[FieldChange] = []
        if delta.argument_paths:
            changes += self._build_argument_changes(baseline, candidate, delta.argument_paths)
        if "outcome" in classes or ("result" in classes and baseline.error != candidate.error):
            outcomes = _format_outcome(baseline, candidate), _format_outcome(candidate, baseline)
            changes.append(FieldChange("outcome", "", "changed", *outcomes))
        if (
            baseline.result
            and candidate.result
            and (delta.result_paths or baseline.result.digest != candidate.result.digest)
            and (not classes or "result" in classes or "order" in classes)
        ):
            changes += self._build_result_changes(baseline, candidate, delta.result_paths)
        return Difference(
            kind=baseline.kind,
            name=baseline.name,
            a=row.a,
            b=row.b,
            classes=classes,
            paths=list(dict.fromkeys(change.path for change in changes if change.path)),
            gates=delta.gates,
            agent=candidate.agent,
            changes=changes,
        )

    def find_changed_duration_paths(self, pair: MatchedPair) -> list[str]:
        """Return the paths of the result texts that differ and contain a duration.

        Only content, not digests, can show whether a later call used such a duration.
        """
        baseline_leaves = self._values.get_result_leaves(self._baseline.steps[pair.baseline_index])
        candidate_leaves = self._values.get_result_leaves(self._candidate.steps[pair.candidate_index])
        return [
            path
            for path, (_, value) in baseline_leaves.items()
            if path in candidate_leaves
            and isinstance(value, str)
            and value != candidate_leaves[path].value
            and self._rules.digester.digest_scalar(value, False)[1]
        ]

    def _build_argument_changes(self, baseline: Step, candidate: Step, paths: list[str]) -> Iterator[FieldChange]:
        leaves = self._values.get_argument_leaves(baseline), self._values.get_argument_leaves(candidate)
        baseline_fields, candidate_fields = baseline.arguments or {}, candidate.arguments or {}
        for path in _drop_empty_parents(paths, baseline_fields, candidate_fields):
            yield _build_change("arguments", path, leaves, path in baseline_fields, path in candidate_fields)

    def _build_result_changes(self, baseline: Step, candidate: Step, changed_paths: list[str]) -> Iterator[FieldChange]:
        leaves = self._values.get_result_leaves(baseline), self._values.get_result_leaves(candidate)
        if not all(leaves):
            return (
                _build_change("result", path, leaves, in_baseline=True, in_candidate=True) for path in changed_paths
            )
        paths = self._values.find_changed_result_paths(baseline, candidate, *leaves, changed_paths)
        return (
            _build_change("result", path, leaves, path in leaves[0], path in leaves[1])
            for path in _drop_empty_parents(paths, *leaves)
        )


def _build_change(
    part: Literal["arguments", "result"],
    path: str,
    leaves: tuple[Leaves, Leaves],
    in_baseline: bool,
    in_candidate: bool,
) -> FieldChange:
    baseline, candidate = leaves[0].get(path), leaves[1].get(path)
    return FieldChange(
        part=part,
        path=leaf.display_path if (leaf := baseline or candidate) else path,
        how="changed" if in_baseline and in_candidate else "removed" if in_baseline else "added",
        a=baseline.value if baseline else UNSET,
        b=candidate.value if candidate else UNSET,
    )


def _drop_empty_parents(
    paths: list[str], baseline: Mapping[str, str | Leaf], candidate: Mapping[str, str | Leaf]
) -> list[str]:
    """Remove from `paths` each empty container that has items in the other run: only the items are changes."""
    unpaired_paths = [path for path in paths if path not in baseline or path not in candidate]
    parents = {ancestor for path in unpaired_paths for ancestor in iter_ancestor_paths(path)}
    if len(unpaired_paths) > 1:
        parents.add("")
    return [path for path in paths if path not in parents or not _is_empty(baseline.get(path) or candidate.get(path))]


def _is_empty(field: str | Leaf | None) -> bool:
    return (
        get_token_class(field) == EMPTY_CLASS
        if isinstance(field, str)
        else field is not None and field.value in ([], {})
    )


def _format_outcome(step: Step, other_step: Step) -> str:
    if step.ok and other_step.ok and step.only_requested != other_step.only_requested:
        return "requested, but not seen to run" if step.only_requested else "ran"
    if step.ok:
        return "ok"
    label = ENDING_LABELS.get(step.ending or "")
    return f"{label} ({step.error})" if label and step.error else label or "interrupted"
