"""Send each card's summary span to an OTLP endpoint, with a verdict if there are baselines or rules.

A card stays queued in the state until the endpoint accepts it or rejects it permanently.
"""

import asyncio
import logging
import sqlite3
import time
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from otel_agent_diff.card.model import RunCard
from otel_agent_diff.compare.case_baselines import CaseBaselines
from otel_agent_diff.compare.invariants import check_rules
from otel_agent_diff.compare.model import Difference
from otel_agent_diff.environment import KEY_VARIABLE
from otel_agent_diff.errors import InputError
from otel_agent_diff.export.errors import PermanentExportError, RetryableExportError
from otel_agent_diff.export.otlp import OTLPCardExporter
from otel_agent_diff.export.retry import compute_retry_delay
from otel_agent_diff.policy.file import resolve_policy
from otel_agent_diff.service.metrics import ServiceCounters
from otel_agent_diff.service.rule_monitor import build_violation_attributes
from otel_agent_diff.service.state.store import StateStore
from otel_agent_diff.sources.loader import ReadOptions, load_cards
from otel_agent_diff.suite.cases import compare_with_nearest_baseline, get_case_id, group_by_case
from otel_agent_diff.suite.grouping import describe_problem
from otel_agent_diff.values.hashing import Hasher

_MAX_ATTRIBUTE_ITEMS = 20
_BATCH_SIZE = 64
_POLL_INTERVAL_SECONDS = 0.2
_decode_card = msgspec.json.Decoder(RunCard).decode
_logger = logging.getLogger("otel_agent_diff")


class BaselineEvaluator:
    """Compares runs with any baselines in `baseline_path`, under `policy_path` or else the project's policy."""

    def __init__(
        self, baseline_path: str | None, policy_path: str | None, hasher: Hasher, case_attribute: str | None = None
    ) -> None:
        # Without content, so that none can reach a summary span.
        cards = (
            load_cards([baseline_path], "none", hasher, ReadOptions(case_attribute=case_attribute))
            if baseline_path
            else []
        )
        if any(card.key_id != hasher.key_id for card in cards):
            raise InputError(
                f"{baseline_path} has cards that were digested with a different key.", f"set {KEY_VARIABLE} to that key"
            )
        self._baselines_by_case = {case_id: CaseBaselines(runs) for case_id, runs in group_by_case(cards).items()}
        self._policy = resolve_policy(policy_path)[0]
        self._hasher = hasher
        self._has_baselines = bool(baseline_path)

    def build_verdict_attributes(self, card: RunCard) -> dict[str, object]:
        """Compare `card` with the nearest baseline of its case, and return the result as span attributes."""
        try:
            attributes = self._compare_card(card)
        except Exception as error:  # A retry would fail in the same way, and the summary would never be sent.
            attributes = {"verdict": "incomplete", "reasons": [f"the comparison crashed: {type(error).__name__}"]}
        return {f"otel_agent_diff.{name}": value for name, value in attributes.items() if value not in (None, [])}

    def _compare_card(self, card: RunCard) -> dict[str, object]:
        if not (baselines := self._baselines_by_case.get(get_case_id(card))):
            check = check_rules(card, self._policy, self._hasher)
            verdict = "new" if self._has_baselines and check.verdict == "pass" else check.verdict
            return {"verdict": verdict, "reasons": check.reasons} | build_violation_attributes(check.violations)
        result = compare_with_nearest_baseline(
            baselines, card, self._policy, self._hasher, are_repeats=get_case_id(card) is not None
        )
        attributes: dict[str, object] = {
            "verdict": result.verdict,
            "reasons": result.reasons,
            "baseline.run.id": result.baseline.run_id,
            "differences": len(result.differences),
            **build_violation_attributes(result.violations),
        }
        if result.main and not result.violations:  # A rule's requirement may quote values.
            attributes["problem"] = describe_problem(result)
        if main := result.main:
            source = cause.source if (cause := result.find_cause(main)) else main
            attributes |= _build_difference_attributes("main", main) | {"main.origin": source.attribution}
            if source is not main:
                attributes |= _build_difference_attributes("main.cause", source)
        if divergence := result.first:
            attributes |= _build_difference_attributes("first", divergence) | {
                "first.origin": divergence.origin,
                "consequences": [step.name for step in result.consequences[:_MAX_ATTRIBUTE_ITEMS]],
            }
        return attributes


def _build_difference_attributes(prefix: str, difference: Difference) -> dict[str, object]:
    return {
        f"{prefix}.kind": difference.kind,
        f"{prefix}.name": difference.name,
        f"{prefix}.classes": difference.classes,
        f"{prefix}.paths": difference.paths[:_MAX_ATTRIBUTE_ITEMS],
    }


@dataclass
class _BatchResult:
    """The run id and seal of each card to dequeue, and the run id of the card to retry, if any."""

    completed_cards: list[tuple[str, str | None]] = field(default_factory=list)
    rejected_count: int = 0
    failed_run_ids: list[str] = field(default_factory=list)


@dataclass(kw_only=True)
class CardForwarder:
    """Exports the cards queued in `store`, which it accesses only through `state_executor`."""

    store: StateStore
    state_executor: Executor
    counters: ServiceCounters
    exporter: OTLPCardExporter
    evaluator: BaselineEvaluator | None
    _failure_count: int = 0
    _throttled_until: float = 0

    async def run_forwarding_loop(self, stop_event: asyncio.Event) -> None:
        """Forward cards. After a retryable failure, back off for at least the delay that the endpoint requested.

        Once `stop_event` is set, return when the queue is empty or a card needs a retry. Unsent cards remain queued.
        """
        while True:
            is_stopping = stop_event.is_set()
            if is_stopping and time.monotonic() < self._throttled_until:
                return
            if await self._forward_batch() and not self._failure_count:
                continue
            if is_stopping:
                return
            delay_seconds = _POLL_INTERVAL_SECONDS
            if self._failure_count:
                delay_seconds = compute_retry_delay(self._failure_count, self._throttled_until - time.monotonic())
            with suppress(TimeoutError):
                await asyncio.wait_for(stop_event.wait(), delay_seconds)

    async def _forward_batch(self) -> bool:
        """Forward the first cards in the queue, and return whether any was dequeued."""
        loop = asyncio.get_running_loop()
        try:
            encoded_cards = await loop.run_in_executor(self.state_executor, self.store.list_queued_cards, _BATCH_SIZE)
            if not encoded_cards:
                self._failure_count = 0
                return False
            result = await asyncio.to_thread(self._export_cards, encoded_cards)
            await loop.run_in_executor(
                self.state_executor, self.store.record_forward_results, result.completed_cards, result.failed_run_ids
            )
        except sqlite3.Error:
            self._failure_count += 1
            return False
        if result.completed_cards:
            self._failure_count = 0
        self._failure_count += len(result.failed_run_ids)
        self.counters["cards.forwarded"] += len(result.completed_cards) - result.rejected_count
        self.counters["cards.rejected"] += result.rejected_count
        self.counters["forwards.failed"] += len(result.failed_run_ids)
        return bool(result.completed_cards)

    def _export_cards(self, encoded_cards: list[bytes]) -> _BatchResult:
        """Export `encoded_cards` until the first retryable failure."""
        result = _BatchResult()
        for card in map(_decode_card, encoded_cards):
            try:
                self.exporter.export(card, self.evaluator.build_verdict_attributes(card) if self.evaluator else None)
            except RetryableExportError as error:
                if not self._failure_count:
                    _logger.warning("Forwarding failed; cards remain queued for retry: %s", error.reason)
                self._throttled_until = time.monotonic() + error.retry_after_seconds
                result.failed_run_ids.append(card.run_id)
                break
            except Exception as error:  # A card that cannot be encoded would also fail on every retry.
                reason = error.reason if isinstance(error, PermanentExportError) else type(error).__name__
                _logger.warning("The card of run %a was not forwarded and will not be retried: %s", card.run_id, reason)
                result.rejected_count += 1
            result.completed_cards.append((card.run_id, card.seal))
        return result
