"""Write cards to a directory, atomically."""

# Building `Path` objects would cost as much as writing a card.
# ruff: noqa: PTH103, PTH105, PTH108, PTH118, PTH120

import os
import re
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from msgspec.structs import replace

from otel_agent_diff.card.model import RunCard
from otel_agent_diff.card.serialization import encode_card, seal_card
from otel_agent_diff.worktree.exclusions import exclude_directory

DEFAULT_DIRECTORY = ".agent-runs"

_TRACE_ID_DIGITS = 32
_WRITE_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | getattr(os, "O_BINARY", 0)


class FileCardExporter:
    """Writes each card to its own file in `directory`, which threads and processes may share."""

    def __init__(self, directory: str | os.PathLike[str] = DEFAULT_DIRECTORY) -> None:
        # Made absolute now, because the agent may change the working directory.
        self.directory = Path(directory).absolute()
        exclude_directory(self.directory)

    def export(self, card: RunCard) -> Path:
        """Seal and write `card`, and return its path. Raise `OSError` if the write fails."""
        card = card if card.seal else seal_card(card)
        # The seal makes the name unique per card, and the same for a repeated export. The rest is for readability.
        # It excludes the scores, so that a card that is exported again with a late score replaces its file.
        seal = seal_card(replace(card, scores=[])).seal if card.scores else card.seal
        stem = slugify_label(f"{(card.case or '')[:60]} {card.run_id[:8]} {(seal or '')[:16]}")
        return Path(write_card(card, self.directory, stem + ".json"))


class RunCardDirectory:
    """A directory with one card file per run id. A later card of a run replaces the earlier one."""

    def __init__(self, directory: str) -> None:
        self._directory = Path(directory).absolute()
        ensure_writable_directory(self._directory)

    def write_card(self, card: RunCard) -> None:
        # With a fixed temporary name, a retry replaces the partial file that a killed process left.
        file_name = get_run_file_name(card.run_id)
        write_card(card, self._directory, file_name, temporary_stem=file_name)

    def has_card(self, run_id: str) -> bool:
        return os.access(os.path.join(self._directory, get_run_file_name(run_id)), os.F_OK)

    def remove_card(self, run_id: str) -> None:
        file_name = get_run_file_name(run_id)
        for path in (self._directory / file_name, _get_temporary_path(self._directory, file_name)):
            Path(path).unlink(missing_ok=True)


def ensure_writable_directory(directory: Path) -> None:
    """Create `directory`, and raise `OSError` if a file cannot be written there, so that this fails before a run."""
    directory.mkdir(parents=True, exist_ok=True)
    probe_path = Path(_get_temporary_path(directory))
    try:
        probe_path.write_bytes(b"\n")
    finally:
        if probe_path.exists():
            probe_path.unlink()


def write_card(card: RunCard, directory: Path, file_name: str, temporary_stem: str | None = None) -> str:
    """Write `card` to `file_name` in `directory` through a temporary file, and return its path.

    The name of the temporary file contains `temporary_stem`, which is random by default.
    """
    path, temporary_path = os.path.join(directory, file_name), _get_temporary_path(directory, temporary_stem)
    data = encode_card(card)
    try:
        _write_bytes(temporary_path, data)
        os.replace(temporary_path, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(temporary_path)
        raise
    return path


def _write_bytes(path: str, data: bytes) -> None:
    """Write `data` to `path`, creating its directory, in half the system calls of `open`. Each one releases the GIL."""
    try:
        descriptor = os.open(path, _WRITE_FLAGS, 0o666)
    except (FileNotFoundError, NotADirectoryError):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        descriptor = os.open(path, _WRITE_FLAGS, 0o666)
    try:
        while data:
            data = data[os.write(descriptor, data) :]
    finally:
        os.close(descriptor)


def slugify_label(label: str) -> str:
    """Reduce `label` to lowercase letters, digits, underscores and hyphens, which are safe in a file name."""
    return "-".join(re.findall(r"[a-z0-9_]+", label.lower()))


def _get_temporary_path(directory: Path, stem: str | None = None) -> str:
    return os.path.join(directory, f".{stem or os.urandom(8).hex()}.tmp")


def get_run_file_name(run_id: str) -> str:
    """Return a file name that is safe and distinct for any `run_id`."""
    is_trace_id = len(run_id) == _TRACE_ID_DIGITS and not run_id.strip("0123456789abcdef")
    return (run_id if is_trace_id else sha256(run_id.encode(errors="backslashreplace")).hexdigest()) + ".json"
