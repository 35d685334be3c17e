"""The key that `serve` selects, and its options for cases and request size."""

import pytest
from msgspec.structs import replace
from service.harness import build_trace_request, encode_request
from trace_builder import build_trace, encode_attributes, make_call

from otel_agent_diff.card.serialization import encode_card, seal_card
from otel_agent_diff.environment import KEY_VARIABLE
from otel_agent_diff.errors import InputError
from otel_agent_diff.service.key_selection import select_hasher
from otel_agent_diff.service.state.directory import StateDirectory
from otel_agent_diff.service.state.store import StateStore
from otel_agent_diff.values.hashing import Hasher
from otel_agent_diff.values.keys import load_or_create_user_key


@pytest.fixture
def directory(tmp_path, monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, "")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.chdir(tmp_path)
    return StateDirectory(tmp_path / "state")


def create_state(directory, key_id):
    directory.create_directory()
    StateStore(directory.database_path, key_id).close()


def write_baseline(tmp_path, key_id):
    card = replace(build_trace(make_call("a")).build_stored_card(), key_id=key_id, seal=None)
    (path := tmp_path / "baseline.json").write_bytes(encode_card(seal_card(card)))
    return str(path)


def test_new_state_keeps_generated_key(directory):
    key_id = select_hasher(directory, None, None).key_id
    assert key_id == Hasher(directory.read_key()).key_id is not None
    assert (directory.path / ".gitignore").exists()
    create_state(directory, key_id)
    assert select_hasher(directory, None, None).key_id == key_id


@pytest.mark.parametrize(("value", "expected_key"), [("secret", b"secret"), ("none", b"")])
def test_variable_selects_key(directory, monkeypatch, value, expected_key):
    monkeypatch.setenv(KEY_VARIABLE, value)
    assert select_hasher(directory, None, None).key_id == Hasher(expected_key).key_id
    assert not directory.key_path.exists()


def test_unkeyed_state_stays_unkeyed(directory, tmp_path):
    create_state(directory, None)
    baseline_path = write_baseline(tmp_path, Hasher(load_or_create_user_key()).key_id)
    assert select_hasher(directory, baseline_path, None).key_id is None


@pytest.mark.parametrize("is_damaged", [False, True])
def test_state_is_rejected_without_its_key(directory, is_damaged):
    create_state(directory, key_id := Hasher(b"secret").key_id)
    directory.retain_key_files(key_id)
    if is_damaged:
        directory.database_path.write_bytes(bytes(4096))
    with pytest.raises(InputError, match="another key"):
        select_hasher(directory, None, None)


def test_new_state_takes_mode_of_baselines(directory, tmp_path):
    for key_id in (None, Hasher(load_or_create_user_key()).key_id):
        assert select_hasher(directory, write_baseline(tmp_path, key_id), None).key_id == key_id
    with pytest.raises(InputError, match="not available"):
        select_hasher(directory, write_baseline(tmp_path, Hasher(b"secret").key_id), None)
    trace_path = build_trace(make_call("a")).write_otlp(tmp_path / "baseline.jsonl")
    assert select_hasher(directory, str(trace_path), None).key_id == Hasher(directory.read_key()).key_id


def test_new_state_obeys_unkeyed_policy(directory, tmp_path):
    (tmp_path / "otel-agent-diff.toml").write_text("keyed = false\n")
    assert select_hasher(directory, None, None).key_id is None


def test_case_attribute_and_request_size_are_applied(start_service):
    service, run = start_service("--case-attribute", "app.task", "--max-request-size", "1"), build_trace(make_call("a"))
    run.spans[0]["attributes"] += encode_attributes({"app.task": "refund"})
    body = encode_request(build_trace_request(run.spans))
    assert service.send_request(body.ljust(2**20 + 1)).status == 413
    assert service.send_request(body.ljust(2**20)).status == 200
    assert service.wait_for_card(run.trace_id).case == "refund"
