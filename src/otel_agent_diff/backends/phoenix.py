"""Read traces from Phoenix's REST API."""

from collections.abc import Iterator
from typing import Any, override
from urllib.parse import quote, unquote

import msgspec

from otel_agent_diff.backends.base import Backend, Query, Route, get_required_service
from otel_agent_diff.backends.client import Parameters
from otel_agent_diff.backends.credentials import Credential, read_bearer_credentials, read_header_credentials
from otel_agent_diff.backends.paging import iterate_pages
from otel_agent_diff.backends.urls import BackendUrl
from otel_agent_diff.environment import get_backend_setting
from otel_agent_diff.formats.rows import Row
from otel_agent_diff.telemetry import Span

PAGE_SIZE = 100  # Spans hold whole conversations, so a page of the maximum size may exceed the timeout.

_URL_VARIABLES = ("PHOENIX_ENDPOINT", "PHOENIX_BASE_URL", "PHOENIX_COLLECTOR_ENDPOINT")


class _Page(msgspec.Struct):
    data: list[Row]
    next_cursor: str | None  # Required, because a page without it would pass for the last one.


class _Project(msgspec.Struct):
    id: str


class _Trace(msgspec.Struct):
    trace_id: str


class _Span(msgspec.Struct):
    context: _Trace


class Phoenix(Backend):
    name = "phoenix"
    default_port = 6006
    credential_hint = "set PHOENIX_API_KEY, and PHOENIX_ENDPOINT to this server"

    @staticmethod
    @override
    def parse_route(url: BackendUrl) -> Route | None:
        if match := url.match_path("/(?:redirects|v1)/traces/(?P<id>[^/]+)"):
            return Route(match["prefix"], (unquote(match["id"]),))
        if match := url.match_path("/v1/projects(?:/(?P<project>[^/]+)(?:/.*)?)?"):
            trace_ids = url.list_values("trace_id")
        elif match := url.match_path("/projects(?:/(?P<project>[^/]+)(?:/(?:traces|spans)(?:/(?P<id>[^/]+))?)?)?"):
            trace_ids = [unquote(match["id"])] if match["id"] else []
        else:
            return None
        return Route(match["prefix"], tuple(trace_ids), match["project"] and unquote(match["project"]))

    @staticmethod
    @override
    def read_credentials() -> list[Credential]:
        credentials = []
        for url in list(filter(None, map(get_backend_setting, _URL_VARIABLES))) or ["http://localhost:6006"]:
            credentials += read_bearer_credentials("PHOENIX_API_KEY", url)
            credentials += read_header_credentials("PHOENIX_CLIENT_HEADERS", url)
        return credentials

    @override
    def probe_server(self) -> bool:
        document = self.client.request_json("/v1/projects", {"limit": 1})
        return type(document) is dict and "next_cursor" in document

    @override
    def search_trace_ids(self, query: Query) -> Iterator[str]:
        default_project = self.route.project or get_backend_setting("PHOENIX_PROJECT")
        project = get_required_service(query, default_project, "a project in Phoenix")
        self.route = self.route._replace(project=project)  # The traces are fetched from the same project.
        path = _get_project_path(project)
        parameters = {"start_time": query.start.isoformat(), "end_time": query.end.isoformat()}
        if (condition := query.find_string_condition()) and ":" not in condition[0]:
            parameters["attribute"] = f"{condition[0]}:{msgspec.json.encode(condition[1]).decode()}"
            rows = self._iterate_rows(f"{path}/spans", parameters)
            return (self.client.convert_response(row, _Span).context.trace_id for row in rows)
        rows = self._iterate_rows(f"{path}/traces", parameters)
        return (self.client.convert_response(row, _Trace).trace_id for row in rows)

    @override
    def _fetch_document(self, trace_id: str) -> Any:
        for project in [self.route.project] if self.route.project else self._iterate_project_ids():
            rows = self._iterate_rows(f"{_get_project_path(project)}/spans", {"trace_id": trace_id})
            # An older server ignores `trace_id`.
            if spans := [row for row in rows if self.client.convert_response(row, _Span).context.trace_id == trace_id]:
                return {"data": spans}
        return None

    @override
    def _is_requested_trace(self, _trace_id: str, _document: Any, _spans: list[Span], /) -> bool:
        return True  # `_fetch_document` keeps only its spans, and an id need not be hexadecimal.

    def _iterate_project_ids(self) -> Iterator[str]:
        rows = self._iterate_rows("/v1/projects", {"include_experiment_projects": "true"})
        return (self.client.convert_response(row, _Project).id for row in rows)

    def _iterate_rows(self, path: str, parameters: Parameters) -> Iterator[Row]:
        def fetch_page(cursor: str) -> tuple[list[Row], str | None]:
            document = self.client.request_json(path, {**parameters, "limit": PAGE_SIZE, "cursor": cursor or []})
            page = self.client.convert_response(document, _Page)
            return page.data, page.next_cursor

        return iterate_pages(self.client.base_url, fetch_page)


def _get_project_path(project: str) -> str:
    # The client would resolve the segments "." and "..".
    return f"/v1/projects/{quote(project, safe='').replace('.', '%2E')}"
