import json
import random
import time
import uuid
from functools import partial
from itertools import pairwise

import pytest
from protocols.streams import PROTOCOLS, SIGNATURE, build_events, encode_array_stream, encode_document, encode_stream

from otel_agent_diff.protocols.model import Response
from otel_agent_diff.protocols.registry import is_opaque_field, parse_reply, rewrite_response
from otel_agent_diff.protocols.sse import parse_events

OLD_ID, NEW_ID = str(uuid.UUID(int=0xA1 << 100)), str(uuid.UUID(int=0xB2 << 100))
RENAMED_VALUES = {OLD_ID: NEW_ID, "C:\\Temp\\tmpé1": 'D:\\a "b"\\longer\\tmp😀2', "/tmp/tmpk3j_9xq1": "/t"}
FILLERS = [" ", "\n", "\r\n", "\t", "\\", "é", "😀", "\u2028", "data: ", "}", "17", '"', "word", "\\n"]


def rename_values(text, _key=""):
    for old_value, new_value in RENAMED_VALUES.items():
        text = text.replace(old_value, new_value)
    return text


def generate_text(generator):
    return "a" + "".join(generator.choices([*RENAMED_VALUES, *FILLERS], k=generator.randrange(6)))


def split_randomly(generator, text):
    offsets = sorted(generator.choices(range(len(text) + 1), k=generator.randrange(8)))
    return [text[start:end] for start, end in pairwise([0, *offsets, len(text)])]


def build_arguments(text):
    return {"id": text, "type": "thinking", "rows": [{}, {text: [1.5, None]}], "document": json.dumps({"path": text})}


def decode_call(call):
    return call | {"document": json.loads(call["document"])}


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_rewrite_fuzzed_streams(protocol):
    """A client sees the renamed values however they are split, escaped, interleaved and framed."""
    for seed in range(200):
        generator = random.Random(seed)
        text, *values = (generate_text(generator) for _ in range(generator.randint(1, 4)))
        split = partial(split_randomly, generator)
        events = build_events(protocol, text, list(map(build_arguments, values)), split=split)
        if protocol == "gemini" and seed % 2:
            response = encode_array_stream(events)
        else:
            response = encode_stream(events, generator.choice(["\n", "\r\n", "\r"]), generator.random() < 0.5)

        rewritten = rewrite_response(protocol, response, rename_values)

        expected_calls = [decode_call(build_arguments(rename_values(value))) for value in values]
        variants = [rewritten]
        if protocol == "responses":  # The deltas and the `.done` events must each agree with the final event.
            *events, _ = [json.loads(event.data) for event in parse_events(rewritten.body)]
            variants += encode_stream(events), encode_stream([e for e in events if not e["type"].endswith(".done")])
        for variant in variants:
            reply = parse_reply(protocol, variant)
            assert reply.text == rename_values(text), seed
            assert [decode_call(call.arguments) for call in reply.tool_calls] == expected_calls, seed
        assert OLD_ID.encode() not in rewritten.body, seed
        assert len(parse_events(rewritten.body)) == len(parse_events(response.body)), seed
        assert rewrite_response(protocol, response, lambda text, _key: text) is response, seed


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_reasoning_is_opaque(protocol):
    response = encode_stream(build_events(protocol, "Done.", [{"a": 1}], reasoning=f"Use {OLD_ID}."))

    def substitute(text, _key):
        return rename_values(text).replace(SIGNATURE, "corrupt")

    assert rewrite_response(protocol, response, substitute) is response


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_numbers_are_substituted_with_their_key(protocol):
    arguments = {"order_id": 17, "amount": 17, "rows": [{"order_id": [{"amount": 17}, "17", 17]}, 17]}
    response = encode_stream(build_events(protocol, "17", [arguments]))

    rewritten = rewrite_response(protocol, response, lambda text, key: "180" if key == "order_id" else text)

    reply = parse_reply(protocol, rewritten)
    expected_rows = [{"order_id": [{"amount": 17}, "180", 180]}, 17]
    assert reply.tool_calls[0].arguments == {"order_id": 180, "amount": 17, "rows": expected_rows}
    assert reply.text == "17"


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_envelope_is_not_substituted(protocol):
    response = encode_stream(build_events(protocol, "Done.", [{}]))
    replacements = {"17": "18", "0": "9", "m": "n", "call_0": "call_9", "tool_0": "tool_9", "assistant": "user"}

    assert rewrite_response(protocol, response, lambda text, _key: replacements.get(text, text)) is response


def test_only_changed_events_are_encoded_again():
    frame = b'id: 4\r\n: comment\r\ndata: {"choices": [{"delta":\r\ndata: {"content": "%s"}}]}\r\n\r\n'
    response = Response(content_type="text/event-stream", body=frame % OLD_ID.encode() + frame % b"!" + b"data: {\xc3")

    body = rewrite_response("chat", response, rename_values).body

    changed_frame = b'id: 4\r\n: comment\r\ndata: {"choices":[{"delta":{"content":"%s"}}]}\r\n\r\n' % NEW_ID.encode()
    assert body == changed_frame + frame % b"!" + b"data: {\xc3"


def test_surrogate_pair_split_between_events():
    events = build_events("chat", "", split=lambda text: [] if text else [f"{OLD_ID} \ud83d", "\ude00"])

    assert parse_reply("chat", rewrite_response("chat", encode_stream(events), rename_values)).text == f"{NEW_ID} 😀"


def test_truncated_arguments_are_rewritten():
    arguments = json.dumps({"path": "C:\\Temp\\tmpé1", "id": f"{OLD_ID} and"})[:-2]
    call = {"id": "call_0", "function": {"name": "read", "arguments": arguments}}
    response = encode_document({"choices": [{"message": {"tool_calls": [call]}, "finish_reason": "length"}]})

    (new_call,) = parse_reply("chat", rewrite_response("chat", response, rename_values)).tool_calls

    assert json.loads(new_call.arguments + '"}') == {"path": rename_values("C:\\Temp\\tmpé1"), "id": f"{NEW_ID} and"}


def test_vertex_partial_arguments_are_concatenated():
    calls = [{"partialArgs": [{"jsonPath": "$.id", "stringValue": part}]} for part in (OLD_ID[:8], OLD_ID[8:])]
    events = [{"candidates": [{"content": {"parts": [{"functionCall": call}]}}]} for call in [{"name": "a"}, *calls]]

    rewritten = rewrite_response("gemini", encode_stream(events), rename_values)

    assert NEW_ID[:8].encode() in rewritten.body
    assert [call.name for call in parse_reply("gemini", rewritten).tool_calls] == ["a"]


@pytest.mark.parametrize(
    "template",
    [
        b'{\n  "id" : "%s", "total": 1.10, "name": "\\u00e9"\n}',
        b'"%s"',
        b"<a>%s</a>",
        b"[link](%s) \xc3",
        b'{"a": 1}\n{"id": "%s"}\n',
        b'{"a": 1} and then %s',
        b'event: message\ndata: {"id": "%s"}\n\n',
    ],
)
def test_plain_document_keeps_its_formatting(template):
    response = Response(body=template % OLD_ID.encode())

    assert rewrite_response(None, response, rename_values).body == template % NEW_ID.encode()


def test_binary_body_is_not_rewritten():
    response = Response(content_type="image/png", body=b"\x89PNG " + OLD_ID.encode())

    assert rewrite_response(None, response, rename_values) is response


@pytest.mark.parametrize(
    ("container", "key", "expected"),
    [
        ({"type": "thinking", "signature": "a"}, "signature", True),
        ({"type": "redacted_thinking", "data": "a"}, "data", True),
        ({"mimeType": "image/png", "data": "QUJD" * 20}, "data", True),
        ({"text": "a", "thoughtSignature": "b"}, "text", False),
        ({"signature": "a"}, "signature", False),
        ({"format": "uuid", "data": OLD_ID}, "data", False),
    ],
)
def test_is_opaque_field(container, key, expected):
    assert is_opaque_field(container, key) is expected


@pytest.mark.parametrize("unit", ["[", '{"a":', '"\\', "\r", "data:", " ", "[{}", '["', "1"])
def test_repetitive_body_takes_linear_time(unit):
    start_time = time.process_time()
    for protocol, content_type in [("gemini", "application/json"), ("chat", "text/event-stream")]:
        response = Response(content_type=content_type, body=(unit * 30_000).encode())
        assert rewrite_response(protocol, response, rename_values) is response
        assert parse_reply(protocol, response) is None
    assert time.process_time() - start_time < 3


@pytest.mark.parametrize("text", [r"f\u00fcr \uD83D\uDE00", r"ü \u00FC \u00fc", r"a\/b/c \u003c\n", r"\"\\u00fc\""])
def test_arguments_keep_their_escapes(text):
    arguments = f'{{"text": "{OLD_ID} {text} {OLD_ID}",  "total": 1.10}}'
    response = encode_document({"output": [{"type": "function_call", "arguments": arguments}]})

    (call,) = json.loads(rewrite_response("responses", response, rename_values).body)["output"]

    assert call["arguments"] == arguments.replace(OLD_ID, NEW_ID)
