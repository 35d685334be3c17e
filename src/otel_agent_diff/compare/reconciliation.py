"""Make two cards comparable when they have different formats or different digest keys.

Only what both cards can express is compared, and the result says what was left out. The cards are not modified, and
every step keeps its index.
"""

__lazy_modules__ = ["otel_agent_diff.compare.digested_masks", "otel_agent_diff.values.refinement"]

from collections import defaultdict
from collections.abc import Iterator, Set

import msgspec
from msgspec.structs import replace

from otel_agent_diff.card.model import CARD_FORMAT_VERSION, Result, RunCard, Step
from otel_agent_diff.card.ordering import is_read_only_step
from otel_agent_diff.compare.digested_masks import restore_digested_masks
from otel_agent_diff.compare.model import Gap, KeyMismatchGap
from otel_agent_diff.compare.signals import format_name_list
from otel_agent_diff.environment import KEY_VARIABLE
from otel_agent_diff.policy.model import Policy
from otel_agent_diff.values.data_keys import hash_data_keys, hash_field_paths
from otel_agent_diff.values.hashing import Hasher
from otel_agent_diff.values.refinement import merge_refined_fields
from otel_agent_diff.values.tokens import HASHED_NAME_PREFIX, get_first_token

_KEY_ID_LENGTH = 8
_REPLACE_OLD_CARD = "accept the run again, so that its card has the current format"


class ReconciledCards(msgspec.Struct):
    baseline: RunCard
    candidate: RunCard
    # For each card, the steps that the other card's format cannot hold.
    excluded_indexes: tuple[Set[int], Set[int]] = (frozenset(), frozenset())
    notes: list[str] = []
    gaps: list[Gap] = []
    has_different_keys: bool = False

    def merge_gaps(self, comparison_gaps: list[Gap], policy: Policy) -> list[Gap]:
        """Return these gaps and `comparison_gaps`, without those that only result from removing the digests."""
        if self.has_different_keys:  # No `allow_missing` accepts this: the data exists, and has a remedy.
            return self.gaps + [gap for gap in comparison_gaps if gap.missing in ("spans", "calls")]
        return [replace(gap, allowed=gap.missing in policy.allow_missing) for gap in self.gaps] + comparison_gaps


def reconcile_cards(baseline: RunCard, candidate: RunCard, hasher: Hasher) -> ReconciledCards:
    """Return the comparable forms of `baseline` and `candidate`. `hasher` has their key, if they share one."""
    cards = ReconciledCards(baseline, candidate)
    if not (baseline.run_id and candidate.run_id):
        return cards
    if baseline.schema_version < CARD_FORMAT_VERSION:
        cards.baseline = _upgrade_format_1(baseline, candidate, hasher)
    if candidate.schema_version < CARD_FORMAT_VERSION:
        cards.candidate = _upgrade_format_1(candidate, baseline, hasher)
    if baseline.schema_version != candidate.schema_version:
        _restrict_to_format_1(cards)
    elif any(step.format_1_arguments for card in (baseline, candidate) for step in card.tools):
        cards.baseline = restore_digested_masks(cards.baseline, candidate)
        cards.candidate = restore_digested_masks(cards.candidate, baseline)
    if baseline.key_id != candidate.key_id:
        cards.baseline, cards.candidate = _remove_digests(cards.baseline), _remove_digests(cards.candidate)
        cards.gaps, cards.has_different_keys = [_build_key_gap(baseline, candidate)], True
    return cards


def apply_refined_arguments(card: RunCard) -> RunCard:
    """Return `card` with the `refined_arguments` of each step in place of the fields that they refine."""
    if not any(step.refined_arguments for step in card.tools):
        return card
    return replace(card, tools=[_refine_step(step) if step.refined_arguments else step for step in card.tools])


def _refine_step(step: Step) -> Step:
    fields = merge_refined_fields(step.arguments or {}, step.refined_arguments)
    # `arguments_unordered` covers the unrefined fields, so it would call a refined difference a reordering.
    return replace(step, arguments=fields, refined_arguments={}, arguments_unordered=None)


def _upgrade_format_1(card: RunCard, other_card: RunCard, hasher: Hasher) -> RunCard:
    """Give the steps of the format 1 `card` what format 2 derives from equal arguments and results in `other_card`."""
    steps = [replace(step, rejected=step.ending == "refused") for step in card.tools]
    if other_card.schema_version < CARD_FORMAT_VERSION:
        return replace(card, tools=steps)
    by_arguments = {_get_arguments_key(step): step for step in other_card.tools if step.arguments}
    by_result = {key: step for step in other_card.tools for key in _iter_result_keys(step)}
    unpaired_by_name = defaultdict(list)
    for step in reversed(other_card.tools):
        unpaired_by_name[step.name].append(step)
    for step in steps:
        if card.key_id == hasher.key_id:
            _hash_step_paths(step, hasher)
        same_ordinal = unpaired_by_name[step.name].pop() if unpaired_by_name[step.name] else None
        # Generated ids make the arguments of a rerun differ, so the call with the same ordinal is the next best.
        if same_call := by_arguments.get(_get_arguments_key(step), same_ordinal):
            if same_call.access == "write" or _get_masked_arguments(step) == _get_masked_arguments(same_call):
                step.access = same_call.access
            if step.result and same_call.result and _is_masked_differently(step.result, same_call.result):
                step.result = replace(step.result, masked=same_call.result.masked, is_partial=True)
            elif step.ok is False and not step.result and step.error == same_call.error:
                step.rejected = same_call.rejected
        if same_result := next(filter(None, map(by_result.get, _iter_result_keys(step))), None):
            step.status_fields = same_result.status_fields
            if _has_outcome_from_result(step) and _has_outcome_from_result(same_result):
                step.ok, step.ending, step.rejected = same_result.ok, same_result.ending, same_result.rejected
            elif (step.ending, step.error) == (same_result.ending, same_result.error):
                step.rejected = same_result.rejected
    if card.run_id == other_card.run_id and other_card.error == "interrupted":  # Format 1 ignored this finish reason.
        card = replace(card, outcome=other_card.outcome, error=other_card.error)
    return replace(card, tools=steps)


def _is_masked_differently(old_result: Result, new_result: Result) -> bool:
    """Return whether the `masked` digests of the two formats would differ even for a rerun."""
    if not (old_result.masked and new_result.masked) or old_result.digest == new_result.digest:
        return False
    return new_result.has_hashed_keys or old_result.loose.keys() != new_result.loose.keys()


def _has_outcome_from_result(step: Step) -> bool:
    return step.ok is not None and step.ending != "raised" and not step.error


def _get_arguments_key(step: Step) -> object:
    return step.name, frozenset((step.arguments or {}).items())


def _get_masked_arguments(step: Step) -> dict[str, str]:
    """Return the arguments of `step` without the ids and timestamps that are embedded in their text."""
    return {path: get_first_token(field) for path, field in (step.arguments or {}).items()}


def _iter_result_keys(step: Step) -> Iterator[tuple[str, str]]:
    if step.result:
        yield step.name, step.result.digest
        if step.result.masked:
            yield step.name, step.result.masked


def _hash_step_paths(step: Step, hasher: Hasher) -> None:
    """Hash the nested keys of `step` that format 1 stored in clear."""
    step.arguments = step.arguments and hash_field_paths(step.arguments, hasher)
    step.arguments_cut_at = step.arguments_cut_at and hash_data_keys(step.arguments_cut_at, hasher)
    if result := step.result:
        step.result = replace(
            result, loose=hash_field_paths(result.loose, hasher), used=hash_field_paths(result.used, hasher)
        )


def _restrict_to_format_1(cards: ReconciledCards) -> None:
    """Remove from `cards` what format 1 cannot hold.

    This applies to both cards: the service labels a run as format 1 if an earlier release stored any of its spans.
    """
    both = cards.baseline, cards.candidate
    steps = [step for card in both for step in card.tools]
    has_answer = any(turn.answer for card in both for turn in card.turns)
    if has_answer or any(step.inferred or step.refined_arguments for step in steps):
        cards.notes.append(f"one card has format 1, so some steps or fields were not compared; {_REPLACE_OLD_CARD}")
    writes = {step.name for step in steps if step.inferred and step.kind == "tool" and not is_read_only_step(step)}
    masked_tools = {step.name for step in steps if step.format_1_arguments}
    if cards.baseline.run_id != cards.candidate.run_id:  # A card cannot differ from its own run in what it lacks.
        if writes:
            message = f"a card of format 1 does not show whether its run called {format_name_list(sorted(writes))}"
            cards.gaps.append(Gap("calls", message, _REPLACE_OLD_CARD))
        if masked_tools:
            message = f"the arguments of {format_name_list(sorted(masked_tools))} were redacted or truncated"
            cards.gaps.append(Gap("arguments", message, _REPLACE_OLD_CARD))
    cards.excluded_indexes = _find_inferred_indexes(cards.baseline), _find_inferred_indexes(cards.candidate)
    cards.baseline, cards.candidate = (
        replace(
            card,
            tools=list(map(_restrict_step, card.tools)),
            turns=[replace(turn, answer=None, answer_cut_at=None) for turn in card.turns],
        )
        for card in both
    )


def _restrict_step(step: Step) -> Step:
    if step.format_1_arguments:
        step = replace(step, arguments=step.format_1_arguments, arguments_cut_at=None)
    return replace(step, refined_arguments={}, unwrapped_result=None)


def _find_inferred_indexes(card: RunCard) -> set[int]:
    return {index for index, step in enumerate(card.tools) if step.inferred}


def _remove_digests(card: RunCard) -> RunCard:
    """Return `card` without the digests that depend on its key. Names, outcomes and file paths remain."""
    steps = [
        replace(
            step,
            arguments=None,
            format_1_arguments=None,
            refined_arguments={},
            result=None,
            unwrapped_result=None,
            status_fields={},
            facts=None,
            new_ids=[],
            content=None,
            error=None,
        )
        for step in card.tools
    ]
    turns = [
        replace(
            turn,
            sha256=None,
            wording=None,
            prompt=None,
            tools=None,
            input=None,
            new_ids=[],
            answer=None,
            answer_cut_at=None,
            facts=None,
        )
        for turn in card.turns
    ]
    return replace(
        card,
        tools=steps,
        turns=turns,
        files=[replace(file, sha256=None) for file in card.files],
        probes=[],
        logs=[
            replace(log, digest=None, error=None if (log.error or "").startswith(HASHED_NAME_PREFIX) else log.error)
            for log in card.logs
        ],
    )


def _build_key_gap(baseline: RunCard, candidate: RunCard) -> Gap:
    baseline_key, candidate_key = (
        f"key {card.key_id[:_KEY_ID_LENGTH]}" if card.key_id else "no key" for card in (baseline, candidate)
    )
    if baseline.key_id:
        remedy = f"set {KEY_VARIABLE} to the baseline's key, which `otel-agent-diff key` prints where it was made,"
    else:
        remedy = (
            f"if the baseline is a trace, set {KEY_VARIABLE} to the candidate's key; if it is a card, "
            "put `keyed = false` in otel-agent-diff.toml"
        )
    return KeyMismatchGap(
        "arguments",
        f"the baseline has {baseline_key} and the candidate has {candidate_key}, so no value was compared",
        f"{remedy} and make the candidate's card again; or accept the run as a new baseline",
    )
