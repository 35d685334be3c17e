"""Suggest the policy lines that would accept differences which resemble noise. The user decides whether they are."""

import re
from collections import defaultdict
from collections.abc import Callable
from typing import Literal

from otel_agent_diff.compare.indexed_run import ID_SYNONYMS, IndexedRun
from otel_agent_diff.compare.model import Difference, FieldChange, MatchedPair
from otel_agent_diff.compare.null_arguments import find_unpaired_nulls
from otel_agent_diff.compare.rules import PolicyRules
from otel_agent_diff.compare.unordered_lists import UnorderedLists
from otel_agent_diff.policy.file import format_toml_array, format_toml_key
from otel_agent_diff.policy.patterns import generalize_indexes, matches_field
from otel_agent_diff.values.classification import split_words
from otel_agent_diff.values.hashing import Hasher
from otel_agent_diff.values.tokens import (
    CURRENT_TIME_CLASSES,
    ID_CLASSES,
    PROSE_CLASS,
    RANDOM_CLASS,
    TIME_CLASS,
    get_first_token,
    get_token_class,
    get_token_digest,
    split_tokens,
)
from otel_agent_diff.values.tool_names import is_creating_tool

ArgumentChangeKind = Literal["prose", "random", "timestamp", "host-specific"]

_HOST_SPECIFIC_WORDS = frozenset({"port", "pid"})
# Text that is executed or written to a file is never prose, however it reads.
_CODE_WORDS = frozenset(
    {"command", "cmd", "script", "shell", "sql", "query", "statement", "code", "path", "patch", "diff", "url", "args"}
)
_ORDERED_WORDS = _CODE_WORDS | {"argv", "commands", "statements", "steps", "params", "parameters", "edits"}
# A port, a process id or a short commit hash, inside a command or a URL.
_HOST_SPECIFIC_PATTERN = (
    r"(?<=:)\d{4,5}\b|(?<=kill )(?:-\w+ )?\d+|(?<=--port[ =])\d+|\b(?=\d*[a-f])(?=[a-f]*\d)[\da-f]{7,12}\b"
)
_MAX_SUGGESTIONS = 3
_MAX_CHANGED_ARGUMENTS = 99
_MINUTE_PREFIX = slice(len("2000-01-01T00:00"))


def is_code_field(path: str) -> bool:
    """Return whether `path` names text that is executed or applied, such as a command or a patch."""
    return not _CODE_WORDS.isdisjoint(split_words(path.rpartition(".")[2]))


def is_prose_argument(path: str, field: str) -> bool:
    """Return whether `field` is natural-language text, and `path` does not name it as code."""
    return get_token_class(get_first_token(field)) == PROSE_CLASS and not is_code_field(path)


def classify_argument_change(
    path: str, baseline_field: str, candidate_field: str, baseline: IndexedRun, candidate: IndexedRun
) -> ArgumentChangeKind | None:
    """Return the kind of noise that the change to the argument at `path` resembles, if any, from its digests."""
    baseline_tokens, candidate_tokens = split_tokens(baseline_field), split_tokens(candidate_field)
    key_words = split_words(path.rpartition(".")[2])
    if not baseline_tokens or not candidate_tokens:
        return None
    if is_prose_argument(path, baseline_field) and is_prose_argument(path, candidate_field):
        return "prose"
    if not _HOST_SPECIFIC_WORDS.isdisjoint(key_words) or key_words[-2:] == ["process", "id"]:
        return "host-specific"
    if len(baseline_tokens) != len(candidate_tokens):
        return None
    changed_pairs = [pair for pair in zip(baseline_tokens, candidate_tokens, strict=True) if pair[0] != pair[1]]
    classes = {get_token_class(token) for pair in changed_pairs for token in pair}
    if classes == {RANDOM_CLASS}:
        is_shared = any(
            get_token_digest(baseline_token) in candidate.digests
            or get_token_digest(candidate_token) in baseline.digests
            for baseline_token, candidate_token in changed_pairs
        )
        return None if is_shared else "random"
    # A relative time such as "24 hours ago" can differ only if the runs started at different times.
    is_same_minute = baseline.card.started[_MINUTE_PREFIX] == candidate.card.started[_MINUTE_PREFIX]
    return "timestamp" if classes <= {TIME_CLASS, *CURRENT_TIME_CLASSES} and not is_same_minute else None


def suggest_policy_lines(
    differences: list[Difference],
    baseline: IndexedRun,
    candidate: IndexedRun,
    rules: PolicyRules,
    check_rewording: Callable[[MatchedPair, str], bool | None],
) -> list[str]:
    """Return TOML lines that would accept the changed arguments in `differences` that resemble noise.

    `check_rewording` returns whether `prose_fields` would accept a changed argument, or None if it cannot apply.
    """
    patterns: dict[tuple[str, str], set[str]] = defaultdict(set)  # By tool and policy key.
    has_unpaired_null = False
    for difference in differences:
        if not difference.gates or "arguments" not in difference.classes or len(patterns) >= _MAX_SUGGESTIONS:
            continue
        baseline_fields = baseline.steps[difference.pair.baseline_index].arguments or {}
        candidate_fields = candidate.steps[difference.pair.candidate_index].arguments or {}
        if lists := _find_reordered_lists(baseline_fields, candidate_fields, rules.hasher):
            patterns[difference.name, "unordered_fields"].update(lists)
            continue
        has_unpaired_null = has_unpaired_null or bool(
            find_unpaired_nulls(baseline_fields, candidate_fields)
            or find_unpaired_nulls(candidate_fields, baseline_fields)
        )
        tool_rules = rules.get_tool_rules(baseline.steps[difference.pair.baseline_index])
        changes = {change.path: change for change in difference.changes if change.part == "arguments"}
        for path in (
            baseline_fields.keys() & candidate_fields.keys() & changes.keys()
            if len(changes) <= _MAX_CHANGED_ARGUMENTS
            else ()
        ):
            if matches_field(path, (*tool_rules.prose_fields, *tool_rules.varying_fields), rules.hasher):
                continue  # A rule has compared the field, and rejected the change.
            field = baseline_fields[path]
            kind = classify_argument_change(path, field, candidate_fields[path], baseline, candidate)
            # Ignoring the id of a call's target would let the call act on any target.
            is_host_specific = get_token_class(field) not in ID_CLASSES and _is_host_specific_change(changes[path])
            if kind == "prose" and (is_reworded := check_rewording(difference.pair, path)) is not None:
                if is_reworded:  # Otherwise a fact changed, which is not noise.
                    patterns[difference.name, "prose_fields"].add(generalize_indexes(path))
            elif not kind and (
                created := _find_created_field(field, [differences[index] for index in difference.sources], baseline)
            ):
                patterns[created[0], "minted"].add(generalize_indexes(created[1]))
            elif (kind or is_host_specific) and (path or kind == "random"):
                patterns[difference.name, "minted" if kind == "random" else "ignore_fields"].add(
                    generalize_indexes(path)
                )
    return ["null_equals_absent = true"] * has_unpaired_null + [
        f"tools.{format_toml_key(tool)}.{key} = {format_toml_array(sorted(paths))}"
        for (tool, key), paths in sorted(patterns.items())
    ]


def _find_reordered_lists(baseline: dict[str, str], candidate: dict[str, str], hasher: Hasher) -> set[str]:
    """Return the patterns of `unordered_fields` under which the arguments `baseline` and `candidate` are equal."""
    if baseline.keys() != candidate.keys():
        return set()
    changed_paths = [path for path, field in baseline.items() if field != candidate[path]]
    for split_path in (str.partition, str.rpartition):  # The outermost lists, then the innermost.
        patterns = {generalize_indexes(split_path(path, "[")[0]) for path in changed_paths if "[" in path}
        # The order of a command's words or of a procedure's steps is its meaning.
        if any(not pattern or not _ORDERED_WORDS.isdisjoint(split_words(pattern)) for pattern in patterns):
            break
        lists = UnorderedLists(sorted(patterns), hasher)
        if patterns and lists.sort_fields(baseline) == lists.sort_fields(candidate):
            return patterns
    return set()


def _find_created_field(field: str, sources: list[Difference], baseline: IndexedRun) -> tuple[str, str] | None:
    """Return the tool and the result path, if `field` is the `number` or `key` of an object that a source created."""
    for source in sources:
        step = baseline.steps[source.pair.baseline_index]
        for path, result_field in step.result.used.items() if step.result and is_creating_tool(step.name) else ():
            if get_token_digest(result_field) == get_token_digest(field) and not ID_SYNONYMS.isdisjoint(
                split_words(path)[-1:]
            ):
                return step.name, path
    return None


def _is_host_specific_change(change: FieldChange) -> bool:
    return (
        isinstance(change.a, str)
        and isinstance(change.b, str)
        and change.a != change.b  # Equal texts are redacted credentials.
        and re.sub(_HOST_SPECIFIC_PATTERN, "", change.a) == re.sub(_HOST_SPECIFIC_PATTERN, "", change.b)
    )
