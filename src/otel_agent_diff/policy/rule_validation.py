"""Validate the `[[rules]]` of a policy beyond their types, and format a rule for messages."""

import json
import math

from otel_agent_diff.errors import InputError
from otel_agent_diff.policy.model import ArgumentConditions, CallSelector, Rule

MAX_WHERE_DEPTH = 32

_VALUE_HINT = "use a string, a glob, a number, a boolean, or a list of those as alternatives"


def validate_rule(rule: Rule, subject: str) -> None:
    """Raise `InputError` if `rule` is malformed, has no effect or can never hold. `subject` names it in the message."""
    for prefix, selector in (("", rule), ("after.", rule.after)):
        if selector:
            if not selector.tool.strip():
                raise InputError(f"{subject}: {prefix}tool is empty.", 'name a tool, or use "*" for every tool')
            _validate_conditions(selector.where, f"{subject}: {prefix}where", 1)
    if rule.max_calls is None and not rule.min_calls and not rule.after:
        raise InputError(
            f"{subject} requires nothing.", "add max_calls (0 forbids the call), min_calls of at least 1, or after"
        )
    if rule.max_calls is not None and rule.min_calls > rule.max_calls:
        raise InputError(
            f"{subject}: min_calls = {rule.min_calls} exceeds max_calls = {rule.max_calls}.",
            "lower min_calls, or raise max_calls",
        )
    if rule.after and rule.max_calls == 0:
        raise InputError(f"{subject}: after has no effect with max_calls = 0.", "remove one of these keys")
    if rule.after and rule.after.tool == rule.tool and rule.where in ({}, rule.after.where):
        raise InputError(
            f"{subject}: every call that satisfies after needs an earlier one itself.",
            "name another tool in after, or tell the calls apart with where",
        )


def format_selector(selector: CallSelector) -> str:
    """Format the calls that `selector` matches, as in `read_file where path = "*.env"`."""
    conditions = [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in selector.where.items()]
    return f"{selector.tool} where {' and '.join(conditions)}" if conditions else selector.tool


def _validate_conditions(conditions: ArgumentConditions, subject: str, depth: int) -> None:
    if depth > MAX_WHERE_DEPTH:
        raise InputError(f"{subject} is nested more than {MAX_WHERE_DEPTH} levels deep.", "name a shorter field path")
    for key, value in conditions.items():
        if not all(key.split(".")):
            raise InputError(f"{subject} has the invalid field path {key!r:.80}.", 'use a path such as "items[*].sku"')
        if isinstance(value, dict) and value:
            _validate_conditions(value, f"{subject}.{key}", depth + 1)
            continue
        alternatives = value if isinstance(value, list) and value else [value]
        if not all(map(_is_comparable, alternatives)):
            raise InputError(f"{subject}.{key} has the invalid value {value!r:.80}.", _VALUE_HINT)


def _is_comparable(value: object) -> bool:
    return math.isfinite(value) if isinstance(value, float) else isinstance(value, (str, int))
