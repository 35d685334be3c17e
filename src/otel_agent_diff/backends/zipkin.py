"""Read traces from Zipkin's API, version 2."""

import math
from collections.abc import Iterator
from typing import Any, override

import msgspec

from otel_agent_diff.backends.base import Backend, Query, Route, validate_hex_id
from otel_agent_diff.backends.paging import bisect_search
from otel_agent_diff.backends.urls import BackendUrl


class _Span(msgspec.Struct, rename="camel"):
    trace_id: str


class Zipkin(Backend):
    name = "zipkin"
    default_port = 9411

    @staticmethod
    @override
    def parse_route(url: BackendUrl) -> Route | None:
        if match := url.match_path("(?:/zipkin)?(?:/api/v2/trace|/traces)/(?P<id>[^/]+)"):
            return Route(match["prefix"], (match["id"],))
        if match := url.match_path("(?:/zipkin|/api/v2/(?:traces|traceMany))"):
            id_lists = url.list_values("traceIds")
            return Route(match["prefix"], tuple(trace_id for ids in id_lists for trace_id in ids.split(",")))
        return None

    @override
    def probe_server(self) -> bool:
        return type(self.client.request_json("/api/v2/services")) is list

    @override
    def search_trace_ids(self, query: Query) -> Iterator[str]:
        return bisect_search(self.client.base_url, query, self._search_once)

    def _search_once(self, query: Query, limit: int) -> set[str]:
        start_ms, end_ms = math.floor(query.start.timestamp() * 1000), math.ceil(query.end.timestamp() * 1000)
        parameters: dict[str, str | int] = {"endTs": end_ms, "lookback": end_ms - start_ms, "limit": limit}
        if query.service:
            parameters["serviceName"] = query.service.lower()
        term = "=".join(query.find_string_condition() or ())
        # The syntax has no escapes, and Zipkin does not index long tags.
        if term.count("=") == 1 and " " not in term and len(term) < 256:
            parameters["annotationQuery"] = term
        traces = self.client.convert_response(self.client.request_json("/api/v2/traces", parameters), list[list[_Span]])
        return {spans[0].trace_id for spans in traces if spans}

    @override
    def _fetch_document(self, trace_id: str) -> Any:
        return self.client.request_json(f"/api/v2/trace/{validate_hex_id(trace_id)}")
