"""Rendering the HTML report, relative to the text report, and loading it in Chromium, relative to a small page."""

import shutil
import subprocess
from importlib.util import find_spec

from measure import CLI, PYTHON, Benchmark
from msgspec.structs import replace
from traces import write_trace

from otel_agent_diff import FileCardExporter
from otel_agent_diff.sources.loader import load_cards
from otel_agent_diff.values.hashing import Hasher

STEP_COUNT = 10_000
CASE_COUNT = 1_000
# Prints the seconds from the start of navigation to the first frame after the "next difference" key is pressed.
BROWSER_SCRIPT = """
import sys
from playwright.sync_api import sync_playwright
with sync_playwright() as playwright:
    page = playwright.chromium.launch(executable_path=sys.argv[1]).new_page(offline=True)
    page.goto(sys.argv[2])
    page.keyboard.press("j")
    frame = "new Promise((resolve) => requestAnimationFrame(() => setTimeout(() => resolve(performance.now()))))"
    print(page.evaluate(frame) / 1000)
"""


def build_benchmarks(directory):
    def build_card(step_count, drift_step=None):
        trace = write_trace(directory / "run.jsonl", step_count, seed=1, history_length=1, drift_step=drift_step)
        return load_cards([trace], "all", Hasher())[0]

    def write_cards(name, cards):
        for card in cards:
            FileCardExporter(directory / name).export(replace(card, seal=None))
        return directory / name

    long_card, short_card, drifted_card = build_card(STEP_COUNT), build_card(20), build_card(20, drift_step=8)
    long_baseline = write_cards("long", [long_card])
    cases = [{"case": f"case-{index}", "run_id": f"{index + 1:032x}"} for index in range(CASE_COUNT)]
    candidate_cases = [replace(short_card if index % 10 else drifted_card, **case) for index, case in enumerate(cases)]
    inputs_by_name = {
        "10,000 steps, 100 differences": (long_baseline, write_cards("some", [_fail_steps(long_card, interval=100)])),
        "10,000 steps that all differ": (long_baseline, write_cards("all", [_fail_steps(long_card, interval=1)])),
        "1,000 cases of 20 steps, 100 failing": (
            write_cards("baseline", [replace(short_card, **case) for case in cases]),
            write_cards("candidate", candidate_cases),
        ),
    }
    small_inputs = write_cards("short", [short_card]), write_cards("drifted", [drifted_card])
    small_page = _write_page(directory / "small.html", *small_inputs)
    chromium = find_spec("playwright") and shutil.which("chromium")
    benchmarks = []
    for index, (name, inputs) in enumerate(inputs_by_name.items()):
        page = _write_page(directory / f"{index}.html", *inputs)
        title = f"Page of {name} ({page.stat().st_size / 1e6:.1f} MB)"
        commands = [CLI, *inputs, "--format", "html"], [CLI, *inputs]
        benchmarks.append(Benchmark(title, *commands, round_count=2, exit_code=1, reference_exit_code=1))
        if chromium:
            title = "The same, until interactive in Chromium"
            commands = ([PYTHON, "-c", BROWSER_SCRIPT, chromium, path.as_uri()] for path in (page, small_page))
            benchmarks.append(Benchmark(title, *commands, round_count=2, prints_seconds=True))
    return benchmarks


def _fail_steps(card, interval):
    """Return a copy of `card` in which one of every `interval` tool calls fails."""
    tools = [
        step if index % interval else replace(step, ok=False, ending="raised") for index, step in enumerate(card.tools)
    ]
    return replace(card, tools=tools)


def _write_page(path, baseline, candidate):
    command = [CLI, baseline, candidate, "--format", "html"]
    path.write_bytes(subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout)
    return path
