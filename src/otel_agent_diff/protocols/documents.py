"""Read JSON documents in which any field may be missing or have an unexpected type."""

import json
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

import msgspec

from otel_agent_diff.protocols.model import Message, Role

type JsonObject = dict[str, Any]

INVALID_JSON = object()

_ROLES: dict[str | None, Role] = {
    "system": "system",
    "developer": "system",
    "assistant": "assistant",
    "model": "assistant",
}
_TEXT_TYPES = ("text", "input_text", "output_text", "refusal")
_REASONING_TYPES = ("thinking", "redacted_thinking", "reasoning")


class Fragment(NamedTuple):
    """The string `container[key]` of a stream event. Clients concatenate the fragments of one `group`."""

    group: Hashable
    container: JsonObject
    key: str


def decode_json(text: str | bytes) -> Any:
    """Return the value that `text` encodes, or `INVALID_JSON`."""
    try:
        return msgspec.json.decode(text)
    except RecursionError:
        return INVALID_JSON
    except ValueError:
        pass
    try:
        return json.loads(text)  # Unlike msgspec, it accepts half of a surrogate pair, which a fragment may end in.
    except (ValueError, RecursionError):
        return INVALID_JSON


def encode_json(value: Any) -> str:
    try:
        return msgspec.json.encode(value).decode()
    except UnicodeEncodeError:
        return json.dumps(value, separators=(",", ":"), default=lambda raw: json.loads(bytes(raw)))


def ensure_object(value: Any) -> JsonObject:
    return value if type(value) is dict else {}


def get_object(container: Any, key: str) -> JsonObject:
    value = container.get(key) if type(container) is dict else None
    return value if type(value) is dict else {}


def get_string(container: Any, key: str) -> str | None:
    value = container.get(key) if type(container) is dict else None
    return value if type(value) is str else None


def get_integer(container: JsonObject, key: str) -> int | None:
    value = container.get(key)
    return value if type(value) is int else None


def list_objects(container: Any, key: str) -> list[JsonObject]:
    """Return the objects in the array `container[key]`."""
    value = container.get(key) if type(container) is dict else None
    return [item for item in value if type(item) is dict] if type(value) is list else []


def sum_token_counts(usage: JsonObject, *keys: str) -> int | None:
    counts = [count for key in keys if (count := get_integer(usage, key)) is not None]
    return sum(counts) if counts else None


def get_role(message: JsonObject) -> Role:
    return _ROLES.get(get_string(message, "role"), "user")


def join_fragments(fragments: list[str]) -> str:
    """Concatenate `fragments`, and combine any surrogate pair that was split between two of them."""
    text = "".join(fragments)
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


def group_fragments(fragments: Iterable[Fragment]) -> Iterable[list[Fragment]]:
    """Return the `fragments` that hold text, in one list for each text that a client concatenates."""
    groups: defaultdict[Hashable, list[Fragment]] = defaultdict(list)
    for fragment in fragments:
        if get_string(fragment.container, fragment.key):
            groups[fragment.group].append(fragment)
    return groups.values()


def replace_fragment_text(fragments: list[Fragment], replace_text: Callable[[str], str]) -> bool:
    """Apply `replace_text` to the concatenation of `fragments`, in place. Return whether it changed."""
    text = join_fragments([container[key] for _, container, key in fragments])
    if (new_text := replace_text(text)) == text:
        return False
    offset = 0
    for _, container, key in fragments:
        end = offset + len(container[key])
        container[key], offset = new_text[offset:end], end
    container[key] += new_text[offset:]
    return True


def join_text(content: Any) -> str:
    """Return the text of `content`, which is a string or an array of content blocks."""
    if type(content) is not list:
        return content if type(content) is str else ""
    blocks = (block for block in content if get_string(block, "type") in _TEXT_TYPES)
    return "".join(get_string(block, "text") or get_string(block, "refusal") or "" for block in blocks)


def contains_media(content: Any) -> bool:
    """Return whether `content` has a block that is neither text nor reasoning."""
    known_types = _TEXT_TYPES + _REASONING_TYPES
    return type(content) is list and any(get_string(block, "type") not in known_types for block in content)


def build_result_message(content: Any, call_id: str | None, tool_name: str | None = None) -> Message:
    text, has_media = join_text(content), contains_media(content)
    result = text if type(content) is list and not has_media else content
    return Message(role="tool", text=text, has_media=has_media, call_id=call_id, tool_name=tool_name, result=result)


def parse_arguments(arguments: Any) -> Any:
    """Return the value that the JSON text `arguments` encodes, or the text itself if it is malformed."""
    if arguments is None or arguments == "":
        return {}
    value = decode_json(arguments) if type(arguments) is str else arguments
    return arguments if value is INVALID_JSON else value


def format_value(value: Any) -> str:
    """Return a tool's arguments or result as text: a string as it is, and any other value as JSON."""
    return value if type(value) is str else encode_json(value)


def convert_to_object(arguments: Any) -> JsonObject:
    """Return `arguments` for a protocol that accepts only an object."""
    value = parse_arguments(arguments)
    return value if type(value) is dict else {"input": value}
