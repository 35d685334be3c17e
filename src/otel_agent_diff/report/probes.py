"""Describe state probes and their differences."""

from collections import Counter

from otel_agent_diff.card.model import Probe
from otel_agent_diff.compare.model import Difference
from otel_agent_diff.report.text import pluralize


def describe_probe(probe: Probe) -> str:
    return f"{probe.name}: {probe.error or pluralize(probe.row_count or 0, 'row')}"


def describe_probe_difference(difference: Difference) -> str:
    """Count the rows that differ, as in "1 row changed, 2 rows added"."""
    counts = Counter(change.how for change in difference.changes if change.part == "row")
    phrases = [f"{pluralize(counts[how], 'row')} {how}" for how in ("changed", "added", "removed") if counts[how]]
    is_reordered = any(change.part == "order" for change in difference.changes)
    return ", ".join(phrases + (["same rows in another order"] if is_reordered else []))
