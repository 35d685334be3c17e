"""Build requests, responses and recordings for the tests of the replay engine."""

import json
import time
from collections.abc import Callable
from typing import Any

from otel_agent_diff.protocols.model import Reply, Request, Response, ToolCall
from otel_agent_diff.protocols.registry import build_request, parse_reply, render_reply
from otel_agent_diff.recordings.model import Recording
from otel_agent_diff.replay.calibration import calibrate_recording
from otel_agent_diff.replay.engine import ReplayEngine
from otel_agent_diff.replay.recorder import Recorder
from otel_agent_diff.replay.result import ReplayResult

type Send = Callable[[Request], Response]
type Agent = Callable[[Send], object]


def build_chat_request(*messages: str | dict[str, Any], task_path: str = "", **parameters: Any) -> Request:
    items = [{"role": "user", "content": item} if isinstance(item, str) else item for item in messages]
    body = json.dumps({"model": "gpt-4o", "messages": items} | parameters).encode()
    return build_request("POST", "http://127.0.0.1/v1/chat/completions", body, task_path)


def build_function_request(name: str, **arguments: Any) -> Request:
    return Request(channel="function", endpoint=name, body=json.dumps(arguments).encode())


def build_tool_messages(name: str, content: str, call_id: str = "call_1") -> list[dict[str, Any]]:
    call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": "{}"}}
    return [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": call_id, "content": content}]


def build_response(request: Request, text: str | None = "ok", *calls: ToolCall) -> Response:
    if request.protocol is None:
        return Response(body=json.dumps({"result": text}).encode())
    return render_reply(request, Reply(text=text, tool_calls=list(calls)))


def read_reply(response: Response) -> Reply:
    reply = parse_reply("chat", response)
    assert reply, response
    return reply


def record_agent(agent: Agent, respond: Send = build_response) -> Recording:
    recorder = Recorder()

    def send_request(request: Request) -> Response:
        exchange = recorder.handle_request(request)
        exchange.finish(response := respond(request))
        return response

    agent(send_request)
    return recorder.build_recording()


def record_requests(*requests: Request, age_seconds: float = 0) -> Recording:
    recorder, start_time = Recorder(), time.time() - age_seconds
    for index, request in enumerate(requests):
        recorder.add_event(request, build_response(request), start_time + index / 1e4, start_time + (index + 0.5) / 1e4)
    return Recording(events=recorder.build_recording().events, start_time=start_time)


def run_agent(agent: Agent, engine: ReplayEngine) -> ReplayResult:
    agent(engine.handle_request)
    return engine.finish()


def replay_requests(recording: Recording, *requests: Request) -> ReplayResult:
    """Send every request whatever the responses are, as an agent that swallows every exception does."""
    return run_agent(lambda send: list(map(send, requests)), ReplayEngine(recording, live_tools=True))


def calibrate_agent(recording: Recording, agent: Agent) -> tuple[Recording, ReplayResult]:
    return calibrate_recording(recording, lambda engine: run_agent(agent, engine), live_tools=True)
