"""Decide the verdict of a comparison, and the reasons for it, from its differences, gaps and signals."""

from typing import Literal

from msgspec.structs import asdict

from otel_agent_diff.card.model import RunCard
from otel_agent_diff.compare.model import (
    ChannelState,
    ConfigurationChange,
    Deltas,
    Difference,
    Gap,
    KeyMismatchGap,
    RuleViolation,
    Signal,
    Verdict,
)
from otel_agent_diff.policy.model import Gate, Policy, SignalKind

# "route" stands for steps whose calls differ without failing: the policy accepts them, or spans may have been lost.
_Channel = Literal["tools", "files", "probes", "run", "logs", "turns", "route", "answer", "scores"]

_CHANNEL_BY_KIND: dict[str, _Channel] = {
    "file": "files",
    "probe": "probes",
    "log": "logs",
    "turn": "turns",
    "run": "run",
    "score": "scores",
    "answer": "answer",
}
_CHANNEL_BY_MISSING_DATA = {"files": "files", "state": "probes", "wording": "turns", "answer": "turns"} | dict.fromkeys(
    ("arguments", "results", "content", "calls", "spans"), "tools"
)
_FAIL_ON_BY_CHANNEL: dict[str, SignalKind] = {"tools": "results", "logs": "logs", "turns": "wording"}

# The JSON value of each reason. Reasons are listed in the order of these tables.
_GATE_REASONS: dict[Gate, dict[_Channel, str]] = {
    "steps": {"tools": "tools moved", "route": "the policy accepts what differs"},
    "state": {"tools": "tools moved", "route": "same state by another route"},
    "effects": {"tools": "effects moved", "route": "same effects by another route"},
}
_FAILURE_REASONS: dict[_Channel, str] = {
    "files": "files moved",
    "probes": "state changed",
    "run": "outcome got worse",
    "scores": "a score went from pass to fail",
    "answer": "answer changed",
    "logs": "new error logged",
}
_DRIFT_REASONS: dict[_Channel, str] = {
    "tools": "results drifted",
    "run": "outcome improved",
    "scores": "scores drifted",
    "logs": "logs drifted",
    "turns": "wording drifted",
}
_CONFIGURATION_REASONS = {
    "model": "model changed",
    "prompt": "prompt changed",
    "tools": "tool definitions changed",
    "input": "input changed",
}
_SIGNAL_REASONS = {"new-errors": "new errors", "tool-failures": "tools fail more", "output-drift": "output drifted"}
# The display text of the reasons whose JSON value is a term of this tool.
_REASON_LABELS = {
    _GATE_REASONS["steps"]["tools"]: "tool calls changed",
    _GATE_REASONS["effects"]["tools"]: "writes changed",
    _GATE_REASONS["effects"]["route"]: "same writes, with accepted differences",
    _GATE_REASONS["state"]["route"]: "same final state, with accepted differences",
    _FAILURE_REASONS["files"]: "files changed",
    _FAILURE_REASONS["run"]: "the run failed",
    _DRIFT_REASONS["tools"]: "tool results changed",
    _DRIFT_REASONS["scores"]: "scores changed",
    _DRIFT_REASONS["logs"]: "logs changed",
    _DRIFT_REASONS["turns"]: "model's wording changed",
    _CONFIGURATION_REASONS["input"]: "user's message changed",
    _SIGNAL_REASONS["output-drift"]: "answer reworded",
}


def describe_reasons(reasons: list[str]) -> str:
    """Join the display text of `reasons`, with a failed run first."""
    ordered = sorted(reasons, key=lambda reason: reason != _FAILURE_REASONS["run"])
    return ", ".join(_REASON_LABELS.get(reason, reason) for reason in ordered)


class VerdictResult:
    """The verdict and its reasons. Construction also sets `gates` on the differences that `policy.fail_on` selects."""

    def __init__(
        self,
        differences: list[Difference],
        *,
        gaps: list[Gap],
        configuration: list[ConfigurationChange],
        deltas: Deltas,
        signals: list[Signal],
        policy: Policy,
        violations: list[RuleViolation],
    ) -> None:
        self._failed_channels: set[_Channel] = set()
        self._drifted_channels: set[_Channel] = set()
        self._gaps = gaps
        for difference in differences:
            channel = _CHANNEL_BY_KIND.get(difference.kind, "tools")
            if difference.gates:
                self._failed_channels.add(channel)
            elif channel == "tools" and not difference.is_result_only:
                self._drifted_channels.add("route")
            else:
                self._drifted_channels.add(channel)
                difference.gates = _FAIL_ON_BY_CHANNEL.get(channel) in policy.fail_on
        gate_reasons = _GATE_REASONS[policy.gate]
        # Maps each reason to the `fail_on` value that makes it a failure.
        drifts = {
            reason: _FAIL_ON_BY_CHANNEL.get(channel)
            for channel, reason in [("route", gate_reasons["route"]), *_DRIFT_REASONS.items()]
            if channel in self._drifted_channels
        }
        drifts |= {_CONFIGURATION_REASONS[change.what]: "configuration" for change in configuration}
        failures = list(dict.fromkeys(violation.reason for violation in violations))
        failures += [
            reason
            for channel, reason in [("tools", gate_reasons["tools"]), *_FAILURE_REASONS.items()]
            if channel in self._failed_channels
        ]
        failures += [reason for reason, fail_on in drifts.items() if fail_on in policy.fail_on]
        failures += [f"{metric} grew" for metric, delta in asdict(deltas).items() if delta.gates]
        failures += [
            _SIGNAL_REASONS[signal.name]
            for signal in signals
            if signal.gates and signal.name in _SIGNAL_REASONS and "logs" not in self._failed_channels
        ]
        missing = list(dict.fromkeys(format_gap_reason(gap) for gap in gaps if not gap.allowed))
        self.fails_only_on_steps = self._failed_channels == {"tools"} and len(failures) == 1
        self.verdict: Verdict = "fail" if failures else "incomplete" if missing else "pass"
        self.reasons = failures or missing or list(drifts)

    def get_channel_states(self, baseline: RunCard, candidate: RunCard) -> dict[str, ChannelState]:
        is_recorded = {
            "tools": True,
            "turns": all(any(turn.sha256 for turn in card.turns) for card in (baseline, candidate)),
            "logs": bool(baseline.logs or candidate.logs),
            "files": baseline.files_recorded or candidate.files_recorded,
        }
        if baseline.probes or candidate.probes:
            is_recorded["probes"] = True
        return {
            channel: self._get_state(channel) if is_recorded[channel] else "not recorded" for channel in is_recorded
        }

    def _get_state(self, channel: str) -> ChannelState:
        if channel in self._failed_channels or (channel == "turns" and "answer" in self._failed_channels):
            return "moved"
        if any(_CHANNEL_BY_MISSING_DATA.get(gap.missing) == channel for gap in self._gaps):
            return "incomplete"
        has_drifted = channel in self._drifted_channels or (channel == "tools" and "route" in self._drifted_channels)
        return "drifted" if has_drifted else "same"


def format_gap_reason(gap: Gap) -> str:
    if isinstance(gap, KeyMismatchGap):
        return "digest keys differ"
    return "answer not checked" if gap.missing == "answer" else f"{gap.missing} missing"
