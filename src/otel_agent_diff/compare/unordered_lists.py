"""Permute the lists that a tool's `unordered_fields` names, using only the paths and tokens of the arguments.

A list is permuted together with its siblings of equal length, named or not, because they may be parallel arrays.
"""

__lazy_modules__ = ["otel_agent_diff.compare.alignment.similarity"]

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from otel_agent_diff.card.model import Step
from otel_agent_diff.compare.alignment.similarity import pair_similar_items
from otel_agent_diff.policy.patterns import matches_list
from otel_agent_diff.values.data_keys import hash_data_keys
from otel_agent_diff.values.digests import Digester
from otel_agent_diff.values.hashing import Hasher
from otel_agent_diff.values.tokens import get_token_class, get_token_digest, join_tokens, make_token, split_tokens

# A value's children, by object key or list index. A scalar has its field under the key None.
type _Node = dict[str | int | None, Any]
# By the path of a list, the new index of each of its items.
type Permutations = dict[str, dict[int, int]]

_PATH_SEGMENT = re.compile(r"\[(\d+)\]|([^.\[]+)")
_LIST_INDEX = re.compile(r"\[(\d+)\]")


class UnorderedLists:
    """Computes permutations of the lists that match `patterns`."""

    def __init__(self, patterns: Sequence[str], hasher: Hasher) -> None:
        self._patterns, self._hasher = patterns, hasher

    def sort_fields(self, fields: dict[str, str]) -> dict[str, str]:
        """Return `fields` in a form that is equal for all permutations of the lists."""
        permutations: Permutations = {}
        self._sort_node(_build_tree(fields), "", permutations)
        return dict(sorted(permute_paths(fields, permutations).items()))

    def match_items(self, baseline: Step, candidate: Step, renamed_ids: Mapping[str, str]) -> Permutations:
        """Return the permutations that move each item of `candidate` to the index of the most similar in `baseline`.

        `renamed_ids` maps the digests of the baseline's generated ids to those of the candidate.
        """
        runs_fields = (
            {path: _rename_ids(field, renamed_ids) for path, field in (baseline.arguments or {}).items()},
            candidate.arguments or {},
        )
        permutations: Permutations = {}
        pending = [(_build_tree(runs_fields[0]), _build_tree(runs_fields[1]), "")]
        while pending:
            baseline_node, candidate_node, path = pending.pop()
            old_indexes: dict[str | int | None, dict[int, int]] = {}
            for keys in self._find_groups(candidate_node, path):
                if any(baseline_node.get(key, {}).keys() != candidate_node[key].keys() for key in keys):
                    continue
                pairs = pair_similar_items(
                    *(self._get_row_features(node, keys, path) for node in (baseline_node, candidate_node))
                )
                if any(i != j for i, j in pairs):
                    old_indexes |= {key: dict(pairs) for key in keys}
                    permutations |= {_join_path(path, key): {j: i for i, j in pairs} for key in keys}
            for key, child in candidate_node.items():
                if key is not None and key in baseline_node:
                    indexes = old_indexes.get(key)
                    baseline_child: _Node | None = (
                        {j: baseline_node[key][i] for i, j in indexes.items()} if indexes else None
                    )
                    pending.append((baseline_child or baseline_node[key], child, _join_path(path, key)))
        return permutations

    def _find_groups(self, node: _Node, path: str) -> list[list[str | int]]:
        """Return the keys of the children of `node` that are unordered lists, grouped by their common permutation."""
        groups: dict[object, list[str | int]] = defaultdict(list)
        for key, child in node.items():
            if key is not None and len(child) > 1 and all(type(index) is int for index in child):
                groups[frozenset(child) if type(key) is str else key].append(key)
        return [sorted(keys, key=str) for keys in groups.values() if any(self._is_unordered(path, key) for key in keys)]

    def _is_unordered(self, path: str, key: str | int) -> bool:
        return matches_list(_join_path(path, key), self._patterns, self._hasher)

    def _sort_node(self, node: _Node, path: str, permutations: Permutations) -> list[str]:
        """Add the permutations that sort the lists in `node`, and return the sort key of each of its children."""
        child_forms: dict[str | int | None, list[str]] = {
            key: [child] if key is None else self._sort_node(child, _join_path(path, key), permutations)
            for key, child in node.items()
        }
        for keys in self._find_groups(node, path):
            indexes = sorted(node[keys[0]])
            rows = sorted(([child_forms[key][offset] for key in keys], index) for offset, index in enumerate(indexes))
            for column, key in enumerate(keys):
                permutations[_join_path(path, key)] = {old: new for new, (_, old) in zip(indexes, rows, strict=True)}
                child_forms[key] = [forms[column] for forms, _ in rows]
        return [
            f"{'' if type(key) is int else key}({','.join(child_forms[key])})"
            for key in sorted(node, key=lambda key: (key, "") if type(key) is int else (-1, str(key)))
        ]

    def _get_row_features(self, node: _Node, keys: list[str | int], path: str) -> dict[int, frozenset[Hashable]]:
        """Return the features of the items at each index of the sibling lists `keys`. Equal rows have equal ones."""
        features: dict[int, set[Hashable]] = defaultdict(set)
        for key in keys:
            for index, item in sorted(node[key].items()):
                features[index].add((key, *self._sort_node(item, _join_path(_join_path(path, key), index), {})))
                features[index].update(_iter_token_features(item, str(key)))
        return {index: frozenset(row) for index, row in features.items()}


def permute_step(step: Step, permutations: Permutations, digester: Digester) -> Step:
    """Return `step` with `permutations` applied to its arguments, in digests and in content."""
    content = step.content and replace(
        step.content, arguments=_permute_content(step.content.arguments, "", permutations, digester)
    )
    return replace(
        step,
        arguments=permute_paths(step.arguments or {}, permutations),
        quoted_ids=permute_paths(step.quoted_ids, permutations),
        facts=step.facts and permute_paths(step.facts, permutations),
        content=content,
    )


def permute_paths[Field](fields: Mapping[str, Field], permutations: Permutations) -> dict[str, Field]:
    def replace_index(match: re.Match[str]) -> str:
        index = int(match[1])
        return f"[{permutations.get(match.string[: match.start()], {}).get(index, index)}]"

    return {_LIST_INDEX.sub(replace_index, path): field for path, field in fields.items()}


def _permute_content(value: Any, path: str, permutations: Permutations, digester: Digester) -> Any:
    if type(value) is dict:
        return {
            key: _permute_content(child, _join_path(path, digester.encode_content_key(key)[1]), permutations, digester)
            for key, child in value.items()
        }
    if type(value) is not list:
        return value
    new_indexes = permutations.get(hash_data_keys(path, digester.hasher), {})
    return [
        _permute_content(value[index], _join_path(path, index), permutations, digester)
        for index in sorted(range(len(value)), key=lambda index: new_indexes.get(index, index))
    ]


def _iter_token_features(node: _Node, label: str) -> Iterator[Hashable]:
    """Yield each token below `node` with its object keys, and also its class, which is all that current times share."""
    for key, child in node.items():
        if key is None:
            yield from ((label, part) for token in split_tokens(child) for part in (token, get_token_class(token)))
        else:
            yield from _iter_token_features(child, label if type(key) is int else f"{label}.{key}")


def _rename_ids(field: str, renamed_ids: Mapping[str, str]) -> str:
    return join_tokens(
        make_token(get_token_class(token), renamed_ids.get(digest := get_token_digest(token), digest))
        for token in split_tokens(field)
    )


def _build_tree(fields: dict[str, str]) -> _Node:
    root: _Node = {}
    for path, field in fields.items():
        node = root
        for index, key in _PATH_SEGMENT.findall(path):
            node = node.setdefault(key or int(index), {})
        node[None] = field
    return root


def _join_path(path: str, key: str | int) -> str:
    return f"{path}[{key}]" if type(key) is int else f"{path}.{key}" if path else str(key)
