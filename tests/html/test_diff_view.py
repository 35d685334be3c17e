"""The HTML views of a `Diff` and of one run, in a real browser."""

import msgspec
from playwright.sync_api import expect
from trace_builder import UNRECORDED, build_trace, make_call, make_uuid

from otel_agent_diff import diff
from otel_agent_diff.report.html import render_run_html


def test_verdict_and_cause_are_in_first_viewport(open_page, refund_diff):
    page = open_page(refund_diff)
    expect(page.locator("h1")).to_have_text("Fail tool calls changed")
    expect(page.locator(".cause").first).to_contain_text("Step 6, issue_refund: different arguments")
    expect(page.locator(".cause").last).to_contain_text("get_order: same call, different result; the cause of step 6")
    expect(page.locator(".cause .field code")).to_have_text(["49.9", "74.85"] * 2)
    expect(page.locator(".cause").last).to_be_in_viewport(ratio=1)
    expect(page.locator(".channels td")).to_have_text(["✕ changed", "= same", "not recorded", "not recorded"])
    expect(page.locator(".reconvergence-marker + .row")).to_have_id("step-7")
    expect(page.locator("#step-6 .note a")).to_have_attribute("href", "#step-2")


def test_unchanged_steps_are_collapsed_until_expanded(open_page, refund_diff):
    page = open_page(refund_diff)
    expect(page.locator("#step-4")).to_be_hidden()
    page.get_by_text("3 unchanged steps").click()
    page.locator("#step-4 summary").click()
    expect(page.locator("#step-4 .contents").get_by_text('{"number": 1}').first).to_be_visible()
    expect(page.locator("#step-9")).to_be_hidden()
    page.keyboard.press("u")
    expect(page.locator("#step-9")).to_be_visible()


def test_keys_and_buttons_cycle_through_differences(open_page, refund_diff):
    page = open_page(refund_diff)
    for key, step in zip("jjjkp", [2, 6, 2, 6, 2], strict=True):
        page.keyboard.press(key)
        expect(page.locator(".current")).to_have_id(f"step-{step}")
        expect(page.locator(".current")).to_be_in_viewport()
    page.get_by_role("button", name="Next difference").click()
    expect(page.locator("#position")).to_have_text("2 of 2")
    assert page.url.endswith("#step-6")


def test_anchor_expands_collapsed_step(open_page, refund_diff):
    page = open_page(refund_diff, "#step-4")
    expect(page.locator("#step-4 .contents")).to_be_in_viewport()
    page.keyboard.press("j")
    expect(page.locator(".current")).to_have_id("step-6")


def test_cause_link_follows_rows_when_layout_changes(open_page, refund_diff):
    page = open_page(refund_diff)
    link_connects_rows = """() => {
        const line = document.querySelector(".cause-links path")?.getBoundingClientRect();
        const [from, to] = ["#step-2 > a", "#step-6 > a"].map((s) => document.querySelector(s).getBoundingClientRect());
        return line?.top > from.top && line.top < from.bottom && line.bottom > to.top && line.bottom < to.bottom;
    }"""
    for key in "utu":
        page.keyboard.press(key)
        page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
        assert page.evaluate(link_connects_rows)


def build_research_trace(url):
    inner = (make_call("web_search", {"q": "kettle"}, {"url": url}), make_call("fetch_page", {"url": url}))
    return build_trace(
        make_call("get_a"), make_call("get_b"), make_call("ask_pricing", turns=inner), reply="It costs little."
    )


def test_sub_agent_is_nested_and_turns_are_hidden_by_default(open_page):
    page = open_page(
        diff(build_research_trace("shop.test/k2").build_card(), build_research_trace("outlet.test/k2").build_card())
    )
    outer, inner = (page.locator(f"#step-{number} .candidate b").bounding_box() for number in (3, 4))
    assert inner["x"] > outer["x"]
    expect(page.locator(".agent:visible")).to_have_text(["Sub-agent ask_pricing"])
    expect(page.locator(".turn:visible")).to_have_count(0)
    page.keyboard.press("t")
    expect(page.locator(".turn .candidate").last).to_contain_text("It costs little.", use_inner_text=True)
    expect(page.locator(".agent:visible")).to_have_count(1)


def test_view_shows_files_logs_turn_text_and_configuration(open_page, build_refund_trace):
    baseline = build_refund_trace(reply="We paid you back.").add_file_changes(**{"a.py": "1" * 64})
    candidate = build_refund_trace(reply="We paid him back.", model="model-2", prompt="Be long.").add_file_changes(
        **{"a.py": "2" * 64}
    )
    page = open_page(diff(baseline.build_card(), candidate.add_log("ERROR", "mail bounced").build_card()))
    expect(page.locator(".non-step .subject")).to_have_text(["file a.py", "log ERROR app", "turn 10"])
    expect(page.locator(".non-step .tag")).to_have_text(["fails", "fails", "accepted"])
    expect(page.locator("#turn-10 :is(del, ins)")).to_have_text(["you", "him"])
    for text in ("model-1 → model-2", "System prompt changed", "New errors"):
        expect(page.locator(".messages")).to_contain_text(text)


def test_view_shows_accepted_steps_and_suggestions(open_page):
    baseline = build_trace(make_call("get_a"), make_call("send_mail", {"body": "We have sent your money back today."}))
    candidate = build_trace(
        make_call("list_b"), make_call("send_mail", {"body": "Your money is on its way back to you."})
    )
    page = open_page(diff(baseline.build_card(), candidate.build_card(), gate="effects"))
    expect(page.locator(".row .tag")).to_have_text(["accepted", "accepted", "fails"])
    expect(page.locator(".read-only-tools code")).to_have_text(["get_a", "list_b"])
    expect(page.locator(".suggestions")).to_have_text('tools.send_mail.ignore_fields = ["body"]')


def test_view_shows_findings_noise_and_estimated_cost(open_page):
    baseline = build_trace(make_call("create_ticket", {}, {"id": make_uuid(1)}), make_call("get_a"))
    candidate = build_trace(
        make_call("create_ticket", {}, {"id": make_uuid(2)}), make_call("get_a", error="Timeout"), make_call("get_a")
    )
    result = diff(baseline.build_card(), candidate.build_card())
    result.deltas.cost = msgspec.structs.replace(result.deltas.cost, a=0.5, b=0.75, is_estimate=True)
    page = open_page(result)
    expect(page.locator(".messages")).to_contain_text("get_a failed once and was retried")
    expect(page.locator(".totals tr", has_text="Cost estimated").locator("td")).to_have_text(
        ["$0.5000", "$0.7500", "+50%"]
    )
    expect(page.locator("#step-1 > a")).to_have_text("≈")
    page.locator(".ignored-list summary").click()
    expect(page.locator(".ignored-list li")).to_contain_text("step 1, create_ticket, result id", use_inner_text=True)


def test_gap_shows_remedy_and_no_step_is_labeled_unchanged(open_page):
    card = build_trace(make_call("pay", UNRECORDED), make_call("send", UNRECORDED)).build_card()
    result = diff(card, card)
    page = open_page(result)
    expect(page.locator("h1")).to_contain_text("Incomplete")
    expect(page.locator(".gap dd")).to_have_text([result.gaps[0].remedy, "--allow-missing arguments"])
    expect(page.locator("main")).not_to_contain_text("unchanged")


def test_view_names_changed_fields_without_content(open_page, build_refund_trace):
    page = open_page(diff(build_refund_trace().build_stored_card(), build_refund_trace(74.85).build_stored_card()))
    expect(page.locator(".summary-panel .path")).to_have_text(["arguments amount", "result total"])
    expect(page.locator(".content-note")).to_contain_text("--content tools")
    expect(page.locator("main")).not_to_contain_text("74.85")


def test_timeline_uses_one_scale_for_both_runs(open_page):
    page = open_page(
        diff(
            build_trace(make_call("get_a", delay_seconds=1)).build_card(),
            build_trace(make_call("get_a", delay_seconds=4)).build_card(),
        )
    )
    baseline, candidate = (bar.bounding_box()["width"] for bar in page.locator(".timeline .duration").all())
    assert 3.8 < candidate / baseline < 4


def test_theme_follows_system_until_toggled(open_page, refund_diff):
    page = open_page(refund_diff)
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 18, 22)")
    page.get_by_label("Switch between light and dark").click()
    expect(page.locator("body")).to_have_css("background-color", "rgb(246, 247, 249)")


def test_run_view_shows_steps_turns_files_and_logs(open_page):
    card = (
        build_research_trace("shop.test/k2").add_file_changes(**{"a.py": "1" * 64}).add_log("WARN", "slow").build_card()
    )
    page = open_page(render_run_html(card, "run.jsonl"))
    expect(page.locator(".row:visible b")).to_have_text(["get_a", "get_b", "ask_pricing", "web_search", "fetch_page"])
    expect(page.locator(".turn:visible")).to_have_count(len(card.turns))
    expect(page.locator(".message-list li")).to_have_text(["a.py modified", "WARN app slow"])
