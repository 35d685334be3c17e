"""Read ATIF trajectories."""

import json
import random

import pytest
from commands import invoke_cli

from otel_agent_diff import diff
from otel_agent_diff.card.serialization import decode_card

USER = {"source": "user", "message": "Refund it."}
ANSWER = {"source": "agent", "message": "Done."}


def make_trajectory(*steps, name="clerk", **fields):
    numbered_steps = [{"step_id": number} | step for number, step in enumerate(steps, 1)]
    agent = {"name": name, "version": "1", "model_name": "model-1"}
    return {"schema_version": "ATIF-v1.8", "session_id": "session", "agent": agent, "steps": numbered_steps} | fields


def make_step(*names, amount=5, results=None, **fields):
    calls = [
        {"tool_call_id": f"call_{index}", "function_name": name, "arguments": {"amount": amount}}
        for index, name in enumerate(names)
    ]
    if results is None:
        results = [{"source_call_id": call["tool_call_id"], "content": "done"} for call in calls]
    return {"source": "agent", "message": "", "tool_calls": calls, "observation": {"results": results}} | fields


@pytest.fixture
def read_cards(tmp_path_factory):
    def read(document):
        directory = tmp_path_factory.mktemp("atif")
        (directory / "trajectory.json").write_text(json.dumps(document, indent=2))
        status, output = invoke_cli(
            "card", directory / "trajectory.json", "--out", directory / "cards", "--content", "all"
        )
        assert status == 0, output
        return [decode_card(path.read_bytes(), "card") for path in (directory / "cards").iterdir()]

    return read


@pytest.fixture
def read_card(read_cards):
    def read(*steps, **fields):
        (card,) = read_cards(make_trajectory(*steps, **fields))
        return card

    return read


def test_turns_usage_and_duration(read_card):
    metrics = {"prompt_tokens": 90, "completion_tokens": 9, "cost_usd": 0.5}
    card = read_card(
        {"source": "system", "message": "Be brief.", "timestamp": "2027-01-01T00:00:00Z"},
        USER | {"message": [{"type": "text", "text": "Refund it."}, {"type": "image", "source": {"path": "a.png"}}]},
        make_step("refund", metrics=metrics, timestamp="2027-01-01T00:00:02Z"),
        ANSWER | {"metrics": metrics, "model_name": "model-2", "timestamp": "2027-01-01T00:00:03Z"},
    )
    assert [turn.model for turn in card.turns] == ["model-1", "model-2"]
    assert card.turns[0].prompt
    assert card.turns[0].input
    assert (card.totals.input_tokens, card.totals.output_tokens, card.totals.cost) == (180, 18, 1)
    assert (card.outcome, card.unfinished, card.totals.duration_us // 1000) == ("ok", [], 3000)


@pytest.mark.parametrize("seed", range(5))
def test_calls_keep_order_with_repeated_ids_and_unordered_timestamps(read_card, seed):
    rng = random.Random(seed)
    turns = [[f"write_{turn}_{index}" for index in range(rng.randint(1, 3))] for turn in range(8)]
    timestamps = [None, "2027-01-01T00:00:00Z", "2027-01-01T00:00:09Z"]
    card = read_card(USER, *(make_step(*names, timestamp=rng.choice(timestamps)) for names in turns))
    assert [(step.name, step.ok) for step in card.tools] == [(name, True) for names in turns for name in names]
    assert len(card.turns) == len(turns)


def test_changed_order_within_step_fails(read_card):
    cards = (read_card(USER, make_step(*names)) for names in (("delete", "create"), ("create", "delete")))
    assert diff(*cards).verdict == "fail"


@pytest.mark.parametrize(
    "steps",
    [
        [make_step("refund", results=[{"content": "done"}])],
        [make_step("refund", results=[{"source_call_id": "call_0", "content": [{"type": "text", "text": "done"}]}])],
        [
            make_step("refund", results=[]),
            {"source": "system", "observation": {"results": [{"source_call_id": "call_0", "content": "done"}]}},
        ],
    ],
)
def test_result_forms_are_equal(read_card, steps):
    assert read_card(USER, *steps).tools[0].result == read_card(USER, make_step("refund")).tools[0].result


def test_one_result_of_several_calls_belongs_to_last(read_card):
    card = read_card(USER, make_step("write_a", "write_b", results=[{"content": "screen"}]))
    assert [step.result is not None for step in card.tools] == [False, True]


def test_error_flag_fails_call(read_card):
    assert read_card(USER, make_step("refund", extra={"tool_result_is_error": True})).tools[0].ok is False


def test_copied_context_is_no_step_and_dispatch_is_no_turn(read_card):
    card = read_card(USER, make_step("refund", is_copied_context=True), make_step("notify", llm_call_count=0), ANSWER)
    assert ([step.name for step in card.tools], len(card.turns)) == (["notify"], 1)


def test_action_without_call_is_incomplete(read_card):
    card = read_card(USER, make_step("find"), make_step(message="`rm -r data`", results=[{"content": ""}]), ANSWER)
    assert diff(card, card).verdict == "incomplete"


@pytest.mark.parametrize("is_referenced", [False, True])
def test_embedded_sub_agent_is_compared(read_card, is_referenced):
    result = {"source_call_id": "call_0", "subagent_trajectory_ref": [{"trajectory_id": "child"}]}
    step = make_step("delegate", results=[result] if is_referenced else None)
    baseline, same, changed = (
        read_card(
            USER,
            step,
            ANSWER,
            subagent_trajectories=[
                make_trajectory(USER, make_step("refund", amount=amount), ANSWER, name="cashier", trajectory_id="child")
            ],
        )
        for amount in (5, 5, 500)
    )
    assert baseline.tools[-1].name == "refund"
    assert baseline.tools[-1].parent is not None
    assert (diff(baseline, same).verdict, diff(baseline, changed).verdict) == ("pass", "fail")


def test_only_run_with_external_steps_is_unfinished(read_cards):
    result = {"source_call_id": "call_0", "subagent_trajectory_ref": [{"trajectory_path": "child.json"}]}
    cards = read_cards(
        [
            make_trajectory(USER, make_step("delegate", results=[result])),
            make_trajectory(USER, make_step("find"), continued_trajectory_ref="next.json"),
            make_trajectory(USER, make_step("refund")),
        ]
    )
    verdicts = {card.tools[0].name: diff(card, card).verdict for card in cards}
    assert verdicts == {"delegate": "incomplete", "find": "incomplete", "refund": "pass"}


@pytest.mark.parametrize(
    ("step", "expected_text"),
    [({"tool_calls": [{}]}, "function_name"), ({"timestamp": "yesterday"}, "is not valid ATIF")],
)
def test_malformed_step_is_rejected(tmp_path, step, expected_text):
    (tmp_path / "trajectory.json").write_text(json.dumps(make_trajectory(ANSWER | step)))
    status, output = invoke_cli("show", tmp_path)
    assert status == 2
    assert expected_text in output
