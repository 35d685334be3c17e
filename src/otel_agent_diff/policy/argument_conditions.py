"""Evaluate the `where` table of a rule on a step: globs on its retained arguments, and literals on its digests.

Each function returns None if the card does not hold enough to decide.
"""

from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from typing import Any

from msgspec import UNSET

from otel_agent_diff.card.model import RunCard, Step
from otel_agent_diff.policy.model import ArgumentConditions, FailureValue
from otel_agent_diff.policy.patterns import matches_field
from otel_agent_diff.values import tokens
from otel_agent_diff.values.digests import Digester
from otel_agent_diff.values.hashing import Hasher

_CONSTANTS_BY_TEXT = {"true": True, "false": False, "null": None}
_TEXT_BY_CONSTANT = {constant: text for text, constant in _CONSTANTS_BY_TEXT.items()}


def needs_content(conditions: ArgumentConditions) -> bool:
    """Return whether `conditions` has a glob that digests cannot decide."""
    return any(_is_glob(value) and value != "*" for _, values in flatten_conditions(conditions) for value in values)


def _is_glob(value: object) -> bool:
    return isinstance(value, str) and any(character in value for character in "*?[")


def flatten_conditions(conditions: ArgumentConditions, prefix: str = "") -> Iterator[tuple[str, list[Any]]]:
    """Yield each field pattern of `conditions` and its alternative values. TOML parses `a.b = 1` as nested tables."""
    for key, value in conditions.items():
        if isinstance(value, dict) and value:
            yield from flatten_conditions(value, f"{prefix}{key}.")
        else:
            yield prefix + key, list(value) if isinstance(value, (list, tuple)) else [value]


def evaluate_any(results: Iterable[bool | None]) -> bool | None:
    """Return the three-valued disjunction of `results`."""
    is_decided = True
    for result in results:
        if result:
            return True
        is_decided &= result is not None
    return False if is_decided else None


def evaluate_all(results: Iterable[bool | None]) -> bool | None:
    """Return the three-valued conjunction of `results`."""
    has_false = evaluate_any(None if result is None else not result for result in results)
    return None if has_false is None else not has_false


class ArgumentMatcher:
    """Matches the steps of `card`. `hasher` is used if it has the key of `card`."""

    def __init__(self, card: RunCard, hasher: Hasher) -> None:
        self._digester = Digester(hasher if card.key_id else Hasher())
        self._may_mask_worktree = card.files_recorded
        self.has_key = self._digester.hasher.key_id == card.key_id

    def matches_conditions(self, step: Step, conditions: ArgumentConditions) -> bool | None:
        """Return whether, for every field pattern of `conditions`, an argument of `step` has one of its values."""
        return evaluate_all(self._matches_condition(step, *condition) for condition in flatten_conditions(conditions))

    def select_values(self, step: Step, patterns: list[str]) -> dict[str, Any]:
        """Return the retained arguments of `step` that are at or below one of `patterns`, by unhashed path."""
        return {display_path: value for _, display_path, value in self._iter_values(step, patterns)}

    def select_paths(self, step: Step, pattern: str) -> list[str]:
        return [path for path in step.arguments or () if matches_field(path, [pattern], self._digester.hasher)]

    def _iter_values(self, step: Step, patterns: list[str]) -> Iterator[tuple[str, str, Any]]:
        if step.content and step.content.arguments is not UNSET:
            for leaf in self._digester.iter_leaves(step.content.arguments):
                if any(matches_field(path, patterns, self._digester.hasher) for path in leaf[:2]):
                    yield leaf

    def _matches_condition(self, step: Step, pattern: str, alternatives: list[FailureValue]) -> bool | None:
        if step.arguments is None:
            return None
        values = {path: value for path, _, value in self._iter_values(step, [pattern])}
        paths = [*values, *(path for path in self.select_paths(step, pattern) if path not in values)]
        result = evaluate_any(
            self._matches_value(step, path, values.get(path, UNSET), expected)
            for path in paths
            for expected in alternatives
        )
        return None if result is False and self._may_hide_field(step, pattern, paths) else result

    def _matches_value(self, step: Step, path: str, value: Any, expected: FailureValue) -> bool | None:
        field = (step.arguments or {}).get(path, "")
        is_partial = path == step.arguments_cut_at or tokens.contains_token_class(field, tokens.UNKNOWN_CLASS)
        if tokens.get_token_class(field) in (tokens.SECRET_CLASS, tokens.UNKNOWN_CLASS):
            return None
        expected_text = _format_scalar(expected)
        if expected_text == "*":
            return True
        if value is not UNSET:
            text = _format_scalar(value)
            is_match = text == expected_text or (_is_glob(expected) and fnmatchcase(text, expected_text))
            if is_partial:  # A prefix decides only a glob that allows any suffix.
                return True if is_match and expected_text.endswith("*") else None
            return is_match
        if is_partial or not self.has_key:
            return None
        if _list_digests(field) in map(_list_digests, self._digest_text_forms(expected_text)):
            return True
        # A digest covers the worktree's placeholder in place of its path, which the card does not record.
        may_be_masked = self._may_mask_worktree and (expected_text.startswith("/") or " /" in expected_text)
        return None if _is_glob(expected) or may_be_masked else False

    def _digest_text_forms(self, text: str) -> Iterator[str]:
        """Yield the fields of the values whose text is `text`. A number has the same digest as its text."""
        yield from (self._digester.digest_scalar(text, is_identifier)[0] for is_identifier in (False, True))
        if text in _CONSTANTS_BY_TEXT:
            yield self._digester.digest_scalar(_CONSTANTS_BY_TEXT[text], False)[0]

    def _may_hide_field(self, step: Step, pattern: str, found_paths: list[str]) -> bool:
        """Return whether `step` may have a field that matches `pattern` other than `found_paths`."""
        if found_paths == [pattern]:
            return False
        if step.arguments_cut_at is not None:
            return True
        hashed_names_are_opaque = step.content is None and ("*" in pattern.replace("[*]", "") or not self.has_key)
        for path, field in (step.arguments or {}).items():
            token_class = tokens.get_token_class(field)
            if path in found_paths or token_class == tokens.EMPTY_CLASS:
                continue
            is_unnamed = not path or (path.startswith("[") and not pattern.startswith("["))
            is_redacted_ancestor = token_class in (tokens.SECRET_CLASS, tokens.UNKNOWN_CLASS) and pattern.startswith(
                (f"{path}.", f"{path}[")
            )
            if is_unnamed or is_redacted_ancestor or (hashed_names_are_opaque and tokens.HASHED_NAME_PREFIX in path):
                return True
        return False


def _format_scalar(value: Any) -> str:
    """Return the text of `value`, so that `49`, `49.0` and `"49"` are equal: models send all three."""
    if value is None or type(value) is bool:
        return _TEXT_BY_CONSTANT[value]
    return str(int(value) if type(value) is float and value.is_integer() else value)


def _list_digests(field: str) -> list[str]:
    return list(map(tokens.get_token_digest, tokens.split_tokens(field)))
