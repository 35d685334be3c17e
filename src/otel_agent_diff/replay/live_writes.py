"""Find the tool call in a model's response that would perform a write for real during a replay."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from otel_agent_diff.protocols.model import ProtocolName, Request, Response, ToolCall
from otel_agent_diff.protocols.registry import parse_reply, split_request
from otel_agent_diff.recordings.model import Event
from otel_agent_diff.replay.tool_events import CLASS_NAMES_KEY, is_mcp_tool_call
from otel_agent_diff.values.effects import classify_arguments, is_shell_tool
from otel_agent_diff.values.parsing import parse_value
from otel_agent_diff.values.tool_names import HANDOFF_PREFIX, contains_verb, is_answer_tool, is_read_tool

_is_class_name = re.compile(r"(?:[A-Z][a-z\d]*)+").fullmatch
# A tool call in a model API without a protocol, such as Ollama, Cohere or Bedrock, in any framing of a stream.
_find_call_object = re.compile(r'"(?:function|function_?[cC]all|tool_?[uU]se)"\s*+:\s*+(?=\{)').search
_TOOL_CHOICE_KEYS = ("tool_choice", "toolChoice", "toolConfig", "tool_config", "function_call")
_find_forced_choice = re.compile(
    r'(?i)(?:^\[|"(?:type|mode)": )"(?:required|any|tool)"|^\[\{(?:"type": "function"|"function":|"name":)'
).search
_split_namespace = re.compile(r"__|[.:/]").split


class LiveWriteDetector:
    """A tool is served only if it was recorded and is registered in this replay.

    A recorded tool may no longer be replayable, and a registered name may belong to another function.
    """

    def __init__(self, events: list[Event]) -> None:
        self._replayable_names: set[str] = set()
        self._events = events
        self._recorded_names = {name for name, _ in _iterate_recorded_calls(events)}

    def register_replayable_tools(self, names: Iterable[str]) -> None:
        self._replayable_names.update(self._recorded_names.intersection(map(_remove_namespace, names)))

    def find_live_write(self, index: int, request: Request, response: Response) -> str | None:
        """Return the name of the first live write that `response`, of the event `index`, asks for."""
        calls = _list_tool_calls(request, response)
        writes = (call.name for call in calls if is_write_call(call) and not self._is_served(index, call))
        may_be_output = index == len(self._events) - 1 and _requires_tool_call(request)
        return next((name for name in writes if not (may_be_output and _is_schema_name(name))), None)

    def _is_served(self, index: int, call: ToolCall) -> bool:
        if _remove_namespace(call.name) in self._replayable_names:
            return True
        # A framework may prefix a name, as in `tickets_close_ticket`. The recorded call that follows confirms that.
        return any(
            name in self._replayable_names
            and call.name.endswith((f"_{name}", f"-{name}"))
            and isinstance(call.arguments, dict)
            and call.arguments.keys() == arguments.keys() - {CLASS_NAMES_KEY}
            for name, arguments in _iterate_recorded_calls(islice(self._events, index + 1, None))
        )


def _list_tool_calls(request: Request, response: Response) -> list[ToolCall]:
    is_background_poll = request.endpoint.startswith("GET /responses/")
    protocol: ProtocolName | None = "responses" if is_background_poll else request.protocol
    if protocol:
        reply = parse_reply(protocol, response)
        return reply.tool_calls if reply else []
    return list(_iterate_plain_calls(response.body)) if request.channel == "http" else []


def _iterate_plain_calls(body: bytes) -> Iterator[ToolCall]:
    text, offset = body.decode(errors="replace"), 0
    while match := _find_call_object(text, offset):
        try:
            call, offset = json.JSONDecoder().raw_decode(text, match.end())
        except (ValueError, RecursionError):  # The body is truncated, so no client can run the call.
            return
        is_definition = "parameters" in call or "description" in call
        if isinstance(name := call.get("name"), str) and name and not is_definition:
            arguments = call.get("arguments") or call.get("input") or call.get("args") or {}
            yield ToolCall(None, name, parse_value(arguments)[0])


def is_write_call(call: ToolCall) -> bool:
    if _is_output_tool(call.name) or _is_handoff(call):
        return False
    effect = classify_arguments(call.name, call.arguments, False)
    return effect != "read" if effect else not is_read_tool(call.name)


def _is_output_tool(name: str) -> bool:
    return is_answer_tool(name) or name.startswith("final_result_")  # Pydantic AI has one for each member of a union.


def _requires_tool_call(request: Request) -> bool:
    """Return whether `request` forbids a text answer, as one does that receives structured output through a tool."""
    parameters = split_request(request)[0]
    if not isinstance(parameters, dict):
        return False
    choices = [parameters[key] for key in _TOOL_CHOICE_KEYS if key in parameters]
    return bool(_find_forced_choice(json.dumps(choices)))


def _is_schema_name(name: str) -> bool:
    """Return whether `name` is a class name, such as `WeatherReport`, which LangChain and Instructor use for output."""
    return bool(_is_class_name(name)) and not contains_verb(name) and not is_shell_tool(name)


def _is_handoff(call: ToolCall) -> bool:
    """Return whether `call` transfers control to an agent, unlike `transfer_to_account(amount=5)`."""
    return call.name.startswith((HANDOFF_PREFIX, "transfer_back_to_")) and (
        not call.arguments or call.name.endswith("agent")
    )


def _iterate_recorded_calls(events: Iterable[Event]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the name and arguments of each call of a function or an MCP tool in `events`."""
    for event in events:
        request, parameters = event.request, event.request.parameters
        if request.channel == "function" and isinstance(parameters, dict):
            yield _remove_namespace(request.endpoint), parameters
        elif is_mcp_tool_call(request) and isinstance(parameters, dict):
            arguments = parameters.get("arguments")
            yield _remove_namespace(str(parameters.get("name"))), arguments if isinstance(arguments, dict) else {}


def _remove_namespace(name: str) -> str:
    return _split_namespace(name)[-1]
