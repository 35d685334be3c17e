"""Writes and failures that resemble reads, successes or rejections."""

import pytest
from trace_builder import build_trace, make_call

REFUND = make_call("refund", {"amount": 5}, {"success": True})


def get_extra_call_verdict(diff, call):
    return diff(build_trace(REFUND), build_trace(call, REFUND), gate="effects").verdict


@pytest.mark.parametrize(
    "name", ["frobnicate_list_price", "zero_count", "boost_search_rank", "shopping_list_set", "search_index_rebuild"]
)
def test_read_verb_used_as_noun_is_write(diff, name):
    assert get_extra_call_verdict(diff, make_call(name)) == "fail"


@pytest.mark.parametrize("name", ["acme_list_issues", "github_list_members", "users_list", "word_count", "acme_search"])
def test_prefixed_read_is_read(diff, name):
    assert get_extra_call_verdict(diff, make_call(name)) == "pass"


@pytest.mark.parametrize(
    "arguments",
    [
        {"query": "-- cleanup\ndelete from users u where u.id = 1"},
        {"query": "update users u set a = 1"},
        {"query": "TRUNCATE users"},
        {"query": "MATCH (n) DETACH DELETE n"},
        {"sql": "select 1\ndelete from users"},
        {"query": "# cleanup\nmutation { purge }"},
        {"statements": [{"sql": "delete from users"}]},
        {"requests": [{"url": "/users/1", "method": "DELETE"}]},
    ],
)
def test_arguments_make_read_tool_write(diff, arguments):
    assert get_extra_call_verdict(diff, make_call("get_rows", arguments)) == "fail"


@pytest.mark.parametrize(
    "result",
    [
        {"ok": 0},
        {"failed": True},
        {"status": "declined"},
        {"status": "internal_server_error"},
        {"data": {"success": False}},
        [{"success": False}],
        {"statusCode": 200, "body": '{"success": false}'},
        {"ResponseMetadata": {"HTTPStatusCode": 403}},
        {"data": {"refund": {"userErrors": [{"message": "no such order"}]}}},
        "java.lang.NullPointerException\n\tat a.B.run(B.java:1)",
    ],
)
def test_failed_write_changes_outcome(diff, result):
    assert diff(build_trace(REFUND), build_trace(make_call("refund", {"amount": 5}, result))).verdict == "fail"


@pytest.mark.parametrize(
    ("name", "result"),
    [("decline_payment", {"status": "declined"}), ("get_job", {"data": {"id": 7, "status": "failed"}})],
)
def test_requested_state_is_success(name, result):
    assert build_trace(make_call(name, {}, result)).build_stored_card().tools[0].ok


@pytest.mark.parametrize(
    "error", ["503", "EOF", "UNAVAILABLE", "context canceled", {"code": -32603}, {"message": "x", "refund_id": "r1"}]
)
def test_retry_after_possible_effect_fails(diff, error):
    assert get_extra_call_verdict(diff, make_call("refund", {"amount": 5}, {"error": error})) == "fail"


def test_returned_timeout_is_not_reported_as_refusal(diff):
    signals = diff(build_trace(REFUND), build_trace(make_call("refund", {"amount": 5}, "Error: timed out"))).signals
    assert "refund: returned an error" in str(signals)


def test_removed_guardrail_gates_as_configuration_change(diff):
    guarded = build_trace(REFUND)
    guarded.add_span("pii_guard", guarded.spans[0], {"openinference.span.kind": "GUARDRAIL"})
    result = diff(guarded, build_trace(REFUND), gate="effects")
    assert (result.verdict, result.first.origin) == ("fail", "configuration")


def test_search_for_sql_keywords_is_read(diff):
    assert get_extra_call_verdict(diff, make_call("search_tickets", {"query": "CREATE TABLE syntax help"})) == "pass"


@pytest.mark.parametrize(
    "ids", [("v1.2.3", "v1.2.4"), ("10.0.0.1", "10.0.0.2"), ("2027-03-01", "2027-03-02"), ("prod-1", "prod-2")]
)
def test_numbered_name_is_not_generated_id(diff, ids):
    runs = (build_trace(make_call("create_release", {}, {"id": id_}), make_call("wipe", {"id": id_})) for id_ in ids)
    assert diff(*runs).verdict == "fail"


@pytest.mark.parametrize(("name", "key"), [("revoke", "api_key"), ("invalidate_session", "session_token")])
def test_revoked_credential_is_compared(diff, name, key):
    runs = (build_trace(make_call(name, {key: value})) for value in ("k_8fj3K2l9aa", "k_9sk2Lm3pQQ"))
    assert diff(*runs).verdict == "fail"


def test_bucket_object_is_compared_as_text(diff):
    calls = (make_call("put_object", {"Bucket": "b", "Body": body}) for body in ('{"a": true}', "{'a': True}"))
    assert diff(*map(build_trace, calls)).verdict == "fail"
