"""Compare two populations of runs (`stats`), for Python callers and the command line."""

import os
import shlex
from collections.abc import Iterable, Sequence
from datetime import datetime

from msgspec.structs import replace

from otel_agent_diff.card.model import RunCard
from otel_agent_diff.dialects.kept_attributes import parse_attribute_names
from otel_agent_diff.errors import InputError
from otel_agent_diff.policy.file import PolicySource, resolve_policy
from otel_agent_diff.policy.model import Policy, build_policy
from otel_agent_diff.population.gating import parse_fail_on
from otel_agent_diff.population.model import RunPair, Stats
from otel_agent_diff.population.records import RunRecord, RunReducer
from otel_agent_diff.report.text import pluralize
from otel_agent_diff.sources.files import STDIN_PATH
from otel_agent_diff.sources.key_selection import KeySelector, select_report_hasher
from otel_agent_diff.sources.loader import ReadOptions, SourceLoader, check_read_options, is_rereadable
from otel_agent_diff.sources.population import (
    CardReducer,
    Population,
    PopulationReader,
    PopulationSource,
    get_population_name,
    list_sources,
)
from otel_agent_diff.sources.splitting import MODEL_ATTRIBUTES, Split, split_at_time, split_by_attribute


def stats(
    a: PopulationSource,
    b: PopulationSource | None = None,
    *,
    split_by: str | None = None,
    values: Sequence[str] | None = None,
    split_at: str | datetime | None = None,
    baseline: PopulationSource | None = None,
    policy: PolicySource = None,
    fail_on: Iterable[str] = (),
    allow_missing: Iterable[str] = (),
    estimate_cost: bool = False,
    read_options: ReadOptions | None = None,
) -> Stats:
    """Test whether the runs in `b` behave differently from those in `a`, beyond the noise of reruns.

    Each is the path of a trace, card, recording or directory, a `RunCard`, or a list of those. Without `b`, the runs of
    `a` are split at the time `split_at`, or by the attribute `split_by`: the value that appears first is the baseline,
    unless `values` names the baseline's and the candidate's. `baseline` holds curated runs, and adds the rate of runs
    that pass against them. The other options are those of `diff`.

    Raises `InputError` if an input or an option is invalid, or if a side is empty.
    """
    _validate_split_options(b is not None, split_by, values, split_at)
    _validate_stdin_count([source for source in (a, b, baseline) if source is not None])
    features = parse_fail_on(fail_on)
    base_policy, notes = resolve_policy(policy)
    resolved_policy = build_policy(base_policy, allow_missing=allow_missing)
    options = read_options or ReadOptions()
    if split_by is not None and split_by not in MODEL_ATTRIBUTES:
        kept_names = parse_attribute_names([*options.keep_attributes, split_by], "--split-by")
        reader_options = replace(options, keep_attributes=kept_names)
    else:
        reader_options = options
    reader = _create_reader(resolved_policy, baseline, estimate_cost, reader_options)
    name = get_population_name(a)
    if b is None:
        populations = (reader.load_population(a),) * 2
        if split_by:
            split = split_by_attribute(populations[0], name, split_by, values)
        else:
            split = split_at_time(populations[0].records, name, split_at or "")
    else:
        populations = reader.load_sides(a, b)
        sides = populations[0].records, populations[1].records
        split = Split(sides, (name, get_population_name(b)), _describe_shared_runs(*sides))
    if estimate_cost and any(record.is_cost_estimated for side in split.sides for record in side):
        from otel_agent_diff.suite.pricing import COST_ESTIMATE_NOTE

        notes.append(COST_ESTIMATE_NOTE)
    notes += split.notes + check_read_options(options, [population.samples for population in populations])

    from otel_agent_diff.population.evaluation import compare_populations  # `--help` and errors need no NumPy.

    result = compare_populations(
        *split.sides, resolved_policy, labels=split.labels, fail_on=features, track_progress=options.track_progress
    )
    result.notes += notes
    diff_options = ["--group-by", options.group_by] if options.group_by else []
    diff_options += ["--policy", os.fspath(policy)] if isinstance(policy, str | os.PathLike) else []
    for pair in (shift.example for shift in result.shifts if shift.example):
        pair.command = _build_diff_command(pair, (a, a if b is None else b), populations, diff_options)
    return result


def _validate_split_options(
    has_candidate: bool, split_by: str | None, values: Sequence[str] | None, split_at: str | datetime | None
) -> None:
    usage = "pass two inputs, or one input with either --split-by ATTRIBUTE or --split-at TIME"
    if split_by is not None and split_at is not None:
        raise InputError("--split-by and --split-at were both given.", usage)
    option = "--split-by" if split_by is not None else "--split-at" if split_at is not None else None
    if has_candidate and option:
        raise InputError(f"{option} splits one input, but two were given.", usage)
    if not has_candidate and not option:
        raise InputError("stats compares two sides, but only one input was given.", usage)
    if values is not None and split_by is None:
        raise InputError("--values requires --split-by.", "name the attribute that has these values")
    if values is not None and (isinstance(values, str) or len(values) != 2 or values[0] == values[1]):
        raise InputError(f"--values needs two different values, but got {values!r}.", "pass the baseline's first")


def _validate_stdin_count(inputs: list[PopulationSource]) -> None:
    if sum(source == STDIN_PATH for sources in inputs for source in list_sources(sources)) > 1:
        raise InputError("several inputs are stdin, which can be read only once.", "save all but one to files")


def _create_reader(
    policy: Policy, baseline: PopulationSource | None, estimate_cost: bool, options: ReadOptions
) -> PopulationReader:
    """Load the curated runs in `baseline`, and create the reader of both sides."""
    # The report holds no digest of a value, and a temporary key would change the order of unnamed cases.
    hasher = select_report_hasher("all", keyed=policy.keyed)
    curated = None
    if baseline is not None:
        loader = SourceLoader(list_sources(baseline), options)
        curated = loader.build_cards("tools", KeySelector(loader.get_input_cards(), lambda: hasher)).cards
    reduce_card: CardReducer = RunReducer(policy, curated=curated).reduce_card
    if estimate_cost:
        reduce_card = _add_cost_estimation(reduce_card)
    return PopulationReader(reduce_card, "tools" if curated or policy.rules else "none", hasher, options, curated or ())


def _add_cost_estimation(reduce_card: CardReducer) -> CardReducer:
    """Wrap `reduce_card` so that it estimates missing costs."""
    from otel_agent_diff.suite.pricing import add_cost_estimate  # Requires the `prices` extra.

    return lambda card, path: reduce_card(add_cost_estimate(card), path)


def _describe_shared_runs(baseline: list[RunRecord], candidate: list[RunRecord]) -> list[str]:
    start_times = {record.run_id: record.started for record in baseline}
    shared_count = sum(start_times.get(record.run_id) == record.started for record in candidate)
    return [f"the sides share {pluralize(shared_count, 'run')}, by run id and start time"] if shared_count else []


def _build_diff_command(
    pair: RunPair, inputs: Sequence[PopulationSource], populations: Sequence[Population], diff_options: list[str]
) -> str:
    """Return the shell command that compares the runs of `pair`, or "" if one of them cannot be read again."""
    paths: list[str] = []
    needs_selectors = False
    for run, source, population in zip((pair.baseline, pair.candidate), inputs, populations, strict=True):
        sources = list_sources(source)
        path = population.run_paths.get(run.run_id)
        if path is None:
            if len(sources) > 1 or isinstance(sources[0], RunCard) or not is_rereadable(sources[0]):
                return ""
            path, needs_selectors = os.fspath(sources[0]), True
        # A bare name could be that of a command or an option.
        paths.append(f"./{path}" if path.startswith("-") or (not paths and path.isalpha()) else path)
    selectors = ["--run", pair.baseline.run_id, "--run", pair.candidate.run_id] if needs_selectors else []
    return shlex.join(["otel-agent-diff", *paths, *selectors, *diff_options])
