"""Read messages that are flattened into indexed attribute keys, such as `llm.input_messages.3.message.role`.

Indexes are sorted numerically and may have gaps.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from otel_agent_diff.messages.history import build_input, build_output
from otel_agent_diff.messages.providers import Message
from otel_agent_diff.observations import ModelInput, ModelOutput
from otel_agent_diff.telemetry import Span

FlattenedFields = dict[str, Any]
type _FieldKeys = dict[str, str]  # The attribute key of each field.

_MAX_INDEX_DIGITS = 9
_MAX_CACHED_KEY_COUNT = 256  # Twice the SDKs' default limit on attributes.


def group_by_index(attributes: Mapping[str, Any], prefix: str) -> dict[int, FlattenedFields]:
    """Group the keys `<prefix><index>.<field>` of `attributes` into `{index: {field: value}}`, in index order."""
    layout = _get_layout(tuple(attributes), prefix)
    return {index: _read_fields(attributes, keys) for index, keys in layout.items()}


def read_flattened_messages(
    span: Span,
    input_prefix: str,
    output_prefix: str,
    role_field: str,
    parse_fields: Callable[[FlattenedFields], Message],
) -> tuple[ModelInput | None, ModelOutput | None]:
    """Read the messages of `span` under `input_prefix` and `output_prefix`, converting each with `parse_fields`.

    `role_field` is the field that holds a message's role. Past the attribute count limit, some SDKs drop the oldest
    attributes and others the newest, so either end of the messages may be missing.
    """
    attributes, attribute_keys = span.attributes, tuple(span.attributes)

    def parse_item(keys: _FieldKeys) -> Message:
        return parse_fields(_read_fields(attributes, keys))

    def peek_role(keys: _FieldKeys) -> object:
        return attributes[keys[role_field]] if role_field in keys else None

    input_groups = _get_layout(attribute_keys, input_prefix)
    output_messages = list(map(parse_item, _get_layout(attribute_keys, output_prefix).values()))
    history = list(input_groups.values())
    if not span.dropped_attributes:
        model_input = build_input(history, parse_item, peek_role=peek_role) if history else None
        return model_input, build_output(output_messages)
    is_start_missing = not history or 0 not in input_groups or not parse_item(history[0]).role
    if is_start_missing:
        history = history[1:]  # The first remaining message may have lost some of its fields.
    is_input_truncated = not is_start_missing and not output_messages
    model_input = build_input(history, parse_item, is_input_truncated, peek_role) if history else None
    if model_input and is_start_missing:
        model_input.system_prompt, model_input.is_first_turn = None, False
    if not all(message.role for message in output_messages):
        return model_input, None
    return model_input, build_output(output_messages, is_truncated=not input_groups or not is_start_missing)


def _read_fields(attributes: Mapping[str, Any], keys: _FieldKeys) -> FlattenedFields:
    return {field: attributes[key] for field, key in keys.items()}


def _get_layout(keys: tuple[str, ...], prefix: str) -> dict[int, _FieldKeys]:
    """Return the `keys` of each index under `prefix`. The result must not be modified: equal `keys` share it."""
    return (_build_cached_layout if len(keys) <= _MAX_CACHED_KEY_COUNT else _build_layout)(keys, prefix)


def _build_layout(keys: tuple[str, ...], prefix: str) -> dict[int, _FieldKeys]:
    groups: dict[str, _FieldKeys] = defaultdict(dict)
    prefix_length = len(prefix)
    for key in keys:
        if key.startswith(prefix):
            index, _, field = key[prefix_length:].partition(".")
            groups[index][field] = key
    indexes = [index for index in groups if index.isdecimal() and len(index) <= _MAX_INDEX_DIGITS]
    return {int(index): groups[index] for index in sorted(indexes, key=int)}


_build_cached_layout = lru_cache(maxsize=256)(_build_layout)
