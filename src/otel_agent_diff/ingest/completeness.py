"""Decide whether a run is incomplete, in the same way for every entry point.

Issues are inferred from the spans that are present, so a lost span that no other span refers to is not detected.
"""

from collections.abc import Iterable, Iterator, Sequence, Set
from enum import Enum
from operator import attrgetter
from typing import Any

from otel_agent_diff.ingest.correlation import TraceChainIndex, get_correlation_keys
from otel_agent_diff.ingest.trace import Trace
from otel_agent_diff.observations import AgentInvocation, ModelTurn, ToolExecution


class CompletenessIssue(Enum):
    """A reason why a run is incomplete. Each value is the text that `RunCard.unfinished` holds."""

    # Inferred from the spans by `find_completeness_issues`.
    MISSING_ROOT = "its root span never arrived"
    MISSING_PARENT = "the parent of some of its spans never arrived"
    MISSING_CALLER = "the agent that made its calls never arrived"
    UNANSWERED_CALL = "a requested call was never answered"
    MISSING_REQUEST = "it begins with the answer to a call whose request never arrived"
    UNENDED_SPAN = "a span never ended"
    EXTERNAL_STEPS = "a sub-agent or its continuation is in another file"
    # Known only to an entry point that sees spans start, and that stops tracking the run.
    MISSING_START = "its beginning is not on this card"
    IDLE_TIMEOUT = "nothing happened in it for the idle timeout"
    MEMORY_LIMIT = "it was closed early to bound memory"
    SHUTDOWN = "it was still going on at shutdown"
    TEST_ENDED = "it was still going on when the test ended"


# Only the service, which receives spans from every process, can expect all ancestors of a span. A file may be a
# filtered export, and the processor and the pytest plugin see only the spans of one process or one test.
MISSING_ANCESTOR_ISSUES = frozenset(
    {CompletenessIssue.MISSING_ROOT, CompletenessIssue.MISSING_PARENT, CompletenessIssue.MISSING_CALLER}
)


def find_completeness_issues(
    traces: Sequence[Trace[Any, Any]], *, tolerated: Set[CompletenessIssue] = frozenset()
) -> list[CompletenessIssue]:
    """Return the issues of the run that consists of `traces`, except those in `tolerated`.

    Call this before the card is built, which merges observations in place.
    """
    traces = [trace for trace in traces if trace.steps]
    if len(traces) > 1:
        traces.sort(key=lambda trace: min(span.start_time for span in trace.spans.values()))
    issues = [issue for issue in map(_find_ancestor_issue, traces) if issue and issue not in tolerated]
    if CompletenessIssue.MISSING_ROOT not in issues:  # A missing root already accounts for pending calls.
        issues += _find_call_issues(traces)
    if not all(step.metadata.end_time for trace in traces for step in trace.steps.values()):
        issues.append(CompletenessIssue.UNENDED_SPAN)
    if any(
        type(step) is AgentInvocation and step.has_external_steps for trace in traces for step in trace.steps.values()
    ):
        issues.append(CompletenessIssue.EXTERNAL_STEPS)
    return [issue for issue in dict.fromkeys(issues) if issue not in tolerated]


def describe_issues(issues: Iterable[CompletenessIssue]) -> list[str]:
    """Return the text of each of `issues`, for `RunCard.unfinished`."""
    return [issue.value for issue in issues]


def _find_ancestor_issue(trace: Trace[Any, Any]) -> CompletenessIssue | None:
    local_roots = [span for span in trace.spans.values() if span.parent_id not in trace.spans]
    has_missing_parent = any(span.parent_id and not span.has_remote_parent for span in local_roots)
    if any(not span.parent_id for span in local_roots):
        return CompletenessIssue.MISSING_PARENT if has_missing_parent else None
    # A callee's local root ends before its caller's root. The caller's earlier spans show that a root is pending.
    if has_missing_parent or not local_roots:
        return CompletenessIssue.MISSING_ROOT
    return CompletenessIssue.MISSING_CALLER if trace.has_only_tool_executions else None


def _find_call_issues(traces: list[Trace[Any, Any]]) -> Iterator[CompletenessIssue]:
    """Yield the issues of a tool loop that has no agent span or case span to delimit it."""
    chain_index: TraceChainIndex[Any, Any] = TraceChainIndex()
    for chain in {chain_index.add_finished_trace(trace) for trace in traces}:
        if chain.is_awaiting_result and any(
            chain.unanswered_ids & get_correlation_keys(trace).unanswered_ids and not _has_final_step(trace)
            for trace in reversed(chain.traces)
        ):
            yield CompletenessIssue.UNANSWERED_CALL
    if traces and _starts_with_tool_result(traces[0]):
        yield CompletenessIssue.MISSING_REQUEST


def _has_final_step(trace: Trace[Any, Any]) -> bool:
    """Return whether the last step of `trace` ends the run, even though a call id has no recorded result."""
    step = max(trace.steps.values(), key=attrgetter("metadata.start_time"))
    if type(step) is ToolExecution:
        # An agent may end with an output tool, and the missing root may be that agent's span.
        return _find_ancestor_issue(trace) is CompletenessIssue.MISSING_ROOT
    # A final reply shows that the model received the result, which some instrumentations record without its call id.
    return type(step) is ModelTurn and step.output is not None and not step.output.tool_requests


def _starts_with_tool_result(trace: Trace[Any, Any]) -> bool:
    if trace.has_run_boundary:  # An agent invocation may resume an earlier run on purpose.
        return False
    step = min(trace.steps.values(), key=attrgetter("metadata.start_time"))
    results = step.input.tool_results if type(step) is ModelTurn and step.input else ()
    # Inside another span, a message without a call id may be a tool definition, which Langfuse records with that role.
    return any(result.call_id or not step.metadata.parent_id for result in results)
