"""Read the log events of Codex CLI. Its spans describe its internals, and are not steps."""

import re
from collections.abc import Callable
from typing import Any

from otel_agent_diff.dialects import genai, session_logs
from otel_agent_diff.dialects.attributes import coerce_int
from otel_agent_diff.messages.fields import coerce_string
from otel_agent_diff.observations import ErrorInfo, ModelTurn, Observation, SessionEvent, ToolExecution
from otel_agent_diff.telemetry import LogRecord
from otel_agent_diff.values.parsing import parse_value

_INSTRUMENTATION = "codex"
_MODEL_ENDPOINTS = ("/responses", "/responses/compact", "/chat/completions")
_FIRST_HTTP_ERROR_STATUS = 400
_DENIAL_PREFIXES = ("denied", "abort", "timed_out", "timedout")
_SHELL_TOOLS = frozenset({"shell", "shell_command", "local_shell", "container.exec", "exec_command", "write_stdin"})
_PREVIEW_MARKER = "[... telemetry preview truncated ...]"
# Except for the exit code and the id of a running process, the header of a command's output differs in every run.
_match_output_header = re.compile(
    r"(?:(?:Chunk ID|Wall time|Original token count|Total output lines): .*\n"
    r"|(?:Process exited with code|Exit code:) (?P<exit_code>-?\d{1,10})\n"
    r"|(?P<running>Process running with session ID .*\n))++Output:\n?"
).match


def get_session_id(record: LogRecord) -> str:
    """Return the id of the conversation of `record`, or "" if the record is not part of a run."""
    return session_logs.derive_session_id(record.attributes.get("conversation.id")) if _get_reader(record) else ""


def read_log(record: LogRecord) -> list[Observation]:
    read_event = _get_reader(record)
    return read_event(record, get_session_id(record) or record.metadata.trace_id) if read_event else []


def _get_reader(record: LogRecord) -> Callable[[LogRecord, str], list[Observation]] | None:
    attributes = record.attributes
    if attributes.get("event.kind") == "response.completed" and "input_token_count" in attributes:
        return _read_usage
    return _READERS.get(coerce_string(attributes.get("event.name")) or record.event_name)


def _read_request(record: LogRecord, session_id: str) -> list[Observation]:
    attributes = record.attributes
    endpoint = coerce_string(attributes.get("endpoint"))
    if endpoint and endpoint != "unknown" and not endpoint.endswith(_MODEL_ENDPOINTS):
        return []
    status_code = coerce_int(attributes.get("http.response.status_code")) or 0
    has_error_status = status_code >= _FIRST_HTTP_ERROR_STATUS
    has_failed = has_error_status or attributes.get("error.message") or session_logs.is_false(attributes.get("success"))
    turn = ModelTurn(
        session_logs.read_interval(record),
        model=coerce_string(attributes.get("model")),
        error_info=ErrorInfo("raised", str(status_code) if has_error_status else None) if has_failed else None,
        instrumentation=_INSTRUMENTATION,
        omits_requests=True,
    )
    return [SessionEvent("request", session_id, turn=turn)]


def _read_usage(record: LogRecord, session_id: str) -> list[Observation]:
    usage = genai.build_usage(
        input_tokens=coerce_int(record.attributes.get("input_token_count")),
        output_tokens=coerce_int(record.attributes.get("output_token_count")),
        cached_tokens=coerce_int(record.attributes.get("cached_token_count")),
    )
    return [SessionEvent("usage", session_id, turn=ModelTurn(session_logs.read_interval(record), usage=usage))]


def _read_prompt(record: LogRecord, session_id: str) -> list[Observation]:
    prompt = record.attributes.get("prompt")
    return session_logs.build_prompt_event(session_logs.read_interval(record), session_id, prompt)


def _read_reply(record: LogRecord, session_id: str) -> list[Observation]:
    is_truncated = record.attributes.get("response_truncated") in (True, "true")
    response = record.attributes.get("response")
    return session_logs.build_reply_event(session_logs.read_interval(record), session_id, response, is_truncated)


def _read_decision(record: LogRecord, session_id: str) -> list[Observation]:
    execution = _build_execution(record)
    if (coerce_string(record.attributes.get("decision")) or "").lower().startswith(_DENIAL_PREFIXES):
        execution.error_info = session_logs.build_denial_error()
    return [SessionEvent("decision", session_id, execution=execution)] if execution.call_id else []


def _read_result(record: LogRecord, session_id: str) -> list[Observation]:
    attributes, execution = record.attributes, _build_execution(record)
    execution.arguments = _add_server_argument(attributes.get("arguments"), coerce_string(attributes.get("mcp_server")))
    execution.result, exit_code = _parse_output(attributes.get("output"), execution.name)
    if type(execution.result) is str and (
        attributes.get("output_truncated") in (True, "true") or execution.result.endswith(_PREVIEW_MARKER)
    ):
        execution.result = execution.result.removesuffix(_PREVIEW_MARKER) + session_logs.TRUNCATION_MARKER
    if exit_code:  # `success` is also true for a command that failed.
        execution.error_info = ErrorInfo("exited")
    elif session_logs.is_false(attributes.get("success")):
        execution.error_info = ErrorInfo("raised")
    event = SessionEvent("result", session_id, execution=execution)
    if execution.name == "spawn_agent" and type(execution.result) is str:
        result, _ = parse_value(execution.result)
        event.spawned_session_id = (
            session_logs.derive_session_id(result.get("agent_id")) if type(result) is dict else ""
        )
    return [event]


def _build_execution(record: LogRecord) -> ToolExecution:
    return ToolExecution(
        session_logs.read_interval(record),
        kind="tool",
        name=coerce_string(record.attributes.get("tool_name")) or "tool",
        call_id=coerce_string(record.attributes.get("call_id")) or None,
        instrumentation=_INSTRUMENTATION,
        is_inferred=True,
    )


def _add_server_argument(raw: Any, server: str | None) -> Any:
    """Add the MCP `server` to the arguments `raw`, because two servers may have tools of the same name."""
    if not server or raw is None:
        return raw
    arguments, is_truncated = parse_value(raw or "{}")
    return {"$server": server} | arguments if type(arguments) is dict and not is_truncated else raw


def _parse_output(output: Any, tool_name: str) -> tuple[Any, int | None]:
    """Return `output` without its timing, and the exit code if it is the output of a command."""
    if type(output) is not str:
        return output, None
    if header := _match_output_header(output):
        exit_code = int(header["exit_code"] or 0)
        status_line = f"Exit code {exit_code}\n" if exit_code else header["running"] or ""
        return status_line + output[header.end() :], exit_code
    if tool_name in _SHELL_TOOLS or tool_name == "apply_patch":
        match parse_value(output):
            case {"output": str(text), "metadata": {"exit_code": int(exit_code)}}, False:
                return f"Exit code {exit_code}\n{text}" if exit_code else text, exit_code
    return output, None


_READERS = {
    "codex.api_request": _read_request,
    "codex.websocket_request": _read_request,
    "codex.user_prompt": _read_prompt,
    "codex.agent_response": _read_reply,
    "codex.tool_decision": _read_decision,
    "codex.tool_result": _read_result,
}
