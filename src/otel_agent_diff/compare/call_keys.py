"""Identify the calls that correspond across the baselines of a case."""

from typing import NamedTuple

from otel_agent_diff.card.model import Step
from otel_agent_diff.compare.indexed_run import TRANSIENT_CLASSES, IndexedRun
from otel_agent_diff.compare.rules import PolicyRules
from otel_agent_diff.policy.patterns import list_variable_fields, matches_field
from otel_agent_diff.values.tokens import NUMBER_CLASS, get_token_class, get_token_digest, join_tokens, split_tokens


class CallKey(NamedTuple):
    """A call without the values that may differ between equivalent calls. Equal keys do not imply equivalence."""

    agent: str
    name: str
    has_failed: bool
    arguments: frozenset[tuple[str, str]]


def build_call_key(step: Step, run: IndexedRun, rules: PolicyRules) -> CallKey:
    """Return the key of `step`, which is a step of `run`."""
    patterns = list_variable_fields(rules.get_tool_rules(step))
    fields = {
        path: _mask_noise(step.quoted_ids.get(path, field), run)
        for path, field in (step.arguments or {}).items()
        if not matches_field(path, patterns, rules.hasher)
    }
    return CallKey(step.agent, step.name, step.ok is False, frozenset(rules.sort_lists(step, fields).items()))


def _mask_noise(field: str, run: IndexedRun) -> str:
    return join_tokens(
        ""
        if (token_class := get_token_class(token)) in TRANSIENT_CLASSES
        or (token_class != NUMBER_CLASS and get_token_digest(token) in run.generated_ids)
        else token
        for token in split_tokens(field)
    )
