import random

from trace_builder import UNRECORDED, TraceBuilder, build_trace, encode_attributes, make_call


def test_card_is_independent_of_span_order_and_repetition():
    for seed in range(50):
        rng = random.Random(seed)
        sub_agent_turns = (make_call("get_a", {"n": 1}), [make_call("put_b"), make_call("get_c")])
        turns = [
            [
                make_call(rng.choice(["get_x", "put_y"]), {"n": index}, turns=rng.choice([(), sub_agent_turns]))
                for index in range(width)
            ]
            for width in rng.choices([1, 2, 3], k=4)
        ]
        builder = build_trace(*turns, seed=seed)
        expected = builder.build_stored_card()
        builder.spans += rng.sample(builder.spans, 3)
        rng.shuffle(builder.spans)
        assert builder.build_stored_card() == expected


def test_nested_duplicate_spans_and_parent_usage_count_once():
    builder = build_trace(make_call("get_a"))
    agent, *steps = builder.spans
    agent["attributes"] += encode_attributes({"gen_ai.usage.input_tokens": 200})
    builder.spans += [
        span | {"spanId": f"{index + 1:016x}", "parentSpanId": span["spanId"]} for index, span in enumerate(steps)
    ]
    card = builder.build_card()
    assert len(card.tools) == 1
    assert len(card.turns) == 2
    assert card.totals.input_tokens == 200


def test_calls_without_spans_are_recovered_from_messages():
    builder = build_trace(make_call("get_a", {"n": 1}, UNRECORDED))
    expected = builder.build_card().tools[0].arguments
    builder.spans = [span for span in builder.spans if not span["name"].startswith("execute_tool")]
    assert [step.arguments for step in builder.build_card().tools] == [expected]


def test_orphan_spans_are_kept_and_counted():
    builder = build_trace(make_call("get_a"))
    del builder.spans[0]
    card = builder.build_card()
    assert len(card.tools) == 1
    assert card.orphans == 3
    assert card.outcome == "unknown"


def test_parent_cycle_loses_no_step():
    builder = build_trace(make_call("get_a"), make_call("get_b"))
    builder.spans[0]["parentSpanId"] = builder.spans[-1]["spanId"]
    assert [step.name for step in builder.build_card().tools] == ["get_a", "get_b"]


def test_deep_tree_does_not_overflow_stack():
    builder, parent = TraceBuilder(), None
    for depth in range(3000):
        parent = builder.add_span(
            "t", parent, {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": f"t{depth}"}
        )
    assert [step.parent for step in builder.build_stored_card().tools] == [None, *range(2999)]
