"""Load the traces of a search as cards, without writing their content to disk."""

from collections.abc import Iterable, Iterator
from typing import override

from otel_agent_diff.backends.base import FetchedTrace
from otel_agent_diff.card.model import ContentLevel, RunCard
from otel_agent_diff.sources.files import FileSource
from otel_agent_diff.sources.key_selection import KeySelector
from otel_agent_diff.sources.loader import ReadOptions, SourceLoader
from otel_agent_diff.telemetry import PaginationMarker, Record, Truncation


def build_fetched_cards(
    name: str, traces: Iterable[FetchedTrace], content: ContentLevel, key_selector: KeySelector, options: ReadOptions
) -> list[RunCard]:
    """Return a card for each run in `traces`, which come from `name`. Raises `InputError` if none has agent steps."""
    # A truncation applies to every run of a loader, so a partial trace gets its own.
    partial_loaders = []

    def iterate_complete_traces() -> Iterator[FetchedTrace]:
        for trace in traces:
            if find_truncation(trace):
                partial_loaders.append(_TraceLoader(name, [trace], options))
            else:
                yield trace

    main_loader = _TraceLoader(name, iterate_complete_traces(), options)
    loaders = [loader for loader in (main_loader, *partial_loaders) if loader.trace_count]
    loaders = [loader for loader in loaders if loader.has_runs()] or loaders[:1]  # Without runs, one reports why.
    return [card for loader in loaders for card in loader.build_cards(content, key_selector).cards]


def find_truncation(trace: FetchedTrace) -> Truncation | None:
    """Return the evidence that the backend holds only part of `trace`, if there is any."""
    truncations = (record for record in trace.records if isinstance(record, Truncation))
    return next((item for item in truncations if not (isinstance(item, PaginationMarker) and item.is_last)), None)


class _TraceLoader(SourceLoader):
    def __init__(self, name: str, traces: Iterable[FetchedTrace], options: ReadOptions) -> None:
        self.trace_count = 0
        self._traces = traces
        super().__init__([name], options)

    @override
    def _read_records(self, file_source: FileSource) -> Iterator[tuple[str, RunCard | Record]]:
        for trace in self._traces:
            self.trace_count += 1
            file_source.format_names |= trace.format_names
            yield from ((file_source.path, record) for record in trace.records)

    def has_runs(self) -> bool:
        traces = self._accumulator.traces.values()
        return bool(self.get_input_cards()) or any(trace.has_agent_steps for trace in traces)
