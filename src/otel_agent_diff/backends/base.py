"""The interface that each backend implements."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from io import BytesIO
from typing import Any, ClassVar, NamedTuple

import msgspec

from otel_agent_diff.backends.client import (
    ApiClient,
    HtmlResponseError,
    NotFoundError,
    Parameters,
    ResponseError,
)
from otel_agent_diff.backends.credentials import GENERIC_CREDENTIAL_HINT, Credential, read_generic_credentials
from otel_agent_diff.backends.urls import BackendUrl
from otel_agent_diff.errors import InputError
from otel_agent_diff.formats.detection import read_stream
from otel_agent_diff.formats.stream import open_stream
from otel_agent_diff.telemetry import Record, Span


class Route(NamedTuple):
    """What a URL refers to."""

    prefix: str  # The path under which the server has its API.
    trace_ids: tuple[str, ...] = ()
    project: str | None = None  # A Phoenix project, or the id of an MLflow experiment.


class Query(NamedTuple):
    start: datetime
    end: datetime
    service: str | None = None
    conditions: tuple[tuple[str, str], ...] = ()  # The key and the value of each attribute that a trace must have.

    def split_time_range(self, duration: timedelta) -> list["Query"]:
        """Return consecutive queries of at most `duration` each."""
        starts = (self.start + duration * index for index in range(-((self.start - self.end) // duration)))
        return [self._replace(start=start, end=min(start + duration, self.end)) for start in starts]

    def find_string_condition(self) -> tuple[str, str] | None:
        """Return a condition for the backend to apply. Backends differ in how they match numbers and several keys."""
        pattern = r"(?i)true|false|[-+.\de]*|[\[{].*"
        return next(((key, value) for key, value in self.conditions if not re.fullmatch(pattern, value)), None)


class FetchedTrace(NamedTuple):
    trace_id: str
    data: bytes  # The content of a trace file, in the backend's own format.
    records: list[Record]
    format_names: set[str]
    labels: list[tuple[str, Any]]  # What the backend stores outside attributes, such as tags.


class Backend(ABC):
    """The query API of one server. Raises `InputError` rather than return part of a result as the whole."""

    name: ClassVar[str]
    default_port: ClassVar[int]
    credential_hint: ClassVar[str] = GENERIC_CREDENTIAL_HINT
    not_found_hint: ClassVar[str] = "check the id, and that the trace has been ingested and has not expired"

    def __init__(self, url: BackendUrl, route: Route, timeout_seconds: float) -> None:
        self.route = route
        credentials = [*self.read_credentials(), *read_generic_credentials(url)]
        self.client = ApiClient(url.origin + route.prefix, credentials, self.credential_hint, timeout_seconds)

    @staticmethod
    @abstractmethod
    def parse_route(url: BackendUrl) -> Route | None:
        """Return what `url` refers to, or None if it is not a URL of this backend's UI or API."""

    @staticmethod
    def read_credentials() -> list[Credential]:
        """Return the credentials in the environment variables of the backend's own client."""
        return []

    @abstractmethod
    def probe_server(self) -> bool:
        """Return whether the server is this kind of backend. `ResponseError` also means that it is not."""

    @abstractmethod
    def search_trace_ids(self, query: Query) -> Iterable[str]:
        """Return the ids of all traces that match `query`. There may be duplicates, and traces that do not match."""

    def list_conditions(self, query: Query) -> list[tuple[str, str]]:
        """Return the conditions that the caller must check on each trace that the search for `query` finds."""
        return list(query.conditions)

    @abstractmethod
    def _fetch_document(self, trace_id: str) -> Any:
        """Return the whole trace as JSON that `formats` reads, or None if it is empty."""

    def _list_labels(self, _document: Any, /) -> Iterator[tuple[str, Any]]:
        return iter(())

    def _is_requested_trace(self, trace_id: str, _document: Any, spans: list[Span], /) -> bool:
        # Zipkin may look up a trace by the lower 64 bits of its id.
        suffix = trace_id.lower().zfill(16)[-16:]
        return all(span.metadata.trace_id.endswith(suffix) for span in spans)

    def fetch_trace(self, trace_id: str) -> FetchedTrace:
        """Return the trace `trace_id`. Raises `NotFoundError` if it is unknown, or `ResponseError` if invalid."""
        try:
            document = self._fetch_document(trace_id)
        except NotFoundError:
            document = None
        format_names: set[str] = set()
        try:
            data = msgspec.json.encode(document)
            stream = open_stream(BytesIO(data), f"trace {trace_id}")
            records = list(read_stream(stream, format_names)) if document else []
        except (InputError, RecursionError) as error:
            problem = error.problem if isinstance(error, InputError) else f"trace {trace_id} is nested too deeply."
            raise ResponseError(
                f"{self.client.base_url} returned an invalid trace: {problem}",
                "check the URL; docs/reference/backends.md lists the supported APIs",
            ) from None
        if not (spans := [record for record in records if isinstance(record, Span)]):
            raise NotFoundError(f"{self.client.base_url} has no trace {trace_id}.", self.not_found_hint)
        if not self._is_requested_trace(trace_id, document, spans):
            raise ResponseError(
                f"{self.client.base_url} returned another trace than {trace_id}.",
                "check that no proxy caches responses or drops query parameters",
            )
        return FetchedTrace(trace_id, data, records, format_names, list(self._list_labels(document)))

    def _request_with_fallback(self, path: str, parameters: Parameters, legacy_path: str) -> Any:
        """Request `path`, or `legacy_path` from a server that does not serve it."""
        try:
            return self.client.request_json(path, parameters)
        except (NotFoundError, HtmlResponseError) as error:
            try:
                return self.client.request_json(legacy_path)
            except HtmlResponseError:
                raise error from None


def validate_hex_id(trace_id: str) -> str:
    """Return `trace_id` in lower case. Raises `ResponseError` unless it is safe as a segment of a path."""
    if not re.fullmatch("[0-9a-fA-F]{1,32}", trace_id):
        raise ResponseError(
            f"{trace_id[:80]!r} is not a trace id of up to 32 hexadecimal digits.", "pass the URL of one trace"
        )
    return trace_id.lower()


def get_required_service(query: Query, project: str | None, description: str) -> str:
    """Return the service of `query`, or else `project`. Raises `InputError`, with `description`, if neither is set."""
    if service := query.service or project:
        return service
    raise InputError(f"this search requires --service, the name of {description}.", "add --service NAME")
