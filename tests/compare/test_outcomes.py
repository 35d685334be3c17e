"""Failures that results state, rejected writes, and the policy rules for both."""

import pytest
from trace_builder import build_trace, make_call

from otel_agent_diff.dialects.attributes import get_span_error
from otel_agent_diff.policy.model import Policy, ToolRules
from otel_agent_diff.telemetry import Span, SpanEvent, SpanMetadata

GET_ORDER, REFUND = make_call("get_order"), make_call("refund", {"amount": 5})
TRACEBACK = 'Traceback (most recent call last):\n  File "a.py", line 1\nKeyError: 1'


def build_step(name, result, arguments=None):
    return build_trace(make_call(name, arguments or {"n": 1}, result)).build_stored_card().tools[0]


def build_mcp_error(text):
    return {"content": [{"type": "text", "text": text}], "isError": True}


@pytest.mark.parametrize(
    "result",
    [
        {"success": False, "message": "card declined"},
        {"ok": False, "error": "channel_not_found"},
        {"status": "ERROR", "message": "amount 500 exceeds the limit", "request_id": "r1"},
        {"statusCode": 404},
        {"code": 403, "message": "no access"},
        {"errors": [{"message": "no such user"}], "data": None},
        {"value": {"error": "no such user"}, "parts": []},
        "Error: payment amount does not add up, total price is 100, but paid 90",
        "Error: non-pending order cannot be cancelled",
        "Error: user already exists",
        build_mcp_error("no such user"),
    ],
)
def test_plain_error_is_rejection(result):
    step = build_step("charge", result)
    assert (step.ok, step.rejected) == (False, True)


@pytest.mark.parametrize(
    "result",
    [
        {"status_code": 503},
        {"success": False, "charge_id": "c1"},
        {"id": 7, "state": "failed"},
        {"errors": ["row 3"], "inserted": 2},
        {"error": {"code": "ECONNRESET"}},
        {"value": {"exit_code": 1}},
        {"result": {"error": "Internal Server Error"}},
        "Error: timed out waiting for confirmation",
        "Error: the card was charged but the receipt failed",
        "Error: already refunded",
        "KeyError: 'receipt'",
        TRACEBACK,
        build_mcp_error("connection closed"),
    ],
)
def test_failed_write_may_have_run(result):
    step = build_step("charge", result)
    assert (step.ok, step.rejected) == (False, False)


@pytest.mark.parametrize(
    "result",
    [
        {"exit_code": 0, "error": "To github.com:a/b.git"},
        {"success": True, "errors": [], "error": None},
        {"status": "cancelled"},
        {"status": "no_error"},
        {"code": 415, "city": "San Francisco"},
        {"job": {"status": "failed"}},
        "Error handling is described in chapter 3",
        "The timeout is now 5",
    ],
)
def test_result_is_success(result):
    assert build_step("charge", result).ok


@pytest.mark.parametrize(
    ("name", "result", "is_ok"),
    [
        ("get_job", {"id": 7, "status": "failed", "error": "out of memory"}, True),
        ("get_build", {"branch": "main", "state": "failure"}, True),
        ("get_delivery", {"delivery_id": "d1", "status_code": 500}, True),
        ("get_job_status", {"status": "failed"}, True),
        ("read_log", f"starting\n{TRACEBACK}", True),
        ("get_job", {"status": "error", "message": "no such job"}, False),
        ("get_job", {"success": False, "id": 7}, False),
        ("fetch", {"status": 404, "body": "Not Found"}, False),
    ],
)
def test_read_distinguishes_record_from_failure(name, result, is_ok):
    assert build_step(name, result).ok is is_ok


def test_write_that_echoes_failed_status_succeeds():
    assert build_step("update_job", {"id": 7, "status": "failed"}, {"status": "failed"}).ok


@pytest.mark.parametrize(
    ("name", "arguments", "is_rejected"),
    [
        ("bash", {"command": "rm a b"}, False),
        ("run_sql", {"sql": "DELETE FROM a; DELETE FROM b"}, False),
        ("run_sql", {"sql": "DELETE FROM b;"}, True),
    ],
)
def test_script_is_never_rejected(name, arguments, is_rejected):
    assert build_step(name, "Error: b does not exist", arguments).rejected is is_rejected


@pytest.mark.parametrize(
    ("error_type", "message", "is_rejection"),
    [
        ("pydantic.ValidationError", "1 validation error for refund\ntimeout\n  Field required", True),
        ("ToolRetryError", "1 validation error", True),
        ("ValidationError", "the request timed out", False),
        ("ResponseValidationError", "", False),
        ("TimeoutError", "", False),
        ("KeyError", "receipt", False),
    ],
)
def test_only_validation_exception_is_rejection(error_type, message, is_rejection):
    event = SpanEvent("exception", {"exception.type": error_type, "exception.message": message})
    span = Span(SpanMetadata("1", "1", "", 0, 1, failed=True), "refund", {}, [event])
    assert get_span_error(span).is_rejection is is_rejection


def test_status_message_can_show_that_tool_error_may_have_run():
    metadata = SpanMetadata("1", "1", "", 0, 1, failed=True)
    span = Span(metadata, "refund", {"error.type": "tool_error"}, status_message="deadline exceeded")
    assert get_span_error(span).ending == "raised"


@pytest.mark.parametrize(("error", "verdict"), [("Error: timed out", "fail"), ("Error: bad currency", "pass")])
def test_retried_write_counts_unless_rejected(diff, error, verdict):
    candidate = build_trace(make_call("refund", {"amount": 5}, error), REFUND)
    assert diff(build_trace(REFUND), candidate, gate="effects").verdict == verdict


def test_write_that_is_now_rejected_is_one_changed_step(diff):
    runs = build_trace(GET_ORDER, REFUND), build_trace(GET_ORDER, make_call("refund", {"amount": 5}, "Error: no"))
    for baseline, candidate in (runs, runs[::-1]):
        (difference,) = (item for item in diff(baseline, candidate, gate="effects").differences if item.gates)
        assert "outcome" in difference.classes


def test_rejection_that_became_timeout_fails(diff):
    runs = (build_trace(make_call("refund", {"amount": 5}, error=error)) for error in ("ValidationError", "Timeout"))
    assert diff(*runs, gate="effects").verdict == "fail"


@pytest.mark.parametrize(
    ("command", "access", "verdict"),
    [("ls", None, "pass"), ("rm a", None, "fail"), ("ls", "write", "fail"), ("rm a", "read", "pass")],
)
def test_policy_access_outranks_arguments(diff, command, access, verdict):
    policy = Policy("effects", tools={"bash": ToolRules(access=access)})
    candidate = build_trace(make_call("bash", {"command": command}), REFUND)
    assert diff(build_trace(REFUND), candidate, base=policy).verdict == verdict


@pytest.mark.parametrize(("call_count", "verdict"), [(1, "pass"), (2, "fail")])
def test_optional_write_occurs_once_if_baseline_lacks_it(diff, call_count, verdict):
    policy = Policy(tools={"refund": ToolRules(optional=True)})
    assert diff(build_trace(GET_ORDER), build_trace(GET_ORDER, *[REFUND] * call_count), base=policy).verdict == verdict


def compare_charges(diff, fails_when, *results):
    policy = Policy(tools={"charge": ToolRules(fails_when=fails_when)})
    return diff(*(build_trace(make_call("charge", {"n": 1}, result)) for result in results), base=policy)


@pytest.mark.parametrize(
    ("fails_when", "result", "verdict"),
    [
        ({"status": "declined"}, {"status": "declined"}, "fail"),
        ({"status": "declined"}, {"value": {"status": "declined"}}, "fail"),
        ({"status": "declined"}, {"status": "settled"}, "pass"),
        ({"status": "declined"}, {"fee": 1}, "pass"),
        ({"payment.code": (51, 54)}, {"payment": {"code": 54}}, "fail"),
        ({"approved": False}, {"approved": False}, "fail"),
        ({"approved": False}, {"approved": 0}, "pass"),
    ],
)
def test_fails_when_decides_status_fields_without_content(diff, fails_when, result, verdict):
    assert compare_charges(diff, fails_when, {"status": "paid"}, result).verdict == verdict


def test_fails_when_on_other_field_needs_content_unless_results_are_equal(diff, input_kind):
    fails_when = {"color": "red"}
    result = compare_charges(diff, fails_when, {"color": "green"}, {"color": "red"})
    expected = ("fail", []) if input_kind == "traces" else ("incomplete", ["content"])
    assert (result.verdict, [gap.missing for gap in result.gaps]) == expected
    assert compare_charges(diff, fails_when, {"color": "red"}, {"color": "red"}).verdict == "pass"


@pytest.mark.parametrize(("count", "verdict"), [(5, "pass"), (6, "fail")])
def test_value_envelope_is_not_part_of_result(diff, count, verdict):
    runs = (build_trace(make_call("get", {}, result)) for result in ({"n": 5}, {"value": {"n": count}, "parts": []}))
    assert diff(*runs, fail_on=["results"]).verdict == verdict
