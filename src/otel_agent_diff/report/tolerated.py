"""Describe the differences that a policy accepted, and the baseline ranges that a failing run is outside of."""

from collections.abc import Iterable

from otel_agent_diff.compare.model import Diff, IgnoreReason, Variation
from otel_agent_diff.policy.patterns import generalize_indexes
from otel_agent_diff.report.labels import format_step_position

REWORDED_LABEL = "Reworded fields"

_STATUS_ORDER = ("rejected", "unverified", "accepted")


def list_variations(diff: Diff, *, only_rejected: bool = False) -> list[str]:
    """Describe each check of `diff` against the baselines of its case, starting with those that failed."""
    variations = sorted(diff.variations, key=lambda variation: _STATUS_ORDER.index(variation.status))
    return [_describe_variation(item) for item in variations if item.status == "rejected" or not only_rejected]


def list_reworded_fields(diff: Diff) -> list[str]:
    """Return the `prose_fields` whose wording differs. A negation changes no fact, so every report names them."""
    reworded = (item for item in diff.excused if item.reason is IgnoreReason.WORDING)
    return list(dict.fromkeys(_format_field(item.name, item.path) for item in reworded))


def list_tolerances(diffs: Iterable[Diff]) -> list[tuple[str, list[str]]]:
    """Return a label and the affected tools or fields for each kind of difference that `diffs` accepted."""
    reworded, varied = set(), set()
    for diff in diffs:
        reworded.update(list_reworded_fields(diff))
        varied |= {_format_field(item.name, item.path) for item in diff.variations if item.status == "accepted"}
    return [
        (label, sorted(names)) for label, names in [(REWORDED_LABEL, reworded), ("Within variation", varied)] if names
    ]


def _describe_variation(variation: Variation) -> str:
    subject = ", ".join(filter(None, [format_step_position(variation), variation.name, variation.path]))
    return f"{subject}: {variation.message}"


def _format_field(tool_name: str, path: str) -> str:
    return f"{tool_name}.{generalize_indexes(path)}" if path else tool_name
