"""`otel-agent-diff fetch URL --out DIR`"""

import gc
import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from otel_agent_diff.backends.base import FetchedTrace, Query
from otel_agent_diff.backends.client import DEFAULT_TIMEOUT_SECONDS
from otel_agent_diff.backends.registry import BACKENDS, select_backend
from otel_agent_diff.backends.search import TraceSearch
from otel_agent_diff.backends.urls import parse_url
from otel_agent_diff.card.model import ContentLevel, RunCard
from otel_agent_diff.card.serialization import seal_card
from otel_agent_diff.cli import EXIT_STATUS_BY_VERDICT, options
from otel_agent_diff.cli.inputs import print_unmatched_attributes
from otel_agent_diff.cli.output import print_notes, print_warning, write_text
from otel_agent_diff.errors import InputError
from otel_agent_diff.export.files import RunCardDirectory, ensure_writable_directory, get_run_file_name
from otel_agent_diff.policy.file import resolve_policy
from otel_agent_diff.report.text import escape_control_characters, pluralize
from otel_agent_diff.sources.fetched import build_fetched_cards, find_truncation
from otel_agent_diff.sources.key_selection import KeySelector
from otel_agent_diff.sources.loader import ReadOptions
from otel_agent_diff.values.keys import resolve_hasher

_MAX_LISTED_WARNINGS = 5
_MAX_TIME_RANGE = timedelta(days=3660)
_SECONDS_BY_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}

_EPILOG = """\b
Exit status:
  0  All matching traces were read.
  2  Invalid usage, no match, or a failed search. Nothing was saved.
  3  Some traces could not be read. The others were saved.

\b
Examples:
  otel-agent-diff fetch http://localhost:16686 --service support --since 7d --out runs/
  otel-agent-diff fetch http://localhost:6006 --service support --where user.id=u-17 --traces --out traces/
"""


@click.command(short_help="Save the runs in a trace backend as cards or traces.", epilog=_EPILOG)
@click.argument("url")
@click.option("--out", required=True, metavar="DIR", help="The output directory. Created if it does not exist.")
@click.option("--service", metavar="NAME", help="The service; in Phoenix the project, and in MLflow the experiment.")
@click.option("--since", metavar="TIME", help="An age such as 90m, 24h or 7d, or an ISO 8601 time. Default: 24h.")
@click.option("--until", metavar="TIME", help="The end of the time range, written like --since. Default: now.")
@click.option("--where", multiple=True, metavar="KEY=VALUE", help="Require this attribute in a trace. Repeatable.")
@click.option("--traces", "saves_traces", is_flag=True, help="Save traces, with all their content, instead of cards.")
@click.option(
    "--backend",
    "backend_name",
    type=click.Choice(sorted(backend.name for backend in BACKENDS)),
    help="The kind of backend. Default: detected.",
)
@click.option(
    "--timeout",
    "timeout_seconds",
    type=click.IntRange(1, 86_400),
    default=DEFAULT_TIMEOUT_SECONDS,
    metavar="SECONDS",
    help=f"The timeout of each request. Default: {DEFAULT_TIMEOUT_SECONDS}.",
)
@options.content_option
@options.policy_option
@options.keep_attribute_option
@options.add_read_options
def command(
    url: str,
    out: str,
    service: str | None,
    since: str | None,
    until: str | None,
    where: tuple[str, ...],
    saves_traces: bool,
    backend_name: str | None,
    timeout_seconds: int,
    content: ContentLevel,
    policy: str | None,
    read_options: ReadOptions,
) -> int:
    """Search Jaeger, Tempo, Zipkin, Phoenix, Langfuse or MLflow, and save each run as a card, or each trace as a file.

    URL is the address of the backend, of a project or an experiment in it, or of one trace. Cards are for `stats` and
    `learn`, and traces for `replay`. Credentials are read from the backend's own environment variables.
    """
    gc.enable()  # Each request leaves reference cycles.
    query, backend_url = _parse_query(service, since, until, where), parse_url(url)
    card_options = (read_options.group_by, read_options.case_attribute, read_options.keep_attributes, policy)
    if saves_traces and (content != "none" or any(card_options)):
        raise InputError(
            "--traces saves traces unchanged, so the options for cards do not apply.",
            "omit --content, --policy, --keep-attribute, --group-by and --case-attribute, or omit --traces",
        )
    is_keyed = resolve_policy(policy)[0].keyed
    backend = select_backend(backend_url, backend_name, timeout_seconds)
    if backend.route.trace_ids and (service or since or until or where):
        raise InputError(
            "URL names a trace, so --service, --since, --until and --where do not apply.",
            "omit them, or pass the address of the backend",
        )
    if backend_url.parameters and not backend.route.trace_ids:
        print_notes(["any filters in URL are ignored; use --service, --since, --until and --where"])
    search, base_url = TraceSearch(backend, query, read_options.track_progress), backend.client.base_url
    try:
        with closing(backend.client):
            ensure_writable_directory(Path(out))
            if saves_traces:
                saved_count = _save_traces(search.iterate_traces(), Path(out))
            else:
                key_selector = KeySelector([], lambda: resolve_hasher(keyed=is_keyed))
                cards = build_fetched_cards(base_url, search.iterate_traces(), content, key_selector, read_options)
                saved_count = _save_cards(cards, out, read_options)
    except OSError as error:
        raise InputError(f"cannot write to {out}: {error.strerror}.", "set --out to a writable directory") from None
    if not saved_count:
        raise search.errors[0] if search.errors else _build_no_match_error(base_url, query, search.unmatched_count)
    summary = f"saved {pluralize(saved_count, 'trace' if saves_traces else 'card')} in {out}"
    write_text(f"{escape_control_characters(summary)}\n", sys.stdout)
    if search.errors:
        _print_warnings([error.problem for error in search.errors])
        problem = f"{out} is incomplete: {pluralize(len(search.errors), 'trace')} of the search could not be read."
        print_warning(problem, "run the command again")
    return EXIT_STATUS_BY_VERDICT["incomplete"] if search.errors else 0


def _parse_query(service: str | None, since: str | None, until: str | None, where: Sequence[str]) -> Query:
    now = datetime.now(UTC)
    start, end = _parse_time("--since", since or "24h", now), _parse_time("--until", until or "0s", now)
    if not timedelta() < end - start <= _MAX_TIME_RANGE:
        raise InputError(
            f"the time range from {_format_time(start)} to {_format_time(end)} is invalid.",
            f"set --since before --until, by at most {_MAX_TIME_RANGE.days:,} days",
        )
    conditions = [text.partition("=") for text in where]
    for key, separator, value in conditions:
        if not (key and separator):
            raise InputError(
                f"--where {key}{separator}{value} is not KEY=VALUE.", "write it as in --where service.version=1.4"
            )
    if any(re.search("[\ud800-\udfff]", text) for text in (service or "", *where)):
        raise InputError("--service or --where is not valid UTF-8.", "check the encoding of the terminal")
    return Query(start, end, service, tuple((key, value) for key, _, value in conditions))


def _parse_time(option: str, text: str, now: datetime) -> datetime:
    try:
        if match := re.fullmatch(r"(\d+(?:\.\d+)?)([smhdw])", text):
            return now - timedelta(seconds=float(match[1]) * _SECONDS_BY_UNIT[match[2]])
        return datetime.fromisoformat(text.upper()).astimezone(UTC)
    except (ValueError, OverflowError):
        raise InputError(
            f"{option} {text} is not an age or a time.",
            f"pass a number with s, m, h, d or w, as in 7d, or a time such as {_format_time(now)}",
        ) from None


def _format_time(time: datetime) -> str:
    return time.isoformat(timespec="seconds").replace("+00:00", "Z")


def _save_cards(cards: list[RunCard], output_directory: str, read_options: ReadOptions) -> int:
    directory = RunCardDirectory(output_directory)
    for card in cards:
        directory.write_card(card if card.seal else seal_card(card))
    _print_warnings([f"run {card.run_id} is unfinished: {card.unfinished[0]}" for card in cards if card.unfinished])
    print_unmatched_attributes(read_options.keep_attributes if cards else (), cards)
    return len(cards)


def _save_traces(traces: Iterable[FetchedTrace], output_directory: Path) -> int:
    """Write `traces` to `output_directory` once all have arrived, and return their count."""
    warnings = []
    # Commands skip a hidden directory, so not even a killed process leaves part of a result to be read.
    with TemporaryDirectory(prefix=".fetch-", dir=output_directory) as staging_directory:
        for trace in traces:
            Path(staging_directory, get_run_file_name(trace.trace_id.removeprefix("tr-"))).write_bytes(trace.data)
            if truncation := find_truncation(trace):
                warnings.append(truncation.description)
        paths = list(Path(staging_directory).iterdir())
        for path in paths:
            path.replace(output_directory / path.name)
    _print_warnings(warnings)
    return len(paths)


def _print_warnings(warnings: list[str]) -> None:
    if (omitted_count := len(warnings) - _MAX_LISTED_WARNINGS) > 0:
        warnings = [*warnings[:_MAX_LISTED_WARNINGS], f"and {omitted_count:,} more"]
    for warning in warnings:
        print_warning(warning)


def _build_no_match_error(base_url: str, query: Query, unmatched_count: int) -> InputError:
    problem = f"no trace in {base_url} matches the search from {_format_time(query.start)} to {_format_time(query.end)}"
    if unmatched_count:
        problem += f": --where or --service excluded {pluralize(unmatched_count, 'trace')}"
    return InputError(f"{problem}.", "check --service and --where, or set an earlier --since")
