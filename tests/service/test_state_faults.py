"""The service keeps what it acknowledged when its files are removed, replaced or damaged."""

import gzip
import json
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest
from ingest.sample_runs import build_rootless_loop
from service.harness import LoopbackService, build_cards_from_file
from trace_builder import build_trace, make_call

from otel_agent_diff import diff
from otel_agent_diff.card.model import CARD_FORMAT_VERSION
from otel_agent_diff.environment import KEY_VARIABLE
from otel_agent_diff.service.state import recovery, store

PAGE_SIZE = 4096
TIMEOUT_SECONDS = LoopbackService.timing.timeout_seconds
FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "format_1"


@pytest.fixture(autouse=True)
def skip_recovery_delay(monkeypatch):
    monkeypatch.setattr(recovery, "_RECOVERY_DELAY_SECONDS", 0)


def build_run(seed, call_count=3):
    return build_trace(*(make_call(f"tool_{index}") for index in range(call_count)), seed=seed)


def open_service(portal, directory, **options):
    return closing(LoopbackService(portal, directory, directory / ".state/state.sqlite", **options))


def replace_directory(path):
    path.rename(path.with_name("rotated"))
    path.mkdir()


def remove_files(directory):
    for path in directory.iterdir():
        path.unlink()


FAULTS = {
    "remove output": shutil.rmtree,
    "replace output": replace_directory,
    "remove state directory": lambda out: shutil.rmtree(out / ".state"),
    "empty state directory": lambda out: remove_files(out / ".state"),
    "remove database": lambda out: (out / ".state/state.sqlite").unlink(),
    "remove log": lambda out: (out / ".state/state.sqlite-wal").unlink(),
    "truncate database": lambda out: (out / ".state/state.sqlite").write_bytes(b""),
    "replace database": lambda out: (out.parent / "backup.sqlite").replace(out / ".state/state.sqlite"),
    "overwrite database": lambda out: shutil.copyfile(out.parent / "backup.sqlite", out / ".state/state.sqlite"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_runs_survive_removed_or_replaced_files(portal, tmp_path, fault):
    out, runs = tmp_path / "cards", [build_run(seed) for seed in range(3)]
    store.StateStore(tmp_path / "backup.sqlite", None).close()
    with open_service(portal, out) as service:
        service.send_spans(runs[0].spans + runs[1].spans[1:])
        service.advance_clock(10)
        FAULTS[fault](out)
        assert service.send_spans(runs[2].spans[1:]).status == 200
        assert service.get_health()["code"] == 200
        assert service.get_counter("state.recoveries") == 1
    with open_service(portal, out, now=service.now) as service:
        service.send_spans([runs[1].spans[0], runs[2].spans[0]])
        assert service.advance_clock(60) == {run.trace_id: run.build_stored_card() for run in runs}


def test_requests_are_deferred_until_state_can_be_restored(portal, tmp_path):
    out, run = tmp_path / "cards", build_run(0)
    with open_service(portal, out) as service:
        service.send_spans(run.spans[1:])
        shutil.rmtree(out)
        out.touch()
        for _ in range(2):
            assert service.send_spans(run.spans[:1]).status == 503
            service.advance_clock(2)
            assert service.get_health()["code"] == 503
        out.unlink()
        service.advance_clock(2)
        assert service.get_health()["code"] == 200
        service.send_spans(run.spans[:1])
        assert service.advance_clock(60) == {run.trace_id: run.build_stored_card()}


def test_cards_are_restored_from_separate_state(portal, tmp_path):
    out, run = tmp_path / "cards", build_run(0)
    with closing(LoopbackService(portal, out, tmp_path / "state/state.sqlite")) as service:
        service.send_spans(run.spans)
        expected = service.advance_clock(10)
        shutil.rmtree(out)
        out.mkdir()
        service.advance_clock(2)
        assert service.advance_clock(2) == expected != {}


@pytest.mark.parametrize("fault", ["remove output", "truncate database"])
def test_run_and_key_survive_fault_and_sigkill(start_service, fault):
    service, run = start_service(grpc=None, **{KEY_VARIABLE: ""}), build_run(0)
    key = (key_path := service.output_directory / ".state/key").read_bytes()
    service.send_spans(run.spans[1:])
    FAULTS[fault](service.output_directory)
    service.wait_for_counter("state.recoveries")
    service.kill()
    service = start_service(grpc=None, **{KEY_VARIABLE: ""})
    service.send_spans(run.spans[:1])
    card = service.wait_for_card(run.trace_id)
    assert (len(card.tools), card.dropped, card.unfinished) == (3, 0, [])
    assert card.key_id
    assert (key_path.read_bytes(), key_path.stat().st_mode & 0o777) == (key, 0o600)


class StoredRuns:
    """A closed state in `directory`, with finalized runs, open runs, and loops of several traces of both kinds."""

    def __init__(self, portal, directory):
        self.directory, self.pending_spans, self.expected = directory / "cards", [], {}
        with open_service(portal, self.directory) as service:
            for seed, call_count in enumerate([1, 8, 0, 1, 2, 1, 8, 0, 1, 3]):
                run = build_run(seed, call_count) if call_count else build_rootless_loop(seed, f"call_{seed}")
                self.expected |= build_cards_from_file(run.write_otlp(directory / "run.jsonl"))
                if seed in (5, 6):
                    self.pending_spans.append(run.spans.pop(0))
                for spans in (run.spans[:2], run.spans[2:]):
                    service.send_spans(spans)
                if seed == 3:
                    service.advance_clock(10)
        self.now = service.now
        self.database = (self.directory / ".state/state.sqlite").read_bytes()

    def copy_to(self, directory):
        shutil.copytree(self.directory, directory)
        return directory / ".state/state.sqlite"

    def finish_runs(self, service):
        """Complete the stored runs and a new one. Assert that each has an exact or a marked card; count the marked."""
        new_run = build_run(99)
        assert service.send_spans(self.pending_spans + new_run.spans).status == 200
        cards = service.advance_clock(TIMEOUT_SECONDS + 60)
        assert service.get_health()["code"] == 200
        assert cards.pop(new_run.trace_id) == new_run.build_stored_card()
        assert cards.keys() >= self.expected.keys()
        assert service.list_queued_run_ids() >= self.expected.keys()
        inexact_cards = [card for run_id, card in cards.items() if card != self.expected.get(run_id)]
        for card in inexact_cards:
            assert card.dropped or card.unfinished
            assert diff(self.expected.get(card.run_id, card), card).verdict != "pass"
        assert service.get_counter("records.lost") or not inexact_cards
        return len(inexact_cards)


@pytest.fixture(scope="module")
def stored_runs(portal, tmp_path_factory):
    return StoredRuns(portal, tmp_path_factory.mktemp("stored"))


def zero_page(path, page_index):
    with path.open("r+b") as file:
        file.seek(page_index * PAGE_SIZE)
        file.write(bytes(PAGE_SIZE))


@pytest.mark.parametrize("moment", ["stopped", "running", "running without cache"])
def test_each_zeroed_page_is_salvaged_or_marked(portal, stored_runs, tmp_path, moment):
    marked_counts = []
    for page_index in range(len(stored_runs.database) // PAGE_SIZE):
        path = stored_runs.copy_to(out := tmp_path / f"page-{page_index}")
        if moment == "stopped":
            zero_page(path, page_index)
        with open_service(portal, out, now=stored_runs.now) as service:
            if moment == "running without cache":
                service._service.store.connection.execute("PRAGMA shrink_memory")
            if moment != "stopped":
                zero_page(path, page_index)
            marked_counts.append(stored_runs.finish_runs(service))
            assert service.get_counter("state.recoveries") == 1, page_index
        (kept_path,) = path.parent.glob("state.sqlite.damaged-*[!l]")
        assert kept_path.read_bytes()[page_index * PAGE_SIZE :][:PAGE_SIZE] == bytes(PAGE_SIZE)
        shutil.rmtree(out)
    # Only a page with entries loses records. The schema, the indexes and the root pages are all derived.
    assert not any(marked_counts[:15])
    assert any(marked_counts) == (moment != "running")


@pytest.mark.parametrize("content", [b"", b"not a database" * 1000, bytes(20 * PAGE_SIZE)], ids=len)
def test_earlier_runs_are_marked_if_nothing_is_readable(portal, stored_runs, tmp_path, content):
    stored_runs.copy_to(out := tmp_path / "cards").write_bytes(content)
    for path in out.glob("*.json"):
        path.unlink()
    old_run, new_run = build_run(5), build_run(99)
    for span in old_run.spans:
        span["startTimeUnixNano"] = "1"
    for span in new_run.spans:
        span["startTimeUnixNano"] = span["endTimeUnixNano"] = str(2**62)
    with open_service(portal, out) as service:
        service.send_spans(old_run.spans[:1] + new_run.spans)
        cards = service.advance_clock(60)
    assert {run_id: card.dropped for run_id, card in cards.items()} == {old_run.trace_id: 1, new_run.trace_id: 0}


@pytest.mark.parametrize("page_index", [0, 1, 25, 40, 55])
def test_damaged_wal_is_detected_after_crash(portal, tmp_path, page_index):
    runs = [build_run(seed) for seed in range(10)]
    with open_service(portal, tmp_path / "original", now=2**32) as service:
        for run in runs:
            service.send_spans(run.spans[1:])
        shutil.copytree(tmp_path / "original", out := tmp_path / "crashed")
    zero_page(out / ".state/state.sqlite-wal", page_index)
    with open_service(portal, out, now=2**32) as service:
        service.send_spans([run.spans[0] for run in runs])
        cards = service.advance_clock(TIMEOUT_SECONDS + 60)
        assert service.get_counter("state.recoveries") == 1
    assert all(cards[run.trace_id].dropped for run in runs)
    assert sum(len(cards[run.trace_id].tools) == 3 for run in runs) >= len(runs) - 2


@pytest.mark.parametrize("corrupt_text", [b'"tool_0{', b'"tool_9"'])
def test_corrupt_queued_card_is_rebuilt(portal, tmp_path, start_service, corrupt_text):
    out, run = tmp_path / "cards", build_run(0)
    with open_service(portal, out) as service:
        service.send_spans(run.spans)
        service.advance_clock(10)
    with closing(sqlite3.connect(out / ".state/state.sqlite")) as database, database:
        (card,) = database.execute("SELECT card FROM outbox").fetchone()
        database.execute("UPDATE outbox SET card = ?", [card.replace(b'"tool_0"', corrupt_text)])
        database.execute("UPDATE traces SET seen_at = ?", [time.time()])
    backend = start_service(directory_name="backend", grpc=None)
    service = start_service("--forward", backend.http_url, grpc=None)
    service.wait_for_counter("cards.forwarded")
    assert (service.get_counter("state.recoveries"), service.get_health()["code"]) == (1, 200)


def test_checkpoint_is_not_taken_for_damage(portal, tmp_path, monkeypatch):
    monkeypatch.setattr(store, "MAX_WAL_BYTES", 1)
    with open_service(portal, tmp_path) as service:
        for seed in range(3):
            service.send_spans(build_run(seed).spans)
        assert len(service.advance_clock(10)) == 3
        assert (tmp_path / ".state/state.sqlite").stat().st_size > PAGE_SIZE
        assert not service.get_counter("state.recoveries")


@pytest.mark.parametrize("zeroed_page_index", [None, 0])
def test_run_with_entries_of_first_release_has_format_1(portal, tmp_path, zeroed_page_index):
    (path := tmp_path / ".state/state.sqlite").parent.mkdir()
    path.write_bytes(gzip.decompress((FORMAT_1_DIRECTORY / "state.sqlite.gz").read_bytes()))
    if zeroed_page_index is not None:
        zero_page(path, zeroed_page_index)
    request = json.loads((FORMAT_1_DIRECTORY / "rerun.jsonl").read_bytes().splitlines()[0])
    root, new_run = request["resourceSpans"][0]["scopeSpans"][0]["spans"][0], build_run(99)
    with open_service(portal, tmp_path, now=1020) as service:
        service.send_spans([root, *new_run.spans])
        cards = service.advance_clock(60)
    assert cards[new_run.trace_id].schema_version == CARD_FORMAT_VERSION
    assert cards[root["traceId"]].schema_version == 1
    assert diff(cards[root["traceId"]], FORMAT_1_DIRECTORY / "rerun.jsonl").verdict == "pass"
