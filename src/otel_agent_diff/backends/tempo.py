"""Read traces from Tempo's API, directly or through Grafana's data source proxy."""

import math
import re
from collections.abc import Iterator
from typing import Any, override
from urllib.parse import quote

import msgspec

from otel_agent_diff.backends.base import Backend, Query, Route, validate_hex_id
from otel_agent_diff.backends.credentials import GENERIC_CREDENTIAL_HINT, Credential, read_bearer_credentials
from otel_agent_diff.backends.paging import bisect_search
from otel_agent_diff.backends.urls import BackendUrl
from otel_agent_diff.environment import get_backend_setting
from otel_agent_diff.errors import InputError


class _Summary(msgspec.Struct):
    trace_id: str = msgspec.field(name="traceID")


class _Metrics(msgspec.Struct, rename="camel"):
    completed_jobs: int = 0
    total_jobs: int = 0


class _SearchResponse(msgspec.Struct):
    traces: list[_Summary] | None = None
    metrics: _Metrics | None = None


class _DataSource(msgspec.Struct):
    uid: str


class _PaneQuery(msgspec.Struct):
    query: str = ""
    datasource: _DataSource | str = ""


class _Pane(msgspec.Struct):
    datasource: str = ""
    queries: list[_PaneQuery] = []


class Tempo(Backend):
    name = "tempo"
    default_port = 3200
    credential_hint = f"{GENERIC_CREDENTIAL_HINT}; for Grafana, set GRAFANA_SERVICE_ACCOUNT_TOKEN and GRAFANA_URL"

    @staticmethod
    @override
    def parse_route(url: BackendUrl) -> Route | None:
        if match := url.match_path("/api(?:/v2)?/traces/(?P<id>[^/]+)"):
            return Route(match["prefix"], (match["id"],))
        if match := url.match_path("/explore"):
            return _parse_explore_route(url, match["prefix"])
        return Route(match["prefix"]) if (match := url.match_path("/api/search")) else None

    @staticmethod
    @override
    def read_credentials() -> list[Credential]:
        return read_bearer_credentials("GRAFANA_SERVICE_ACCOUNT_TOKEN", get_backend_setting("GRAFANA_URL"))

    @override
    def probe_server(self) -> bool:
        document = self.client.request_json("/api/search", {"q": "{}", "limit": 1})
        return type(document) is dict and bool(document.keys() & {"traces", "metrics"})

    @override
    def search_trace_ids(self, query: Query) -> Iterator[str]:
        return bisect_search(self.client.base_url, query, self._search_once)

    def _search_once(self, query: Query, limit: int) -> set[str] | None:
        selectors = [f"{{ resource.service.name = {_quote_string(query.service)} }}"] if query.service else []
        if (condition := query.find_string_condition()) and re.fullmatch(r"[A-Za-z_][\w.]*", condition[0], re.ASCII):
            selectors.append(f"{{ .{condition[0]} = {_quote_string(condition[1])} }}")
        start, end = math.floor(query.start.timestamp()), math.ceil(query.end.timestamp())
        parameters: dict[str, str | int] = {"q": " && ".join(selectors) or "{}", "start": start, "end": end}
        document = self.client.request_json("/api/search", parameters | {"limit": limit})
        response = self.client.convert_response(document, _SearchResponse)
        if response.metrics and response.metrics.completed_jobs < response.metrics.total_jobs:
            return None
        return {summary.trace_id.zfill(32) for summary in response.traces or ()}  # Tempo omits leading zeros.

    @override
    def _fetch_document(self, trace_id: str) -> Any:
        trace_id = validate_hex_id(trace_id)
        # Only version 2 marks a partial trace. The legacy path is also that of Jaeger's legacy API.
        document = self._request_with_fallback(
            f"/api/v2/traces/{trace_id}", {"span_pruning": "false"}, f"/api/traces/{trace_id}"
        )
        is_empty = type(document) is dict and not document.get("trace") and document.keys() & {"trace", "metrics"}
        return None if is_empty else document


def _parse_explore_route(url: BackendUrl, prefix: str) -> Route:
    """Return the route to the data source of Grafana's Explore page, with the trace that the page shows, if any."""
    try:
        panes = [msgspec.json.decode(text, type=_Pane) for name in ("left", "right") for text in url.list_values(name)]
        for text in url.list_values("panes"):
            panes += msgspec.json.decode(text, type=dict[str, _Pane]).values()
    except (ValueError, RecursionError):
        panes = []
    queries = {
        (query.datasource.uid if isinstance(query.datasource, _DataSource) else pane.datasource, query.query.strip())
        for pane in panes
        for query in pane.queries or [_PaneQuery()]
    }
    traces = {(uid, text) for uid, text in queries if re.fullmatch("[0-9a-fA-F]{1,32}", text)}
    uids = {uid for uid, _ in traces or queries}
    if len(uids) != 1 or not (uid := uids.pop()).strip("."):
        raise InputError(
            f"{url.origin}{url.path} does not name exactly one Tempo data source in its `panes` parameter.",
            "open the trace in one pane of Grafana's Explore page, and pass the whole URL in single quotes",
        )
    trace_ids = tuple(sorted(text for _, text in traces))
    return Route(f"{prefix}/api/datasources/proxy/uid/{quote(uid, safe='')}", trace_ids)


def _quote_string(text: str) -> str:
    """Return `text` as a TraceQL string literal. It has Go's escapes, which include those that are used here."""
    return msgspec.json.encode(text).decode()
