"""Remove the second trace that Monocle writes for a run which the framework also traces itself."""

from bisect import bisect_left, bisect_right
from operator import attrgetter

from otel_agent_diff.ingest.trace import Trace
from otel_agent_diff.observations import AgentInvocation, ModelTurn, ToolExecution
from otel_agent_diff.telemetry import CLOCK_TOLERANCE_NS
from otel_agent_diff.values.parsing import parse_value

# It keeps its own trace context, so no id links its trace to the framework's.
_ISOLATED_INSTRUMENTATION = "monocle"
_MAX_START_DELAY_NS = 5 * 10**9

type _Call = ModelTurn | ToolExecution


def remove_duplicate_traces(traces: list[Trace]) -> list[Trace]:
    """Return `traces` without each isolated trace whose calls equal, and lie within, those of another trace."""
    isolated_traces = list(filter(_is_isolated, traces))
    if not 0 < len(isolated_traces) < len(traces):
        return traces
    originals = [calls for trace in traces if not _is_isolated(trace) and (calls := _list_calls(trace))]
    originals.sort(key=_get_start_time)
    duplicates = set()
    for trace in isolated_traces:
        if not (calls := _list_calls(trace)):
            continue
        start_time = _get_start_time(calls)
        start_index = bisect_left(originals, start_time - _MAX_START_DELAY_NS, key=_get_start_time)
        end_index = bisect_right(originals, start_time + CLOCK_TOLERANCE_NS, key=_get_start_time)
        for index in reversed(range(start_index, end_index)):
            if len(originals[index]) == len(calls) and all(map(_is_same_call, originals[index], calls)):
                del originals[index]
                duplicates.add(trace)
                break
    return [trace for trace in traces if trace not in duplicates]


def _is_isolated(trace: Trace) -> bool:
    steps = (step.summary if isinstance(step, AgentInvocation) else step for step in trace.steps.values())
    return all(step.instrumentation == _ISOLATED_INSTRUMENTATION for step in steps)


def _list_calls(trace: Trace) -> list[_Call]:
    calls = (step for step in trace.steps.values() if not isinstance(step, AgentInvocation))
    return sorted(calls, key=attrgetter("metadata.start_time"))


def _get_start_time(calls: list[_Call]) -> int:
    return calls[0].metadata.start_time


def _is_same_call(outer: _Call, inner: _Call) -> bool:
    return (
        outer.metadata.start_time - CLOCK_TOLERANCE_NS <= inner.metadata.start_time
        and inner.metadata.end_time <= outer.metadata.end_time + CLOCK_TOLERANCE_NS
        and _describe_call(outer) == _describe_call(inner)
    )


def _describe_call(call: _Call) -> object:
    if isinstance(call, ToolExecution):
        return call.name, parse_value(call.arguments)
    return call.usage and (call.usage.input_tokens, call.usage.output_tokens)
