"""Load the two sides of a comparison, and digest each side's traces as the other side's cards.

The observations of the baseline are freed before the candidate is read, unless the baseline can be read only once.
Two large sides of traces are read at the same time, in two processes.
"""

__lazy_modules__ = ["otel_agent_diff.values.file_digests"]

import os
from collections.abc import Callable
from itertools import takewhile

from msgspec.structs import replace

from otel_agent_diff.card.model import ContentLevel, RunCard
from otel_agent_diff.progress import ProgressTracker, skip_progress
from otel_agent_diff.sources.files import estimate_trace_bytes
from otel_agent_diff.sources.key_selection import KeySelector, find_card_hashers
from otel_agent_diff.sources.loader import LoadResult, ReadOptions, Source, SourceLoader, is_rereadable
from otel_agent_diff.sources.workers import count_usable_processes, get_memory_limit, map_in_workers
from otel_agent_diff.values.file_digests import get_file_digest_key_id
from otel_agent_diff.values.hashing import Hasher
from otel_agent_diff.values.keys import find_hasher

_MIN_PARALLEL_SIDE_BYTES = 2**23
_MAX_MEMORY_PER_TRACE_BYTE = 16


def load_pair(
    baseline: Source,
    candidate: Source,
    content: ContentLevel,
    get_default_hasher: Callable[[], Hasher],
    options: ReadOptions,
) -> tuple[LoadResult, LoadResult]:
    """Load `baseline` and `candidate`. `get_default_hasher` is for traces that meet no card with an available key."""
    arguments = baseline, candidate, content, get_default_hasher, options
    results = _load_trace_sides_in_parallel(*arguments) or _load_sides(*arguments)
    if (file_hasher := _find_file_hasher(results)) and is_rereadable(baseline) and is_rereadable(candidate):
        return _load_sides(baseline, candidate, content, lambda: file_hasher, options)
    return results


def _load_trace_sides_in_parallel(
    baseline: Source,
    candidate: Source,
    content: ContentLevel,
    get_default_hasher: Callable[[], Hasher],
    options: ReadOptions,
) -> tuple[LoadResult, LoadResult] | None:
    """Return the result of `_load_sides` if both sides are large and neither affects the other's key, or else None."""

    def load_side(side: tuple[Source, ProgressTracker]) -> LoadResult | None:
        source, track_progress = side
        loader = SourceLoader([source], replace(options, track_progress=track_progress, max_processes=1))
        return None if loader.get_input_cards() else loader.build_cards(content, KeySelector([], get_default_hasher))

    if options.max_processes == 1 or not _is_worth_second_process(baseline, candidate):
        return None
    sides = [(baseline, options.track_progress), (candidate, skip_progress)]
    match list(takewhile(bool, map_in_workers(load_side, sides, 2, weights=[1, 1], min_share_weight=1))):
        case [LoadResult() as baseline_result, LoadResult() as candidate_result]:
            if len({card.key_id for card in (*baseline_result.cards, *candidate_result.cards)}) == 1:
                return baseline_result, candidate_result
    return None


def _is_worth_second_process(*sides: Source) -> bool:
    """Return whether all `sides` are large trace files or directories that fit in memory together."""
    total_bytes = 0
    for side in sides:
        if isinstance(side, RunCard) or not is_rereadable(side):
            return False
        if (side_bytes := estimate_trace_bytes(os.fspath(side))) < _MIN_PARALLEL_SIDE_BYTES:
            return False
        total_bytes += side_bytes
    return count_usable_processes(2) == 2 and total_bytes * _MAX_MEMORY_PER_TRACE_BYTE < get_memory_limit()


def _load_sides(
    baseline: Source,
    candidate: Source,
    content: ContentLevel,
    get_default_hasher: Callable[[], Hasher],
    options: ReadOptions,
) -> tuple[LoadResult, LoadResult]:
    def read_side(source: Source) -> SourceLoader | None:
        is_null_device = not isinstance(source, RunCard) and os.fspath(source) == os.devnull
        return None if is_null_device else SourceLoader([source], options)

    def build_side(loader: SourceLoader | None, other_cards: list[RunCard]) -> LoadResult:
        if loader is None:
            return LoadResult(cards=[], file_stems={})
        if find_card_hashers(other_cards):
            return loader.build_cards(content, KeySelector(other_cards, get_default_hasher, follows_format=True))
        return loader.build_cards(content, KeySelector(loader.get_input_cards(), get_default_hasher))

    baseline_loader, baseline_result = read_side(baseline), None
    if is_rereadable(baseline):
        baseline_result, baseline_loader = build_side(baseline_loader, []), None
    candidate_loader = read_side(candidate)
    candidate_cards = candidate_loader.get_input_cards() if candidate_loader else []
    if baseline_result is None:
        baseline_result = build_side(baseline_loader, candidate_cards)
    elif _needs_other_digests(baseline_result, candidate_cards):
        baseline_result = build_side(read_side(baseline), candidate_cards)
    return baseline_result, build_side(candidate_loader, baseline_result.cards)


def _find_file_hasher(results: tuple[LoadResult, LoadResult]) -> Hasher | None:
    """Return the hasher that `watch_files` used in some traces, if the plain file hashes of others need it too."""
    files = (file for result in results for card in result.cards for file in card.files)
    key_ids = {get_file_digest_key_id(file.sha256) for file in files if file.sha256}
    return next(filter(None, map(find_hasher, sorted(filter(None, key_ids)))), None) if None in key_ids else None


def _needs_other_digests(result: LoadResult, other_cards: list[RunCard]) -> bool:
    """Return whether the traces in `result` must be digested again, for the key or the format of `other_cards`."""
    key_ids = {card.key_id for card in result.cards if card.run_id in result.trace_run_ids}
    if key_ids and any(card.schema_version == 1 for card in other_cards):
        return True
    return any(key_ids - {hasher.key_id} for hasher in find_card_hashers(other_cards))
