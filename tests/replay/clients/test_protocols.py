"""Check that the providers' own clients read rendered and rewritten responses as `parse_reply` does."""

import json
import threading
from functools import partial

import anthropic
import httpx2
import openai
import pytest
from google import genai
from protocols.streams import build_events, encode_stream
from websockets.sync.server import serve

from otel_agent_diff.protocols.model import Reply, ToolCall
from otel_agent_diff.protocols.registry import (
    build_error_response,
    build_request,
    is_final_event,
    parse_reply,
    render_reply,
    rewrite_response,
)
from otel_agent_diff.protocols.sse import parse_events

ORIGIN = "http://127.0.0.1"
MESSAGES = [{"role": "user", "content": "Hi"}]
ARGUMENTS = [{"path": "C:\\new\n😀"}, {"ids": [1, {"a": None}]}]
CALLS = [ToolCall(f"call_{index}", f"tool_{index}", arguments) for index, arguments in enumerate(ARGUMENTS)]


def create_openai_client(http_client):
    return openai.OpenAI(api_key="key", base_url=f"{ORIGIN}/v1", http_client=http_client)


def create_azure_client(http_client):
    return openai.AzureOpenAI(api_key="key", azure_endpoint=ORIGIN, api_version="2024-10-21", http_client=http_client)


def create_anthropic_client(http_client):
    return anthropic.Anthropic(api_key="key", base_url=ORIGIN, http_client=http_client)


def create_anthropic_vertex_client(http_client):
    options = {"region": "global", "project_id": "p", "access_token": "token", "base_url": f"{ORIGIN}/v1"}
    return anthropic.AnthropicVertex(**options, http_client=http_client)


def create_gemini_client(http_client, vertexai=False):
    return genai.Client(
        vertexai=vertexai, api_key="key", http_options={"base_url": ORIGIN, "httpx_client": http_client}
    )


def request_chat(client, is_streamed):
    if is_streamed:
        with client.chat.completions.stream(model="m", messages=MESSAGES) as stream:
            completion = stream.get_final_completion()
    else:
        completion = client.chat.completions.create(model="m", messages=MESSAGES)
    message = completion.choices[0].message
    calls = [ToolCall(c.id, c.function.name, json.loads(c.function.arguments)) for c in message.tool_calls or []]
    return message.content, calls, completion.usage.prompt_tokens


def request_responses(client, is_streamed):
    if is_streamed:
        with client.responses.stream(model="m", input="Hi") as stream:
            text = "".join(event.delta for event in stream if event.type == "response.output_text.delta")
            response = stream.get_final_response()
        assert text == response.output_text
    else:
        response = client.responses.create(model="m", input="Hi")
    items = [item for item in response.output if item.type == "function_call"]
    calls = [ToolCall(item.call_id, item.name, json.loads(item.arguments)) for item in items]
    return response.output_text or None, calls, response.usage.input_tokens


def request_anthropic(client, is_streamed):
    if is_streamed:
        with client.messages.stream(model="m", max_tokens=9, messages=MESSAGES) as stream:
            message = stream.get_final_message()
    else:
        message = client.messages.create(model="m", max_tokens=9, messages=MESSAGES)
    text = "".join(block.text for block in message.content if block.type == "text")
    calls = [ToolCall(block.id, block.name, block.input) for block in message.content if block.type == "tool_use"]
    return text or None, calls, message.usage.input_tokens + (message.usage.cache_read_input_tokens or 0)


def request_gemini(client, is_streamed):
    if is_streamed:
        chunks = list(client.models.generate_content_stream(model="m", contents="Hi"))
    else:
        chunks = [client.models.generate_content(model="m", contents="Hi")]
    text = "".join(part.text or "" for chunk in chunks for part in chunk.parts or [] if not part.thought)
    calls = [ToolCall(call.id, call.name, call.args) for chunk in chunks for call in chunk.function_calls or []]
    return text or None, calls, chunks[-1].usage_metadata.prompt_token_count


CLIENTS = {
    "chat": (create_openai_client, request_chat),
    "chat-azure": (create_azure_client, request_chat),
    "responses": (create_openai_client, request_responses),
    "responses-azure": (create_azure_client, request_responses),
    "anthropic": (create_anthropic_client, request_anthropic),
    "anthropic-vertex": (create_anthropic_vertex_client, request_anthropic),
    "gemini": (create_gemini_client, request_gemini),
    "gemini-vertex": (partial(create_gemini_client, vertexai=True), request_gemini),
}


def call_client(client_name, is_streamed, build_response):
    """Return the text, calls and input token count that the client reads, which `parse_reply` must also read."""
    replies = []

    def handle_request(http_request):
        request = build_request(http_request.method, str(http_request.url), http_request.content)
        assert request.protocol == client_name.partition("-")[0]
        response = build_response(request)
        replies.append(parse_reply(request.protocol, response))
        return httpx2.Response(response.status, headers={"content-type": response.content_type}, content=response.body)

    create_client, send_request = CLIENTS[client_name]
    with httpx2.Client(transport=httpx2.MockTransport(handle_request)) as http_client:
        result = send_request(create_client(http_client), is_streamed)
    assert [result] == [(reply.text, reply.tool_calls, reply.input_tokens) for reply in replies]
    return result


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("client_name", CLIENTS)
def test_client_reads_rendered_reply(client_name, is_streamed):
    for text, calls in [("Hé\n\ndata: 😀\u2028", []), (None, CALLS), ("Checking.", CALLS)]:
        reply = Reply(text=text, tool_calls=calls, input_tokens=17, output_tokens=5)

        assert call_client(client_name, is_streamed, partial(render_reply, reply=reply)) == (text, calls, 17)


@pytest.mark.parametrize("terminator", ["\n", "\r\n"])
@pytest.mark.parametrize("protocol", ["chat", "responses", "anthropic", "gemini"])
def test_client_reads_rewritten_stream(protocol, terminator):
    events = build_events(protocol, "Saved to /tmp/old.", [{"path": "/tmp/old\n😀"}, ARGUMENTS[1]])
    response = encode_stream(events, terminator, has_comment=protocol != "gemini")  # google-genai rejects comments.
    rewritten = rewrite_response(protocol, response, lambda text, _key: text.replace("/tmp/old", "C:\\new"))

    assert call_client(protocol, True, lambda _request: rewritten) == ("Saved to C:\\new.", CALLS, 17)


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("client_name", CLIENTS)
def test_client_raises_error_without_retry(client_name, is_streamed):
    requests = []

    def reject_request(request):
        requests.append(request)
        return build_error_response("drift at event 2")

    with pytest.raises(
        (openai.BadRequestError, anthropic.BadRequestError, genai.errors.ClientError), match="at event 2"
    ):
        call_client(client_name, is_streamed, reject_request)
    assert len(requests) == 1


@pytest.mark.parametrize(
    ("client_name", "model"),
    [
        ("chat", openai.types.chat.ChatCompletion),
        ("responses", openai.types.responses.Response),
        ("anthropic", anthropic.types.Message),
        ("gemini", genai.types.GenerateContentResponse),
    ],
)
def test_rendered_document_passes_strict_validation(client_name, model):
    """Frameworks such as Pydantic AI validate what the client only constructs."""

    def render_validated_reply(request):
        response = render_reply(request, Reply(text="Hi", tool_calls=CALLS))
        model.model_validate_json(response.body)
        return response

    call_client(client_name, False, render_validated_reply)


def test_websocket_client_reads_rendered_reply_and_error():
    def handle_connection(connection):
        request = build_request("POST", f"ws://localhost{connection.request.path}", connection.recv(decode=False))
        for event in parse_events(render_reply(request, Reply(text="Hi", tool_calls=CALLS)).body):
            connection.send(event.data)
        connection.recv()
        connection.send(build_error_response("drift at event 2").body.decode())

    with serve(handle_connection, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        client = openai.OpenAI(api_key="key", base_url=f"{ORIGIN}:{server.socket.getsockname()[1]}/v1")
        with client.responses.connect() as connection:
            final_events = []
            for _ in range(2):
                connection.send({"type": "response.create", "model": "m", "input": "Hi"})
                while not is_final_event((event := connection.recv()).to_json(warnings=False)):
                    pass
                final_events.append(event)

    completion, error = final_events
    assert completion.response.output_text == "Hi"
    assert [item.name for item in completion.response.output[1:]] == ["tool_0", "tool_1"]
    assert "drift at event 2" in error.to_json(warnings=False)
