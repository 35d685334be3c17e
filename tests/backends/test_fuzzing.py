"""Mutate the responses of each backend: the only possible exception is `InputError`."""

import json
import random
from collections import Counter
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta

import pytest
from backends.fake_backends import Langfuse, Response, build_otlp, build_refund
from fuzzing import mutate_json, scale_iterations
from mutation import EDGE_CASE_VALUES

from otel_agent_diff.backends.base import Query
from otel_agent_diff.backends.registry import select_backend
from otel_agent_diff.backends.search import TraceSearch
from otel_agent_diff.backends.urls import parse_url
from otel_agent_diff.errors import InputError
from otel_agent_diff.progress import skip_progress
from otel_agent_diff.sources.fetched import build_fetched_cards
from otel_agent_diff.sources.key_selection import KeySelector
from otel_agent_diff.sources.loader import ReadOptions
from otel_agent_diff.values.hashing import Hasher

VALUES = [*EDGE_CASE_VALUES, float("nan"), {"data": []}, json.loads("[" * 300 + "]" * 300)]
TRACE = build_refund(1)
TRACE_ID = TRACE.trace_id
START = datetime(2027, 1, 1, tzinfo=UTC)
QUERY = Query(START, START + timedelta(seconds=4), "support", (("gen_ai.tool.name", "refund"),))
ATTRIBUTES = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "refund"}
ZIPKIN_SPAN = {"traceId": TRACE_ID, "id": "ab", "timestamp": 1, "duration": 1, "tags": ATTRIBUTES}
PHOENIX_SPAN = {
    "context": {"trace_id": TRACE_ID, "span_id": "ab"},
    "span_kind": "TOOL",
    "start_time": START.isoformat(),
    "end_time": START.isoformat(),
    "attributes": ATTRIBUTES,
}
MLFLOW_INFO = {"trace_id": f"tr-{TRACE_ID}", "tags": {"a": "b"}, "trace_metadata": {}}
# For each backend, the response to the first part of a path that occurs in the request's.
DOCUMENTS = {
    "jaeger": {"/": {"result": build_otlp(TRACE)}},
    "tempo": {
        "search": {"traces": [{"traceID": TRACE_ID}], "metrics": {"completedJobs": 1, "totalJobs": 1}},
        "/": {"trace": build_otlp(TRACE), "metrics": {}},
    },
    "zipkin": {"traces": [[ZIPKIN_SPAN]], "/": [ZIPKIN_SPAN]},
    "phoenix": {"/": {"data": [PHOENIX_SPAN], "next_cursor": None}},
    "langfuse": {"/": {"data": Langfuse(TRACE).rows, "meta": {"cursor": None}}},
    "mlflow": {
        "get-by-name": {"experiment": {"experiment_id": "1"}},
        "search": {"traces": [MLFLOW_INFO], "next_page_token": ""},
        "/": {"trace": {"trace_info": MLFLOW_INFO, "spans": TRACE.spans}},
    },
}


@pytest.mark.parametrize("name", DOCUMENTS)
def test_mutated_response_gives_cards_or_input_error(start_server, name):
    rng, outcomes = random.Random(name), Counter()

    def respond(request):
        document = next(document for part, document in DOCUMENTS[name].items() if part in request.path)
        return mutate_json(document, rng, VALUES) if rng.random() < 0.6 else document

    backend = select_backend(parse_url(start_server(respond).url), name, 30)
    with closing(backend.client):
        for _ in scale_iterations(50):
            search = TraceSearch(backend, QUERY, skip_progress)
            try:
                cards = build_fetched_cards(
                    name, search.iterate_traces(), "all", KeySelector([], Hasher), ReadOptions()
                )
                outcomes["cards" if cards else "none"] += 1
            except InputError as error:
                assert backend.client.base_url in error.problem or error.problem.startswith(name)
                outcomes["error"] += 1
    assert outcomes["cards"]
    assert outcomes["error"]


@contextmanager
def open_backend(start_server, name, respond):
    backend = select_backend(parse_url(start_server(respond).url), name, 30)
    backend.route = backend.route._replace(project="support")
    with closing(backend.client):
        yield backend


@pytest.mark.parametrize("name", DOCUMENTS)
def test_reply_with_another_trace_is_refused(start_server, name):
    with open_backend(start_server, name, lambda _: DOCUMENTS[name]["/"]) as backend:
        assert backend.fetch_trace(TRACE_ID).records
        with pytest.raises(InputError, match=f"(another trace than|has no trace) {'ab' * 16}"):
            backend.fetch_trace("ab" * 16)


@pytest.mark.parametrize(
    ("name", "reply", "expected_text"),
    [
        *((name, {"error": "upstream timeout"}, "upstream timeout") for name in DOCUMENTS),
        ("mlflow", {"error_code": "INTERNAL_ERROR"}, "INTERNAL_ERROR"),
        ("phoenix", {"data": []}, "next_cursor"),
        ("tempo", Response(200, b"{}", {"content-length": str(2**28 + 1)}), "exceeds the limit of 256 MiB"),
    ],
)
def test_failed_search_is_not_an_empty_result(start_server, name, reply, expected_text):
    with open_backend(start_server, name, lambda _: reply) as backend, pytest.raises(InputError, match=expected_text):
        list(backend.search_trace_ids(QUERY))


@pytest.mark.parametrize("name", DOCUMENTS)
def test_deeply_nested_reply_gives_trace_or_input_error(start_server, name):
    data, outcomes = json.dumps(DOCUMENTS[name]["/"]).encode(), set()
    for depth in (1, 480, 990, 9000, 200_000):
        body = data.replace(b'"refund"', b"[" * depth + b"]" * depth) if depth > 1 else data
        try:
            with open_backend(start_server, name, lambda _, body=body: body) as backend:
                outcomes.add(bool(backend.fetch_trace(TRACE_ID).records))
        except InputError as error:
            outcomes.add(backend.client.base_url in error.problem and "error")
    assert outcomes == {True, "error"}
