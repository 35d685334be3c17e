"""Apply the policy's `[[rules]]` to the service's cards: as counters, log messages and attributes of summary spans."""

import logging

from otel_agent_diff.card.model import RunCard
from otel_agent_diff.compare.invariants import check_rules
from otel_agent_diff.compare.model import RuleViolation
from otel_agent_diff.policy.argument_conditions import needs_content
from otel_agent_diff.policy.model import Policy
from otel_agent_diff.service.metrics import ServiceCounters
from otel_agent_diff.values.hashing import Hasher

_logger = logging.getLogger("otel_agent_diff")


class RuleMonitor:
    """Counts the cards that violate `policy.rules` or leave one undecided, whether or not they are forwarded."""

    def __init__(self, policy: Policy, hasher: Hasher, counters: ServiceCounters) -> None:
        self._policy, self._hasher, self._counters = policy, hasher, counters
        for number, rule in enumerate(policy.rules, 1):
            if any(needs_content(selector.where) for selector in (rule, rule.after) if selector):
                _logger.warning(
                    "Rule %d has a glob, and the service keeps only digests: a run with such a call is incomplete. "
                    "List literal values in where, or run `otel-agent-diff check` on the traces.",
                    number,
                )

    def record_card(self, card: RunCard) -> None:
        check = check_rules(card, self._policy, self._hasher)
        self._counters["rules.violated"] += check.verdict == "fail"
        self._counters["rules.undecided"] += check.verdict == "incomplete"
        if check.violations:
            _logger.warning("Run %a: %s", card.run_id, ", ".join(check.reasons))


def build_violation_attributes(violations: list[RuleViolation]) -> dict[str, object]:
    """Return span attributes for `violations`. They omit the rules' text, whose values may be content."""
    if not violations:
        return {}
    first = violations[0]
    return {
        "rules.violated": list(dict.fromkeys(violation.rule for violation in violations)),
        "rules.first.name": first.name,
        "rules.first.step": None if first.b is None else first.b + 1,
    }
