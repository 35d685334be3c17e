"""Test that the `producers` benchmark covers the dialects, and measures runs that are read in full."""

import json

import pytest
from producer_runs import list_short_runs, write_repeated_run

from otel_agent_diff import telemetry
from otel_agent_diff.dialects.registry import DIALECTS
from otel_agent_diff.sources.loader import load_cards
from otel_agent_diff.values.hashing import Hasher

RUNS = list_short_runs()


@pytest.mark.parametrize("producer", RUNS)
def test_repeated_run_is_one_run_with_every_call(producer, tmp_path):
    (short_card,), (long_card,) = (
        load_cards([write_repeated_run(tmp_path / f"{count}.jsonl", RUNS[producer], count)], "none", Hasher())
        for count in (1, 3)
    )
    assert short_card.tools
    assert [step.name for step in long_card.tools] == [step.name for step in short_card.tools] * 3
    assert long_card.unfinished == []


def test_every_dialect_has_a_run():
    text = json.dumps(RUNS)
    # The readers of file formats set these attributes, and the `formats` benchmark covers them.
    format_attributes = [value for name, value in vars(telemetry).items() if name.endswith("_ATTRIBUTE")]
    uncovered_markers = [
        dialect.marker_attributes
        for dialect in DIALECTS
        if not any(f'"{key}"' in text or key in format_attributes for key in dialect.marker_attributes)
    ]
    assert uncovered_markers == []
