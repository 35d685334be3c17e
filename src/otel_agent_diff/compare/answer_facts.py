"""Apply `answer = "facts"`: where the baselines write nothing, the answer must state what all of theirs state."""

from collections.abc import Sequence
from typing import NamedTuple

from otel_agent_diff.card.model import RunCard
from otel_agent_diff.compare.answer_prose import find_answer_step
from otel_agent_diff.compare.case_facts import CaseFacts
from otel_agent_diff.compare.indexed_run import IndexedRun
from otel_agent_diff.compare.prose_facts import TextFacts, read_facts
from otel_agent_diff.compare.rules import PolicyRules, is_effect
from otel_agent_diff.compare.signals import find_final_answer
from otel_agent_diff.compare.values import StepValues
from otel_agent_diff.policy.model import Policy
from otel_agent_diff.values.facts import FactKind
from otel_agent_diff.values.hashing import Hasher
from otel_agent_diff.values.tokens import join_tokens

_MIN_BASELINE_COUNT = 2  # One answer does not show which of its numbers are the result.
_REQUIRED_KINDS = FactKind.NUMBER, FactKind.UNIT, FactKind.ID, FactKind.TIME, FactKind.DATE


class AnswerFactComparison(NamedTuple):
    is_compared: bool = False  # The baselines share a fact, and the candidate's facts are known.
    needs_content: bool = False
    lost_facts: Sequence[str] = ()  # As in `FieldChange`.


def is_facts_rule_applicable(baselines: Sequence[RunCard], policy: Policy, hasher: Hasher) -> bool:
    """Return whether `answer = "facts"` requires any fact in the case that has `baselines`."""
    rules = PolicyRules(policy, hasher, baselines)
    if not _is_read_only_case(rules):
        return False
    answers = [facts for run in rules.case_runs if (facts := read_answer_facts(run, rules))]
    return len(answers) == len(baselines) and bool(_find_required_facts(answers[0], answers))


def compare_answer_facts(baseline: IndexedRun, candidate: IndexedRun, rules: PolicyRules) -> AnswerFactComparison:
    """Compare the final answer of `candidate` with those of `baseline` and the other baselines of its case."""
    if not _is_read_only_case(rules):
        return AnswerFactComparison()
    key_id, mask = candidate.card.key_id, rules.case_baselines.mask

    def read_comparable_facts(run: IndexedRun) -> TextFacts | None:
        return read_answer_facts(run, rules) if run.card.key_id == key_id else None

    case_facts = rules.get_superset_value(
        (CaseFacts, key_id),
        lambda: CaseFacts({index: [read_comparable_facts(run)] for index, run in enumerate(rules.superset_runs)}),
    )
    own_answer = read_comparable_facts(baseline)
    reference = own_answer or next((facts for (facts,) in case_facts.select_texts(mask) if facts), None)
    if not reference:
        return AnswerFactComparison(needs_content=True)
    answers = [own_answer, *(facts for (facts,) in case_facts.select_distinct_texts(mask, reference.tokens))]
    if not (required := _find_required_facts(reference, list(filter(None, answers)))):
        return AnswerFactComparison()  # An unknown answer can only reduce the shared facts.
    answer = read_answer_facts(candidate, rules)
    if not answer or None in answers:
        return AnswerFactComparison(needs_content=True)
    lost = reference.find_missing(required, answer, {})
    return AnswerFactComparison(is_compared=True, lost_facts=reference.describe_facts(lost))


def _is_read_only_case(rules: PolicyRules) -> bool:
    has_write = rules.get_case_value(_has_write, lambda: any(map(_has_write, rules.case_runs)))
    return len(rules.case_baselines) >= _MIN_BASELINE_COUNT and not has_write


def _has_write(run: IndexedRun) -> bool:
    answer_step = find_answer_step(run.card)
    return any(
        step.kind != "guardrail"
        and index != answer_step
        and is_effect(step)
        and (run.included_indexes is None or index in run.included_indexes)
        for index, step in enumerate(run.steps)
    )


def _find_required_facts(answer: TextFacts, others: Sequence[TextFacts]) -> set[str]:
    return answer.find_shared(others) & answer.select_kinds(*_REQUIRED_KINDS)


def read_answer_facts(run: IndexedRun, rules: PolicyRules) -> TextFacts | None:
    card = run.card
    if (index := find_answer_step(card)) is not None:
        step = card.tools[index]
        texts = [leaf.value for leaf in StepValues(rules).get_argument_leaves(step).values() if type(leaf.value) is str]
        return read_facts(None if step.facts is None else join_tokens(step.facts.values()), texts, run, rules.hasher)
    if (index := find_final_answer(card)) is None:
        return None
    turn = card.turns[index]
    return read_facts(turn.facts if turn.length else "", [turn.text] if turn.text else [], run, rules.hasher)
