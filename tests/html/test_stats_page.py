"""The HTML report of `stats`."""

import pytest
from msgspec.structs import replace
from page_checks import ESCAPED_TEXT, LONG_TEXT, MARKUP_TEXT, list_serious_violations
from playwright.sync_api import expect
from trace_builder import build_trace, make_call

from otel_agent_diff import stats
from otel_agent_diff.report.html.stats import render_stats_html
from otel_agent_diff.report.html.stats_charts import format_change


def build_cards(tool_names, first_seed=0, case_prefix="case", **agent_options):
    """Build one card for each of `tool_names`, in four cases. Each run calls `get_order` twice, then that tool."""
    cards = []
    for index, name in enumerate(tool_names):
        calls = [make_call("get_order", {"page": page}) for page in range(2)] + ([make_call(name)] if name else [])
        cards.append(build_trace(*calls, seed=first_seed + index, **agent_options).build_card())
        cards[-1].case = f"{case_prefix}-{index % 4}"
    return cards


def build_stats_containing(text):
    baseline = build_cards([None] * 16, case_prefix=text)
    result = stats(baseline, build_cards([text] * 16, 100, case_prefix=text, model=text))
    result.baseline.label, result.notes = text, [text]
    for shift in result.shifts:
        if shift.example:
            shift.example.command = text
    return result


def expand_all(page):
    page.evaluate("document.querySelectorAll('details').forEach((details) => details.open = true)")


@pytest.fixture(scope="module")
def regression():
    """Compare 40 runs, of which a quarter call `get_policy`, with 40 runs of which half call `delete_account`."""
    baseline = build_cards(["get_policy"] * 10 + [None] * 30)
    return stats(baseline, build_cards(["delete_account"] * 20 + [None] * 20, 100, model="model-2", tokens=300))


def test_first_screen_shows_verdict_configuration_and_shift(open_page, regression):
    page = open_page(render_stats_html(regression))
    expect(page.locator("h1")).to_contain_text("Fail the behavior changed")
    expect(page.locator("#configuration code")).to_have_text(["model-1", "model-2"])
    row = page.locator(".shift", has_text="delete_account")
    expect(row).to_be_in_viewport()
    expect(row.locator(".tag")).to_contain_text("fails")
    expect(row.locator(".shift-bars b")).to_have_text(["0%", "50%"])
    expect(row.locator(".shift-change b")).to_contain_text("50 points higher")
    track, bar, interval = (
        row.locator(f".candidate-series .{name}").bounding_box() for name in ("track", "bar", "interval")
    )
    assert bar["width"] == pytest.approx(track["width"] / 2, abs=1)
    assert track["x"] < interval["x"] < bar["x"] + bar["width"] < interval["x"] + interval["width"]


def test_change_of_mean_and_its_interval_are_relative(regression):
    shift = next(shift for shift in regression.shifts if shift.feature == "tokens")
    assert format_change(replace(shift, baseline=200, candidate=150, interval=(-80, -20))) == ("25%", "-40% to -10%")
    assert format_change(replace(shift, baseline=0, candidate=2, interval=(1, 3))) == ("2", "+1 to +3")


def test_histograms_share_axis(open_page, regression):
    page = open_page(render_stats_html(regression))
    chart = page.locator(".distribution", has_text="Steps per run")
    expect(chart.locator(".baseline-series title")).to_have_text(["2: 30 of 40 runs", "3: 10 of 40 runs"])
    baseline, candidate = (chart.locator(f".{side}-series .bar").first for side in ("baseline", "candidate"))
    assert baseline.get_attribute("x") == candidate.get_attribute("x")
    assert (baseline.get_attribute("height"), candidate.get_attribute("height")) == ("100.0%", "66.67%")
    expect(page.locator("#distributions")).to_contain_text("Not recorded: cost")


def test_new_and_gone_routes_are_marked(open_page, regression):
    page = open_page(render_stats_html(regression))
    for tool_name, status in (("delete_account", "+ new"), ("get_policy", "− gone")):
        expect(page.locator(".route", has_text=tool_name).locator(".tag")).to_have_text(status)
    expect(page.locator(".route").first.locator("code")).to_have_text(["get_order ×2"])
    expect(page.locator(".route").first.locator(".tag")).to_have_count(0)


def test_small_sample_states_missing_runs(open_page):
    result = stats(build_cards([None]), build_cards([None], 100))
    page = open_page(render_stats_html(result))
    expect(page.locator("h1")).to_contain_text("Incomplete")
    expect(page.locator(".gap")).to_contain_text(f"{result.test.additional_runs} more runs")


def test_trace_markup_is_escaped(open_page):
    page = open_page(render_stats_html(build_stats_containing(MARKUP_TEXT)))
    expect(page.locator("img, u, textarea, [onerror]")).to_have_count(0)
    expect(page.locator("script")).to_have_count(1)
    assert ESCAPED_TEXT in page.locator("#shifts").inner_text()
    assert not set("\u202e\u200f\x1b\x00\ufffd") & set(page.content())


def test_long_text_does_not_overflow_narrow_viewport(open_page):
    page = open_page(render_stats_html(build_stats_containing(LONG_TEXT)))
    page.set_viewport_size({"width": 360, "height": 700})
    expand_all(page)
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_size_is_bounded():
    text = "\U000e0001" * 3_000  # Its escape sequence has 10 bytes.
    result = build_stats_containing(text)
    shift = next(shift for shift in result.shifts if shift.name and shift.is_significant)
    route = replace(result.routes.new[0], steps=[text + str(index) for index in range(500)])
    result.shifts = [shift] * 5_000
    result.routes = replace(result.routes, baseline=[route] * 50, candidate=[route] * 50, new=[route] * 50)
    document = render_stats_html(result)
    assert len(document) < 5_000_000
    assert "and 4,900 more" in document


@pytest.mark.parametrize(("theme", "width"), [("light", 1280), ("dark", 390)])
def test_axe_reports_no_serious_violations(open_page, axe_script, regression, theme, width):
    page = open_page(render_stats_html(regression))
    page.emulate_media(color_scheme=theme)
    page.set_viewport_size({"width": width, "height": 800})
    expand_all(page)
    assert list_serious_violations(page, axe_script) == []
