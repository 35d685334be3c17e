"""Compute metric deltas, and the regression signals that do not depend on the step alignment."""

import re
from collections import Counter

from otel_agent_diff.card.model import CardTurn, RunCard
from otel_agent_diff.compare.model import Delta, Deltas, Difference, Signal, SignalName
from otel_agent_diff.policy.model import Policy, SignalKind

BLOAT_RATIO = 1.3
# Small runs vary widely, so growth below these minimums is not reported.
MIN_LATENCY_MS = 100
MIN_COST_USD = 0.001
OUTPUT_DRIFT_F1 = 0.7
ENDING_LABELS = {"raised": "failed", "exited": "exited non-zero", "refused": "returned an error"}

_MAX_LISTED_NAMES = 3
_WORD_PATTERN = r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+"  # In scripts without spaces, each character is a word.


def compute_deltas(baseline: RunCard, candidate: RunCard, policy: Policy) -> Deltas:
    """Compare the step count, token count, cost and duration of two runs against `policy.thresholds`."""
    thresholds, cards = policy.thresholds, (baseline, candidate)

    def build_delta(
        metric: SignalKind, values: list[float | None], ratio: float | None, min_growth: float = 0
    ) -> Delta:
        baseline_value, candidate_value = values
        is_bloat = (
            baseline_value is not None
            and candidate_value is not None
            and candidate_value > baseline_value * (ratio or BLOAT_RATIO)
            and candidate_value - baseline_value >= min_growth
        )
        return Delta(baseline_value, candidate_value, is_bloat=is_bloat, gates=is_bloat and policy.gates_on(metric))

    min_cost_usd = MIN_COST_USD if thresholds.min_cost_usd is None else thresholds.min_cost_usd
    min_latency_ms = MIN_LATENCY_MS if thresholds.min_latency_ms is None else thresholds.min_latency_ms
    deltas = Deltas(
        steps=build_delta("steps", [len(card.tools) for card in cards], thresholds.step_ratio),
        tokens=build_delta("tokens", [count_tokens(card) for card in cards], thresholds.token_ratio),
        cost=build_delta("cost", [card.totals.cost for card in cards], thresholds.cost_ratio, min_cost_usd),
        time=build_delta(
            "time", [card.totals.duration_us / 1e6 for card in cards], thresholds.latency_ratio, min_latency_ms / 1000
        ),
    )
    deltas.cost.is_estimate = baseline.totals.is_cost_estimated or candidate.totals.is_cost_estimated
    return deltas


def find_signals(
    baseline: RunCard, candidate: RunCard, differences: list[Difference], deltas: Deltas, policy: Policy
) -> list[Signal]:
    """Return the signals that fired."""
    signals = []
    if baseline.outcome in ("ok", "unknown") and candidate.outcome in ("failed", "interrupted"):
        signals.append(Signal("success-lost", f"the run ended as {candidate.outcome}", gates=True))
    logged_errors = [difference.name for difference in differences if difference.kind == "log" and difference.gates]
    if errors := [*sorted(_collect_errors(candidate) - _collect_errors(baseline)), *logged_errors]:
        signals.append(
            Signal("new-errors", format_name_list(errors), gates=bool(logged_errors) or policy.gates_on("errors"))
        )
    if candidate_counts := _count_failures(candidate):
        baseline_counts = _count_failures(baseline)
        if increases := [
            f"{name} {baseline_counts[name]} → {candidate_counts[name]}" for name in candidate_counts - baseline_counts
        ]:
            signals.append(Signal("tool-failures", format_name_list(increases), policy.gates_on("failures")))
    min_f1 = OUTPUT_DRIFT_F1 if policy.thresholds.output_drift_f1 is None else policy.thresholds.output_drift_f1
    if (f1 := compute_output_f1(baseline, candidate)) is not None and f1 < min_f1:
        signals.append(Signal("output-drift", f"token F1 {f1:.2f}, below {min_f1:g}", policy.gates_on("drift")))
    metrics: dict[SignalName, Delta] = {
        "step-bloat": deltas.steps,
        "latency-bloat": deltas.time,
        "cost-bloat": deltas.cost,
    }
    return signals + [
        Signal(name, _format_growth(delta), delta.gates) for name, delta in metrics.items() if delta.is_bloat
    ]


def compute_output_f1(baseline: RunCard, candidate: RunCard) -> float | None:
    """Return the F1 score of the words of the two final answers, or None if that needs text that a card lacks."""
    baseline_index, candidate_index = find_final_answer(baseline), find_final_answer(candidate)
    if baseline_index is None or candidate_index is None:
        return None
    baseline_turn, candidate_turn = baseline.turns[baseline_index], candidate.turns[candidate_index]
    if baseline_turn.sha256 == candidate_turn.sha256:
        return 1
    if any(turn.length and turn.text is None for turn in (baseline_turn, candidate_turn)):
        return None
    baseline_words, candidate_words = (
        Counter(re.findall(_WORD_PATTERN, (turn.text or "").lower())) for turn in (baseline_turn, candidate_turn)
    )
    word_count = baseline_words.total() + candidate_words.total()
    return 2 * (baseline_words & candidate_words).total() / word_count if word_count else 1


def format_name_list(names: list[str]) -> str:
    """Join the first few distinct `names` with commas, and count the rest."""
    names = list(dict.fromkeys(names))
    omitted_count = len(names) - _MAX_LISTED_NAMES
    return ", ".join(names[:_MAX_LISTED_NAMES]) + (f" and {omitted_count} more" if omitted_count > 0 else "")


def find_final_answer(card: RunCard) -> int | None:
    """Return the index of the last turn with text, or else of the last recorded turn.

    Any agent but a guardrail's counts, since after a handoff the first agent does not answer.
    """
    ranks = {
        index: (not is_blank_turn(turn), turn.start_us + (turn.duration_us or 0))
        for index, turn in enumerate(card.turns)
        if turn.sha256 and (turn.parent is None or card.tools[turn.parent].kind != "guardrail")
    }
    return max(ranks, key=ranks.__getitem__, default=None)


def is_blank_turn(turn: CardTurn) -> bool:
    return not turn.length or turn.answer == {}


def _collect_errors(card: RunCard) -> set[str]:
    errors = {
        f"{step.name}: {step.error or ENDING_LABELS.get(step.ending or '', 'failed')}"
        for step in card.tools
        if step.ok is False
    }
    errors.update(f"model call: {turn.error}" for turn in card.turns if turn.error)
    return errors | {f"run: {card.error}"} if card.error else errors


def _count_failures(card: RunCard) -> Counter[str]:
    return Counter([step.name for step in card.tools if step.ok is False])


def count_tokens(card: RunCard) -> int | None:
    input_tokens, output_tokens = card.totals.input_tokens, card.totals.output_tokens
    return None if input_tokens is None or output_tokens is None else input_tokens + output_tokens


def _format_growth(delta: Delta) -> str:
    return f"{delta.b / delta.a:.1f}× the baseline" if delta.a and delta.b else "up from none"
