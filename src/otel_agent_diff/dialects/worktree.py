"""Write and read the attributes of the spans of `watch_files`. No semantic convention describes file changes."""

__lazy_modules__ = ["otel_agent_diff.dialects.local_text", "otel_agent_diff.values.file_digests"]

from typing import Literal, cast

import msgspec

from otel_agent_diff.dialects.local_text import LocalText
from otel_agent_diff.messages.fields import coerce_string
from otel_agent_diff.observations import FileChange, FileChanges, Observation
from otel_agent_diff.telemetry import Span
from otel_agent_diff.values.file_digests import convert_file_digest, tag_file_digest
from otel_agent_diff.values.hashing import Hasher

FILES_ROOT_ATTRIBUTE = "otel_agent_diff.files.root"
FILES_OPENED_ATTRIBUTE = "otel_agent_diff.files.opened"
FILES_CHANGES_ATTRIBUTE = "otel_agent_diff.files.changes"
FILES_KEY_ID_ATTRIBUTE = "otel_agent_diff.files.key_id"


class _EncodedChange(msgspec.Struct, omit_defaults=True):
    path: str
    change: Literal["add", "mod", "del"]
    sha256: str | None = None
    digest: str | None = None  # The keyed digest of `sha256`, which it replaces.
    size: int | None = None


def encode_change_attributes(changes: list[FileChange], hasher: Hasher) -> dict[str, str]:
    """Return the span attributes for `changes`. If `hasher` has a key, they hold no plain hash."""
    if not hasher.key_id:
        return {FILES_CHANGES_ATTRIBUTE: msgspec.json.encode(changes).decode()}
    keyed_changes = [
        _EncodedChange(change.path, change.change, digest=convert_file_digest(change.sha256, hasher), size=change.size)
        for change in changes
    ]
    text = LocalText[list[FileChange]](msgspec.json.encode(keyed_changes).decode())
    text.local_value = changes
    return {FILES_KEY_ID_ATTRIBUTE: hasher.key_id, FILES_CHANGES_ATTRIBUTE: text}


def read_span(span: Span) -> list[Observation]:
    """Read the watched directory and its changes, which are None if `span` lacks them or they are malformed."""
    root = coerce_string(span.attributes.get(FILES_ROOT_ATTRIBUTE))
    is_start_marker = FILES_OPENED_ATTRIBUTE in span.attributes
    return [FileChanges(span.metadata, root=root, changes=_read_changes(span), is_start_marker=is_start_marker)]


def _read_changes(span: Span) -> list[FileChange] | None:
    text = span.attributes.get(FILES_CHANGES_ATTRIBUTE, "")
    if isinstance(text, LocalText):
        return cast(list[FileChange], text.local_value)
    try:
        changes = msgspec.json.decode(text, type=list[_EncodedChange])
    except (ValueError, TypeError):
        return None
    key_id = coerce_string(span.attributes.get(FILES_KEY_ID_ATTRIBUTE))
    return [
        FileChange(
            change.path,
            change.change,
            tag_file_digest(change.digest, key_id) if change.digest and key_id else change.sha256,
            change.size,
        )
        for change in changes
    ]
