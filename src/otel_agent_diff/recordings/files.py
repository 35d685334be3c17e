"""Read and write recording files."""

import os
from contextlib import nullcontext, suppress
from pathlib import Path

from otel_agent_diff.decompression import zstd
from otel_agent_diff.errors import InputError
from otel_agent_diff.formats.recording_header import is_recording_stream
from otel_agent_diff.formats.stream import open_stream
from otel_agent_diff.recordings.decoding import RESTORE_HINT, decode_recording
from otel_agent_diff.recordings.encoding import encode_recording
from otel_agent_diff.recordings.model import Recording

_ZSTD_SUFFIXES = (".zst", ".zstd")


def is_recording_file(path: str | os.PathLike[str]) -> bool:
    """Return whether `path` is a regular file that starts as a recording does. The rest may be damaged."""
    with suppress(OSError, UnicodeError, InputError):
        if Path(path).is_file():
            with Path(path).open("rb") as file:
                return is_recording_stream(open_stream(file, os.fspath(path)))
    return False


def read_recording(path: str | os.PathLike[str]) -> Recording:
    """Read the recording at `path`, compressed or not. Raise `InputError` if it is missing or damaged."""
    try:
        with Path(path).open("rb") as file:
            return decode_recording(open_stream(file, os.fspath(path)))
    except FileNotFoundError:
        raise InputError(f"{path} does not exist.", "check the path, or record it first") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.", "check the path and its permissions") from None
    except UnicodeError:
        raise InputError(f"{path} is not text.", RESTORE_HINT) from None


def write_recording(recording: Recording, path: str | os.PathLike[str]) -> None:
    """Replace `path` with `recording` atomically, with zstd if its suffix is `.zst`. Raise `InputError` on failure."""
    target_path = Path(os.path.realpath(path))  # A symbolic link is kept.
    if target_path.exists() and not target_path.is_file():
        raise InputError(f"{path} is not a regular file.", "pass the path of a file, such as run.jsonl")
    temporary_path = target_path.with_name(f".{os.urandom(8).hex()}.tmp")
    is_compressed = Path(path).suffix.lower() in _ZSTD_SUFFIXES
    try:
        target_path.parent.mkdir(parents=True, exist_ok=True)
        with temporary_path.open("xb") as file:
            with suppress(FileNotFoundError):
                temporary_path.chmod(target_path.stat().st_mode)
            with zstd.ZstdFile(file, "w") if is_compressed else nullcontext(file) as output:
                output.writelines(encode_recording(recording))
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(target_path)
    except OSError as error:
        problem = f"{path} cannot be written: {error.strerror}."
        raise InputError(problem, "check the path, its permissions and the free disk space") from None
    finally:
        with suppress(OSError):
            temporary_path.unlink()
