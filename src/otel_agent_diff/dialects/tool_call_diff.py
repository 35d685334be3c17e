"""Read the calls and sessions of a tool-call-diff audit log, which records no results and no model turns."""

from otel_agent_diff.dialects.attributes import get_span_error
from otel_agent_diff.observations import AgentInvocation, ModelTurn, Observation, ToolExecution, Usage
from otel_agent_diff.telemetry import TOOL_CALL_DIFF_ATTRIBUTE, NativeFields, Span


def read_span(span: Span) -> list[Observation] | None:
    """Read a session as an agent invocation, and any other row as a tool execution."""
    fields = span.attributes.get(TOOL_CALL_DIFF_ATTRIBUTE)
    if type(fields) is not NativeFields:
        return None
    if fields["kind"] == "session":
        return [
            AgentInvocation(span.metadata, name=None, summary=ModelTurn(span.metadata, usage=Usage(cost=fields["usd"])))
        ]
    return [
        ToolExecution(
            span.metadata, kind="tool", name=span.name, arguments=fields["args"], error_info=get_span_error(span)
        )
    ]
