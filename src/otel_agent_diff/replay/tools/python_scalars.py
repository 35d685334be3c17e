"""Convert the scalar types that JSON lacks to text and back, so that `repr` of the value is unchanged."""

import base64
import datetime
import ipaddress
import sys
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

_TEXT_TYPES: list[type[Any]] = [
    *(float, complex, Decimal, Fraction, UUID, type(Path()), PurePosixPath, PureWindowsPath),
    *(ipaddress.IPv4Address, ipaddress.IPv6Address, ipaddress.IPv4Network, ipaddress.IPv6Network),
]
_CODECS: dict[type, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    **{text_type: (str, text_type) for text_type in _TEXT_TYPES},
    # Only for a string with a lone surrogate, which UTF-8 cannot hold.
    str: (lambda text: text.encode("unicode_escape").decode(), lambda text: text.encode().decode("unicode_escape")),
    bytes: (lambda data: base64.b64encode(data).decode(), base64.b64decode),
    bytearray: (lambda data: base64.b64encode(data).decode(), lambda text: bytearray(base64.b64decode(text))),
    datetime.date: (datetime.date.isoformat, datetime.date.fromisoformat),
    datetime.timedelta: (
        lambda delta: [delta.days, delta.seconds, delta.microseconds],
        lambda parts: datetime.timedelta(*parts),
    ),
    range: (lambda numbers: [numbers.start, numbers.stop, numbers.step], lambda parts: range(*parts)),
}
_DECODERS = {scalar_type.__name__: decode for scalar_type, (_, decode) in _CODECS.items()}
# A secret is recorded as the mask that `str` shows.
_PYDANTIC_TYPE_NAMES = {"AnyUrl", "AnyHttpUrl", "HttpUrl", "FileUrl", "SecretStr"}


def encode_scalar(value: Any) -> tuple[Any, str] | None:
    """Return `value` as JSON with the name of its type, or None if it is no known scalar."""
    value_type = type(value)
    name = value_type.__name__
    if value_type in _CODECS:
        return _CODECS[value_type][0](value), name
    if value_type in (datetime.datetime, datetime.time):
        return value.isoformat(), f"{name} {value.fold} {_describe_time_zone(value.tzinfo)}".removesuffix(" 0 ")
    if name in _PYDANTIC_TYPE_NAMES and value_type.__module__.startswith("pydantic."):
        return str(value), name
    return None


def decode_scalar(data: Any, type_name: str) -> Any:
    """Reverse `encode_scalar`."""
    name, _, details = type_name.partition(" ")
    if name in _PYDANTIC_TYPE_NAMES:
        return getattr(sys.modules["pydantic"], name)(data)
    if name not in ("datetime", "time"):
        return _DECODERS[name](data)
    value = getattr(datetime, name).fromisoformat(data)
    fold, _, zone = details.partition(" ")
    return value.replace(fold=int(fold or 0), tzinfo=_build_time_zone(zone, value))


def _describe_time_zone(zone: datetime.tzinfo | None) -> str:
    if isinstance(zone, ZoneInfo) and zone.key:
        return f"zoneinfo {zone.key}"
    if isinstance(zone, datetime.timezone) and "'" in repr(zone):  # Only a name that was passed is in the `repr`.
        return f"named {zone.tzname(None)}"
    return "pydantic" if type(zone).__name__ == "TzInfo" else ""


def _build_time_zone(description: str, value: Any) -> Any:
    match description.partition(" "):
        case "zoneinfo", _, key:
            return ZoneInfo(key)
        case "named", _, name:
            return datetime.timezone(value.utcoffset(), name)
        case "pydantic", _, _:
            return sys.modules["pydantic_core"].TzInfo(value.utcoffset().total_seconds())
    return value.tzinfo
