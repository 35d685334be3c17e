"""Read Haystack's own spans: those of an agent's steps, and those of a pipeline's components."""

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
from otel_agent_diff.messages.fields import coerce_string, get_first_attribute
from otel_agent_diff.messages.history import build_output, normalize_finish_reason, read_toolset
from otel_agent_diff.messages.payloads import read_request
from otel_agent_diff.messages.providers import Message, MessagePart, parse_content_block
from otel_agent_diff.observations import ErrorInfo, ModelTurn, Observation, ToolExecution
from otel_agent_diff.telemetry import Span

_TOOL_DEFINITION_KEYS = ("name", "description", "parameters")  # The other keys are not sent to the model.


def read_span(span: Span) -> list[Observation] | None:
    """Read `span` as a tool call, a model turn, a retrieval or an agent run."""
    attributes = span.attributes
    if "haystack.tool.name" in attributes:
        return [_read_tool_execution(span)]
    if "haystack.agent.max_steps" in attributes:
        return [build_invocation(span)]
    if "haystack.agent.step.llm.input" in attributes or "haystack.agent.step.llm.output" in attributes:
        return [_read_turn(span, "haystack.agent.step.llm")]
    component_type = coerce_string(attributes.get("haystack.component.type")) or ""
    if component_type.endswith("Generator"):
        return [_read_turn(span, "haystack.component")]
    if component_type.endswith("Retriever"):
        query, documents = attributes.get("haystack.component.input"), attributes.get("haystack.component.output")
        return [build_retrieval(span, query, documents)]
    return None


def _read_tool_execution(span: Span) -> ToolExecution:
    attributes = span.attributes
    result = get_first_attribute(attributes, "haystack.agent.step.tool.output", "haystack.agent.step.tool.result")
    error_info = get_span_error(span)
    # Older releases have no error attribute, and no release sets the span's status.
    has_error_text = type(result) is str and result.startswith('{"error": "Failed to invoke Tool')
    if has_error_text or attributes.get("haystack.tool.error") in (True, "true", "True"):
        error_info = error_info or ErrorInfo("raised")
    return ToolExecution(
        span.metadata,
        kind="tool",
        name=coerce_string(attributes["haystack.tool.name"]) or "tool",
        call_id=coerce_string(attributes.get("haystack.tool.call.id")),
        arguments=attributes.get("haystack.agent.step.tool.input"),
        result=result,
        error_info=error_info,
    )


def _read_turn(span: Span, prefix: str) -> ModelTurn:
    raw_request = span.attributes.get(f"{prefix}.input")
    request, is_request_truncated = parse_object(raw_request)
    response, is_truncated = parse_object(span.attributes.get(f"{prefix}.output"))
    replies = response["replies"][:1] if type(response.get("replies")) is list else []
    # A generator that is not a chat generator returns strings, and their metadata separately.
    metadata_list = [reply.get("meta") for reply in list_objects(replies)] or list_objects(response.get("meta"))
    metadata = coerce_dict(metadata_list[0]) if metadata_list else {}
    usage = coerce_dict(metadata.get("usage"))
    messages = [
        _parse_message(reply if type(reply) is dict else {"role": "assistant", "content": [{"text": reply}]})
        for reply in replies
    ]
    tools = [
        {key: coerce_dict(tool.get("data")).get(key) for key in _TOOL_DEFINITION_KEYS}
        if "name" in coerce_dict(tool.get("data"))
        else tool
        for tool in list_objects(request.get("tools"))
    ]
    return ModelTurn(
        span.metadata,
        model=coerce_string(metadata.get("model")),
        toolset=None if is_request_truncated else read_toolset(tools),
        input=read_request(raw_request)
        if "prompt" in request
        else read_messages(request, is_request_truncated, _parse_message),
        output=build_output(messages, is_field_truncated(response, "replies", is_truncated)),
        finish_reason=normalize_finish_reason(metadata.get("finish_reason")),
        usage=genai.build_usage(
            input_tokens=coerce_int(get_first_attribute(usage, "prompt_tokens", "input_tokens")),
            output_tokens=coerce_int(get_first_attribute(usage, "completion_tokens", "output_tokens")),
            cached_tokens=coerce_int(usage.get("cache_read_input_tokens")),
        ),
        error_info=get_span_error(span),
    )


def _parse_message(message: dict[str, Any]) -> Message:
    parts = [part for block in list_objects(message.get("content")) for part in _parse_block(block)]
    return Message(coerce_string(message.get("role")), parts)


def _parse_block(block: dict[str, Any]) -> list[MessagePart]:
    if call := coerce_dict(block.get("tool_call")):
        return parse_content_block(call | {"type": "tool_call", "name": call.get("tool_name")})
    if result := coerce_dict(block.get("tool_call_result")):
        origin = coerce_dict(result.get("origin"))
        return parse_content_block(
            {
                "type": "tool_result",
                "id": origin.get("id"),
                "name": origin.get("tool_name"),
                "result": result.get("result"),
                "is_error": result.get("error"),
            }
        )
    return parse_content_block(block)
