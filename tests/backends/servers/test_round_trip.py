"""Send the traces of real frameworks to each backend, and compare what it returns with the original file."""

import json
import re
import tarfile
from collections import Counter
from pathlib import Path

import pytest
from backends.servers.processes import list_spans
from commands import invoke_cli

TESTS_DIRECTORY = Path(__file__).parents[2]
SAMPLE_PRODUCERS = ["google-adk", "langgraph-openinference", "pydantic-ai", "vercel-ai"]
# This producer's content is in log records, which these backends do not store.
LOG_CONTENT_FIXTURE = "research-openai-loop-events"
FIXTURES = sorted({path.stem for path in TESTS_DIRECTORY.glob("fixtures/research-*.jsonl")} - {LOG_CONTENT_FIXTURE})


def read_fixture(name):
    return (TESTS_DIRECTORY / "fixtures" / f"{name}.jsonl").read_text()


def replace_ids(text):
    """Reverse every trace id and span id, because a backend merges or drops spans whose ids it has stored."""
    ids = set(re.findall(r'"(?:traceId|spanId)": ?"(\w+)"', text))
    return re.sub(r"\b(?:[0-9a-f]{16}){1,2}\b", lambda match: match[0][::-1] if match[0] in ids else match[0], text)


@pytest.fixture(scope="module")
def trace_pairs():
    """Return by name the text of a trace, that of a run with one changed argument, and that argument's tool."""
    pairs = {}
    with tarfile.open(TESTS_DIRECTORY / "sample" / "traces.tar.xz") as archive:
        for producer in SAMPLE_PRODUCERS:
            members = (archive.extractfile(f"{producer}/refund/{stem}.jsonl") for stem in ("base", "arg_change"))
            pairs[producer] = *(member.read().decode() for member in members), "issue_refund"
    for name in FIXTURES:
        text = read_fixture(name)
        pairs[name] = text, replace_ids(text).replace("K2 kettle reviews", "K2 kettle recalls"), "web_search"
    return pairs


def send_trace(server, text, namespace):
    """Send the OTLP JSON lines `text`, and return the id of their largest trace."""
    requests = [json.loads(line) for line in text.splitlines()]
    server.send_requests(requests, namespace)
    spans = (span for request in requests for span in list_spans(request.get("resourceSpans", [])))
    return Counter(span["traceId"] for span in spans).most_common(1)[0][0]


def run_diff(baseline, candidate):
    exit_status, output = invoke_cli(baseline, candidate, "--format", "json")
    assert output.startswith("{"), output
    return exit_status, json.loads(output)


@pytest.mark.parametrize("name", SAMPLE_PRODUCERS + FIXTURES)
def test_diff_by_browser_url_passes_original_and_fails_changed_trace(server, trace_pairs, name, tmp_path):
    original_text, changed_text, changed_tool = trace_pairs[name]
    original_path = tmp_path / "original.jsonl"
    original_path.write_text(original_text)
    original_url, changed_url = (
        server.get_browser_url(send_trace(server, text, name), name) for text in (original_text, changed_text)
    )

    exit_status, report = run_diff(original_path, original_url)
    assert (exit_status, report["verdict"], report["differences"]) == (0, "pass", [])

    for baseline in (original_path, original_url):
        exit_status, report = run_diff(baseline, changed_url)
        assert (exit_status, report["verdict"]) == (1, "fail")
        assert (report["first"]["name"], report["first"]["classes"]) == (changed_tool, ["arguments"])


def test_diff_is_incomplete_when_content_was_in_log_records(server):
    trace_id = send_trace(server, read_fixture(LOG_CONTENT_FIXTURE), LOG_CONTENT_FIXTURE)
    original_path = TESTS_DIRECTORY / "fixtures" / f"{LOG_CONTENT_FIXTURE}.jsonl"
    _, report = run_diff(original_path, server.get_browser_url(trace_id, LOG_CONTENT_FIXTURE))
    assert report["verdict"] == "incomplete"
