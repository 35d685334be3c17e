"""Rebuild state that is damaged, removed or replaced, at startup or while the service runs.

The rebuilt database is complete before it replaces any file, so a crash during recovery loses nothing more.
"""

import logging
import os
import shutil
import sqlite3
import time
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from pathlib import Path

from otel_agent_diff.errors import InputError
from otel_agent_diff.service.config import CardStore
from otel_agent_diff.service.metrics import ServiceCounters
from otel_agent_diff.service.state import database
from otel_agent_diff.service.state.damaged_database import DamagedDatabase
from otel_agent_diff.service.state.directory import StateDirectory, sync_path
from otel_agent_diff.service.state.salvage import SalvageResult, StateSalvager
from otel_agent_diff.service.state.store import StateStore
from otel_agent_diff.service.state.wal import get_wal_path

# Lets `rm -r` or `cp` finish first, and limits the rate of attempts while recovery fails.
_RECOVERY_DELAY_SECONDS = 0.25

_logger = logging.getLogger("otel_agent_diff")


class StateRecovery:
    """Opens `store` in `directory`, and keeps it and the cards in `output_directory` on disk.

    Raises:
        InputError: The state cannot be opened or rebuilt.
    """

    def __init__(
        self,
        directory: StateDirectory,
        key_id: str | None,
        output_directory: Path,
        card_store: CardStore,
        counters: ServiceCounters,
        now: float,
    ) -> None:
        self._directory, self._path = directory, directory.database_path
        self._rebuilt_path = self._path.with_name(self._path.name + ".rebuilt")
        self._key_id = key_id
        self._output_directory = output_directory
        self._card_store = card_store
        self._counters = counters
        self._uninstalled_result: SalvageResult | None = None  # Set from closing `store` until it is open again.
        try:
            self.store = self._open_store(now)
            directory.retain_key_files(key_id)
            # An open descriptor keeps a new directory from getting the same inode number.
            self._output_descriptor = os.open(output_directory, os.O_RDONLY)
        except (OSError, sqlite3.Error) as error:
            if database.is_busy_error(error):
                raise InputError(
                    f"{self._path} is in use by another service.", "pass a different --state to each service"
                ) from None
            raise InputError(f"cannot open {self._path}: {error}.", "pass a dedicated directory to --state") from None

    def close(self) -> None:
        self.store.close()
        os.close(self._output_descriptor)

    def _open_store(self, now: float) -> StateStore:
        self._directory.create_directory()
        if not database.is_locked(self._path):
            self._install_rebuilt_database()
        try:
            return StateStore(self._path, self._key_id, self._directory.has_initialized_database)
        except sqlite3.Error as error:
            if not database.is_damage_error(error):
                raise
            result = self._rebuild_database(self._copy_files, None, now, isinstance(error, database.WalDamagedError))
            self._report_recovery(str(error), result, self._install_rebuilt_database())
        return StateStore(self._path, self._key_id)

    def recover_open_store(self, cause: str, now: float) -> None:
        """Rebuild the database from the connection of `store`, which can still read files that were removed.

        After `OSError` or `sqlite3.Error`, `store` rejects transactions until a later call succeeds.
        """
        self.store.damage = cause
        time.sleep(_RECOVERY_DELAY_SECONDS)
        if not (result := self._uninstalled_result):
            self._directory.create_directory()
            if not self._has_original_file() and database.is_locked(self._path):
                raise sqlite3.OperationalError(f"{self._path} was replaced by the state of another running service")
            self._directory.restore_key_files()
            result = self._rebuild_database(self._copy_connection, self.store.scheduled_record_counts, now)
            self.store.close()
            self._uninstalled_result = result
        kept_path = self._install_rebuilt_database()
        self.store.open(must_exist=True)
        self._uninstalled_result = None
        self._report_recovery(cause, result, kept_path)
        self.restore_removed_files(now)

    def restore_removed_files(self, now: float) -> None:
        """Restore the key files, and schedule the stored runs without a card if `output_directory` was replaced."""
        if self._directory.list_changed_key_files():
            time.sleep(_RECOVERY_DELAY_SECONDS)
            with self.store.transaction():  # Raises first if the state directory was removed or has another owner.
                self._directory.restore_key_files()
        with suppress(OSError):  # The finalizer reports a directory that cannot be created.
            if not self._output_directory.exists():
                time.sleep(_RECOVERY_DELAY_SECONDS)
                self._output_directory.mkdir(parents=True, exist_ok=True)
            if os.path.samestat(self._output_directory.stat(), os.fstat(self._output_descriptor)):
                return
            with self.store.transaction():
                run_ids = [id_ for id_ in self.store.list_finalized_run_ids() if not self._card_store.has_card(id_)]
                self.store.schedule_traces(run_ids, now)
            previous_descriptor = self._output_descriptor
            self._output_descriptor = os.open(self._output_directory, os.O_RDONLY)
            os.close(previous_descriptor)
            _logger.warning("%s was removed or replaced; writing %d cards again", self._output_directory, len(run_ids))

    def _has_original_file(self) -> bool:
        return database.get_file_signature(self._path).file_id == self.store.file_signatures[0].file_id

    def _copy_files(self, copy_path: Path) -> None:
        copy_path.touch()
        for source, target in _pair_files(self._path, copy_path):
            shutil.copyfile(source, target)

    def _copy_connection(self, copy_path: Path) -> None:
        """Copy the pages that the connection sees. Its cache may hold pages that are damaged on disk."""
        try:
            with closing(database.connect_exclusively(copy_path)) as copy:
                self.store.connection.backup(copy)
        except sqlite3.Error as error:
            if not database.is_damage_error(error):
                raise
            self._copy_files(copy_path)

    def _rebuild_database(
        self,
        copy_database: Callable[[Path], None],
        scheduled_record_counts: Mapping[str, int] | None,
        now: float,
        has_damaged_wal: bool = False,
    ) -> SalvageResult:
        """Write the salvaged rows of the copy that `copy_database` makes to `_rebuilt_path`."""
        scratch_directory = self._directory.path / "recovery.tmp"
        shutil.rmtree(scratch_directory, ignore_errors=True)
        scratch_directory.mkdir(mode=0o700)
        copy_path, target_path = scratch_directory / "copy.sqlite", scratch_directory / "target.sqlite"
        try:
            copy_database(copy_path)
            with (
                closing(DamagedDatabase(copy_path, has_damaged_wal)) as source,
                closing(StateStore(target_path, self._key_id)) as target,
            ):
                result = StateSalvager(source, target, scheduled_record_counts, now).copy_state()
                target.connection.execute("PRAGMA wal_checkpoint")  # Unlike closing, this reports a full disk.
            target_path.replace(self._rebuilt_path)
            sync_path(self._directory.path)
        finally:
            shutil.rmtree(scratch_directory, ignore_errors=True)
        return result

    def _install_rebuilt_database(self) -> Path | None:
        """Move a rebuilt database to `_path`. Return the new path of the file that was there, if any."""
        if not self._rebuilt_path.exists():
            return None
        suffix = f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{os.urandom(2).hex()}"
        kept_path = self._path.with_name(f"{self._path.name}.damaged-{suffix}")
        for source, target in _pair_files(self._path, kept_path):
            source.rename(target)
        self._rebuilt_path.rename(self._path)
        sync_path(self._directory.path)
        return kept_path if kept_path.exists() else None

    def _report_recovery(self, cause: str, result: SalvageResult, kept_path: Path | None) -> None:
        self._counters["state.recoveries"] += 1
        self._counters["records.lost"] += result.lost_record_count
        self._counters["forwards.lost"] += result.lost_forward_count
        details = [f"Traces recovered: {result.trace_count}."]
        if result.has_unattributed_loss:
            details.append(
                "An unknown number of records is lost, so every run that began earlier is marked as dropped."
            )
        else:
            details.append(f"Records lost: {result.lost_record_count}.")
        if kept_path:
            details.append(f"The previous file is kept as {kept_path.name}.")
        _logger.error("Rebuilt %s (%s). %s", self._path, cause, " ".join(details))


def _pair_files(source: Path, target: Path) -> list[tuple[Path, Path]]:
    """Pair the database file `source` and its write-ahead log, if they exist, with those of `target`."""
    pairs = (source, target), (get_wal_path(source), get_wal_path(target))
    return [pair for pair in pairs if pair[0].exists()]
