"""Assign the steps of a trace to agents and sub-agents, following the span tree.

No function recurses, so the depth of the tree is not limited. A cycle of parents is entered at its earliest span.
"""

from collections import defaultdict
from collections.abc import Iterator
from operator import attrgetter

from otel_agent_diff.ingest.trace import DigestedTrace
from otel_agent_diff.observations import (
    AgentInvocation,
    DigestedAgent,
    DigestedExecution,
    DigestedStep,
    DigestedTurn,
    ModelTurn,
    ToolExecution,
)
from otel_agent_diff.runs.deduplication import merge_nested_step
from otel_agent_diff.runs.model import AgentNode, CallNode, TurnNode
from otel_agent_diff.telemetry import CLOCK_TOLERANCE_NS, SpanMetadata

# The step that directly encloses a span, with that step's innermost span.
type _EnclosingStep = tuple[TurnNode | CallNode, SpanMetadata] | None
type _PendingSpan = tuple[SpanMetadata, AgentNode, _EnclosingStep]


class AgentHierarchy:
    """Build the tree of agents of one run, trace by trace."""

    def __init__(self) -> None:
        self.root = AgentNode()
        self.agents = [self.root]
        self.orphan_count = 0
        self.outermost_invocations: list[DigestedAgent] = []
        self._steps: dict[str, DigestedStep] = {}
        self._unvisited_children: dict[str, list[SpanMetadata]] = {}
        self._pending_invocations: dict[AgentNode, list[DigestedAgent]] = defaultdict(list)
        # Spans that already enclose a duplicate of their call. A second one inside is a retry.
        self._merged_span_ids: set[str] = set()

    def add_trace(self, trace: DigestedTrace) -> None:
        spans = sorted(trace.spans.values(), key=attrgetter("start_time", "end_time"))
        self._steps = trace.steps
        self._unvisited_children = defaultdict(list)
        for span in spans:
            self._unvisited_children[span.parent_id].append(span)
        self._add_subtrees([span for span in spans if span.parent_id not in trace.spans])
        for span in spans:
            if span.parent_id in self._unvisited_children:  # No local root reaches it, so its ancestors form a cycle.
                self._add_subtrees(self._unvisited_children[span.parent_id])

    def _add_subtrees(self, local_roots: list[SpanMetadata]) -> None:
        """Descend from `local_roots` one level of agents at a time, since an agent's role depends on its siblings."""
        for span in local_roots:
            self._unvisited_children.pop(span.parent_id, None)
        for span in local_roots:
            step_count = self._add_steps([(span, self.root, None)], is_outermost=True)
            is_agent = type(self._steps.get(span.span_id)) is AgentInvocation
            if span.parent_id and not span.has_remote_parent and not is_agent:
                self.orphan_count += step_count
        while self._pending_invocations:
            level, self._pending_invocations = self._pending_invocations, defaultdict(list)
            for parent, siblings in level.items():
                for invocation, agent in self._assign_invocations(parent, siblings):
                    agent.summaries.append(invocation.summary)
                    children = self._unvisited_children.pop(invocation.metadata.span_id, [])
                    self._add_steps([(child, agent, None) for child in reversed(children)], is_outermost=False)

    def _add_steps(self, stack: list[_PendingSpan], is_outermost: bool) -> int:
        """Add the spans on `stack` and their descendants, down to the next agent spans. Return the step count."""
        step_count = 0
        steps, unvisited_children = self._steps, self._unvisited_children
        while stack:
            span, agent, enclosing = stack.pop()
            step = steps.get(span.span_id)
            if step is None:
                pass
            elif type(step) is ToolExecution and step.kind == "guardrail":
                # It may wrap the step that it checks, which does not make that step a sub-agent's.
                _add_node(step, agent)
            elif (
                enclosing and enclosing[1].span_id not in self._merged_span_ids and merge_nested_step(step, *enclosing)
            ):
                self._merged_span_ids.add(enclosing[1].span_id)
                enclosing = enclosing[0], span
            else:
                if enclosing and type(enclosing[0]) is CallNode and not _has_stale_parent(step, enclosing[1]):
                    agent = self._ensure_sub_agent(enclosing[0])
                if isinstance(step, AgentInvocation):
                    if is_outermost and agent is self.root:
                        self.outermost_invocations.append(step)
                    if not step.is_workflow:
                        self._pending_invocations[agent].append(step)
                        continue
                    agent.summaries.append(step.summary)
                    enclosing = None
                else:
                    step_count += 1
                    enclosing = _add_node(step, agent), span
            if children := unvisited_children.pop(span.span_id, None):
                stack += [(child, agent, enclosing) for child in reversed(children)]
        return step_count

    def _ensure_sub_agent(self, call: CallNode) -> AgentNode:
        if call.sub_agent is None:
            call.sub_agent = AgentNode()
            self.agents.append(call.sub_agent)
        return call.sub_agent

    def _assign_invocations(
        self, parent: AgentNode, invocations: list[DigestedAgent]
    ) -> Iterator[tuple[DigestedAgent, AgentNode]]:
        """Yield each of the sibling `invocations` with its node.

        The first invocation is `parent` itself. One with another name, or concurrent with another, is a handoff step
        with a sub-agent.
        """
        invocations.sort(key=attrgetter("metadata.start_time", "metadata.end_time"))
        handoffs = _index_handoffs(parent.calls)
        latest_end_time = 0
        for invocation, next_invocation in zip(invocations, [*invocations[1:], None], strict=True):
            span, name = invocation.metadata, invocation.name
            is_concurrent = span.start_time + CLOCK_TOLERANCE_NS < latest_end_time or (
                next_invocation is not None and next_invocation.metadata.start_time + CLOCK_TOLERANCE_NS < span.end_time
            )
            latest_end_time = max(latest_end_time, span.end_time)
            handoff = handoffs.pop(name, None) if name else None
            if not handoff and not is_concurrent and (name is None or parent.name in (None, name)):
                parent.name = parent.name or name
                call_count = len(parent.calls)
                yield invocation, parent
                handoffs |= _index_handoffs(parent.calls[call_count:])
                continue
            if not handoff:
                handoff = CallNode(
                    "handoff",
                    name or "agent",
                    span.start_time,
                    span.end_time,
                    reported_at=span.end_time,
                    error_info=invocation.summary.error_info,
                    is_implicit_handoff=True,
                )
                parent.calls.append(handoff)
            sub_agent = self._ensure_sub_agent(handoff)
            sub_agent.name = name
            yield invocation, sub_agent
            handoffs |= _index_handoffs(sub_agent.calls)


def _index_handoffs(calls: list[CallNode]) -> dict[str, CallNode]:
    """Return the handoffs among `calls` by the name of their target agent."""
    return {call.execution.target_agent: call for call in calls if call.execution and call.execution.target_agent}


def _add_node(step: DigestedTurn | DigestedExecution, agent: AgentNode) -> TurnNode | CallNode:
    if isinstance(step, ModelTurn):
        agent.turns.append(turn := TurnNode(step, agent))
        return turn
    span = step.metadata
    call = CallNode(step.kind, step.name, span.start_time, span.end_time, step, error_info=step.error_info)
    call.is_inferred = step.is_inferred or step.kind == "guardrail"
    agent.calls.append(call)
    return call


def _has_stale_parent(step: DigestedStep, parent_span: SpanMetadata) -> bool:
    """Return whether a call or turn starts after `parent_span` ended, and so only inherited its context."""
    return not isinstance(step, AgentInvocation) and 0 < parent_span.end_time < step.metadata.start_time
