"""Read the `ai.*` attributes of the Vercel AI SDK up to version 6. Later versions follow the GenAI conventions."""

from otel_agent_diff.dialects import genai
from otel_agent_diff.dialects.attributes import coerce_int, get_span_error
from otel_agent_diff.messages import history
from otel_agent_diff.messages.fields import coerce_string, get_first_attribute, is_sequence
from otel_agent_diff.messages.providers import parse_message
from otel_agent_diff.observations import AgentInvocation, ModelOutput, ModelTurn, Observation, ToolExecution
from otel_agent_diff.telemetry import Span
from otel_agent_diff.values.parsing import parse_value

_AGENT_OPERATIONS = ("ai.generateText", "ai.streamText", "ai.generateObject", "ai.streamObject")


def read_span(span: Span) -> list[Observation] | None:
    """Read `span` according to its `ai.operationId`. Return None for an unknown operation."""
    attributes = span.attributes
    operation = str(attributes["ai.operationId"])
    if operation == "ai.toolCall":
        return [
            ToolExecution(
                span.metadata,
                kind="tool",
                name=coerce_string(attributes.get("ai.toolCall.name")) or "tool",
                call_id=coerce_string(attributes.get("ai.toolCall.id")),
                arguments=get_first_attribute(attributes, "ai.toolCall.args", "ai.toolCall.input"),
                result=get_first_attribute(attributes, "ai.toolCall.result", "ai.toolCall.output"),
                error_info=get_span_error(span),
            )
        ]
    if operation.endswith((".doGenerate", ".doStream")):
        return [_read_turn(span)]
    if operation in _AGENT_OPERATIONS:
        agent_name = coerce_string(attributes.get("ai.telemetry.functionId"))
        return [AgentInvocation(span.metadata, agent_name, summary=_read_turn(span))]
    return None


def _read_turn(span: Span) -> ModelTurn:
    attributes = span.attributes
    tools = attributes.get("ai.prompt.tools", ())
    if type(tools) is str and tools.startswith('["'):  # Zipkin and Langfuse turn the array into text.
        definitions, is_truncated = parse_value(tools)
        tools = () if is_truncated else definitions
    return ModelTurn(
        span.metadata,
        model=coerce_string(get_first_attribute(attributes, "ai.response.model", "ai.model.id")),
        response_id=coerce_string(attributes.get("ai.response.id")),
        toolset=history.build_toolset(tools) if is_sequence(tools) else history.read_toolset(tools),
        input=history.read_input(attributes.get("ai.prompt.messages")),
        output=_read_output(span),
        finish_reason=history.normalize_finish_reason(
            get_first_attribute(attributes, "ai.response.finishReason", "ai.finishReason")
        ),
        usage=genai.build_usage(
            input_tokens=coerce_int(get_first_attribute(attributes, "ai.usage.inputTokens", "ai.usage.promptTokens")),
            output_tokens=coerce_int(
                get_first_attribute(attributes, "ai.usage.outputTokens", "ai.usage.completionTokens")
            ),
            cached_tokens=coerce_int(attributes.get("ai.usage.cachedInputTokens")),
        ),
        error_info=get_span_error(span),
    )


def _read_output(span: Span) -> ModelOutput | None:
    text = get_first_attribute(span.attributes, "ai.response.text", "ai.response.object", "ai.result.text")
    raw_calls = get_first_attribute(span.attributes, "ai.response.toolCalls", "ai.result.toolCalls")
    tool_calls, is_truncated = (None, False) if raw_calls is None else parse_value(raw_calls)
    return history.build_output([parse_message({"content": text, "tool_calls": tool_calls})], is_truncated)
