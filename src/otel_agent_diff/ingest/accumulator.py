"""Accumulate spans and log records, in any order, into traces and runs."""

from collections import Counter, defaultdict

from otel_agent_diff.dialects.evaluations import is_evaluation_log
from otel_agent_diff.dialects.observe import CASE_NAME_ATTRIBUTE, ensure_trace_id, observe_log, observe_span
from otel_agent_diff.ingest.correlation import group_traces
from otel_agent_diff.ingest.duplicate_traces import remove_duplicate_traces
from otel_agent_diff.ingest.trace import Trace, is_agent_span
from otel_agent_diff.messages.fields import coerce_string
from otel_agent_diff.observations import Evaluation
from otel_agent_diff.telemetry import LogRecord, Record, Span


class TraceAccumulator:
    """Holds the raw observations of a finite input, such as files or the spans of one test."""

    def __init__(
        self, group_by: str | None = None, case_attribute: str | None = None, keep_attributes: tuple[str, ...] = ()
    ) -> None:
        """Group traces that share a value of the span attribute `group_by`, and name cases by `case_attribute`."""
        self._group_by = group_by
        self._keep_attributes = keep_attributes
        self._case_attribute = case_attribute or CASE_NAME_ATTRIBUTE
        # By trace id, the start time and `group_by` value of the earliest span that has the attribute.
        self._labels: dict[str, tuple[int, str]] = {}
        self.traces: dict[str, Trace] = {}
        self.truncations: list[str] = []
        self.non_agent_span_counts: Counter[str] = Counter()  # By instrumentation scope.

    def add_record(self, record: Record) -> None:
        if isinstance(record, Span):
            trace = self._get_or_create_trace(record.metadata.trace_id)
            observations = observe_span(record, self._case_attribute, self._keep_attributes)
            if self._group_by and (label := coerce_string(record.attributes.get(self._group_by))):
                timed_label = record.metadata.start_time, label
                self._labels[trace.trace_id] = min(timed_label, self._labels.get(trace.trace_id, timed_label))
            trace.add_span(record.metadata, observations, record.dropped_attributes)
            if not is_agent_span(observations):
                self.non_agent_span_counts[record.scope] += 1
        elif not isinstance(record, LogRecord):
            self.truncations.append(record.description)
        elif ensure_trace_id(record) or is_evaluation_log(record):
            self._get_or_create_trace(record.metadata.trace_id).add_observations(observe_log(record))

    def group_runs(self) -> list[list[Trace]]:
        """Return the traces of each run. Call this after the last record is added."""
        for trace in self.traces.values():
            trace.merge_turn_details()
            if trace.session_events:
                from otel_agent_diff.ingest.sessions import merge_session_events  # Only coding agents need it.

                merge_session_events(trace, lambda session_id: self.traces.get(session_id, Trace("")).session_events)
        self._join_external_evaluations()
        labels = {trace_id: label for trace_id, (_, label) in self._labels.items()}
        # A trace without steps, such as one that only watches files, can be part of a labeled run.
        traces = [trace for trace in self.traces.values() if trace.has_agent_steps or trace.trace_id in labels]
        traces = remove_duplicate_traces(traces)
        return [run for run in group_traces(traces, labels) if any(trace.has_agent_steps for trace in run)]

    def _join_external_evaluations(self) -> None:
        """Add each evaluation that was recorded outside a run to the traces that have its response id."""
        evaluations_by_id: dict[str | None, list[Evaluation]] = defaultdict(list)
        for trace in self.traces.values():
            for evaluation in trace.evaluations if trace.evaluations and not trace.has_agent_steps else ():
                evaluations_by_id[evaluation.response_id].append(evaluation)
        for trace in self.traces.values() if evaluations_by_id else ():
            for response_id in trace.list_response_ids():
                trace.evaluations.update(evaluations_by_id.get(response_id, ()))

    def _get_or_create_trace(self, trace_id: str) -> Trace:
        return self.traces.get(trace_id) or self.traces.setdefault(trace_id, Trace(trace_id))
