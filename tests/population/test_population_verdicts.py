"""Which shifts and which missing data decide the verdict of `stats`."""

import pytest
from msgspec.structs import replace
from populations import build_refund_card, compare_runs, get_shift, mix_cards
from trace_builder import START_SECONDS, UNRECORDED, build_trace, format_timestamp, make_call, make_uuid

from otel_agent_diff.card.model import File, Probe, Score
from otel_agent_diff.errors import InputError
from otel_agent_diff.policy.model import Policy, Rule, Thresholds, ToolRules
from otel_agent_diff.population.gating import parse_fail_on
from otel_agent_diff.values.hashing import Hasher
from otel_agent_diff.values.probe_digests import digest_probe_value

CARD = build_refund_card()
PAIRED_AND_UNPAIRED = pytest.mark.parametrize("case_count", [20, 0])


def replace_totals(**totals):
    return replace(CARD, totals=replace(CARD.totals, **totals))


def build_call_card(name, arguments):
    return build_trace(make_call(name, arguments)).build_card("none")


@PAIRED_AND_UNPAIRED
@pytest.mark.parametrize("is_added", [True, False])
def test_write_gates_in_either_direction(case_count, is_added):
    sides = [[CARD] * 40, mix_cards((build_refund_card(5, "delete_account"), 16), (CARD, 24))]
    stats = compare_runs(*(sides if is_added else reversed(sides)), case_count=case_count)
    shift = get_shift(stats, "wrote", "delete_account")
    assert (stats.verdict, shift.gates) == ("fail", True)
    assert (shift.baseline, shift.candidate) == ((0, 0.4) if is_added else (0.4, 0))
    assert shift.interval[0] < shift.candidate - shift.baseline < shift.interval[1]
    assert shift.case_count == 16
    assert int((shift.example.candidate if is_added else shift.example.baseline).run_id[1:]) < 16
    assert get_shift(stats, "called", "delete_account") is None


@pytest.mark.parametrize(
    ("policy", "fail_on", "verdict"),
    [
        (Policy(), (), "pass"),
        (Policy(), ["called"], "fail"),
        (Policy(tools={"get_policy": ToolRules(access="write")}), (), "fail"),
        (Policy(tools={"get_policy": ToolRules(required=True)}), (), "fail"),
        (Policy(tools={"get_policy": ToolRules(ignore=True)}), ["called"], "pass"),
    ],
)
def test_skipped_read_follows_the_policy(policy, fail_on, verdict):
    stats = compare_runs([build_refund_card(5, "get_policy")] * 40, [CARD] * 40, policy=policy, fail_on=fail_on)
    assert stats.verdict == verdict


def test_significant_but_small_shift_does_not_gate():
    writer = build_refund_card(5, "send_email")
    sides = mix_cards((writer, 200), (CARD, 300)), mix_cards((writer, 220), (CARD, 280))
    stats = compare_runs(*sides, case_count=500)
    assert get_shift(stats, "wrote", "send_email").is_significant
    assert stats.verdict == "pass"
    assert compare_runs([CARD] * 500, mix_cards((writer, 20), (CARD, 480)), case_count=500).verdict == "fail"


@pytest.mark.parametrize(
    ("factor", "policy", "fail_on", "verdict"),
    [
        (2, Policy(), (), "pass"),
        (2, Policy(), ["latency"], "fail"),
        (2, Policy(fail_on=frozenset({"time"})), (), "fail"),
        (2, Policy(thresholds=Thresholds(latency_ratio=3)), (), "pass"),
        (1.05, Policy(), ["time"], "pass"),
        (0.5, Policy(), ["time"], "pass"),
    ],
)
def test_mean_gates_when_named_and_larger(factor, policy, fail_on, verdict):
    baseline, candidate = ([replace_totals(duration_us=int(10**6 * scale))] * 40 for scale in (1, factor))
    stats = compare_runs(baseline, candidate, policy=policy, fail_on=fail_on)
    assert get_shift(stats, "latency").is_significant
    assert stats.verdict == verdict


def test_unknown_fail_on_is_refused():
    with pytest.raises(InputError, match="'wording'"):
        parse_fail_on(["cost,wording"])


@PAIRED_AND_UNPAIRED
@pytest.mark.parametrize(
    ("better", "worse"),
    [
        (CARD, replace(CARD, outcome="failed")),
        *(
            (replace(CARD, scores=[better]), replace(CARD, scores=[worse]))
            for better, worse in [
                (Score("quality", passed=True), Score("quality", passed=False)),
                (Score("quality", 0.9), Score("quality", 0.6)),
                (Score("quality", -1), Score("quality", -2)),
                (Score("toxicity", 0.1), Score("toxicity", 0.6)),
                (Score("distance", 0.1, passed=True), Score("distance", 0.9, passed=False)),
            ]
        ),
    ],
)
def test_only_a_worse_result_gates(better, worse, case_count):
    assert compare_runs([better] * 40, [worse] * 40, case_count=case_count).verdict == "fail"
    assert compare_runs([worse] * 40, [better] * 40, case_count=case_count).verdict == "pass"


def test_agreement_finds_a_wrong_argument():
    stats = compare_runs([CARD] * 40, [build_refund_card(50)] * 40)
    shift = get_shift(stats, "agreement")
    assert (stats.reasons, shift.baseline, shift.candidate) == (["agreement on writes: down"], 1, 0)
    assert (shift.case_count, shift.example.case) == (20, "case-0")


def test_agreement_needs_repeats():
    stats = compare_runs([CARD] * 40, [build_refund_card(50)] * 40, case_count=40)
    assert get_shift(stats, "agreement") is None
    assert "arguments were not compared" in stats.notes[0]


def test_unique_wording_does_not_hide_a_wrong_amount():
    def build_side(amount, offset):
        notes = (f"We are sorry about the {'very ' * index}long delay of your order." for index in range(offset, 99))
        return [build_call_card("issue_refund", {"amount": amount, "note": next(notes)}) for _ in range(30)]

    baseline = build_side(5, 0)
    assert compare_runs(baseline, build_side(5, 30), case_count=15).verdict == "pass"
    assert compare_runs(baseline, build_side(50, 30), case_count=15).verdict == "fail"


def test_generated_ids_and_current_times_are_not_a_shift():
    def build_side(seed):
        ticket_id, start = make_uuid(seed), START_SECONDS + seed * 10**6
        create = make_call("create_ticket", {"at": format_timestamp(start)}, {"id": ticket_id})
        return [build_trace(create, make_call("close_ticket", {"id": ticket_id}), start=start).build_card()] * 40

    assert compare_runs(build_side(0), build_side(1)).verdict == "pass"


@pytest.mark.parametrize(
    ("rules", "baseline_value", "candidate_value"),
    [
        (ToolRules(ignore_fields=("value",)), 1, 2),
        (ToolRules(unordered_fields=("value",)), ["a", "b"], ["b", "a"]),
        (ToolRules(prose_fields=("value",)), "We will refund you $49 for it.", "You will get $49 back from us."),
        (ToolRules(access="read"), 1, 2),
    ],
)
def test_agreement_follows_field_rules(rules, baseline_value, candidate_value):
    sides = [[build_call_card("send_note", {"value": value})] * 40 for value in (baseline_value, candidate_value)]
    assert compare_runs(*sides).verdict == "fail"
    assert compare_runs(*sides, policy=Policy(tools={"send_note": rules})).verdict == "pass"


def test_state_gate_compares_files_and_probes():
    def add_state(card, file_digest, total):
        cells = digest_probe_value(f'[{{"total": {total}}}]', Hasher(), 0, 0, False).cells
        files, probes = [File("a.txt", "mod", file_digest * 64)], [Probe("invoices", 1, cells=cells)]
        return [replace(card, files_recorded=True, files=files, probes=probes)] * 40

    policy, baseline = Policy(gate="state"), add_state(CARD, "a", 1)
    assert compare_runs(baseline, add_state(build_refund_card(9, "run_job"), "a", 1), policy=policy).verdict == "pass"
    assert compare_runs(baseline, add_state(CARD, "b", 1), policy=policy).verdict == "fail"
    assert compare_runs(baseline, add_state(CARD, "a", 2), policy=policy).verdict == "fail"
    assert compare_runs(baseline, [CARD] * 40, policy=policy).reasons == ["state missing"]


def test_rule_violations_gate():
    policy = Policy(rules=(Rule("get_secret", max_calls=0),))
    stats = compare_runs([CARD] * 40, [build_refund_card(5, "get_secret")] * 40, policy=policy)
    assert stats.reasons == ["rule violated: up"]


def test_pass_rate_against_curated_baselines():
    """A bad run in the baseline is not an accepted route: only the curated one is."""
    good, bad = build_refund_card(5, "get_policy"), CARD
    sides = mix_cards((bad, 4), (good, 36)), mix_cards((bad, 20), (good, 20))
    stats = compare_runs(*sides, case_count=1, curated=[replace(good, case="case-0")])
    shift = get_shift(stats, "pass_rate")
    assert (shift.baseline, shift.candidate, stats.reasons) == (0.9, 0.5, ["pass rate: down"])
    assert compare_runs(*sides, case_count=1, curated=[replace(good, case="other")]).verdict == "incomplete"
    other_key = [replace(good, case="case-0", key_id="0" * 16)]
    assert "digest keys differ" in compare_runs(*sides, case_count=1, curated=other_key).reasons


def test_curated_run_is_not_judged_against_itself():
    curated = [replace(CARD, case="case-0", run_id="a000000")]
    shift = get_shift(compare_runs([CARD] * 40, [CARD] * 40, case_count=1, curated=curated), "pass_rate")
    assert (shift.baseline_runs, shift.candidate_runs) == (39, 40)


@pytest.mark.parametrize(
    ("counts", "case_count", "size", "additional_runs"),
    [((30, 30), 15, 30, 0), ((29, 29), 1, 29, 1), ((10, 30), 10, 15, 15), ((10, 990), 0, 19.8, 6)],
)
def test_too_few_runs(counts, case_count, size, additional_runs):
    stats = compare_runs([CARD] * counts[0], [CARD] * counts[1], case_count=case_count)
    assert (stats.test.sample_size, stats.test.additional_runs) == (size, additional_runs)
    assert stats.verdict == ("incomplete" if additional_runs else "pass")


def test_small_sample_can_fail():
    assert compare_runs([CARD] * 12, [build_refund_card(5, "delete_account")] * 12, case_count=1).verdict == "fail"


@PAIRED_AND_UNPAIRED
def test_missing_tokens_are_not_zero(case_count):
    candidate = mix_cards((CARD, 20), (replace_totals(input_tokens=None), 20))
    stats = compare_runs([CARD] * 40, candidate, case_count=case_count)
    shift = get_shift(stats, "tokens")
    assert (stats.verdict, shift.candidate, shift.candidate_runs) == ("pass", shift.baseline, 20)
    assert compare_runs([CARD] * 40, candidate, case_count=case_count, fail_on=["tokens"]).reasons == ["tokens missing"]


@pytest.mark.parametrize(
    ("baseline", "candidate", "reason"),
    [
        (CARD, replace(CARD, tools=CARD.tools[:1], unfinished=["no root span"]), "spans missing"),
        (CARD, replace(CARD, outcome="unknown"), "spans missing"),
        (*[build_call_card("issue_refund", UNRECORDED)] * 2, "arguments missing"),
        (CARD, replace(build_refund_card(50), key_id="0" * 16), "digest keys differ"),
        (replace(CARD, scores=[Score("quality", 1)]), CARD, "scores missing"),
    ],
)
def test_missing_data_is_incomplete(baseline, candidate, reason):
    stats = compare_runs([baseline] * 40, [candidate] * 40)
    assert (stats.verdict, stats.reasons[0]) == ("incomplete", reason)


def test_allow_missing_accepts_a_gap_but_claims_no_agreement():
    side = [build_call_card("issue_refund", UNRECORDED)] * 40
    stats = compare_runs(side, side, policy=Policy(allow_missing=frozenset({"arguments"})))
    assert (stats.verdict, get_shift(stats, "agreement")) == ("pass", None)


def test_rare_unfinished_runs_are_left_out_unless_they_increase():
    unfinished = replace(CARD, unfinished=["no root span"])
    stats = compare_runs([CARD] * 500, mix_cards((unfinished, 1), (CARD, 499)), case_count=0)
    assert (stats.verdict, stats.gaps[0].message) == ("pass", "1 of 500 candidate runs are unfinished or lost spans")
    assert compare_runs([CARD] * 500, mix_cards((unfinished, 20), (CARD, 480)), case_count=0).verdict == "incomplete"


def test_first_rule_violation_fails_without_significance():
    policy = Policy(rules=(Rule("get_secret", max_calls=0),))
    violating = mix_cards((build_refund_card(5, "get_secret"), 1), (CARD, 39))
    assert compare_runs([CARD] * 40, violating, policy=policy).reasons == ["rule violated"]
    stats = compare_runs(violating, violating, policy=policy)
    assert stats.verdict == "pass"
    assert any("1 baseline and 1 candidate runs violate" in note for note in stats.notes)


@PAIRED_AND_UNPAIRED
@pytest.mark.parametrize(("tool", "verdict"), [("issue_refund", "fail"), ("get_order", "pass")])
def test_more_failed_writes_gate(case_count, tool, verdict):
    cards = [build_trace(make_call(tool, {"id": 7}, error=error)).build_card("none") for error in (None, "Timeout")]
    sides = [[card] * 40 for card in cards]
    assert compare_runs(*sides, case_count=case_count).verdict == verdict
    assert compare_runs(*reversed(sides), case_count=case_count).verdict == "pass"


@pytest.mark.parametrize(("amount", "gates"), [(49, False), (490, True)])
def test_agreement_compares_the_facts_of_unique_prose(amount, gates):
    def build_side(amount, start, day):
        bodies = (
            f"We refunded ${amount} on May {day}, and we are{' so' * index} sorry."
            for index in range(start, start + 12)
        )
        return [build_call_card("send_email", {"to": "ann@example.com", "body": body}) for body in bodies]

    stats = compare_runs(build_side(49, 0, 1), build_side(amount, 12, 2), case_count=1)
    assert get_shift(stats, "agreement").gates == gates
