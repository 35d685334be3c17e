"""Render a `Diff` or a `Suite` as JUnit XML, in ASCII, with one `testcase` element per case."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from otel_agent_diff.compare.model import Diff, RuleCheck, Verdict
from otel_agent_diff.report.labels import format_reasons
from otel_agent_diff.report.options import ReportOptions
from otel_agent_diff.report.suite_labels import RunOptionFormatter, format_case_name
from otel_agent_diff.report.terminal.buffer import TextBuffer
from otel_agent_diff.report.terminal.content import render_configuration_changes
from otel_agent_diff.report.terminal.diff import write_diff_report
from otel_agent_diff.report.text import escape_control_characters
from otel_agent_diff.report.text_edits import list_edited_settings
from otel_agent_diff.report.tolerated import list_tolerances
from otel_agent_diff.report.violations import format_run_name, render_rule_checks
from otel_agent_diff.suite.grouping import describe_problem
from otel_agent_diff.suite.model import CaseResult, Suite

_SUITE_NAME = "otel-agent-diff"
# Many CI servers count a skipped test as passing, so only a new case, which does not fail, is skipped.
_TAG_BY_VERDICT = {"fail": "failure", "missing": "failure", "incomplete": "error", "new": "skipped"}
_TAG_BY_COUNT_ATTRIBUTE = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def render_junit(result: Diff | Suite, options: ReportOptions) -> str:
    test_suite = Element("testsuite", name=_SUITE_NAME)
    if isinstance(result, Diff):
        name = result.baseline.case or result.candidate.case or options.input_names[0]
        case = CaseResult(name, result.verdict, baselines=1, candidates=1, diffs=[result], shown=result)
        _add_test_case(test_suite, case, _format_message(result), _render_diff_text(result, options))
    else:
        cause_by_case = {case: group.cause for group in result.problems for case in group.cases}
        run_options = RunOptionFormatter(result)
        for case in result.cases:
            message = body = cause_by_case.get(case, "")
            if case.checks:
                body = render_rule_checks(case.checks).render_plain()
            if case.shown and case.verdict != "pass":
                hint = f"{format_case_name(case)}: to open it, add {run_options.format_options(case, case.shown)}"
                body = f"{_render_diff_text(case.shown, options)}\n{escape_control_characters(hint)}\n"
            _add_test_case(test_suite, case, message, body)
    return _render_document(test_suite)


def render_text_as_junit(name: str, verdict: Verdict, summary: str, buffer: TextBuffer) -> str:
    """Render the text report in `buffer` as the single test case `name`."""
    test_suite = Element("testsuite", name=_SUITE_NAME)
    _add_test_case(test_suite, CaseResult(name, verdict, baselines=1, candidates=1), summary, buffer.render_plain())
    return _render_document(test_suite)


def render_checks_as_junit(checks: list[RuleCheck]) -> str:
    """Render one test case for each run that was checked without a baseline."""
    test_suite = Element("testsuite", name=_SUITE_NAME)
    for check in checks:
        case = CaseResult(format_run_name(check), check.verdict, baselines=0, candidates=1)
        _add_test_case(test_suite, case, ", ".join(check.reasons), render_rule_checks([check]).render_plain())
    return _render_document(test_suite)


def _format_message(diff: Diff) -> str:
    return describe_problem(diff) if diff.verdict == "fail" else format_reasons(diff)


def _render_document(test_suite: Element) -> str:
    root = Element("testsuites", name=_SUITE_NAME)
    root.append(test_suite)
    counts = {attribute: str(len(test_suite.findall(f"*/{tag}"))) for attribute, tag in _TAG_BY_COUNT_ATTRIBUTE.items()}
    for element in (root, test_suite):
        element.attrib.update(tests=str(len(test_suite)), **counts)
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, "us-ascii").decode()}\n'


def _add_test_case(test_suite: Element, case: CaseResult, message: str, body: str) -> None:
    # XML cannot represent most control characters.
    name, message = escape_control_characters(case.name), escape_control_characters(message)
    seconds = sum(diff.deltas.time.b or 0 for diff in case.diffs)
    test_case = SubElement(test_suite, "testcase", classname=_SUITE_NAME, name=name, time=f"{seconds:.3f}")
    if case.verdict != "pass":
        SubElement(test_case, _TAG_BY_VERDICT[case.verdict], type=case.verdict, message=message).text = body
    notes = list(dict.fromkeys(note for diff in case.diffs for note in diff.format_notes))
    notes += [f"{label}: {', '.join(names)}" for label, names in list_tolerances(case.diffs)]
    if changes := list_edited_settings(case.diffs):  # A passing case has no body, and a body may omit them.
        notes += render_configuration_changes(changes, show_all=False).render_plain().splitlines()
    if notes:
        SubElement(test_case, "system-out").text = "\n".join(map(escape_control_characters, notes))


def _render_diff_text(diff: Diff, options: ReportOptions) -> str:
    buffer = TextBuffer()
    write_diff_report(buffer, diff, options)
    return buffer.render_plain()
