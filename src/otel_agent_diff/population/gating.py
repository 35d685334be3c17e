"""Decide which significant shifts fail the verdict."""

from collections.abc import Iterable, Set

from otel_agent_diff.errors import InputError
from otel_agent_diff.policy.model import Policy, SignalKind
from otel_agent_diff.policy.patterns import get_tool_rules
from otel_agent_diff.population.model import MIN_MEAN_CHANGE, MIN_RATE_CHANGE, MIN_RATE_RATIO, Shift

_ROUNDING_TOLERANCE = 1e-6
_FEATURES_BY_SIGNAL: dict[SignalKind, str] = {
    "failures": "failed",
    "errors": "failed",
    "logs": "error_logs",
    "steps": "steps",
    "tokens": "tokens",
    "cost": "cost",
    "time": "latency",
    "configuration": "configuration",
}
_FEATURES_BY_OPTION: dict[str, tuple[str, ...]] = {
    **{signal: (feature,) for signal, feature in _FEATURES_BY_SIGNAL.items()},
    **{feature: (feature,) for feature in ("called", "failed", "error_logs", "label", "latency")},
    "bloat": ("steps", "latency", "cost"),
}
_WRITE_FEATURES = ("wrote", "writes", "agreement")


def parse_fail_on(values: Iterable[str]) -> frozenset[str]:
    """Return the features that the comma-separated `values` name, or raise `InputError`."""
    names = set(map(str.strip, (values if isinstance(values, str) else ",".join(values)).split(","))) - {""}
    if invalid_names := names - _FEATURES_BY_OPTION.keys():
        raise InputError(
            f"--fail-on does not accept {min(invalid_names)!r} in stats.",
            f"choose from {', '.join(_FEATURES_BY_OPTION)}; writes, outcomes and scores always gate",
        )
    return frozenset(feature for name in names for feature in _FEATURES_BY_OPTION[name])


class GatingRules:
    """The features that gate under `policy` and `fail_on`, the result of `parse_fail_on`."""

    def __init__(self, policy: Policy, fail_on: Set[str]) -> None:
        self._policy = policy
        self.features = {"state", "outcome", "violation", "score", "pass_rate", *fail_on}
        self.features.update(feature for signal, feature in _FEATURES_BY_SIGNAL.items() if policy.gates_on(signal))
        self.features.update(() if policy.gate == "state" else _WRITE_FEATURES)
        self.untested_signals = sorted(policy.fail_on - _FEATURES_BY_SIGNAL.keys())

    def is_gating(self, shift: Shift, *, is_lower_better: bool = False, has_failed_writes: bool = False) -> bool:
        """Return whether `shift` fails the verdict. The keyword arguments are those of its `Column`."""
        if not shift.is_significant or not self._is_large(shift):
            return False
        has_grown = shift.candidate > shift.baseline
        is_tool_feature = shift.feature in ("called", "wrote")
        if is_tool_feature and not has_grown and get_tool_rules(shift.name or "", self._policy).required:
            return True
        if has_failed_writes and has_grown and "wrote" in self.features:
            return True
        if shift.feature not in self.features:
            return False
        if shift.feature in ("score", "pass_rate"):
            return has_grown == is_lower_better
        return has_grown or shift.feature in (*_WRITE_FEATURES, "state", "called", "label")

    def _is_large(self, shift: Shift) -> bool:
        if shift.unit == "rate":
            return is_large_rate_change(shift)
        thresholds = self._policy.thresholds
        ratio, min_change = {
            "steps": (thresholds.step_ratio, None),
            "tokens": (thresholds.token_ratio, None),
            "cost": (thresholds.cost_ratio, thresholds.min_cost_usd),
            "latency": (thresholds.latency_ratio, (thresholds.min_latency_ms or 0) / 1000),
        }.get(shift.feature, (None, None))
        required_change = max(abs(shift.baseline) * (MIN_MEAN_CHANGE if ratio is None else ratio - 1), min_change or 0)
        return abs(shift.candidate - shift.baseline) >= required_change * (1 - _ROUNDING_TOLERANCE)


def is_large_rate_change(shift: Shift) -> bool:
    lower, upper = sorted((shift.baseline, shift.candidate))
    if shift.feature in ("score", "pass_rate") and lower > 0.5:
        lower, upper = 1 - upper, 1 - lower  # From 99% to 97%, failures triple.
    tolerance = 1 - _ROUNDING_TOLERANCE
    return upper > lower and (
        upper - lower >= MIN_RATE_CHANGE * tolerance or upper >= lower * MIN_RATE_RATIO * tolerance
    )
