"""Infer a policy from known-good runs by leave-one-out cross-validation. `suite/learning` has the stages."""

from collections import defaultdict
from collections.abc import Iterator
from math import ceil

import msgspec

from otel_agent_diff.card.model import RunCard
from otel_agent_diff.card.scores import has_failing_score
from otel_agent_diff.compare.model import Diff
from otel_agent_diff.compare.rules import list_read_only_tools
from otel_agent_diff.progress import ProgressTracker, skip_progress
from otel_agent_diff.suite.cases import format_case_name, group_by_case
from otel_agent_diff.suite.grouping import describe_problem
from otel_agent_diff.suite.learning.evidence import RunProfile
from otel_agent_diff.suite.learning.selection import PolicySelector
from otel_agent_diff.suite.learning.settings import ANSWER_FACTS, Setting
from otel_agent_diff.suite.learning.validation import RunGroup
from otel_agent_diff.values.hashing import Hasher

_MAX_GROUP_SIZE = 12  # The runs of a larger case are split into groups, so that time stays linear.


class InferredPolicy(msgspec.Struct, kw_only=True):
    """The selected settings, with their evidence and the false alarms that remain."""

    settings: dict[Setting, list[str]]  # For each setting, the names of the cases that support it.
    run_count: int  # Good runs that share their case with another.
    case_count: int
    failed_run_count: int  # Runs that were skipped because they failed, have a failing score or are incomplete.
    unpaired_run_count: int
    fold_count: int  # Runs that were left out and judged.
    has_enough_runs: bool
    false_alarms: dict[str, list[str]]  # By cause, the case name of each left-out run that did not pass.
    answer_cost: int  # The false alarms that `answer = "facts"` adds, whether or not it was selected.
    state_alarm_count: int | None  # The false alarms of the `state` gate, if every run has probes.
    read_only_tools: list[str]


def infer_policy(
    cards: list[RunCard], hasher: Hasher, track_progress: ProgressTracker = skip_progress
) -> InferredPolicy:
    """Infer a policy from those of `cards` that did not fail, which must all be correct."""
    good_cards = [card for card in cards if _is_good_run(card)]
    cases = {case_id: runs for case_id, runs in group_by_case(good_cards).items() if case_id and len(runs) > 1}
    groups = [group for case_id, runs in cases.items() for group in _split_case(case_id, runs)]
    selector = PolicySelector(groups, hasher, track_progress)
    false_alarms = defaultdict(list)
    for fold, diff in selector.find_false_alarms():
        false_alarms[_describe_false_alarm(diff)].append(fold.group.case_name)
    supporting_groups = selector.supporting_groups | {ANSWER_FACTS: selector.answer_groups}
    runs = [run for group in groups for run in group.runs]
    return InferredPolicy(
        settings={
            setting: list(dict.fromkeys(group.case_name for group in supporting_groups.get(setting, ())))
            for setting in sorted(selector.settings)
        },
        run_count=len(runs),
        case_count=len(cases),
        failed_run_count=len(cards) - len(good_cards),
        unpaired_run_count=len(good_cards) - len(runs),
        fold_count=len(selector.folds),
        has_enough_runs=selector.has_enough_runs,
        false_alarms=dict(false_alarms),
        answer_cost=selector.answer_cost,
        state_alarm_count=selector.count_state_alarms(),
        read_only_tools=list_read_only_tools([step for card in good_cards for step in card.tools]),
    )


def _is_good_run(card: RunCard) -> bool:
    # A run that lost spans would be evidence that its missing writes are optional.
    return card.outcome in ("ok", "unknown") and not (card.unfinished or card.dropped or has_failing_score(card))


def _split_case(case_id: str, cards: list[RunCard]) -> Iterator[RunGroup]:
    group_count = ceil(len(cards) / _MAX_GROUP_SIZE)
    for start in range(group_count):
        yield RunGroup(format_case_name(case_id, cards[0]), list(map(RunProfile, cards[start::group_count])))


def _describe_false_alarm(diff: Diff) -> str:
    """Describe the cause of `diff` without the object keys that count as content, since the output is committed."""
    steps = (*diff.baseline.tools, *diff.candidate.tools)
    stored_paths = {path for step in steps for path in step.arguments or ()}
    for difference in diff.differences:
        difference.paths = []
        difference.changes = [change for change in difference.changes if change.path in stored_paths]
    return describe_problem(diff)
