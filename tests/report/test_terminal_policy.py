"""The parts of the text report that depend on the policy."""

import re
import tomllib

import pytest
from trace_builder import UNRECORDED, TraceBuilder, build_trace, make_call

from otel_agent_diff import diff
from otel_agent_diff.policy.model import Policy
from otel_agent_diff.report.options import ReportOptions
from otel_agent_diff.report.terminal.buffer import TextBuffer
from otel_agent_diff.report.terminal.diff import write_diff_report


def render_report(baseline, candidate, width=80, **settings):
    buffer = TextBuffer(width)
    cards = [side.build_card() if isinstance(side, TraceBuilder) else side for side in (baseline, candidate)]
    write_diff_report(buffer, diff(*cards, **{"policy": Policy()} | settings), ReportOptions(("a", "b")))
    return buffer.render_plain()


def test_effects_gate_marks_accepted_and_failing_steps():
    baseline, candidate = (
        build_trace(make_call("pay", {"n": 1})),
        build_trace(make_call("get_a"), make_call("pay", {"n": 2})),
    )
    report = render_report(baseline, candidate, gate="effects")
    assert re.search(r"\+ get_a +\[accepted\]", report)
    assert re.search(r"~ pay +\[fails\]", report)
    assert re.search(r"Gate +only writes count; treated as reads: get_a\n", report)
    assert "[accepted]" not in render_report(baseline, candidate)


def test_marker_is_not_failing_with_gap():
    report = render_report(
        build_trace(make_call("pay", UNRECORDED)),
        build_trace(make_call("get_a"), make_call("pay", UNRECORDED)),
        gate="effects",
    )
    assert "[no effect on verdict]" in report
    assert "[accepted]" not in report


def test_signal_is_marked_if_it_gates():
    baseline, candidate = build_trace(make_call("pay")), build_trace(make_call("get_a"), make_call("pay"))
    assert "step-bloat: 2.0× the baseline" in render_report(baseline, candidate)
    assert "step-bloat [fails]: 2.0×" in render_report(baseline, candidate, step_ratio=1.5)


def test_report_suggests_effects_gate_if_it_would_pass():
    report = render_report(build_trace(make_call("pay")), build_trace(make_call("get_a"), make_call("pay")))
    assert '    gate = "effects"  # this run would pass under it\n' in report


def test_suggestion_is_valid_policy_at_narrow_width(tmp_path):
    sentences = "The customer asked for a refund of the order and", "They would like to have their money back as soon"
    baseline, candidate = (
        build_trace(make_call("notify_" + "x" * 60, {"summary": f"{words} it is urgent."})) for words in sentences
    )
    line = re.search(r"(?m)^ +tools\..*$", render_report(baseline, candidate, width=40))[0]
    assert tomllib.loads(line)
    (tmp_path / "policy.toml").write_text(line)
    report = render_report(baseline, candidate, policy=tmp_path / "policy.toml")
    assert report.startswith("PASS")
    assert "1 value ignored by the policy" in report
    assert "per-run" not in report


def test_ignored_steps_are_not_counted_as_values(tmp_path):
    (tmp_path / "policy.toml").write_text("tools.think.ignore = true")
    report = render_report(
        build_trace(make_call("think")),
        build_trace(make_call("think"), make_call("think")),
        policy=tmp_path / "policy.toml",
    )
    assert "1 → 2 steps ignored by the policy" in report


@pytest.mark.parametrize(
    ("baseline_cost", "is_estimate", "expected"),
    [(None, False, "cost unknown → $0.5000"), (0.00001, True, "cost <$0.0001 → $0.5000 (estimated)")],
)
def test_cost_is_marked_if_unknown_tiny_or_estimated(baseline_cost, is_estimate, expected):
    baseline, candidate = build_trace(make_call("pay")).build_card(), build_trace(make_call("pay")).build_card()
    baseline.totals.cost, candidate.totals.cost, candidate.totals.is_cost_estimated = baseline_cost, 0.5, is_estimate
    assert expected in render_report(baseline, candidate)


def test_report_fits_screen_with_gate_signals_and_suggestions():
    def build_verbose_trace(word, *extra, **agent):
        notes = (
            make_call(f"notify_{index}", {"summary": f"The {word} customer asked us for a refund today."})
            for index in range(5)
        )
        return build_trace(
            *(make_call(f"get_{word}_{index}") for index in range(40)), *notes, *extra, reply=word, **agent
        )

    candidate = build_verbose_trace("new", *[make_call("pay", error="Timeout")] * 30, error="Boom", model="m").add_log(
        "ERROR", "disk full"
    )
    report = render_report(
        build_verbose_trace("old"), candidate, gate="effects", fail_on=["drift", "steps", "time", "errors", "failures"]
    )
    assert len(report.splitlines()) < 24
    assert all(part in report for part in ("treated as reads", "success-lost [fails]", "ignore_fields"))
