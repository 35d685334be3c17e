from pathlib import Path

import pytest
from trace_builder import build_trace, make_call

from otel_agent_diff.sources.loader import load_cards
from otel_agent_diff.values.hashing import Hasher

FIXTURES = sorted((Path(__file__).parents[1] / "fixtures").glob("research-*.jsonl"))


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: path.stem)
def test_steps_are_equal_across_frameworks(path):
    (card,), (reference_card,) = load_cards([path], "none", Hasher()), load_cards([FIXTURES[0]], "none", Hasher())
    names = ["ask_pricing", "web_search", "fetch_page", "ask_reviews", "web_search", "fetch_page", "save_report"]
    assert [step.name for step in card.tools] == names
    assert [step.parent for step in card.tools] == [None, 0, 0, None, 3, 3, None]
    assert [step.arguments for step in card.tools] == [step.arguments for step in reference_card.tools]
    assert len(card.turns) == 9
    assert card.outcome == "ok"


def test_retrieval_and_memory_are_steps_but_synthetic_tool_is_not():
    builder = build_trace()
    for operation in ("retrieval", "search_memory", "execute_tool"):
        builder.now_ns += 10**7
        attributes = {"gen_ai.operation.name": operation, "gen_ai.tool.name": "(merged tools)"}
        builder.add_span(operation, builder.spans[0], attributes)
    assert [step.kind for step in builder.build_card().tools] == ["retrieval", "memory"]


def test_call_fails_on_span_error_or_error_result():
    card = build_trace(
        make_call("a", error="Timeout"), make_call("b", result={"isError": True}), make_call("c")
    ).build_card()
    assert [step.ok for step in card.tools] == [False, False, True]
