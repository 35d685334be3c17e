"""Match candidate runs with baseline runs.

Runs of the same task form a case. Cases are matched by case id, and the remaining ones by file name.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import groupby
from operator import attrgetter

import msgspec

from otel_agent_diff.card.model import RunCard
from otel_agent_diff.compare.case_baselines import CaseBaselines
from otel_agent_diff.compare.model import Diff
from otel_agent_diff.compare.signals import format_name_list
from otel_agent_diff.policy.model import Policy
from otel_agent_diff.suite.search.baseline_search import BaselineSearch
from otel_agent_diff.values.hashing import Hasher
from otel_agent_diff.values.tokens import make_hashed_name

FILE_KEY_PREFIX = "\0"  # Distinguishes a case key that is a file stem from a case id.

_SHORT_KEY_LENGTH = 9


class RunSet(msgspec.Struct):
    """The runs of one side of a comparison."""

    cards: list[RunCard]
    file_stems: Mapping[str, str] = {}  # By run id, the stem of the file that contains the run.


class CaseMatch(msgspec.Struct):
    """The baseline and candidate runs of one case. One of the lists may be empty."""

    name: str
    baselines: list[RunCard]
    candidates: list[RunCard]


def get_case_id(card: RunCard) -> str | None:
    """Return the case name of `card`, or else the digest of its first user message, or else None."""
    if card.case:
        return card.case
    return next((make_hashed_name(turn.input) for turn in card.turns if turn.input and turn.parent is None), None)


def get_case_key(card: RunCard, file_stem: str) -> str:
    """Return the case id of `card`, or a key derived from `file_stem` if it has none."""
    return get_case_id(card) or FILE_KEY_PREFIX + file_stem


def format_case_name(case_key: str, card: RunCard, runs: RunSet | None = None) -> str:
    """Return the display name of the case of `card`. A short digest follows its file stem in `runs`, if any."""
    if card.case or case_key.startswith(FILE_KEY_PREFIX):
        return case_key.removeprefix(FILE_KEY_PREFIX)
    file_stem = runs and runs.file_stems.get(card.run_id)
    return f"{file_stem} {case_key[:_SHORT_KEY_LENGTH]}" if file_stem else case_key[:_SHORT_KEY_LENGTH]


def group_by_case(cards: Iterable[RunCard]) -> dict[str | None, list[RunCard]]:
    """Group `cards` by `get_case_id`."""
    cards_by_id = defaultdict(list)
    for card in cards:
        cards_by_id[get_case_id(card)].append(card)
    return dict(cards_by_id)


def group_by_case_key(runs: RunSet) -> dict[str, list[RunCard]]:
    """Group the cards of `runs` by `get_case_key`."""
    cards_by_key = defaultdict(list)
    for card in runs.cards:
        cards_by_key[get_case_key(card, runs.file_stems.get(card.run_id, card.run_id))].append(card)
    return cards_by_key


def is_orphan_tool_call(card: RunCard) -> bool:
    """Return whether `card` is a single tool call, as from a thread that did not receive the trace context."""
    return not card.case and not card.turns and sum(step.parent is None for step in card.tools) == 1


def match_cases(baseline: RunSet, candidate: RunSet) -> list[CaseMatch]:
    """Pair the cases of `baseline` with those of `candidate`, and return all cases sorted by name."""
    baseline_cases, candidate_cases = group_by_case_key(baseline), group_by_case_key(candidate)
    key_pairs = {key: key for key in baseline_cases if key in candidate_cases}  # Baseline key to candidate key.
    baseline_keys = _index_unpaired_keys_by_file(baseline_cases, key_pairs, baseline)
    candidate_keys = _index_unpaired_keys_by_file(candidate_cases, key_pairs, candidate)
    for file_stem, baseline_key in baseline_keys.items():
        candidate_key = candidate_keys.get(file_stem)
        if candidate_key and not _are_both_named(baseline_cases[baseline_key], candidate_cases[candidate_key]):
            key_pairs[baseline_key] = candidate_key
    is_single_case = not key_pairs and _has_one_case_id(baseline) and _has_one_case_id(candidate)
    if is_single_case and not _are_both_named(baseline.cards, candidate.cards):
        return [
            CaseMatch(baseline.cards[0].case or candidate.cards[0].case or "all runs", baseline.cards, candidate.cards)
        ]
    paired_candidate_keys = set(key_pairs.values())
    matches = [
        CaseMatch(format_case_name(key, cards[0], baseline), cards, candidate_cases.get(key_pairs.get(key, ""), []))
        for key, cards in baseline_cases.items()
    ] + [
        CaseMatch(format_case_name(key, cards[0], candidate), [], cards)
        for key, cards in candidate_cases.items()
        if key not in paired_candidate_keys
    ]
    return sorted(_merge_orphan_tool_calls(matches), key=attrgetter("name"))


def select_baselines(baselines: Iterable[RunCard], candidate: RunCard) -> CaseBaselines:
    """Return those of `baselines` that had exactly the user messages of `candidate`, or all of them if none did."""
    cards = CaseBaselines.from_cards(baselines)
    messages = _list_user_messages(candidate)
    if (
        len(cards) < 2
        or not messages
        or not (mask := cards.get_masks(_list_user_messages).get(messages, 0) & cards.mask)
    ):
        return cards
    return cards if mask == cards.mask else cards.get_cached(messages, lambda: cards.select_subset(mask))


def select_case_baselines(cards: list[RunCard], baseline: RunCard, candidate: RunCard) -> CaseBaselines:
    """Return `baseline` with those of the other `cards` that are of its case and count for `candidate`."""
    if len(cards) < 2 or (case_id := get_case_id(baseline)) is None:
        return CaseBaselines()
    # `baseline` may be a copy of its card, with an estimated cost.
    repeats = [
        baseline if (card.run_id, card.span_id) == (baseline.run_id, baseline.span_id) else card
        for card in cards
        if get_case_id(card) == case_id
    ]
    selected = select_baselines(repeats, candidate)
    return selected if any(card is baseline for card in selected) else CaseBaselines()


def compare_with_nearest_baseline(
    baselines: Iterable[RunCard], candidate: RunCard, policy: Policy, hasher: Hasher, *, are_repeats: bool = True
) -> Diff:
    """Return the diff with the best verdict and the fewest differences, among the `baselines` that count.

    `are_repeats` is as in `BaselineSearch`. Calls that get the same `CaseBaselines` index them once.
    """
    selected = select_baselines(baselines, candidate)
    return BaselineSearch(selected, candidate, policy, hasher, are_repeats=are_repeats).find_nearest()


def _list_user_messages(card: RunCard) -> tuple[str, ...]:
    """Return the digests of the messages to the root agent. A retried model call repeats its message."""
    digests = (turn.input for turn in card.turns if turn.input and turn.parent is None)
    return tuple(digest for digest, _ in groupby(digests))


def _index_unpaired_keys_by_file(
    cases: dict[str, list[RunCard]], key_pairs: dict[str, str], runs: RunSet
) -> dict[str, str]:
    """Map each file stem to its case key, for files with exactly one of the `cases` that are not in `key_pairs`."""
    keys_by_stem = defaultdict(set)
    for key, cards in cases.items():
        for card in cards:
            if key not in key_pairs and card.run_id in runs.file_stems:
                keys_by_stem[runs.file_stems[card.run_id]].add(key)
    return {file_stem: keys.pop() for file_stem, keys in keys_by_stem.items() if len(keys) == 1}


def _are_both_named(baselines: list[RunCard], candidates: list[RunCard]) -> bool:
    """Return whether both cases have explicit names, in which case they match only by name."""
    return bool(baselines[0].case and candidates[0].case)


def _has_one_case_id(runs: RunSet) -> bool:
    return len(set(map(get_case_id, runs.cards))) == 1


def _merge_orphan_tool_calls(matches: list[CaseMatch]) -> list[CaseMatch]:
    """Merge the one-sided `matches` that contain only orphan tool calls into one case.

    Their card files are named by run id, so they match neither by case id nor by file name.
    """
    other_matches, orphans = [], CaseMatch("", [], [])
    for match in matches:
        is_one_sided = not (match.baselines and match.candidates)
        if is_one_sided and all(map(is_orphan_tool_call, match.baselines or match.candidates)):
            orphans.baselines += match.baselines
            orphans.candidates += match.candidates
        else:
            other_matches.append(match)
    for cards in (orphans.baselines, orphans.candidates):
        cards.sort(key=attrgetter("started"))
    orphans.name = format_name_list([card.tools[0].name for card in orphans.baselines + orphans.candidates])
    return [*other_matches, orphans] if orphans.baselines or orphans.candidates else other_matches
