import base64
import http.client
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import httpx2
import pytest
from replay.scripted_server import CHAT_BODY, PROXY_VARIABLES, run_scripted_server

from otel_agent_diff.replay.recorder import Recorder
from otel_agent_diff.replay.transports.egress_guard import run_egress_guard


@pytest.fixture
def server(monkeypatch):
    for name in PROXY_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    with run_scripted_server() as server:
        yield server


@contextmanager
def open_guard(*, live_tools):
    session = Recorder()
    with run_egress_guard(session, "http://127.0.0.1:1", live_tools=live_tools) as guard:
        guard.url, guard.bypassed_addresses = guard.build_environment()["HTTPS_PROXY"], session.bypassed_addresses
        with httpx2.Client(proxy=guard.url, trust_env=False) as client:
            yield guard, client


@pytest.mark.parametrize("live_tools", [False, True])
def test_model_request_is_refused_and_named(server, live_tools):
    with open_guard(live_tools=live_tools) as (guard, client):
        assert client.post(f"{server.origin}/orders?id=1", content=b"x" * 200_000).status_code == 200
        assert client.post(f"{server.origin}/v1/chat/completions", json=CHAT_BODY).status_code == 403
    assert [(request.path, len(request.body)) for request in server.requests] == [("/orders?id=1", 200_000)]
    assert "proxy-authorization" not in server.requests[0].headers
    assert guard.bypassed_addresses == [server.address]


def test_tunnel_to_configured_provider_is_refused(server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"https://{server.address}/v1")
    with open_guard(live_tools=True) as (guard, client), pytest.raises(httpx2.ProxyError, match="403"):
        client.get(f"https://localhost:{server.server_address[1]}/")
    assert guard.bypassed_addresses == [server.address]


def test_plain_model_request_in_tunnel_is_refused(server):
    def send_through_tunnel(path):
        url = urlsplit(guard.url)
        credentials = base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
        with closing(http.client.HTTPConnection(url.hostname, url.port)) as connection:
            connection.set_tunnel(*server.server_address, {"Proxy-Authorization": f"Basic {credentials}"})
            connection.request("POST", path, b"{}")
            return connection.getresponse().status

    with open_guard(live_tools=True) as (guard, _):
        assert send_through_tunnel("/orders") == 200
        with pytest.raises(ConnectionError):
            send_through_tunnel("/v1/chat/completions")
    assert (len(server.requests), guard.bypassed_addresses) == (1, [server.address])


def test_other_hosts_need_live_tools(server, monkeypatch):
    """The server is the user's own proxy, so the reserved name is never resolved."""
    monkeypatch.setenv("HTTP_PROXY", f"http://user:secret@{server.address}")
    with open_guard(live_tools=False) as (guard, client):
        assert client.get("http://tools.invalid/orders").status_code == 403
    assert (guard.refused_addresses, guard.bypassed_addresses) == (["tools.invalid:80"], [])
    with open_guard(live_tools=True) as (guard, client):
        assert client.get("http://tools.invalid/orders").status_code == 200
    (request,) = server.requests
    assert request.path == "http://tools.invalid/orders"
    assert request.headers["proxy-authorization"] == f"Basic {base64.b64encode(b'user:secret').decode()}"


def test_password_is_required(server):
    with open_guard(live_tools=True) as (guard, _):
        response = httpx2.get(server.origin, proxy=f"http://{guard.url.rpartition('@')[2]}", trust_env=False)
    assert (response.status_code, server.requests) == (407, [])
