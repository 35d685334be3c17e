"""Read the spans and log events of Claude Code, which the Claude Agent SDK also writes."""

import re
from collections.abc import Mapping
from typing import Any

from otel_agent_diff.dialects import genai, session_logs
from otel_agent_diff.dialects.attributes import coerce_float, coerce_int
from otel_agent_diff.messages.fields import coerce_string, get_first_attribute
from otel_agent_diff.messages.history import normalize_finish_reason
from otel_agent_diff.observations import (
    AgentInvocation,
    ErrorInfo,
    ModelInput,
    ModelOutput,
    ModelTurn,
    Observation,
    SessionEvent,
    ToolExecution,
    ToolResult,
)
from otel_agent_diff.telemetry import LogRecord, Span, SpanMetadata
from otel_agent_diff.values.parsing import parse_value, serialize_value

_INSTRUMENTATION = "claude-code"
_NAME_PREFIX = "claude_code."
_STEP_EVENTS = frozenset(
    {"user_prompt", "assistant_response", "api_request", "api_error", "tool_result", "tool_decision"}
)
# The attributes that repeat one argument, with the name of that argument.
_ARGUMENT_NAMES = {"full_command": "command", "file_path": "file_path", "subagent_type": "subagent_type"}
_TRUNCATION_SUFFIX_PATTERN = r"(?:\n\n?\[TRUNCATED - Content exceeds [\w ]{1,20} limit\]|…\[truncated\])\Z"
# In a log event, these end a shortened string, array or object, or replace a deeply nested value.
_SHORTENED_VALUE_PATTERN = r'…\[(\d{1,12} (?:chars|items))\](?=")|(?<=")<nested>(?=")|(?<="…":")(\d{1,12} keys)(?=")'
_CONTEXT_HEADER_PATTERN = r"(?:\A|\n\n---\n\n)\[(USER|TOOL RESULT: [^\]\n]{1,200})\]\n"


def read_span(span: Span) -> list[Observation] | None:
    if not span.name.startswith(_NAME_PREFIX):
        return None
    attributes, metadata = span.attributes, span.metadata
    match span.name.removeprefix(_NAME_PREFIX):
        case "interaction":
            summary = ModelTurn(metadata, error_info=_read_error(attributes, metadata))
            prompt_event = session_logs.build_prompt_event(metadata, "", attributes.get("user_prompt"))
            return [AgentInvocation(metadata, None, summary), *prompt_event]
        case "llm_request":
            return [_read_turn(attributes, metadata)]
        case "tool":
            return _read_tool_span(span)
        case "tool.execution":
            return [SessionEvent("phase", "", execution=_build_execution(attributes, metadata))]
        case "tool.blocked_on_user" if attributes.get("decision") == "reject":
            execution = ToolExecution(metadata, "tool", "tool", error_info=session_logs.build_denial_error())
            return [SessionEvent("phase", "", execution=execution)]
    return []


def get_session_id(record: LogRecord) -> str:
    """Return the id of the prompt that `record` belongs to, or "" if the record is not part of a run."""
    raw_id = get_first_attribute(record.attributes, "prompt.id", "session.id")
    return session_logs.derive_session_id(raw_id) if _get_event_name(record) in _STEP_EVENTS else ""


def read_log(record: LogRecord) -> list[Observation]:
    attributes, metadata = record.attributes, session_logs.read_interval(record)
    match event_name := _get_event_name(record):
        case "user_prompt":
            return session_logs.build_prompt_event(metadata, "", attributes.get("prompt"))
        case "assistant_response":
            return session_logs.build_reply_event(metadata, "", *_split_truncation_suffix(attributes.get("response")))
        case "api_request" | "api_error":
            metadata.failed = event_name == "api_error"
            return [SessionEvent("request", "", turn=_read_turn(attributes, metadata))]
        case "tool_result":
            execution, parameters = _read_logged_call(attributes, metadata)
            execution.arguments = _read_logged_input(attributes.get("tool_input")) or parameters
            return [SessionEvent("result", "", execution=execution)]
        case "tool_decision":
            execution, parameters = _read_logged_call(attributes, metadata)
            execution.arguments = parameters
            if attributes.get("decision") == "reject":
                execution.error_info = session_logs.build_denial_error()
            # Without an id, an accepted call cannot be joined with its result.
            if execution.call_id or execution.error_info:
                return [SessionEvent("decision", "", execution=execution)]
    return []


def _get_event_name(record: LogRecord) -> str:
    name = coerce_string(record.attributes.get("event.name")) or coerce_string(record.body) or record.event_name
    return name.removeprefix(_NAME_PREFIX)


def _read_turn(attributes: Mapping[str, Any], metadata: SpanMetadata) -> ModelTurn:
    input_tokens, cached_tokens, created_tokens = (
        coerce_int(attributes.get(key)) for key in ("input_tokens", "cache_read_tokens", "cache_creation_tokens")
    )
    text, is_truncated = _split_truncation_suffix(session_logs.read_text(attributes.get("response.model_output")))
    stop_reason = coerce_string(attributes.get("stop_reason"))
    if stop_reason is None and attributes.get("response.has_tool_call") is True:
        stop_reason = "tool_use"
    return ModelTurn(
        metadata,
        model=coerce_string(get_first_attribute(attributes, "model", "gen_ai.request.model")),
        response_id=coerce_string(attributes.get("request_id")),
        system_prompt=session_logs.read_text(attributes.get("user_system_prompt")),
        input=_read_new_context(session_logs.read_text(attributes.get("new_context"))),
        output=ModelOutput(text=text, is_truncated=is_truncated) if text else None,
        finish_reason=normalize_finish_reason(stop_reason),
        usage=genai.build_usage(
            # `input_tokens` excludes the tokens that were read from the cache or written to it.
            input_tokens=None if input_tokens is None else input_tokens + (cached_tokens or 0) + (created_tokens or 0),
            output_tokens=coerce_int(attributes.get("output_tokens")),
            cached_tokens=cached_tokens,
            cost=coerce_float(attributes.get("cost_usd")),
        ),
        error_info=_read_error(attributes, metadata),
        instrumentation=_INSTRUMENTATION,
        omits_requests=True,
    )


def _read_new_context(text: str | None) -> ModelInput | None:
    """Read the messages since the previous turn, each of which follows a header line."""
    parts = re.split(_CONTEXT_HEADER_PATTERN, text or "")
    user_message, tool_results = None, []
    for header, content in zip(parts[1::2], parts[2::2], strict=True):
        if header == "USER":
            user_message = session_logs.read_text(content)
        else:
            tool_results.append(ToolResult(header.partition(": ")[2], None, content))
    return ModelInput(user_message=user_message, tool_results=tool_results) if user_message or tool_results else None


def _read_tool_span(span: Span) -> list[Observation]:
    attributes = span.attributes
    execution = _build_execution(attributes, span.metadata)
    tool_input, _ = _split_truncation_suffix(attributes.get("tool_input"))
    if tool_input and tool_input.startswith("[TOOL INPUT"):
        tool_input = tool_input.partition("\n")[2]
    execution.arguments = session_logs.read_text(tool_input)
    for event in span.events:
        if event.name == "tool.output":
            execution.result = get_first_attribute(event.attributes, "output", "content", "diff")
    summary = _build_execution(attributes, span.metadata)
    summary.arguments = None if execution.arguments else _build_partial_arguments(attributes)
    return [execution, SessionEvent("summary", "", execution=summary)]


def _read_logged_call(attributes: Mapping[str, Any], metadata: SpanMetadata) -> tuple[ToolExecution, str | None]:
    """Return the call that a log event describes, and the part of its arguments that `tool_parameters` holds."""
    execution = _build_execution(attributes, metadata)
    parameters, _ = parse_value(attributes.get("tool_parameters") or "{}")
    if type(parameters) is not dict:
        return execution, None
    if "mcp_server_name" in parameters and "mcp_tool_name" in parameters:  # `tool_name` is then `mcp_tool`.
        execution.name = f"mcp__{parameters['mcp_server_name']}__{parameters['mcp_tool_name']}"
    return execution, _build_partial_arguments(parameters)


def _build_execution(attributes: Mapping[str, Any], metadata: SpanMetadata) -> ToolExecution:
    return ToolExecution(
        metadata,
        kind="tool",
        name=coerce_string(get_first_attribute(attributes, "tool_name", "gen_ai.tool.name")) or "tool",
        call_id=coerce_string(get_first_attribute(attributes, "tool_use_id", "gen_ai.tool.call.id")),
        error_info=_read_error(attributes, metadata),
        instrumentation=_INSTRUMENTATION,
        is_inferred=True,
    )


def _read_error(attributes: Mapping[str, Any], metadata: SpanMetadata) -> ErrorInfo | None:
    if not metadata.failed and not session_logs.is_false(attributes.get("success")):
        return None
    error_type = coerce_string(get_first_attribute(attributes, "error_class", "error_type", "status_code"))
    if error_type == "ShellError" or attributes.get("error") == "Shell command failed":
        return ErrorInfo("exited")
    return ErrorInfo("raised", error_type)


def _build_partial_arguments(attributes: Mapping[str, Any]) -> str | None:
    """Return the arguments that `attributes` repeat, as JSON that is unterminated because there may be others."""
    arguments = {name: attributes[key] for key, name in _ARGUMENT_NAMES.items() if key in attributes}
    # The last field of unterminated JSON counts as truncated, so it must not be one of the arguments.
    return serialize_value(arguments | {"…": "…"})[:-2] if arguments else None


def _read_logged_input(value: Any) -> str | None:
    """Return the JSON `value` with Claude Code's truncation markers replaced by ones that digesting recognizes."""
    text, _ = _split_truncation_suffix(value)
    return text and re.sub(_SHORTENED_VALUE_PATTERN, _format_truncation_marker, text)


def _format_truncation_marker(match: re.Match[str]) -> str:
    size = match[1] or match[2]
    return f"[truncated from {size}]" if size else session_logs.TRUNCATION_MARKER


def _split_truncation_suffix(value: Any) -> tuple[str | None, bool]:
    """Return the text of `value` without a truncation marker at its end, and whether it had one."""
    if value is None:
        return None, False
    text, marker_count = re.subn(_TRUNCATION_SUFFIX_PATTERN, "", serialize_value(value))
    return text, bool(marker_count)
