import json
import random

import pytest
from msgspec.structs import replace
from trace_builder import START_SECONDS, build_trace, format_timestamp, make_call, make_uuid

from otel_agent_diff.card.serialization import encode_card, seal_card
from otel_agent_diff.compare.comparator import compare_cards
from otel_agent_diff.policy.model import Policy, ToolRules
from otel_agent_diff.values.hashing import Hasher

READ, OTHER_READ = make_call("get_claim", {"claim": "c1"}), make_call("get_claim", {"claim": "c2"})
WRITE = make_call("update_claim", {"claim": "c1"})
PROSE, OTHER_PROSE = "The claim is within the policy.", "This one is covered by our terms."
EFFECTS = Policy(gate="effects")
TEMPLATES = [
    "{}",
    "\n  {}\n",
    "```json\n{}\n```",
    "```\n{}\n```",
    "Here is my decision:\n```JSON\n{}\n```\nLet me know if you need more.",
    "<think>The schema is {{decision}}.</think>\n\n{}",
    "I checked the claim.\nFinal Answer: {}",
    "<answer>{}</answer>",
    "{}\n\nI hope that helps.",
]


def build_answer_trace(answer, *calls, **options):
    return build_trace(*calls, reply=answer if isinstance(answer, str) else json.dumps(answer), **options)


def list_answer_paths(result):
    return [path for difference in result.differences if difference.kind == "answer" for path in difference.paths]


@pytest.mark.parametrize("template", TEMPLATES)
@pytest.mark.parametrize("indent", [None, 2])
def test_structured_answer_gates_except_prose(diff, template, indent):
    def build_run(decision, reason):
        return build_answer_trace(
            template.format(json.dumps({"decision": decision, "why": reason}, indent=indent)), READ
        )

    assert diff(build_run("approve", PROSE), build_run("approve", OTHER_PROSE)).verdict == "pass"
    result = diff(build_run("approve", PROSE), build_run("deny", OTHER_PROSE), gate="effects")
    assert (result.verdict, result.reasons, list_answer_paths(result)) == ("fail", ["answer changed"], ["decision"])


@pytest.mark.parametrize(
    ("baseline", "candidate", "verdict"),
    [
        ('{"a": 1, "b": 2}', '```json\n{\n "b": 2.0, "a": 1}\n```', "pass"),
        ({"reasons": [PROSE], "ok": True}, {"reasons": [OTHER_PROSE, "Too old"], "ok": True}, "pass"),
        ({"reason": PROSE}, {"reason": "Covered"}, "pass"),
        ({"reasoning": "x = `1`"}, {"reasoning": "y"}, "pass"),
        ({"reason": "fraud"}, {"reason": "duplicate"}, "fail"),
        ({"reason": PROSE}, {"reason": None}, "fail"),
        ({"reason": PROSE, "ok": True}, {"ok": True}, "fail"),
        ({"decision": "approve"}, {"decision": "I cannot help with that request."}, "fail"),
        ({"query": PROSE}, {"query": OTHER_PROSE}, "fail"),
        ({"amount": 10}, {"amount": "10"}, "fail"),
        ([{"sku": "a"}], [{"sku": "a"}, {"sku": "b"}], "fail"),
        ({"ok": True}, {}, "fail"),
        ({"ok": True}, PROSE, "fail"),
        ({"ok": True, "tags": ["a"]}, '{"ok": true, "ta', "incomplete"),
        ({"ok": True, "tags": ["a"]}, '```json\n{"ok": false, "tags": ["', "fail"),
        ({"ok": "[REDACTED]"}, {"ok": "[REDACTED]"}, "incomplete"),
        ('Use {"a": 1} as the body.', 'Use {"a": 2} as the body.', "pass"),
        ('```json\n{"a": 1}\n```\n' + PROSE * 10, PROSE, "pass"),
        ("[1] is the source.", "[2] is the source.", "pass"),
        (PROSE, "", "fail"),
        (PROSE, " \n", "fail"),
        ("", "", "pass"),
        ("", PROSE, "pass"),
    ],
)
def test_answer_verdict(diff, baseline, candidate, verdict):
    assert diff(build_answer_trace(baseline, READ), build_answer_trace(candidate, READ)).verdict == verdict


@pytest.mark.parametrize("make_id", [make_uuid, lambda seed: 1000 + seed])
def test_generated_id_and_current_time_are_noise(diff, make_id):
    def build_run(seed, answer_seed):
        start = START_SECONDS + seed * 86_400
        answer = {"ticket_id": make_id(answer_seed), "time": format_timestamp(start), "epoch": start}
        return build_answer_trace(answer, make_call("create_ticket", {}, {"ticket_id": make_id(seed)}), start=start)

    assert diff(build_run(1, 1), build_run(2, 2)).verdict == "pass"
    assert diff(build_run(1, 1), build_run(2, 3)).verdict == "fail"
    assert diff(build_run(1, 1), build_run(2, 1)).verdict == "fail"


def test_generated_id_inside_field_is_noise(diff):
    def build_run(ticket_id, answer_id):
        call = make_call("create_ticket", {}, {"ticket_id": ticket_id})
        return build_answer_trace({"url": f"https://desk.example/tickets/{answer_id}"}, call)

    assert diff(build_run("T-1001", "T-1001"), build_run("T-1002", "T-1002")).verdict == "pass"
    assert diff(build_run("T-1001", "T-1001"), build_run("T-1002", "T-1001")).verdict == "fail"


def test_changed_leaf_is_reported(diff):
    """Changing any one leaf of a random answer fails on exactly that path."""
    rng = random.Random(12)
    for _ in range(10):
        answer = {"items": [{"count": rng.randrange(99), "note": PROSE} for _ in range(rng.randrange(1, 5))]}
        baseline, index = build_answer_trace(answer, READ), rng.randrange(len(answer["items"]))
        answer["items"][index] = {"count": 100, "note": OTHER_PROSE}
        assert list_answer_paths(diff(baseline, build_answer_trace(answer, READ))) == [f"items[{index}].count"]


@pytest.mark.parametrize("content", ["none", "tools"])
def test_card_holds_no_answer_content(content):
    answer = {"Alice_Nguyen": "approve", "password": "hunter2"}
    card = build_answer_trace(answer, READ).build_card(content)
    assert not any(word in encode_card(seal_card(card)) for word in (b"Alice", b"approve", b"hunter2"))
    assert card.turns[-1].answer == build_answer_trace(answer | {"password": "x1"}, READ).build_card().turns[-1].answer


def test_field_rules_apply_to_answer(diff, input_kind):
    baseline, candidate = (build_answer_trace({"ok": True, "score": score}, READ) for score in (0.9, 0.91))
    assert (
        diff(baseline, candidate, base=Policy(tools={"answer": ToolRules(ignore_fields=("score",))})).verdict == "pass"
    )
    result = diff(baseline, candidate, base=Policy(tools={"answer": ToolRules(tolerance={"score": 0.1})}))
    assert result.verdict == ("pass" if input_kind == "traces" else "incomplete")


@pytest.mark.parametrize("tool", ["final_result", "final_answer", "set_model_response", "StructuredOutput"])
def test_answer_tool_gates_except_prose(diff, tool):
    def build_run(*calls, **answer):
        return build_trace(*calls, make_call(tool, answer), reply="")

    baseline = build_run(READ, ok=True, why=PROSE)
    assert diff(baseline, build_run(READ, ok=True, why=OTHER_PROSE)).verdict == "pass"
    assert diff(baseline, build_run(READ, ok=True, why=OTHER_PROSE), base=Policy(answer="exact")).verdict == "fail"
    assert diff(baseline, build_run(READ, ok=False, why=PROSE), gate="effects").verdict == "fail"
    assert diff(baseline, build_run(READ, ok=False, why=PROSE), base=Policy(answer="ignore")).verdict == "pass"
    assert diff(build_run(answer=PROSE), build_run(answer=OTHER_PROSE)).verdict == "incomplete"


@pytest.mark.parametrize(
    ("policy", "baseline_calls", "candidate_calls", "verdict"),
    [
        (Policy(), [], [], "incomplete"),
        (EFFECTS, [], [], "incomplete"),
        (EFFECTS, [], [READ], "incomplete"),
        (EFFECTS, [READ], [], "incomplete"),
        (EFFECTS, [READ], [OTHER_READ], "incomplete"),
        (EFFECTS, [READ], [make_call(READ.name, READ.arguments, error="Timeout")], "incomplete"),
        (EFFECTS, [READ, OTHER_READ], [make_call("get_policy"), READ], "pass"),
        (EFFECTS, [READ, WRITE], [WRITE], "pass"),
        (replace(EFFECTS, tools={WRITE.name: ToolRules(optional=True)}), [READ], [WRITE], "pass"),
        (replace(EFFECTS, tools={WRITE.name: ToolRules(optional=True)}), [READ, WRITE], [], "pass"),
    ],
)
def test_answer_rule_settles_unchecked_run(diff, policy, baseline_calls, candidate_calls, verdict):
    baseline, candidate = build_answer_trace(PROSE, *baseline_calls), build_answer_trace(OTHER_PROSE, *candidate_calls)
    result = diff(baseline, candidate, base=policy)
    assert (result.verdict, [gap.missing for gap in result.gaps]) == (verdict, ["answer"] * (verdict == "incomplete"))
    assert diff(baseline, baseline, base=policy).verdict == "pass"
    assert diff(baseline, candidate, base=policy, allow_missing=["answer"]).verdict == "pass"
    assert diff(baseline, candidate, base=replace(policy, answer="ignore")).verdict == "pass"
    exact_policy = replace(policy, answer="exact")
    assert diff(baseline, candidate, base=exact_policy).verdict == "fail"
    assert diff(baseline, build_answer_trace(PROSE, *candidate_calls), base=exact_policy).verdict == "pass"


def test_exact_rule_needs_an_answer(diff):
    result = diff(build_answer_trace("", READ), build_answer_trace(""), base=replace(EFFECTS, answer="exact"))
    assert result.verdict == "incomplete"


@pytest.mark.parametrize(("answer", "verdict"), [({"ok": True}, "incomplete"), (PROSE, "pass")])
def test_unrecorded_answer_is_not_empty(answer, verdict):
    baseline = build_answer_trace(answer, READ).build_stored_card()
    last_turn = replace(baseline.turns[-1], sha256=None, length=None, answer=None)
    candidate = replace(baseline, turns=[*baseline.turns[:-1], last_turn])
    assert compare_cards(baseline, candidate, Policy(), Hasher()).verdict == verdict


@pytest.mark.parametrize(
    ("baseline", "candidate", "verdict"),
    [
        ({"ok": True}, {"ok": True}, "pass"),
        ({"ok": True}, {"ok": False}, "incomplete"),
        ({"ok": True, "why": PROSE}, {"ok": False, "why": OTHER_PROSE}, "incomplete"),
        ({"why": PROSE}, {"why": OTHER_PROSE}, "pass"),
    ],
)
def test_answer_against_format_1_card(baseline, candidate, verdict):
    card = build_answer_trace(baseline, READ).build_stored_card()
    old_card = replace(card, schema_version=1, turns=[replace(turn, answer=None) for turn in card.turns])
    result = compare_cards(old_card, build_answer_trace(candidate, READ).build_card(), Policy(), Hasher())
    assert result.verdict == verdict
    assert result.format_notes
