"""Find the cases whose baselines fail against one another, with a bounded number of comparisons."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

from otel_agent_diff.card.model import RunCard
from otel_agent_diff.card.scores import has_failing_score
from otel_agent_diff.compare.case_baselines import CaseBaselines
from otel_agent_diff.compare.comparator import Comparison
from otel_agent_diff.compare.rules import is_effect
from otel_agent_diff.compare.signals import format_name_list
from otel_agent_diff.policy.model import Policy
from otel_agent_diff.suite.cases import CaseMatch, select_baselines
from otel_agent_diff.values.hashing import Hasher

_MAX_OUTLIERS_PER_CASE = 3
_MIN_COMPARISONS = 25
_RUNS_PER_COMPARISON = 20  # A larger suite gets one more comparison for this many candidate runs.


def describe_disagreement(repeated_cases: Sequence[CaseMatch], policy: Policy, hasher: Hasher) -> list[str]:
    """Return a note if some of `repeated_cases`, whose baselines are runs of one task, have baselines that disagree."""
    pairs = [(rank, match, pair) for match in repeated_cases for rank, pair in _list_outliers(match.baselines)]
    pairs.sort(key=lambda item: item[0])
    remaining = _MIN_COMPARISONS + sum(len(match.candidates) for match in repeated_cases) // _RUNS_PER_COMPARISON
    names: set[str] = set()
    for _, match, (typical, outlier) in pairs:
        if match.name not in names and (remaining := remaining - 1) >= 0:
            others = CaseBaselines(card for card in match.baselines if card is not outlier)
            selected = select_baselines(others, outlier)
            reference = typical if any(card is typical for card in selected) else selected[0]
            comparison = Comparison(reference, outlier, policy, hasher, selected)
            if any(difference.gates for difference in comparison.differences):
                names.add(match.name)
    if not names:
        return []
    count = f"{'at least ' if remaining < 0 else ''}{len(names):,} {'case' if len(names) == 1 else 'cases'}"
    return [
        f"the baselines of {count} disagree among themselves ({format_name_list(sorted(names))}), and a run passes "
        "if it matches any of them; to tell a change from noise, compare the rates with `otel-agent-diff stats`"
    ]


def _list_outliers(cards: list[RunCard]) -> Iterator[tuple[tuple[bool, int], tuple[RunCard, RunCard]]]:
    """Pair the most common of `cards` with the rarest that differ from it. A lower rank is more likely to disagree."""
    effects, calls = list(map(_summarize_effects, cards)), list(map(_summarize_calls, cards))
    effect_counts, call_counts = Counter(effects), Counter(calls)
    by_frequency = sorted(
        {(effects[index], calls[index]): index for index in range(len(cards))}.values(),
        key=lambda index: (
            effect_counts[effects[index]],
            call_counts[calls[index]],
            not has_failing_score(cards[index]),
            cards[index].outcome == "ok",
        ),
    )
    typical = by_frequency.pop()
    for position, index in enumerate(by_frequency[:_MAX_OUTLIERS_PER_CASE]):
        yield (effects[index] == effects[typical], position), (cards[typical], cards[index])


def _summarize_effects(card: RunCard) -> Hashable:
    return card.outcome, has_failing_score(card), tuple(sorted(step.name for step in card.tools if is_effect(step)))


def _summarize_calls(card: RunCard) -> Hashable:
    steps = tuple((step.name, step.ok, *(step.arguments or {}).values()) for step in card.tools)
    return (
        steps,
        tuple((file.path, file.sha256) for file in card.files),
        tuple(repr(probe.cells) for probe in card.probes),
    )
