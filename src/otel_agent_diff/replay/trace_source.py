"""Load what a replay serves: a recording, or one run of a trace in the form of a recording."""

__lazy_modules__ = [
    "otel_agent_diff.replay.trace_content",
    "otel_agent_diff.runs.model",
    "otel_agent_diff.sources.key_selection",
    "otel_agent_diff.sources.loader",
    "otel_agent_diff.sources.selection",
    "otel_agent_diff.ingest.trace",
]

import os
from collections.abc import Iterator
from operator import attrgetter
from typing import Any

from otel_agent_diff.errors import InputError
from otel_agent_diff.ingest.trace import Trace
from otel_agent_diff.observations import ModelInput, ModelOutput, ToolRequest, Usage
from otel_agent_diff.protocols.documents import encode_json
from otel_agent_diff.protocols.model import Channel, Message, Reply, Request, Response, ToolCall
from otel_agent_diff.protocols.registry import build_error_response, render_reply
from otel_agent_diff.recordings.files import is_recording_file, read_recording
from otel_agent_diff.recordings.model import Recording
from otel_agent_diff.replay.recorder import Recorder
from otel_agent_diff.replay.trace_adapter import (
    MISSING_CONTENT_KEY,
    OUTPUT_TOOL_NAME,
    TRACE_ENDPOINT,
    build_trace_request,
    parse_result,
)
from otel_agent_diff.replay.trace_content import TraceContent
from otel_agent_diff.runs.model import AgentNode, CallNode, TurnNode
from otel_agent_diff.sources.files import STDIN_PATH, is_url
from otel_agent_diff.sources.key_selection import KeySelector
from otel_agent_diff.sources.loader import ReadOptions, SourceLoader, get_source_name
from otel_agent_diff.sources.selection import select_run
from otel_agent_diff.values.hashing import Hasher
from otel_agent_diff.values.parsing import parse_value

_NANOSECONDS_PER_SECOND = 1e9

type _Exchange = tuple[Request, Response, int, int]  # With the start and end time in nanoseconds.


def load_replay_source(path: str | os.PathLike[str], run: str | None = None) -> Recording:
    """Read the recording at `path`, or convert the run of the trace at `path` that the selector `run` names."""
    if is_recording_file(path) or not (path == STDIN_PATH or is_url(path) or os.path.lexists(path)):
        recording = read_recording(path)
        if run is not None and run != recording.case:
            raise InputError(f"--run {run} selects a run of a trace, but {path} is a recording.", "omit --run")
        return recording
    source_name = get_source_name(path)
    loader = SourceLoader([path], ReadOptions())
    runs = loader.copy_runs()
    card = select_run(loader.build_cards("none", KeySelector([], Hasher)).cards, run, source_name)
    traces = next((traces for traces in runs if any(trace.trace_id == card.run_id for trace in traces)), None)
    if traces is None:
        raise InputError(
            f"{source_name} holds a card, which has digests instead of the content that a replay needs.",
            "pass a recording, or a trace with content",
        )
    return _convert_run(traces, card.unfinished)


def _convert_run(traces: list[Trace], unfinished: list[str]) -> Recording:
    content = TraceContent(traces)
    run = content.run
    exchanges = list(_iterate_exchanges(content))
    if not any(request.protocol for request, *_ in exchanges):
        exchanges = [(*_build_gap("the trace has no model call"), run.start_time, run.start_time)]
    elif unfinished:
        exchanges.append((*_build_gap(f"the trace is incomplete: {unfinished[0]}"), run.end_time, run.end_time))
    recorder = Recorder(run.case)
    for request, response, start_time, end_time in exchanges:
        times = (time / _NANOSECONDS_PER_SECOND for time in (start_time, max(start_time, end_time)))
        recorder.add_event(request, response, *times)
    recording = recorder.build_recording()
    recording.start_time = run.start_time / _NANOSECONDS_PER_SECOND
    return recording


def _iterate_exchanges(content: TraceContent) -> Iterator[_Exchange]:
    """Yield the exchanges of all agents, each turn before its calls.

    A task path is the agent's path, which ends with a slash, and the id of the first call that the request answers.
    A call that runs a sub-agent has the path of that agent.
    """
    pending_agents = [(content.run.root, "/")]
    while pending_agents:
        agent, path = pending_agents.pop()
        call_paths = {call: f"{path}{index}/" for index, call in enumerate(agent.calls) if call.sub_agent}
        pending_agents += [(call.sub_agent, call_path) for call, call_path in call_paths.items() if call.sub_agent]
        calls_by_turn: dict[TurnNode | None, list[CallNode]] = {}
        for call in sorted(agent.calls, key=attrgetter("start_time")):
            if call.kind == "tool":
                calls_by_turn.setdefault(call.turn, []).append(call)
        previous_turn = None
        for turn in [None, *agent.turns]:
            if turn:
                span = turn.observation.metadata
                yield *_convert_turn(content, turn, previous_turn, path), span.start_time, span.end_time
            previous_turn = turn
            for call in calls_by_turn.get(turn, ()):
                if exchange := _convert_call(content, call, call_paths.get(call, f"{path}call")):
                    yield exchange


def _convert_turn(
    content: TraceContent, turn: TurnNode, previous_turn: TurnNode | None, path: str
) -> tuple[Request, Response]:
    observation = turn.observation
    model_input: ModelInput | None = content.get_raw(observation.input)
    output: ModelOutput | None = content.get_raw(observation.output)
    prompt = _find_prompt(content, turn, model_input)
    if model_input is None or not _is_input_complete(content, model_input, prompt):
        return _build_gap("the input of a model call is missing or truncated", task_path=path)
    results = [
        Message(role="tool", call_id=result.call_id, tool_name=result.name, result=result.result)
        for result in model_input.tool_results
    ]
    requests = model_input.previous_requests
    previous_turn = turn.previous_turn or previous_turn
    if not requests and previous_turn and (previous_output := content.get_raw(previous_turn.observation.output)):
        requests = previous_output.tool_requests
    calls = list(map(_convert_tool_request, requests))
    task_path = path + ((calls[0].call_id or "") if calls and results else "")
    request = build_trace_request(prompt, model_input.user_message or "", results, calls, task_path)
    if turn.is_output_unknown and (error_info := observation.error_info):
        # Clients retry most other statuses, and one span covers all attempts.
        return request, build_error_response(f"the model call failed in the trace: {error_info.error_type or 'error'}")
    if (
        output is None
        or turn.is_output_unknown
        or turn.has_unrecorded_calls
        or not _is_output_complete(content, output)
    ):
        return _build_gap("the output of a model call is missing or truncated", task_path=task_path)
    calls = list(map(_convert_tool_request, output.tool_requests))
    if output.is_structured:
        calls.append(ToolCall(None, OUTPUT_TOOL_NAME, parse_value(output.text)[0]))
    usage = observation.usage or Usage()
    reply = Reply(
        text=None if output.is_structured else output.text or None,
        tool_calls=calls,
        finish_reason=observation.finish_reason,
        model=observation.model,
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
    )
    return request, render_reply(request, reply)


def _find_prompt(content: TraceContent, turn: TurnNode, model_input: ModelInput | None) -> str:
    prompt = content.get_raw(turn.observation.system_prompt) or (model_input and model_input.system_prompt)
    return str(prompt or _find_agent_prompt(content, turn.agent))


def _find_agent_prompt(content: TraceContent, agent: AgentNode) -> str:
    return next((content.get_raw(summary.system_prompt) for summary in agent.summaries if summary.system_prompt), "")


def _is_input_complete(content: TraceContent, model_input: ModelInput, prompt: str) -> bool:
    values = [result.result for result in model_input.tool_results]
    if model_input.user_message:
        values.append(model_input.user_message)
    return bool(values) and _are_complete(content, values) and not (prompt and content.is_prompt_incomplete(prompt))


def _is_output_complete(content: TraceContent, output: ModelOutput) -> bool:
    values = [request.arguments for request in output.tool_requests]
    if output.text or output.is_structured:
        values.append(output.text)
    return not output.is_truncated and _are_complete(content, values)


def _are_complete(content: TraceContent, values: list[Any]) -> bool:
    return not any(value is None or content.is_incomplete(value) for value in values)


def _convert_tool_request(request: ToolRequest) -> ToolCall:
    return ToolCall(request.call_id, request.name, parse_value(request.arguments)[0])


def _convert_call(content: TraceContent, call: CallNode, task_path: str) -> _Exchange | None:
    """Return the exchange that serves `call` if its tool is replayable, or None if the call was never made."""
    execution = call.execution
    if execution is None and call.reported_at is None:
        return None
    # The first complete record of each is used. A tool's span has the value before a framework formats it.
    arguments, result = (
        next((raw for raw in map(content.get_raw, digests) if _are_complete(content, [raw])), None)
        for digests in (
            (call.requested_arguments, execution and execution.arguments),
            (execution and execution.result, call.reported_result),
        )
    )
    # Without a span, only the interval in which the call ran is known.
    times = call.start_time, call.end_time if execution else call.start_time
    if arguments is None or (result is None and not call.error_info):
        reason = f"the {'arguments' if arguments is None else 'result'} of {call.name} is missing or truncated"
        return *_build_gap(reason, "function", call.name, task_path), *times
    outcome: dict[str, Any] = {"result": _parse_return_value(result)}
    if call.error_info and (call.error_info.ending == "raised" or result is None):
        message = "" if result is None else str(outcome["result"])
        outcome = {"error": {"type": call.error_info.error_type or "Exception", "message": message}}
    body = encode_json(parse_value(arguments)[0]).encode()
    request = Request(channel="function", endpoint=call.name, body=body, task_path=task_path)
    return request, Response(body=encode_json(outcome).encode()), *times


def _parse_return_value(raw: Any) -> Any:
    """Remove a framework's envelope from `raw`. An object with one key may as well be the function's own value."""
    data = parse_value(raw)[0]
    return data if type(data) is dict and len(data) == 1 and "content" not in data else parse_result(raw)


def _build_gap(
    reason: str, channel: Channel = "http", endpoint: str = TRACE_ENDPOINT, task_path: str = ""
) -> tuple[Request, Response]:
    """Build an exchange that no request matches, and that stops the replay as incomplete."""
    request = Request(
        channel=channel,
        endpoint=endpoint,
        protocol="chat" if channel == "http" else None,
        body=encode_json({MISSING_CONTENT_KEY: reason}).encode(),
        task_path=task_path,
    )
    return request, build_error_response(reason)
