"""Read traces from Langfuse's public API."""

from collections.abc import Iterator
from itertools import batched
from typing import Any, override
from urllib.parse import quote, unquote

import msgspec

from otel_agent_diff.backends.base import Backend, Query, Route
from otel_agent_diff.backends.client import NotFoundError, Parameters, ResponseError
from otel_agent_diff.backends.credentials import Credential, read_basic_credentials
from otel_agent_diff.backends.paging import iterate_pages
from otel_agent_diff.backends.urls import BackendUrl
from otel_agent_diff.environment import get_backend_setting
from otel_agent_diff.formats.rows import Row, coerce_object
from otel_agent_diff.telemetry import Span

_OBSERVATIONS_PATH = "/api/public/v2/observations"
_FIELDS = "core,basic,io,metadata,model,usage,prompt"  # By default, a response has no input or output.
_SEARCH_PAGE_SIZE = 1000
_TRACE_PAGE_SIZE = 100
_METADATA_LENGTH_LIMIT = 200
_MAX_EXPANDED_KEYS = 60  # For each request, so that its URL stays within the limits of proxies.
_FILTER_COLUMNS = ("name", "type", "environment", "sessionId", "userId", "version")
_ATTRIBUTES_BY_COLUMN = {"sessionId": "session.id", "userId": "user.id"}


class _Meta(msgspec.Struct):
    cursor: str | None = None


class _Page(msgspec.Struct):
    data: list[Row]
    meta: _Meta


class _Observation(msgspec.Struct, rename="camel"):
    id: str
    trace_id: str | None = None


class _Trace(msgspec.Struct):
    observations: list[Row]


class Langfuse(Backend):
    name = "langfuse"
    default_port = 3000
    credential_hint = (
        "set the project's LANGFUSE_PUBLIC_KEY and LANGFUSE_SECRET_KEY, and LANGFUSE_BASE_URL to this server"
    )
    not_found_hint = "check the id, and that LANGFUSE_PUBLIC_KEY and LANGFUSE_SECRET_KEY belong to the trace's project"

    @staticmethod
    @override
    def parse_route(url: BackendUrl) -> Route | None:
        if not (match := url.match_path("(?:/project/[^/]+|/api/public)(?:/traces/(?P<id>[^/]+)|/.*)?")):
            return None
        # In the table of traces, `peek` is the open trace. In other tables it is another kind of id.
        names = ("traceId", "peek") if url.path.endswith("/traces") else ("traceId",)
        return Route(match["prefix"], tuple([unquote(match["id"])] if match["id"] else url.list_values(*names)))

    @staticmethod
    @override
    def read_credentials() -> list[Credential]:
        url = get_backend_setting("LANGFUSE_BASE_URL") or get_backend_setting("LANGFUSE_HOST")
        return read_basic_credentials("LANGFUSE_PUBLIC_KEY", "LANGFUSE_SECRET_KEY", url or "https://cloud.langfuse.com")

    @override
    def probe_server(self) -> bool:
        document = self.client.request_json(_OBSERVATIONS_PATH, {"fields": "core", "limit": 1})
        return type(document) is dict and "meta" in document

    @override
    def search_trace_ids(self, query: Query) -> Iterator[str]:
        start, end = (time.isoformat().replace("+00:00", "Z") for time in (query.start, query.end))
        parameters = {"fields": "core", "fromStartTime": start, "toStartTime": end}
        parameters.update([condition for condition in query.conditions if condition[0] in _FILTER_COLUMNS][:1])
        for row in self._iterate_rows(parameters, _SEARCH_PAGE_SIZE):
            if trace_id := self.client.convert_response(row, _Observation).trace_id:
                yield trace_id

    @override
    def list_conditions(self, query: Query) -> list[tuple[str, str]]:
        """Add the service, by which the API cannot search: the keys select the project."""
        return [*query.conditions, *([("service.name", query.service)] if query.service else [])]

    @override
    def _fetch_document(self, trace_id: str) -> Any:
        try:
            rows = self._fetch_observations(trace_id, {"fields": _FIELDS})
        except NotFoundError:  # A server before version 4 has only this API.
            document = self.client.request_json(f"/api/public/traces/{quote(trace_id, safe='').replace('.', '%2E')}")
            observations = self.client.convert_response(document, _Trace).observations
        else:
            self._expand_metadata(trace_id, rows)
            observations = list(rows.values())
        return {"observations": observations} if observations else None

    @override
    def _is_requested_trace(self, trace_id: str, document: Any, _spans: list[Span], /) -> bool:
        return all(row.get("traceId") == trace_id for row in document["observations"])  # An id may be any string.

    @override
    def _list_labels(self, document: Any, /) -> Iterator[tuple[str, Any]]:
        for row in self.client.convert_response(document, _Trace).observations:
            yield from coerce_object(row.get("metadata")).items()
            yield from ((column, row.get(column)) for column in _FILTER_COLUMNS)
            yield from ((attribute, row.get(column)) for column, attribute in _ATTRIBUTES_BY_COLUMN.items())

    def _expand_metadata(self, trace_id: str, rows: dict[str, Row]) -> None:
        """Replace each metadata value in `rows` that may be truncated. Span attributes are stored there."""
        keys = {
            key
            for row in rows.values()
            for key, value in coerce_object(row.get("metadata")).items()
            if len(msgspec.json.encode(value)) >= _METADATA_LENGTH_LIMIT
        }
        for batch in batched(sorted(keys), _MAX_EXPANDED_KEYS, strict=False):
            parameters = {"fields": "core,metadata", "expandMetadata": ",".join(batch)}
            expanded_rows = self._fetch_observations(trace_id, parameters)
            if expanded_rows.keys() != rows.keys():
                raise ResponseError(
                    f"trace {trace_id} changed while it was read from {self.client.base_url}.",
                    "run the command again when the run has ended",
                )
            for row_id, row in rows.items():
                expanded = coerce_object(expanded_rows[row_id].get("metadata"))
                row["metadata"] = coerce_object(row.get("metadata")) | {
                    key: expanded[key] for key in batch if key in expanded
                }

    def _fetch_observations(self, trace_id: str, parameters: Parameters) -> dict[str, Row]:
        """Return the observations of the trace by their ids."""
        rows = self._iterate_rows({**parameters, "traceId": trace_id}, _TRACE_PAGE_SIZE)
        return {self.client.convert_response(row, _Observation).id: row for row in rows}

    def _iterate_rows(self, parameters: Parameters, page_size: int) -> Iterator[Row]:
        def fetch_page(cursor: str) -> tuple[list[Row], str | None]:
            page_parameters: Parameters = {**parameters, "limit": page_size, "cursor": cursor or []}
            page = self.client.convert_response(self.client.request_json(_OBSERVATIONS_PATH, page_parameters), _Page)
            return page.data, page.meta.cursor

        return iterate_pages(self.client.base_url, fetch_page)
