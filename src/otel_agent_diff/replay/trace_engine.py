"""Replay a recording that was built from a trace, in the protocol that the client speaks.

A trace does not say which tools are replayable, so the event of a tool is required only if its tool is registered.
"""

from collections.abc import Iterable
from typing import Any, override

from msgspec.structs import replace

from otel_agent_diff.protocols.documents import decode_json, encode_json, get_string
from otel_agent_diff.protocols.model import Request, Response, ToolCall
from otel_agent_diff.protocols.registry import (
    build_error_response,
    is_provider_endpoint,
    list_tool_names,
    parse_reply,
    render_reply,
    split_request,
)
from otel_agent_diff.recordings.model import Event, RecordedRequest, Recording
from otel_agent_diff.replay.engine import ReplayEngine
from otel_agent_diff.replay.matching.matcher import Match
from otel_agent_diff.replay.matching.request_diff import list_changes
from otel_agent_diff.replay.providers import is_provider_host
from otel_agent_diff.replay.result import ReplayGap, ReplayResult
from otel_agent_diff.replay.session import LiveExchange, UnrecordedExchange
from otel_agent_diff.replay.tool_events import CLASS_NAMES_KEY, build_mcp_result, is_mcp_tool_call
from otel_agent_diff.replay.trace_adapter import (
    OUTPUT_TOOL_NAME,
    TRACE_ENDPOINT,
    build_trace_request,
    get_missing_content,
    is_trace_recording,
    split_conversation,
)
from otel_agent_diff.values.results import unwrap_result
from otel_agent_diff.values.tool_names import is_answer_tool

_SCOPE_NOTE = (
    "a trace cannot check tool schemas, the model and its parameters, earlier messages, media, or the exit status; "
    "the system prompt and each turn's new messages were compared as data"
)
_CONTENT_REMEDY = "trace with content capture and no attribute length limit, or record with record --recording"
_PROMPT_GAP = ReplayGap("the trace has no system prompt, so the agent's was not compared", _CONTENT_REMEDY)


def create_engine(recording: Recording, *, live_tools: bool = False, is_calibrating: bool = False) -> ReplayEngine:
    """Create the engine for `recording`, which may have been built from a trace."""
    engine_type = TraceEngine if is_trace_recording(recording) else ReplayEngine
    return engine_type(recording, live_tools=live_tools, is_calibrating=is_calibrating)


class TraceEngine(ReplayEngine):
    def __init__(self, recording: Recording, *, live_tools: bool = False, is_calibrating: bool = False) -> None:
        super().__init__(recording, live_tools=live_tools, is_calibrating=is_calibrating)
        events = recording.events
        self.required_indexes: set[int] = set()  # Events of tools that must be served even if unregistered.
        self._replayable_names: set[str] = set()
        self._uncompared_arguments: dict[str, None] = {}
        self._content_gap: ReplayGap | None = None
        self._is_prompt_ignored = False
        self._tool_indexes: dict[str, list[int]] = {}
        self._task_paths: dict[str, str] = {}  # By the id of the first call that a request answers.
        self._calls_by_id: dict[str, list[ToolCall]] = {}
        self._has_prompt = False
        for index, event in enumerate(events):
            request = event.request
            if request.channel == "function":
                self._tool_indexes.setdefault(request.endpoint, []).append(index)
                self._order.release_event(index)  # No model call waits for a tool that may be live.
                continue
            self._has_prompt |= any(node.message["role"] == "system" for node in request.list_messages()[:1])
            self._task_paths.setdefault(request.task_path.rpartition("/")[2], request.task_path)
            if reply := parse_reply(request.protocol, event.response):
                self._calls_by_id |= {call.call_id: reply.tool_calls for call in reply.tool_calls if call.call_id}

    @override
    def handle_request(self, request: Request) -> Response | LiveExchange:
        return UnrecordedExchange(request) if self._is_untraced(request) else super().handle_request(request)

    @override
    def try_handle_request(self, request: Request) -> Response | LiveExchange | None:
        return UnrecordedExchange(request) if self._is_untraced(request) else super().try_handle_request(request)

    @override
    def register_replayable_tools(self, names: Iterable[str]) -> None:
        names = list(names)
        with self._condition:
            self._replayable_names.update(names)
        super().register_replayable_tools(names)

    @override
    def _list_pending_indexes(self) -> list[int]:
        return [index for index in super()._list_pending_indexes() if self._is_required(index)]

    @override
    def finish(self, exit_status: int | None = None) -> ReplayResult:
        with self._condition:
            if pending_indexes := self._list_pending_indexes():
                self._stop_at_missing_content(min(pending_indexes))
            return super().finish(exit_status)

    def _is_required(self, index: int) -> bool:
        event = self._recording.events[index]
        if event.request.channel != "function" or index in self.required_indexes:
            return True
        # A framework may have rejected a failed call before it reached the function.
        outcome = decode_json(event.response.body)
        is_successful = "result" in outcome and not unwrap_result(outcome["result"])[1]
        return is_successful and event.request.endpoint in self._replayable_names

    def _is_untraced(self, request: Request) -> bool:
        """Return whether `request` is traffic of a live tool or an MCP handshake, which no trace holds."""
        if self._is_stopped() or request.protocol or request.channel == "function":
            return False
        if request.channel == "mcp":
            return not is_mcp_tool_call(request)
        method, _, target = request.endpoint.partition(" ")
        is_provider = is_provider_endpoint(request.endpoint) or is_provider_host(target.partition("/")[0])
        return not is_provider and (self._live_tools or method in ("GET", "HEAD"))

    @override
    def _convert_request(self, request: Request) -> RecordedRequest:
        if request.protocol:
            prompt, user_text, results, calls = split_conversation(request.protocol, request, self._calls_by_id)
            if prompt and not self._has_prompt:
                prompt, self._is_prompt_ignored = "", True
            task_path = self._task_paths.get((calls[0].call_id or "") if calls and results else "", "")
            request = build_trace_request(prompt, user_text, results, calls, task_path)
        elif request.channel == "function":
            request = self._convert_call(request.endpoint.rpartition(".")[2], decode_json(request.body))
        elif is_mcp_tool_call(request):
            parameters = decode_json(request.body)
            name = self._find_tool_name(get_string(parameters, "name") or "")
            request = self._convert_call(name, parameters.get("arguments") or {})
        return super()._convert_request(request)

    def _convert_call(self, name: str, arguments: dict[str, Any]) -> Request:
        """Reduce `arguments` to those that a model passed, because a framework adds the defaults of the others."""
        arguments = {key: value for key, value in arguments.items() if key != CLASS_NAMES_KEY}
        candidates = [
            parameters
            for index in self._tool_indexes.get(name, ())
            if index in self._matcher.unmatched_indexes
            and isinstance(parameters := self._recording.events[index].request.parameters, dict)
        ]
        if candidates and len(arguments) == 1 and not any(arguments.keys() & keys for keys in candidates):
            (value,) = arguments.values()
            arguments = value if type(value) is dict else arguments  # The fields of a model are the tool's parameters.
        equal_candidates = (keys for keys in candidates if all(arguments.get(key) == keys[key] for key in keys))
        traced_arguments = next(equal_candidates, candidates[0] if candidates else arguments)
        self._uncompared_arguments |= {f"{name}({key})": None for key in arguments if key not in traced_arguments}
        body = encode_json({key: value for key, value in arguments.items() if key in traced_arguments}).encode()
        return Request(channel="function", endpoint=name, body=body)

    def _find_tool_name(self, name: str) -> str:
        """Return the trace's name for the MCP tool `name`, which frameworks prefix with the server's."""
        prefixed_names = [traced for traced in self._tool_indexes if traced.endswith((f"_{name}", f".{name}"))]
        return prefixed_names[0] if name not in self._tool_indexes and len(prefixed_names) == 1 else name

    @override
    def _commit_match(self, match: Match, request: RecordedRequest) -> None:
        super()._commit_match(match, request)
        events = self._recording.events
        recorded = events[match.index].request
        if recorded.channel == "function" and recorded.task_path.endswith("/"):  # Its sub-agent does not run.
            for index in list(self._matcher.unmatched_indexes):
                if (event := events[index]).request.task_path.startswith(recorded.task_path):
                    self._matcher.commit_match(Match(index, self._matcher.create_unifier(event, self.renaming), []))
                    self._order.release_event(index)

    @override
    def _get_response(self, request: Request, event: Event) -> Response:
        if request.channel == "mcp":
            outcome = decode_json(event.response.body)
            result = build_mcp_result(outcome["result"] if "result" in outcome else outcome["error"]["message"])
            return Response(body=encode_json({"result": result | {"isError": "error" in outcome}}).encode())
        if request.protocol is None or (reply := parse_reply("chat", event.response)) is None:
            return event.response
        tool_names = list_tool_names(request.protocol, split_request(request)[0])
        if OUTPUT_TOOL_NAME not in tool_names and len(names := list(filter(is_answer_tool, tool_names))) == 1:
            calls = [replace(c, name=names[0]) if c.name == OUTPUT_TOOL_NAME else c for c in reply.tool_calls]
            reply = replace(reply, tool_calls=calls)
        return render_reply(request, reply)

    @override
    def _refuse_request(self, request: RecordedRequest) -> Response:
        events = self._recording.events
        indexes = [i for i in self._matcher.unmatched_indexes if events[i].request.endpoint == request.endpoint]
        if not indexes:
            return super()._refuse_request(request)
        # A call id identifies the turn that a request continues, whatever else has changed.
        call_id = request.task_path.rpartition("/")[2]
        continued_indexes = [i for i in indexes if events[i].request.task_path.rpartition("/")[2] == call_id]
        candidates = continued_indexes if request.endpoint == TRACE_ENDPOINT else indexes
        first_end_time = events[(candidates or indexes)[0]].end_time
        concurrent_indexes = [i for i in candidates or indexes if events[i].start_time <= first_end_time]
        if not any(map(self._stop_at_missing_content, [indexes[0], *concurrent_indexes])):
            diffs = [(i, list_changes(events[i], request, self._matcher, self.renaming)) for i in concurrent_indexes]
            self._report_drift(self._build_drift("changed_request", *min(diffs, key=lambda diff: len(diff[1]))))
        return self._build_refusal()

    def _stop_at_missing_content(self, index: int) -> bool:
        """Stop the replay if the trace lacks the content of the event `index`, and return whether it does."""
        reason = get_missing_content(self._recording.events[index])
        if reason and not self._is_stopped():
            self._content_gap = ReplayGap(f"event {index + 1} cannot be replayed: {reason}", _CONTENT_REMEDY)
            self._condition.notify_all()
        return bool(reason)

    @override
    def _is_stopped(self) -> bool:
        return super()._is_stopped() or self._content_gap is not None

    @override
    def _build_refusal(self) -> Response:
        if self._content_gap:
            return build_error_response(f"otel-agent-diff: {self._content_gap.message}")
        return super()._build_refusal()

    @override
    def _build_result(self) -> ReplayResult:
        result, events = super()._build_result(), self._recording.events
        if gaps := [self._content_gap] if self._content_gap else [_PROMPT_GAP] if self._is_prompt_ignored else []:
            result.gaps += gaps
            result.verdict = "fail" if result.drift else "incomplete"
        if result.drift and result.drift.endpoint == TRACE_ENDPOINT:
            result.drift = replace(result.drift, endpoint="")
        if result.drift and result.drift.kind == "missing_request" and result.drift.endpoint in self._replayable_names:
            result.notes.append(
                f"a @replayable function named {result.drift.endpoint} exists, so the call is required; "
                "if the agent's tool is another function, decorate it too, or set a distinct name= on the first"
            )
        result.notes.append(_SCOPE_NOTE)
        if self._uncompared_arguments and not result.drift and not self._content_gap:
            names = ", ".join(self._uncompared_arguments)
            result.notes.append(f"the model did not pass these arguments, so they were not compared: {names}")
        live_names = {
            events[index].request.endpoint: None
            for index in self._matcher.unmatched_indexes
            if events[index].request.channel == "function"
        }
        if live_names and not (result.drift or result.blocked_tool or self._content_gap):
            result.notes.append(f"these tools ran live, so their events were not served: {', '.join(live_names)}")
        return result
