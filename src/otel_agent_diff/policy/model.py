"""The policy types. Their field names are the keys of the policy file."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, get_args

import msgspec

from otel_agent_diff.errors import InputError

Gate = Literal["steps", "effects", "state"]
AnswerRule = Literal["exact", "facts", "ignore"]
# Differences that are reported, but fail the comparison only if `fail_on` lists them.
SignalKind = Literal[
    "wording", "drift", "results", "configuration", "logs", "errors", "failures", "steps", "tokens", "cost", "time"
]
# Data whose absence makes the comparison incomplete, unless `allow_missing` lists it.
MissingDataKind = Literal[
    "arguments",
    "results",
    "content",
    "calls",
    "spans",
    "files",
    "wording",
    "configuration",
    "tokens",
    "cost",
    "answer",
    "state",
    "scores",
]

FailureValue = str | bool | int | float
FailureConditions = dict[str, FailureValue | tuple[FailureValue, ...]]  # By result field, the values that mean failure.

# By argument field: a value or glob, a list of alternatives, or a table of nested fields.
ArgumentConditions = dict[str, Any]

_Count = Annotated[int, msgspec.Meta(ge=0)]
_NonNegative = Annotated[float, msgspec.Meta(ge=0, le=1e300)]
_Fraction = Annotated[float, msgspec.Meta(ge=0, le=1)]
_Ratio = Annotated[float, msgspec.Meta(ge=1, le=1e300)]
_Percentage = Annotated[str, msgspec.Meta(pattern=r"^\d+(\.\d+)?%$")]

_SIGNAL_ALIASES = {"latency": ["time"], "bloat": ["steps", "time", "cost"]}
_THRESHOLDS_BY_SIGNAL = {
    "steps": ("step_ratio",),
    "tokens": ("token_ratio",),
    "time": ("latency_ratio", "min_latency_ms"),
    "cost": ("cost_ratio", "min_cost_usd"),
    "drift": ("output_drift_f1",),
}


class ToolRules(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The rules for one tool.

    A field is a path in the arguments or the result, such as `items[*].note`, and includes its descendants.
    """

    access: Literal["read", "write"] | None = None
    required: bool = False
    optional: bool = False
    ignore: bool = False
    ignore_fields: tuple[str, ...] = ()
    minted: tuple[str, ...] = ()  # Fields that hold ids generated anew in each run.
    tolerance: dict[str, _NonNegative | _Percentage] = {}
    fails_when: FailureConditions = {}
    prose_fields: tuple[str, ...] = ()  # Their wording may differ, but not their facts.
    unordered_fields: tuple[str, ...] = ()  # Lists in any order. Sibling lists of equal length are permuted together.
    varying_fields: tuple[str, ...] = ()  # They may vary as they do among the baselines of the case.
    last_call_succeeds: bool = False  # The tool's last call must succeed if it did in the baselines, even as a read.


class CallSelector(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The calls of `tool`, a name or a pattern with `*`, whose arguments meet every condition in `where`."""

    tool: str
    where: ArgumentConditions = {}


class Rule(CallSelector, frozen=True, forbid_unknown_fields=True):
    """An invariant of every run, whatever its baseline did."""

    max_calls: _Count | None = None  # Counts every attempt.
    min_calls: _Count = 0  # Counts only successful calls.
    after: CallSelector | None = None  # Every attempt needs such a call that has already succeeded.


class ProbeRules(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The rules for one state probe. A field is a path in a row, such as `note`, or in the whole value."""

    ignore_fields: tuple[str, ...] = ()
    minted: tuple[str, ...] = ()
    unordered_fields: tuple[str, ...] = ()
    tolerance: dict[str, _NonNegative | _Percentage] = {}
    ordered: bool = False  # The order of records matters. That of lines and other scalars always does.


class Thresholds(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The limits at which signals fire. Setting a threshold also makes its signal fail the comparison."""

    step_ratio: _Ratio | None = None
    token_ratio: _Ratio | None = None
    latency_ratio: _Ratio | None = None
    cost_ratio: _Ratio | None = None
    output_drift_f1: _Fraction | None = None
    min_latency_ms: _NonNegative | None = None
    min_cost_usd: _NonNegative | None = None


class Policy(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The rules that decide which differences fail a comparison and which are ignored."""

    gate: Gate = "steps"
    answer: AnswerRule | None = None  # How the final answer is compared. By default, only its structured fields are.
    fail_on: frozenset[SignalKind] = frozenset()
    allow_missing: frozenset[MissingDataKind] = frozenset()
    min_pass_rate: Annotated[float, msgspec.Meta(gt=0, le=1)] = 1
    unordered_writes: bool = False
    # Exceptions to `unordered_writes`: if calls of these two tools share an argument value, they must be in this order.
    write_order: tuple[tuple[str, str], ...] = ()
    null_equals_absent: bool = False  # An argument that is null equals one that is left out.
    varying_counts: bool = False  # Each write's count, and their total, may be in the baselines' range.
    keyed: bool = True  # Whether new cards are digested with a key.
    ignore_agents: tuple[str, ...] = ()
    ignore_files: tuple[str, ...] = ()
    thresholds: Thresholds = Thresholds()
    probes: dict[str, ProbeRules] = {}  # Keyed by probe name, or by a pattern with `*`.
    tools: dict[str, ToolRules] = {}  # Keyed by tool name, or by a pattern with `*`.
    rules: tuple[Rule, ...] = ()

    @property
    def allows_variation(self) -> bool:
        """Return whether a run may differ from a baseline as the baselines of its case differ from one another."""
        has_varying_fields = any(rules.varying_fields for rules in self.tools.values())
        return self.gate != "state" and (self.varying_counts or has_varying_fields)  # No step gates under `state`.

    @property
    def depends_on_case_baselines(self) -> bool:
        """Return whether the verdict against one baseline depends on the other baselines of its case."""
        has_prose = any(rules.prose_fields for rules in self.tools.values())
        return self.allows_variation or has_prose or self.answer == "facts"

    def gates_on(self, signal: SignalKind) -> bool:
        """Return whether `signal` fails the comparison, because `fail_on` lists it or it has a threshold."""
        return signal in self.fail_on or any(
            getattr(self.thresholds, name) is not None for name in _THRESHOLDS_BY_SIGNAL.get(signal, ())
        )


def build_policy(
    base: Policy | None = None,
    *,
    gate: str | None = None,
    fail_on: Iterable[str] = (),
    allow_missing: Iterable[str] = (),
    min_pass_rate: float | None = None,
    **thresholds: float | None,
) -> Policy:
    """Apply options to the policy `base`, or raise `InputError` if one is invalid.

    `fail_on` and `allow_missing` extend the sets of `base`, and their items may be comma-separated lists. Any other
    option replaces the value in `base`, unless it is None.
    """
    base = base or Policy()
    changes: dict[str, object] = {
        "fail_on": base.fail_on | _parse_choices(fail_on, get_args(SignalKind), "--fail-on"),
        "allow_missing": base.allow_missing
        | _parse_choices(allow_missing, get_args(MissingDataKind), "--allow-missing"),
    }
    options = {name: value for name, value in (("gate", gate), ("min_pass_rate", min_pass_rate)) if value is not None}
    limits = {name: value for name, value in thresholds.items() if value is not None}
    if options or limits:
        try:
            validated = msgspec.convert(options | {"thresholds": msgspec.to_builtins(base.thresholds) | limits}, Policy)
        except msgspec.ValidationError as error:
            values = ", ".join(f"{name}={value!r}" for name, value in (options | limits).items())
            raise InputError(
                f"an option is out of range ({values}): {error}.", "see `otel-agent-diff --help`"
            ) from None
        changes |= {name: getattr(validated, name) for name in (*options, "thresholds")}
    return msgspec.structs.replace(base, **changes)


def _parse_choices[Choice: str](values: Iterable[str], choices: tuple[Choice, ...], option: str) -> frozenset[Choice]:
    """Split the comma-separated `values` of `option`, expand aliases, and check each name against `choices`."""
    aliases = map(str.strip, (values if isinstance(values, str) else ",".join(values)).split(","))
    names = {name for alias in aliases for name in _SIGNAL_ALIASES.get(alias, [alias])}
    if invalid_names := names.difference(choices, [""]):
        raise InputError(f"{option} does not accept {min(invalid_names)!r}.", f"choose from {', '.join(choices)}")
    return frozenset(choice for choice in choices if choice in names)
