"""List the files of a directory tree that git would not ignore.

Symbolic links count as files. Pipes, sockets and devices do not.
"""

import os
from collections.abc import Callable, Set
from functools import cached_property
from pathlib import Path

from otel_agent_diff.worktree.git_index import Repository, find_repository
from otel_agent_diff.worktree.ignore import IgnoreRules, is_ignored, load_gitignore


class _FileSet:
    """A set of file paths, with a lazily built set of their ancestor directories."""

    def __init__(self, paths: Set[bytes]) -> None:
        self.paths = paths
        self._ancestors: set[bytes] = set()

    @cached_property
    def _lowercase(self) -> "_FileSet":
        return _FileSet({path.lower() for path in self.paths})

    def has_file(self, path: bytes, ignore_case: bool) -> bool:
        return path.lower() in self._lowercase.paths if ignore_case else path in self.paths

    def has_file_below(self, directory: bytes, ignore_case: bool) -> bool:
        if ignore_case:
            return self._lowercase.has_file_below(directory.lower(), ignore_case=False)
        level: Set[bytes] = frozenset() if self._ancestors else self.paths
        while level := {path.rpartition(b"/")[0] for path in level} - self._ancestors:
            self._ancestors |= level
        return directory in self._ancestors


class DirectoryWalk:
    """One traversal of `root`, with its results in `files`, `ignored_paths` and `unreadable_directories`.

    `included_files` are listed despite any ignore rule, and `excluded_paths` are skipped. `get_tracked_paths` is
    called with each repository and the directory where the traversal enters it; its result is included likewise.
    """

    def __init__(
        self,
        root: bytes,
        included_files: Set[bytes],
        excluded_paths: Set[bytes],
        get_tracked_paths: Callable[[Repository, bytes], Set[bytes]] = lambda repository, directory: frozenset(),
    ) -> None:
        self.files: set[bytes] = set()
        self.ignored_paths: set[bytes] = set()
        self.unreadable_directories: set[bytes] = set()
        self._excluded_paths = excluded_paths
        self._get_tracked_paths = get_tracked_paths
        repository, rules = _find_enclosing_repository(root)
        included = _FileSet(get_tracked_paths(repository, root) | included_files if repository else included_files)
        self._pending = [(root, rules, included, False, bool(repository and repository.ignore_case))]
        while self._pending:
            self._scan_directory(*self._pending.pop())

    def _scan_directory(
        self, directory: bytes, rules: IgnoreRules, included: _FileSet, is_directory_ignored: bool, ignore_case: bool
    ) -> None:
        """List `directory` and queue its subdirectories. If `is_directory_ignored`, list only `included` files."""
        try:
            with os.scandir(directory) as listing:
                entries = list(listing)
        except (FileNotFoundError, NotADirectoryError):
            return
        except OSError:
            self.unreadable_directories.add(directory[:-1])
            return
        remaining_entries = {}
        for entry in entries:
            if entry.path in included.paths and entry.is_file(follow_symlinks=False):
                self.files.add(entry.path)
            else:
                remaining_entries[entry.name] = entry
        if remaining_entries.pop(b".git", None) and (repository := find_repository(directory)):
            rules, is_directory_ignored, ignore_case = repository.ignore_rules, False, repository.ignore_case
            if tracked_paths := self._get_tracked_paths(repository, directory):
                included = _FileSet(tracked_paths)
        if b".gitignore" in remaining_entries or directory + b".gitignore" in self.files:
            rules = load_gitignore(directory, ignore_case) + rules
        for entry in remaining_entries.values():
            path, is_directory = entry.path, entry.is_dir(follow_symlinks=False)
            if path in self._excluded_paths:
                continue
            is_entry_ignored = (is_directory_ignored or is_ignored(rules, path, is_directory)) and not (
                included.has_file(path, ignore_case)
            )
            if is_directory and (not is_entry_ignored or included.has_file_below(path, ignore_case)):
                self._pending.append((path + b"/", rules, included, is_entry_ignored, ignore_case))
            elif is_entry_ignored:
                self.ignored_paths.add(path)
            elif entry.is_file(follow_symlinks=False) or entry.is_symlink():
                self.files.add(path)


def encode_directory(path: Path) -> bytes:
    """Return `path` as bytes with one trailing slash."""
    return bytes(path).rstrip(b"/") + b"/"


def _find_enclosing_repository(root: bytes) -> tuple[Repository | None, IgnoreRules]:
    """Return the repository above `root` and the rules that `root` inherits, unless that repository ignores `root`."""
    descendants: list[Path] = []
    root_path = Path(os.fsdecode(root))
    if os.path.lexists(root_path / ".git"):
        return None, ()
    for directory in (root_path, *root_path.parents):
        if repository := find_repository(encode_directory(directory)):
            rules = repository.ignore_rules
            for descendant in reversed(descendants):
                rules = load_gitignore(encode_directory(descendant.parent), repository.ignore_case) + rules
                if is_ignored(rules, bytes(descendant), is_directory=True):
                    return None, ()
            return repository, rules
        descendants.append(directory)
    return None, ()
