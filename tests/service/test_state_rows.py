"""Rows of state format 2 are compressed and checksummed, and rows of format 1 stay readable beside them."""

import json
import random
import sqlite3
from contextlib import closing

import pytest
from ingest.sample_runs import build_refund_run
from service.harness import InProcessService, LoopbackService

from otel_agent_diff.service.state.database import STATE_FORMAT_VERSION
from otel_agent_diff.service.state.rows import decode_row, encode_row

QUIET_SECONDS = LoopbackService.timing.quiet_seconds


def store_records(directory, convert_row, user_version, spans, records=()):
    """Store `spans` and the log `records`, apply `convert_row` to each row, and return the path of the state."""
    service = InProcessService(directory / "cards", path := directory / "state.sqlite")
    with closing(service.store):
        service.send_records(spans, records)
    with closing(sqlite3.connect(path)) as database, database:
        database.create_function("convert_row", 1, convert_row)
        database.execute("UPDATE entries SET lines = convert_row(lines)")
        database.execute(f"PRAGMA user_version = {user_version}")
    return path


def test_changed_row_is_never_decoded_as_other_entries():
    rng = random.Random(0)
    entries = [b'{"logged_in":"%x"}' % rng.getrandbits(64) for _ in range(20)]
    row = encode_row(entries)
    assert decode_row(row) == (entries, True)
    for index in range(len(row)):
        for changed_row in (row[:index], row[:index] + bytes([row[index] ^ 1 << rng.randrange(8)]) + row[index + 1 :]):
            decoded_entries, is_intact = decode_row(changed_row)
            assert not is_intact or decoded_entries == entries


def test_run_continues_across_upgrade_from_format_1(tmp_path):
    def convert_to_format_1(row):
        # Another release may order or omit keys differently, and a retried log record must still be a duplicate.
        entries = [json.loads(line) for line in decode_row(row)[0]]
        return "\n".join(json.dumps({"is_lost": False} | entry, separators=(",", ":")) for entry in entries).encode()

    run = build_refund_run().add_log("ERROR", "no")
    path = store_records(tmp_path, convert_to_format_1, 1, run.spans[2:], run.logs)
    service = InProcessService(tmp_path / "cards", path)
    with closing(service.store):
        service.send_records(run.spans[:3], run.logs)
        assert service.advance_clock(QUIET_SECONDS) == {run.trace_id: run.build_stored_card()}
        assert service.store.connection.execute("PRAGMA user_version").fetchone() == (STATE_FORMAT_VERSION,)


@pytest.mark.parametrize("convert_row", [lambda row: row[:-20] + bytes(20), lambda row: row[1:], bytes.hex])
def test_records_of_corrupt_row_count_as_dropped(portal, tmp_path, convert_row):
    run = build_refund_run()
    path = store_records(tmp_path, convert_row, STATE_FORMAT_VERSION, run.spans[1:])
    with closing(LoopbackService(portal, tmp_path / "cards", path)) as service:
        service.send_spans(run.spans[:1])
        assert service.advance_clock(60)[run.trace_id].dropped == len(run.spans) - 1
        assert service.get_counter("state.recoveries") == 1
