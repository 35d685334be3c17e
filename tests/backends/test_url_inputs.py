"""Pass the URL of a trace where a file is expected."""

import json
import subprocess
import sys
from contextlib import closing
from urllib.parse import quote

import pytest
from backends.fake_backends import Langfuse, Response, Tempo, build_otlp, build_refund
from commands import collect_all_outputs, invoke_cli

from otel_agent_diff import diff
from otel_agent_diff.backends.registry import select_backend
from otel_agent_diff.backends.urls import parse_url
from otel_agent_diff.replay.derived_paths import build_derived_path
from otel_agent_diff.replay.trace_source import load_replay_source

PANES = quote('{"a":{"datasource":"tempo-1","queries":[{"query":"ID","datasource":{"uid":"tempo-1"}}]}}')


@pytest.mark.parametrize(
    ("path", "name", "prefix", "trace_ids", "project"),
    [
        ("/jaeger/trace/ab?uiFind=c", "jaeger", "/jaeger", ("ab",), None),
        ("/api/v3/traces/ab", "jaeger", "", ("ab",), None),
        ("/search?service=x", "jaeger", "", (), None),
        ("/tempo/api/v2/traces/ab", "tempo", "/tempo", ("ab",), None),
        ("/api/search?q=x", "tempo", "", (), None),
        (f"/explore?panes={PANES.replace('ID', 'ab')}", "tempo", "/api/datasources/proxy/uid/tempo-1", ("ab",), None),
        ("/zipkin/traces/ab/", "zipkin", "", ("ab",), None),
        ("/zipkin/api/v2/trace/ab", "zipkin", "", ("ab",), None),
        ("/api/v2/traceMany?traceIds=ab,cd", "zipkin", "", ("ab", "cd"), None),
        ("/s/team/projects/UH%3D/traces/ab?selectedSpanNodeId=x", "phoenix", "/s/team", ("ab",), "UH="),
        ("/projects/UH/spans/ab", "phoenix", "", ("ab",), "UH"),
        ("/redirects/traces/ab", "phoenix", "", ("ab",), None),
        ("/v1/projects/p/spans/otlpv1?trace_id=ab&trace_id=cd", "phoenix", "", ("ab", "cd"), "p"),
        ("/projects/UH/traces", "phoenix", "", (), "UH"),
        ("/project/p/traces/my%20run?observation=c", "langfuse", "", ("my run",), None),
        ("/project/p/traces?peek=ab", "langfuse", "", ("ab",), None),
        ("/project/p/observations?peek=cd&traceId=ab", "langfuse", "", ("ab",), None),
        ("/api/public/traces/ab", "langfuse", "", ("ab",), None),
        ("/ml/#/experiments/7/traces/tr-ab", "mlflow", "/ml", ("tr-ab",), "7"),
        ("/#/experiments/7/traces?selectedEvaluationId=tr-ab", "mlflow", "", ("tr-ab",), "7"),
        ("/#/experiments/7/runs", "mlflow", "", (), "7"),
        ("/api/3.0/mlflow/traces/get?trace_id=tr-ab", "mlflow", "", ("tr-ab",), None),
    ],
)
def test_path_selects_backend_and_trace(start_server, path, name, prefix, trace_ids, project):
    server = start_server(lambda _: Response(500))
    backend = select_backend(parse_url(server.url + path), None, 1)
    with closing(backend.client):
        assert (backend.name, backend.route, server.requests) == (name, (prefix, trace_ids, project), [])


@pytest.mark.parametrize(
    ("server_class", "path"),
    [
        (Tempo, "/api/v2/traces/ID"),
        (Tempo, "/api/traces/ID"),
        (Tempo, f"/explore?schemaVersion=1&panes={PANES}"),
        (Langfuse, "/project/p/traces/ID"),
        (Langfuse, "/api/public/v2/observations?traceId=ID&limit=1"),
    ],
)
def test_diff_passes_original_and_fails_changed_trace(start_server, tmp_path, server_class, path):
    original, changed = build_refund(1, result="x" * 300), build_refund(2, amount=99, result="x" * 300)
    url = start_server(server_class(original, changed)).url + path
    original_path = original.write_otlp(tmp_path / "original.json")
    assert diff(original_path, url.replace("ID", original.trace_id)).verdict == "pass"
    assert diff(url.replace("ID", original.trace_id), url.replace("ID", changed.trace_id)).verdict == "fail"
    exit_status, output = invoke_cli("show", url.replace("ID", "ab" * 16))
    assert exit_status == 2
    assert f"has no trace {'ab' * 16}." in output


@pytest.mark.parametrize("prefix", ["x" * 3000, "é" * 1500], ids=["ascii", "multibyte"])
def test_arguments_that_tempo_truncated_do_not_match(start_server, prefix):
    traces = build_refund(1, amount=f"{prefix} paid"), build_refund(2, amount=f"{prefix} denied")
    url = start_server(Tempo(*traces)).url
    assert diff(*(f"{url}/api/v2/traces/{trace.trace_id}" for trace in traces)).verdict == "incomplete"


def test_partial_tempo_trace_is_incomplete(start_server):
    trace = build_refund(1)
    url = f"{start_server(Tempo(trace, partial_ids=[trace.trace_id])).url}/api/v2/traces/{trace.trace_id}"
    assert diff(url, url).verdict == "incomplete"


@pytest.mark.parametrize("path", ["/trace/ID", "/api/traces/ID", "/project/p/traces/ID"])
def test_server_with_only_legacy_api_is_read(start_server, path):
    trace = build_refund(1)
    documents = {
        f"/api/traces/{trace.trace_id}": {"batches": build_otlp(trace)["resourceSpans"]},
        f"/api/public/traces/{trace.trace_id}": {"observations": Langfuse(trace).rows},
    }
    server = start_server(lambda request: documents.get(request.path, Response(404)))
    assert diff(trace.build_card(), server.url + path.replace("ID", trace.trace_id)).verdict == "pass"


def test_every_command_reads_url_and_omits_its_credentials(start_server, tmp_path):
    trace = build_refund(1)
    server = start_server(Tempo(trace))
    url = f"{server.url.replace('//', '//me:s3cret@')}/api/v2/traces/{trace.trace_id}?token=s3cret"
    outputs = collect_all_outputs(url, url, tmp_path) | {"stats": invoke_cli("stats", url, url)}
    assert [label for label, (exit_status, _) in outputs.items() if exit_status in (1, 2)] == []
    assert "s3cret" not in json.dumps(outputs)
    assert {request.headers["authorization"] for request in server.requests} == {"Basic bWU6czNjcmV0"}
    assert len(load_replay_source(url).events) == 3
    assert str(build_derived_path(url, "fork")) == "trace.fork.jsonl"


@pytest.mark.parametrize(
    ("path", "expected_text"),
    [
        ("/search?service=x", "otel-agent-diff fetch"),
        ("/dashboard", "is not the URL of a trace"),
        ("/trace/ab...cd", "is not a trace id"),
        ("/api/v2/trace/..%2F..%2Fadmin", "is not a trace id"),
        ("/explore?panes=%7B", "exactly one Tempo data source"),
        ("99999/trace/ab", "the URL is invalid"),
    ],
)
def test_url_without_valid_trace_id_sends_no_request(start_server, path, expected_text):
    server = start_server(lambda _: Response(500))
    exit_status, output = invoke_cli("show", server.url + path)
    assert (exit_status, server.requests) == (2, [])
    assert expected_text in output


def test_usage_error_omits_password_of_url():
    exit_status, output = invoke_cli("show", "a.json", "http://me:s3cret@127.0.0.1/trace/ab")
    assert exit_status == 2
    assert "(http://127.0.0.1/trace/ab)" in output


def test_diff_of_files_imports_no_backend(tmp_path):
    path = build_refund(1).write_otlp(tmp_path / "trace.json")
    script = "import sys; from otel_agent_diff.cli.dispatch import run_cli; run_cli(sys.argv[1:]); print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", script, path, path], text=True)
    assert "PASS" in output
    assert not {"otel_agent_diff.backends", "httpx2"} & set(output.split())
