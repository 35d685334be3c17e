"""Print the table of power in docs/accuracy.md: how often `stats` fails a simulated regression.

    python benchmarks/power.py [--trials N]

The simulated agent has 12 tools, 4 of which write. Each case has its own probability of calling each tool, its own
rate of wrong arguments and its own token count, so that the runs of a case are correlated, as real ones are.
"""

import argparse
import random
from typing import NamedTuple

from otel_agent_diff.card.model import CARD_FORMAT_VERSION, RunCard, Step, Totals
from otel_agent_diff.policy.model import Policy
from otel_agent_diff.population.evaluation import compare_populations
from otel_agent_diff.population.records import RunReducer
from otel_agent_diff.values.tokens import make_token

TOOLS = [f"get_item_{index}" for index in range(8)] + [f"update_item_{index}" for index in range(4)]
DESIGNS = [(1, 50), (15, 2), (25, 2), (25, 4), (50, 1), (50, 2), (100, 2)]
UNPAIRED_CASE_COUNTS = [50, 200]


class Regression(NamedTuple):
    """The fraction of runs that each kind of regression affects."""

    new_write: float = 0
    wrong_argument: float = 0
    failure: float = 0


NO_REGRESSION = Regression()
REGRESSIONS = {
    "No change": NO_REGRESSION,
    "New write in 5%": Regression(new_write=0.05),
    "New write in 15%": Regression(new_write=0.15),
    "New write in 30%": Regression(new_write=0.3),
    "Wrong argument in 50%": Regression(wrong_argument=0.5),
    "Failures from 10% to 35%": Regression(failure=0.25),
}


class Case:
    """One task of the simulated agent."""

    def __init__(self, name, rng):
        self.name = name
        self.call_probabilities = [rng.betavariate(0.15, 0.25) for _ in TOOLS]
        self.error_rate = rng.betavariate(0.5, 3)
        self.tokens = rng.lognormvariate(9, 0.7)

    def simulate_card(self, rng, regression):
        has_wrong_argument = rng.random() < regression.wrong_argument
        value = 0 if has_wrong_argument else rng.randint(2, 3) if rng.random() < self.error_rate else 1
        names = [name for name, chance in zip(TOOLS, self.call_probabilities, strict=True) if rng.random() < chance]
        names += ["delete_account"] * (rng.random() < regression.new_write)
        arguments = {"amount": make_token("number", f"{value:016x}")}
        steps = [Step("tool", name, ok=rng.random() > 0.02, arguments=arguments) for name in ["get_user", *names]]
        tokens = round(self.tokens * rng.lognormvariate(0, 0.3))
        return RunCard(
            schema_version=CARD_FORMAT_VERSION,
            run_id=f"{rng.getrandbits(128):032x}",
            case=self.name,
            started="2027-01-01T00:00:00.000Z",
            content="none",
            outcome="failed" if rng.random() < 0.1 + regression.failure else "ok",
            totals=Totals(round(tokens * 500 * rng.lognormvariate(0, 0.5)), tokens, tokens // 20),
            tools=steps,
            turns=[],
            files=[],
            logs=[],
        )


def simulate_comparison(seed, baseline_design, candidate_design, *, is_paired, regression=NO_REGRESSION):
    """Return the `Stats` of one simulated experiment. A design is a number of cases and a number of repeats."""
    rng, reducer, sides = random.Random(seed), RunReducer(Policy()), []
    for side, (case_count, repeat_count) in enumerate((baseline_design, candidate_design)):
        if not side or not is_paired:
            cases = [Case(f"case-{side}-{index}", rng) for index in range(case_count)]
        cards = (case.simulate_card(rng, regression if side else NO_REGRESSION) for case in cases * repeat_count)
        sides.append(list(map(reducer.reduce_card, cards)))
    return compare_populations(*sides, Policy())


def format_row(design, trial_count, *, is_paired):
    cells = ["paired" if is_paired else "unpaired", *map(str, design), str(design[0] * design[1])]
    for regression in REGRESSIONS.values():
        fail_count = sum(
            simulate_comparison(seed, design, design, is_paired=is_paired, regression=regression).verdict == "fail"
            for seed in range(trial_count)
        )
        cells.append(f"{fail_count / trial_count:.0%}")
    return f"| {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=50, help="simulated experiments for each cell (default: 50)")
    trial_count = parser.parse_args().trials
    headings = ["Test", "Cases", "Repeats", "Runs a side", *REGRESSIONS]
    print(f"| {' | '.join(headings)} |\n|---|{'--:|' * (len(headings) - 1)}")
    for design in DESIGNS:
        print(format_row(design, trial_count, is_paired=True), flush=True)
    for case_count in UNPAIRED_CASE_COUNTS:
        print(format_row((case_count, 1), trial_count, is_paired=False), flush=True)


if __name__ == "__main__":
    main()
