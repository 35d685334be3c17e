"""Deliver run cards to files or to an OTLP endpoint."""

from typing import Protocol

from otel_agent_diff.card.model import RunCard


class CardExporter(Protocol):
    """A destination for run cards."""

    def export(self, card: RunCard) -> object:
        """Deliver the sealed `card`, or raise an exception. Calls are never concurrent."""
