"""A write fails if its result states that in a single word or code."""

import pytest
from trace_builder import build_trace, make_call

from otel_agent_diff import diff


@pytest.mark.parametrize(
    ("success", "failure"),
    [
        ({"result": "ok"}, {"result": "error"}),
        ("done", "FAILED"),
        ({"status": {"code": 200}}, {"status": {"code": 500}}),
        ({"error_code": 0}, {"error_code": "E_LIMIT"}),
    ],
)
def test_terse_failure_changes_outcome(success, failure):
    cards = (build_trace(make_call("charge_card", {}, result)).build_stored_card() for result in (success, failure))
    assert "outcome" in diff(*cards).first.classes
