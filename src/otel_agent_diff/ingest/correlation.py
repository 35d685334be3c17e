"""Group the traces that belong to one run.

Two traces are correlated if a tool call requested in one is executed or answered in the other. An orphan call, which
is a tool span that lost its trace context, also joins the latest earlier trace of its conversation.
`get_correlation_keys` defines these keys for every entry point, and `group_traces` makes the decision.
"""

from __future__ import annotations

from collections.abc import Mapping
from operator import attrgetter
from typing import Any

import msgspec

from otel_agent_diff.ingest.trace import Trace
from otel_agent_diff.observations import AgentInvocation, ModelTurn, ToolExecution

_CONVERSATION_KEY_PREFIX = "conversation "  # Stored in state format 1, so it must not change.


class CorrelationKeys(msgspec.Struct, kw_only=True):
    """The call ids and conversations by which one trace may join others."""

    start_time: int
    is_orphan_call: bool  # All steps of the trace are tool executions.
    conversation_keys: list[str]
    # Calls that the trace requests and does not complete.
    unanswered_ids: set[str] = set()
    unexecuted_ids: set[str] = set()
    # Calls that the trace completes and did not request.
    answered_ids: list[str] = []
    executed_ids: list[str] = []

    @property
    def opened_keys(self) -> set[str]:
        """The keys by which a later trace may join this one."""
        return {*self.unanswered_ids, *self.unexecuted_ids, *(() if self.is_orphan_call else self.conversation_keys)}

    @property
    def continued_keys(self) -> list[str]:
        """The keys by which this trace may join an earlier one, in order of precedence."""
        return [*self.answered_ids, *self.executed_ids, *(self.conversation_keys if self.is_orphan_call else ())]

    @property
    def has_dependencies(self) -> bool:
        """Whether the trace shows that its run has other traces."""
        return bool(self.is_orphan_call or self.unanswered_ids or self.unexecuted_ids or self.continued_keys)


def get_correlation_keys(trace: Trace[Any, Any]) -> CorrelationKeys:
    """Return the correlation keys of `trace`, which must have at least one span or step."""
    steps = sorted(trace.steps.values(), key=attrgetter("metadata.start_time"))
    conversation_ids = {(step.summary if isinstance(step, AgentInvocation) else step).conversation_id for step in steps}
    keys = CorrelationKeys(
        start_time=min(span.start_time for span in trace.spans.values() or [steps[0].metadata]),
        is_orphan_call=trace.has_only_tool_executions,
        conversation_keys=sorted(_CONVERSATION_KEY_PREFIX + value for value in conversation_ids if value),
    )
    local_ids: set[str] = set()
    for step in steps:
        if isinstance(step, ModelTurn):
            for result in step.input.tool_results if step.input else ():
                if result.call_id:
                    keys.unanswered_ids.discard(result.call_id)
                    if result.call_id not in local_ids:
                        keys.answered_ids.append(result.call_id)
            if step.output:
                requested_ids = {request.call_id for request in step.output.tool_requests if request.call_id}
                requested_ids -= {result.call_id for result in step.output.tool_results}
                local_ids |= requested_ids
                keys.unanswered_ids |= requested_ids
                keys.unexecuted_ids |= requested_ids
        elif isinstance(step, ToolExecution) and step.call_id:
            keys.unexecuted_ids.discard(step.call_id)
            if step.call_id not in local_ids:
                keys.executed_ids.append(step.call_id)
            local_ids.add(step.call_id)
    if not keys.answered_ids and any(isinstance(step, ModelTurn) for step in steps):
        # The trace starts a conversation, so an id shared with another trace comes from a counter that restarted.
        keys.executed_ids = []
    # A spawned session is linked like a call that another trace executes.
    keys.unexecuted_ids |= trace.spawn_span_ids.keys() - trace.session_span_ids.keys()
    keys.executed_ids += sorted(trace.session_span_ids.keys() - trace.spawn_span_ids.keys())
    return keys


class TraceChain[Value, Text](msgspec.Struct, eq=False):
    """Traces that are linked by call ids, in order of start time, and the calls that they leave pending."""

    traces: list[Trace[Value, Text]] = []
    unanswered_ids: set[str] = set()
    unexecuted_ids: set[str] = set()

    @property
    def is_awaiting_result(self) -> bool:
        """Whether a later trace may continue the chain by passing a tool result to the model."""
        return bool(self.unanswered_ids) and not self.traces[-1].has_run_boundary


class TraceChainIndex[Value, Text](msgspec.Struct, eq=False):
    """Links traces into chains. Add them in order of start time: a repeated call id refers to its latest request."""

    _chains_by_unanswered_id: dict[str, TraceChain[Value, Text]] = {}
    _chains_by_unexecuted_id: dict[str, TraceChain[Value, Text]] = {}

    def add_trace(self, trace: Trace[Value, Text], keys: CorrelationKeys) -> TraceChain[Value, Text]:
        """Append `trace` to the chain that its `keys` continue, or to a new one, and return that chain."""
        unanswered, unexecuted = self._chains_by_unanswered_id, self._chains_by_unexecuted_id
        matches = [unanswered.pop(call_id) for call_id in keys.answered_ids if call_id in unanswered]
        matches += [unexecuted.pop(call_id) for call_id in keys.executed_ids if call_id in unexecuted]
        chain = matches[0] if matches else TraceChain()
        chain.traces.append(trace)
        chain.unanswered_ids.difference_update(keys.answered_ids)
        chain.unanswered_ids |= keys.unanswered_ids
        chain.unexecuted_ids |= keys.unexecuted_ids
        unanswered.update(dict.fromkeys(keys.unanswered_ids, chain))
        unexecuted.update(dict.fromkeys(keys.unexecuted_ids, chain))
        return chain

    def add_finished_trace(self, trace: Trace[Value, Text]) -> TraceChain[Value, Text]:
        """Add `trace` like `add_trace`, but skip indexing if it has a run boundary and no call is pending."""
        if self._chains_by_unanswered_id or self._chains_by_unexecuted_id or not trace.has_run_boundary:
            return self.add_trace(trace, get_correlation_keys(trace))
        return TraceChain([trace])

    def remove_chain(self, chain: TraceChain[Value, Text]) -> None:
        """Remove the pending call ids of `chain`, so that no later trace continues it."""
        for chains_by_id, call_ids in (
            (self._chains_by_unanswered_id, chain.unanswered_ids),
            (self._chains_by_unexecuted_id, chain.unexecuted_ids),
        ):
            for call_id in call_ids:
                if chains_by_id.get(call_id) is chain:
                    del chains_by_id[call_id]


def group_traces[Value, Text](
    traces: list[Trace[Value, Text]], labels: Mapping[str, str]
) -> list[list[Trace[Value, Text]]]:
    """Return the traces of each run, with runs and traces in order of start time.

    `labels` maps trace ids to a grouping value; traces with the same value are also one run.
    """
    if len(traces) == 1:
        return [traces]
    keys_by_trace = {trace: get_correlation_keys(trace) for trace in traces}
    ordered_traces = sorted(traces, key=lambda trace: (keys_by_trace[trace].start_time, trace.trace_id))
    chain_index = TraceChainIndex[Value, Text]()
    groups = _DisjointSets()
    latest_by_conversation: dict[str, Trace[Value, Text]] = {}
    for trace in ordered_traces:
        keys = keys_by_trace[trace]
        chain = chain_index.add_trace(trace, keys)
        groups.merge_sets(chain, trace)
        if trace.trace_id in labels:
            groups.merge_sets(labels[trace.trace_id], trace)
        if not keys.is_orphan_call:
            latest_by_conversation.update(dict.fromkeys(keys.conversation_keys, trace))
        elif len(chain.traces) == 1 and trace.trace_id not in labels:
            owners = (latest_by_conversation[key] for key in keys.conversation_keys if key in latest_by_conversation)
            groups.merge_sets(next(owners, trace), trace)
    runs: dict[object, list[Trace[Value, Text]]] = {}
    for trace in ordered_traces:
        runs.setdefault(groups.find_root(trace), []).append(trace)
    return list(runs.values())


class _DisjointSets(dict[object, object]):
    """A union-find structure that maps each member to its parent."""

    def merge_sets(self, first: object, second: object) -> None:
        self[self.find_root(second)] = self.find_root(first)

    def find_root(self, member: object) -> object:
        while (parent := self.get(member, member)) != member:
            self[member] = self.get(parent, parent)
            member = parent
        return member
