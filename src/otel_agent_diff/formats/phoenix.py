"""Decode Phoenix spans, from its REST API or from a dataframe saved as JSON.

Phoenix expands dotted attribute keys into nested objects, so they are flattened again here. Its API flattens an
attribute whose value is a map, so those are nested again.
"""

from collections.abc import Iterator
from typing import Any

from otel_agent_diff.formats.flat_spans import decode_span_row
from otel_agent_diff.formats.rows import Row
from otel_agent_diff.telemetry import PHOENIX_SPAN_KIND_ATTRIBUTE, Record, Span

# A key with one of these last segments contains user data, which must not be flattened.
_USER_DATA_SEGMENTS = frozenset(
    {"arguments", "definitions", "invocation_parameters", "json_schema", "messages", "metadata", "parameters"}
    | {"result", "system_instructions", "value", "variables"}
)
# The attributes whose value is read as a whole.
_STRUCTURED_PREFIXES = (
    *("gen_ai.tool.call.arguments.", "gen_ai.tool.call.result.", "gen_ai.tool.definitions."),
    *("gen_ai.input.messages.", "gen_ai.output.messages.", "gen_ai.system_instructions."),
    *("gen_ai.retrieval.documents.", "gen_ai.memory.records.", "metadata.", "tool.parameters."),
)
_MAX_KEY_DEPTH = 100


def decode_rows(rows: list[Row]) -> Iterator[Record]:
    """Yield the spans of `rows`, each of which is one span or a column-oriented dataframe."""
    for row in rows:
        if type(row.get("context.trace_id")) is dict:  # The pandas default is orient="columns".
            columns = {key: column for key, column in row.items() if type(column) is dict}
            for index in row["context.trace_id"]:
                cells = {key: column.get(index) for key, column in columns.items()}
                yield _decode_span({"context.span_id": index} | cells)
        else:
            yield _decode_span(row)


def _decode_span(row: Row) -> Span:
    attributes: Row = {}
    flat_row: Row = {"attributes": attributes}
    for key, value in row.items():
        if key == "attributes" and type(value) is dict:
            for child_key, child_value in value.items():
                _flatten_attribute(child_key, child_value, attributes)
        elif key.startswith("attributes."):
            if value != "NaN":  # An empty dataframe cell.
                _flatten_attribute(key.removeprefix("attributes."), value, attributes)
        elif value not in (None, "NaN", "NaT"):
            flat_row[key.removeprefix("context.")] = value
    _restore_structured_attributes(attributes)
    attributes[PHOENIX_SPAN_KIND_ATTRIBUTE] = row.get("span_kind")
    return decode_span_row(flat_row)


def _flatten_attribute(key: str, value: Any, attributes: Row) -> None:
    """Add `value` to `attributes`, under dotted keys that start with `key`."""
    is_nested = type(value) is dict or (type(value) is list and value and type(value[0]) is dict)
    if is_nested and key.rpartition(".")[2] not in _USER_DATA_SEGMENTS:
        for child_key, child_value in value.items() if type(value) is dict else enumerate(value):
            _flatten_attribute(f"{key}.{child_key}", child_value, attributes)
    elif value is not None:
        attributes[key] = value


def _restore_structured_attributes(attributes: Row) -> None:
    """Add to `attributes` one nested value for the keys under each of `_STRUCTURED_PREFIXES`."""
    trees: dict[str, Row] = {}
    for key in [key for key in attributes if key.startswith(_STRUCTURED_PREFIXES)]:
        prefix = next(filter(key.startswith, _STRUCTURED_PREFIXES))
        node = trees.setdefault(prefix[:-1], {})
        segments = key.removeprefix(prefix).split(".", _MAX_KEY_DEPTH)
        while len(segments) > 1 and type(child := node.setdefault(segments[0], {})) is dict:
            node, segments = child, segments[1:]
        node[".".join(segments)] = attributes[key]
    for key, tree in trees.items():
        attributes.setdefault(key, _restore_lists(tree))


def _restore_lists(node: Any) -> Any:
    """Convert each object whose keys are the indexes of objects to a list. Phoenix flattens no other list."""
    if type(node) is not dict:
        return node
    children = {key: _restore_lists(child) for key, child in node.items()}
    items = [children.get(str(index)) for index in range(len(children))]
    return items if None not in items and dict in map(type, items) else children
