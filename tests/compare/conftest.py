import pytest

from otel_agent_diff.compare.comparator import compare_cards
from otel_agent_diff.policy.model import build_policy
from otel_agent_diff.values.hashing import Hasher


@pytest.fixture(params=["traces", "cards", "card and trace"])
def input_kind(request):
    return request.param


@pytest.fixture
def diff(input_kind):
    """Compare two trace builders as traces, as stored content-free cards, and as one of each."""

    def compare_traces(baseline, candidate, **policy):
        baseline_card = baseline.build_card() if input_kind == "traces" else baseline.build_stored_card()
        candidate_card = candidate.build_stored_card() if input_kind == "cards" else candidate.build_card()
        return compare_cards(baseline_card, candidate_card, build_policy(**policy), Hasher())

    return compare_traces
