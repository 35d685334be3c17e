"""Complete a value that holds placeholders from another record of the same call."""

from typing import Any

from msgspec.structs import replace

from otel_agent_diff.values.model import ValueDigest
from otel_agent_diff.values.packed_rows import unpack_rows
from otel_agent_diff.values.placeholders import is_placeholder


def is_wholly_missing(value: ValueDigest) -> bool:
    """Return whether `value` is one placeholder, or consists only of opaque objects."""
    return value.is_opaque or "" in value.missing_paths


def fill_missing_fields(value: ValueDigest, other: ValueDigest | None) -> ValueDigest:
    """Return `value` with each placeholder replaced by what `other` records at its path.

    The other fields are kept, because an application may change a requested call before it executes it.
    """
    if not value.missing_paths or other is None or is_wholly_missing(other):
        return value
    value, other = unpack_rows(value), unpack_rows(other)
    format_1_fields = value.format_1_fields or value.fields
    if is_wholly_missing(value):
        return replace(other, failure=value.failure or other.failure, format_1_fields=format_1_fields)
    if other.truncation_path is not None:
        return value
    missing_paths = set(value.missing_paths)
    # For each path of `other` that `value` lacks, the path of the placeholder that covers it.
    sources = {path: source for path in other.fields if (source := _find_ancestor(path, missing_paths))}
    if not sources:
        return value
    filled_paths = set(sources.values())

    def merge_fields(own: dict[str, str] | None, copied: dict[str, str] | None) -> dict[str, str]:
        merged = {path: field for path, field in (own or {}).items() if path not in filled_paths}
        return merged | {path: field for path, field in (copied or {}).items() if _find_ancestor(path, filled_paths)}

    fields = merge_fields(value.fields, other.fields)
    if fields == other.fields:
        return replace(other, failure=value.failure or other.failure, format_1_fields=format_1_fields)
    return replace(
        value,
        fields=dict(sorted(fields.items())),
        refined_fields=merge_fields(value.refined_fields, other.refined_fields) or None,
        facts=None if None in (value.facts, other.facts) else merge_fields(value.facts, other.facts),
        dynamic_values=[item for item in value.dynamic_values if item[0] not in filled_paths]
        + [item for item in other.dynamic_values if item[0] in sources],
        missing_paths=(*sorted(missing_paths - filled_paths), *filter(sources.__contains__, other.missing_paths)),
        content=_merge_content(value.content, other.content),
        effect="write" if other.effect == "write" else value.effect,
        unordered_digest=None,
        fields_digest=None,
        format_1_fields=format_1_fields,
    )


def _find_ancestor(path: str, candidates: set[str]) -> str:
    """Return `path` or its ancestor if it is in `candidates`, or else ""."""
    while path and path not in candidates:
        path = path[: max(path.rfind("."), path.rfind("["), 0)]
    return path


def _merge_content(content: Any, other: Any) -> Any:
    if type(content) is dict and type(other) is dict:
        return {key: _merge_content(child, other.get(key, child)) for key, child in content.items()}
    if type(content) is list and type(other) is list:
        return [*map(_merge_content, content, other), *content[len(other) :]]
    return other if type(content) is str and is_placeholder(content) else content
