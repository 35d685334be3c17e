"""Build recordings from scripted conversations in the Chat Completions protocol."""

import json

from otel_agent_diff.protocols.model import Reply, Request, Response, ToolCall
from otel_agent_diff.protocols.registry import build_request, render_reply
from otel_agent_diff.recordings.files import write_recording
from otel_agent_diff.replay.recorder import Recorder

START_TIME = 1_800_000_000.0
URLS = {
    "chat": "https://provider.test/v1/chat/completions",
    "responses": "https://provider.test/v1/responses",
    "anthropic": "https://provider.test/v1/messages",
    "gemini": "https://provider.test/v1/models/m:streamGenerateContent?alt=sse",
}
TOOLS = [{"type": "function", "function": {"name": "issue_refund", "description": "Refund an order. " * 8}}]


def build_model_request(protocol, **body):
    return build_request("POST", URLS[protocol], json.dumps({"model": "m", **body}).encode())


class RecordingBuilder:
    """Adds events that take one second each, unless `duration` is given."""

    def __init__(self, case=None):
        self._recorder, self._time = Recorder(case), START_TIME

    def add_event(self, request, response, duration=1):
        self._time += 2
        self._recorder.add_event(request, response, self._time, self._time + duration)

    def add_reply(self, request, text=None, calls=()):
        reply = Reply(text=text, tool_calls=list(calls), finish_reason="tool_call" if calls else "stop")
        self.add_event(request, render_reply(request, reply))

    def add_turn(self, messages, text=None, calls=(), **parameters):
        """Add a model call, and append its reply to `messages`."""
        self.add_reply(build_model_request("chat", messages=messages, tools=TOOLS, **parameters), text, calls)
        tool_calls = [
            {"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
            for call_id, name, arguments in ((call.call_id, call.name, call.arguments) for call in calls)
        ]
        messages.append({"role": "assistant", "content": text, "tool_calls": tool_calls})

    def add_call(self, channel, endpoint, arguments, duration=1, **body):
        request = Request(channel=channel, endpoint=endpoint, body=json.dumps(arguments).encode())
        self.add_event(request, Response(body=json.dumps(body).encode()), duration)

    def build_recording(self, exit_status=0):
        recording = self._recorder.build_recording(exit_status)
        recording.start_time = START_TIME
        return recording

    def write_file(self, path, exit_status=0):
        write_recording(self.build_recording(exit_status), path)
        return path


def start_conversation(prompt="Refund order 7."):
    return [{"role": "system", "content": "You are a support agent."}, {"role": "user", "content": prompt}]


def build_result(call_id, value):
    return {"role": "tool", "tool_call_id": call_id, "content": json.dumps(value)}


def build_refund_run(amount=49.9, case="refund"):
    builder, messages = RecordingBuilder(case), start_conversation()
    builder.add_turn(messages, calls=[ToolCall("call_1", "issue_refund", {"order": 7, "amount": amount})])
    builder.add_call("function", "issue_refund", {"order": 7, "amount": amount}, result={"refunded": amount})
    messages.append(build_result("call_1", {"refunded": amount}))
    builder.add_turn(messages, "Refunded, Zoë.", stream=True)
    return builder
