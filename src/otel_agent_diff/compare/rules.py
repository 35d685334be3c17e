"""Apply a policy to two runs: select the steps and fields that are compared, and those that gate."""

__lazy_modules__ = [
    "otel_agent_diff.compare.constant_ids",
    "otel_agent_diff.compare.null_arguments",
    "otel_agent_diff.compare.tolerance",
    "otel_agent_diff.compare.unordered_lists",
    "otel_agent_diff.policy.failure_conditions",
]

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence, Set
from functools import cache, cached_property, partial
from typing import Any

from msgspec import UNSET
from msgspec.structs import replace

from otel_agent_diff.card.model import RunCard, Step
from otel_agent_diff.card.ordering import is_read_only_step
from otel_agent_diff.compare.case_baselines import CaseBaselines, select_items
from otel_agent_diff.compare.constant_ids import find_constant_ids
from otel_agent_diff.compare.indexed_run import IndexedRun
from otel_agent_diff.compare.model import AlignmentRow, DifferenceClass, IgnoredDifference, IgnoreReason
from otel_agent_diff.compare.null_arguments import remove_null_members
from otel_agent_diff.compare.reconciliation import apply_refined_arguments
from otel_agent_diff.compare.tolerance import is_within_tolerance
from otel_agent_diff.compare.unordered_lists import UnorderedLists
from otel_agent_diff.policy.failure_conditions import matches_failure_conditions
from otel_agent_diff.policy.model import Policy, ToolRules
from otel_agent_diff.policy.patterns import NO_RULES, get_tool_rules, matches_agent, matches_field, matches_name
from otel_agent_diff.values.digests import Digester
from otel_agent_diff.values.hashing import Hasher
from otel_agent_diff.values.tokens import (
    EMPTY_CLASS,
    ID_CLASS,
    ID_CLASSES,
    NUMBER_CLASS,
    SERIAL_CLASS,
    UNKNOWN_CLASS,
    UNLINKABLE_CLASSES,
    collect_tokens,
    contains_token_class,
    get_token_class,
    get_token_digest,
    has_multiple_tokens,
    join_tokens,
    make_token,
    split_tokens,
)


def is_effect(step: Step) -> bool:
    """Return whether `step` may have changed state. A write that failed may have, unless it was rejected."""
    return step.kind != "handoff" and not step.rejected and not is_read_only_step(step)


def list_read_only_tools(steps: Sequence[Step]) -> list[str]:
    """Return the names of the tools whose every call in `steps` is a read."""
    return sorted({step.name for step in steps} - {step.name for step in steps if not is_read_only_step(step)})


def lacks_arguments(step: Step) -> bool:
    """Return whether any argument of `step` was not recorded, or was truncated or redacted."""
    return (
        step.arguments is None
        or step.arguments_cut_at is not None
        or contains_token_class(join_tokens(step.arguments.values()), UNKNOWN_CLASS)
    )


class PolicyRules:
    """Answers queries about `policy` for individual steps and fields.

    `case_baselines` are all baselines that count for the candidate, or empty if there is only one.
    """

    def __init__(self, policy: Policy, hasher: Hasher, case_baselines: Sequence[RunCard] = ()) -> None:
        self.policy = policy
        self.hasher = hasher
        self.case_baselines = CaseBaselines.from_cards(case_baselines)
        self._get_rules_by_name = cache(partial(get_tool_rules, policy=policy)) if policy.tools else None
        self._cache_key = policy.gate, hasher.key_id  # A failing run is also tried under `effects`.
        self._count_effects = cache(_count_effects)

    @cached_property
    def digester(self) -> Digester:
        return Digester(self.hasher)

    @cached_property
    def superset_runs(self) -> list[IndexedRun]:
        """Return the indexed superset of `case_baselines`. Comparisons share these, so they must not be modified."""
        return self.get_superset_value(IndexedRun, lambda: list(map(self.index_run, self.case_baselines.superset)))

    @cached_property
    def case_runs(self) -> list[IndexedRun]:
        """Return those of `superset_runs` that are in `case_baselines`."""
        return self.get_case_value(list, lambda: list(select_items(self.superset_runs, self.case_baselines.mask)))

    def get_case_value[Value](self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Return the result of `compute`, which depends only on `key`, `case_baselines` and the policy."""
        return self.case_baselines.get_cached((key, *self._cache_key), compute, self.policy)

    def get_superset_value[Value](self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Return the result of `compute`, which depends only on `key`, `superset_runs` and the policy."""
        return self.case_baselines.superset.get_cached((key, *self._cache_key), compute, self.policy)

    def get_candidate_value[Value](self, key: Hashable, candidate: RunCard, compute: Callable[[], Value]) -> Value:
        """Return the result of `compute`, which consecutive comparisons of `candidate` with `case_baselines` share."""
        cards = self.case_baselines
        return cards.superset.get_cached((key, *self._cache_key), compute, (self.policy, cards.mask, candidate))

    def get_tool_rules(self, step: Step) -> ToolRules:
        return self._get_rules_by_name(step.name) if self._get_rules_by_name else NO_RULES

    def index_run(self, card: RunCard, excluded_indexes: Set[int] = frozenset()) -> IndexedRun:
        """Index `card` with the policy applied, and without the steps at `excluded_indexes`. Indexes do not change."""
        policy, recorded_steps = self.policy, card.tools
        card = _apply_unwrapped_results(apply_refined_arguments(card))
        if policy.gate == "steps" and not (
            policy.tools or policy.ignore_agents or policy.null_equals_absent or excluded_indexes
        ):
            return IndexedRun(card, recorded_steps=recorded_steps)
        declared_ids = {digest for step in card.tools for digest in self._find_declared_ids(step)}
        steps = [self._apply_rules(step, card) for step in card.tools]
        if policy.null_equals_absent:
            empty_object = self.digester.digest_scalar({}, False)[0]
            steps = [
                replace(step, arguments=remove_null_members(step.arguments, empty_object)) if step.arguments else step
                for step in steps
            ]
        if declared_ids:
            _assign_declared_ids(steps, declared_ids)
        included = {index for index in range(len(steps)) if not self._is_ignored(card.tools, index)} - excluded_indexes
        gating = {
            index
            for index in included
            if policy.gate == "steps" or is_effect(steps[index]) or steps[index].kind == "guardrail"
        }
        return IndexedRun(
            card,
            steps=steps,
            gating_indexes=gating,
            priority_indexes=_include_ancestors(gating, steps),
            included_indexes=_include_ancestors(included, steps),
            declared_ids=declared_ids,
            constant_ids=find_constant_ids(steps, declared_ids, self.digester) if declared_ids else frozenset(),
            recorded_steps=recorded_steps,
        )

    def get_unordered_lists(self, step: Step) -> "UnorderedLists | None":
        patterns = self.get_tool_rules(step).unordered_fields
        return UnorderedLists(patterns, self.hasher) if patterns else None

    def sort_lists(self, step: Step, fields: dict[str, str]) -> dict[str, str]:
        """Return the argument `fields` of `step` in a form that does not depend on the order of `unordered_fields`."""
        lists = self.get_unordered_lists(step)
        return lists.sort_fields(fields) if lists else fields

    def matches_fails_when(self, step: Step, card: RunCard) -> bool | None:
        """Return whether the policy's `fails_when` makes `step` of `card` a failure, or None if that is unknown."""
        conditions = self.get_tool_rules(step).fails_when
        return matches_failure_conditions(step, conditions, self.digester, has_status_fields=card.schema_version > 1)

    def allows_change(self, step: Step, path: str, baseline_value: Any, candidate_value: Any) -> bool | None:
        """Return whether the field at `path` may differ, or None if a tolerance applies and a value is `UNSET`."""
        rules = self.get_tool_rules(step)
        if matches_field(path, rules.ignore_fields, self.hasher):
            return True
        for pattern, tolerance in rules.tolerance.items():
            if matches_field(path, [pattern], self.hasher):
                if baseline_value is UNSET or candidate_value is UNSET:
                    return None
                return is_within_tolerance(baseline_value, candidate_value, tolerance)
        return False

    def is_gating(
        self, row: AlignmentRow, classes: list[DifferenceClass], baseline: IndexedRun, candidate: IndexedRun
    ) -> bool:
        """Return whether the difference in `row`, which fails the default policy, also fails this one."""
        step = next(run.steps[index] for run, index in ((baseline, row.a), (candidate, row.b)) if index is not None)
        rules = self.get_tool_rules(step)
        if rules.required and step.ok and row.a is not None and step.name not in candidate.successful_tools:
            return True
        if not (baseline.is_gating(row.a) or candidate.is_gating(row.b)):
            return False
        if rules.optional and baseline.is_gating(row.a) != candidate.is_gating(row.b):
            if candidate.is_gating(row.b):
                return step.name in baseline.gating_tools or self._count_effects(candidate)[step.name] > 1
            return step.name in candidate.gating_tools
        return not (self.policy.unordered_writes and classes == ["moved"] and not is_read_only_step(step))

    def find_ignored(
        self, rows: list[AlignmentRow], baseline: IndexedRun, candidate: IndexedRun
    ) -> Iterator[IgnoredDifference]:
        """Yield the steps that the policy excludes, and the arguments that it ignores and that differ."""
        if baseline.included_indexes is None:
            return
        for run in (baseline, candidate):
            for index, step in enumerate(run.steps):
                if index not in (run.included_indexes or ()):
                    baseline_index, candidate_index = (index, None) if run is baseline else (None, index)
                    yield IgnoredDifference(step.name, baseline_index, candidate_index, "step", "", IgnoreReason.POLICY)
        for row in rows:
            if row.a is None or row.b is None or not self.get_tool_rules(step := baseline.steps[row.a]).ignore_fields:
                continue
            baseline_fields = baseline.card.tools[row.a].arguments or {}
            candidate_fields = candidate.card.tools[row.b].arguments or {}
            yield from (
                IgnoredDifference(step.name, row.a, row.b, "arguments", path, IgnoreReason.POLICY)
                for path in baseline_fields | candidate_fields
                if baseline_fields.get(path) != candidate_fields.get(path)
                and self.allows_change(step, path, None, None)
            )

    def _is_ignored(self, steps: list[Step], index: int) -> bool:
        step, patterns = steps[index], self.policy.ignore_agents
        if self.get_tool_rules(step).ignore or not patterns:
            return self.get_tool_rules(step).ignore
        starts_agent = step.kind == "handoff" or (index + 1 < len(steps) and steps[index + 1].parent == index)
        return any(
            matches_agent(step, pattern) or (starts_agent and matches_name(step.name, pattern)) for pattern in patterns
        )

    def _apply_rules(self, step: Step, card: RunCard) -> Step:
        """Return `step` with its tool's `access`, `fails_when`, `ignore_fields` and `minted` rules applied."""
        rules = self.get_tool_rules(step)
        if rules is NO_RULES:
            return step
        step = replace(step)
        if rules.access:
            step.access, step.read_only = rules.access, rules.access == "read"
        if rules.fails_when and step.ok and self.matches_fails_when(step, card):
            step.ok, step.ending = False, "refused"
        if step.arguments and (rules.ignore_fields or rules.minted):
            step.arguments = {
                path: _convert_to_id(field) if matches_field(path, rules.minted, self.hasher) else field
                for path, field in step.arguments.items()
                if not matches_field(path, rules.ignore_fields, self.hasher)
                and (path or get_token_class(field) != EMPTY_CLASS)
            }
        return step

    def _find_declared_ids(self, step: Step) -> Iterator[str]:
        if patterns := self.get_tool_rules(step).minted:
            for fields in (step.arguments or {}, *((step.result.used, step.result.loose) if step.result else ())):
                for path, field in fields.items():
                    if matches_field(path, patterns, self.hasher):
                        tokens = split_tokens(_convert_to_id(field))
                        yield from (get_token_digest(token) for token in tokens if get_token_class(token) in ID_CLASSES)


def _count_effects(run: IndexedRun) -> Counter[str]:
    return Counter(step.name for step in run.steps if is_effect(step))


def _apply_unwrapped_results(card: RunCard) -> RunCard:
    """Return `card` with result digests that do not depend on the `{value, parts}` envelope."""
    if not any(step.unwrapped_result for step in card.tools):
        return card
    steps = [
        replace(step, result=replace(step.result, digest=step.unwrapped_result))
        if step.result and step.unwrapped_result
        else step
        for step in card.tools
    ]
    return replace(card, tools=steps)


def _convert_to_id(field: str) -> str:
    """Reclassify `field` as an id. Text with embedded ids is unchanged, because the rule refers to those ids."""
    if has_multiple_tokens(field) or get_token_class(field) in ID_CLASSES | UNLINKABLE_CLASSES:
        return field
    return make_token(SERIAL_CLASS if get_token_class(field) == NUMBER_CLASS else ID_CLASS, get_token_digest(field))


def _assign_declared_ids(steps: list[Step], declared_ids: set[str]) -> None:
    """Add each of `declared_ids` to the `new_ids` of the first step that mentions it."""
    unassigned_ids = set(declared_ids)
    for index, step in enumerate(steps):
        fields = [
            *(step.arguments or {}).values(),
            *((step.result.used | step.result.loose).values() if step.result else ()),
        ]
        if mentioned_ids := unassigned_ids.intersection(map(get_token_digest, collect_tokens(fields))):
            unassigned_ids -= mentioned_ids
            steps[index] = replace(step, new_ids=[*step.new_ids, *sorted(mentioned_ids)])


def _include_ancestors(indexes: set[int], steps: list[Step]) -> set[int]:
    closure = set(indexes)
    for index in reversed(range(len(steps))):
        if index in closure and (parent := steps[index].parent) is not None:
            closure.add(parent)
    return closure
