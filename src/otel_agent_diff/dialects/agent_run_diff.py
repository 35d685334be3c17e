"""Read the runs and steps of an agent-run-diff log."""

from otel_agent_diff.dialects.attributes import coerce_int, get_span_error
from otel_agent_diff.observations import (
    AgentInvocation,
    CaseMarker,
    ModelOutput,
    ModelTurn,
    Observation,
    ToolExecution,
    Usage,
)
from otel_agent_diff.telemetry import AGENT_RUN_DIFF_ATTRIBUTE, NativeFields, Span
from otel_agent_diff.values.parsing import serialize_value

_MODEL_TYPES = frozenset({"final_output", "llm", "llm_call", "model", "model_call", "chat", "completion", "generation"})
_TOOL_TYPES = frozenset(
    {"", "step", "action", "tool", "tool_call", "toolcall", "tool_use", "function", "function_call"}
)


def read_span(span: Span) -> list[Observation] | None:
    """Read a run as an agent invocation with its test case, and a step as a model turn or a tool execution."""
    fields = span.attributes.get(AGENT_RUN_DIFF_ATTRIBUTE)
    if type(fields) is not NativeFields:
        return None
    metadata = span.metadata
    if "case_id" in fields:
        # Tool calls also have a cost in this format, so usage is read only from the run's totals.
        usage = Usage(
            input_tokens=coerce_int(fields["tokens_in"]),
            output_tokens=coerce_int(fields["tokens_out"]),
            cost=fields["cost_usd"],
        )
        summary = ModelTurn(metadata, usage=usage, error_info=get_span_error(span))
        return [
            AgentInvocation(metadata, name=None, summary=summary),
            CaseMarker(metadata, fields["case_id"], failed=False),
        ]
    step_type, result = fields["type"].lower(), fields["result"]
    if step_type in _MODEL_TYPES:
        return [ModelTurn(metadata, output=None if result is None else ModelOutput(serialize_value(result)))]
    if (span.name and step_type in _TOOL_TYPES) or (fields["tool_name"] and step_type != "tool_result"):
        return [
            ToolExecution(
                metadata,
                kind="tool",
                name=span.name,
                arguments=fields["args"],
                result=result,
                error_info=get_span_error(span),
            )
        ]
    return []
