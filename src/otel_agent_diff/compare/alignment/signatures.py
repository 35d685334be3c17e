"""Assign integer signatures to steps, so that steps which are equal apart from possible noise share one.

Signatures only guide the alignment. `compare.steps` decides from their tokens whether two paired steps differ.
"""

from collections.abc import Hashable
from functools import cached_property

from otel_agent_diff.card.ordering import OrderInterval, compute_order_intervals
from otel_agent_diff.compare.indexed_run import IndexedRun
from otel_agent_diff.compare.noise import RunIds
from otel_agent_diff.compare.rules import PolicyRules, is_effect
from otel_agent_diff.policy.patterns import NO_RULES, generalize_indexes, list_variable_fields, matches_field
from otel_agent_diff.values.tokens import (
    NUMBER_CLASS,
    collect_tokens,
    get_token_class,
    get_token_digest,
    has_multiple_tokens,
    join_tokens,
    split_tokens,
)

MaskedFields = tuple[tuple[str, str], ...]  # Pairs of a path and a field.


class NoiseMask:
    """Masks the tokens of one run that may be noise.

    `aliases` maps the digest of each id that is known to be renamed to a name that both runs share.
    """

    def __init__(self, ids: RunIds, aliases: dict[str, str]) -> None:
        self._ids = ids
        self._replacements = dict.fromkeys(ids.renamable | ids.transient, "") | aliases

    def mask_fields(self, fields: dict[str, str] | None) -> MaskedFields:
        if not fields:
            return ()
        replacements = self._replacements
        if not replacements:
            return tuple(fields.items())
        return tuple(
            [
                (path, self._mask_field(field, path))
                if get_token_digest(field) in replacements or has_multiple_tokens(field)
                else (path, field)
                for path, field in fields.items()
            ]
        )

    def _mask_field(self, field: str, path: str) -> str:
        return join_tokens(
            [
                self._replacements.get(get_token_digest(token), token)
                if get_token_class(token) != NUMBER_CLASS or self._ids.is_generated(token, path)
                else token
                for token in split_tokens(field)
            ]
        )


class Signatures:
    """The signatures of every step of `run`, by step index. Both runs must share `intern_table`."""

    def __init__(self, run: IndexedRun, mask: NoiseMask, intern_table: dict[object, int], rules: PolicyRules) -> None:
        self.run, self.has_unordered_writes = run, rules.policy.unordered_writes
        step_count = len(run.steps)
        self.arguments: list[MaskedFields] = [()] * step_count
        # The arguments that need not be equal, which `arguments` lacks. They decide between otherwise equal calls.
        self.variable_features: dict[int, frozenset[Hashable]] = {}
        self.tool = [0] * step_count  # Covers the kind and the name.
        self.call = [0] * step_count  # Also covers the arguments, the outcome and the nested calls: all that gates.
        self.exact = [0] * step_count  # Also covers the results and `variable_features`.
        intern = intern_table.setdefault
        for index in reversed(range(step_count)):
            step = run.steps[index]
            result = step.result
            tool = self.tool[index] = intern((step.kind, step.name), len(intern_table))
            arguments = mask.mask_fields(step.arguments)
            if (tool_rules := rules.get_tool_rules(step)) is not NO_RULES:
                fields, patterns = dict(arguments), list_variable_fields(tool_rules)
                if paths := [path for path in fields if matches_field(path, patterns, rules.hasher)]:
                    self.variable_features[index] = frozenset(
                        (generalize_indexes(path), token)
                        for path in paths
                        for token in collect_tokens([fields.pop(path), (step.facts or {}).get(path, "")])
                    )
                arguments = tuple(rules.sort_lists(step, fields).items())
            self.arguments[index] = arguments
            call_key: object = (tool, arguments, step.ok, step.ok is False and run.is_gating(index))
            result_key: object = result and (
                (result.masked, mask.mask_fields(result.loose)) if result.masked else result.digest
            )
            if children := run.children.get(index):
                call_key = (call_key, *sorted([self.call[child] for child in children]))
                result_key = (result_key, *sorted([self.exact[child] for child in children]))
            self.call[index] = intern(call_key, len(intern_table))
            self.exact[index] = intern(
                (self.call[index], result_key, self.variable_features.get(index)), len(intern_table)
            )


class StepSequence:
    """The signatures of one agent's steps in one run. `step_indexes` maps an index here to the index on the card."""

    def __init__(self, step_indexes: list[int], signatures: Signatures) -> None:
        self._step_indexes = step_indexes
        self._signatures = signatures
        self.tool = [signatures.tool[index] for index in step_indexes]
        self.call = [signatures.call[index] for index in step_indexes]
        self.exact = [signatures.exact[index] for index in step_indexes]
        # By index, the variable features of the writes that may be in any order.
        self.unordered_features = {
            offset: features
            for offset, index in enumerate(step_indexes if signatures.has_unordered_writes else ())
            if (features := signatures.variable_features.get(index)) and is_effect(signatures.run.steps[index])
        }

    def __len__(self) -> int:
        return len(self._step_indexes)

    @cached_property
    def has_repeated_calls(self) -> bool:
        return len(set(self.call)) < len(self)

    @cached_property
    def intervals(self) -> list[OrderInterval]:
        return compute_order_intervals([self._signatures.run.steps[index] for index in self._step_indexes])

    @cached_property
    def canonical_order(self) -> list[int]:
        """Return the indexes in run order, with mutually unordered steps sorted by signature."""
        blocks = [start[1] for start, _ in self.intervals]
        sort_keys = zip(blocks, self.tool, self.call, self.exact, range(len(self)), strict=True)
        return [index for *_, index in sorted(sort_keys)]

    def get_arguments(self, index: int) -> MaskedFields:
        return self._signatures.arguments[self._step_indexes[index]]

    def get_features(self, index: int) -> frozenset[object]:
        """Return the features of the step at `index`. Steps of one tool that share more features are more similar."""
        step_index, run = self._step_indexes[index], self._signatures.run
        step = run.steps[step_index]
        child_calls = [self._signatures.call[child] for child in run.children.get(step_index, ())]
        result = step.result and (step.result.masked or step.result.digest)
        variable_features = self._signatures.variable_features.get(step_index, ())
        return frozenset((*self.get_arguments(index), *variable_features, *child_calls, f"ok {step.ok}", result))
