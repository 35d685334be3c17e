"""Select the span and resource attributes that cards keep in clear, and make their values safe to store."""

__lazy_modules__ = ["otel_agent_diff.dialects.content"]

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from otel_agent_diff.dialects.content import CONTENT_ATTRIBUTE_PATTERN
from otel_agent_diff.errors import InputError
from otel_agent_diff.observations import KeptAttributes
from otel_agent_diff.telemetry import Span
from otel_agent_diff.values.parsing import escape_surrogates, serialize_value
from otel_agent_diff.values.redaction import redact_if_credential, redact_quoted_fields, redact_text

PROMPT_NAME_ATTRIBUTE = "gen_ai.prompt.name"
PROMPT_VERSION_ATTRIBUTE = "gen_ai.prompt.version"
DEFAULT_ATTRIBUTES = frozenset(
    {"service.version", "deployment.environment.name", PROMPT_NAME_ATTRIBUTE, PROMPT_VERSION_ATTRIBUTE}
)
MAX_NAMED_ATTRIBUTES = 32
MAX_VALUE_LENGTH = 256

# Other conventions' names for the default attributes, in order of precedence.
_ALIASES = {
    "deployment.environment": "deployment.environment.name",
    "langfuse.environment": "deployment.environment.name",
    "langfuse.release": "service.version",
    "langfuse.observation.prompt.name": PROMPT_NAME_ATTRIBUTE,
    "langfuse.observation.prompt.version": PROMPT_VERSION_ATTRIBUTE,
    "traceloop.prompt.key": PROMPT_NAME_ATTRIBUTE,
    "traceloop.prompt.version": PROMPT_VERSION_ATTRIBUTE,
    "llm.prompt_template.version": PROMPT_VERSION_ATTRIBUTE,
}

_last_resource: tuple[object, object, dict[str, str]] = None, None, {}


def parse_attribute_names(names: Iterable[str], parameter: str) -> tuple[str, ...]:
    """Return the distinct `names`. Raise an `InputError` that names `parameter` if cards cannot keep them."""
    if isinstance(names, str):
        raise InputError(f"{parameter} must be a list of names, not the string {names!r}.", f"pass [{names!r}]")
    distinct_names = tuple(dict.fromkeys(names))
    for name in distinct_names:
        if not isinstance(name, str) or not name.strip():
            raise InputError(
                f"{parameter} has {name!r}, which is not an attribute name.", "pass a name such as app.tier"
            )
        if name not in DEFAULT_ATTRIBUTES and name not in _ALIASES and re.match(CONTENT_ATTRIBUTE_PATTERN, name):
            raise InputError(
                f"{parameter} names {name}, which holds content, and kept attributes are stored in clear.",
                "record a short label in an attribute of its own, and name that one",
            )
    if len(distinct_names) > MAX_NAMED_ATTRIBUTES:
        raise InputError(
            f"{parameter} names {len(distinct_names)} attributes; the limit is {MAX_NAMED_ATTRIBUTES}.",
            "name only those by which runs are split or filtered",
        )
    return distinct_names


def read_kept_attributes(span: Span, names: tuple[str, ...], is_step: bool) -> KeptAttributes | None:
    """Return the default attributes of `span` and those in `names`, or None if it has none."""
    keys, metadata = _get_source_keys(names), span.metadata
    # Other spans share the resource of a step or a root span, or belong to a service that the agent only calls.
    has_resource = is_step or not metadata.parent_id
    values = _read_resource(span.resource, keys) if has_resource and span.resource else {}
    if not span.attributes.keys().isdisjoint(keys):
        values = values | _format_values(span.attributes, keys)
    if not values:
        return None
    if not values.keys().isdisjoint(_ALIASES):
        values = values.copy()
        for alias, name in _ALIASES.items():
            if alias in values:
                values.setdefault(name, values[alias] if alias in names else values.pop(alias))
    return KeptAttributes((not is_step, metadata.start_time, -metadata.end_time), values)


def sanitize_text(text: str) -> str:
    """Return `text` without credentials, and truncated to `MAX_VALUE_LENGTH` characters."""
    text = redact_text(redact_quoted_fields(escape_surrogates(text)))
    return text if len(text) <= MAX_VALUE_LENGTH else text[: MAX_VALUE_LENGTH - 1] + "…"


@lru_cache(maxsize=16)
def _get_source_keys(names: tuple[str, ...]) -> frozenset[str]:
    return DEFAULT_ATTRIBUTES.union(_ALIASES, names)


def _read_resource(resource: Mapping[str, Any], keys: frozenset[str]) -> dict[str, str]:
    """Return the values of `keys` in `resource`, which must not be modified: consecutive spans share them."""
    global _last_resource
    entry = _last_resource
    if entry[0] is not resource or entry[1] is not keys:
        entry = _last_resource = resource, keys, _format_values(resource, keys)
    return entry[2]


def _format_values(attributes: Mapping[str, Any], keys: frozenset[str]) -> dict[str, str]:
    values = {}
    for key in keys:
        if (value := attributes.get(key)) is not None and value != "":
            # Some formats write every number as a float, and others every value as a string.
            text = serialize_value(int(value) if type(value) is float and value.is_integer() else value)
            values[key] = (_redact_short_value if len(text) <= MAX_VALUE_LENGTH else _redact_value)(key, text)
    return values


def _redact_value(key: str, text: str) -> str:
    return sanitize_text(redact_if_credential(key.rpartition(".")[2], redact_if_credential(key, text)))


_redact_short_value = lru_cache(maxsize=256)(_redact_value)
