"""Define the digests of arguments, results and messages. Their fields have the notation of `tokens`."""

from typing import Any

import msgspec

from otel_agent_diff.values.effects import ArgumentEffect
from otel_agent_diff.values.failures import FailureKind
from otel_agent_diff.values.identifiers import IdForm
from otel_agent_diff.values.quotations import Quotation

# A field path, a token, and evidence that the value is run-specific: a current-time class, `NONCE_EVIDENCE` or "".
DynamicValue = tuple[str, str, str]


class Column(msgspec.Struct, array_like=True, gc=False):
    path: str  # Relative to a row: `.tags[0]`.
    is_volatile: bool
    cells: str  # The tokens of each row, one row to a line. Empty where a row lacks the field.


class RowBlock(msgspec.Struct, array_like=True, gc=False):
    """Consecutive items of a list."""

    list_path: str
    first_index: int
    # The lengths that the digest's `fields`, `volatile_fields` and `dynamic_values` had when the block was reached.
    offsets: tuple[int, int, int]
    columns: list[Column]


class PackedRows(msgspec.Struct, gc=False):
    blocks: list[RowBlock]
    fields_digest: str = ""  # Of all fields of the result, packed or not.


class ValueDigest(msgspec.Struct, omit_defaults=True, gc=False):
    """The digest of a tool call's arguments or result. The serialized names belong to state format 1."""

    fields: dict[str, str]  # Tokens by path, in sorted key order.
    # The original tokens of the result fields that `fields` omits or stores with durations masked.
    volatile_fields: dict[str, str] = msgspec.field(name="volatile")
    dynamic_values: list[DynamicValue] = msgspec.field(name="marks")
    # Ignores list order. It is None unless a list has several items.
    unordered_digest: str | None = msgspec.field(default=None, name="unordered")
    truncation_path: str | None = msgspec.field(default=None, name="cut")  # The last field of a truncated value.
    failure: FailureKind | None = None
    content: Any = msgspec.UNSET
    refined_fields: dict[str, str] | None = None  # See `Step.refined_arguments`.
    quotations: dict[str, Quotation] = {}  # By path: the arguments whose text may quote an id.
    facts: dict[str, str] | None = None  # See `Step.facts`.
    # By digest: the form of each string id of a result that is not clearly random, and its constant part's digest.
    id_forms: dict[str, tuple[IdForm, str]] = {}
    # By path: the tokens of a result's text without the commit hashes that it reports, and the tokens of those.
    commit_fields: dict[str, tuple[str, str]] = {}
    effect: ArgumentEffect | None = None
    # The digest of `fields` before their data keys were hashed. Set only for a result that has such keys.
    fields_digest: str | None = None
    # The fields of a result's long lists, which the members above omit until `unpack_rows` is applied.
    packed_rows: PackedRows | None = None

    # The remaining fields are set by `missing_fields`, `ingest` and `runs.recovery`.
    missing_paths: tuple[str, ...] = ()  # The fields that hold a placeholder.
    is_opaque: bool = False  # Every field is the default repr of an object.
    text_length: int = 0  # In characters. Set if the value is one plain text.
    text_size: int = 0  # The same in UTF-8 bytes, unless the text is ASCII.
    is_text_truncated: bool = False
    format_1_fields: dict[str, str] | None = None  # See `Step.format_1_arguments`.


class TextDigest(msgspec.Struct, gc=False):
    """The digest of a message, as a single field. The serialized names belong to state format 1."""

    sha256: str
    length: int
    tokens: str = msgspec.field(name="field")
    normalized_tokens: str = msgspec.field(name="without_durations")  # With durations masked.
    dynamic_values: list[DynamicValue] = msgspec.field(name="marks")
    content: str | None
    facts: str | None = None  # See `CardTurn.facts`.
