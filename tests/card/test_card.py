import json
import re
from pathlib import Path

import jsonschema
import msgspec
import pytest
from trace_builder import UNRECORDED, build_trace, make_call

from otel_agent_diff.card import serialization
from otel_agent_diff.card.model import RunCard
from otel_agent_diff.card.serialization import seal_card
from otel_agent_diff.errors import InputError
from otel_agent_diff.sources.loader import load_cards
from otel_agent_diff.values.hashing import Hasher

SCHEMA = json.loads((Path(__file__).parents[2] / "docs" / "card.schema.json").read_text())
UUID = "7b0f6c1e-52d4-4a8e-9c33-0d2f6a9b1e44"
TRACE_WITH_CONTENT = build_trace(
    make_call("put", {"q": "in argument", "in key@x.org": 1}, {"r": ["in result"]}),
    make_call("get", error="in error message"),
    user="in user",
    prompt="in prompt",
    reply="in reply",
).add_log("INFO", "in log")


def encode_trace_card(trace, content="none"):
    return serialization.encode_card(seal_card(trace.build_card(content)))


@pytest.mark.parametrize(
    ("content", "expected_content"),
    [("none", ""), ("tools", "argument key result error"), ("all", "argument key result error prompt user reply log")],
)
def test_content_level_keeps_only_its_content_and_matches_schema(content, expected_content):
    text = encode_trace_card(TRACE_WITH_CONTENT, content).decode()
    assert set(re.findall(r"in (\w+)", text)) == set(expected_content.split())
    jsonschema.validate(json.loads(text), SCHEMA)


def test_published_schema_matches_model():
    assert {"$schema": "https://json-schema.org/draft/2020-12/schema", **msgspec.json.schema(RunCard)} == SCHEMA


@pytest.mark.parametrize("content", ["none", "all"])
@pytest.mark.parametrize(
    "embed_secret",
    [
        lambda secret: {"password": secret},
        lambda secret: {"headers": [{"X-Api-Key": secret}]},
        lambda secret: {"body": json.dumps({"accessToken": secret})},
        lambda secret: repr({"auth": {"client_secret": secret}}),
        lambda secret: {"result": '{"user": "a", "password": "' + secret},
        lambda secret: f"{{'at': Decimal('1'), 'password': '{secret}'}}",
    ],
)
def test_card_reveals_only_whether_credential_is_empty(embed_secret, content):
    card, other_card, empty_secret_card = (
        encode_trace_card(build_trace(make_call("put", embed_secret(secret), embed_secret(secret))), content)
        for secret in ("hunter2", "other33", "")
    )
    assert card == other_card
    assert card != empty_secret_card


def test_key_changes_every_digest(tmp_path):
    path = TRACE_WITH_CONTENT.write_otlp(tmp_path / "trace.jsonl")
    plain, keyed = (
        serialization.encode_card(load_cards([path], "none", Hasher(key))[0]).decode() for key in (b"", b"k")
    )
    find_digests = re.compile(r"(?<!span_id.: .)\b(?:[\da-f]{16}|[\da-f]{64})\b").findall
    assert find_digests(plain)
    assert set(find_digests(plain)).isdisjoint(find_digests(keyed))


def test_unknown_arguments_differ_from_empty_arguments():
    steps = (
        build_trace(
            make_call("a", {}), make_call("a", UNRECORDED), make_call("a", "[REDACTED]"), make_call("a", '{"p": "de')
        )
        .build_card()
        .tools
    )
    assert [step.arguments is None for step in steps] == [False, True, True, False]
    assert [step.arguments_cut_at for step in steps] == [None, None, None, "p"]


def test_result_keeps_field_digests_only_for_used_values():
    card = build_trace(
        make_call("get", result={"total": 49.9, "age": 41}), make_call("pay", {"amount": 49.9})
    ).build_stored_card()
    assert card.tools[0].result.used == {"total": card.tools[1].arguments["amount"]}


def test_nonce_is_generated_by_argument_but_not_by_read():
    assert build_trace(make_call("pay", {"idempotency_key": UUID})).build_card().tools[0].new_ids
    assert not build_trace(make_call("get_payment", result={"idempotency_key": UUID})).build_card().tools[0].new_ids


def test_decode_card_accepts_any_first_key():
    data = encode_trace_card(TRACE_WITH_CONTENT)
    plain = json.loads(data)
    for key in plain:
        reordered = json.dumps({key: plain[key]} | plain, indent=4).encode()
        assert serialization.is_card_data(reordered)
        assert serialization.decode_card(reordered, "c") == serialization.decode_card(data, "c")


@pytest.mark.parametrize(
    ("original", "replacement", "message"),
    [
        (b'"schema_version": 2', b'"schema_version": 3', "upgrade"),
        (b'"name":"put"', b'"name":"pot"', "broken seal"),
        (b"\n}\n", b"", "truncated"),
    ],
)
def test_decode_card_rejects_newer_edited_or_truncated_card(original, replacement, message):
    with pytest.raises(InputError, match=message):
        serialization.decode_card(encode_trace_card(TRACE_WITH_CONTENT).replace(original, replacement), "c")


def test_seal_survives_integers_saved_as_floats():
    data = encode_trace_card(TRACE_WITH_CONTENT)
    assert serialization.decode_card(
        json.dumps(json.loads(data, parse_int=float)).encode(), "c"
    ) == serialization.decode_card(data, "c")
