"""Load files and directories as cards, and select runs among them."""

import json
import os

import pytest
from commands import invoke_cli
from trace_builder import TraceBuilder, build_trace, make_call

from otel_agent_diff import FileCardExporter, InputError, diff
from otel_agent_diff.card.serialization import encode_card
from otel_agent_diff.sources.key_selection import KeySelector
from otel_agent_diff.sources.loader import ReadOptions, SourceLoader, load_cards
from otel_agent_diff.sources.selection import select_run
from otel_agent_diff.values.hashing import Hasher

UNKEYED_HASHER = Hasher()


def get_compared_cards(baseline, candidate, **options):
    result = diff(baseline, candidate, **options)
    return result.baseline, result.candidate


def build_payment_run(seed=0, case=None):
    run = build_trace(make_call("pay", {"to": "zoe"}, "receipt"), seed=seed, reply="Paid.")
    if case:
        run.add_span("test", None, {"test.case.name": case})
    return run


def encode_web_request():
    run = TraceBuilder()
    run.add_span("GET /", None, {"http.request.method": "GET"})
    return run.encode_otlp()


@pytest.fixture
def two_run_file(tmp_path):
    path = tmp_path / "runs.jsonl"
    path.write_bytes(build_payment_run(1, "refund").encode_otlp() + build_payment_run(2, "order").encode_otlp())
    return path


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (None, "does not exist"),
        (b"", "is empty"),
        (b"name,total\n", "not JSON"),
        (b'{"name": "x"}', "not a trace"),
        (b"\xff\xfe\x00\xd8x", "not text"),
        (build_payment_run().encode_otlp()[:900], "cut off"),
        (encode_web_request(), "no agent steps: 1 span from kit"),
        (encode_card(build_payment_run().build_stored_card()).replace(b'"pay"', b'"pat"'), "broken seal"),
        (encode_card(build_payment_run().build_stored_card()).replace(b'_version": 2', b'_version": 99'), "format 99"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_load_error_names_file_cause_and_remedy(tmp_path, data, cause):
    path = tmp_path / "input.json"
    if data is not None:
        path.write_bytes(data)
    with pytest.raises(InputError, match=cause) as error_info:
        load_cards([path], "all", UNKEYED_HASHER)
    assert str(path) in error_info.value.problem
    assert error_info.value.hint


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "data",
    [build_payment_run().encode_otlp(), encode_card(build_payment_run().build_stored_card())],
    ids=["trace", "card"],
)
def test_load_accepts_windows_encodings(tmp_path, data, encoding):
    (tmp_path / "clean").write_bytes(data)
    (tmp_path / "saved").write_text(data.decode(), encoding, newline="\r\n")
    assert load_cards([tmp_path / "saved"], "all", UNKEYED_HASHER) == load_cards(
        [tmp_path / "clean"], "all", UNKEYED_HASHER
    )


def test_load_marks_run_unfinished_after_truncated_line(tmp_path):
    path = tmp_path / "cut.jsonl"
    path.write_bytes(build_payment_run().encode_otlp() + build_payment_run().encode_otlp()[:200])
    assert "cut off in line 2" in load_cards([path], "all", UNKEYED_HASHER)[0].unfinished[0]


def test_load_joins_files_and_skips_non_traces(tmp_path):
    complete, partial = build_payment_run(), build_payment_run()
    for name, spans in (("traces.jsonl", complete.spans[:2]), ("traces.jsonl.1", complete.spans[2:])):
        partial.spans = spans
        partial.write_otlp(tmp_path / name)
    for name, text in (("logs.jsonl", ""), ("README.md", "Hello"), ("._traces.jsonl", "\0\5")):
        (tmp_path / name).write_text(text)
    assert load_cards([tmp_path], "all", UNKEYED_HASHER) == [complete.build_card()]


def test_load_merges_card_with_its_trace(tmp_path):
    build_payment_run().write_otlp(tmp_path / "trace.json")
    for seed in (0, 1):
        FileCardExporter(tmp_path / "cards").export(build_payment_run(seed).build_card("none"))
    assert sorted(card.content for card in load_cards([tmp_path], "all", UNKEYED_HASHER)) == ["all", "none"]


def test_load_rejects_empty_directory(tmp_path):
    with pytest.raises(InputError, match="no trace or card"):
        load_cards([tmp_path], "all", UNKEYED_HASHER)


def test_load_reads_symlinked_directories_once(tmp_path):
    base, shared = tmp_path / "base", tmp_path / "shared"
    for seed, directory in enumerate((base / "own", shared, tmp_path / "candidate")):
        directory.mkdir(parents=True)
        build_payment_run(seed).write_otlp(directory / "run.json")
    links = {"base/alias": base / "own", "base/more": shared, "base/up": tmp_path, "shared/back": base}
    for link, target in links.items():
        (tmp_path / link).symlink_to(target)
    result = SourceLoader([base], ReadOptions()).build_cards("none", KeySelector([], Hasher))
    assert len(result.cards) == 2
    assert result.file_stems == {
        build_payment_run(0).trace_id: f"own{os.sep}run",
        build_payment_run(1).trace_id: f"more{os.sep}run",
    }


@pytest.mark.parametrize("target", ["gone", "more"])
def test_load_rejects_broken_symlink(tmp_path, target):
    build_payment_run().write_otlp(tmp_path / "run.json")
    (tmp_path / "more").symlink_to(target)
    with pytest.raises(InputError, match=f"more is a link to {target}"):
        load_cards([tmp_path], "none", UNKEYED_HASHER)


@pytest.mark.parametrize("name", ["refund.json", "alone/refund.json"])
def test_load_rejects_card_truncated_at_any_offset(tmp_path, name):
    FileCardExporter(tmp_path).export(build_payment_run(1, "order").build_card("none"))
    (path := tmp_path / name).parent.mkdir(exist_ok=True)
    complete = encode_card(build_payment_run(2, "refund").build_stored_card())
    for data in (b"\n", bytes(100), *(complete[:length] for length in (*range(40), 500))):
        path.write_bytes(data)
        with pytest.raises(InputError) as error_info:
            load_cards([tmp_path], "none", UNKEYED_HASHER)
        assert str(path) in error_info.value.problem


def test_accept_repairs_empty_baseline(tmp_path, two_run_file):
    assert invoke_cli("accept", tmp_path / "base", two_run_file)[0] == 0
    (tmp_path / "base/refund.json").write_bytes(b"")
    assert invoke_cli(tmp_path / "base", two_run_file)[0] == 2
    assert invoke_cli("accept", tmp_path / "base", two_run_file)[0] == 0
    assert sorted(path.name for path in (tmp_path / "base").iterdir()) == ["order.json", "refund.json"]
    assert invoke_cli(tmp_path / "base", two_run_file)[0] == 0


@pytest.mark.parametrize("name", ["logs.json", "logs.pb", "logs.jsonl.gz", "logs", "cards/logs.jsonl"])
def test_load_skips_empty_exporter_file(tmp_path, name):
    build_payment_run().write_otlp(tmp_path / "traces.json")
    FileCardExporter(tmp_path / "cards").export(build_payment_run(1).build_card("none"))
    (tmp_path / name).touch()
    assert len(load_cards([tmp_path], "none", UNKEYED_HASHER)) == 2


def test_select_run_lists_ids_if_ambiguous(two_run_file):
    with pytest.raises(InputError, match="2 runs") as error_info:
        select_run(load_cards([two_run_file], "all", UNKEYED_HASHER), None, str(two_run_file))
    assert "--run" in error_info.value.hint
    assert f"{build_payment_run(1).trace_id[:8]} (refund)" in error_info.value.hint


def test_select_run_matches_case_or_id_prefix(two_run_file):
    baseline, candidate = get_compared_cards(
        two_run_file, two_run_file, run=["refund", build_payment_run(2).trace_id[:4]]
    )
    assert baseline.case == "refund"
    assert candidate.case == "order"


def test_single_selector_applies_to_side_with_several_runs(two_run_file):
    baseline, candidate = get_compared_cards(build_payment_run(3).build_card(), two_run_file, run="order")
    assert baseline.case is None
    assert candidate.case == "order"


def test_select_run_rejects_unmatched_selector():
    with pytest.raises(InputError, match="matches 'nothing'"):
        get_compared_cards(build_payment_run().build_card(), build_payment_run().build_card(), run="nothing")


def test_load_strips_content_without_mutating_card():
    full_card = build_payment_run().build_card("all")
    for level in ("none", "tools"):
        assert load_cards([full_card], level, UNKEYED_HASHER) == [build_payment_run().build_card(level)]
    assert json.loads(encode_card(full_card))["tools"][0]["content"]["result"] == "receipt"


@pytest.mark.parametrize("key", [b"", b"other"])
def test_keyed_card_requires_its_key_to_compare_with_trace(tmp_path, monkeypatch, key):
    trace = build_payment_run().write_otlp(tmp_path / "trace.json")
    (card,) = load_cards([trace], "none", Hasher(b"secret"))
    monkeypatch.setenv("OTEL_AGENT_DIFF_KEY", "secret")
    assert get_compared_cards(card, trace, content="none") == (card, card)
    monkeypatch.setenv("OTEL_AGENT_DIFF_KEY", key.decode())
    assert get_compared_cards(card, card) == (card, card)
    assert get_compared_cards(os.devnull, card)[0].tools == []
    assert diff(card, trace).verdict == "incomplete"
