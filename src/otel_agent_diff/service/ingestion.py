"""Store a digested request, or the ids in a rejected one, in one transaction."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import islice

from otel_agent_diff.observations import Evaluation
from otel_agent_diff.service.config import CardStore, TimingConfig
from otel_agent_diff.service.metrics import ServiceCounters
from otel_agent_diff.service.request_digesting import DigestedRequest, TraceUpdate
from otel_agent_diff.service.state import format_v1
from otel_agent_diff.service.state.model import TraceState, get_response_key
from otel_agent_diff.service.state.store import MAX_RECORDS_PER_TRACE, StateStore

_MAX_EVALUATIONS_PER_RESPONSE = 200  # Bounds the work if many runs repeat one response id, as with a mock model.
_MAX_IDS_PER_REJECTED_REQUEST = 100_000
# Every OTLP encoder writes the span id directly after the trace id.
_JSON_IDS_PATTERN = re.compile(rb'"traceId":\s*"([0-9a-fA-F]{32})",\s*"spanId":\s*"([0-9a-fA-F]{16})"')
# The tag that follows the ids distinguishes a span from a span link.
_PROTOBUF_SPAN_IDS_PATTERN = re.compile(rb"(?s)\x0a\x10(.{16})\x12\x08(.{8})(?:\x1a|\x22\x08|\x2a)")
_PROTOBUF_LOG_IDS_PATTERN = re.compile(rb"(?s)\x4a\x10(.{16})\x52\x08(.{8})")


class RequestIngestor:
    """Appends entries to `store`, and schedules their traces for finalization."""

    def __init__(
        self, store: StateStore, timing: TimingConfig, counters: ServiceCounters, card_store: CardStore
    ) -> None:
        self._store = store
        self._timing = timing
        self._counters = counters
        self._card_store = card_store

    def store_request(self, request: DigestedRequest, now: float) -> int:
        """Store `request` durably, except the records past the retention period, and return the count of those."""
        counters = ServiceCounters(
            {"records.accepted": request.evaluation_log_count, "records.ignored": request.ignored_count}
        )
        external_evaluations = list(request.external_evaluations)
        entries = {}
        with self._store.transaction():
            states = self._get_or_create_states(request.updates_by_trace_id)
            for trace_id, update in request.updates_by_trace_id.items():
                if state := states.get(trace_id):
                    entries[trace_id] = _apply_update(state, update, counters)
                    if not state.has_steps:
                        external_evaluations += update.evaluations
                    self._restart_timer(state, now)
                else:
                    counters["records.late"] += len(update.entries)
            self._save_entries(list(states.values()), entries)
            for evaluation in external_evaluations:
                self._store_external_evaluation(evaluation, now)
        self._counters.update(+counters)
        return counters["records.late"]

    def record_rejected_request(self, body: bytes, is_log_request: bool, now: float) -> list[str]:
        """Store the ids found in `body`, so that cards count those records as dropped unless they are sent again.

        Return the ids of their traces.
        """
        entries: dict[str, list[bytes]] = defaultdict(list)
        for trace_id, span_id in islice(_find_record_ids(body, is_log_request), _MAX_IDS_PER_REJECTED_REQUEST):
            entries[trace_id].append(format_v1.encode_rejected_entry(span_id, is_log_request))
        with self._store.transaction():
            states = list(self._get_or_create_states(entries).values())
            for state in states:
                if state.due_at is None:  # Otherwise a request that always fails would postpone the run for ever.
                    self._restart_timer(state, now)
            self._save_entries(states, entries)
        return list(entries)

    def _get_or_create_states(self, trace_ids: Collection[str]) -> dict[str, TraceState]:
        """Omit a trace that was pruned after its card was written: new records would replace the whole run."""
        states = {state.trace_id: state for state in self._store.list_trace_states(trace_ids)}
        if new_ids := [trace_id for trace_id in trace_ids if trace_id not in states]:
            expired_ids = self._store.find_expired_ids(new_ids)
            for trace_id in new_ids:
                if trace_id not in expired_ids and not self._card_store.has_card(trace_id):
                    states[trace_id] = TraceState(trace_id)
        return states

    def _restart_timer(self, state: TraceState, now: float) -> None:
        delay_seconds = self._timing.quiet_seconds if state.has_root else self._timing.timeout_seconds
        state.due_at = now + delay_seconds if state.has_steps else None
        state.last_received_at, state.is_indexed = now, False

    def _save_entries(self, states: list[TraceState], entries: dict[str, list[bytes]]) -> None:
        self._store.append_entries({state.trace_id: entries[state.trace_id] for state in states})
        self._store.save_trace_states(states)

    def _store_external_evaluation(self, evaluation: Evaluation, now: float) -> None:
        """Store `evaluation` under its response id, and reschedule the runs that have that response."""
        if not evaluation.response_id:
            return
        key = get_response_key(evaluation.response_id)
        state = self._store.get_trace_state(key) or TraceState(key)
        if state.record_count >= _MAX_EVALUATIONS_PER_RESPONSE:
            return
        state.last_received_at, state.record_count = now, state.record_count + 1
        self._save_entries([state], {key: [format_v1.encode_log_entry("", [evaluation])]})
        run_states = self._store.find_response_traces(key)
        for run_state in run_states:
            self._restart_timer(run_state, now)
        self._store.save_trace_states(run_states)


def _apply_update(state: TraceState, update: TraceUpdate, counters: ServiceCounters) -> list[bytes]:
    """Add `update` to `state` and `counters`, and return those of its entries that are within the record limit."""
    capacity = MAX_RECORDS_PER_TRACE - state.record_count
    # A root span is accepted past the limit, so that the run does not wait for the timeout.
    excess_root_indexes = [index for index in update.root_indexes if 0 <= index - capacity < MAX_RECORDS_PER_TRACE - 1]
    entries = update.entries[: max(capacity, 0)] + [update.entries[index] for index in excess_root_indexes]
    accepted_count = len(entries) - sum(
        index < capacity or index in excess_root_indexes for index in update.lost_indexes
    )
    counters["records.accepted"] += accepted_count
    counters["records.lost"] += len(update.entries) - accepted_count
    if 0 <= capacity < len(update.entries):
        entries.append(format_v1.encode_lost_entry(None))
    state.record_count += len(update.entries)
    state.has_root = state.has_root or bool(update.root_indexes)
    state.has_steps = state.has_steps or update.has_steps
    if update.worktree_roots:
        state.worktree_roots = "\0".join(dict.fromkeys([*state.list_worktree_roots(), *update.worktree_roots]))
    return entries


def _find_record_ids(body: bytes, is_log_request: bool) -> Iterator[tuple[str, str]]:
    """Yield each trace id and span id that occurs in `body`, which may be malformed or truncated."""
    for match in _JSON_IDS_PATTERN.finditer(body):
        yield match[1].decode().lower(), match[2].decode().lower()
    for match in (_PROTOBUF_LOG_IDS_PATTERN if is_log_request else _PROTOBUF_SPAN_IDS_PATTERN).finditer(body):
        yield match[1].hex(), match[2].hex()
