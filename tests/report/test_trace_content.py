"""Check that reports show changed prompts and tool definitions, the user's messages, and error messages."""

import json
import random

import pytest
from commands import invoke_cli
from trace_builder import build_trace, encode_attributes, make_call

from otel_agent_diff.compare.model import TextEdit
from otel_agent_diff.compare.text_edits import list_text_edits

FILLER = "Answer politely and keep each reply short. " * 30
REFUND = make_call("issue_refund", {"amount": 49})


def define_refund_tool(description="Refund an invoice in dollars.", **properties):
    return {"type": "function", "function": {"name": "issue_refund", "description": description} | properties}


def build_run(*, limit=50, tools=None, call=REFUND, **options):
    run = build_trace(call, prompt=f"{FILLER}Never refund more than {limit} dollars.\n{FILLER}", **options)
    return run.set_tool_definitions(tools or [define_refund_tool()])


def build_failed_run(status_message="", exception_message=None, **options):
    run = build_run(call=make_call("issue_refund", {"amount": 49}, error="GatewayError"), **options)
    run.spans[2]["status"]["message"] = status_message
    if exception_message:
        attributes = encode_attributes({"exception.message": exception_message})
        run.spans[2]["events"] = [{"name": "exception", "attributes": attributes}]
    return run


@pytest.fixture
def run_diff(tmp_path):
    def run(baseline, candidate, *options):
        paths = baseline.write_otlp(tmp_path / "a.jsonl"), candidate.write_otlp(tmp_path / "b.jsonl")
        return invoke_cli(*paths, *options)[1]

    return run


@pytest.fixture
def run_show(tmp_path):
    def run(trace, *options, policy=""):
        (tmp_path / "policy.toml").write_text(policy)
        return invoke_cli(
            "show", trace.write_otlp(tmp_path / "run.jsonl"), "--policy", tmp_path / "policy.toml", *options
        )[1]

    return run


@pytest.mark.parametrize("report_format", ["text", "markdown", "junit"])
@pytest.mark.parametrize("is_suite", [False, True])
def test_report_shows_word_diffs(tmp_path, report_format, is_suite):
    for side, limit, unit in (("a", 50, "dollars"), ("b", 500, "cents")):
        (tmp_path / side).mkdir()
        for seed in range(2 if is_suite else 1):
            tools = [define_refund_tool(f"Refund an invoice in {unit}.")]
            run = build_run(limit=limit, tools=tools, seed=seed + limit, user=f"Refund order {seed}.")
            run.write_otlp(tmp_path / side / f"{seed}.jsonl")
    inputs = (tmp_path / side / ("" if is_suite else "0.jsonl") for side in "ab")
    report = invoke_cli(*inputs, "--format", report_format)[1]
    assert report.count("more than [-50-]{+500+} dollars") == (2 if is_suite and report_format == "junit" else 1)
    assert "issue_refund, description: Refund an invoice in [-dollars-]{+cents+}." in report
    assert FILLER[:100] not in report


def test_json_names_changed_added_and_removed_definitions(run_diff):
    old = [define_refund_tool(required=["id"]), {"name": "close_ticket"}]
    new = [{"name": "delete_account"}, define_refund_tool(required=["id", "reason"], strict=True)]
    (change,) = json.loads(run_diff(build_run(tools=old), build_run(tools=new), "--format", "json"))["configuration"]
    assert [(edit["tool"], edit["path"], edit["how"]) for edit in change["edits"]] == [
        ("close_ticket", "", "removed"),
        ("delete_account", "", "added"),
        ("issue_refund", "required", "changed"),
        ("issue_refund", "strict", "added"),
    ]
    assert {"kind": "added", "text": ', "reason"'} in change["edits"][2]["words"]


def diff_prompts(old, new) -> list[TextEdit]:
    cards = [build_trace(prompt=prompt).build_card() for prompt in (old, new)]
    return list_text_edits("prompt", *cards, [card.turns[0].prompt for card in cards])


@pytest.mark.parametrize("seed", range(20))
def test_word_diff_of_short_prompts_restores_both(seed):
    rng = random.Random(seed)
    old, new = (" ".join([first, *rng.choices(["a", "to", "b,", "\n1.5", "返金"], k=8)]) for first in ("Do", "Never"))
    (edit,) = diff_prompts(old, new)
    assert "".join(run.text for run in edit.words if run.kind != "added") == old
    assert "".join(run.text for run in edit.words if run.kind != "removed") == new


def test_word_diff_marks_uncompared_rest():
    (edit,) = diff_prompts(f"Do {FILLER * 200} yes", f"Never {FILLER * 200} no")
    assert edit.words[-1].kind == "truncated"


def test_rewritten_prompt_fits_one_screen(run_diff):
    old, new = (
        build_trace(REFUND, prompt="".join(f" {word}\x1b[2J {FILLER[:200]}" for _ in range(50)))
        for word in ("yes", "no")
    )
    report = run_diff(old, new)
    assert len(report.splitlines()) <= 24
    assert "more edits" in report
    assert "\x1b" not in report
    assert run_diff(old, new, "--all").count("{+no+}") == 50


def test_card_holds_each_prompt_once():
    card = build_trace(REFUND, REFUND, make_call("ask", turns=(REFUND,))).build_card()
    assert card.prompts == {card.turns[0].prompt: "Be brief."}
    assert list(card.toolsets[card.turns[0].tools]) == ["any"]


def test_show_prints_entire_user_message(run_show):
    report = run_show(build_run(user=f"{FILLER[:300]} Yes, confirmed."))
    assert report.index("├─ user  Answer politely") < report.index("confirmed.") < report.index("issue_refund")


@pytest.mark.parametrize(
    ("status_message", "exception_message"),
    [("card expired", None), ("", "card expired"), ("GatewayError: card expired", "card expired")],
)
def test_reports_show_tool_error_message(run_diff, run_show, status_message, exception_message):
    def build_candidate():
        return build_failed_run(status_message, exception_message)

    assert run_show(build_candidate()).count("card expired") == 1
    for report_format in ("text", "markdown", "junit"):
        assert "card expired" in run_diff(build_run(), build_candidate(), "--format", report_format)
    report = json.loads(run_diff(build_run(), build_candidate(), "--format", "json", "--content", "tools"))
    assert report["first"]["errors"] == {"a": None, "b": "card expired"}


def test_full_report_shows_every_error_message(run_diff):
    calls = [make_call(f"send_{number}", error="GatewayError") for number in range(5)]
    candidate = build_trace(*calls)
    for number, span in enumerate(candidate.spans[2::2]):
        span["status"]["message"] = f"gateway {number} is down"
    report = run_diff(build_trace(), candidate, "--all")
    assert [report.count(f"gateway {number} is down") for number in range(5)] == [1] * 5


def test_show_prints_failed_result_after_long_arguments(run_show):
    call = make_call("issue_refund", dict.fromkeys("abc", FILLER), {"error": "card expired"})
    assert 'error  {"error": "card expired"}' in run_show(build_run(call=call))


@pytest.mark.parametrize("has_tool_message", [False, True])
def test_user_role_message_after_call_is_shown_unless_it_is_the_result(run_show, has_tool_message):
    run = build_run()
    (attribute,) = (item for item in run.spans[3]["attributes"] if item["key"] == "gen_ai.input.messages")
    messages = json.loads(attribute["value"]["stringValue"])
    response = {"type": "tool_call_response", "id": messages[0]["parts"][0]["id"], "response": "ok"}
    messages += [{"role": "tool", "parts": [response]}] if has_tool_message else []
    messages.append({"role": "user", "parts": [{"type": "text", "content": "Stop there."}]})
    attribute["value"]["stringValue"] = json.dumps(messages)
    assert ("user  Stop there." in run_show(run)) is has_tool_message


def test_error_message_is_not_compared(run_diff):
    assert run_diff(build_failed_run("after 31 ms"), build_failed_run("after 45 ms")).startswith("PASS")


@pytest.mark.parametrize("content", ["none", "all"])
@pytest.mark.parametrize("change", [{"limit": 500}, {"model": "model-2"}, {"tools": [{"name": "other"}]}])
def test_stable_lines_include_configuration(run_show, change, content):
    baseline, rerun, changed = (
        run_show(build_run(**options), "--stable", "--content", content) for options in ({}, {"seed": 1}, change)
    )
    assert baseline == rerun != changed


def send_email(**arguments):
    return make_call("send_email", {"to": "zoe"} | arguments)


@pytest.mark.parametrize(
    ("policy", "baseline", "excused", "failing"),
    [
        ("tools.send_email.ignore_fields = ['tag']", [send_email(tag=1)], [send_email(tag=2)], [send_email(to="al")]),
        ("tools.think.ignore = true", [REFUND], [make_call("think"), REFUND], []),
        ("ignore_agents = ['ask*']", [REFUND], [make_call("ask", turns=(send_email(),)), REFUND], [send_email()]),
        ("gate = 'effects'", [REFUND], [make_call("get_order"), REFUND], [REFUND, REFUND]),
        ("unordered_writes = true", [REFUND, send_email()], [send_email(), REFUND], [REFUND]),
        ("null_equals_absent = true", [send_email()], [send_email(cc=None)], [send_email(cc="al")]),
        ("tools.send_email.minted = ['ref']", [send_email(ref="ab")], [send_email(ref="cd")], [send_email()]),
        (
            "tools.send_email.unordered_fields = ['cc']",
            [send_email(cc=["al", "bo"])],
            [send_email(cc=["bo", "al"])],
            [send_email(cc=["al", "cy"])],
        ),
        (
            "tools.send_email.prose_fields = ['body']",
            [send_email(body="We have refunded $49 to your card.")],
            [send_email(body="Your refund of $49 is on its way.")],
            [send_email(body="We have refunded $490 to your card.")],
        ),
    ],
)
def test_stable_lines_omit_what_policy_excuses(run_show, policy, baseline, excused, failing):
    def show_calls(calls, policy):
        return run_show(build_trace(*calls), "--stable", policy=policy)

    assert show_calls(baseline, policy) == show_calls(excused, policy) != show_calls(failing, policy)
    assert show_calls(baseline, "") != show_calls(excused, "")


def test_stable_lines_omit_ignored_files(run_show):
    run = build_run().add_file_changes(cache="1", readme="2")
    report = run_show(run, "--stable", policy="ignore_files = ['cache']")
    assert "file mod readme" in report
    assert "cache" not in report
