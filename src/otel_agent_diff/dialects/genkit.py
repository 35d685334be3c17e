"""Read the action spans of Genkit."""

from typing import Any

from otel_agent_diff.dialects import genai
from otel_agent_diff.dialects.attributes import coerce_int, get_span_error
from otel_agent_diff.dialects.json_attributes import (
    build_invocation,
    build_retrieval,
    coerce_dict,
    is_field_truncated,
    list_objects,
    parse_object,
    read_messages,
)
from otel_agent_diff.messages.fields import coerce_string
from otel_agent_diff.messages.history import build_output, normalize_finish_reason, read_toolset
from otel_agent_diff.messages.providers import Message, MessagePart, parse_content_block
from otel_agent_diff.observations import ErrorInfo, ModelTurn, Observation, ToolExecution
from otel_agent_diff.telemetry import Span

_INPUT = "genkit:input"
_OUTPUT = "genkit:output"
_BLOCK_TYPES = {"toolRequest": "tool_call", "toolResponse": "tool_result"}


def read_span(span: Span) -> list[Observation] | None:
    """Read `span` according to the subtype of its action."""
    match span.attributes.get("genkit:metadata:subtype"):
        case "model":
            return [_read_turn(span)]
        case "tool" | "tool.v2" as subtype:
            return [_read_tool_execution(span, has_result_envelope=subtype == "tool.v2")]
        case "retriever":
            return [build_retrieval(span, span.attributes.get(_INPUT), span.attributes.get(_OUTPUT))]
        case "flow":
            invocation = build_invocation(span, is_workflow=True)
            invocation.summary.error_info = _get_error(span)
            return [invocation]
    return None


def _get_error(span: Span) -> ErrorInfo | None:
    if "genkit:metadata:interrupt" in span.attributes:
        return ErrorInfo("interrupted")
    return get_span_error(span) or (ErrorInfo("raised") if span.attributes.get("genkit:state") == "error" else None)


def _read_tool_execution(span: Span, has_result_envelope: bool) -> ToolExecution:
    result = span.attributes.get(_OUTPUT)
    if has_result_envelope:
        envelope, is_truncated = parse_object(result)
        if is_truncated:
            result = None
        elif envelope.keys() - {"metadata"} == {"output"}:
            result = "null" if envelope["output"] is None else envelope["output"]
    return ToolExecution(
        span.metadata,
        kind="tool",
        name=coerce_string(span.attributes.get("genkit:name")) or span.name or "tool",
        arguments=span.attributes.get(_INPUT),
        result=result,
        error_info=_get_error(span),
    )


def _read_turn(span: Span) -> ModelTurn:
    request, is_request_truncated = parse_object(span.attributes.get(_INPUT))
    response, is_truncated = parse_object(span.attributes.get(_OUTPUT))
    usage = coerce_dict(response.get("usage"))
    candidate = next(iter(list_objects(response.get("candidates"))), response)
    message, finish_reason = coerce_dict(candidate.get("message")), candidate.get("finishReason")
    is_truncated = is_field_truncated(response, "message" if candidate is response else "candidates", is_truncated)
    return ModelTurn(
        span.metadata,
        model=coerce_string(span.attributes.get("genkit:name")),
        toolset=None if is_request_truncated else read_toolset(request.get("tools")),
        input=read_messages(request, is_request_truncated, _parse_message),
        output=build_output([_parse_message(message)] if message else [], is_truncated),
        finish_reason="content_filter" if finish_reason == "blocked" else normalize_finish_reason(finish_reason),
        usage=genai.build_usage(
            input_tokens=coerce_int(usage.get("inputTokens")),
            output_tokens=coerce_int(usage.get("outputTokens")),
            cached_tokens=coerce_int(usage.get("cachedContentTokens")),
        ),
        error_info=_get_error(span),
    )


def _parse_message(message: dict[str, Any]) -> Message:
    parts = [part for block in list_objects(message.get("content")) for part in _parse_block(block)]
    return Message(coerce_string(message.get("role")), parts)


def _parse_block(block: dict[str, Any]) -> list[MessagePart]:
    for key, block_type in _BLOCK_TYPES.items():
        if fields := coerce_dict(block.get(key)):
            return parse_content_block(fields | {"type": block_type, "id": fields.get("ref")})
    return parse_content_block(block)
