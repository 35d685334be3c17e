import json
import random

import pytest
from recordings.builder import RecordingBuilder, build_model_request
from replay.harness import protocols as provider_protocols

from otel_agent_diff.protocols.model import Request, Response
from otel_agent_diff.protocols.registry import parse_reply
from otel_agent_diff.recordings.redaction import redact_request, redact_response, restore_credentials

SECRET, OTHER_SECRET = "Zq7Lm2Xv9Rt4Kp8Wn3Yb6Hd1", "Aa1Bb2Cc3Dd4Ee5Ff6Gg7Hh8"
TEMPLATES = [
    "use sk-proj-%s now",
    "first line\nghp_%s",
    "Authorization: Bearer %s",
    "Authorization: Basic %s==",
    "postgres://admin:%s@db/main",
    "eyJhbGciOiJI.eyJzdWIiOiIx.%s",
    "-----BEGIN RSA PRIVATE KEY-----\nMIIEow/+%s\nabc=\n-----END RSA PRIVATE KEY-----",
    "export SERVICE_API_KEY=%s\nls",
    'db_password = "%s"',
    "grant_type=refresh&client_secret=%s&scope=a",
    '{"user": "zoë", "password": "a \\"b\\\\ %s\\\\", "count": 1}',
    "{'accessToken': '%s'}",
]


def redact_body(body):
    return redact_request(Request(endpoint="POST host/", body=body)).body


def encode_nested(text, depth):
    for _ in range(depth):
        text = json.dumps({"content": text, "next": "kept"})
    return text.encode()


def build_request(protocol, content=""):
    return Request(endpoint="POST /", protocol=protocol, body=json.dumps({"content": content}).encode())


def build_stream(protocol, text, arguments):
    """Return a response of the stand-in provider, which streams fragments of 5 characters."""
    reply = {"text": text, "calls": [{"id": "call_1", "name": "log_in", "arguments": arguments}], "usage": [1, 1]}
    _, events = provider_protocols.render_reply(protocol, reply, "m")
    body = "".join(provider_protocols.encode_events(protocol, events)).encode()
    return Response(content_type="text/event-stream", body=body)


@pytest.mark.parametrize("template", TEMPLATES)
def test_credential_is_replaced_at_any_depth(template):
    expected_text = redact_body((template % SECRET).encode()).decode()
    assert SECRET not in expected_text
    for depth in range(4):
        redacted = redact_body(encode_nested(template % SECRET, depth))
        assert redacted == encode_nested(expected_text, depth)
        assert redacted == redact_body(redacted) == redact_body(encode_nested(template % OTHER_SECRET, depth))


@pytest.mark.parametrize(
    "text",
    [
        "task-1234567890abcdefgh is at http://localhost:8080?to=a@b.test",
        '{"page_token": "Zq7Lm2Xv9Rt4Kp8W", "idempotency_key": "Zq7Lm2Xv9Rt4Kp8W", "token": "the", "key": "a1"}',
        '{"password": {"type": "string"}, "reset_password": "no", "max_tokens": 12345678}',
        "connect(api_key=api_key, password=user1.password, secret=read_secret2())",
        "Bearer authentication needs a password: otherwise it fails",
        "A" * 64 + "/AIza" + SECRET,
        "hf_hub_download_with_retry_2 and sk-learn",
    ],
)
def test_ordinary_text_is_kept(text):
    for depth in range(3):
        assert redact_body(encode_nested(text, depth)) == encode_nested(text, depth)


def test_missing_key_matches():
    for depth in range(3):
        documents = [json.dumps({"api_key": key, "q": 1}) for key in (SECRET, "x", "", None)]
        assert len({redact_body(encode_nested(document, depth)) for document in documents}) == 1


def test_environment_key_is_replaced(monkeypatch):
    for secret in (SECRET, OTHER_SECRET):
        monkeypatch.setenv("AZURE_OPENAI_API_KEY", secret)
        request = redact_request(Request(endpoint=f"GET host/{secret}/a", body=f"it is {secret}.".encode()))
        assert (request.endpoint, request.body) == ("GET host/<credential>/a", b"it is <credential>.")


@pytest.mark.parametrize("protocol", ["chat", "responses", "anthropic", "gemini"])
def test_credential_across_fragments(protocol):
    """The reply that a replay serves must equal the redacted copy of it in the next recorded request."""
    for template in TEMPLATES:
        text, arguments = template % SECRET, {"password": "correct horse", "note": template % SECRET}
        response = redact_response(build_request(protocol), build_stream(protocol, text, arguments))
        reply = parse_reply(protocol, response)
        assert [reply.text, reply.tool_calls[0].arguments] == json.loads(
            redact_body(json.dumps([text, arguments]).encode())
        )
        assert reply.tool_calls[0].arguments["password"] == "<credential>"
        assert SECRET.encode() not in response.body
    clean_response = build_stream(protocol, "Hello, Zoë.", {"user": "a"})
    assert redact_response(build_request(protocol), clean_response) == clean_response


@pytest.mark.parametrize("protocol", ["chat", "responses", "anthropic", "gemini"])
def test_repeated_credential_is_restored_from_live_request(protocol):
    """Each credential is restored from its own position, and one that the model made up is not restored."""
    recorded_request, live_request = (
        build_request(protocol, json.dumps({"api_key": key, "note": f"Bearer {token}", "password": "hunter2"}))
        for key, token in ((f"sk-{SECRET}", SECRET), (None, OTHER_SECRET))
    )
    arguments = {"access_token": SECRET, "password": "hunter2", "api_key": f"sk-{SECRET}", "secret": "made up"}
    response = redact_response(recorded_request, build_stream(protocol, None, arguments))
    assert all(
        value.startswith("<credential") for value in parse_reply(protocol, response).tool_calls[0].arguments.values()
    )
    assert parse_reply(protocol, restore_credentials(live_request, response)).tool_calls[0].arguments == {
        "access_token": OTHER_SECRET,
        "password": "hunter2",
        "api_key": "<credential>",
        "secret": "<credential>",
    }


def test_credential_in_streamed_reasoning():
    events = [
        {"type": "content_block_delta", "index": 0, "delta": {"type": "thinking_delta", "thinking": fragment}}
        for fragment in ("The key is sk-ant", f"-{SECRET[:8]}", SECRET[8:])
    ]
    body = "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()
    redacted = redact_response(build_request("anthropic"), Response(content_type="text/event-stream", body=body)).body
    assert SECRET[:8].encode() not in redacted
    assert SECRET[8:].encode() not in redacted


def test_file_holds_no_credential(tmp_path):
    builder = RecordingBuilder()
    request = build_model_request("chat", messages=[{"role": "user", "content": f"sk-{SECRET}"}])
    builder.add_event(request, Response(status=401, body=b'{"error": "Incorrect key: sk-%s"}' % SECRET.encode()))
    assert SECRET not in builder.write_file(tmp_path / "run.jsonl").read_text()


def test_random_json_stays_valid():
    generator = random.Random(3)
    pieces = [*"\"'\\:=,{}@\n ", '": "', "password", "api_key", "Bearer ", "://a:", "sk-", SECRET, "é"]
    for _ in range(4000):
        key, value = ("".join(generator.choices(pieces, k=generator.randrange(8))) for _ in range(2))
        document = json.dumps([{key: value}, {"password": value}, value, key, "kept"])
        redacted = redact_body(encode_nested(document, depth := generator.randrange(2)))
        decoded = json.loads(json.loads(redacted)["content"] if depth else redacted)
        assert decoded[4:] == ["kept"]
        assert redact_body(redacted) == redacted
