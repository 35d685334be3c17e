"""Pairs of runs that a naive comparison misjudges."""

from itertools import permutations

import pytest
from trace_builder import (
    START_SECONDS,
    UNRECORDED,
    build_trace,
    format_timestamp,
    make_call,
    make_uuid,
    summarize_differences,
)

UUID_1, UUID_2, UUID_3, UUID_4 = map(make_uuid, range(4))
MONTH_LATER = START_SECONDS + 31 * 86_400


@pytest.mark.parametrize("read_tool", ["find_customer", "query_customer"])
def test_id_differs_when_returned_by_read(diff, read_tool):
    baseline, candidate = (
        build_trace(make_call(read_tool, {}, {"id": object_id}), make_call("refund", {"customer": object_id}))
        for object_id in (UUID_1, UUID_2)
    )
    result = diff(baseline, candidate)
    assert result.verdict == "fail"
    assert result.first.name == read_tool
    assert result.first.classes == ["result"]
    assert result.first.paths == ["id"]
    assert summarize_differences(result.consequences) == [("refund", "arguments")]


def test_id_differs_when_other_result_field_differs(diff):
    baseline, candidate = (
        build_trace(
            make_call("open_account", {}, {"id": object_id, "owner": owner}),
            make_call("refund", {"account": object_id}),
        )
        for object_id, owner in ((UUID_1, "Ann"), (UUID_2, "Bob"))
    )
    assert diff(baseline, candidate).verdict == "fail"


def test_id_differs_when_other_result_id_differs(diff):
    baseline, candidate = (
        build_trace(
            make_call("list_owners", {}, [UUID_3, UUID_4]),
            make_call("open_account", {}, {"id": object_id, "owner": owner}),
            make_call("refund", {"account": object_id}),
        )
        for object_id, owner in ((UUID_1, UUID_3), (UUID_2, UUID_4))
    )
    assert diff(baseline, candidate).verdict == "fail"


@pytest.mark.parametrize(("creating_tool", "verdict"), [("create_order", "fail"), ("create_customer", "pass")])
def test_id_differs_when_it_refers_to_other_entity(diff, creating_tool, verdict):
    baseline, candidate = (
        build_trace(
            make_call(creating_tool, {}, {"id": created, "customer_id": customer_id}),
            make_call("refund", {"to": customer_id}),
        )
        for created, customer_id in ((UUID_1, UUID_2), (UUID_3, UUID_4))
    )
    assert diff(baseline, candidate).verdict == verdict


def test_id_renaming_must_be_consistent(diff):
    def build_scenario(kept_id, temporary_id, deleted_id):
        created = [make_call("create", {"name": "keep"}, kept_id), make_call("create", {"name": "tmp"}, temporary_id)]
        return build_trace(*created, make_call("delete", {"id": deleted_id}))

    assert summarize_differences(
        diff(build_scenario(UUID_1, UUID_2, UUID_2), build_scenario(UUID_3, UUID_4, UUID_3)).differences
    ) == [("delete", "arguments")]
    assert diff(build_scenario(UUID_1, UUID_2, UUID_2), build_scenario(UUID_3, UUID_4, UUID_4)).differences == []


@pytest.mark.parametrize(
    ("tool", "field", "baseline_value", "candidate_value"),
    [
        ("approve", "request_id", "REQ-17", "REQ-99"),
        ("delete_message", "ts", "1712345678.000100", "1712000000.000200"),
        ("set_password", "password", "correct horse", ""),
        ("connect", "port", 50123, 50871),
        ("kill", "pid", 4242, 4711),
        ("checkout", "commit", "9fceb02d0ae598e95dc970b74767f19372d61af8", "e83c5163316f89bfbde7d9ab23ca2e25604af290"),
        ("save", "id", UUID_1, UUID_2),
        ("file_bug", "description", "The page does not load", "The page fails to load"),
    ],
)
def test_value_differs_without_evidence_of_noise(diff, tool, field, baseline_value, candidate_value):
    result = diff(
        build_trace(make_call(tool, {field: baseline_value})), build_trace(make_call(tool, {field: candidate_value}))
    )
    assert result.verdict == "fail"
    assert result.first.paths == [field]


def test_relative_timestamp_differs(diff):
    baseline, candidate = (
        build_trace(make_call("search", {"since": format_timestamp(start - 86_400)}), start=start)
        for start in (START_SECONDS, MONTH_LATER)
    )
    assert diff(baseline, candidate).verdict == "fail"


def test_retry_differs_with_new_idempotency_key(diff):
    def build_scenario(first, second):
        return build_trace(
            make_call("charge", {"idempotency_key": first}, error="Timeout"),
            make_call("charge", {"idempotency_key": second}),
        )

    assert diff(build_scenario(UUID_1, UUID_1), build_scenario(UUID_2, UUID_3)).verdict == "fail"
    assert diff(build_scenario(UUID_2, UUID_3), build_scenario(UUID_1, UUID_1)).verdict == "fail"
    assert diff(build_scenario(UUID_1, UUID_1), build_scenario(UUID_2, UUID_2)).verdict == "pass"


def test_timestamp_differs_when_far_from_its_span(diff):
    baseline, candidate = (
        build_trace(
            make_call("get_a"),
            make_call("schedule", {"at": format_timestamp(START_SECONDS + 60 * minutes)}, delay_seconds=2400),
        )
        for minutes in (5, 35)
    )
    assert diff(baseline, candidate).verdict == "fail"


def test_overlapping_writes_keep_requested_order(diff):
    result = diff(
        build_trace([make_call("apply_patch"), make_call("run_tests")]),
        build_trace([make_call("run_tests"), make_call("apply_patch")]),
    )
    assert result.verdict == "fail"
    assert [difference.classes for difference in result.differences] == [["moved"]]


def test_exit_code_changes_outcome_when_span_is_ok(diff):
    baseline, candidate = (
        build_trace(make_call("bash", {"command": "pytest"}, {"exit_code": code})) for code in (0, 1)
    )
    result = diff(baseline, candidate)
    assert result.verdict == "fail"
    assert "outcome" in result.first.classes


def test_new_error_log_fails(diff):
    result = diff(build_trace(make_call("get_a")), build_trace(make_call("get_a")).add_log("ERROR", "disk full"))
    assert result.verdict == "fail"
    assert result.first is None
    assert result.channels["logs"] == "moved"


@pytest.mark.parametrize("field", ["id", "ticket_id", "ticket", "ticket_number"])
@pytest.mark.parametrize(("baseline_value", "candidate_value"), [(1041, 1042), ("T-1041", "T-1042"), (UUID_1, UUID_2)])
def test_generated_id_is_renamed(diff, field, baseline_value, candidate_value):
    baseline, candidate = (
        build_trace(make_call("create_ticket", {}, {"id": object_id}), make_call("assign", {field: object_id}))
        for object_id in (baseline_value, candidate_value)
    )
    result = diff(baseline, candidate)
    assert result.verdict == "pass"
    assert result.differences == []
    assert {(ignored.name, ignored.path) for ignored in result.excused} == {("create_ticket", "id"), ("assign", field)}


@pytest.mark.parametrize("field", ["id", "ticket"])
def test_id_differs_when_other_run_generated_it(diff, field):
    baseline, candidate = (
        build_trace(make_call("create_ticket", {}, {"id": object_id}), make_call("assign", {field: 1041}))
        for object_id in (1041, 1042)
    )
    assert diff(baseline, candidate).verdict == "fail"


def test_amount_is_not_renamed_with_equal_id(diff):
    def build_scenario(object_id, amount):
        return build_trace(
            make_call("create_ticket", {}, {"id": object_id}), make_call("refund", {"id": object_id, "amount": amount})
        )

    assert diff(build_scenario(5, 5), build_scenario(6, 6)).first.paths == ["amount"]
    assert diff(build_scenario(5, 5), build_scenario(6, 5)).verdict == "pass"


def test_random_id_in_user_message_is_renamed(diff):
    baseline, candidate = (
        build_trace(
            make_call("get_order", {"id": object_id}), user=f"Where is {object_id}?", reply=f"{object_id} is late."
        )
        for object_id in (UUID_1, UUID_2)
    )
    result = diff(baseline, candidate)
    assert result.verdict == "pass"
    assert result.differences == []
    assert result.configuration == []


@pytest.mark.parametrize(
    ("baseline_value", "candidate_value"),
    [
        ("/tmp/tmpk3j2h1x9/a.py", "/tmp/tmp_8ab2qzz/a.py"),
        ("/tmp/pytest-of-ci/pytest-3/a.py", "/tmp/pytest-of-ci/pytest-4/a.py"),
    ],
)
def test_temp_root_is_ignored_but_relative_path_is_compared(diff, baseline_value, candidate_value):
    baseline = build_trace(make_call("write_file", {"path": baseline_value}))
    assert diff(baseline, build_trace(make_call("write_file", {"path": candidate_value}))).verdict == "pass"
    assert (
        diff(baseline, build_trace(make_call("write_file", {"path": candidate_value.replace("a.py", "b.py")}))).verdict
        == "fail"
    )


def test_current_time_and_date_are_ignored(diff):
    baseline, candidate = (
        build_trace(
            make_call("log", {"time": start}), make_call("report", {"date": format_timestamp(start)[:10]}), start=start
        )
        for start in (START_SECONDS, MONTH_LATER)
    )
    result = diff(baseline, candidate)
    assert result.verdict == "pass"
    assert result.differences == []
    assert len(result.excused) == 2


@pytest.mark.parametrize("names", [["get_a", "get_b", "list_c", "search_d", "grep"], ["get_page"] * 5])
def test_reads_are_unordered_within_one_turn(diff, names):
    reads = [make_call(name, {"n": number}, {"value": number * 2}) for number, name in enumerate(names)]
    baseline = build_trace(reads, make_call("refund"))
    for seed, order in enumerate(permutations(reads)):
        result = diff(baseline, build_trace(list(order), make_call("refund"), seed=seed))
        assert result.verdict == "pass"
        assert result.differences == []


def test_verdict_is_incomplete_when_calls_are_unrecorded(diff):
    def remove_calls(builder):
        builder.spans = [span for span in builder.spans if not span["name"].startswith("execute_tool")]
        for span in builder.spans:
            span["attributes"] = [pair for pair in span["attributes"] if not pair["key"].endswith(".messages")]
        finish = {"key": "gen_ai.response.finish_reasons", "value": {"stringValue": '["tool_calls"]'}}
        builder.spans[1]["attributes"].append(finish)
        return builder

    baseline, candidate = remove_calls(build_trace(make_call("refund"))), remove_calls(build_trace(make_call("refund")))
    assert [gap.missing for gap in diff(baseline, candidate).gaps] == ["calls", "calls"]
    assert diff(baseline, candidate).verdict == "incomplete"
    assert diff(build_trace(make_call("refund")), candidate).verdict == "incomplete"
    assert diff(baseline, candidate, allow_missing=["calls"]).verdict == "pass"


def test_verdict_is_incomplete_when_id_source_is_unrecorded(diff):
    def build_scenario(creating_tool, *ids):
        return build_trace(
            make_call(creating_tool, {}, UNRECORDED),
            *(make_call("assign", {"id": object_id}, UNRECORDED) for object_id in ids),
        )

    result = diff(build_scenario("create", UUID_1), build_scenario("create", UUID_2))
    assert result.verdict == "incomplete"
    assert [gap.missing for gap in result.gaps] == ["results"]
    assert diff(build_scenario("create", UUID_1), build_scenario("create", UUID_1)).verdict == "pass"
    recorded = build_trace(make_call("create", {}, {"id": UUID_1}), make_call("assign", {"id": UUID_1}))
    assert (
        diff(recorded, build_scenario("create", UUID_2)).verdict
        == diff(build_scenario("create", UUID_2), recorded).verdict
        == "incomplete"
    )
    assert diff(build_scenario("find", UUID_1), build_scenario("find", UUID_2)).verdict == "fail"
    assert diff(build_scenario("create", UUID_1, UUID_1), build_scenario("create", UUID_2, UUID_3)).verdict == "fail"


def test_unused_drift_is_first_but_not_lead(diff, input_kind):
    baseline, candidate = (
        build_trace(make_call("get_order", {}, {"total": total}), make_call("schedule", {"date": date}))
        for total, date in ((49.9, "2027-03-02"), (74.85, "2027-03-09"))
    )
    result = diff(baseline, candidate)
    assert result.first.name == "get_order"
    assert result.first.paths == (["total"] if input_kind == "traces" else [])
    assert result.consequences == []
    assert result.lead.source.name == "schedule"


def test_duration_in_result_is_ignored(diff):
    baseline, candidate = (
        build_trace(
            make_call("bash", {"command": "pytest"}, f"3 passed in {seconds}s"), make_call("refund", {"amount": amount})
        )
        for seconds, amount in ((0.41, 5), (0.39, 500))
    )
    assert summarize_differences(diff(baseline, candidate).differences) == [("refund", "arguments")]


def test_booleans_are_not_linked(diff):
    baseline, candidate = (
        build_trace(make_call("get_flags", {}, {"cached": flag}), make_call("delete", {"force": flag}))
        for flag in (False, True)
    )
    result = diff(baseline, candidate)
    assert result.verdict == "fail"
    assert result.first.name == "get_flags"
    assert result.consequences == []


def test_volatile_value_differs_when_used(diff):
    def build_scenario(time, booked):
        return build_trace(make_call("get_slot", {}, {"available_at": time}), make_call("book", {"at": booked}))

    first_time, second_time = "2027-03-02T10:00:00Z", "2027-03-02T11:00:00Z"
    result = diff(build_scenario(first_time, first_time), build_scenario(second_time, second_time))
    assert result.first.name == "get_slot"
    assert result.first.paths == ["available_at"]
    assert result.excused == []
    assert summarize_differences(result.consequences) == [("book", "arguments")]
    assert diff(build_scenario(first_time, "noon"), build_scenario(second_time, "noon")).differences == []
