"""The service gives the same card as the file loader, however records are batched, ordered and duplicated."""

import random
from contextlib import closing
from pathlib import Path

import pytest
from service.harness import InProcessService, build_cards_from_file
from trace_builder import build_trace, make_call, make_uuid, read_records

FIXTURES = sorted(path for path in (Path(__file__).parents[1] / "fixtures").rglob("*") if path.is_file())


def deliver_in_random_order(path, output_directory, seed):
    """Return the cards and the serialized state. The clock advances between batches, so some cards are rewritten."""
    rng = random.Random(seed)
    records = list(read_records(path.read_bytes(), path.name))
    records += rng.sample(list(read_records(path.read_bytes(), path.name)), len(records) // 2)
    rng.shuffle(records)
    service = InProcessService(output_directory)
    with closing(service.store):
        while records:
            batch_size = rng.choice([1, 2, 5, 20])
            batch, records = records[:batch_size], records[batch_size:]
            service.ingest_records({repr(record): record for record in batch}.values())
            service.advance_clock(rng.choice([0, 0, service.timing.quiet_seconds]))
        return service.advance_clock(service.timing.timeout_seconds), service.dump_state()


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: path.name)
def test_service_matches_file_for_framework_traces(path, tmp_path):
    expected = build_cards_from_file(path)
    for seed in range(4):
        cards, _ = deliver_in_random_order(path, tmp_path / str(seed), seed)
        assert cards == expected


@pytest.mark.parametrize("seed", range(8))
def test_service_matches_file_without_storing_content(seed, tmp_path):
    sub_agent_calls = (
        make_call("search", {"query": "SECRET query"}, ["SECRET hit"]),
        make_call("fetch", error="Timeout"),
    )
    run = build_trace(
        [make_call("get_order", {"id": "SECRET-7"}, {"total": 49.9}), make_call("research", turns=sub_agent_calls)],
        make_call("issue_refund", {"amount": 49.9}, {"refund_id": make_uuid(seed)}),
        make_call("send_email", {"refund_id": make_uuid(seed)}),
        seed=seed,
        user="SECRET question",
        reply="SECRET reply",
        prompt="SECRET prompt",
    ).add_log("ERROR", "SECRET message")
    path = run.write_otlp(tmp_path / "trace.jsonl")
    cards, state = deliver_in_random_order(path, tmp_path / "cards", seed)
    assert cards == build_cards_from_file(path)
    assert b"issue_refund" in state
    assert b"SECRET" not in state
    assert make_uuid(seed).encode() not in state
