"""Run one test item again. This is the only module that uses pytest's private test runner."""

import pytest
from _pytest.runner import runtestprotocol


def run_test_unlogged(item: pytest.Item, next_item: pytest.Item | None, *, is_rerun: bool) -> list[pytest.TestReport]:
    """Run `item` with fresh function-scoped fixtures, and return its reports without logging them."""
    if is_rerun:
        item._report_sections.clear()
        if vars(item).pop("_instance", None) is not None:  # pytest caches the instance of the test's class.
            item._obj = None  # type: ignore[attr-defined]
    return runtestprotocol(item, log=False, nextitem=next_item)


def is_passing_report(report: pytest.TestReport) -> bool:
    """Return whether `report` passed, other than as an unexpected pass of an `xfail` test."""
    return report.passed and not hasattr(report, "wasxfail")
