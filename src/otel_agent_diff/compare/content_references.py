"""Name content that an instrumentation stored outside the trace in the gaps that it can cause."""

from collections.abc import Mapping

from otel_agent_diff.card.model import RunCard
from otel_agent_diff.compare.model import Gap

_MESSAGE_GAP_KINDS = frozenset({"arguments", "results", "calls", "answer", "wording", "configuration"})


def annotate_content_references(gaps: list[Gap], cards: Mapping[str, RunCard]) -> None:
    """Extend the message of each of `gaps` with the labels of the `cards` whose messages are stored by reference."""
    labels = [label for label, card in cards.items() if card.has_content_references]
    for gap in gaps if labels else ():
        if gap.missing in _MESSAGE_GAP_KINDS:
            subject = f"{labels[0]} stores its" if len(labels) == 1 else "both runs store their"
            gap.message += f"; {subject} messages by reference (gen_ai.*.messages_ref), and references are not followed"
