"""Summarize what a new baseline changes, for `accept` and the pytest plugin's update options."""

from collections.abc import Sequence

from msgspec.structs import replace

from otel_agent_diff.card.model import RunCard
from otel_agent_diff.compare.model import Diff, Difference
from otel_agent_diff.policy.model import Policy
from otel_agent_diff.report import labels
from otel_agent_diff.report.summary import is_step_difference
from otel_agent_diff.report.terminal.buffer import TextBuffer
from otel_agent_diff.report.terminal.sections import DETAIL_LEVELS
from otel_agent_diff.report.terminal.values import write_field_changes
from otel_agent_diff.report.text import format_name_list, pluralize
from otel_agent_diff.report.tolerated import list_variations
from otel_agent_diff.suite.cases import compare_with_nearest_baseline
from otel_agent_diff.values.hashing import Hasher

_MAX_ITEM_COUNT = 5
_DETAIL = replace(DETAIL_LEVELS[0], fields=3, diff_lines=0)


def render_accepted_changes(baselines: Sequence[RunCard], run: RunCard, policy: Policy, hasher: Hasher) -> str:
    """Render how `run` differs from the nearest of the previous `baselines`, or its steps if there are none.

    Each line is indented. The text holds the values that the cards hold.
    """
    buffer = TextBuffer()
    if baselines:
        _write_changes(buffer, compare_with_nearest_baseline(baselines, run, policy, hasher))
    else:
        prefix = f"  + {pluralize(len(run.tools), 'step')}"
        names = format_name_list(list(map(labels.format_step_name, run.tools)), buffer.width - len(prefix) - 2)
        buffer.add_line(f"{prefix}: {names}" if run.tools else prefix)
    return buffer.render_plain()


def _write_changes(buffer: TextBuffer, diff: Diff) -> None:
    # The lead and the main problem are listed however many differences precede them. The lead may not gate itself.
    lead = diff.lead.source if diff.lead and diff.lead.gates else None
    differences = [difference for difference in diff.differences if difference.gates or difference is lead]
    selected_ids = set(map(id, sorted(differences, key=lambda item: item not in (lead, diff.main))[:_MAX_ITEM_COUNT]))
    for difference in differences:
        if id(difference) in selected_ids:
            _write_difference(buffer, diff, difference)
    messages = [
        *map(labels.describe_configuration_change, diff.configuration),
        *list_variations(diff, only_rejected=True),
        *(f"{signal.name}: {signal.message}" for signal in diff.signals if signal.gates),
        *(f"not compared: {gap.message}" for gap in diff.gaps if not gap.allowed),
    ]
    for message in messages[:_MAX_ITEM_COUNT]:
        buffer.add_line(f"  ~ {message}")
    if omitted_count := len(differences) - len(selected_ids) + len(messages[_MAX_ITEM_COUNT:]):
        buffer.add_line(f"  … {pluralize(omitted_count, 'more difference')}")
    if not buffer.height:
        summary = "passes the previous baseline" if diff.verdict == "pass" else labels.format_reasons(diff)
        buffer.add_line(f"  {summary}")


def _write_difference(buffer: TextBuffer, diff: Diff, difference: Difference) -> None:
    sign = "+" if "added" in difference.classes else "-" if "removed" in difference.classes else "~"
    subject = labels.format_subject(diff, difference)
    if sign != "~" and is_step_difference(difference):
        buffer.add_line(f"  {sign} {subject}  {labels.format_arguments(labels.get_display_step(diff, difference))}")
    else:
        buffer.add_line(f"  {sign} {subject}: {labels.describe_difference(difference)}")
        write_field_changes(buffer, difference.changes, _DETAIL)
