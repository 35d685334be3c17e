"""Order baselines by an estimate of their distance from a candidate. The order never affects a verdict."""

import sys
from collections.abc import Hashable, Iterator, Sequence

from rapidfuzz import process
from rapidfuzz.distance import Levenshtein

from otel_agent_diff.card.model import RunCard
from otel_agent_diff.compare.call_keys import build_call_key
from otel_agent_diff.compare.case_baselines import Mask, build_masks
from otel_agent_diff.compare.rules import PolicyRules
from otel_agent_diff.values.tokens import get_first_token

_GATING_WEIGHT = 4
_DISTANCE_HINT = 255
_UNKNOWN_SYMBOL = "\0"


class Ranking:
    """Encodes each of `baselines` as a string with one symbol per feature, so that C code computes the distances."""

    def __init__(self, baselines: Sequence[RunCard], rules: PolicyRules) -> None:
        self._rules = rules
        self._symbols: dict[Hashable, str] = {}
        masks = build_masks((index, [self._encode_baseline(card)]) for index, card in enumerate(baselines))
        self._texts, self._masks = list(masks), list(masks.values())

    def rank_groups(self, candidate: RunCard) -> list[Mask]:
        """Return the groups of baselines with equal features, the nearest to `candidate` first."""
        text = "".join([self._symbols.get(feature, _UNKNOWN_SYMBOL) for feature in self._iter_features(candidate)])
        # With a hint, the time for two long runs is proportional to their distance rather than to their length.
        matches = process.extract(text, self._texts, scorer=Levenshtein.distance, limit=None, score_hint=_DISTANCE_HINT)
        return [self._masks[index] for _, _, index in matches]

    def _encode_baseline(self, card: RunCard) -> str:
        symbols = self._symbols
        return "".join(
            [
                symbols.setdefault(feature, chr(len(symbols) % sys.maxunicode + 1))
                for feature in self._iter_features(card)
            ]
        )

    def _iter_features(self, card: RunCard) -> Iterator[Hashable]:
        run = self._rules.index_run(card)
        for index, step in enumerate(run.steps):
            if run.included_indexes is None or index in run.included_indexes:
                key = build_call_key(step, run, self._rules)
                yield from (step.name, key) * (_GATING_WEIGHT if run.is_gating(index) else 1)
                yield step.result and (step.result.masked or step.result.digest)
        yield from (
            get_first_token(turn.wording) if turn.wording else turn.sha256 for turn in card.turns if turn.length
        )
        yield from [card.outcome, *((file.path, file.sha256) for file in card.files)] * _GATING_WEIGHT
        yield from [probe.cells for probe in card.probes] * _GATING_WEIGHT
