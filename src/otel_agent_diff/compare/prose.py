"""Apply `prose_fields`: the wording of an argument may change, but its facts may not.

A text must keep the facts on which the baselines of its case agree. It may gain no URL, address or account, and no
number or time if the baselines all state the same ones. Its numbers may not be swapped.
"""

__lazy_modules__ = ["otel_agent_diff.compare.prose_swaps"]

from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

from otel_agent_diff.card.model import RunCard, Step
from otel_agent_diff.card.ordering import is_read_only_step
from otel_agent_diff.compare.call_keys import build_call_key
from otel_agent_diff.compare.case_baselines import Mask
from otel_agent_diff.compare.case_facts import CaseFacts, RunTexts
from otel_agent_diff.compare.field_rules import ChangedField
from otel_agent_diff.compare.indexed_run import IndexedRun
from otel_agent_diff.compare.model import FieldChange
from otel_agent_diff.compare.prose_facts import TextFacts, read_facts
from otel_agent_diff.compare.prose_swaps import Swap, find_swaps
from otel_agent_diff.compare.rules import PolicyRules
from otel_agent_diff.compare.suggestions import is_prose_argument
from otel_agent_diff.compare.values import StepValues
from otel_agent_diff.values.facts import FactKind
from otel_agent_diff.values.tokens import (
    EMPTY_CLASS,
    NULL_CLASS,
    UNKNOWN_CLASS,
    contains_token_class,
    get_token_class,
    get_token_digest,
    is_text_field,
)
from otel_agent_diff.values.tool_names import is_handover_tool

_ABSENT_CLASSES = NULL_CLASS, EMPTY_CLASS
_NUMERIC_KINDS = FactKind.NUMBER, FactKind.TIME


class _FactComparison(NamedTuple):
    baseline: TextFacts
    candidate: TextFacts
    lost: set[str]
    gained: set[str]
    swaps: "list[Swap]"


def is_prose_field(card: RunCard, step_index: int, path: str) -> bool:
    """Return whether the argument at `path` of a step is natural language whose wording `prose_fields` can free."""
    field = (card.tools[step_index].arguments or {}).get(path)
    return field is not None and is_prose_argument(path, field) and may_be_reworded(card, step_index)


def is_final_call(card: RunCard, step_index: int) -> bool:
    """Return whether a step ends the run, so that its text reports on the run rather than instructs a tool.

    Being the last call is not enough, because the model usually answers after it.
    """
    step = card.tools[step_index]
    if step.kind == "handoff":
        return True
    if is_handover_tool(step.name):
        later_steps = (card.tools[index] for index in range(step_index + 1, len(card.tools)))
        return all(later.kind != "tool" or later.name == step.name or is_read_only_step(later) for later in later_steps)
    is_last = step_index == len(card.tools) - 1 and step.turn == len(card.turns) - 1
    return is_last and _has_single_argument(step)


def check_prose_field(field: ChangedField) -> bool | None:
    """Return whether only the wording of `field` changed, or None if the facts of a text are unknown."""
    if not _is_rule_applicable(field):
        return False
    comparison = _compare_facts(field)
    return comparison and not (comparison.lost or comparison.gained or comparison.swaps)


def describe_fact_changes(field: ChangedField, changes: list[FieldChange]) -> None:
    """Set the facts that `field` lost and gained on its entry in `changes`."""
    if not _is_rule_applicable(field) or not (comparison := _compare_facts(field)):
        return
    leaf = StepValues(field.rules).get_argument_leaves(field.baseline_step).get(field.path)
    for change in changes:
        if change.part == "arguments" and change.path == (leaf.display_path if leaf else field.path):
            change.lost_facts = comparison.baseline.describe_facts(comparison.lost)
            change.gained_facts = comparison.candidate.describe_facts(comparison.gained)
            for swap in comparison.swaps:
                change.lost_facts.append(f"{swap.baseline_number} ({swap.label})")
                change.gained_facts.append(f"{swap.candidate_number} ({swap.label})")


def _has_single_argument(step: Step) -> bool:
    return sum(get_token_class(field) not in _ABSENT_CLASSES for field in (step.arguments or {}).values()) == 1


def may_be_reworded(card: RunCard, step_index: int) -> bool:
    """Return False for a call's only argument, which says what the call does, unless the call ends the run."""
    return not _has_single_argument(card.tools[step_index]) or is_final_call(card, step_index)


def _is_rule_applicable(field: ChangedField) -> bool:
    steps = field.baseline_step, field.candidate_step
    return (
        all(is_text_field((step.arguments or {}).get(field.path, "")) for step in steps)
        and not any(contains_token_class((step.facts or {}).get(field.path, ""), FactKind.CODE) for step in steps)
        and may_be_reworded(field.baseline.card, field.pair.baseline_index)
        and may_be_reworded(field.candidate.card, field.pair.candidate_index)
    )


def _compare_facts(field: ChangedField) -> _FactComparison | None:
    baseline = read_argument_facts(field.baseline, field.baseline_step, field.path, field.rules)
    candidate = read_argument_facts(field.candidate, field.candidate_step, field.path, field.rules)
    if not baseline or not candidate:
        return None
    case_facts, mask = _index_other_baselines(field)
    distinct_texts = case_facts.select_distinct_texts(mask, baseline.tokens | candidate.tokens)
    other_texts = [_select_most_similar(texts, baseline) for texts in distinct_texts]
    others = [text for text in other_texts if text]
    # One summary of a run does not show which of its facts another summary would repeat.
    is_final = is_final_call(field.baseline.card, field.pair.baseline_index)
    is_exempt = is_final and not others
    renamed_ids = field.noise.renamed_ids
    gained_kinds, lost = [FactKind.URL, FactKind.ADDRESS], set[str]()
    if not is_exempt:
        lost = baseline.find_missing(baseline.find_shared(others), candidate, renamed_ids)
        # Where no baseline states one, a text may add a date, and a summary of the run also a number.
        gained_kinds += [
            kind
            for kind in _NUMERIC_KINDS
            if (kind in baseline.stated_kinds or (kind is FactKind.NUMBER and not is_final))
            and all(_have_same_facts(kind, baseline, other) for other in others)
        ]
    gained = candidate.select_kinds(*gained_kinds)
    # A text may name an account that the baseline's calls use, such as the recipient of its payment.
    gained.update(token for token in candidate.accounts if get_token_digest(token) not in field.baseline.digests)
    original_ids = {renamed: original for original, renamed in renamed_ids.items()} if gained else {}
    gained = candidate.find_missing(gained, baseline, original_ids)
    gained = gained.difference(*(other.tokens for other in others))
    if None in other_texts and (is_exempt or lost or gained):  # That baseline may decide otherwise.
        return None
    swaps = [] if is_exempt or lost or gained else find_text_swaps(baseline, candidate)
    # A swap does not count if the baselines disagree on the labels.
    all_others = filter(None, (_select_most_similar(texts, baseline) for texts in case_facts.select_texts(mask)))
    if swaps and any(find_text_swaps(baseline, other) for other in all_others):
        swaps = []
    return _FactComparison(baseline, candidate, lost, gained, swaps)


def find_text_swaps(first: TextFacts, second: TextFacts) -> "list[Swap]":
    has_numbers = len(first.select_kinds(FactKind.NUMBER)) > 1
    return find_swaps(first.texts[0], second.texts[0]) if has_numbers and first.texts and second.texts else []


def _have_same_facts(kind: FactKind, first: TextFacts, second: TextFacts) -> bool:
    return not any(
        text.find_missing(text.select_kinds(kind), other, {}) for text, other in ((first, second), (second, first))
    )


def _index_other_baselines(field: ChangedField) -> tuple[CaseFacts, Mask]:
    """Return the facts of `field` in the baselines with the same call, and the mask of the other baselines."""
    rules, step, card = field.rules, field.baseline_step, field.baseline.card
    call = step.ok, build_call_key(step, field.baseline, rules), card.key_id

    def group_calls() -> dict[Hashable, dict[int, list[Step]]]:
        calls: dict[Hashable, dict[int, list[Step]]] = defaultdict(lambda: defaultdict(list))
        for index, run in enumerate(rules.superset_runs):
            for other in run.steps:
                if other.name == step.name:
                    calls[other.ok, build_call_key(other, run, rules), run.card.key_id][index].append(other)
        return calls

    def index_facts() -> CaseFacts:
        texts: dict[int, list[TextFacts | None]] = defaultdict(list)
        for index, steps in rules.get_superset_value((Step, step.name), group_calls).get(call, {}).items():
            for other in steps:
                if is_text_field((other.arguments or {}).get(field.path, "")):
                    texts[index].append(read_argument_facts(rules.superset_runs[index], other, field.path, rules))
        return CaseFacts(texts)

    own_mask = rules.case_baselines.get_masks(get_run_key).get(get_run_key(card), 0)
    return rules.get_superset_value((call, field.path), index_facts), rules.case_baselines.mask & ~own_mask


def _select_most_similar(texts: RunTexts, baseline: TextFacts) -> TextFacts | None:
    """Return the one of a run's `texts` that requires the most facts of `baseline`, or None if all are unknown."""
    return min(filter(None, texts), key=lambda facts: len(facts.tokens ^ baseline.tokens), default=None)


def get_run_key(card: RunCard) -> tuple[str, str | None, str]:
    """Return a key that is equal for the cards of one run. They do not count as other baselines of each other."""
    return card.run_id, card.span_id, card.started


def read_argument_facts(run: IndexedRun, step: Step, path: str, rules: PolicyRules) -> TextFacts | None:
    if contains_token_class((step.arguments or {})[path], UNKNOWN_CLASS):
        return None
    leaf = StepValues(rules).get_argument_leaves(step).get(path)
    texts = [leaf.value] if leaf and type(leaf.value) is str else []
    return read_facts(None if step.facts is None else step.facts.get(path, ""), texts, run, rules.hasher)
