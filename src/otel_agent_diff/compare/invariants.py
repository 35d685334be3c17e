"""Check the `[[rules]]` of a policy on one run, without a baseline.

`max_calls` and `after` apply to every attempt, whether it failed, was rejected or was only requested. Only a
successful call counts for `min_calls` and as the earlier call of `after`. The rest of the policy hides no step.
A rule that the card cannot decide gives a gap, never a pass.
"""

__lazy_modules__ = [
    "otel_agent_diff.compare.capture_hints",
    "otel_agent_diff.policy.argument_conditions",
    "otel_agent_diff.policy.rule_validation",
]

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import islice

from otel_agent_diff.card.model import RunCard, Step
from otel_agent_diff.compare.capture_hints import format_capture_hint
from otel_agent_diff.compare.gaps import find_recording_gaps
from otel_agent_diff.compare.model import Gap, KeyMismatchGap, RuleCheck, RuleViolation
from otel_agent_diff.compare.rules import PolicyRules
from otel_agent_diff.environment import KEY_VARIABLE
from otel_agent_diff.policy.argument_conditions import ArgumentMatcher, evaluate_all, evaluate_any, flatten_conditions
from otel_agent_diff.policy.model import CallSelector, MissingDataKind, Policy, Rule
from otel_agent_diff.policy.patterns import matches_name
from otel_agent_diff.policy.rule_validation import format_selector
from otel_agent_diff.telemetry import CLOCK_TOLERANCE_NS
from otel_agent_diff.values.hashing import Hasher

_CLOCK_TOLERANCE_US = CLOCK_TOLERANCE_NS // 1000
_MAX_PREDECESSORS = 32  # If none of the calls that end first precedes a step, later ones do not either.
_MAX_SHOWN_ARGUMENTS = 4
_JOIN_TRACES_REMEDY = "join the traces of the conversation with --group-by ATTRIBUTE, or put one span around them"

# By step index, whether the step matches. None is undecided, and a step that does not match is absent.
type _Matches = dict[int, bool | None]


def check_rules(card: RunCard, policy: Policy, hasher: Hasher) -> RuleCheck:
    """Check the run of `card` against `policy.rules`. `hasher` has the key of `card`, if that is available."""
    check = RuleCheck(card.run_id, card.case)
    if policy.rules and card.run_id:
        checker = _RuleChecker(card, policy, hasher, check)
        for number, rule in enumerate(policy.rules, 1):
            checker.check_rule(number, rule)
        check.verdict = "fail" if check.violations else "incomplete" if check.reasons else "pass"
    return check


def rank_checks(checks: Iterable[RuleCheck]) -> list[RuleCheck]:
    """Sort `checks` by verdict, the most severe first."""
    return sorted(checks, key=lambda check: ("fail", "incomplete", "pass").index(check.verdict))


def find_unmatched_invariants(policy: Policy, cards: Sequence[RunCard], hasher: Hasher) -> Iterator[str]:
    """Yield a label for each tool and field path in `policy.rules` that no call in `cards` has."""
    matchers = [(card, ArgumentMatcher(card, hasher)) for card in cards if policy.rules]
    for number, rule in enumerate(policy.rules, 1):
        for selector in filter(None, (rule, rule.after)):
            calls = [(step, matcher) for card, matcher in matchers for step in card.tools if _is_call(step, selector)]
            if not calls:
                yield f"the tool {selector.tool} of rule {number}"
                break
            for pattern, _ in flatten_conditions(selector.where):
                if not any(
                    step.arguments is None
                    or matcher.select_paths(step, pattern)
                    or matcher.select_values(step, [pattern])
                    for step, matcher in calls
                ):
                    yield f"the field {pattern} of rule {number}"


class _RuleChecker:
    """Adds the violations and gaps of `card` to `check`."""

    def __init__(self, card: RunCard, policy: Policy, hasher: Hasher, check: RuleCheck) -> None:
        self._card, self._policy, self._check = card, policy, check
        self._matcher = ArgumentMatcher(card, hasher)
        self._policy_rules = PolicyRules(policy, hasher if card.key_id else Hasher())
        self._recording_gaps = find_recording_gaps(card)
        # An unfinished run lacks only its last steps, which cannot precede a recorded one.
        self._earlier_call_gaps = find_recording_gaps(card, include_unfinished=False)
        self._resumption_gaps = (
            [Gap("spans", "the run continues an earlier conversation", _JOIN_TRACES_REMEDY)] if card.resumes else []
        )

    def check_rule(self, number: int, rule: Rule) -> None:
        attempts = self._find_calls(rule)
        if rule.max_calls is not None:
            self._check_max_calls(number, rule, attempts, rule.max_calls)
        if rule.min_calls:
            self._check_min_calls(number, rule, attempts)
        if rule.after:
            self._check_order(number, rule, attempts, rule.after)

    def _check_max_calls(self, number: int, rule: Rule, attempts: _Matches, max_calls: int) -> None:
        certain = sorted(filter(attempts.get, attempts), key=lambda index: self._card.tools[index].start_us)
        if len(certain) > max_calls:
            requirement = f"may be called at most {_format_times(max_calls)}" if max_calls else "must not be called"
            self._add_violation(number, rule, requirement, f"called {_format_times(len(certain))}", certain[max_calls])
        elif len(attempts) > max_calls:
            self._add_gaps(number, [self._explain_undecided(attempts, rule), *self._recording_gaps])
        else:
            self._add_gaps(number, self._recording_gaps)

    def _check_min_calls(self, number: int, rule: Rule, attempts: _Matches) -> None:
        successes = self._select_successes(attempts)
        if (success_count := sum(map(bool, successes.values()))) >= rule.min_calls:
            return
        if len(successes) >= rule.min_calls:
            self._add_gaps(number, [self._explain_undecided(successes, rule)])
        elif gaps := self._select_required(self._recording_gaps + self._resumption_gaps):
            self._add_gaps(number, gaps)
        else:
            failed_index = next((index for index in attempts if attempts[index] and index not in successes), None)
            requirement = f"must succeed at least {_format_times(rule.min_calls)}"
            message = f"succeeded {_format_times(success_count)}" if attempts else "never called"
            self._add_violation(number, rule, requirement, message, failed_index)

    def _check_order(self, number: int, rule: Rule, attempts: _Matches, after: CallSelector) -> None:
        steps, predecessors = self._card.tools, self._select_successes(self._find_calls(after))
        certain = _select_first_ended(steps, list(filter(predecessors.get, predecessors)))
        earliest = {index: predecessors[index] for index in certain + _select_first_ended(steps, list(predecessors))}
        lost_call_gaps = self._select_required(self._earlier_call_gaps + self._resumption_gaps)
        gaps: list[Gap] = []
        for index, is_attempt in attempts.items():
            order = {other: _precedes(steps, other, index) for other in earliest}
            is_satisfied = evaluate_any(evaluate_all((earliest[other], order[other])) for other in earliest)
            if is_satisfied is False and is_attempt and not lost_call_gaps:
                message = "no such call had ended before it" if predecessors else "no such call succeeded"
                self._add_violation(number, rule, f"must follow a successful {format_selector(after)}", message, index)
                return
            if is_satisfied or gaps:
                continue
            if not is_attempt:
                gaps = [self._explain_undecided({index: None}, rule)]
            elif is_satisfied is False:
                gaps = lost_call_gaps
            elif undecided := [other for other in earliest if earliest[other] is None and order[other] is not False]:
                gaps = [self._explain_undecided(dict.fromkeys(undecided), after)]
            else:
                message = f"step {index + 1} has the same start time as a call that must precede it"
                gaps = [Gap("spans", message, "instrument the model client too, whose turns show the order")]
        self._add_gaps(number, gaps + self._recording_gaps)

    def _find_calls(self, selector: CallSelector) -> _Matches:
        matches_tool = cache(partial(matches_name, pattern=selector.tool))
        results = (
            (index, self._matcher.matches_conditions(step, selector.where))
            for index, step in enumerate(self._card.tools)
            if matches_tool(step.name) and _is_call(step, selector)
        )
        return {index: result for index, result in results if result is not False}

    def _select_successes(self, calls: _Matches) -> _Matches:
        results = ((index, evaluate_all((calls[index], self._has_succeeded(index)))) for index in calls)
        return {index: result for index, result in results if result is not False}

    def _has_succeeded(self, index: int) -> bool | None:
        step = self._card.tools[index]
        if step.ok is False or step.ending == "interrupted":
            return False
        if step.ok and self._policy_rules.get_tool_rules(step).fails_when:
            can_compare = self._matcher.has_key or step.content
            has_failed = self._policy_rules.matches_fails_when(step, self._card) if can_compare else None
            return None if has_failed is None else not has_failed
        return step.ok

    def _explain_undecided(self, calls: _Matches, selector: CallSelector) -> Gap:
        """Return the gap for the first undecided step of `calls`."""
        index = next(index for index, result in calls.items() if result is None)
        step = self._card.tools[index]
        subject = f"step {index + 1}, {step.name}"
        is_match = self._matcher.matches_conditions(step, selector.where)
        missing: MissingDataKind = "results" if is_match else "arguments"
        if (is_match and (not step.ok or step.result is None)) or (not is_match and step.arguments is None):
            remedy = format_capture_hint([self._card], "results" if is_match else "arguments")
            return Gap(missing, f"the {missing} of {subject}, were not captured", remedy)
        if step.content is None and not self._matcher.has_key:
            message = "the card has a digest key that is not available"
            return KeyMismatchGap("content", message, f"set {KEY_VARIABLE} to that key")
        if step.content is None:
            message = f"the card lacks the values of {subject}"
            return Gap(
                "content", message, "use the trace or a card with --content tools, or put literal values in where"
            )
        message = f"the {missing} of {subject}, are truncated, redacted or unnamed"
        return Gap(missing, message, 'record them in full; a where with the field path "*" also matches an unnamed one')

    def _select_required(self, gaps: list[Gap]) -> list[Gap]:
        return [gap for gap in gaps if gap.missing not in self._policy.allow_missing]

    def _add_gaps(self, number: int, gaps: list[Gap]) -> None:
        """Add the first of `gaps` that the policy does not allow, or else the first."""
        for gap in (self._select_required(gaps) or gaps)[:1]:
            is_allowed = gap.missing in self._policy.allow_missing and not isinstance(gap, KeyMismatchGap)
            rule_gap = type(gap)(gap.missing, f"rule {number} is undecided: {gap.message}", gap.remedy, is_allowed)
            if rule_gap not in self._check.gaps[-2:]:
                self._check.gaps.append(rule_gap)

    def _add_violation(self, number: int, rule: Rule, requirement: str, message: str, index: int | None) -> None:
        violation = RuleViolation(number, f"{format_selector(rule)} {requirement}", message, index, rule.tool)
        if index is not None:
            step = self._card.tools[index]
            values = self._matcher.select_values(step, [path for path, _ in flatten_conditions(rule.where)] or ["*"])
            violation.name, violation.agent = step.name, step.agent
            violation.arguments = dict(islice(values.items(), _MAX_SHOWN_ARGUMENTS))
        self._check.violations.append(violation)


def _is_call(step: Step, selector: CallSelector) -> bool:
    """Return whether `step` has the tool of `selector`. A guardrail is no call, so only its exact name matches it."""
    return step.name == selector.tool if step.kind == "guardrail" else matches_name(step.name, selector.tool)


def _select_first_ended(steps: list[Step], indexes: list[int]) -> list[int]:
    """Return those of `indexes` whose steps end first, with at most one of the calls that a turn requested."""
    first_by_turn: dict[tuple[str, int | None], int] = {}
    for index in sorted(indexes, key=lambda index: steps[index].end_us):
        first_by_turn.setdefault(("turn", steps[index].turn) if steps[index].requested else ("step", index), index)
    return list(islice(first_by_turn.values(), _MAX_PREDECESSORS))


def _precedes(steps: list[Step], first_index: int, second_index: int) -> bool | None:
    """Return whether the first step ended before the second started, or None if the clock cannot tell."""
    first, second = steps[first_index], steps[second_index]
    if first_index == second_index or first.end_us - second.start_us >= _CLOCK_TOLERANCE_US:
        return False
    are_requested = first.requested and second.requested and first.parent == second.parent
    if are_requested and first.turn is not None and second.turn is not None:
        # A model that requests both calls in one turn has not seen the first result, even if they run in sequence.
        return first.turn < second.turn
    if first.start_us == second.start_us:
        # The calls of a transcript have no times, and keep its order.
        return first_index < second_index if first.only_requested and second.only_requested else None
    # Some SDKs truncate start times to milliseconds, so that consecutive calls appear to overlap.
    has_truncated_times = (second.start_us - first.start_us) % _CLOCK_TOLERANCE_US == 0
    return first.start_us < second.start_us and (first.end_us <= second.start_us or has_truncated_times)


def _format_times(count: int) -> str:
    return "once" if count == 1 else f"{count:,} times"
