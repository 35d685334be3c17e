"""Name the setting that would record the content that a run lacks, unless the run shows that it is already enabled."""

from collections.abc import Iterable
from typing import Literal

from otel_agent_diff.card.model import RunCard
from otel_agent_diff.dialects.declarations import Instrumentation
from otel_agent_diff.dialects.registry import INSTRUMENTATIONS

type ContentKind = Literal["arguments", "results", "input", "reply", "calls"]

_UNKNOWN_INSTRUMENTATION_HINT = (
    "switch content capture on in the instrumentation; "
    "docs/reference/dialects.md lists the settings of those that are known"
)
_CAPTURE_ENABLED_HINTS: dict[ContentKind, str] = {
    "arguments": "instrument those tools too, and check that nothing removes their attributes",
    "results": "instrument those tools too, and check that nothing removes their attributes",
    "input": "instrument every model client, and check that nothing removes its attributes",
    "reply": "instrument every model client, and check that nothing removes its attributes",
    "calls": "instrument the tools too; if the agent has none, add calls to the policy's allow_missing",
}
_TRUNCATION_HINT = "raise OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT, and check what redacts or truncates content on its way"


def format_capture_hint(cards: Iterable[RunCard], kind: ContentKind) -> str:
    """Describe how to record the content of `kind` that `cards` lack."""
    advice: list[str] = []
    is_enabled = False
    for card in cards:
        instrumentations = _list_instrumentations(card)
        recorded_kinds = _find_recorded_kinds(card)
        disabled = [item for item in instrumentations if not _is_enabled(item, kind, recorded_kinds)]
        advice += [_format_advice(instrumentation, kind) for instrumentation in disabled]
        is_enabled = is_enabled or _is_enabled(next(iter(instrumentations), None), kind, recorded_kinds)
    if advice:
        return f"switch content capture on: {'; '.join(dict.fromkeys(advice))}"
    if is_enabled:
        return f"no capture setting is missing; {_CAPTURE_ENABLED_HINTS[kind]}"
    return _UNKNOWN_INSTRUMENTATION_HINT


def format_truncation_hint(cards: Iterable[RunCard]) -> str:
    """Describe how to record in full the content that is truncated or redacted in `cards`."""
    advice = [
        f"for {instrumentation.display_name}, {instrumentation.truncation_advice}"
        for card in cards
        for instrumentation in _list_instrumentations(card)
        if instrumentation.truncation_advice
    ]
    return "; ".join(dict.fromkeys(advice)) or _TRUNCATION_HINT


def _list_instrumentations(card: RunCard) -> list[Instrumentation]:
    return [INSTRUMENTATIONS[key] for key in card.instrumentation if key in INSTRUMENTATIONS]


def _find_recorded_kinds(card: RunCard) -> set[ContentKind]:
    # Dialects supply the arguments of other kinds of steps without content capture.
    calls = [step for step in card.tools if step.kind == "tool"]
    evidence: dict[ContentKind, bool] = {
        "arguments": any(step.arguments for step in calls),
        "results": any(step.result for step in calls),
        "input": any(turn.input for turn in card.turns),
        "reply": any(turn.length for turn in card.turns),
    }
    return {kind for kind, is_recorded in evidence.items() if is_recorded}


def _is_enabled(instrumentation: Instrumentation | None, kind: ContentKind, recorded_kinds: set[ContentKind]) -> bool:
    """Return whether the `recorded_kinds` of a run show that `instrumentation` captures the content of `kind`."""
    if instrumentation and instrumentation.advice_by_content:  # It records calls even without their content.
        return kind in recorded_kinds or kind not in instrumentation.advice_by_content
    has_input = not recorded_kinds.isdisjoint(("arguments", "input"))
    has_output = not recorded_kinds.isdisjoint(("results", "reply"))
    # Many instrumentations have one setting for inputs and another for outputs.
    return kind in recorded_kinds or (has_input and has_output) or (kind == "calls" and "reply" in recorded_kinds)


def _format_advice(instrumentation: Instrumentation, kind: ContentKind) -> str:
    assignments = " and ".join(f"{variable}={value}" for variable, value in instrumentation.capture_environment.items())
    advice = instrumentation.advice_by_content.get(kind) or instrumentation.capture_advice or f"set {assignments}"
    return f"for {instrumentation.display_name}, {advice}"
