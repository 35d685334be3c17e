"""Read the agents, turns and calls of an ATIF trajectory."""

from typing import Any

from otel_agent_diff.dialects.attributes import coerce_float, coerce_int
from otel_agent_diff.dialects.genai import build_usage
from otel_agent_diff.messages.history import read_toolset
from otel_agent_diff.observations import (
    AgentInvocation,
    ErrorInfo,
    ModelInput,
    ModelOutput,
    ModelTurn,
    Observation,
    ToolExecution,
    ToolRequest,
    Usage,
)
from otel_agent_diff.telemetry import ATIF_ATTRIBUTE, NativeFields, Span, SpanMetadata
from otel_agent_diff.values.parsing import serialize_value
from otel_agent_diff.values.placeholders import is_placeholder


def read_span(span: Span) -> list[Observation] | None:
    """Read a span that `formats.atif` built."""
    fields, metadata = span.attributes[ATIF_ATTRIBUTE], span.metadata
    if type(fields) is not NativeFields:
        return None
    if fields["kind"] == "turn":
        return [_read_turn(metadata, fields)]
    if fields["kind"] == "call":
        return [_read_call(metadata, fields)]
    summary = ModelTurn(metadata, usage=_read_usage(fields["metrics"], key_prefix="total_"))
    return [AgentInvocation(metadata, fields["name"], summary, has_external_steps=fields["has_external_steps"])]


def _read_turn(metadata: SpanMetadata, fields: NativeFields) -> ModelTurn:
    user_texts = [_read_text(message) for source, message in fields["new_messages"] if source == "user"]
    # Later system steps report events, such as a change of context, and are not the prompt.
    prompt = next((message for source, message in fields["new_messages"][:1] if source == "system"), None)
    return ModelTurn(
        metadata,
        model=fields["model"],
        toolset=read_toolset(fields["tool_definitions"]),
        input=ModelInput(
            system_prompt=(_read_text(prompt) or None) if fields["is_first_turn"] else None,
            user_message="\n".join(filter(None, user_texts)) or None,
            is_first_turn=fields["is_first_turn"],
        ),
        output=ModelOutput(_read_text(fields["message"]), [ToolRequest(*call) for call in fields["calls"]]),
        # An observation without a call is the result of an action that only the message's text describes.
        finish_reason="tool_call" if fields["calls"] or fields["has_unlisted_action"] else None,
        usage=_read_usage(fields["metrics"]),
    )


def _read_call(metadata: SpanMetadata, fields: NativeFields) -> ToolExecution:
    contents = [_read_text(content) if _is_text_only(content) else content for content in fields["contents"]]
    return ToolExecution(
        metadata,
        kind="tool",
        name=fields["name"] or "tool",
        call_id=fields["call_id"],
        arguments=fields["arguments"],
        result=contents[0] if len(contents) == 1 else contents or None,
        error_info=ErrorInfo("raised", is_status_only=True) if fields["is_error"] else None,
    )


def _read_usage(metrics: dict[str, Any] | None, key_prefix: str = "") -> Usage | None:
    if not metrics:
        return None
    return build_usage(
        input_tokens=coerce_int(metrics.get(f"{key_prefix}prompt_tokens")),
        output_tokens=coerce_int(metrics.get(f"{key_prefix}completion_tokens")),
        cached_tokens=coerce_int(metrics.get(f"{key_prefix}cached_tokens")),
        cost=coerce_float(metrics.get(f"{key_prefix}cost_usd")),
    )


def _read_text(message: Any) -> str | None:
    """Return the text of `message`, which is a string or a list of parts, or None if it was not recorded."""
    if type(message) is list:
        message = "\n".join(part["text"] for part in message if _is_text_part(part))
    return None if message is None or is_placeholder(text := serialize_value(message)) else text


def _is_text_only(content: Any) -> bool:
    return type(content) is list and bool(content) and all(map(_is_text_part, content))


def _is_text_part(part: Any) -> bool:
    return type(part) is dict and part.get("type") == "text" and type(part.get("text")) is str
