"""Normalize the name, arguments and result of a tool call, so that they do not depend on the framework.

A truncated envelope is converted to None. The value is then taken from the model's messages, or counts as not recorded.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from otel_agent_diff.messages.fields import coerce_string
from otel_agent_diff.observations import ErrorInfo, ToolExecution
from otel_agent_diff.telemetry import AGENT_RUN_DIFF_ATTRIBUTE, TOOL_CALL_DIFF_ATTRIBUTE, Span
from otel_agent_diff.values.classification import is_high_entropy
from otel_agent_diff.values.parsing import parse_value, serialize_value
from otel_agent_diff.values.tool_names import is_read_tool

_LEADING_NAME_PATTERN = r"[A-Za-z_](?:(?!\d{5})[A-Za-z\d_.-]){0,79}(?=$|[\s:(\[{/])"
_TOOL_NAME_KEY_SUFFIXES = (
    "tool.name",
    "toolCall.name",
    "entity.name",
    "entity.1.name",
    "genkit:name",
    "data_source.id",
)
_MCP_CLIENT_SPAN_PREFIX = "mcp send tools/call "  # The MCP Python SDK appends only the tool name.
_SPAN_NAME_ARGUMENT = "$span_name"
_UNNAMED_ARGUMENT = "$arguments"
_OBJECTS_ARGUMENT = "$objects"
_REDACTED_VALUE = "[REDACTED]"

_CALL_ENVELOPE_KEYS = frozenset({"args", "kwargs", "sanitize_inputs_outputs"})
_RESULT_ENVELOPE_PREFIXES = ('{"type": "tool"', '{"type":"tool"', '{"lc"', '{"output": {"lc"', '{"blocks"')
# An argument that the framework injects is recognized by its parameter name or by its class name.
_INJECTED_PARAMETERS = frozenset(
    {"self", "cls", "ctx", "context", "tool_context", "run_context", "run_manager", "callbacks"}
)
_INJECTED_CLASS_PATTERN = r"(Run|Tool|Callback|Invocation)?Context(Wrapper)?|ToolRuntime|(Async)?CallbackManager\w*"
_SELF_CLASS_PATTERN = r"\w*(Tools?|Toolkit|Toolset|Plugin)"  # A first positional argument of such a class is `self`.
_match_default_repr = re.compile(r"<(?:[\w.<>]+\.)?(\w+) object(?: at 0x[0-9a-fA-F]+)?>").fullmatch


def normalize_tool_name(execution: ToolExecution, span: Span) -> None:
    """Move any content in the name of `execution` into its arguments, if that name is just the name of `span`.

    A span name may continue with content, as in `run_sql: select …`. Cards store tool names in plain text, whereas
    arguments are digested.
    """
    full_name, tool_name = execution.name, _get_leading_name(execution.name)
    if tool_name == full_name or _is_declared_name(full_name, span):
        return
    execution.name = tool_name or "tool"
    execution.arguments = _add_span_name_argument(execution.arguments, full_name.removeprefix(tool_name).lstrip(": "))
    if execution.read_only is None and not is_read_tool(full_name):  # `get or create user` must not become read-only.
        execution.read_only = False


def unwrap_call_arguments(raw: Any, parameter_names: Sequence[str] = ()) -> Any:
    """Convert an `{"args": …, "kwargs": …}` envelope to named arguments. Return any other `raw` unchanged.

    Positional arguments take their names from `parameter_names`. Injected arguments and `self` are removed.
    """
    if raw is None or (type(raw) is str and 'args"' not in raw and "args'" not in raw):
        return raw
    envelope, is_truncated = parse_value(raw)
    if type(envelope) is not dict or not envelope or not envelope.keys() <= _CALL_ENVELOPE_KEYS:
        return raw
    args, kwargs = envelope.get("args", []), envelope.get("kwargs")
    if type(args) is not list or type(kwargs) is not dict:
        return raw
    if is_truncated:
        return None
    if args and re.fullmatch(_SELF_CLASS_PATTERN, _get_repr_class(args[0])):
        args = args[1:]
    kwargs = {key: value for key, value in kwargs.items() if not _is_injected(value, key)}
    # Any other object may also be `self`, so it takes no parameter name. Only its class can be compared.
    if objects := [value for value in args if _get_repr_class(value) and not _is_injected(value)]:
        kwargs[_OBJECTS_ARGUMENT] = objects
    args = [value for value in args if not _get_repr_class(value)]
    if len(args) <= len(parameter_names):
        return dict(zip(parameter_names, args, strict=False)) | kwargs
    return args[0] if len(args) == 1 and not kwargs else {"args": args, "kwargs": kwargs}


def unwrap_tool_result(execution: ToolExecution) -> None:
    """Replace a LangChain `ToolMessage` or LlamaIndex `ToolOutput` in `execution.result` with its content."""
    raw = execution.result
    if raw is None or (
        type(raw) is str and "tool_call_id" not in raw and not raw.startswith(_RESULT_ENVELOPE_PREFIXES)
    ):
        return
    envelope, is_truncated = parse_value(raw)
    if type(envelope) is not dict:
        return
    if is_truncated:
        execution.result = None if type(raw) is str and raw.startswith(_RESULT_ENVELOPE_PREFIXES) else raw
    elif "raw_input" in envelope and "tool_name" in envelope:
        _set_result(execution, envelope.get("raw_output"), is_error=envelope.get("is_error") is True)
    elif message := _find_tool_message(envelope):
        execution.call_id = execution.call_id or coerce_string(message["tool_call_id"])
        _set_result(execution, message.get("content"), is_error=message.get("status") == "error")


@lru_cache(maxsize=1024)
def _get_leading_name(text: str) -> str:
    match = re.match(_LEADING_NAME_PATTERN, text)
    return match[0] if match and not is_high_entropy(match[0]) else ""


def _is_declared_name(tool_name: str, span: Span) -> bool:
    """Return whether `tool_name` comes from an attribute of `span`, rather than from the span name."""
    attributes = span.attributes
    if TOOL_CALL_DIFF_ATTRIBUTE in attributes or AGENT_RUN_DIFF_ATTRIBUTE in attributes:
        return True  # These spans are built from log rows, which have a field for the tool name.
    if "mcp.method.name" in attributes and span.name.lower().startswith(_MCP_CLIENT_SPAN_PREFIX):
        return True
    return not span.name.endswith(tool_name) or any(
        value == tool_name for key, value in attributes.items() if key.endswith(_TOOL_NAME_KEY_SUFFIXES)
    )


def _add_span_name_argument(raw_arguments: Any, name_suffix: str) -> str:
    arguments, is_truncated = (_REDACTED_VALUE, False) if raw_arguments is None else parse_value(raw_arguments)
    text = serialize_value(
        {_SPAN_NAME_ARGUMENT: name_suffix} | (arguments if type(arguments) is dict else {_UNNAMED_ARGUMENT: arguments})
    )
    return text[:-1] if is_truncated else text  # Without its closing brace, the text still parses as truncated.


def _find_tool_message(envelope: dict[str, Any]) -> dict[str, Any] | None:
    class_path = envelope.get("id")  # LangChain.js may name the type only here.
    default_type = "tool" if type(class_path) is list and class_path[-1:] == ["ToolMessage"] else None
    for message in (envelope.get("data"), envelope.get("kwargs"), envelope):
        if type(message) is dict and message.get("type", default_type) == "tool" and "tool_call_id" in message:
            return message
    # A LangGraph tool may return a `Command`, whose state update ends with the tool message.
    messages = envelope["update"].get("messages") if type(envelope.get("update")) is dict else None
    last_message = messages[-1] if type(messages) is list and messages else None
    return _find_tool_message(last_message) if type(last_message) is dict and "update" not in last_message else None


def _set_result(execution: ToolExecution, result: Any, *, is_error: bool) -> None:
    execution.result = "null" if result is None else result
    if is_error:
        execution.error_info = execution.error_info or ErrorInfo("refused")


def _get_repr_class(value: Any) -> str:
    """Return the class name if `value` is Python's default repr of an object, and "" otherwise."""
    match = _match_default_repr(value) if type(value) is str else None
    return match[1] if match else ""


def _is_injected(value: Any, parameter_name: str = "") -> bool:
    class_name = _get_repr_class(value)
    return bool(
        class_name and (parameter_name in _INJECTED_PARAMETERS or re.fullmatch(_INJECTED_CLASS_PATTERN, class_name))
    )
