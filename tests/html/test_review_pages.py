"""What a reviewer does with the page, in a real browser: read turns and long values, filter, and open runs."""

import pytest
from markupsafe import Markup
from msgspec.structs import replace
from playwright.sync_api import expect
from trace_builder import build_trace, make_call

from otel_agent_diff import diff
from otel_agent_diff.policy.model import Policy
from otel_agent_diff.report.html import render_run_html
from otel_agent_diff.suite.cases import RunSet
from otel_agent_diff.suite.evaluation import evaluate_suite
from otel_agent_diff.values.hashing import Hasher

CASE_NAME_SELECTOR = ".cases tbody th:visible"
DARK_BACKGROUND = "rgb(15, 18, 22)"


def build_conversation(*replies):
    """Build the card of a run in which the model answers the user with each of `replies`, and calls no tool."""
    card = build_trace().build_card()
    turns = [build_trace(reply=reply, user=f"Question {len(reply)}").build_card().turns[0] for reply in replies]
    return replace(card, turns=turns)


@pytest.fixture
def repeated_suite():
    def build_card(amount, read_count):
        reads = [make_call("get_page", {"number": number}) for number in range(read_count)]
        return replace(build_trace(*reads, make_call("pay", {"amount": amount})).build_card(), case="refund")

    candidates = [build_card(5, 1), build_card(50, 1), build_card(500, 4)]
    return evaluate_suite(RunSet([build_card(5, 1)], {}), RunSet(candidates, {}), Policy(), Hasher())


def test_turns_are_paired_as_compared_and_named_on_phone(open_page):
    baseline = build_conversation("Hello.", "Which order?", "Refunded.", "Bye.")
    candidate = build_conversation("Welcome!", "Who are you?", "Hello.", "Which order?", "Denied.")
    result = diff(baseline, candidate)
    page = open_page(result)
    page.keyboard.press("t")
    expect(page.locator(".turn:has(#model-turn-3) > div > p:last-child")).to_have_text(["Hello.", "Hello."])
    expect(page.locator(".turn:has(#model-turn-1) .placeholder")).to_have_count(1)
    expect(page.locator("#model-turn-1")).to_contain_text("only in the new run")
    page.set_viewport_size({"width": 390, "height": 800})
    expect(page.locator(".turn > [id]:visible")).to_have_count(9)
    expect(page.locator(".turn:has(#model-turn-5) .run-name:visible")).to_have_text(["Baseline", "New run"])
    expect(page.locator("#model-turn-5 .user-message")).to_have_text("User Question 7")


def test_turns_follow_reordered_steps(open_page):
    calls = [make_call(name) for name in ("set_a", "set_b", "set_c")]
    page = open_page(diff(build_trace(*calls).build_card(), build_trace(*calls[1:], calls[0]).build_card()))
    for step_number, baseline_number in ((1, 2), (2, 3), (3, 1)):
        turn = page.locator(f".turn:has(+ #step-{step_number}) > div")
        expect(turn).to_contain_text([f"Turn {baseline_number}", f"Turn {step_number}"])


def test_long_argument_does_not_hide_later_ones(open_page):
    mail = make_call(
        "send_mail", {"body": "Dear Ann. " * 2_000, "options": {"log": ["x" * 50] * 500}, "to": "a@b.test"}
    )
    page = open_page(
        diff(build_trace(make_call("get_a")).build_card(), build_trace(make_call("get_a"), mail).build_card())
    )
    for selector in (".cause .arguments", "#step-2 summary code", "#step-2 .contents"):
        expect(page.locator(selector)).to_contain_text("a@b.test")
    expect(page.locator("#step-2 .truncation")).to_contain_text(["more characters cut", "more items"])


def test_filter_sort_theme_and_focus_survive_back_and_reload(open_page, suite):
    page = open_page(suite)
    page.locator(".causes button").first.click()
    page.fill("#search", "case")
    page.select_option("#verdict", "fail")
    page.locator("thead").get_by_text("Case").click()
    link = page.locator(".cases").get_by_text("case-10")
    link.click()
    page.get_by_label("Switch between light and dark").click()
    page.reload()
    page.go_back()
    expect(link).to_be_focused()
    page.reload()
    assert page.url.endswith("?search=case&verdict=fail&filter=cause-0&sort=case&theme=dark")
    expect(page.locator(CASE_NAME_SELECTOR)).to_have_text(["case-2", "case-10"])
    expect(page.locator("#active-filter")).to_be_visible()
    expect(page.locator("body")).to_have_css("background-color", DARK_BACKGROUND)
    link.press("Enter")
    expect(page.locator(".case:visible")).to_have_text("Case case-10")
    page.keyboard.press("Escape")
    expect(link).to_be_focused()
    expect(link).to_be_in_viewport()


def test_state_does_not_change_signed_url(open_page, suite):
    page = open_page(suite, "?signature=a%2Fb")
    page.fill("#search", "grown")
    page.reload()
    expect(page.locator(CASE_NAME_SELECTOR)).to_have_text(["grown"])
    assert page.url.endswith(".html?signature=a%2Fb")


def test_every_repeated_run_opens_and_means_are_labeled(open_page, repeated_suite):
    page = open_page(repeated_suite)
    expect(page.locator(".cases tbody td").nth(2)).to_have_text("mean 2 → 3")
    expect(page.locator(".overview .totals th").first).to_have_text("Means")
    for name, text in (("Run 3: fail", "Step bloat"), ("Run 1: pass", "No step differs"), ("Run 2: fail", "50")):
        page.get_by_role("link", name=name).click()
        expect(page.locator("[aria-current]:visible")).to_have_accessible_name(name)
        expect(page.locator(".summary-panel:visible")).to_contain_text(text)
    page.get_by_text("All cases").click()
    expect(page.get_by_role("link", name="Run 3: fail")).to_be_focused()


def test_timeline_bars_are_named_and_link_to_rows(open_page, refund_diff):
    page = open_page(refund_diff)
    lane = page.get_by_role("group", name="New run, over time")
    expect(lane.locator(".bar-label.differing")).to_have_text(["get_order", "issue_refund"])
    lane.get_by_role("link", name="step 4, get_rule").click()
    expect(page.locator("#step-4 .contents")).to_be_in_viewport()
    lane.get_by_role("link", name="model turn 9").click()
    expect(page.locator("#model-turn-9")).to_be_in_viewport()


def test_files_and_logs_sections_show_each_change(open_page):
    baseline = build_trace().add_file_changes(**{"a.py": "1" * 64, "b.py": "1" * 64}).add_log("INFO", "mail sent")
    candidate = build_trace().add_file_changes(**{"a.py": "2" * 64, "c.py": "1" * 64}).add_log("ERROR", "bounced")
    page = open_page(diff(baseline.build_card(), candidate.build_card()))
    rows = page.locator(".non-step")
    expect(rows.locator(".subject")).to_have_text(
        ["file a.py", "file b.py", "file c.py", "log INFO app", "log ERROR app"]
    )
    expect(rows.locator(".tag")).to_have_text(["fails", "fails", "fails", "accepted", "fails"])
    expect(rows.nth(2).locator(".field code")).to_have_text(["untouched", "modified"])
    expect(rows.nth(4).locator(".field code:visible")).to_have_text(["bounced"])
    page = open_page(render_run_html(candidate.build_card(), "run"))
    expect(page.locator(".message-list li")).to_have_text(["a.py modified", "c.py modified", "ERROR app bounced"])


def test_prompt_diff_and_error_message_are_shown(open_page):
    baseline = build_trace(make_call("pay"), prompt="Always ask before a refund.").build_card()
    trace = build_trace(make_call("pay", error="PaymentError"), prompt="Never ask before a refund.")
    next(span for span in trace.spans if span["name"] == "execute_tool pay")["status"]["message"] = "<card> declined"
    runs = [RunSet([replace(card, case="refund")], {}) for card in (baseline, trace.build_card())]
    page = open_page(evaluate_suite(*runs, Policy(), Hasher()))
    expect(page.locator(".word-diff:visible :is(del, ins)")).to_have_text(["Always", "Never"])
    page.locator(".cases a").click()
    expect(page.locator(".view[id] .word-diff :is(del, ins)")).to_have_text(["Always", "Never"])
    expect(page.locator(".error code:visible")).to_have_text(["<card> declined"] * 2)


@pytest.mark.parametrize(
    ("calls", "options", "expected"),
    [
        ([make_call("pay", {"amount": 50})], {}, "calls pay with different arguments: amount."),
        ([make_call("pay", {"amount": 5})] * 2, {}, "makes an extra call to pay."),
        ([], {}, "omits a call to pay that the baseline makes."),
        ([make_call("pay", {"amount": 5}, error="Timeout")], {}, "The call to pay fails in the new run."),
        ([*[make_call("get_a")] * 9, make_call("pay", {"amount": 6})], {}, "Loop: get_a was called"),
        ([], {"error": "ServerError"}, "failed with ServerError. The baseline ended without error."),
    ],
)
def test_headline_names_main_problem(render_result, calls, options, expected):
    baseline = build_trace(make_call("get_a"), make_call("pay", {"amount": 5})).build_card()
    document = render_result(diff(baseline, build_trace(make_call("get_a"), *calls, **options).build_card()))
    assert expected in Markup(document.partition("</h1>")[2].partition("</p>")[0]).striptags()
