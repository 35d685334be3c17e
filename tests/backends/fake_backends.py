"""Loopback servers that follow the APIs of Tempo and Langfuse, or give scripted responses."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

from trace_builder import START_SECONDS, build_trace, make_call

TIME_RANGE = [
    *("--since", datetime.fromtimestamp(START_SECONDS - 60, UTC).isoformat()),
    *("--until", datetime.fromtimestamp(START_SECONDS + 3600, UTC).isoformat()),
]


class Request(NamedTuple):
    path: str
    parameters: dict
    headers: dict


class Response(NamedTuple):
    status: int
    body: object = b""  # Bytes, an iterator of bytes, or a JSON value.
    headers: dict = {}  # noqa: RUF012


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        request = Request(url.path, dict(parse_qsl(url.query)), {k.lower(): v for k, v in self.headers.items()})
        self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.requests.append(request)
        response = self.server.respond(request)
        status, body, headers = response if isinstance(response, Response) else Response(200, response)
        if not isinstance(body, Iterator):
            body = [body if isinstance(body, bytes) else json.dumps(body).encode()]
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.writelines(body)

    def do_POST(self):
        self.do_GET()

    def log_message(self, *_arguments):
        pass


@contextmanager
def run_server(respond):
    """Serve `respond`, which maps a `Request` to a `Response` or a JSON value. The server has `url` and `requests`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.respond, server.requests, server.url = respond, [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def build_refund(seed, amount=10, result="ok", offset_seconds=0, **attributes):
    trace = build_trace(
        make_call("refund", {"amount": amount}, result), seed=seed, start=START_SECONDS + offset_seconds
    )
    trace.add_span("request", trace.spans[0], attributes)["startTimeUnixNano"] = trace.spans[0]["startTimeUnixNano"]
    return trace


def build_otlp(trace):
    return {"resourceSpans": [{"scopeSpans": [{"spans": trace.spans}]}]}


def get_start_seconds(span):
    return int(span["startTimeUnixNano"]) / 1e9


class Tempo:
    """Prunes unless told not to, truncates strings, and has a search without paging that ignores the TraceQL query."""

    def __init__(self, *traces, partial_ids=()):
        self.traces = {trace.trace_id: trace for trace in traces}
        self.partial_ids = partial_ids

    def __call__(self, request):
        path, parameters = request.path.removeprefix("/api/datasources/proxy/uid/tempo-1"), request.parameters
        if path == "/api/search":
            start, end = int(parameters.get("start", 0)), int(parameters.get("end", 0))
            ids = [key for key, trace in self.traces.items() if start <= get_start_seconds(trace.spans[0]) <= end]
            summaries = [{"traceID": key.lstrip("0")} for key in ids[: int(parameters["limit"])]]
            return {"metrics": {"completedJobs": 1, "totalJobs": 1}} | ({"traces": summaries} if summaries else {})
        if not path.startswith("/api/v2/traces/"):
            return Response(404, b"404 page not found")
        if not (trace := self.traces.get(path.rpartition("/")[2].zfill(32))):
            return {"trace": {}, "metrics": {}}
        document = {"trace": json.loads(json.dumps(build_otlp(trace)), object_hook=_truncate_string), "metrics": {}}
        if parameters.get("span_pruning") != "false":
            document["pruneStatus"] = "PRUNED_ON_READ"
        return document | ({"status": "PARTIAL"} if trace.trace_id in self.partial_ids else {})


def _truncate_string(value):
    if "stringValue" in value:
        return {"stringValue": value["stringValue"].encode()[:2048].decode(errors="replace")}
    return value


class Langfuse:
    """Omits content and truncates metadata unless asked. Each page of two rows is preceded by an empty page."""

    def __init__(self, *traces):
        self.rows = [_build_observation(span) for trace in traces for span in trace.spans]

    def __call__(self, request):
        if request.path != "/api/public/v2/observations":
            return Response(404, b"<!DOCTYPE html>")
        parameters = request.parameters
        rows = [row for row in self.rows if row["traceId"] == parameters.get("traceId", row["traceId"])]
        index = int(parameters.get("cursor", 0))
        page = [_select_fields(row, parameters) for row in rows[index - 1 : index + 1]] if index % 2 else []
        return {"data": page, "meta": {"cursor": str(index + 1)} if index + index % 2 < len(rows) else {}}


def _build_observation(span):
    attributes = {pair["key"]: next(iter(pair["value"].values())) for pair in span["attributes"]}
    kinds = {"chat": "GENERATION", "execute_tool": "TOOL", "invoke_agent": "AGENT"}
    start, end = (int(span[key]) / 1e9 for key in ("startTimeUnixNano", "endTimeUnixNano"))
    return {
        "id": span["spanId"],
        "traceId": span["traceId"],
        "parentObservationId": span["parentSpanId"] or None,
        "name": span["name"],
        "type": kinds.get(attributes.get("gen_ai.operation.name"), "SPAN"),
        "startTime": datetime.fromtimestamp(start, UTC).isoformat(),
        "endTime": datetime.fromtimestamp(end, UTC).isoformat(),
        "input": attributes.pop("gen_ai.tool.call.arguments", None),
        "output": attributes.pop("gen_ai.tool.call.result", None),
        "metadata": {"resourceAttributes.service.name": "support"}
        | {f"attributes.{key}": value for key, value in attributes.items() if isinstance(value, str)},
    }


def _select_fields(row, parameters):
    row, groups = dict(row), parameters.get("fields", "core,basic").split(",")
    expanded_keys = parameters.get("expandMetadata", "").split(",")
    row["metadata"] = {key: text if key in expanded_keys else text[:200] for key, text in row["metadata"].items()}
    omitted_keys = ([] if "io" in groups else ["input", "output"]) + ([] if "metadata" in groups else ["metadata"])
    return {key: value for key, value in row.items() if key not in omitted_keys}
