"""Check the handling of failed requests, and where credentials are sent."""

import gzip
import time
from itertools import count

import pytest
from backends.fake_backends import Response, Tempo, build_refund, run_server
from commands import invoke_cli

from otel_agent_diff.backends import client, paging, registry
from otel_agent_diff.backends.credentials import Credential

pytestmark = pytest.mark.usefixtures("no_backoff")

TRACE = build_refund(1)
TRACE_PATH = f"/api/v2/traces/{TRACE.trace_id}"
SETTINGS = [
    ("/projects/p/traces/ab", "PHOENIX_ENDPOINT", {"PHOENIX_API_KEY": "s3cret"}, "Bearer s3cret"),
    ("/projects/p/traces/ab", "PHOENIX_BASE_URL", {"PHOENIX_CLIENT_HEADERS": "Authorization=s3cret"}, "s3cret"),
    (
        "/project/p/traces/ab",
        "LANGFUSE_BASE_URL",
        {"LANGFUSE_PUBLIC_KEY": "me", "LANGFUSE_SECRET_KEY": "s3cret"},
        "Basic bWU6czNjcmV0",
    ),
    ("/#/experiments/1/traces/tr-ab", "MLFLOW_TRACKING_URI", {"MLFLOW_TRACKING_TOKEN": "s3cret"}, "Bearer s3cret"),
    (
        "/#/experiments/1/traces/tr-ab",
        "MLFLOW_TRACKING_URI",
        {"MLFLOW_TRACKING_USERNAME": "me", "MLFLOW_TRACKING_PASSWORD": "s3cret"},
        "Basic bWU6czNjcmV0",
    ),
    (TRACE_PATH, "GRAFANA_URL", {"GRAFANA_SERVICE_ACCOUNT_TOKEN": "s3cret"}, "Bearer s3cret"),
    (
        "/trace/ab",
        "OTEL_AGENT_DIFF_BACKEND_URL",
        {"OTEL_AGENT_DIFF_BACKEND_HEADERS": "x-tenant=a, Authorization=Bearer%20s3cret"},
        "Bearer s3cret",
    ),
]


def get_error(url):
    exit_status, output = invoke_cli("show", url)
    assert exit_status == 2, output
    assert "s3cret" not in output
    assert "bWU6czNjcmV0" not in output
    return output


@pytest.mark.parametrize(("path", "url_variable", "variables", "header"), SETTINGS)
def test_credential_goes_only_to_configured_origin(start_server, monkeypatch, path, url_variable, variables, header):
    other_server = start_server(lambda _: Response(401))
    server = start_server(lambda request: Response(400, f"bad: {request.headers['authorization']}"))
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert "no credential was sent" in get_error(other_server.url + path)  # The default origin applies.
    monkeypatch.setenv(url_variable, server.url)
    assert f"is configured for {server.url}" in get_error(other_server.url + path)
    assert "[redacted]" in get_error(server.url + path)

    server.respond = lambda request: Response(302, headers={"location": other_server.url + request.path})
    assert f"no credential was sent to {other_server.url}" in get_error(server.url + path)
    server.respond = lambda _: Response(401, "s3cret")
    assert f"status 401: it rejected {list(variables)[-1]}" in get_error(server.url + path)
    assert {request.headers["authorization"] for request in server.requests} == {header}
    assert not any(request.headers.keys() & {"authorization", "x-tenant"} for request in other_server.requests)


def test_credential_allows_upgrade_to_https_but_no_downgrade():
    assert Credential("", "http://127.0.0.1", {}, ()).is_valid_for("https://127.0.0.1")
    assert not Credential("", "https://127.0.0.1", {}, ()).is_valid_for("http://127.0.0.1")


@pytest.mark.parametrize("value", ["s3cret", "a=s3cret%0Ab", "a=s3creté", "Authorization: Bearer s3cret="])
def test_invalid_header_is_reported_without_its_value(start_server, monkeypatch, value):
    server = start_server(Tempo(TRACE))
    monkeypatch.setenv("OTEL_AGENT_DIFF_BACKEND_URL", server.url)
    monkeypatch.setenv("OTEL_AGENT_DIFF_BACKEND_HEADERS", value)
    assert "BACKEND_HEADERS cannot be sent" in get_error(server.url + TRACE_PATH)


@pytest.mark.parametrize(
    ("response", "expected_text"),
    [
        (Response(200, b"\n<!doctype html><title>Sign in</title>"), "an HTML page instead of JSON"),
        (Response(200, b'{"trace": {"resourceSp'), "22 bytes that are not valid JSON"),
        (Response(200, b"[" * 100_000), "not valid JSON"),
        (Response(200, {"hello": 1}), "returned an invalid trace"),
        (Response(200, b"{}", {"content-length": "99"}), "failed 5 times"),
        (Response(200, b"{}", {"content-encoding": "gzip"}), "failed 5 times"),
        (Response(200, gzip.compress(b" " * 2**21), {"content-encoding": "gzip"}), "exceeds the limit of 1 MiB"),
        (Response(206, {}), "HTTP status 206"),
        (Response(404, b"not found"), "has no trace"),
        (Response(429), "limiting the request rate: HTTP status 429 after 5 attempts"),
        (Response(429, headers={"retry-after": "3600"}), "Retry-After 3,600 s, above the limit of 120 s"),
        (Response(503), "is unavailable"),
        (Response(500, b"disk full"), "HTTP status 500: disk full"),
        (Response(307, headers={"location": TRACE_PATH}), "more than 5 times"),
        (Response(307, headers={"location": "file:///trace.json"}), "redirected to an invalid URL"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_failed_request_names_its_cause(start_server, monkeypatch, response, expected_text):
    monkeypatch.setattr(client, "MAX_RESPONSE_BYTES", 2**20)
    assert expected_text in get_error(start_server(lambda _: response).url + TRACE_PATH)


def test_retry_waits_for_retry_after(start_server):
    failures = [Response(503), Response(429, headers={"retry-after": "0.2"})]
    server = start_server(lambda request: failures.pop() if failures else Tempo(TRACE)(request))
    start_time = time.monotonic()
    assert invoke_cli("show", server.url + TRACE_PATH)[0] == 0
    assert time.monotonic() - start_time >= 0.2
    assert len(server.requests) == 3


def test_timeout_covers_body_that_keeps_arriving(start_server, monkeypatch):
    monkeypatch.setattr(registry, "DEFAULT_TIMEOUT_SECONDS", 0.05)
    server = start_server(lambda _: Response(200, (time.sleep(0.01) or b" " for _ in count())))
    assert "did not respond within 0.05 s" in get_error(server.url + TRACE_PATH)


def test_refused_connection_is_attempted_twice():
    with run_server(Tempo()) as server:
        pass
    assert "failed 2 times" in get_error(server.url + TRACE_PATH)


@pytest.mark.parametrize(("step", "expected_text"), [(0, "repeats a cursor"), (1, "limit of 5 pages")])
def test_endless_listing_is_an_error(start_server, monkeypatch, step, expected_text):
    monkeypatch.setattr(paging, "MAX_PAGES", 5)
    cursors = count(1, step)
    server = start_server(lambda _: {"data": [], "next_cursor": str(next(cursors))})
    assert expected_text in get_error(f"{server.url}/projects/p/traces/ab")
