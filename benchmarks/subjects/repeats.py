"""One case with 300 runs a side, relative to 30 a side. Startup is excluded."""

import json
import random
import shutil

from measure import PYTHON, Benchmark
from repeated_runs import WORDS
from traces import RunGenerator, write_spans

from otel_agent_diff import FileCardExporter
from otel_agent_diff.sources.loader import load_cards
from otel_agent_diff.values.hashing import Hasher

RUN_COUNTS = (300, 30)
# The command runs once on the small input first, so that its imports are not timed. `accept` gets a copy to modify.
TIMED_SCRIPT = """
import contextlib, gc, os, shutil, sys, time
from otel_agent_diff.cli.dispatch import run_and_report_errors

def time_command(directory):
    os.chdir(directory)
    if "accepted" in arguments:
        shutil.rmtree("accepted", ignore_errors=True)
        shutil.copytree("baseline", "accepted")
    start_seconds = time.process_time()
    with open(os.devnull, "w") as output, contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
        status = run_and_report_errors(arguments)
    assert status == int(expected_status), status
    return time.process_time() - start_seconds

gc.disable()
_, directory, small_directory, expected_status, *arguments = sys.argv
time_command(small_directory)
print(time_command(directory))
"""
LEARNED_POLICY = """
gate = "effects"
varying_counts = true
tools.send_email.prose_fields = ["body"]
tools.issue_refund.varying_fields = ["priority"]
"""


def build_benchmarks(directory):
    """Write, for each number of runs, the baselines and several sets of candidates."""
    large, small = (directory / str(count) for count in RUN_COUNTS)
    sides = {
        "equal-baseline": {"is_live": False},
        "equal-failing": {"is_live": False, "amount": 94},
        "baseline": {},
        "passing": {},
        "wrong-amount": {"amount": 94},
        "wrong-text": {"stated_amount": 94},
    }
    for offset, (name, options) in enumerate(sides.items()):
        for index in range(max(RUN_COUNTS)):
            trace = write_spans(directory / "run.jsonl", _generate_spans(offset * 1000 + index, **options))
            (card,) = load_cards([trace], "none", Hasher())
            FileCardExporter(large / name).export(card)
            if index == min(RUN_COUNTS) - 1:
                shutil.copytree(large / name, small / name)
    (directory / "learned.toml").write_text(LEARNED_POLICY)
    learned = ["--policy", directory / "learned.toml"]
    rows = [
        ("Equal runs apart from ids, all failing", 1, ["equal-baseline", "equal-failing"]),
        ("Distinct runs, default policy", 1, ["baseline", "passing"]),
        ("Distinct runs, `effects`, all failing", 1, ["baseline", "wrong-amount", "--gate", "effects"]),
        ("Distinct runs, learned policy, all passing", 0, ["baseline", "passing", *learned]),
        ("The same, with a wrong fact in a text", 1, ["baseline", "wrong-text", *learned]),
        ("The HTML report, default policy", 1, ["baseline", "passing", "--format", "html"]),
        ("`accept` over as many baselines", 0, ["accept", "accepted", "passing"]),
        ("`learn`", 0, ["learn", "baseline", "passing"]),
        ("`stats --baseline`", 0, ["stats", "baseline", "passing", "--baseline", "baseline", *learned]),
    ]
    return [
        Benchmark(
            name,
            *([PYTHON, "-c", TIMED_SCRIPT, inputs, small, str(status), *arguments] for inputs in (large, small)),
            round_count=2,
            prints_seconds=True,
            target_ratio=12,
        )
        for name, status, arguments in rows
    ]


def _generate_spans(seed, is_live=True, amount=49, stated_amount=49):
    """Return the spans of one refund. With `is_live`, the reads, the wording and some writes vary, as with a model."""
    generator, rng = RunGenerator(seed), random.Random(seed if is_live else 0)
    refund_id, opening = f"re_{generator.rng.randbytes(12).hex()}", " ".join(rng.sample(WORDS, 3))
    refund = {"order_id": "A-7", "amount": amount, "priority": rng.choice(["low", "high"])}
    body = f"We are {opening} to say that we have refunded ${stated_amount} to you as {refund_id}."
    calls = [
        ("get_order", {"order_id": "A-7"}, {"total": 49}),
        *(("search_articles", {"query": word}, {"title": word}) for word in rng.sample(WORDS, rng.randint(2, 4))),
        ("issue_refund", refund, {"refund_id": refund_id}),
        *[("add_tag", {"order_id": "A-7", "tag": "refunded"}, {"ok": True})] * rng.randrange(2),
        ("send_email", {"to": "zoe@example.com", "body": body}, {"ok": True}),
    ]
    spans = []
    for index, (name, arguments, result) in enumerate(calls):
        request = {"type": "tool_call", "id": f"call_{index}", "name": name, "arguments": arguments}
        spans.append(generator.build_model_span([request], "tool_call"))
        spans.append(generator.build_tool_span(name, arguments, json.dumps(result), request["id"]))
    reply = {"type": "text", "content": f"I am {opening} to say that the refund is issued."}
    return [*spans, generator.build_model_span([reply], "stop"), generator.build_root_span()]
