"""Find the prose of a structured answer, which a rerun rewords, and the tool calls that deliver an answer."""

from msgspec.structs import replace

from otel_agent_diff.card.model import RunCard
from otel_agent_diff.compare.reconciliation import apply_refined_arguments
from otel_agent_diff.compare.suggestions import is_prose_argument
from otel_agent_diff.policy.model import AnswerRule
from otel_agent_diff.policy.patterns import generalize_indexes
from otel_agent_diff.values.classification import build_word_set, split_words
from otel_agent_diff.values.tokens import get_last_key, is_text_field
from otel_agent_diff.values.tool_names import is_answer_tool

# Any text in these fields is prose, even if it is short or contains code.
_REASONING_WORDS = build_word_set("reasoning rationale explanation justification thought thinking")
# These fields hold either prose or a code such as `fraud`, so one run must show that they hold prose.
_REMARK_WORDS = build_word_set("reason summary message note comment description detail analysis feedback")


def find_answer_step(card: RunCard) -> int | None:
    """Return the index of the last step of `card`, if that is a call which only delivers the answer."""
    is_answer = card.tools and is_answer_tool(card.tools[-1].name)
    return len(card.tools) - 1 if is_answer else None


def remove_prose(baseline: dict[str, str], candidate: dict[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """Return the fields of two answers without their prose. A list of prose may also change its length."""
    prose_paths = {
        path for path in baseline.keys() & candidate.keys() if _is_prose(path, baseline[path], candidate[path])
    }
    prose_patterns = set(map(generalize_indexes, prose_paths))
    prose_paths.update(
        path
        for path in baseline.keys() ^ candidate.keys()
        if generalize_indexes(path) in prose_patterns and is_text_field(baseline.get(path) or candidate[path])
    )
    baseline_fields, candidate_fields = (
        {path: field for path, field in fields.items() if path not in prose_paths} for fields in (baseline, candidate)
    )
    return baseline_fields, candidate_fields


def apply_answer_rule(baseline: RunCard, candidate: RunCard, rule: AnswerRule | None) -> tuple[RunCard, RunCard]:
    """Return the cards without those arguments of their answer steps that `rule` does not compare."""
    if rule == "exact" or find_answer_step(baseline) is None or find_answer_step(candidate) is None:
        return baseline, candidate
    baseline, candidate = apply_refined_arguments(baseline), apply_refined_arguments(candidate)
    baseline_fields, candidate_fields = baseline.tools[-1].arguments, candidate.tools[-1].arguments
    if rule == "ignore":
        return _replace_answer_arguments(baseline, {}), _replace_answer_arguments(candidate, {})
    if baseline_fields is None or candidate_fields is None:
        return baseline, candidate
    baseline_fields, candidate_fields = remove_prose(baseline_fields, candidate_fields)
    return _replace_answer_arguments(baseline, baseline_fields), _replace_answer_arguments(candidate, candidate_fields)


def _replace_answer_arguments(card: RunCard, fields: dict[str, str]) -> RunCard:
    step = card.tools[-1]
    step = replace(step, arguments=fields, arguments_cut_at=step.arguments_cut_at if fields else None)
    return replace(card, tools=[*card.tools[:-1], step])


def _is_prose(path: str, *fields: str) -> bool:
    if not all(map(is_text_field, fields)):
        return False
    last_word = "".join(split_words(get_last_key(path))[-1:]).removesuffix("s")
    quantifier = any if last_word in _REMARK_WORDS else all
    return last_word in _REASONING_WORDS or quantifier(is_prose_argument(path, field) for field in fields)
