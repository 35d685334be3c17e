"""Track the traces of this process as their spans start and end, and finalize each run when it is over.

This module decides when to build a card; `ingest` decides which traces it covers and whether it is complete. Only the
processor's worker thread uses it. Buffered observations are digested, and limited to `MAX_BUFFERED_RECORDS`.
"""

from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress

import msgspec
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import SpanContext

from otel_agent_diff.card.builder import build_card
from otel_agent_diff.dialects.evaluations import is_evaluation_log
from otel_agent_diff.dialects.observe import observe_log, observe_span
from otel_agent_diff.formats.python_sdk import convert_sdk_span
from otel_agent_diff.ingest.completeness import (
    MISSING_ANCESTOR_ISSUES,
    CompletenessIssue,
    describe_issues,
    find_completeness_issues,
)
from otel_agent_diff.ingest.correlation import (
    TraceChain,
    TraceChainIndex,
    get_correlation_keys,
    group_traces,
)
from otel_agent_diff.ingest.digesting import TraceDigester
from otel_agent_diff.ingest.trace import DigestedTrace, Trace
from otel_agent_diff.observations import (
    DigestedObservation,
    DigestedText,
    Evaluation,
    Observation,
)
from otel_agent_diff.sdk.export_worker import DropCounter
from otel_agent_diff.sdk.late_scores import LateScoreTracker
from otel_agent_diff.sdk.orphan_calls import OrphanCallIndex
from otel_agent_diff.telemetry import LogRecord
from otel_agent_diff.values.digests import Digester
from otel_agent_diff.values.model import ValueDigest
from otel_agent_diff.values.yielding import release_gil_if_due

MAX_BUFFERED_RECORDS = 200_000  # Spans and log records.
# A task that was started but not awaited may start its first span just after the root span has ended.
LINGER_SECONDS = 0.25

_MAX_FINALIZED_TRACE_IDS = 10_000

type _DigestedChain = TraceChain[ValueDigest, DigestedText]


class _ActiveTrace(msgspec.Struct, eq=False):
    trace: DigestedTrace
    open_spans: dict[int, ReadableSpan | None] = {}  # By span id; None for a span that was dropped.
    digester: TraceDigester | None = None
    last_activity_time: float = 0
    record_count: int = 0
    has_root: bool = False
    has_unseen_start: bool = False  # A span ended whose start was not seen.
    has_unindexed_open_spans: bool = False


class RunTracker:
    """Passes the encoded card of each finalized run to `export_card`. The caller sets `now` from a monotonic clock.

    A `span` or `record` argument is None if the processor dropped it.
    """

    def __init__(
        self,
        digester: Digester,
        idle_timeout: float,
        export_card: Callable[[bytes], None],
        drop_counter: DropCounter,
        keep_attributes: tuple[str, ...],
    ) -> None:
        self.now = 0.0
        self._digester = digester
        self._idle_timeout = idle_timeout
        self._late_scores = LateScoreTracker(export_card)
        self._keep_attributes = keep_attributes
        self._drop_counter = drop_counter
        # Each of these is ordered by last activity.
        self._open_traces: OrderedDict[int, _ActiveTrace] = OrderedDict()  # With at least one open span.
        self._lingering_traces: OrderedDict[int, _ActiveTrace] = OrderedDict()
        # Chains that await a tool result, with their last activity time and record count.
        self._pending_chains: OrderedDict[_DigestedChain, tuple[float, int]] = OrderedDict()
        self._finalized_trace_ids: OrderedDict[int, None] = OrderedDict()
        self._chain_index = TraceChainIndex[ValueDigest, DigestedText]()
        self._orphan_index = OrphanCallIndex[_ActiveTrace]()
        self._record_count = 0

    def start_span(self, context: SpanContext, parent: SpanContext | None, span: ReadableSpan | None) -> None:
        active = self._mark_trace_active(context.trace_id)
        active.open_spans[context.span_id] = span
        active.has_root = active.has_root or parent is None or parent.is_remote
        self._count_record(active)

    def end_span(self, trace_id: int, span_id: int, span: ReadableSpan | None) -> None:
        active = self._mark_trace_active(trace_id)
        active.has_unseen_start = active.has_unseen_start or span_id not in active.open_spans
        active.open_spans.pop(span_id, None)
        self._ingest_span(active, span)
        if not active.open_spans:
            self._lingering_traces[trace_id] = self._open_traces.pop(trace_id)

    def add_log(self, trace_id: int, record: LogRecord | None) -> None:
        """Add `record` to the trace `trace_id`, or ignore it if that is not active, unless it is an evaluation."""
        active = self._open_traces.get(trace_id) or self._lingering_traces.get(trace_id)
        if active is None:
            if record and is_evaluation_log(record):
                self._late_scores.add_evaluations(item for item in observe_log(record) if type(item) is Evaluation)
            return
        if record is None:
            self._record_drop(active, "A log record was dropped because it was unreadable or the queue was full")
            return
        release_gil_if_due()
        try:
            if observations := observe_log(record):
                active.trace.add_observations(self._digest_observations(active, observations))
                self._count_record(active)
        except Exception as error:
            self._record_drop(active, "A log record could not be read", error)

    def finalize_due_runs(self, linger_seconds: float = LINGER_SECONDS) -> None:
        """Finalize runs that ended `linger_seconds` ago or are idle, and more while the buffer is over its limit."""
        lingering, pending, open_traces = self._lingering_traces, self._pending_chains, self._open_traces
        while lingering and self._is_due(_get_oldest_entry(lingering).last_activity_time, linger_seconds):
            self._finalize_trace(*lingering.popitem(last=False), [])
        while pending and self._is_due(_get_oldest_entry(pending)[0], self._idle_timeout):
            self._finalize_chain(next(iter(pending)), [CompletenessIssue.MEMORY_LIMIT] if self._is_over_limit else [])
        while open_traces and self._is_due(_get_oldest_entry(open_traces).last_activity_time, self._idle_timeout):
            issue = CompletenessIssue.MEMORY_LIMIT if self._is_over_limit else CompletenessIssue.IDLE_TIMEOUT
            self._finalize_trace(*open_traces.popitem(last=False), [issue])
        try:
            self._late_scores.export_changed_runs()
        except Exception as error:
            self._drop_counter.record_drop("A card could not be updated with a late score", error, card_count=1)

    def finalize_all_runs(self) -> None:
        """Finalize every run at shutdown, including those with open spans."""
        self.finalize_due_runs(linger_seconds=0)
        while self._open_traces:
            self._finalize_trace(*self._open_traces.popitem(last=False), [CompletenessIssue.SHUTDOWN])
        self.finalize_ended_runs()

    def finalize_ended_runs(self) -> None:
        """Finalize every run that has no open span, including those that await a tool result."""
        self.finalize_due_runs(linger_seconds=0)
        while self._pending_chains:
            self._finalize_chain(next(iter(self._pending_chains)), [])

    @property
    def has_open_traces(self) -> bool:
        return bool(self._open_traces)

    @property
    def _is_over_limit(self) -> bool:
        return self._record_count > MAX_BUFFERED_RECORDS

    def _is_due(self, last_activity_time: float, timeout_seconds: float) -> bool:
        return self._is_over_limit or last_activity_time <= self.now - timeout_seconds

    def _mark_trace_active(self, trace_id: int) -> _ActiveTrace:
        if active := self._open_traces.get(trace_id):
            self._open_traces.move_to_end(trace_id)
        else:
            active = self._lingering_traces.pop(trace_id, None) or _ActiveTrace(Trace(f"{trace_id:032x}"))
            self._open_traces[trace_id] = active
        active.last_activity_time, active.has_unindexed_open_spans = self.now, True
        return active

    def _count_record(self, active: _ActiveTrace) -> None:
        active.record_count += 1
        self._record_count += 1

    def _digest_observations(self, active: _ActiveTrace, observations: list[Observation]) -> list[DigestedObservation]:
        active.digester = active.digester or TraceDigester(self._digester)
        digested = active.digester.digest_observations(observations)
        self._orphan_index.add_observations(active.trace, digested)
        return digested

    def _ingest_span(self, active: _ActiveTrace, sdk_span: ReadableSpan | None) -> None:
        if sdk_span is None:
            self._record_drop(active, "A span was dropped because the processor's queue was full")
            return
        release_gil_if_due()
        try:
            span = convert_sdk_span(sdk_span)
            observations = observe_span(span, keep_attributes=self._keep_attributes)
            digested = self._digest_observations(active, observations) if observations else []
            active.trace.add_span(span.metadata, digested, span.dropped_attributes)
        except Exception as error:
            self._record_drop(active, "A span could not be read", error)

    def _record_drop(self, active: _ActiveTrace, cause: str, error: Exception | None = None) -> None:
        active.trace.lost_count += 1
        self._drop_counter.record_drop(f"{cause}; the card of its run counts it in `dropped`", error, span_count=1)

    def _finalize_trace(self, trace_id: int, active: _ActiveTrace, issues: list[CompletenessIssue]) -> None:
        release_gil_if_due()
        for span in active.open_spans.values():
            self._ingest_span(active, span)
        trace = active.trace
        trace.merge_turn_details()
        if not trace.has_agent_steps:
            self._record_count -= active.record_count
            self._late_scores.add_evaluations(trace.evaluations)
            for orphan in self._release_orphans([trace]):
                self._export_run([orphan], [CompletenessIssue.MISSING_START])
            return
        if active.has_unseen_start or (trace_id in self._finalized_trace_ids and not active.has_root):
            issues = [CompletenessIssue.MISSING_START, *issues]
        self._finalized_trace_ids[trace_id] = None
        if len(self._finalized_trace_ids) > _MAX_FINALIZED_TRACE_IDS:
            self._finalized_trace_ids.popitem(last=False)
        chain = self._chain_index.add_finished_trace(trace)
        if len(chain.traces) == 1 and not issues and self._hold_if_orphan(active):
            return
        _, record_count = self._pending_chains.pop(chain, (0, 0))
        self._pending_chains[chain] = self.now, record_count + active.record_count
        if issues or not chain.is_awaiting_result:
            self._finalize_chain(chain, issues)

    def _hold_if_orphan(self, active: _ActiveTrace) -> bool:
        if not active.trace.has_only_tool_executions:
            return False
        keys = get_correlation_keys(active.trace)
        if keys.conversation_keys:
            self._index_open_spans()
        return self._orphan_index.hold_orphan(active, active.trace, keys)

    def _index_open_spans(self) -> None:
        """Index spans that have not ended: an agent span ends last, and may be the only one with a conversation id."""
        for active in reversed(self._open_traces.values()):
            if not active.has_unindexed_open_spans:
                return
            active.has_unindexed_open_spans = False
            for span in filter(None, active.open_spans.values()):
                with suppress(Exception):  # The span is read again when it ends, and a failure is counted then.
                    digested = TraceDigester(self._digester).digest_observations(observe_span(convert_sdk_span(span)))
                    self._orphan_index.add_observations(active.trace, digested)

    def _release_orphans(self, traces: list[DigestedTrace]) -> list[DigestedTrace]:
        orphans = self._orphan_index.remove_traces(traces)
        self._record_count -= sum(orphan.record_count for orphan in orphans)
        return [orphan.trace for orphan in orphans]

    def _finalize_chain(self, chain: _DigestedChain, issues: list[CompletenessIssue]) -> None:
        self._record_count -= self._pending_chains.pop(chain)[1]
        self._chain_index.remove_chain(chain)
        orphans = self._release_orphans(chain.traces)
        for traces in group_traces([*chain.traces, *orphans], {}) if orphans else [chain.traces]:
            self._export_run(traces, issues)

    def _export_run(self, traces: list[DigestedTrace], tracker_issues: list[CompletenessIssue]) -> None:
        try:
            issues = tracker_issues + find_completeness_issues(traces, tolerated=MISSING_ANCESTOR_ISSUES)
            card = build_card(traces, self._digester, describe_issues(issues))
            release_gil_if_due()
            self._late_scores.export_run(card, traces)
        except Exception as error:
            self._drop_counter.record_drop("The card of a run could not be built", error, card_count=1)


def _get_oldest_entry[Key, Entry](entries: OrderedDict[Key, Entry]) -> Entry:
    return next(iter(entries.values()))
