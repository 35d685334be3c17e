import json

import pytest
from msgspec.structs import replace
from trace_builder import build_trace, make_call

from otel_agent_diff.compare.comparator import compare_cards
from otel_agent_diff.policy.model import Policy
from otel_agent_diff.report.html import render_html
from otel_agent_diff.report.junit import render_junit
from otel_agent_diff.report.markdown import render_markdown
from otel_agent_diff.report.options import ReportOptions
from otel_agent_diff.report.terminal.buffer import TextBuffer
from otel_agent_diff.report.terminal.diff import write_diff_report
from otel_agent_diff.report.terminal.sections import SCREEN_HEIGHT
from otel_agent_diff.report.terminal.suite import write_suite_report
from otel_agent_diff.suite.cases import RunSet
from otel_agent_diff.suite.evaluation import evaluate_suite
from otel_agent_diff.values.hashing import Hasher

OPTIONS = ReportOptions(("a", "b"))


def build_card(*calls, **answer):
    return build_trace(make_call("get_claim"), *calls, reply=json.dumps(answer)).build_card()


def render_reports(baseline, candidate):
    """Render the diff and the suite of two cards in every format for people. The text reports come first."""
    diff = compare_cards(baseline, candidate, Policy(), Hasher())
    suite = evaluate_suite(RunSet([baseline]), RunSet([candidate]), Policy(), Hasher())
    buffers = TextBuffer(), TextBuffer()
    write_diff_report(buffers[0], diff, OPTIONS)
    write_suite_report(buffers[1], suite, OPTIONS)
    return [buffer.render_plain() for buffer in buffers] + [
        render(result, OPTIONS) for render in (render_markdown, render_html, render_junit) for result in (diff, suite)
    ]


@pytest.mark.parametrize("write_count", [0, 30])
def test_changed_answer_field_is_on_first_screen(write_count):
    writes = [make_call(f"update_{index}") for index in range(write_count)]
    baseline = build_card(decision="approve", password="hunter2")
    reports = render_reports(baseline, build_card(*writes, decision="deny\x1b<script>", password="hunter3"))
    assert all(len(report.splitlines()) <= SCREEN_HEIGHT for report in reports[:2])
    for report in reports:
        assert all(word in report for word in ("decision", "approve", "deny"))
        assert "hunter" not in report
        assert "\x1b" not in report


def test_removed_guardrail_is_named():
    card = build_card(make_call("pii_filter"))
    baseline = replace(card, tools=[card.tools[0], replace(card.tools[1], kind="guardrail")])
    assert all("guardrail pii_filter" in report for report in render_reports(baseline, build_card()))


def test_key_mismatch_offers_no_option():
    card = build_card()
    for report in render_reports(replace(card, key_id="0123456789abcdef"), card):
        assert "digest keys differ" in report
        assert "--allow-missing" not in report


def test_format_note_is_shown_on_pass():
    card = build_card(decision="approve")
    old_card = replace(card, schema_version=1, turns=[replace(turn, answer=None) for turn in card.turns])
    assert all("format 1" in report for report in render_reports(old_card, card))
