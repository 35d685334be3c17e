"""Register the directories that this process writes cards to, so that they do not count as the agent's changes."""

from pathlib import Path

_excluded_directories: set[Path] = set()


def exclude_directory(directory: Path) -> None:
    """Exclude the absolute path `directory` from every `watch_files` block, including those already open."""
    _excluded_directories.add(directory)


def get_excluded_directories() -> set[Path]:
    """Return a copy of the registry, which other threads may extend at any time."""
    return _excluded_directories.copy()
