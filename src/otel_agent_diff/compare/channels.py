"""Compare the parts of two runs other than their steps: files, outcome, logs, model text and configuration."""

__lazy_modules__ = ["otel_agent_diff.values.file_digests"]

from collections import defaultdict
from collections.abc import Iterator
from itertools import zip_longest
from operator import attrgetter

from msgspec import UNSET

from otel_agent_diff.card.model import CardLog, CardTurn, File, RunCard
from otel_agent_diff.compare.model import (
    AlignmentRow,
    ConfigurationChange,
    ConfigurationPart,
    Difference,
    DifferenceClass,
    FieldChange,
)
from otel_agent_diff.compare.noise import MatchKind, NoiseMatcher
from otel_agent_diff.values.file_digests import are_file_digests_comparable
from otel_agent_diff.values.tokens import get_first_token

FILE_CHANGE_LABELS = {"add": "added", "mod": "modified", "del": "deleted"}
ERROR_LEVELS = ("ERROR", "FATAL")
get_log_key = attrgetter("logger", "level", "template", "digest", "error")

_OUTCOMES_BY_SEVERITY = ("ok", "interrupted", "failed")
_SUB_AGENT_CONFIGURATION: tuple[ConfigurationPart, ...] = ("model", "prompt", "tools")
_ROOT_AGENT_CONFIGURATION: tuple[ConfigurationPart, ...] = (*_SUB_AGENT_CONFIGURATION, "input")

# The indexes of one agent's turns in the baseline and in the candidate.
ConversationPair = tuple[list[int], list[int]]


def compare_files(baseline: RunCard, candidate: RunCard) -> Iterator[Difference]:
    """Yield the files that the runs changed differently. An unreadable file's content is not compared."""
    baseline_indexes, candidate_indexes = (
        {file.path: index for index, file in enumerate(card.files)} for card in (baseline, candidate)
    )
    for path in sorted(baseline_indexes | candidate_indexes):
        baseline_index, candidate_index = indexes = baseline_indexes.get(path), candidate_indexes.get(path)
        baseline_file = None if baseline_index is None else baseline.files[baseline_index]
        candidate_file = None if candidate_index is None else candidate.files[candidate_index]
        if not (baseline_file and candidate_file and _is_same_file_change(baseline_file, candidate_file)):
            states = (
                _format_file_state(baseline_file, candidate_file),
                _format_file_state(candidate_file, baseline_file),
            )
            change = FieldChange("file", "", "changed", *states)
            yield Difference("file", path, *indexes, [_classify_indexes(*indexes)], gates=True, changes=[change])


def compare_outcomes(baseline: RunCard, candidate: RunCard) -> Iterator[Difference]:
    """Yield a difference if the runs ended differently. It gates if the candidate's outcome is worse."""
    expected = "ok" if baseline.outcome == "unknown" else baseline.outcome
    if candidate.outcome not in (expected, "unknown"):
        old, new = (f"{card.outcome} ({card.error})" if card.error else card.outcome for card in (baseline, candidate))
        is_worse = _OUTCOMES_BY_SEVERITY.index(candidate.outcome) > _OUTCOMES_BY_SEVERITY.index(expected)
        change = FieldChange("outcome", "", "changed", old, new)
        yield Difference("run", "run", None, None, ["outcome"], gates=is_worse, changes=[change])


def compare_logs(baseline: RunCard, candidate: RunCard) -> Iterator[Difference]:
    """Yield the log records that only one run has. A new ERROR or FATAL record gates."""
    baseline_indexes, candidate_indexes = (
        {get_log_key(log): index for index, log in enumerate(card.logs)} for card in (baseline, candidate)
    )
    for key, index in baseline_indexes.items():
        if key not in candidate_indexes:
            log = baseline.logs[index]
            change = FieldChange("text", "", "removed", a=log.template or log.text or UNSET)
            yield Difference("log", _format_log_name(log), index, None, ["removed"], changes=[change])
    for key, index in candidate_indexes.items():
        if key not in baseline_indexes:
            log = candidate.logs[index]
            change = FieldChange("text", "", "added", b=log.template or log.text or UNSET)
            yield Difference(
                "log",
                _format_log_name(log),
                None,
                index,
                ["added"],
                gates=log.level in ERROR_LEVELS,
                changes=[change],
            )


def pair_conversations(baseline: RunCard, candidate: RunCard, rows: list[AlignmentRow]) -> list[ConversationPair]:
    """Return the turn indexes of each agent that both runs have."""
    baseline_turns: dict[int | None, list[int]] = defaultdict(list)
    candidate_turns: dict[int | None, list[int]] = defaultdict(list)
    for card, turns_by_parent in ((baseline, baseline_turns), (candidate, candidate_turns)):
        for index, turn in enumerate(card.turns):
            turns_by_parent[turn.parent].append(index)
    parent_pairs = [(None, None), *(row.pair for row in rows if row.a in baseline_turns and row.is_paired)]
    return [
        (baseline_turns[baseline_parent], candidate_turns[candidate_parent])
        for baseline_parent, candidate_parent in parent_pairs
        if baseline_parent in baseline_turns and candidate_parent in candidate_turns
    ]


def pair_turns(
    baseline: RunCard, candidate: RunCard, conversations: list[ConversationPair]
) -> Iterator[tuple[int | None, int | None]]:
    """Yield the indexes of the turns whose text is compared. None stands for a turn that a run lacks."""
    for conversation in conversations:
        baseline_turns, candidate_turns = (
            {index: card.turns[index] for index in indexes}
            for card, indexes in zip((baseline, candidate), conversation, strict=True)
        )
        if all(any(turn.sha256 for turn in turns.values()) for turns in (baseline_turns, candidate_turns)):
            yield from _align_turns(baseline_turns, candidate_turns)


def compare_turns(
    baseline: RunCard, candidate: RunCard, conversations: list[ConversationPair], noise: NoiseMatcher
) -> Iterator[Difference]:
    """Yield the turns whose text differs. Turns that only request calls are covered by the step comparison."""
    for baseline_index, candidate_index in pair_turns(baseline, candidate, conversations):
        baseline_turn = None if baseline_index is None else baseline.turns[baseline_index]
        candidate_turn = None if candidate_index is None else candidate.turns[candidate_index]
        is_same = baseline_turn and candidate_turn and has_same_text(baseline_turn, candidate_turn, noise)
        if not is_same and (turn := candidate_turn or baseline_turn):
            change = build_text_change(baseline_turn, candidate_turn)
            classes = [_classify_indexes(baseline_index, candidate_index)]
            yield Difference(
                "turn", turn.role, baseline_index, candidate_index, classes, agent=turn.agent, changes=[change]
            )


def compare_configuration(
    baseline: RunCard, candidate: RunCard, conversations: list[ConversationPair]
) -> list[ConfigurationChange]:
    """Return each agent's configuration changes. A sub-agent's input is excluded, since another agent writes it."""
    changes = {}
    for baseline_indexes, candidate_indexes in conversations:
        # Turns that only the longer run reached are not a configuration change.
        baseline_turns = [baseline.turns[index] for index in baseline_indexes[: len(candidate_indexes)]]
        candidate_turns = [candidate.turns[index] for index in candidate_indexes[: len(baseline_indexes)]]
        first_turn = candidate_turns[0]
        has_same_capture = (
            baseline.instrumentation == candidate.instrumentation and baseline_turns[0].input and first_turn.input
        )
        for part in _ROOT_AGENT_CONFIGURATION if first_turn.parent is None else _SUB_AGENT_CONFIGURATION:
            distinct_values = [
                dict.fromkeys(filter(None, map(attrgetter(part), turns))) for turns in (baseline_turns, candidate_turns)
            ]
            # A value that only one run has is a change, unless the other run may not have captured it.
            includes_unpaired = part != "input" and (has_same_capture or all(distinct_values))
            value_pairs = zip_longest(*distinct_values) if includes_unpaired else zip(*distinct_values, strict=False)
            if values := next((pair for pair in value_pairs if pair[0] != pair[1]), None):
                changes[part, first_turn.agent] = _build_change(part, first_turn.agent, baseline, candidate, values)
    return list(changes.values())


def _build_change(
    part: ConfigurationPart, agent: str, baseline: RunCard, candidate: RunCard, values: tuple[str | None, ...]
) -> ConfigurationChange:
    if part == "model":
        return ConfigurationChange(part, agent, values[0], values[1])
    if baseline.content != "all" or candidate.content != "all":
        return ConfigurationChange(part, agent)
    from otel_agent_diff.compare.text_edits import list_text_edits  # Most diffs have no such change.

    return ConfigurationChange(part, agent, edits=list_text_edits(part, baseline, candidate, values))


def _align_turns(
    baseline: dict[int, CardTurn], candidate: dict[int, CardTurn]
) -> Iterator[tuple[int | None, int | None]]:
    """Yield the index pairs of the turns that have text: by position if their counts are equal, else by edit script."""
    baseline_indexes, candidate_indexes = (
        [index for index, turn in turns.items() if turn.length] for turns in (baseline, candidate)
    )
    if len(baseline_indexes) == len(candidate_indexes) or not baseline_indexes or not candidate_indexes:
        yield from zip_longest(baseline_indexes, candidate_indexes)
        return
    from rapidfuzz.distance import Levenshtein  # Slow to import, and rarely needed.

    baseline_keys, candidate_keys = (
        [get_first_token(turn.wording) if turn.wording else turn.sha256 or "" for turn in turns.values() if turn.length]
        for turns in (baseline, candidate)
    )
    for block in Levenshtein.opcodes(baseline_keys, candidate_keys, score_hint=1):
        yield from zip_longest(
            baseline_indexes[block.src_start : block.src_end], candidate_indexes[block.dest_start : block.dest_end]
        )


def build_text_change(baseline: CardTurn | None, candidate: CardTurn | None) -> FieldChange:
    old, new = (UNSET if turn is None or turn.text is None else turn.text for turn in (baseline, candidate))
    return FieldChange(
        "text", "", "changed" if baseline and candidate else "added" if candidate else "removed", old, new
    )


def has_same_text(baseline: CardTurn, candidate: CardTurn, noise: NoiseMatcher) -> bool:
    return baseline.sha256 == candidate.sha256 or bool(
        baseline.wording
        and candidate.wording
        and noise.compare_fields(baseline.wording, candidate.wording, path="") is not MatchKind.DIFFERENT
    )


def _is_same_file_change(baseline: File, candidate: File) -> bool:
    if baseline.change != candidate.change:
        return False
    if are_file_digests_comparable(baseline.sha256, candidate.sha256):
        return baseline.sha256 == candidate.sha256
    # Digests with different keys leave only the sizes to compare.
    return None in (baseline.sha256, candidate.sha256, baseline.size, candidate.size) or baseline.size == candidate.size


def _classify_indexes(baseline_index: int | None, candidate_index: int | None) -> DifferenceClass:
    return "added" if baseline_index is None else "removed" if candidate_index is None else "result"


def _format_file_state(file: File | None, other_file: File | None) -> str:
    if file is None:
        return "untouched"
    if other_file and other_file.change == file.change:
        return f"{FILE_CHANGE_LABELS[file.change]}, {file.size} B, {(file.sha256 or '')[:8]}"
    return FILE_CHANGE_LABELS[file.change]


def _format_log_name(log: CardLog) -> str:
    return " ".join(filter(None, (log.level, log.logger, log.error)))
