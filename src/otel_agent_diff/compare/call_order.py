"""Check the rules that depend on the order of a run's calls: `write_order` and `last_call_succeeds`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from otel_agent_diff.card.model import Step
from otel_agent_diff.card.ordering import OrderInterval, compute_order_intervals
from otel_agent_diff.compare.indexed_run import IndexedRun
from otel_agent_diff.compare.model import AlignmentRow, Finding, StepDelta
from otel_agent_diff.compare.rules import PolicyRules, is_effect
from otel_agent_diff.policy.model import MissingDataKind
from otel_agent_diff.policy.patterns import matches_name
from otel_agent_diff.values.tokens import UNLINKABLE_CLASSES, collect_tokens, get_token_class, get_token_digest

# The baseline interval of a call that only the candidate has. No baseline call precedes or follows it.
_UNBOUNDED_INTERVAL: OrderInterval = ((float("-inf"), 0), (float("inf"), 0))


class _LastCalls(NamedTuple):
    """The last calls of one tool in some runs."""

    is_in_any_run: bool
    is_in_every_run: bool
    have_succeeded: bool
    result_digests: set[str]
    later_writes: set[str]  # The tools that write after one of them.


def collect_argument_digests(step: Step) -> set[str]:
    """Return the digests of the argument values of `step`, without booleans, nulls and other common constants."""
    tokens = collect_tokens((step.arguments or {}).values())
    return {get_token_digest(token) for token in tokens if get_token_class(token) not in UNLINKABLE_CLASSES}


def apply_write_order(
    deltas: list[StepDelta], rows: list[AlignmentRow], baseline: IndexedRun, candidate: IndexedRun, rules: PolicyRules
) -> None:
    """Make one entry of `deltas` gate for each violation of `write_order`, and add that entry if it is missing."""
    if not (rules.policy.unordered_writes and rules.policy.write_order):
        return
    by_index = {delta.row.b: delta for delta in deltas}
    rows_by_index = {row.b: row for row in rows}
    for first, second in _find_misordered_writes(rows, baseline, candidate, rules):
        existing = (by_index[index] for index in (first, second) if index in by_index)
        delta = next((delta for delta in existing if {"moved", "added"}.intersection(delta.classes)), None)
        if delta is None:  # The alignment finds no move between concurrent calls, or between the calls of two agents.
            if first not in by_index:
                by_index[first] = StepDelta(rows_by_index[first])
                deltas.append(by_index[first])
            delta = by_index[first]
            delta.classes.append("moved")
        order = f"{candidate.steps[first].name} ran after {candidate.steps[second].name}"
        message = f"{order} with a shared argument value, which write_order forbids"
        delta.gates, delta.violation = True, Finding("write-order", message)


def apply_last_call_rule(
    deltas: list[StepDelta], rows: list[AlignmentRow], baseline: IndexedRun, candidate: IndexedRun, rules: PolicyRules
) -> list[tuple[MissingDataKind, str]]:
    """Make the `deltas` that violate `last_call_succeeds` gate. Return the missing data, each with its tool's name."""
    missing_data: list[tuple[MissingDataKind, str]] = []
    if not any(tool_rules.last_call_succeeds for tool_rules in rules.policy.tools.values()):
        return missing_data
    for last_index, finding in _find_absent_last_calls(baseline, candidate, rules):
        delta = next((delta for delta in deltas if delta.row.a == last_index), None)
        if delta is None:
            deltas.append(delta := StepDelta(next(row for row in rows if row.a == last_index)))
        if delta.row.is_paired and "moved" not in delta.classes:
            delta.classes.append("moved")
        delta.gates, delta.violation = True, finding
    for baseline_index, index, missing in _find_failed_last_calls(baseline, candidate, rules):
        name = candidate.steps[index].name
        if missing:
            missing_data.append((missing, name))
            continue
        # If the failed call equals an earlier one of the baseline, the difference is in the baseline's last call.
        matches = [delta for delta in deltas if delta.classes and delta.row.b == index] or [
            delta for delta in deltas if delta.classes and baseline_index is not None and delta.row.a == baseline_index
        ]
        for delta in matches:
            message = f"the last call of {name} did not succeed, which last_call_succeeds requires"
            delta.gates, delta.violation = True, Finding("last-call-failed", message)
    return missing_data


def _find_misordered_writes(
    rows: list[AlignmentRow], baseline: IndexedRun, candidate: IndexedRun, rules: PolicyRules
) -> list[tuple[int, int]]:
    """Return the candidate's indexes of each two writes that violate `write_order`, unless the baseline also does."""
    baseline_intervals, intervals = _compute_intervals(baseline), _compute_intervals(candidate)
    expected_intervals = {
        row.b: _UNBOUNDED_INTERVAL if row.a is None else baseline_intervals[row.a]
        for row in rows
        if row.b is not None and candidate.is_gating(row.b) and is_effect(candidate.steps[row.b])
    }
    misordered: set[tuple[int, int]] = set()
    for patterns in rules.policy.write_order:
        # By shared value: the start of each call of the first tool, and the end of each call of the second.
        events = defaultdict(list)
        for index in expected_intervals:
            step = candidate.steps[index]
            for is_second, pattern in enumerate(patterns):
                for digest in collect_argument_digests(step) if matches_name(step.name, pattern) else ():
                    events[digest].append((intervals[index][is_second], is_second, index))
        for value_events in events.values():
            latest = None  # Of the second tool's calls that have ended, the one that ends last in the baseline.
            for _, is_second, index in sorted(value_events):
                start, end = expected_intervals[index]
                if is_second and (latest is None or end > expected_intervals[latest][1]):
                    latest = index
                elif not is_second and latest is not None and expected_intervals[latest][1] >= start:
                    misordered.add((index, latest))
    return sorted(misordered)


def _find_absent_last_calls(
    baseline: IndexedRun, candidate: IndexedRun, rules: PolicyRules
) -> Iterator[tuple[int, Finding]]:
    """Yield the baseline's last call of each `last_call_succeeds` tool that the candidate skips or calls too early."""
    for name, index in baseline.last_call_indexes.items():
        if not rules.get_tool_rules(baseline.steps[index]).last_call_succeeds:
            continue
        last_calls = _summarize_baselines(name, baseline, rules)
        if not all(calls.is_in_every_run and calls.have_succeeded for calls in last_calls):
            continue
        if name not in candidate.last_call_indexes:
            yield index, Finding("last-call-failed", f"{name} was never called, which last_call_succeeds forbids")
            continue
        # These are the writes that the call verifies in every baseline.
        verified_tools = collect_write_tools(baseline).difference(*(calls.later_writes for calls in last_calls))
        if unverified_tools := verified_tools & collect_write_tools(candidate, name):
            message = f"{name} was not called after {min(unverified_tools)}, which last_call_succeeds requires"
            yield index, Finding("last-call-failed", message)


def collect_write_tools(run: IndexedRun, after_tool: str | None = None) -> set[str]:
    """Return the tools that write in `run`, or only those that do in a turn after the last call of `after_tool`."""
    indexes: Sequence[int] = range(len(run.steps))
    if after_tool is not None:
        last_index = run.last_call_indexes[after_tool]
        turn = run.steps[last_index].turn
        indexes = [index for index in indexes[last_index + 1 :] if turn is None or run.steps[index].turn != turn]
    return {run.steps[index].name for index in indexes if run.is_gating(index) and is_effect(run.steps[index])}


def _find_failed_last_calls(
    baseline: IndexedRun, candidate: IndexedRun, rules: PolicyRules
) -> Iterator[tuple[int | None, int, MissingDataKind | None]]:
    """Yield each call that violates `last_call_succeeds`, or may.

    An item has the index of the tool's last call in the baseline and in the candidate, and the missing data if the
    outcome of the latter is unknown.
    """
    for name, index in candidate.last_call_indexes.items():
        step = candidate.steps[index]
        tool_rules = rules.get_tool_rules(step)
        if not tool_rules.last_call_succeeds:
            continue
        missing: MissingDataKind | None = "results" if step.ok is None and step.ending is None else None
        if step.ok:
            if not tool_rules.fails_when or rules.matches_fails_when(step, candidate.card) is not None:
                continue
            missing = "content" if step.result else "results"
        last_calls = _summarize_baselines(name, baseline, rules)
        has_known_result = step.result and any(step.result.digest in calls.result_digests for calls in last_calls)
        if (
            any(calls.is_in_any_run for calls in last_calls)
            and all(calls.have_succeeded for calls in last_calls)
            and not (missing and has_known_result)
        ):
            yield baseline.last_call_indexes.get(name), index, missing


def _summarize_baselines(tool: str, baseline: IndexedRun, rules: PolicyRules) -> tuple[_LastCalls, _LastCalls]:
    """Summarize the last calls of `tool` in `baseline`, and in all baselines of its case."""
    case_calls = rules.get_case_value((_LastCalls, tool), lambda: _summarize_last_calls(tool, rules.case_runs))
    return _summarize_last_calls(tool, [baseline]), case_calls


def _summarize_last_calls(tool: str, runs: Sequence[IndexedRun]) -> _LastCalls:
    calls = {run: run.steps[run.last_call_indexes[tool]] for run in runs if tool in run.last_call_indexes}
    return _LastCalls(
        is_in_any_run=bool(calls),
        is_in_every_run=len(calls) == len(runs),
        have_succeeded=all(step.ok for step in calls.values()),
        result_digests={step.result.digest for step in calls.values() if step.result},
        later_writes={name for run in calls for name in collect_write_tools(run, tool)},
    )


def _compute_intervals(run: IndexedRun) -> dict[int, OrderInterval]:
    intervals: dict[int, OrderInterval] = {}
    for indexes in run.children.values():
        intervals.update(zip(indexes, compute_order_intervals([run.steps[index] for index in indexes]), strict=True))
    return intervals
