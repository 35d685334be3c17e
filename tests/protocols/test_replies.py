import json
import random

import msgspec
import pytest
from protocols.streams import PROTOCOLS, build_events, encode_array_stream, encode_document, encode_stream

from otel_agent_diff.protocols.model import Reply, Response, ToolCall
from otel_agent_diff.protocols.registry import (
    build_request,
    is_final_event,
    parse_reply,
    parse_response_output,
    render_reply,
    rewrite_response,
)
from otel_agent_diff.protocols.sse import ServerSentEvent, encode_events, parse_events

ARGUMENTS = [{"city": "Zürich"}, {"ids": [1, 2]}]
CALLS = [ToolCall(f"call_{index}", f"tool_{index}", arguments) for index, arguments in enumerate(ARGUMENTS)]
REPLY = Reply(text="Hé 😀", tool_calls=CALLS, finish_reason="tool_call", model="m", input_tokens=17, output_tokens=5)
TARGETS = [
    ("/v1/chat/completions", {}),
    ("/v1/chat/completions", {"stream": True}),
    ("/v1/responses", {}),
    ("/v1/responses", {"stream": True}),
    ("/v1/responses", {"type": "response.create"}),
    ("/v1/messages", {}),
    ("/v1/messages", {"stream": True}),
    ("/v1/models/m:generateContent", {}),
    ("/v1/models/m:streamGenerateContent", {}),
    ("/v1/models/m:streamGenerateContent?alt=sse", {}),
]


@pytest.mark.parametrize("terminator", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_parse_stream(protocol, terminator):
    assert parse_reply(protocol, encode_stream(build_events(protocol, REPLY.text, ARGUMENTS), terminator)) == REPLY


def test_parse_gemini_array_stream():
    assert parse_reply("gemini", encode_array_stream(build_events("gemini", REPLY.text, ARGUMENTS))) == REPLY


@pytest.mark.parametrize("protocol", [*PROTOCOLS, "array"])
def test_truncated_stream_is_a_failed_prefix(protocol):
    protocol, encode = ("gemini", encode_array_stream) if protocol == "array" else (protocol, encode_stream)
    response = encode(build_events(protocol, REPLY.text, ARGUMENTS))
    call_counts = set()
    for length in range(0, len(response.body), 53):
        truncated = msgspec.structs.replace(response, body=response.body[:length], is_aborted=True)
        assert rewrite_response(protocol, truncated, lambda text, _key: text) is truncated
        if reply := parse_reply(protocol, truncated):
            assert REPLY.text.startswith(reply.text or "")
            assert reply.finish_reason == "error" or reply.tool_calls == CALLS
            call_counts.add(len(reply.tool_calls))
    assert call_counts == {0, 1, 2}


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_error_event_fails_the_reply(protocol):
    error_event = {"type": "error", "error": {"message": "Overloaded"}}
    events = build_events(protocol, "Hello")

    reply = parse_reply(protocol, encode_stream([*events[:-1], error_event]))

    assert (reply.text, reply.finish_reason) == ("Hello", "error")
    assert parse_reply(protocol, encode_stream([error_event])) is None
    assert parse_reply(protocol, encode_document(error_event)) is None
    assert parse_reply(protocol, msgspec.structs.replace(encode_stream(events), status=500)) is None


@pytest.mark.parametrize(
    ("protocol", "document", "text", "finish_reason"),
    [
        ("chat", {"choices": [{"message": {"refusal": "No."}, "finish_reason": "stop"}]}, "No.", "stop"),
        (
            "responses",
            {"output": [{"role": "assistant", "content": [{"type": "refusal", "refusal": "No."}]}]},
            "No.",
            "stop",
        ),
        ("anthropic", {"content": [], "stop_reason": "refusal"}, None, "content_filter"),
        ("gemini", {"promptFeedback": {"blockReason": "SAFETY"}}, None, "content_filter"),
    ],
)
def test_parse_refusal(protocol, document, text, finish_reason):
    assert parse_reply(protocol, encode_document(document)) == Reply(text=text, finish_reason=finish_reason)


def test_calls_of_every_choice_and_kind_are_reported():
    messages = [
        {"content": "Hello"},
        {"function_call": {"name": "refund", "arguments": ""}},
        {"tool_calls": [{"id": "a", "type": "custom", "custom": {"name": "sql", "input": "DROP TABLE t"}}]},
    ]
    reply = parse_reply("chat", encode_document({"choices": [{"message": message} for message in messages]}))

    assert reply.text == "Hello"
    assert reply.tool_calls == [ToolCall(None, "refund", {}), ToolCall("a", "sql", "DROP TABLE t")]


def test_only_calls_that_the_client_executes_are_reported():
    output = [
        {"type": "web_search_call", "action": {"query": "a"}},
        {"type": "shell_call", "call_id": "a", "action": {"commands": ["rm a"]}},
        {"type": "custom_tool_call", "call_id": "b", "name": "sql", "input": "SELECT 1"},
    ]

    calls = parse_reply("responses", encode_document({"output": output})).tool_calls

    assert calls == [ToolCall("a", "shell", {"commands": ["rm a"]}), ToolCall("b", "sql", "SELECT 1")]


@pytest.mark.parametrize("position", [{}, {"index": 0}])
def test_parallel_calls_without_distinct_indexes(position):
    deltas = []
    for call in CALLS:
        arguments = json.dumps(call.arguments)
        deltas.append({"id": call.call_id, "function": {"name": call.name, "arguments": arguments[:4]}})
        deltas.append({"function": {"arguments": arguments[4:]}})
    events = [{"choices": [{"delta": {"tool_calls": [delta | position]}}]} for delta in deltas]

    assert parse_reply("chat", encode_stream(events)).tool_calls == CALLS


def test_responses_final_event_without_output():
    events = build_events("responses", REPLY.text, ARGUMENTS)
    output, events[-1]["response"]["output"] = events[-1]["response"]["output"], []

    assert parse_reply("responses", encode_stream(events)) == REPLY
    assert parse_response_output(encode_stream(events)) == ("resp_1", output)
    assert [event for event in events if is_final_event(json.dumps(event))] == events[-1:]


@pytest.mark.parametrize(("path", "parameters"), TARGETS)
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"text": None},
        {"text": None, "tool_calls": [], "finish_reason": "content_filter"},
        {"tool_calls": [], "finish_reason": "stop"},
        {"tool_calls": [], "finish_reason": "length"},
    ],
)
def test_render_and_parse_round_trip(path, parameters, changes):
    body = json.dumps({"model": "m", "messages": [], "input": "Hi", **parameters}).encode()
    request, reply = build_request("POST", f"http://localhost{path}", body), msgspec.structs.replace(REPLY, **changes)

    response = render_reply(request, reply)

    assert parse_reply(request.protocol, response) == reply
    assert (response.content_type == "text/event-stream") == (bool(parameters) or path.endswith("sse"))
    assert response == render_reply(request, reply)


def list_fields(value):
    for key in value if type(value) is dict else range(len(value)) if type(value) is list else ():
        yield value, key
        yield from list_fields(value[key])


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_unexpected_types_never_raise(protocol):
    generator = random.Random(protocol)
    for _ in range(150):
        events = json.loads(json.dumps(build_events(protocol, "Hi", [{"a": 1}], split=lambda text: [text])))
        fields = [field for event in events for field in list_fields(event)]
        for container, key in generator.sample(fields, 6):
            container[key] = generator.choice([None, 1, True, "a", "\ud83d", [], [None], {}, {"a": []}, [{}]])
        response = Response(body=b"".join(b"data: %s\n\n" % json.dumps(event).encode() for event in events))
        parse_reply(protocol, rewrite_response(protocol, response, lambda text, _key: text + '"'))


def test_parse_and_encode_events():
    body = b"\xef\xbb\xbfdata:a\r\ndata:  b\r\n\r\n: comment\n\nretry: 1\n\nevent: x\rdata\r\rdata: c\xe2\x80\xa8d"
    events = [ServerSentEvent("a\n b"), ServerSentEvent("", "x"), ServerSentEvent("c\u2028d")]

    assert parse_events(body) == events
    assert parse_events(encode_events(events)) == events
