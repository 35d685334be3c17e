import itertools
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright
from trace_builder import build_trace, make_call

from otel_agent_diff import diff
from otel_agent_diff.report.html import render_html
from otel_agent_diff.report.options import ReportOptions

AXE_PATH = Path(__file__).parent / "node_modules" / "axe-core" / "axe.min.js"


@pytest.fixture(scope="module")
def browser():
    """Launch Chromium per module, because Playwright's running event loop would break other tests."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("needs `chromium` on PATH, such as Debian's")
    with sync_playwright() as playwright:
        # Playwright itself disables the browser's background networking, updates and sync.
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def axe_script():
    if not AXE_PATH.exists():
        pytest.skip("needs axe-core: `make axe` installs it, with Node")
    return AXE_PATH.read_text("utf-8")


@pytest.fixture
def render_result():
    return lambda result: render_html(result, ReportOptions(("before", "after")))


@pytest.fixture
def open_page(browser, render_result, tmp_path):
    """Return a function that opens a result or an HTML string. A console message, dialog or request fails the test."""
    context = browser.new_context(offline=True)
    context.set_default_timeout(10_000)
    unexpected_events, page_numbers = [], itertools.count()

    def open_page(result, anchor=""):
        path = tmp_path / f"page-{next(page_numbers)}.html"
        path.write_text(result if isinstance(result, str) else render_result(result))
        page = context.new_page()
        for event in ("console", "pageerror", "dialog"):
            page.on(event, unexpected_events.append)
        page.on("request", lambda request: request.url.startswith(path.as_uri()) or unexpected_events.append(request))
        page.goto(path.as_uri() + anchor)
        return page

    yield open_page
    context.close()
    assert unexpected_events == []


@pytest.fixture
def build_refund_trace():
    """Return a function that builds a trace of nine steps, where step 6 uses the result of step 2."""

    def build_refund_trace(total=49.9, **agent):
        return build_trace(
            make_call("search_orders", {"customer": "ann"}),
            make_call("get_order", {"order": "first"}, {"total": total, "state": "paid"}),
            *(make_call("get_rule", {"number": number}) for number in range(3)),
            make_call("issue_refund", {"amount": total}),
            *(make_call("send_note", {"number": number}) for number in range(3)),
            **agent,
        )

    return build_refund_trace


@pytest.fixture
def refund_diff(build_refund_trace):
    return diff(build_refund_trace().build_card(), build_refund_trace(74.85).build_card())


@pytest.fixture
def suite(build_refund_trace, tmp_path):
    """Evaluate six cases: two fail for the same cause, one passes, one has more steps, one is missing, one is new."""
    long_trace = build_trace(*(make_call("get_page", {"number": number}) for number in range(12)))
    baseline_factories = dict.fromkeys(["case-2", "case-10", "steady", "gone"], build_refund_trace) | {
        "grown": lambda: build_trace(make_call("get_page"))
    }
    candidate_factories = dict.fromkeys(["case-2", "case-10"], lambda: build_refund_trace(74.85))
    candidate_factories |= {"steady": build_refund_trace, "fresh": build_refund_trace, "grown": lambda: long_trace}
    for side, factories in (("a", baseline_factories), ("b", candidate_factories)):
        (tmp_path / side).mkdir()
        for number, (name, factory) in enumerate(factories.items()):
            trace = factory()
            for span in trace.spans:
                span["traceId"] = f"{side}{number:031x}"
            trace.spans[0]["attributes"].append({"key": "test.case.name", "value": {"stringValue": name}})
            trace.write_otlp(tmp_path / side / f"{name}.jsonl")
    return diff(tmp_path / "a", tmp_path / "b")
