"""Read all results of a listing: by its cursor, or by bisecting its time range if it has none."""

from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta

from otel_agent_diff.backends.base import Query
from otel_agent_diff.errors import InputError

MAX_PAGES = 10_000
SEARCH_LIMIT = 100
MAX_SEARCH_LIMIT = 1000

_MIN_TIME_RANGE = timedelta(seconds=1)


def iterate_pages[Item](
    base_url: str, fetch_page: Callable[[str], tuple[Sequence[Item], str | None]]
) -> Iterator[Item]:
    """Yield the items of each page. `fetch_page` takes a cursor, at first "", and also returns the next one."""
    cursor = ""
    used_cursors: set[str] = set()
    while cursor not in used_cursors and len(used_cursors) < MAX_PAGES:
        used_cursors.add(cursor)
        items, next_cursor = fetch_page(cursor)
        yield from items
        if not next_cursor:  # An empty page with a cursor is not the end.
            return
        cursor = next_cursor
    cause = "repeats a cursor" if cursor in used_cursors else f"exceeds the limit of {MAX_PAGES:,} pages"
    raise InputError(
        f"a listing of {base_url} {cause}, so it is incomplete.",
        "narrow the search, and check that no proxy drops or caches query parameters",
    )


def bisect_search(base_url: str, query: Query, search: Callable[[Query, int], set[str] | None]) -> Iterator[str]:
    """Yield the trace ids for `query`. `search` takes a limit, and returns None if the backend stopped early."""
    duration = query.end - query.start
    limit = SEARCH_LIMIT if duration > _MIN_TIME_RANGE else MAX_SEARCH_LIMIT
    trace_ids = search(query, limit)
    if trace_ids is not None and len(trace_ids) < limit:
        yield from sorted(trace_ids)
    elif duration > _MIN_TIME_RANGE:
        middle = query.start + duration / 2
        yield from bisect_search(base_url, query._replace(end=middle), search)
        yield from bisect_search(base_url, query._replace(start=middle), search)
    else:
        cause = "stopped early" if trace_ids is None else f"reached the limit of {limit:,} traces"
        raise InputError(
            f"the search of {base_url} {cause} in the second from {query.start.isoformat(timespec='seconds')}, "
            "so it is incomplete.",
            "narrow it with --service or --where, or exclude that time with --since or --until",
        )
