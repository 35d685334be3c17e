"""Open the cards and the service state that release 0.1.0 card_path. Never regenerate these files."""

import gzip
import json
from contextlib import closing
from pathlib import Path

import pytest
from msgspec.structs import replace
from service.harness import InProcessService, build_cards_from_file

from otel_agent_diff import diff
from otel_agent_diff.card import serialization
from otel_agent_diff.card.serialization import seal_card

FIXTURE_DIRECTORY = Path(__file__).parent
ALL_SIGNALS = ["wording", "results", "configuration", "logs"]


@pytest.fixture(params=["none", "all", "keyed"])
def card_path(request, monkeypatch):
    if request.param == "keyed":
        monkeypatch.setenv("OTEL_AGENT_DIFF_KEY", "format 1")
    return FIXTURE_DIRECTORY / f"card-{request.param}.json"


def test_card_decodes_without_loss(card_path):
    card = serialization.decode_card(card_path.read_bytes(), card_path.name)
    assert json.loads(serialization.encode_card(seal_card(card))) == json.loads(card_path.read_bytes())


@pytest.mark.parametrize("trace", ["base", "rerun"])
def test_card_matches_its_trace_in_every_channel(card_path, trace):
    result = diff(card_path, FIXTURE_DIRECTORY / f"{trace}.jsonl", fail_on=ALL_SIGNALS)
    assert result.verdict == "pass"
    assert result.differences == []


def test_card_reports_cause_and_consequence_against_changed_trace(card_path):
    result = diff(card_path, FIXTURE_DIRECTORY / "drift.jsonl")
    steps = [(step.name, step.paths) for step in (result.first, *result.consequences)]
    assert result.verdict == "fail"
    assert steps == [("get_order", ["total"]), ("issue_refund", ["amount"])]


def test_state_yields_queued_card_and_finalizes_open_run(tmp_path):
    """The state holds the base run, finalized but not forwarded, and the rerun without its root span."""
    state = tmp_path / "state.sqlite"
    state.write_bytes(gzip.decompress((FIXTURE_DIRECTORY / "state.sqlite.gz").read_bytes()))
    request = json.loads((FIXTURE_DIRECTORY / "rerun.jsonl").read_bytes().splitlines()[0])
    root = request["resourceSpans"][0]["scopeSpans"][0]["spans"][0]
    service = InProcessService(tmp_path / "cards", state)
    service.now += 20
    with closing(service.store):
        (queued_card,) = service.store.list_queued_cards(10)
        service.send_records([root])
        finished = service.advance_clock(10)
    (finalized_card,) = finished.values()
    for card, trace in ((serialization.decode_card(queued_card, "outbox"), "base"), (finalized_card, "rerun")):
        (expected_card,) = build_cards_from_file(FIXTURE_DIRECTORY / f"{trace}.jsonl").values()
        for step in expected_card.tools:  # The state's spans were digested without these fields of format 2.
            step.refined_arguments, step.quoted_ids, step.status_fields = {}, {}, {}
            step.access, step.rejected, step.facts = None, False, None
        for step in card.tools:
            step.rejected, step.status_fields, step.facts = False, {}, None
        for turn in (*expected_card.turns, *card.turns):
            turn.facts = None
        assert replace(card, schema_version=0, seal=None) == replace(expected_card, schema_version=0, seal=None)
