import json

import msgspec
import pytest

from otel_agent_diff.protocols import registry
from otel_agent_diff.protocols.model import ToolCall

BODY = b'{"model": "m", "messages": [{"role": "user"}], "input": "Hi"}'
VERTEX_PATH = "/v1/projects/p/locations/global/publishers"
CALLS = [ToolCall("a", "find", {"id": 1}), ToolCall("b", "refund", {"id": 2})]
BODIES = {
    "chat": {
        "tools": [{"type": "function", "function": {"name": call.name}} for call in CALLS],
        "messages": [
            {"role": "developer", "content": "Be brief."},
            {"role": "user", "content": [{"type": "text", "text": "Hi"}, {"type": "image_url"}]},
            {
                "role": "assistant",
                "tool_calls": [
                    {"id": call.call_id, "function": {"name": call.name, "arguments": json.dumps(call.arguments)}}
                    for call in CALLS
                ],
            },
            *({"role": "tool", "tool_call_id": call.call_id, "content": "ok"} for call in CALLS),
        ],
    },
    "responses": {
        "instructions": "Be brief.",
        "tools": [{"type": "function", "name": call.name} for call in CALLS],
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": "Hi"}, {"type": "input_image"}]},
            {"type": "reasoning", "summary": []},
            *(
                {
                    "type": "function_call",
                    "call_id": call.call_id,
                    "name": call.name,
                    "arguments": json.dumps(call.arguments),
                }
                for call in CALLS
            ),
            *({"type": "function_call_output", "call_id": call.call_id, "output": "ok"} for call in CALLS),
        ],
    },
    "anthropic": {
        "system": [{"type": "text", "text": "Be brief."}],
        "tools": [{"name": call.name} for call in CALLS],
        "messages": [
            {"role": "user", "content": [{"type": "text", "text": "Hi"}, {"type": "image"}]},
            {
                "role": "assistant",
                "content": [
                    {"type": "tool_use", "id": call.call_id, "name": call.name, "input": call.arguments}
                    for call in CALLS
                ],
            },
            {
                "role": "user",
                "content": [{"type": "tool_result", "tool_use_id": call.call_id, "content": "ok"} for call in CALLS],
            },
        ],
    },
    "gemini": {
        "systemInstruction": {"parts": [{"text": "Be brief."}]},
        "tools": [{"functionDeclarations": [{"name": call.name} for call in CALLS]}],
        "contents": [
            {"role": "user", "parts": [{"text": "Hi"}, {"inlineData": {}}]},
            {
                "role": "model",
                "parts": [
                    {"functionCall": {"id": call.call_id, "name": call.name, "args": call.arguments}} for call in CALLS
                ],
            },
            {
                "parts": [
                    {"functionResponse": {"id": call.call_id, "name": call.name, "response": {}}} for call in CALLS
                ]
            },
        ],
    },
}


@pytest.mark.parametrize(
    ("path", "protocol", "endpoint"),
    [
        ("/v1/chat/completions/", "chat", "/chat/completions"),
        (
            "/openai/deployments/d/chat/completions?api-version=1&api-key=k",
            "chat",
            "/deployments/d/chat/completions?api-version=1",
        ),
        ("/openai/v1/responses", "responses", "/responses"),
        ("/v1/messages?beta=true", "anthropic", "/messages?beta=true"),
        ("/anthropic/messages", "anthropic", "/messages"),
        ("/v1beta/models/g%3AgenerateContent?key=k", "gemini", "/models/g:generateContent"),
        (
            f"{VERTEX_PATH}/google/models/g:streamGenerateContent?alt=sse",
            "gemini",
            "/models/g:streamGenerateContent?alt=sse",
        ),
        (f"{VERTEX_PATH}/anthropic/models/c@1:streamRawPredict", "anthropic", "/models/c@1:streamRawPredict"),
        (f"{VERTEX_PATH}/anthropic/models/count-tokens:rawPredict", None, "/models/count-tokens:rawPredict"),
        ("/v1/messages/count_tokens", None, "/messages/count_tokens"),
        ("/v1/responses/resp_1/cancel", None, "/responses/resp_1/cancel"),
        ("/v1/embeddings", None, "/embeddings"),
        ("/v1beta/models/g:countTokens", None, "/models/g:countTokens"),
    ],
)
def test_provider_endpoint_is_independent_of_base_url(path, protocol, endpoint):
    for base_url in ("https://api.example.com", "http://127.0.0.1:8123/gateway/7"):
        request = registry.build_request("POST", base_url + path, BODY)
        assert (request.protocol, request.endpoint) == (protocol, f"POST {endpoint}")
        assert registry.is_provider_endpoint(request.endpoint)
    assert registry.detect_protocol(path) == protocol


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("POST", "/v1/messages", b'{"to": "+41", "text": "Hi"}'),
        ("POST", "/v1/messages", b"to=41"),
        ("GET", "/v1/messages", b""),
        ("POST", "/channels/1/messages", b'{"messages": []}'),
        ("POST", "/forms/1/responses", b'{"input": "yes"}'),
        ("GET", "/v1/responses", b""),
    ],
)
def test_unrelated_api_is_a_plain_document(method, path, body):
    request = registry.build_request(method, f"https://example.com{path}", body)

    assert (request.protocol, request.endpoint) == (None, f"{method} example.com{path}")
    assert not registry.is_provider_endpoint(request.endpoint)


def test_body_identifies_a_model_request_under_any_base_url():
    assert registry.detect_protocol("/tenants/7/messages") is None
    assert registry.build_request("POST", "https://example.com/tenants/7/messages", BODY).protocol == "anthropic"


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://user:pw@Example.com:443/a?b=2&a=3&a=1&access_token=x#c", "example.com/a?a=3&a=1&b=2"),
        ("https://example.com:8443?X-Amz-Signature=1&q=a%20b&code=CH", "example.com:8443/?code=CH&q=a+b"),
        ("https://maps.googleapis.com/a?key=k", "maps.googleapis.com/a"),
        ("http://127.0.0.1:8123/a", "localhost/a"),
        ("http://[::1]:8124/a", "localhost/a"),
    ],
)
def test_plain_endpoint(url, expected):
    assert registry.build_request("GET", url, b"").endpoint == f"GET {expected}"


@pytest.mark.parametrize("path", ["/a?key={}", "/a?token={}", "/services/T01/B02/{}", "/bot12:{}/sendMessage"])
def test_possible_credential_is_hashed_and_compared(path):
    first, second = (
        registry.build_request("GET", "https://example.com" + path.format(c * 24), b"").endpoint for c in "xy"
    )

    assert first != second
    assert "xxx" not in first


@pytest.mark.parametrize(
    ("body", "message_count"),
    [
        (b'{"model": "m", "input":\n [ {"a": 1} , "b"], "seed": 123456789012345678901234567890}', 2),
        (b'{"model": "m", "input": "Hi"}', 0),
        (b'{"model": "m", "input": []}', 0),
        (b'{"type": "response.create"}', 0),
        (b'"text"', 0),
        (b"[1]", 0),
    ],
)
def test_split_and_join_round_trip(body, message_count):
    request = registry.build_request("POST", "http://localhost/v1/responses", body)

    parameters, messages = registry.split_request(request)

    assert len(messages) == message_count
    assert json.loads(registry.join_request(request.protocol, parameters, messages)) == json.loads(body)


def test_lone_surrogate_does_not_hide_the_messages():
    request = registry.build_request("POST", "http://localhost/chat/completions", b'{"messages": ["a\\ud83d"]}')

    assert [msgspec.json.decode(message) for message in registry.split_request(request)[1]] == ["a\\ud83d"]


def test_multipart_boundary_is_ignored():
    template = b'--ID\r\nContent-Disposition: form-data; name="a"\r\n\r\nDATA\r\n--ID--\r\n'

    def split_upload(boundary, data):
        body = template.replace(b"ID", boundary).replace(b"DATA", data)
        return registry.split_request(registry.build_request("POST", "http://localhost/files", body))

    assert split_upload(b"f3a1", b"\xff") == split_upload(b"09bc", b"\xff") != split_upload(b"09bc", b"\xfe")


def test_deeply_nested_body_is_text():
    body = b'{"messages": ' + b"[" * 500_000

    assert registry.split_request(registry.build_request("POST", "http://localhost/messages", body)) == (
        body.decode(),
        [],
    )


@pytest.mark.parametrize(
    ("endpoint", "expected"),
    [("POST /models/g:generateContent", "g"), ("POST /deployments/d/chat/completions", "d"), ("POST /messages", None)],
)
def test_model_name_in_path(endpoint, expected):
    assert registry.get_model_name(endpoint, {}) == expected


def split_example(protocol):
    parameters = dict(BODIES[protocol])
    return parameters, parameters.pop(registry.get_messages_key(protocol))


@pytest.mark.parametrize("protocol", BODIES)
def test_parse_conversation(protocol):
    parameters, messages = split_example(protocol)

    system, user, *others = registry.parse_conversation(protocol, parameters, messages)

    assert [(system.role, system.text), (user.role, user.text)] == [("system", "Be brief."), ("user", "Hi")]
    assert [message for message in (system, user, *others) if message.has_media] == [user]
    assert [call for message in others for call in message.tool_calls] == CALLS
    assert [message.tool_name for message in others if message.role == "tool"] == ["find", "refund"]
    assert [call_id for message in messages for call_id in registry.list_call_ids(protocol, message)] == list("abab")
    assert registry.list_tool_names(protocol, parameters) == ["find", "refund"]


@pytest.mark.parametrize(
    ("protocol", "path", "expected"),
    [
        ("chat", (0, "content"), ("prompt", None)),
        ("chat", (1, "content", 0, "text"), ("user_message", None)),
        ("chat", (2, "tool_calls", 1, "function", "arguments", "id"), ("history", "refund")),
        ("chat", (3, "content", "total"), ("tool_result", "find")),
        ("chat", (9,), ("history", None)),
        ("responses", (5, "output"), ("tool_result", "refund")),
        ("anthropic", (2, "content", 1, "content"), ("tool_result", "refund")),
        ("gemini", (2, "parts", 1, "functionResponse"), ("tool_result", "refund")),
    ],
)
def test_classify_message(protocol, path, expected):
    assert registry.classify_message(protocol, split_example(protocol)[1], path) == expected


@pytest.mark.parametrize(
    ("protocol", "path", "expected"),
    [
        ("chat", ("tools", 1, "function", "description"), ("tool_definition", "refund")),
        ("chat", ("tools",), ("tool_definition", None)),
        ("chat", ("temperature",), ("parameters", None)),
        ("responses", ("input",), ("user_message", None)),
        ("anthropic", ("system", 0, "text"), ("prompt", None)),
        ("gemini", ("tools", 0, "functionDeclarations", 1), ("tool_definition", "refund")),
        (None, ("tools",), ("arguments", None)),
    ],
)
def test_classify_parameter(protocol, path, expected):
    assert registry.classify_parameter(protocol, BODIES.get(protocol), path) == expected
