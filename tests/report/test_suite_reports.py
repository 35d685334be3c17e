"""The text, JSON, Markdown and JUnit reports of a `Suite`. Each structured format is read by a real parser."""

import json
import random
import re
import shlex
from xml.etree import ElementTree

import cmarkgfm
import pytest
from cmarkgfm.cmark import Options as Cmark
from junitparser import Error, Failure, JUnitXml, Skipped
from msgspec.structs import replace
from trace_builder import UNRECORDED, build_trace, make_call

from otel_agent_diff import diff
from otel_agent_diff.export.files import FileCardExporter
from otel_agent_diff.policy.model import Policy
from otel_agent_diff.report.json import render_json
from otel_agent_diff.report.junit import render_junit
from otel_agent_diff.report.markdown import MAX_REPORT_BYTES, render_markdown
from otel_agent_diff.report.options import ReportOptions
from otel_agent_diff.report.terminal.buffer import TextBuffer
from otel_agent_diff.report.terminal.suite import write_suite_report
from otel_agent_diff.report.text import get_display_width
from otel_agent_diff.suite.cases import RunSet
from otel_agent_diff.suite.evaluation import evaluate_suite
from otel_agent_diff.values.hashing import Hasher

OPTIONS = ReportOptions(("a", "b"))
MARKUP_FRAGMENTS = [
    "`",
    "``",
    "`" * 90,
    "|",
    "\\",
    "\\|",
    "\n",
    "\r",
    "\n\n",
    "<img src=x>",
    "</details>",
    "[a](http://x.test)",
]
MARKUP_FRAGMENTS += [
    "www.x.test",
    "@team",
    "#12",
    "*",
    "~~~",
    "\x00",
    "\x1b[2J",
    "\ufffe",
    "\u202e",
    "]]>",
    "&amp;",
    "値",
    " ",
]


def build_case_card(case, *calls, seed=0):
    return replace(build_trace(*calls, seed=seed).build_card(), case=case)


def evaluate_cards(baseline, candidate, **policy):
    return evaluate_suite(RunSet(baseline), RunSet(candidate), Policy(**policy), Hasher())


def render_text(result, width=80, **options):
    buffer = TextBuffer(width)
    write_suite_report(buffer, result, replace(OPTIONS, **options))
    return buffer.render_plain()


def make_payment(amount):
    return make_call("pay", {"amount": amount})


@pytest.fixture(scope="module")
def mixed_suite():
    common_cards = [
        build_case_card("same", make_payment(1)),
        build_case_card("unrecorded", make_call("pay", UNRECORDED)),
    ]
    baseline = [
        *common_cards,
        build_case_card("x", make_payment(1)),
        build_case_card("y", make_payment(2)),
        build_case_card("removed", make_payment(1)),
    ]
    return evaluate_cards(
        baseline,
        [
            *common_cards,
            build_case_card("x", make_payment(3)),
            build_case_card("y", make_payment(4)),
            build_case_card("added", make_payment(1)),
        ],
    )


@pytest.fixture(scope="module")
def large_suite():
    baseline, candidate = build_case_card("", make_payment(1)), build_case_card("", make_payment(2))

    def build_cards(template, numbers):
        tools = {number: [replace(template.tools[0], name=f"pay_{number}_" + "値" * 99)] for number in numbers}
        return [replace(template, case=f"case {number:04} " + "値" * 99, tools=tools[number]) for number in numbers]

    return evaluate_cards(build_cards(baseline, range(1000)), build_cards(candidate, range(50, 1050)), gate="effects")


def test_text_shows_one_line_per_cause_and_example(mixed_suite):
    report = render_text(mixed_suite)
    assert report.startswith("FAIL  1 of 5 cases passed, 2 failed, 1 missing, 1 incomplete, 1 new")
    for line in (r"2 fail +pay: different arguments \(amount\) +x, y", "1 missing .* removed", "1 new .* added"):
        assert re.search(line, report)
    assert re.search(r"amount +1 → 3\nTo open it, add +--run x\n", report)
    assert all(signal.name in report for signal in mixed_suite.signals)
    assert "cost unknown" in report
    assert render_text(mixed_suite, brief=True) == report.splitlines(keepends=True)[0]


@pytest.mark.parametrize("width", [80, 200])
def test_text_fits_screen_and_counts_all_of_1000_cases(large_suite, width):
    report = render_text(large_suite, width)
    assert len(report.splitlines()) < 24
    assert max(map(get_display_width, report.splitlines())) <= width
    counts = re.findall(r"(?m)^ +(\d+) (fail|missing|new) ", report)
    assert sum(int(count) for count, _ in counts) == 1050
    assert {verdict for _, verdict in counts} == {"fail", "missing", "new"}


def test_text_names_every_case_with_all(large_suite):
    assert len(set(re.findall(r"case \d{4}", render_text(large_suite, show_all=True)))) == 1050


def test_text_names_flaky_case():
    result = evaluate_cards(
        [build_case_card("x", make_payment(1))],
        [build_case_card("x", make_payment(number), seed=number) for number in (1, 2)],
        min_pass_rate=0.5,
    )
    assert re.search(r"Flaky +x \(1 of 2 passed\)", render_text(result))


@pytest.mark.parametrize(("name", "repeats"), [("it's [a] case", 1), ("x", 3), (None, 1), (None, 3), ("a\nb", 1)])
def test_run_options_select_example_pair(tmp_path, name, repeats):
    seeds = iter(range(99))
    for side, last_amount in (("a", 1), ("b", 2)):
        runs = [(name, "Refund me.", amount) for amount in [1] * (repeats - 1) + [last_amount]] + [
            ("other", "Hello.", 1)
        ]
        for case, user, amount in runs:
            card = replace(build_trace(make_payment(amount), user=user, seed=next(seeds)).build_card(), case=case)
            FileCardExporter(tmp_path / side).export(card)
    directories = tmp_path / "a", tmp_path / "b"
    result = diff(*directories)
    arguments = shlex.split(re.search(r"--run .*", render_text(result))[0])
    pair, example = diff(*directories, run=arguments[1::2]), result.groups[0].cases[0].shown
    assert pair.verdict == "fail"
    assert pair.baseline == example.baseline
    assert pair.candidate == example.candidate


def test_json_includes_run_ids_of_each_pair(mixed_suite):
    cases = {case["name"]: case for case in json.loads(render_json(mixed_suite))["cases"]}
    assert cases["x"]["diffs"][cases["x"]["shown"]]["runs"] == [build_trace().trace_id] * 2
    assert cases["removed"]["shown"] is None


def test_junit_maps_each_verdict_to_test_result(mixed_suite):
    (tests,) = JUnitXml.fromstring(render_junit(mixed_suite, OPTIONS).encode())
    results = {test.name: [type(result) for result in test.result] for test in tests}
    failed = {name: [Failure] for name in ("x", "y", "removed")}
    assert results == {"same": [], "unrecorded": [Error], "added": [Skipped]} | failed
    assert tests.tests == 6
    assert tests.failures == 3
    assert tests.errors == 1
    assert tests.skipped == 1


def parse_markdown(report):
    html = cmarkgfm.github_flavored_markdown_to_html(report, options=Cmark.CMARK_OPT_UNSAFE)
    return ElementTree.fromstring(f"<body>{html.replace('<details open>', '<details>')}</body>")


def test_markdown_has_one_row_per_cause(mixed_suite):
    rows = parse_markdown(render_markdown(mixed_suite, OPTIONS)).find("table/tbody")
    cells = [["".join(cell.itertext()) for cell in row] for row in rows]
    assert cells[0] == ["1", "fail", "2", "pay: different arguments (amount)", "x, y"]
    assert [row[1] for row in cells] == ["fail", "missing", "incomplete", "new"]


@pytest.mark.parametrize("seed", range(40))
def test_trace_text_is_not_parsed_as_markup(seed):
    rng = random.Random(seed)
    name, tool, key, baseline_value, candidate_value = ("ZQ".join(rng.choices(MARKUP_FRAGMENTS, k=5)) for _ in range(5))
    baseline, candidate = (
        build_case_card(name, make_call(f"get_{tool}"), make_call(tool, {key: value}))
        for value in (baseline_value, candidate_value)
    )
    suite = evaluate_cards([baseline, replace(baseline, case=baseline_value)], [candidate], gate="effects")
    suite.notes.append(candidate_value)
    for result in (diff(baseline, candidate), suite):
        options = ReportOptions((name, tool), show_all=seed % 2 == 0)
        document = parse_markdown(render_markdown(result, options))
        tags = {element.tag for element in document.iter()}
        assert tags <= {
            "body",
            "h3",
            "p",
            "code",
            "pre",
            "details",
            "summary",
            "table",
            "thead",
            "tbody",
            "tr",
            "th",
            "td",
        }
        prose = [
            part
            for element in document.iter()
            for part in (element.tail, element.text if element.tag != "code" else "")
            if part
        ]
        assert not re.search(r"ZQ|@|#\d", "".join(prose))
        assert all(row[4].find("code") is not None for row in document.findall("table[1]/tbody/tr"))
        (tests,) = JUnitXml.fromstring(render_junit(result, options).encode())
        assert all("ZQ" in test.name and not test.is_passed for test in tests)


@pytest.mark.parametrize("show_all", [False, True])
def test_markdown_fits_comment_size_limit(large_suite, show_all):
    large_cards = (
        build_case_card(
            "x", *(make_call(f"set_{index}", {"text": side * 999}) for index in range(99)), make_call(side * 99_999)
        )
        for side in "値😀"
    )
    for result in (large_suite, diff(*large_cards)):
        report = render_markdown(result, replace(OPTIONS, show_all=show_all))
        assert len(report.encode()) <= MAX_REPORT_BYTES
        assert "FAIL" in parse_markdown(report).find("h3").text
        assert re.search(r"more (cause|line|difference)", report)
