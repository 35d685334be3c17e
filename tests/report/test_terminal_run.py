"""The tree view of one run."""

from msgspec.structs import replace
from trace_builder import build_trace, make_call

from otel_agent_diff.report.terminal.buffer import TextBuffer
from otel_agent_diff.report.terminal.run import write_run_tree


def render_tree_lines(card):
    buffer = TextBuffer()
    write_run_tree(buffer, card)
    return buffer.render_plain().splitlines()[2:-2]


def test_tree_nests_sub_agent_under_parent_step():
    trace = build_trace(make_call("ask", {"q": "price"}, turns=(make_call("fetch", error="Timeout"),)))
    assert render_tree_lines(trace.build_card()) == [
        "├─ user  Help me.",
        "├─ turn 1 model-1",
        '├─ 1 ask  q="price" → "ok"',
        "│  ├─ input  Help me.",
        "│  ├─ turn 3 model-1",
        "│  ├─ 2 fetch  failed (Timeout)",
        '│  └─ turn 4 model-1  "Done."',
        '└─ turn 2 model-1  "Done."',
    ]


def test_tree_shows_every_step_of_deep_run():
    card = build_trace(make_call("ask")).build_card()
    steps = [replace(card.tools[0], parent=index - 1 if index else None) for index in range(3000)]
    assert sum(" ask" in line for line in render_tree_lines(replace(card, tools=steps))) == 3000
