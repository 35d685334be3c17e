from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace
from trace_builder import build_trace, make_call

from otel_agent_diff import FileCardExporter
from otel_agent_diff.card.serialization import decode_card


def build_card(amount=1):
    return build_trace(make_call("pay", {"amount": amount})).build_card("none")


def test_export_writes_sealed_card(tmp_path):
    path = FileCardExporter(tmp_path / "new" / "deep").export(build_card())
    assert decode_card(path.read_bytes(), "card").tools[0].name == "pay"


def test_concurrent_exports_of_one_card_write_one_file(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        paths = set(pool.map(FileCardExporter(tmp_path).export, [build_card()] * 20))
    assert len(paths) == 1
    assert set(tmp_path.iterdir()) == paths


def test_export_keeps_different_cards_with_same_run_id(tmp_path):
    assert build_card(1).run_id == build_card(2).run_id
    for amount in (1, 2):
        FileCardExporter(tmp_path).export(build_card(amount))
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("text", ["../../up", "/abs", "a\\b:c", "\0\n", ".hidden", "-rf", "x" * 999, "退款"])
def test_export_sanitizes_file_name(tmp_path, text):
    path = FileCardExporter(tmp_path).export(replace(build_card(), case=text, run_id=text))
    assert list(tmp_path.iterdir()) == [path]
    assert path.stem.replace("-", "").isalnum()
    assert path.name[0].isalnum()


def test_failed_export_leaves_no_temporary_file(tmp_path):
    path = FileCardExporter(tmp_path).export(build_card())
    path.unlink()
    path.mkdir()
    with pytest.raises(IsADirectoryError):
        FileCardExporter(tmp_path).export(build_card())
    assert list(tmp_path.iterdir()) == [path]


def test_export_directory_ignores_later_chdir(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exporter = FileCardExporter()
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert exporter.export(build_card()).parent == tmp_path / ".agent-runs"
