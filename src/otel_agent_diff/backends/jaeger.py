"""Read traces from Jaeger's API, version 3."""

from collections.abc import Iterator
from typing import Any, override

import msgspec

from otel_agent_diff.backends.base import Backend, Query, Route, get_required_service, validate_hex_id
from otel_agent_diff.backends.client import NotFoundError
from otel_agent_diff.backends.paging import bisect_search
from otel_agent_diff.backends.urls import BackendUrl
from otel_agent_diff.telemetry import normalize_trace_id


class _Span(msgspec.Struct, rename="camel"):
    trace_id: str


class _ScopeSpans(msgspec.Struct):
    spans: list[_Span] = []


class _ResourceSpans(msgspec.Struct, rename="camel"):
    scope_spans: list[_ScopeSpans] = []


class _Traces(msgspec.Struct, rename="camel"):
    resource_spans: list[_ResourceSpans] = []


class _SearchResponse(msgspec.Struct):
    result: _Traces


class Jaeger(Backend):
    name = "jaeger"
    default_port = 16686

    @staticmethod
    @override
    def parse_route(url: BackendUrl) -> Route | None:
        if match := url.match_path("(?:/trace|/api/v3/traces)/(?P<id>[^/]+)(?:/[a-z]+)?"):
            return Route(match["prefix"], (match["id"],))
        return Route(match["prefix"]) if (match := url.match_path("(?:/search|/api/v3(?:/.*)?)")) else None

    @override
    def probe_server(self) -> bool:
        document = self.client.request_json("/api/v3/services")
        return type(document) is dict and document.keys() <= {"services"}

    @override
    def search_trace_ids(self, query: Query) -> Iterator[str]:
        return bisect_search(self.client.base_url, query, self._search_once)

    def _search_once(self, query: Query, limit: int) -> set[str]:
        service = get_required_service(query, None, "a service in Jaeger")
        start, end = query.start.isoformat(), query.end.isoformat()
        # Older servers read only the snake_case names, which newer ones deprecate.
        parameters: dict[str, str | int] = {
            **dict.fromkeys(("query.serviceName", "query.service_name"), service),
            **dict.fromkeys(("query.startTimeMin", "query.start_time_min"), start),
            **dict.fromkeys(("query.startTimeMax", "query.start_time_max"), end),
            **dict.fromkeys(("query.searchDepth", "query.search_depth", "query.num_traces"), limit),
        }
        if condition := query.find_string_condition():
            parameters["query.attributes"] = msgspec.json.encode(dict([condition])).decode()
        try:
            document = self.client.request_json("/api/v3/traces", parameters)
        except NotFoundError as error:
            if b'"httpCode":404' in error.body.replace(b" ", b""):
                return set()  # Jaeger's response to a search without results.
            raise
        resources = self.client.convert_response(document, _SearchResponse).result.resource_spans
        scopes = (scope for resource in resources for scope in resource.scope_spans)
        return {normalize_trace_id(span.trace_id) for scope in scopes for span in scope.spans}

    @override
    def _fetch_document(self, trace_id: str) -> Any:
        trace_id = validate_hex_id(trace_id).zfill(32)
        return self._request_with_fallback(f"/api/v3/traces/{trace_id}", {}, f"/api/traces/{trace_id}")
