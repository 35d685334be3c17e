"""The key that the processor, `record` and `watch_files` use, and what other exporters see of it."""

import hashlib
import subprocess
import sys

import pytest
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from otel_agent_diff import diff, watch_files
from otel_agent_diff.sdk import digest_key
from otel_agent_diff.sources.loader import load_cards
from otel_agent_diff.values.hashing import Hasher
from otel_agent_diff.values.keys import load_user_key

KEY_VARIABLE = "OTEL_AGENT_DIFF_KEY"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    digest_key._warn_once.cache_clear()
    return tmp_path


@pytest.fixture
def unwritable_config_home(project, monkeypatch):
    (project / "file").touch()
    monkeypatch.setenv("XDG_CONFIG_HOME", str(project / "file"))


@pytest.fixture
def record_edit(project, make_app, monkeypatch):
    """Return a function that writes a file under `watch_files`, and returns the trace's path and the card."""

    def record(name, text, *, key, processor_key=None):
        monkeypatch.setenv(KEY_VARIABLE, processor_key or key)
        app, exporter = make_app(), InMemorySpanExporter()
        app.provider.add_span_processor(SimpleSpanProcessor(exporter))
        monkeypatch.setenv(KEY_VARIABLE, key)
        (project / name).mkdir()
        with watch_files(name, tracer_provider=app.provider), app.start_tool_span("edit"):
            (project / name / "pin.txt").write_text(text)
        monkeypatch.delenv(KEY_VARIABLE)
        path = project / f"{name}.pb"
        path.write_bytes(encode_spans(exporter.get_finished_spans()).SerializeToString())
        return path, app.flush_cards()[0]

    return record


def get_card_key_id(app):
    app.call_tool("refund")
    return app.flush_cards()[0].key_id


@pytest.mark.parametrize(
    ("variable", "policy", "key"),
    [("", "", None), ("", "keyed = false", b""), ("none", "", b""), ("secret", "keyed = false", b"secret")],
)
def test_processor_selects_key(make_app, project, monkeypatch, variable, policy, key):
    monkeypatch.setenv(KEY_VARIABLE, variable)
    (project / "otel-agent-diff.toml").write_text(policy)
    assert get_card_key_id(make_app()) == Hasher(load_user_key() if key is None else key).key_id


def test_invalid_policy_warns_and_keeps_key(make_app, project, caplog):
    (project / "otel-agent-diff.toml").write_text("keyed = false\n[")
    assert get_card_key_id(make_app()) == Hasher(load_user_key()).key_id
    assert "otel-agent-diff.toml" in caplog.text


@pytest.mark.usefixtures("unwritable_config_home")
def test_processor_warns_once_and_uses_temporary_key(make_app, caplog):
    assert get_card_key_id(make_app()) == get_card_key_id(make_app()) is not None
    assert caplog.text.count("temporary digest key") == 1


@pytest.mark.usefixtures("unwritable_config_home")
@pytest.mark.parametrize(("policy", "status", "stdout"), [("", 2, ""), ("keyed = false", 0, "none\n")])
def test_record_needs_storable_key_unless_unkeyed(project, policy, status, stdout):
    (project / "otel-agent-diff.toml").write_text(policy)
    command = [sys.executable, "-m", "otel_agent_diff", "record", "--out", "cards", "--", "printenv", KEY_VARIABLE]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stdout) == (status, stdout)


def test_exported_span_has_only_keyed_digest_and_gives_same_card(record_edit):
    path, card = record_edit("a", "1234", key="secret")
    assert hashlib.sha256(b"1234").hexdigest().encode() not in path.read_bytes()
    assert Hasher(b"secret").key_id.encode() in path.read_bytes()
    assert load_cards([path], "none", Hasher(b"secret"))[0].files == card.files


def test_reader_in_same_process_may_use_no_key(record_edit):
    _, card = record_edit("a", "1234", key="secret", processor_key="none")
    assert card.files[0].sha256 == hashlib.sha256(b"1234").hexdigest()


@pytest.mark.parametrize(
    ("baseline_key", "text", "verdict"),
    [
        ("secret", "1234", "pass"),
        ("secret", "4321", "fail"),
        ("other", "4321", "incomplete"),
        ("none", "4321", "incomplete"),
        ("none", "12345", "fail"),
    ],
)
def test_trace_with_keyed_span_never_passes_change(record_edit, monkeypatch, baseline_key, text, verdict):
    baseline_path, baseline_card = record_edit("a", "1234", key=baseline_key)
    candidate_path, _ = record_edit("b", text, key="secret")
    assert diff(baseline_path, candidate_path).verdict == verdict
    monkeypatch.setenv(KEY_VARIABLE, baseline_key)
    assert diff(baseline_card, candidate_path).verdict == verdict
