"""`stats` on 50 and 20,000 cards a side, relative to `json.load` of the files and to a tenth of the runs."""

import random

from measure import CLI, PYTHON, Benchmark
from msgspec.structs import replace
from traces import write_trace

from otel_agent_diff.card.serialization import compute_fingerprint, encode_card
from otel_agent_diff.sources.loader import load_cards
from otel_agent_diff.values.hashing import Hasher

RUN_COUNT = 20_000
SMALL_RUN_COUNT = 50
TEMPLATE_COUNT = 200
PARSE_SCRIPT = """
import gc, glob, json, sys
gc.disable()
for root in sys.argv[1:]:
    for path in glob.glob(root + '/**/*.json', recursive=True):
        with open(path, 'rb') as file:
            json.load(file)
"""


def build_benchmarks(directory):
    """Write two samples of one population, each run of its own case.

    The subdirectory `0` holds a tenth of each sample, and `0/small` the first runs of that tenth.
    """
    rng, sides = random.Random(0), [directory / "baseline", directory / "candidate"]
    traces = (
        write_trace(directory / "run.jsonl", 4 + seed % 7, seed, history_length=1, first_customer=seed)
        for seed in range(TEMPLATE_COUNT)
    )
    templates = [load_cards([trace], "none", Hasher())[0] for trace in traces]
    for side in sides:
        for part in range(10):
            (side / str(part)).mkdir(parents=True)
        (side / "0/small").mkdir()
        for index in range(RUN_COUNT):
            template, run_id = rng.choice(templates), f"{rng.getrandbits(128):032x}"
            totals = replace(template.totals, duration_us=rng.randrange(10**6, 10**7))
            card = replace(template, run_id=run_id, case=f"request-{run_id[:12]}", totals=totals, seal=None)
            card.seal = compute_fingerprint(card)
            part = "0/small" if index < SMALL_RUN_COUNT else str(index * 10 // RUN_COUNT)
            (side / part / f"{run_id}.json").write_bytes(encode_card(card))
    small_sides, tenths = ([side / part for side in sides] for part in ("0/small", "0"))
    command, parse = [CLI, "stats"], [PYTHON, "-c", PARSE_SCRIPT]
    return [
        Benchmark(f"{SMALL_RUN_COUNT} cards a side", [*command, *small_sides], [*parse, *small_sides], 5),
        Benchmark(f"{RUN_COUNT:,} cards a side", [*command, *sides], [*parse, *sides], 2, target_ratio=3),
        Benchmark("Ten times the runs", [*command, *sides], [*command, *tenths], 2, target_ratio=12),
    ]
