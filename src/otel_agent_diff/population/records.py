"""Reduce a card to a record of a few hundred bytes, so that a population of any size can be read card by card."""

from collections.abc import Hashable
from functools import cache, lru_cache
from itertools import groupby
from operator import attrgetter
from sys import intern

import msgspec
from msgspec.structs import replace

from otel_agent_diff.card.model import SHORT_ID_LENGTH, RunCard, Score, Step
from otel_agent_diff.card.ordering import is_read_only_step
from otel_agent_diff.compare.channels import ERROR_LEVELS
from otel_agent_diff.compare.gaps import find_recording_gaps
from otel_agent_diff.compare.invariants import check_rules
from otel_agent_diff.compare.model import Verdict
from otel_agent_diff.compare.reconciliation import apply_refined_arguments
from otel_agent_diff.compare.rules import PolicyRules, is_effect
from otel_agent_diff.compare.signals import count_tokens
from otel_agent_diff.policy.model import MissingDataKind, Policy
from otel_agent_diff.population.curated import CuratedBaselines
from otel_agent_diff.population.model import RunReference
from otel_agent_diff.population.signatures import (
    StateKeys,
    compute_state_signature,
    compute_write_signature,
    list_state_keys,
)
from otel_agent_diff.suite.cases import get_case_id
from otel_agent_diff.values.hashing import Hasher
from otel_agent_diff.values.keys import find_hasher

_MAX_SHARED_VALUES = 16_384
_get_step_shape = attrgetter("name", "kind", "ok", "rejected", "access", "read_only", "turn")
_get_new_ids = attrgetter("new_ids")
_get_turn_settings = attrgetter("model", "prompt", "tools")


class Calls(msgspec.Struct, frozen=True, gc=False):
    """The calls of a run, without their arguments. Runs with equal calls usually share one instance."""

    called: tuple[str, ...]
    wrote: tuple[str, ...]
    failed: tuple[str, ...]
    failed_writes: tuple[str, ...]  # Those that were not rejected.
    write_count: int
    route: tuple[str, ...]


class RunRecord(msgspec.Struct, kw_only=True, gc=False):
    """What `compare_populations` needs of one run. None means that the run did not record a value."""

    run_id: str
    span_id: str | None
    source: str
    started: str
    case: str | None
    case_id: str | None  # `case`, or else the digest of the first user message.
    key_id: str | None
    schema_version: int
    attributes: dict[str, str]
    models: tuple[str, ...]
    prompts: tuple[str, ...]  # Digests.
    toolsets: tuple[str, ...]  # Digests.
    calls: Calls | None
    missing: MissingDataKind | None  # Why the run may lack steps. `calls` is then None, unless the policy allows it.
    write_signature: bytes | None
    state_signature: bytes | None
    state_keys: StateKeys  # Only runs with equal ones have comparable state signatures.
    has_failed: bool | None
    has_error_log: bool
    scores: tuple[Score, ...]
    rules_verdict: Verdict | None
    curated_verdict: Verdict | None  # None if its case has no curated baseline.
    has_curated_key: bool | None  # Whether a curated baseline has its digest key. None if there are none.
    tokens: int | None
    cost: float | None
    is_cost_estimated: bool = False
    latency: float | None  # In seconds.

    @property
    def reference(self) -> RunReference:
        return RunReference(self.run_id, self.source)

    @property
    def case_name(self) -> str:
        """Return a name for the case that, unlike `case_id`, does not depend on the digest key."""
        return self.case or f"case of run {self.run_id[:SHORT_ID_LENGTH]}"


class RunReducer:
    """Builds the records of runs under `policy`, and judges each run against the `curated` baselines, if any."""

    def __init__(self, policy: Policy, curated: list[RunCard] | None = None) -> None:
        self._policy = policy
        self._curated = None if curated is None else CuratedBaselines(curated, policy)
        self._has_step_rules = bool(policy.tools or policy.ignore_agents or policy.null_equals_absent)
        step_policy = replace(policy, gate="steps")
        self._get_rules = cache(lambda key_id: PolicyRules(step_policy, find_hasher(key_id) or Hasher()))
        self._calls_by_shape: dict[Hashable, tuple[Calls, list[int]]] = {}
        self._share_attributes = lru_cache(_MAX_SHARED_VALUES)(dict[str, str])
        self._share_state_keys = lru_cache(_MAX_SHARED_VALUES)(tuple)
        self._group_settings = lru_cache(_MAX_SHARED_VALUES)(_group_settings)

    def reduce_card(self, card: RunCard, source: str = "") -> RunRecord:
        """Return the record of `card`, which was read from the path `source`. It holds no reference to `card`."""
        policy, rules, totals = self._policy, self._get_rules(card.key_id), card.totals
        gaps = find_recording_gaps(card)
        is_complete = not gaps or all(gap.missing in policy.allow_missing for gap in gaps)
        has_totals = not (card.unfinished or card.dropped) or "spans" in policy.allow_missing
        calls, write_signature = self._reduce_steps(card, rules) if is_complete else (None, None)
        models, prompts, toolsets = self._group_settings(frozenset(map(_get_turn_settings, card.turns)))
        case_id = get_case_id(card)
        return RunRecord(
            run_id=card.run_id,
            span_id=card.span_id,
            source=source,
            started=card.started,
            case=card.case and intern(card.case),
            case_id=case_id and intern(case_id),
            key_id=card.key_id and intern(card.key_id),
            schema_version=card.schema_version,
            attributes=self._share_attributes(tuple(card.attributes.items())),
            models=models,
            prompts=prompts,
            toolsets=toolsets,
            calls=calls,
            missing=min(gaps, key=lambda gap: gap.missing in policy.allow_missing).missing if gaps else None,
            write_signature=write_signature,
            state_signature=compute_state_signature(card, rules),
            state_keys=self._share_state_keys(list_state_keys(card)),
            has_failed=None if card.outcome == "unknown" else card.outcome != "ok",
            has_error_log=bool(card.logs) and any(log.level in ERROR_LEVELS for log in card.logs),
            scores=tuple(card.scores),
            rules_verdict=check_rules(card, policy, rules.hasher).verdict if policy.rules else None,
            curated_verdict=self._curated.judge_card(card, rules.hasher) if self._curated else None,
            has_curated_key=card.key_id in self._curated.key_ids if self._curated else None,
            tokens=count_tokens(card) if has_totals else None,
            cost=totals.cost if has_totals else None,
            is_cost_estimated=totals.is_cost_estimated,
            latency=totals.duration_us / 1e6 if has_totals and totals.duration_us > 0 else None,
        )

    def _reduce_steps(self, card: RunCard, rules: PolicyRules) -> tuple[Calls, bytes | None]:
        if self._has_step_rules:
            run = rules.index_run(card)
            steps = [step for index, step in enumerate(run.steps) if run.is_gating(index)]
        else:
            steps = apply_refined_arguments(card).tools
        if card.schema_version == 1:
            steps = [replace(step, rejected=step.ending == "refused") for step in steps]
        shape = tuple(map(_get_step_shape, steps))
        if not (entry := self._calls_by_shape.get(shape)):
            if len(self._calls_by_shape) >= _MAX_SHARED_VALUES:
                self._calls_by_shape.clear()
            entry = self._calls_by_shape[shape] = _summarize_calls(steps, rules)
        calls, write_indexes = entry
        generated_ids: set[str] = set()
        if write_indexes:
            generated_ids.update(*map(_get_new_ids, steps), *map(_get_new_ids, card.turns))
        return calls, compute_write_signature([steps[index] for index in write_indexes], generated_ids, rules)


def _summarize_calls(steps: list[Step], rules: PolicyRules) -> tuple[Calls, list[int]]:
    """Return the `Calls` of `steps`, and the indexes of the writes that are not `optional`."""
    write_indexes = [index for index, step in enumerate(steps) if is_effect(step)]
    labels = [intern(f"{step.name} (failed)" if step.ok is False else step.name) for step in steps]
    route: list[str] = []
    # The reads of one turn have no order.
    for turn, indexes in groupby(
        range(len(steps)), lambda index: steps[index].turn if is_read_only_step(steps[index]) else None
    ):
        group = [labels[index] for index in indexes]
        route += group if turn is None else sorted(group)
    calls = Calls(
        called=tuple({intern(step.name) for step in steps}),
        wrote=tuple({intern(steps[index].name) for index in write_indexes}),
        failed=tuple({intern(step.name) for step in steps if step.ok is False}),
        failed_writes=tuple({intern(steps[index].name) for index in write_indexes if steps[index].ok is False}),
        write_count=len(write_indexes),
        route=tuple(route),
    )
    return calls, [index for index in write_indexes if not rules.get_tool_rules(steps[index]).optional]


def _group_settings(settings: frozenset[tuple[str | None, ...]]) -> tuple[tuple[str, ...], ...]:
    """Return the distinct models, prompts and toolsets in the `settings` of a run's turns."""
    return tuple(tuple(sorted({value for row in settings if (value := row[index])})) for index in range(3))
