"""First divergence, origin, consequences and findings."""

import pytest
from trace_builder import build_trace, make_call, make_uuid, summarize_differences


def build_refund_trace(total=49.9, amount=None, **agent_options):
    return build_trace(
        make_call("get_order", {"id": "o-1"}, {"total": total}),
        make_call("check_policy"),
        make_call("issue_refund", {"amount": amount or total}),
        make_call("send_email"),
        **agent_options,
    )


def test_result_drift_has_environment_origin_and_consequence(diff):
    result = diff(build_refund_trace(), build_refund_trace(74.85))
    assert result.aligner == "key"
    assert result.first.origin == "environment"
    assert result.first.paths == ["total"]
    assert result.lead.riskiest.name == "issue_refund"
    assert result.reconverges.a == 3
    assert result.channels == {"tools": "moved", "turns": "same", "logs": "not recorded", "files": "not recorded"}


@pytest.mark.parametrize(
    ("agent_options", "origin", "changed_parts"),
    [
        ({}, "model", []),
        ({"model": "model-2"}, "configuration", ["model"]),
        ({"prompt": "Be generous."}, "configuration", ["prompt"]),
        ({"user": "Refund me."}, "configuration", ["input"]),
    ],
)
def test_origin_is_model_unless_configuration_changed(diff, agent_options, origin, changed_parts):
    result = diff(build_refund_trace(), build_refund_trace(amount=5, **agent_options))
    assert result.first.origin == origin
    assert [change.what for change in result.configuration] == changed_parts


def test_consequence_requires_matching_values_in_both_runs(diff):
    result = diff(build_refund_trace(), build_refund_trace(74.85, amount=500))
    assert result.consequences == []
    assert [cause.source.name for cause in result.causes] == ["get_order", "issue_refund"]


def test_consequences_are_transitive_and_write_is_riskiest(diff):
    def build_scenario(order, total):
        return build_trace(
            make_call("search", {}, [{"order": order}]),
            make_call("get_order", {"order": order}, {"total": total}),
            make_call("refund", {"amount": total}),
            make_call("get_receipt", {"order": order}),
        )

    result = diff(build_scenario("o-1", 5), build_scenario("o-2", 7))
    assert [difference.name for difference in result.consequences] == ["get_order", "refund", "get_receipt"]
    assert len(result.causes) == 1
    assert result.lead.riskiest.name == "refund"


def test_reordered_list_links_values_by_position(diff):
    baseline, candidate = (
        build_trace(make_call("search", {}, orders), make_call("refund", {"order": orders[0]}))
        for orders in (["x", "y"], ["y", "x"])
    )
    result = diff(baseline, candidate)
    assert result.first.classes == ["order"]
    assert summarize_differences(result.consequences) == [("refund", "arguments")]


def test_consequence_is_not_linked_within_one_turn(diff):
    baseline, candidate = (
        build_trace([make_call("get_total", {}, {"total": number}), make_call("refund", {"amount": number})])
        for number in (5, 7)
    )
    assert diff(baseline, candidate).consequences == []


def test_consequence_in_text_requires_content(diff, input_kind):
    baseline, candidate = (
        build_trace(
            make_call("read_file", {}, f"RATE = {rate}0\nLIMIT = 3"),
            make_call("write_file", {"text": f"The rate is {rate}."}),
        )
        for rate in (0.2, 0.3)
    )
    assert [difference.name for difference in diff(baseline, candidate).consequences] == (
        ["write_file"] if input_kind == "traces" else []
    )


def test_sub_agent_step_precedes_parent_result(diff):
    def build_scenario(price):
        return build_trace(
            make_call("research", {}, f"It costs {price}", turns=(make_call("get_price", {}, {"price": price}),))
        )

    result = diff(build_scenario(5), build_scenario(7))
    assert [(difference.name, difference.agent) for difference in result.differences] == [
        ("get_price", "research"),
        ("research", ""),
    ]
    assert result.verdict == "pass"
    assert len(result.causes) == 1


def test_concurrent_sub_agents_are_aligned_separately(diff):
    first, second = (
        make_call("search_web", turns=(make_call("fetch", {"page": number}), make_call("save", {"page": number})))
        for number in (1, 2)
    )
    assert diff(build_trace([first, second]), build_trace([second, first])).differences == []


def test_changed_parallel_read_is_one_difference(diff):
    page_0, page_1, page_2, changed = (make_call("get_page", {"page": number}, number) for number in range(4))
    assert summarize_differences(
        diff(build_trace([page_0, page_1, page_2]), build_trace([page_2, changed, page_0])).differences
    ) == [("get_page", "arguments", "result")]


def test_write_is_moved_when_it_crosses_parallel_reads(diff):
    reads = [make_call("get_page", {"page": number}) for number in range(4)]
    assert summarize_differences(
        diff(build_trace(reads, make_call("save")), build_trace(make_call("save"), reads[::-1])).differences
    ) == [("save", "moved")]


def test_removed_use_of_generated_id_is_one_difference(diff):
    def build_scenario(seed, *deleted):
        created = [make_call("create", {"n": number}, {"id": make_uuid((seed, number))}) for number in range(3)]
        return build_trace(*created, *(make_call("delete", {"id": make_uuid((seed, number))}) for number in deleted))

    result = diff(build_scenario(0, 0, 1, 2), build_scenario(1, 1, 2))
    assert [(difference.a, difference.classes) for difference in result.differences] == [(3, ["removed"])]


def test_wording_is_never_first_divergence(diff):
    result = diff(build_refund_trace(), build_refund_trace(reply="All done."))
    assert result.verdict == "pass"
    assert result.first is None
    assert result.reasons == ["wording drifted"]


def test_changed_argument_values_require_content(diff, input_kind):
    result = diff(
        build_trace(make_call("save", {"row": {"tags": []}})),
        build_trace(make_call("save", {"row": {"tags": ["new"]}})),
    )
    (change,) = result.first.changes
    assert change.path == "row.tags[0]"
    assert change.how == "added"
    assert (change.b == "new") == (input_kind != "cards")


def get_patterns(result):
    return [finding.pattern for finding in result.findings]


def test_retry_is_reported_with_environment_origin(diff):
    result = diff(build_trace(make_call("get_a")), build_trace(make_call("get_a", error="Timeout"), make_call("get_a")))
    assert get_patterns(result) == ["retry"]
    assert result.first.b == 0
    assert result.first.origin == "environment"


def test_replacement_is_reported(diff):
    assert get_patterns(
        diff(
            build_trace(make_call("get_a"), make_call("send_email")),
            build_trace(make_call("get_a"), make_call("send_sms")),
        )
    ) == ["replacement"]


def test_reconvergence_follows_both_positions_of_moved_step(diff):
    first, second, third = make_call("save_a"), make_call("save_b"), make_call("save_c")
    assert diff(build_trace(first, second, third), build_trace(second, first, third)).reconverges.b == 2


def test_loop_is_reported(diff):
    assert get_patterns(diff(build_trace(make_call("get_a")), build_trace(*[make_call("get_a")] * 4))) == ["loop"]


def test_ignored_drift_is_reported_when_no_call_changes(diff):
    assert get_patterns(diff(build_refund_trace(), build_refund_trace(74.85, amount=49.9))) == ["ignored-drift"]
    assert get_patterns(diff(build_refund_trace(), build_refund_trace(74.85))) == []


def test_success_without_file_change_is_reported(diff):
    result = diff(
        build_trace(make_call("apply_patch")).add_file_changes(app="aa"),
        build_trace(make_call("apply_patch")).add_file_changes(),
    )
    assert result.verdict == "fail"
    assert result.first.kind == "file"
    assert result.first.classes == ["removed"]
    assert get_patterns(result) == ["success-without-change", "idle-write"]


def test_unexplained_files_are_reported_without_write(diff):
    assert get_patterns(
        diff(
            build_trace(make_call("get_a")).add_file_changes(),
            build_trace(make_call("get_a")).add_file_changes(app="aa"),
        )
    ) == ["unexplained-files"]
