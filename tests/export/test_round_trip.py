"""Load exported cards from Collector output: with their traces, repeated, revised and corrupted."""

import json
import random

import pytest
from msgspec.structs import replace
from trace_builder import TraceBuilder, build_trace, encode_attributes, make_call

from otel_agent_diff import InputError
from otel_agent_diff.card import otlp_encoding
from otel_agent_diff.card.serialization import seal_card
from otel_agent_diff.sources.loader import load_cards
from otel_agent_diff.values.hashing import Hasher

CALLS = [make_call("get_order", {"id": 7}), make_call("refund", {"amount": 5})]


def encode_chunk(chunk, signal="span"):
    """Encode `chunk` as an OTLP JSON line. Its error status must not affect the run."""
    record = {
        "traceId": chunk[otlp_encoding.RUN_ID_ATTRIBUTE],
        "spanId": "ab" * 8,
        "attributes": encode_attributes(chunk),
    }
    if signal == "span":
        request = {"resourceSpans": [{"scopeSpans": [{"spans": [record | {"status": {"code": 2}}]}]}]}
    else:
        request = {"resourceLogs": [{"scopeLogs": [{"logRecords": [record | {"severityText": "ERROR"}]}]}]}
    return json.dumps(request).encode() + b"\n"


def encode_exported_card(card, signal="span"):
    return b"".join(encode_chunk(chunk, signal) for chunk in otlp_encoding.encode_card_attributes(card))


@pytest.fixture
def load_output(tmp_path):
    def load_output(*contents):
        (tmp_path / "output.jsonl").write_bytes(b"".join(contents))
        return load_cards([tmp_path / "output.jsonl"], "all", Hasher())

    return load_output


@pytest.mark.parametrize("signal", ["span", "log"])
def test_trace_and_card_load_as_one_run_with_content(load_output, signal):
    trace = build_trace(*CALLS)
    assert load_output(encode_exported_card(trace.build_stored_card(), signal), trace.encode_otlp()) == [
        trace.build_card()
    ]


@pytest.mark.parametrize(
    "card",
    [
        build_trace(*CALLS).add_log("ERROR", "refund failed").build_stored_card(),
        build_trace(*CALLS).add_file_changes(attribute="0" * 64).build_stored_card(),
        build_trace(*CALLS, make_call("notify")).build_stored_card(),
        seal_card(replace(build_trace(*CALLS).build_stored_card(), dropped=1)),
        seal_card(replace(build_trace(*CALLS).build_stored_card(), unfinished=["a span never ended"])),
    ],
    ids=["logs", "files", "steps", "dropped", "unfinished"],
)
def test_card_is_selected_when_it_has_more_than_spans(load_output, card):
    assert load_output(build_trace(*CALLS).encode_otlp(), encode_exported_card(card)) == [card]


def test_card_is_selected_when_spans_lack_content(load_output):
    trace = build_trace(*CALLS)
    card = trace.build_stored_card()
    for span in trace.spans:
        span["attributes"] = [
            attribute for attribute in span["attributes"] if not attribute["key"].endswith(("messages", "arguments"))
        ]
    assert load_output(trace.encode_otlp(), encode_exported_card(card)) == [card]


def test_spans_are_selected_when_they_extend_card(load_output):
    early_card = seal_card(replace(build_trace(CALLS[0]).build_stored_card(), unfinished=["idle"], dropped=1))
    assert load_output(build_trace(*CALLS).encode_otlp(), encode_exported_card(early_card)) == [
        build_trace(*CALLS).build_card()
    ]


def test_run_is_incomplete_when_spans_and_card_each_lack_records(load_output):
    (card,) = load_output(
        build_trace(*CALLS).encode_otlp(),
        encode_exported_card(build_trace(CALLS[0]).add_log("ERROR", "failed").build_stored_card()),
    )
    assert len(card.tools) == 2
    assert card.dropped == 1


@pytest.mark.parametrize("seed", range(10))
def test_most_complete_revision_is_selected_from_shuffled_chunks(load_output, monkeypatch, seed):
    monkeypatch.setattr(otlp_encoding, "MAX_CHUNK_LENGTH", 200)
    rootless_card = seal_card(replace(build_trace(CALLS[0]).build_stored_card(), span_id="cd" * 8, unfinished=["idle"]))
    revisions = [
        rootless_card,
        build_trace(*CALLS).build_stored_card(),
        build_trace(*CALLS).add_log("WARN", "late").build_stored_card(),
    ]
    lines = b"".join(map(encode_exported_card, revisions * 2)).splitlines(keepends=True)
    random.Random(seed).shuffle(lines)
    assert load_output(*lines) == revisions[-1:]


def test_last_revision_is_selected_among_equals(load_output):
    last_card = build_trace(*CALLS, reply="Later.").build_stored_card()
    assert load_output(
        encode_exported_card(build_trace(*CALLS).build_stored_card()), encode_exported_card(last_card)
    ) == [last_card]


def test_cards_of_shared_trace_merge_only_with_spans(load_output):
    shared_trace, cards = TraceBuilder(), []
    for call in CALLS:
        shared_trace.spans, earlier_spans = [], shared_trace.spans
        shared_trace.add_agent(None, [call])
        cards.append(shared_trace.build_stored_card())
        shared_trace.spans += earlier_spans
    assert load_output(*map(encode_exported_card, cards)) == cards
    assert load_output(*map(encode_exported_card, cards), shared_trace.encode_otlp()) == [shared_trace.build_card()]


def test_load_rejects_invalid_seal(load_output):
    with pytest.raises(InputError, match=r"output\.jsonl has a broken seal"):
        load_output(encode_exported_card(replace(build_trace(*CALLS).build_stored_card(), outcome="failed")))


@pytest.mark.parametrize(("is_truncated", "cause"), [(False, "of its . parts"), (True, "truncated or modified")])
def test_corrupt_card_raises_or_marks_trace_unfinished(load_output, monkeypatch, is_truncated, cause):
    monkeypatch.setattr(otlp_encoding, "MAX_CHUNK_LENGTH", 400)
    first_chunk, *other_chunks = otlp_encoding.encode_card_attributes(build_trace(*CALLS).build_stored_card())
    corrupt_lines = [
        encode_chunk(chunk)
        for chunk in other_chunks
        + [first_chunk | {otlp_encoding.DATA_ATTRIBUTE: first_chunk[otlp_encoding.DATA_ATTRIBUTE][:64]}] * is_truncated
    ]
    with pytest.raises(InputError, match=cause):
        load_output(encode_exported_card(build_trace(CALLS[0]).build_stored_card()), *corrupt_lines)
    (card,) = load_output(build_trace(*CALLS).encode_otlp(), *corrupt_lines)
    assert "the card of run" in card.unfinished[0]


def test_summary_without_card_data_is_skipped(load_output):
    (chunk,) = otlp_encoding.encode_card_attributes(build_trace(*CALLS).build_stored_card())
    assert load_output(
        build_trace(*CALLS).encode_otlp(), encode_chunk(chunk | {otlp_encoding.DATA_ATTRIBUTE: None})
    ) == [build_trace(*CALLS).build_card()]


def test_load_rejects_card_over_size_limit(load_output, monkeypatch):
    data = encode_exported_card(build_trace(*CALLS).build_stored_card())
    monkeypatch.setattr(otlp_encoding, "MAX_CARD_BYTES", 100)
    with pytest.raises(InputError, match="is over"):
        load_output(data)
