"""Manage the files of the state directory: the database, the id of its key, and a key that the service generated."""

import os
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from otel_agent_diff.service.state.database import connect_exclusively, get_file_signature

_UNKEYED_ID = "none"


class StateDirectory:
    """Locates the files in `path`, and keeps the small ones in memory, so that they can be restored."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.database_path = path / "state.sqlite"
        self.key_path = path / "key"
        self._key_id_path = path / "key-id"  # A copy of the `settings` table, for when that is damaged.
        self._retained_contents: dict[Path, bytes] = {}

    @property
    def has_database(self) -> bool:
        return os.access(self.database_path, os.F_OK)

    @property
    def has_initialized_database(self) -> bool:
        """Whether the database once had its tables. If it has none now, their rows were lost."""
        return self.has_database and os.access(self._key_id_path, os.F_OK)

    def create_directory(self) -> None:
        if not self.path.is_dir():
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            # By default the state is inside the card directory, and it reveals more than the cards do.
            (self.path / ".gitignore").write_text("*\n")

    def read_key(self) -> bytes | None:
        """Return the key that is kept with the state, if there is one."""
        return _read_content(self.key_path)

    def read_key_ids(self) -> list[str | None]:
        """Return the id of the existing database's key, which is None if it is unkeyed, as a list of one or none."""
        if not self.has_database:
            return []
        if get_file_signature(self.database_path).size:
            with suppress(sqlite3.Error), closing(connect_exclusively(self.database_path)) as connection:
                return [key_id for (key_id,) in connection.execute("SELECT key_id FROM settings LIMIT 1")]
        if content := _read_content(self._key_id_path):
            key_id = content.decode(errors="replace")
            return [None if key_id == _UNKEYED_ID else key_id]
        return []

    def retain_key_files(self, key_id: str | None) -> None:
        """Write `key_id`, and remember it and the key file for `restore_key_files`."""
        self._retained_contents[self._key_id_path] = (key_id or _UNKEYED_ID).encode()
        if key := self.read_key():
            self._retained_contents[self.key_path] = key
        self.restore_key_files()

    def list_changed_key_files(self) -> list[Path]:
        """List the retained files that are missing or have other content."""
        return [path for path, content in self._retained_contents.items() if _read_content(path) != content]

    def restore_key_files(self) -> None:
        """Write the changed key files. Another key is renamed, not overwritten."""
        for path in self.list_changed_key_files():
            if path == self.key_path and path.exists():
                path.rename(path.with_name(f"key.replaced-{os.urandom(4).hex()}"))
            temporary_path = path.with_name(f".{path.name}.tmp")
            temporary_path.touch(0o600)
            temporary_path.write_bytes(self._retained_contents[path] + b"\n")
            sync_path(temporary_path)
            temporary_path.replace(path)
            sync_path(self.path)


def _read_content(path: Path) -> bytes | None:
    with suppress(OSError):
        return path.read_bytes().strip() or None
    return None


def sync_path(path: Path) -> None:
    """Flush the file or directory `path` to disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
