"""The stored digest key, and the HMAC."""

import hmac
import random
import stat
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from otel_agent_diff.errors import InputError
from otel_agent_diff.values.hashing import Hasher
from otel_agent_diff.values.keys import load_or_create_key, resolve_hasher


def test_digests_equal_standard_hmac_for_any_key_length():
    generator = random.Random(0)
    for key_length in range(1, 200):
        key, text = generator.randbytes(key_length), generator.randbytes(generator.randrange(200)).decode("latin-1")
        assert Hasher(key).hash_full(text) == hmac.new(key, text.encode(), "sha256").hexdigest()


def test_concurrent_callers_share_one_private_key(tmp_path):
    path, barrier = tmp_path / "directory" / "key", Barrier(8)

    def load_key(_index):
        barrier.wait(timeout=30)
        return load_or_create_key(path)

    with ThreadPoolExecutor(8) as executor:
        assert set(executor.map(load_key, range(8))) == {path.read_bytes().strip()}
    assert list(path.parent.iterdir()) == [path]
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_empty_key_file_is_an_error_rather_than_no_key(tmp_path):
    (tmp_path / "key").write_text("\n")
    with pytest.raises(InputError, match="is empty"):
        load_or_create_key(tmp_path / "key")


def test_relative_configuration_directory_is_not_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CONFIG_HOME", "relative")
    with pytest.raises(InputError, match="not absolute"):
        resolve_hasher(keyed=True)
    assert not list(tmp_path.iterdir())
