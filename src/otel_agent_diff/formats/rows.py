"""Normalize the keys, timestamps and embedded JSON of rows in formats that have no strict schema."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Annotated, Any

import msgspec

Row = dict[str, Any]
RawTimestamp = str | int | float | None
NonNegativeNumber = Annotated[float, msgspec.Meta(ge=0, le=1e15)]

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
# (Exclusive upper bound, nanoseconds per unit) for seconds, milliseconds, microseconds and nanoseconds. The magnitude
# of a timestamp identifies its unit for any date after 1973.
_TIMESTAMP_UNITS = ((10**11, 10**9), (10**14, 10**6), (10**17, 10**3), (2**64, 1))


@lru_cache(maxsize=1024)
def to_snake_case(key: str) -> str:
    return "".join(f"_{char.lower()}" if char.isupper() else char for char in key.replace("ID", "Id"))


def convert_row[Struct: msgspec.Struct](row: Any, struct_type: type[Struct], aliases: Mapping[str, str]) -> Struct:
    """Convert `row` to `struct_type`, accepting camelCase keys and treating null as missing.

    `aliases` maps alternative keys to field names. A field's own name takes precedence.
    """
    if type(row) is dict:
        row = {to_snake_case(key): value for key, value in row.items() if value is not None}
        for alias, field_name in aliases.items():
            if alias in row:
                row.setdefault(field_name, row[alias])
    return msgspec.convert(row, struct_type, strict=False)


def parse_timestamp(timestamp: RawTimestamp) -> int:
    """Convert an ISO 8601 or numeric `timestamp` to Unix nanoseconds, or 0 if missing. The default zone is UTC."""
    if not timestamp:
        return 0
    if isinstance(timestamp, str):
        if not timestamp.replace(".", "", 1).isdecimal():
            parsed = datetime.fromisoformat(timestamp)
            return max(0, (parsed.replace(tzinfo=parsed.tzinfo or UTC) - _EPOCH) // _MICROSECOND * 1000)
        timestamp = float(timestamp) if "." in timestamp else int(timestamp)
    for upper_bound, unit_ns in _TIMESTAMP_UNITS:
        if 0 <= timestamp < upper_bound:
            return timestamp * unit_ns if isinstance(timestamp, int) else round(timestamp * unit_ns / 1000) * 1000
    raise ValueError(f"timestamp {timestamp} is outside the range 0 to 2**64 - 1")


def coerce_object(value: Any) -> Row:
    """Return `value` as a dict if it is an object or the JSON text of one, and otherwise an empty dict."""
    if type(value) is str and value.startswith("{"):
        try:
            value = msgspec.json.decode(value)
        except msgspec.DecodeError:
            return {}
    return value if type(value) is dict else {}


def compute_step_duration(latency_ms: float) -> int:
    """Convert `latency_ms` to nanoseconds. The minimum is 1 microsecond, which a card needs to order two steps."""
    return max(1, round(latency_ms * 1000)) * 1000
