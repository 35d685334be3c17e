"""Format-neutral span and log record types, and the normalization of their ids."""

__lazy_modules__ = ["binascii"]

import binascii
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from hashlib import blake2b
from typing import Annotated, Any, Self, overload

import msgspec

REMOTE_PARENT_FLAG = 0x200  # A bit of the OTLP `Span.flags` field.

# Some SDKs round start times down to the millisecond, so a span can appear to start before its predecessor ended.
CLOCK_TOLERANCE_NS = 1_000_000

# The attributes in which decoders pass format-specific fields to dialects.
TOOL_CALL_DIFF_ATTRIBUTE = "tool_call_diff"
AGENT_RUN_DIFF_ATTRIBUTE = "agent_run_diff"
ATIF_ATTRIBUTE = "atif"
LANGFUSE_EXPORT_ATTRIBUTE = "langfuse_export"
PHOENIX_SPAN_KIND_ATTRIBUTE = "phoenix_export.span_kind"

JAEGER_WARNINGS_ATTRIBUTE = "@jaeger@warnings"

_TRACE_ID_DIGITS = 32
_SPAN_ID_DIGITS = 16
_UUID_LENGTH = 36
_HEX_DIGITS = "0123456789abcdef"


class SpanMetadata(msgspec.Struct, omit_defaults=True, gc=False):
    """The ids, timestamps and status of a span. It contains no content, so it is safe to retain and persist.

    The serialized field names are part of state format 1 and must not change.
    """

    trace_id: str  # Lowercase hex, like the other ids.
    span_id: str
    parent_id: str  # Empty for a root span.
    start_time: int = msgspec.field(name="start")  # Nanoseconds since the Unix epoch.
    end_time: int = msgspec.field(name="end")  # 0 if the span never ended.
    failed: bool = False
    has_remote_parent: bool = msgspec.field(default=False, name="remote_parent")
    # The remaining fields are set by `dialects.limits`.
    max_text_length: int = 0  # Of the longest string attribute.
    text_checksum: int | None = None  # Distinguishes that string from others of its length, if it is plain text.
    shows_length_limit: bool = False  # The span alone shows that `max_text_length` is a limit.
    removed_span_count: int = 0  # A lower bound on the spans that a backend removed, as marked on this span.

    @classmethod
    def from_log(cls, trace_id: str, span_id: str, timestamp: int) -> Self:
        """Build the metadata of a log record emitted at `timestamp` in the span `span_id`."""
        return cls(trace_id, span_id, parent_id="", start_time=timestamp, end_time=timestamp)


class SpanEvent(msgspec.Struct, gc=False):
    name: str
    attributes: Mapping[str, Any]


class Span(msgspec.Struct, gc=False):
    metadata: SpanMetadata
    name: str
    attributes: Mapping[str, Any]
    events: Sequence[SpanEvent] = ()
    scope: str = ""  # The name of the instrumentation scope.
    dropped_attributes: int = 0
    status_message: str = ""  # Content: it must not be retained.
    attribute_length_limit: int | None = None  # The SDK's limit, which is known only in the SDK's own process.
    resource: Mapping[str, Any] | None = None  # The resource attributes. Spans may share one mapping.


class LogRecord(msgspec.Struct, gc=False):
    metadata: SpanMetadata  # The ids are those of the span that was active when the record was emitted.
    event_name: str
    severity: int  # The OpenTelemetry severity number, or 0 if unspecified.
    severity_text: str
    body: Any
    attributes: Mapping[str, Any]
    scope: str = ""


class Truncation(msgspec.Struct):
    """Marks an input as truncated, so any run in it may be missing spans."""

    description: str  # Stored in the `unfinished` list of each affected card.


class PaginationMarker(Truncation):
    """Marks one page of an API response. The input is complete with the last page and `page_count` pages in total."""

    is_last: bool
    page_count: float = 1


Record = Span | LogRecord | Truncation
NonEmptyId = Annotated[str, msgspec.Meta(min_length=1)]


class NativeFields(dict[str, Any]):
    """The fields of a row in a non-OpenTelemetry format. The type distinguishes them from a real span attribute."""


class LazyList(Sequence[Any]):
    """An array attribute that applies `convert` to an item when it is accessed.

    Every model span repeats the message history, and dialects read only its last items.
    """

    __slots__ = ("_convert", "_values")

    def __init__(self, values: Sequence[Any], convert: Callable[[Any], Any]) -> None:
        self._values = values
        self._convert = convert

    def __len__(self) -> int:
        return len(self._values)

    def __iter__(self) -> Iterator[Any]:
        return map(self._convert, self._values)

    @overload
    def __getitem__(self, index: int) -> Any: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Any]: ...
    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return LazyList(self._values[index], self._convert)
        return self._convert(self._values[index])


@lru_cache(maxsize=256)
def normalize_trace_id(raw_id: str | None) -> str:
    """Return `raw_id` as 32 lowercase hex digits, or "" if it is missing or all zeros."""
    return _convert_to_hex(raw_id, _TRACE_ID_DIGITS) if raw_id else ""


def normalize_span_id(raw_id: str | None) -> str:
    """Return `raw_id` as 16 lowercase hex digits, or "" if it is missing or all zeros."""
    if not raw_id:
        return ""
    if len(raw_id) == _SPAN_ID_DIGITS and not raw_id.strip(_HEX_DIGITS):
        return raw_id if raw_id.strip("0") else ""
    return _convert_to_hex(raw_id, _SPAN_ID_DIGITS)


# Sibling spans are usually adjacent, so parent ids are worth caching.
normalize_parent_id = lru_cache(maxsize=256)(normalize_span_id)


def _convert_to_hex(raw_id: str, digit_count: int) -> str:
    """Convert a hex, UUID or base64 id to `digit_count` hex digits. Hash any other string."""
    hex_id = raw_id.lower().removeprefix("0x")
    if len(hex_id) == _UUID_LENGTH:
        hex_id = hex_id.replace("-", "")
    if len(hex_id) <= digit_count and not hex_id.strip(_HEX_DIGITS):
        return hex_id.zfill(digit_count) if hex_id.strip("0") else ""
    if re.fullmatch(r"[A-Za-z0-9+/]{22}==" if digit_count == _TRACE_ID_DIGITS else r"[A-Za-z0-9+/]{11}=", raw_id):
        id_bytes = binascii.a2b_base64(raw_id)
        return id_bytes.hex() if any(id_bytes) else ""
    # Some backends accept any string as an id.
    return blake2b(raw_id.encode(), digest_size=digit_count // 2).hexdigest()
