"""Compare the final answers of two runs, and report a gap where nothing else could show that the run changed."""

__lazy_modules__ = [
    "otel_agent_diff.compare.answer_facts",
    "otel_agent_diff.compare.answer_fields",
    "otel_agent_diff.compare.capture_hints",
]

from itertools import pairwise

from otel_agent_diff.card.model import CardTurn, RunCard
from otel_agent_diff.compare.answer_facts import compare_answer_facts
from otel_agent_diff.compare.answer_fields import compare_answer_fields
from otel_agent_diff.compare.answer_prose import find_answer_step, remove_prose
from otel_agent_diff.compare.capture_hints import format_capture_hint
from otel_agent_diff.compare.channels import build_text_change, has_same_text
from otel_agent_diff.compare.indexed_run import IndexedRun
from otel_agent_diff.compare.matching import StepMatching
from otel_agent_diff.compare.model import Difference, FieldChange, Gap
from otel_agent_diff.compare.rules import PolicyRules
from otel_agent_diff.compare.signals import find_final_answer, is_blank_turn

type _CardPair = tuple[RunCard, RunCard]

_RULE_REMEDY = (
    'put `answer = "exact"` in the policy to require the same answer, or `answer = "ignore"` to accept any; '
    "or accept the run as another baseline"
)
# Every route passes through these, so they do not show that two runs did the same work.
_ROUTING_KINDS = ("handoff", "guardrail")


class AnswerComparison:
    """Compares the answers of the runs of `matching` on construction, into `differences` and `gaps`.

    `cards` are the reconciled forms of `originals`, with all arguments of their answer steps. An answer that a step
    delivers is compared by the step comparison.
    """

    def __init__(self, originals: _CardPair, cards: _CardPair, matching: StepMatching, rules: PolicyRules) -> None:
        policy = rules.policy
        self.differences: list[Difference] = []
        self.gaps: list[Gap] = []
        self._originals, self._cards = originals, cards
        self._matching, self._rules, self._policy = matching, rules, policy
        self._indexes = find_final_answer(cards[0]), find_final_answer(cards[1])
        self._answer_steps = find_answer_step(cards[0]), find_answer_step(cards[1])
        if policy.answer == "ignore" or not all(card.run_id for card in cards):
            return
        is_compared = self._compare_turns() if None in self._answer_steps else self._has_compared_arguments()
        if policy.answer == "facts" and not (self.differences or self.gaps):
            is_compared |= self._compare_facts()
        if not (is_compared or self.differences or self.gaps) and (message := self._describe_unchecked_run()):
            self._add_gap(message, _RULE_REMEDY)

    def _get_turns(self) -> list[CardTurn | None]:
        return [
            None if index is None else card.turns[index] for card, index in zip(self._cards, self._indexes, strict=True)
        ]

    def _has_compared_arguments(self) -> bool:
        return bool(self._matching.baseline.steps[-1].arguments)

    def _compare_turns(self) -> bool:
        """Compare the final turns, and return whether they hold anything that gates."""
        baseline, candidate = self._get_turns()
        is_exact = self._policy.answer == "exact"
        is_gated = is_exact or any(turn and turn.answer for turn in (baseline, candidate))
        unrecorded = [card for card in self._cards if not _records_answer(card)]
        if unrecorded or baseline is None or candidate is None:
            if is_gated:
                remedy = format_capture_hint(unrecorded, "reply")
                self._add_gap("the final answer of a run was not captured", remedy)
            return False
        if is_blank_turn(candidate) and self._answer_steps[1] is None:
            if not is_blank_turn(baseline) and (is_exact or not self._is_baseline_text_announcement()):
                self._add_format_change(baseline, candidate)
            return False
        if baseline.answer and candidate.answer:
            return self._compare_fields(baseline, candidate)
        if baseline.answer or candidate.answer:
            self._add_format_change(baseline, candidate)
        elif not self._has_same_text(baseline, candidate):
            if is_exact:
                self._add_difference([build_text_change(baseline, candidate)])
            elif self._has_unmatched_fields():
                self._add_gap(
                    "the structured answer changed, and a card of format 1 does not hold its fields",
                    "accept the baseline's trace again, or accept this run if its answer is right",
                )
        return is_gated

    def _compare_facts(self) -> bool:
        """Check that the answer states the facts that the baselines share, and return whether there are any."""
        facts = compare_answer_facts(self._matching.baseline, self._matching.candidate, self._rules)
        if facts.needs_content:
            self._add_gap(
                '`answer = "facts"` needs the facts of a final answer that was not captured, or that a card lacks',
                "capture the model's output, and compare the traces or cards made with --content all",
            )
        elif facts.lost_facts:
            change = FieldChange("text", "", "changed")
            if self._answer_steps == (None, None):
                change = build_text_change(*self._get_turns())
            change.lost_facts = list(facts.lost_facts)
            self._add_difference([change])
        return facts.is_compared

    def _compare_fields(self, baseline: CardTurn, candidate: CardTurn) -> bool:
        noise = self._matching.comparison.noise
        fields = compare_answer_fields(baseline, candidate, noise, self._policy, self._rules.hasher)
        if fields.changes:
            self._add_difference(fields.changes)
        if fields.is_partial:
            self._add_gap(
                "part of the structured answer was truncated or redacted, or holds an id of unknown origin",
                "raise the limits on output tokens and attribute length, and capture tool results",
            )
        if fields.needs_content:
            self._add_gap(
                "the policy's tolerance for the answer needs values that a card lacks",
                "compare the traces, or cards made with --content all",
            )
        return fields.has_compared_fields

    def _is_baseline_text_announcement(self) -> bool:
        """Return whether the baseline's last text only accompanies a call, so that it did not answer either."""
        return any(step.turn == self._indexes[0] and step.requested for step in self._cards[0].tools)

    def _describe_unchecked_run(self) -> str | None:
        """Return why the gate has nothing to compare, or None if it has something or the runs are the same."""
        rows = [row for row in self._matching.alignment.rows if (row.a, row.b) != self._answer_steps]
        runs = self._matching.baseline, self._matching.candidate
        if any(card.files for card in self._cards):
            return None
        if not rows:
            return "the answer changed, and neither run has a step to compare" if self._has_changed_answer() else None
        if self._policy.gate != "effects":
            return None
        baseline_calls, candidate_calls = (
            _list_calls(run, answer_step) for run, answer_step in zip(runs, self._answer_steps, strict=True)
        )
        if any(map(runs[0].is_gating, baseline_calls)) or any(map(runs[1].is_gating, candidate_calls)):
            return None
        if self._shares_successful_call(baseline_calls, candidate_calls):
            return None
        if baseline_calls and any(delta.classes for delta in self._matching.comparison.deltas):
            return "neither run wrote anything, and they share no successful call"
        return "the answer changed, and neither run wrote anything" if self._has_changed_answer() else None

    def _shares_successful_call(self, baseline_calls: set[int], candidate_calls: set[int]) -> bool:
        baseline, candidate = self._matching.baseline.steps, self._matching.candidate.steps
        changed_indexes = {delta.row.a for delta in self._matching.comparison.deltas if delta.argument_paths}
        # Paired rows allow for noise. The alignment may also leave an equal call unpaired, or pair it with another.
        if any(
            row.a in baseline_calls
            and row.b in candidate_calls
            and row.a not in changed_indexes
            and baseline[row.pair.baseline_index].ok
            and candidate[row.pair.candidate_index].ok
            for row in self._matching.alignment.rows
        ):
            return True
        baseline_keys, candidate_keys = (
            {
                (steps[index].name, frozenset((steps[index].arguments or {}).items()))
                for index in calls
                if steps[index].ok
            }
            for steps, calls in ((baseline, baseline_calls), (candidate, candidate_calls))
        )
        return not baseline_keys.isdisjoint(candidate_keys)

    def _has_changed_answer(self) -> bool:
        """Return whether any reply to the user differs, or was recorded in only one run."""
        if None not in self._answer_steps:
            return self._cards[0].tools[-1].arguments != self._cards[1].tools[-1].arguments
        baseline, candidate = self._get_turns()
        if baseline is None or candidate is None:
            return baseline is not candidate
        baseline_replies, candidate_replies = map(_list_earlier_replies, self._cards)
        return len(baseline_replies) != len(candidate_replies) or not all(
            map(self._has_same_text, [*baseline_replies, baseline], [*candidate_replies, candidate])
        )

    def _has_same_text(self, baseline: CardTurn, candidate: CardTurn) -> bool:
        return has_same_text(baseline, candidate, self._matching.comparison.noise)

    def _has_unmatched_fields(self) -> bool:
        """Return whether one answer has fields other than prose, which the other card's format does not hold."""
        answers = (
            card.turns[index].answer
            for card, index in zip(self._originals, self._indexes, strict=True)
            if index is not None
        )
        return any(fields and remove_prose(fields, fields)[0] for fields in answers)

    def _add_format_change(self, baseline: CardTurn, candidate: CardTurn) -> None:
        change = FieldChange("format", "", "changed", _describe_format(baseline), _describe_format(candidate))
        has_text = baseline.text is not None and candidate.text is not None
        self._add_difference([change, build_text_change(baseline, candidate)] if has_text else [change])

    def _add_difference(self, changes: list[FieldChange]) -> None:
        # If spans are missing, the last recorded text may not be the answer. Their gap decides the verdict.
        gates = "spans" in self._policy.allow_missing or not any(
            card.unfinished or card.dropped for card in self._cards
        )
        paths = [change.path for change in changes if change.path]
        self.differences.append(
            Difference("answer", "answer", *self._indexes, ["result"], paths=paths, gates=gates, changes=changes)
        )

    def _add_gap(self, message: str, remedy: str) -> None:
        self.gaps.append(Gap("answer", message, remedy, allowed="answer" in self._policy.allow_missing))


def _list_calls(run: IndexedRun, answer_step: int | None) -> set[int]:
    return {
        index
        for index, step in enumerate(run.steps)
        if step.kind not in _ROUTING_KINDS
        and index != answer_step
        and (run.included_indexes is None or index in run.included_indexes)
    }


def _list_earlier_replies(card: RunCard) -> list[CardTurn]:
    """Return the turns of the root agent that are followed by another user message."""
    turns = [turn for turn in card.turns if turn.parent is None and not turn.error]
    return [turn for turn, next_turn in pairwise(turns) if next_turn.input and turn.length]


def _records_answer(card: RunCard) -> bool:
    """Return whether the output of the last model call of `card` was recorded."""
    turns = [turn for turn in card.turns if not turn.error]
    last_turn = max(turns, key=lambda turn: turn.start_us + (turn.duration_us or 0), default=None)
    return last_turn is not None and last_turn.length is not None


def _describe_format(turn: CardTurn) -> str:
    return "empty" if is_blank_turn(turn) else "JSON" if turn.answer else "plain text"
