import pytest
from converters import encode_json_lines

from otel_agent_diff import InputError, diff


def make_step(tool, **fields):
    return {"type": "tool_call", "tool_name": tool, "tool_args": {"n": 1}} | fields


def encode_run(*steps, **fields):
    return encode_json_lines([{"run_id": "r", "steps": steps} | fields])


@pytest.mark.parametrize(
    "row",
    [
        {"run_id": "r", "case_id": "login", "status": "success", "steps": [make_step("a", latency_ms=5, cost_usd=0.5)]},
        {"runId": "r", "testId": "login", "outcome": "PASSED", "events": [make_step("a", durationMs=5, costUsd=0.5)]},
        {
            "run_id": "login",
            "result": {"status": "ok"},
            "trace": [{"name": "a", "toolArgs": {"n": 1}, "error": None, "latency_ms": 9, "cost_usd": 9}],
            "totalLatencyMs": 5,
            "total_cost_usd": 0.5,
        },
    ],
)
def test_run_is_decoded_with_any_key_aliases(load_bytes, row):
    (card,) = load_bytes(encode_json_lines([row]))
    assert card.case == "login"
    assert card.outcome == "ok"
    assert card.totals.cost == 0.5
    assert card.totals.duration_us == 5000
    assert [(step.name, step.ok, step.content.arguments) for step in card.tools] == [("a", True, {"n": 1})]


def test_calls_keep_order_without_latencies(load_bytes):
    def load_card(*tools):
        (card,) = load_bytes(encode_run(*map(make_step, tools), run_id=1))
        return card

    assert diff(load_card("pay", "ship"), load_card("pay", "ship")).verdict == "pass"
    assert diff(load_card("pay", "ship"), load_card("ship", "pay")).verdict == "fail"


@pytest.mark.parametrize("error", ["timed out", {"message": "timed out"}])
@pytest.mark.parametrize("status", ["failed", "error", "timeout"])
def test_run_status_and_step_error_mark_failure(load_bytes, status, error):
    (card,) = load_bytes(encode_run(make_step("a", error=error), status=status))
    assert card.outcome == "failed"
    assert card.tools[0].ok is False


def test_llm_call_is_turn_and_other_step_types_are_ignored(load_bytes):
    model_step, thought_step = {"type": "llm_call", "name": "gpt", "cost_usd": 1}, {"type": "thought", "name": "plan"}
    (card,) = load_bytes(encode_run(model_step, thought_step, make_step("a", cost=2)))
    assert [step.name for step in card.tools] == ["a"]
    assert len(card.turns) == 1
    assert card.totals.cost == 3


def test_tool_call_is_rejected_without_name(load_bytes):
    with pytest.raises(InputError, match="step 2 is a tool call without"):
        load_bytes(encode_run(make_step("a"), make_step(None)))


def test_final_output_is_last_turn_without_time_or_cost(load_bytes):
    (card,) = load_bytes(encode_run(make_step("a", latency_ms=5, cost=2), output="Paid."))
    assert [turn.text for turn in card.turns] == ["Paid."]
    assert card.totals.duration_us == 5000
    assert card.totals.cost == 2


def test_runs_stay_separate_when_run_ids_are_equal(load_bytes):
    assert len(load_bytes(encode_run(make_step("a")) + encode_run(make_step("b")))) == 2
