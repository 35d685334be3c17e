"""Evaluate a tool's `fails_when` rule on a step, from its retained result or else from its status fields."""

from collections.abc import Iterator

from msgspec import UNSET

from otel_agent_diff.card.model import Step
from otel_agent_diff.policy.model import FailureConditions, FailureValue
from otel_agent_diff.policy.patterns import matches_field
from otel_agent_diff.values.data_keys import hash_data_keys
from otel_agent_diff.values.digests import Digester
from otel_agent_diff.values.failures import is_status_path


def matches_failure_conditions(
    step: Step, conditions: FailureConditions, digester: Digester, has_status_fields: bool
) -> bool | None:
    """Return whether a field of the result of `step` has a value that `conditions` lists, or None if that is unknown.

    `has_status_fields` is whether the format of the step's card records them.
    """
    if step.result is None:
        return None
    content = step.content.result if step.content else UNSET
    is_decided = not step.result.is_partial
    for pattern, listed in conditions.items():
        values = listed if isinstance(listed, tuple) else (listed,)
        patterns = (pattern, f"value.{pattern}") if step.unwrapped_result else (pattern,)
        expected_fields = {_digest_value(value, digester) for value in values}
        if content is not UNSET:
            fields = _digest_matching_leaves(content, patterns, digester)
        else:
            fields = (
                field for path, field in step.status_fields.items() if matches_field(path, patterns, digester.hasher)
            )
            is_decided &= (has_status_fields or bool(step.status_fields)) and _is_recorded(patterns[-1], digester)
        if not expected_fields.isdisjoint(fields):
            return True
    return False if is_decided else None


def _digest_value(value: FailureValue, digester: Digester) -> str:
    return digester.digest_scalar(value, False)[0]


def _digest_matching_leaves(content: object, patterns: tuple[str, ...], digester: Digester) -> Iterator[str]:
    for path, _, value in digester.iter_leaves(content):
        if matches_field(path, patterns, digester.hasher):
            yield _digest_value(value, digester)


def _is_recorded(pattern: str, digester: Digester) -> bool:
    """Return whether `Step.status_fields` holds the field that `pattern` names, if the result has it."""
    path = ".".join(digester.encode_key(key)[0] for key in pattern.split("."))
    return "*" not in pattern and is_status_path(hash_data_keys(path, digester.hasher))
