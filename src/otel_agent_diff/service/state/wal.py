"""Read a write-ahead log, whose commits after a damaged frame SQLite discards without an error.

The format is described in https://sqlite.org/fileformat2.html#walformat.
"""

import struct
from pathlib import Path
from typing import NamedTuple

PAGE_SIZE = 4096

_HEADER_SIZE = 32
_HEADER_SALT_RANGE = slice(16, 24)
_FRAME_HEADER = struct.Struct(">II8s8x")  # The page number, the database's page count in a commit, and the salt.
_FRAME_SIZE = _FRAME_HEADER.size + PAGE_SIZE


class Frame(NamedTuple):
    frame_index: int
    page_number: int
    is_commit: bool
    page: memoryview


def get_wal_path(database_path: Path) -> Path:
    return database_path.with_name(database_path.name + "-wal")


def read_frames(database_path: Path) -> list[Frame]:
    """Return the frames in the log of `database_path` since its last reset, without verifying their checksums."""
    try:
        content = memoryview(get_wal_path(database_path).read_bytes())
    except FileNotFoundError:
        return []
    frames, current_salt = [], bytes(content[_HEADER_SALT_RANGE])
    for index, offset in enumerate(range(_HEADER_SIZE, len(content) - _FRAME_SIZE + 1, _FRAME_SIZE)):
        page_number, page_count, salt = _FRAME_HEADER.unpack_from(content, offset)
        if not any(current_salt):  # The header is zeroed. Current frames precede the older ones.
            current_salt = salt
        if page_number and salt == current_salt:
            page = content[offset + _FRAME_HEADER.size : offset + _FRAME_SIZE]
            frames.append(Frame(index, page_number, bool(page_count), page))
    return frames


def merge_frames(database_path: Path) -> None:
    """Write the committed frames of the log to `database_path`, including damaged ones, and delete the log."""
    frames = read_frames(database_path)
    while frames and not frames[-1].is_commit:
        frames.pop()
    with database_path.open("r+b") as file:
        for frame in frames:
            file.seek((frame.page_number - 1) * PAGE_SIZE)
            file.write(frame.page)
    get_wal_path(database_path).unlink(missing_ok=True)
