"""Find and download the traces that match a query."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from itertools import chain
from typing import Any

import msgspec

from otel_agent_diff.backends.base import Backend, FetchedTrace, Query
from otel_agent_diff.backends.client import AuthenticationError, HtmlResponseError, ResponseError
from otel_agent_diff.progress import ProgressTracker
from otel_agent_diff.telemetry import Span

_MAX_TIME_RANGE = timedelta(hours=24)  # Zipkin's default limit, which is the lowest.


class TraceSearch:
    """One search. After `iterate_traces`, the attributes describe the traces that it did not yield."""

    def __init__(self, backend: Backend, query: Query, track_progress: ProgressTracker) -> None:
        self.errors: list[ResponseError] = []  # One for each trace that was found, but could not be read.
        self.unmatched_count = 0
        self._backend = backend
        self._query = query
        self._track_progress = track_progress

    def iterate_traces(self) -> Iterator[FetchedTrace]:
        """Yield the traces that the backend's URL names, or else those that match the query."""
        backend = self._backend
        if backend.route.trace_ids:
            yield from map(backend.fetch_trace, backend.route.trace_ids)
            return
        queries = self._track_progress(self._query.split_time_range(_MAX_TIME_RANGE), "Searching")
        trace_ids = list(dict.fromkeys(chain.from_iterable(map(backend.search_trace_ids, queries))))
        conditions = backend.list_conditions(self._query)
        for trace_id in self._track_progress(trace_ids, "Fetching"):
            try:
                trace = backend.fetch_trace(trace_id)
            except (AuthenticationError, HtmlResponseError):
                raise
            except ResponseError as error:
                self.errors.append(error)
                continue
            if _matches_conditions(trace, conditions):
                yield trace
            else:
                self.unmatched_count += 1


def _matches_conditions(trace: FetchedTrace, conditions: Sequence[tuple[str, str]]) -> bool:
    """Return whether each condition holds for a span, a resource or a label of `trace`."""
    spans = [record for record in trace.records if isinstance(record, Span)]
    mappings = [*(span.attributes for span in spans), *(span.resource for span in spans if span.resource)]
    return all(
        any(_equals_text(mapping.get(key), text) for mapping in mappings)
        or any(label == key and _equals_text(value, text) for label, value in trace.labels)
        for key, text in conditions
    )


def _equals_text(value: Any, text: str) -> bool:
    if isinstance(value, bool | int | float):
        return text.lower() in (str(value).lower(), msgspec.json.encode(value).decode().removesuffix(".0"))
    return isinstance(value, str) and value == text
