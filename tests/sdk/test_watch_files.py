"""The file changes that `watch_files` adds to a card."""

import asyncio
import os
import sys

import pytest
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import NoOpTracerProvider

from otel_agent_diff import FileCardExporter
from otel_agent_diff.card.serialization import decode_card
from otel_agent_diff.dialects.worktree import FILES_OPENED_ATTRIBUTE, FILES_ROOT_ATTRIBUTE
from otel_agent_diff.sdk.context import watch_files
from otel_agent_diff.sdk.processor import RunCardProcessor


class FileWritingApp:
    def __init__(self, card_directory, **settings):
        self.card_directory = card_directory
        self.provider = TracerProvider(shutdown_on_exit=False, **settings)
        self.span_exporter = InMemorySpanExporter()
        self.provider.add_span_processor(SimpleSpanProcessor(self.span_exporter))
        self.provider.add_span_processor(RunCardProcessor(FileCardExporter(card_directory)))

    def watch_directory(self, path):
        return watch_files(path, tracer_provider=self.provider)

    def write_file(self, path, text="new"):
        attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "write_file"}
        with self.provider.get_tracer("test").start_as_current_span("execute_tool", attributes=attributes):
            path.parent.mkdir(exist_ok=True)
            path.write_text(text)

    def read_card(self):
        self.provider.shutdown()
        (path,) = self.card_directory.glob("*.json")
        return decode_card(path.read_bytes(), str(path))

    def read_file_changes(self):
        card = self.read_card()
        return {file.path: file.change for file in card.files} if card.files_recorded else None


@pytest.fixture
def app(tmp_path):
    return FileWritingApp(tmp_path / "cards")


def test_changes_exclude_card_directories(app, tmp_path):
    with app.watch_directory(tmp_path):
        FileCardExporter(tmp_path / "late")
        for name in ("a.py", "cards/x", "late/x", ".agent-runs/x"):
            app.write_file(tmp_path / name)
    assert app.read_file_changes() == {"a.py": "add"}


def test_no_changes_are_recorded_as_empty(app, tmp_path):
    (tmp_path / "a.py").write_text("new")
    with app.watch_directory(tmp_path):
        app.write_file(tmp_path / "a.py")
    assert app.read_file_changes() == {}


def test_root_is_resolved_and_exported_on_entry(app, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with app.watch_directory("."):
        (opened_span,) = app.span_exporter.get_finished_spans()
        monkeypatch.chdir(tmp_path.parent)
        app.write_file(tmp_path / "a.py")
    assert dict(opened_span.attributes) == {FILES_ROOT_ATTRIBUTE: str(tmp_path), FILES_OPENED_ATTRIBUTE: True}
    assert opened_span.parent == app.span_exporter.get_finished_spans()[-1].context
    assert app.read_file_changes() == {"a.py": "add"}


def test_changes_are_recorded_when_block_raises(app, tmp_path):
    with pytest.raises(KeyError), app.watch_directory(tmp_path):
        app.write_file(tmp_path / "a.py")
        raise KeyError
    assert not app.span_exporter.get_finished_spans()[-1].status.is_ok
    assert app.read_file_changes() == {"a.py": "add"}


@pytest.mark.parametrize("path", ["/no/such/directory", __file__, "nul\0", None])
def test_invalid_path_is_logged_and_changes_are_unknown(app, tmp_path, path, caplog):
    with app.watch_directory(path):
        app.write_file(tmp_path / "a.py")
    assert app.read_file_changes() is None
    assert "File changes are not recorded" in caplog.text


def test_changes_are_unknown_when_attribute_is_truncated(tmp_path):
    app = FileWritingApp(tmp_path / "cards", span_limits=SpanLimits(max_span_attribute_length=100))
    with app.watch_directory(tmp_path):
        app.write_file(tmp_path / "a.py")
    assert app.read_file_changes() is None


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_non_utf8_names_are_escaped(app, tmp_path):
    root = tmp_path / os.fsdecode(b"\xff")
    with app.watch_directory(root):
        app.write_file(root / os.fsdecode(b"\xe9"))
    assert app.read_file_changes() == {"\\xe9": "add"}


def test_decorated_coroutine_is_watched_until_it_returns(app, tmp_path):
    @app.watch_directory(tmp_path)
    async def run_agent():
        await asyncio.sleep(0)
        app.write_file(tmp_path / "a.py")

    asyncio.run(run_agent())
    assert app.read_file_changes() == {"a.py": "add"}


def test_directory_is_not_scanned_without_tracing(caplog):
    with watch_files("/no/such/directory", tracer_provider=NoOpTracerProvider()):
        pass
    assert not caplog.records
