"""Convert the records of one OTLP request to state entries, which hold no content. Nothing here accesses the state."""

import logging
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Self

from msgspec import Struct

from otel_agent_diff.card.otlp_encoding import SEAL_ATTRIBUTE
from otel_agent_diff.dialects.evaluations import is_evaluation_log
from otel_agent_diff.dialects.observe import CASE_NAME_ATTRIBUTE, ensure_trace_id, observe_log, observe_span
from otel_agent_diff.ingest.digesting import TraceDigester
from otel_agent_diff.observations import (
    ANNOTATION_TYPES,
    CaseMarker,
    Evaluation,
    FileChanges,
    LogObservation,
    Observation,
    ProbeReading,
)
from otel_agent_diff.service.state import format_v1
from otel_agent_diff.telemetry import LogRecord, Record, Span
from otel_agent_diff.values.digests import Digester

_NON_STEP_TYPES = frozenset({LogObservation, CaseMarker, FileChanges, ProbeReading, *ANNOTATION_TYPES})
_get_end_time = attrgetter("metadata.end_time")
_logger = logging.getLogger("otel_agent_diff")


class GroupedRecords(Struct):
    """The records of one request."""

    by_trace_id: dict[str, list[Span | LogRecord]]
    evaluation_logs: list[LogRecord] = []  # Those without a trace id.
    ignored_count: int = 0

    @classmethod
    def from_records(cls, records: Iterable[Record]) -> Self:
        grouped = cls(defaultdict(list))
        for record in records:
            if (
                isinstance(record, (Span, LogRecord))
                and (record.metadata.trace_id or (type(record) is LogRecord and ensure_trace_id(record)))
                and SEAL_ATTRIBUTE not in record.attributes
            ):
                grouped.by_trace_id[record.metadata.trace_id].append(record)
            elif isinstance(record, LogRecord) and is_evaluation_log(record):
                grouped.evaluation_logs.append(record)
            else:
                grouped.ignored_count += 1
        return grouped


class TraceUpdate(Struct):
    """What one request adds to one trace."""

    worktree_roots: list[str]
    entries: list[bytes] = []  # One for each record, in order of end time.
    root_indexes: list[int] = []  # The indexes in `entries` of the root spans.
    lost_indexes: list[int] = []  # The indexes of the records that could not be read or digested.
    has_steps: bool = False
    evaluations: list[Evaluation] = []


class DigestedRequest(Struct):
    updates_by_trace_id: dict[str, TraceUpdate]
    ignored_count: int
    external_evaluations: list[Evaluation] = []  # Those that were recorded outside any trace.
    evaluation_log_count: int = 0  # The log records that hold them.


class RequestDigester:
    """Digests requests with `digester`, on one thread at a time. `worktree_roots` apply to every trace."""

    def __init__(
        self,
        digester: Digester,
        worktree_roots: Sequence[str] = (),
        case_attribute: str | None = None,
        keep_attributes: tuple[str, ...] = (),
    ) -> None:
        self._digester = digester
        self._worktree_roots = worktree_roots
        self._case_attribute = case_attribute or CASE_NAME_ATTRIBUTE
        self._keep_attributes = keep_attributes

    def digest_request(self, records: GroupedRecords, stored_roots: Mapping[str, Sequence[str]]) -> DigestedRequest:
        """Digest and consume `records`. `stored_roots` has the worktree roots of earlier requests, by trace id.

        Raises `OSError` if a module cannot be loaded on demand. Any other error loses one record, as a retry would.
        """
        updates = {
            trace_id: self._digest_trace_records(trace_records, stored_roots.get(trace_id, ()))
            for trace_id, trace_records in records.by_trace_id.items()
        }
        request = DigestedRequest(updates, records.ignored_count)
        for record in records.evaluation_logs:
            observations = self._observe_record(record) or ()
            if evaluations := [item for item in observations if type(item) is Evaluation and item.response_id]:
                request.external_evaluations += evaluations
                request.evaluation_log_count += 1
            else:
                request.ignored_count += 1
        return request

    def _digest_trace_records(self, records: list[Span | LogRecord], stored_roots: Sequence[str]) -> TraceUpdate:
        # A `TraceDigester` omits values that it has already digested, which is correct only in order of end time.
        records.sort(key=_get_end_time)
        pending = deque((record, self._observe_record(record)) for record in records)
        records.clear()  # Each record's content and digests are then freed as soon as it is encoded.
        new_roots = [changes.root for changes in _select_observations(pending, FileChanges) if changes.root]
        worktree_roots = list(dict.fromkeys([*self._worktree_roots, *stored_roots, *new_roots]))
        update = TraceUpdate(worktree_roots, evaluations=_select_observations(pending, Evaluation))
        span_digester = TraceDigester(self._digester, worktree_roots)
        for index in range(len(pending)):
            record, observations = pending.popleft()
            span = record.metadata if type(record) is Span else None
            if span and (not span.parent_id or span.has_remote_parent):
                update.root_indexes.append(index)
            # A log record has no id, so a duplicate is detected by its entry, which must not depend on other records.
            digester = span_digester if span else TraceDigester(self._digester, worktree_roots)
            if observations is not None and (entry := _encode_record(digester, record, observations)):
                update.entries.append(entry)
                update.has_steps = update.has_steps or not _NON_STEP_TYPES.issuperset(map(type, observations))
            else:
                update.entries.append(format_v1.encode_lost_entry(span))
                update.lost_indexes.append(index)
                span_digester = TraceDigester(self._digester, worktree_roots)
        return update

    def _observe_record(self, record: Span | LogRecord) -> list[Observation] | None:
        try:
            if isinstance(record, Span):
                return observe_span(record, self._case_attribute, self._keep_attributes)
            return observe_log(record)
        except OSError:
            raise
        except Exception as error:
            _logger.warning(
                "A record of trace %r could not be read: %s", record.metadata.trace_id, type(error).__name__
            )
            return None


def _select_observations[Selected](
    observed_records: Iterable[tuple[Record, list[Observation] | None]], selected_type: type[Selected]
) -> list[Selected]:
    return [item for _, observations in observed_records for item in observations or () if type(item) is selected_type]


def _encode_record(digester: TraceDigester, record: Span | LogRecord, observations: list[Observation]) -> bytes | None:
    try:
        digested = digester.digest_observations(observations)
        if isinstance(record, Span):
            return format_v1.encode_span_entry(record.metadata, digested, record.dropped_attributes)
        return format_v1.encode_log_entry(record.metadata.span_id, digested)
    except OSError:
        raise
    except Exception as error:
        _logger.warning(
            "A record of trace %r could not be digested: %s", record.metadata.trace_id, type(error).__name__
        )
        return None
