"""A long list is digested by column and packed. Its card must equal the one that a visit of every field gives."""

import json
import random

import msgspec
import pytest
from trace_builder import START_SECONDS, build_trace, format_timestamp, make_call, make_uuid

from otel_agent_diff.card.serialization import encode_card
from otel_agent_diff.values import visitor
from otel_agent_diff.values.digests import Digester
from otel_agent_diff.values.hashing import Hasher
from otel_agent_diff.values.model import ValueDigest
from otel_agent_diff.values.packed_rows import unpack_rows

KEYS = "id order_id tag_ids name value status total created_at next_cursor sha headers items john_smith First Name"
KEYS = [*KEYS.split(), "a.b", "", "request_id"]
SPECIAL_KEYS = ["password", "pwd", "_meta", "api_key", "u://a:b@c", "u://a:d@c"]
SPECIAL_VALUES = [
    "Authorization",
    '{"token": "x", "a": [1, 2]}',
    "[main 1a2b3c4] Fix",
    "took 15 ms",
    "***",
    "[REDACTED]",
    "/tmp/tmpx7k2q9zw/a",
    "psql postgres://app:hunter2@db",
    make_uuid(1),
    format_timestamp(START_SECONDS),
    START_SECONDS,
    f"ord-1 of {make_uuid(2)}",
]
TOOL_NAMES = ["list_orders", "run_report", "create_order", "git_commit", "update_order"]


def generate_scalar(rng, special_rate):
    if rng.random() < special_rate:
        return rng.choice(SPECIAL_VALUES)
    number = rng.randrange(60)
    texts = [f"ord-{number}", str(number), f"due 2020-01-{number % 28 + 1:02}", "", "[INFO] The order was sent to you."]
    return rng.choice([number, float(number), number / 8, 1_500_000_000 + number, *texts, None, True, False, [], {}])


def generate_row_factory(rng, special_rate, depth=0):
    """Return a function that generates values of a similar shape."""
    kind = rng.choice(["object"] * (6 - 2 * depth) + ["list"] * (depth < 3) + ["scalar"] * (1 + 2 * depth))
    if kind == "scalar":
        return lambda: generate_scalar(rng, special_rate)
    keys = rng.sample(KEYS + SPECIAL_KEYS * (rng.random() < 0.15), rng.randint(1, 4))
    factories = {key: generate_row_factory(rng, special_rate, depth + 1) for key in keys}
    irregular_rate = rng.choice([0, 0, 0.2])

    def generate_row():
        if rng.random() < irregular_rate:
            return generate_scalar(rng, special_rate)
        if kind == "list":
            return [factories[keys[0]]() for _ in range(rng.randrange(4))]
        return {key: factory() for key, factory in factories.items() if rng.random() >= irregular_rate}

    return generate_row


def generate_call(rng):
    special_rate = rng.choice([0, 0, 0.01, 0.1])
    generate_row = generate_row_factory(rng, special_rate)
    rows = [generate_row() for _ in range(rng.choice([1, 6, 20]))]
    result = rng.choice(
        [rows, *({key: rows, other_key: generate_row()} for key, other_key in [rng.sample(KEYS, 2)] * 4)]
    )
    arguments = {rng.choice(["order_id", "cursor", "total"]): generate_scalar(rng, 0.2)}
    if rng.random() < 0.05:
        result = json.dumps(result)[:-7]
    return make_call(rng.choice(TOOL_NAMES), arguments, result, error="Timeout" if rng.random() < 0.05 else None)


@pytest.mark.parametrize("first_seed", range(0, 300, 100))
def test_packing_does_not_change_a_card(first_seed, monkeypatch):
    monkeypatch.setattr(visitor, "_BLOCK_ROW_COUNT", 4)
    for seed in range(first_seed, first_seed + 100):
        rng = random.Random(seed)
        trace = build_trace(*(generate_call(rng) for _ in range(rng.randint(1, 4))))
        cards = []
        for min_row_count in (5, 10**9):
            monkeypatch.setattr(visitor, "MIN_PACKED_ROW_COUNT", min_row_count)
            cards.append(encode_card(trace.build_card()).decode())
        assert cards[0] == cards[1], seed


def test_a_packed_result_is_smaller_than_its_text_and_has_no_content():
    rows = [{"id": index, "name": f"item {index}", "price": index / 4, "status": "open"} for index in range(2000)]
    text = json.dumps({"rows": rows})
    digest = Digester(Hasher(b"key")).digest_result(text, 0, 0, "list_items")
    encoded = msgspec.msgpack.encode(digest)
    assert not digest.fields
    assert len(encoded) < 1.5 * len(text)
    assert b"item " not in encoded
    assert len(unpack_rows(msgspec.msgpack.decode(encoded, type=ValueDigest)).fields) == 8000


def test_a_card_records_the_one_row_that_a_later_call_used():
    rows = [{"id": 10_000 + index, "name": f"item {index}"} for index in range(2000)]
    trace = build_trace(make_call("list_items", result={"rows": rows}), make_call("get_item", {"id": 11_234}))
    assert list(trace.build_card().tools[0].result.used) == ["rows[1234].id"]
