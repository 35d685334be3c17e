"""Read traces from MLflow's REST API, version 3."""

from collections.abc import Iterator
from typing import Any, override
from urllib.parse import unquote

import msgspec

from otel_agent_diff.backends.base import Backend, Query, Route, get_required_service
from otel_agent_diff.backends.credentials import Credential, read_basic_credentials, read_bearer_credentials
from otel_agent_diff.backends.paging import iterate_pages
from otel_agent_diff.backends.urls import BackendUrl
from otel_agent_diff.environment import get_backend_setting
from otel_agent_diff.telemetry import Span

PAGE_SIZE = 100


class _TraceInfo(msgspec.Struct):
    trace_id: str
    tags: dict[str, Any] = {}
    trace_metadata: dict[str, Any] = {}


class _Trace(msgspec.Struct):
    trace_info: _TraceInfo


class _TraceResponse(msgspec.Struct):
    trace: _Trace


class _Page(msgspec.Struct):
    traces: list[_TraceInfo] = []
    next_page_token: str | None = None


class _Experiment(msgspec.Struct):
    experiment_id: str


class _ExperimentResponse(msgspec.Struct):
    experiment: _Experiment


class MLflow(Backend):
    name = "mlflow"
    default_port = 5000
    credential_hint = (
        "set MLFLOW_TRACKING_TOKEN, or MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, "
        "and MLFLOW_TRACKING_URI to this server"
    )
    not_found_hint = "check the id; MLflow also reports a trace as missing while its spans are still arriving"

    @staticmethod
    @override
    def parse_route(url: BackendUrl) -> Route | None:
        if match := url.match_path("/#(?:/experiments/(?P<experiment>[^/]+)(?:/traces/(?P<id>[^/]+))?)?(?:/.*)?"):
            selected_ids = url.list_values("selectedEvaluationId", "selectedTraceId", "traceId")
            return Route(match["prefix"], tuple([unquote(match["id"])] if match["id"] else selected_ids), match[2])
        if match := url.match_path(r"/(?:ajax-)?api/\d\.0/mlflow(?:/traces/(?P<id>tr-[^/]+))?(?:/.*)?"):
            trace_ids = [unquote(match["id"])] if match["id"] else url.list_values("trace_id", "trace_ids")
            return Route(match["prefix"], tuple(trace_ids))
        return None

    @staticmethod
    @override
    def read_credentials() -> list[Credential]:
        url = get_backend_setting("MLFLOW_TRACKING_URI")
        basic_credentials = read_basic_credentials("MLFLOW_TRACKING_USERNAME", "MLFLOW_TRACKING_PASSWORD", url)
        return basic_credentials or read_bearer_credentials("MLFLOW_TRACKING_TOKEN", url)

    @override
    def probe_server(self) -> bool:
        document = self.client.request_json("/api/2.0/mlflow/experiments/search", {"max_results": 1})
        return type(document) is dict and "experiments" in document

    @override
    def search_trace_ids(self, query: Query) -> Iterator[str]:
        experiment_id = get_required_service(query, self.route.project, "an experiment in MLflow")
        if query.service:
            parameters = {"experiment_name": query.service}
            document = self.client.request_json("/api/2.0/mlflow/experiments/get-by-name", parameters)
            experiment_id = self.client.convert_response(document, _ExperimentResponse).experiment.experiment_id
        start_ms, end_ms = (int(time.timestamp() * 1000) for time in (query.start, query.end))
        body = {
            "locations": [{"type": "MLFLOW_EXPERIMENT", "mlflow_experiment": {"experiment_id": experiment_id}}],
            # A condition is not sent, because a filter cannot match a tag or else an attribute.
            "filter": f"trace.timestamp_ms >= {start_ms} AND trace.timestamp_ms <= {end_ms}",
            "max_results": PAGE_SIZE,
        }

        def fetch_page(cursor: str) -> tuple[list[str], str | None]:
            page_body = body | {"page_token": cursor} if cursor else body
            document = self.client.request_json("/api/3.0/mlflow/traces/search", body=page_body)
            page = self.client.convert_response(document, _Page)
            return [info.trace_id for info in page.traces], page.next_page_token

        return iterate_pages(self.client.base_url, fetch_page)

    @override
    def _fetch_document(self, trace_id: str) -> Any:
        return self.client.request_json("/api/3.0/mlflow/traces/get", {"trace_id": trace_id})

    @override
    def _is_requested_trace(self, trace_id: str, document: Any, _spans: list[Span], /) -> bool:
        # The id of a trace in MLflow need not be that of its spans. A server may qualify it with a location.
        returned_id = self.client.convert_response(document, _TraceResponse).trace.trace_info.trace_id
        return returned_id.endswith(trace_id.rpartition("/")[2].removeprefix("tr-"))

    @override
    def _list_labels(self, document: Any, /) -> Iterator[tuple[str, Any]]:
        info = self.client.convert_response(document, _TraceResponse).trace.trace_info
        yield from info.tags.items()
        yield from info.trace_metadata.items()
