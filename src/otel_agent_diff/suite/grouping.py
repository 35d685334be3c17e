"""Group the cases of a suite that do not pass for the same reason."""

from collections import defaultdict
from collections.abc import Callable

from msgspec.structs import replace

from otel_agent_diff.compare.model import Diff, Difference, Risk, RuleViolation
from otel_agent_diff.compare.verdict import describe_reasons
from otel_agent_diff.policy.patterns import generalize_indexes
from otel_agent_diff.suite.model import CaseGroup, CaseResult, CaseVerdict

_MAX_CAUSE_PATHS = 3
VERDICTS_BY_SEVERITY: tuple[CaseVerdict, ...] = ("fail", "missing", "incomplete", "new")
_CAUSE_BY_VERDICT = {"missing": "no run in the candidate", "new": "no baseline yet"}
_CAUSE_BY_DIFFERENCE_CLASS = {
    "added": "called only in the new run",
    "removed": "no longer called",
    "order": "result reordered",
    "moved": "moved",
}


def group_by_cause(cases: list[CaseResult], describe_diff: Callable[[Diff], str]) -> list[CaseGroup]:
    """Group the non-passing `cases` by verdict and cause, most severe and then largest group first."""
    cases_by_cause = defaultdict(list)
    for case in cases:
        if case.verdict != "pass":
            cases_by_cause[case.verdict, _describe_case(case, describe_diff)].append(case)
    return sorted(
        (CaseGroup(verdict, cause, members) for (verdict, cause), members in cases_by_cause.items()),
        key=lambda group: (
            VERDICTS_BY_SEVERITY.index(group.verdict),
            not _get_violations(group.cases[0]),
            -len(group.cases),
            group.cause,
        ),
    )


def _get_violations(case: CaseResult) -> list[RuleViolation]:
    return case.shown.violations if case.shown else case.checks[0].violations if case.checks else []


def _describe_case(case: CaseResult, describe_diff: Callable[[Diff], str]) -> str:
    if case.checks and not case.shown and (violations := case.checks[0].violations):
        return _describe_violation(violations[0])
    if case.checks and not _get_violations(case):
        return f"a rule is undecided: {', '.join(case.checks[0].reasons)}"
    return describe_diff(case.shown) if case.shown else str(case.doubt or _CAUSE_BY_VERDICT[case.verdict])


def describe_cause(diff: Diff) -> str:
    """Describe the earliest cause of `diff` that gates, without step numbers or values, which vary between cases."""
    if diff.violations:
        return _describe_violation(diff.violations[0])
    source = diff.lead.source if diff.lead and diff.lead.gates else None
    return _describe_diff(diff, source, ", ".join(diff.reasons))


def describe_problem(diff: Diff) -> str:
    """Describe `diff.main` and its cause, without step numbers or values."""
    if diff.main and diff.main.kind == "run":
        ending = "was interrupted" if diff.candidate.outcome == "interrupted" else "failed"
        return f"the run {ending}" + (f" ({diff.candidate.error})" if diff.candidate.error else "")
    if diff.violations:
        return _describe_violation(diff.violations[0])
    description = _describe_diff(diff, diff.main and _remove_rewording(diff.main), describe_reasons(diff.reasons))
    has_probe = any(item.kind == "probe" for item in diff.differences)
    if diff.main and not has_probe and (cause := diff.find_cause(diff.main)) and cause.source is not diff.main:
        return f"{description}, caused by {cause.source.name}"
    return description


def _remove_rewording(difference: Difference) -> Difference:
    """Return `difference` without its reworded arguments, unless nothing else changed in the call."""
    if not difference.reworded_paths or difference.risk is Risk.REWORDED_WRITE:
        return difference
    changes = [change for change in difference.changes if change.path not in difference.reworded_paths]
    has_arguments = any(change.part == "arguments" for change in changes)
    classes = [name for name in difference.classes if name != "arguments" or has_arguments]
    return replace(difference, changes=changes, classes=classes or difference.classes)


def _describe_violation(violation: RuleViolation) -> str:
    return f"{violation.reason}: {violation.requirement}"


def _describe_diff(diff: Diff, source: Difference | None, reasons: str) -> str:
    if probe_names := [item.name for item in diff.differences if item.kind == "probe"]:
        return f"probe {', '.join(probe_names)} differs"
    if not source and (score_names := [item.name for item in diff.differences if item.kind == "score" and item.gates]):
        return f"score {', '.join(score_names)} went from pass to fail"
    if diff.verdict != "fail" or not source:
        answer = next((item for item in diff.differences if item.kind == "answer" and item.gates), None)
        return reasons + _format_paths(answer.paths if answer else [])
    if source.kind == "file":
        return f"file {source.name} differs"
    if (difference_class := source.classes[0]) in _CAUSE_BY_DIFFERENCE_CLASS:
        return f"{source.name}: {_CAUSE_BY_DIFFERENCE_CLASS[difference_class]}"
    paths = [change.path for change in source.changes if change.part == difference_class and change.path]
    return f"{source.name}: different {difference_class}{_format_paths(paths)}"


def _format_paths(paths: list[str]) -> str:
    patterns = list(dict.fromkeys(map(generalize_indexes, paths)))
    return f" ({', '.join(patterns[:_MAX_CAUSE_PATHS])})" if patterns else ""
