"""Record and replay blocks of Python code, with real HTTP clients and loopback servers."""

import asyncio
import gzip
import os
import random
import socket
import threading
import time
import urllib.request
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import httpx2
import pytest
import requests
from replay.harness.environment import start_server
from starlette.applications import Starlette
from starlette.responses import JSONResponse, RedirectResponse, Response, StreamingResponse
from starlette.routing import Route
from websockets.asyncio.client import connect as connect_async
from websockets.sync.client import connect

from otel_agent_diff import InputError, ReplayError, recording, replayable, replaying
from otel_agent_diff.recordings.files import read_recording
from otel_agent_diff.replay.providers import PROXY_THREAD_NAME

CHAT_PATH = "/v1/chat/completions"


class Server:
    """A server whose every response differs, so that a live request cannot pass for a replayed one."""

    def __init__(self):
        self.request_count = 0
        self.stream_gate = threading.Event()
        routes = [Route("/{path:path}", self.handle_request, methods=["GET", "POST"])]
        self.origin = start_server(Starlette(routes=routes))

    async def handle_request(self, request):
        self.request_count += 1
        text, path = f"reply {self.request_count}", request.url.path
        if path == "/redirect":
            return RedirectResponse("/target")
        if path == "/gzip":
            return Response(gzip.compress(text.encode()), 429, {"content-encoding": "gzip"}, "text/plain")
        if path == "/stream":
            return StreamingResponse(self.generate_events(), media_type="text/event-stream")
        await asyncio.sleep(float(request.query_params.get("delay", 0)))
        message = {"role": "assistant", "content": text}
        return JSONResponse({"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]})

    async def generate_events(self):
        yield b"data: first\n\n"
        await asyncio.to_thread(self.stream_gate.wait, 5)
        yield b"data: second\n\n"


@pytest.fixture(scope="module")
def server():
    return Server()


@pytest.fixture(scope="module")
def client(server):
    with httpx2.Client(base_url=server.origin) as client:
        yield client


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.jsonl"


def build_body(prompt="Hello"):
    return {"model": "m", "messages": [{"role": "user", "content": prompt}]}


def ask_model(client, prompt="Hello"):
    return client.post(CHAT_PATH, json=build_body(prompt)).text


def assert_replays(server, path, run_agent):
    with recording(path):
        expected = run_agent()
    request_count = server.request_count
    with replaying(path):
        assert run_agent() == expected
    assert server.request_count == request_count
    return expected


@pytest.mark.parametrize("library", [httpx2, httpx])
def test_existing_client_replays_in_any_thread(server, path, library):
    with library.Client(base_url=server.origin) as client, ThreadPoolExecutor() as executor:
        ask_model(client)
        assert_replays(server, path, lambda: [ask_model(client), executor.submit(ask_model, client).result()])


@pytest.mark.parametrize("library", [httpx2, httpx])
def test_identical_concurrent_requests_keep_their_responses(server, path, library):
    generator = random.Random(1)

    async def sample_model(client):
        await asyncio.sleep(generator.random() / 50)
        return (await client.post(CHAT_PATH, json=build_body(), params={"delay": 0.05})).text

    async def run_agent(block):
        async with library.AsyncClient(base_url=server.origin) as client, block:
            return await asyncio.gather(*(sample_model(client) for _ in range(4)))

    expected = asyncio.run(run_agent(recording(path)))
    for _ in range(3):
        assert asyncio.run(run_agent(replaying(path))) == expected


def test_identical_requests_in_threads_keep_their_responses(server, client, path):
    generator = random.Random(2)

    def sample_model(_):
        time.sleep(generator.random() / 50)
        return client.post(CHAT_PATH, json=build_body(), params={"delay": 0.05}).text

    with ThreadPoolExecutor(4) as executor:
        assert_replays(server, path, lambda: list(executor.map(sample_model, range(4))))


@pytest.mark.parametrize("prompts", [["a", "changed"], ["a"], ["a", "b", "b"]])
@pytest.mark.parametrize("error", [None, SystemExit(0), ValueError()])
def test_drift_raises_however_the_block_ends(client, path, prompts, error):
    with recording(path):
        ask_model(client, "a"), ask_model(client, "b")
    with pytest.raises(ReplayError, match="Drift") as raised, replaying(path):
        for prompt in prompts:
            ask_model(client, prompt)
        if error:
            raise error
    assert raised.value.result.verdict == "fail"


def test_exit_restores_every_attribute(client, path, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    owners = [httpx2.HTTPTransport, httpx.AsyncClient, threading.Thread, connect_async]
    attributes = [dict(vars(owner)) for owner in owners]
    with recording(path):
        ask_model(client)
        assert "OPENAI_API_KEY" not in os.environ
    with replaying(path):
        ask_model(client)
        assert os.environ["OPENAI_API_KEY"]
        assert PROXY_THREAD_NAME not in {thread.name for thread in threading.enumerate()}
    assert [dict(vars(owner)) for owner in owners] == attributes
    assert "OPENAI_API_KEY" not in os.environ


def test_recording_streams_as_the_server_does(server, client, path):
    def read_stream():
        with client.stream("GET", "/stream") as response:
            chunks = response.iter_bytes()
            first_chunk = next(chunks)
            server.stream_gate.set()
            return first_chunk + b"".join(chunks)

    server.stream_gate.clear()
    start_time = time.monotonic()
    assert assert_replays(server, path, read_stream) == b"data: first\n\ndata: second\n\n"
    assert time.monotonic() - start_time < 4


def test_errors_redirects_and_uploads_replay(server, client, path):
    def run_agent():
        responses = [
            client.get("/gzip"),
            client.get("/redirect", follow_redirects=True),
            client.get("/redirect"),
            client.post("/upload", files={"file": b"content"}),
        ]
        with pytest.raises(httpx2.ReadTimeout):
            client.get("/slow?delay=1", timeout=0.1)
        return [(response.status_code, response.text) for response in responses]

    assert [status for status, _ in assert_replays(server, path, run_agent)] == [429, 200, 307, 200]


def test_cancelled_request_replays(server, path):
    async def run_agent():
        async with httpx2.AsyncClient(base_url=server.origin) as client:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(client.get("/slow?delay=1"), 0.2)

    assert_replays(server, path, lambda: asyncio.run(run_agent()))


def test_exports_and_requests_of_replayable_functions_are_not_events(server, client, path):
    @replayable
    def fetch_pages() -> list[str]:
        url = server.origin + CHAT_PATH
        return [client.get("/page").text, requests.post(url, json=build_body(), timeout=5).text]

    with recording(path):
        expected = fetch_pages()
        client.post("/v1/traces"), client.post("/v1/traces/ingest")
    assert [event.request.channel for event in read_recording(path).events] == ["function"]
    request_count = server.request_count
    with replaying(path):
        assert fetch_pages() == expected
        client.post("/v1/traces"), client.post("/v1/traces/ingest")
    assert server.request_count == request_count + 1  # The Agents SDK exports to the provider, so that is dropped.


@pytest.mark.parametrize("client_name", ["requests", "urllib", "socket"])
def test_bypass_is_stopped_and_named(server, client, path, monkeypatch, client_name):
    with recording(path):
        ask_model(client)
    url, request_count = server.origin + CHAT_PATH, server.request_count
    if client_name == "socket":  # The other clients are recognized by their path alone.
        monkeypatch.setenv("OPENAI_BASE_URL", server.origin)
    send_request = {
        "requests": lambda: requests.post(url, json=build_body(), timeout=5),
        "urllib": lambda: urllib.request.urlopen(url, b"{}"),
        "socket": lambda: socket.create_connection(("localhost", httpx2.URL(url).port)),
    }[client_name]
    with pytest.raises(ReplayError) as raised, replaying(path), suppress(OSError):
        ask_model(client)
        send_request()
    assert raised.value.result.drift.endpoint.endswith(f":{httpx2.URL(url).port} (through {client_name})")
    assert server.request_count == request_count


def test_bypass_fails_a_recording_but_other_requests_run(server, path):
    with pytest.raises(InputError, match="through requests"), recording(path), suppress(OSError):
        assert requests.get(server.origin + "/page", timeout=5).ok
        requests.post(server.origin + CHAT_PATH, json=build_body(), timeout=5)
    assert not path.exists()


def test_failed_or_empty_block_replaces_no_recording(client, path):
    with recording(path):
        ask_model(client)
    content = path.read_bytes()
    for error in (KeyboardInterrupt, ValueError):
        assert list(path.parent.iterdir()) == [path]
        with pytest.raises(error), recording(path):
            ask_model(client)
            raise error
    with pytest.raises(InputError, match="nothing was recorded"), recording(path):
        pass
    with pytest.raises(InputError, match="no request to a provider succeeded"), recording(path):
        client.get("/gzip")
    assert path.read_bytes() == content
    assert read_recording(path.with_name("run.failed.jsonl")).events


def test_invalid_use_is_refused_on_entry(path):
    with pytest.raises(InputError, match="cannot be nested"), recording(path), recording(path):
        pass
    path.write_text("notes")
    with pytest.raises(InputError, match="is not a recording"), recording(path):
        pytest.fail("the block ran")
    with pytest.raises(InputError, match="cannot be written"), recording(path / "run.jsonl"):
        pytest.fail("the block ran")


def test_calibration_permits_a_new_id(client, path):

    def run_agent():
        call = {"id": "c1", "type": "function", "function": {"name": "get_id", "arguments": "{}"}}
        body = build_body()
        body["messages"].append({"role": "assistant", "tool_calls": [call]})
        body["messages"].append({"role": "tool", "tool_call_id": "c1", "content": str(uuid.uuid4())})
        client.post(CHAT_PATH, json=body)

    with recording(path):
        run_agent()
    with pytest.raises(ReplayError, match="INCOMPLETE"), replaying(path):
        run_agent()
    assert replaying(path).calibrate(run_agent) == path
    with replaying(path) as replay:
        run_agent()
    assert len(replay.result.renamed_values) == 1


def test_websocket_clients_replay_through_the_proxy(provider, path):
    url = os.environ["OPENAI_BASE_URL"].replace("http", "ws") + "/responses"
    message = '{"type": "response.create", "model": "m", "input": [{"role": "user", "content": "sample"}]}'

    async def ask_asynchronously():
        async with connect_async(url) as connection:
            await connection.send(message)
            while '"response.completed"' not in (event := await asyncio.wait_for(connection.recv(), 20)):
                pass
            return event

    def run_agent():
        with connect(url) as connection:
            connection.send(message)
            while '"response.completed"' not in (event := connection.recv(timeout=20)):
                pass
        return event, asyncio.run(ask_asynchronously())

    assert_replays(provider, path, run_agent)
    with connect(url) as connection, pytest.raises(ReplayError, match="WebSocket"), replaying(path):
        connection.send(message)
