"""Write the cards of stored runs that are due. A card is always built from all stored records of its run."""

import logging
import sqlite3
import time
from collections.abc import Callable, Mapping

from msgspec.structs import replace

from otel_agent_diff.card.builder import build_card, format_timestamp
from otel_agent_diff.card.model import RunCard, build_empty_card
from otel_agent_diff.card.serialization import encode_card, seal_card
from otel_agent_diff.ingest.completeness import CompletenessIssue, describe_issues, find_completeness_issues
from otel_agent_diff.ingest.correlation import group_traces
from otel_agent_diff.ingest.sessions import merge_session_events
from otel_agent_diff.ingest.trace import DigestedTrace
from otel_agent_diff.service.config import CardStore, TimingConfig
from otel_agent_diff.service.metrics import ServiceCounters
from otel_agent_diff.service.state.format_v1 import has_format_1_entries, restore_trace
from otel_agent_diff.service.state.model import TraceLinks, TraceState
from otel_agent_diff.service.state.store import StateStore
from otel_agent_diff.values.digests import Digester

# These do not suggest that the run is still in progress, so its card is written without waiting for the timeout.
_ISSUES_OF_ENDED_RUNS = frozenset({CompletenessIssue.MISSING_PARENT, CompletenessIssue.UNENDED_SPAN})

_logger = logging.getLogger("otel_agent_diff")


class CorrelationIndex:
    """Finds the stored traces that share correlation keys. An instance is valid until the next request is stored."""

    def __init__(self, store: StateStore) -> None:
        self._store = store
        self._is_fully_indexed = False
        self.format_1_trace_ids: set[str] = set()  # The loaded traces that lack the fields of card format 2.

    def find_related_traces(self, initial_state: TraceState) -> tuple[list[DigestedTrace], dict[str, TraceState]]:
        """Return the traces that may share a run with `initial_state`, and their states by trace id.

        The list is empty if that trace has no agent steps. `group_traces` decides which of them are one run.
        """
        traces, states, unvisited = [], {initial_state.trace_id: initial_state}, [initial_state]
        while unvisited:
            trace = self.load_trace(state := unvisited.pop())
            if not trace.has_agent_steps:
                continue
            traces.append(trace)
            links = self._index_trace(trace, state)
            if links.has_dependencies and not self._is_fully_indexed:
                self._store.save_trace_states(list(states.values()))  # Otherwise they would be loaded again.
                self._index_all_traces()
            for trace_id in self._store.find_linked_trace_ids(state.trace_id, links):
                if trace_id not in states and (linked_state := self._store.get_trace_state(trace_id)):
                    states[trace_id] = linked_state
                    unvisited.append(linked_state)
        return traces, states

    def load_trace(self, state: TraceState) -> DigestedTrace:
        requests = self._store.read_entries(state.trace_id)
        if has_format_1_entries(requests):
            self.format_1_trace_ids.add(state.trace_id)
        trace = restore_trace(state.trace_id, requests)
        merge_session_events(trace, lambda key: restore_trace(key, self._store.read_entries(key)).session_events)
        return trace

    def add_external_evaluations(self, trace: DigestedTrace) -> None:
        """Add to the indexed `trace` the evaluations of its responses that were recorded outside any run."""
        for key in self._store.list_evaluated_responses(trace.trace_id):
            for evaluation in restore_trace(key, self._store.read_entries(key)).evaluations:
                # The steps of the evaluation's own trace may have arrived after it.
                if not ((state := self._store.get_trace_state(evaluation.trace_id)) and state.has_steps):
                    trace.evaluations.add(evaluation)

    def _index_trace(self, trace: DigestedTrace, state: TraceState) -> TraceLinks:
        links = TraceLinks.from_trace(trace)
        if not state.is_indexed:
            self._store.save_trace_links(state.trace_id, links)
            state.is_indexed = True
        return links

    def _index_all_traces(self) -> None:
        """Index traces that are not yet due as well, or the end of a run could be written as a separate run."""
        self._is_fully_indexed = True
        for state in self._store.list_unindexed_traces():
            if (trace := self.load_trace(state)).has_agent_steps:
                self._index_trace(trace, state)
                self._store.save_trace_states([state])


class RunFinalizer:
    """Writes cards to `card_store`, and queues them in `store` for the forwarder if `forward_cards` is set.

    `retry_deadlines` maps the id of a trace to the time until which its sender may retry a rejected request.
    `on_card` is called with each new or changed card, and `on_run` only with the first card of each run.
    """

    def __init__(
        self,
        store: StateStore,
        digester: Digester,
        timing: TimingConfig,
        counters: ServiceCounters,
        card_store: CardStore,
        forward_cards: bool,
        retry_deadlines: Mapping[str, float],
        on_card: Callable[[RunCard], None] | None = None,
        on_run: Callable[[RunCard], None] | None = None,
    ) -> None:
        self.write_error: str | None = None  # Why the last card could not be written.
        self._store = store
        self._digester = digester
        self._timing = timing
        self._counters = counters
        self._card_store = card_store
        self._forward_cards = forward_cards
        self._retry_deadlines = retry_deadlines
        self._on_card = on_card
        self._on_run = on_run
        self._first_cards: list[RunCard] = []  # Of the open transaction, which is repeated if it rolls back.

    def finalize_due_runs(self, now: float, time_limit_seconds: float) -> bool:
        """Finalize the runs that are due at `now`. Return True if `time_limit_seconds` elapsed first."""
        deadline = time.monotonic() + time_limit_seconds
        index = CorrelationIndex(self._store)
        is_timed_out = False
        self._first_cards.clear()
        with self._store.transaction():
            while not is_timed_out and (state := self._store.get_next_due_trace(now)):
                self._try_finalize_run(state, index, now)
                is_timed_out = time.monotonic() > deadline
        while self._on_run and self._first_cards:
            self._on_run(self._first_cards.pop())
        return is_timed_out

    def _try_finalize_run(self, state: TraceState, index: CorrelationIndex, now: float) -> None:
        try:
            self._finalize_run(state, index, now)
            return
        except sqlite3.Error:
            raise
        except OSError as error:
            write_error = f"cards cannot be written: {error.strerror}"
            if write_error != self.write_error:
                _logger.warning("Runs stay in the state and are retried, because %s", write_error)
            self.write_error, state.due_at = write_error, now + self._timing.quiet_seconds
        except Exception as error:
            _logger.error("The card of trace %r could not be built: %s", state.trace_id, type(error).__name__)
            state.due_at = None
        self._counters["cards.failed"] += 1
        self._store.save_trace_states([state])

    def _finalize_run(self, state: TraceState, index: CorrelationIndex, now: float) -> None:
        """Write the card of the run that contains the trace of `state`, or reschedule it if the run is not yet due."""
        traces, related_states = index.find_related_traces(state)
        if not traces:
            if state.has_steps and (lost_count := index.load_trace(state).lost_count):
                self._write_card(self._build_lost_run_card(state, lost_count), [state])
            state.due_at = None
            self._store.save_trace_states([state])
            return
        run = next(run for run in group_traces(traces, {}) if any(trace.trace_id == state.trace_id for trace in run))
        run_states = [related_states.pop(trace.trace_id) for trace in run]
        issues = find_completeness_issues(run)
        last_received_at = max(member.last_received_at for member in run_states)
        has_ended = _ISSUES_OF_ENDED_RUNS.issuperset(issues)
        due_at = last_received_at + (self._timing.quiet_seconds if has_ended else self._timing.timeout_seconds)
        retry_deadline = max(self._retry_deadlines.get(trace.trace_id, 0) for trace in run)
        due_at = max(due_at, min(retry_deadline, last_received_at + self._timing.timeout_seconds))
        if due_at <= now:
            # If call ids repeat, a late trace can take traces from another card, which must then be rebuilt.
            previous_run_ids = {member.run_id for member in run_states if member.run_id}
            stale_states = [related for related in related_states.values() if related.run_id in previous_run_ids]
            self._write_card(self._build_card(run, issues, index), run_states)
            for stale_state in stale_states:
                stale_state.due_at = now
            self._store.save_trace_states(stale_states)
        for member in run_states:
            member.last_received_at, member.due_at = last_received_at, due_at if due_at > now else None
        self._store.save_trace_states(run_states)

    def _build_card(
        self, run: list[DigestedTrace], issues: list[CompletenessIssue], index: CorrelationIndex
    ) -> RunCard:
        loss_time = self._store.get_unattributed_loss_time()
        may_have_lost_records = loss_time and any(span.start_time < loss_time * 1e9 for span in run[0].spans.values())
        for trace in run:
            index.add_external_evaluations(trace)
        card = build_card(run, self._digester, describe_issues(issues))
        if may_have_lost_records:
            card.dropped = max(card.dropped, 1)
        if any(trace.trace_id in index.format_1_trace_ids for trace in run):
            card.schema_version = 1
        return card

    def _build_lost_run_card(self, state: TraceState, lost_count: int) -> RunCard:
        """Build the card of a run of which no step remains, so that the run is reported instead of absent."""
        return replace(
            build_empty_card(),
            run_id=state.trace_id,
            started=format_timestamp(int(state.last_received_at * 1e9)),
            content="none",
            key_id=self._digester.hasher.key_id,
            outcome="unknown",
            dropped=lost_count,
        )

    def _write_card(self, unsealed_card: RunCard, states: list[TraceState]) -> None:
        card = seal_card(unsealed_card)
        self._card_store.write_card(card)
        self.write_error = None
        # The run id is that of the first trace, which may arrive last, so the other traces may have had cards. After
        # a crash, the state may not show that.
        for state in states[1:]:
            self._card_store.remove_card(state.trace_id)
            self._store.remove_queued_card(state.trace_id)
        if card.seal != states[0].seal:
            self._counters["cards.written"] += 1
            self._counters["cards.unfinished"] += bool(card.unfinished)
            if self._on_card:
                self._on_card(card)
            if self._forward_cards:
                self._store.enqueue_card(card.run_id, card.seal or "", encode_card(card))
        if self._on_run and not any(state.run_id for state in states):
            self._first_cards.append(card)
        for state in states:
            state.run_id, state.seal, state.written_at = card.run_id, card.seal, time.time()
