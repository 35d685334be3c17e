"""Exclude the baselines that a candidate fails under every alignment, because one run lacks a call or a value.

A step that gates must be paired with a step of the same tool that has the same argument tokens, apart from noise and
from the fields that the policy lets vary. So each run *requires* these features of its gating steps, and *offers* the
features of all its steps. Where a run's data is missing, it offers a wildcard.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from otel_agent_diff.compare.answer_prose import find_answer_step
from otel_agent_diff.compare.case_baselines import Mask, build_masks
from otel_agent_diff.compare.gaps import may_lack_steps
from otel_agent_diff.compare.indexed_run import IndexedRun
from otel_agent_diff.compare.noise import find_noise_digests
from otel_agent_diff.compare.rules import PolicyRules, is_effect, lacks_arguments
from otel_agent_diff.policy.patterns import generalize_indexes, list_variable_fields, matches_field
from otel_agent_diff.values.tokens import (
    EMPTY_CLASS,
    get_token_class,
    get_token_digest,
    split_tokens,
)

# A call is (tool,), and an argument token is (tool, path, digest).
type _Item = tuple[str, ...]
# An item and its ordinal, because two equal calls need two partners.
type _Feature = tuple[_Item, int]
# The wildcard () stands for every item, (tool,) for every argument of the tool, and (tool, path) for one argument.
type _Wildcard = tuple[str, ...]


class _RunFeatures(NamedTuple):
    required: frozenset[_Feature]
    required_of_case: set[_Feature]  # Under `varying_counts`, any baseline may offer the features of a write.
    offered: set[_Feature]
    wildcards: set[_Wildcard]


class RequiredCalls:
    """An index of the features of `baselines`, by index. They have the digest key and the format of the candidates."""

    def __init__(self, baselines: Mapping[int, IndexedRun], rules: PolicyRules) -> None:
        self._rules = rules
        features = {index: _collect_features(run, rules) for index, run in baselines.items()}
        self._by_required = build_masks((index, [run.required]) for index, run in features.items())
        self._by_offered = build_masks((index, run.offered) for index, run in features.items())
        self._by_wildcard = build_masks((index, run.wildcards) for index, run in features.items())
        self._all = sum(self._by_required.values())

    def find_failing(self, candidate: IndexedRun) -> Mask:
        """Return baselines against which `candidate` certainly fails."""
        required, required_of_case, offered, wildcards = _collect_features(candidate, self._rules)
        if not all(map(self._find_offering, required_of_case)):
            return self._all
        remaining = self._all
        for feature in required:
            remaining &= self._find_offering(feature)
        for features, mask in self._by_required.items() if remaining else ():
            if mask & remaining and any(
                not wildcards or wildcards.isdisjoint(_list_wildcards(item)) for item, _ in features - offered
            ):
                remaining &= ~mask
        return self._all & ~remaining

    def _find_offering(self, feature: _Feature) -> Mask:
        mask = self._by_offered.get(feature, 0)
        for wildcard in _list_wildcards(feature[0]) if self._by_wildcard else ():
            mask |= self._by_wildcard.get(wildcard, 0)
        return mask


def _list_wildcards(item: _Item) -> list[_Wildcard]:
    return [item[:length] for length in range(len(item))]


def _collect_features(run: IndexedRun, rules: PolicyRules) -> _RunFeatures:
    if may_lack_steps(run.card) or rules.policy.gate == "state":
        return _RunFeatures(frozenset(), set(), set(), {()})
    noise_digests, answer_index = find_noise_digests(run), find_answer_step(run.card)
    # The comparison may replace these fields with their `quoted_ids` form.
    quoting_fields = {(step.arguments or {}).get(path) for step in run.steps for path in step.quoted_ids}
    required: list[_Item] = []
    required_of_case: list[_Item] = []
    offered: list[_Item] = []
    wildcards: set[_Wildcard] = set()
    for index, step in enumerate(run.steps):
        tool_rules, fields = rules.get_tool_rules(step), step.arguments or {}
        items: list[_Item] = [(step.name,)]
        offered += items
        if index == answer_index or lacks_arguments(step):
            fields = {}
            wildcards.add((step.name,))
        patterns = list_variable_fields(tool_rules)
        for path, field in fields.items():
            is_permuted = tool_rules.unordered_fields and "[" in path
            location = step.name, generalize_indexes(path) if is_permuted else path
            if field in quoting_fields:
                wildcards.add(location)
                continue
            is_fixed = not patterns or not (is_permuted or matches_field(path, patterns, rules.hasher))
            for token in split_tokens(field):
                offered.append(item := (*location, digest := get_token_digest(token)))
                if is_fixed and digest not in noise_digests and get_token_class(token) != EMPTY_CLASS:
                    items.append(item)
        if run.is_gating(index) and not tool_rules.optional:
            (required_of_case if rules.policy.varying_counts and is_effect(step) else required).extend(items)
    return _RunFeatures(
        frozenset(_number_items(required)),
        {(item, 0) for item in required_of_case},
        set(_number_items(offered)),
        wildcards,
    )


def _number_items(items: list[_Item]) -> Iterator[_Feature]:
    return ((item, ordinal) for item, count in Counter(items).items() for ordinal in range(count))
