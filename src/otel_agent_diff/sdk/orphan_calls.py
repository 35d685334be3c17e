"""Find the run in this process that a tool span without its trace context may belong to."""

from collections import defaultdict
from collections.abc import Iterable

from otel_agent_diff.ingest.correlation import CorrelationKeys, get_correlation_keys
from otel_agent_diff.ingest.trace import DigestedTrace, Trace
from otel_agent_diff.observations import AgentInvocation, DigestedObservation, LoggedTurn, ModelTurn


class OrphanCallIndex[Orphan]:
    """Holds each orphan call, a trace with only tool executions, until the run that it may belong to is finalized.

    `group_traces` then decides whether it is part of that run.
    Correlation keys are computed only when an orphan call occurs, and once for each observation.
    """

    def __init__(self) -> None:
        self._unindexed: dict[DigestedTrace, list[DigestedObservation]] = defaultdict(list)
        self._traces_by_key: dict[str, set[DigestedTrace]] = {}
        self._keys_by_trace: dict[DigestedTrace, set[str]] = {}
        self._start_times: dict[DigestedTrace, int] = {}
        self._orphans_by_owner: dict[DigestedTrace, list[Orphan]] = defaultdict(list)

    def add_observations(self, trace: DigestedTrace, observations: list[DigestedObservation]) -> None:
        """Register `observations` as a source of correlation keys for `trace`."""
        self._unindexed[trace] += observations

    def hold_orphan(self, orphan: Orphan, orphan_trace: DigestedTrace, keys: CorrelationKeys) -> bool:
        """Hold `orphan` for the latest earlier trace that its `keys` continue. Return False if there is none."""
        self._update_index()
        if orphan_trace in self._keys_by_trace:  # It could become its own owner, and never be released.
            return False
        for key in keys.continued_keys:
            owners = [
                owner for owner in self._traces_by_key.get(key, ()) if self._start_times[owner] <= keys.start_time
            ]
            if owners:
                owner = max(owners, key=lambda trace: (self._start_times[trace], trace.trace_id))
                self._orphans_by_owner[owner].append(orphan)
                return True
        return False

    def remove_traces(self, traces: Iterable[DigestedTrace]) -> list[Orphan]:
        """Remove `traces` from the index, and return the orphan calls that were held for them."""
        orphans: list[Orphan] = []
        for trace in traces:
            orphans += self._orphans_by_owner.pop(trace, ())
            self._unindexed.pop(trace, None)
            self._start_times.pop(trace, None)
            for key in self._keys_by_trace.pop(trace, ()):
                self._traces_by_key[key].remove(trace)
                if not self._traces_by_key[key]:
                    del self._traces_by_key[key]
        return orphans

    def _update_index(self) -> None:
        while self._unindexed:
            trace, observations = self._unindexed.popitem()
            for observation in observations:
                # A logged turn is not yet merged into its span, and may be the only record of a call id.
                step = observation.turn if isinstance(observation, LoggedTurn) else observation
                if isinstance(step, ModelTurn | AgentInvocation):
                    keys = get_correlation_keys(Trace(trace.trace_id, steps={step.metadata.span_id: step}))
                    self._start_times[trace] = min(keys.start_time, self._start_times.get(trace, keys.start_time))
                    for key in keys.opened_keys:
                        self._keys_by_trace.setdefault(trace, set()).add(key)
                        self._traces_by_key.setdefault(key, set()).add(trace)
