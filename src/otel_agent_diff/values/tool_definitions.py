"""Convert the text of a toolset to the definitions that a card holds at content level `all`."""

from functools import lru_cache
from typing import Any

import msgspec

from otel_agent_diff.values.classification import is_credential_name
from otel_agent_diff.values.parsing import escape_surrogates
from otel_agent_diff.values.passwords import CREDENTIAL_PLACEHOLDER
from otel_agent_diff.values.redaction import (
    redact_data,
    redact_if_credential,
    redact_name_value_pair,
    redact_quoted_fields,
    redact_text,
)

_SCHEMA_VALUE_KEYS = frozenset({"default", "const", "enum", "example", "examples"})
_MAX_DEPTH = 100


@lru_cache(maxsize=16)
def redact_tool_definitions(text: str) -> str:
    """Return the definitions in `text`, which has one per line, as a JSON object by tool name, without credentials.

    They are redacted after parsing, because JSON's escapes hide credentials from `redact_text`. Lines that are not a
    JSON object are kept as one text under the name "".
    """
    definitions: dict[str, Any] = {}
    unparsed_lines = []
    for line in text.split("\n"):
        if (definition := _parse_definition(line)) is None:
            unparsed_lines.append(line)
            continue
        name = _get_tool_name(definition)
        definitions[f"{name} ({len(definitions) + 1})" if name in definitions else name] = definition
    if any(unparsed_lines):
        definitions[""] = redact_text(redact_quoted_fields(escape_surrogates("\n".join(unparsed_lines))))
    return msgspec.json.encode(definitions).decode()


def _parse_definition(line: str) -> dict[str, Any] | None:
    try:
        definition = _redact_schema(msgspec.json.decode(escape_surrogates(line)), is_credential=False, depth=0)
    except (ValueError, RecursionError):
        return None
    return redact_data(definition, line, lambda _: "") if type(definition) is dict else None


def _get_tool_name(definition: dict[str, Any]) -> str:
    """Return the name in `definition` or in its envelope, such as `function`. A provider's own tool has only a type."""
    for members in (definition, *definition.values()):
        if type(members) is dict and type(name := members.get("name")) is str and name:
            return name
    return str(definition.get("type") or "(unnamed)")


def _redact_schema(node: Any, is_credential: bool, depth: int) -> Any:
    """Redact the fields that are named as a credential, and the default and example values of such parameters."""
    if depth > _MAX_DEPTH:
        return "…"
    if type(node) is list:
        return [_redact_schema(item, is_credential, depth + 1) for item in node]
    if type(node) is not dict:
        return node
    members = {}
    for key, child in node.items():
        if is_credential and key in _SCHEMA_VALUE_KEYS and child:
            members[key] = CREDENTIAL_PLACEHOLDER
        elif type(child) is str:
            members[key] = redact_if_credential(key, child)
        else:
            members[key] = _redact_schema(child, is_credential or is_credential_name(key), depth + 1)
    if "value" in members or "Value" in members:
        redact_name_value_pair(members)
    return members
