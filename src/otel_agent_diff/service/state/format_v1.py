"""Encode and decode the entries of the state: one line of JSON for each span or log record, in state formats 1 and 2.

The serialized names must not change, and a new field needs a default, so that stored state opens in every release.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct, field
from msgspec.structs import astuple

from otel_agent_diff.card.model import CARD_FORMAT_VERSION
from otel_agent_diff.ingest.trace import DigestedTrace, Trace
from otel_agent_diff.observations import (
    AgentInvocation,
    CaseMarker,
    DigestedObservation,
    DigestedText,
    Evaluation,
    FileChanges,
    KeptAttributes,
    LoggedTurn,
    LogObservation,
    ModelTurn,
    ProbeReading,
    SessionEvent,
    ToolExecution,
)
from otel_agent_diff.telemetry import SpanMetadata
from otel_agent_diff.values.model import ValueDigest


class StoredObservation(Struct, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """Hold one observation under the tag of its type. An unknown tag fails decoding, so the entry counts as lost."""

    model_turn: ModelTurn[ValueDigest, DigestedText] | None = field(default=None, name="ModelTurn")
    tool_execution: ToolExecution[ValueDigest] | None = field(default=None, name="CallRun")
    agent_invocation: AgentInvocation[ValueDigest, DigestedText] | None = field(default=None, name="Agent")
    logged_turn: LoggedTurn[ValueDigest, DigestedText] | None = field(default=None, name="TurnDetails")
    file_changes: FileChanges | None = field(default=None, name="FileChanges")
    log: LogObservation[DigestedText] | None = field(default=None, name="Log")
    case_marker: CaseMarker | None = field(default=None, name="Case")
    probe_reading: ProbeReading | None = field(default=None, name="ProbeReading")
    kept_attributes: KeptAttributes | None = field(default=None, name="KeptAttributes")
    evaluation: Evaluation | None = field(default=None, name="Evaluation")
    session_event: SessionEvent[ValueDigest, DigestedText] | None = field(default=None, name="SessionEvent")


class StoredEntry(Struct, omit_defaults=True, gc=False):
    """Hold a span or a log record, or the fact that one was lost or rejected."""

    metadata: SpanMetadata | None = field(default=None, name="place")  # Set for a span.
    log_span_id: str | None = field(default=None, name="logged_in")  # Set for a log record.
    observations: Sequence[StoredObservation] = ()
    dropped_attributes: int = 0
    is_lost: bool = False
    # The span id of a record in a rejected request, and whether it is a log record.
    rejected_record: tuple[str, bool] | None = field(default=None, name="refused")
    card_format: int = 1  # The card format that the observations have all fields of. Must stay the last field.


_FIELD_BY_TYPE: dict[type, str] = {
    ModelTurn: "model_turn",
    ToolExecution: "tool_execution",
    AgentInvocation: "agent_invocation",
    LoggedTurn: "logged_turn",
    FileChanges: "file_changes",
    LogObservation: "log",
    CaseMarker: "case_marker",
    ProbeReading: "probe_reading",
    KeptAttributes: "kept_attributes",
    Evaluation: "evaluation",
    SessionEvent: "session_event",
}
_CARD_FORMAT_SUFFIX = b',"card_format":%d}' % CARD_FORMAT_VERSION
_encode_json = msgspec.json.Encoder().encode
_decode_entry = msgspec.json.Decoder(StoredEntry).decode


def encode_span_entry(
    metadata: SpanMetadata, observations: list[DigestedObservation], dropped_attributes: int
) -> bytes:
    tagged = list(map(_tag_observation, observations))
    return _encode_entry(
        StoredEntry(metadata, observations=tagged, dropped_attributes=dropped_attributes if tagged else 0)
    )


def encode_log_entry(span_id: str, observations: list[DigestedObservation]) -> bytes:
    return _encode_entry(StoredEntry(log_span_id=span_id, observations=list(map(_tag_observation, observations))))


def encode_lost_entry(metadata: SpanMetadata | None) -> bytes:
    return _encode_entry(StoredEntry(metadata, is_lost=True))


def encode_rejected_entry(span_id: str, is_log: bool) -> bytes:
    return _encode_entry(StoredEntry(rejected_record=(span_id, is_log)))


def has_format_1_entries(requests: Iterable[list[bytes]]) -> bool:
    """Return whether an entry of `requests` was stored without the fields of card format 2."""
    return any(not line.endswith(_CARD_FORMAT_SUFFIX) for lines in requests for line in lines)


def filter_intact_entries(lines: Iterable[bytes]) -> tuple[list[bytes], int]:
    """Return the `lines` that can be decoded, and how many of them stand for a record of an acknowledged request."""
    intact_lines, record_count = [], 0
    for line in lines:
        with suppress(ValueError):
            record_count += not _decode_entry(line).rejected_record
            intact_lines.append(line)
    return intact_lines, record_count


def restore_trace(trace_id: str, requests: Iterable[list[bytes]]) -> DigestedTrace:
    """Rebuild a trace from the entries of its `requests`, in order of arrival.

    Delivery is at least once. A span with known metadata is a duplicate, and so is a log entry that occurs at least
    as many times in an earlier request.
    """
    trace: DigestedTrace = Trace(trace_id)
    log_counts: Counter[bytes] = Counter()
    rejected_records: set[tuple[str, bool]] = set()
    for lines in requests:
        request_log_counts: dict[bytes, int] = {}
        for line in lines:
            try:
                entry = _decode_entry(line)
            except ValueError:
                entry = StoredEntry(is_lost=True)
            if entry.rejected_record:
                rejected_records.add(entry.rejected_record)
            elif entry.metadata:
                if trace.spans.get(entry.metadata.span_id) != entry.metadata:
                    _add_entry(trace, entry)
            else:
                rejected_records.discard((entry.log_span_id or "", True))
                key = _encode_entry(entry)  # Not `line`, because a retry may follow an upgrade.
                request_log_counts[key] = request_log_counts.get(key, 0) + 1
                if request_log_counts[key] > log_counts[key]:
                    log_counts[key] += 1
                    _add_entry(trace, entry)
    trace.lost_count += sum(is_log or span_id not in trace.spans for span_id, is_log in rejected_records)
    trace.merge_turn_details()
    return trace


def _encode_entry(entry: StoredEntry) -> bytes:
    entry.card_format = CARD_FORMAT_VERSION
    return _encode_json(entry)


def _tag_observation(observation: DigestedObservation) -> StoredObservation:
    fields: dict[str, Any] = {_FIELD_BY_TYPE[type(observation)]: observation}
    return StoredObservation(**fields)


def _add_entry(trace: DigestedTrace, entry: StoredEntry) -> None:
    trace.lost_count += entry.is_lost
    observations = [observation for tagged in entry.observations for observation in astuple(tagged) if observation]
    if entry.metadata:
        trace.add_span(entry.metadata, observations, entry.dropped_attributes)
    else:
        trace.add_observations(observations)
