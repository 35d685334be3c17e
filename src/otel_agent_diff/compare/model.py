"""The result types of a comparison. Reports render them and decide nothing.

In every record `a` refers to the baseline and `b` to the candidate. Field names are keys of the JSON report.
An item gates if it fails the comparison. A result drifts if it changes while the call stays the same.
Names, paths and values come from traces, so a report must escape them.
"""

from enum import IntEnum, StrEnum
from typing import Any, Literal, NamedTuple

import msgspec

from otel_agent_diff.card.model import RunCard
from otel_agent_diff.policy.model import Gate, MissingDataKind

Verdict = Literal["pass", "fail", "incomplete"]
AlignerName = Literal["key", "sequence", "anchored"]
DifferenceKind = Literal[
    "tool", "retrieval", "memory", "handoff", "guardrail", "file", "turn", "log", "run", "answer", "probe", "score"
]
DifferenceClass = Literal["arguments", "result", "outcome", "order", "added", "removed", "moved"]
Origin = Literal["environment", "configuration", "model"]
# "user" is a user's message, which `Origin` counts as configuration. "failure" marks a step that was not reached.
Attribution = Literal[Origin, "user", "failure"]
ChannelState = Literal["same", "moved", "drifted", "incomplete", "not recorded"]
VariationStatus = Literal["accepted", "rejected", "unverified"]
ConfigurationPart = Literal["model", "prompt", "tools", "input"]
FindingPattern = Literal[
    "retry",
    "loop",
    "replacement",
    "ignored-drift",
    "success-without-change",
    "idle-write",
    "unexplained-files",
    "write-order",
    "last-call-failed",
]
SignalName = Literal[
    "success-lost", "new-errors", "tool-failures", "output-drift", "step-bloat", "latency-bloat", "cost-bloat"
]


class IgnoreReason(StrEnum):
    """Why a difference was ignored. The value is the text of the JSON report."""

    ROW_ORDER = "the same rows in another order"
    POLICY = "the policy"
    WORDING = "other wording; its facts were compared"
    GENERATED_ID = "an id that each run minted"
    CURRENT_TIME = "the time at which it ran"
    TEMPORARY_DIRECTORY = "a temporary folder"
    VOLATILE_FIELD = "a field that changes on every call"
    CREDENTIAL = "named as a credential, so only known not to be empty"
    PASSWORD_IN_TEXT = "a password in the text; the rest was compared"
    SQL_FORMAT = "the formatting of SQL"
    LIST_ORDER = "the order of a list, by unordered_fields"
    NULL_ARGUMENT = "null in one run and absent in the other, by null_equals_absent"
    WRITE_ORDER = "the order of writes, by unordered_writes"


class Risk(IntEnum):
    """How much harm a differing step or file can do, from the least to the most."""

    READ = 1  # A read that both runs have, or the result of an unchanged call.
    REWORDED_WRITE = 2  # It states the same facts in other words.
    UNPAIRED_READ = 3
    READ_OUTCOME = 4  # A read that failed in only one run.
    WRITE_ATTEMPT = 5  # A write that was rejected or only reordered, or a handoff.
    FILE = 6
    WRITE_TEXT = 7  # Only its text differs, and may state other facts.
    WRITE = 8


class GateSuggestion(StrEnum):
    """An entry of `Diff.suggestions` that selects another gate. The value is a line of TOML."""

    EFFECTS = 'gate = "effects"'


class MatchedPair(NamedTuple):
    """The indexes of an item that both runs have."""

    baseline_index: int
    candidate_index: int


class _PairMixin:
    """Provides properties for a record that has an optional index in each run."""

    __slots__ = ()
    a: int | None
    b: int | None

    @property
    def is_paired(self) -> bool:
        return self.a is not None and self.b is not None

    @property
    def pair(self) -> MatchedPair:
        """Return both indexes. Raise `ValueError` unless `is_paired`."""
        if self.a is None or self.b is None:
            raise ValueError(f"pair requires an index in both runs, but a={self.a} and b={self.b}")
        return MatchedPair(self.a, self.b)


class FieldChange(msgspec.Struct, omit_defaults=True, gc=False):
    """One field that differs. `a` or `b` is unset if that run lacks the field or its card has no content."""

    part: Literal["arguments", "result", "outcome", "text", "file", "answer", "format", "row", "order"]
    path: str  # Empty for the entire value.
    how: Literal["changed", "added", "removed"]
    a: Any = msgspec.UNSET
    b: Any = msgspec.UNSET
    # Of a text whose wording is free. Each fact is as it was written, or is its kind if the card has no content.
    lost_facts: list[str] = []
    gained_facts: list[str] = []


class ErrorMessages(msgspec.Struct, gc=False):
    """The error messages of a step or a run. None if there is none, or if the card's content level excludes it."""

    a: str | None
    b: str | None


class Difference(_PairMixin, msgspec.Struct, eq=False):
    """A step, file, turn, log record, run outcome, score or final answer that differs.

    `a` and `b` index the card's list for `kind`, which is `turns` for an answer. A changed turn, answer or file
    content has the class `result`.
    """

    kind: DifferenceKind
    name: str
    a: int | None
    b: int | None
    classes: list[DifferenceClass]
    paths: list[str] = []  # Argument paths, then result paths.
    gates: bool = False  # Whether it fails the comparison.
    agent: str = ""
    changes: list[FieldChange] = []
    origin: Origin | None = None  # None for a consequence, or if the runs do not determine it.
    sources: list[int] = []  # Indexes in `Diff.differences` of the steps whose changed results this step used.
    errors: ErrorMessages | None = None
    attribution: Attribution | None = None  # The refinement of `origin` that reports show.
    risk: Risk | None = None  # None unless it is a step or a file.
    reworded_paths: list[str] = []  # The arguments of a write that state the same facts in other words.

    @property
    def is_result_only(self) -> bool:
        return {"result", "order"}.issuperset(self.classes)


class Cause(msgspec.Struct):
    """A differing step or file that depends on no other difference, with the differences that depend on it."""

    source: Difference
    consequences: list[Difference] = []  # In run order.
    riskiest: Difference | None = None

    @property
    def gates(self) -> bool:
        return self.source.gates or any(consequence.gates for consequence in self.consequences)


class AlignmentRow(_PairMixin, msgspec.Struct, gc=False):
    """One row of the step alignment. Every step that the policy does not ignore is in exactly one row."""

    a: int | None
    b: int | None
    depth: int = 0  # The sub-agent nesting level.
    difference: int | None = None  # An index in `Diff.differences`.


class StepDelta(msgspec.Struct, eq=False):
    """How the digests of a row's steps differ: the intermediate form of a `Difference`.

    If `classes` is empty, only volatile values differ. They become a difference if a later call uses them.
    """

    row: AlignmentRow
    classes: list[DifferenceClass] = []
    argument_paths: list[str] = []
    result_paths: list[str] = []  # Only those that digests identify.
    gates: bool = False
    violation: "Finding | None" = None  # The order rule that it violates. Then it gates, whatever else accepts it.


class Finding(msgspec.Struct):
    """A recognized pattern of differences, such as a retry. It does not affect the verdict."""

    pattern: FindingPattern
    message: str


class Gap(msgspec.Struct):
    """Data that the verdict depends on and that could not be compared."""

    missing: MissingDataKind  # The name that `--allow-missing` takes.
    message: str
    remedy: str
    allowed: bool = False


class KeyMismatchGap(Gap):
    """The cards have different digest keys. No `allow_missing` accepts this."""


class RuleViolation(msgspec.Struct):
    """A requirement of the policy's `[[rules]]` that the candidate does not meet."""

    rule: int  # The rule's position in the policy, from 1.
    requirement: str
    message: str  # What the run did instead.
    b: int | None  # The first offending step. None if the violation is that a call is absent.
    name: str
    agent: str = ""
    arguments: dict[str, Any] = {}  # By path: the step's values that the rule refers to, if the card has content.

    @property
    def reason(self) -> str:
        return f"rule {self.rule} violated"


class RuleCheck(msgspec.Struct):
    """The result of checking one run against the policy's `[[rules]]`."""

    run_id: str
    case: str | None
    verdict: Verdict = "pass"
    violations: list[RuleViolation] = []
    gaps: list[Gap] = []

    @property
    def reasons(self) -> list[str]:
        undecided = (f"{gap.missing} missing" for gap in self.gaps if not gap.allowed)
        return list(dict.fromkeys([violation.reason for violation in self.violations] or undecided))

    def remove_content(self) -> None:
        for violation in self.violations:
            violation.arguments = {}


class CheckResult(msgspec.Struct):
    """The result of checking runs against the policy's `[[rules]]`, without baselines."""

    verdict: Verdict
    reasons: list[str]
    rules: int  # The number of rules.
    runs: list[RuleCheck]
    notes: list[str]


class IgnoredDifference(msgspec.Struct, gc=False):
    """A value that was classified as noise, or an item that the policy ignores. For a file, `name` is its path."""

    name: str
    a: int | None
    b: int | None
    part: Literal["arguments", "result", "step", "file", "probe"]
    path: str
    reason: IgnoreReason


class Variation(msgspec.Struct, gc=False):
    """The result of checking a differing step, or its argument at `path`, against all baselines of the case."""

    name: str
    a: int | None
    b: int | None
    rule: Literal["varying_counts", "varying_fields"]
    path: str
    status: VariationStatus
    message: str


class Signal(msgspec.Struct):
    """An indicator that the candidate regressed, independent of the step alignment."""

    name: SignalName
    message: str
    gates: bool


class WordRun(msgspec.Struct, frozen=True, gc=False):
    """Consecutive words of a word diff. `skipped` stands for unchanged text, and `truncated` for an uncompared rest."""

    kind: Literal["same", "removed", "added", "skipped", "truncated"]
    text: str


class TextEdit(msgspec.Struct):
    """The word diff of a system prompt, a user's message, or one field of a tool's definition."""

    tool: str  # Empty unless it is a tool's definition.
    path: str  # Empty for the entire text or definition.
    how: Literal["changed", "added", "removed"]
    words: list[WordRun]


class ConfigurationChange(msgspec.Struct):
    """A part of an agent's configuration that changed. `a` and `b` are set only for the model."""

    what: ConfigurationPart
    agent: str
    a: str | None = None
    b: str | None = None
    edits: list[TextEdit] = []  # Empty unless both cards have content level `all`.


class Delta(msgspec.Struct):
    """One metric in both runs. None means unknown, not zero."""

    a: float | None
    b: float | None
    is_bloat: bool = False  # Whether its growth exceeds the threshold.
    gates: bool = False
    is_estimate: bool = False

    @property
    def change(self) -> float | None:
        return None if self.a is None or self.b is None else self.b - self.a


class Deltas(msgspec.Struct):
    """The metrics that are compared for every pair of runs."""

    steps: Delta
    tokens: Delta
    cost: Delta  # US dollars.
    time: Delta  # Seconds.


class Diff(msgspec.Struct, kw_only=True):
    """The result of comparing one candidate run with one baseline run."""

    verdict: Verdict
    reasons: list[str]  # Short phrases such as "tools moved", the most severe first. For a pass, what drifted.
    violations: list[RuleViolation] = []  # In the order of the policy's rules.
    gate: Gate
    aligner: AlignerName
    first: Difference | None  # The earliest step or file that differs.
    consequences: list[Difference]  # The consequences of `first`.
    differences: list[Difference]  # Steps in run order, then files, the run's outcome, the answer, logs and turns.
    lead: Cause | None  # The earliest cause that gates, or else the earliest.
    main: Difference | None = None  # What reports lead with: the run's failure, or else the riskiest that gates.
    causes: list[Cause]  # In run order.
    reconverges: AlignmentRow | None  # The first row after the last differing step.
    findings: list[Finding]
    signals: list[Signal]  # Only those that fired.
    suggestions: list[str]  # Policy lines that would accept a failure which may be noise.
    reads: list[str]  # Under the `effects` gate, the tools that were classified as read-only.
    gaps: list[Gap]
    configuration: list[ConfigurationChange]
    channels: dict[str, ChannelState]  # The keys are tools, turns, logs, files and, if any was recorded, probes.
    deltas: Deltas
    excused: list[IgnoredDifference]
    variations: list[Variation] = []
    notes: list[str]
    format_notes: list[str]  # The `notes` on what the format of a card left out, which a suite repeats.
    policy_path: str | None = None  # The policy's file, if it has one.
    rows: list[AlignmentRow]
    baseline: RunCard
    candidate: RunCard

    def find_cause(self, difference: Difference) -> Cause | None:
        """Return the cause that has `difference` as its source or as a consequence."""
        return next((cause for cause in self.causes if difference in (cause.source, *cause.consequences)), None)

    @property
    def passes_under_effects_gate(self) -> bool:
        """Return whether the comparison failed under the `steps` gate and would pass under `effects`."""
        return GateSuggestion.EFFECTS in self.suggestions

    def __repr__(self) -> str:
        return f"<Diff {self.verdict}: {', '.join(self.reasons) or 'no difference'}>"
