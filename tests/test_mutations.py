"""Run every command on real traces and cards that are well-formed but semantically corrupt."""

import json
import random
import re
import tomllib
from pathlib import Path
from xml.etree import ElementTree

import msgspec
import pytest
from commands import collect_all_outputs, invoke_cli
from mutation import CONTROL_CHARACTERS, mutate_card, mutate_trace
from trace_builder import TraceBuilder, build_trace, make_call

from otel_agent_diff.card.model import RunCard
from otel_agent_diff.card.serialization import compute_fingerprint, encode_card, seal_card
from otel_agent_diff.sources.loader import load_cards
from otel_agent_diff.values.hashing import Hasher

FIXTURE_TRACES = sorted(Path(__file__).with_name("fixtures").glob("*.jsonl"))
NESTED_TRACE = build_trace(make_call("ask", turns=(make_call("pay", {"amount": 1}),)), make_call("get_total"))
parametrize_traces = pytest.mark.parametrize("trace", FIXTURE_TRACES, ids=lambda path: path.stem)


def assert_well_formed(outputs):
    """Assert that each report in `outputs` parses and contains no terminal control characters."""
    for name, (exit_code, text) in outputs.items():
        if exit_code != 2 and not name.startswith("file"):
            assert not re.search("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]", text), name
            {"json": json.loads, "junit": ElementTree.fromstring, "learn": tomllib.loads}.get(name, str)(text)


def write_resealed_card(card_json, path):
    card = msgspec.json.decode(json.dumps(card_json | {"seal": None}), type=RunCard)
    card.seal = compute_fingerprint(card)
    path.write_bytes(encode_card(card))
    return path


@parametrize_traces
@pytest.mark.parametrize("seed", range(4))
def test_mutated_trace_gets_same_exit_code_as_its_card(tmp_path, trace, seed):
    mutated_trace = tmp_path / "mutated.jsonl"
    mutated_trace.write_text(mutate_trace(trace.read_text("utf-8"), random.Random(f"{trace.name}{seed}")))
    outputs = collect_all_outputs(trace, mutated_trace, tmp_path)
    assert_well_formed(outputs)
    assert invoke_cli(trace, tmp_path / "cards")[0] == outputs["text"][0]


@parametrize_traces
@pytest.mark.parametrize("seed", range(4))
def test_mutated_card_is_compared_or_rejected_when_resealed(tmp_path, trace, seed):
    original = encode_card(seal_card(load_cards([trace], "all" if seed % 2 else "none", Hasher())[0]))
    rng, path = random.Random(f"{trace.name}{seed}"), None
    while not path:
        try:
            path = write_resealed_card(mutate_card(json.loads(original), rng), tmp_path / "mutated.json")
        except ValueError:
            continue
    assert_well_formed(collect_all_outputs(trace, path, tmp_path))


@pytest.mark.parametrize(
    ("channel", "index", "field", "value"),
    [
        ("tools", 0, "parent", 0),
        ("tools", 0, "parent", 1),
        ("tools", 1, "parent", -1),
        ("tools", 2, "parent", 99),
        ("tools", 0, "turn", 99),
        ("tools", 0, "duration_us", 10**400),
        ("turns", 0, "parent", 99),
        ("turns", 0, "input_tokens", 10**400),
    ],
    ids=lambda value: str(value)[:12],
)
def test_card_is_rejected_when_field_is_out_of_range(tmp_path, channel, index, field, value):
    card_json = json.loads(encode_card(NESTED_TRACE.build_stored_card()))
    card_json[channel][index][field] = value
    card_path = write_resealed_card(card_json, tmp_path / "card.json")
    exit_code, text = invoke_cli(NESTED_TRACE.write_otlp(tmp_path / "trace.jsonl"), card_path)
    assert exit_code == 2
    assert "card.json is not a valid run card" in text


def test_card_keeps_valid_seal_when_root_span_id_is_zero():
    trace = build_trace(make_call("pay"))
    trace.spans[0]["spanId"] = "0" * 16
    assert [step.name for step in trace.build_stored_card().tools] == ["pay"]


def test_timestamp_is_rejected_beyond_64_bits(tmp_path):
    trace = build_trace(make_call("pay"))
    trace.spans[-1]["endTimeUnixNano"] = str(2**64)
    exit_code, text = invoke_cli("show", trace.write_otlp(tmp_path / "trace.jsonl"))
    assert exit_code == 2
    assert "trace.jsonl, line 1" in text
    assert "64 bits" in text


def test_diff_is_incomplete_when_calls_share_span_id(tmp_path):
    def write_payment_trace(amount):
        trace = TraceBuilder()
        root = trace.add_span("agent", None, {"gen_ai.operation.name": "invoke_agent"})
        for name, arguments in (("pay", amount), ("get_total", 0)):
            span = trace.add_span(name, root, {"gen_ai.tool.name": name, "gen_ai.tool.call.arguments": arguments})
            span["spanId"] = "1" * 16
            trace.now_ns += 10**7
        return trace.write_otlp(tmp_path / f"{amount}.jsonl")

    assert invoke_cli(write_payment_trace(1), write_payment_trace(2))[0] == 3


@pytest.mark.parametrize("is_suite", [False, True])
def test_reports_escape_control_characters_in_all_fields(tmp_path, is_suite):
    for suffix in "ab":
        text = CONTROL_CHARACTERS + suffix
        directory = tmp_path / text.replace("\0", "")
        directory.mkdir()
        for seed in range(2 if is_suite else 1):
            trace = build_trace(
                make_call(CONTROL_CHARACTERS, {text: text}, {text: text}, turns=(make_call(text, text),)),
                make_call(text, error=text),
                seed=seed + ord(suffix) * 2,
                **dict.fromkeys(["name", "user", "reply", "model", "prompt"], text),
            )
            trace.add_log("ERROR", text).add_file_changes(root=f"/{text}", **{text: text})
            trace.add_span(text, trace.spans[0], {"test.case.name": f"{CONTROL_CHARACTERS}{seed}"})
            trace.write_otlp(directory / f"\x1b[2J{seed}\n.jsonl")
    outputs = collect_all_outputs(*sorted(tmp_path.iterdir()), tmp_path, "--content", "all")
    assert_well_formed(outputs)
    exit_code, report = outputs["text"]
    assert exit_code == 1
    assert "\\x1b" in report
    assert not any("\x1b" in name for name in outputs)
