"""Read a file, a directory, stdin or a URL as cards and telemetry records."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from otel_agent_diff.card.model import RunCard
from otel_agent_diff.card.serialization import decode_card, is_card_data
from otel_agent_diff.errors import InputError
from otel_agent_diff.formats.detection import SUPPORTED_FORMATS_HINT, NotATraceError, has_exported_spans, read_stream
from otel_agent_diff.formats.recording_header import is_recording_stream
from otel_agent_diff.formats.stream import CHUNK_BYTES, ByteStream, is_binary, is_compressed, open_stream
from otel_agent_diff.progress import ProgressTracker, skip_progress
from otel_agent_diff.report.text import format_name_list
from otel_agent_diff.telemetry import Record, Span

# Takes paths, and yields for each an item, or None if `read_small_card` returns None.
type CardReader[Item] = Callable[[list[str]], Iterator[Item | None]]

STDIN_PATH = "-"

# In a card with sorted keys, `schema_version` follows `files` and `logs`, which can be large.
_MAX_CARD_SEARCH_BYTES = 2**25
_MAX_SMALL_CARD_BYTES = 2**16
_MAX_LISTING_WIDTH = 100
_TYPICAL_COMPRESSION_RATIO = 15

# In a directory, a malformed file with one of these suffixes is an error. Other malformed files are skipped.
_DATA_SUFFIXES = frozenset({"json", "jsonl", "ndjson", "pb", "binpb", "otlp"})
_COMPRESSION_SUFFIXES = (".gz", ".zst", ".zstd")
# Documents and source files are never read, because they may quote a trace.
_SKIPPED_SUFFIXES = frozenset(
    {"md", "rst", "html", "ipynb", "py", "pyc", "js", "ts", "go", "sh", "yaml", "yml", "toml"}
)


class EmptyDirectoryError(InputError):
    """A directory has no trace or card, or an empty file where a card is expected. Raised after all files are read."""


class FileSource:
    """The file or directory at `path`, or stdin if `path` is `-`, or the traces at `path` if it is a URL."""

    def __init__(self, path: str, track_progress: ProgressTracker = skip_progress) -> None:
        self.format_names: set[str] = set()  # The trace formats detected so far.
        self.path = path
        self._track_progress = track_progress

    def read_records(self) -> Iterator[tuple[str, RunCard | Record]]:
        """Yield each card or record with the name of its file."""
        return self.read_items(partial(map, read_small_card))

    def read_items[Item](self, read_cards: CardReader[Item]) -> Iterator[tuple[str, Item | RunCard | Record]]:
        """Yield what `read_records` does, but read the small cards in a directory with `read_cards`."""
        if is_url(self.path):
            return self._read_url()
        if self.path != STDIN_PATH and os.path.isdir(self.path):
            return self._read_directory(read_cards)
        return self._read_file(self.path, is_required=True)

    def _read_url(self) -> Iterator[tuple[str, Record]]:
        # A diff of files must not import this, and `__lazy_modules__` has no effect before Python 3.15.
        from otel_agent_diff.backends.registry import read_url

        source_name = get_path_name(self.path)
        return ((source_name, record) for record in read_url(self.path, self.format_names))

    def _read_directory[Item](self, read_cards: CardReader[Item]) -> Iterator[tuple[str, Item | RunCard | Record]]:
        has_cards_by_directory: dict[Path, bool] = {}  # Only for directories with a card or a record.
        empty_paths = []
        files = list(_list_files(Path(self.path)))
        small_cards = read_cards([path for _, path, suffix in files if suffix == "json"])
        for directory, path, suffix in self._track_progress(files, "Reading"):
            if suffix == "json" and (card := next(small_cards)):
                has_cards_by_directory[directory] = True
                yield path, card
                continue
            is_required, item = suffix in _DATA_SUFFIXES, None
            try:
                for file_name, item in self._read_file(path, is_required):
                    yield file_name, item
            except NotATraceError as error:
                if is_required and not error.is_well_formed:
                    raise
            if item is not None:
                has_cards_by_directory[directory] = has_cards_by_directory.get(directory) or isinstance(item, RunCard)
            elif suffix == "json" and _is_blank_file(Path(path)):
                empty_paths.append(Path(path))
        for empty_path in empty_paths:
            # Among trace files, an empty file comes from an exporter that had no data, usually the log exporter.
            if has_cards_by_directory.get(empty_path.parent, any(has_cards_by_directory.values())):
                raise EmptyDirectoryError(
                    f"{empty_path} is empty, and may have been a card.",
                    "restore it from version control; or delete it, and accept its run again if it was a baseline",
                )
        if not has_cards_by_directory and not self.format_names:
            raise _build_no_data_error(self.path)

    def _read_file(self, path: str, is_required: bool) -> Iterator[tuple[str, RunCard | Record]]:
        """Yield the contents of `path`. Unless `is_required`, skip a file that does not start like a trace."""
        is_stdin = path == self.path == STDIN_PATH
        file_name = "stdin" if is_stdin else path
        try:
            with open(sys.stdin.fileno() if is_stdin else path, "rb", closefd=not is_stdin) as file:
                stream = open_stream(file, file_name)
                if _is_card(stream):
                    yield file_name, decode_card(stream.read_remainder(), file_name)
                elif is_recording_stream(stream):
                    self.format_names.add("a recording")
                    for span in _read_recording_spans(stream):
                        yield file_name, span
                elif is_required or _may_be_trace(stream):
                    for record in read_stream(stream, self.format_names):
                        yield file_name, record
        except OSError as error:
            raise _build_read_error(file_name, error) from None
        except UnicodeError:
            raise NotATraceError(f"{file_name} is not text.", SUPPORTED_FORMATS_HINT) from None


def is_url(path: str | os.PathLike[str]) -> bool:
    return isinstance(path, str) and path[:8].lower().startswith(("http://", "https://"))


def get_path_name(path: str | os.PathLike[str]) -> str:
    """Return the name of `path` for messages and reports. That of a URL has no credentials."""
    if is_url(path):
        from otel_agent_diff.backends.urls import redact_url

        return redact_url(os.fspath(path))
    return "stdin" if path == STDIN_PATH else os.fspath(path)


def get_relative_stem(file_path: str, source_path: str) -> str:
    """Return `file_path` relative to `source_path`, without its format and compression suffixes."""
    path, prefix = os.path.normpath(file_path), os.path.join(os.path.normpath(source_path), "")
    is_inside = file_path != source_path and (path.startswith(prefix) or prefix == os.curdir + os.sep)
    stem = path.removeprefix(prefix) if is_inside else os.path.basename(path)
    while (suffix := os.path.splitext(stem)[1])[1:] in _DATA_SUFFIXES or suffix in _COMPRESSION_SUFFIXES:
        stem = stem.removesuffix(suffix)
    return stem


def estimate_trace_bytes(path: str) -> int:
    """Estimate the uncompressed size of the file or directory at `path`. Return 0 if it starts with a card."""
    with suppress(OSError, InputError, IndexError):  # Reading it reports the error.
        paths = [file_path for _, file_path, _ in _list_files(Path(path))] if os.path.isdir(path) else [path]
        with open(paths[0], "rb") as file:
            header = file.read(_MAX_SMALL_CARD_BYTES)
        if not is_card_data(header):
            return sum(map(os.path.getsize, paths)) * (_TYPICAL_COMPRESSION_RATIO if is_compressed(header) else 1)
    return 0


def _get_format_suffix(file_name: str) -> str:
    """Return the suffix of `file_name` that precedes any rotation number and compression suffix, without its dot."""
    name = file_name.lower()
    if name.endswith(_COMPRESSION_SUFFIXES):
        name = name.rpartition(".")[0]
    return name.rstrip(".0123456789").rpartition(".")[2]


def _list_files(root: Path) -> Iterator[tuple[Path, str, str]]:
    """Yield the directory, path and format suffix of each file under `root`.

    Symlinks are walked last, so a directory is read once, by its direct path.
    """

    def raise_read_error(error: OSError) -> None:
        raise _build_read_error(error.filename, error)

    walk_roots, visited_paths, real_root = [root], set(), root.resolve()
    for walk_root in walk_roots:
        for directory_name, subdirectories, file_names in os.walk(walk_root, onerror=raise_read_error):
            directory = Path(directory_name)
            if (real_directory := directory.resolve()) in visited_paths:
                subdirectories.clear()
                continue
            visited_paths.add(real_directory)
            subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
            links = filter(Path.is_symlink, map(directory.joinpath, subdirectories))
            # A link to an ancestor is a cycle, and would include siblings such as the other side of the diff.
            walk_roots += [
                link for link in links if link.resolve() not in (*real_root.parents, *real_directory.parents)
            ]
            # A `Path` for each file would cost a third of the time that decoding a card takes.
            prefix = str(directory / "_")[:-1]
            for name in sorted(file_names):
                if name.startswith(".") or (suffix := _get_format_suffix(name)) in _SKIPPED_SUFFIXES:
                    continue
                if os.path.isfile(prefix + name):
                    yield directory, prefix + name, sys.intern(suffix)
                elif (path := directory / name).is_symlink() and not path.exists():
                    raise InputError(
                        f"{path} is a link to {path.readlink()}, which cannot be found.",
                        "restore the link's target, or delete the link",
                    )


def read_small_card(path: str) -> RunCard | None:
    """Decode and verify the regular file at `path` if it is a plain card below `_MAX_SMALL_CARD_BYTES`.

    This bypasses the buffering and the detection of compression and encoding, which cost as much as the decoding.
    """
    try:
        descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
        try:
            data = os.read(descriptor, _MAX_SMALL_CARD_BYTES)
            is_small_card = is_card_data(data) and not os.read(descriptor, 1)
        finally:
            os.close(descriptor)
    except OSError as error:
        raise _build_read_error(path, error) from None
    return decode_card(data, path) if is_small_card else None


def _read_recording_spans(stream: ByteStream) -> list[Span]:
    # A diff of traces must not import these, and `__lazy_modules__` has no effect before Python 3.15.
    from otel_agent_diff.recordings.decoding import decode_recording
    from otel_agent_diff.recordings.spans import convert_to_spans

    return convert_to_spans(decode_recording(stream))


def _is_blank_file(path: Path) -> bool:
    with path.open("rb") as file:
        return not file.read(CHUNK_BYTES).strip()


def _is_card(stream: ByteStream) -> bool:
    # Search for `schema_version` only if the first key is a field of a card.
    has_card_key = is_card_data(stream.peek(CHUNK_BYTES) + b'"schema_version"')
    return has_card_key and is_card_data(stream.peek(_MAX_CARD_SEARCH_BYTES))


def _may_be_trace(stream: ByteStream) -> bool:
    prefix = stream.peek(CHUNK_BYTES)
    return is_binary(stream) or prefix.lstrip().startswith((b"{", b"[")) or has_exported_spans(prefix)


def _build_no_data_error(directory: str) -> EmptyDirectoryError:
    problem = f"{directory} is a directory with no trace or card in it"
    if not (names := sorted(path.name for path in Path(directory).iterdir())):
        return EmptyDirectoryError(f"{problem}: it is empty.", "check the path, and that the runs were exported")
    return EmptyDirectoryError(
        f"{problem}: it holds {format_name_list(names, _MAX_LISTING_WIDTH)}.",
        "pass the path of one file to see why it is skipped",
    )


def _build_read_error(file_name: str, error: OSError) -> InputError:
    if isinstance(error, FileNotFoundError) and re.match(r"[\w.-]+:\d+/|(?i:https?):/", file_name):
        return InputError(f"{file_name} does not exist.", "pass a URL as a string that starts with http:// or https://")
    if isinstance(error, FileNotFoundError):
        return InputError(f"{file_name} does not exist.", "check the path; `otel-agent-diff --help` lists the commands")
    return InputError(f"{file_name} cannot be read: {error.strerror}.", "check the path and its permissions")
