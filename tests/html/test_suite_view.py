"""The HTML view of a `Suite`, in a real browser."""

from playwright.sync_api import expect

CASE_NAME_SELECTOR = ".cases tbody th:visible"


def test_overview_shows_pass_rate_causes_and_signals(open_page, suite):
    page = open_page(suite)
    expect(page.locator("h1:visible")).to_contain_text("Fail 1 of 5 cases passed")
    expect(page.locator(".causes li").first).to_contain_text("different arguments (amount), caused by get_order")
    expect(page.locator(".signals td")).to_have_count(7)
    expect(page.locator(CASE_NAME_SELECTOR)).to_have_text(["case-10", "case-2", "grown", "gone", "fresh", "steady"])


def test_cases_filter_by_text_verdict_cause_and_signal(open_page, suite):
    page = open_page(suite)
    page.keyboard.press("/")
    page.keyboard.type("GET_order 10")
    expect(page.locator(CASE_NAME_SELECTOR)).to_have_text(["case-10"])
    page.select_option("#verdict", "pass")
    expect(page.get_by_text("No case matches")).to_be_visible()
    page.locator(".causes button").first.click()
    expect(page.locator(CASE_NAME_SELECTOR)).to_have_text(["case-10", "case-2"])
    page.locator("[data-filter=step-bloat]").click()
    expect(page.locator(CASE_NAME_SELECTOR)).to_have_text(["grown"])
    expect(page.locator("#match-count")).to_have_text("1 of 6")
    page.locator("#active-filter").click()
    expect(page.locator(CASE_NAME_SELECTOR)).to_have_count(6)


def test_cases_sort_by_name_and_by_metric_change(open_page, suite):
    page = open_page(suite)
    page.locator("thead").get_by_text("Case").click()
    expect(page.locator(CASE_NAME_SELECTOR)).to_have_text(["case-2", "case-10", "fresh", "gone", "grown", "steady"])
    page.locator("thead").get_by_text("Steps").dblclick()
    expect(page.locator(CASE_NAME_SELECTOR)).to_have_text(["grown", "case-10", "case-2", "steady", "gone", "fresh"])


def test_filter_persists_after_returning_from_case(open_page, suite):
    page = open_page(suite)
    page.fill("#search", "case-2")
    page.locator(".cases").get_by_text("case-2").click()
    expect(page.locator(".case:visible")).to_have_text("Case case-2")
    expect(page.locator(".cause-links:visible")).to_have_count(1)
    page.keyboard.press("k")
    expect(page.locator(".current")).to_contain_text("issue_refund")
    link = "#" + page.url.partition("#")[2]
    page.keyboard.press("Escape")
    expect(page.locator(CASE_NAME_SELECTOR)).to_have_text(["case-2"])
    expect(open_page(suite, link).locator(".current")).to_be_in_viewport()
