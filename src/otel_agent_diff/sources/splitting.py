"""Split one population into a baseline and a candidate, by an attribute or at a time."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from difflib import get_close_matches

import msgspec

from otel_agent_diff.errors import InputError
from otel_agent_diff.population.records import RunRecord
from otel_agent_diff.report.text import pluralize, truncate_text
from otel_agent_diff.sources.population import Population

MODEL_ATTRIBUTES = ("model", "gen_ai.request.model", "gen_ai.response.model", "llm.model_name")

_MAX_LISTED_ITEMS = 10
_MAX_VALUE_WIDTH = 80
_EXTREME_UTC_OFFSETS = (timedelta(hours=-12), timedelta(hours=14))
_TIME_FORMAT = "an ISO 8601 time with a UTC offset"


class Split(msgspec.Struct, frozen=True):
    """The baseline and the candidate."""

    sides: tuple[list[RunRecord], list[RunRecord]]
    labels: tuple[str, str]
    notes: list[str] = []


def split_by_attribute(population: Population, name: str, attribute: str, values: Sequence[str] | None) -> Split:
    """Compare the runs with the two `values` of `attribute`. By default the value that appears first is the baseline.

    Raises `InputError`, which calls the input `name`, unless that selects exactly two values.
    """
    groups = defaultdict(list)
    for record in population.records:
        if (value := _get_attribute(record, attribute)) is not None:
            groups[value].append(record)
    if not groups:
        raise _build_missing_attribute_error(population, name, attribute)
    ordered_values = sorted(groups, key=lambda value: (min(record.started for record in groups[value]), value))
    listing = _join_items([f"{_quote(value)} ({pluralize(len(groups[value]), 'run')})" for value in ordered_values])
    if unknown_values := [value for value in values or () if value not in groups]:
        raise InputError(
            f"no run in {name} has {attribute} = {_quote(unknown_values[0])}.", f"its values are {listing}"
        )
    if len(groups) == 1:
        raise InputError(
            f"{attribute} has only one value in {name}, so one side is empty: {listing}.",
            f"add runs with another value, or use --split-at TIME; {_describe_period(population.records)}",
        )
    if not values and len(groups) > 2:
        raise InputError(
            f"{attribute} has {len(groups):,} values in {name}, but a comparison needs 2: {listing}.",
            "name two with --values BASELINE CANDIDATE; they are listed in order of first appearance",
        )
    baseline, candidate = values or ordered_values
    notes = []
    if not values and min(run.started for run in groups[baseline]) == min(run.started for run in groups[candidate]):
        notes.append(f"both values of {attribute} first appear at the same time; --values sets the baseline")
    if missing_count := len(population.records) - sum(map(len, groups.values())):
        notes.append(f"left out: {pluralize(missing_count, 'run')} without {attribute}")
    if other_count := sum(len(runs) for value, runs in groups.items() if value not in (baseline, candidate)):
        notes.append(f"left out: {pluralize(other_count, 'run')} with another value of {attribute}")
    return Split((groups[baseline], groups[candidate]), (f"{attribute}={baseline}", f"{attribute}={candidate}"), notes)


def split_at_time(records: list[RunRecord], name: str, time: str | datetime) -> Split:
    """Compare the runs that started before `time` with the others.

    A `time` without a UTC offset is accepted only if it gives the same sides in every time zone.

    Raises `InputError`, which calls the input `name`, if `time` is invalid or ambiguous, or if a side is empty.
    """
    text = time.isoformat() if isinstance(time, datetime) else time.strip()
    start_times = [_parse_start_time(record) for record in records]
    try:
        boundary = datetime.fromisoformat(text.upper())
    except ValueError:
        example = sorted(record.started for record in records)[len(records) // 2]
        raise InputError(
            f"--split-at {_quote(text)} is not a valid time.",
            f"pass {_TIME_FORMAT}, such as {example}; {_describe_period(records)}",
        ) from None
    if boundary.tzinfo is None:
        boundary = boundary.replace(tzinfo=UTC)
        west_offset, east_offset = _EXTREME_UTC_OFFSETS
        if ambiguous_count := sum(-east_offset <= start - boundary < -west_offset for start in start_times):
            utc_text = boundary.isoformat().removesuffix("+00:00")
            raise InputError(
                f"--split-at {text} is ambiguous: it has no UTC offset, "
                f"and the side of {pluralize(ambiguous_count, 'run')} depends on the time zone.",
                f"pass {utc_text}Z for UTC, or an offset as in {utc_text}+01:00; {_describe_period(records)}",
            )
    baseline = [record for record, start in zip(records, start_times, strict=True) if start < boundary]
    candidate = [record for record, start in zip(records, start_times, strict=True) if start >= boundary]
    if not baseline or not candidate:
        relation, side = ("at or after", "candidate") if baseline else ("before", "baseline")
        raise InputError(
            f"no run in {name} started {relation} {text}, so the {side} is empty.", _describe_period(records)
        )
    return Split((baseline, candidate), (f"before {text}", f"from {text}"))


def _get_attribute(record: RunRecord, attribute: str) -> str | None:
    if attribute in MODEL_ATTRIBUTES and record.models:
        return "+".join(record.models)
    return record.attributes.get(attribute)


def _parse_start_time(record: RunRecord) -> datetime:
    try:
        start = datetime.fromisoformat(record.started)
    except ValueError:
        raise InputError(
            f"run {record.run_id} started at {_quote(record.started)}, which is not {_TIME_FORMAT}.",
            "make its card again with `otel-agent-diff card`",
        ) from None
    return start if start.tzinfo else start.replace(tzinfo=UTC)


def _build_missing_attribute_error(population: Population, name: str, attribute: str) -> InputError:
    records = population.records
    values_by_name = defaultdict(set)
    for record in records:
        for attribute_name in (*record.attributes, "model"):
            if (value := _get_attribute(record, attribute_name)) is not None:
                values_by_name[attribute_name].add(value)
    available = [f"{key} ({pluralize(len(values), 'value')})" for key, values in sorted(values_by_name.items())]
    names = sorted(population.span_attribute_names.union(values_by_name) - {attribute})
    similar = [key for key in names if attribute.lower() in key.lower()] or get_close_matches(attribute, names, 3, 0.8)
    hints = [f"the runs have {_join_items(available)}" if available else "the runs have no kept attribute"]
    if similar:
        hints.append(f"similar names: {_join_items(similar)}")
    if len(population.samples.trace_run_ids) < len(records):
        hints.append(f"a card has it only if it was made with --keep-attribute {attribute}")
    return InputError(
        f"no run in {name} has the attribute {attribute}; it holds {pluralize(len(records), 'run')}.", "; ".join(hints)
    )


def _describe_period(records: Iterable[RunRecord]) -> str:
    start_times = [record.started for record in records]
    return f"the input has {pluralize(len(start_times), 'run')}, from {min(start_times)} to {max(start_times)}"


def _join_items(items: list[str]) -> str:
    """Join `items`. If there are more than `_MAX_LISTED_ITEMS`, those in the middle are counted."""
    if (omitted_count := len(items) - _MAX_LISTED_ITEMS) > 0:
        half = _MAX_LISTED_ITEMS // 2
        items = [*items[:half], f"{omitted_count:,} more", *items[-half:]]
    return ", ".join(items)


def _quote(value: str) -> str:
    return f'"{truncate_text(value, _MAX_VALUE_WIDTH)}"'
