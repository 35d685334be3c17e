"""Ids, cursors and commit hashes are noise only with evidence that the run generated them."""

import random
import string

import pytest
from trace_builder import build_trace, make_call, make_uuid, summarize_differences

from otel_agent_diff.policy.model import Policy, ToolRules
from otel_agent_diff.values.identifiers import IdForm, classify_id

UUIDS = make_uuid(1), make_uuid(2)


def build_runs(build_calls, values):
    return [build_trace(*build_calls(value), seed=seed) for seed, value in enumerate(values)]


@pytest.mark.parametrize(
    ("tool", "key", "values", "expected"),
    [
        ("create_cluster", "cluster_id", ("staging", "production"), "fail"),
        ("create_cluster", "id", ("staging-1", "prod-1"), "fail"),
        ("create_cluster", "id", ("us-east-1", "us-east-2"), "fail"),
        ("add_product", "product_id", ("MILK-1L", "TV-OLED-77"), "fail"),
        ("add_product", "product_id", ("iphone15", "pixel9pro"), "fail"),
        ("create_ticket", "ticket_id", ("OPS-12", "SEC-14"), "fail"),
        ("add_to_cart", "product_id", UUIDS, "fail"),
        ("add_product_to_cart", "product_id", (17, 99), "fail"),
        ("book_room", "room_id", (101, 305), "fail"),
        ("send_message", "channel_id", ("C024BE91L", "C07QX4T2K"), "fail"),
        ("issue_refund", "invoice_id", (17, 99), "fail"),
        ("create_ticket", "ticket_id", ("OPS-12", "OPS-14"), "pass"),
        ("create_issue", "ticket_id", (1041, 1042), "pass"),
        ("book_room", "booking_id", ("1041", "1042"), "pass"),
        ("book_flight", "reservation_id", ("ZFA04Y", "K1NW8N"), "pass"),
        ("create_invoice", "id", ("INV-2027-0041", "INV-2027-0042"), "pass"),
        ("create_product", "product_id", UUIDS, "pass"),
        ("add_comment_to_issue", "comment_id", (17, 99), "pass"),
        ("send_email", "message_id", ("m_8f3a21", "m_c0d7e4"), "pass"),
    ],
)
def test_id_is_generated_only_with_evidence(diff, tool, key, values, expected):
    runs = build_runs(lambda value: [make_call(tool, {}, {key: value}), make_call("wipe", {key: value})], values)
    assert diff(*runs).verdict == expected


def test_policy_declares_word_as_generated(diff):
    runs = build_runs(
        lambda name: [make_call("create_app", {}, {"app_id": name}), make_call("deploy", {"app_id": name})],
        ("calm-river", "bold-meadow"),
    )
    assert diff(*runs).verdict == "fail"
    assert diff(*runs, base=Policy(tools={"create_app": ToolRules(minted=["app_id"])})).verdict == "pass"


def test_id_from_earlier_read_is_not_generated(diff):
    def build_calls(value):
        return [
            make_call("get_latest", {}, {"name": value}),
            make_call("submit_order", {}, {"order_id": value}),
            make_call("refund", {"order_id": value}),
        ]

    assert diff(*build_runs(build_calls, ("ORD-1001", "ORD-1002"))).verdict == "fail"


@pytest.mark.parametrize(
    ("alphabet", "length"),
    [
        (string.hexdigits[:16], 8),
        (string.ascii_uppercase + string.digits, 6),
        (string.ascii_letters + string.digits, 10),
    ],
)
def test_random_ids_are_rarely_taken_as_names(alphabet, length):
    rng = random.Random(0)
    pairs = [[classify_id("".join(rng.choices(alphabet, k=length)))[0] for _ in "ab"] for _ in range(1000)]
    assert sum(IdForm.WORD in forms or IdForm.RANDOM not in forms for forms in pairs) < 50


@pytest.mark.parametrize(
    ("tool", "arguments", "expected"),
    [
        ("approve_request", {}, "fail"),
        ("approve", {"comment": "fine", "notify": True}, "fail"),
        ("cancel_request", {"customer_id": 7}, "fail"),
        ("get_status", {"api_key": "k8Zq2"}, "fail"),
        ("refund", {"order_id": 7}, "pass"),
        ("request_refund", {"order": "A7"}, "pass"),
        ("http_request", {"url": "https://example.com"}, "pass"),
    ],
)
def test_request_id_is_nonce_only_beside_target(diff, tool, arguments, expected):
    runs = build_runs(lambda value: [make_call(tool, {**arguments, "request_id": value})], UUIDS)
    assert diff(*runs).verdict == expected


@pytest.mark.parametrize("key", ["next_cursor", "nextPageToken", "next"])
@pytest.mark.parametrize(
    ("page", "passed_cursor", "expected"),
    [([1], "b/c3d4e5f6a7b8c9d0e1f2+x=", "pass"), ([2], "b/c3d4e5f6a7b8c9d0e1f2+x=", "fail"), ([1], "NDoyN2=", "fail")],
)
def test_cursor_is_noise_if_passed_back_with_equal_pages(diff, key, page, passed_cursor, expected):
    def build_run(items, cursor, argument):
        first_page = make_call("list_rows", {}, {"items": items, key: cursor})
        return build_trace(first_page, make_call("list_rows", {"cursor": argument}, {"items": [9]}))

    result = diff(build_run([1], "MjoxYT=", "MjoxYT="), build_run(page, "b/c3d4e5f6a7b8c9d0e1f2+x=", passed_cursor))
    assert result.verdict == expected
    assert expected == "fail" or not result.differences


@pytest.mark.parametrize(
    ("summary", "note", "expected"),
    [
        ("1 file changed", "Fixed in 3204541.", "pass"),
        ("1 file changed", "Fixed in 859a638.", "fail"),
        ("1 file changed", "Fixed in 77aa001.", "fail"),
        ("1 file changed", "Broken in 3204541.", "fail"),
        ("2 files changed", "Fixed in 3204541.", "fail"),
    ],
)
def test_commit_hash_is_noise_if_used_consistently(diff, summary, note, expected):
    def build_run(commit_hash, summary, note):
        commit = make_call("bash", {"command": "git commit -am Fix"}, f"[main {commit_hash}] Fix\n {summary}\n")
        return build_trace(commit, make_call("update_ticket", {"note": note}))

    result = diff(build_run("859a638", "1 file changed", "Fixed in 859a638."), build_run("3204541", summary, note))
    assert result.verdict == expected
    assert expected == "fail" or not result.differences


@pytest.mark.parametrize(
    ("ids", "texts", "expected"),
    [
        ((1041, 1042), ("See /tickets/1041 by 5", "See /tickets/1042 by 5"), "pass"),
        ((1041, 1042), ("See /tickets/1041 by 5", "See /tickets/1042 by 6"), "fail"),
        ((1041, 1042), ("See /tickets/1041", "See /tickets/1041"), "fail"),
        ((100, 101), ("Wait 100 days", "Wait 100 days"), "pass"),
        ((100, 101), ("We refund $100", "We refund $101"), "fail"),
        ((1, 2), ("Opened ticket 1.", "Opened ticket 2."), "pass"),
        ((1, 2), ("Ship 1 item", "Ship 2 item"), "fail"),
        (("T-7", "T-8"), ("Yours is T-7.", "Yours is T-8."), "pass"),
        (UUIDS, [f"Yours is {value}." for value in UUIDS], "pass"),
    ],
)
def test_generated_id_is_noise_inside_later_text(diff, ids, texts, expected):
    def build_calls(values):
        return [make_call("create_ticket", {}, {"id": values[0]}), make_call("notify", {"text": values[1]})]

    assert diff(*build_runs(build_calls, zip(ids, texts, strict=True))).verdict == expected


@pytest.mark.parametrize(("items", "expected"), [(["b", "a"], "order"), (["b", "c"], "result")])
def test_reordered_items_are_class_order_beside_generated_id(diff, items, expected):
    def build_calls(values):
        return [make_call("create_order", {}, {"order_id": values[0], "items": values[1]})]

    result = diff(*build_runs(build_calls, zip(UUIDS, (["a", "b"], items), strict=True)))
    assert summarize_differences(result.differences) == [("create_order", expected)]


def test_chosen_name_under_tmp_is_compared(diff):
    runs = build_runs(lambda path: [make_call("remove", {"path": path})], ("/tmp/db_pgbackup", "/tmp/db_mysqldmp"))
    assert diff(*runs).verdict == "fail"


def test_generated_id_is_noise_inside_written_json_file(diff):
    def build_calls(value):
        arguments = {"path": "state.json", "content": f'{{"ticket_id": {value}}}'}
        return [make_call("create_ticket", {}, {"id": value}), make_call("write_file", arguments)]

    assert diff(*build_runs(build_calls, (7, 8))).verdict == "pass"
