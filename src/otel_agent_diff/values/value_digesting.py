"""Digest the recorded arguments or result of a call: parse it, visit its fields, and hash what describes it whole."""

from __future__ import annotations

__lazy_modules__ = ["otel_agent_diff.values.missing_fields"]

from typing import TYPE_CHECKING, Any

from otel_agent_diff.values.classification import FieldTraits
from otel_agent_diff.values.data_keys import hash_data_keys, hash_field_paths
from otel_agent_diff.values.effects import classify_arguments
from otel_agent_diff.values.hashing import Hasher
from otel_agent_diff.values.missing_fields import record_missing_fields
from otel_agent_diff.values.model import ValueDigest
from otel_agent_diff.values.packed_rows import iter_field_groups
from otel_agent_diff.values.parsing import parse_value, serialize_value
from otel_agent_diff.values.placeholders import is_redaction_placeholder, may_encode_placeholder
from otel_agent_diff.values.redaction import redact_data
from otel_agent_diff.values.results import unwrap_result
from otel_agent_diff.values.tokens import TEXT_CLASS, make_token
from otel_agent_diff.values.tool_names import is_read_tool
from otel_agent_diff.values.visitor import MaxDepthError, ValueVisitor
from otel_agent_diff.values.yielding import SLICE_LENGTH, iter_releasing_gil, release_gil_if_due

if TYPE_CHECKING:
    from otel_agent_diff.values.digests import Digester

_ROOT_TRAITS = FieldTraits()
_SLICE_OVERLAP = 100  # Longer than the start by which a placeholder is recognized.


def digest_value(
    digester: Digester, raw: object, start_ns: int, end_ns: int, is_result: bool, tool_name: str
) -> ValueDigest | None:
    """Digest `raw`, or return None if it is only a placeholder."""
    text = serialize_value(raw)
    parsed, is_truncated = parse_value(text)
    data, failure, is_quoted = parsed, None, text is raw and text[:1] == '"'
    if is_result:
        if is_quoted and type(data) is str:
            # Most instrumentations record a string result unquoted, so `"42"` must equal `42`.
            data, is_truncated = parse_value(data)
        data, failure = unwrap_result(data)
    if type(data) is str and is_redaction_placeholder(data):
        return None
    digest = ValueDigest({}, {}, [], failure=failure)
    if is_truncated:
        digest.truncation_path = _find_last_path(data, digester)
    is_call_arguments = tool_name and not is_result
    if is_call_arguments:
        digest.effect = classify_arguments(tool_name, data, is_truncated)
        if digest.effect != "read" and (digest.effect or not is_read_tool(tool_name)):
            digest.facts = {}
    # A card examines every field of a failure, of a truncated result and of a `{value, parts}` envelope.
    may_pack_rows = is_result and not (failure or is_truncated or (type(data) is dict and "value" in data))
    visitor = ValueVisitor(digest, digester, start_ns, end_ns, is_result, is_quoted, tool_name, data, may_pack_rows)
    try:
        unordered_form = visitor.visit_node(data, "", _ROOT_TRAITS, 0)
    except MaxDepthError:
        # Digest the recorded text instead. Its deeper levels were not redacted, so do not retain it.
        token = make_token(TEXT_CLASS, digester.hasher.hash_short(digester.mask_passwords(text)))
        digest = ValueDigest({"": token}, {}, [], failure=failure)
    else:
        if is_call_arguments:
            visitor.refine_sql_arguments()
        if visitor.has_ordered_items:
            release_gil_if_due()
            digest.unordered_digest = digester.hasher.hash_short(unordered_form)
        if packed_rows := digest.packed_rows:
            release_gil_if_due()
            groups = iter_releasing_gil(iter_field_groups(digest.fields, packed_rows.blocks))
            packed_rows.fields_digest = digester.hasher.hash_field_groups(groups)
        if visitor.has_data_keys:
            _hash_data_keys(digest, is_result, digester.hasher)
        if digester.keep_values:
            digest.content = redact_data(data, text, lambda key: digester.encode_key(key)[0])
    if type(parsed) is str and text is raw and "" in digest.fields:
        digest.text_length = len(parsed)
        digest.text_size = 0 if parsed.isascii() else len(parsed.encode(errors="replace"))
    if may_encode_placeholder(text) if len(text) <= SLICE_LENGTH else _scan_for_placeholder(text):
        record_missing_fields(digest, text, digester, is_result)
    return digest


def _scan_for_placeholder(text: str) -> bool:
    slices = (text[start : start + SLICE_LENGTH + _SLICE_OVERLAP] for start in range(0, len(text), SLICE_LENGTH))
    return any(map(may_encode_placeholder, iter_releasing_gil(slices)))


def _hash_data_keys(digest: ValueDigest, is_result: bool, hasher: Hasher) -> None:
    """Hash the nested keys that may be data in all paths of `digest`."""
    if digest.packed_rows:
        digest.fields_digest = digest.packed_rows.fields_digest
        for block in digest.packed_rows.blocks:
            block.list_path = hash_data_keys(block.list_path, hasher)
            for column in block.columns:
                column.path = hash_data_keys(column.path, hasher)
    elif is_result:
        digest.fields_digest = hasher.hash_fields(digest.fields)
    digest.fields = hash_field_paths(digest.fields, hasher)
    digest.volatile_fields = hash_field_paths(digest.volatile_fields, hasher)
    digest.refined_fields = digest.refined_fields and hash_field_paths(digest.refined_fields, hasher)
    digest.quotations = hash_field_paths(digest.quotations, hasher)
    digest.facts = digest.facts and hash_field_paths(digest.facts, hasher)
    digest.commit_fields = hash_field_paths(digest.commit_fields, hasher)
    digest.dynamic_values = [
        (hash_data_keys(path, hasher), token, evidence) for path, token, evidence in digest.dynamic_values
    ]
    digest.truncation_path = digest.truncation_path and hash_data_keys(digest.truncation_path, hasher)


def _find_last_path(data: Any, digester: Digester) -> str:
    path = ""
    while data and type(data) in (dict, list):
        if type(data) is list:
            path, data = f"{path}[{len(data) - 1}]", data[-1]
        else:
            key, data = next(reversed(data.items()))
            segment = digester.encode_key(key)[0]
            path = f"{path}.{segment}" if path else segment
    return path
