import pytest
from converters import encode_json_lines

from otel_agent_diff import InputError, diff


def encode_session(*rows, session_id="s"):
    rows = {"kind": "session_open"}, *rows
    return encode_json_lines({"ts": 1 + index / 10, "session_id": session_id} | row for index, row in enumerate(rows))


def make_row(tool, usd=0.0, latency_ms=0, kind="tool_ok", **args):
    return {"kind": kind, "tool": tool, "args": args, "usd": usd, "latency_ms": latency_ms}


def test_session_totals_sum_calls_and_exclude_denied_rows(load_bytes):
    denied_rows = [make_row("wire", 9, 500, kind=f"{guard}_denied") for guard in ("tool", "budget", "egress")]
    rows = make_row("search", 0.0012, 220, q="x"), *denied_rows, make_row("summarize", 0.038, 1100)
    (card,) = load_bytes(encode_session(*rows))
    assert [(step.name, step.duration_us) for step in card.tools] == [("search", 220_000), ("summarize", 1_100_000)]
    assert card.totals.cost == 0.0392
    assert card.totals.duration_us == 1_320_000


def test_interleaved_sessions_are_separate_runs(load_bytes):
    first_lines = encode_session(make_row("a"), make_row("a")).splitlines(keepends=True)
    second_lines = encode_session(make_row("b"), make_row("c"), session_id=7).splitlines(keepends=True)
    cards = load_bytes(b"".join(line for pair in zip(first_lines, second_lines, strict=True) for line in pair))
    assert sorted([step.name for step in card.tools] for card in cards) == [["a", "a"], ["b", "c"]]


def test_tool_error_row_is_failed_step(load_bytes):
    assert not load_bytes(encode_session(make_row("a", kind="tool_error")))[0].tools[0].ok


def test_row_is_rejected_when_kind_is_unknown(load_bytes):
    with pytest.raises(InputError, match=r"line 2.*'tool_maybe'"):
        load_bytes(encode_session(make_row("a", kind="tool_maybe")))


def test_calls_keep_order_without_latencies(load_bytes):
    def load_card(*tools):
        (card,) = load_bytes(encode_session(*map(make_row, tools)))
        return card

    assert diff(load_card("pay", "ship"), load_card("pay", "ship")).verdict == "pass"
    assert diff(load_card("pay", "ship"), load_card("ship", "pay")).verdict == "fail"
