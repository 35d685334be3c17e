"""Reduce what a run changed to a short signature, which is equal for runs that changed the same things.

A signature has one digest per level of detail: everything; with only the facts of prose; without prose; and without any
text, time or random id. The coarser levels serve the cases in which free text makes every run unique. Order is never
part of a signature.
"""

__lazy_modules__ = ["otel_agent_diff.compare.probe_comparison", "otel_agent_diff.compare.probe_tables"]

import re
from collections.abc import Iterable, Set
from hashlib import blake2b

import msgspec

from otel_agent_diff.card.model import Probe, RunCard, Step
from otel_agent_diff.compare.probe_comparison import get_probe_rules
from otel_agent_diff.compare.probe_tables import load_tables
from otel_agent_diff.compare.rules import PolicyRules
from otel_agent_diff.policy.patterns import matches_field, matches_file
from otel_agent_diff.values import tokens
from otel_agent_diff.values.facts import FactKind
from otel_agent_diff.values.file_digests import get_file_digest_key_id
from otel_agent_diff.values.probe_digests import shorten_digest

type StateKeys = tuple[tuple[str, str | None], ...]

LEVEL_COUNT = 4
DIGEST_SIZE = 8  # Bytes per level.

_EMPTY_SIGNATURE = bytes(LEVEL_COUNT * DIGEST_SIZE)
_FACT_CLASS = "fact"
# A date or time is left out, because the sides usually ran on different days.
_STABLE_FACT_KINDS = frozenset({FactKind.NUMBER, FactKind.UNIT, FactKind.ID, FactKind.ADDRESS, FactKind.URL})
_encode = msgspec.json.Encoder(order="sorted").encode


def _compile_token_pattern(classes: Iterable[str]) -> re.Pattern[bytes]:
    """Match the digest of a token of one of `classes`. The pattern starts with a literal, which makes it fast."""
    is_of_class = "|".join(f"(?<={tokens.make_token(name, '')})" for name in sorted(classes))
    return re.compile(tokens.make_token("", f"(?:{is_of_class})[0-9a-f]{{{tokens.DIGEST_LENGTH}}}").encode())


_NOISE = _compile_token_pattern({*tokens.CURRENT_TIME_CLASSES, tokens.TEMP_CLASS})
_PROSE = _compile_token_pattern({tokens.PROSE_CLASS})
# With the separator, so that a text whose facts are masked equals one that has none.
_FACTS = re.compile(tokens.join_tokens(["", tokens.make_token(_FACT_CLASS, "[0-9a-f]+")]).encode())
_TEXT = _compile_token_pattern({tokens.TEXT_CLASS, tokens.TIME_CLASS, tokens.RANDOM_CLASS, tokens.TEMP_LIKE_CLASS})
_UNKNOWN_PREFIX = tokens.make_token(tokens.UNKNOWN_CLASS, "").encode()


def compute_write_signature(writes: list[Step], generated_ids: Set[str], rules: PolicyRules) -> bytes | None:
    """Return the signature of `writes`, or None if an argument is missing, truncated or redacted."""
    items = []
    for step in writes:
        if step.arguments is None or step.arguments_cut_at is not None:
            return None
        fields = step.arguments
        if step.quoted_ids:
            fields = {path: step.quoted_ids.get(path, field) for path, field in fields.items()}
        if step.facts:
            fields = _append_facts(fields, step.facts, generated_ids)
        if rules.policy.tools:
            fields = rules.sort_lists(step, _apply_field_rules(step, fields, rules))
        items.append((step.name, _mask_ids(fields, generated_ids)))
    return _compute_signature(items)


def list_state_keys(card: RunCard) -> StateKeys:
    """Return the name and digest key of each probe of `card`, and of its files under the name ""."""
    keys = [(probe.name, probe.key_id) for probe in card.probes]
    if card.files_recorded:
        keys.append(("", None))
    return tuple(keys)


def compute_state_signature(card: RunCard, rules: PolicyRules) -> bytes | None:
    """Return the signature of the changed files and the probes of `card`, or None if it lacks all or part of them."""
    if not card.files_recorded and not card.probes:
        return None
    items: list[tuple[str, dict[str, str]]] = []
    for file in card.files:
        if rules.policy.ignore_files and matches_file(file.path, rules.policy.ignore_files):
            continue
        if (file.change != "del" and not file.sha256) or get_file_digest_key_id(file.sha256 or ""):
            return None
        content = tokens.make_token(tokens.PROSE_CLASS, (file.sha256 or "")[: tokens.DIGEST_LENGTH])
        items.append((file.path, {file.change: content}))
    for probe in card.probes:
        try:
            items += _list_probe_rows(probe, card, rules)
        except ValueError:
            return None
    return _compute_signature(items)


def _list_probe_rows(probe: Probe, card: RunCard, rules: PolicyRules) -> list[tuple[str, dict[str, str]]]:
    """Return the rows of `probe` with their tables' names. Raise `ValueError` if it has no readable value."""
    if not probe.cells:
        raise ValueError(f"probe {probe.name} has no value")
    generated_ids = {shorten_digest(digest) for step in card.tools for digest in step.new_ids}
    items = []
    for path, table in load_tables(probe, get_probe_rules(probe, rules.policy), rules.digester).items():
        variable_fields = (*table.rules.minted, *table.rules.tolerance)
        for index, row in enumerate(table.rows):
            fields = {
                column: "" if variable_fields and table.matches_column(column, variable_fields) else cell
                for column, cell in _mask_ids(row, generated_ids).items()
            }
            items.append((f"{probe.name} {path} {index if table.is_ordered else ''}", fields))
    return items


def _append_facts(fields: dict[str, str], facts: dict[str, str], generated_ids: Set[str]) -> dict[str, str]:
    """Return `fields` with one more token in each prose field, which is the digest of its `facts`."""
    fields = dict(fields)
    for path, field_facts in facts.items():
        if tokens.contains_token_class(fields.get(path, ""), tokens.PROSE_CLASS) and (
            stable_facts := [
                token
                for token in tokens.split_tokens(field_facts)
                if tokens.get_token_class(token) in _STABLE_FACT_KINDS
                and tokens.get_token_digest(token) not in generated_ids
            ]
        ):
            digest = blake2b(tokens.join_tokens(stable_facts).encode()).hexdigest()[: tokens.DIGEST_LENGTH]
            fields[path] = tokens.join_tokens([fields[path], tokens.make_token(_FACT_CLASS, digest)])
    return fields


def _apply_field_rules(step: Step, fields: dict[str, str], rules: PolicyRules) -> dict[str, str]:
    """Replace each of `prose_fields` with its facts, and empty each field with a `tolerance`, which needs values."""
    tool_rules, fields = rules.get_tool_rules(step), dict(fields)
    for path, field in fields.items() if tool_rules.tolerance or tool_rules.prose_fields else ():
        if matches_field(path, tool_rules.tolerance, rules.hasher):
            fields[path] = ""
        elif tokens.is_text_field(field) and matches_field(path, tool_rules.prose_fields, rules.hasher):
            facts = field if step.facts is None else step.facts.get(path, "")
            fields[path] = tokens.join_tokens(
                tokens.make_token(tokens.PROSE_CLASS, digest)
                for digest in sorted(set(map(tokens.get_token_digest, tokens.split_tokens(facts))))
            )
    return fields


def _mask_ids(fields: dict[str, str], generated_ids: Set[str]) -> dict[str, str]:
    if not generated_ids:
        return fields
    return {
        path: tokens.join_tokens(
            "generated"
            if tokens.get_token_digest(token) in generated_ids and tokens.get_token_class(token) != tokens.NUMBER_CLASS
            else token
            for token in tokens.split_tokens(field)
        )
        if tokens.get_token_digest(field) in generated_ids or tokens.has_multiple_tokens(field)
        else field
        for path, field in fields.items()
    }


def _compute_signature(items: list[tuple[str, dict[str, str]]]) -> bytes | None:
    if not items:
        return _EMPTY_SIGNATURE
    text = b"\n".join(map(_encode, items))
    if _UNKNOWN_PREFIX in text:
        return None
    signature = b""
    for pattern in (_NOISE, _PROSE, _FACTS, _TEXT):
        text, masked_count = pattern.subn(b"", text)
        if masked_count or not signature:
            digest = blake2b(b"".join(sorted(text.split(b"\n"))), digest_size=DIGEST_SIZE).digest()
        signature += digest
    return signature
