"""Render arguments and results so that each field is truncated by itself, and a long one hides no other."""

import json
from collections.abc import Iterator
from typing import Any

from markupsafe import Markup
from msgspec import UNSET

from otel_agent_diff.card.model import Step
from otel_agent_diff.report.html.markup import escape_text, render_marker, render_truncation, shorten_text
from otel_agent_diff.report.labels import format_arguments, format_value
from otel_agent_diff.report.text import pluralize

MAX_INLINE_LENGTH = 60  # A longer string is shown without quotes, and longer JSON is indented.

_MIN_FIELD_LENGTH = 40
_MIN_ITEM_LENGTH = 300  # A few whole items of a list say more than the start of each.
_MAX_DEPTH = 6  # A deeper value is truncated as one text.
_MAX_PREVIEW_LENGTH = 160
_MAX_PREVIEW_VALUES_LENGTH = 36
_MIN_PREVIEW_VALUE_LENGTH = 22


def render_value(value: Any, max_length: int) -> Markup:
    """Render about `max_length` characters of `value`, and mark what is omitted."""
    return Markup(_render_text(value, max_length) if isinstance(value, str) else _render_json(value, max_length, 0))


def list_step_content(step: Step) -> list[tuple[str, Any]]:
    """List the arguments, the result and the error message of `step` by name, if the card holds them."""
    parts = [("arguments", step.content.arguments), ("result", step.content.result)] if step.content else []
    parts += [("error", step.content.error)] if step.content and step.content.error else []
    return [(part, value) for part, value in parts if value is not UNSET]


def list_arguments(step: Step) -> list[tuple[str, Any]]:
    """List the names and values of the arguments of `step`, if the card holds them as an object."""
    arguments = step.content.arguments if step.content else UNSET
    return list(arguments.items()) if isinstance(arguments, dict) else []


def format_argument_preview(step: Step) -> str:
    """Format the arguments of `step` for one line of the step table."""
    texts = {name: format_value(value) for name, value in list_arguments(step)}
    limit = max(
        _find_length_limit(list(map(len, texts.values())), _MAX_PREVIEW_VALUES_LENGTH), _MIN_PREVIEW_VALUE_LENGTH
    )
    fields = [f"{name}={shorten_text(text, limit)}" for name, text in texts.items()]
    fields[-1:] = [f"{name}={text}" for name, text in list(texts.items())[-1:]]  # The last one can hide no other.
    preview = " ".join(fields)
    return shorten_text(preview or format_arguments(step), _MAX_PREVIEW_LENGTH)


def _render_text(text: str, max_length: int) -> str:
    return escape_text(text[:max_length]) + render_truncation(len(text) - max_length)


def _render_json(value: Any, max_length: int, depth: int) -> str:
    text, indent = format_value(value), "\n" + "  " * depth
    if MAX_INLINE_LENGTH < len(text) <= max_length:
        return escape_text(json.dumps(value, ensure_ascii=False, indent=2).replace("\n", indent))
    if len(text) <= max_length or depth >= _MAX_DEPTH or not isinstance(value, dict | list):
        return _render_text(text, max_length)
    lines = f",{indent}  ".join(_render_members(value, max_length, depth + 1))
    opening, closing = "{}" if isinstance(value, dict) else "[]"
    return f"{opening}{indent}  {lines}{indent}{closing}"


def _render_members(value: dict[str, Any] | list[Any], max_length: int, depth: int) -> Iterator[str]:
    """Share `max_length` among the members of `value`. Those for which nothing remains are counted."""
    is_object = isinstance(value, dict)
    members = list(value.items()) if isinstance(value, dict) else [("", item) for item in value]
    lengths = [len(format_value(member)) for _, member in members]
    min_length = _MIN_FIELD_LENGTH if is_object else min(_MIN_ITEM_LENGTH, max_length)
    limit = max(_find_length_limit(lengths, max_length), min_length)
    remaining_length = 2 * max_length if is_object else max_length  # The excess is for the names.
    for index, ((name, member), length) in enumerate(zip(members, lengths, strict=True)):
        if remaining_length <= 0:
            yield render_marker(pluralize(len(members) - index, "more field" if is_object else "more item"))
            return
        label = f"{_render_text(format_value(name), 2 * _MIN_FIELD_LENGTH)}: " if is_object else ""
        yield label + _render_json(member, limit, depth)
        remaining_length -= min(len(name), 2 * _MIN_FIELD_LENGTH) + min(length, limit) + len(", ")


def _find_length_limit(lengths: list[int], max_total: int) -> int:
    """Return the largest limit on each of `lengths` that keeps their sum within `max_total`."""
    remaining = max_total
    for index, length in enumerate(sorted(lengths)):
        if length > (share := remaining // (len(lengths) - index)):
            return share
        remaining -= length
    return max_total
