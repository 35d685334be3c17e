"""Convert what a state probe returned to JSON text.

An object of an unknown type is refused, not converted with `repr`: a repr may omit the fields that changed.
"""

import dataclasses
import json
import math
from collections.abc import Iterator, Mapping, Sequence, Set
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from hashlib import sha256
from pathlib import PurePath
from typing import Any
from uuid import UUID

import msgspec

from otel_agent_diff.values.parsing import escape_surrogates

MAX_PROBE_VALUES = 2_000_000
_MAX_DEPTH = 64


class ProbeValueError(Exception):
    """A probe's value cannot be compared. The message holds no part of the value."""


def encode_probe_value(value: object) -> str:
    """Return `value` as the JSON of a list or an object. A text is parsed as JSON, or else split into lines."""
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    if isinstance(value, str):
        value = _parse_text(escape_surrogates(value))
    data = _ValueConverter().convert_value(value, 0)
    return msgspec.json.encode(data if isinstance(data, (list, dict)) else [data]).decode()


def _parse_text(text: str) -> object:
    try:
        return json.loads(text, object_pairs_hook=_build_record)
    except (ValueError, RecursionError):
        return text.removesuffix("\n").split("\n") if text else []


def _build_record(pairs: Sequence[tuple[str, Any]]) -> object:
    """Return an object, or the list of `pairs` if names repeat, as the columns of a join do."""
    record = dict(pairs)
    return record if len(record) == len(pairs) else [{name: value} for name, value in pairs]


class _ValueConverter:
    def __init__(self) -> None:
        self._value_count = 0

    def convert_value(self, value: Any, depth: int) -> object:
        self._value_count += 1
        if self._value_count > MAX_PROBE_VALUES:
            raise ProbeValueError(f"it has more than {MAX_PROBE_VALUES:,} values")
        if value is None or type(value) in (int, bool):
            return value
        if type(value) is str:
            return escape_surrogates(value)
        if type(value) is float:
            return value if math.isfinite(value) else str(value)
        if depth > _MAX_DEPTH:
            raise ProbeValueError(f"it is nested more than {_MAX_DEPTH} levels deep")
        if type(value) in (list, tuple):
            return [self.convert_value(item, depth + 1) for item in value]
        if isinstance(value, Mapping):
            return _build_record(
                [(escape_surrogates(str(key)), self.convert_value(item, depth + 1)) for key, item in value.items()]
            )
        if isinstance(value, Set):
            return sorted((self.convert_value(item, depth + 1) for item in value), key=repr)
        converted = _convert_object(value)
        if isinstance(converted, Iterator):
            return [self.convert_value(item, depth + 1) for item in converted]
        return self.convert_value(converted, depth + 1)


def _convert_object(value: Any) -> object:
    """Return the built-in value, or the iterator, that the scalar, record or collection `value` stands for."""
    match value:
        case Enum():
            return value.value
        case date() | time():
            return value.isoformat()
        case str() | UUID() | PurePath() | timedelta():
            return "".join(str(value))  # `str` may return a subclass, which would be converted again.
        case Decimal():
            return float(value) if value.is_finite() and Decimal(str(float(value))) == value else str(value)
        case bytes() | bytearray() | memoryview():
            return f"{len(value)} bytes, checksum {int.from_bytes(sha256(value).digest()[:16]):_}"
        case int():
            return int(value)
        case float():
            return float(value)
        case msgspec.Struct():
            return msgspec.structs.asdict(value)
    return _convert_record(value)


def _convert_record(value: Any) -> object:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(value, "fetchone") and getattr(value, "description", None):  # A DB-API cursor.
        names = [column[0] for column in value.description]
        rows = iter(value.fetchone, None)
        return (row if isinstance(row, Mapping) else _build_record(list(zip(names, row, strict=True))) for row in rows)
    if field_names := getattr(value, "_fields", None):  # A named tuple, or a row of SQLAlchemy.
        return _build_record(list(zip(field_names, value, strict=True)))
    if isinstance(value, Sequence) and hasattr(value, "keys"):  # `sqlite3.Row`.
        return _build_record(list(zip(value.keys(), value, strict=True)))
    if hasattr(value, "model_dump"):
        return value.model_dump()
    if isinstance(value, (Sequence, Iterator, type({}.values()))):
        return iter(value)
    raise ProbeValueError(f"it holds a {type(value).__qualname__}, which is not plain data")
