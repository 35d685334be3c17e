"""Load trace files, card files, directories and stdin as cards.

Reading and digesting are separate, because a trace's key depends on the cards that it is compared with.
"""

__lazy_modules__ = ["copy", "otel_agent_diff.sources.selection"]

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import get_args

import msgspec
from msgspec.structs import replace

from otel_agent_diff.card.builder import build_card, create_digester
from otel_agent_diff.card.model import SHORT_ID_LENGTH, ContentLevel, RunCard
from otel_agent_diff.card.otlp_encoding import DATA_ATTRIBUTE, SEAL_ATTRIBUTE, CardReassembler
from otel_agent_diff.card.revisions import select_latest_revisions, select_most_complete_card
from otel_agent_diff.errors import InputError
from otel_agent_diff.formats.stream import REEXPORT_HINT
from otel_agent_diff.ingest.accumulator import TraceAccumulator
from otel_agent_diff.ingest.completeness import MISSING_ANCESTOR_ISSUES, describe_issues, find_completeness_issues
from otel_agent_diff.ingest.digesting import digest_traces
from otel_agent_diff.ingest.trace import Trace
from otel_agent_diff.progress import ProgressTracker, skip_progress
from otel_agent_diff.sources.files import STDIN_PATH, FileSource, get_path_name, get_relative_stem, is_url
from otel_agent_diff.sources.key_selection import KeySelector
from otel_agent_diff.sources.workers import map_in_workers
from otel_agent_diff.telemetry import PaginationMarker, Record, Span, Truncation
from otel_agent_diff.values.hashing import Hasher

Source = str | os.PathLike[str] | RunCard

CONTENT_LEVELS: tuple[ContentLevel, ...] = get_args(ContentLevel)

_MAX_LISTED_SCOPES = 5
_MIN_SPANS_PER_PROCESS = 5000


class ReadOptions(msgspec.Struct, frozen=True):
    """How traces are grouped into runs, and how runs are named."""

    group_by: str | None = None  # Traces that share a value of this span attribute are one run.
    case_attribute: str | None = None  # The span attribute that names a run's case.
    track_progress: ProgressTracker = skip_progress
    keep_attributes: tuple[str, ...] = ()  # The span or resource attributes that cards keep besides the default ones.
    max_processes: int = 1  # Above 1, this process is forked to read large inputs, on Linux.


class LoadResult(msgspec.Struct, frozen=True):
    """The runs in a list of sources."""

    cards: list[RunCard]  # One for each run, in order of start time.
    file_stems: dict[str, str]  # By run id, the path of the run's file within its source, without suffixes.
    trace_run_ids: frozenset[str] = frozenset()  # The runs that were read as traces, rather than only as cards.


def load_cards(
    sources: Sequence[Source], content: ContentLevel, hasher: Hasher, options: ReadOptions | None = None
) -> list[RunCard]:
    """Load `sources` as cards of at most the `content` level, and digest their traces with `hasher`."""
    return SourceLoader(sources, options or ReadOptions()).build_cards(content, KeySelector([], lambda: hasher)).cards


def check_read_options(options: ReadOptions, results: Sequence[LoadResult]) -> list[str]:
    """Return notes on the `options` that had no effect on `results`, since a card has no span attributes.

    Raises `InputError` if `case_attribute` is set, and all runs are cards without a case name.
    """
    traced = [card for result in results for card in result.cards if card.run_id in result.trace_run_ids]
    stored = [card for result in results for card in result.cards if card.run_id not in result.trace_run_ids]
    remedy = "pass the option to the command that makes the cards, or pass the traces"
    notes = []
    if options.group_by and not traced:
        notes.append(f"--group-by {options.group_by} does not apply to cards; {remedy}")
    if options.case_attribute:
        option = f"--case-attribute {options.case_attribute}"
        if stored and not traced and not any(card.case for card in stored):
            raise InputError(f"{option} cannot name the cases of cards, which hold no span attributes.", remedy)
        if stored and not (traced and all(card.case for card in stored)):
            notes.append(f"{option} does not apply to cards, which keep their case names; {remedy}")
        if traced and not any(card.case for card in traced):
            notes.append(f"{option} matches no span")
    return notes


def get_source_name(source: Source) -> str:
    """Return the name of `source` for messages and reports."""
    if isinstance(source, RunCard):
        return f"run {source.run_id[:SHORT_ID_LENGTH]}"
    return get_path_name(source)


def is_rereadable(source: Source) -> bool:
    """Return whether `source` is a directory or a regular file, rather than a card, a URL, a pipe or a descriptor."""
    if isinstance(source, RunCard) or source == STDIN_PATH or os.fspath(source).startswith(("/dev/fd/", "/dev/stdin")):
        return False
    return not is_url(source) and (os.path.isfile(source) or os.path.isdir(source))


class SourceLoader:
    """Reads the spans, card files and OTLP-encoded cards of `sources`, and reconciles them. A run may span files."""

    def __init__(self, sources: Sequence[Source], options: ReadOptions) -> None:
        self._source_names = ", ".join(map(get_source_name, sources))
        self._file_stems: dict[str, str] = {}
        self._track_progress = options.track_progress
        self._max_processes = options.max_processes
        self._accumulator = TraceAccumulator(options.group_by, options.case_attribute, options.keep_attributes)
        self._reassembler = CardReassembler()
        self._stored_cards: dict[object, RunCard] = {}  # Card files are keyed by seal, so that copies count once.
        self._pages: list[PaginationMarker] = []
        self._format_names: set[str] = set()
        for source in sources:
            self._add_source(source)
        self._check_pagination()
        self._exported_cards, self._decode_errors = self._reassembler.decode_cards()

    def get_input_cards(self) -> list[RunCard]:
        """Return the cards that were read as such, from card files or from OTLP records."""
        return [*self._stored_cards.values(), *self._exported_cards]

    def copy_runs(self) -> list[list[Trace]]:
        """Return a copy of the traces of each run. Call this before `build_cards`, which replaces their content."""
        return deepcopy(self._accumulator.group_runs())

    def _add_source(self, source: Source) -> None:
        if isinstance(source, RunCard):
            self._stored_cards[id(source)] = source
            return
        path, file_names = os.fspath(source), {}
        file_source = FileSource(path, self._track_progress)
        for file_name, item in self._read_records(file_source):
            if type(item) is Span:
                file_names[item.metadata.trace_id] = file_name
            if isinstance(item, RunCard):
                self._stored_cards[item.seal] = item
                file_names[item.run_id] = file_name
            elif isinstance(item, PaginationMarker):
                self._pages.append(item)
            elif isinstance(item, Truncation) or SEAL_ATTRIBUTE not in item.attributes:
                self._accumulator.add_record(item)
            else:  # A record that encodes a card is not part of a run.
                self._reassembler.add_record(item, file_name)
        self._format_names |= file_source.format_names
        self._file_stems.update((run_id, get_relative_stem(name, path)) for run_id, name in file_names.items())

    def _read_records(self, file_source: FileSource) -> Iterator[tuple[str, RunCard | Record]]:
        """Yield the items of `file_source` that this loader retains. A subclass may consume the others."""
        return file_source.read_records()

    def build_cards(self, content: ContentLevel, key_selector: KeySelector) -> LoadResult:
        """Return one card for each run, of at most the `content` level. Raises `InputError` if there is no run."""
        decode_errors = dict(self._decode_errors)
        exported, stored = _group_by_run_id(self._exported_cards), _group_by_run_id(self._stored_cards.values())
        cards = []
        runs = self._accumulator.group_runs()
        trace_cards = map_in_workers(
            partial(self._build_run_card, content, key_selector),
            runs,
            self._max_processes,
            weights=[sum(len(trace.spans) for trace in traces) for traces in runs],
            min_share_weight=_MIN_SPANS_PER_PROCESS,
        )
        for traces, trace_card in zip(self._track_progress(runs, "Making cards"), trace_cards, strict=True):
            trace_ids = [trace.trace_id for trace in traces]
            run_errors = [decode_errors.pop(trace_id) for trace_id in trace_ids if trace_id in decode_errors]
            # A card that is loaded with its own trace is not a second run.
            revisions = [
                card
                for trace_id in trace_ids
                for card in select_latest_revisions(exported.pop(trace_id, []) + stored.pop(trace_id, []))
            ]
            card = select_most_complete_card(trace_card, revisions)
            cards.append(replace(card, unfinished=card.unfinished + run_errors, seal=None) if run_errors else card)
        if decode_errors:
            raise InputError(
                f"{next(iter(decode_errors.values()))}.",
                f"pass all files that the Collector wrote, and let no processor truncate or change {DATA_ATTRIBUTE}",
            )
        trace_run_ids = frozenset(card.run_id for card in cards)
        for revisions in exported.values():
            cards += [card for card in select_latest_revisions(revisions) if card.seal not in self._stored_cards]
        if not (cards := [limit_content(card, content) for card in chain(cards, *stored.values())]):
            raise self._build_no_runs_error()
        return LoadResult(sorted(cards, key=attrgetter("started", "run_id")), self._file_stems, trace_run_ids)

    def _build_run_card(self, content: ContentLevel, key_selector: KeySelector, traces: list[Trace]) -> RunCard:
        issues = find_completeness_issues(traces, tolerated=MISSING_ANCESTOR_ISSUES)
        unfinished = self._accumulator.truncations + describe_issues(issues)
        return key_selector.build_card(traces, partial(_build_trace_card, unfinished, content))

    def _build_no_runs_error(self) -> InputError:
        accumulator, source_names = self._accumulator, self._source_names
        if accumulator.truncations:
            return InputError(f"{accumulator.truncations[0]}, before any agent step.", REEXPORT_HINT)
        span_count = sum(len(trace.spans) for trace in accumulator.traces.values())
        format_note = f"It was read as {' and '.join(sorted(self._format_names))}."
        if not span_count:
            return InputError(
                f"{source_names} holds no spans, so no agent steps. {format_note}",
                "export traces as well as logs; if they are in separate files, pass the directory that holds both",
            )
        span_summary = "1 span" if span_count == 1 else f"{span_count:,} spans"
        if scope_counts := accumulator.non_agent_span_counts.most_common(_MAX_LISTED_SCOPES):
            span_summary += " from " + ", ".join(scope or "an unnamed scope" for scope, _ in scope_counts)
        return InputError(
            f"{source_names} holds no agent steps: {span_summary}, "
            f"but no agent invocation, model turn or tool call. {format_note}",
            "enable the framework's GenAI or OpenInference instrumentation, and export it to the same destination",
        )

    def _check_pagination(self) -> None:
        """Record a truncation unless all pages of a paginated export were read."""
        pages = self._pages
        if pages and not (any(page.is_last for page in pages) and all(page.page_count <= len(pages) for page in pages)):
            self._accumulator.add_record(max(pages, key=attrgetter("page_count")))


def _build_trace_card(unfinished: list[str], content: ContentLevel, traces: list[Trace], hasher: Hasher) -> RunCard:
    digester = create_digester(content, hasher)
    return build_card(digest_traces(traces, digester), digester, unfinished)


def _group_by_run_id(cards: Iterable[RunCard]) -> dict[str, list[RunCard]]:
    cards_by_run_id = defaultdict(list)
    for card in cards:
        cards_by_run_id[card.run_id].append(card)
    return cards_by_run_id


def limit_content(card: RunCard, content: ContentLevel) -> RunCard:
    """Return `card`, or an unsealed copy without what exceeds the `content` level."""
    if CONTENT_LEVELS.index(card.content) <= CONTENT_LEVELS.index(content):
        return card
    return replace(
        card,
        content=content,
        probes=[replace(probe, content=None) for probe in card.probes] if content == "none" else card.probes,
        tools=[replace(step, content=None) for step in card.tools] if content == "none" else card.tools,
        turns=[replace(turn, text=None, user_message=None, error_message=None) for turn in card.turns],
        logs=[replace(log, text=None) for log in card.logs],
        prompts={},
        toolsets={},
        seal=None,
    )
