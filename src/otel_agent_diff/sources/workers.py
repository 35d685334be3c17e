"""Map a function over items in forked processes, with the results and errors of a plain `map`.

A worker inherits its input, so only results are serialized. If a worker fails for any reason, this process repeats its
share of the items, and so raises any error itself. The function must therefore have no side effect that matters.
"""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, groupby
from pathlib import Path

_CGROUP_DIRECTORY = "/sys/fs/cgroup"  # In a container, it describes that container.


def map_in_workers[Item, Result](
    function: Callable[[Item], Result],
    items: Sequence[Item],
    max_processes: int,
    weights: Sequence[int],
    min_share_weight: int,
) -> Iterator[Result]:
    """Return `map(function, items)`, computed by at most `max_processes` processes, including this one.

    `weights` estimates the cost of each item, and a process is worth its overhead for `min_share_weight` of it.
    """
    process_count = count_usable_processes(min(max_processes, len(items), sum(weights) // min_share_weight))
    if process_count == 1:
        return map(function, items)
    # Importing `multiprocessing` is slow, and Python 3.13 ignores `__lazy_modules__`.
    from otel_agent_diff.sources.forking import map_shares

    return map_shares(function, split_by_weight(items, weights, process_count))


def count_usable_processes(max_processes: int) -> int:
    """Return how many of `max_processes` processes can run at once. Only on Linux is it safe to fork."""
    if max_processes <= 1 or sys.platform != "linux":
        return 1
    cpu_count = os.process_cpu_count() or 1
    match _read_cgroup_limit("cpu.max") or _read_cgroup_limit("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"):
        case [quota, period]:
            cpu_count = min(cpu_count, max(1, round(quota / period)))
    return min(max_processes, cpu_count)


def get_memory_limit() -> int:
    """Return the bytes of memory of this Linux machine, or of its container if that has fewer."""
    limits = _read_cgroup_limit("memory.max") or _read_cgroup_limit("memory/memory.limit_in_bytes")
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *limits])


def split_by_weight[Item](items: Sequence[Item], weights: Sequence[int], share_count: int) -> list[list[Item]]:
    """Split `items` into at most `share_count` consecutive shares of similar weight."""
    total_weight = sum(weights) + 1
    share_indexes = (
        (end - weight // 2) * share_count // total_weight
        for weight, end in zip(weights, accumulate(weights), strict=True)
    )
    return [list(share) for _, share in groupby(items, lambda _: next(share_indexes))]


def _read_cgroup_limit(*file_names: str) -> list[int]:
    """Return the numbers in the cgroup files `file_names`, or none if the files are missing or state no limit."""
    words = []
    with suppress(OSError):
        for file_name in file_names:
            words += Path(_CGROUP_DIRECTORY, file_name).read_text().split()
    return list(map(int, words)) if all(map(str.isdecimal, words)) else []
