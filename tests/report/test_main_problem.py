"""What reports lead with, and the words that they use."""

import json
import random
import re

import pytest
from trace_builder import build_trace, make_call

from otel_agent_diff import diff
from otel_agent_diff.policy.model import Policy
from otel_agent_diff.report.json import render_json
from otel_agent_diff.report.junit import render_junit
from otel_agent_diff.report.markdown import render_markdown
from otel_agent_diff.report.options import ReportOptions
from otel_agent_diff.report.terminal.buffer import TextBuffer
from otel_agent_diff.report.terminal.diff import write_diff_report
from otel_agent_diff.service.forwarder import BaselineEvaluator
from otel_agent_diff.values.hashing import Hasher

OPTIONS = ReportOptions(("a", "b"))
REFUND = make_call("issue_refund", {"amount": 49})


def compare(baseline, candidate, **settings):
    return diff(baseline.build_card("all"), candidate.build_card("all"), **{"policy": Policy()} | settings)


def render_text(result):
    buffer = TextBuffer()
    write_diff_report(buffer, result, OPTIONS)
    return buffer.render_plain()


def make_search(query):
    return make_call("search_orders", {"query": query})


def make_email(body):
    return make_call("send_email", {"to": "ann@example.test", "body": body})


def build_doubled_refund():
    return build_trace(make_search("a"), REFUND), build_trace(make_search("b"), REFUND, REFUND, seed=1)


def test_write_precedes_first_divergence_in_every_format():
    result = compare(*build_doubled_refund())
    pattern = r"Main problem +step ., issue_refund: only in the new run \(1 → 2 calls\)\n +\+ amount=49\n *First diverg"
    assert re.search(pattern, render_text(result))
    assert re.search(pattern, render_markdown(result, OPTIONS))
    assert 'message="issue_refund: called only in the new run"' in render_junit(result, OPTIONS)
    report = json.loads(render_json(result))
    assert (report["main"]["name"], report["first"]["name"]) == ("issue_refund", "search_orders")
    assert (report["lead"]["source"]["name"], report["reasons"]) == ("search_orders", ["tools moved"])


def test_forwarded_span_names_write_and_keeps_first_divergence(tmp_path):
    baseline, candidate = build_doubled_refund()
    evaluator = BaselineEvaluator(str(baseline.write_otlp(tmp_path / "base.jsonl")), None, Hasher())
    attributes = evaluator.build_verdict_attributes(candidate.build_stored_card())
    assert attributes["otel_agent_diff.problem"] == "issue_refund: called only in the new run"
    assert attributes["otel_agent_diff.main.classes"] == ["added"]
    assert attributes["otel_agent_diff.first.name"] == "search_orders"


def test_suite_groups_cases_by_write_and_keeps_json_groups(tmp_path):
    for side, trace in zip("ab", build_doubled_refund(), strict=True):
        (tmp_path / side).mkdir()
        trace.write_otlp(tmp_path / side / "refund.jsonl")
        build_trace(make_search("c"), seed=2).write_otlp(tmp_path / side / "search.jsonl")
    suite = diff(tmp_path / "a", tmp_path / "b", policy=Policy())
    assert [group.cause for group in suite.groups] == ["search_orders: different arguments (query)"]
    assert "issue_refund: called only in the new run" in render_markdown(suite, OPTIONS)


def test_failed_run_leads_and_unreached_steps_have_no_origin():
    search = make_search("a")
    result = compare(build_trace(search, make_call("get_user"), REFUND), build_trace(search, error="ServerError"))
    report = render_text(result)
    assert report.startswith("FAIL  the run failed")
    assert re.search(r"(?s)Main problem +the run failed.*never reached issue_refund.*ServerError.*First div", report)
    assert "get_user: not reached, because the run failed" in report
    assert "origin" not in report


def test_cause_follows_write_and_precedes_first_divergence():
    baseline, candidate = (
        build_trace(make_search(query), make_call("get_order", {}, {"total": total}), make_call("pay", {"sum": total}))
        for query, total in (("a", 49.9), ("b", 74.85))
    )
    pattern = r"(?s)Main problem +step 3, pay.*Caused by +step 2, get_order.*First divergence +step 1"
    assert re.search(pattern, render_text(compare(baseline, candidate)))


@pytest.mark.parametrize(
    ("amount", "expected_name"), [("$49", "read_file"), ("$490", "send_email")], ids=["reworded", "changed_fact"]
)
def test_write_with_changed_text_leads_only_if_fact_changed(amount, expected_name):
    baseline = build_trace(make_email("We have refunded $49 to your card today."))
    candidate = build_trace(make_email(f"Your refund of {amount} is on the way to you."), make_call("read_file"))
    assert compare(baseline, candidate).main.name == expected_name


def test_retried_write_that_may_have_succeeded_leads():
    attempt = make_call("issue_refund", {"amount": 49}, error="Timeout")
    baseline = build_trace(REFUND, make_email("We have refunded $49 to your card today."))
    candidate = build_trace(attempt, REFUND, make_email("We have refunded $98 to your card today."))
    assert compare(baseline, candidate).main.name == "issue_refund"


def test_irreversible_write_precedes_earlier_write():
    writes = make_call("update_ticket"), make_call("delete_user")
    assert compare(build_trace(make_search("a")), build_trace(make_search("a"), *writes)).main.name == "delete_user"


@pytest.mark.parametrize("seed", range(10))
def test_changed_write_leads_among_random_reads(seed):
    rng = random.Random(seed)
    traces = []
    for count in (1, 2):
        calls = [make_search(rng.choice("abcd")) for _ in range(rng.randrange(6))]
        calls.insert(rng.randint(0, len(calls)), make_call("update_order", {"count": count}))
        traces.append(build_trace(*calls))
    assert compare(*traces).main.name == "update_order"


def test_user_message_is_its_own_origin():
    result = compare(build_trace(make_search("a"), user="Find it."), build_trace(make_search("b"), user="Look it up."))
    assert (result.first.attribution, result.first.origin) == ("user", "configuration")
    assert "origin: the user's message" in render_text(result)
    assert "onfiguration" not in render_text(result)


def test_user_message_after_step_is_not_its_origin():
    traces = [build_trace(make_search(query)) for query in "ab"]
    cards = [trace.build_card("all") for trace in traces]
    for card, digest in zip(cards, "12", strict=True):
        card.turns[-1].input = digest
    result = diff(*cards, policy=Policy())
    assert (result.first.attribution, result.first.origin) == ("model", "configuration")


def test_changed_prompt_is_configuration_origin():
    result = compare(build_trace(make_search("a")), build_trace(make_search("b"), prompt="Be kind.", user="Hello."))
    assert result.first.attribution == "configuration"


def test_report_uses_plain_words():
    baseline, candidate = build_trace(REFUND), build_trace(make_search("a"), REFUND)
    report = render_text(compare(baseline, candidate))
    assert report.startswith("FAIL  tool calls changed    a → b · 1 → 2 steps, paired by similarity")
    assert "model's text same (2 → 3 turns)" in report
    assert render_text(compare(baseline, candidate, gate="effects")).startswith("PASS  same writes, with accepted")


@pytest.mark.parametrize(
    ("file_name", "text", "expected"),
    [
        ("other.toml", "", "a new file, otel-agent-diff.toml"),
        ("otel-agent-diff.toml", "", "the top of otel-agent-diff.toml"),
        ("pyproject.toml", "[tool.otel-agent-diff]", "[tool.otel-agent-diff] in pyproject.toml"),
    ],
)
def test_suggestion_names_policy_file(tmp_path, monkeypatch, file_name, text, expected):
    monkeypatch.chdir(tmp_path)
    (tmp_path / file_name).write_text(text)
    result = compare(build_trace(REFUND), build_trace(make_search("a"), REFUND), policy=None)
    assert f"add to {expected}:" in render_text(result)
