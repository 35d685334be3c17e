"""Load a population of runs for `stats`. Each card file is reduced to a `RunRecord` as it is read, and then freed.

Traces are held until their source is read, because a run may span files.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import override

import msgspec

from otel_agent_diff.card.model import ContentLevel, RunCard
from otel_agent_diff.card.revisions import select_latest_revisions
from otel_agent_diff.errors import InputError
from otel_agent_diff.population.records import RunRecord
from otel_agent_diff.sources.files import FileSource, read_small_card
from otel_agent_diff.sources.key_selection import KeySelector, find_card_hashers
from otel_agent_diff.sources.loader import LoadResult, ReadOptions, Source, SourceLoader, get_source_name, is_rereadable
from otel_agent_diff.sources.workers import map_in_workers
from otel_agent_diff.telemetry import LogRecord, Record, Span
from otel_agent_diff.values.hashing import Hasher

PopulationSource = Source | Sequence[Source]
CardReducer = Callable[[RunCard, str], RunRecord]  # Takes a card and the path of its file, or "".

_MAX_ATTRIBUTE_NAMES = 10_000
_MIN_CARDS_PER_PROCESS = 2000


class Population(msgspec.Struct, frozen=True):
    """The runs of one input."""

    records: list[RunRecord]
    samples: LoadResult  # The cards of traces, and a few of the card files: enough to check the read options.
    run_paths: dict[str, str]  # By run id, the file that holds that whole run and no other.
    span_attribute_names: set[str]


class PopulationReader(msgspec.Struct, frozen=True):
    """Loads the inputs of one comparison, and digests all their traces with one key."""

    reduce_card: CardReducer
    content: ContentLevel
    default_hasher: Hasher
    options: ReadOptions
    curated: Sequence[RunCard] = ()

    def load_population(self, source: PopulationSource) -> Population:
        loader = _PopulationLoader(source, self)
        return loader.build_population(self._create_key_selector(loader.list_key_samples()))

    def load_sides(self, baseline: PopulationSource, candidate: PopulationSource) -> tuple[Population, Population]:
        """Load both sides. The baseline's traces are freed before the candidate is read, if it can be read again."""
        loaders = [_PopulationLoader(baseline, self)]
        samples, population = loaders[0].list_key_samples(), None
        selector = self._create_key_selector(samples)
        if all(map(is_rereadable, list_sources(baseline))):
            population = loaders.pop().build_population(selector)
        candidate_loader = _PopulationLoader(candidate, self)
        if not find_card_hashers(samples) and find_card_hashers(samples := candidate_loader.list_key_samples()):
            selector = self._create_key_selector(samples)
            if population and population.samples.trace_run_ids:
                population = None
        if population is None:
            population = (loaders.pop() if loaders else _PopulationLoader(baseline, self)).build_population(selector)
        return population, candidate_loader.build_population(selector)

    def _create_key_selector(self, samples: list[RunCard]) -> KeySelector:
        """Select the key of the first of `samples` whose key is available, or else that of the curated cards."""
        references = [card for card in samples if find_card_hashers([card])][:1] or self.curated
        return KeySelector(references, lambda: self.default_hasher, follows_format=True)


def list_sources(source: PopulationSource) -> Sequence[Source]:
    return [source] if isinstance(source, str | os.PathLike | RunCard) else source


def get_population_name(source: PopulationSource) -> str:
    """Return the name of `source` for messages and reports."""
    sources = list_sources(source)
    return get_source_name(sources[0]) if len(sources) == 1 else f"a list of {len(sources):,} inputs"


def _read_cards(path: str) -> Iterator[RunCard]:
    return (item for _, item in FileSource(path).read_records() if isinstance(item, RunCard))


class _PopulationLoader(SourceLoader):
    """Reduces card files at once. It reads one again only as a sample, or if its run has another card or a trace."""

    def __init__(self, source: PopulationSource, reader: PopulationReader) -> None:
        self._reader = reader
        self._records: dict[str, RunRecord] = {}  # By run id.
        self._card_paths: dict[str, str] = {}  # By run id, for `_records`.
        self._trace_paths: dict[str, set[str]] = defaultdict(set)  # By trace id. A pipe has the path "".
        self._samples: dict[tuple[str | None, int, bool], RunCard] = {}
        self._key_counts: Counter[str | None] = Counter()
        self._span_attribute_names: set[str] = set()
        if not (sources := list_sources(source)):
            raise InputError("a side is an empty list, so it has no runs.", "pass at least one path or RunCard")
        super().__init__(sources, reader.options)

    @override
    def _read_records(self, file_source: FileSource) -> Iterator[tuple[str, RunCard | Record]]:
        is_rereadable_source = is_rereadable(file_source.path)
        for path, item in file_source.read_items(self._reduce_small_cards):
            if type(item) is RunCard and is_rereadable_source:
                item = self._reader.reduce_card(item, path)
            if isinstance(item, RunRecord):
                if item.run_id in self._records:
                    yield from FileSource(path).read_records()
                else:
                    self._add_card_record(item)
                continue
            if isinstance(item, Span | LogRecord):
                self._trace_paths[item.metadata.trace_id].add(path if is_rereadable_source else "")
            if type(item) is Span and len(self._span_attribute_names) < _MAX_ATTRIBUTE_NAMES:
                self._span_attribute_names.update(item.attributes, item.resource or ())
            yield path, item

    def _reduce_small_cards(self, paths: list[str]) -> Iterator[RunRecord | None]:
        def reduce_file(path: str) -> RunRecord | None:
            card = read_small_card(path)
            return self._reader.reduce_card(card, path) if card else None

        return map_in_workers(reduce_file, paths, self._max_processes, [1] * len(paths), _MIN_CARDS_PER_PROCESS)

    def _add_card_record(self, record: RunRecord) -> None:
        self._records[record.run_id], self._card_paths[record.run_id] = record, record.source
        self._key_counts[record.key_id] += 1
        if (variant := (record.key_id, record.schema_version, record.case is None)) not in self._samples:
            self._samples.update((variant, card) for card in _read_cards(record.source))

    def list_key_samples(self) -> list[RunCard]:
        """Return a card of each key and format among the input cards, the most frequent key first."""
        cards = self.get_input_cards()
        key_counts = self._key_counts + Counter(card.key_id for card in cards)
        samples = {(card.key_id, card.schema_version): card for card in chain(self._samples.values(), cards)}
        return sorted(samples.values(), key=lambda card: (-key_counts[card.key_id], -card.schema_version))

    def build_population(self, key_selector: KeySelector) -> Population:
        retained_run_ids = {card.run_id for card in self.get_input_cards()}.union(self._trace_paths)
        for run_id in sorted(retained_run_ids & self._records.keys()):
            del self._records[run_id]
            self._stored_cards.update((card.seal, card) for card in _read_cards(self._card_paths.pop(run_id)))
        records, loaded = list(self._records.values()), LoadResult([], {})
        if not records or self.get_input_cards() or self._has_traces():
            loaded = self.build_cards(self._reader.content, key_selector)
        cards_by_run_id = defaultdict(list)
        for card in loaded.cards:
            cards_by_run_id[card.run_id].append(card)
        for run_id, cards in self._track_progress(list(cards_by_run_id.items()), "Counting"):
            path = min(self._trace_paths.get(run_id, [""]))
            records += [self._reader.reduce_card(card, path) for card in select_latest_revisions(cards)]
        samples = LoadResult([*loaded.cards, *self._samples.values()], {}, loaded.trace_run_ids)
        run_paths = self._card_paths | self._find_trace_run_paths(loaded)
        return Population(records, samples, run_paths, self._span_attribute_names)

    def _find_trace_run_paths(self, loaded: LoadResult) -> dict[str, str]:
        """Return, by run id, the file of each run in `loaded` that is alone in one file."""
        if len(loaded.trace_run_ids) < sum(trace.has_agent_steps for trace in self._accumulator.traces.values()):
            return {}  # Some runs have several traces, which may be in other files.
        paths = {run_id: self._trace_paths[run_id] for run_id in loaded.trace_run_ids}
        run_counts = Counter(path for card in loaded.cards for path in self._trace_paths.get(card.run_id, ()))
        return {
            run_id: path for run_id, (path, *others) in paths.items() if path and not others and run_counts[path] == 1
        }

    def _has_traces(self) -> bool:
        """Return whether `build_cards` has a run to build, or a damaged record to report."""
        traces = self._accumulator.traces.values()
        return bool(self._decode_errors) or any(trace.has_agent_steps for trace in traces)
