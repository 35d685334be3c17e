"""Escaping, the content security policy and accessibility of the HTML report."""

import pytest
from page_checks import ESCAPED_TEXT, LONG_TEXT, MARKUP_TEXT, list_serious_violations
from playwright.sync_api import expect
from trace_builder import build_trace, make_call

from otel_agent_diff import diff
from otel_agent_diff.policy.model import Policy
from otel_agent_diff.report.html import render_html, render_run_html
from otel_agent_diff.report.options import ReportOptions
from otel_agent_diff.suite.cases import RunSet
from otel_agent_diff.suite.evaluation import evaluate_suite
from otel_agent_diff.values.hashing import Hasher


def build_card_containing(text, suffix):
    value = text + suffix
    inner = (make_call(text, {text: value, "long": f"{text}\n{value}"}, {text: value}), make_call(value, error=value))
    trace = build_trace(make_call(text, turns=inner), reply=value, model=value, error=value if suffix == "b" else None)
    card = trace.add_file_changes(**{value: "1" * 64}).add_log("ERROR", value).build_card()
    card.case, card.notes = text, [text]
    return card


def render_pages_containing(text):
    baseline, candidate = build_card_containing(text, "a"), build_card_containing(text, "b")
    suite = evaluate_suite(RunSet([baseline], {}), RunSet([candidate], {}), Policy(gate="effects"), Hasher())
    options = ReportOptions((text, text))
    return {
        "pair": (render_html(diff(baseline, candidate), options), ""),
        "suite": (render_html(suite, options), ""),
        "case": (render_html(suite, options), "#case-1-top"),
        "run": (render_run_html(candidate, text), ""),
    }


@pytest.mark.parametrize("kind", ["pair", "suite", "run"])
def test_trace_markup_and_bidi_marks_are_escaped(open_page, kind):
    page = open_page(*render_pages_containing(MARKUP_TEXT)[kind])
    expect(page.locator("img, u, textarea, [onerror]")).to_have_count(0)
    expect(page.locator("script")).to_have_count(1)
    assert ESCAPED_TEXT in page.locator("main").inner_text()
    assert not set("\u202e\u200f\x1b\x00\ufffd") & set(page.content())


@pytest.mark.parametrize("kind", ["pair", "suite", "case", "run"])
def test_long_text_does_not_overflow_narrow_viewport(open_page, kind):
    page = open_page(*render_pages_containing(LONG_TEXT)[kind])
    page.set_viewport_size({"width": 360, "height": 700})
    page.evaluate("document.querySelectorAll('details').forEach((details) => details.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_security_policy_blocks_injected_scripts_and_resources(browser, render_result, refund_diff, tmp_path):
    path = tmp_path / "page.html"
    injected = "<script>document.title = 'ran'</script><img src='near.png'><link rel=stylesheet href='near.css'>"
    path.write_text(render_result(refund_diff).replace("<main>", "<main>" + injected))
    with browser.new_page(offline=True) as page:
        messages = []
        page.on("console", lambda message: messages.append(message.text))
        page.goto(path.as_uri())
        assert page.title().startswith("FAIL")
        for directive in ("script-src", "img-src", "style-src"):
            assert any("Content Security Policy" in message and directive in message for message in messages)


def test_credentials_are_redacted(render_result):
    def build_card(secret, amount):
        arguments = {"amount": amount, "api_key": secret, "headers": {"Authorization": f"Bearer {secret}"}}
        return build_trace(make_call("pay", arguments, {"access_token": secret, "amount": amount})).build_card()

    baseline, candidate = build_card("hunter2-old", 501), build_card("hunter2-new", 502)
    for page in (render_result(diff(baseline, candidate)), render_run_html(candidate, "run")):
        assert "502" in page
        assert "hunter2" not in page


@pytest.mark.parametrize(("theme", "width"), [("light", 1280), ("dark", 390)])
def test_axe_reports_no_serious_violations(open_page, axe_script, build_refund_trace, suite, theme, width):
    baseline = build_refund_trace(reply="We paid you back.").add_file_changes(**{"a.py": "1" * 64}).build_card()
    candidate = build_refund_trace(74.85, reply="We paid him back.").add_log("ERROR", "bounced").build_card()
    inner = build_trace(make_call("ask", turns=(make_call("get_a", error="Timeout"),))).build_card()
    for result in (diff(baseline, candidate), diff(baseline, inner), suite, render_run_html(inner, "run")):
        page = open_page(result)
        page.emulate_media(color_scheme=theme)
        page.set_viewport_size({"width": width, "height": 800})
        page.keyboard.press("t")
        page.keyboard.press("u")
        assert list_serious_violations(page, axe_script) == []
