"""Select, create and store the key of the digests.

A generated key is ASCII text, so it gives the same digests from its file and from `OTEL_AGENT_DIFF_KEY`.
"""

import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from otel_agent_diff.environment import KEY_VARIABLE, get_config_home, get_digest_key
from otel_agent_diff.errors import InputError
from otel_agent_diff.values.hashing import Hasher

UNKEYED_VALUE = "none"
_KEY_BYTE_COUNT = 32
_STORAGE_HINT = f"set {KEY_VARIABLE} to a secret, or to `{UNKEYED_VALUE}` if the data is not confidential"


def get_configured_key() -> bytes | None:
    """Return the key in `OTEL_AGENT_DIFF_KEY`: b"" for `none`, and None if the variable is unset or empty."""
    key = get_digest_key()
    if not key.strip():
        return None
    return b"" if key.strip().lower() == UNKEYED_VALUE.encode() else key


def get_configured_hasher() -> Hasher | None:
    """Return the hasher that `OTEL_AGENT_DIFF_KEY` selects, or None if the variable is unset or empty."""
    key = get_configured_key()
    return None if key is None else Hasher(key)


def resolve_hasher(*, keyed: bool) -> Hasher:
    """Return the hasher for new cards: the configured one, else unkeyed unless `keyed`, else the user's key.

    Raises:
        InputError: The user's key is needed, and cannot be read or stored.
    """
    return get_configured_hasher() or Hasher(load_or_create_user_key() if keyed else b"")


def get_private_hasher() -> Hasher:
    """Return a keyed hasher without storing a key: the user's key if it exists, else one for this process."""
    return Hasher(load_user_key() or get_process_key())


def find_hasher(key_id: str | None) -> Hasher | None:
    """Return the hasher of a card with `key_id`, or None if its key is not available. Never store a key."""
    if key_id is None:
        return Hasher()
    hashers = (Hasher(get_key() or b"") for get_key in (get_configured_key, load_user_key, get_process_key))
    return next((hasher for hasher in hashers if hasher.key_id == key_id), None)


@cache
def get_process_key() -> bytes:
    """Return the temporary key of this process, which is generated on first use."""
    return generate_key()


def generate_key() -> bytes:
    return os.urandom(_KEY_BYTE_COUNT).hex().encode()


def get_user_key_path() -> Path:
    return Path(get_config_home(), "otel-agent-diff", "key")


def load_user_key() -> bytes | None:
    """Return the user's stored key, or None if there is none that can be read. Never create one."""
    path = get_user_key_path()
    with suppress(OSError, InputError):
        return _read_key(path) if path.is_absolute() else None
    return None


def load_or_create_user_key() -> bytes:
    """Return the user's stored key. The process that creates it prints one line on stderr."""
    path = get_user_key_path()
    if not path.is_absolute():
        message = f"cannot store the digest key: the configuration directory {get_config_home()} is not absolute"
        raise InputError(message, hint=f"set XDG_CONFIG_HOME, or {_STORAGE_HINT}")
    key, is_created = _load_or_create_key(path)
    if is_created and sys.stderr:
        with suppress(OSError, ValueError):  # The host application may have closed stderr.
            sys.stderr.write(
                f"otel-agent-diff: created the digest key {path}. To compare these cards in CI or on another machine, "
                f"set {KEY_VARIABLE} there to the output of `otel-agent-diff key`.\n"
            )
    return key


def load_or_create_key(path: Path) -> bytes:
    """Return the key in `path`, which is created with mode 0600 if missing. Concurrent callers get the same key.

    Raises:
        InputError: `path` is empty, or cannot be read or created.
    """
    return _load_or_create_key(path)[0]


def _load_or_create_key(path: Path) -> tuple[bytes, bool]:
    """Return the key in `path`, and whether this call created it."""
    try:
        is_created = not path.exists() and _create_key_file(path)
        return _read_key(path), is_created
    except OSError as error:
        message = f"cannot read or store the digest key {path}: {error.strerror or error}"
        raise InputError(message, hint=_STORAGE_HINT) from None


def _read_key(path: Path) -> bytes:
    if key := path.read_bytes().strip():
        return key
    raise InputError(f"the digest key {path} is empty", hint="restore the file, or delete it to get a new key")


def _create_key_file(path: Path) -> bool:
    """Write a new key to `path`. Return False if another process created `path` first."""
    import tempfile  # Slow to import, and Python 3.13 ignores `__lazy_modules__`.

    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=f".{path.name}.") as file:
        file.write(generate_key() + b"\n")
        file.flush()
        os.fsync(file.fileno())
        try:
            # Unlike a rename, a link fails if `path` exists. It also never exposes a partially written file.
            path.hardlink_to(file.name)
        except FileExistsError:
            return False
    return True
