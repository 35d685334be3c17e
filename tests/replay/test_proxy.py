import gzip
import json
import random
import ssl
import subprocess
import threading
from contextlib import contextmanager

import httpx2
import pytest
from replay.scripted_server import (
    CHAT_BODY,
    PROXY_VARIABLES,
    STREAM_HEAD,
    encode_chunk,
    encode_response,
    run_scripted_server,
)
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from otel_agent_diff.errors import InputError
from otel_agent_diff.replay import providers
from otel_agent_diff.replay.engine import ReplayEngine
from otel_agent_diff.replay.recorder import Recorder
from otel_agent_diff.replay.transports.proxy import run_proxy
from otel_agent_diff.replay.transports.upstream import build_upstream_url

CLIENT = httpx2.Client(trust_env=False)
CREATE_MESSAGE = json.dumps({"type": "response.create", "model": "m", "input": "sample"})


@pytest.fixture(autouse=True)
def clear_environment(monkeypatch):
    for name in (*PROXY_VARIABLES, *(variable.name for variable in providers.BASE_URL_VARIABLES)):
        monkeypatch.delenv(name, raising=False)


@contextmanager
def open_chat_url(session, origin):
    with run_proxy(session) as proxy:
        yield proxy.register_upstream(f"{origin}/v1") + "/chat/completions"


def get_response(recorder):
    (event,) = recorder.build_recording().events
    return event.response


def read_until_final_event(websocket):
    messages = [json.loads(websocket.recv(5))]
    while messages[-1]["type"] not in ("response.completed", "error"):
        messages.append(json.loads(websocket.recv(5)))
    return messages


def test_streams_before_response_ends():
    first_chunk_received, recorder = threading.Event(), Recorder()

    def send_stream(handler):
        handler.wfile.write(STREAM_HEAD + encode_chunk(b"data: 1\n\n"))
        if first_chunk_received.wait(5):
            handler.wfile.write(encode_chunk(b"data: 2\n\n") + encode_chunk(b""))

    with (
        run_scripted_server(send_stream) as server,
        open_chat_url(recorder, server.origin) as url,
        CLIENT.stream("POST", url, json=CHAT_BODY) as response,
    ):
        for _ in response.iter_bytes():
            first_chunk_received.set()
    assert (get_response(recorder).body, get_response(recorder).is_aborted) == (b"data: 1\n\ndata: 2\n\n", False)


def test_rate_limit_is_passed_through_and_replayed():
    recorder, headers = Recorder(), ("retry-after: 7", "x-ratelimit-remaining: 0", "content-encoding: gzip")
    with run_scripted_server(encode_response(gzip.compress(b'{"error":1}'), 429, *headers)) as server:
        with open_chat_url(recorder, server.origin) as url:
            live = CLIENT.post(f"{url}?a=b%20c", json=CHAT_BODY, headers={"authorization": "Bearer k"})
        with open_chat_url(ReplayEngine(recorder.build_recording()), server.origin) as url:
            replayed = CLIENT.post(f"{url}?a=b%20c", json=CHAT_BODY)
    (request,) = server.requests
    assert (request.path, request.headers["authorization"]) == ("/v1/chat/completions?a=b%20c", "Bearer k")
    assert request.headers["host"] == server.address
    assert (live.headers["retry-after"], live.headers["x-ratelimit-remaining"]) == ("7", "0")
    assert (live.status_code, live.content) == (replayed.status_code, replayed.content) == (429, b'{"error":1}')


@pytest.mark.parametrize("script", [b"", STREAM_HEAD + encode_chunk(b"data: 1\n\n")], ids=["no response", "stream"])
def test_dropped_connection_is_replayed(script, caplog):
    recorder = Recorder()
    with run_scripted_server(script) as server:
        with open_chat_url(recorder, server.origin) as url, pytest.raises(httpx2.TransportError) as live:
            CLIENT.post(url, json=CHAT_BODY)
        engine = ReplayEngine(recorder.build_recording())
        with open_chat_url(engine, server.origin) as url, pytest.raises(httpx2.TransportError) as replayed:
            CLIENT.post(url, json=CHAT_BODY)
    assert (str(replayed.value), engine.finish().verdict) == (str(live.value), "pass")
    assert not caplog.records


def test_client_disconnect_closes_upstream():
    upstream_closed, recorder = threading.Event(), Recorder()

    def wait_for_close(handler):
        handler.wfile.write(STREAM_HEAD + encode_chunk(b"data: 1\n\n"))
        handler.rfile.read()
        upstream_closed.set()

    with run_scripted_server(wait_for_close) as server, open_chat_url(recorder, server.origin) as url:
        with CLIENT.stream("POST", url, json=CHAT_BODY) as response:
            next(response.iter_bytes())
        assert upstream_closed.wait(5)
    assert (get_response(recorder).body, get_response(recorder).is_aborted) == (b"data: 1\n\n", True)


def test_exit_aborts_open_exchange(caplog):
    def send_endless_stream(handler):
        handler.wfile.write(STREAM_HEAD + encode_chunk(b"data: 1\n\n"))
        handler.rfile.read()

    recorder = Recorder()
    with run_scripted_server(send_endless_stream) as server:
        with open_chat_url(recorder, server.origin) as url:
            response = CLIENT.send(CLIENT.build_request("POST", url, json=CHAT_BODY), stream=True)
        with pytest.raises(httpx2.TransportError):
            response.read()
    assert get_response(recorder).is_aborted
    assert not caplog.records


def test_random_bodies_are_relayed_unchanged():
    generator = random.Random(1)
    with (
        run_scripted_server(lambda handler: handler.wfile.write(encode_response(handler.body))) as server,
        open_chat_url(Recorder(), server.origin) as url,
    ):
        for _ in range(20):
            body = generator.randbytes(generator.choice([1, 100, 200_000]))
            assert CLIENT.post(url, content=body).content == body
            assert CLIENT.post(url, content=gzip.compress(body), headers={"content-encoding": "gzip"}).content == body
        for encoding, body in (("gzip", gzip.compress(b"{}")[:-3]), ("zstd", b"invalid"), ("br", b"")):
            response = CLIENT.post(url, content=body, headers={"content-encoding": encoding})
            assert response.status_code == 400 and encoding in response.text


def test_redirects_are_followed_only_within_origin():
    def send_redirect(handler):
        location = f"{other_server.origin}/x" if handler.path == "/moved" else "/moved"
        handler.wfile.write(encode_response(b"", 307, f"location: {location}"))

    with (
        run_scripted_server() as other_server,
        run_scripted_server(send_redirect) as server,
        open_chat_url(Recorder(), server.origin) as url,
    ):
        assert CLIENT.post(url, json=CHAT_BODY).headers["location"] == f"{other_server.origin}/x"
    assert server.requests[1].body == server.requests[0].body
    assert not other_server.requests


def test_only_registered_urls_are_forwarded():
    with run_scripted_server() as server, run_proxy(Recorder()) as proxy:
        url = proxy.register_upstream(f"{server.origin}/v1")
        prefix = url.removesuffix("/0/v1")
        for invalid_url in (f"{proxy.origin}/x/0/v1", f"{prefix}/1/v1", f"{prefix}/0/v10", f"{url}/%2e%2e/admin"):
            assert CLIENT.post(invalid_url).status_code == 404
        with pytest.raises(InvalidStatus), connect(f"{url.replace('http', 'ws')}/realtime"):
            pass
    assert not server.requests
    assert "only the Responses WebSocket" in proxy.problems[0]


def test_tls_is_verified(tmp_path, monkeypatch):
    def create_certificate(name, *options):
        arguments = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
        paths = f"-subj /CN={name} -keyout {name}.key -out {name}.pem"
        command = ["openssl", *arguments.split(), *paths.split(), *options]
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)

    def send_request(origin):
        with run_proxy(Recorder()) as proxy:
            try:
                return CLIENT.post(proxy.register_upstream(origin)).status_code
            except httpx2.TransportError:
                return proxy.problems[0]

    create_certificate("ca", "-addext", "keyUsage=keyCertSign")
    extensions = ("-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE")
    create_certificate("server", "-CA", "ca.pem", "-CAkey", "ca.key", *extensions)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "server.pem", tmp_path / "server.key")
    with run_scripted_server(ssl_context=context) as server:
        assert "CERTIFICATE_VERIFY_FAILED" in send_request(server.origin)
        assert not server.requests
        for name in ("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"):
            with monkeypatch.context() as patch:
                patch.setenv(name, str(tmp_path / "ca.pem"))
                assert send_request(server.origin) == 200
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        assert "mismatch" in send_request(server.origin.replace("127.0.0.1", "localhost"))


def test_user_proxy_is_obeyed(monkeypatch):
    with run_scripted_server() as user_proxy, run_scripted_server() as server:
        monkeypatch.setenv("HTTP_PROXY", user_proxy.origin)
        with open_chat_url(Recorder(), server.origin) as url:
            CLIENT.post(url, json=CHAT_BODY)
    assert [request.path for request in user_proxy.requests] == [f"{server.origin}/v1/chat/completions"]


def test_websocket_is_recorded_and_replayed(provider):
    def send_messages(session, *messages):
        with run_proxy(session) as proxy:
            url = proxy.register_upstream(f"{provider.origin.replace('http', 'ws')}/v1/responses")
            with connect(url) as websocket:
                return [websocket.send(message) or read_until_final_event(websocket) for message in messages]

    recorder = Recorder()
    live = send_messages(recorder, CREATE_MESSAGE, CREATE_MESSAGE)
    engine = ReplayEngine(recorder.build_recording(), live_tools=True)
    *replayed, (error,) = send_messages(engine, CREATE_MESSAGE, CREATE_MESSAGE, CREATE_MESSAGE)
    assert (replayed, provider.request_count) == (live, 2)
    assert (error["status"], engine.finish().drift.kind) == (400, "extra_request")


def test_websocket_handshake_error_is_recorded():
    recorder = Recorder()
    with (
        run_scripted_server(encode_response(b'{"error":{"message":"bad key"}}', 401)) as server,
        run_proxy(recorder) as proxy,
        connect(proxy.register_upstream(f"ws://{server.address}/v1/responses")) as websocket,
    ):
        websocket.send(CREATE_MESSAGE)
        assert read_until_final_event(websocket) == [{"type": "error", "status": 401, "error": {"message": "bad key"}}]
    assert get_response(recorder).status == 401


@pytest.mark.parametrize("path", ["/messages", "/v1/messages"])
def test_default_anthropic_url_gets_version(path):
    assert build_upstream_url(providers.ANTHROPIC_DEFAULT_URL, path, "") == "https://api.anthropic.com/v1/messages"


def test_base_urls_keep_configured_values(monkeypatch):
    monkeypatch.setenv("OPENAI_API_BASE", "http://127.0.0.1:1/gateway")
    monkeypatch.setenv("OLLAMA_HOST", "localhost")
    base_urls = providers.resolve_base_urls()
    assert base_urls["OPENAI_BASE_URL"] == "http://127.0.0.1:1/gateway"
    assert base_urls["OLLAMA_HOST"] == "http://localhost:11434"
    assert "AZURE_OPENAI_ENDPOINT" not in base_urls
    monkeypatch.setenv("GROQ_BASE_URL", "gateway/v1")
    with pytest.raises(InputError, match="GROQ_BASE_URL is not a valid URL"):
        providers.resolve_base_urls()


def test_provider_hosts():
    assert all(
        map(providers.is_provider_host, ["API.openai.com.", "x.openai.azure.com", "eu-aiplatform.googleapis.com"])
    )
    assert not any(map(providers.is_provider_host, ["api.openai.com.example", "storage.googleapis.com"]))
