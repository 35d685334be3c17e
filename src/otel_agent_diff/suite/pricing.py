"""Estimate the cost of model calls that recorded none.

Importing this module raises `InputError` if the `prices` extra is not installed.
"""

from datetime import datetime
from importlib.metadata import version

from msgspec.structs import replace

from otel_agent_diff.card.model import CardTurn, RunCard
from otel_agent_diff.errors import InputError

try:
    from genai_prices import Usage, calc_price
except ImportError:
    raise InputError(
        "--estimate-cost requires genai-prices, which is not installed.", "pip install 'otel-agent-diff[prices]'"
    ) from None

COST_ESTIMATE_NOTE = f"cost is estimated with genai-prices {version('genai-prices')}"


def add_cost_estimate(card: RunCard) -> RunCard:
    """Return `card` with an estimated total cost, or unchanged if it has a cost or a model call has no price."""
    if card.totals.cost is not None:
        return card
    costs = [_estimate_turn_cost(turn, card.started) for turn in card.turns if not turn.error]
    if not costs or None in costs:
        return card
    total_cost = round(sum(cost for cost in costs if cost is not None), 9)
    return replace(card, totals=replace(card.totals, cost=total_cost, is_cost_estimated=True), seal=None)


def _estimate_turn_cost(turn: CardTurn, start_time: str) -> float | None:
    """Return the recorded cost of `turn`, or else its price at the ISO 8601 `start_time`, or else None."""
    if turn.cost is not None or not turn.model or turn.input_tokens is None or turn.output_tokens is None:
        return turn.cost
    usage = Usage(
        input_tokens=turn.input_tokens, output_tokens=turn.output_tokens, cache_read_tokens=turn.cached_tokens
    )
    # Routers prefix the model name with the provider, as in "openai/gpt-4o".
    for model in dict.fromkeys((turn.model, turn.model.rpartition("/")[2])):
        try:
            price = calc_price(usage, model, genai_request_timestamp=datetime.fromisoformat(start_time))
            return float(price.total_price)
        except (LookupError, ValueError):
            continue
    return None
