"""Use a repository's index as a cache of file hashes, so that clean tracked files need not be read.

Git runs on a copy of the index in an empty temporary repository. It therefore cannot write to the user's repository,
reads no configuration that names a program, and is unaffected by the agent's git commands. Between invocations the
copy exists only in memory, so the agent may clear the temporary directory.
"""

import os
import re
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from otel_agent_diff.environment import copy_environment, get_config_home
from otel_agent_diff.worktree.file_hashes import FileHash, matches_blob, read_small_file, stat_file
from otel_agent_diff.worktree.ignore import IgnoreRules, load_ignore_rules

_GIT_TIMEOUT_SECONDS = 60
_NS_PER_SECOND = 10**9
# Git matches every index entry against every pathspec, so beyond this count it is faster to list all entries.
_MAX_PATHSPECS = 50
# Captures the blob id, path and size of each entry in the output of `git ls-files -z --stage --debug`.
_parse_index_entries = re.compile(rb"\d+ (\w+) \d\t([^\0]+)\0[^\0]*?size: (\d+)\tflags: \w+\n").findall
_CONFIG_TEMPLATE = "[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = {}\n"


class Repository(NamedTuple):
    root: bytes
    git_dir: Path
    common_dir: Path  # Shared by linked worktrees.
    hash_algorithm: str
    ignore_rules: IgnoreRules  # From `info/exclude` and `core.excludesFile`.
    ignore_case: bool  # `core.ignoreCase`


def find_repository(root: bytes) -> Repository | None:
    """Return the repository whose working tree starts exactly at `root`, if there is one."""
    git_dir = Path(os.fsdecode(root), ".git")
    if (gitfile := read_small_file(bytes(git_dir))).startswith(b"gitdir: "):
        git_dir = git_dir.parent / os.fsdecode(gitfile.removeprefix(b"gitdir: ").rstrip(b"\r\n"))
    if not read_small_file(bytes(git_dir / "HEAD")):
        return None
    common_dir = git_dir / os.fsdecode(read_small_file(bytes(git_dir / "commondir")).rstrip(b"\r\n"))
    config = _read_git_config(git_dir, "path", r"^(core\.excludesfile|extensions\.objectformat)$")
    excludes_file = Path(os.fsdecode(root), config.get("core.excludesfile", Path(get_config_home(), "git/ignore")))
    ignore_files = (common_dir / "info/exclude", excludes_file)
    ignore_case = _read_git_config(git_dir, "bool", r"^core\.ignorecase$").get("core.ignorecase") == "true"
    return Repository(
        root=root,
        git_dir=git_dir,
        common_dir=common_dir,
        hash_algorithm=config.get("extensions.objectformat", "sha1"),
        ignore_rules=tuple(
            rule for path in ignore_files for rule in load_ignore_rules(bytes(path.resolve()), root, ignore_case)
        ),
        ignore_case=ignore_case,
    )


class GitIndex:
    """A copy of the current index of `repository`, limited to the files below `directory`.

    `tracked_paths` holds all those files, and `unverified_paths` the ones whose content may differ from their index
    entry. The constructor and the methods raise `OSError` if git fails.
    """

    def __init__(self, repository: Repository, directory: bytes) -> None:
        self._repository = repository
        self._directory = directory
        with (repository.git_dir / "index").open("rb") as index_file:
            self._mtime_ns = os.fstat(index_file.fileno()).st_mtime_ns
            self._git_dir_files = {
                "HEAD": b"ref: refs/heads/main\n",
                "config": _CONFIG_TEMPLATE.format(repository.hash_algorithm).encode(),
                "index": index_file.read(),
                **{path.name: path.read_bytes() for path in repository.git_dir.glob("sharedindex.*")},
            }
        listing = b"\0" + self._run_isolated_git("ls-files", "-z", "-v")
        # Git checks only the files tagged H. Other tags include assume-unchanged and skip-worktree.
        unchecked_names = re.findall(rb"\0[^H] ([^\0]+)", listing)
        listing = re.sub(rb"\0. ", b"\0H ", listing) if unchecked_names else listing
        self.tracked_paths = set(listing[:-1].replace(b"\0H ", b"\0" + directory).split(b"\0")[1:])
        self.unverified_paths = self.find_stale_paths() | {directory + name for name in unchecked_names}
        # Git may compare whole seconds, and would miss another write in this second that restores the mtime.
        recent_ns = time.time_ns() - _NS_PER_SECOND
        if self._mtime_ns >= recent_ns:
            stats = ((path, stat_file(path)) for path in self.tracked_paths)
            self.unverified_paths.update(path for path, stat in stats if not stat or stat.ctime_ns >= recent_ns)

    def find_stale_paths(self) -> set[bytes]:
        """Return the files whose metadata differs from their index entry. Their content may be unchanged."""
        names = self._run_isolated_git("diff-files", "-z", "--name-only", "--relative", "--ignore-submodules=all")
        return {self._directory + name for name in names.split(b"\0")[:-1]}

    def find_unchanged_paths(self, hashes: dict[bytes, FileHash]) -> set[bytes]:
        """Return the paths in `hashes` whose content matches their index entry."""
        pathspecs = [path.removeprefix(self._directory) for path in hashes] if len(hashes) <= _MAX_PATHSPECS else []
        listing = self._run_isolated_git("ls-files", "-z", "--stage", "--debug", "--", *pathspecs) if hashes else b""
        return {
            path
            for blob_id, name, size in _parse_index_entries(listing)
            if (file_hash := hashes.get(path := self._directory + name))
            # The index records the size on disk, which reveals a change of line endings that the blob id does not.
            and file_hash.stat.size % 2**32 == int(size)
            and matches_blob(path, file_hash, blob_id.decode(), self._repository.hash_algorithm)
        }

    def _run_isolated_git(self, *arguments: str | bytes) -> bytes:
        with tempfile.TemporaryDirectory(prefix="otel-agent-diff-", ignore_cleanup_errors=True) as git_dir:
            for name in ("refs", "objects"):
                Path(git_dir, name).mkdir()
            for name, data in self._git_dir_files.items():
                Path(git_dir, name).write_bytes(data)
            index_path = Path(git_dir, "index")
            # Git uses the mtime of the index to identify entries that are too recent to trust.
            os.utime(index_path, ns=(self._mtime_ns, self._mtime_ns))
            output = _run_git(["-C", self._directory, *arguments], self._build_environment(git_dir))
            if not index_path.exists():  # Git treats a missing index as empty, and reports no changes.
                raise FileNotFoundError(f"the temporary directory {git_dir} was cleared while git was using it")
            return output

    def _build_environment(self, git_dir: str) -> dict[str, str]:
        return copy_environment(excluded_prefix="GIT_") | {
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_LITERAL_PATHSPECS": "1",
            "GIT_DIR": git_dir,
            "GIT_WORK_TREE": os.fsdecode(self._repository.root),
            # Reading a sparse index requires the repository's tree objects.
            "GIT_ALTERNATE_OBJECT_DIRECTORIES": str(self._repository.common_dir / "objects"),
        }


def _read_git_config(git_dir: Path, value_type: str, key_pattern: str) -> dict[str, str]:
    """Return the settings whose keys match `key_pattern`, in git's canonical form of `value_type`."""
    try:
        output = _run_git([f"--git-dir={git_dir}", "config", "-z", f"--type={value_type}", "--get-regexp", key_pattern])
    except OSError:
        return {}
    return dict(entry.partition("\n")[::2] for entry in os.fsdecode(output).split("\0"))


def _run_git(arguments: list[str | bytes], environment: dict[str, str] | None = None) -> bytes:
    try:
        process = subprocess.run(
            ["git", *arguments],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_GIT_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise TimeoutError(f"git exceeded the timeout of {_GIT_TIMEOUT_SECONDS} seconds") from None
    if process.returncode:
        stderr = process.stderr.decode(errors="replace").strip()
        raise ChildProcessError(f"git exited with status {process.returncode} ({stderr})")
    return process.stdout
