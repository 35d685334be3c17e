"""Format the parts of a `Diff` or a `RunCard` as short display strings. The caller escapes them."""

from __future__ import annotations

__lazy_modules__ = ["otel_agent_diff.report.probes"]

import json
from typing import TYPE_CHECKING, Any

from msgspec import UNSET

from otel_agent_diff.card.model import Step
from otel_agent_diff.compare.model import (
    AlignmentRow,
    ChannelState,
    ConfigurationChange,
    Delta,
    Diff,
    Difference,
    DifferenceClass,
    FieldChange,
    Gap,
    IgnoredDifference,
    IgnoreReason,
    KeyMismatchGap,
    Risk,
    Variation,
)
from otel_agent_diff.compare.verdict import describe_reasons
from otel_agent_diff.policy.file import describe_policy_location
from otel_agent_diff.report.probes import describe_probe_difference
from otel_agent_diff.report.summary import is_cause_of_main, is_step_difference
from otel_agent_diff.report.text import pluralize
from otel_agent_diff.values.tokens import HASHED_NAME_PREFIX

if TYPE_CHECKING:
    from otel_agent_diff.suite.model import Suite

_POLICY_REASONS = (IgnoreReason.POLICY, IgnoreReason.WORDING, IgnoreReason.LIST_ORDER, IgnoreReason.NULL_ARGUMENT)
_CONFIGURATION_LABELS = {
    "model": "model",
    "prompt": "system prompt",
    "tools": "tool definitions",
    "input": "user's message",
}
_ANSWER_DESCRIPTIONS = {"answer": "different fields", "text": "different wording"}
_ALIGNER_LABELS = {"key": "paired one to one", "sequence": "paired by similarity", "anchored": "paired in sections"}
_CHANNEL_LABELS = {"tools": "tool calls", "turns": "model's text"}
_CHANNEL_STATE_LABELS = {"moved": "changed", "drifted": "changed", "incomplete": "not fully compared"}
_IGNORE_REASON_LABELS = {
    IgnoreReason.GENERATED_ID: "an id that each run generates anew",
    IgnoreReason.TEMPORARY_DIRECTORY: "a temporary directory",
}
_ORIGIN_LABELS = {
    "environment": "the environment (the tool, or the data behind it)",
    "configuration": "the configuration (model, prompt, tool definitions or guardrails)",
    "model": "the model (same input, different choice)",
    "user": "the user's message, which differs before this step",
}


def format_reasons(diff: Diff) -> str:
    return describe_reasons(diff.reasons) or "no difference"


def list_diff_details(diff: Diff) -> list[str]:
    """List the details that follow the verdict in the header."""
    return [f"{format_delta('steps', diff.deltas.steps)} steps, {format_aligner(diff)}"]


def format_aligner(diff: Diff) -> str:
    """Say how the steps were paired, as in "paired one to one"."""
    return _ALIGNER_LABELS[diff.aligner]


def format_channel_state(state: ChannelState) -> str:
    return _CHANNEL_STATE_LABELS.get(state, state)


def describe_channel(diff: Diff, channel: str) -> str:
    """Describe the state of `channel`. Turns without text are not compared, so a change in their number is added."""
    description = f"{_CHANNEL_LABELS.get(channel, channel)} {format_channel_state(diff.channels[channel])}"
    counts = len(diff.baseline.turns), len(diff.candidate.turns)
    if channel == "turns" and diff.channels[channel] == "same" and counts[0] != counts[1]:
        return f"{description} ({counts[0]:,} → {counts[1]:,} turns)"
    return description


def format_ignore_reason(reason: IgnoreReason) -> str:
    return _IGNORE_REASON_LABELS.get(reason, reason)


def format_policy_location(result: Diff | Suite) -> str:
    """Say where the suggested policy lines belong, as in "the top of policy.toml"."""
    return describe_policy_location(result.policy_path)


def format_origin(difference: Difference) -> str:
    """Name the origin of `difference`, or return "" if it is unknown or the description states it."""
    return _ORIGIN_LABELS.get(difference.attribution or "", "")


def sort_changes(difference: Difference) -> list[FieldChange]:
    """Order the changed fields for display: a changed outcome first, and reworded text and lost result fields last."""
    return sorted(
        difference.changes,
        key=lambda change: (
            change.part != "outcome",
            change.part == "result" and change.b in (UNSET, None),
            change.path in difference.reworded_paths,
        ),
    )


def describe_in_context(diff: Diff, difference: Difference) -> str:
    """Describe `difference` as `describe_difference` does, and add how it relates to the rest of `diff`."""
    if difference.kind == "run" and difference.gates:
        return _describe_failure(diff)
    description = describe_difference(difference)
    if difference is diff.main and is_step_difference(difference) and not difference.is_paired:
        counts = [sum(step.name == difference.name for step in card.tools) for card in (diff.baseline, diff.candidate)]
        if all(counts) and counts[0] != counts[1]:
            return f"{description} ({counts[0]:,} → {pluralize(counts[1], 'call')})"
    elif diff.main and difference is diff.first and is_cause_of_main(diff, difference):
        return f"{description}; the cause of {format_step_position(diff.main)}"
    return description


def _describe_failure(diff: Diff) -> str:
    card = diff.candidate
    description = "was interrupted" if card.outcome == "interrupted" else "failed"
    if card.turns and card.turns[-1].error:
        description += f" in model call {len(card.turns):,}"
    description += f" after {pluralize(len(card.tools), 'step')}" if card.tools else ""
    if unreached := [item for item in diff.differences if item.attribution == "failure"]:
        riskiest = max(unreached, key=lambda item: item.risk or 0)
        other_count = len(unreached) - 1
        description += f", and never reached {riskiest.name}"
        description += f" and {pluralize(other_count, 'other step')} of the baseline" if other_count else ""
    return description


def get_display_number(item: AlignmentRow | Difference | IgnoredDifference | Variation) -> int:
    """Return the 1-based position of `item` in the candidate, or in the baseline if the candidate lacks it."""
    index = item.a if item.b is None else item.b
    return 1 if index is None else index + 1  # The run's outcome has no index.


def get_display_step(diff: Diff, item: AlignmentRow | Difference) -> Step:
    """Return the step that `get_display_number` refers to."""
    card = diff.baseline if item.b is None else diff.candidate
    return card.tools[get_display_number(item) - 1]


def format_step_name(step: Step) -> str:
    return step.name if step.kind == "tool" else f"{step.kind} {step.name}"


def format_step_status(step: Step) -> str:
    """Describe how `step` ended, or return "" if it succeeded."""
    if step.ok:
        return ""
    if step.ok is None:
        return step.ending or "no end recorded"
    return f"failed ({step.error})" if step.error and not step.error.startswith(HASHED_NAME_PREFIX) else "failed"


def format_value(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def format_arguments(step: Step) -> str:
    """Format the arguments of `step` on one line, or only their names if the card holds no content."""
    arguments = step.content.arguments if step.content else UNSET
    if step.arguments is None:
        return "(arguments not recorded)"
    if arguments is UNSET:
        names = dict.fromkeys(path.partition(".")[0].partition("[")[0] for path in step.arguments)
        return " ".join(f"{name}=…" for name in names if name)
    if isinstance(arguments, dict):
        return " ".join(f"{name}={format_value(value)}" for name, value in arguments.items())
    return format_value(arguments)


def format_call(step: Step) -> str:
    """Format the arguments of `step`, after its status if it did not succeed."""
    return " · ".join(filter(None, [format_step_status(step), format_arguments(step)]))


def format_subject(diff: Diff, difference: Difference) -> str:
    """Name what differs, as in "step 2, get_order"."""
    agent_suffix = f" (in {difference.agent})" if difference.agent else ""
    if is_step_difference(difference):
        name = format_step_name(get_display_step(diff, difference))
        return f"{format_step_position(difference)}, {name}{agent_suffix}"
    if difference.kind == "turn":
        return f"turn {get_display_number(difference):,}{agent_suffix}"
    if difference.kind == "answer":
        return "the final answer"
    return "the run" if difference.kind == "run" else f"{difference.kind} {difference.name}"


def format_step_position(item: Difference | IgnoredDifference | Variation) -> str:
    return f"{'baseline step' if item.b is None else 'step'} {get_display_number(item):,}"


def describe_difference(difference: Difference) -> str:
    """Describe how the subject differs, as in "same call, different result"."""
    if difference.attribution == "failure":
        return "not reached, because the run failed"
    if difference.risk is Risk.REWORDED_WRITE and difference.classes == ["arguments"]:
        return "reworded arguments"
    description = ", ".join(_describe_class(difference, name) for name in difference.classes)
    is_same_call = is_step_difference(difference) and set(difference.classes) <= {"result", "outcome"}
    return f"same call, {description}" if is_same_call else description


def _describe_class(difference: Difference, difference_class: DifferenceClass) -> str:
    match difference_class:
        case "added" | "removed":
            location = "only in the new run" if difference_class == "added" else "only in the baseline"
            return f"changed {location}" if difference.kind == "file" else location
        case "outcome" if difference.kind == "score":
            return "went from pass to fail" if difference.gates else "changed"
        case "order":
            return "same items in another order"
        case "moved":
            return (
                "moved" if difference.a == difference.b else f"moved from step {difference.pair.baseline_index + 1:,}"
            )
        case "result" if difference.kind == "probe":
            return describe_probe_difference(difference)
        case "result" if difference.kind == "answer":
            change = difference.changes[0]
            return f"{change.b} in the new run" if change.part == "format" else _ANSWER_DESCRIPTIONS[change.part]
        case "result" if not is_step_difference(difference):
            return "different wording" if difference.kind == "turn" else "different content"
        case _:
            return f"different {difference_class}"


def format_changed_fields(difference: Difference) -> str:
    """List the changed fields by part, as in "arguments: amount; result: total"."""
    paths_by_part: dict[str, list[str]] = {}
    for change in difference.changes:
        paths_by_part.setdefault(change.part, []).append(change.path)
    fields = [
        f"{part}: {', '.join(filter(None, paths))}" if any(paths) else part for part, paths in paths_by_part.items()
    ]
    classes = [_describe_class(difference, name) for name in difference.classes if name not in paths_by_part]
    return "; ".join(fields + classes)


def format_ignored_subject(ignored: IgnoredDifference) -> str:
    if ignored.part == "probe":
        return f"probe {ignored.name}, {ignored.path}"
    if ignored.part == "file":
        return f"file {ignored.name}"
    step = f"{format_step_position(ignored)}, {ignored.name}"
    return step if ignored.part == "step" else f"{step}, {ignored.part} {ignored.path}".rstrip()


def list_ignored_counts(ignored: list[IgnoredDifference]) -> list[str]:
    """Count the `ignored` differences in at most two phrases: noise, then what the policy ignores."""
    by_policy = [item for item in ignored if item.reason in _POLICY_REASONS]
    move_count = sum(item.reason is IgnoreReason.WRITE_ORDER for item in ignored)
    steps = [item for item in by_policy if item.part == "step"]
    file_count = sum(item.part == "file" for item in by_policy)
    baseline_step_count = sum(step.b is None for step in steps)
    value_count, noise_count = len(by_policy) - len(steps) - file_count, len(ignored) - len(by_policy) - move_count
    policy_counts = [pluralize(value_count, "value")] if value_count else []
    policy_counts += [f"{baseline_step_count:,} → {len(steps) - baseline_step_count:,} steps"] if steps else []
    policy_counts += [pluralize(move_count, "move")] if move_count else []
    policy_counts += [pluralize(file_count, "file")] if file_count else []
    phrases = [f"{pluralize(noise_count, 'value')} ignored as noise"] if noise_count else []
    return phrases + ([f"{', '.join(policy_counts)} ignored by the policy"] if policy_counts else [])


def format_fact_changes(change: FieldChange) -> str:
    """Describe the facts that a text lost and gained, as in "lost: $49; gained: $490", or return ""."""
    groups = ("lost", change.lost_facts), ("gained", change.gained_facts)
    return "; ".join(f"{label}: {', '.join(facts)}" for label, facts in groups if facts)


def format_gap_option(gap: Gap) -> str:
    """Return the option that accepts `gap`, or "" if none does."""
    return "" if isinstance(gap, KeyMismatchGap) else f"--allow-missing {gap.missing}"


def describe_configuration_change(change: ConfigurationChange) -> str:
    setting = _CONFIGURATION_LABELS[change.what] + (f" of {change.agent}" if change.agent else "")
    return f"{setting} {change.a} → {change.b}" if change.a and change.b else f"{setting} changed"


def format_duration(seconds: float) -> str:
    return f"{seconds * 1000:.3g} ms" if seconds < 0.1 else f"{seconds:,.2f} s"


def format_cost(dollars: float) -> str:
    return "<$0.0001" if 0 < dollars < 0.0001 else f"${dollars:,.4f}"


def format_metric(metric: str, value: float | None) -> str:
    """Format `value` in the unit of `metric`, which is a field name of `Deltas`."""
    if value is None:
        return "unknown"
    return format_duration(value) if metric == "time" else format_cost(value) if metric == "cost" else f"{value:,.0f}"


def format_delta(metric: str, delta: Delta) -> str:
    return mark_estimate(f"{format_metric(metric, delta.a)} → {format_metric(metric, delta.b)}", delta.is_estimate)


def format_relative_change(delta: Delta) -> str:
    """Format `delta` as a percentage of the baseline, or return "" if either value is unknown."""
    if delta.change is None:
        return ""
    if not delta.change:
        return "same"
    if not delta.a:
        return "from 0"
    ratio = abs(delta.change / delta.a)
    return "≈ same" if ratio < 0.005 else f"{'+' if delta.change > 0 else '−'}{ratio:,.0%}"


def mark_estimate(text: str, is_estimate: bool) -> str:
    return f"{text} (estimated)" if is_estimate else text


def mark_failing(text: str, gates: bool) -> str:
    return f"{text} [fails]" if gates else text


def capitalize_first(text: str) -> str:
    """Uppercase the first character of `text`. Unlike `str.capitalize`, leave the others unchanged."""
    return text[:1].upper() + text[1:]
