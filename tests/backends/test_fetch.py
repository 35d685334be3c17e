"""Save the results of a search with `fetch`."""

import json

import pytest
from backends.fake_backends import TIME_RANGE, Langfuse, Response, Tempo, build_refund
from commands import invoke_cli
from trace_builder import TraceBuilder

from otel_agent_diff import diff
from otel_agent_diff.backends import paging


@pytest.fixture
def run_fetch(tmp_path):
    """Return a function that runs `fetch`, and returns its exit status, its output and the saved files by stem."""

    def run_command(url, *options):
        exit_status, output = invoke_cli("fetch", url, "--out", tmp_path / "out", *TIME_RANGE, *options)
        return exit_status, output, {path.stem: path for path in tmp_path.glob("out/*")}

    return run_command


@pytest.mark.parametrize("server_class", [Tempo, Langfuse])
@pytest.mark.parametrize("options", [(), ("--traces",)])
def test_fetch_saves_runs_that_match_every_condition(start_server, run_fetch, tmp_path, server_class, options):
    expected = build_refund(1, result="private text", tier="gold", retries=2)
    others = build_refund(2, tier="golden", retries=2), build_refund(3, tier="gold", retries=3)
    server = start_server(server_class(expected, *others))
    conditions = ("--service", "support", "--where", "retries=2", "--where", "tier=gold")
    exit_status, output, paths = run_fetch(server.url, *conditions, *options)
    assert (exit_status, list(paths)) == (0, [expected.trace_id]), output
    assert ("private text" in paths[expected.trace_id].read_text()) == bool(options)
    assert diff(expected.write_otlp(tmp_path / "expected.json"), paths[expected.trace_id]).verdict == "pass"


def test_search_at_limit_is_bisected(start_server, run_fetch, monkeypatch):
    monkeypatch.setattr(paging, "SEARCH_LIMIT", 3)
    traces = [build_refund(seed, offset_seconds=seed // 4 * 700) for seed in range(10)]
    exit_status, output, paths = run_fetch(start_server(Tempo(*traces)).url)
    assert (exit_status, paths.keys()) == (0, {trace.trace_id for trace in traces})
    assert output.startswith("saved 10 cards in ")


def test_search_at_limit_within_one_second_saves_nothing(start_server, run_fetch, monkeypatch):
    monkeypatch.setattr(paging, "SEARCH_LIMIT", 2)
    monkeypatch.setattr(paging, "MAX_SEARCH_LIMIT", 3)
    exit_status, output, paths = run_fetch(start_server(Tempo(*map(build_refund, range(4)))).url)
    assert (exit_status, paths) == (2, {})
    assert "reached the limit of 3 traces" in output


def test_tempo_search_with_unfinished_jobs_is_an_error(start_server, run_fetch):
    server = start_server(lambda _: {"traces": [], "metrics": {"completedJobs": 1, "totalJobs": 2}})
    assert "stopped early" in run_fetch(server.url, "--backend", "tempo")[1]


@pytest.mark.parametrize("options", [(), ("--traces",)])
@pytest.mark.parametrize(("status", "expected_exit_status", "saved_count"), [(404, 3, 2), (401, 2, 0), (503, 2, 0)])
@pytest.mark.usefixtures("no_backoff")
def test_failed_download_is_not_success(start_server, run_fetch, options, status, expected_exit_status, saved_count):
    tempo = Tempo(*map(build_refund, range(3)))
    last_id = max(tempo.traces)
    server = start_server(lambda request: Response(status) if last_id in request.path else tempo(request))
    exit_status, output, paths = run_fetch(server.url, *options)
    assert (exit_status, len(paths)) == (expected_exit_status, saved_count)
    assert last_id in output or "unavailable" in output


def test_partial_trace_marks_only_its_own_card(start_server, run_fetch):
    whole, partial, health_check = build_refund(1), build_refund(2), TraceBuilder(3)
    health_check.add_span("GET /health", None, {})
    _, output, paths = run_fetch(start_server(Tempo(whole, partial, health_check, partial_ids=[partial.trace_id])).url)
    assert paths.keys() == {whole.trace_id, partial.trace_id}
    assert f"warning: run {partial.trace_id} is unfinished" in output
    assert [diff(paths[whole.trace_id], paths[trace.trace_id]).verdict for trace in (whole, partial)] == [
        "pass",
        "incomplete",
    ]


def test_query_values_stay_text(start_server, run_fetch):
    server = start_server(Tempo())
    exit_status, output, _ = run_fetch(server.url, "--service", 'a" || true', "--where", "k=x\\&limit=1")
    assert exit_status == 2
    assert "no trace in" in output
    assert server.requests[-1].parameters["q"] == r'{ resource.service.name = "a\" || true" } && { .k = "x\\&limit=1" }'


def test_trace_id_from_server_stays_inside_output_directory(start_server, run_fetch, tmp_path):
    langfuse = Langfuse(build_refund(1))
    for row in langfuse.rows:
        row["traceId"] = "../../escape&limit=1"
    exit_status, _, paths = run_fetch(start_server(langfuse).url, "--traces")
    assert (exit_status, [len(stem) for stem in paths]) == (0, [64])
    assert list(tmp_path.iterdir()) == [tmp_path / "out"]


def test_fetch_saves_trace_that_url_names(start_server, tmp_path):
    trace = build_refund(1)
    url = f"{start_server(Tempo(trace)).url}/api/v2/traces/{trace.trace_id}"
    assert invoke_cli("fetch", url, "--traces", "--out", tmp_path) == (0, f"saved 1 trace in {tmp_path}\n")
    assert "trace" in json.loads((tmp_path / f"{trace.trace_id}.json").read_text())
    assert "do not apply" in invoke_cli("fetch", url, "--since", "7d", "--out", tmp_path)[1]


@pytest.mark.parametrize(
    ("response", "options", "expected_text"),
    [
        (Response(200, b"<html>"), (), "does not respond like any supported backend"),
        (Response(401), (), "add --backend"),
        (Response(401), ("--backend", "langfuse"), "LANGFUSE_SECRET_KEY"),
        (Response(404), ("--backend", "jaeger"), "requires --service"),
        (Response(404, {"error": {"httpCode": 404}}), ("--backend", "jaeger", "--service", "a"), "no trace in"),
        (Response(501, {"error": {"httpCode": 501}}), ("--backend", "jaeger", "--service", "a"), "status 501"),
        (Response(404), ("--since", "yesterday"), "is not an age or a time"),
        (Response(404), ("--since", "99999999999w"), "is not an age or a time"),
        (Response(404), ("--since", "1h", "--until", "2h"), "set --since before --until"),
        (Response(404), ("--where", "tier"), "is not KEY=VALUE"),
        (Response(404), ("--traces", "--content", "tools"), "do not apply"),
    ],
)
def test_error_names_remedy(start_server, run_fetch, response, options, expected_text):
    exit_status, output, paths = run_fetch(start_server(lambda _: response).url, *options)
    assert (exit_status, paths) == (2, {})
    assert expected_text in output
