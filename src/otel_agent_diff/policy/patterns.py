"""Match tool names, field paths and file paths against the patterns of a policy."""

from __future__ import annotations

__lazy_modules__ = ["fnmatch", "otel_agent_diff.worktree.ignore"]

import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from functools import lru_cache

from otel_agent_diff.card.model import RunCard, Step
from otel_agent_diff.policy.file import format_toml_key, format_toml_string
from otel_agent_diff.policy.model import Policy, ToolRules
from otel_agent_diff.values.digests import Digester
from otel_agent_diff.values.hashing import Hasher
from otel_agent_diff.values.tokens import make_hashed_name
from otel_agent_diff.worktree.ignore import IgnoreRules, is_file_ignored, parse_ignore_rules

NO_RULES = ToolRules()

_LIST_INDEX = re.compile(r"\[\d+\]")


def matches_name(name: str, pattern: str) -> bool:
    """Return whether `name` matches `pattern`, in which `*` is the only wildcard."""
    return name == pattern or ("*" in pattern and fnmatchcase(name, pattern.replace("[", "[[]").replace("?", "[?]")))


def matches_agent(step: Step, pattern: str) -> bool:
    """Return whether `step` runs inside a sub-agent whose name matches `pattern`, at any depth."""
    return any(matches_name(agent, pattern) for agent in step.agent.split("/") if agent)


def matches_file(path: str, patterns: Iterable[str]) -> bool:
    """Return whether a `.gitignore` file with the lines `patterns` would ignore `path`."""
    return is_file_ignored(_compile_file_patterns(tuple(patterns)), path.encode(errors="surrogatepass"))


def matches_field(path: str, patterns: Iterable[str], hasher: Hasher) -> bool:
    """Return whether the card field `path` is at or below one of `patterns`. `hasher` matches its hashed keys."""
    return any(_matches_field_pattern(path, pattern, hasher) for pattern in patterns)


def matches_list(path: str, patterns: Iterable[str], hasher: Hasher) -> bool:
    """Return whether the list at `path` is the outermost list at or below one of `patterns`."""
    enclosing_item = path[: path.rfind("]") + 1]
    return any(
        _matches_field_pattern(f"{path}[*]", pattern, hasher)
        and not (enclosing_item and _matches_field_pattern(enclosing_item, pattern, hasher))
        for pattern in patterns
    )


def generalize_indexes(path: str) -> str:
    """Return the pattern that matches the field `path` at every list index."""
    return _LIST_INDEX.sub("[*]", path)


def get_tool_rules(tool_name: str, policy: Policy) -> ToolRules:
    """Merge all rules of `policy` that match `tool_name`. In a conflict the exact name wins, then the last pattern."""
    matching = [rules for name, rules in policy.tools.items() if name != tool_name and matches_name(tool_name, name)]
    matching += [policy.tools[tool_name]] if tool_name in policy.tools else []
    if len(matching) < 2:
        return matching[0] if matching else NO_RULES
    presence_rules = next(
        (rules for rules in reversed(matching) if rules.required or rules.optional or rules.ignore), NO_RULES
    )
    return ToolRules(
        access=next((rules.access for rules in reversed(matching) if rules.access), None),
        required=presence_rules.required,
        optional=presence_rules.optional,
        ignore=presence_rules.ignore,
        ignore_fields=tuple(field for rules in matching for field in rules.ignore_fields),
        prose_fields=tuple(field for rules in matching for field in rules.prose_fields),
        unordered_fields=tuple(field for rules in matching for field in rules.unordered_fields),
        varying_fields=tuple(field for rules in matching for field in rules.varying_fields),
        last_call_succeeds=any(rules.last_call_succeeds for rules in matching),
        minted=tuple(field for rules in matching for field in rules.minted),
        tolerance={field: amount for rules in matching for field, amount in rules.tolerance.items()},
        fails_when={field: values for rules in matching for field, values in rules.fails_when.items()},
    )


def list_variable_fields(rules: ToolRules) -> list[str]:
    """Return the patterns of the fields that are compared, but need not be equal."""
    return [*rules.tolerance, *rules.prose_fields, *rules.varying_fields]


def find_unmatched_rules(policy: Policy, cards: list[RunCard], digester: Digester) -> Iterator[str]:
    """Yield a label for each rule of `policy` that matches nothing in `cards`."""
    for pattern in policy.probes:
        if not any(matches_name(probe.name, pattern) for card in cards for probe in card.probes):
            yield f"probes.{format_toml_key(pattern)}"
    if not (policy.tools or policy.ignore_agents or policy.ignore_files or policy.write_order):
        return
    steps = [step for card in cards for step in card.tools]
    step_names = {step.name for step in steps}
    for pattern, rules in policy.tools.items():
        if pattern == "answer" and any(turn.answer for card in cards for turn in card.turns):
            continue
        if not (tool_names := {name for name in step_names if matches_name(name, pattern)}):
            yield f"tools.{format_toml_key(pattern)}"
        elif field_patterns := [
            *rules.ignore_fields,
            *rules.minted,
            *rules.unordered_fields,
            *list_variable_fields(rules),
        ]:
            paths = {path for step in steps if step.name in tool_names for path in _iter_field_paths(step, digester)}
            for field_pattern in dict.fromkeys(field_patterns):
                if not any(_matches_field_pattern(path, field_pattern, digester.hasher) for path in paths):
                    yield f"{format_toml_string(field_pattern)} of tools.{format_toml_key(pattern)}"
    for pattern in dict.fromkeys(pattern for patterns in policy.write_order for pattern in patterns):
        if not (policy.unordered_writes and any(matches_name(name, pattern) for name in step_names)):
            yield f"{format_toml_string(pattern)} of write_order"
    for pattern in policy.ignore_agents:
        if not any(matches_name(name, pattern) for name in step_names):
            yield f"{format_toml_string(pattern)} of ignore_agents"
    for pattern in policy.ignore_files:
        if not any(_affects_file(file.path, pattern, policy.ignore_files) for card in cards for file in card.files):
            yield f"{format_toml_string(pattern)} of ignore_files"


@lru_cache(maxsize=256)
def _compile_file_patterns(patterns: tuple[str, ...]) -> IgnoreRules:
    return parse_ignore_rules([pattern.encode(errors="surrogatepass") for pattern in patterns])


@lru_cache(maxsize=16_384)
def _matches_field_pattern(path: str, pattern: str, hasher: Hasher) -> bool:
    segments, pattern_segments = path.split("."), pattern.split(".")
    if len(pattern_segments) > len(segments):
        return False
    for segment, pattern_segment in zip(segments, pattern_segments, strict=False):
        (key, *indexes), (key_pattern, *index_patterns) = segment.split("["), pattern_segment.split("[")
        if not (matches_name(key, key_pattern) or key == make_hashed_name(hasher.hash_short(key_pattern))):
            return False
        if len(index_patterns) > len(indexes) or any(
            index_pattern not in (index, "*]", "]")
            for index, index_pattern in zip(indexes, index_patterns, strict=False)
        ):
            return False
    return True


def _affects_file(path: str, pattern: str, all_patterns: tuple[str, ...]) -> bool:
    """Return whether `pattern` ignores `path` or, if it is a negation, is what keeps `path` from being ignored."""
    if not pattern.startswith("!"):
        return matches_file(path, [pattern])
    if not matches_file(path, [pattern[1:]]):
        return False
    other_patterns = [other for other in all_patterns if other != pattern]
    return not matches_file(path, all_patterns) and matches_file(path, other_patterns)


def _iter_field_paths(step: Step, digester: Digester) -> Iterator[str]:
    yield from step.arguments or ()
    if step.result:
        yield from (*step.result.loose, *step.result.used)
    if step.content:
        yield from (path for path, _, _ in digester.iter_leaves(step.content.result))
