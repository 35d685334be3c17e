"""Under default settings, a change must not pass because it resembles a generated id, a read or an equal value."""

import pytest
from msgspec.structs import replace
from trace_builder import build_trace, make_call, make_uuid

from otel_agent_diff.compare.comparator import compare_cards
from otel_agent_diff.policy.model import Policy
from otel_agent_diff.values.effects import classify_arguments
from otel_agent_diff.values.hashing import Hasher
from otel_agent_diff.values.placeholders import is_placeholder, may_encode_placeholder
from otel_agent_diff.values.tool_names import is_read_tool

LOOKUPS = [
    ("add_to_playlist", {}, "entry_id", "playlist_id"),
    ("send_to_printer", {}, "job_id", "printer_id"),
    ("reserve_locker", {}, "reservation_id", "locker_id"),
    ("create_shipment", {"depot_name": "north"}, "id", "depot_id"),
    ("create_shipment", {}, "shipment_id", "nearest_depot_id"),
    ("create_ticket", {}, "id", "assigned_to"),
    ("schedule_repair", {}, "repair_id", "technician_id"),
]
BYPRODUCTS = [
    ("create_project", {}, "project_id", "board_id"),
    ("create_order", {"payment": "card"}, "order_id", "payment_intent_id"),
    ("add_to_cart", {}, "entry_id", "cart_id"),
    ("submit_for_review", {}, "submission_id", "review_id"),
    ("book_ride", {}, "booking_id", "ride_id"),
    ("upload", {"file_name": "a.txt"}, "upload_id", "file_id"),
    ("create_board", {"board_name": "Q1"}, "request_ref", "board_id"),
    ("add_to_waitlist", {}, "etag", "waitlist_id"),
    ("book_consultation", {}, "booking_id", "consultation_id"),
    ("create_order", {}, "id", "seller_ref"),
    ("upload", {"image_name": "a.png"}, "id", "image_id"),
    ("create_spreadsheet", {"sheet_name": "Q1"}, "id", "sheet_id"),
]


def build_run(seed, tool, arguments, own_key, key, passed_key):
    result = {own_key: make_uuid(f"own{seed}"), key: make_uuid(seed)}
    return build_trace(make_call(tool, arguments, result), make_call("wipe", {"target": result[passed_key]}), seed=seed)


@pytest.mark.parametrize("call", LOOKUPS + BYPRODUCTS, ids=lambda call: f"{call[0]}-{call[3]}")
def test_random_id_is_compared_only_if_call_looked_it_up(diff, call):
    verdict = diff(*(build_run(seed, *call, passed_key=call[3]) for seed in (1, 2))).verdict
    assert verdict == ("fail" if call in LOOKUPS else "pass")


@pytest.mark.parametrize("call", LOOKUPS, ids=lambda call: f"{call[0]}-{call[3]}")
def test_unused_looked_up_id_does_not_fail(diff, call):
    assert diff(*(build_run(seed, *call, passed_key=call[2]) for seed in (1, 2))).verdict == "pass"


@pytest.mark.parametrize(
    ("tool", "key", "prefix", "expected"),
    [
        ("add_item", "item_id", "SKU-", "fail"),
        ("add_to_cart", "id", "SKU-", "fail"),
        ("create_order", "id", "sku_", "fail"),
        ("book_room", "id", "ROOM-", "fail"),
        ("book_room", "booking_id", "ROOM-", "pass"),
        ("add_item_to_catalog", "id", "SKU-", "pass"),
        ("create_product", "id", "SKU-", "pass"),
        ("create_item", "item_id", "SKU-", "pass"),
        ("create_room", "id", "ROOM-", "pass"),
        ("create_order", "id", "ORD-", "pass"),
    ],
)
def test_serial_id_is_compared_if_prefix_names_other_entity(diff, tool, key, prefix, expected):
    runs = [
        build_trace(make_call(tool, {}, {key: value}), make_call("ship", {key: value}))
        for value in (f"{prefix}1042", f"{prefix}2077")
    ]
    assert diff(*runs).verdict == expected


def test_commit_by_tool_without_latin_name(diff):
    runs = [
        build_trace(make_call("提交", {}, f"[main {sha}] Fix\n 1 file changed\n")) for sha in ("859a638", "3204541")
    ]
    assert diff(*runs).verdict == "pass"


@pytest.mark.parametrize(
    "name",
    [
        "list_item_for_sale",
        "listPropertyForRent",
        "list_nft_on_marketplace",
        "view_refresh",
        "view_drop",
        "list_sort",
        "list_item_move",
        "count_set",
        "search_index_refresh",
    ],
)
def test_read_verb_in_other_sense_is_write(name):
    assert not is_read_tool(name)


@pytest.mark.parametrize(
    "name",
    [
        "list_items_for_sale",
        "list_inventory_for_sale",
        "list_for_user",
        "view_item_for_sale",
        "view_refresh_history",
        "view_last_refresh",
        "view_order",
        "view_price_drop",
        "check_refresh",
        "search_sync",
        "search_result_set",
    ],
)
def test_similar_name_is_read(name):
    assert is_read_tool(name)


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("fetch", {"url": "u", "type": "POST"}, "write"),
        ("get_page", {"url": "u", "action": "DELETE"}, "write"),
        ("fetch", {"path": "/a", "options": {"type": "put"}}, "write"),
        ("fetch", {"url": "u", "type": "post", "data": {"a": 1}}, "write"),
        ("fetch", {"endpoint": "DELETE /users/1"}, "write"),
        ("fetch", "POST https://example.com/a", "write"),
        ("fetch", {"url": "u", "method": "GET", "headers": {"X-HTTP-Method-Override": "DELETE"}}, "write"),
        ("fetch", {"url": "u", "type": "post"}, None),
        ("fetch", {"url": "u", "type": "JSON"}, None),
        ("search_content", {"type": "POST"}, None),
        ("get_api_docs", {"endpoint": "DELETE /users/1"}, None),
    ],
)
def test_http_method_under_other_key(name, arguments, expected):
    assert classify_arguments(name, arguments, is_truncated=False) == expected


@pytest.mark.parametrize(
    "mask",
    ["xxxxxxxx", "XXXX", "XXX-XX-XXXX", "****-****-****-****", "•••• ••••", "●●●●", "***@***.***", "(xxx) xxx-xxxx"],
)
def test_mask_is_placeholder(mask):
    assert is_placeholder(mask)
    assert may_encode_placeholder(f'{{"to": "{mask}"}}')


@pytest.mark.parametrize("text", ["x", "XXX", "XXXL", "x.x.x.x", "xxxx1234", "* * * * *", "**/**", "x" * 100, "####"])
def test_content_is_not_placeholder(text):
    assert not is_placeholder(text)


def test_equal_masks_are_incomplete(diff):
    assert (
        diff(*(build_trace(make_call("pay", {"to": "xxxxxxxx"}), seed=seed) for seed in (1, 2))).verdict == "incomplete"
    )


@pytest.mark.parametrize(("amount", "expected"), [(5, "pass"), (6, "fail")])
def test_card_that_digested_mask_still_compares(amount, expected):
    baseline = build_trace(make_call("pay", {"to": "xxxxxxxx", "amount": 5})).build_stored_card()
    step = baseline.tools[0]
    baseline.tools[0] = replace(step, arguments=step.format_1_arguments, format_1_arguments=None)
    candidate = build_trace(make_call("pay", {"to": "xxxxxxxx", "amount": amount}), seed=1).build_card()
    assert compare_cards(baseline, candidate, Policy(), Hasher()).verdict == expected
