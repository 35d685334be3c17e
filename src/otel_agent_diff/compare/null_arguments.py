"""Apply `null_equals_absent`: remove the object members that are null. A null list item is a value."""

from collections import Counter
from collections.abc import Iterable

from otel_agent_diff.policy.patterns import generalize_indexes
from otel_agent_diff.values.tokens import EMPTY_CLASS, NULL_CLASS, get_token_class, iter_ancestor_paths


def is_null_member(path: str, field: str) -> bool:
    return get_token_class(field) == NULL_CLASS and bool(path) and not path.endswith("]")


def remove_null_members(fields: dict[str, str], empty_object: str) -> dict[str, str]:
    """Return `fields` without null members. A nested object that has no others gets the token `empty_object`."""
    if get_token_class(fields.get("", "")) == EMPTY_CLASS:
        return {}
    remaining = {path: field for path, field in fields.items() if not is_null_member(path, field)}
    if len(remaining) < len(fields):
        parents = {path.rpartition(".")[0] for path in fields if path not in remaining}
        containers = _collect_containers([*remaining, *parents])
        remaining |= dict.fromkeys(sorted(parents - containers - {""}), empty_object)
    return remaining


def find_unpaired_nulls(fields: dict[str, str], other_fields: dict[str, str]) -> list[str]:
    """Return the paths of the null members of `fields` that `other_fields` lacks, at any list index."""
    null_paths = [path for path, field in fields.items() if path not in other_fields and is_null_member(path, field)]
    if not null_paths:
        return []
    counts, other_counts = (
        Counter(map(generalize_indexes, {*paths, *_collect_containers(paths)})) for paths in (fields, other_fields)
    )
    return [path for path in null_paths if counts[pattern := generalize_indexes(path)] > other_counts[pattern]]


def _collect_containers(paths: Iterable[str]) -> set[str]:
    return {ancestor for path in paths for ancestor in iter_ancestor_paths(path)}
