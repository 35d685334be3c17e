"""The other commands and report formats, relative to the text diff of the same two traces."""

import subprocess

from measure import CLI, PYTHON, Benchmark
from traces import write_trace

ROUNDS_BY_STEP_COUNT = {8: 7, 2000: 2}
API_SCRIPT = "import sys; from otel_agent_diff import diff; sys.exit(diff(*sys.argv[1:]).verdict == 'fail')"


def build_benchmarks(directory):
    benchmarks = []
    for step_count, round_count in ROUNDS_BY_STEP_COUNT.items():
        baseline, candidate = directory / f"baseline{step_count}.jsonl", directory / f"candidate{step_count}.jsonl"
        write_trace(baseline, step_count, seed=3, first_customer=900)
        write_trace(candidate, step_count, seed=4, first_customer=900, drift_step=step_count // 3)
        text_diff = [CLI, baseline, candidate]
        diff_commands = {
            "Diff of cards": [CLI, _write_card(baseline), _write_card(candidate)],
            "Diff of a card and a trace": [CLI, _write_card(baseline), candidate],
            "`diff()` in Python": [PYTHON, "-c", API_SCRIPT, baseline, candidate],
            **{f"`--format {name}`": [*text_diff, "--format", name] for name in ("json", "markdown", "junit", "html")},
        }
        other_commands = {
            "`card` of both": [CLI, "card", baseline, candidate, "--out", directory / "cards"],
            "`learn` from both": [CLI, "learn", baseline, candidate],
            "`show` of one": [CLI, "show", baseline],
            "`show --format html` of one": [CLI, "show", baseline, "--format", "html"],
        }
        benchmarks += [
            Benchmark(
                f"{name}, {step_count:,} steps",
                command,
                text_diff,
                round_count=round_count,
                exit_code=1 if name in diff_commands else 0,
                reference_exit_code=1,
            )
            for name, command in (diff_commands | other_commands).items()
        ]
    return benchmarks


def _write_card(trace):
    return subprocess.check_output([CLI, "card", trace, "--out", trace.with_suffix("")], text=True).strip()
