"""Digest arguments, results and messages, field by field, into the notation of `tokens`.

A digest retains content only if the `Digester` is configured to, and never retains a credential.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from otel_agent_diff.values import dynamic, redaction, tokens
from otel_agent_diff.values.classification import FieldTraits, classify_field
from otel_agent_diff.values.data_keys import hash_data_keys
from otel_agent_diff.values.facts import MAX_TEXT_LENGTH, digest_facts, may_have_facts
from otel_agent_diff.values.hashing import Hasher
from otel_agent_diff.values.identifiers import IdForm, classify_id
from otel_agent_diff.values.model import DynamicValue, TextDigest, ValueDigest
from otel_agent_diff.values.parsing import escape_surrogates, parse_value, serialize_value
from otel_agent_diff.values.passwords import mask_passwords
from otel_agent_diff.values.quotations import Quotation, may_quote_id, split_quotation
from otel_agent_diff.values.scalars import ScalarDigest, digest_constant, digest_number, digest_string
from otel_agent_diff.values.value_digesting import digest_value
from otel_agent_diff.values.yielding import release_gil_if_due

WORKTREE_PLACEHOLDER = "<worktree>"

_SCALAR_CACHE_SIZE = 20_000
_OBJECT_CACHE_SIZE = 1_000
_PROMPT_CACHE_SIZE = 64
_MAX_CACHED_STRING_LENGTH = 200
_MAX_CACHED_KEY_COUNT = 32  # An object with more keys is probably a map, whose key set will not recur.
_VALUE_CACHE_SIZE = 1_000_000  # In characters of the values' text.
_VALUE_ENTRY_SIZE = 200
_MAX_CACHED_VALUE_LENGTH = 100_000

# An object's key, its path segment, and its traits.
_Member = tuple[str, str, FieldTraits]


class _BoundedCache[Key, Value](msgspec.Struct):
    """A cache that is cleared when it reaches `max_size`, so that a lookup costs no more than a dict's."""

    max_size: int
    entries: dict[Key, Value] = {}
    size: int = 0

    def store(self, key: Key, value: Value, size: int = 1) -> Value:
        self.size += size
        if self.size > self.max_size:
            self.entries.clear()
            self.size = size
        self.entries[key] = value
        return value


class Digester:
    """Digests values with `hasher`. It is not thread-safe.

    `keep_values` retains the content of arguments and results, and `keep_text` that of messages. Where a method
    takes `start_ns` and `end_ns`, a timestamp close to that interval is classified as the current time.
    """

    def __init__(self, hasher: Hasher, keep_values: bool = False, keep_text: bool = False) -> None:
        self.hasher = hasher
        self.keep_values = keep_values
        self.keep_text = keep_text
        self._worktree_roots: list[str] = []
        self._reset_caches()

    def set_worktree_roots(self, roots: Collection[str | None]) -> None:
        """Replace `roots` with `WORKTREE_PLACEHOLDER` in all values that are digested from now on."""
        if not roots and not self._worktree_roots:
            return
        longest_first = sorted({root for root in roots if root and len(root) > 1}, key=lambda root: (-len(root), root))
        if longest_first != self._worktree_roots:
            self._worktree_roots = longest_first
            self._reset_caches()

    def digest_arguments(self, raw: object, start_ns: int, end_ns: int, tool_name: str = "") -> ValueDigest | None:
        """Digest the arguments `raw` of `tool_name`. Return None if they were not recorded or are a placeholder."""
        return self._digest_value(raw, start_ns, end_ns, is_result=False, tool_name=tool_name)

    def digest_result(self, raw: object, start_ns: int, end_ns: int, tool_name: str = "") -> ValueDigest | None:
        """Digest the result `raw` without its envelopes. Return None under the same conditions as for arguments."""
        return self._digest_value(raw, start_ns, end_ns, is_result=True, tool_name=tool_name)

    def digest_text(self, text: str, start_ns: int, end_ns: int) -> TextDigest:
        """Digest the message `text` as a single field, without parsing it."""
        field, normalized_field, dynamic_tokens = self.digest_scalar(text, False)
        may_have_password = self._worktree_roots or tokens.contains_token_class(field, tokens.SECRET_CLASS)
        masked_text = self.mask_passwords(text) if may_have_password else text
        return TextDigest(
            sha256=self.hasher.hash_full(masked_text),
            length=len(masked_text),
            tokens=field,
            normalized_tokens=normalized_field or field,
            dynamic_values=[
                ("", token, dynamic.get_current_time_class(timestamp, start_ns, end_ns) if timestamp else "")
                for token, timestamp in dynamic_tokens
            ],
            content=redaction.redact_text(escape_surrogates(text)) if self.keep_text else None,
        )

    def digest_repeated_text(self, text: str, time_ns: int) -> TextDigest:
        """Digest and cache `text` that most turns repeat, such as a system prompt or tool definitions."""
        if digest := self._prompt_cache.entries.get(text):
            return digest
        digest = self.digest_text(text, time_ns, time_ns)
        return digest if _has_timestamp(digest.dynamic_values) else self._prompt_cache.store(text, digest)

    def digest_scalar(self, value: Any, is_identifier: bool) -> ScalarDigest:
        """Digest a string, number, boolean, None or empty container. `is_identifier` comes from its field's name."""
        value_type = type(value)
        if value_type is not str and value_type is not int and value_type is not float:
            literal = repr(value)
            cached_constant = self._constant_cache.entries.get(literal)
            return cached_constant or self._constant_cache.store(literal, digest_constant(value, self.hasher))
        cache = self._scalar_caches[is_identifier]
        if digest := cache.entries.get(value):
            return digest
        release_gil_if_due()
        if value_type is not str:
            return cache.store(value, digest_number(value, is_identifier, self.hasher))
        text = self._mask_worktree_roots(value) if self._worktree_roots else value
        masked_text = self.mask_passwords(text)
        digest = digest_string(masked_text, is_identifier, self.hasher, has_password=masked_text != text)
        return digest if len(value) > _MAX_CACHED_STRING_LENGTH else cache.store(value, digest)

    def digest_quotation(self, text: str) -> Quotation | None:
        """Digest the argument `text` as a template and the words in it that may be ids, if it has any."""
        entries = self._quotation_cache.entries
        if text in entries:
            return entries[text]
        quotation = None
        if may_quote_id(text):
            quotation = split_quotation(self.mask_text(text), self.hasher)
        return quotation if len(text) > _MAX_CACHED_STRING_LENGTH else self._quotation_cache.store(text, quotation)

    def digest_facts(self, text: str) -> str:
        """Return the tokens of the facts in `text`."""
        if len(text) <= MAX_TEXT_LENGTH and not may_have_facts(text):
            return ""
        if (facts := self._fact_cache.entries.get(text)) is not None:
            return facts
        facts = digest_facts(self._mask_worktree_roots(text), self.hasher)
        return facts if len(text) > _MAX_CACHED_STRING_LENGTH else self._fact_cache.store(text, facts)

    def digest_id_form(self, text: str, token: str) -> tuple[IdForm, str] | None:
        """Return the entry of `ValueDigest.id_forms` for the id `text`, or None if it or its `token` is random."""
        if tokens.get_token_class(token) != tokens.ID_CLASS:
            return None
        entries = self._id_form_cache.entries
        if token in entries:
            return entries[token]
        form, constant_part = classify_id(text)
        if form is IdForm.RANDOM:
            return self._id_form_cache.store(token, None)
        is_whole_id = form is not IdForm.SERIAL
        part_digest = tokens.get_token_digest(token) if is_whole_id else self.hasher.hash_short(constant_part)
        return self._id_form_cache.store(token, (form, part_digest))

    def encode_key(self, key: str) -> tuple[str, FieldTraits]:
        """Return the path segment for the object key `key`, which is hashed if it is content, and its traits."""
        if encoded := self._key_cache.entries.get(key):
            return encoded
        segment, traits = key, classify_field(key)
        if not traits.is_schema_key or redaction.redact_text(key) != key:
            segment = tokens.make_hashed_name(self.hasher.hash_short(self.mask_text(key)))
        return self._key_cache.store(key, (segment, traits))

    def encode_content_key(self, key: str) -> tuple[str, str]:
        """Return the display name and the path segment of an object key in retained content."""
        return redaction.parse_redacted_key(key) or (key, self.encode_key(key)[0])

    def get_members(self, keys: tuple[str, ...]) -> list[_Member]:
        """Return an object's `keys`, sorted and encoded. A tool's objects usually have the same keys in every call."""
        if members := self._object_cache.entries.get(keys):
            return members
        members = [(key, *self.encode_key(key)) for key in sorted(keys)]
        segments: set[str] = set()
        for index, (key, segment, traits) in enumerate(members):
            if segment in segments:  # Two keys differ only in a password.
                members[index] = key, tokens.make_hashed_name(self.hasher.hash_short(f"{segment}{index}")), traits
            segments.add(segment)
        return members if len(keys) > _MAX_CACHED_KEY_COUNT else self._object_cache.store(keys, members)

    def iter_leaves(self, content: Any, path: str = "", display_path: str = "") -> Iterator[tuple[str, str, Any]]:
        """Yield the card path, the path with unhashed keys, and the value of each field of retained `content`."""
        if type(content) is dict and content:
            for key, child in content.items():
                name, segment = self.encode_content_key(key)
                yield from self.iter_leaves(
                    child, f"{path}.{segment}" if path else segment, f"{display_path}.{name}" if display_path else name
                )
        elif type(content) is list and content:
            for index, child in enumerate(content):
                yield from self.iter_leaves(child, f"{path}[{index}]", f"{display_path}[{index}]")
        else:
            yield hash_data_keys(path, self.hasher), display_path, content

    def mask_text(self, text: str) -> str:
        return self.mask_passwords(self._mask_worktree_roots(text))

    def mask_passwords(self, text: str) -> str:
        return text if self.hasher.digests_passwords else mask_passwords(text)

    def _reset_caches(self) -> None:
        self._constant_cache: _BoundedCache[str, ScalarDigest] = _BoundedCache(_SCALAR_CACHE_SIZE)
        self._prompt_cache: _BoundedCache[str, TextDigest] = _BoundedCache(_PROMPT_CACHE_SIZE)
        self._value_cache: _BoundedCache[tuple[int, str, bool], ValueDigest] = _BoundedCache(_VALUE_CACHE_SIZE)
        self._key_cache: _BoundedCache[str, tuple[str, FieldTraits]] = _BoundedCache(_SCALAR_CACHE_SIZE)
        self._object_cache: _BoundedCache[tuple[str, ...], list[_Member]] = _BoundedCache(_OBJECT_CACHE_SIZE)
        self._quotation_cache: _BoundedCache[str, Quotation | None] = _BoundedCache(_SCALAR_CACHE_SIZE)
        self._fact_cache: _BoundedCache[str, str] = _BoundedCache(_SCALAR_CACHE_SIZE)
        self._id_form_cache: _BoundedCache[str, tuple[IdForm, str] | None] = _BoundedCache(_SCALAR_CACHE_SIZE)
        # Indexed by `is_identifier`.
        self._scalar_caches: list[_BoundedCache[object, ScalarDigest]] = [
            _BoundedCache(_SCALAR_CACHE_SIZE) for _ in (False, True)
        ]

    def _mask_worktree_roots(self, text: str) -> str:
        for root in self._worktree_roots:
            text = dynamic.replace_directory(text, root, WORKTREE_PLACEHOLDER)
        return text

    def _digest_value(
        self, raw: object, start_ns: int, end_ns: int, is_result: bool, tool_name: str
    ) -> ValueDigest | None:
        if raw is None:
            return None
        if type(raw) in (dict, list):
            raw = serialize_value(raw)
        if type(raw) is not str or len(raw) > _MAX_CACHED_VALUE_LENGTH:
            return digest_value(self, raw, start_ns, end_ns, is_result, tool_name)
        key = hash(raw), tool_name, is_result  # A hash, so that no content is retained.
        if cached := self._value_cache.entries.get(key):
            return replace(cached)
        digest = None if is_result else self._find_equal_arguments(raw, tool_name)
        digest = digest or digest_value(self, raw, start_ns, end_ns, is_result, tool_name)
        if digest and not digest.packed_rows and not _has_timestamp(digest.dynamic_values):
            self._value_cache.store(key, replace(digest), len(raw) + _VALUE_ENTRY_SIZE)
        return digest

    def _find_equal_arguments(self, text: str, tool_name: str) -> ValueDigest | None:
        """Return the digest of the same data in canonical JSON: a call's request has that, unlike its execution."""
        if not text.startswith("{") or not (" " in text or "," in text):
            return None
        data, is_truncated = parse_value(text)
        cached = self._value_cache.entries.get((hash(serialize_value(data)), tool_name, False))
        # An effect, and the order of refined fields, may depend on the order of the keys.
        if is_truncated or not cached or cached.effect or cached.refined_fields:
            return None
        if not self.keep_values:
            return replace(cached)
        return replace(cached, content=data) if cached.content == data else None  # Unless it was redacted.


def _has_timestamp(dynamic_values: list[DynamicValue]) -> bool:
    """Return whether a digest depends on the time of its span, so that it cannot be cached."""
    return bool(dynamic_values) and tokens.TIME_CLASS in [
        tokens.get_token_class(token) for _, token, _ in dynamic_values
    ]
