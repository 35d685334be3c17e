"""Find the data that a gating feature needs and that too many runs lack.

A run that lacks a value is left out of that feature's test. That makes the verdict incomplete from `MIN_RATE_CHANGE`
of a side's runs, where the missing runs alone could hide a shift that gates.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain
from operator import attrgetter

from otel_agent_diff.compare.gaps import LOST_SPANS_REMEDY
from otel_agent_diff.compare.model import Gap, KeyMismatchGap
from otel_agent_diff.compare.signals import format_name_list
from otel_agent_diff.policy.model import MissingDataKind, Policy
from otel_agent_diff.population.features import MAX_SCORES
from otel_agent_diff.population.gating import GatingRules, is_large_rate_change
from otel_agent_diff.population.model import MIN_RATE_CHANGE, Shift
from otel_agent_diff.population.records import RunRecord
from otel_agent_diff.population.sample import Sample

type _Predicate = Callable[[RunRecord], object]

_SIDE_NAMES = ("baseline", "candidate")
_MIN_COVERAGE_RATIO = 0.5  # Scores are often sampled, so only a candidate with far fewer than the baseline has a gap.
_CAPTURE_REMEDY = "capture the content of model calls and tool calls; a diff of two runs names the setting"
_STATE_REMEDY = "record the same files and probes in every run, with watch_files, watch_state, --worktree or --probe"


class GapFinder:
    """Finds the gaps of `sample`."""

    def __init__(self, sample: Sample, policy: Policy, gating: GatingRules) -> None:
        self._sample, self._policy, self._gating = sample, policy, gating

    def find_gaps(self, shifts: list[Shift], untested_scores: list[str]) -> list[Gap]:
        gaps = [*self._find_step_gaps(shifts), *self._find_option_gaps(), *self._find_score_gaps(untested_scores)]
        gaps += self._find_state_gaps()
        for gap in gaps:
            gap.allowed |= gap.missing in self._policy.allow_missing
        return [*self._find_key_gaps(), *gaps]

    def _find_step_gaps(self, shifts: list[Shift]) -> Iterator[Gap]:
        is_gating = not self._gating.features.isdisjoint(("wrote", "called", "failed", "steps"))
        # A few more runs that end abruptly may be the regression itself.
        has_grown = any(
            shift.feature == "unfinished" and shift.is_significant and is_large_rate_change(shift) for shift in shifts
        )
        for gap in chain(
            self._check_runs(
                "spans", lambda record: record.missing == "spans", "are unfinished or lost spans", LOST_SPANS_REMEDY
            ),
            self._check_runs(
                "calls", lambda record: record.missing == "calls", "do not show which calls they made", _CAPTURE_REMEDY
            ),
        ):
            gap.allowed = (gap.allowed and not has_grown) or (gap.missing == "calls" and not is_gating)
            yield gap
        if "agreement" in self._gating.features and self._sample.has_repeats:
            yield from self._check_runs(
                "arguments",
                lambda record: record.calls and record.write_signature is None,
                "have a write whose arguments were not captured whole",
                _CAPTURE_REMEDY,
            )

    def _find_option_gaps(self) -> Iterator[Gap]:
        features, records = self._gating.features, self._sample.records
        if "tokens" in features:
            remedy = "record gen_ai.usage.* on every model span"
            yield from self._check_runs("tokens", lambda record: record.tokens is None, "lack token counts", remedy)
        if "cost" in features:
            remedy = "use --estimate-cost, or record gen_ai.usage.cost on model spans"
            yield from self._check_runs("cost", lambda record: record.cost is None, "lack their cost", remedy)
        if "latency" in features:
            remedy = "record the start and end time of every span"
            yield from self._check_runs("spans", lambda record: record.latency is None, "lack a duration", remedy)
        if "configuration" in features:
            problem = "lack the model's name"
            yield from self._check_runs("configuration", lambda record: not record.models, problem, _CAPTURE_REMEDY)
            yield from self._check_coverage("configuration", attrgetter("prompts"), "a prompt", _CAPTURE_REMEDY)
        yield from self._check_runs(
            "content",
            lambda record: record.rules_verdict == "incomplete" and record.calls,
            "lack the data that the policy's [[rules]] need",
            "`otel-agent-diff check` names the data",
        )
        if records[0].has_curated_key is not None:
            yield from self._check_runs(
                "content",
                lambda record: record.curated_verdict == "incomplete" and record.calls,
                "are incomplete against their curated baselines",
                "`otel-agent-diff BASELINE_DIRECTORY INPUT` names the cause",
            )
            for name, side in zip(_SIDE_NAMES, self._sample.sides, strict=True):
                if not any(record.curated_verdict for record in side):
                    message = f"no {name} run has a curated baseline of its case, other than itself"
                    yield Gap("content", message, "give the curated runs the same case names as these")

    def _find_score_gaps(self, untested_scores: list[str]) -> Iterator[Gap]:
        baseline, candidate = self._sample.sides
        counts = [
            Counter(
                (score.name, kind)
                for record in side
                for score in record.scores
                for kind, value in (("passed", score.passed), ("value", score.value))
                if value is not None
            )
            for side in (baseline, candidate)
        ]
        if names := sorted(
            name
            for (name, kind), count in counts[0].items()
            if counts[1][name, kind] / len(candidate) < _MIN_COVERAGE_RATIO * count / len(baseline)
            and (count / len(baseline) >= MIN_RATE_CHANGE or not counts[1][name, kind])
        ):
            message = f"the candidate records the score {format_name_list(names)} less than half as often, or never"
            yield Gap("scores", message, "run the same evaluators on both sides")
        if untested_scores:
            message = f"only the {MAX_SCORES} most frequent scores are tested, not {format_name_list(untested_scores)}"
            yield Gap("scores", message, "give an evaluator one name for all cases")
        yield from self._check_coverage(
            "spans", lambda record: record.has_failed is not None or record.missing, "an outcome", LOST_SPANS_REMEDY
        )

    def _find_state_gaps(self) -> Iterator[Gap]:
        is_state_gate = self._policy.gate == "state"
        if is_state_gate and (not self._sample.is_paired or self._sample.unrepeated_case_count):
            message = "the state gate compares runs of the same case, and needs shared cases with repeats"
            yield Gap("state", message, "run each case at least twice on each side")
        if self._sample.has_repeats and (is_state_gate or self._sample.state_keys):
            state_keys = self._sample.state_keys
            has_probes = any(name for keys in state_keys.values() for name, _ in keys)
            yield from self._check_runs(
                "state" if has_probes or is_state_gate else "files",
                lambda record: record.state_signature is None or record.state_keys != state_keys.get(record.case_id),
                "lack files or probes, or have them under another digest key",
                _STATE_REMEDY,
            )

    def _find_key_gaps(self) -> Iterator[Gap]:
        sample = self._sample
        records = [*sample.records, *sample.excluded[0], *sample.excluded[1]]
        remedy = "make all cards with one release and the same OTEL_AGENT_DIFF_KEY, or compare the traces"
        if any(record.has_curated_key is False for record in sample.records):
            yield KeyMismatchGap("arguments", "the curated baselines have another digest key than some runs", remedy)
        if len(set(map(attrgetter("key_id", "schema_version"), records))) < 2:
            return
        unnamed_key_ids = {record.key_id for record in records if record.case_id and not record.case}
        if len(unnamed_key_ids) > 1:
            yield KeyMismatchGap("arguments", "cases without a name cannot be matched across digest keys", remedy)
        elif sample.has_repeats and sample.mixed_case_ids:
            message = f"the runs of {len(sample.mixed_case_ids):,} cases differ in digest key or card format"
            yield KeyMismatchGap("arguments", message, remedy)
        elif "configuration" in self._gating.features and len({record.key_id for record in records}) > 1:
            yield KeyMismatchGap("configuration", "prompts cannot be compared across digest keys", remedy)

    def _check_runs(self, kind: MissingDataKind, is_missing: _Predicate, problem: str, remedy: str) -> Iterator[Gap]:
        """Yield a gap for each side that has runs for which `is_missing` holds. It is allowed if they are few."""
        for name, side in zip(_SIDE_NAMES, self._sample.sides, strict=True):
            if count := sum(map(bool, map(is_missing, side))):
                message = f"{count:,} of {len(side):,} {name} runs {problem}"
                yield Gap(kind, message, remedy, allowed=count / len(side) < MIN_RATE_CHANGE)

    def _check_coverage(self, kind: MissingDataKind, is_known: _Predicate, label: str, remedy: str) -> Iterator[Gap]:
        """Yield a gap if one side records a value far less often than the other."""
        fractions = [sum(map(bool, map(is_known, side))) / len(side) for side in self._sample.sides]
        if min(fractions) < _MIN_COVERAGE_RATIO * max(fractions):
            message = f"{fractions[0]:.0%} of baseline runs and {fractions[1]:.0%} of candidate runs record {label}"
            yield Gap(kind, message, remedy)
