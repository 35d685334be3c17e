"""The HTML report is at most 5 MB for any input, and counts what it omits."""

import re

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect
from trace_builder import build_trace, make_call

from otel_agent_diff import diff
from otel_agent_diff.card.model import build_empty_card
from otel_agent_diff.policy.model import Policy
from otel_agent_diff.report.html import render_run_html
from otel_agent_diff.suite.cases import RunSet
from otel_agent_diff.suite.evaluation import evaluate_suite
from otel_agent_diff.values.hashing import Hasher

MAX_DOCUMENT_BYTES = 5_000_000
STEP_COUNT = 10_000


def build_long_card(interval):
    """Build a card by repeating 100 steps, which is much faster than reading 10,000 spans."""
    calls = [
        make_call("set_level", {"slot": index, "to": "high" if index % interval == interval - 1 else "low"})
        for index in range(100)
    ]
    card = build_trace(*calls).build_card()
    offsets = range(0, STEP_COUNT, 100)
    tools = [
        replace(step, turn=offset + step.turn, start_us=offset * 20_000 + step.start_us)
        for offset in offsets
        for step in card.tools
    ]
    turns = [replace(turn, start_us=offset * 20_000 + turn.start_us) for offset in offsets for turn in card.turns[:100]]
    return replace(card, tools=tools, turns=turns, totals=replace(card.totals, duration_us=STEP_COUNT * 20_100))


def get_omitted_count(page, noun):
    notice = re.search(r'class="notice omission-notice">(.*?)</p>', page, re.DOTALL)
    match = notice and re.search(rf"([\d,]+) {noun}", notice[1])
    return int(match[1].replace(",", "")) if match else 0


def test_long_diff_keeps_all_100_differences(render_result, open_page):
    document = render_result(diff(build_long_card(interval=1_000), build_long_card(interval=100)))
    assert len(document.encode()) <= MAX_DOCUMENT_BYTES
    assert document.count('class="row same') + get_omitted_count(document, "unchanged step") == STEP_COUNT - 100
    assert document.count('class="turn ') + get_omitted_count(document, "model turn") == STEP_COUNT
    page = open_page(document)
    page.keyboard.press("k")
    expect(page.locator("#position")).to_have_text("100 of 100")
    expect(page.locator("#step-10000")).to_be_in_viewport()


def test_omitted_differences_are_counted(render_result):
    document = render_result(diff(build_long_card(interval=1_000), build_long_card(interval=1)))
    assert len(document.encode()) <= MAX_DOCUMENT_BYTES
    assert 1_000 < document.count('class="row changed') == STEP_COUNT - get_omitted_count(document, "difference")
    assert set(re.findall(r'href="#([^"]+)"', document)) <= set(re.findall(r' id="([^"]+)"', document))


def test_long_run_fits_size_limit():
    document = render_run_html(build_long_card(interval=1), "run")
    assert len(document.encode()) <= MAX_DOCUMENT_BYTES
    assert document.count('class="row ') + get_omitted_count(document, "step") == STEP_COUNT


def test_text_that_expands_when_escaped_fits_size_limit(render_result):
    def build_card(letter):
        fields = {f"field_{index}": f'{letter}\U000e0001日"' * 100 for index in range(40)}
        return build_trace(*(make_call(f"{'名' * 400}{index}", fields, fields) for index in range(15))).build_card()

    assert len(render_result(diff(build_card("a"), build_card("b"))).encode()) <= MAX_DOCUMENT_BYTES


def test_large_suite_lists_every_case_and_one_diff_per_cause(render_result, build_refund_trace):
    same, drifted = build_refund_trace().build_card(), build_refund_trace(74.85).build_card()
    baseline = [replace(same, case=f"case-{index:04}") for index in range(1_000)]
    candidate = [replace(drifted, case=card.case) for card in baseline[:-1]] + [
        replace(build_trace(make_call("pay")).build_card(), case="case-0999")
    ]
    document = render_result(evaluate_suite(RunSet(baseline, {}), RunSet(candidate, {}), Policy(), Hasher()))
    assert len(document.encode()) <= MAX_DOCUMENT_BYTES
    assert document.count("data-keys=") == 1_000
    assert document.count('<article class="view" id') + get_omitted_count(document, "case") == 1_000
    assert 'id="case-1000-top"' in document
    assert "--run case-0998" in document


@pytest.mark.parametrize("gate", ["steps", "effects"])
def test_empty_run_is_rendered(render_result, build_refund_trace, gate):
    assert (
        render_result(diff(build_empty_card(), build_refund_trace().build_card(), gate=gate)).count('class="row added')
        == 9
    )
    assert (
        render_result(diff(build_refund_trace().build_card(), build_empty_card(), gate=gate)).count(
            'class="row removed'
        )
        == 9
    )
    assert "No steps were recorded" in render_result(diff(build_empty_card(), build_empty_card(), gate=gate))
