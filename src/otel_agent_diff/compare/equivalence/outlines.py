"""Reduce a run to the data on which the comparison of its steps, or of its answer, depends.

A comparison tests digests only for equality. An outline therefore replaces each digest with the number of its first
occurrence, and each time with its rank, so that reruns with other ids, wording and timing have equal outlines.
When a stage in `compare` starts to read other data of a baseline, add that data here.
"""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from otel_agent_diff.card.model import Step
from otel_agent_diff.card.ordering import OrderInterval, compute_order_intervals
from otel_agent_diff.compare.answer_facts import read_answer_facts
from otel_agent_diff.compare.answer_prose import find_answer_step
from otel_agent_diff.compare.call_keys import build_call_key
from otel_agent_diff.compare.call_order import collect_write_tools
from otel_agent_diff.compare.case_profile import get_comparability_key
from otel_agent_diff.compare.gaps import may_lack_steps
from otel_agent_diff.compare.indexed_run import IndexedRun
from otel_agent_diff.compare.noise import find_noise_digests
from otel_agent_diff.compare.prose import is_final_call, read_argument_facts
from otel_agent_diff.compare.prose_facts import TextFacts
from otel_agent_diff.compare.quantities import is_quantity, parse_quantities
from otel_agent_diff.compare.rules import PolicyRules
from otel_agent_diff.compare.signals import find_final_answer
from otel_agent_diff.compare.values import StepValues
from otel_agent_diff.policy.patterns import list_variable_fields, matches_field
from otel_agent_diff.values.answers import ANSWER_KEY
from otel_agent_diff.values.classification import classify_field
from otel_agent_diff.values.tokens import (
    DIGEST_LENGTH,
    TEMP_CLASSES,
    collect_tokens,
    get_last_key,
    get_token_class,
    get_token_digest,
    split_tokens,
)

# A digest in JSON, alone or in a token. A hashed key in a path is not one, because a rule may name it.
_DIGEST = re.compile(f'(?<=[":])([0-9a-f]{{{DIGEST_LENGTH},}})(?=[" ])')
_encode = msgspec.json.Encoder().encode


class Scope(NamedTuple):
    """What an outline covers in addition to the steps that gate."""

    has_all_steps: bool
    has_answer: bool


class Outline(NamedTuple):
    shape: Hashable
    digests: dict[str, int]  # The number that stands for each digest in `shape`.
    has_all_steps: bool


class RunOutliner:
    """Builds the outlines of `baselines`, and of their candidates."""

    def __init__(self, baselines: Iterable[IndexedRun], rules: PolicyRules) -> None:
        self._rules = rules
        token_counts: Counter[str] = Counter()
        self._repeated_tools: set[str] = set()
        for run in baselines if rules.policy.depends_on_case_baselines else ():
            self._repeated_tools.update(_list_repeated_tools(run.steps))
            groups = self._iter_case_tokens(run, range(len(run.steps)), has_answer=True, has_quantities=True)
            token_counts.update({token for _, tokens in groups for token in tokens})
        self._shared_tokens = {token for token, count in token_counts.items() if count > 1}

    def build_outline(self, run: IndexedRun, scope: Scope) -> Outline:
        """Return the outline of `run`. It has all steps if `scope` says so, or if the others may affect it."""
        if not scope.has_all_steps and run.priority_indexes is not None:
            answer_index = find_answer_step(run.card)
            indexes = sorted(run.priority_indexes.union(() if answer_index is None else [answer_index]))
            outline = self._outline_steps(run, indexes, scope)
            if self._are_other_steps_independent(run, outline):
                return outline
        return self._outline_steps(run, range(len(run.steps)), scope._replace(has_all_steps=True))

    def _are_other_steps_independent(self, run: IndexedRun, outline: Outline) -> bool:
        """Return whether the steps of `run` that do not gate cannot affect the comparison of those in `outline`."""
        if may_lack_steps(run.card) or run.find_unverified_ids():
            return False
        priority_indexes = run.priority_indexes or set()
        # If calls with different ids can be paired wrongly, any other use of an id may start a second alignment.
        has_repeated_tools = bool(_list_repeated_tools(run.steps[index] for index in priority_indexes))
        for index, step in enumerate(run.steps):
            if index in priority_indexes:
                continue
            tool_rules = self._rules.get_tool_rules(step)
            has_outcome_rule = tool_rules.required or tool_rules.last_call_succeeds
            if step.parent in priority_indexes or step.quoted_ids:
                return False
            if has_outcome_rule and (not step.ok or tool_rules.fails_when):
                return False
            result_fields = (step.result.loose | step.result.used).values() if step.result else ()
            for token in collect_tokens([*(step.arguments or {}).values(), *result_fields]):
                digest = get_token_digest(token)
                is_paired_by_use = get_token_class(token) in TEMP_CLASSES or digest in run.paired_by_use_ids
                if (is_paired_by_use and digest in outline.digests) or (
                    has_repeated_tools and digest in run.generated_ids
                ):
                    return False
            if not outline.digests.keys().isdisjoint(step.new_ids):
                return False
        return True

    def _outline_steps(self, run: IndexedRun, indexes: Sequence[int], scope: Scope) -> Outline:
        # Rules that look at the other baselines of the case depend on which of them share a token, so those stay.
        case_tokens = [
            (label, sorted(tokens, key=lambda token: token if token in self._shared_tokens else get_token_class(token)))
            for label, tokens in self._iter_case_tokens(run, indexes, scope.has_answer, has_quantities=False)
        ]
        shared_tokens = tuple(token for _, tokens in case_tokens for token in tokens if token in self._shared_tokens)
        data = [
            list(self._describe_steps(run, indexes)),
            self._describe_order(run, indexes),
            list(self._describe_run(run)),
            list(self._describe_answer(run)) if scope.has_answer else None,
            case_tokens,
        ]
        parts = _DIGEST.split(_encode(data).decode())
        digests: dict[str, int] = {}
        numbers = tuple([digests.setdefault(digest, len(digests)) for digest in parts[1::2]])
        noise = tuple(_describe_noise(run, digests))
        values = tuple(value for index in indexes for value in self._iter_compared_values(run, index))
        answer_rules = self._rules.policy.tools.get(ANSWER_KEY)
        texts = tuple(turn.text for turn in run.card.turns if turn.answer and answer_rules and answer_rules.tolerance)
        shape = scope, tuple(parts[::2]), numbers, noise, shared_tokens, values, texts
        return Outline(shape, digests, scope.has_all_steps)

    def _describe_steps(self, run: IndexedRun, indexes: Sequence[int]) -> Iterator[object]:
        rules = self._rules
        new_indexes: dict[int | None, int] = {index: new_index for new_index, index in enumerate(indexes)}
        new_turns: dict[int | None, int | None] = {None: None}
        for index in indexes:
            step = run.steps[index]
            tool_rules, recorded_step = rules.get_tool_rules(step), run.card.tools[index]
            parent, turn = new_indexes.get(step.parent), new_turns.setdefault(step.turn, len(new_turns))
            yield replace(step, parent=parent, turn=turn, start_us=0, duration_us=None, content=None, facts=None)
            yield run.is_gating(index), run.included_indexes is None or index in run.included_indexes
            if rules.policy.null_equals_absent or tool_rules.prose_fields:
                yield recorded_step.arguments, is_final_call(run.card, index)
            if tool_rules.fails_when:
                yield recorded_step.ok, rules.matches_fails_when(step, run.card)
            if tool_rules.ignore_fields or tool_rules.prose_fields or tool_rules.tolerance:
                yield [
                    (path, rules.digester.digest_scalar(value, classify_field(get_last_key(path)).is_identifier)[:2])
                    for path, (_, value) in StepValues(rules).get_result_leaves(step).items()
                ]

    def _describe_order(self, run: IndexedRun, indexes: Sequence[int]) -> object:
        """Rank the order intervals of each list of steps that the comparison orders, and the ends of creating calls."""
        selected, priority_indexes = set(indexes), run.priority_indexes or ()
        step_lists = [
            [index for index in children if (index in priority_indexes) == has_priority]
            for children in run.children.values()
            for has_priority in (True, False)
        ]
        ranks = [_rank_intervals(_compute_intervals(run, [steps], selected)) for steps in step_lists]
        if self._rules.policy.write_order:  # It compares the intervals of different agents.
            ranks.append(_rank_intervals(_compute_intervals(run, run.children.values(), selected)))
        steps = [run.steps[index] for index in indexes]
        creating_offsets = [offset for offset, step in enumerate(steps) if step.new_ids]
        return list(filter(None, ranks)), sorted(creating_offsets, key=lambda offset: steps[offset].end_us)

    def _describe_run(self, run: IndexedRun) -> Iterator[object]:
        card, rules = run.card, self._rules
        yield run.user_ids, bool(run.generated_ids), run.has_tool_spans, card.instrumentation, card.offers_tools
        yield card.outcome, bool(card.unfinished), bool(card.dropped), bool(card.turns), may_lack_steps(card)
        yield any(turn.calls_unseen for turn in card.turns), find_answer_step(card) is None
        if rules.policy.allows_variation:
            yield get_comparability_key(card)
        for name, index in sorted(run.last_call_indexes.items()) if rules.policy.tools else ():
            tool_rules = rules.get_tool_rules(run.steps[index])
            if tool_rules.required:
                yield name, sorted({step.ok or False for step in run.steps if step.name == name})
            if tool_rules.last_call_succeeds and not rules.case_baselines:
                yield name, run.steps[index].ok, sorted(collect_write_tools(run, name))

    def _describe_answer(self, run: IndexedRun) -> Iterator[object]:
        card, final_index = run.card, find_final_answer(run.card)
        root_turns = [index for index, turn in enumerate(card.turns) if turn.parent is None and not turn.error]
        replies = {index for index, following in pairwise(root_turns) if card.turns[following].input}
        ends = {
            index: turn.start_us + (turn.duration_us or 0) for index, turn in enumerate(card.turns) if not turn.error
        }
        last_index = max(ends, key=ends.__getitem__, default=None)
        requesting_turns = {step.turn for step in card.tools if step.requested}
        yield bool(card.files)
        for index, turn in enumerate(card.turns):
            if any(roles := (index == final_index, index == last_index, index in replies)):
                yield roles, index in requesting_turns, turn.length and 1, turn.sha256, turn.wording
                yield turn.answer, turn.answer_cut_at

    def _iter_case_tokens(
        self, run: IndexedRun, indexes: Iterable[int], has_answer: bool, has_quantities: bool
    ) -> Iterator[tuple[object, Iterable[str]]]:
        """Yield, each with a label, the groups of tokens that the policy compares with those of other baselines."""
        rules = self._rules
        if has_answer and rules.policy.answer == "facts":
            yield _describe_facts(read_answer_facts(run, rules))
        for index in indexes if rules.policy.tools else ():
            step = run.steps[index]
            tool_rules = rules.get_tool_rules(step)
            patterns = list_variable_fields(tool_rules)
            for path, field in (step.arguments or {}).items() if patterns else ():
                if matches_field(path, patterns, rules.hasher):
                    yield path, split_tokens((step.facts or {}).get(path, ""))
                if matches_field(path, tool_rules.prose_fields, rules.hasher):
                    yield _describe_facts(read_argument_facts(run, step, path, rules))
                # The range of a quantity is that of all baselines, unless its value selects among repeated calls.
                if matches_field(path, tool_rules.varying_fields, rules.hasher) and (
                    has_quantities or step.name in self._repeated_tools or not is_quantity(path, field)
                ):
                    yield path, split_tokens(field)

    def _iter_compared_values(self, run: IndexedRun, index: int) -> Iterator[Hashable]:
        """Yield the data of the step at `index` that a rule uses as it is."""
        step, rules = run.steps[index], self._rules
        tool_rules = rules.get_tool_rules(step)
        if rules.policy.varying_counts or tool_rules.prose_fields or tool_rules.varying_fields:
            yield build_call_key(step, run, rules)
        if tool_rules.varying_fields and rules.policy.unordered_writes and step.name in self._repeated_tools:
            yield tuple(sorted(filter(None, parse_quantities(step, rules.digester).values())))
        if tool_rules.tolerance:
            values = StepValues(rules)
            for leaves in (values.get_argument_leaves(step), values.get_result_leaves(step)):
                paths = (path for path in leaves if matches_field(path, tool_rules.tolerance, rules.hasher))
                yield tuple((path, repr(leaves[path].value)) for path in paths)


def _list_repeated_tools(steps: Iterable[Step]) -> list[str]:
    return [name for name, count in Counter(step.name for step in steps).items() if count > 1]


def _describe_noise(run: IndexedRun, numbers: dict[str, int]) -> Iterator[Hashable]:
    """Yield the number of each digest in `numbers` that may be noise, with the reasons why."""
    noise_digests, tools = find_noise_digests(run), run.generated_ids | run.find_unverified_ids()
    groups = run.generated_ids, run.paired_by_use_ids, run.declared_ids, run.constant_ids, run.transient_digests
    for digest, number in numbers.items():
        if digest in noise_digests:
            yield number, tools.get(digest), *(digest in group for group in groups)


def _describe_facts(facts: TextFacts | None) -> tuple[object, Iterable[str]]:
    return (sorted(facts.stated_kinds), facts.tokens) if facts else (None, ())


def _compute_intervals(run: IndexedRun, step_lists: Iterable[list[int]], selected: set[int]) -> list[OrderInterval]:
    return [
        interval
        for indexes in step_lists
        if not selected.isdisjoint(indexes)
        for index, interval in zip(indexes, compute_order_intervals([run.steps[i] for i in indexes]), strict=True)
        if index in selected
    ]


def _rank_intervals(intervals: list[OrderInterval]) -> list[tuple[int, int]]:
    ranks = {bound: rank for rank, bound in enumerate(sorted({bound for interval in intervals for bound in interval}))}
    return [(ranks[start], ranks[end]) for start, end in intervals]
