import random

import pytest
from msgspec.structs import replace
from trace_builder import START_SECONDS, build_trace, format_timestamp, make_call, make_uuid

from otel_agent_diff.card.serialization import encode_card
from otel_agent_diff.compare.answer_facts import is_facts_rule_applicable
from otel_agent_diff.compare.comparator import compare_cards
from otel_agent_diff.compare.model import IgnoreReason
from otel_agent_diff.compare.prose import is_prose_field
from otel_agent_diff.policy.model import Policy, ToolRules
from otel_agent_diff.values.facts import MAX_FACT_COUNT
from otel_agent_diff.values.hashing import Hasher

PROSE = Policy(gate="effects", tools={"*": ToolRules(prose_fields=("body",))})
FACTS = Policy(gate="effects", answer="facts")
REFUND = "We have refunded $49 for order W123."
READ = make_call("get_balance", {"account": "a"})


def send_email(body, to="ann@example.com"):
    return make_call("send_email", {"to": to, "body": body})


def build_cards(traces, content="none"):
    return [trace.build_card(content) for trace in traces]


def compare_last(cards, policy=PROSE):
    """Compare the last of `cards` with the first, in a case whose baselines are all but the last."""
    return compare_cards(cards[0], cards[-1], policy, Hasher(), cards[:-1])


def compare_calls(*runs, content="none", policy=PROSE):
    traces = [build_trace(*calls, seed=seed, start=START_SECONDS + seed * 90_000) for seed, calls in enumerate(runs)]
    return compare_last(build_cards(traces, content), policy)


def compare_bodies(*bodies, content="none"):
    return compare_calls(*([send_email(body)] for body in bodies), content=content)


def compare_answers(*replies, calls=(READ,), content="none"):
    traces = [build_trace(*calls, seed=seed, reply=reply) for seed, reply in enumerate(replies)]
    return compare_last(build_cards(traces, content), FACTS)


def list_fact_changes(result):
    changes = [change for difference in result.differences if difference.gates for change in difference.changes]
    return [(change.lost_facts, change.gained_facts) for change in changes]


@pytest.mark.parametrize("content", ["none", "all"])
@pytest.mark.parametrize(
    ("body", "verdict"),
    [
        ("Order #W123: 49.00 USD is on its way back to you!", "pass"),
        ("We have refunded $490 for order W123.", "fail"),
        ("We have refunded $49 for order W124.", "fail"),
        ("We have refunded order W123.", "fail"),
        (f"{REFUND} You also get $20.", "fail"),
        (f"{REFUND} See example.org/claim.", "fail"),
        (f"{REFUND} Write to eve@example.org.", "fail"),
        ("", "fail"),
        (None, "fail"),
    ],
)
def test_one_baseline_fixes_its_facts(body, verdict, content):
    assert compare_bodies(REFUND, body, content=content).verdict == verdict


def test_reworded_field_is_listed():
    (ignored,) = compare_bodies(REFUND, "We will not refund $49 for W123.").excused
    assert (ignored.name, ignored.path, ignored.reason) == ("send_email", "body", IgnoreReason.WORDING)


def test_changed_facts_are_named_where_content_allows():
    bodies = REFUND, REFUND.replace("$49", "$490")
    assert list_fact_changes(compare_bodies(*bodies, content="tools")) == [(["$49"], ["$490"])]
    assert list_fact_changes(compare_bodies(*bodies)) == [(["a number"], ["a number"])]


@pytest.mark.parametrize(
    ("body", "verdict"),
    [
        ("You get $49 back.", "pass"),
        ("You get $49 back within 7 days; see https://example.com/help.", "pass"),
        ("You get $490 back within 5 days.", "fail"),
        ("You get $49 back; see https://example.org/help.", "fail"),
    ],
)
def test_several_baselines_fix_shared_facts(body, verdict):
    baselines = "We refund $49 within 5 days.", "Your $49 is on its way. See https://example.com/help."
    assert compare_bodies(*baselines, body).verdict == verdict


def test_no_number_is_gained_where_baselines_state_the_same():
    assert compare_bodies("We refund $49.", "You get 49 USD.", "You get $49 and $20.").verdict == "fail"


def test_baselines_agree_for_each_recipient():
    def send_both(template, amounts):
        return [send_email(template.format(amount), to) for amount, to in zip(amounts, ["ann", "bob"], strict=True)]

    baselines = send_both("You get ${}.", [49, 20]), send_both("We sent you {} USD.", [49, 20])[::-1]
    assert compare_calls(*baselines, send_both("Here is ${}.", [49, 20])).verdict == "pass"
    assert compare_calls(*baselines, send_both("Here is ${}.", [20, 49])).verdict == "fail"


@pytest.mark.parametrize("ids", [[101, 102, 103], ["T-101", "T-102", "T-103"], list(map(make_uuid, range(3)))])
@pytest.mark.parametrize("template", ["Ticket {} is open", "See https://example.com/tickets/{}"])
def test_generated_ids_are_noise(ids, template):
    def build_calls(generated, quoted, remark):
        return [make_call("create_ticket", {}, {"id": generated}), send_email(f"{template.format(quoted)} {remark}")]

    baselines = build_calls(ids[0], ids[0], "for you."), build_calls(ids[1], ids[1], "as of now.")
    for case in (baselines[:1], baselines):
        assert compare_calls(*case, build_calls(ids[2], ids[2], "at last.")).verdict == "pass"
        assert compare_calls(*case, build_calls(ids[2], "X-999", "at last.")).verdict == "fail"


def test_current_times_are_noise():
    first, second = format_timestamp(START_SECONDS), format_timestamp(START_SECONDS + 90_000)
    assert (first[:16], second[:16]) == ("2027-01-15T08:00", "2027-01-16T09:00")
    for baseline in (f"Paid at {first}.", "Paid on January 15, 2027 at 8:00 AM."):
        assert compare_bodies(baseline, f"It was paid at {second}.").verdict == "pass"
        assert compare_bodies(baseline, "It was paid on March 3.").verdict == "fail"


@pytest.mark.parametrize(
    ("date", "verdict"),
    [("March 1, 2027", "pass"), ("March 1st", "pass"), ("March 2, 2027", "fail"), ("2028-03-01", "fail")],
)
def test_date_may_omit_its_year(date, verdict):
    assert compare_bodies("It is due on 2027-03-01.", f"Please pay by {date}.").verdict == verdict


@pytest.mark.parametrize(
    ("tool", "later_calls", "verdict"),
    [
        ("transfer_to_human_agents", [], "pass"),
        ("escalate", [READ], "pass"),
        ("escalate", [make_call("delete_account")], "fail"),
        ("run_task", [], "fail"),
        ("transfer_money", [], "fail"),
    ],
)
def test_only_argument_is_free_only_in_final_call(tool, later_calls, verdict):
    bodies = "The user wants to cancel the order.", "This user asks us for a cancellation."
    result = compare_calls(*([make_call(tool, {"body": body}), *later_calls] for body in bodies))
    assert result.verdict == verdict
    assert is_prose_field(result.baseline, 0, "body") is (verdict == "pass")


def test_final_call_needs_two_baselines_to_fix_a_fact():
    def compare_summaries(*bodies):
        return compare_calls(*([make_call("transfer_to_human", {"body": body})] for body in bodies)).verdict

    assert compare_summaries(REFUND, "The user has 2 questions.") == "pass"
    assert compare_summaries(REFUND, "The user should see example.org.") == "fail"
    assert compare_summaries(REFUND, "It is about W123.", "It is about W124.") == "fail"


@pytest.mark.parametrize(("path", "verdict"), [("notes.md", "pass"), ("auth.py", "fail"), ("requirements.txt", "fail")])
def test_file_content_is_free_only_in_document(path, verdict):
    policy = Policy(tools={"write_file": ToolRules(prose_fields=("content",))})
    runs = ([make_call("write_file", {"path": path, "content": text})] for text in ("return True", "return False"))
    assert compare_calls(*runs, policy=policy).verdict == verdict


def test_unknown_facts_are_incomplete():
    numbers = " ".join(map(str, range(MAX_FACT_COUNT + 1)))
    bodies = f"The rows are {numbers}", f"These are the rows: {numbers}"
    assert compare_bodies(*bodies).verdict == "incomplete"
    assert compare_bodies(*bodies, content="tools").verdict == "pass"
    baseline, candidate = build_cards(build_trace(send_email(body)) for body in (REFUND, f"Hello. {REFUND}"))
    baseline.tools[0].facts = None
    assert compare_last([baseline, candidate]).verdict == "incomplete"


def test_other_baseline_without_facts_is_incomplete():
    bodies = "It is about W123.", "The order is W123.", "It is about W124."
    calls = [make_call("transfer_to_human", {"body": body}) for body in bodies]
    cards = build_cards(build_trace(call, seed=seed) for seed, call in enumerate(calls))
    cards[1].tools[0].facts = None
    assert compare_last(cards).verdict == "incomplete"


def test_cards_hold_facts_of_writes_and_answer_only():
    card = build_trace(make_call("search", {"query": "invoice 4711"}), send_email(REFUND), reply="It is $49.")
    card = card.build_stored_card()
    assert [step.facts and list(step.facts) for step in card.tools] == [None, ["body", "to"]]
    assert [bool(turn.facts) for turn in card.turns] == [False, False, True]
    assert b"W123" not in encode_card(card)


@pytest.mark.parametrize("seed", range(25))
def test_changed_amount_always_fails(seed):
    rng = random.Random(seed)

    def write_body(cents):
        amount = rng.choice(["${:,.2f}", "{:.2f} USD", "**${:.2f}**"]).format(cents / 100)
        return rng.choice(["We sent {}.", "{} is yours", "Refund ({}), in 3-5 days", "Hi,\n\ntotal: {}!"]).format(
            amount
        )

    cents = rng.randrange(600, 10**7)
    baselines = [write_body(cents) for _ in range(rng.randint(1, 4))]
    assert compare_bodies(*baselines, f"Hello. {baselines[0]}").verdict == "pass"
    assert compare_bodies(*baselines, write_body(rng.choice([cents * 10, cents + 1, -cents]))).verdict == "fail"


@pytest.mark.parametrize("calls", [(READ,), ()])
@pytest.mark.parametrize(
    ("reply", "verdict"),
    [("There are 1200 dollars, from 3 deposits.", "pass"), ("There is $120.", "fail"), ("I do not know.", "fail")],
)
def test_answer_states_shared_facts(calls, reply, verdict):
    assert (
        compare_answers("It is $1,200, after 2 fees.", "You have 1200.00 USD.", reply, calls=calls).verdict == verdict
    )


def test_lost_answer_fact_is_named():
    result = compare_answers("It is $1,200.", "You have 1200 USD.", "It is $120.", content="all")
    assert list_fact_changes(result) == [(["$1,200"], [])]


def test_answer_tool_states_shared_facts():
    def compare_final_answers(*texts):
        return compare_calls(*([READ, make_call("final_answer", {"answer": text})] for text in texts), policy=FACTS)

    baselines = "The balance of the account is $49.", "You have 49 dollars in the account."
    assert compare_final_answers(*baselines, "There is a total of $49 in it.").verdict == "pass"
    assert compare_final_answers(*baselines, "There is a total of $490 in it.").verdict == "fail"


@pytest.mark.parametrize(
    ("calls", "replies", "is_applicable"),
    [
        ([READ], ["It is 49.", "You have $49."], True),
        ([READ], ["It is 49."], False),
        ([READ], ["It is 49.", "It is 50."], False),
        ([send_email(REFUND)], ["It is 49.", "You have $49."], False),
    ],
)
def test_facts_rule_needs_two_baselines_without_writes(calls, replies, is_applicable):
    result = compare_answers(*replies, "It is 7.", calls=calls)
    assert result.verdict == ("fail" if is_applicable else "pass")
    baselines = build_cards(build_trace(*calls, reply=reply) for reply in replies)
    assert is_facts_rule_applicable(baselines, FACTS, Hasher()) is is_applicable


@pytest.mark.parametrize("index", range(3))
def test_answer_without_facts_is_incomplete(index):
    cards = build_cards(build_trace(READ, seed=seed, reply=f"It is 49{'!' * seed}") for seed in range(3))
    cards[index].turns[-1] = replace(cards[index].turns[-1], facts=None)
    assert compare_last(cards, FACTS).verdict == "incomplete"


@pytest.mark.parametrize("content", ["none", "all"])
@pytest.mark.parametrize(
    ("baseline", "candidate", "verdict"),
    [
        *(("$49", amount, "pass") for amount in ("49", "49 dollars", "USD 49", "49 CAD", "\u2013 $49")),
        *(("$49", amount, "fail") for amount in ("€49", "49 EUR", "49 cents", "49%", "49 yen", "\u2013$49")),
        ("49 USD", "49 CAD", "fail"),
        ("49 USD", "$49", "pass"),
        ("€49", "49 euros", "pass"),
        ("49", "€49", "pass"),
    ],
)
def test_unit_may_be_omitted_but_not_replaced(baseline, candidate, verdict, content):
    bodies = f"We have refunded {baseline} to you.", f"Your refund of {candidate} is on the way."
    assert compare_bodies(*bodies, content=content).verdict == verdict


def test_answer_must_not_replace_the_currency():
    assert compare_answers("It is $120.", "You have 120 USD.", "It is €120.").verdict == "fail"
