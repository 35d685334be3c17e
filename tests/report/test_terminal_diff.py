"""The text report of a `Diff`."""

import json
import random
import re

import pytest
from trace_builder import UNRECORDED, build_trace, make_call

from otel_agent_diff import diff
from otel_agent_diff.report.json import render_json
from otel_agent_diff.report.options import ReportOptions
from otel_agent_diff.report.terminal.buffer import TextBuffer
from otel_agent_diff.report.terminal.diff import write_diff_report
from otel_agent_diff.report.terminal.run import write_run_tree
from otel_agent_diff.report.text import get_display_width

CONTROL_TEXT = "a\x1b[2J\x9b\r\n\u202e\x07b"


def render_report(baseline, candidate, content="all", width=80, **options):
    buffer = TextBuffer(width)
    write_diff_report(
        buffer, diff(baseline.build_card(content), candidate.build_card(content)), ReportOptions(("a", "b"), **options)
    )
    return buffer.render_plain()


def count_listed_steps(report):
    collapsed_count = sum(map(int, re.findall(r"[=~] … (\d+) steps", report)))
    return collapsed_count + len(re.findall(r"(?m)^ +\d+ [-+=~] +(?:[gs]et_|pay)", report))


def build_refund_trace(total):
    reads = [make_call(f"get_{name}") for name in "abcde"]
    return build_trace(
        make_call("get_order", {}, {"total": total}), *reads, make_call("issue_refund", {"amount": total}), *reads
    )


def test_report_starts_with_verdict_write_and_cause():
    assert re.match(
        r"FAIL .*\n\nMain problem +step 7, issue_refund.*\n +amount +49.9 → 74.85\n"
        r"First divergence  step 1, get_order: same call, different result; the cause of\s+step 7\n.*environment.*\n"
        r" +total +49.9 → 74.85\nRe-converges .* step 8",
        render_report(build_refund_trace(49.9), build_refund_trace(74.85)),
    )


def test_step_list_collapses_unchanged_steps_outside_context():
    assert render_report(build_refund_trace(49.9), build_refund_trace(74.85)).count("= … 5 steps") == 2
    assert "= … 3 steps" in render_report(build_refund_trace(49.9), build_refund_trace(74.85), context_steps=1)
    assert "= …" not in render_report(build_refund_trace(49.9), build_refund_trace(74.85), show_all=True)


def test_report_names_changed_field_without_content():
    report = render_report(build_refund_trace(49.9), build_refund_trace(74.85), content="none")
    assert re.search(r"total +changed", report)
    assert "--content tools" in " ".join(report.split())


@pytest.mark.parametrize("width", [40, 80, 200])
def test_report_fits_screen_with_many_differences(width):
    baseline, candidate = (
        build_trace(
            *(
                make_call(
                    f"set_{index}", {f"f{field_index}": f"{side * (index % 2)} 値" * 50 for field_index in range(9)}
                )
                for index in range(200)
            )
        )
        for side in (1, 2)
    )
    report = render_report(baseline, candidate, width=width)
    assert len(report.splitlines()) < 24
    assert max(map(get_display_width, report.splitlines())) <= width
    assert count_listed_steps(report) == 200 or "--all shows the rest" in report


def test_report_fits_screen_with_every_section():
    def build_verbose_trace(text, *extra, **agent):
        fields = {f"f{field_index}": f"{text}\n{field_index}\n" * 9 for field_index in range(5)}
        writes = (make_call(f"set_{index}", fields) for index in range(9))
        return build_trace(
            make_call("get_a", {}, text * 2),
            make_call("get_b", {}, fields),
            *extra,
            *writes,
            make_call("get_c"),
            **agent,
        )

    baseline = build_verbose_trace("old").add_file_changes(x="1", y="1", z="1")
    candidate = build_verbose_trace(
        "new", make_call("pay", error="Timeout"), make_call("pay"), model="m", prompt="p", error="Boom"
    ).add_file_changes()
    for content in ("all", "none"):
        report = render_report(baseline, candidate.add_log("ERROR", "disk full"), content)
        assert len(report.splitlines()) < 24
        assert "First divergence" in report


def test_multiline_value_gets_line_diff():
    lines = [f"line {number}" for number in range(1, 50)]
    baseline, candidate = (
        build_trace(make_call("write", {"text": "\n".join([*lines, ending, "end"])}))
        for ending in ("RATE = 1", "RATE = 2")
    )
    assert re.search(r"50 - RATE = 1\n +50 \+ RATE = 2\n", render_report(baseline, candidate))


def test_line_diff_shows_change_at_end_of_long_line():
    baseline, candidate = (
        build_trace(make_call("write", {"text": "word " * 500 + ending})) for ending in ("alpha", "omega")
    )
    assert re.search(r"- ….*alpha\n +\+ ….*omega\n", render_report(baseline, candidate))


def test_step_list_shows_sign_and_arguments_of_unpaired_step():
    baseline, candidate = (
        build_trace(make_call("get_a")),
        build_trace(make_call("get_a"), make_call("pay", {"amount": 5})),
    )
    assert re.search(r"\+ pay +amount=5", render_report(baseline, candidate))
    assert re.search(r"- pay +amount=5", render_report(candidate, baseline))


def test_gap_shows_remedy_and_option():
    report = render_report(build_trace(make_call("pay", UNRECORDED)), build_trace(make_call("pay", UNRECORDED)))
    assert re.search(r"(?s)^INCOMPLETE.*to fix.*--allow-missing arguments", report)


def test_noise_is_counted_by_default_and_listed_with_all():
    baseline, candidate = (
        build_trace(make_call("create_ticket", {}, {"id": f"7b0f6c1e-1111-4222-8333-44445555666{suffix}"}))
        for suffix in (1, 2)
    )
    assert "1 value ignored as noise (--all lists them)" in render_report(baseline, candidate)
    assert re.search(r"Ignored +step 1, create_ticket, result id", render_report(baseline, candidate, show_all=True))


def test_control_characters_are_escaped_in_every_format():
    baseline, candidate = (
        build_trace(
            make_call(CONTROL_TEXT, {CONTROL_TEXT: CONTROL_TEXT + suffix}),
            model=CONTROL_TEXT + suffix,
            reply=CONTROL_TEXT + suffix,
        )
        for suffix in "12"
    )
    buffer = TextBuffer()
    write_run_tree(buffer, baseline.build_card())
    json_report = render_json(diff(baseline.build_card(), candidate.build_card()))
    for report in (
        render_report(baseline, candidate),
        render_report(baseline, candidate, show_all=True),
        buffer.render_plain(),
        json_report,
    ):
        assert all(line.isprintable() for line in report.split("\n"))
        assert "\\u202e" in report
    assert json.loads(json_report)["first"]["name"] == CONTROL_TEXT


def build_random_trace(rng):
    def make_random_call(depth):
        value = rng.choice([1, 2.5, None, "", "a\nb", "値" * 90, [1, 2], [2, 1], {"k": [{}]}])
        return make_call(
            rng.choice(["get_a", "get_b", "pay"]),
            rng.choice([{"v": value}, {}, UNRECORDED]),
            rng.choice([{"v": value}, "ok", UNRECORDED]),
            error=rng.choice([None] * 5 + ["Timeout"]),
            turns=(make_random_call(depth + 1),) if depth < 2 and rng.random() < 0.2 else (),
        )

    trace = build_trace(*(make_random_call(0) for _ in range(rng.randrange(9))), error=rng.choice([None, None, "Boom"]))
    trace.add_log(rng.choice(["INFO", "ERROR"]), rng.choice(["disk full", "retrying"]))
    return trace.add_file_changes(**{rng.choice("xy"): rng.choice("12") * 64})


@pytest.mark.parametrize("seed", range(40))
def test_report_accounts_for_every_step_of_random_runs(seed):
    rng = random.Random(seed)
    result = diff(*(build_random_trace(rng).build_card(rng.choice(["none", "tools", "all"])) for _ in "ab"))
    for show_all in (False, True):
        buffer = TextBuffer(80)
        write_diff_report(buffer, result, ReportOptions(("a", "b"), show_all=show_all))
        report = buffer.render_plain()
        assert report.startswith(result.verdict.upper())
        assert ("First divergence" in report) == bool(result.first)
        assert count_listed_steps(report) == len(result.rows) or "--all shows the rest" in report
        assert show_all or len(report.splitlines()) < 24


def test_gating_cause_precedes_non_gating_first_divergence():
    baseline = build_trace(make_call("get_a", {}, "old"), make_call("pay"))
    candidate = build_trace(make_call("get_a", {}, "new"), make_call("pay", error="Timeout"))
    assert re.search(
        r"(?s)Main problem +step 2, pay.*ok → failed.*First divergence +step 1, get_a",
        render_report(baseline, candidate),
    )
