"""Compare the fields of two structured answers, as the arguments of one write."""

from typing import NamedTuple

from msgspec import UNSET
from msgspec.structs import replace

from otel_agent_diff.card.model import CardTurn, Content, Step, build_empty_card
from otel_agent_diff.compare.alignment.aligner import Alignment
from otel_agent_diff.compare.answer_prose import remove_prose
from otel_agent_diff.compare.model import AlignmentRow, FieldChange
from otel_agent_diff.compare.noise import NoiseMatcher
from otel_agent_diff.compare.rules import PolicyRules
from otel_agent_diff.compare.steps import StepComparison
from otel_agent_diff.compare.values import DifferenceBuilder
from otel_agent_diff.policy.model import Policy, ToolRules
from otel_agent_diff.values.answers import ANSWER_KEY, extract_answer_json
from otel_agent_diff.values.digests import Digester
from otel_agent_diff.values.hashing import Hasher


class FieldComparison(NamedTuple):
    changes: list[FieldChange]
    has_compared_fields: bool  # False if every field is prose, or is ignored by the policy.
    is_partial: bool  # A field was truncated or redacted, or holds an id of unknown origin.
    needs_content: bool  # A tolerance could not be checked.


def compare_answer_fields(
    baseline: CardTurn, candidate: CardTurn, noise: NoiseMatcher, policy: Policy, hasher: Hasher
) -> FieldComparison:
    """Compare the `answer` of two turns. `noise` holds the ids that the steps of their runs renamed."""
    fields = baseline.answer or {}, candidate.answer or {}
    if policy.answer != "exact":
        fields = remove_prose(*fields)
    rules = PolicyRules(Policy(tools={ANSWER_KEY: _build_answer_rules(policy)}), hasher)
    baseline_run, candidate_run = (
        rules.index_run(replace(build_empty_card(), tools=[_build_step(turn, turn_fields, hasher)]))
        for turn, turn_fields in zip((baseline, candidate), fields, strict=True)
    )
    comparison = StepComparison(baseline_run, candidate_run, Alignment([AlignmentRow(0, 0)]), noise, rules)
    builder = DifferenceBuilder(baseline_run, candidate_run, rules)
    return FieldComparison(
        changes=[
            replace(change, part="answer", path=change.path.removeprefix(ANSWER_KEY).removeprefix("."))
            for delta in comparison.deltas
            for change in builder.build_difference(delta).changes
        ],
        has_compared_fields=bool(baseline_run.steps[0].arguments),
        is_partial=bool(comparison.missing_data["arguments"] or comparison.missing_data["results"]),
        needs_content=bool(comparison.missing_data["content"]),
    )


def _build_answer_rules(policy: Policy) -> ToolRules:
    """Return the field rules of `[tools.answer]`, with their paths under `ANSWER_KEY`."""
    rules = policy.tools.get(ANSWER_KEY, ToolRules())
    return ToolRules(
        ignore_fields=tuple(map(_qualify_pattern, rules.ignore_fields)),
        tolerance={_qualify_pattern(pattern): amount for pattern, amount in rules.tolerance.items()},
    )


def _qualify_pattern(pattern: str) -> str:
    return ANSWER_KEY + (pattern if pattern.startswith("[") else f".{pattern}")


def _build_step(turn: CardTurn, fields: dict[str, str], hasher: Hasher) -> Step:
    # Digesting the text again redacts its credentials, as in the content of a call.
    digest = Digester(hasher, keep_values=True).digest_arguments(extract_answer_json(turn.text or ""), 0, 0)
    return Step(
        kind="tool",
        name=ANSWER_KEY,
        ok=True,
        arguments=fields,
        arguments_cut_at=turn.answer_cut_at,
        content=Content(digest.content if digest else UNSET),
    )
