"""Result types of a suite comparison. Their field names are keys of the JSON report."""

from enum import StrEnum
from typing import Literal

import msgspec

from otel_agent_diff.compare.model import Deltas, Diff, RuleCheck, SignalName, Verdict
from otel_agent_diff.policy.model import Gate

# A case without candidate runs is `missing`, which fails the suite. A case without baselines is `new`, which does not.
CaseVerdict = Literal["pass", "fail", "incomplete", "missing", "new"]


class IncompleteReason(StrEnum):
    """Why a case is incomplete although none of its diffs is. Reports print the value."""

    ORPHAN_TOOL_CALL = "a call in a trace of its own, which the baseline lacks"
    SPLIT_EXECUTION_MISMATCH = "traces of one execution differ in number or order"
    UNMATCHED_BASELINE = "an unnamed baseline that no run matches"


class CaseResult(msgspec.Struct, eq=False):
    """The verdict of one case, and the diffs that determine it."""

    name: str
    verdict: CaseVerdict
    baselines: int  # Number of baseline runs.
    candidates: int  # Number of candidate runs.
    passed: int = 0  # Number of candidate runs that pass.
    diffs: list[Diff] = []  # One per candidate run, against its nearest baseline.
    shown: Diff | None = None  # The first of `diffs` whose verdict equals `verdict`.
    doubt: IncompleteReason | None = None
    checks: list[RuleCheck] = []  # Without baselines: the runs that do not pass `[[rules]]`, the worst first.


class CaseGroup(msgspec.Struct):
    """The non-passing cases that share a verdict and a cause."""

    verdict: CaseVerdict
    cause: str
    cases: list[CaseResult]


class SignalCount(msgspec.Struct):
    """The cases in which one signal fired."""

    name: SignalName
    cases: list[str]
    gates: bool
    is_known: bool  # False if no run recorded the data that the signal requires.


class Rate(msgspec.Struct):
    """The fraction `count` / `of`."""

    count: int
    of: int


class Suite(msgspec.Struct, kw_only=True):
    """The result of comparing many runs, case by case."""

    verdict: Verdict
    reasons: list[str]
    gate: Gate
    passed: Rate  # Passing cases, out of all cases that are not `new`.
    succeeded: tuple[Rate, Rate]  # Successful runs of the baseline and of the candidate.
    groups: list[CaseGroup]  # By the earliest cause that gates. Most severe first.
    problems: list[CaseGroup]  # As `groups`, but by `Diff.main`. Reports show these.
    signals: list[SignalCount]  # One for every signal, including those that did not fire.
    deltas: Deltas  # Sums of the per-case means, over the cases that both sides have.
    suggestions: list[str]
    notes: list[str]
    cases: list[CaseResult]  # Sorted by name.
    policy_path: str | None = None  # The policy's file, if it has one.

    def __repr__(self) -> str:
        return f"<Suite {self.verdict}: {self.passed.count} of {self.passed.of} cases pass>"
