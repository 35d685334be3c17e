"""Group the baselines that are interchangeable in one part of the comparison with a candidate.

If that part fails against one baseline of a class, or has a gap, it does against all of them.
"""

from collections.abc import Callable, Hashable, Iterator
from functools import cache, cached_property
from itertools import product
from typing import NamedTuple, get_args

from otel_agent_diff.card.model import CARD_FORMAT_VERSION, RunCard
from otel_agent_diff.card.scores import get_score_result
from otel_agent_diff.compare.case_baselines import CaseBaselines, Mask, build_masks, get_first_index
from otel_agent_diff.compare.channels import get_log_key
from otel_agent_diff.compare.equivalence.outlines import Outline, RunOutliner, Scope
from otel_agent_diff.compare.indexed_run import IndexedRun
from otel_agent_diff.compare.model import Difference, Gap
from otel_agent_diff.compare.prose import find_text_swaps, get_run_key, read_argument_facts
from otel_agent_diff.compare.prose_facts import TextFacts
from otel_agent_diff.compare.rules import PolicyRules
from otel_agent_diff.observations import StepKind
from otel_agent_diff.policy.patterns import matches_field
from otel_agent_diff.values.tokens import collect_tokens, get_token_digest

_MAX_TEXT_PAIRS = 400
_STEP_KINDS = frozenset(get_args(StepKind))
_STEP_GAP_KINDS = frozenset({"arguments", "content", "results"})
_RUN_GAP_KINDS = frozenset({"answer", "calls", "spans"})
# By kind of difference, all that its comparison reads of a baseline.
_CHANNEL_KEYS: dict[str, Callable[[RunCard], Hashable]] = {
    "run": lambda card: card.outcome,
    "score": lambda card: tuple((score.name, score.passed, get_score_result(score)) for score in card.scores),
    "file": lambda card: repr(card.files),
    "log": lambda card: frozenset(map(get_log_key, card.logs)),
}


class _OutlineIndex(NamedTuple):
    outlines: dict[int, Outline]
    by_shape: dict[Hashable, Mask]
    by_digest: dict[str, Mask]
    by_numbered_digest: dict[tuple[str, int], Mask]


class CompatibleBaselines:
    """Those of `cards` that were recorded like `candidate`, so that comparing them needs no reconciliation.

    `runs` has them by their index in `cards`. Each index of them is built at its first use.
    """

    def __init__(self, cards: CaseBaselines, candidate: RunCard, rules: PolicyRules) -> None:
        key = _get_compatibility_key(candidate)
        self.rules = rules
        self.runs = {
            index: rules.index_run(card)
            for index, card in enumerate(cards)
            if _get_compatibility_key(card) == key and card.schema_version == CARD_FORMAT_VERSION
        }
        self.mask = sum(1 << index for index in self.runs)
        self.get_outline_index = cache(self._build_outline_index)
        self.get_mentioning = cache(self._find_mentioning)

    @cached_property
    def outliner(self) -> RunOutliner:
        return RunOutliner(self.runs.values(), self.rules)

    @cached_property
    def by_digest(self) -> dict[str, Mask]:
        """Return, by digest, the baselines that have it in a token."""
        return build_masks((index, run.digests) for index, run in self.runs.items())

    @cached_property
    def possible_ids(self) -> set[str]:
        """Return the digests that `find_mentioned_ids` may find in any baseline."""
        return {
            digest for run in self.runs.values() for digest in (*run.digests, *run.generated_ids, *run.card.seen_ids)
        }

    def _find_mentioning(self, digest: str, tool: str) -> Mask:
        return sum(1 << index for index, run in self.runs.items() if run.find_mentioned_ids({digest: tool}))

    def _build_outline_index(self, scope: Scope) -> _OutlineIndex:
        outlines = {index: self.outliner.build_outline(run, scope) for index, run in self.runs.items()}
        return _OutlineIndex(
            outlines,
            build_masks((index, [outline.shape]) for index, outline in outlines.items()),
            build_masks((index, outline.digests) for index, outline in outlines.items()),
            build_masks((index, outline.digests.items()) for index, outline in outlines.items()),
        )


class BaselineClasses:
    """The classes of `baselines` for `candidate`. Indexes and masks refer to their superset."""

    def __init__(self, baselines: CaseBaselines, candidate: RunCard, rules: PolicyRules) -> None:
        self._baselines, cards, are_repeats = baselines, baselines.superset, bool(rules.case_baselines)
        self.compatible = cards.get_cached(
            (
                CompatibleBaselines,
                _get_compatibility_key(candidate),
                rules.policy.gate,
                rules.hasher.key_id,
                are_repeats,
            ),
            lambda: CompatibleBaselines(
                cards, candidate, PolicyRules(rules.policy, rules.hasher, cards if are_repeats else ())
            ),
            rules.policy,
        )
        self.candidate = rules.index_run(candidate)
        self._step_classes: dict[int, Mask] = {}

    def iter_representatives(self) -> Iterator[RunCard]:
        """Yield the first baseline of each class whose gating steps compare alike."""
        remaining = self._baselines.mask
        while remaining:
            index = get_first_index(remaining)
            yield self._baselines.superset[index]
            remaining &= ~(self._find_step_class(index) if index in self.compatible.runs else 1 << index)

    def find_failing(self, index: int, differences: list[Difference]) -> Mask:
        """Return the baselines that share a gating one of the `differences` of the compatible baseline at `index`."""
        mask = 0
        gating = [difference for difference in differences if difference.gates]
        for kind in _CHANNEL_KEYS.keys() & {difference.kind for difference in gating}:
            mask |= self._find_channel_class(index, kind)
        if any(map(_is_call_difference, gating)):
            mask |= self._find_step_class(index)
        if any(difference.kind == "answer" for difference in gating):
            mask |= self._find_outline_class(index, Scope(self._needs_all_steps, has_answer=True))
        return mask

    def find_incomplete(self, index: int, gaps: list[Gap]) -> Mask:
        """Return the baselines that share a disallowed one of the `gaps` of the compatible baseline at `index`."""
        mask = 0
        kinds = {gap.missing for gap in gaps if not gap.allowed}
        has_other_sources = self.candidate.card.probes or "results" in self.compatible.rules.policy.fail_on
        if kinds & _STEP_GAP_KINDS and not has_other_sources:
            mask |= self._find_step_class(index)
        if kinds & _RUN_GAP_KINDS:
            mask |= self._find_outline_class(index, Scope(has_all_steps=True, has_answer=True))
        if "scores" in kinds:
            mask |= self._find_channel_class(index, "score")
        return mask

    def _find_channel_class(self, index: int, kind: str) -> Mask:
        get_key = _CHANNEL_KEYS[kind]
        return self._baselines.get_masks(get_key)[get_key(self._baselines.superset[index])] & self.compatible.mask

    def _find_step_class(self, index: int) -> Mask:
        if index not in self._step_classes:
            self._step_classes[index] = self._find_outline_class(index, Scope(self._needs_all_steps, has_answer=False))
        return self._step_classes[index]

    def _find_outline_class(self, index: int, scope: Scope) -> Mask:
        """Return the baselines with the outline of the one at `index`, and the candidate's digests where it has."""
        if self._may_have_swaps(index):
            return 1 << index
        outlines, by_shape, by_digest, by_numbered_digest = self.compatible.get_outline_index(scope)
        numbers, mask = outlines[index].digests, by_shape[outlines[index].shape]
        for digest in self._candidate_digests & by_digest.keys():
            mask &= by_numbered_digest[digest, numbers[digest]] if digest in numbers else ~by_digest[digest]
        for group in (*self._mention_masks, *self._duplicate_masks):
            mask &= group if group >> index & 1 else ~group
        return mask

    def _may_have_swaps(self, index: int) -> bool:
        """Return whether the candidate may swap the numbers in a text of a baseline. That depends on its words."""
        if not (candidate_texts := self._prose):
            return False
        texts = _list_prose(self.compatible.runs[index], self.compatible.rules)
        return len(texts) * len(candidate_texts) > _MAX_TEXT_PAIRS or any(
            find_text_swaps(*pair) for pair in product(texts, candidate_texts)
        )

    @cached_property
    def _prose(self) -> list[TextFacts]:
        return _list_prose(self.candidate, self.compatible.rules)

    @cached_property
    def _candidate_digests(self) -> set[str]:
        run = self.candidate
        outline = self.compatible.outliner.build_outline(run, Scope(has_all_steps=True, has_answer=True))
        return run.digests.union(outline.digests, run.generated_ids, run.card.seen_ids)

    @cached_property
    def _mention_masks(self) -> set[Mask]:
        """Return, for each digest whose meaning in the candidate depends on it, the baselines that mention it."""
        run, compatible = self.candidate, self.compatible
        digests = run.transient_digests | {get_token_digest(token) for text in self._prose for token in text.accounts}
        return {compatible.by_digest.get(digest, 0) for digest in digests} | {
            compatible.get_mentioning(digest, tool)
            for digest, tool in (run.generated_ids | run.find_unverified_ids()).items()
            if digest in compatible.possible_ids
        }

    @cached_property
    def _duplicate_masks(self) -> list[Mask]:
        """Return the cards of each run that has several. `prose_fields` compares them with fewer other baselines."""
        masks = self._baselines.get_masks(get_run_key).values() if self._prose else ()
        return [mask for mask in masks if mask.bit_count() > 1]

    @cached_property
    def _needs_all_steps(self) -> bool:
        """Return whether a baseline's steps that do not gate may affect how its others compare with the candidate."""
        run, compatible = self.candidate, self.compatible
        # The form in which an argument is compared may depend on whether any step of the baseline has its text.
        quoting_fields = [(step.arguments or {}).get(path, "") for step in run.steps for path in step.quoted_ids]
        return (
            any(step.format_1_arguments for step in run.steps)
            or any(
                all(get_token_digest(token) in compatible.by_digest for token in collect_tokens([field]))
                for field in quoting_fields
            )
            or compatible.outliner.build_outline(run, Scope(has_all_steps=False, has_answer=True)).has_all_steps
        )


def get_baseline_classes(baselines: CaseBaselines, candidate: RunCard, rules: PolicyRules) -> BaselineClasses:
    """Return the classes of `baselines`, which are `rules.case_baselines` unless that is empty."""
    return rules.get_candidate_value(BaselineClasses, candidate, lambda: BaselineClasses(baselines, candidate, rules))


def _list_prose(run: IndexedRun, rules: PolicyRules) -> list[TextFacts]:
    return [
        facts
        for step in run.steps
        for path in step.arguments or ()
        if matches_field(path, rules.get_tool_rules(step).prose_fields, rules.hasher)
        and (facts := read_argument_facts(run, step, path, rules))
    ]


def _is_call_difference(difference: Difference) -> bool:
    # A changed result gates only by `fail_on`, and then also in a step that an outline leaves out.
    return difference.kind in _STEP_KINDS and not difference.is_result_only


def _get_compatibility_key(card: RunCard) -> Hashable:
    return card.key_id, card.schema_version, bool(card.run_id), bool(card.orphans), card.files_recorded
