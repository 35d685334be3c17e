"""Record the state of a directory tree, and later list the files that changed."""

import os
import time
from collections.abc import Iterable, Iterator, Set
from pathlib import Path

from otel_agent_diff.observations import FileChange
from otel_agent_diff.worktree.file_hashes import FileHash, hash_file, stat_file
from otel_agent_diff.worktree.git_index import GitIndex, Repository
from otel_agent_diff.worktree.walk import DirectoryWalk, encode_directory

# The coarsest timestamp resolution of any file system.
_TIMESTAMP_RESOLUTION_NS = 2 * 10**9


class WorktreeSnapshot:
    """The current state of the files below `root`, except those in `excluded_directories`."""

    def __init__(self, root: str | os.PathLike[str], excluded_directories: Iterable[Path] = ()) -> None:
        self._root_path = Path(root).resolve()
        self._root = encode_directory(self._root_path)
        # A file with a later ctime could be written again without a change to its metadata.
        self._max_trusted_ctime_ns = time.time_ns() - _TIMESTAMP_RESOLUTION_NS
        self._root_existed = self._root_path.is_dir()
        self._indexes: list[GitIndex] = []
        self._excluded_directories = list(excluded_directories)
        walk = DirectoryWalk(self._root, frozenset(), self._resolve_exclusions(), self._load_index)
        self._initial_files = walk.files
        # The initial content of these paths is unknown, so they stay excluded even if the ignore rules change.
        self._unscanned_paths = walk.ignored_paths | walk.unreadable_directories
        paths_to_hash = walk.files
        for index in self._indexes:
            paths_to_hash = (paths_to_hash - index.tracked_paths) | (paths_to_hash & index.unverified_paths)
        self._initial_hashes = {path: file_hash for path in paths_to_hash if (file_hash := hash_file(path))}
        self._initial_files -= paths_to_hash - self._initial_hashes.keys()

    def find_changes(self, excluded_directories: Iterable[Path] = ()) -> list[FileChange]:
        """Return the changes since the snapshot, sorted by path, with `excluded_directories` excluded as well.

        Raise `OSError` if the changes cannot be determined, so that an empty list always means no change.
        """
        if self._root[:-1] in self._unscanned_paths or not (self._root_existed or self._root_path.is_dir()):
            raise OSError(f"{self._root_path} is not a readable directory")
        exclusions = self._resolve_exclusions(excluded_directories)
        walk = DirectoryWalk(self._root, self._initial_files, self._unscanned_paths | exclusions)
        if walk.unreadable_directories:
            raise PermissionError(f"cannot list the directory {os.fsdecode(min(walk.unreadable_directories))}")
        # The new hash of each changed file, or None if it was deleted.
        changed: dict[bytes, FileHash | None] = dict.fromkeys(self._initial_files - walk.files)
        changed.update((path, file_hash) for path in walk.files - self._initial_files if (file_hash := hash_file(path)))
        changed.update(self._compare_with_hashes(walk.files))
        for index in self._indexes:
            changed.update(self._compare_with_index(index, walk.files))
        prefixes = tuple(directory + b"/" for directory in exclusions)
        return [self._build_change(path, changed[path]) for path in sorted(changed) if not path.startswith(prefixes)]

    def _resolve_exclusions(self, additional_directories: Iterable[Path] = ()) -> set[bytes]:
        resolved = (bytes(directory.resolve()) for directory in (*self._excluded_directories, *additional_directories))
        return {directory for directory in resolved if directory.startswith(self._root)}

    def _load_index(self, repository: Repository, directory: bytes) -> Set[bytes]:
        """Copy the index of `repository`, and return its tracked paths below `directory`."""
        try:
            index = GitIndex(repository, directory)
        except OSError:  # Without git or a valid index, every file is hashed.
            return frozenset()
        self._indexes.append(index)
        return index.tracked_paths

    def _compare_with_hashes(self, current_files: Set[bytes]) -> Iterator[tuple[bytes, FileHash | None]]:
        """Yield the changed files among `current_files` that the snapshot hashed."""
        for path, initial in self._initial_hashes.items():
            if path not in current_files or (
                initial.stat.ctime_ns < self._max_trusted_ctime_ns and stat_file(path) == initial.stat
            ):
                continue
            current = hash_file(path)
            if current != initial and not (current and current.sha256 and current.sha256 == initial.sha256):
                yield path, current

    def _compare_with_index(self, index: GitIndex, current_files: Set[bytes]) -> dict[bytes, FileHash | None]:
        """Return the changed files among `current_files` whose initial content only `index` records."""
        if all(path in self._initial_hashes or path not in current_files for path in index.tracked_paths):
            return {}  # Git is not needed, and its working directory may have been deleted.
        stale_paths = index.find_stale_paths() & self._initial_files & current_files
        hashes = {path: hash_file(path) for path in stale_paths if path not in self._initial_hashes}
        unchanged = index.find_unchanged_paths({path: file_hash for path, file_hash in hashes.items() if file_hash})
        return {path: file_hash for path, file_hash in hashes.items() if path not in unchanged}

    def _build_change(self, path: bytes, file_hash: FileHash | None) -> FileChange:
        name = path.removeprefix(self._root).decode(errors="backslashreplace")
        if file_hash is None:
            return FileChange(name, "del")
        return FileChange(name, "mod" if path in self._initial_files else "add", file_hash.sha256, file_hash.stat.size)
