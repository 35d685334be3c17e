"""Traverse a parsed value, and add each of its fields to a `ValueDigest`."""

from __future__ import annotations

__lazy_modules__ = [
    "otel_agent_diff.values.argument_roles",
    "otel_agent_diff.values.column_visitor",
    "otel_agent_diff.values.sql_normalization",
]

from itertools import islice
from typing import TYPE_CHECKING, Any

import msgspec

from otel_agent_diff.values import dynamic, redaction, tokens
from otel_agent_diff.values.argument_roles import (
    is_compared_credential,
    is_file_content,
    is_request_id_nonce,
    is_source_code,
)
from otel_agent_diff.values.classification import FieldTraits
from otel_agent_diff.values.column_visitor import ColumnVisitor, NotPlainError
from otel_agent_diff.values.effects import find_sql_arguments
from otel_agent_diff.values.facts import UNKNOWN_FACTS, FactKind
from otel_agent_diff.values.model import PackedRows, RowBlock, ValueDigest
from otel_agent_diff.values.parsing import EMBEDDED_START_CHARACTERS, parse_embedded, serialize_value, strip_literals
from otel_agent_diff.values.passwords import is_working_directory
from otel_agent_diff.values.quotations import split_commit_hashes
from otel_agent_diff.values.sql_normalization import normalize_sql
from otel_agent_diff.values.tokens import make_token
from otel_agent_diff.values.tool_names import is_read_tool
from otel_agent_diff.values.yielding import release_gil_if_due

if TYPE_CHECKING:
    from otel_agent_diff.values.digests import Digester

MAX_DEPTH = 100
MAX_TEXTS_WITH_FACTS = 50  # In one call.
NONCE_EVIDENCE = "nonce"
MIN_PACKED_ROW_COUNT = 16

_BLOCK_ROW_COUNT = 128
_PROTOCOL_METADATA_KEYS = frozenset({"progressToken", "progress_token", "traceparent", "tracestate", "baggage"})


class MaxDepthError(Exception):
    """A value is nested more than `MAX_DEPTH` levels deep."""


class ValueVisitor(msgspec.Struct):
    """Builds the digest of one value. It redacts the value in place, so that retained content matches the digest."""

    digest: ValueDigest
    digester: Digester
    start_ns: int
    end_ns: int
    is_result: bool
    is_quoted: bool  # The value is a document inside a JSON string.
    tool_name: str
    root: Any
    may_pack_rows: bool
    has_request_nonce: bool | None = None
    has_ordered_items: bool = False
    has_data_keys: bool = False

    def visit_node(self, node: Any, path: str, traits: FieldTraits, depth: int) -> str:
        """Add the fields of `node` to the digest, and return a canonical form of `node` that ignores list order."""
        node_type = type(node)
        if (node_type is dict or node_type is list) and node:
            release_gil_if_due()
            if depth > MAX_DEPTH:
                raise MaxDepthError
            if node_type is dict:
                return self._visit_object(node, path, traits, depth + 1)
            return self._visit_list(node, path, traits, depth + 1)
        field, normalized_field, dynamic_tokens = self.digester.digest_scalar(node, traits.is_identifier)
        digest = self.digest
        if self.is_result and (normalized_field or traits.is_volatile):
            digest.volatile_fields[path] = field
            field = "" if traits.is_volatile else normalized_field or ""
        if field:
            digest.fields[path] = field
        if node_type is str:
            if not self.is_result:
                if not traits.is_identifier and (quotation := self.digester.digest_quotation(node)):
                    digest.quotations[path] = quotation
                if digest.facts is not None and tokens.is_text_field(field):
                    self._record_facts(digest.facts, node, field, path)
            elif traits.is_identifier:
                if dynamic_tokens:
                    self.record_id_form(node, dynamic_tokens[0][0])
            elif "] " in node:
                self._record_commit_hashes(node, path)
        for token, timestamp in dynamic_tokens:
            evidence = dynamic.get_current_time_class(timestamp, self.start_ns, self.end_ns) if timestamp else ""
            if traits.is_nonce and not timestamp and self._is_nonce(traits):
                evidence = NONCE_EVIDENCE
            digest.dynamic_values.append((path, token, evidence))
            if evidence:
                field = field.replace(token, "")
        return field

    def record_id_form(self, text: str, token: str) -> None:
        """Add the id `text` of a result, whose token is `token`, to `id_forms` if the call may have generated it."""
        if not is_read_tool(self.tool_name) and (form := self.digester.digest_id_form(text, token)):
            self.digest.id_forms[tokens.get_token_digest(token)] = form

    def refine_sql_arguments(self) -> None:
        """Add the normal form of each SQL argument to `refined_fields`. Call this after `visit_node`."""
        digest, digester = self.digest, self.digester
        for keys, text in find_sql_arguments(self.tool_name, self.root):
            segments = (f".{digester.encode_key(key)[0]}" if type(key) is str else f"[{key}]" for key in keys)
            path = "".join(segments).removeprefix(".")
            field = digest.fields.get(path)
            # A password is found by the syntax around it, which the normal form may change.
            if not field or path == digest.truncation_path or tokens.contains_token_class(field, tokens.SECRET_CLASS):
                continue
            if (normalized := normalize_sql(text)) != text:
                self._refine_field(path, digester.digest_scalar(normalized, False)[0])
                digest.quotations.pop(path, None)
                if quotation := digester.digest_quotation(normalized):
                    digest.quotations[path] = quotation

    def _visit_object(self, node: dict[str, Any], path: str, traits: FieldTraits, depth: int) -> str:
        prefix = path + "." if path else ""
        parts = ["{"]
        if redaction.has_value_key(node):
            redaction.redact_name_value_pair(node)
        for key, segment, child_traits in self.digester.get_members(tuple(node)):
            child = node[key]
            if child_traits.is_protocol_metadata and (
                self.is_result or (depth == 1 and not self.is_quoted) or _has_only_protocol_keys(child)
            ):
                del node[key]
                continue
            if child_traits.may_be_data and (path or child_traits.is_data):
                self.has_data_keys = True
            if child_traits.is_credential:
                child = node[key] = self._redact_credential(key, child, prefix + segment)
            elif child_traits.may_be_password and not self.digester.hasher.digests_passwords:
                if not is_working_directory(key, str(child)):
                    child = node[key] = redaction.redact_field(key, child)
            elif type(child) is str and child[:1] in EMBEDDED_START_CHARACTERS:
                if not self.is_result and is_file_content(key, node, self.tool_name):
                    parts += segment, self._visit_file_content(node, key, prefix + segment, child_traits, depth)
                    continue
                child = node[key] = parse_embedded(child)
            if unordered_form := self.visit_node(child, prefix + segment, child_traits, depth):
                parts += segment, unordered_form
        return ",".join(parts) + "}" if node else self.visit_node(node, path, traits, depth)

    def _visit_list(self, node: list[Any], path: str, traits: FieldTraits, depth: int) -> str:
        self.has_ordered_items |= len(node) > 1
        parts = []
        if len(node) == 2 and redaction.is_header_path(path):
            node[1] = redaction.redact_if_credential(node[0], node[1])
        may_pack_rows = self.may_pack_rows and len(node) >= MIN_PACKED_ROW_COUNT
        for start in range(0, len(node), _BLOCK_ROW_COUNT):
            items = node[start : start + _BLOCK_ROW_COUNT]
            if may_pack_rows and (forms := self._pack_rows(items, start, path, traits, depth)):
                parts += sorted(forms)  # This shortens the last sort, which holds the GIL.
                continue
            for index, child in enumerate(items, start):
                if type(child) is str and child[:1] in EMBEDDED_START_CHARACTERS:
                    child = node[index] = parse_embedded(child)
                parts.append(self.visit_node(child, f"{path}[{index}]", traits, depth))
        parts.sort()
        release_gil_if_due()
        return f"[{','.join(parts)}]"

    def _pack_rows(self, rows: list[Any], first_index: int, path: str, traits: FieldTraits, depth: int) -> list[str]:
        """Add `rows` to the digest as a block, and return their unordered forms. Return [] unless they are plain."""
        digest, visitor = self.digest, ColumnVisitor(self, path)
        try:
            forms = visitor.visit_cells(rows, "", traits, MAX_DEPTH - depth)
        except NotPlainError:
            return []
        offsets = len(digest.fields), len(digest.volatile_fields), len(digest.dynamic_values)
        digest.packed_rows = digest.packed_rows or PackedRows([])
        digest.packed_rows.blocks.append(RowBlock(path, first_index, offsets, visitor.columns))
        return forms

    def _visit_file_content(self, node: dict[str, Any], key: str, path: str, traits: FieldTraits, depth: int) -> str:
        """Add the file's text `node[key]`: parsed, as card format 1 has it, and as text in `refined_fields`."""
        text, digest = node[key], self.digest
        first_index = len(digest.fields)
        parsed = node[key] = parse_embedded(text)
        unordered_form = self.visit_node(parsed, path, traits, depth)
        if type(parsed) is str:
            return unordered_form
        parsed_fields = dict(islice(reversed(digest.fields.items()), len(digest.fields) - first_index))
        if any(tokens.contains_token_class(field, tokens.SECRET_CLASS) for field in parsed_fields.values()):
            # Credentials can be removed reliably only from parsed data, so compare that and the syntax around it.
            syntax_field = self.digester.digest_scalar(strip_literals(text, keep_comments=False), False)[0]
            digest.refined_fields = parsed_fields | {path: syntax_field} | (digest.refined_fields or {})
            return unordered_form
        node[key] = text
        field = self.digester.digest_scalar(text, False)[0]
        self._refine_field(path, field)
        if digest.facts is not None:
            self._record_facts(digest.facts, text, field, path)
        if quotation := self.digester.digest_quotation(text):
            digest.quotations[path] = quotation
        return unordered_form

    def _redact_credential(self, key: str, value: Any, path: str) -> Any:
        """Return what remains of `value`. If it must be compared all the same, add it to `refined_fields`."""
        redacted = redaction.redact_field(key, value)
        if redacted is not value and not self.is_result and is_compared_credential(key, value, self.tool_name):
            self._refine_field(path, self.digester.digest_scalar(serialize_value(value), False)[0])
        return redacted

    def _refine_field(self, path: str, field: str) -> None:
        if self.digest.refined_fields is None:
            self.digest.refined_fields = {}
        self.digest.refined_fields[path] = field

    def _is_nonce(self, traits: FieldTraits) -> bool:
        if self.is_result:  # A nonce in a result may have been stored.
            return False
        if traits.is_request_id and self.has_request_nonce is None:
            self.has_request_nonce = is_request_id_nonce(self.root, self.tool_name)
        return not traits.is_request_id or bool(self.has_request_nonce)

    def _record_facts(self, facts: dict[str, str], text: str, field: str, path: str) -> None:
        if len(facts) >= MAX_TEXTS_WITH_FACTS:
            self.digest.facts = None
        elif redaction.is_possible_credential_name(key := tokens.get_last_key(path)):
            facts[path] = UNKNOWN_FACTS
        elif is_source_code(key, self.root):
            facts[path] = make_token(FactKind.CODE, tokens.get_token_digest(tokens.get_first_token(field)))
        elif fact_tokens := self.digester.digest_facts(text):
            facts[path] = fact_tokens

    def _record_commit_hashes(self, text: str, path: str) -> None:
        template, hashes = split_commit_hashes(text)
        if hashes:
            field, normalized_field, _ = self.digester.digest_scalar(template, False)
            hash_tokens = [make_token(tokens.ID_CLASS, self.digester.hasher.hash_short(value)) for value in hashes]
            self.digest.commit_fields[path] = normalized_field or field, tokens.join_tokens(hash_tokens)


def _has_only_protocol_keys(metadata: Any) -> bool:
    """Return whether a nested `_meta` value belongs to MCP, rather than to a document such as an index mapping."""
    return type(metadata) is dict and all(
        key in _PROTOCOL_METADATA_KEYS or "modelcontextprotocol" in key for key in metadata
    )
