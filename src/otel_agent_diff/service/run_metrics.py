"""Count runs by route and tool calls by outcome, in a bounded number of series."""

from collections import Counter

from otel_agent_diff.card.model import RunCard, Step

MAX_ROUTES = 200
MAX_TOOLS = 200
OVERFLOW_VALUE = "_OTHER"  # As in OpenTelemetry's semantic conventions.

_MAX_LABEL_LENGTH = 200

type SeriesCounts = Counter[tuple[tuple[str, str], ...]]  # By the attributes of a series.


class RunMetrics:
    """Holds cumulative counts. The first routes and tools get their own series, and later ones `OVERFLOW_VALUE`."""

    def __init__(self) -> None:
        self.run_counts: SeriesCounts = Counter()
        self.call_counts: SeriesCounts = Counter()
        self._labels_by_route: dict[str, str] = {}
        self._tool_names: set[str] = set()

    def record_run(self, card: RunCard) -> None:
        """Count the sealed `card` and its steps."""
        route = card.route or OVERFLOW_VALUE
        if route not in self._labels_by_route and len(self._labels_by_route) < MAX_ROUTES:
            self._labels_by_route[route] = _format_route(card)
        self.run_counts[
            ("otel_agent_diff.fingerprint.route", route if route in self._labels_by_route else OVERFLOW_VALUE),
            ("otel_agent_diff.route", self._labels_by_route.get(route, OVERFLOW_VALUE)),
            ("otel_agent_diff.run.outcome", "unfinished" if card.unfinished else card.outcome),
        ] += 1
        for step in card.tools:
            name = _truncate_label(step.name)
            if len(self._tool_names) < MAX_TOOLS:
                self._tool_names.add(name)
            self.call_counts[
                ("gen_ai.tool.name", name if name in self._tool_names else OVERFLOW_VALUE),
                ("otel_agent_diff.tool.outcome", _get_step_outcome(step)),
            ] += 1


def _get_step_outcome(step: Step) -> str:
    if step.ok is None:
        return "interrupted" if step.ending else "unknown"
    return "ok" if step.ok else "failed"


def _format_route(card: RunCard) -> str:
    names = (f"{step.name} (failed)" if step.ok is False else step.name for step in card.tools)
    return _truncate_label(" > ".join(names)) or "(no steps)"


def _truncate_label(text: str) -> str:
    return text if len(text) <= _MAX_LABEL_LENGTH else text[: _MAX_LABEL_LENGTH - 1] + "…"
