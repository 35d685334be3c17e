"""Create directories and repositories for snapshot tests."""

import os
import shutil
import subprocess

import pytest

from otel_agent_diff.worktree.snapshot import WorktreeSnapshot

GIT_EXECUTABLE = shutil.which("git")
OLD_MTIME = 10**9
FILES = {"a.txt": "one\n", "src/b.py": "two\n", "src/deep/c.py": "three\n", ".gitignore": "*.log\nbuild/\n"}

needs_git = pytest.mark.skipif(not GIT_EXECUTABLE or os.name != "posix", reason="needs git and a POSIX file system")


def run_git(directory, *arguments):
    config_options = ["-c", "user.name=t", "-c", "user.email=t@example.com", "-c", "protocol.file.allow=always"]
    return subprocess.run(
        [GIT_EXECUTABLE, *config_options, *arguments], cwd=directory, check=True, capture_output=True
    ).stdout


def write_files(directory, files, mtime=None):
    for name, text in files.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
        if mtime:
            os.utime(path, (mtime, mtime))
    return directory


def commit_all(directory, *options):
    run_git(directory, "init", *options)
    run_git(directory, "add", "-A")
    run_git(directory, "commit", "-m", "all")
    return directory


def backdate_index(directory):
    """Set an old mtime on the index, so that a snapshot trusts its entries."""
    index = directory / run_git(directory, "rev-parse", "--git-path", "index").decode().strip()
    os.utime(index, (OLD_MTIME + 60, OLD_MTIME + 60))
    return directory


def create_repository(directory, files=FILES, *options):
    return backdate_index(commit_all(write_files(directory, files, OLD_MTIME), *options))


def record_changes(root, action, excluded_directories=()):
    snapshot = WorktreeSnapshot(root, excluded_directories)
    action()
    return {change.path: change.change for change in snapshot.find_changes()}
