"""Score the comparison on labeled traces from real frameworks. README.md describes the data and the labels."""

import json
import tarfile
from pathlib import Path

import pytest

from otel_agent_diff import Policy, diff
from otel_agent_diff.card.serialization import decode_card, encode_card, seal_card

SAMPLE_DIRECTORY = Path(__file__).parent
LABELS = json.loads((SAMPLE_DIRECTORY / "labels.json").read_text())
PRODUCERS = ["google-adk", "langgraph-openinference", "openai-loop-events", "pydantic-ai", "vercel-ai"]
PRODUCERS_WITHOUT_TOOL_SPANS = {"openai-loop-events"}
# Arguments and results in the traces, none of which may appear on a card without content.
CONTENT_VALUES = ["c-1042", "ord-5512", "zoe@example.com", "kettle", "7b0f6c1e-", "2f6b8d40-", "2027-03-02"]

pytestmark = [
    pytest.mark.parametrize("producer", PRODUCERS),
    pytest.mark.parametrize(
        ("scenario", "variant"), [(scenario, variant) for scenario, variants in LABELS.items() for variant in variants]
    ),
]


@pytest.fixture(scope="module")
def traces_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sample")
    with tarfile.open(SAMPLE_DIRECTORY / "traces.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    return directory


@pytest.fixture
def trace_paths(traces_directory, producer, scenario, variant):
    return [traces_directory / producer / scenario / f"{stem}.jsonl" for stem in ("base", variant)]


@pytest.fixture
def label(producer, scenario, variant):
    label = LABELS[scenario][variant]
    if producer in PRODUCERS_WITHOUT_TOOL_SPANS and "verdict_without_tool_spans" in label:
        return {"verdict": label["verdict_without_tool_spans"]}
    return label


def assert_matches_label(result, label):
    assert result.verdict == label["verdict"]
    if "first_names" in label:
        assert (result.first and result.first.name) in (label["first_names"] or [None])
    if "classes" in label:
        assert set(result.first.classes) & set(label["classes"])
    if "path" in label:
        assert label["path"] in result.first.paths
    if "consequence" in label:
        assert label["consequence"] in ([difference.name for difference in result.consequences] or [None])
    if "max_tool_differences" in label:
        tool_differences = [difference for difference in result.differences if difference.kind == "tool"]
        assert len(tool_differences) <= label["max_tool_differences"]


def test_diff_matches_label_for_traces(trace_paths, label):
    assert_matches_label(diff(*trace_paths, policy=Policy()), label)


def test_diff_matches_label_for_cards_without_content(trace_paths, label):
    result = diff(*trace_paths, policy=Policy(), content="none")
    encoded_cards = [encode_card(seal_card(card)) for card in (result.baseline, result.candidate)]
    assert [value for value in CONTENT_VALUES if any(value.encode() in data for data in encoded_cards)] == []
    assert_matches_label(diff(*(decode_card(data, "card") for data in encoded_cards), policy=Policy()), label)
