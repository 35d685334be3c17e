"""Build one `Run` from the digested traces that belong together."""

from operator import attrgetter

from otel_agent_diff.ingest.trace import DigestedTrace
from otel_agent_diff.ingest.truncated_texts import mark_truncated_texts
from otel_agent_diff.messages.history import FAILURE_FINISH_REASONS
from otel_agent_diff.observations import AgentInvocation, ErrorInfo, Usage
from otel_agent_diff.runs.conversations import split_conversations
from otel_agent_diff.runs.deduplication import merge_duplicate_turns
from otel_agent_diff.runs.hierarchy import AgentHierarchy
from otel_agent_diff.runs.model import AgentNode, Outcome, Run
from otel_agent_diff.runs.split_spans import merge_split_spans
from otel_agent_diff.runs.tool_calls import join_tool_calls

_get_start_time = attrgetter("metadata.start_time")
_get_end_time = attrgetter("metadata.end_time")


def build_run(traces: list[DigestedTrace]) -> Run:
    """Build the run of `traces`, whose observations are merged in place and cannot be used again."""
    if any(trace.spawn_span_ids for trace in traces):
        from otel_agent_diff.ingest.sessions import nest_spawned_sessions  # Only coding agents need it.

        nest_spawned_sessions(traces)
    hierarchy = AgentHierarchy()
    for trace in traces:
        mark_truncated_texts(trace)
        hierarchy.add_trace(trace)
    for agent in hierarchy.agents:
        merge_split_spans(agent)
        merge_duplicate_turns(agent)
    join_tool_calls(hierarchy.agents)
    agents = hierarchy.agents + [sub_agent for agent in hierarchy.agents for sub_agent in split_conversations(agent)]
    step_spans = [step.metadata for trace in traces for step in trace.steps.values()]
    cases = sorted((case for trace in traces for case in trace.cases.values()), key=_get_start_time)
    has_failed_case = any(case.failed for case in cases)
    outcome, error_type = ("failed", None) if has_failed_case else _determine_outcome(traces[-1], hierarchy)
    start_time = min(span.start_time for span in step_spans)
    return Run(
        span_id=_find_root_span_id(traces[0]),
        start_time=start_time,
        end_time=max(start_time, *(span.end_time for span in step_spans)),
        root=hierarchy.root,
        outcome=outcome,
        error_type=error_type,
        case=next((case.name for case in cases if case.name), None),
        agent_usage=_find_agent_usage(agents),
        logs=[log for trace in traces for log in trace.logs],
        file_changes=sorted((watch for trace in traces for watch in trace.file_changes.values()), key=_get_end_time),
        probes=sorted((probe for trace in traces for probe in trace.probes.values()), key=_get_end_time),
        orphan_count=hierarchy.orphan_count,
        notes=_build_notes(traces, agents),
        instrumentations=_list_instrumentations(traces),
        has_content_references=any(map(_has_content_references, agents)),
    )


def _find_root_span_id(trace: DigestedTrace) -> str:
    local_roots = [span for span in trace.spans.values() if span.parent_id not in trace.spans]
    first_span = min(local_roots or trace.spans.values(), key=attrgetter("start_time", "span_id"))
    return first_span.span_id.partition("@")[0]  # A turn known only from a log record has a suffix.


def _determine_outcome(last_trace: DigestedTrace, hierarchy: AgentHierarchy) -> tuple[Outcome, str | None]:
    """Return the outcome and error type of the last agent and turn: the run recovered from any earlier failure."""
    last_agent = max(hierarchy.outermost_invocations, key=_get_end_time, default=None)
    last_turn = hierarchy.root.turns[-1].observation if hierarchy.root.turns else None
    roots = [span for span in last_trace.spans.values() if not span.parent_id or span.has_remote_parent]
    error_info = (last_agent and last_agent.summary.error_info) or (last_turn and last_turn.error_info)
    if not error_info and last_turn and last_turn.finish_reason in FAILURE_FINISH_REASONS:
        error_info = ErrorInfo("refused", last_turn.finish_reason)
    if not error_info and last_turn and last_turn.finish_reason == "interrupted":
        error_info = ErrorInfo("interrupted", last_turn.finish_reason)
    if not error_info and any(root.failed and root.span_id not in last_trace.steps for root in roots):
        error_info = ErrorInfo("raised")
    if error_info:
        return ("interrupted" if error_info.ending == "interrupted" else "failed"), error_info.error_type
    return ("ok" if (last_agent and last_agent.metadata.end_time) or roots else "unknown"), None


def _find_agent_usage(agents: list[AgentNode]) -> list[Usage]:
    """Return the usage on agent spans if no turn has any, since those spans repeat the usage of their turns."""
    if any(turn.observation.usage for agent in agents for turn in agent.turns):
        return []
    for agent in agents:
        usages: list[Usage] = []
        counted_until = 0
        for summary in sorted(agent.summaries, key=_get_start_time):
            if summary.usage and summary.metadata.start_time >= counted_until:
                usages.append(summary.usage)
                counted_until = summary.metadata.end_time
        if usages:
            return usages
    return []


def _list_instrumentations(traces: list[DigestedTrace]) -> list[str]:
    steps = (step for trace in traces for step in trace.steps.values())
    names = {(step.summary if isinstance(step, AgentInvocation) else step).instrumentation for step in steps}
    return sorted(filter(None, names))


def _has_content_references(agent: AgentNode) -> bool:
    """Return whether a turn of `agent` has only the URI of its input or output messages."""
    turns = [turn.observation for turn in agent.turns] or agent.summaries
    return any(turn.has_content_reference and not (turn.input and turn.output) for turn in turns)


def _is_first_turn_missing(agent: AgentNode) -> bool:
    """Return whether a call precedes all turns, as when an abandoned model stream never ends its span."""
    if not agent.summaries:
        return False
    first_turn_time = agent.turns[0].observation.metadata.start_time if agent.turns else None
    calls = (call for call in agent.calls if call.turn is None and call.execution and call.execution.call_id)
    return any(first_turn_time is None or call.start_time < first_turn_time for call in calls)


def _build_notes(traces: list[DigestedTrace], agents: list[AgentNode]) -> list[str]:
    conditions_and_notes = (
        (
            any(trace.conflicting_duplicate_count for trace in traces),
            "some spans were recorded twice with different content; the copy that ended last was used",
        ),
        (
            any(trace.dropped_attribute_count for trace in traces),
            "the SDK dropped attributes of some steps; raise OTEL_ATTRIBUTE_COUNT_LIMIT above 128",
        ),
        (
            any(span.removed_span_count for trace in traces for span in trace.spans.values()),
            "the backend marks the trace as cut or pruned, so more spans may be lost than are counted",
        ),
        (
            any(map(_is_first_turn_missing, agents)),
            "a tool call has no model span before it, so model turns may be missing",
        ),
    )
    return [note for applies, note in conditions_and_notes if applies]
