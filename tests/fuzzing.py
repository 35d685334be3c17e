"""Helpers for the seeded fuzz tests of the parsers. FUZZ_SCALE multiplies their number of inputs."""

import os
import time
from copy import deepcopy

from mutation import EDGE_CASE_STRINGS, EDGE_CASE_VALUES, walk_entries


def scale_iterations(iteration_count):
    return range(iteration_count * int(os.environ.get("FUZZ_SCALE", "1")))


def mutate_json(document, rng, values=EDGE_CASE_VALUES):
    """Return a copy of `document` in which up to four nodes are replaced, removed, repeated, renamed or wrapped."""
    root = [deepcopy(document)]
    for _ in range(rng.choice([1, 1, 2, 4])):
        entries = list(walk_entries(root))
        (parent, key), (other_parent, other_key), selector = rng.choice(entries), rng.choice(entries), rng.random()
        value = parent[key]
        if selector < 0.15 and parent is not root:
            del parent[key]
        elif selector < 0.3:
            parent[key] = deepcopy(other_parent[other_key])
        elif selector < 0.35:
            parent[key] = rng.choice([[value], {"a": value}])
        elif selector < 0.45 and isinstance(parent, dict):
            parent[other_key if isinstance(other_key, str) else rng.choice(EDGE_CASE_STRINGS)] = parent.pop(key)
        elif selector < 0.55 and isinstance(value, str | list):
            parent[key] = rng.choice([value[: rng.randrange(len(value) + 1)], deepcopy(value) + value])
        else:
            parent[key] = deepcopy(rng.choice(values))
    return root[0]


def measure_cpu_seconds(function, *arguments):
    start_time = time.thread_time()
    function(*arguments)
    return time.thread_time() - start_time
