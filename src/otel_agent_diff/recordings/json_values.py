"""Encode, decode and hash the JSON values of a recording.

A lone surrogate, which JavaScript sends if it truncates a string in an emoji, becomes the text of its escape.
"""

import json
from hashlib import sha256
from typing import Any

import msgspec

from otel_agent_diff.values.parsing import escape_json_surrogates


def decode_json(data: bytes | msgspec.Raw) -> Any:
    """Decode `data`. Raise `ValueError` if it is not JSON, and `RecursionError` if it is nested too deeply."""
    try:
        return msgspec.json.decode(data)
    except ValueError:
        return msgspec.json.decode(escape_json_surrogates(bytes(data).decode()))


def encode_json(value: Any, *, sort_keys: bool = False) -> bytes:
    try:
        return msgspec.json.encode(value, order="sorted" if sort_keys else None)
    except UnicodeEncodeError:
        return encode_json(decode_json(json.dumps(value).encode()), sort_keys=sort_keys)


def hash_json(value: Any) -> str:
    """Return the SHA-256 of the canonical JSON of `value`."""
    return sha256(encode_json(value, sort_keys=True)).hexdigest()
