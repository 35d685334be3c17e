"""Judge single runs against curated baselines, as a suite does."""

from operator import attrgetter

from otel_agent_diff.card.model import RunCard
from otel_agent_diff.compare.case_baselines import CaseBaselines
from otel_agent_diff.compare.model import Verdict
from otel_agent_diff.policy.model import Policy
from otel_agent_diff.suite.cases import get_case_id, group_by_case, select_baselines
from otel_agent_diff.suite.search.baseline_search import BaselineSearch
from otel_agent_diff.values.hashing import Hasher

_get_run_key = attrgetter("run_id", "span_id")


class CuratedBaselines:
    """The accepted runs of each case."""

    def __init__(self, cards: list[RunCard], policy: Policy) -> None:
        self._policy = policy
        cards = sorted(cards, key=lambda card: (card.started, card.run_id))
        self._cards_by_case = {case_id: CaseBaselines(group) for case_id, group in group_by_case(cards).items()}
        self.key_ids = {card.key_id for card in cards}

    def judge_card(self, card: RunCard, hasher: Hasher) -> Verdict | None:
        """Return the verdict of `card` against the other curated runs of its case, or None if there are none."""
        case_id = get_case_id(card)
        baselines = self._cards_by_case.get(case_id, CaseBaselines())
        # A run passes against itself, which would favor the side that the curated runs were taken from.
        baselines = baselines.select_subset(~baselines.get_masks(_get_run_key).get(_get_run_key(card), 0))
        if not baselines:
            return None
        selected = select_baselines(baselines, card)
        return BaselineSearch(selected, card, self._policy, hasher, are_repeats=case_id is not None).find_verdict()
