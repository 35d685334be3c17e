"""A suite of 1,000 cases of 20 steps, read from cards, relative to `json.load` of the files. Startup is excluded."""

from measure import PYTHON, Benchmark
from traces import write_trace

from otel_agent_diff import FileCardExporter
from otel_agent_diff.sources.loader import load_cards
from otel_agent_diff.values.hashing import Hasher

CASE_COUNT = 1_000
SMALL_CASE_COUNT = 10
TIMED_SCRIPT = """
import gc, sys, time
{setup}
gc.disable()
start_seconds = time.process_time()
{statement}
print(time.process_time() - start_seconds)
"""
PARSE_SCRIPT = TIMED_SCRIPT.format(
    setup="import glob, json",
    statement="[json.load(open(path, 'rb')) for root in sys.argv[1:] for path in glob.glob(root + '/*.json')]",
)
DIFF_SCRIPT = TIMED_SCRIPT.format(
    setup="import otel_agent_diff.api as api, otel_agent_diff.suite.evaluation",
    statement=f"assert len(api.diff(*sys.argv[1:], {{options}}).cases) == {CASE_COUNT}",
)
LEARN_SETUP = """
from otel_agent_diff.sources.loader import load_cards
from otel_agent_diff.suite.policy_inference import infer_policy
from otel_agent_diff.values.hashing import Hasher
"""
LOAD_EXPRESSION = "load_cards(sys.argv[1:], 'none', Hasher())"
LOAD_SCRIPT = TIMED_SCRIPT.format(setup=LEARN_SETUP, statement=LOAD_EXPRESSION)
LEARN_SCRIPT = TIMED_SCRIPT.format(setup=LEARN_SETUP, statement=f"infer_policy({LOAD_EXPRESSION}, Hasher())")


def build_benchmarks(directory):
    """Write two suites. Every run has different ids, and in every tenth case a changed result reaches a later call."""
    suites = directory / "baseline", directory / "candidate"
    small_suites = directory / "small-baseline", directory / "small-candidate"
    for is_candidate, suite_directory in enumerate(suites):
        for case_index in range(CASE_COUNT):
            trace = write_trace(
                directory / "run.jsonl",
                step_count=20,
                seed=2 * case_index + is_candidate,
                history_length=1,
                drift_step=8 if is_candidate and case_index % 10 == 0 else None,
                first_customer=3 * case_index,
            )
            (card,) = load_cards([trace], "none", Hasher())
            card.case = f"case-{case_index}"
            FileCardExporter(suite_directory).export(card)
            if case_index < SMALL_CASE_COUNT:
                FileCardExporter(small_suites[is_candidate]).export(card)
    rows = [
        ("Suite of 1,000 cases", DIFF_SCRIPT.format(options=""), PARSE_SCRIPT, suites, 5),
        ("The same under `effects`", DIFF_SCRIPT.format(options="gate='effects'"), PARSE_SCRIPT, suites, 5),
        ("`learn` from its 2,000 cards", LEARN_SCRIPT, PARSE_SCRIPT, suites, 10),
        ("The same, relative to loading the cards", LEARN_SCRIPT, LOAD_SCRIPT, suites, 10),
        ("`learn` from 20 cards", LEARN_SCRIPT, PARSE_SCRIPT, small_suites, None),
    ]
    return [
        Benchmark(
            name,
            [PYTHON, "-c", script, *inputs],
            [PYTHON, "-c", reference_script, *inputs],
            round_count=3,
            prints_seconds=True,
            target_ratio=target_ratio,
        )
        for name, script, reference_script, inputs, target_ratio in rows
    ]
