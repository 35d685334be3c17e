"""Hash and read files without following symbolic links or blocking on pipes.

As in git, the content of a symbolic link is its target path.
"""

import hashlib
import io
import os
import stat
from typing import NamedTuple

_OPEN_FLAGS = sum(getattr(os, flag, 0) for flag in ("O_RDONLY", "O_NOFOLLOW", "O_NONBLOCK", "O_BINARY"))
_MAX_TEXT_FILE_BYTES = 2**26
_LFS_POINTER_TEMPLATE = "version https://git-lfs.github.com/spec/v1\noid sha256:{}\nsize {}\n"


class FileStat(NamedTuple):
    """File metadata that every write changes, unless it falls in the same clock tick as the previous write."""

    size: int
    mtime_ns: int
    ctime_ns: int
    inode: int


class FileHash(NamedTuple):
    stat: FileStat
    sha256: str | None  # None if the file is unreadable.


def stat_file(path: bytes) -> FileStat | None:
    """Return the metadata of `path`, or None if it does not exist."""
    try:
        status = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return FileStat(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


def hash_file(path: bytes) -> FileHash | None:
    """Return the metadata and hash of `path`, or None unless it is a regular file or a symbolic link."""
    if (file_stat := stat_file(path)) is None:
        return None
    try:
        return FileHash(file_stat, _compute_digest(path, "sha256"))
    except FileNotFoundError:
        return None
    except OSError:
        return FileHash(file_stat, None)


def matches_blob(path: bytes, file_hash: FileHash, blob_id: str, algorithm: str) -> bool:
    """Return whether git would store `path` as `blob_id`: verbatim, as an LFS pointer, or with CRLF converted to LF."""

    def compute_blob_id(data: bytes) -> str:
        return hashlib.new(algorithm, b"blob %d\0%b" % (len(data), data), usedforsecurity=False).hexdigest()

    size = file_hash.stat.size
    try:
        return (
            blob_id == _compute_digest(path, algorithm, b"blob %d\0" % size)
            or blob_id == compute_blob_id(_LFS_POINTER_TEMPLATE.format(file_hash.sha256, size).encode())
            or (
                size <= _MAX_TEXT_FILE_BYTES
                and blob_id == compute_blob_id(read_small_file(path).replace(b"\r\n", b"\n"))
            )
        )
    except OSError:
        return False


def read_small_file(path: bytes) -> bytes:
    """Return the content of `path`, or b"" if it is missing or unreadable."""
    try:
        with _open_file(path) as file:
            return file.read()
    except OSError:
        return b""


def _compute_digest(path: bytes, algorithm: str, header: bytes = b"") -> str:
    with _open_file(path) as file:
        return hashlib.file_digest(file, lambda: hashlib.new(algorithm, header, usedforsecurity=False)).hexdigest()


def _open_file(path: bytes) -> io.BytesIO | io.FileIO:
    mode = os.lstat(path).st_mode
    if stat.S_ISLNK(mode):
        return io.BytesIO(os.readlink(path))  # noqa: PTH115 (pathlib would normalize the target)
    if not stat.S_ISREG(mode):
        raise FileNotFoundError(path)
    return io.FileIO(os.open(path, _OPEN_FLAGS))
