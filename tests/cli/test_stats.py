"""`stats` on the command line and in Python: inputs, splitting, reports and errors."""

import gc
import gzip
import json
import random
import shlex
import shutil
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path
from xml.etree import ElementTree

import pytest
from commands import REPORT_FORMATS, invoke_cli
from trace_builder import build_trace, encode_attributes, make_call

from otel_agent_diff import InputError, ReadOptions, RunCard, stats
from otel_agent_diff.report.terminal.sections import SCREEN_HEIGHT

ROOT = Path(__file__).parents[2]
RUN_COUNT = 60
START = int(datetime(2026, 3, 1, tzinfo=UTC).timestamp())
SECONDS_PER_DAY = 86_400
MARKUP = "<b>@all|\x1b[31m"


def write_runs(directory, day, version, *, skip_rate=0.0, model="model-1", run_count=RUN_COUNT, write="issue_refund"):
    """Write 3 runs of each case. With the probability `skip_rate`, a run refunds without checking the policy."""
    directory.mkdir(exist_ok=True)
    rng = random.Random(day)
    for index in range(run_count):
        order = {"order": index // 3}
        calls = [make_call("get_order", order)] * rng.choice((1, 1, 2))
        if rng.random() < skip_rate:
            calls.append(make_call(write, order))
        else:
            calls += [make_call("check_policy", order), *[make_call(write, order)] * (index // 3 % 2)]
        trace = build_trace(*calls, seed=1000 * day + index, start=START + day * SECONDS_PER_DAY + index, model=model)
        attributes = {"test.case.name": f"order-{index // 3}", "service.version": version, "app.user": f"user-{index}"}
        trace.spans[0]["attributes"] += encode_attributes(attributes)
        trace.write_otlp(directory / f"{index}.jsonl")


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    """Version 9 precedes version 10, although it sorts after it."""
    root = tmp_path_factory.mktemp("stats")
    (root / "all").mkdir()
    write_runs(root / "old", 0, "9")
    write_runs(root / "rerun", 1, "9")
    write_runs(root / "new", 5, "10", skip_rate=0.6, model="model-2")
    write_runs(root / "few", 6, "11", run_count=3)
    for name in ("old", "new"):
        shutil.copytree(root / name, root / "all" / name)
        assert invoke_cli("card", root / name, "--out", root / "cards" / name)[0] == 0
    return root


@pytest.fixture(autouse=True)
def enter_run_directory(run_directory, monkeypatch):
    monkeypatch.chdir(run_directory)


def get_report(*arguments):
    return json.loads(invoke_cli("stats", *arguments, "--format", "json")[1])


def list_results(report):
    return [
        [shift[key] for key in ("feature", "name", "baseline", "candidate", "p_value")] for shift in report["shifts"]
    ]


@pytest.mark.parametrize(
    ("candidate", "expected_status", "expected_line"),
    [("rerun", 0, "PASS  no change beyond noise"), ("few", 3, "INCOMPLETE  too few runs to tell")],
)
def test_brief_report_and_exit_status(candidate, expected_status, expected_line):
    assert invoke_cli("stats", "old", candidate, "-q") == (expected_status, expected_line + "\n")


def test_documented_report_is_current():
    status, output = invoke_cli("stats", "old", "new")
    assert status == 1
    assert output.count("\n") <= SCREEN_HEIGHT
    assert output in (ROOT / "docs/guides/two-versions.md").read_text("utf-8")


@pytest.mark.parametrize("inputs", ["old cards/new", "cards/old new", "cards/old cards/new", "cards --split-by model"])
def test_cards_give_the_result_of_their_traces(inputs):
    report = get_report(*inputs.split())
    assert list_results(report) == list_results(get_report("old", "new"))
    assert report["gaps"] == []


@pytest.mark.parametrize(
    "option", ["--split-by service.version", "--split-at 2026-03-06T01:00+01:00", "--split-at 2026-03-04"]
)
def test_earlier_runs_are_the_baseline(option):
    assert list_results(get_report("all", *option.split())) == list_results(get_report("old", "new"))


def test_values_select_the_sides():
    result = stats(["new", "old", "few"], split_by="service.version", values=("10", "9"))
    assert (result.baseline.label, result.candidate.label) == ("service.version=10", "service.version=9")
    assert "left out: 3 runs with another value of service.version" in result.notes


def test_run_counts_once(tmp_path):
    shutil.copytree("cards/old", tmp_path / "cards")
    shutil.copytree("cards/old", tmp_path / "copies")
    assert stats(tmp_path, "few").baseline.runs == RUN_COUNT
    for path in sorted(Path("old").iterdir())[:10]:
        shutil.copy(path, tmp_path)
    assert stats(tmp_path, "few").baseline.runs == RUN_COUNT


def test_shared_runs_are_noted():
    assert "the sides share 3 runs, by run id and start time" in stats("few", "few").notes


def test_compressed_and_large_cards_are_read(tmp_path):
    first, second, *_ = (path.read_bytes() for path in Path("cards/old").iterdir())
    (tmp_path / "compressed.json").write_bytes(gzip.compress(first))
    (tmp_path / "large.json").write_bytes(second.replace(b'"seal"', b" " * 2**17 + b'"seal"'))
    assert stats(tmp_path, "few").baseline.runs == 2


def test_edited_card_is_refused(tmp_path):
    card = next(Path("cards/old").iterdir()).read_text()
    (tmp_path / "card.json").write_text(card.replace("get_order", "get_other"))
    with pytest.raises(InputError, match=r"card\.json has a broken seal"):
        stats(tmp_path, "few")


def test_cards_are_freed_while_reading():
    card_counts = []

    def count_cards(items, label):
        yield from items
        if label == "Reading":
            card_counts.append(sum(type(item) is RunCard for item in gc.get_objects()))

    count_before = sum(type(item) is RunCard for item in gc.get_objects())
    stats("cards/old", "cards/new", read_options=ReadOptions(track_progress=count_cards))
    assert len(card_counts) == 2
    assert max(card_counts) - count_before < 5


def test_empty_side_lists_its_files(tmp_path):
    assert "it is empty" in invoke_cli("stats", "few", tmp_path)[1]
    (tmp_path / "runs.csv").write_text("id,name")
    with pytest.raises(InputError, match=r"no trace or card in it: it holds runs\.csv"):
        stats(tmp_path, "few")


def test_recording_is_a_run():
    result = stats(ROOT / "examples/refund.recording.jsonl", "few")
    assert (result.verdict, result.baseline.runs) == ("incomplete", 1)


def test_curated_baselines_add_a_pass_rate():
    shift = next(shift for shift in stats("old", "new", baseline="cards/old").shifts if shift.feature == "pass_rate")
    assert shift.gates
    assert shift.baseline > shift.candidate


@pytest.mark.parametrize("inputs", ["old new", "cards/old new", "{} --split-by service.version"])
def test_example_command_opens_the_pair(inputs, tmp_path):
    merged_path = tmp_path / "all runs.jsonl"
    merged_path.write_bytes(b"".join(path.read_bytes() for path in Path("all").rglob("*.jsonl")))
    example = get_report(*(word.format(merged_path) for word in inputs.split()))["shifts"][0]["example"]
    status, output = invoke_cli(*shlex.split(example["command"])[1:], "--format", "json")
    assert status == 1
    assert "issue_refund" in output
    assert "cases" not in json.loads(output)


@pytest.mark.parametrize("report_format", REPORT_FORMATS)
def test_trace_text_stays_text(report_format, tmp_path):
    write_runs(tmp_path, 7, MARKUP, skip_rate=1, write=f"delete_{MARKUP}", model=MARKUP, run_count=30)
    status, output = invoke_cli("stats", "cards/old", tmp_path, "--format", report_format)
    assert status == 1
    assert "delete_" in output
    assert "\x1b" not in output
    if report_format == "junit":
        assert ElementTree.fromstring(output).get("failures") == "1"
    elif report_format == "markdown":
        prose = [line.split("`")[::2] for line in output.splitlines() if not line.startswith("    ")]
        assert "@all" not in str(prose)
    elif report_format == "html":
        assert "<b>@all" not in output


def test_json_is_byte_stable_across_processes(monkeypatch):
    command = [sys.executable, "-m", "otel_agent_diff", "stats", "old", "new", "--format", "json"]
    monkeypatch.setenv("PYTHONHASHSEED", "1")
    assert subprocess.run(command, capture_output=True, text=True).stdout == invoke_cli(*command[3:])[1]


@pytest.mark.parametrize(
    ("arguments", "expected_texts"),
    [
        ("old", ["only one input", "--split-by"]),
        ("old new --split-at 2026-03-04", ["--split-at splits one input"]),
        ("all --split-by a --split-at b", ["both given"]),
        ("old new --values 9 10", ["--values requires --split-by"]),
        ("all --split-by service.version --values 9 9", ["two different values"]),
        ("few --split-by gen_ai.input.messages", ["holds content"]),
        ("- -", ["stdin"]),
        ("few /dev/null", ["/dev/null is empty"]),
        ("few --split-by user", ["no run in few has the attribute user", "service.version (1 value)", "app.user"]),
        ("cards --split-by app.user", ["model (2 values)", "--keep-attribute app.user"]),
        ("few --split-by service.version", ["only one value", '"11" (3 runs)']),
        ("old --split-by app.user", ["has 60 values", '"user-0" (1 run)', "50 more", '"user-59"', "--values"]),
        ("cards --split-by service.version --values 9 12", ['= "12"', '"9" (60 runs), "10" (60 runs)']),
        ("cards --split-at 03/04/2026", ["not a valid time", "from 2026-03-01T00:00:00.000Z to 2026-03-06"]),
        ("cards --split-at 2026-03-06", ["ambiguous", "60 runs", "2026-03-06T00:00:00Z"]),
        ("cards --split-at 2026-01-01T00:00Z", ["the baseline is empty", "120 runs, from 2026-03-01"]),
        ("cards --split-at 2027-01-01", ["the candidate is empty"]),
    ],
)
def test_error_names_the_cause(arguments, expected_texts):
    status, output = invoke_cli("stats", *arguments.split())
    assert status == 2
    assert [text for text in expected_texts if text not in output] == []
