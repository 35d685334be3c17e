"""Result types of a comparison of two populations of runs. Their field names are keys of the JSON report."""

from typing import Literal

import msgspec

from otel_agent_diff.compare.model import Gap, Verdict

ALPHA = 0.01  # Bounds the probability that any feature is significant although the sides do not differ.
MIN_SAMPLE_SIZE = 30
MIN_RATE_CHANGE = 0.05  # A rate gates from this difference, or from `MIN_RATE_RATIO`.
MIN_RATE_RATIO = 1.5
MIN_MEAN_CHANGE = 0.1  # A mean gates from this fraction of the baseline's.

Feature = Literal[
    "wrote",  # The rate of runs in which the tool `name` wrote.
    "called",  # The rate of runs that called the tool `name`. Left out where it equals `wrote`.
    "failed",  # The rate of runs in which a call of the tool `name` failed.
    "writes",  # The mean number of writes.
    "agreement",  # The rate of pairs of runs of a case with equal writes: `baseline` within sides, `candidate` across.
    "state",  # As `agreement`, for changed files and probes.
    "outcome",  # The rate of runs that failed or were interrupted.
    "unfinished",  # The rate of runs that may lack steps.
    "violation",  # The rate of runs that violate `[[rules]]`.
    "error_logs",  # The rate of runs that logged an error.
    "score",  # The pass rate (unit "rate") or the mean value (unit "number") of the score `name`.
    "label",  # The rate of a label that is neither a pass nor a failure. `name` is "score=label".
    "pass_rate",  # The rate of runs that pass against the curated baselines.
    "steps",
    "tokens",
    "cost",
    "latency",
]
Metric = Literal["steps", "tokens", "cost", "latency"]
Unit = Literal["rate", "number", "usd", "seconds"]  # A rate is between 0 and 1. The others are units of a mean.
Interval = tuple[float, float]  # A 95% confidence interval, without correction for the number of features.


class RunReference(msgspec.Struct):
    """Identifies a run that the user can open."""

    run_id: str
    source: str  # The path of its file, or "".


class RunPair(msgspec.Struct):
    """Two runs that show a shift. In a paired test they are of the same case."""

    baseline: RunReference
    candidate: RunReference
    case: str | None = None
    command: str = ""  # The shell command that compares the two runs, or "" if an input cannot be read again.


class CaseShift(msgspec.Struct):
    """The value of a feature in one case. It is None on a side that lacks the case."""

    name: str
    baseline: float | None
    candidate: float | None


class Shift(msgspec.Struct, kw_only=True):
    """One feature on both sides."""

    feature: Feature
    name: str | None
    baseline: float
    candidate: float
    p_value: float  # Adjusted for all features.
    is_significant: bool
    gates: bool  # It fails the verdict: it is significant, large enough, and a gating feature in a gating direction.
    unit: Unit
    interval: Interval  # Of `candidate - baseline`.
    baseline_interval: Interval
    candidate_interval: Interval
    baseline_runs: int  # The runs that recorded the feature and were tested.
    candidate_runs: int
    # The remaining fields are set only for a significant shift.
    case_count: int = 0  # The cases that moved in the direction of the shift.
    cases: list[CaseShift] = []  # Those that contribute most, the largest first.
    example: RunPair | None = None


class Side(msgspec.Struct, kw_only=True):
    """One population."""

    label: str
    runs: int
    cases: int  # A run without a case is its own case.
    tested_runs: int  # A paired test leaves out the cases that only one side has.


class PermutationTest(msgspec.Struct, kw_only=True):
    """Which test ran, and what it could have found."""

    method: Literal["paired", "unpaired"]  # Runs are permuted within each case, or whole cases are permuted.
    shared_cases: int
    permutations: int
    features: int
    alpha: float
    sample_size: float
    min_sample_size: int
    additional_runs: int  # Needed on each side to reach `min_sample_size`. In an unpaired test, each of a new case.
    # The smallest rate at which a call that the baseline never makes is significant, or None if no rate is.
    detectable_rate: float | None


class ValueCount(msgspec.Struct):
    value: str
    runs: int


class ConfigurationShift(msgspec.Struct, kw_only=True):
    """A setting that differs between the sides, with the most frequent values of each.

    A card has only digests of prompts and tool definitions, so their values are numbered: "prompt 1", "prompt 2".
    """

    what: str  # "model", "prompt", "tools", or the name of an attribute such as "service.version".
    baseline: list[ValueCount]
    candidate: list[ValueCount]
    gates: bool = False


class RouteCount(msgspec.Struct, kw_only=True):
    """The runs that made one sequence of calls."""

    steps: list[str]  # Tool names. A call that failed has the suffix " (failed)". Empty for a run without calls.
    baseline_runs: int
    candidate_runs: int
    baseline: float  # The fraction of the side's runs.
    candidate: float
    example: RunReference  # Of the candidate, if it has the route.


class Routes(msgspec.Struct, kw_only=True):
    """The most frequent routes. Each list is truncated and sorted by frequency."""

    baseline: list[RouteCount]
    candidate: list[RouteCount]
    new: list[RouteCount]  # Only in the candidate.
    gone: list[RouteCount]  # Only in the baseline.
    new_count: int  # Before truncation.
    gone_count: int


class Histogram(msgspec.Struct, kw_only=True):
    """The values of one metric on one side."""

    counts: list[int]  # Runs by bin.
    runs: int  # The runs that recorded the metric.
    mean: float | None  # None if `runs` is 0.
    median: float | None
    p95: float | None


class Distribution(msgspec.Struct, kw_only=True):
    """The histograms of one metric, over shared bins of equal width."""

    metric: Metric
    unit: Unit
    edges: list[float]  # Bin i holds the values from edges[i] up to, but excluding, edges[i + 1].
    has_overflow: bool  # The last bin also holds all larger values.
    baseline: Histogram
    candidate: Histogram


class Stats(msgspec.Struct, kw_only=True):
    """The result of comparing two populations of runs."""

    verdict: Verdict
    reasons: list[str]
    baseline: Side
    candidate: Side
    test: PermutationTest
    shifts: list[Shift]  # Gating, then other significant, then the largest remaining ones; each group by size.
    configuration: list[ConfigurationShift]
    routes: Routes
    distributions: list[Distribution]  # Only of the metrics that some run recorded.
    gaps: list[Gap]  # Missing data. One that is not `allowed` makes the verdict `incomplete`.
    notes: list[str]

    def __repr__(self) -> str:
        return f"<Stats {self.verdict}: {self.baseline.runs} and {self.candidate.runs} runs>"
