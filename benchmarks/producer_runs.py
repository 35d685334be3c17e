"""Build a run of any length in each dialect, by repeating a short run from the tests.

`formats` covers the dialects that have a file format of their own, such as ATIF and Phoenix's export.
"""

import json
import re
import tarfile
from pathlib import Path

from dialects import test_coding_agents as coding_agents
from dialects import test_vendor_dialects as vendors
from trace_builder import build_trace, make_call

from otel_agent_diff.dialects.probes import PROBE_ERROR_ATTRIBUTE, PROBE_NAME_ATTRIBUTE

TESTS_DIRECTORY = Path(__file__).parents[1] / "tests"
REFERENCE_PRODUCER = "GenAI spans"

_FIXTURES = {
    REFERENCE_PRODUCER: "fixtures/research-openai-loop-genai.jsonl",
    "GenAI log events": "fixtures/research-openai-loop-events.jsonl",
    "Google ADK": "fixtures/research-google-adk-legacy.jsonl",
    "OpenInference, LangGraph": "fixtures/research-langgraph-openinference.jsonl",
    "OpenInference, LlamaIndex": "fixtures/research-llamaindex-openinference.jsonl",
    "OpenLLMetry": "fixtures/research-langgraph-openllmetry.jsonl",
    "Strands": "fixtures/research-strands.jsonl",
    "Vercel AI SDK": "fixtures/research-vercel-ai-legacy.jsonl",
    "Logfire": "cases/logfire-agents-function-span/baseline.jsonl",
    "Langfuse SDK": "cases/placeholder-langfuse-mask/baseline.jsonl",
    "MCP": "cases/mcp-sdk-client-span/baseline.json",
}
# Call ids, and the words that the tests' runs have in their arguments, results and messages.
_VARYING_TEXT_PATTERN = re.compile(r"\b(?:call_[0-9a-f]{12,}|[ct][1-3]|sub|K2|k2|Nguyen|ls build|no such file)\b")
_SPAN_ID_PATTERN = re.compile(r'(?<=panId": ")[0-9a-f]{16}')
_TIME_PATTERN = re.compile(r'(?<=UnixNano": ")[1-9]\d+')


def list_short_runs() -> dict[str, list[dict]]:
    """Return the OTLP JSON requests of one run of each producer."""
    texts = {name: (TESTS_DIRECTORY / path).read_bytes() for name, path in _FIXTURES.items()}
    with tarfile.open(TESTS_DIRECTORY / "sample/traces.tar.xz") as archive:
        texts["Pydantic AI"] = archive.extractfile("pydantic-ai/research/base.jsonl").read()
    texts |= {name: vendors.build_run(descriptions).encode_otlp() for name, descriptions in vendors.RUNS.items()}
    texts["`watch_files` and probes"] = _build_state_trace().encode_otlp()
    return {name: list(map(json.loads, text.splitlines())) for name, text in texts.items()} | {
        "Claude Code": coding_agents.build_claude_run(),
        "Claude Code, logs only": coding_agents.build_claude_run(has_spans=False),
        "Codex CLI": coding_agents.build_codex_run(),
        "Codex CLI, logs only": coding_agents.build_codex_run(has_spans=False),
    }


def count_records(requests: list[dict]) -> int:
    """Return the number of spans and log records in `requests`."""
    return sum(map(len, _list_batches(requests)))


def write_repeated_run(path: Path, requests: list[dict], repeat_count: int) -> Path:
    """Write one run that repeats `requests` below their root span, with new ids, times and content each time."""
    text = json.dumps(requests)
    root_ids = {record["spanId"] for batch in _list_batches(requests) for record in batch if _is_root_span(record)}
    times = list(map(int, _TIME_PATTERN.findall(text)))
    period = max(times) - min(times) + 10**6

    def build_repeat(index: int) -> list[dict]:
        def rename_span(match: re.Match) -> str:
            return match[0] if match[0] in root_ids else f"{int(match[0], 16) ^ index << 32:016x}"

        repeat_text = _SPAN_ID_PATTERN.sub(rename_span, _VARYING_TEXT_PATTERN.sub(rf"\g<0>{index:04}", text))
        return json.loads(_TIME_PATTERN.sub(lambda match: str(int(match[0]) + index * period), repeat_text))

    with path.open("w") as file:
        for index in range(repeat_count):
            repeat = build_repeat(index)
            for batch in _list_batches(repeat):
                for root_span in list(filter(_is_root_span, batch)):
                    root_span["startTimeUnixNano"] = str(int(root_span["startTimeUnixNano"]) - index * period)
                    if index < repeat_count - 1:
                        batch.remove(root_span)
            file.writelines(json.dumps(request, separators=(",", ":")) + "\n" for request in repeat)
    return path


def _build_state_trace():
    trace = build_trace(make_call("write_file", {"path": "K2.md"})).add_file_changes(**{"K2.md": "ab" * 32})
    trace.add_span("watch_state", trace.spans[0], {PROBE_NAME_ATTRIBUTE: "K2", PROBE_ERROR_ATTRIBUTE: "OSError"})
    return trace


def _list_batches(requests: list[dict]) -> list[list[dict]]:
    """Return each list of spans or of log records."""
    keys = ("resourceSpans", "scopeSpans", "spans"), ("resourceLogs", "scopeLogs", "logRecords")
    return [
        scope[record_key]
        for request in requests
        for resource_key, scope_key, record_key in keys
        for resource in request.get(resource_key, ())
        for scope in resource[scope_key]
    ]


def _is_root_span(record: dict) -> bool:
    return "startTimeUnixNano" in record and not record.get("parentSpanId")
